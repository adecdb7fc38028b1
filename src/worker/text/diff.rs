//! The hunks of a unified diff.

use std::fmt::Write;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

use super::{count_newlines, lines_of, with_lf};

const CONTEXT: usize = 4;
/// After this the diff is still right, only longer than it need be.
const TIMEOUT: Duration = Duration::from_millis(500);
/// Beyond this, all that lies between the first and the last change is shown as replaced.
const MAX_COMPARED_LINES: usize = 4_000_000;

/// How many bytes of whole lines the two share at the start, less those needed as context.
fn shared_head(old: &[u8], new: &[u8]) -> usize {
    let equal = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    memchr::memrchr_iter(b'\n', &old[..equal])
        .nth(CONTEXT)
        .map_or(0, |at| at + 1)
}

/// The same, at the end.
fn shared_tail(old: &[u8], new: &[u8]) -> usize {
    let from_end = old.iter().rev().zip(new.iter().rev());
    let equal = from_end.take_while(|(a, b)| a == b).count();
    memchr::memchr_iter(b'\n', &old[old.len() - equal..])
        .nth(CONTEXT)
        .map_or(0, |at| equal - at - 1)
}

fn range((start, length): (usize, usize)) -> String {
    format!("{},{length}", if length == 0 { start } else { start + 1 })
}

/// Drops the lines that the two share at either end, but for the context. Returns how many came
/// before, too.
fn differing<'a>(old: &'a [u8], new: &'a [u8]) -> (usize, &'a [u8], &'a [u8]) {
    let head = shared_head(old, new);
    let lines_before = count_newlines(&old[..head]);
    let old = &old[head..];
    let new = &new[head..];
    // The shared end must not eat the context that was left at the start.
    let equal_lines = lines_of(old).zip(lines_of(new)).take_while(|(a, b)| a == b);
    let context: usize = equal_lines.map(|(line, _)| line.len()).sum();
    let tail = shared_tail(&old[context..], &new[context..]);
    let old = &old[..old.len() - tail];
    let new = &new[..new.len() - tail];
    (lines_before, old, new)
}

/// The whole diff.
pub fn hunks(old: &[u8], new: &[u8]) -> String {
    let old_lf = with_lf(old);
    let new_lf = with_lf(new);
    // Line ends are shown only when they are the whole change.
    let (offset, old, new) = if old_lf == new_lf {
        differing(old, new)
    } else {
        differing(&old_lf, &new_lf)
    };
    let mut text = String::new();
    if count_newlines(old) + count_newlines(new) > MAX_COMPARED_LINES {
        let from = (offset, lines_of(old).count());
        let to = (offset, lines_of(new).count());
        push_header(&mut text, from, to);
        push_lines(&mut text, '-', lines_of(old));
        push_lines(&mut text, '+', lines_of(new));
        return text;
    }

    let old: Vec<_> = lines_of(old).collect();
    let new: Vec<_> = lines_of(new).collect();
    let deadline = Some(Instant::now() + TIMEOUT);
    let ops = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
    for group in similar::group_diff_ops(ops, CONTEXT) {
        let Some(first) = group.first() else { continue };
        let old_length = group.iter().map(|op| op.old_range().len()).sum();
        let new_length = group.iter().map(|op| op.new_range().len()).sum();
        let from = (offset + first.old_range().start, old_length);
        let to = (offset + first.new_range().start, new_length);
        push_header(&mut text, from, to);
        for (tag, removed, added) in group.iter().map(similar::DiffOp::as_tag_tuple) {
            if tag == DiffTag::Equal {
                push_lines(&mut text, ' ', old[removed].iter().copied());
            } else {
                push_lines(&mut text, '-', old[removed].iter().copied());
                push_lines(&mut text, '+', new[added].iter().copied());
            }
        }
    }
    text
}

/// Each side is its first line's index and its number of lines.
fn push_header(text: &mut String, from: (usize, usize), to: (usize, usize)) {
    let _ = writeln!(text, "@@ -{} +{} @@", range(from), range(to));
}

fn push_lines<'a>(text: &mut String, mark: char, lines: impl Iterator<Item = &'a [u8]>) {
    for line in lines {
        text.push(mark);
        text.push_str(&String::from_utf8_lossy(line));
        if !line.ends_with(b"\n") {
            text.push_str("\n\\ No newline at end of file\n");
        }
    }
}
