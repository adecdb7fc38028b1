//! `files/*` in the 2026 era, where a server may send no request.
//!
//! The server ends a call with `input_required` and its requests in `_meta`. The proxy answers them
//! and repeats the call under a new id, as often as it takes. The host sees only the final result,
//! and any dialog.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use serde_json::value::RawValue;

use super::capability;
use super::peers::{Fate, Peers, send};
use super::round::Round;
use crate::config::limits::REPLY_BYTES;
use crate::coordinator::prompts::Question;
use crate::coordinator::{Code, Error, Session};
use crate::mcp::dialog::{self, Capabilities};
use crate::mcp::era::CAPABILITIES_KEY;
use crate::mcp::files::{Carried, Files};
use crate::mcp::jsonrpc::{self, Id, RpcError, member, text_param, with_member};

/// Enough to move a gigabyte in chunks.
const MAX_ROUNDS: usize = 1000;
const MAX_CARRIES: usize = 256;
/// For the calls that are kept in order to be repeated, and the requests that wait in them.
const MAX_BYTES: usize = 64 << 20;

/// The host's calls that may have to be repeated.
pub(super) struct Carrier {
    session: &'static Session,
    pub files: Rc<Files>,
    pub peers: Peers,
    carries: RefCell<Vec<Rc<Carry>>>,
}

/// One of the host's calls.
struct Carry {
    method: String,
    params: RefCell<Box<RawValue>>,
    /// While the user is asked, this is a fresh id of ours, which the host gets as the
    /// `requestState`. It then becomes the id under which the host repeats the call.
    host_id: RefCell<Id>,
    stage: RefCell<Stage>,
    rounds: Cell<usize>,
    round_bytes: Cell<usize>,
    /// A lock lasts no longer than the call that took it.
    locks: RefCell<Vec<String>>,
}

impl Carry {
    fn params_bytes(&self) -> usize {
        self.params.borrow().get().len()
    }

    fn repeat(&self, id: &Id, round: &Round) -> Option<Vec<u8>> {
        round.retry(id, &self.method, &self.params.borrow())
    }

    fn host_id(&self) -> Id {
        self.host_id.borrow().clone()
    }
}

/// Where a carried call is.
enum Stage {
    /// The server has the call, under this id.
    Sent(Id),
    Working,
    /// The host is showing the user this question.
    Asking(Rc<Question>, Round),
    Over,
}

impl Carrier {
    pub fn new(session: &'static Session, files: Rc<Files>, peers: Peers) -> Carrier {
        Carrier {
            session,
            files,
            peers,
            carries: RefCell::default(),
        }
    }

    /// Ends one of the host's requests with an error of ours, whether it is carried or not.
    pub async fn fail(&self, id: &Id, why: impl std::fmt::Display) -> Fate {
        self.peers.note_failed(id);
        self.abandon(id).await;
        self.peers
            .answer(id, RpcError::new(-32603, why).line(id))
            .await
    }

    fn find(&self, wanted: impl Fn(&Carry) -> bool) -> Option<Rc<Carry>> {
        let carries = self.carries.borrow();
        carries.iter().find(|carry| wanted(carry)).cloned()
    }

    fn by_host_id(&self, id: &Id) -> Option<Rc<Carry>> {
        self.find(|carry| *carry.host_id.borrow() == *id)
    }

    fn by_server_id(&self, id: &Id) -> Option<Rc<Carry>> {
        self.find(|carry| matches!(&*carry.stage.borrow(), Stage::Sent(sent) if sent == id))
    }

    /// The host's request that waits for the server to answer under this id.
    pub fn waiting_for(&self, server_id: &Id) -> Option<Id> {
        let id = match self.by_server_id(server_id) {
            Some(carry) => carry.host_id(),
            // That call has moved on.
            None if self.by_host_id(server_id).is_some() => return None,
            None => server_id.clone(),
        };
        self.peers.is_unanswered(&id).then_some(id)
    }

    fn has_room_for(&self, bytes: usize) -> bool {
        let held = |carry: &Rc<Carry>| carry.params_bytes() + carry.round_bytes.get();
        self.carries.borrow().iter().map(held).sum::<usize>() + bytes <= MAX_BYTES
    }

