//! Takes one step out of a file that has changed since, with a three-way merge of its bytes.
//!
//! Only line ends have to be recognised, and they are the same bytes in every encoding that we
//! edit except UTF-16. So no other is decoded, and no line that is kept can change.

use std::collections::BTreeSet;

use memchr::memmem;
use similar::TextMerge;

use super::store::format::{Effect, Fingerprint, RecordedStep, Saved, State};
use super::store::history::{History, RecordedChange};
use crate::state::hex;
use crate::util::escape::Escaped;
use crate::wire::digest;

/// All three versions are in memory at once.
pub const MAX_BYTES: u64 = 16 << 20;
const MAX_SHOWN_LINES: usize = 200;
const UTF_8_MARK: &[u8] = b"\xef\xbb\xbf";
const ENCODING_CHANGED: &str = "its encoding was changed";

/// `now` without what `step` did, or why that cannot be had. The step is in `history`.
pub fn without(history: &History, step: &RecordedStep, now: &[u8]) -> Result<Vec<u8>, String> {
    check_size(now.len() as u64)?;
    match &step.effect {
        Effect::Set {
            before: State::Saved { content, .. },
            after: State::File(_),
        } => merge(&written(history, step)?, now, &load(history, content)?),
        Effect::Patch {
            offset,
            old_size,
            new,
            ..
        } if offset == old_size => {
            let in_place = now.get(*offset as usize..).unwrap_or_default();
            match in_place.get(..new.length as usize) {
                Some(bytes) if matches(bytes, new) => without_appended(now, *offset, bytes),
                _ => without_appended(now, *offset, &written(history, step)?),
            }
        }
        Effect::Patch { .. } => Err("the change wrote into it at an offset".into()),
        _ => Err("the change made or deleted it".into()),
    }
}

/// The bytes that a step wrote: a whole file, or what it appended.
pub fn written(history: &History, step: &RecordedStep) -> Result<Vec<u8>, String> {
    let kept = match &step.effect {
        _ if step.written.is_some() => step.written.clone(),
        Effect::Set {
            after: State::File(after),
            ..
        } => saved_later(history, after),
        _ => None,
    };
    let missing = "what the change wrote was not kept: it was a copy, too large, or made by an \
                   earlier grantfs";
    load(history, &kept.ok_or(missing)?)
}

/// A later step that replaced the file has saved it.
fn saved_later(history: &History, wanted: &Fingerprint) -> Option<Saved> {
    let saved_in = |change: &RecordedChange| {
        change.steps.iter().find_map(|step| match &step.effect {
            Effect::Set {
                before: State::Saved { content, .. },
                ..
            } if content.fingerprint() == *wanted => Some(content.clone()),
            _ => None,
        })
    };
    let found = history.latest(1, |change| saved_in(change).is_some());
    saved_in(found.ok()?.first()?)
}

fn matches(bytes: &[u8], fingerprint: &Fingerprint) -> bool {
    fingerprint.sha256 == Some(hex(&digest(bytes)))
}

pub(super) fn check_size(size: u64) -> Result<(), String> {
    if size > MAX_BYTES {
        return Err(format!("it is over {} MiB", MAX_BYTES >> 20));
    }
    Ok(())
}

fn load(history: &History, saved: &Saved) -> Result<Vec<u8>, String> {
    check_size(saved.length())?;
    history.whole(saved).map_err(|error| error.to_string())
}

/// The appended bytes are where they were put, or else in just one other place. If they come again
/// further on, an insertion may have pushed them there.
fn without_appended(now: &[u8], offset: u64, appended: &[u8]) -> Result<Vec<u8>, String> {
    let offset = offset as usize;
    let in_place = now
        .get(offset..)
        .and_then(|rest| rest.strip_prefix(appended));
    let start = match in_place {
        Some(later) if memmem::find(later, appended).is_none() => offset,
        _ => match Vec::from_iter(memmem::find_iter(now, appended).take(2))[..] {
            [only] => only,
            _ => return Err("what the change appended has been changed, or is there twice".into()),
        },
    };
    Ok([&now[..start], &now[start + appended.len()..]].concat())
}

/// `now`, with the lines in which `written` differs from `before` as they were before.
pub fn merge(written: &[u8], now: &[u8], before: &[u8]) -> Result<Vec<u8>, String> {
    let mut forms = BTreeSet::new();
    for bytes in [written, now, before] {
        if !bytes.is_empty() {
            forms.insert(Form::of(bytes).ok_or("it is binary")?);
        }
    }
    if forms.len() > 1 {
        return Err(ENCODING_CHANGED.into());
    }
    let form = forms.pop_first().unwrap_or(Form::Bytes);
    let texts = [written, now, before].map(|bytes| form.decode(bytes));
    // An editor that adds or drops the byte order mark has not changed the first line.
    let [had_mark, has_mark, old_mark] = texts.each_ref().map(|text| text.starts_with(UTF_8_MARK));
    let [written, now, before] = texts
        .each_ref()
        .map(|text| text.strip_prefix(UTF_8_MARK).unwrap_or(text));

    let merge = TextMerge::from_lines(written, now, before);
    if merge.is_conflicted() {
        return Err(describe_conflicts(&merge, form));
    }
    let mut merged = Vec::new();
    merge.to_writer(&mut merged).map_err(|it| it.to_string())?;
    if mixes_encodings(&merged, now, before) {
        return Err(ENCODING_CHANGED.into());
    }
    let gets_mark = if has_mark == had_mark {
        old_mark
    } else {
        has_mark
    };
    if gets_mark {
        merged = [UTF_8_MARK, &merged].concat();
    }
    Ok(form.encode(merged))
}

