//! A repository's refs and reflogs at one time, whether they are loose, packed or in reftables.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use super::files::Earlier;
use crate::policy::AbsPath;
use crate::run::git::Place;
use crate::state::hex;
use crate::util::bytes::lines;
use crate::util::reftable;

pub const TABLES: &str = "reftable/tables.list";
/// Git merges its tables, so that there are only a few.
const MAX_TABLES: usize = 64;
/// Of a reflog's end.
const MAX_ENTRIES: usize = 10_000;
const MAX_VALUE_BYTES: usize = 4096;

#[derive(Clone)]
pub struct LogEntry {
    pub old: Option<String>,
    pub new: Option<String>,
    pub message: String,
}

/// What is kept in files with many refs.
#[derive(Default)]
struct Shared {
    values: BTreeMap<Vec<u8>, String>,
    logs: BTreeMap<Vec<u8>, LogEntry>,
}

pub struct Refs<'a> {
    files: &'a Earlier,
    place: &'a Place,
    pub has_tables: bool,
    shared: OnceCell<Shared>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes[..bytes.len().min(MAX_VALUE_BYTES)].trim_ascii()).into()
}

/// Zeros stand for no ref.
fn value(id: String) -> Option<String> {
    id.contains(|digit| digit != '0').then_some(id)
}

/// The files that a git folder's `tables.list` names, oldest first.
pub fn tables(files: &Earlier, folder: &AbsPath) -> Vec<AbsPath> {
    let list = files.read(&folder.join(TABLES)).unwrap_or_default();
    let names = lines(&list).filter(|name| !name.contains(&b'/'));
    let paths = names.map(|name| folder.join("reftable").join(name));
    paths.take(MAX_TABLES).collect()
}

impl Shared {
    fn add_packed(&mut self, bytes: &[u8]) {
        for line in lines(bytes).filter(|line| line[0].is_ascii_hexdigit()) {
            if let Some(space) = memchr::memchr(b' ', line) {
                let name = line[space + 1..].into();
                self.values.insert(name, text(&line[..space]));
            }
        }
    }

    fn add_record(&mut self, record: reftable::Record) {
        let (key, message) = (record.key, text(&record.text));
        match (record.is_log, &record.ids[..]) {
            (true, [old, new]) => {
                let (old, new) = (value(hex(old)), value(hex(new)));
                self.logs.insert(key, LogEntry { old, new, message });
            }
            (true, _) => drop(self.logs.remove(&key)),
            (false, [id, ..]) => drop(self.values.insert(key, hex(id))),
            (false, []) if message.is_empty() => drop(self.values.remove(&key)),
            (false, []) => drop(self.values.insert(key, format!("ref: {message}"))),
        }
    }
}

impl<'a> Refs<'a> {
    pub fn new(files: &'a Earlier, place: &'a Place) -> Refs<'a> {
        Refs {
            files,
            place,
            has_tables: files.read(&place.common.join(TABLES)).is_some(),
            shared: OnceCell::new(),
        }
    }

    fn shared(&self) -> &Shared {
        self.shared.get_or_init(|| {
            let Place { folder, common, .. } = self.place;
            let mut shared = Shared::default();
            let packed = self.files.read(&common.join("packed-refs"));
            shared.add_packed(&packed.unwrap_or_default());
            // Of a linked worktree's own refs, only `HEAD` is of interest.
            for each in BTreeSet::from([common, folder]) {
                for table in tables(self.files, each) {
                    let mut records =
                        reftable::records(&self.files.read(&table).unwrap_or_default());
                    records.retain(|it| {
                        if it.key.starts_with(b"refs/") {
                            each == common
                        } else {
                            each == folder
                        }
                    });
                    records.into_iter().for_each(|it| shared.add_record(it));
                }
            }
            shared
        })
    }

    /// Those whose values in the files with many refs are not as in `other`.
    pub fn differing(&self, other: &Refs) -> Vec<Vec<u8>> {
        let (ours, theirs) = (&self.shared().values, &other.shared().values);
        let names = ours.keys().chain(theirs.keys());
        let differing = names.filter(|name| ours.get(*name) != theirs.get(*name));
        differing.cloned().collect()
    }

    fn folder_of(&self, name: &[u8]) -> &AbsPath {
        match name.starts_with(b"refs/") {
            true => &self.place.common,
            false => &self.place.folder,
        }
    }

    fn read(&self, folder: &AbsPath, name: &[u8]) -> Option<Vec<u8>> {
        let path = folder.join(name);
        folder.covers(&path).then(|| self.files.read(&path))?
    }

    /// An id, or `ref: ` and a name.
    pub fn value(&self, name: &[u8]) -> Option<String> {
        match self.read(self.folder_of(name), name) {
            Some(loose) if !self.has_tables => Some(text(&loose)),
            _ => self.shared().values.get(name).cloned(),
        }
    }

    /// The id that it leads to.
    pub fn resolve(&self, name: &[u8]) -> Option<String> {
        let mut value = self.value(name)?;
        // As many steps as git follows.
        for _ in 0..5 {
            let Some(target) = value.strip_prefix("ref:") else {
                break;
            };
            value = self.value(target.trim().as_bytes())?;
        }
        Some(value)
    }

    /// Latest first.
    pub fn log(&self, name: &[u8]) -> Vec<LogEntry> {
        if self.has_tables {
            let keys = [name, b"\0"].concat()..[name, b"\x01"].concat();
            let entries = self.shared().logs.range(keys).take(MAX_ENTRIES);
            return entries.map(|(_, entry)| entry.clone()).collect();
        }
        let bytes = self.read(&self.folder_of(name).join("logs"), name);
        let bytes = bytes.unwrap_or_default();
        lines(&bytes)
            .rev()
            .take(MAX_ENTRIES)
            .map(parse_entry)
            .collect()
    }
}

fn parse_entry(line: &[u8]) -> LogEntry {
    let mut ids = line.split(|byte| *byte == b' ').map(text);
    let message = line.splitn(2, |byte| *byte == b'\t').nth(1);
    LogEntry {
        old: ids.next().and_then(value),
        new: ids.next().and_then(value),
        message: text(message.unwrap_or_default()),
    }
}
