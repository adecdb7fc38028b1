//! Which folders of one tree may have changed.

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd};

use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask};

use crate::run::folder::Folder;
use crate::util::filesystem::{WATCH_SHARE, reports_every_change};

pub type Watch = WatchDescriptor;

pub struct Watcher {
    /// `None` where the user has no instance left.
    inotify: Option<Inotify>,
    /// A moved folder's watch is held under both its names, and ends when either is forgotten.
    live: HashSet<Watch>,
    /// How many watches this may take.
    most: usize,
    changed: HashSet<Watch>,
    has_lost_events: bool,
}

impl Watcher {
    pub fn new() -> Watcher {
        Watcher {
            inotify: Inotify::init().ok(),
            live: HashSet::new(),
            most: *WATCH_SHARE,
            changed: HashSet::new(),
            has_lost_events: false,
        }
    }

    /// Call it before the folder is read. `known` is its watch so far, which stays if it is still
    /// the same folder.
    pub fn renew(&mut self, folder: &Folder, known: Option<Watch>) -> Option<Watch> {
        let changes = WatchMask::MODIFY | WatchMask::CLOSE_WRITE | WatchMask::ATTRIB;
        let names = WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE;
        let mask = changes | names | WatchMask::DELETE_SELF | WatchMask::MOVE_SELF;
        let path = format!("/proc/self/fd/{}", folder.as_fd().as_raw_fd());
        let has_room = self.live.len() < self.most || known.is_some();
        let may_watch = has_room && reports_every_change(folder.as_fd());
        let inotify = self.inotify.as_ref().filter(|_| may_watch);
        let watch = inotify.and_then(|inotify| inotify.watches().add(path, mask).ok());
        if watch != known {
            self.remove(known);
        }
        self.live.extend(watch.clone());
        watch.inspect(|watch| _ = self.changed.remove(watch))
    }

    pub fn remove(&mut self, watch: Option<Watch>) {
        if let Some((inotify, watch)) = self.inotify.as_ref().zip(watch) {
            self.live.remove(&watch);
            let _ = inotify.watches().remove(watch);
        }
    }

    /// Takes in all that has happened so far.
    pub fn drain(&mut self) {
        let mut buffer = [0; 32 * 1024];
        let Some(inotify) = &mut self.inotify else {
            return;
        };
        // Another program can write faster than this reads.
        for _ in 0..1024 {
            let Ok(events) = inotify.read_events(&mut buffer) else {
                return;
            };
            for event in events {
                self.has_lost_events |= event.mask.contains(EventMask::Q_OVERFLOW);
                self.changed.insert(event.wd);
            }
        }
        self.distrust();
    }

    pub fn distrust(&mut self) {
        self.has_lost_events = true;
    }

    pub fn is_quiet(&self, watch: &Option<Watch>) -> bool {
        let is_quiet = |watch| self.live.contains(watch) && !self.changed.contains(watch);
        !self.has_lost_events && watch.as_ref().is_some_and(is_quiet)
    }

    /// Every folder that was not quiet is about to be looked at, or has just been.
    pub fn start_afresh(&mut self) {
        self.changed.clear();
        self.has_lost_events = false;
    }
}