    pub async fn start(&'static self, id: Id, method: &str, params: Option<&RawValue>) -> Fate {
        if let Some(params) = params
            && let Some(state) = member(params, &["requestState"]).and_then(Id::from_raw)
            && state.is_own()
        {
            return self.resume(id, &state, params).await;
        }
        let Some(params) = capability::in_meta(params) else {
            return self.fail(&id, "the request has too many members").await;
        };
        if self.carries.borrow().len() >= MAX_CARRIES || !self.has_room_for(params.get().len()) {
            let why = "too many calls are waiting for the server; try again";
            return self.fail(&id, why).await;
        }
        let line = jsonrpc::request(&id, method, &params);
        self.carries.borrow_mut().push(Rc::new(Carry {
            method: method.into(),
            params: RefCell::new(params),
            host_id: RefCell::new(id.clone()),
            stage: RefCell::new(Stage::Sent(id)),
            rounds: Cell::new(0),
            round_bytes: Cell::new(0),
            locks: RefCell::default(),
        }));
        send(&self.peers.server, line).await
    }

    /// The host has shown its dialog, and repeats the call with the user's answer.
    async fn resume(&'static self, id: Id, state: &Id, params: &RawValue) -> Fate {
        let Some(carry) = self.by_host_id(state) else {
            let stale = "that requestState is unknown, used or expired; repeat the call without it";
            let line = RpcError::new(-32602, stale).line(&id);
            return self.peers.answer(&id, line).await;
        };
        carry.host_id.replace(id);
        // The host listens for progress under the new request's token.
        let progress = ["_meta", "progressToken"];
        let token = member(params, &progress).map_or("", RawValue::get);
        let updated = with_member(Some(&carry.params.borrow()), &progress, token);
        if let Some(updated) = updated {
            carry.params.replace(updated);
        }
        if let Stage::Asking(question, round) = carry.stage.replace(Stage::Working) {
            // A stale answer settles nothing, and the request is then simply asked about again.
            let responses = member(params, &["inputResponses"]);
            let _ = dialog::take_retry(self.session, &question.token, responses).await;
            tokio::task::spawn_local(self.work(carry, round));
        }
        Fate::Handled
    }

    /// Takes one of the server's responses.
    pub async fn take_response(
        &'static self,
        id: &Id,
        outcome: Result<&RawValue, &RawValue>,
    ) -> Fate {
        let Some(carry) = self.by_server_id(id) else {
            // A second response to a call that has moved on is not the host's business.
            if id.is_own() || self.by_host_id(id).is_some() {
                return Fate::Handled;
            }
            return Fate::Forward;
        };
        let host_id = carry.host_id();
        match outcome.map_or(Ok(None), |result| self.next_round(&carry, result)) {
            Err(why) => self.fail(&host_id, why).await,
            Ok(Some(round)) => {
                carry.stage.replace(Stage::Working);
                tokio::task::spawn_local(self.work(carry, round));
                Fate::Handled
            }
            Ok(None) => {
                self.end(&carry).await;
                if *id == host_id {
                    return Fate::Forward;
                }
                let line = jsonrpc::response(&host_id, outcome);
                self.peers.answer(&host_id, line).await
            }
        }
    }

    /// The requests in `result`, counted against the limits.
    fn next_round(&self, carry: &Carry, result: &RawValue) -> Result<Option<Round>, String> {
        carry.round_bytes.set(0);
        let Some(round) = Round::read(result)? else {
            return Ok(None);
        };
        if carry.rounds.get() == MAX_ROUNDS {
            return Err(format!(
                "the server asked for files {MAX_ROUNDS} times in one call, and was stopped"
            ));
        }
        if !self.has_room_for(result.get().len()) {
            return Err("the server has too many file requests waiting".into());
        }
        carry.rounds.update(|rounds| rounds + 1);
        carry.round_bytes.set(result.get().len());
        Ok(Some(round))
    }

