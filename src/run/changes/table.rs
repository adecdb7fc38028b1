//! What an open change knows of each path that it has touched.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::rc::Rc;

use super::files::{self, is_same};
use crate::policy::AbsPath;
use crate::run::launch::descriptor_limit;
use crate::undo::store::format::State;
use crate::wire::supervisor::ChangedPath;
use crate::wire::{Identity, Meta, Xattrs};

/// What a step has saved.
pub struct Original {
    /// `Unsaved` also for an output.
    pub state: State,
    pub xattrs: Option<Xattrs>,
    pub meta: Option<Meta>,
}

#[derive(Default)]
pub struct PathState {
    pub grant: AbsPath,
    pub before: Option<Meta>,
    /// As it was last seen.
    pub left: Option<Meta>,
    /// Those of its result, until it is touched again.
    pub xattrs: Option<Xattrs>,
    pub moved_from: Option<AbsPath>,
    /// The index of the step that saved it. Missing if it was only moved, or was not changed.
    pub step: Option<u64>,
    /// Kept until a result is written. So long, the step can be made void, and its bytes used again.
    pub original: Option<Box<Original>>,
    /// The session's trees made it, and nothing else has written to it.
    pub is_own: bool,
    /// The tree has opened it for writing, and may still have it open.
    pub is_written: bool,
    /// Another program had it open for writing.
    pub is_shared: bool,
    /// No lease can show whether the tree still has it open, so a write may be anyone's.
    pub is_unsure: bool,
    /// The unsettled file, open for reading, so that a new name or mode does not hide it.
    pub reader: Option<Rc<File>>,
}

/// A file that a tree can still write without a call that we see.
pub struct OpenFile {
    pub grant: AbsPath,
    pub path: AbsPath,
    pub identity: Identity,
    pub is_own: bool,
    pub is_shared: bool,
    pub is_unsure: bool,
    pub reader: Option<Rc<File>>,
}

impl PathState {
    pub fn new(grant: AbsPath, found: Option<Meta>) -> PathState {
        PathState {
            grant,
            before: found,
            left: found,
            ..PathState::default()
        }
    }

    pub fn open_file(&self, path: AbsPath, identity: Identity) -> OpenFile {
        OpenFile {
            grant: self.grant.clone(),
            path,
            identity,
            is_own: self.is_own,
            is_shared: self.is_shared,
            is_unsure: false,
            reader: self.reader.clone(),
        }
    }

    /// `None` if the path is as it was.
    pub fn into_changed(self, mut path: AbsPath) -> Option<(AbsPath, ChangedPath)> {
        let mut moved_from = self.moved_from.filter(|from| *from != path);
        let is_same = self.step.is_none() || self.before.is_none() && self.left.is_none();
        if is_same && (moved_from.is_none() || self.before.is_none()) {
            return None;
        }
        if self.left.is_none() {
            path = moved_from.take().unwrap_or(path);
        }
        let changed = ChangedPath {
            path,
            moved_from: moved_from.filter(|_| self.before.is_some()),
            before: self.before,
            after: self.left,
            ignored_folder: None,
        };
        Some((self.grant, changed))
    }
}

/// By the bytes of each path as it is named now, so a folder's contents lie together.
#[derive(Default)]
pub struct Table {
    pub entries: BTreeMap<Vec<u8>, PathState>,
    /// The files whose results are still to be taken.
    pub unsettled: BTreeSet<Vec<u8>>,
    /// Taken out of the table, and not yet reported.
    pub finished: Vec<(AbsPath, ChangedPath)>,
}

/// The keys of `top` and of all beneath it.
pub fn keys_within<T>(map: &BTreeMap<Vec<u8>, T>, top: &AbsPath) -> Vec<Vec<u8>> {
    let contents = [top.bytes(), b"/"].concat()..[top.bytes(), b"0"].concat();
    let all = map.get_key_value(top.bytes()).into_iter();
    Vec::from_iter(all.chain(map.range(contents)).map(|(key, _)| key.clone()))
}

pub fn path_of(key: &[u8]) -> AbsPath {
    AbsPath::root().join(key)
}

impl Table {
    /// The entry for `path`, unless something else has changed the path since.
    pub fn current(&self, path: &AbsPath, found: Option<&Meta>) -> Option<&PathState> {
        let entry = self.entries.get(path.bytes())?;
        let identity = |meta: &Meta| meta.identity;
        let is_current = match self.unsettled.contains(path.bytes()) {
            true => entry.left.as_ref().map(identity) == found.map(identity),
            false => is_same(entry.left.as_ref(), found),
        };
        is_current.then_some(entry)
    }

    pub fn finish(&mut self, key: &[u8]) {
        self.unsettled.remove(key);
        if let Some(entry) = self.entries.remove(key) {
            self.finished.extend(entry.into_changed(path_of(key)));
        }
    }

    pub fn finish_settled(&mut self) {
        let is_settled = |key: &Vec<u8>, _: &mut PathState| !self.unsettled.contains(key);
        for (key, entry) in self.entries.extract_if(.., is_settled) {
            self.finished.extend(entry.into_changed(path_of(&key)));
        }
    }

    /// Follows a rename. `from` has an entry.
    pub fn rename(&mut self, from: &AbsPath, to: &AbsPath) {
        for replaced in keys_within(&self.entries, to) {
            self.finish(&replaced);
        }
        for key in keys_within(&self.entries, from) {
            let Some(mut entry) = self.entries.remove(&key) else {
                continue;
            };
            let rest = &key[from.bytes().len()..];
            if rest.is_empty() {
                entry.moved_from.get_or_insert_with(|| from.clone());
            }
            let new_key = [to.bytes(), rest].concat();
            if self.unsettled.remove(&key) {
                self.unsettled.insert(new_key.clone());
            }
            self.entries.insert(new_key, entry);
        }
    }

    /// Opens a reader for a file that the tree may be writing.
    pub fn keep_reader(&mut self, path: &AbsPath) {
        let Some(entry) = self.entries.get_mut(path.bytes()) else {
            return;
        };
        if entry.is_written
            && entry.reader.is_none()
            && let Ok((file, meta)) = files::open(path)
            // Descriptors are given out lowest first, so this leaves half for serving calls.
            && (file.as_raw_fd() as u64) < descriptor_limit() / 2
            && entry.left.is_some_and(|it| it.identity == meta.identity)
        {
            entry.reader = Some(Rc::new(file));
        }
    }

    pub fn is_written(&self, path: &AbsPath) -> bool {
        let entry = self.entries.get(path.bytes());
        entry.is_some_and(|entry| entry.is_written)
    }
}
