//! One watch: a file, a folder, or a tree of folders.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;

use inotify::{EventMask, WatchMask};
use rustix::io::Errno;

use super::batch::Batch;
use crate::policy::RelPath;
use crate::sandbox::pinned::How;
use crate::wire::{Event, EventKind, Kind, Meta, Scope, WatchKey, WorkerError};
use crate::worker::Context;
use crate::worker::find::EntryFilter;
use crate::worker::listing::Listing;

const MASK: WatchMask = WatchMask::CREATE
    .union(WatchMask::DELETE)
    .union(WatchMask::MODIFY)
    .union(WatchMask::MOVE)
    .union(WatchMask::EXCL_UNLINK)
    // For a file that is watched directly: its link count drops, or it moves, when an editor saves.
    .union(WatchMask::ATTRIB)
    .union(WatchMask::MOVE_SELF);

/// A watched folder.
struct WatchedFolder {
    path: RelPath,
    /// Hashes of the names in it, which tell a save-by-rename from a new file.
    names: BTreeSet<u64>,
}

/// One watch, with the inotify descriptors that serve it.
pub struct Watch {
    context: &'static Context,
    key: WatchKey,
    path: RelPath,
    entry_filter: EntryFilter,
    recursive: bool,
    /// What the path led to when last checked.
    top: Option<Meta>,
    /// For a file: the descriptor of its folder, or in a one-file grant its own.
    file_wd: Option<i32>,
    folders: BTreeMap<i32, WatchedFolder>,
    by_path: BTreeMap<RelPath, i32>,
    dropped: Vec<i32>,
}

fn hash(name: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(name)
}

fn explain(errno: Errno) -> WorkerError {
    match errno {
        Errno::NOSPC => WorkerError::TooLarge(
            "no inotify watch is left; raise fs.inotify.max_user_watches".into(),
        ),
        other => other.into(),
    }
}

impl Watch {
    pub fn new(context: &'static Context, key: WatchKey, scope: Scope, recursive: bool) -> Watch {
        Watch {
            context,
            key,
            entry_filter: EntryFilter::new(context, &scope),
            path: scope.path,
            recursive,
            top: None,
            file_wd: None,
            folders: BTreeMap::new(),
            by_path: BTreeMap::new(),
            dropped: Vec::new(),
        }
    }

    pub fn uses(&self, wd: i32) -> bool {
        self.file_wd == Some(wd) || self.folders.contains_key(&wd)
    }

    pub fn take_dropped(&mut self) -> Vec<i32> {
        std::mem::take(&mut self.dropped)
    }

    pub fn disarm(&mut self) {
        self.dropped.extend(self.file_wd.take());
        self.forget(&RelPath::default());
        self.top = None;
    }

    /// With a batch, reports what a folder holds as created.
    pub fn arm(
        &mut self,
        inotify: BorrowedFd,
        batch: Option<&mut Batch>,
    ) -> Result<(), WorkerError> {
        let fs = &self.context.fs;
        let top = fs.look(&self.path, true)?.ok_or(Errno::NOENT)?;
        self.top = Some(top);
        if top.kind == Kind::Folder {
            return self.enter(inotify, RelPath::default(), batch);
        }
        let parent = if fs.is_folder() {
            Some(fs.open(&self.path.parent(), How::Parent)?)
        } else {
            None
        };
        let parent = parent.as_ref().map(AsFd::as_fd);
        let wd = fs.watch(inotify, parent, MASK.bits());
        self.file_wd = Some(wd.map_err(explain)?);
        Ok(())
    }

    fn event(&self, path: RelPath, is_folder: bool, kind: EventKind) -> Event {
        Event {
            watch: self.key,
            path,
            is_folder,
            kind,
        }
    }

    fn overflow(&self, batch: &mut Batch) {
        batch.push(self.event(RelPath::default(), true, EventKind::Overflow));
    }

    /// Watches `top` and, if recursive, all beneath it. With a batch, reports what is there as
    /// created.
    fn enter(
        &mut self,
        inotify: BorrowedFd,
        top: RelPath,
        mut batch: Option<&mut Batch>,
    ) -> Result<(), WorkerError> {
        let mut waiting = vec![top];
        while let Some(path) = waiting.pop() {
            let listing = match self.add_folder(inotify, &path) {
                Ok(listing) => listing,
                Err(error) if path.is_empty() || matches!(error, WorkerError::TooLarge(_)) => {
                    return Err(error);
                }
                // It is gone already, or may not be read.
                Err(_) => continue,
            };
            for (name, kind) in listing.iter() {
                let is_folder = kind == Kind::Folder;
                if let Some(batch) = &mut batch {
                    batch.push(self.event(path.child(name), is_folder, EventKind::Created));
                }
                if is_folder && self.recursive {
                    waiting.push(path.child(name));
                }
            }
        }
        Ok(())
    }

