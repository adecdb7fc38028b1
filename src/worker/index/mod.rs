//! Spares a walk the reading of folders, and a search the opening of files that cannot match.
//!
//! A folder is watched before it is read, and each walk begins by taking in all events. A check of
//! each file finds the changes that give none. Whatever the index does not know is scanned, so
//! dropping any part of it is always right.

mod check;
mod contents;
mod folders;
mod grams;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use inotify::{EventMask, WatchMask};
use rustix::fs::inotify::{CreateFlags, Reader, init, remove_watch};
use rustix::io::Errno;

pub use self::contents::Summary;
use self::folders::Folders;
pub use self::folders::KnownFolder;
pub use self::grams::Needs;
use super::listing::Listing;
use super::pool::lock;
use super::{Context, blanked};
use crate::gate::Op;
use crate::policy::{Ops, RelPath};
use crate::sandbox::pinned::How;
use crate::util::filesystem::{WATCH_SHARE, is_local};
use crate::wire::WorkerError;

/// A walk of fewer entries is quick anyway, and a scan has none of inotify's blind spots.
pub const MIN_ENTRIES: usize = 2000;
/// Another program can write faster than events are read.
const MAX_EVENTS: usize = 100_000;
/// Files are summarised in steps of this many, or this many bytes of summaries, between
/// the pool's other tasks.
const STEP_FILES: usize = 32;
const STEP_BYTES: usize = 64 * 1024;
const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
/// Between two checks in the background. It is about 15 times as long as they take.
const CHECK_PAUSE_FOR_ENTRY: Duration = Duration::from_micros(80);
const MIN_CHECK_PAUSE: Duration = Duration::from_secs(1);
/// A search makes the check itself once that is so late, or the last one so old.
const CHECK_GRACE: Duration = Duration::from_secs(2);
const MAX_AGE: Duration = Duration::from_secs(10);
const MASK: WatchMask = WatchMask::MODIFY
    .union(WatchMask::CLOSE_WRITE)
    .union(WatchMask::ATTRIB)
    .union(WatchMask::CREATE)
    .union(WatchMask::DELETE)
    .union(WatchMask::MOVE)
    .union(WatchMask::MOVE_SELF);

pub struct Index {
    context: &'static Context,
    inotify: OwnedFd,
    folders: Mutex<Folders>,
    wanted: Mutex<Wanted>,
    is_being_checked: AtomicBool,
}

/// The files that searches had to open, by folder and position.
#[derive(Default)]
struct Wanted {
    files: BTreeMap<RelPath, (KnownFolder, Vec<usize>)>,
    is_being_read: bool,
}

/// Empty until a walk has shown the tree to be large. `None` where there can be no index.
pub type Slot = OnceLock<Option<Index>>;

