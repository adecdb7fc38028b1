//! `flock`, so that locks hold across sessions and other programs, and die with the worker.
//!
//! A worker never waits for a lock. The coordinator retries.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::FlockOperation;
use rustix::io::Errno;

use super::fs::Fs;
use crate::policy::{Ops, RelPath};
use crate::sandbox::pinned::How;
use crate::wire::{Kind, LockKey, Locking, Meta, WorkerError};

/// An open file. Its lock lasts until the last clone is dropped.
pub type Handle = Arc<Lockable>;

pub struct Lockable(OwnedFd);

pub fn handle(file: OwnedFd) -> Handle {
    Arc::new(Lockable(file))
}

impl AsFd for Lockable {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Closing is not enough: the gate may not have closed its copy of the descriptor yet.
impl Drop for Lockable {
    fn drop(&mut self) {
        let _ = rustix::fs::flock(&self.0, FlockOperation::Unlock);
    }
}

/// The locks that outlast their request. One whose file the holder deleted keeps only its key.
#[derive(Default)]
pub struct Locks(BTreeMap<LockKey, Option<(Handle, Meta)>>);

pub fn try_lock(file: BorrowedFd, exclusive: bool) -> Result<(), WorkerError> {
    let operation = if exclusive {
        FlockOperation::NonBlockingLockExclusive
    } else {
        FlockOperation::NonBlockingLockShared
    };
    match rustix::fs::flock(file, operation) {
        Err(Errno::WOULDBLOCK) => Err(WorkerError::Locked),
        // NFS locks exclusively only what is open for writing. A shared lock keeps writers out.
        Err(Errno::BADF) if exclusive => try_lock(file, false),
        other => Ok(other?),
    }
}

/// Returns the handle that carries the lock. Two writers must not share one on NFS, so there the
/// file is opened again, for writing.
pub fn lock_exclusively(fs: &Fs, path: &RelPath, file: &Handle) -> Result<Handle, WorkerError> {
    let mut lock = Arc::clone(file);
    match rustix::fs::flock(file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => return Ok(lock),
        Err(Errno::BADF) if fs.ops.contains(Ops::WRITE) => {
            lock = fs.open_file(path, How::Update).map_or(lock, handle);
        }
        Err(_) => {}
    }
    try_lock(lock.as_fd(), true)?;
    Ok(lock)
}

/// `flock` stays on an inode that has been replaced, so a lock counts only if the name still leads
/// to it.
pub fn lock_named(fs: &Fs, path: &RelPath, file: &Handle) -> Result<(Handle, Meta), WorkerError> {
    let lock = lock_exclusively(fs, path, file)?;
    let meta = fs.pinned.stat(file.as_fd())?;
    match fs.look(path, false)? {
        Some(named) if named.identity == meta.identity => Ok((lock, meta)),
        _ => Err(WorkerError::Raced),
    }
}

impl Locks {
    /// The locked file, and what it was when its holder last saw it.
    pub fn held(&self, locking: Locking) -> Option<&(Handle, Meta)> {
        match locking {
            Locking::Held(key) => self.0.get(&key)?.as_ref(),
            Locking::Brief | Locking::Keep(_) => None,
        }
    }

    pub fn keep(&mut self, locking: Locking, file: Option<(Handle, Meta)>) {
        if let Locking::Keep(key) | Locking::Held(key) = locking {
            self.0.insert(key, file);
        }
    }

    pub fn release(&mut self, key: LockKey) {
        self.0.remove(&key);
    }

    /// Opens a regular file under a shared lock, or under the exclusive one that is to be kept.
    pub fn open_for_reading(
        &mut self,
        fs: &Fs,
        path: &RelPath,
        locking: Locking,
    ) -> Result<(Handle, Meta), WorkerError> {
        let file = handle(fs.open_file(path, How::Read)?);
        let (lock, meta) = if locking == Locking::Brief {
            try_lock(file.as_fd(), false)?;
            (Arc::clone(&file), fs.pinned.stat(file.as_fd())?)
        } else {
            let meta = fs.pinned.stat(file.as_fd())?;
            match self.held(locking) {
                Some((held, seen)) if seen.identity == meta.identity => (Arc::clone(held), meta),
                _ => lock_named(fs, path, &file)?,
            }
        };
        if meta.kind != Kind::File {
            return Err(WorkerError::WrongKind(meta.kind));
        }
        self.keep(locking, Some((lock, meta)));
        Ok((file, meta))
    }
}
