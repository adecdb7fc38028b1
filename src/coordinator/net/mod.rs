//! Serves the relay: decides each connection, and closes those whose grant has ended.
//!
//! The relay handles hostile input, so what it sends is checked and bounded here.

mod connection;
mod grants;
mod log;
mod questions;
mod refusal;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use self::connection::{Connection, State};
use self::grants::{Caller, HostGrant, HostGrants, Lack};
use self::log::ConnectionLog;
use self::questions::HostQuestions;
use self::refusal::Refusal;
use super::grants::GrantInfo;
use super::ipc::{Relay, Supervisor};
use super::limiter::Limiter;
use super::prompts::{GrantOptions, Granted, MakeGrants, Prompts, Question, Verdict};
use super::trees::{TreeState, Trees};
use crate::audit::writer::{AuditLog, LogEntry};
use crate::config::Policy;
use crate::policy::hosts::{Endpoint, HostName, HostPattern};
use crate::state::carried::Carried;
use crate::util::escape::{Escaped, clipped};
use crate::wire::net::{ConnectionId, FromRelay, ToRelay};
use crate::wire::supervisor::{HOST, ToSupervisor};

/// Far more than the relay's own limit.
const MAX_CONNECTIONS: usize = 8192;
const MAX_NAME_BYTES: usize = 253;
const MAX_REASON_BYTES: usize = 500;
/// After this, the relay is killed.
const MAX_CLOSING_TIME: Duration = Duration::from_secs(5);
/// At the session's end, for what a tree sent just before it exited.
const LAST_BYTES_TIME: Duration = Duration::from_millis(200);

/// What the network needs of its session.
pub struct Parts {
    pub session_id: &'static str,
    pub has_host: bool,
    pub policy: &'static Policy,
    pub audit: &'static AuditLog,
    pub carried: &'static Carried,
    pub prompts: &'static Prompts,
    pub limiter: &'static Limiter,
    pub supervisor: Option<&'static Supervisor>,
}

pub struct Network {
    parts: Parts,
    /// The relay, and the trees that it serves. A session without commands has neither.
    served: OnceCell<(&'static Relay, &'static Trees)>,
    grants: HostGrants,
    questions: HostQuestions,
    /// Those of the policy's that have not been tried yet.
    unasked_once: RefCell<Vec<HostPattern>>,
    log: ConnectionLog,
    connections: RefCell<BTreeMap<ConnectionId, Rc<Connection>>>,
    /// The relay has gone, or is about to.
    is_over: Cell<bool>,
}

const GONE: &str = "the relay to the network has died; the user must restart the session";

/// A name is put in commands for the user to run, so it must be as we would have spelled it.
fn is_well_formed(endpoint: &Endpoint) -> bool {
    match &endpoint.host {
        HostName::Address(_) => true,
        HostName::Name(name) if name.len() > MAX_NAME_BYTES => false,
        HostName::Name(name) => HostName::parse(name).as_ref() == Ok(&endpoint.host),
    }
}

impl Network {
    pub fn new(parts: Parts) -> Network {
        Network {
            served: OnceCell::new(),
            grants: HostGrants::new(parts.session_id, parts.policy, parts.audit, parts.carried),
            questions: HostQuestions::new(parts.prompts, parts.has_host),
            unasked_once: RefCell::new(parts.policy.hosts.unasked_once.clone()),
            log: ConnectionLog::new(parts.audit),
            connections: RefCell::default(),
            is_over: Cell::new(false),
            parts,
        }
    }

    /// Grants what the policy pre-approves, and listens for the rest of the session.
    pub fn start(&'static self, relay: Relay, trees: &'static Trees) {
        let (relay, _) = *self.served.get_or_init(|| (Box::leak(relay.into()), trees));
        self.grants.grant_policy();
        for grant in self.grants.all() {
            tokio::task::spawn_local(self.expire(grant));
        }
        self.tell_supervisor();
        tokio::task::spawn_local(async move {
            relay.listen(|message| self.handle(message)).await;
            for connection in self.connections.take().values() {
                connection.ended.cancel();
            }
            if !self.is_over.replace(true) {
                tracing::warn!("{GONE}");
                self.parts.audit.note(&LogEntry {
                    detail: Some(GONE),
                    ..LogEntry::of("kill", "relay")
                });
            }
        });
    }