impl Index {
    pub fn new(context: &'static Context) -> Option<Index> {
        let is_allowed = !context.policy.settings.no_index && context.fs.ops.contains(Ops::WATCH);
        let inotify = is_allowed.then(|| init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC));
        Some(Index {
            context,
            inotify: inotify?.ok()?,
            folders: Mutex::default(),
            wanted: Mutex::default(),
            is_being_checked: false.into(),
        })
    }

    /// Takes in every change so far. It holds the lock to the end, so no other walk starts from
    /// half of them.
    pub fn refresh(&self) {
        let mut folders = lock(&self.folders);
        match self.read_events(&mut folders) {
            Some(new_files) => self.forget_linked(&mut folders, new_files),
            None => folders.forget_tree(&RelPath::default()),
        }
        for watch in folders.unused.drain() {
            let _ = remove_watch(&self.inotify, watch);
        }
    }

    /// Returns the files that have appeared, or `None` if an event was lost.
    fn read_events(&self, folders: &mut Folders) -> Option<BTreeSet<RelPath>> {
        let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
        let mut reader = Reader::new(&self.inotify, &mut buffer);
        let mut new_files = BTreeSet::new();
        for _ in 0..MAX_EVENTS {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Some(new_files),
                event => event.ok()?,
            };
            let mask = EventMask::from_bits_retain(event.events().bits());
            if mask.contains(EventMask::Q_OVERFLOW) {
                return None;
            }
            let name = event.file_name().map(|name| name.to_bytes());
            new_files.extend(folders.note(event.wd(), mask, name));
        }
        None
    }

    fn forget_linked(&self, folders: &mut Folders, new_files: BTreeSet<RelPath>) {
        let fs = &self.context.fs;
        let opened = fs.open_each(Op::Look, new_files.into_iter().map(|path| ((), path)));
        let metas = opened.filter_map(|((), file)| fs.pinned.stat(file.ok()?.as_fd()).ok());
        let linked = metas.filter(|meta| meta.links > 1);
        let inodes = HashSet::from_iter(linked.map(|meta| meta.identity.inode));
        if !inodes.is_empty() {
            folders.forget_files(&inodes);
        }
    }

    fn is_full(&self, folders: &Folders) -> bool {
        folders.size() >= self.context.policy.limits.index_bytes
    }

    /// `None` for a folder that cannot be kept.
    fn watch(&self, folder: BorrowedFd, path: &RelPath) -> Option<KnownFolder> {
        let fs = &self.context.fs;
        let identity = fs.pinned.stat(folder).ok()?.identity;
        let mut folders = lock(&self.folders);
        if let Some(known) = folders.get(path, identity) {
            return Some(known);
        }
        if folders.count() >= *WATCH_SHARE || self.is_full(&folders) || !is_local(folder) {
            return None;
        }
        let is_on_tmpfs = rustix::fs::fstatfs(folder).ok()?.f_type == TMPFS_MAGIC;
        let watch = fs.watch(self.inotify.as_fd(), Some(folder), MASK.bits());
        Some(folders.add(path, identity, watch.ok()?, is_on_tmpfs))
    }

    /// A folder whose entries are known, if it is still the one at `path`. Its descriptor cannot
    /// be read, which makes it much quicker to get.
    pub fn recall(&self, path: &RelPath) -> Option<(OwnedFd, KnownFolder)> {
        let (known, identity) = lock(&self.folders).listed(path)?;
        let fs = &self.context.fs;
        let handle = fs.open(path, How::Parent).ok()?;
        (fs.pinned.stat(handle.as_fd()).ok()?.identity == identity).then_some((handle, known))
    }

    /// An open folder's entries from `read`, which are kept if they can be.
    pub fn list(
        &self,
        (folder, path): (BorrowedFd, &RelPath),
        read: impl FnOnce() -> Result<Listing, WorkerError>,
    ) -> Result<(Listing, Option<KnownFolder>), WorkerError> {
        let known = self.watch(folder, path);
        let listing = read()?;
        let mut folders = lock(&self.folders);
        let known = known.filter(|_| !self.is_full(&folders));
        let known = known.and_then(|known| folders.set_listing(&known, &listing));
        Ok((listing, known))
    }

    /// `known`, without the summaries of wanted files that have changed unnoticed, if its last check
    /// is too long ago.
    pub fn checked(
        &self,
        known: &KnownFolder,
        is_wanted: impl FnMut(&[u8]) -> bool,
    ) -> KnownFolder {
        let age = known.checked.elapsed();
        if age < MIN_CHECK_PAUSE || age < MAX_AGE.min(self.check_pause() + CHECK_GRACE) {
            return known.clone();
        }
        self.check(known.clone(), is_wanted)
    }

    fn check(&self, mut known: KnownFolder, is_wanted: impl FnMut(&[u8]) -> bool) -> KnownFolder {
        let started = Instant::now();
        let findings = check::compare(&self.context.fs, &known, is_wanted);
        let mut folders = lock(&self.folders);
        for position in findings.changed {
            folders.forget_file(&known.path.child(known.contents.listing().name(position)));
            Arc::make_mut(&mut known.contents).set(position, Summary::Unknown);
        }
        if !findings.has_left_some {
            folders.set_checked(&known.path, started);
        }
        known
    }

    fn check_pause(&self) -> Duration {
        let entries = u32::try_from(lock(&self.folders).entries()).unwrap_or(u32::MAX);
        MIN_CHECK_PAUSE.max(CHECK_PAUSE_FOR_ENTRY * entries)
    }

    /// Checks the folders that are due, so that a search seldom has to.
    pub fn start_checking(&'static self) {
        if !self.is_being_checked.swap(true, Relaxed) {
            self.context.pool.submit(|| self.check_next(None));
        }
    }

    fn check_next(&'static self, last: Option<RelPath>) {
        let pause = self.check_pause();
        let Some(next) = lock(&self.folders).next_older(last.as_ref(), pause) else {
            return self.is_being_checked.store(false, Relaxed);
        };
        let last = self.check(next, |_| true).path;
        self.context.pool.submit(|| self.check_next(Some(last)));
    }

    /// Notes files to summarise once the search is over.
    pub fn want(&self, folder: &KnownFolder, positions: Vec<usize>) {
        if !positions.is_empty() {
            // Shared contents would be copied at their first change.
            let mut folder = folder.clone();
            folder.contents = Default::default();
            let files = &mut lock(&self.wanted).files;
            files.insert(folder.path.clone(), (folder, positions));
        }
    }

    pub fn start_summarising(&'static self) {
        if !std::mem::replace(&mut lock(&self.wanted).is_being_read, true) {
            self.context.pool.submit(|| self.step());
        }
    }

    /// One task at a time, each from the back of the queue, so requests go first.
    fn step(&'static self) {
        let mut wanted = lock(&self.wanted);
        let Some((path, (folder, mut positions))) = wanted.files.pop_first() else {
            wanted.is_being_read = false;
            return;
        };
        drop(wanted);
        if self.summarise_some(&folder, &mut positions).is_some() && !positions.is_empty() {
            let files = &mut lock(&self.wanted).files;
            files.entry(path).or_insert((folder, positions));
        }
        self.context.pool.submit(|| self.step());
    }

    /// Takes from the end of `positions`. `None` if the rest are not worth trying.
    fn summarise_some(&self, seen: &KnownFolder, positions: &mut Vec<usize>) -> Option<()> {
        let fs = &self.context.fs;
        let folders = lock(&self.folders);
        let now = folders.still(seen).filter(|_| !self.is_full(&folders))?;
        drop(folders);
        let path_of = |position| now.path.child(now.contents.listing().name(position));
        let last = positions.iter().rev().take(STEP_FILES);
        let paths = last.map(|&position| (position, path_of(position)));
        let mut summaries = Vec::new();
        let mut bytes = 0;
        for (position, opened) in fs.open_each(Op::Read, paths) {
            // A summary of the real bytes would not fit what is searched.
            let summary = match blanked::applies(self.context, &path_of(position)) {
                true => Ok(Summary::Unsuitable),
                false => opened.and_then(|file| Summary::read(fs, file.as_fd())),
            };
            let summary = summary.unwrap_or_default();
            bytes += summary.size();
            summaries.push((position, summary));
            if bytes >= STEP_BYTES {
                break;
            }
        }
        drop(now);
        positions.truncate(positions.len() - summaries.len());
        lock(&self.folders).set_summaries(seen, summaries);
        Some(())
    }
}
