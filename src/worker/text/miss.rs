//! Says why an edit matched nothing, and shows the lines that came nearest.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::lines_of;
use super::loose::NoMatch;
use crate::util::escape::clipped;

const MAX_LINES: usize = 10;
const LINE_BYTES: usize = 240;
/// Only so many of `oldText`'s lines are looked for.
const MAX_SOUGHT: usize = 16;

/// Which pairs of neighbouring bytes a line has, as a small set.
struct Pairs([u64; 16]);

impl Pairs {
    fn of(line: &[u8]) -> Pairs {
        let mut bits = [0; 16];
        for pair in line.trim_ascii().windows(2).take(LINE_BYTES) {
            let bit = (usize::from(pair[0]) * 37 + usize::from(pair[1])) % 1024;
            bits[bit / 64] |= 1 << (bit % 64);
        }
        Pairs(bits)
    }

    /// From 0 to 1000.
    fn likeness(&self, other: &Pairs) -> u32 {
        let count = |join: fn(u64, u64) -> u64| {
            self.0
                .iter()
                .zip(other.0)
                .map(|(a, b)| join(*a, b).count_ones())
                .sum::<u32>()
        };
        count(|a, b| a & b) * 1000 / count(|a, b| a | b).max(1)
    }
}

/// The index of the line at which `old` fits best, if it fits anywhere.
fn nearest(text: &[u8], old: &[u8]) -> Option<usize> {
    let sought = lines_of(old)
        .enumerate()
        .filter(|(_, line)| line.trim_ascii().len() > 1)
        .take(MAX_SOUGHT);
    let sought: Vec<_> = sought
        .map(|(index, line)| (index, Pairs::of(line)))
        .collect();
    let span = sought.last()?.0;
    // Each line votes for the starts that would put it beside a like line of `old`.
    let mut votes = BTreeMap::<usize, u32>::new();
    let mut most_votes = 0;
    let mut best = None;
    for (number, line) in lines_of(text).enumerate() {
        let pairs = Pairs::of(line);
        for (index, wanted) in sought.iter().filter(|(index, _)| *index <= number) {
            let likeness = wanted.likeness(&pairs);
            if likeness >= 250 {
                let total = votes.entry(number - index).or_default();
                *total += likeness;
                if *total > most_votes {
                    most_votes = *total;
                    best = Some(number - index);
                }
            }
        }
        votes.remove(&number.wrapping_sub(span));
    }
    best
}

pub fn explain(text: &[u8], old: &[u8], new: &[u8], why: NoMatch) -> String {
    let mut message = String::from(match why {
        NoMatch::Absent => "oldText was not found",
        NoMatch::Several => {
            "oldText was not found as written, and matches in several places if whitespace is \
             ignored"
        }
        NoMatch::Indentation => {
            "oldText was found only with different indentation (check tabs and spaces)"
        }
    });
    if why == NoMatch::Absent
        && new.trim_ascii().len() >= 8
        && memchr::memmem::find(text, new).is_some()
    {
        message += "; newText is there already, so the edit may have been made";
    }
    if old.contains(&b'\n') && !text.contains(&b'\n') && text.contains(&b'\r') {
        return message
            + r". The file's lines end in CR alone: write \r for each line end in both texts";
    }
    let Some(start) = nearest(text, old) else {
        return message + ". Nothing is close: read the file again and copy the text exactly";
    };
    let agreeing = lines_of(old)
        .zip(lines_of(text).skip(start))
        .take_while(|(a, b)| a == b)
        .count();
    let skipped = agreeing.saturating_sub(2);
    let length = lines_of(old).count();
    message += ". Copy it exactly from the nearest lines, without the numbers:";
    let shown = (length - skipped).clamp(1, MAX_LINES);
    for (index, line) in lines_of(text).enumerate().skip(start + skipped).take(shown) {
        let line = String::from_utf8_lossy(&line[..line.len().min(2 * LINE_BYTES)]);
        let line = clipped(line.trim_end_matches('\n'), LINE_BYTES);
        let _ = write!(message, "\n{}|{line}", index + 1);
    }
    message
}
