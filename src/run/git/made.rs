//! What the session's trees have made in git folders. The rest is the user's.

use std::collections::{BTreeMap, HashSet};
use std::os::fd::OwnedFd;

use rustix::fs::AtFlags;
use rustix::io::Errno;

use crate::policy::AbsPath;
use crate::run::handle::{describe, open_entry, open_real};
use crate::run::target::Target;
use crate::wire::supervisor::TreeId;
use crate::wire::{Identity, Kind, Meta};

/// Further locks are known only by their inode's number and time of birth.
const MAX_HELD: usize = 256;
/// Further entries count as the user's.
const MAX_ADDED: usize = 1 << 20;

/// A lock, or a temporary file or folder.
pub struct Lock {
    pub tree: TreeId,
    pub thread: i32,
    meta: Meta,
    /// While it is held, no file of the user's can get the inode's number.
    _handle: Option<OwnedFd>,
}

#[derive(Default)]
pub struct Made {
    locks: BTreeMap<AbsPath, Lock>,
    repositories: BTreeMap<AbsPath, Meta>,
    /// Objects and folders, whose mode git sets afterwards in a shared repository.
    added: HashSet<Identity>,
}

fn is_same(earlier: &Meta, now: &Meta) -> bool {
    (earlier.identity, earlier.created) == (now.identity, now.created)
}

/// What has the target's name now.
pub fn look(target: &Target) -> Result<(OwnedFd, Meta), Errno> {
    let parent = target.parent.as_ref().ok_or(Errno::NOENT)?;
    open_entry(parent, target.path.name())
}

impl Made {
    pub fn add_lock(&mut self, path: &AbsPath, maker: (TreeId, i32), found: (OwnedFd, Meta)) {
        let lock = Lock {
            tree: maker.0,
            thread: maker.1,
            meta: found.1,
            _handle: (self.locks.len() < MAX_HELD).then_some(found.0),
        };
        self.locks.insert(path.clone(), lock);
    }

    pub fn forget_lock(&mut self, path: &AbsPath) {
        self.locks.remove(path);
    }

    pub fn move_lock(&mut self, from: &AbsPath, to: &AbsPath) {
        if let Some(lock) = self.locks.remove(from) {
            self.locks.insert(to.clone(), lock);
        }
    }

    pub fn has_lock(&self, target: &Target) -> bool {
        let pair = self.locks.get(&target.path).zip(target.meta());
        pair.is_some_and(|(lock, now)| is_same(&lock.meta, now))
    }

    pub fn locks(&self) -> impl Iterator<Item = (&AbsPath, &Lock)> {
        self.locks.iter()
    }

    /// Removes what an ended tree has left, which would stop the user's git.
    pub fn remove_locks(&mut self, tree: TreeId) {
        let left = Vec::from_iter(self.locks.extract_if(.., |_, lock| lock.tree == tree));
        // A folder's entries go before it.
        for (path, lock) in left.iter().rev() {
            let _ = remove(path, &lock.meta);
        }
    }

    pub fn add_repository(&mut self, folder: &AbsPath, meta: Meta) {
        self.repositories.insert(folder.clone(), meta);
    }

    pub fn has_repository(&self, folder: &AbsPath) -> bool {
        let Some(made) = self.repositories.get(folder) else {
            return false;
        };
        let now = open_real(folder).and_then(describe);
        now.is_ok_and(|now| is_same(made, &now))
    }

    pub fn add(&mut self, meta: &Meta) {
        if self.added.len() < MAX_ADDED {
            self.added.insert(meta.identity);
        }
    }

    pub fn has_added(&self, target: &Target) -> bool {
        let meta = target.meta();
        meta.is_some_and(|meta| self.added.contains(&meta.identity))
    }
}

fn remove(path: &AbsPath, made: &Meta) -> Result<(), Errno> {
    let target = Target {
        path: path.clone(),
        parent: Some(open_real(&path.parent())?),
        found: None,
    };
    if !is_same(made, &look(&target)?.1) {
        return Ok(());
    }
    unlink(&target, made.kind)
}

pub fn unlink(target: &Target, kind: Kind) -> Result<(), Errno> {
    let parent = target.parent.as_ref().ok_or(Errno::NOENT)?;
    let mut flags = AtFlags::empty();
    flags.set(AtFlags::REMOVEDIR, kind == Kind::Folder);
    rustix::fs::unlinkat(parent, target.path.name(), flags)
}
