//! Replaces text and changes no byte outside the match.

use std::borrow::Cow;

use memchr::memmem::{self, Finder};

use super::document::Document;
use super::splice::{self, Spliced, Splicer};
use super::{count_newlines, loose, miss, with_lf};
use crate::wire::{Edit, WorkerError};

/// Applies the edits in order, each to the outcome of the last, and counts the replacements.
/// `max_bytes` bounds the outcome.
pub fn apply(
    document: &mut Document,
    edits: &[Edit],
    max_bytes: usize,
) -> Result<u64, WorkerError> {
    let bom = splice::bom_of(document);
    let mut replacements = 0;
    for (index, edit) in edits.iter().enumerate() {
        let which = if edits.len() > 1 {
            format!("edit {} of {}: ", index + 1, edits.len())
        } else {
            String::new()
        };
        let old = plain(&edit.old, bom);
        let new = plain(&edit.new, bom);
        let edited = apply_one(document, &old, &new, edit.all, max_bytes)
            .map_err(|problem| failure(format!("nothing was changed; {which}{problem}")))?;
        replacements += edited.store_in(document);
    }
    Ok(replacements)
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
    document: &Document,
    old: &[u8],
    new: &[u8],
    all: bool,
    max_bytes: usize,
) -> Result<Spliced, String> {
    let text = splice::plain_text(document);
    let completed = with_whole_line_end(&text, old, new);
    let (old, new) = completed
        .as_ref()
        .map_or((old, new), |(old, new)| (old, new));
    let finder = Finder::new(old);
    let mut splicer = Splicer::new(document, max_bytes);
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
    Ok(splicer.finish())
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
