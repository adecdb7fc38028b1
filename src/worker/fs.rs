//! The grant as the worker sees it. Every path is opened here, beneath the grant and through no
//! link.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;

use crate::policy::{Ops, RelPath};
use crate::sandbox::Sealed;
use crate::sandbox::pinned::{How, Name, Pinned};
use crate::wire::spawn::Role;
use crate::wire::{Kind, Meta, WorkerError};

const BLOCK_BYTES: usize = 256 * 1024;

/// The granted folder or file, and what may be done there.
pub struct Fs {
    pub pinned: Pinned,
    pub ops: Ops,
    pub role: Role,
    refuses_hard_links: bool,
    folder: Option<OwnedFd>,
    file: Option<Vec<u8>>,
}

/// The folder in which a name is changed.
pub struct Parent<'a> {
    fs: &'a Fs,
    opened: Option<OwnedFd>,
}

impl Parent<'_> {
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.opened.as_ref().map_or(self.fs.root(), AsFd::as_fd)
    }

    pub fn look(&self, name: &[u8]) -> Result<Option<Meta>, WorkerError> {
        let name = self.fs.name(name)?;
        match self.fs.pinned.open(self.fd(), name, How::Path) {
            Ok(handle) => self.fs.describe(handle.as_fd()).map(Some),
            Err(Errno::NOENT) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Makes the folder's entries durable. A one-file worker may not open its folder, so it syncs
    /// `file`, which commits the file's last rename or unlink on ext4, XFS and Btrfs.
    pub fn sync(&self, file: Option<BorrowedFd>) -> Result<(), WorkerError> {
        if self.fs.is_folder() {
            if let Some(folder) = self.open_to_sync()? {
                sync_folder(&folder)?;
            }
        } else if let Some(file) = file {
            rustix::fs::fsync(file)?;
        }
        Ok(())
    }

    /// `None` for a drop box, which cannot be read.
    pub fn open_to_sync(&self) -> Result<Option<OwnedFd>, WorkerError> {
        let itself = Name::Other(b".");
        match self.fs.pinned.open(self.fd(), itself, How::Folder) {
            Err(Errno::ACCESS) => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }
}

pub fn sync_folder(folder: &OwnedFd) -> Result<(), WorkerError> {
    match rustix::fs::fsync(folder) {
        // Some filesystems cannot sync a folder.
        Ok(()) | Err(Errno::INVAL) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

impl Fs {
    pub fn new(
        sealed: Sealed,
        file: Option<Vec<u8>>,
        ops: Ops,
        role: Role,
        refuses_hard_links: bool,
    ) -> Fs {
        Fs {
            pinned: sealed.pinned,
            folder: sealed.folder,
            file,
            ops,
            role,
            refuses_hard_links,
        }
    }

    pub fn is_folder(&self) -> bool {
        self.folder.is_some()
    }

    /// Call it on a file that is open, before any of it is read or changed.
    pub fn check_links(&self, file: BorrowedFd) -> Result<(), WorkerError> {
        let is_shared = |meta: Meta| meta.kind == Kind::File && meta.links > 1;
        if self.refuses_hard_links && is_shared(self.pinned.stat(file)?) {
            return Err(WorkerError::HardLinked);
        }
        Ok(())
    }

    pub fn may_stat(&self) -> bool {
        self.ops.intersects(Ops::STAT) || self.role == Role::Privileged
    }

    fn root(&self) -> BorrowedFd<'_> {
        self.folder.as_ref().map_or(rustix::fs::CWD, AsFd::as_fd)
    }

    /// Refuses here what the filter would kill the worker for.
    pub fn name<'a>(&self, path: &'a [u8]) -> Result<Name<'a>, WorkerError> {
        match &self.file {
            None => Ok(Name::Other(path)),
            Some(file) if file == path => Ok(Name::Granted),
            Some(_) => Err(Errno::ACCESS.into()),
        }
    }

    pub fn open(&self, path: &RelPath, how: How) -> Result<OwnedFd, WorkerError> {
        if !self.is_folder() && matches!(how, How::Folder | How::Parent) {
            return Err(WorkerError::Invalid(
                "only a file of this name is granted, not a folder".into(),
            ));
        }
        if self.is_folder() {
            let open = |path: &RelPath, how| {
                self.pinned
                    .open(self.root(), Name::Other(path.bytes()), how)
            };
            super::short_names::check(path, self.ops.contains(Ops::LIST), open)?;
        }
        match self.pinned.open(self.root(), self.name(path.bytes())?, how) {
            Err(Errno::LOOP) => Err(self.find_link(path)),
            other => Ok(other?),
        }
    }

    /// Which component of `path` is a link, and where it points.
    pub fn find_link(&self, path: &RelPath) -> WorkerError {
        let link_at = |depth| {
            let prefix = path.split_at(depth).0;
            let name = self.name(prefix.bytes()).ok()?;
            let handle = self.pinned.open(self.root(), name, How::Path).ok()?;
            let target = self.pinned.read_link(handle.as_fd()).ok()?.into();
            Some(WorkerError::Link { depth, target })
        };
        (1..=path.depth())
            .find_map(link_at)
            .unwrap_or(WorkerError::Raced)
    }

    /// A grant that only creates may learn no more than what kind of thing is in its way.
    pub fn describe(&self, handle: BorrowedFd) -> Result<Meta, WorkerError> {
        if self.may_stat() {
            return Ok(self.pinned.stat(handle)?);
        }
        let open_itself = || self.pinned.open(handle, Name::Other(b"."), How::Parent);
        let kind = match self.pinned.read_link(handle) {
            Ok(_) => Kind::Link,
            Err(_) if self.is_folder() && open_itself().is_ok() => Kind::Folder,
            Err(_) => Kind::File,
        };
        Ok(Meta {
            kind,
            ..Meta::default()
        })
    }

    /// What is at `path`, if anything.
    pub fn look(&self, path: &RelPath, follow: bool) -> Result<Option<Meta>, WorkerError> {
        let meta = match self.open(path, How::Path) {
            Ok(handle) => self.describe(handle.as_fd())?,
            Err(error) if error.is(Errno::NOENT) => return Ok(None),
            Err(error) => return Err(error),
        };
        if follow && meta.kind == Kind::Link {
            return Err(self.find_link(path));
        }
        Ok(Some(meta))
    }

    /// Looks first, because merely opening a FIFO or a device can disturb another program.
    pub fn open_file(&self, path: &RelPath, how: How) -> Result<OwnedFd, WorkerError> {
        let kind = self.look(path, true)?.ok_or(Errno::NOENT)?.kind;
        if kind != Kind::File {
            return Err(WorkerError::WrongKind(kind));
        }
        let file = self.open(path, how)?;
        self.check_links(file.as_fd())?;
        Ok(file)
    }

    pub fn link_target(&self, path: &RelPath) -> Result<Vec<u8>, WorkerError> {
        self.pinned
            .read_link(self.open(path, How::Path)?.as_fd())
            .map_err(|_| WorkerError::Raced)
    }

    pub fn parent_of(&self, path: &RelPath) -> Result<Parent<'_>, WorkerError> {
        let parent = path.parent();
        let opened = if parent.is_empty() {
            None
        } else {
            Some(self.open(&parent, How::Parent)?)
        };
        Ok(Parent { fs: self, opened })
    }

    /// Without `overwrite`, the kernel refuses an existing name.
    pub fn rename(
        &self,
        from: (&Parent, Name),
        to: (&Parent, &[u8]),
        overwrite: bool,
    ) -> Result<(), WorkerError> {
        let source = (from.0.fd(), from.1);
        let target = (to.0.fd(), self.name(to.1)?);
        match self.pinned.rename(source, target, overwrite) {
            Err(Errno::INVAL) if !overwrite => self.rename_without_flags(from, to),
            Err(Errno::XDEV) => Err(WorkerError::OtherFilesystem),
            other => Ok(other?),
        }
    }

    /// FUSE and NFS lack `RENAME_NOREPLACE`. A worker that may overwrite anyway looks first. One
    /// that only creates makes a link, which never overwrites.
    fn rename_without_flags(
        &self,
        from: (&Parent, Name),
        to: (&Parent, &[u8]),
    ) -> Result<(), WorkerError> {
        let target = (to.0.fd(), self.name(to.1)?);
        let is_temp = matches!(from.1, Name::Temp);
        let may_overwrite = match is_temp {
            true => self.ops.contains(Ops::WRITE),
            false => self.ops.contains(Ops::DELETE) || self.role == Role::Privileged,
        };
        if may_overwrite {
            return match to.0.look(to.1)? {
                None => Ok(self.pinned.rename((from.0.fd(), from.1), target, true)?),
                Some(_) => Err(Errno::EXIST.into()),
            };
        }
        if !is_temp {
            return Err(WorkerError::NoSafeRename);
        }
        match self.pinned.link_temp_as(to.0.fd(), target.1) {
            Err(Errno::PERM | Errno::NOTSUP | Errno::NOSYS) => Err(WorkerError::NoSafeRename),
            Err(errno) => Err(errno.into()),
            Ok(()) => {
                // The file is there now, whatever comes of this.
                let _ = self.pinned.unlink(to.0.fd(), Name::Temp, false);
                Ok(())
            }
        }
    }
}