/// Whether one side is UTF-8, the other is not, and `merged` has non-ASCII lines that only the one
/// has as well as some that only the other has.
fn mixes_encodings(merged: &[u8], now: &[u8], before: &[u8]) -> bool {
    fn non_ascii_lines(text: &[u8]) -> BTreeSet<&[u8]> {
        let lines = text.split(|byte| b"\r\n".contains(byte));
        lines.filter(|line| !line.is_ascii()).collect()
    }
    if str::from_utf8(now).is_ok() == str::from_utf8(before).is_ok() {
        return false;
    }
    let merged = non_ascii_lines(merged);
    !merged.is_subset(&non_ascii_lines(now)) && !merged.is_subset(&non_ascii_lines(before))
}

fn describe_conflicts(merge: &TextMerge<[u8]>, form: Form) -> String {
    let mut shown = Vec::new();
    for conflict in merge.conflicts() {
        let first = conflict.ours_range().start + 1;
        shown.push(format!("<<<<<<< now, from line {first}"));
        for at in conflict.ours_range() {
            shown.push(form.show(merge.ours_line(at)));
        }
        shown.push("||||||| as the change left it".into());
        for at in conflict.base_range() {
            shown.push(form.show(merge.base_line(at)));
        }
        shown.push("=======".into());
        for at in conflict.theirs_range() {
            shown.push(form.show(merge.theirs_line(at)));
        }
        shown.push(">>>>>>> before the change".into());
    }
    if shown.len() > MAX_SHOWN_LINES {
        let more = format!("and {} more lines", shown.len() - MAX_SHOWN_LINES);
        shown.splice(MAX_SHOWN_LINES.., [more]);
    }
    format!("the same lines were changed\n    {}", shown.join("\n    "))
}

/// How a text's line ends are stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Bytes,
    Utf16Le,
    Utf16Be,
}

impl Form {
    /// `None` for a binary file.
    fn of(bytes: &[u8]) -> Option<Form> {
        let form = match bytes {
            [0xff, 0xfe, ..] => Form::Utf16Le,
            [0xfe, 0xff, ..] => Form::Utf16Be,
            _ if !bytes.contains(&0) => return Some(Form::Bytes),
            _ if Form::Utf16Le.ascii_units(bytes) >= Form::Utf16Be.ascii_units(bytes) => {
                Form::Utf16Le
            }
            _ => Form::Utf16Be,
        };
        let is_text = bytes.len().is_multiple_of(2) && form.units(bytes).all(|unit| unit > 6);
        is_text.then_some(form)
    }

    fn ascii_units(self, bytes: &[u8]) -> usize {
        self.units(bytes).filter(|unit| *unit < 0x80).count()
    }

    fn units(self, bytes: &[u8]) -> impl Iterator<Item = u16> {
        bytes.as_chunks().0.iter().map(move |pair| match self {
            Form::Utf16Be => u16::from_be_bytes(*pair),
            _ => u16::from_le_bytes(*pair),
        })
    }

    /// Each unit of UTF-16 becomes a character with the same low 16 bits, so that `encode` brings
    /// back even an unpaired surrogate.
    fn decode(self, bytes: &[u8]) -> Vec<u8> {
        if self == Form::Bytes {
            return bytes.into();
        }
        let mut text = String::new();
        for unit in self.units(bytes).map(u32::from) {
            text.extend(char::from_u32(unit).or(char::from_u32(unit | 0x10000)));
        }
        text.into()
    }

    fn encode(self, text: Vec<u8>) -> Vec<u8> {
        let to_bytes = match self {
            Form::Bytes => return text,
            Form::Utf16Le => u16::to_le_bytes,
            Form::Utf16Be => u16::to_be_bytes,
        };
        units_of(&text).into_iter().flat_map(to_bytes).collect()
    }

    fn show(self, line: Option<&[u8]>) -> String {
        let line = line.unwrap_or_default().trim_ascii_end();
        match self {
            Form::Bytes => Escaped(line).to_string(),
            _ => Escaped(String::from_utf16_lossy(&units_of(line))).to_string(),
        }
    }
}

/// Of text from `Form::decode`.
fn units_of(text: &[u8]) -> Vec<u16> {
    let text = String::from_utf8_lossy(text);
    text.chars().map(|character| character as u16).collect()
}
