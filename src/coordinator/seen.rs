//! What each client last saw of each file, so that it cannot overwrite a later save unawares.
//!
//! A read, or a tool's write of the whole file, starts a record. A client's own change carries the record
//! along if it was up to date, and otherwise leaves it behind.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::clients::{Client, hash_of};
use crate::policy::AbsPath;
use crate::state::journal::Journal;
use crate::wire::{Snapshot, Version};

const MAX_BYTES: usize = 8 << 20;
/// About what a record takes besides its path.
const RECORD_BYTES: usize = 128;
const FORGOTTEN_BITS: usize = 8 << 20;
const MAX_RENAMES: usize = 1024;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Known {
    File(Snapshot),
    /// The client removed the file that it knew.
    Absent,
    /// Matches nothing, so the client must read the file again.
    Outdated,
}

impl Known {
    fn of(file: Option<Snapshot>) -> Known {
        file.map_or(Known::Absent, Known::File)
    }

    fn is(self, file: Option<Snapshot>) -> bool {
        match (self, file) {
            (Known::File(seen), Some(now)) => seen.has_contents_of(&now),
            (Known::Absent, None) => true,
            _ => false,
        }
    }
}

/// A Bloom filter of the records that were dropped for room. It goes by the file's name alone, so
/// that it still holds after a folder is moved.
#[derive(Default)]
struct Forgotten(Vec<u8>);

impl Forgotten {
    fn bit(client: Client, path: &AbsPath) -> (usize, u8) {
        let index = hash_of((client, path.name())) as usize % FORGOTTEN_BITS;
        (index / 8, 1 << (index % 8))
    }

    fn add(&mut self, client: Client, path: &AbsPath) {
        self.0.resize(FORGOTTEN_BITS / 8, 0);
        let (index, mask) = Forgotten::bit(client, path);
        self.0[index] |= mask;
    }

    fn may_hold(&self, client: Client, path: &AbsPath) -> bool {
        let (index, mask) = Forgotten::bit(client, path);
        self.0.get(index).is_some_and(|byte| byte & mask != 0)
    }
}

/// A journal's entry. A change to it, or to what it holds, needs a new version of the format.
#[derive(Serialize, Deserialize)]
enum JournalEntry {
    Set(Client, Vec<u8>, Known),
    Remove(Client, Vec<u8>),
    Forgotten(Vec<u8>),
}

#[derive(Default)]
struct Records {
    /// Each with the `clock` of its last use.
    known: BTreeMap<(Client, AbsPath), (Known, u64)>,
    clock: u64,
    bytes: usize,
    forgotten: Forgotten,
    journal: Option<Journal>,
}

fn bytes_for(path: &AbsPath) -> usize {
    RECORD_BYTES + path.bytes().len()
}

impl Records {
    fn get(&self, client: Client, path: &AbsPath) -> Option<Known> {
        match self.known.get(&(client, path.clone())) {
            Some((known, _)) => Some(*known),
            None if self.forgotten.may_hold(client, path) => Some(Known::Outdated),
            None => None,
        }
    }

    fn set(&mut self, client: Client, path: &AbsPath, known: Known) {
        self.clock += 1;
        let record = (known, self.clock);
        if self.known.insert((client, path.clone()), record).is_none() {
            self.bytes += bytes_for(path);
        }
        if self.bytes > MAX_BYTES {
            self.forget_older_half();
        }
        self.store(|| JournalEntry::Set(client, path.bytes().into(), known));
    }

    fn store(&mut self, entry: impl FnOnce() -> JournalEntry) {
        let stored = match &mut self.journal {
            None => return,
            Some(journal) if journal.appended_bytes < MAX_BYTES => journal.append(&entry()),
            Some(_) => self.store_all(),
        };
        if let Err(error) = stored {
            tracing::warn!("the next session will not know which files were read ({error})");
            self.journal = None;
        }
    }

    fn store_all(&mut self) -> io::Result<()> {
        let Some(journal) = &mut self.journal else {
            return Ok(());
        };
        let mut oldest_first = Vec::from_iter(&self.known);
        oldest_first.sort_by_key(|(_, (_, used))| *used);
        let records = oldest_first
            .into_iter()
            .map(|((client, path), (known, _))| {
                JournalEntry::Set(*client, path.bytes().into(), *known)
            });
        let forgotten = JournalEntry::Forgotten(self.forgotten.0.clone());
        journal.rewrite([forgotten].into_iter().chain(records))
    }

    fn forget_older_half(&mut self) {
        let mut times: Vec<_> = self.known.values().map(|(_, used)| *used).collect();
        let middle = *times.select_nth_unstable(self.known.len() / 2).1;
        for ((client, path), _) in self.known.extract_if(.., |_, (_, used)| *used < middle) {
            self.bytes -= bytes_for(&path);
            self.forgotten.add(client, &path);
        }
    }

    fn remove(&mut self, client: Client, path: &AbsPath) {
        if self.known.remove(&(client, path.clone())).is_some() {
            self.bytes -= bytes_for(path);
            self.store(|| JournalEntry::Remove(client, path.bytes().into()));
        }
    }

    fn beneath(&self, client: Client, folder: &AbsPath) -> Vec<(AbsPath, Known)> {
        // Names such as `a.txt` sort between `a` and `a/b`.
        let from_folder = self.known.range((client, folder.clone())..);
        from_folder
            .take_while(|((of, path), _)| *of == client && path.bytes().starts_with(folder.bytes()))
            .filter(|((_, path), _)| folder.strictly_covers(path))
            .map(|((_, path), (known, _))| (path.clone(), *known))
            .collect()
    }
}