    /// Call it when the trees are dead. It logs their last bytes.
    pub async fn stop(&self) {
        let Some((relay, _)) = self.served.get() else {
            return;
        };
        self.is_over.set(true);
        let open = Vec::from_iter(self.connections.borrow().values().cloned());
        let ends = open.iter().map(|it| it.ended.cancelled());
        let _ = timeout(LAST_BYTES_TIME, join_all(ends)).await;
        self.close(open).await;
        relay.stop().await;
        self.log.flush();
    }

    pub fn grants(&self) -> Vec<GrantInfo> {
        self.grants.all().iter().map(|it| it.info()).collect()
    }

    /// `grantfs grant --net`.
    pub fn grant_unasked(
        &'static self,
        pattern: &HostPattern,
        lifetime: Option<Duration>,
    ) -> Result<String, String> {
        if self.served.get().is_none() {
            return Err("that session runs no commands; restart it with --commands".into());
        }
        if self.is_over.get() {
            return Err(GONE.into());
        }
        if let Some(why) = self.parts.policy.hosts.forbids_pattern(pattern) {
            return Err(format!("{pattern} cannot be granted: {why}"));
        }
        let grant = self.grant(pattern, lifetime);
        self.questions.withdraw(pattern);
        Ok(grant.to_string())
    }

    /// Returns once no further byte passes. `None` if `id` is no host's grant.
    pub async fn revoke(&'static self, id: &str) -> Option<String> {
        let ended = self.grants.revoke(&self.grants.by_id(id)?.pattern);
        self.close_ungranted().await;
        let lines = ended.iter();
        let lines = lines.map(|it| format!("revoked {} {}", it.id, it.pattern));
        Some(Vec::from_iter(lines).join("\n"))
    }

    /// What `tree` has been refused since the last call, and what it still waits for.
    pub fn take_advice(&'static self, tree: &TreeState) -> Vec<String> {
        let Some((relay, _)) = self.served.get() else {
            return Vec::new();
        };
        // The news of a command's end comes on another socket, and may overtake a refusal.
        relay.catch_up(|message| self.handle(message));
        for connection in self.connections.borrow().values() {
            if let State::Held(question) = &*connection.state.borrow()
                && connection.tree.number == tree.number
            {
                connection.advise(&Refusal::after(question, &connection.endpoint));
            }
        }
        let mut advice = Vec::from_iter(tree.refused_hosts.take().into_values());
        advice.extend(self.is_over.get().then(|| GONE.into()));
        advice
    }

    fn grant(&'static self, pattern: &HostPattern, lifetime: Option<Duration>) -> Rc<HostGrant> {
        let grant = self.grants.grant(pattern, lifetime);
        tokio::task::spawn_local(self.expire(Rc::clone(&grant)));
        self.tell_supervisor();
        grant
    }

    /// Goes by both clocks: one stops while the machine sleeps, and the other can be set back.
    async fn expire(&'static self, grant: Rc<HostGrant>) {
        let Some(expires) = grant.expires.get() else {
            return;
        };
        let left =
            || Duration::try_from(expires.duration_since(Timestamp::now())).unwrap_or_default();
        let deadline = Instant::now() + left();
        while grant.expires.get() == Some(expires) && self.grants.by_id(&grant.id).is_some() {
            let left = left().min(deadline - Instant::now());
            if left.is_zero() {
                self.grants.end(|it| it.id == grant.id, "expired");
                return self.close_ungranted().await;
            }
            tokio::time::sleep(left.min(Duration::from_secs(1))).await;
        }
    }

