//! Keeps a reply within its bound, and says how to go on.

use std::fmt::{Display, Write};

use percent_encoding::{percent_decode_str, percent_encode_byte};
use serde_bytes::ByteBuf;
use serde_json::json;

use super::skipped::Skipped;
use crate::coordinator::{Code, Request, Result};
use crate::policy::{AbsPath, RelPath};
use crate::util::escape::{Escaped, is_unsafe};
use crate::wire::Gaps;

const NOTE_BYTES: usize = 320;
/// Text that is not a file's own may be escaped to six times its length, and is sent twice.
const MAX_BYTES: usize = 800 * 1024;

/// The bound for a reply made of names, matches or diffs.
pub fn budget(request: &Request) -> usize {
    request.output_bytes().min(MAX_BYTES)
}

/// Lines, up to the bound.
pub struct PageText {
    pub text: String,
    room: usize,
    pub is_full: bool,
    /// How many entries a cut leaves for later pages, where that is known.
    pub left: Option<u64>,
    skipped: Skipped,
}

impl PageText {
    pub fn new(request: &Request) -> PageText {
        PageText {
            text: String::new(),
            room: budget(request) - NOTE_BYTES,
            is_full: false,
            left: None,
            skipped: Skipped::default(),
        }
    }

    /// For the results of a walk, with room for the notes on what it left out.
    pub fn noting(request: &Request, gaps: &Gaps) -> PageText {
        let mut lines = PageText::new(request);
        lines.skipped = Skipped::new(gaps, budget(request));
        lines.room = lines.room.saturating_sub(lines.skipped.bytes());
        lines
    }

    /// False, and nothing is added, once the bound is reached. The first line always goes in.
    pub fn push(&mut self, line: impl Display) -> bool {
        // The note repeats the last path, as the cursor.
        self.add(line, |line_bytes| line_bytes)
    }

    /// For a line that does not hold its own path, which as a cursor takes `cursor_bytes`.
    pub fn push_leaving(&mut self, line: impl Display, cursor_bytes: usize) -> bool {
        self.add(line, |_| cursor_bytes)
    }

    fn add(&mut self, line: impl Display, cursor_bytes: impl FnOnce(usize) -> usize) -> bool {
        let before = self.text.len();
        if before > 0 {
            self.text.push('\n');
        }
        let _ = write!(self.text, "{line}");
        let needed = self.text.len() + cursor_bytes(self.text.len() - before);
        self.is_full |= before > 0 && needed > self.room;
        if self.is_full {
            self.text.truncate(before);
        }
        !self.is_full
    }

    /// `cursor` is given if there is more. `if_empty` stands in for the lines, if there are none.
    pub fn finish(self, cursor: Option<String>, if_empty: &str) -> String {
        let mut text = self.text;
        let mut notes = self.skipped.into_notes(text.is_empty() || cursor.is_some());
        notes.extend(cursor.map(|cursor| cut_note(&cursor, self.left)));
        if text.is_empty() {
            text += if_empty;
        }
        for note in notes {
            let gap = if text.is_empty() { "" } else { "\n" };
            let _ = write!(text, "{gap}[{note}]");
        }
        text
    }
}

pub fn cut_note(cursor: &str, left: Option<u64>) -> String {
    let left = left.map_or(String::new(), |left| format!(" ({left} left)"));
    let arguments = json!({"cursor": cursor});
    format!("Cut: there is more{left}. Narrow the request, or repeat it with {arguments}")
}

/// Names stay as they are wherever they can, because the room for the note assumes so.
pub fn cursor_after(path: &RelPath) -> String {
    let mut cursor = String::new();
    for chunk in path.bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_unsafe(character) || matches!(character, '%' | '"' | '\\') {
                cursor.extend(character.to_string().bytes().map(percent_encode_byte));
            } else {
                cursor.push(character);
            }
        }
        cursor.extend(chunk.invalid().iter().copied().map(percent_encode_byte));
    }
    cursor
}

pub fn bad_cursor() -> crate::coordinator::Error {
    Code::InvalidParams
        .because("that is not a cursor; copy it from the note of a cut reply, or leave it out")
}

pub fn position(cursor: &str) -> Result<RelPath> {
    let bytes: Vec<u8> = percent_decode_str(cursor).collect();
    RelPath::try_from(ByteBuf::from(bytes)).map_err(|_| bad_cursor())
}

/// As the official server writes sizes.
pub fn size(bytes: u64) -> String {
    let unit = (bytes.max(1).ilog(1024) as usize).min(4);
    if unit == 0 {
        return format!("{bytes} B");
    }
    let number = bytes as f64 / 1024f64.powi(unit as i32);
    format!("{number:.2} {}", ["B", "KB", "MB", "GB", "TB"][unit])
}

/// Relative to `top`, if it lies beneath that.
pub fn short_path(top: &AbsPath, path: &AbsPath) -> String {
    match path.relative_to(top).filter(|inside| !inside.is_empty()) {
        Some(inside) => Escaped(inside).to_string(),
        None => path.to_string(),
    }
}
