//! Reads a file of git's settings, with the place of each, and spells settings so that every
//! parser reads them alike.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use gix_config::parse::{EventRef, Events};

use crate::util::escape::clipped;

/// Every tree waits while a file is read.
pub const MAX_BYTES: usize = 2 << 20;
pub const MAX_SETTINGS: usize = 50_000;
/// Each setting has a copy of its section's name.
const MAX_HEADER_BYTES: usize = 1024;
const MAX_QUOTED_BYTES: usize = 120;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// `[kind "name"]`. Only the name keeps its case.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Section {
    pub kind: String,
    pub name: Option<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub section: Section,
    /// In lower case.
    pub name: String,
}

/// `None` for a key without `=`, which means true.
pub type Value = Option<Vec<u8>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub key: Key,
    pub value: Value,
}

pub struct Entry {
    pub setting: Setting,
    /// From the key's start to the value's end.
    pub span: Range<usize>,
}

/// A header and what follows it.
#[derive(Default)]
pub struct Block {
    pub section: Section,
    pub header: Range<usize>,
    pub entries: Vec<Entry>,
    pub has_comment: bool,
}

pub struct Text {
    pub blocks: Vec<Block>,
}

impl Key {
    pub fn is_of_branch(&self) -> bool {
        self.section.kind == "branch" && self.section.name.is_some()
    }

    pub fn is_remote_url(&self) -> bool {
        self.section.kind == "remote" && self.name == "url"
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut whole = format!("{}.", self.section.kind);
        if let Some(name) = &self.section.name {
            whole += &format!("{}.", String::from_utf8_lossy(name));
        }
        whole += &self.name;
        write!(out, "`{}`", clipped(&whole, MAX_QUOTED_BYTES))
    }
}

impl Text {
    /// The error quotes nothing, since a line may hold a credential.
    pub fn parse(bytes: &[u8]) -> Result<Text, String> {
        if bytes.len() > MAX_BYTES {
            return Err(too_large());
        }
        // Git ends a name or a value at a NUL, and knows no other BOM. gix-config differs in both.
        let body = bytes.strip_prefix(BOM).unwrap_or(bytes);
        let start = body.first().unwrap_or(&b'\n');
        if body.contains(&0) || !b"[#; \t\r\n".contains(start) && !start.is_ascii_alphabetic() {
            return Err("it is not plain text in git's format".into());
        }
        let events = Events::from_bytes(body, None)
            .map_err(|error| format!("line {} is not in git's format", error.line_number()))?;

        let mut blocks = Vec::new();
        let mut block = Block::default();
        let mut at = bytes.len() - body.len();
        let mut count = 0;
        for event in events.iter() {
            let span = at..at + length_of(event, bytes.get(at..).unwrap_or_default());
            at = span.end;
            if let EventRef::SectionHeader { .. } = event {
                blocks.push(std::mem::take(&mut block));
            }
            count += usize::from(matches!(event, EventRef::SectionValueName(_)));
            block.add(event, span);
            if count.max(blocks.len()) > MAX_SETTINGS || block.header.len() > MAX_HEADER_BYTES {
                return Err(too_large());
            }
        }
        blocks.push(block);
        // Git passes over keys before the first header.
        blocks.remove(0);
        if at != bytes.len() {
            return Err("it is not plain text in git's format".into());
        }
        Ok(Text { blocks })
    }

    pub fn settings(&self) -> impl Iterator<Item = &Setting> {
        let entries = self.blocks.iter().flat_map(|block| &block.entries);
        entries.map(|entry| &entry.setting)
    }
}

pub fn too_large() -> String {
    format!(
        "git's settings may have {} MiB and {MAX_SETTINGS} keys, and a header {MAX_HEADER_BYTES} bytes",
        MAX_BYTES >> 20
    )
}

