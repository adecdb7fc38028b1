//! The hosts that are granted now, and those that the user has taken away.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;

use crate::audit::writer::{AuditLog, LogEntry};
use crate::config::Policy;
use crate::coordinator::grants::GrantInfo;
use crate::policy::hosts::{Endpoint, HostName, HostPattern};
use crate::state::carried::{Carried, HostTerm};
use crate::util::timestamp;
use crate::wire::net::Permit;

/// So that a permit fits in a packet.
const MAX_ADDRESSES: usize = 512;

/// Who makes a connection. Each may use the grants of those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Caller {
    Command,
    /// The wrapped host's tree.
    Host,
    /// The relay, which calls that host's model with the user's key.
    Service,
}

pub struct HostGrant {
    pub id: String,
    pub pattern: HostPattern,
    /// The first that may use it.
    caller: Caller,
    pub expires: Cell<Option<Timestamp>>,
    /// The turn at which it was last given.
    given: Cell<u64>,
}

struct Revocation {
    pattern: HostPattern,
    turn: u64,
}

/// Why a connection has no grant.
pub enum Lack {
    /// No answer could open it, for this reason.
    Forbidden(String),
    Revoked,
    /// A known host tries it routinely, and does without.
    Routine,
    Unknown,
}

pub struct HostGrants {
    session_id: &'static str,
    policy: &'static Policy,
    audit: &'static AuditLog,
    carried: &'static Carried,
    live: RefCell<Vec<Rc<HostGrant>>>,
    revoked: RefCell<Vec<Revocation>>,
    /// Orders grants and revocations.
    last_turn: Cell<u64>,
}

fn any_covers(patterns: &[HostPattern], endpoint: &Endpoint) -> bool {
    patterns.iter().any(|pattern| pattern.covers(endpoint))
}

/// What the user is told of a new grant.
impl fmt::Display for HostGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "granted {}: connect to {}", self.id, self.pattern)?;
        match self.expires.get() {
            Some(time) => write!(f, " until {}", timestamp(time)),
            None => Ok(()),
        }
    }
}

impl HostGrant {
    fn operation(&self) -> &'static str {
        match self.caller {
            Caller::Command => "connect",
            Caller::Host => "login",
            Caller::Service => "model",
        }
    }

    pub fn info(&self) -> GrantInfo {
        GrantInfo {
            id: self.id.clone(),
            path: String::new(),
            host: Some(self.pattern.to_string()),
            operations: vec![self.operation().into()],
            expires_at: self.expires.get().map(timestamp),
        }
    }
}

impl Revocation {
    /// The user's later word counts, but a wildcard does not give back a single name.
    fn overrules(&self, grant: &HostGrant) -> bool {
        self.turn > grant.given.get() || grant.pattern.is_wildcard && !self.pattern.is_wildcard
    }
}

impl HostGrants {
    pub fn new(
        session_id: &'static str,
        policy: &'static Policy,
        audit: &'static AuditLog,
        carried: &'static Carried,
    ) -> HostGrants {
        HostGrants {
            session_id,
            policy,
            audit,
            carried,
            live: RefCell::default(),
            revoked: RefCell::default(),
            last_turn: Cell::new(0),
        }
    }

    pub fn all(&self) -> Vec<Rc<HostGrant>> {
        self.live.borrow().clone()
    }

    pub fn by_id(&self, id: &str) -> Option<Rc<HostGrant>> {
        self.live.borrow().iter().find(|it| it.id == id).cloned()
    }

    /// The one check of every connection.
    pub fn decide(
        &self,
        endpoint: &Endpoint,
        caller: Caller,
    ) -> Result<(Rc<HostGrant>, Permit), Lack> {
        let rules = &self.policy.hosts;
        let grant = self.serving(endpoint, caller)?;
        let is_users_own = any_covers(&rules.may_be_private, endpoint)
            || caller == Caller::Service && any_covers(&rules.services, endpoint);
        let mut permit = Permit {
            may_be_private: is_users_own,
            denied: self.policy.hosts.denied_addresses(endpoint.port),
            ..Permit::default()
        };
        let live = self.live.borrow();
        for address in live.iter().flat_map(|it| it.pattern.host.addresses()) {
            let there = Endpoint {
                host: HostName::Address(address),
                port: endpoint.port,
            };
            if permit.addresses.len() < MAX_ADDRESSES && self.serving(&there, caller).is_ok() {
                permit.addresses.push(address);
            }
        }
        Ok((grant, permit))
    }

    fn serving(&self, endpoint: &Endpoint, caller: Caller) -> Result<Rc<HostGrant>, Lack> {
        let rules = &self.policy.hosts;
        if let Some(why) = rules.forbids(endpoint) {
            return Err(Lack::Forbidden(why));
        }
        let revoked = self.revoked.borrow();
        let revocations = Vec::from_iter(revoked.iter().filter(|it| it.pattern.covers(endpoint)));
        for grant in self.live.borrow().iter() {
            if grant.pattern.covers(endpoint)
                && caller >= grant.caller
                && !revocations.iter().any(|it| it.overrules(grant))
            {
                return Ok(Rc::clone(grant));
            }
        }
        let is_known =
            any_covers(&rules.services, endpoint) || any_covers(&rules.unasked, endpoint);
        if !revocations.is_empty() {
            Err(Lack::Revoked)
        } else if caller == Caller::Host && is_known {
            Err(Lack::Routine)
        } else {
            Err(Lack::Unknown)
        }
    }

