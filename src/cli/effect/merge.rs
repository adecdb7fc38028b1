//! Takes one step out of a text file that has changed since.

use std::io;

use memchr::memmem;
use similar::TextMerge;

use super::lines::{MAX_TEXT_BYTES, lines_of};
use super::{Content, Node};
use crate::coordinator::ops::Stored;
use crate::undo::store::format::{Effect, Fingerprint, RecordedStep, Saved, State};
use crate::undo::store::history::RecordedChange;
use crate::util::escape::Escaped;

const MAX_SHOWN_LINES: usize = 200;

/// `now` without what `step` did, or why that cannot be had. `all` are the changes being undone.
pub fn without(
    change: &RecordedChange,
    step: &RecordedStep,
    now: &Node,
    all: &[RecordedChange],
) -> Result<Content, String> {
    let stored = |saved| Content::stored(Stored::new(&change.history, saved));
    let now = text(now.content().ok_or("it is no longer a file")?)?;
    let diff = step.diff.as_ref().map(|diff| text(&stored(diff)));
    let diff = diff.and_then(Result::ok).unwrap_or_default();
    match &step.effect {
        Effect::Set {
            before: State::Saved { content, .. },
            after: State::File(after),
        } => {
            let before = text(&stored(content))?;
            let written = match from_diff(&before, &diff, after) {
                Some(written) => written,
                None => {
                    text(&saved_later(all, after).ok_or("what the change wrote was not kept")?)?
                }
            };
            merge(&written, &now, &before)
        }
        Effect::Patch {
            offset,
            old_size,
            new,
            ..
        } if offset == old_size => without_appended(now, *offset, new, &diff),
        Effect::Patch { .. } => Err("the change wrote into it at an offset".into()),
        _ => Err("the change made or deleted it".into()),
    }
}

fn text(content: &Content) -> Result<Vec<u8>, String> {
    if content.size > MAX_TEXT_BYTES {
        return Err(format!("it is over {} MiB", MAX_TEXT_BYTES >> 20));
    }
    let bytes = content
        .whole()
        .map_err(|error: io::Error| error.to_string())?;
    if bytes.contains(&0) {
        return Err("it is binary, or UTF-16".into());
    }
    Ok(bytes)
}

fn merge(written: &[u8], now: &[u8], before: &[u8]) -> Result<Content, String> {
    let merge = TextMerge::from_lines(written, now, before);
    let mut shown = Vec::new();
    for conflict in merge.conflicts() {
        let line =
            |text: Option<&[u8]>| Escaped(text.unwrap_or_default().trim_ascii_end()).to_string();
        shown.push(format!(
            "<<<<<<< now, from line {}",
            conflict.ours_range().start + 1
        ));
        shown.extend(conflict.ours_range().map(|at| line(merge.ours_line(at))));
        shown.push("||||||| as the change left it".into());
        shown.extend(conflict.base_range().map(|at| line(merge.base_line(at))));
        shown.push("=======".into());
        shown.extend(
            conflict
                .theirs_range()
                .map(|at| line(merge.theirs_line(at))),
        );
        shown.push(">>>>>>> before the change".into());
    }
    if shown.len() > MAX_SHOWN_LINES {
        let more = format!("and {} more lines", shown.len() - MAX_SHOWN_LINES);
        shown.splice(MAX_SHOWN_LINES.., [more]);
    }
    if !shown.is_empty() {
        return Err(format!(
            "the same lines were changed\n    {}",
            shown.join("\n    ")
        ));
    }
    let mut merged = Vec::new();
    merge
        .to_writer(&mut merged)
        .map_err(|error| error.to_string())?;
    Ok(Content::of_bytes(merged))
}

/// The appended bytes are where they were put, or else in just one other place. If they come again
/// further on, an insertion may have pushed them there.
fn without_appended(
    mut now: Vec<u8>,
    offset: u64,
    appended: &Fingerprint,
    diff: &[u8],
) -> Result<Content, String> {
    let length = appended.length as usize;
    let is_appended = |bytes: &[u8]| Content::of_bytes(bytes.into()).is(appended);
    let rest = now.get(offset as usize..).unwrap_or_default();
    let is_in_place = rest
        .split_at_checked(length)
        .is_some_and(|(bytes, later)| is_appended(bytes) && memmem::find(later, bytes).is_none());
    let start = if is_in_place {
        offset as usize
    } else {
        let added = lines_of(diff).filter_map(|line| line.strip_prefix(b"+"));
        let added = Vec::from_iter(added).concat();
        let last = &added[added.len().saturating_sub(length)..];
        match Vec::from_iter(memmem::find_iter(&now, last).take(2))[..] {
            [only] if is_appended(last) => only,
            _ => return Err("what the change appended has been changed, or is there twice".into()),
        }
    };
    now.drain(start..start + length);
    Ok(Content::of_bytes(now))
}

/// The store has no copy of what a step wrote, but it has the diff. That leaves out line ends, so
/// the hash decides between them.
fn from_diff(before: &[u8], diff: &[u8], after: &Fingerprint) -> Option<Vec<u8>> {
    let line_ends = [&b"\n"[..], b"\r\n"].into_iter();
    let mut results = line_ends.filter_map(|end| apply(before, diff, end));
    results.find(|result| Content::of_bytes(result.clone()).is(after))
}

fn apply(old: &[u8], diff: &[u8], line_end: &[u8]) -> Option<Vec<u8>> {
    let mut old = lines_of(old).zip(1..).peekable();
    let mut new = Vec::new();
    let mut diff = lines_of(diff).peekable();
    while let Some(line) = diff.next() {
        match line.strip_suffix(b"\n")?.split_first()? {
            (b'@', header) => {
                let range = str::from_utf8(header).ok()?.split(' ').nth(1)?;
                let (first, count) = range.strip_prefix('-')?.split_once(',')?;
                let first = first.parse::<usize>().ok()? + usize::from(count == "0");
                while let Some((line, _)) = old.next_if(|(_, number)| *number < first) {
                    new.extend_from_slice(line);
                }
            }
            (b' ', _) => new.extend_from_slice(old.next()?.0),
            (b'-', _) => drop(old.next()?),
            (b'+', text) => {
                new.extend_from_slice(text);
                if !diff
                    .peek()
                    .is_some_and(|next| next.starts_with(b"\\ No newline"))
                {
                    new.extend_from_slice(line_end);
                }
            }
            _ => {}
        }
    }
    old.for_each(|(line, _)| new.extend_from_slice(line));
    Some(new)
}

/// A later step that replaced the file has saved it, in whatever encoding.
fn saved_later(all: &[RecordedChange], wanted: &Fingerprint) -> Option<Content> {
    let saved_in = |change: &RecordedChange| -> Option<Saved> {
        change.steps.iter().find_map(|step| match &step.effect {
            Effect::Set {
                before: State::Saved { content, .. },
                ..
            } if content.fingerprint() == *wanted => Some(content.clone()),
            _ => None,
        })
    };
    let mut stores = all.chunk_by(|a, b| a.history.session == b.history.session);
    stores.find_map(|changes| {
        let history = &changes[0].history;
        let change = history
            .latest(1, |change| saved_in(change).is_some())
            .ok()?
            .pop()?;
        Some(Content::stored(Stored::new(history, &saved_in(&change)?)))
    })
}