    fn tell_supervisor(&self) {
        if let Some(supervisor) = self.parts.supervisor {
            supervisor.send(&ToSupervisor::LocalPorts(self.grants.local_ports()));
        }
    }

    fn send(&self, message: &ToRelay) {
        if let Some((relay, _)) = self.served.get() {
            relay.send(message);
        }
    }

    async fn close_ungranted(&'static self) {
        self.tell_supervisor();
        let mut lost = Vec::new();
        for connection in self.connections.borrow().values() {
            let State::Open(addresses) = &*connection.state.borrow() else {
                continue;
            };
            let endpoint = &connection.endpoint;
            let refusal = match self.grants.decide(endpoint, connection.caller) {
                Ok((_, now)) if addresses.iter().all(|it| now.addresses.contains(it)) => continue,
                Ok(_) => Refusal::blocked("an address's grant has ended; try again".into()),
                Err(lack) => Refusal::of(lack, endpoint, self.parts.session_id),
            };
            connection.advise(&refusal);
            lost.push(Rc::clone(connection));
        }
        self.close(lost).await;
    }

    async fn close(&self, connections: Vec<Rc<Connection>>) {
        for connection in &connections {
            self.send(&ToRelay::Close(connection.id));
        }
        let ends = connections.iter().map(|it| it.ended.cancelled());
        if timeout(MAX_CLOSING_TIME, join_all(ends)).await.is_err()
            && let Some((relay, _)) = self.served.get()
        {
            relay.stop().await;
        }
    }

    fn handle(&'static self, message: FromRelay) {
        let Some((relay, trees)) = self.served.get() else {
            return;
        };
        match message {
            FromRelay::Ask {
                id,
                tree,
                endpoint,
                is_service,
            } => {
                let mut connections = self.connections.borrow_mut();
                if connections.len() >= MAX_CONNECTIONS || connections.contains_key(&id) {
                    return relay.kill();
                }
                let Some(tree) = trees.running(tree).filter(|_| is_well_formed(&endpoint)) else {
                    let why = "that is no host's name, or the command has ended";
                    return relay.send(&ToRelay::Answer(id, Err(why.into())));
                };
                let caller = match (tree.number, is_service) {
                    (HOST, true) => Caller::Service,
                    (HOST, false) => Caller::Host,
                    _ => Caller::Command,
                };
                let connection = Rc::new(Connection {
                    id,
                    tree,
                    endpoint,
                    caller,
                    state: RefCell::new(State::New),
                    ended: CancellationToken::new(),
                });
                connections.insert(id, Rc::clone(&connection));
                drop(connections);
                if is_service && caller == Caller::Command {
                    let why = "only the wrapped host may use the key".into();
                    return self.refuse(&connection, &Refusal::blocked(why));
                }
                self.answer(connection, None);
            }
            FromRelay::Ended {
                id,
                sent,
                received,
                refusal,
            } => self.end(id, (sent, received), refusal),
        }
    }

    /// `waited_for` is the question that has held the connection.
    fn answer(&'static self, connection: Rc<Connection>, waited_for: Option<&Question>) {
        let (tree, endpoint) = (&connection.tree, &connection.endpoint);
        // The model stays in reach, so that a suspended host can say what has happened.
        if let Err(suspended) = self.parts.limiter.check_not_suspended()
            && connection.caller != Caller::Service
        {
            return self.refuse(&connection, &Refusal::blocked(suspended.message));
        }
        let (grant, permit) = match self.grants.decide(endpoint, connection.caller) {
            Ok(granted) => granted,
            Err(Lack::Unknown) if self.take_unasked_once(&connection) => {
                return self.ask_or_refuse(connection, Lack::Routine, waited_for);
            }
            Err(lack) => return self.ask_or_refuse(connection, lack, waited_for),
        };
        if let Err(why) = self.log.connect(tree, endpoint, &grant.id) {
            return self.refuse(&connection, &Refusal::blocked(why));
        }
        connection
            .state
            .replace(State::Open(permit.addresses.clone()));
        self.send(&ToRelay::Answer(connection.id, Ok(permit)));
    }