    /// The watch comes before the listing, so that no entry falls between them.
    fn add_folder(&mut self, inotify: BorrowedFd, path: &RelPath) -> Result<Listing, WorkerError> {
        let fs = &self.context.fs;
        let deepest = self.context.policy.limits.walk_depth;
        if path.depth() > deepest {
            return Err(WorkerError::TooLarge(format!(
                "the tree is over {deepest} folders deep; watch a part of it"
            )));
        }
        let folder = fs.open(&self.path.join(path), How::Folder)?;
        let wd = fs
            .watch(inotify, Some(folder.as_fd()), MASK.bits())
            .map_err(explain)?;
        let shows = self.entry_filter.shows_in(path);
        let listing = Listing::read(self.context, (folder.as_fd(), &self.path.join(path)), shows)?;
        let names = listing.iter().map(|(name, _)| hash(name)).collect();
        let watched = WatchedFolder {
            path: path.clone(),
            names,
        };
        if let Some(old) = self.folders.insert(wd, watched) {
            self.by_path.remove(&old.path);
        }
        self.by_path.insert(path.clone(), wd);
        Ok(listing)
    }

    fn forget(&mut self, top: &RelPath) {
        while let Some((path, &wd)) = self.by_path.range(top..).next()
            && top.covers(path)
        {
            self.by_path.remove(&path.clone());
            self.folders.remove(&wd);
            self.dropped.push(wd);
        }
    }

    /// Reports what became of the watched path itself, and follows it when it is replaced or comes
    /// back.
    pub fn check(&mut self, inotify: BorrowedFd, batch: &mut Batch) {
        let now = self.context.fs.look(&self.path, true).ok().flatten();
        let before = self.top;
        if before.map(|meta| meta.version()) == now.map(|meta| meta.version()) {
            return;
        }
        let event =
            |meta: Meta, kind| self.event(RelPath::default(), meta.kind == Kind::Folder, kind);
        // The batch makes `modified` of a file that is deleted and created.
        if let Some(meta) = before {
            batch.push(event(meta, EventKind::Deleted));
        }
        if let Some(meta) = now {
            batch.push(event(meta, EventKind::Created));
        }
        // A file's folder stays watched while the file is away, to see it come back at once.
        let parent_wd = self
            .file_wd
            .take_if(|_| now.is_none() && self.context.fs.is_folder());
        self.disarm();
        self.file_wd = parent_wd;
        if now.is_some()
            && let Err(WorkerError::TooLarge(_)) = self.arm(inotify, Some(batch))
        {
            self.overflow(batch);
        }
    }

    /// The kernel's queue overflowed, so folders may have come and gone unseen.
    pub fn recover(&mut self, inotify: BorrowedFd, batch: &mut Batch) {
        self.disarm();
        let _ = self.arm(inotify, None);
        self.overflow(batch);
    }

    pub fn handle(
        &mut self,
        inotify: BorrowedFd,
        event: &inotify::Event<&OsStr>,
        batch: &mut Batch,
    ) {
        let wd = event.wd.get_watch_descriptor_id();
        let Some(folder) = self.folders.get_mut(&wd) else {
            return;
        };
        let Some(name) = event.name.map(OsStr::as_bytes) else {
            if event.mask.contains(EventMask::IGNORED) {
                // A new folder may have been given the same inode, so `check` would see no change.
                let path = folder.path.clone();
                self.forget(&path);
                if let Some(top) = self.top.as_mut().filter(|_| path.is_empty()) {
                    top.identity.inode = 0;
                }
            }
            return;
        };
        let mask = event.mask;
        let is_folder = mask.contains(EventMask::ISDIR);
        let entry_kind = if is_folder { Kind::Folder } else { Kind::File };
        if !self.entry_filter.shows_in(&folder.path)(name, entry_kind) {
            return;
        }
        let path = folder.path.child(name);
        let kind = if mask.intersects(EventMask::DELETE | EventMask::MOVED_FROM) {
            folder.names.remove(&hash(name));
            EventKind::Deleted
        } else if mask.intersects(EventMask::CREATE | EventMask::MOVED_TO) {
            if folder.names.insert(hash(name)) {
                EventKind::Created
            } else if mask.contains(EventMask::CREATE) {
                // The listing of a new folder has reported it already.
                return;
            } else {
                EventKind::Modified
            }
        } else if mask.contains(EventMask::MODIFY) {
            EventKind::Modified
        } else {
            return;
        };
        batch.push(self.event(path.clone(), is_folder, kind));
        if is_folder && self.recursive {
            self.forget(&path);
            if kind != EventKind::Deleted && self.enter(inotify, path, Some(batch)).is_err() {
                self.overflow(batch);
            }
        }
    }
}
