//! The other end of the session's connection, whatever its protocol.

use std::cell::RefCell;
use std::rc::Rc;

use super::grant::Grant;
use super::watch::Watch;
use crate::policy::RelPath;
use crate::util::io::Outbox;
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
    fn notify(&self, notice: &Notice);
    /// A watch is gone, for whatever reason.
    fn watch_ended(&self, _id: &str) {}
    /// Tells the peer how to ask the user for a path.
    fn how_to_ask(&self) -> &'static str;
}

/// The session's frontends. The user's own commands have none, and a wrapped host may have several.
#[derive(Default)]
pub struct Peer(RefCell<Vec<Rc<dyn Frontend>>>);

impl Peer {
    pub fn attach(&self, frontend: Rc<dyn Frontend>) {
        let mut all = self.0.borrow_mut();
        all.retain(|earlier| !earlier.outbox().closed.is_cancelled());
        all.push(frontend);
    }

    fn all(&self) -> Vec<Rc<dyn Frontend>> {
        self.0.borrow().clone()
    }

    pub(super) fn notify(&self, notice: Notice) {
        for frontend in self.all() {
            frontend.notify(&notice);
        }
    }

    pub(super) fn watch_ended(&self, id: &str) {
        for frontend in self.all() {
            frontend.watch_ended(id);
        }
    }

    pub(super) fn how_to_ask(&self) -> &'static str {
        let all = self.0.borrow();
        all.first()
            .map_or("ask the user for it", |frontend| frontend.how_to_ask())
    }

    pub(super) fn is_backed_up(&self) -> bool {
        let all = self.0.borrow();
        all.iter().any(|frontend| frontend.outbox().is_full())
    }

    /// Waits until the peer has read enough of its replies.
    pub async fn room(&self) {
        for frontend in self.all() {
            frontend.outbox().room().await;
        }
    }
}
