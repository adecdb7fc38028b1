//! The folders in the index, kept true by inotify's events.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use inotify::EventMask;

use super::contents::{Contents, Summary};
use crate::policy::RelPath;
use crate::wire::Identity;
use crate::worker::listing::Listing;

/// A folder as the index knew it at one moment.
#[derive(Clone)]
pub struct KnownFolder {
    pub path: RelPath,
    pub contents: Arc<Contents>,
    /// False if names may have come or gone.
    pub is_listed: bool,
    pub is_on_tmpfs: bool,
    /// No summary was last compared with its file before this.
    pub checked: Instant,
    /// Every event changes it. What was read under an older stamp may be stale, and is not kept.
    stamp: u64,
}

struct IndexedFolder {
    now: KnownFolder,
    identity: Identity,
    watch: i32,
    /// Hashes of the names that were written and not yet closed. A mapping may still change them.
    open_files: HashSet<u64>,
}

#[derive(Default)]
pub struct Folders {
    by_path: BTreeMap<RelPath, IndexedFolder>,
    by_watch: HashMap<i32, RelPath>,
    hasher: RandomState,
    stamps: u64,
    bytes: usize,
    entries: usize,
    /// Watches that no folder has any more.
    pub unused: HashSet<i32>,
}

impl Folders {
    pub fn count(&self) -> usize {
        self.by_path.len()
    }

    pub fn size(&self) -> usize {
        self.bytes
    }

    pub fn entries(&self) -> usize {
        self.entries
    }

    /// The identity tells a folder from what has been moved or mounted in its place.
    pub fn get(&self, path: &RelPath, identity: Identity) -> Option<KnownFolder> {
        let folder = self.by_path.get(path)?;
        (folder.identity == identity).then(|| folder.now.clone())
    }

    pub fn listed(&self, path: &RelPath) -> Option<(KnownFolder, Identity)> {
        let folder = self.by_path.get(path).filter(|it| it.now.is_listed)?;
        Some((folder.now.clone(), folder.identity))
    }

    pub fn add(
        &mut self,
        path: &RelPath,
        identity: Identity,
        watch: i32,
        is_on_tmpfs: bool,
    ) -> KnownFolder {
        self.forget(path);
        // The kernel gives one folder one watch, whatever its path.
        if let Some(other) = self.by_watch.get(&watch).cloned() {
            self.forget(&other);
        }
        self.unused.remove(&watch);
        self.stamps += 1;
        let now = KnownFolder {
            path: path.clone(),
            contents: Arc::default(),
            is_listed: false,
            is_on_tmpfs,
            checked: Instant::now(),
            stamp: self.stamps,
        };
        let folder = IndexedFolder {
            now: now.clone(),
            identity,
            watch,
            open_files: HashSet::new(),
        };
        self.by_watch.insert(watch, path.clone());
        self.by_path.insert(path.clone(), folder);
        now
    }

    fn forget(&mut self, path: &RelPath) {
        if let Some(folder) = self.by_path.remove(path) {
            self.by_watch.remove(&folder.watch);
            self.unused.insert(folder.watch);
            self.bytes -= folder.now.contents.size();
            self.entries -= folder.now.contents.listing().len();
        }
    }

    pub fn forget_tree(&mut self, top: &RelPath) {
        let from_top = self.by_path.range(top..).map(|(path, _)| path);
        for path in Vec::from_iter(from_top.take_while(|path| top.covers(path)).cloned()) {
            self.forget(&path);
        }
    }

    /// Every change of a folder goes through here, to be counted.
    fn change(&mut self, path: &RelPath, change: impl FnOnce(&mut IndexedFolder)) {
        if let Some(folder) = self.by_path.get_mut(path) {
            self.bytes -= folder.now.contents.size();
            self.entries -= folder.now.contents.listing().len();
            change(folder);
            self.bytes += folder.now.contents.size();
            self.entries += folder.now.contents.listing().len();
        }
    }

    /// The folder, unless it has changed since `seen`.
    pub fn still(&self, seen: &KnownFolder) -> Option<KnownFolder> {
        let now = &self.by_path.get(&seen.path)?.now;
        (now.stamp == seen.stamp).then(|| now.clone())
    }

