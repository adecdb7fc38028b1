//! One user's share of the listener. Each has their own bounds, so that nobody can crowd out
//! another.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use rustix::net::RecvFlags;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use super::backend::Backend;
use super::request::Greeting;
use super::response::{Refusal, ReplyBudget};

use crate::gateway::BODY_BYTES;
use crate::gateway::messages::{FromMonitor, ToMonitor};
use crate::gateway::users_file::hash_token;
use crate::wire::packet;

const MAX_CONNECTIONS: usize = 128;
const MAX_SESSION_IDS: usize = 256;
/// For the requests in flight, and as much again for the replies not yet sent.
const BUDGET_BYTES: usize = 2 * BODY_BYTES;

/// One user's limits, session ids and connection to their session.
pub struct Account {
    /// A new token gets a new account, so that the old one's holder keeps no connection or session
    /// id of it.
    token_hash: String,
    connections: Arc<Semaphore>,
    request_bytes: Arc<Semaphore>,
    pub replies: ReplyBudget,
    /// A batch collects its replies, so one runs at a time.
    pub batching: Mutex<()>,
    /// The handshake era's session ids, last used last, and how each began.
    session_ids: RefCell<VecDeque<(String, Greeting)>>,
    pub backend: RefCell<Option<Rc<Backend>>>,
}

fn unknown_token() -> Refusal {
    let why = "this token belongs to no user; ask the gateway's operator for one";
    Refusal::new(StatusCode::UNAUTHORIZED, why)
}

fn no_users() -> Refusal {
    let why = "the gateway's users file has a mistake, so nobody is let in and nothing was run; \
               the gateway's operator can see the mistake in its log";
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why)
}

fn unavailable() -> Refusal {
    let why = "your session could not be started, so nothing was run. The usual cause is that \
               your first folder has been moved or removed; the gateway's operator can see why \
               in its log";
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why)
}

impl Account {
    fn new(token_hash: String) -> Account {
        let semaphore = |count| Arc::new(Semaphore::new(count));
        Account {
            token_hash,
            connections: semaphore(MAX_CONNECTIONS),
            request_bytes: semaphore(BUDGET_BYTES),
            replies: ReplyBudget(semaphore(BUDGET_BYTES)),
            batching: Mutex::default(),
            session_ids: RefCell::default(),
            backend: RefCell::default(),
        }
    }

    /// Counts one connection against this user, until the permit is dropped.
    pub fn count_connection(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let why =
            format!("you have {MAX_CONNECTIONS} connections open; close some, or use them again");
        let permit = Arc::clone(&self.connections).try_acquire_owned();
        permit.map_err(|_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, why))
    }

    pub fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
        let why = "your requests in flight are too large together; wait for one to finish";
        let permit = Arc::clone(&self.request_bytes).try_acquire_many_owned(bytes as u32);
        permit.map_err(|_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, why))
    }

    pub fn open_session(&self, greeting: Greeting) -> String {
        let id = crate::util::random_uuid().simple().to_string();
        let mut ids = self.session_ids.borrow_mut();
        if ids.len() >= MAX_SESSION_IDS {
            ids.pop_front();
        }
        ids.push_back((id.clone(), greeting));
        id
    }

    /// Another user's id is not in this list, and so gets the same answer as one that never
    /// existed.
    pub fn close_session(&self, id: &str) -> Result<(String, Greeting), Refusal> {
        let mut ids = self.session_ids.borrow_mut();
        let index = ids.iter().position(|(known, _)| known == id);
        let found = index.and_then(|index| ids.remove(index));
        let why = "you have no such session; send initialize again";
        found.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, why))
    }

    pub fn use_session(&self, id: &str) -> Result<Greeting, Refusal> {
        let session = self.close_session(id)?;
        let greeting = session.1.clone();
        self.session_ids.borrow_mut().push_back(session);
        Ok(greeting)
    }
}

/// Every user's account, and the socket to the monitor, which alone knows whose a token is.
pub struct Accounts {
    monitor: OwnedFd,
    idle_time: Duration,
    by_name: RefCell<BTreeMap<String, Rc<Account>>>,
    last_complaint: Cell<Option<Instant>>,
}

impl Accounts {
    pub fn new(monitor: OwnedFd, idle_time: Duration) -> Accounts {
        Accounts {
            monitor,
            idle_time,
            by_name: RefCell::default(),
            last_complaint: Cell::default(),
        }
    }

    /// Blocks: the monitor answers within microseconds, and nobody can be served without it.
    fn ask(&self, request: &ToMonitor) -> Result<(FromMonitor, Vec<OwnedFd>), Refusal> {
        let answer = packet::send(&self.monitor, request, &[])
            .and_then(|()| packet::receive(&self.monitor, RecvFlags::empty()));
        let why = "the gateway is shutting down";
        answer.map_err(|_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why))
    }

    /// The monitor is asked each time, so a removed user's next request is refused.
    pub fn identify(&self, token: &str, peer: IpAddr) -> Result<Rc<Account>, Refusal> {
        let name = match self.ask(&ToMonitor::Identify(token.into()))?.0 {
            FromMonitor::User(name) => name,
            FromMonitor::NoUsers => return Err(no_users()),
            _ => {
                self.report_unknown_token(peer);
                return Err(unknown_token());
            }
        };
        let token_hash = hash_token(token);
        let mut by_name = self.by_name.borrow_mut();
        let account = match by_name.get(&name) {
            Some(known) if known.token_hash == token_hash => Rc::clone(known),
            _ => Rc::new(Account::new(token_hash)),
        };
        by_name.insert(name, Rc::clone(&account));
        Ok(account)
    }

    /// At most once a second, or anyone could fill the log.
    fn report_unknown_token(&self, peer: IpAddr) {
        let last = self.last_complaint.get();
        if last.is_none_or(|at| at.elapsed() >= Duration::from_secs(1)) {
            self.last_complaint.set(Some(Instant::now()));
            tracing::warn!("refused an unknown token from {peer}");
        }
    }

    /// The user's session, started if there is none or their entry has changed.
    pub fn connect(&self, token: &str, account: &Account) -> Result<Rc<Backend>, Refusal> {
        let held = account.backend.borrow().clone();
        let held = held.filter(|backend| backend.is_open());
        let number = held.as_ref().map(|backend| backend.number);
        match self.ask(&ToMonitor::Connect(token.into(), number))? {
            (FromMonitor::Unchanged, _) => held.ok_or_else(unavailable),
            (FromMonitor::Started(number), mut sockets) => {
                let socket = sockets.pop().ok_or_else(unavailable)?;
                let budget = account.replies.clone();
                let backend = Backend::start(number, socket, budget, self.idle_time)
                    .map_err(|_| unavailable())?;
                account.backend.replace(Some(Rc::clone(&backend)));
                Ok(backend)
            }
            (FromMonitor::NoUsers, _) => Err(no_users()),
            (FromMonitor::Stranger, _) => Err(unknown_token()),
            (FromMonitor::User(_) | FromMonitor::CannotStart, _) => Err(unavailable()),
        }
    }
}
