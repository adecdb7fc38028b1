//! Looks at the files that are recorded.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::{Errno, Result};

use crate::gate::read_xattrs;
use crate::policy::AbsPath;
use crate::run::target::Target;
use crate::sandbox::lease;
use crate::sandbox::pinned::{describe, meta_of};
use crate::util::filesystem::reports_every_change;
use crate::wire::{Kind, Meta, Xattrs};

const TO_READ: OFlags = OFlags::RDONLY
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY)
    .union(OFlags::CLOEXEC);
const WANTED: StatxFlags = StatxFlags::BASIC_STATS.union(StatxFlags::BTIME);

/// Whether any process has a file open or mapped for writing.
#[derive(Clone, Copy, PartialEq)]
pub enum Writers {
    None,
    Some,
    /// It has another owner, or its filesystem has no leases.
    Unknown,
}

pub fn writers(file: &File) -> Writers {
    match lease::probe(file.as_fd()) {
        Ok(()) => Writers::None,
        // A network filesystem gives this for every file.
        Err(Errno::AGAIN) if reports_every_change(file.as_fd()) => Writers::Some,
        Err(_) => Writers::Unknown,
    }
}

pub fn reopen(handle: &OwnedFd) -> Result<File> {
    let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
    rustix::fs::open(path, TO_READ, Mode::empty()).map(File::from)
}

/// Follows no link, since a tree may have put one anywhere.
fn open_with(path: &AbsPath, flags: OFlags) -> Result<(OwnedFd, Meta)> {
    let resolve = ResolveFlags::NO_SYMLINKS;
    let opened = rustix::fs::openat2(CWD, path.as_path(), flags, Mode::empty(), resolve)?;
    let meta = describe(opened.as_fd(), c"")?;
    Ok((opened, meta))
}

pub fn open(path: &AbsPath) -> Result<(File, Meta)> {
    let (opened, meta) = open_with(path, TO_READ)?;
    Ok((opened.into(), meta))
}

pub fn xattrs(path: &AbsPath) -> Option<Xattrs> {
    read_xattrs(open(path).ok()?.0.as_fd()).ok()
}

pub fn target_at(path: &AbsPath) -> Result<Target> {
    let found = open_with(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC)?;
    Ok(Target {
        path: path.clone(),
        parent: None,
        found: Some(found),
    })
}

/// What an open file is called now, if that name is in `grant`.
pub fn name_within(file: &File, grant: &AbsPath) -> Option<AbsPath> {
    let link = format!("/proc/self/fd/{}", file.as_raw_fd());
    let text = rustix::fs::readlink(link, Vec::new()).ok()?;
    let path = AbsPath::root().join(text.as_bytes().strip_prefix(b"/")?);
    let identity = describe(file.as_fd(), c"").ok()?.identity;
    (grant.covers(&path) && look(&path).ok()?.identity == identity).then_some(path)
}

pub fn look(path: &AbsPath) -> Result<Meta> {
    let stat = rustix::fs::statx(CWD, path.as_path(), AtFlags::SYMLINK_NOFOLLOW, WANTED)?;
    Ok(meta_of(&stat))
}

/// What has the target's name now. A call may have put a copy in place of a hard-linked file.
pub fn look_again(target: &Target) -> Option<Meta> {
    let looked = match &target.parent {
        Some(parent) => {
            let name = target.path.name();
            let stat = rustix::fs::statx(parent, name, AtFlags::SYMLINK_NOFOLLOW, WANTED);
            stat.map(|stat| meta_of(&stat))
        }
        None => look(&target.path),
    };
    match (looked, &target.found) {
        (Err(Errno::ACCESS | Errno::NAMETOOLONG), Some((handle, _))) => {
            describe(handle.as_fd(), c"").ok()
        }
        (looked, _) => looked.ok(),
    }
}

/// Where the link that has the target's name now leads.
pub fn link_text(target: &Target) -> Result<Vec<u8>> {
    let text = match &target.parent {
        Some(parent) => rustix::fs::readlinkat(parent, target.path.name(), Vec::new()),
        None => rustix::fs::readlink(target.path.as_path(), Vec::new()),
    };
    Ok(text?.into())
}

/// Takes one call for a small file.
pub fn read_start(file: &File, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length as usize);
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Whether nothing has written, replaced or opened up a path between two looks. The change time
/// does not count, since a rename or a new link sets it.
pub fn is_same(earlier: Option<&Meta>, now: Option<&Meta>) -> bool {
    let (Some(earlier), Some(now)) = (earlier, now) else {
        return earlier.is_none() && now.is_none();
    };
    let is_unwritten = (earlier.size, earlier.modified) == (now.size, now.modified);
    (earlier.identity, earlier.created, earlier.mode) == (now.identity, now.created, now.mode)
        && (is_unwritten || now.kind != Kind::File)
}
