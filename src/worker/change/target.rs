//! Finds what a change is about, and opens and locks it, with few requests to the gate.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;

use crate::gate::Op;
use crate::policy::{Ops, RelPath};
use crate::sandbox::pinned::How;
use crate::wire::{
    self, Change, Existing, Kind, Locking, Meta, Place, RequestId, ToWorker, WorkerError,
};
use crate::worker::fs::Fs;
use crate::worker::locks::{Handle, handle, lock_exclusively, lock_named};

type Opened = Result<OwnedFd, WorkerError>;

/// What is at a path, opened and locked where its kind and mode allow.
pub struct Target {
    pub meta: Meta,
    pub file: Option<Handle>,
    /// The handle that carries the lock: `file`, or one that held it before.
    pub lock: Option<Handle>,
}

/// What a change asks of the path as it is now.
pub struct Expectation {
    pub existing: Existing,
    pub make_parents: bool,
    is_new_folder: bool,
    /// How to open a file that will be written, which is also the test of its permissions.
    writing: Option<How>,
}

/// The files of changes that have arrived, and wait for their turn to be prepared.
#[derive(Default)]
pub struct OpenedAhead(BTreeMap<RequestId, Opened>);

impl OpenedAhead {
    /// Opens the files of the next messages together, as far as these only prepare steps.
    pub fn fill<'a>(&mut self, fs: &Fs, waiting: impl Iterator<Item = ToWorker<'a>>) {
        if !self.0.is_empty() || !fs.ops.contains(Ops::STAT) {
            return;
        }
        let mut paths = Vec::new();
        for message in waiting {
            let ToWorker::Request(id, place, wire::Op::Prepare(prepare)) = message else {
                break;
            };
            if !matches!(prepare.change, Change::Remove | Change::Adopt { .. }) {
                break;
            }
            paths.push((id, place.into_owned().scope.path));
        }
        self.0
            .extend(fs.open_each(Op::ReadIfFile, paths.into_iter()));
    }

    pub fn take(&mut self, id: RequestId) -> Option<Opened> {
        self.0.remove(&id)
    }
}

impl Expectation {
    pub fn of(change: &Change) -> Expectation {
        let mut expected = Expectation {
            existing: Existing::Required,
            make_parents: false,
            is_new_folder: matches!(change, Change::MakeFolder { .. }),
            writing: None,
        };
        match *change {
            Change::Write {
                existing,
                make_parents,
                ..
            }
            | Change::MakeFolder {
                existing,
                make_parents,
            } => {
                expected.existing = existing;
                expected.make_parents = make_parents;
            }
            Change::Adopt { existing, .. } | Change::MakeLink { existing, .. } => {
                expected.existing = existing;
            }
            _ => {}
        }
        if let Change::Write { place, .. } = *change {
            expected.writing = Some(if place == Place::End {
                How::Append
            } else {
                How::Update
            });
        }
        expected
    }

    /// What is at the path, not locked yet.
    pub fn find(
        &self,
        fs: &Fs,
        place: &wire::Target,
        mut opened: Option<Opened>,
    ) -> Result<Option<Target>, WorkerError> {
        let path = &place.scope.path;
        let may_exist = self.existing != Existing::Refused;
        if opened.is_none() && may_exist && !self.is_new_folder && fs.ops.contains(Ops::STAT) {
            opened = Some(fs.open_if_file(path, self.writing.unwrap_or(How::Read)));
        }
        match opened {
            Some(Ok(file)) if may_exist => return Target::of(fs, file, Kind::File).map(Some),
            Some(Err(error)) if error.is(Errno::NOENT) => return Ok(None),
            _ => {}
        }
        let follow = self.is_new_folder || self.writing.is_some();
        let Some(meta) = fs.look(path, follow)? else {
            return Ok(None);
        };
        if !may_exist {
            return Err(Errno::EXIST.into());
        }
        let needs_lock = !self.is_new_folder || place.locking != Locking::Brief;
        if needs_lock && let Some(file) = self.open(fs, path, meta.kind)? {
            return Target::of(fs, file, meta.kind).map(Some);
        }
        Ok(Some(Target {
            meta,
            file: None,
            lock: None,
        }))
    }

    fn open(&self, fs: &Fs, path: &RelPath, kind: Kind) -> Result<Option<OwnedFd>, WorkerError> {
        let how = match (kind, self.writing) {
            (Kind::File, Some(how)) => {
                return match fs.open(path, how) {
                    // A running program cannot be opened for writing, but it can be replaced.
                    Err(error) if error.is(Errno::TXTBSY) => fs.open(path, How::Read).map(Some),
                    other => other.map(Some),
                };
            }
            (_, Some(_)) => return Err(WorkerError::WrongKind(kind)),
            _ if !fs.ops.contains(Ops::STAT) => return Ok(None),
            (Kind::File, None) => How::Read,
            (Kind::Folder, None) if fs.is_folder() => How::Folder,
            _ => return Ok(None),
        };
        match fs.open(path, how) {
            // Renaming and deleting do not need a file's own permissions.
            Err(error) if error.is(Errno::ACCESS) => Ok(None),
            other => other.map(Some),
        }
    }
}

impl Target {
    fn of(fs: &Fs, file: OwnedFd, kind: Kind) -> Result<Target, WorkerError> {
        fs.check_links(file.as_fd())?;
        let meta = fs.pinned.stat(file.as_fd())?;
        if meta.kind != kind {
            return Err(WorkerError::Raced);
        }
        Ok(Target {
            meta,
            file: Some(handle(file)),
            lock: None,
        })
    }

    /// The commit finds out whether the name still leads to the file. So a lock that ends with it
    /// needs no look, unless the count of links hints that the file has been replaced.
    pub fn take_lock(&mut self, fs: &Fs, place: &wire::Target) -> Result<(), WorkerError> {
        let (Some(file), path) = (&self.file, &place.scope.path) else {
            return Ok(());
        };
        if place.locking == Locking::Brief && self.meta.kind == Kind::File {
            self.lock = Some(lock_exclusively(fs, path, file)?);
            self.meta = fs.pinned.stat(file.as_fd())?;
            if self.meta.links == 1 {
                return Ok(());
            }
            self.lock = None;
        }
        let (lock, meta) = lock_named(fs, path, file)?;
        self.lock = Some(lock);
        self.meta = meta;
        Ok(())
    }
}

pub fn missing_parents(fs: &Fs, path: &RelPath) -> Result<usize, WorkerError> {
    let mut above = path.parent();
    let mut missing = 0;
    while !above.is_empty() {
        match fs.open(&above, How::Parent) {
            Ok(_) => break,
            Err(error) if error.is(Errno::NOENT) => missing += 1,
            Err(error) => return Err(error),
        }
        above = above.parent();
    }
    Ok(missing)
}
