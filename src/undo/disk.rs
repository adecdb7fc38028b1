//! What the planner asks about the files as they are now.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use futures_util::FutureExt;
use rustix::fs::{CWD, Dir, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::gate::read_xattrs;
use crate::policy::AbsPath;
use crate::policy::path::is_temp_name;
use crate::sandbox::pinned::describe;
use crate::wire::{Kind, Meta, Xattrs};

/// No method follows a link, since a session may have put one anywhere.
#[allow(async_fn_in_trait)]
pub trait Disk {
    /// What is at the path, with a link's target.
    async fn look(&self, path: &AbsPath) -> io::Result<Option<(Meta, Vec<u8>)>>;

    /// Fails if the file is no longer the one that `meta` describes.
    async fn read(&self, path: &AbsPath, meta: &Meta, range: Range<u64>) -> io::Result<Vec<u8>>;

    async fn names(&self, folder: &AbsPath) -> io::Result<Vec<Vec<u8>>>;

    async fn xattrs(&self, path: &AbsPath) -> Option<Xattrs>;

    async fn count(&self, folder: &AbsPath) -> Option<usize> {
        Some(self.names(folder).await.ok()?.len())
    }

    /// The SHA-256 of these bytes, where that is quicker than reading them.
    async fn hash(&self, _path: &AbsPath, _range: Range<u64>) -> Option<String> {
        None
    }

    /// Whether a file that cannot be read counts as being what its step left.
    fn trusts(&self, _path: &AbsPath) -> bool {
        false
    }

    /// Whether the folder above `path` may be looked at.
    fn sees_parent_of(&self, _path: &AbsPath) -> bool {
        true
    }
}

/// Plain reads, in the user's own command.
pub struct LocalDisk;

/// The result of work on a disk that never waits.
pub fn at_once<T>(work: impl Future<Output = T>) -> T {
    work.now_or_never().expect("plain reads do not wait")
}

fn open(path: &AbsPath, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let no_links = ResolveFlags::NO_SYMLINKS;
    rustix::fs::openat2(CWD, path.as_path(), flags, Mode::empty(), no_links)
}

impl Disk for LocalDisk {
    async fn look(&self, path: &AbsPath) -> io::Result<Option<(Meta, Vec<u8>)>> {
        let handle = match open(path, OFlags::PATH) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(None),
            other => other?,
        };
        let meta = describe(handle.as_fd(), c"")?;
        let target = match meta.kind {
            Kind::Link => rustix::fs::readlinkat(&handle, c"", Vec::new())?.into(),
            _ => Vec::new(),
        };
        Ok(Some((meta, target)))
    }

    async fn read(&self, path: &AbsPath, meta: &Meta, range: Range<u64>) -> io::Result<Vec<u8>> {
        let file = File::from(open(path, OFlags::RDONLY | OFlags::NONBLOCK)?);
        let now = describe(file.as_fd(), c"")?;
        if now.kind != Kind::File || now.version() != meta.version() {
            return Err(io::Error::other("it has just changed; try again"));
        }
        let mut bytes = vec![0; range.end.min(now.size).saturating_sub(range.start) as usize];
        file.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes)
    }

    async fn names(&self, folder: &AbsPath) -> io::Result<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        for entry in Dir::new(open(folder, OFlags::RDONLY | OFlags::DIRECTORY)?)? {
            names.push(entry?.file_name().to_bytes().to_vec());
        }
        names.retain(|name| !matches!(&name[..], b"." | b"..") && !is_temp_name(name));
        Ok(names)
    }

    async fn xattrs(&self, path: &AbsPath) -> Option<Xattrs> {
        let file = open(path, OFlags::RDONLY | OFlags::NONBLOCK).ok()?;
        read_xattrs(file.as_fd()).ok()
    }
}
