//! Holds events for a moment, to merge those that are one change to the user.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::policy::RelPath;
use crate::wire::{Event, EventKind, FromWorker, WatchKey};
use crate::worker::Context;

/// Long enough for an editor to move a file aside and write the new one.
const DEBOUNCE: Duration = Duration::from_millis(20);
const MAX_EVENTS: usize = 1024;

/// The events that have not been sent yet.
pub struct Batch {
    context: &'static Context,
    events: Vec<Event>,
    latest: BTreeMap<(WatchKey, RelPath), usize>,
    due: Option<Instant>,
}

impl Batch {
    pub fn new(context: &'static Context) -> Batch {
        Batch {
            context,
            events: Vec::new(),
            latest: BTreeMap::new(),
            due: None,
        }
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn push(&mut self, event: Event) {
        use EventKind::{Created, Deleted, Modified};
        let key = (event.watch, event.path.clone());
        if let Some(earlier) = self.latest.get(&key).map(|index| &mut self.events[*index]) {
            match (earlier.kind, event.kind) {
                (Created | Modified, Modified) => return,
                (Deleted, Created) if !earlier.is_folder && !event.is_folder => {
                    earlier.kind = Modified;
                    return;
                }
                _ => {}
            }
        }
        self.latest.insert(key, self.events.len());
        self.events.push(event);
        self.due.get_or_insert_with(|| Instant::now() + DEBOUNCE);
        if self.events.len() >= MAX_EVENTS {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        if self.due.take().is_some() {
            self.latest.clear();
            let events = std::mem::take(&mut self.events);
            self.context.sender.send(&FromWorker::Events(events));
        }
    }
}