    fn take_unasked_once(&self, connection: &Connection) -> bool {
        let mut left = self.unasked_once.borrow_mut();
        let mut taken = left.extract_if(.., |it| it.covers(&connection.endpoint));
        connection.caller == Caller::Host && taken.next().is_some()
    }

    fn ask_or_refuse(
        &'static self,
        connection: Rc<Connection>,
        lack: Lack,
        waited_for: Option<&Question>,
    ) {
        let (endpoint, waits) = (&connection.endpoint, self.parts.policy.hosts.waits);
        if let Some(question) = waited_for {
            return self.refuse(&connection, &Refusal::after(question, endpoint));
        }
        // A yes would open a tunnel, which is more than the service had.
        let may_ask = matches!(lack, Lack::Unknown) && connection.caller != Caller::Service;
        let asks = may_ask && (waits || self.parts.has_host);
        let Some(question) = asks.then(|| self.question_about(&connection)).flatten() else {
            let refusal = Refusal::of(lack, endpoint, self.parts.session_id);
            return self.refuse(&connection, &refusal);
        };
        if !waits || question.verdict() == Some(Verdict::Declined) {
            return self.refuse(&connection, &Refusal::after(&question, endpoint));
        }
        connection.state.replace(State::Held(Rc::clone(&question)));
        tokio::task::spawn_local(self.hold(connection, question));
    }

    fn question_about(&'static self, connection: &Connection) -> Option<Rc<Question>> {
        let host = HostPattern::of(&connection.endpoint);
        let wanted = host.clone();
        let grant: MakeGrants = Box::new(move |options: GrantOptions| {
            let grant = self.grant(&wanted, options.lifetime);
            Box::pin(std::future::ready(Granted {
                grants: vec![(grant.id.clone(), grant.to_string())],
                ..Granted::default()
            }))
        });
        self.questions.about(&host, &connection.tree, grant)
    }

    /// For `answer_wait`, and for as long as a dialog shows the question.
    async fn hold(&'static self, connection: Rc<Connection>, question: Rc<Question>) {
        let answer_wait = self.parts.policy.limits.answer_wait;
        let in_terminal = timeout(answer_wait, question.settled.wait());
        let waited = async { tokio::join!(in_terminal, question.wait(&connection.tree.prompt)) };
        connection.ended.run_until_cancelled(waited).await;
        if !connection.ended.is_cancelled() {
            self.answer(Rc::clone(&connection), Some(&question));
        }
    }

    fn refuse(&'static self, connection: &Connection, refusal: &Refusal) {
        self.connections.borrow_mut().remove(&connection.id);
        connection.ended.cancel();
        self.note(connection, refusal);
        let words = refusal.words(&connection.endpoint);
        self.send(&ToRelay::Answer(connection.id, Err(words)));
    }

    fn note(&'static self, connection: &Connection, refusal: &Refusal) {
        let Connection { tree, endpoint, .. } = connection;
        self.log
            .refuse(tree, endpoint, refusal.outcome, &refusal.why);
        connection.advise(refusal);
    }

    fn end(&'static self, id: ConnectionId, (sent, received): (u64, u64), why: Option<String>) {
        let Some(connection) = self.connections.borrow_mut().remove(&id) else {
            return;
        };
        connection.ended.cancel();
        let Connection { tree, endpoint, .. } = &*connection;
        if let State::Held(question) = &*connection.state.borrow() {
            return self.note(&connection, &Refusal::after(question, endpoint));
        }
        if why.is_none() || sent > 0 || received > 0 {
            self.log.count(tree, endpoint, sent, received);
        }
        if let Some(why) = why {
            let why = Escaped(clipped(&why, MAX_REASON_BYTES)).to_string();
            self.note(&connection, &Refusal::blocked(why));
        }
    }
}
