//! The other end of the session's connection, whatever its protocol.

use std::cell::OnceCell;
use std::rc::Rc;

use super::grant::Grant;
use super::watches::Watch;
use crate::io::Outbox;
use crate::policy::RelPath;
use crate::wire::EventKind;

/// Something that the peer did not ask about.
pub enum Notice<'a> {
    Changed {
        watch: &'a Watch,
        path: &'a RelPath,
        kind: EventKind,
    },
    Revoked {
        grant: &'a Grant,
        reason: &'static str,
    },
    /// Locks and watches ended without the peer's doing.
    Lost {
        grant: &'a Grant,
        locks: Vec<String>,
        watches: Vec<String>,
    },
}

/// What the coordinator needs from a protocol.
pub trait Frontend {
    /// Where replies wait for the peer.
    fn outbox(&self) -> &Outbox;
    fn notify(&self, notice: Notice);
    /// A watch is gone, for whatever reason.
    fn watch_ended(&self, _id: &str) {}
    /// Tells the peer how to ask the user for a path.
    fn how_to_ask(&self) -> &'static str;
}

/// The frontend, if there is one: the user's own commands have none.
#[derive(Default)]
pub struct Peer(OnceCell<Rc<dyn Frontend>>);

impl Peer {
    pub fn attach(&self, frontend: Rc<dyn Frontend>) {
        let _ = self.0.set(frontend);
    }

    pub(super) fn notify(&self, notice: Notice) {
        if let Some(frontend) = self.0.get() {
            frontend.notify(notice);
        }
    }

    pub(super) fn watch_ended(&self, id: &str) {
        if let Some(frontend) = self.0.get() {
            frontend.watch_ended(id);
        }
    }

    pub(super) fn how_to_ask(&self) -> &'static str {
        self.0
            .get()
            .map_or("ask the user for it", |frontend| frontend.how_to_ask())
    }

    pub(super) fn is_backed_up(&self) -> bool {
        self.0
            .get()
            .is_some_and(|frontend| frontend.outbox().is_full())
    }

    /// Waits until the peer has read enough of its replies.
    pub async fn room(&self) {
        if let Some(frontend) = self.0.get() {
            frontend.outbox().room().await;
        }
    }
}
