//! The temp file, which takes a name in one rename, so that a file is the old one or the new one.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{Gid, Mode, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use crate::policy::RelPath;
use crate::sandbox::pinned::{How, Name};
use crate::wire::{Meta, Time, WorkerError};
use crate::worker::fs::{Fs, Parent};
use crate::worker::locks::Handle;

const ACL: &[u8] = b"system.posix_acl_access";
const NFS_ACL: &[u8] = b"system.nfs4_acl";
/// The kernel's limit for one value, and for the list of names.
const XATTR_BYTES: usize = 64 * 1024;

/// A temp file. It is removed when dropped, unless it has taken its name.
pub struct Temp<'a> {
    fs: &'a Fs,
    pub parent: Parent<'a>,
    pub handle: Handle,
    placed: bool,
}

impl<'a> Temp<'a> {
    pub fn create(fs: &'a Fs, beside: &RelPath, how: How) -> Result<Temp<'a>, WorkerError> {
        let parent = fs.parent_of(beside)?;
        let file = match fs.pinned.open(parent.fd(), Name::Temp, how) {
            Err(Errno::EXIST) => {
                fs.pinned.unlink(parent.fd(), Name::Temp, false)?;
                fs.pinned.open(parent.fd(), Name::Temp, how)?
            }
            other => other?,
        };
        Ok(Temp {
            fs,
            parent,
            handle: Arc::new(file),
            placed: false,
        })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }

    pub fn place(&mut self, name: &[u8], before: Option<&Meta>) -> Result<(), WorkerError> {
        place(self.fs, &self.parent, name, before)?;
        self.placed = true;
        Ok(())
    }

    /// Gives the temp file the group, ACL and user xattrs of `old`.
    pub fn resemble(&self, old: BorrowedFd, meta: &Meta) -> Result<(), WorkerError> {
        if !self.set_group(meta.group)? && (meta.mode >> 3 ^ meta.mode) & 0o7 != 0 {
            return Err(WorkerError::Failed(format!(
                "the file belongs to group {}, so a replacement would change who can use it; the \
                 user must join that group or edit it",
                meta.group
            )));
        }
        // The folder's default ACL may have opened the temp file to people whom the old file shut
        // out.
        match rustix::fs::fremovexattr(self.file(), ACL) {
            Ok(()) | Err(Errno::NODATA | Errno::NOTSUP) => {}
            Err(errno) => return Err(errno.into()),
        }
        Ok(self.copy_xattrs(old)?)
    }

    fn copy_xattrs(&self, old: BorrowedFd) -> Result<(), Errno> {
        let mut names = vec![0u8; 512];
        let length = loop {
            match rustix::fs::flistxattr(old, &mut names[..]) {
                Ok(0) | Err(Errno::NOTSUP) => return Ok(()),
                Err(Errno::RANGE) if names.len() < XATTR_BYTES => names.resize(XATTR_BYTES, 0),
                other => break other?,
            }
        };
        let mut value = vec![0u8; XATTR_BYTES];
        let mut kept: Vec<_> = names[..length].split(|byte| *byte == 0).collect();
        kept.retain(|name| [ACL, NFS_ACL].contains(name) || name.starts_with(b"user."));
        // The ACL goes last: it sets the mode, after which the owner may be unable to set xattrs.
        kept.sort_by_key(|name| name.starts_with(b"system."));
        for name in kept {
            let copied = rustix::fs::fgetxattr(old, name, &mut value[..]).and_then(|length| {
                rustix::fs::fsetxattr(self.file(), name, &value[..length], XattrFlags::empty())
            });
            match copied {
                // An NFS mount may list an ACL that its server does not keep.
                Err(Errno::NOTSUP) if name == NFS_ACL => {}
                other => other?,
            }
        }
        Ok(())
    }

    /// False when we are not in that group.
    pub fn set_group(&self, group: u32) -> Result<bool, WorkerError> {
        if self.fs.pinned.stat(self.file())?.group == group {
            return Ok(true);
        }
        Ok(group != u32::MAX
            && rustix::fs::fchown(self.file(), None, Some(Gid::from_raw(group))).is_ok())
    }
}

impl Drop for Temp<'_> {
    fn drop(&mut self) {
        if !self.placed {
            let _ = self.fs.pinned.unlink(self.parent.fd(), Name::Temp, false);
        }
    }
}

/// Editors take no lock, so a path must be as it was prepared at the last moment before it is
/// changed.
pub fn recheck(parent: &Parent, name: &[u8], before: &Meta) -> Result<(), WorkerError> {
    match parent.look(name)? {
        Some(now) if now.version() == before.version() && now.kind == before.kind => Ok(()),
        _ => Err(WorkerError::Raced),
    }
}

/// Renames whatever has the temp name.
pub fn place(
    fs: &Fs,
    parent: &Parent,
    name: &[u8],
    before: Option<&Meta>,
) -> Result<(), WorkerError> {
    if let Some(before) = before {
        recheck(parent, name, before)?;
    }
    match fs.rename((parent, Name::Temp), (parent, name), before.is_some()) {
        Err(error) if error.is(Errno::EXIST) => Err(WorkerError::Raced),
        other => other,
    }
}

#[derive(PartialEq)]
pub enum ModeSet {
    Yes,
    /// The filesystem has no modes, as FAT, or lets nobody change them.
    Refused,
}

/// Leaves a mode that is right already, since `chmod` rewrites an NFS ACL.
pub fn set_mode(fs: &Fs, file: BorrowedFd, mode: u32) -> Result<ModeSet, WorkerError> {
    if fs.pinned.stat(file)?.mode == mode {
        return Ok(ModeSet::Yes);
    }
    match rustix::fs::fchmod(file, Mode::from_raw_mode(mode)) {
        Ok(()) => Ok(ModeSet::Yes),
        Err(Errno::PERM | Errno::ACCESS | Errno::NOTSUP | Errno::NOSYS) => Ok(ModeSet::Refused),
        Err(errno) => Err(errno.into()),
    }
}

/// Before Linux 6.13 a file's time moves only once a tick, and two writes could share a version.
/// Only the owner may set a time; for anyone else the kernel's own stays.
pub fn set_modified(file: BorrowedFd, time: Option<Time>) {
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    let Time { seconds, nanos } = time.unwrap_or(Time {
        seconds: now.as_secs() as i64,
        nanos: now.subsec_nanos(),
    });
    let last_access = Timespec {
        tv_sec: 0,
        tv_nsec: rustix::fs::UTIME_OMIT,
    };
    let last_modification = Timespec {
        tv_sec: seconds,
        tv_nsec: nanos.into(),
    };
    let times = Timestamps {
        last_access,
        last_modification,
    };
    let _ = rustix::fs::futimens(file, &times);
}

/// Removes the temp file beside `path`. A privileged worker is given a killed worker's temp name
/// for this.
pub fn sweep(fs: &Fs, path: &RelPath) -> Result<(), WorkerError> {
    let parent = fs.parent_of(path)?;
    match fs.pinned.unlink(parent.fd(), Name::Temp, false) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
