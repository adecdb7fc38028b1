//! Follows what the user has closed when it, or a folder above it, is renamed.
//!
//! Each is held by an `O_PATH` descriptor, which gives no access to its contents, and the kernel
//! says where that is now.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{CWD, Mode, OFlags};

use crate::policy::{AbsPath, RelPath};
use crate::state::carried::FileId;
use crate::wire::Identity;

/// What has happened to something that was at a path.
pub enum Move {
    To(AbsPath),
    /// Another file has taken the place of one that was deleted, as when an editor saves.
    Replaced,
    /// The kernel does not say where it is.
    Lost,
}

struct Followed {
    path: AbsPath,
    /// `None` while nothing is there.
    handle: Option<File>,
}

#[derive(Default)]
pub struct Moves {
    followed: RefCell<Vec<Followed>>,
    /// Something has moved that commands and a wrapped host have not been told of.
    pub is_untold: Cell<bool>,
    pub is_telling: Cell<bool>,
}

fn hold(path: &AbsPath) -> Option<File> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let opened = rustix::fs::openat(CWD, path.as_path(), flags, Mode::empty());
    opened.ok().map(File::from)
}

/// `None` if its name has been deleted.
fn locate(handle: &File, known: &AbsPath) -> io::Result<Option<AbsPath>> {
    let link = format!("/proc/self/fd/{}", handle.as_raw_fd());
    let name = rustix::fs::readlinkat(CWD, link, Vec::new())?;
    let path = AbsPath::root().join(name.as_bytes());
    if path == *known || !name.as_bytes().ends_with(b" (deleted)") {
        return Ok(Some(path));
    }
    // A real name can end like that too.
    let inode = handle.metadata()?.ino();
    let found = path.as_path().symlink_metadata();
    Ok(found
        .is_ok_and(|found| found.ino() == inode)
        .then_some(path))
}

impl Followed {
    fn look(&mut self) -> Option<Move> {
        let Some(handle) = &self.handle else {
            self.handle = hold(&self.path);
            return self.handle.as_ref().map(|_| Move::Replaced);
        };
        match locate(handle, &self.path) {
            Ok(Some(path)) if path == self.path => None,
            Ok(Some(path)) => {
                self.path = path.clone();
                Some(Move::To(path))
            }
            Ok(None) => {
                self.handle = hold(&self.path);
                Some(Move::Replaced)
            }
            Err(_) if self.is_in_place(handle) => None,
            Err(_) => Some(Move::Lost),
        }
    }

    fn is_in_place(&self, handle: &File) -> bool {
        match (handle.metadata(), self.path.as_path().symlink_metadata()) {
            (Ok(held), Ok(found)) => (held.dev(), held.ino()) == (found.dev(), found.ino()),
            _ => false,
        }
    }
}

impl Moves {
    pub fn is_empty(&self) -> bool {
        self.followed.borrow().is_empty()
    }

    /// Follows what is at `path`, and returns its id.
    pub fn follow(&self, path: &AbsPath) -> Option<FileId> {
        let is_new = self.followed.borrow().iter().all(|each| each.path != *path);
        if is_new {
            let (path, handle) = (path.clone(), hold(path));
            self.followed.borrow_mut().push(Followed { path, handle });
        }
        self.id_at(path)
    }

    pub fn forget(&self, path: &AbsPath) {
        self.followed.borrow_mut().retain(|each| each.path != *path);
    }

    /// The id of what is followed at `path`.
    pub fn id_at(&self, path: &AbsPath) -> Option<FileId> {
        let all = self.followed.borrow();
        let mut there = all.iter().filter(|each| each.path == *path);
        let metadata = there.find_map(|each| each.handle.as_ref()?.metadata().ok())?;
        Some(FileId::of(&metadata))
    }

    /// Each thing that is followed, by its path from `/`.
    pub fn places(&self) -> Vec<(RelPath, Identity)> {
        let place = |each: &Followed| {
            let held = each.handle.as_ref()?.metadata().ok()?;
            let (device, inode) = (held.dev(), held.ino());
            let path = each.path.relative_to(&AbsPath::root())?;
            Some((path, Identity { device, inode }))
        };
        self.followed.borrow().iter().filter_map(place).collect()
    }

    /// What has happened since the last call, each with the path that it was at.
    pub fn take(&self) -> Vec<(AbsPath, Move)> {
        let mut moves = Vec::new();
        for followed in self.followed.borrow_mut().iter_mut() {
            let from = followed.path.clone();
            moves.extend(followed.look().map(|found| (from, found)));
        }
        if !moves.is_empty() {
            self.is_untold.set(true);
        }
        moves
    }
}
