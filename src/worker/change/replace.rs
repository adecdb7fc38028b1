//! The temp file, which takes a name in one rename, so that a file is the old one or the new one.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::io::Errno;
use sha2::{Digest as _, Sha256};

use super::prepare::Target;
use crate::gate::{Op, Request};
use crate::policy::RelPath;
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
    placed: bool,
}

#[derive(PartialEq)]
pub enum ModeSet {
    Yes,
    /// The filesystem has no modes, as FAT, or lets nobody change them.
    Refused,
}

impl<'a> Temp<'a> {
    /// `op` is `NewTemp` or `NewPrivateTemp`.
    pub fn create(fs: &'a Fs, path: &RelPath, op: Op) -> Result<Temp<'a>, WorkerError> {
        let parent = fs.parent_of(path)?;
        let temp = |file| Temp {
            fs,
            path: path.clone(),
            parent,
            handle: handle(file),
            placed: false,
        };
        match fs.ask(Request::new(op, path)) {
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
        place(job, &self.path, target)?;
        self.placed = true;
        Ok(())
    }

    /// Gives the temp file the group, ACL and user xattrs of the file that it will replace.
    pub fn resemble(&self, old: &Meta) -> Result<(), WorkerError> {
        if !self.set_group(old.group)? && (old.mode >> 3 ^ old.mode) & 0o7 != 0 {
            return Err(WorkerError::Failed(format!(
                "the file belongs to group {}, so a replacement would change who can use it; the \
                 user must join that group or edit it",
                old.group
            )));
        }
        match self.fs.ask(Request::new(Op::CopyXattrs, &self.path)) {
            Err(error) if error.is(Errno::NOENT) => Err(WorkerError::Raced),
            other => other.map(drop),
        }
    }

    /// False when we are not in that group.
    pub fn set_group(&self, group: u32) -> Result<bool, WorkerError> {
        let request = || Request::new(Op::SetTempGroup, &self.path).with_number(group);
        Ok(self.fs.pinned.stat(self.file())?.group == group || self.fs.ask(request()).is_ok())
    }

    pub fn set_mode(&self, mode: u32) -> Result<ModeSet, WorkerError> {
        let request = Request::new(Op::SetTempMode, &self.path);
        set_mode(self.fs, self.file(), request, mode & 0o777)
    }

    pub fn set_modified(&self, time: Option<Time>) {
        set_modified(self.fs, Request::new(Op::SetTempTime, &self.path), time);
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

/// The same, before the gate replaces or removes the path. For a privileged worker it always
/// compares the version itself, which saves a request for each file of an undo.
pub fn version_for_swap(fs: &Fs, path: &RelPath, before: &Meta) -> Result<i64, WorkerError> {
    if fs.role == Role::Privileged && before.kind == Kind::File && before.links == 1 {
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

/// Renames whatever has the temp name.
pub fn place(job: &Job, path: &RelPath, target: Option<&Target>) -> Result<(), WorkerError> {
    let fs = &job.context.fs;
    let ask = |request| match fs.ask(request) {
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
    let _ = sweep(fs, path);
    Ok(())
}

/// `request` names `file`. A mode that is right already is left, since `chmod` rewrites an NFS ACL.
pub fn set_mode(
    fs: &Fs,
    file: BorrowedFd,
    request: Request,
    mode: u32,
) -> Result<ModeSet, WorkerError> {
    if fs.pinned.stat(file)?.mode == mode {
        return Ok(ModeSet::Yes);
    }
    let refusals = [Errno::PERM, Errno::ACCESS, Errno::NOTSUP, Errno::NOSYS];
    match fs.ask(request.with_number(mode)) {
        Ok(_) => Ok(ModeSet::Yes),
        Err(error) if refusals.iter().any(|errno| error.is(*errno)) => Ok(ModeSet::Refused),
        Err(error) => Err(error),
    }
}

/// Before Linux 6.13 a file's time moves only once a tick, and two writes could share a version.
/// Only the owner may set a time; for anyone else the kernel's own stays.
pub fn set_modified(fs: &Fs, request: Request, time: Option<Time>) {
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    let Time { seconds, nanos } = time.unwrap_or(Time {
        seconds: now.as_secs() as i64,
        nanos: now.subsec_nanos(),
    });
    let _ = fs.ask(Request {
        nanos,
        ..request.with_number(seconds)
    });
}

/// Removes the temp file beside `path`. A privileged worker is given a killed worker's temp name
/// for this.
pub fn sweep(fs: &Fs, path: &RelPath) -> Result<(), WorkerError> {
    match fs.ask(Request::new(Op::RemoveTemp, path)) {
        Err(error) if error.is(Errno::NOENT) => Ok(()),
        other => other.map(drop),
    }
}
