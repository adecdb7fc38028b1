//! Git's attributes of a path, as `git check-attr` would give them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::config::git;
use crate::gitignore::IgnoreFile;
use crate::policy::AbsPath;

/// By name. A bare name has the value `true`, and `-name` has `false`.
pub type Values = HashMap<Vec<u8>, Vec<u8>>;
/// The words after a pattern or a macro's name.
type Words = Vec<Vec<u8>>;
type Macros = HashMap<Vec<u8>, Words>;
type Rules = Vec<(IgnoreFile, Words)>;

pub struct Attributes {
    top: AbsPath,
    /// The system's and the user's, which a folder's override.
    shared: Rules,
    folders: HashMap<AbsPath, Rules>,
    /// The repository's own, which override all.
    info: Rules,
    macros: Macros,
}

impl Attributes {
    pub fn new(top: AbsPath, shared: &[PathBuf], info: &Path) -> Attributes {
        let mut macros = Macros::from([(b"binary".into(), vec![b"-text".into()])]);
        let shared = shared
            .iter()
            .flat_map(|file| read(file, &mut macros))
            .collect();
        let at_top = read(&top.as_path().join(".gitattributes"), &mut macros);
        Attributes {
            shared,
            folders: HashMap::from([(top.clone(), at_top)]),
            info: read(info, &mut macros),
            top,
            macros,
        }
    }

    pub fn of(&mut self, path: &AbsPath) -> Values {
        let mut folders = Vec::from_iter(path.parent().ancestors());
        folders.retain(|folder| self.top.covers(folder));
        for folder in &folders {
            if !self.folders.contains_key(folder) {
                // Only the top's file may define macros.
                let rules = read(&folder.as_path().join(".gitattributes"), &mut Macros::new());
                self.folders.insert(folder.clone(), rules);
            }
        }
        // The first word about a name decides, so the strongest rules go first.
        let mut layers = vec![(&self.top, &self.info)];
        layers.extend(folders.iter().map(|folder| (folder, &self.folders[folder])));
        layers.push((&self.top, &self.shared));
        let mut values = Values::new();
        for (folder, rules) in layers {
            let Some(rest) = path.relative_to(folder) else {
                continue;
            };
            for (pattern, words) in rules.iter().rev() {
                if pattern.ignores(rest.bytes(), false) == Some(true) {
                    self.fill(&mut values, words);
                }
            }
        }
        values.retain(|_, value| !value.is_empty());
        values
    }

    fn fill(&self, values: &mut Values, words: &Words) {
        let mut unread = Vec::from_iter(words);
        while let Some(word) = unread.pop() {
            let (name, value): (&[u8], &[u8]) = match (&word[..], memchr::memchr(b'=', word)) {
                ([b'-', name @ ..], _) => (name, b"false"),
                ([b'!', name @ ..], _) => (name, b""),
                (_, Some(at)) => (&word[..at], &word[at + 1..]),
                (name, None) => (name, b"true"),
            };
            if values.contains_key(name) {
                continue;
            }
            values.insert(name.into(), value.into());
            if value == b"true" {
                unread.extend(self.macros.get(name).into_iter().flatten());
            }
        }
    }
}

fn read(file: &Path, macros: &mut Macros) -> Rules {
    let bytes = git::read(file).unwrap_or_default();
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
    let mut rules = Rules::new();
    for line in bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii) {
        let Some((pattern, rest)) = split_pattern(line) else {
            continue;
        };
        let words = rest
            .split(u8::is_ascii_whitespace)
            .filter(|word| !word.is_empty());
        let words = words.map(Vec::from).collect();
        match pattern.strip_prefix(b"[attr]") {
            Some(name) => drop(macros.insert(name.into(), words)),
            None => rules.push((IgnoreFile::parse(pattern), words)),
        }
    }
    rules
}

fn split_pattern(line: &[u8]) -> Option<(&[u8], &[u8])> {
    if let Some(quoted) = line.strip_prefix(b"\"") {
        let end = memchr::memrchr(b'"', quoted)?;
        return Some((&quoted[..end], &quoted[end + 1..]));
    }
    Some(line.split_at(line.iter().position(u8::is_ascii_whitespace)?))
}
