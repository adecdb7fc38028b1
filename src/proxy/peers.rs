//! The host and the server: how to reach each, and which of the host's requests are open.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use crate::mcp::jsonrpc::Id;
use crate::util::io::Outbox;

pub(super) const MAX_UNANSWERED: usize = 10_000;

/// One of the two peers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Host,
    Server,
}

/// What is left to do with a message once it has been inspected.
#[derive(PartialEq)]
pub(super) enum Fate {
    Forward,
    Handled,
}

/// The outboxes to both peers, and the state of the host's requests.
pub(super) struct Peers {
    pub host: Rc<Outbox>,
    pub server: Rc<Outbox>,
    /// The host's requests, which get an error if the server dies.
    unanswered: RefCell<BTreeSet<Id>>,
    /// The requests that we have ended with an error, whose real answer would be a second one.
    failed: RefCell<BTreeSet<Id>>,
}

impl Peers {
    pub fn new(host: Rc<Outbox>, server: Rc<Outbox>) -> Peers {
        Peers {
            host,
            server,
            unanswered: RefCell::default(),
            failed: RefCell::default(),
        }
    }

    pub async fn send(&self, to: Side, line: Vec<u8>) -> Fate {
        let outbox = match to {
            Side::Host => &self.host,
            Side::Server => &self.server,
        };
        outbox.room().await;
        outbox.send(line);
        Fate::Handled
    }

    /// A server that misbehaves may never read its input, and must not stall on our complaints.
    pub async fn complain(&self, to: Side, line: Vec<u8>) -> Fate {
        if to == Side::Server && self.server.is_full() {
            return Fate::Handled;
        }
        self.send(to, line).await
    }

    /// A new request may have the id of an old one.
    pub fn open_request(&self, id: &Id) {
        self.failed.borrow_mut().remove(id);
        self.unanswered.borrow_mut().insert(id.clone());
    }

    pub fn close_request(&self, id: &Id) {
        self.unanswered.borrow_mut().remove(id);
    }

    pub fn is_unanswered(&self, id: &Id) -> bool {
        self.unanswered.borrow().contains(id)
    }

    pub fn unanswered_count(&self) -> usize {
        self.unanswered.borrow().len()
    }

    pub fn unanswered(&self) -> BTreeSet<Id> {
        self.unanswered.borrow().clone()
    }

    pub fn close_all_requests(&self) -> BTreeSet<Id> {
        self.unanswered.take()
    }

    pub fn note_failed(&self, id: &Id) {
        let mut failed = self.failed.borrow_mut();
        if failed.len() >= MAX_UNANSWERED {
            failed.pop_first();
        }
        failed.insert(id.clone());
    }

    pub fn has_failed(&self, id: &Id) -> bool {
        self.failed.borrow().contains(id)
    }
}