    pub fn set_listing(&mut self, seen: &KnownFolder, listing: &Listing) -> Option<KnownFolder> {
        // Of two walks that list it at once, the first decides the entries' positions.
        self.still(seen).filter(|now| !now.is_listed)?;
        self.change(&seen.path, |IndexedFolder { now, .. }| {
            now.contents = Arc::new(Contents::new(listing.clone(), &now.contents));
            now.is_listed = true;
        });
        self.still(seen)
    }

    pub fn set_summaries(&mut self, seen: &KnownFolder, summaries: Vec<(usize, Summary)>) {
        let hasher = self.hasher.clone();
        self.change(&seen.path, |folder| {
            if folder.now.stamp != seen.stamp {
                return;
            }
            let contents = Arc::make_mut(&mut folder.now.contents);
            for (position, summary) in summaries {
                let name = contents.listing().name(position);
                if !folder.open_files.contains(&hasher.hash_one(name)) {
                    contents.set(position, summary);
                }
            }
        });
    }

    /// Takes in one event. Returns the path of a file that has appeared.
    pub fn note(&mut self, watch: i32, mask: EventMask, name: Option<&[u8]>) -> Option<RelPath> {
        let path = self.by_watch.get(&watch)?.clone();
        let Some(name) = name else {
            match mask.contains(EventMask::MOVE_SELF) {
                true => self.forget_tree(&path),
                false => self.forget(&path),
            }
            return None;
        };
        let has_come = mask.intersects(EventMask::CREATE | EventMask::MOVED_TO);
        let has_gone = mask.intersects(EventMask::DELETE | EventMask::MOVED_FROM);
        self.stamps += 1;
        let (stamp, hash) = (self.stamps, self.hasher.hash_one(name));
        self.change(&path, |folder| {
            folder.now.stamp = stamp;
            folder.now.is_listed &= !has_come && !has_gone;
            if let Some((position, _)) = folder.now.contents.find(name) {
                Arc::make_mut(&mut folder.now.contents).set(position, Summary::Unknown);
            }
            if mask.contains(EventMask::MODIFY) {
                folder.open_files.insert(hash);
            } else if !mask.contains(EventMask::ATTRIB) {
                folder.open_files.remove(&hash);
            }
        });
        (has_come && !mask.contains(EventMask::ISDIR)).then(|| path.child(name))
    }

    /// The first folder after `path` that was last checked more than `age` ago.
    pub fn next_older(&self, path: Option<&RelPath>, age: Duration) -> Option<KnownFolder> {
        let start = path.map_or(Bound::Unbounded, Bound::Excluded);
        let rest = self.by_path.range::<RelPath, _>((start, Bound::Unbounded));
        let mut rest = rest.map(|(_, folder)| &folder.now);
        rest.find(|now| now.checked.elapsed() > age).cloned()
    }

    pub fn set_checked(&mut self, path: &RelPath, time: Instant) {
        self.change(path, |IndexedFolder { now, .. }| {
            now.checked = now.checked.max(time);
        });
    }

    pub fn forget_file(&mut self, path: &RelPath) {
        self.change(&path.parent(), |IndexedFolder { now, .. }| {
            if let Some((position, _)) = now.contents.find(path.name()) {
                Arc::make_mut(&mut now.contents).set(position, Summary::Unknown);
            }
        });
    }

    /// A new hard link gives no event for the file's older names.
    pub fn forget_files(&mut self, inodes: &HashSet<u64>) {
        let is_meant =
            |summary: &Summary| summary.seen().is_some_and(|it| inodes.contains(&it.inode));
        for path in Vec::from_iter(self.by_path.keys().cloned()) {
            self.stamps += 1;
            let stamp = self.stamps;
            self.change(&path, |IndexedFolder { now, .. }| {
                now.stamp = stamp;
                for position in 0..now.contents.summaries().len() {
                    if is_meant(&now.contents.summaries()[position]) {
                        Arc::make_mut(&mut now.contents).set(position, Summary::Unknown);
                    }
                }
            });
        }
    }
}
