//! Looks at the files that are recorded.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use crate::gate::read_xattrs;
use crate::policy::AbsPath;
use crate::run::handle::{
    self, CAREFUL, HANDLE, describe, look, look_in, open_without_links, own_name, with_meta,
};
use crate::run::target::Target;
use crate::sandbox::lease;
use crate::util::filesystem::is_local;
use crate::wire::{Kind, Meta, Xattrs};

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
        Err(Errno::AGAIN) if is_local(file.as_fd()) => Writers::Some,
        Err(_) => Writers::Unknown,
    }
}

pub fn reopen(handle: &OwnedFd) -> Result<File> {
    handle::reopen(handle, CAREFUL).map(File::from)
}

/// Follows no link, since a tree may have put one anywhere.
pub fn open(path: &AbsPath) -> Result<(File, Meta)> {
    let (opened, meta) = with_meta(open_without_links(path.as_path(), CAREFUL)?)?;
    Ok((opened.into(), meta))
}

pub fn xattrs(path: &AbsPath) -> Option<Xattrs> {
    read_xattrs(open(path).ok()?.0.as_fd()).ok()
}

pub fn target_at(path: &AbsPath) -> Result<Target> {
    let handle = open_without_links(path.as_path(), HANDLE | OFlags::NOFOLLOW)?;
    Target::of(handle, path.clone())
}

/// What an open file is called now, if that name is in `grant`.
pub fn name_within(file: &File, grant: &AbsPath) -> Option<AbsPath> {
    let text = rustix::fs::readlink(own_name(file), Vec::new()).ok()?;
    let path = AbsPath::root().join(text.as_bytes().strip_prefix(b"/")?);
    let identity = describe(file).ok()?.identity;
    (grant.covers(&path) && look(&path).ok()?.identity == identity).then_some(path)
}

/// What has the target's name now. A call may have put a copy in place of a hard-linked file.
pub fn look_again(target: &Target) -> Option<Meta> {
    let looked = match &target.parent {
        Some(parent) => look_in(parent, target.path.name()),
        None => look(&target.path),
    };
    match (looked, &target.found) {
        (Err(Errno::ACCESS | Errno::NAMETOOLONG), Some((handle, _))) => describe(handle).ok(),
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
