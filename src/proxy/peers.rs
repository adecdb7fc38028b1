//! The host and the server: how to reach each, and which of the host's requests are open.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use crate::mcp::jsonrpc::{Id, RpcError};
use crate::util::io::Outbox;

pub(super) const MAX_UNANSWERED: usize = 10_000;

/// What is left to do with a message once it has been inspected.
#[derive(PartialEq)]
pub(super) enum Fate {
    Forward,
    Handled,
}

/// The outboxes to both peers, and the state of the host's requests.
#[derive(Default)]
pub(super) struct Peers {
    pub host: Rc<Outbox>,
    pub server: Rc<Outbox>,
    /// The host's requests, which get an error if the server dies.
    pub unanswered: RefCell<BTreeSet<Id>>,
    /// The requests that we have ended with an error, whose real answer would be a second one.
    pub failed: RefCell<BTreeSet<Id>>,
    /// The server's ids of answers that came with other text before them.
    pub garbled: RefCell<BTreeSet<Id>>,
}

pub(super) async fn send(to: &Outbox, line: Vec<u8>) -> Fate {
    to.room().await;
    to.send(line);
    Fate::Handled
}

impl Peers {
    /// Ends one of the host's requests with `line`.
    pub async fn answer(&self, id: &Id, line: Vec<u8>) -> Fate {
        self.close_request(id);
        send(&self.host, line).await
    }

    /// A server that misbehaves may never read its input, and must not stall on our complaints.
    pub fn complain_to_server(&self, id: &Id, failure: &RpcError) -> Fate {
        if !self.server.is_full() {
            self.server.send(failure.line(id));
        }
        Fate::Handled
    }

    /// A new request may have the id of an old one.
    pub fn open_request(&self, id: &Id) {
        self.failed.borrow_mut().remove(id);
        self.garbled.borrow_mut().remove(id);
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

    pub fn note_failed(&self, id: &Id) {
        let mut failed = self.failed.borrow_mut();
        if failed.len() >= MAX_UNANSWERED {
            failed.pop_first();
        }
        failed.insert(id.clone());
    }
}
