//! Writes changed values into a file of settings, and leaves its other bytes as they are.

use std::collections::BTreeMap;
use std::ops::Range;

use super::text::{Block, Key, Section, Setting, Text, Value, by_key};
use super::text::{spell, spell_header, spell_line, spell_value};

pub struct Change {
    /// All that the key is to have.
    pub values: Vec<Value>,
    /// They must follow every include.
    pub goes_last: bool,
}

struct Editor<'a> {
    bytes: &'a [u8],
    line_end: &'a [u8],
    changes: &'a BTreeMap<Key, Change>,
    /// The values that have no place yet.
    waiting: BTreeMap<Section, Vec<Setting>>,
    /// How many values of each key have one.
    placed: BTreeMap<&'a Key, usize>,
    edits: Vec<(Range<usize>, Vec<u8>)>,
}

pub fn apply(real: &[u8], changes: &BTreeMap<Key, Change>) -> Result<Vec<u8>, String> {
    if changes.is_empty() {
        return Ok(real.to_vec());
    }
    let first_line = real.split_inclusive(|byte| *byte == b'\n').next();
    let line_end: &[u8] = match first_line {
        Some([.., b'\r', b'\n']) => b"\r\n",
        _ => b"\n",
    };
    // A last line that is open or continued would swallow what is added.
    let mut bytes = real.to_vec();
    while !matches!(bytes[..], [] | [.., b'\n'])
        || bytes.ends_with(b"\\\n")
        || bytes.ends_with(b"\\\r\n")
    {
        bytes.extend(line_end);
    }
    let text = Text::parse(&bytes)?;
    let mut editor = Editor {
        bytes: &bytes,
        line_end,
        changes,
        waiting: BTreeMap::new(),
        placed: BTreeMap::new(),
        edits: Vec::new(),
    };
    editor.plan(&text);
    let edited = editor.finish();

    let mut expected = by_key(text.settings());
    for (key, change) in changes {
        expected.insert(key, change.values.iter().collect());
    }
    expected.retain(|_, values| !values.is_empty());
    if by_key(Text::parse(&edited)?.settings()) != expected {
        return Err("its layout cannot be kept; ask the user to run this command".into());
    }
    Ok(edited)
}

impl<'a> Editor<'a> {
    fn plan(&mut self, text: &'a Text) {
        let present = by_key(text.settings());
        let mut last = Vec::new();
        for (key, change) in self.changes {
            let setting = |value: &Value| Setting {
                key: key.clone(),
                value: value.clone(),
            };
            let settings = change.values.iter().map(setting);
            if change.goes_last {
                last.extend(settings);
                continue;
            }
            for setting in settings.skip(present.get(key).map_or(0, Vec::len)) {
                self.waiting
                    .entry(key.section.clone())
                    .or_default()
                    .push(setting);
            }
        }
        let last_blocks = text
            .blocks
            .iter()
            .map(|block| (&block.section, block.header.start));
        let last_blocks = BTreeMap::from_iter(last_blocks);
        for block in &text.blocks {
            if !self.rename(block, &last_blocks) {
                self.edit(block, last_blocks[&block.section] == block.header.start);
            }
        }
        let rest = self.waiting.values().flatten().chain(&last);
        let end = self.bytes.len();
        self.edits.push((end..end, spell(rest, self.line_end)));
    }

    /// Changes only the header if the whole block moves to a new section, so that its comments go
    /// along.
    fn rename(&mut self, block: &Block, present: &BTreeMap<&Section, usize>) -> bool {
        let Some((section, arriving)) = self.waiting.first_key_value() else {
            return false;
        };
        if present.contains_key(section) || arriving.len() != block.entries.len() {
            return false;
        }
        let mut leaving = Vec::from_iter(block.entries.iter().map(|entry| &entry.setting));
        leaving.sort_by_key(|setting| &setting.key.name);
        for (old, new) in leaving.into_iter().zip(arriving) {
            let is_removed = self
                .changes
                .get(&old.key)
                .is_some_and(|it| it.values.is_empty());
            if !is_removed || old.key.name != new.key.name || old.value != new.value {
                return false;
            }
        }
        self.edits
            .push((block.header.clone(), spell_header(section)));
        self.waiting.pop_first();
        true
    }

    fn edit(&mut self, block: &'a Block, is_last: bool) {
        let Some(last) = block.entries.last() else {
            return;
        };
        let mut is_empty = true;
        for entry in &block.entries {
            let Setting { key, value } = &entry.setting;
            let Some(change) = self.changes.get(key) else {
                is_empty = false;
                continue;
            };
            let placed = self.placed.entry(key).or_default();
            let Some(new) = change.values.get(*placed).filter(|_| !change.goes_last) else {
                self.remove(entry.span.clone());
                continue;
            };
            *placed += 1;
            is_empty = false;
            if new != value {
                let span = entry.span.start + key.name.len()..entry.span.end;
                self.edits.push((span, spell_value(new)));
            }
        }
        if is_last && let Some(settings) = self.waiting.remove(&block.section) {
            let at = self.next_line(last.span.end);
            for Setting { key, value } in settings {
                self.edits
                    .push((at..at, spell_line(&key, &value, self.line_end)));
            }
        } else if is_empty && !block.has_comment {
            self.remove(block.header.clone());
        }
    }

    fn next_line(&self, at: usize) -> usize {
        memchr::memchr(b'\n', &self.bytes[at..]).map_or(self.bytes.len(), |length| at + length + 1)
    }

    /// With its line, if that has nothing else.
    fn remove(&mut self, mut span: Range<usize>) {
        let before = self.bytes[..span.start].iter().rev();
        let start = span.start - before.take_while(|byte| b" \t".contains(byte)).count();
        let end = self.next_line(span.end);
        let starts_line = matches!(self.bytes[..start], [] | [.., b'\n']);
        if starts_line && self.bytes[span.end..end].trim_ascii().is_empty() {
            span = start..end;
        }
        self.edits.push((span, Vec::new()));
    }

    fn finish(mut self) -> Vec<u8> {
        self.edits.sort_by_key(|(span, _)| (span.start, span.end));
        let mut edited = Vec::new();
        let mut at = 0;
        for (span, text) in self.edits {
            edited.extend(self.bytes.get(at..span.start).unwrap_or_default());
            edited.extend(text);
            at = span.end;
        }
        edited
    }
}
