//! Keeps a reply within its bound, and says how to go on.

use std::fmt::{Display, Write};

use percent_encoding::{percent_decode_str, percent_encode_byte};
use serde_bytes::ByteBuf;
use serde_json::json;

use crate::coordinator::{Code, Request, Result};
use crate::policy::RelPath;
use crate::util::escape::is_unsafe;
use crate::wire::Gaps;

const NOTE_BYTES: usize = 320;
/// Text that is not a file's own may be escaped to six times its length, and is sent twice.
const MAX_BYTES: usize = 800 * 1024;

/// The bound for a reply made of names, matches or diffs.
pub fn budget(request: &Request) -> usize {
    request.session.policy.limits.output_bytes.min(MAX_BYTES)
}

/// Lines, up to the bound.
pub struct Lines {
    pub text: String,
    room: usize,
    pub is_full: bool,
}

impl Lines {
    pub fn new(request: &Request) -> Lines {
        Lines {
            text: String::new(),
            room: budget(request) - NOTE_BYTES,
            is_full: false,
        }
    }

    /// False, and nothing is added, once the bound is reached. The first line always goes in.
    pub fn push(&mut self, line: impl Display) -> bool {
        self.push_after("", line)
    }

    pub fn push_after(&mut self, label: &str, line: impl Display) -> bool {
        let before = self.text.len();
        if before > 0 {
            self.text.push('\n');
        }
        self.text.push_str(label);
        let _ = write!(self.text, "{line}");
        // The note repeats the last path, as the cursor.
        self.is_full |= before > 0 && 2 * self.text.len() - before > self.room;
        if self.is_full {
            self.text.truncate(before);
        }
        !self.is_full
    }

    /// `cursor` is given if there is more.
    pub fn finish(mut self, cursor: Option<String>, gaps: Gaps) -> String {
        for note in notes(cursor, gaps) {
            let _ = write!(self.text, "\n[{note}]");
        }
        self.text
    }

    /// For a search, which says so when it finds nothing.
    pub fn finish_search(mut self, cursor: Option<String>, gaps: Gaps, hint: &str) -> String {
        if self.text.is_empty() {
            self.text.extend(["No matches found", hint]);
            if gaps.ignored > 0 {
                self.text += "\n[Paths that git ignores were skipped; includeIgnored: true \
                              searches them too]";
            }
        }
        self.finish(cursor, gaps)
    }
}

pub fn notes(cursor: Option<String>, gaps: Gaps) -> Vec<String> {
    let skipped = [
        (gaps.unreadable, "could not be read"),
        (gaps.too_deep, "lie too deep; start further down for them"),
    ];
    let mut notes = Vec::new();
    for (count, why) in skipped {
        if count > 0 {
            notes.push(format!("Skipped {count} that {why}"));
        }
    }
    if let Some(cursor) = cursor {
        let arguments = json!({"cursor": cursor});
        notes.push(format!(
            "Cut: there is more. Narrow the request, or repeat it with {arguments}"
        ));
    }
    notes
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
