//! Takes a file from its name without losing a save that another program makes at that moment.
//!
//! No system call replaces or removes a file only if it is unchanged. So the file gets the temp
//! name first, where nobody else finds it, and goes back unless it is the one that was expected.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::RenameFlags;
use rustix::io::Errno;

use crate::sandbox::pinned::{How, Name, Pinned};
use crate::wire::{Kind, Meta, Version, WorkerError};

/// How many further saves may overtake the one that is being put back.
const MAX_ROUNDS: usize = 16;

/// A name, and the temp name beside it.
pub struct Swap<'a> {
    pub pinned: Pinned,
    pub parent: BorrowedFd<'a>,
    pub name: Name<'a>,
}

/// A file as it was at one time. It is held open, so that no other gets its inode number.
pub struct Seen {
    handle: OwnedFd,
    pub meta: Meta,
}

impl Swap<'_> {
    fn see(&self, name: Name) -> Result<Seen, Errno> {
        let handle = self.pinned.open(self.parent, name, How::Path)?;
        let meta = self.pinned.stat(handle.as_fd())?;
        Ok(Seen { handle, meta })
    }

    pub fn expect(&self, version: u64) -> Result<Seen, WorkerError> {
        let seen = self.see(self.name)?;
        let versions = [seen.meta.exact_version(), seen.meta.version()].map(Version::number);
        if !versions.contains(&version) {
            return Err(WorkerError::Raced);
        }
        Ok(seen)
    }

    /// A rename changes ctime, and on overlayfs may change the inode number.
    fn has_come_out(&self, seen: &Seen) -> bool {
        let (Ok(out), Ok(held)) = (self.see(Name::Temp), self.pinned.stat(seen.handle.as_fd()))
        else {
            return false;
        };
        let state = |meta: Meta| (meta.size, meta.modified, meta.mode);
        out.meta.identity == held.identity && state(held) == state(seen.meta)
    }

    /// In this order the last inotify event for the name is an arrival, as after a plain rename.
    fn take_out(&self, flags: RenameFlags) -> Result<(), Errno> {
        let (from, to) = ((self.parent, self.name), (self.parent, Name::Temp));
        self.pinned.rename_with(from, to, flags)
    }

    fn rename_temp(&self, overwrite: bool) -> Result<(), Errno> {
        let (from, to) = ((self.parent, Name::Temp), (self.parent, self.name));
        self.pinned.rename(from, to, overwrite)
    }

    /// Puts the temp file in the place of the file with this exact version, which gets the temp name.
    /// Returns the new file, or `None` if the filesystem has no exchange and the old one is gone.
    pub fn replace(&self, version: u64) -> Result<Option<Seen>, WorkerError> {
        let new = self.see(Name::Temp)?;
        let old = self.expect(version)?;
        if old.meta.kind == Kind::Folder {
            return Err(WorkerError::Raced);
        }
        match self.take_out(RenameFlags::EXCHANGE) {
            Ok(()) if self.has_come_out(&old) => Ok(Some(new)),
            Ok(()) => self.put_back(new).and(Err(WorkerError::Raced)),
            Err(Errno::INVAL | Errno::NOTSUP) => {
                self.expect(version)?;
                self.rename_temp(true)?;
                Ok(None)
            }
            // Landlock refuses the exchange if a link or a folder has taken the name.
            Err(errno) => self.expect(version).and(Err(errno.into())),
        }
    }

    /// Takes back the exchange that gave `placed` the name. If that has been saved over as well,
    /// the latest save gets the name. `EIO` says that the change may stand.
    pub fn put_back(&self, mut placed: Seen) -> Result<(), WorkerError> {
        for _ in 0..MAX_ROUNDS {
            let returning = self.see(Name::Temp).map_err(|_| Errno::IO)?;
            match self.take_out(RenameFlags::EXCHANGE) {
                Ok(()) if self.has_come_out(&placed) => return Ok(()),
                Ok(()) => placed = returning,
                Err(Errno::NOENT) if self.rename_temp(false).is_ok() => return Ok(()),
                Err(_) => {}
            }
        }
        Err(Errno::IO.into())
    }

    pub fn exchange(&self, other: &Swap) -> Result<(), Errno> {
        let (ours, theirs) = ((self.parent, self.name), (other.parent, other.name));
        self.pinned.rename_with(ours, theirs, RenameFlags::EXCHANGE)
    }

    /// Removes the file with this version.
    pub fn remove(&self, version: u64) -> Result<(), WorkerError> {
        let old = self.expect(version)?;
        // The filesystem may lack the flag, or room for the temp name.
        if old.meta.kind != Kind::File || self.take_out(RenameFlags::NOREPLACE).is_err() {
            self.expect(version)?;
            return Ok(self.pinned.unlink(self.parent, self.name, false)?);
        }
        let is_expected = self.has_come_out(&old);
        if !is_expected {
            match self.rename_temp(false) {
                Ok(()) => return Err(WorkerError::Raced),
                // A later save has the name, and would have replaced this one.
                Err(Errno::EXIST) => {}
                Err(_) => return Err(Errno::IO.into()),
            }
        }
        // The name is gone even if this fails, as it does once the folder has left the grant.
        let _ = self.pinned.unlink(self.parent, Name::Temp, false);
        is_expected.then_some(()).ok_or(WorkerError::Raced)
    }
}
