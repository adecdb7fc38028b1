//! An open folder. No method follows a link, since a command may have put one anywhere.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::{Errno, Result};

use crate::policy::{AbsPath, RelPath};
use crate::sandbox::pinned::{How, meta_of, open_unpinned};
use crate::util::filesystem;
use crate::wire::{Kind, Meta};

pub struct Folder(OwnedFd);

struct Stat {
    meta: Meta,
    blocks: u64,
}

/// An `O_PATH` descriptor. A path of the policy has no link in it, unless it was swapped.
pub fn open_real(path: &AbsPath) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    rustix::fs::openat2(
        CWD,
        path.as_path(),
        flags,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )
}

impl From<OwnedFd> for Folder {
    fn from(fd: OwnedFd) -> Folder {
        Folder(fd)
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Folder {
    fn open(&self, path: &[u8]) -> Result<Folder> {
        open_unpinned(self.as_fd(), path, How::Folder).map(Folder)
    }

    /// Opens a folder of ours, taking back the rights that a command has removed from it.
    fn open_own(&self, name: &[u8]) -> Result<Folder> {
        let meta = self.stat(name)?.meta;
        if meta.kind == Kind::Folder && meta.mode & 0o700 != 0o700 {
            let mode = Mode::from_raw_mode(meta.mode | 0o700);
            rustix::fs::chmodat(self, name, mode, AtFlags::empty())?;
        }
        self.open(name)
    }

    /// Opens a folder of ours, made if it is missing.
    pub fn make(&self, name: &[u8]) -> Result<Folder> {
        match rustix::fs::mkdirat(self, name, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => self.open_own(name),
            Err(errno) => Err(errno),
        }
    }

    pub fn open_file(&self, path: &[u8]) -> Result<File> {
        open_unpinned(self.as_fd(), path, How::Read).map(File::from)
    }

    pub fn create_file(&self, name: &[u8]) -> Result<File> {
        open_unpinned(self.as_fd(), name, How::Private).map(File::from)
    }

    /// `name` is one component.
    fn stat(&self, name: &[u8]) -> Result<Stat> {
        let stat = rustix::fs::statx(
            self,
            name,
            AtFlags::SYMLINK_NOFOLLOW,
            StatxFlags::BASIC_STATS,
        )?;
        Ok(Stat {
            meta: meta_of(&stat),
            blocks: stat.stx_blocks,
        })
    }

    /// Call it once on a folder.
    fn entries(&self) -> Result<Vec<(Vec<u8>, Kind)>> {
        let mut entries = Vec::new();
        filesystem::list(self, |name, entry| {
            let look = || self.stat(name).map_or(Kind::Other, |stat| stat.meta.kind);
            let kind = Kind::listed(entry.file_type()).unwrap_or_else(look);
            entries.push((name.to_vec(), kind));
        })?;
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }

    /// Removes an entry, if it is there, with all that is in it. Each folder is first moved up to
    /// the top of the tree, so that no depth can use up the stack or the descriptors.
    pub fn remove(&self, name: &[u8]) -> Result<()> {
        match rustix::fs::unlinkat(self, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {}
            Ok(()) | Err(Errno::NOENT) => return Ok(()),
            Err(errno) => return Err(errno),
        }
        let top = self.open_own(name)?;
        let mut pending = top.entries()?;
        while let Some((entry, kind)) = pending.pop() {
            if kind != Kind::Folder {
                rustix::fs::unlinkat(&top, entry, AtFlags::empty())?;
                continue;
            }
            let folder = top.open_own(&entry)?;
            for (inner, kind) in folder.entries()? {
                if kind == Kind::Folder {
                    let moved = crate::util::random_uuid().to_string();
                    folder.open_own(&inner)?;
                    rustix::fs::renameat(&folder, inner, &top, &moved)?;
                    pending.push((moved.into(), kind));
                } else {
                    rustix::fs::unlinkat(&folder, inner, AtFlags::empty())?;
                }
            }
            rustix::fs::unlinkat(&top, entry, AtFlags::REMOVEDIR)?;
        }
        rustix::fs::unlinkat(self, name, AtFlags::REMOVEDIR)
    }

    pub fn free_bytes(&self) -> u64 {
        let stat = rustix::fs::fstatfs(self);
        stat.map_or(0, |stat| stat.f_bfree.saturating_mul(stat.f_bsize as u64))
    }

    /// Fails for a tree that is too deep to count. It changes nothing, so a command may be running.
    pub fn disk_use(&self) -> Result<u64> {
        let mut bytes = 0;
        let mut pending = vec![RelPath::default()];
        while let Some(path) = pending.pop() {
            let folder = match self.open(path.bytes()) {
                Err(Errno::NAMETOOLONG) => return Err(Errno::NAMETOOLONG),
                Err(_) => continue,
                Ok(folder) => folder,
            };
            for (name, kind) in folder.entries().unwrap_or_default() {
                let Ok(stat) = folder.stat(&name) else {
                    continue;
                };
                let names = if kind == Kind::File {
                    stat.meta.links.max(1)
                } else {
                    1
                };
                // An empty file still takes an inode.
                bytes += stat.blocks.max(1) * 512 / u64::from(names);
                pending.extend((kind == Kind::Folder).then(|| path.child(&name)));
            }
        }
        Ok(bytes)
    }
}
