//! The temp file, which takes a name in one rename, so that a file is the old one or the new one.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::io::Errno;
use sha2::{Digest as _, Sha256};

use super::access::{set_group, set_xattrs};
use super::target::Target;
use crate::gate::{self, Op, Permissions, Request};
use crate::policy::{Ops, RelPath};
use crate::wire::spawn::Role;
use crate::wire::{Digest, Kind, Meta, Time, WorkerError};
use crate::worker::fs::{Fs, Parent, for_each_block};
use crate::worker::locks::{Handle, handle};
use crate::worker::pool::Job;

/// A temp file. It is removed when dropped, unless it has taken its name.
pub struct Temp<'a> {
    fs: &'a Fs,
    /// The name that it is meant for.
    path: RelPath,
    pub parent: Parent<'a>,
    pub handle: Handle,
    /// It has all the permissions that it was staged with.
    pub has_permissions: bool,
    /// The time that it gets with its name. Without one, it gets the time then.
    pub modified: Option<Time>,
    placed: bool,
}

#[derive(PartialEq)]
pub enum ModeSet {
    Yes,
    /// The filesystem has no modes, as FAT, or lets nobody change them.
    Refused,
}

impl<'a> Temp<'a> {
    /// As open as the umask allows.
    pub fn create(fs: &'a Fs, path: &RelPath) -> Result<Temp<'a>, WorkerError> {
        Temp::ask_for(fs, path, Request::new(Op::NewTemp, path))
    }

    /// Gets all of `permissions` at once, or else stays private.
    pub fn stage(
        fs: &'a Fs,
        path: &RelPath,
        permissions: Permissions,
    ) -> Result<Temp<'a>, WorkerError> {
        let request = || Request::new(Op::Stage, path);
        // It must still be written, and perhaps read back.
        if permissions.mode.is_some_and(|mode| mode & 0o600 == 0o600)
            && let Ok(mut temp) = Temp::ask_for(fs, path, request().with_permissions(permissions))
        {
            temp.has_permissions = true;
            return Ok(temp);
        }
        Temp::ask_for(fs, path, request())
    }

    fn ask_for(fs: &'a Fs, path: &RelPath, request: Request) -> Result<Temp<'a>, WorkerError> {
        let parent = fs.parent_of(path)?;
        let temp = |file| Temp {
            fs,
            path: path.clone(),
            parent,
            handle: handle(file),
            has_permissions: false,
            modified: None,
            placed: false,
        };
        match fs.ask(request) {
            Ok(Some(file)) => Ok(temp(file)),
            failed => {
                // It may have been made, with no descriptor left to hand over.
                let _ = sweep(fs, path);
                Err(failed.err().unwrap_or(Errno::BADF.into()))
            }
        }
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }

    /// A gate creates the file for writing only.
    pub fn reader(&self) -> Result<Handle, WorkerError> {
        if !self.fs.is_folder() {
            return Ok(self.handle.clone());
        }
        let file = self.fs.ask(Request::new(Op::ReadTemp, &self.path))?;
        Ok(handle(file.ok_or(Errno::BADF)?))
    }

    pub fn place(&mut self, job: &Job, target: Option<&Target>) -> Result<(), WorkerError> {
        place(job, &self.path, target, self.modified)?;
        self.placed = true;
        Ok(())
    }

    /// Gives the temp file the group, ACL and user xattrs of the file that it will replace.
    pub fn resemble(&self, file: BorrowedFd, old: &Meta) -> Result<(), WorkerError> {
        if !self.set_group(old.group) && (old.mode >> 3 ^ old.mode) & 0o7 != 0 {
            return Err(WorkerError::Failed(format!(
                "the file belongs to group {}, so a replacement would change who can use it; the \
                 user must join that group or edit it",
                old.group
            )));
        }
        let at = (Op::SetTempPermissions, &self.path);
        set_xattrs(self.fs, at, gate::read_xattrs(file)?)
    }

    pub fn set_group(&self, group: u32) -> bool {
        set_group(self.fs, (Op::SetTempPermissions, &self.path), group)
    }

    pub fn set_mode(&self, mode: u32) -> Result<ModeSet, WorkerError> {
        if self.has_permissions {
            return Ok(ModeSet::Yes);
        }
        let mut request = Request::new(Op::SetTempPermissions, &self.path);
        request.permissions.mode = Some(mode);
        ask_for_mode(self.fs, request)
    }
}

impl Drop for Temp<'_> {
    fn drop(&mut self) {
        if !self.placed {
            let _ = sweep(self.fs, &self.path);
        }
    }
}