/// How many bytes at the start of `rest` the event was made from.
fn length_of(event: EventRef, rest: &[u8]) -> usize {
    match event {
        EventRef::SectionHeader { .. } => {
            let (mut is_quoted, mut at) = (false, 0);
            while let Some(&byte) = rest.get(at) {
                at += 1 + usize::from(byte == b'\\');
                is_quoted ^= byte == b'"';
                if byte == b']' && !is_quoted {
                    break;
                }
            }
            at
        }
        EventRef::Comment { text, .. } | EventRef::ValueNotDone(text) => text.len() + 1,
        _ => event.to_bstr_lossy().len(),
    }
}

impl Block {
    fn add(&mut self, event: EventRef, span: Range<usize>) {
        match (event, self.entries.last_mut()) {
            (
                EventRef::SectionHeader {
                    name,
                    separator,
                    subsection_name,
                },
                _,
            ) => {
                let mut whole = name.to_ascii_lowercase();
                if let Some(name) = subsection_name {
                    whole.push(b'.');
                    whole.extend_from_slice(name);
                }
                if separator.is_some_and(|separator| separator == ".") {
                    whole.make_ascii_lowercase();
                }
                // To git, `[a.b "c"]` is `[a "b.c"]`.
                let mut parts = whole.splitn(2, |byte| *byte == b'.');
                self.section.kind =
                    String::from_utf8_lossy(parts.next().unwrap_or_default()).into();
                self.section.name = parts.next().map(<[u8]>::to_vec);
                self.header = span;
            }
            (EventRef::SectionValueName(name), _) => {
                let key = Key {
                    section: self.section.clone(),
                    name: name.to_string().to_ascii_lowercase(),
                };
                let setting = Setting { key, value: None };
                self.entries.push(Entry { setting, span });
            }
            (EventRef::KeyValueSeparator, Some(entry)) => entry.setting.value = Some(Vec::new()),
            (EventRef::ValueNotDone(part), Some(entry)) => {
                entry
                    .setting
                    .value
                    .get_or_insert_default()
                    .extend_from_slice(part);
            }
            (EventRef::Value(part) | EventRef::ValueDone(part), Some(entry)) => {
                if let Some(value) = &mut entry.setting.value {
                    value.extend_from_slice(part);
                    *value = gix_config::value::normalize(value.as_slice()).to_vec();
                }
                entry.span.end = span.end;
            }
            (EventRef::Comment { .. }, _) => self.has_comment = true,
            _ => {}
        }
    }
}

pub fn by_key<'a>(
    settings: impl Iterator<Item = &'a Setting>,
) -> BTreeMap<&'a Key, Vec<&'a Value>> {
    let mut values = BTreeMap::<_, Vec<_>>::new();
    for setting in settings {
        values.entry(&setting.key).or_default().push(&setting.value);
    }
    values
}

/// A whole file.
pub fn spell<'a>(settings: impl Iterator<Item = &'a Setting>, line_end: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    let mut section = None;
    for Setting { key, value } in settings {
        if section.replace(&key.section) != Some(&key.section) {
            text.extend(spell_header(&key.section));
            text.extend(line_end);
        }
        text.extend(spell_line(key, value, line_end));
    }
    text
}

pub fn spell_header(section: &Section) -> Vec<u8> {
    let kind = section.kind.as_bytes();
    match &section.name {
        Some(name) => [b"[", kind, b" \"", &escaped(name), b"\"]"].concat(),
        None => [b"[", kind, b"]"].concat(),
    }
}

pub fn spell_line(key: &Key, value: &Value, line_end: &[u8]) -> Vec<u8> {
    [b"\t", key.name.as_bytes(), &spell_value(value), line_end].concat()
}

/// What follows the key.
pub fn spell_value(value: &Value) -> Vec<u8> {
    let Some(value) = value else {
        return Vec::new();
    };
    let is_special = |byte: &u8| byte.is_ascii_control() || b"#;".contains(byte);
    let quote: &[u8] = match value.trim_ascii() != value || value.iter().any(is_special) {
        true => b"\"",
        false => b"",
    };
    [b" = ", quote, &escaped(value), quote].concat()
}

pub fn escaped(bytes: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    for &byte in bytes {
        match byte {
            b'"' | b'\\' => text.extend([b'\\', byte]),
            b'\n' => text.extend(b"\\n"),
            _ => text.push(byte),
        }
    }
    text
}