    async fn work(&'static self, carry: Rc<Carry>, mut round: Round) {
        let capabilities =
            Capabilities::read(member(&carry.params.borrow(), &["_meta", CAPABILITIES_KEY]));
        let has_dialog = capabilities.dialog && !self.session.policy.settings.terminal_only;
        let is_over = || matches!(*carry.stage.borrow(), Stage::Over);
        while let Some((key, request)) = round.waiting.pop_front().filter(|_| !is_over()) {
            let carried = self.answer(&carry, &round, &request, has_dialog).await;
            carry.locks.borrow_mut().extend(carried.lock_id());
            if let Some(id) = carried.pending_id().filter(|_| has_dialog && !is_over())
                && let Some(question) = self.session.prompts.by_id(&id)
                && question.allows_dialog()
            {
                round.waiting.push_front((key, request));
                return self.ask_host(carry, question, round).await;
            }
            carry.round_bytes.update(|bytes| bytes + carried.bytes());
            round.answered.push((key, carried));
        }
        let id = Id::own();
        self.peers.server.room().await;
        if is_over() {
            return self.end(&carry).await;
        }
        let Some(line) = carry.repeat(&id, &round) else {
            self.fail(&carry.host_id(), "the call could not be repeated")
                .await;
            return;
        };
        carry.stage.replace(Stage::Sent(id.clone()));
        let recall = move || round.has_withdrawn().then(|| carry.repeat(&id, &round))?;
        let server = &self.peers.server;
        server.send_recallable(line, Some(Box::new(recall)));
    }

    async fn answer(
        &self,
        carry: &Carry,
        round: &Round,
        request: &RawValue,
        has_dialog: bool,
    ) -> Carried {
        let refused = |error: Error| Carried::failed(RpcError::from(error));
        let method = text_param(Some(request), &["method"]).unwrap_or_default();
        if method == "files/watch" {
            return refused(Code::InvalidParams.because(
                "watch events have no carrier in the 2026 protocol; poll files/stat, or use the \
                 earlier era",
            ));
        }
        let too_much = || {
            let why = "the responses of one round must fit in 10 MiB; ask for less at a time";
            refused(Code::Quota.because(why))
        };
        if !self.has_room_for(carry.params_bytes()) {
            return too_much();
        }
        let params = member(request, &["params"]);
        let carried = Carried::answer(&self.files, &method, params, !has_dialog).await;
        let is_read = matches!(&*method, "files/read" | "files/list");
        if is_read && round.answered_bytes() + carried.bytes() + carry.params_bytes() > REPLY_BYTES
        {
            carry.locks.borrow_mut().extend(carried.lock_id());
            return too_much();
        }
        carried
    }

    /// Sets the call aside while the host shows its dialog. The host may never come back.
    async fn ask_host(&'static self, carry: Rc<Carry>, question: Rc<Question>, round: Round) {
        // Several calls may wait for one question, so the state names the call and not the
        // question.
        let state = Id::own();
        let host_id = carry.host_id.replace(state.clone());
        let line = dialog::input_required(&host_id, &question);
        let line = serde_json::from_slice(&line).ok();
        let line = with_member(line, &["result", "requestState"], state.json());
        self.peers.close_request(&host_id);
        carry.stage.replace(Stage::Asking(question, round));
        drop(carry);
        if let Some(line) = line {
            send(&self.peers.host, format!("{line}\n").into_bytes()).await;
        }
        tokio::time::sleep(self.session.policy.limits.request_life).await;
        self.abandon(&state).await;
    }

    async fn end(&self, carry: &Rc<Carry>) {
        carry.stage.replace(Stage::Over);
        self.carries
            .borrow_mut()
            .retain(|other| !Rc::ptr_eq(other, carry));
        let locks = carry.locks.take();
        let all_locks = &self.session.locks;
        all_locks.release(|lock| locks.contains(&lock.id)).await;
    }

    async fn abandon(&self, host_id: &Id) {
        if let Some(carry) = self.by_host_id(host_id) {
            self.end(&carry).await;
        }
    }

    /// The server knows a repeated call by an id that the host does not.
    pub async fn cancel(&self, host_id: &Id) -> Fate {
        let Some(carry) = self.by_host_id(host_id) else {
            return Fate::Forward;
        };
        let stage = carry.stage.replace(Stage::Over);
        self.end(&carry).await;
        match stage {
            Stage::Sent(id) if id == *host_id => Fate::Forward,
            Stage::Sent(id) => {
                let params = format!("{{\"requestId\":{}}}", id.json());
                let line = jsonrpc::notification("notifications/cancelled", &params);
                send(&self.peers.server, line).await
            }
            Stage::Working | Stage::Asking(..) | Stage::Over => Fate::Handled,
        }
    }
}