    /// Those of the user's own services that are granted.
    pub fn local_ports(&self) -> Vec<u16> {
        let mut ports = Vec::new();
        for grant in self
            .live
            .borrow()
            .iter()
            .filter(|it| it.caller == Caller::Command)
        {
            ports.extend(grant.pattern.local_ports());
        }
        ports
    }

    /// Grants what the policy pre-approves, less what a gateway's user has lost in earlier sessions.
    pub fn grant_policy(&self) {
        let rules = &self.policy.hosts;
        let mut revoked = Vec::new();
        for (pattern, term) in &self.carried.hosts {
            revoked.extend(matches!(term, HostTerm::Revoked).then_some(pattern));
        }
        let services = rules.services.iter().map(|it| (it, Caller::Service));
        let logins = rules.logins.iter().map(|it| (it, Caller::Host));
        let approved = rules.approved.iter().map(|it| (it, Caller::Command));
        for (pattern, caller) in services.chain(logins).chain(approved) {
            let carried_end = match self.carried.hosts.get(pattern) {
                Some(HostTerm::Until(time)) => Some(*time),
                _ => None,
            };
            let expires = self.expiry(None).into_iter().chain(carried_end).min();
            let is_lost = revoked.iter().any(|it| it.contains(pattern))
                || expires.is_some_and(|time| time <= Timestamp::now());
            if is_lost || self.find(pattern, caller).is_some() {
                continue;
            }
            self.note_grant(&self.add(pattern, caller, expires), "policy");
            if expires != carried_end {
                self.carried.note_host(pattern, HostTerm::of(expires));
            }
        }
        revoked.into_iter().for_each(|it| self.keep_closed(it));
    }

    /// On the user's word. A grant that is there already is prolonged, and never shortened.
    pub fn grant(&self, pattern: &HostPattern, lifetime: Option<Duration>) -> Rc<HostGrant> {
        let expires = self.expiry(lifetime);
        let known = self.find(pattern, Caller::Command);
        let grant = known.unwrap_or_else(|| self.add(pattern, Caller::Command, expires));
        let later = grant.expires.get().zip(expires);
        grant.expires.set(later.map(|(old, new)| old.max(new)));
        grant.given.set(self.last_turn.get());
        self.revoked
            .borrow_mut()
            .retain(|it| it.pattern != *pattern);
        self.carried
            .note_host(pattern, HostTerm::of(grant.expires.get()));
        self.note_grant(&grant, "user");
        grant
    }

    /// Ends every grant within `pattern`, which stays closed even inside a wider grant.
    pub fn revoke(&self, pattern: &HostPattern) -> Vec<Rc<HostGrant>> {
        self.keep_closed(pattern);
        self.carried.note_host(pattern, HostTerm::Revoked);
        self.end(|grant| pattern.contains(&grant.pattern), "revoked")
    }

    pub fn end(&self, chosen: impl Fn(&HostGrant) -> bool, reason: &str) -> Vec<Rc<HostGrant>> {
        let ended = Vec::from_iter(self.live.borrow_mut().extract_if(.., |it| chosen(it)));
        for grant in &ended {
            self.audit.note(&LogEntry {
                id: Some(&grant.id),
                host: Some(&grant.pattern.to_string()),
                ..LogEntry::of("revoke", reason)
            });
        }
        ended
    }

    fn next_turn(&self) -> u64 {
        self.last_turn.replace(self.last_turn.get() + 1) + 1
    }

    fn keep_closed(&self, pattern: &HostPattern) {
        let (pattern, turn) = (pattern.clone(), self.next_turn());
        self.revoked.borrow_mut().push(Revocation { pattern, turn });
    }

    fn expiry(&self, chosen: Option<Duration>) -> Option<Timestamp> {
        let lifetime = chosen.into_iter().chain(self.policy.settings.lifetime);
        let end = Timestamp::now().saturating_add(lifetime.min()?);
        Some(end.unwrap_or(Timestamp::MAX))
    }

    fn find(&self, pattern: &HostPattern, caller: Caller) -> Option<Rc<HostGrant>> {
        let is_same = |it: &&Rc<HostGrant>| it.pattern == *pattern && it.caller == caller;
        self.live.borrow().iter().find(is_same).cloned()
    }

    fn add(
        &self,
        pattern: &HostPattern,
        caller: Caller,
        expires: Option<Timestamp>,
    ) -> Rc<HostGrant> {
        let turn = self.next_turn();
        let grant = Rc::new(HostGrant {
            id: format!("{}-n{turn}", self.session_id),
            pattern: pattern.clone(),
            caller,
            expires: Cell::new(expires),
            given: Cell::new(turn),
        });
        self.live.borrow_mut().push(Rc::clone(&grant));
        grant
    }

    fn note_grant(&self, grant: &HostGrant, by: &str) {
        let detail = grant.info().expires_at.map(|time| format!("until {time}"));
        self.audit.note(&LogEntry {
            id: Some(&grant.id),
            host: Some(&grant.pattern.to_string()),
            operations: Some(vec![grant.operation()]),
            by: Some(by),
            detail: detail.as_deref(),
            ..LogEntry::of("grant", "")
        });
    }
}
