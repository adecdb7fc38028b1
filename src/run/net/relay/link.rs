//! Asks the coordinator about each connection, and tells it when one has ended.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use rustix::net::RecvFlags;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::policy::hosts::Endpoint;
use crate::wire::net::{ConnectionId, FromRelay, Permit, ToRelay};
use crate::wire::packet;
use crate::wire::supervisor::TreeId;

/// Connections to hosts, with those that wait for an answer.
const MAX_PASSES: usize = 512;
/// Keeps a message within one packet.
const MAX_REASON_BYTES: usize = 1024;

/// Why a tree does not get through.
#[derive(Debug)]
pub enum Failure {
    /// It may not.
    Refused(String),
    /// It may, but the host cannot be reached.
    Failed(String),
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Failure {
        Failure::Failed(error.to_string())
    }
}

pub struct Link {
    socket: AsyncFd<OwnedFd>,
    last_id: Cell<ConnectionId>,
    questions: RefCell<BTreeMap<ConnectionId, oneshot::Sender<Result<Permit, String>>>>,
    open: RefCell<BTreeMap<ConnectionId, CancellationToken>>,
}

impl Link {
    /// `socket` blocks.
    pub fn new(socket: AsyncFd<OwnedFd>) -> Link {
        Link {
            socket,
            last_id: Cell::new(0),
            questions: RefCell::default(),
            open: RefCell::default(),
        }
    }

    /// Waits for room, so that the coordinator has a refusal before the tree does, and nothing
    /// piles up. The coordinator never waits for us.
    fn send(&self, message: &FromRelay) {
        let _ = packet::send(&self.socket, message, &[]);
    }

    /// Returns when the coordinator has gone.
    pub async fn listen(&self) {
        let receive = |socket: &OwnedFd| packet::receive(socket, RecvFlags::DONTWAIT);
        while let Ok((message, _)) = self.socket.async_io(Interest::READABLE, receive).await {
            match message {
                ToRelay::Answer(id, answer) => {
                    if let Some(question) = self.questions.borrow_mut().remove(&id) {
                        let _ = question.send(answer);
                    }
                }
                ToRelay::Close(id) => {
                    if let Some(closed) = self.open.borrow().get(&id) {
                        closed.cancel();
                    }
                }
            }
        }
    }
}

/// One connection from a tree.
#[derive(Clone)]
pub struct Caller {
    link: &'static Link,
    tree: TreeId,
    closed: CancellationToken,
}

impl Caller {
    pub fn new(link: &'static Link, tree: TreeId) -> Caller {
        let closed = CancellationToken::new();
        Caller { link, tree, closed }
    }

    /// Once the coordinator has closed the connection, `work` takes no further step.
    pub async fn until_closed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.closed.cancelled() => None,
            outcome = work => Some(outcome),
        }
    }

    /// Comes before any lookup.
    pub async fn ask(&self, endpoint: &Endpoint, is_service: bool) -> Result<Pass, Failure> {
        let link = self.link;
        if link.open.borrow().len() >= MAX_PASSES {
            return Err(Failure::Failed(format!(
                "{MAX_PASSES} connections are open, which is the limit; close some and try again"
            )));
        }
        link.last_id.update(|id| id + 1);
        let id = link.last_id.get();
        let (question, answer) = oneshot::channel();
        link.questions.borrow_mut().insert(id, question);
        link.open.borrow_mut().insert(id, self.closed.clone());
        link.send(&FromRelay::Ask {
            id,
            tree: self.tree,
            endpoint: endpoint.clone(),
            is_service,
        });
        // Made before the wait, so that a caller who gives up is reported too.
        let mut pass = Pass {
            permit: Permit::default(),
            sent: 0,
            received: 0,
            refusal: Cell::new(None),
            id,
            caller: self.clone(),
        };
        let answer = answer.await.unwrap_or(Err("the session has ended".into()));
        pass.permit = answer.map_err(Failure::Refused)?;
        Ok(pass)
    }
}

/// The coordinator's yes to one connection. Dropping it reports the end.
pub struct Pass {
    pub permit: Permit,
    pub sent: u64,
    pub received: u64,
    refusal: Cell<Option<String>>,
    id: ConnectionId,
    caller: Caller,
}

impl Pass {
    /// Keeps a refusal of the relay's own for the log.
    pub fn note<T>(&self, outcome: Result<T, Failure>) -> Result<T, Failure> {
        if let Err(Failure::Refused(why)) = &outcome {
            let end = why.floor_char_boundary(MAX_REASON_BYTES);
            self.refusal.set(Some(why[..end].into()));
        }
        outcome
    }

    pub fn is_closed(&self) -> bool {
        self.caller.closed.is_cancelled()
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let link = self.caller.link;
        link.questions.borrow_mut().remove(&self.id);
        link.open.borrow_mut().remove(&self.id);
        link.send(&FromRelay::Ended {
            id: self.id,
            sent: self.sent,
            received: self.received,
            refusal: self.refusal.take(),
        });
    }
}
