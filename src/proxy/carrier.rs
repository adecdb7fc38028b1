//! `files/*` in the 2026 era, where a server may send no request.
//!
//! The server ends a call with `input_required` and its requests in `_meta`. The proxy answers them
//! and repeats the call under a new id, as often as it takes. The host sees only the final result,
//! and any dialog.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use serde_json::value::RawValue;

use super::capability;
use super::peers::{Fate, Peers, Side};
use super::round::Round;
use crate::config::limits::REPLY_BYTES;
use crate::coordinator::prompts::Question;
use crate::coordinator::{Code, Error, Session};
use crate::mcp::dialog::{self, Capabilities};
use crate::mcp::era::CAPABILITIES_KEY;
use crate::mcp::files::{Carried, Files};
use crate::mcp::jsonrpc::{self, Id, RpcError, member, with_member};

/// Enough to move a gigabyte in chunks.
const MAX_ROUNDS: usize = 1000;
const MAX_CARRIES: usize = 256;
/// For the calls that are kept in order to be repeated, and the requests that wait in them.
const MAX_BYTES: usize = 64 << 20;

/// The host's calls that may have to be repeated.
pub(super) struct Carrier {
    session: &'static Session,
    files: Rc<Files>,
    peers: &'static Peers,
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
    pub fn new(session: &'static Session, files: Rc<Files>, peers: &'static Peers) -> Carrier {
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
        self.peers.close_request(id);
        let line = RpcError::new(-32603, why).line(id);
        self.peers.send(Side::Host, line).await
    }

    fn find(&self, wanted: impl Fn(&Carry) -> bool) -> Option<Rc<Carry>> {
        self.carries
            .borrow()
            .iter()
            .find(|carry| wanted(carry))
            .cloned()
    }

    fn by_host_id(&self, id: &Id) -> Option<Rc<Carry>> {
        self.find(|carry| *carry.host_id.borrow() == *id)
    }

    fn by_server_id(&self, id: &Id) -> Option<Rc<Carry>> {
        self.find(|carry| matches!(&*carry.stage.borrow(), Stage::Sent(sent) if sent == id))
    }

    /// The host's id for the call that the server has under `server_id`. `None` if that call has
    /// moved on.
    pub fn host_id_of(&self, server_id: &Id) -> Option<Id> {
        let carried = self.by_server_id(server_id).map(|carry| carry.host_id());
        carried.or_else(|| {
            self.by_host_id(server_id)
                .is_none()
                .then(|| server_id.clone())
        })
    }

    fn has_room_for(&self, bytes: usize) -> bool {
        let held: usize = self
            .carries
            .borrow()
            .iter()
            .map(|carry| carry.params_bytes() + carry.round_bytes.get())
            .sum();
        held + bytes <= MAX_BYTES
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
            return self
                .fail(&id, "too many calls are waiting for the server; try again")
                .await;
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
        self.peers.send(Side::Server, line).await
    }

    /// The host has shown its dialog, and repeats the call with the user's answer.
    async fn resume(&'static self, id: Id, state: &Id, params: &RawValue) -> Fate {
        let Some(carry) = self.by_host_id(state) else {
            self.peers.close_request(&id);
            let stale = "that requestState is unknown, used or expired; repeat the call without it";
            return self
                .peers
                .send(Side::Host, RpcError::new(-32602, stale).line(&id))
                .await;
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
            let _ = dialog::take_retry(
                self.session,
                &question.token,
                member(params, &["inputResponses"]),
            )
            .await;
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
            let is_stale = id.is_own() || self.by_host_id(id).is_some();
            return if is_stale {
                Fate::Handled
            } else {
                Fate::Forward
            };
        };
        let host_id = carry.host_id();
        let bytes = outcome.map_or(0, |result| result.get().len());
        carry.round_bytes.set(0);
        let round = match outcome {
            Ok(result) => Round::read(result),
            Err(_) => Ok(None),
        };
        match round {
            Err(why) => self.fail(&host_id, why).await,
            Ok(Some(_)) if carry.rounds.get() == MAX_ROUNDS => {
                let why = format!(
                    "the server asked for files {MAX_ROUNDS} times in one call, and was stopped"
                );
                self.fail(&host_id, why).await
            }
            Ok(Some(_)) if !self.has_room_for(bytes) => {
                self.fail(&host_id, "the server has too many file requests waiting")
                    .await
            }
            Ok(Some(round)) => {
                carry.rounds.update(|rounds| rounds + 1);
                carry.round_bytes.set(bytes);
                carry.stage.replace(Stage::Working);
                tokio::task::spawn_local(self.work(carry, round));
                Fate::Handled
            }
            Ok(None) => {
                self.end(&carry).await;
                if *id == host_id {
                    return Fate::Forward;
                }
                self.peers.close_request(&host_id);
                self.peers
                    .send(Side::Host, jsonrpc::response(&host_id, outcome))
                    .await
            }
        }
    }

    async fn work(&'static self, carry: Rc<Carry>, mut round: Round) {
        let capabilities =
            Capabilities::read(member(&carry.params.borrow(), &["_meta", CAPABILITIES_KEY]));
        let has_dialog = capabilities.dialog && !self.session.policy.settings.terminal_only;
        let is_over = || matches!(*carry.stage.borrow(), Stage::Over);
        while let Some((key, request)) = round.waiting.pop_front().filter(|_| !is_over()) {
            let carried = self.answer(&carry, &round, &request, has_dialog).await;
            carry.locks.borrow_mut().extend(carried.lock_id());
            let question = carried
                .pending_id()
                .and_then(|id| self.session.prompts.by_id(&id));
            if let Some(question) =
                question.filter(|question| has_dialog && question.allows_dialog() && !is_over())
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
        let recall = move || {
            let any_withdrawn = round
                .answered
                .iter()
                .any(|(_, carried)| carried.withdrawn().is_some());
            if any_withdrawn {
                carry.repeat(&id, &round)
            } else {
                None
            }
        };
        self.peers
            .server
            .send_recallable(line, Some(Box::new(recall)));
    }

    async fn answer(
        &self,
        carry: &Carry,
        round: &Round,
        request: &RawValue,
        has_dialog: bool,
    ) -> Carried {
        let refused = |error: Error| Carried::failed(RpcError::from(error));
        let method = member(request, &["method"])
            .and_then(|method| serde_json::from_str::<String>(method.get()).ok())
            .unwrap_or_default();
        if method == "files/watch" {
            return refused(Code::InvalidParams.because(
                "watch events have no carrier in the 2026 protocol; poll files/stat, or use the \
                 earlier era",
            ));
        }
        let so_far: usize = round
            .answered
            .iter()
            .map(|(_, carried)| carried.bytes())
            .sum();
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
        if is_read && so_far + carried.bytes() + carry.params_bytes() > REPLY_BYTES {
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
        let line = with_member(
            serde_json::from_slice(&line).ok(),
            &["result", "requestState"],
            state.json(),
        );
        self.peers.close_request(&host_id);
        carry.stage.replace(Stage::Asking(question, round));
        drop(carry);
        if let Some(line) = line {
            self.peers
                .send(Side::Host, format!("{line}\n").into_bytes())
                .await;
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
        self.session
            .locks
            .release(|lock| locks.contains(&lock.id))
            .await;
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
                self.peers.send(Side::Server, line).await
            }
            Stage::Working | Stage::Asking(..) | Stage::Over => Fate::Handled,
        }
    }
}
