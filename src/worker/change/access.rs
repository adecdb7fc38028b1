//! Gives a copy the group, ACLs and user xattrs of its original, and nobody more access.

use std::os::fd::AsFd;

use rustix::io::Errno;

use crate::gate::{self, Op, Request};
use crate::policy::RelPath;
use crate::sandbox::pinned::How;
use crate::wire::{Kind, WorkerError, Xattrs};
use crate::worker::fs::Fs;

pub fn read_xattrs(fs: &Fs, path: &RelPath) -> Result<Xattrs, WorkerError> {
    let opened = match fs.open_if_file(path, How::Read) {
        Ok(file) => file,
        Err(_) => match fs.look(path, false)?.ok_or(Errno::NOENT)?.kind {
            Kind::Folder => fs.open(path, How::Folder)?,
            Kind::File => fs.open(path, How::Read)?,
            Kind::Link | Kind::Other => return Err(WorkerError::Raced),
        },
    };
    gate::read_xattrs(opened.as_fd()).map_err(|errno| match errno {
        Errno::TOOBIG => WorkerError::TooLarge(format!(
            "its xattrs are over {} bytes; the user must copy or move it",
            Xattrs::MAX_BYTES
        )),
        _ => errno.into(),
    })
}

/// False when we are not in that group.
pub fn set_group(fs: &Fs, (op, path): (Op, &RelPath), group: u32) -> bool {
    let mut request = Request::new(op, path);
    request.permissions.group = Some(group);
    fs.ask(request).is_ok()
}

pub fn set_xattrs(fs: &Fs, (op, path): (Op, &RelPath), xattrs: Xattrs) -> Result<(), WorkerError> {
    let mut request = Request::new(op, path);
    request.permissions.xattrs = Some(xattrs);
    fs.ask(request).map(drop)
}

/// `at` has `SetTempPermissions` or `SetFolderPermissions`, and `has_group` says whether the copy
/// has got the original's group. Returns as much of `mode` as it may have.
pub fn carry_over(
    fs: &Fs,
    at: (Op, &RelPath),
    xattrs: Xattrs,
    mode: u32,
    has_group: bool,
) -> Result<u32, WorkerError> {
    let (xattrs, mode) = match has_group {
        true => (xattrs, mode),
        false => xattrs.for_another_group(mode)?,
    };
    match set_xattrs(fs, at, xattrs) {
        Ok(()) => Ok(mode),
        // Without its ACL, the mode would let in people whom the ACL shut out.
        Err(error) if error.is(Errno::NOTSUP) => Ok(mode & !0o077),
        Err(error) if error.is(Errno::NOSPC) || error.is(Errno::TOOBIG) => {
            Err(WorkerError::Failed(
                "its filesystem has no room for the original's xattrs; choose another place".into(),
            ))
        }
        Err(error) => Err(error),
    }
}
