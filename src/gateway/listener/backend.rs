//! The socket to one user's session. All of that user's clients share it, so each request gets an
//! id of ours.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use hyper::StatusCode;
use serde_json::value::RawValue;
use tokio::sync::mpsc;

use super::request::SplitRequest;
use super::response::{Refusal, ReplyBudget};
use crate::gateway::BODY_BYTES;
use crate::mcp::era::SUBSCRIPTION_KEY;
use crate::mcp::jsonrpc::{self, Id, Line, Lines, Message, RpcError, member, param, with_member};
use crate::util::io::{Outbox, Pipe};

const STREAM_ID: [&str; 2] = ["_meta", SUBSCRIPTION_KEY];
const MAX_WAITING_PROGRESS: usize = 4;
const MAX_WAITING_UPDATES: usize = 1024;

pub enum Event {
    /// Progress, or a subscription's news.
    Notification(Bytes),
    /// With its error's code, if it is one.
    Reply(Bytes, Option<i32>),
}

/// The sender of a request, and what they call it.
pub struct Caller {
    pub id: Id,
    /// `None` in the 2026 era.
    pub session_id: Option<String>,
    pub takes_events: bool,
}

/// A request that the session has yet to answer.
struct OpenCall {
    caller: Caller,
    progress_token: Option<Id>,
    is_stream: bool,
    events: mpsc::Sender<Event>,
}

pub struct Backend {
    pub number: u64,
    outbox: Rc<Outbox>,
    waiters: RefCell<BTreeMap<Id, OpenCall>>,
    last_id: Cell<u64>,
}

/// A request in flight. In the 2026 era, a client cancels by hanging up, which drops this.
pub struct PendingReply {
    backend: Rc<Backend>,
    own_id: Id,
    pub callers_id: Id,
    events: mpsc::Receiver<Event>,
}

impl Backend {
    pub fn start(
        number: u64,
        socket: OwnedFd,
        budget: ReplyBudget,
        idle_time: Duration,
    ) -> std::io::Result<Rc<Backend>> {
        let outbox = Outbox::start(Rc::new(Pipe::duplex(socket.try_clone()?)?));
        let lines = Lines::new(Pipe::duplex(socket)?, BODY_BYTES);
        let backend = Rc::new(Backend {
            number,
            outbox,
            waiters: RefCell::default(),
            last_id: Cell::new(0),
        });
        let listener = Rc::clone(&backend);
        tokio::task::spawn_local(async move {
            listener.listen(lines, budget, idle_time).await;
            // That closes the socket, and a session ends with its input.
            listener.outbox.abandon();
            listener.waiters.take();
        });
        Ok(backend)
    }

    pub fn is_open(&self) -> bool {
        !self.outbox.closed.is_cancelled()
    }

    /// Returns when the session has ended, or has been idle for long enough.
    async fn listen(&self, mut lines: Lines, budget: ReplyBudget, idle_time: Duration) {
        loop {
            let last_id = self.last_id.get();
            match tokio::time::timeout(idle_time, lines.next()).await {
                Ok(Some(Line::Whole(line))) => _ = self.deliver(line, &budget).await,
                Err(_) if !self.waiters.borrow().is_empty() || self.last_id.get() > last_id => {}
                Ok(Some(Line::TooLong) | None) | Err(_) => return,
            }
        }
    }

    async fn deliver(&self, line: &[u8], budget: &ReplyBudget) -> Option<()> {
        let (id, mut outcome) = match jsonrpc::parse(line).ok()? {
            Message::Response { id, outcome } => (id, outcome),
            Message::Notification { method, params } => return self.report(&method, params?),
            Message::Request { .. } => return None,
        };
        let waiter = self.waiters.borrow_mut().remove(&id)?;
        let code = param(outcome.err(), &["code"]).and_then(|code| code.get().parse().ok());
        let renamed;
        if waiter.is_stream && outcome.is_ok() {
            renamed = with_member(outcome.ok(), &STREAM_ID, waiter.caller.id.json());
            outcome = renamed.as_deref().map_or(outcome, Ok);
        }
        let line = jsonrpc::response(&waiter.caller.id, outcome);
        let reply = Event::Reply(budget.count(line).await, code);
        waiter.events.try_send(reply).ok()
    }