/// Editors take no lock, so a path must be as it was prepared at the last moment before it is
/// changed. Returns its exact version, as the gate takes it.
pub fn recheck(fs: &Fs, path: &RelPath, before: &Meta) -> Result<i64, WorkerError> {
    let now = fs.look(path, false)?.ok_or(WorkerError::Raced)?;
    // An earlier step on another name of the file has changed its ctime.
    let expected = if before.links > 1 {
        before.version()
    } else {
        before.exact_version()
    };
    if now.kind != before.kind || !now.has_version(expected) {
        return Err(WorkerError::Raced);
    }
    Ok(now.exact_version().number() as i64)
}

/// The same, before the gate replaces or removes the path. Where it may exchange names, it compares
/// the version itself.
pub fn version_for_swap(fs: &Fs, path: &RelPath, before: &Meta) -> Result<i64, WorkerError> {
    let is_compared = fs.ops.contains(Ops::WRITE) || fs.role == Role::Privileged;
    if is_compared && before.kind == Kind::File && before.links == 1 {
        return Ok(before.exact_version().number() as i64);
    }
    recheck(fs, path, before)
}

/// `None` if it is no file that we can read.
fn digest_of(job: &Job, target: &Target) -> Result<Option<Digest>, WorkerError> {
    let Some(file) = target
        .file
        .as_ref()
        .filter(|_| target.meta.kind == Kind::File)
    else {
        return Ok(None);
    };
    let mut hasher = Sha256::new();
    for_each_block(file.as_fd(), |_, block| {
        job.advance(block.len() as u64);
        hasher.update(block);
        Ok(())
    })?;
    Ok(Some(hasher.finalize().into()))
}

/// Renames whatever has the temp name. That name then needs a `sweep`, if there was a target.
pub fn place(
    job: &Job,
    path: &RelPath,
    target: Option<&Target>,
    modified: Option<Time>,
) -> Result<(), WorkerError> {
    let fs = &job.context.fs;
    let time = Some(modified.unwrap_or_else(now));
    let ask = |request| match fs.ask(Request { time, ..request }) {
        Err(error) if error.is(Errno::EXIST) || error.is(Errno::NOENT) => Err(WorkerError::Raced),
        other => other.map(drop),
    };
    let Some(target) = target else {
        return ask(Request::new(Op::Place, path));
    };
    let digest = digest_of(job, target)?;
    let version = version_for_swap(fs, path, &target.meta)?;
    ask(Request::new(Op::PlaceOver, path).with_number(version))?;
    // The gate cannot read, and the exchange has changed ctime. So only the contents show a save
    // that kept size and time.
    if digest_of(job, target).is_ok_and(|now| now != digest) {
        match fs.ask(Request::new(Op::PutBack, path)) {
            Ok(_) => return Err(WorkerError::Raced),
            // There was no exchange, so the change stands.
            Err(error) if error.is(Errno::BADF) => {}
            Err(_) => return Err(Errno::IO.into()),
        }
    }
    Ok(())
}

/// `file` is at `path`. A mode that is right already is left, since `chmod` rewrites an NFS ACL.
pub fn set_mode(
    fs: &Fs,
    file: BorrowedFd,
    path: &RelPath,
    mode: u32,
) -> Result<ModeSet, WorkerError> {
    if fs.pinned.stat(file)?.mode == mode {
        return Ok(ModeSet::Yes);
    }
    ask_for_mode(fs, Request::new(Op::SetMode, path).with_number(mode))
}

fn ask_for_mode(fs: &Fs, request: Request) -> Result<ModeSet, WorkerError> {
    let refusals = [Errno::PERM, Errno::ACCESS, Errno::NOTSUP, Errno::NOSYS];
    match fs.ask(request) {
        Ok(_) => Ok(ModeSet::Yes),
        Err(error) if refusals.iter().any(|errno| error.is(*errno)) => Ok(ModeSet::Refused),
        Err(error) => Err(error),
    }
}

/// Before Linux 6.13 a file's time moves only once a tick, and two writes could share a version.
fn now() -> Time {
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    Time {
        seconds: now.as_secs() as i64,
        nanos: now.subsec_nanos(),
    }
}

/// Only the owner may set a time; for anyone else the kernel's own stays.
pub fn set_modified(fs: &Fs, path: &RelPath, time: Option<Time>) {
    let mut request = Request::new(Op::SetTime, path);
    request.time = Some(time.unwrap_or_else(now));
    let _ = fs.ask(request);
}

/// Removes the temp file beside `path`. A privileged worker is given a killed worker's temp name
/// for this.
pub fn sweep(fs: &Fs, path: &RelPath) -> Result<(), WorkerError> {
    match fs.ask(Request::new(Op::RemoveTemp, path)) {
        Err(error) if error.is(Errno::NOENT) => Ok(()),
        other => other.map(drop),
    }
}