/// Up to `length` bytes from `offset`; fewer only at the end of the file.
pub fn read_at(file: BorrowedFd, offset: u64, length: usize) -> Result<Vec<u8>, WorkerError> {
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        let at = offset.saturating_add(bytes.len() as u64);
        match rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), at) {
            Ok(0) => break,
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    bytes.truncate(length);
    Ok(bytes)
}

pub fn write_at(file: BorrowedFd, mut offset: u64, mut bytes: &[u8]) -> Result<(), WorkerError> {
    while !bytes.is_empty() {
        crate::util::failpoint::crash_point();
        match rustix::io::pwrite(file, bytes, offset) {
            Ok(0) => return Err(Errno::IO.into()),
            Ok(written) => {
                offset += written as u64;
                bytes = &bytes[written..];
            }
            Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

pub fn copy_range(from: BorrowedFd, to: BorrowedFd, range: Range<u64>) -> Result<(), WorkerError> {
    for offset in range.clone().step_by(BLOCK_BYTES) {
        let length = (range.end - offset).min(BLOCK_BYTES as u64);
        write_at(to, offset, &read_at(from, offset, length as usize)?)?;
    }
    Ok(())
}

/// Hands `each` the whole file, a block at a time, with the block's offset.
pub fn for_each_block(
    file: BorrowedFd,
    mut each: impl FnMut(u64, &[u8]) -> Result<(), WorkerError>,
) -> Result<u64, WorkerError> {
    let mut offset = 0;
    loop {
        let block = read_at(file, offset, BLOCK_BYTES)?;
        if block.is_empty() {
            return Ok(offset);
        }
        each(offset, &block)?;
        offset += block.len() as u64;
    }
}