/// Paths are real ones, without links. `None` stands for no file.
#[derive(Default)]
pub struct Seen {
    records: RefCell<Records>,
    /// The versions of files before and after the latest renames, oldest first.
    renames: RefCell<VecDeque<(Version, Version)>>,
}

impl Seen {
    /// Takes over what earlier sessions stored in `file`, and stores there from now on. A gateway's
    /// clients outlast their session. Call it before the coordinator is sealed.
    pub fn keep_in(&self, file: &Path) -> io::Result<()> {
        let (journal, entries) = Journal::open(file)?;
        let mut records = self.records.borrow_mut();
        let root = AbsPath::root();
        for entry in entries {
            match entry {
                JournalEntry::Set(client, path, known) => {
                    records.set(client, &root.join(path), known)
                }
                JournalEntry::Remove(client, path) => records.remove(client, &root.join(path)),
                JournalEntry::Forgotten(bits) => records.forgotten = Forgotten(bits),
            }
        }
        records.journal = Some(journal);
        records.store_all()
    }

    pub fn read(&self, client: Client, path: &AbsPath, file: Snapshot) {
        let mut records = self.records.borrow_mut();
        records.set(client, path, Known::File(file));
    }

    /// Whether the client has read the file, and someone else has saved it since.
    pub fn is_stale(&self, client: Client, path: &AbsPath, now: Snapshot) -> bool {
        let known = self.records.borrow().get(client, path);
        known.is_some_and(|known| !known.is(Some(now)))
    }

    pub fn knows(&self, client: Client, path: &AbsPath) -> bool {
        self.records.borrow().get(client, path).is_some()
    }

    /// The client is about to replace what is there now, and will then know the file whole.
    pub fn catch_up(&self, client: Client, path: &AbsPath, now: Option<Snapshot>) {
        let mut records = self.records.borrow_mut();
        records.set(client, path, Known::of(now));
    }

    /// The client, or one of its commands, changed the file from `before` to `after`.
    pub fn changed(
        &self,
        client: Client,
        path: &AbsPath,
        before: Option<Snapshot>,
        after: Option<Snapshot>,
    ) {
        let mut records = self.records.borrow_mut();
        let known = records.get(client, path);
        if known.is_some_and(|known| known.is(before)) {
            records.set(client, path, Known::of(after));
        }
    }

    /// The client moved a file. Report one that it replaced as removed first.
    pub fn moved_file(
        &self,
        client: Client,
        (from, before): (&AbsPath, Snapshot),
        (to, after): (&AbsPath, Snapshot),
    ) {
        let mut records = self.records.borrow_mut();
        let arriving = match (records.get(client, from), records.get(client, to)) {
            (None, None) => return,
            // An undo can bring back the save that the client has not seen.
            (_, Some(Known::File(_) | Known::Outdated)) => Known::Outdated,
            (Some(Known::File(seen)), _) if seen.has_contents_of(&before) => {
                let digest = after.digest.or(seen.digest);
                Known::File(Snapshot { digest, ..after })
            }
            // Its digest may yet show that only the file's attributes were changed.
            (Some(known), _) => known,
            (None, Some(Known::Absent)) => Known::File(after),
        };
        records.remove(client, from);
        records.set(client, to, arriving);
    }

    pub fn moved_folder(&self, client: Client, from: &AbsPath, to: &AbsPath) {
        let mut records = self.records.borrow_mut();
        for (path, known) in records.beneath(client, to) {
            if matches!(known, Known::Absent) {
                records.remove(client, &path);
            }
        }
        for (path, known) in records.beneath(client, from) {
            records.remove(client, &path);
            if let Some(path) = path.moved(from, to) {
                records.set(client, &path, known);
            }
        }
    }

    /// A rename gives a file a new version, which the peer is not told.
    pub fn renamed(&self, before: Version, after: Version) {
        let mut renames = self.renames.borrow_mut();
        if renames.len() == MAX_RENAMES {
            renames.pop_front();
        }
        renames.push_back((before, after));
    }

    /// What this session's renames have made of a version that a peer holds.
    pub fn after_renames(&self, mut version: Version) -> Version {
        for (before, after) in self.renames.borrow().iter() {
            if *before == version {
                version = *after;
            }
        }
        version
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Meta;

    fn file(contents: &str) -> Snapshot {
        Snapshot::of(&Meta::default(), Some(contents.as_bytes()))
    }

    fn path(text: &str) -> AbsPath {
        AbsPath::root().join(text)
    }

    #[test]
    fn contents_tell_saves_apart_where_times_cannot() {
        let (seen, client) = (Seen::default(), Client::default());
        seen.read(client, &path("a"), file("one"));

        assert!(!seen.is_stale(client, &path("a"), file("one")));
        assert!(seen.is_stale(client, &path("a"), file("two")));
    }

    #[test]
    fn a_file_that_was_forgotten_for_room_must_be_read_again() {
        let (seen, client) = (Seen::default(), Client::default());
        seen.read(client, &path("old/first"), file("one"));
        let deep = "folder/".repeat(500);
        for number in 0..2 * MAX_BYTES / deep.len() {
            seen.read(client, &path(&format!("{deep}{number}")), file(""));
        }
        seen.moved_folder(client, &path("old"), &path("new"));

        assert!(seen.records.borrow().known.len() <= MAX_BYTES / deep.len());
        assert!(seen.is_stale(client, &path("new/first"), file("two")));
        assert!(!seen.is_stale(client, &path("new/unread"), file("two")));
        seen.read(client, &path("new/first"), file("two"));
        assert!(!seen.is_stale(client, &path("new/first"), file("two")));
    }
}
