//! Replaces text and changes no byte outside the match.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memmem::{self, Finder};

use super::{count_newlines, loose, miss, with_lf};
use crate::wire::{Edit, WorkerError};

const BOM: &[u8] = "\u{feff}".as_bytes();

/// Applies the edits in order, each to the outcome of the last. `max_bytes` bounds the outcome.
pub fn apply(text: &[u8], edits: &[Edit], max_bytes: usize) -> Result<Vec<u8>, WorkerError> {
    let (bom, body) = text.split_at(if text.starts_with(BOM) { BOM.len() } else { 0 });
    let mut body = Cow::Borrowed(body);
    for (index, edit) in edits.iter().enumerate() {
        let which = if edits.len() > 1 {
            format!("edit {} of {}: ", index + 1, edits.len())
        } else {
            String::new()
        };
        let old = plain(&edit.old, bom);
        let new = plain(&edit.new, bom);
        let edited = apply_one(&body, &old, &new, edit.all, max_bytes)
            .map_err(|problem| failure(format!("nothing was changed; {which}{problem}")))?;
        body = edited.into();
    }
    Ok([bom, &body].concat())
}

fn failure(message: String) -> WorkerError {
    if message.contains('\n') {
        WorkerError::Quoting(message)
    } else {
        WorkerError::Invalid(message)
    }
}

/// With LF line ends, and without the file's BOM, which a model that was shown it may quote.
fn plain<'a>(quoted: &'a str, bom: &[u8]) -> Cow<'a, [u8]> {
    let quoted = quoted.as_bytes();
    with_lf(quoted.strip_prefix(bom).unwrap_or(quoted))
}

/// A `head` of a CRLF file stops between CR and LF, as does an edit that quotes it. Adds the rest.
fn with_whole_line_end(text: &[u8], old: &[u8], new: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let old_lines = old.strip_suffix(b"\r").filter(|rest| !rest.is_empty())?;
    let new_lines = new.strip_suffix(b"\r").unwrap_or(new);
    // Text that was added after the quoted CR may bring a CRLF of its own.
    let new_lines = if memmem::find(old, b"\r\n").is_none() {
        with_lf(new_lines)
    } else {
        new_lines.into()
    };
    let is_lone_cr = memmem::find(text, old).is_some();
    (!is_lone_cr).then(|| ([old_lines, b"\n"].concat(), [&*new_lines, b"\n"].concat()))
}

fn apply_one(
    raw: &[u8],
    old: &[u8],
    new: &[u8],
    all: bool,
    max_bytes: usize,
) -> Result<Vec<u8>, String> {
    let text = with_lf(raw);
    let completed = with_whole_line_end(&text, old, new);
    let (old, new) = completed
        .as_ref()
        .map_or((old, new), |(old, new)| (old, new));
    let finder = Finder::new(old);
    let mut splicer = Splicer {
        raw,
        copied: 0,
        position: 0,
        output: Vec::with_capacity(raw.len() + new.len()),
        max_bytes,
    };
    match finder.find(&text) {
        Some(_) if old.is_empty() && all => {
            return Err("oldText is empty; with replaceAll it must be the text to replace".into());
        }
        Some(_) if all => finder
            .find_iter(&text)
            .try_for_each(|at| splicer.replace(at..at + old.len(), new))?,
        Some(at) if old.is_empty() || finder.find(&text[at + 1..]).is_none() => {
            splicer.replace(at..at + old.len(), new)?
        }
        Some(_) => return Err(ambiguous(&text, &finder)),
        None => match loose::find(&text, old, new) {
            Ok((range, new)) => splicer.replace(range, &new)?,
            Err(why) => return Err(miss::explain(&text, old, new, why)),
        },
    }
    splicer.output.extend_from_slice(&raw[splicer.copied..]);
    Ok(splicer.output)
}

fn ambiguous(text: &[u8], finder: &Finder) -> String {
    let lines: Vec<_> = finder
        .find_iter(text)
        .take(8)
        .map(|at| (count_newlines(&text[..at]) + 1).to_string())
        .collect();
    let count = finder.find_iter(text).count().max(2);
    let lines = lines.join(", ");
    format!(
        "oldText matches {count} times (lines {lines}); add neighbouring lines to make it unique, \
         or set replaceAll"
    )
}

/// The outcome of an edit, built from the file's own bytes. It is given ranges in the file's
/// LF-only form, in rising order.
struct Splicer<'a> {
    raw: &'a [u8],
    /// How far `raw` has been consumed, and the same place in the LF-only form.
    copied: usize,
    position: usize,
    output: Vec<u8>,
    max_bytes: usize,
}

impl<'a> Splicer<'a> {
    /// Consumes the bytes up to `position` in the LF-only form.
    fn advance(&mut self, position: usize) -> &'a [u8] {
        let start = self.copied;
        let mut end = self.copied + position - self.position;
        let mut searched = start;
        while let Some(at) = memchr::memchr(b'\r', &self.raw[searched..end]).map(|at| searched + at)
        {
            end += usize::from(self.raw.get(at + 1) == Some(&b'\n'));
            searched = at + 1;
        }
        self.copied = end;
        self.position = position;
        &self.raw[start..end]
    }

    fn replace(&mut self, range: Range<usize>, new: &[u8]) -> Result<(), String> {
        let kept = self.advance(range.start);
        self.output.extend_from_slice(kept);
        let start = self.copied;
        let matched = self.advance(range.end);
        // A CR put just before the file's own line end would double or change it.
        let meets_line_end = matches!(self.raw[self.copied..], [b'\n', ..] | [b'\r', b'\n', ..]);
        let new = new
            .strip_suffix(b"\r")
            .filter(|_| meets_line_end && !matched.ends_with(b"\r"))
            .unwrap_or(new);

        // New lines end as the matched ones did, in turn; failing that, as the line that they stand
        // in.
        let mut matched_ends = memchr::memchr_iter(b'\n', matched).map(|at| start + at);
        let mut model = None;
        for line in super::lines_of(new) {
            self.output
                .extend_from_slice(line.strip_suffix(b"\n").unwrap_or(line));
            if line.ends_with(b"\n") {
                model = matched_ends
                    .next()
                    .or(model)
                    .or_else(|| self.nearest_newline());
                let is_crlf = model.is_some_and(|at| self.raw[..at].ends_with(b"\r"));
                self.output
                    .extend_from_slice(if is_crlf { b"\r\n" } else { b"\n" });
            }
        }
        if self.output.len() + self.raw.len() - self.copied > self.max_bytes {
            return Err(format!("the file would grow past {} bytes", self.max_bytes));
        }
        Ok(())
    }

    fn nearest_newline(&self) -> Option<usize> {
        // Bounded, or replacing all over one endless line would take quadratic time.
        const REACH: usize = 16 * 1024;
        let from = self.copied.saturating_sub(REACH);
        let to = self.raw.len().min(self.copied + REACH);
        let after = memchr::memchr(b'\n', &self.raw[self.copied..to]).map(|at| self.copied + at);
        after.or_else(|| memchr::memrchr(b'\n', &self.raw[from..self.copied]).map(|at| from + at))
    }
}
