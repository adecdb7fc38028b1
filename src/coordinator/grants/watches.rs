//! This connection's watches, and the way from a worker's event to the peer.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::Checked;
use crate::coordinator::ipc::Worker;
use crate::coordinator::{Code, Notice, Result, Session};
use crate::policy::{AbsPath, FileKind, Limits, Ops, RelPath};
use crate::util::escape::clipped;
use crate::wire::{Event, EventKind, ToWorker, WatchKey};

pub struct Watch {
    pub id: String,
    pub at: Checked,
    raw_path: String,
    wanted: Vec<EventKind>,
    worker: Rc<Worker>,
    /// Events are being dropped because the peer does not read.
    overflowed: Cell<bool>,
    _slot: Rc<()>,
}

impl Watch {
    /// `path`, beneath the watched one, in the spelling that the watch used.
    pub fn spell(&self, path: &RelPath) -> String {
        if path.is_empty() {
            return self.raw_path.clone();
        }
        let tail = match self.raw_path.starts_with("file://") {
            true => super::file_uri(&AbsPath::root().join(path))["file:///".len()..].to_owned(),
            false => String::from_utf8_lossy(path.bytes()).into_owned(),
        };
        let separator = if self.raw_path.is_empty() || self.raw_path.ends_with('/') {
            ""
        } else {
            "/"
        };
        format!("{}{separator}{tail}", self.raw_path)
    }
}

/// A place under the limit, taken before the worker is asked.
pub struct Reservation {
    pub key: WatchKey,
    slot: Rc<()>,
}

#[derive(Default)]
pub struct Watches {
    live: RefCell<BTreeMap<WatchKey, Rc<Watch>>>,
    slots: Rc<()>,
    last_key: Cell<WatchKey>,
}

impl Watches {
    pub fn reserve(&self, limits: &Limits) -> Result<Reservation> {
        if Rc::strong_count(&self.slots) > limits.watches {
            return Err(Code::Quota.because(format!(
                "the session has {} watches already; unwatch some",
                limits.watches
            )));
        }
        self.last_key.set(self.last_key.get() + 1);
        Ok(Reservation {
            key: self.last_key.get(),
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

    /// Returns the ids of the removed watches.
    pub fn remove(&self, chosen: impl Fn(&Watch) -> bool) -> Vec<String> {
        let stop = |(key, watch): (WatchKey, Rc<Watch>)| {
            watch.worker.tell(&ToWorker::Unwatch(key));
            watch.id.clone()
        };
        self.live
            .borrow_mut()
            .extract_if(.., |_, watch| chosen(watch))
            .map(stop)
            .collect()
    }

    pub fn remove_beneath(&self, top: &AbsPath) {
        self.remove(|watch| top.covers(watch.at.path()));
    }

    pub fn forget(&self, worker: &Rc<Worker>) -> Vec<String> {
        self.remove(|watch| Rc::ptr_eq(&watch.worker, worker))
    }

    pub fn deliver(&self, session: &'static Session, worker: &Rc<Worker>, events: Vec<Event>) {
        for Event {
            watch: key,
            path,
            is_folder,
            kind,
        } in events
        {
            let found = self.live.borrow().get(&key).cloned();
            let Some(watch) = found.filter(|watch| Rc::ptr_eq(&watch.worker, worker)) else {
                continue;
            };
            let shape = if is_folder {
                FileKind::Folder
            } else {
                FileKind::File
            };
            let is_wanted = kind == EventKind::Overflow || watch.wanted.contains(&kind);
            let is_visible =
                || path.is_empty() || session.grants.showing(&watch.at, Ops::WATCH)(&path, shape);
            if watch.overflowed.get()
                || session.guard.suspended.get()
                || !is_wanted
                || !is_visible()
            {
                continue;
            }
            if session.is_backed_up() {
                watch.overflowed.set(true);
                tokio::task::spawn_local(report_gap(session, key));
            } else {
                session.notify(Notice::Changed {
                    watch: &watch,
                    path: &path,
                    kind,
                });
            }
        }
    }
}

async fn report_gap(session: &'static Session, key: WatchKey) {
    session.room().await;
    if let Some(watch) = session.watches.live.borrow().get(&key) {
        watch.overflowed.set(false);
        session.notify(Notice::Changed {
            watch,
            path: &RelPath::default(),
            kind: EventKind::Overflow,
        });
    }
}
