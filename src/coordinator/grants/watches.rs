//! This connection's watches, and the way from a worker's event to the peer.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::grant::Checked;
use super::mounts::RemoteMounts;
use super::peer::Notice;
use super::table::Grants;
use super::watch::Watch;
use crate::coordinator::error::{Code, Result};
use crate::coordinator::ipc::Worker;
use crate::coordinator::limiter::Limiter;
use crate::policy::{FileKind, Ops, RelPath};
use crate::util::escape::clipped;
use crate::wire::{Event, EventKind, ToWorker, WatchKey};

/// A place under the limit, taken before the worker is asked.
pub struct Reservation {
    pub key: WatchKey,
    recursive: bool,
    slot: Rc<()>,
}

pub struct Watches {
    grants: &'static Grants,
    limiter: &'static Limiter,
    live: RefCell<BTreeMap<WatchKey, Rc<Watch>>>,
    /// Its count is the number of watches that are live or being made.
    slots: Rc<()>,
    last_key: Cell<WatchKey>,
    mounts: RemoteMounts,
}

impl Watches {
    pub fn new(grants: &'static Grants, limiter: &'static Limiter) -> Watches {
        Watches {
            grants,
            limiter,
            live: RefCell::default(),
            slots: Rc::default(),
            last_key: Cell::new(0),
            mounts: RemoteMounts::read(),
        }
    }

    pub fn reserve(&self, recursive: bool) -> Result<Reservation> {
        let limit = self.grants.policy.limits.watches;
        if Rc::strong_count(&self.slots) > limit {
            let message = format!("the session has {limit} watches already; unwatch some");
            return Err(Code::Quota.because(message));
        }
        self.last_key.update(|key| key + 1);
        Ok(Reservation {
            key: self.last_key.get(),
            recursive,
            slot: Rc::clone(&self.slots),
        })
    }

    pub fn add(
        &self,
        place: Reservation,
        at: Checked,
        worker: Rc<Worker>,
        raw_path: &str,
        wanted: Vec<EventKind>,
    ) -> String {
        let id = format!("watch_{}", place.key);
        let raw_path = clipped(raw_path, 3 * 4096);
        let watch = Watch {
            id: id.clone(),
            warning: self.mounts.warning(at.path(), place.recursive),
            at,
            raw_path,
            wanted,
            worker,
            overflowed: false.into(),
            _slot: place.slot,
        };
        self.live.borrow_mut().insert(place.key, Rc::new(watch));
        id
    }

    pub fn warning(&self, id: &str) -> Option<String> {
        let live = self.live.borrow();
        live.values().find(|watch| watch.id == id)?.warning.clone()
    }

    /// Returns the ids of the removed watches.
    pub fn remove(&self, chosen: impl Fn(&Watch) -> bool) -> Vec<String> {
        let mut live = self.live.borrow_mut();
        let removed = Vec::from_iter(live.extract_if(.., |_, watch| chosen(watch)));
        drop(live);
        let mut ids = Vec::new();
        for (key, watch) in removed {
            watch.worker.tell(&ToWorker::Unwatch(key));
            self.grants.peer.watch_ended(&watch.id);
            ids.push(watch.id.clone());
        }
        ids
    }

    pub(super) fn forget(&self, worker: &Rc<Worker>) -> Vec<String> {
        self.remove(|watch| Rc::ptr_eq(&watch.worker, worker))
    }

    pub(super) fn deliver(&'static self, worker: &Rc<Worker>, events: Vec<Event>) {
        let (grants, peer) = (self.grants, self.grants.peer);
        if grants.follow_moves().is_err() {
            return;
        }
        for event in events {
            let (key, path, kind) = (event.watch, event.path, event.kind);
            let found = self.live.borrow().get(&key).cloned();
            let Some(watch) = found.filter(|watch| Rc::ptr_eq(&watch.worker, worker)) else {
                continue;
            };
            let file_kind = if event.is_folder {
                FileKind::Folder
            } else {
                FileKind::File
            };
            let is_wanted = kind == EventKind::Overflow || watch.wanted.contains(&kind);
            let is_visible =
                || path.is_empty() || grants.may_show(&watch.at, &path, file_kind, Ops::WATCH);
            if watch.overflowed.get() || self.limiter.is_suspended() || !is_wanted || !is_visible()
            {
                continue;
            }
            if peer.is_backed_up() {
                watch.overflowed.set(true);
                tokio::task::spawn_local(self.report_gap(key));
            } else {
                peer.notify(Notice::Changed {
                    watch: &watch,
                    path: &path,
                    kind,
                });
            }
        }
    }

    async fn report_gap(&self, key: WatchKey) {
        let peer = self.grants.peer;
        peer.room().await;
        if let Some(watch) = self.live.borrow().get(&key) {
            watch.overflowed.set(false);
            peer.notify(Notice::Changed {
                watch,
                path: &RelPath::default(),
                kind: EventKind::Overflow,
            });
        }
    }
}