    /// Passes on progress, or a subscription's news, under the caller's own token or id.
    fn report(&self, method: &str, params: &RawValue) -> Option<()> {
        let is_progress = method == "notifications/progress";
        let keys: &[&str] = match is_progress {
            true => &["progressToken"],
            false => &STREAM_ID,
        };
        let own_id = Id::from_raw(member(params, keys)?)?;
        let waiters = self.waiters.borrow();
        let waiter = waiters.get(&own_id)?;
        // The last place is the reply's.
        if waiter.events.capacity() <= 1 {
            drop(waiters);
            // A client that falls behind loses its stream, so that it misses nothing unawares.
            if !is_progress {
                self.cancel(|id, _| *id == own_id);
            }
            return None;
        }
        let callers = match is_progress {
            true => waiter.progress_token.as_ref()?,
            false => &waiter.caller.id,
        };
        let params = with_member(Some(params), keys, callers.json())?;
        let line = jsonrpc::notification(method, &params).into();
        waiter.events.try_send(Event::Notification(line)).ok()
    }

    pub async fn call(
        self: &Rc<Self>,
        request: &SplitRequest<'_>,
        caller: Caller,
    ) -> Result<PendingReply, Refusal> {
        self.outbox.room().await;
        self.last_id.update(|last| last + 1);
        let own_id = Id::from_text(&self.last_id.get().to_string());
        let progress_token = request.progress_token().and_then(Id::from_raw);
        let invalid = |failure| Refusal::bad_request(&caller.id, failure);
        let line = request.line(&own_id).map_err(invalid)?;

        let is_stream = request.method == "subscriptions/listen";
        if is_stream && !caller.takes_events {
            let why = "send Accept: text/event-stream to listen";
            return Err(invalid(RpcError::invalid_request(why)));
        }
        let (sender, events) = match is_stream {
            true => mpsc::channel(MAX_WAITING_UPDATES),
            false => mpsc::channel(MAX_WAITING_PROGRESS),
        };
        let callers_id = caller.id.clone();
        if self.is_open() {
            let call = OpenCall {
                progress_token: progress_token.filter(|_| caller.takes_events),
                caller,
                is_stream,
                events: sender,
            };
            self.waiters.borrow_mut().insert(own_id.clone(), call);
            self.outbox.send(line);
        }
        Ok(PendingReply {
            backend: Rc::clone(self),
            own_id,
            callers_id,
            events,
        })
    }

    /// A session does not answer a cancelled request, but its HTTP request must end somehow.
    pub fn cancel(&self, chosen: impl Fn(&Id, &Caller) -> bool) {
        let mut waiters = self.waiters.borrow_mut();
        for (own_id, waiter) in waiters.extract_if(.., |id, waiter| chosen(id, &waiter.caller)) {
            let params = format!("{{\"requestId\":{}}}", own_id.json());
            let notice = jsonrpc::notification("notifications/cancelled", &params);
            self.outbox.send(notice);
            let failure = RpcError::new(-32800, "the request was cancelled");
            let reply = Event::Reply(failure.line(&waiter.caller.id).into(), Some(failure.code));
            let _ = waiter.events.try_send(reply);
        }
    }
}

impl PendingReply {
    pub async fn next(&mut self) -> Result<Event, Refusal> {
        let why = "your session ended before it answered, so the call may or may not have run; \
                   the next request starts a new one. If this repeats, the gateway's log says why";
        let ended = || Refusal::new(StatusCode::BAD_GATEWAY, why).about(&self.callers_id);
        self.events.recv().await.ok_or_else(ended)
    }
}

impl Drop for PendingReply {
    fn drop(&mut self) {
        self.backend
            .cancel(|id, caller| *id == self.own_id && caller.session_id.is_none());
    }
}
