//! All of a worker's watches, on one inotify instance.

mod batch;
mod tree;

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use inotify::{EventMask, Inotify};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::Context;
use crate::wire::reader::Receiver;
use crate::wire::{Scope, WatchKey, WorkerError};
use batch::Batch;
use tree::Watch;

/// How often a watch checks that its path still leads to what it watches, or has come back.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// A worker's watches, and their pending events.
pub struct Watches {
    context: &'static Context,
    /// Made on first use and dropped with the last watch: a user has only 128 by default.
    inotify: Option<Inotify>,
    watches: BTreeMap<WatchKey, Watch>,
    batch: Batch,
    next_check: Instant,
}

impl Watches {
    pub fn new(context: &'static Context) -> Watches {
        Watches {
            context,
            inotify: None,
            watches: BTreeMap::new(),
            batch: Batch::new(context),
            next_check: Instant::now(),
        }
    }

    pub fn add(&mut self, key: WatchKey, scope: Scope, recursive: bool) -> Result<(), WorkerError> {
        let inotify = match self.inotify.take() {
            Some(inotify) => inotify,
            None => Inotify::init().map_err(|error| {
                WorkerError::TooLarge(format!(
                    "no inotify instance is left ({error}); raise fs.inotify.max_user_instances"
                ))
            })?,
        };
        let mut watch = Watch::new(self.context, key, scope, recursive);
        let armed = watch.arm(inotify.as_fd(), None);
        self.inotify = Some(inotify);
        self.watches.insert(key, watch);
        if armed.is_err() {
            self.remove(key);
        }
        armed
    }

    pub fn remove(&mut self, key: WatchKey) {
        if let Some(watch) = self.watches.get_mut(&key) {
            watch.disarm();
        }
        self.release_unused();
        self.watches.remove(&key);
        if self.watches.is_empty() {
            self.batch.flush();
            self.inotify = None;
        }
    }

    /// The kernel gives watches on one folder the same descriptor, so it goes only with its last
    /// user.
    fn release_unused(&mut self) {
        let dropped: Vec<i32> = self
            .watches
            .values_mut()
            .flat_map(Watch::take_dropped)
            .collect();
        let Some(inotify) = &self.inotify else {
            return;
        };
        for wd in dropped {
            if !self.watches.values().any(|watch| watch.uses(wd)) {
                let _ = rustix::fs::inotify::remove_watch(inotify, wd);
            }
        }
    }

    /// Handles events until a request arrives. Without a watch, the receiver does the waiting.
    pub fn serve_until_readable(&mut self, receiver: &Receiver) {
        while let Some(inotify) = &self.inotify {
            let due = self.batch.due().unwrap_or(self.next_check);
            let deadline = due.min(self.next_check);
            let wait = if receiver.has_buffered() {
                Duration::ZERO
            } else {
                deadline - Instant::now()
            };
            let mut polled = [
                PollFd::new(&receiver.socket, PollFlags::IN),
                PollFd::new(inotify, PollFlags::IN),
            ];
            let _ = rustix::event::poll(&mut polled, Timespec::try_from(wait).ok().as_ref());
            let [has_request, has_events] = polled.map(|fd| !fd.revents().is_empty());
            self.step(has_events);
            if has_request || receiver.has_buffered() {
                return;
            }
        }
    }

    fn step(&mut self, has_events: bool) {
        let Some(inotify) = &mut self.inotify else {
            return;
        };
        let mut buffer = [0; 32 * 1024];
        let now = Instant::now();
        let events = if has_events {
            inotify.read_events(&mut buffer).ok()
        } else {
            None
        };
        let fd = inotify.as_fd();
        if has_events || now >= self.next_check {
            // A watch follows its folder even out of the grant, so this comes before any event is
            // believed.
            for watch in self.watches.values_mut() {
                watch.check(fd, &mut self.batch);
            }
            self.next_check = now + CHECK_INTERVAL;
        }
        for event in events.into_iter().flatten() {
            for watch in self.watches.values_mut() {
                if event.mask.contains(EventMask::Q_OVERFLOW) {
                    watch.recover(fd, &mut self.batch);
                } else {
                    watch.handle(fd, &event, &mut self.batch);
                }
            }
        }
        self.release_unused();
        if self.batch.due().is_some_and(|due| due <= Instant::now()) {
            self.batch.flush();
        }
    }
}
