//! The session's table of grants.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use jiff::Timestamp;

use super::{Checked, Grant};
use crate::coordinator::{Code, Error};
use crate::policy::{AbsPath, Aliases, Ops, Policy};

/// Revoked and approved paths are remembered for the session, and a peer can add to them.
const MAX_REMEMBERED: usize = 4096;

pub struct Grants {
    pub(super) policy: &'static Policy,
    pub(super) live: RefCell<Vec<Rc<Grant>>>,
    /// Paths that stay denied, even inside a wider grant, with the reason.
    pub(super) revoked: RefCell<Vec<(AbsPath, &'static str)>>,
    /// Paths that the user gave back after a revocation, with the operations. A wider grant regains no others.
    pub(super) given_back: RefCell<BTreeMap<AbsPath, Ops>>,
    /// Every path approved so far, and whether it is a folder. Revoked ones stay, so that a relative path
    /// never comes to mean something else.
    pub(super) approved: RefCell<Vec<(AbsPath, bool)>>,
    pub(super) aliases: RefCell<Aliases>,
    pub(super) revocations: Cell<u64>,
    /// When the time of each of the policy's paths ends, once something beneath it has been granted.
    pub(super) deadlines: RefCell<BTreeMap<usize, Timestamp>>,
    last_number: Cell<u64>,
}

impl Grants {
    pub fn new(policy: &'static Policy) -> Grants {
        Grants {
            policy,
            live: RefCell::default(),
            revoked: RefCell::default(),
            given_back: RefCell::default(),
            approved: RefCell::default(),
            aliases: RefCell::new(policy.aliases.clone()),
            revocations: Cell::new(0),
            deadlines: RefCell::default(),
            last_number: Cell::new(0),
        }
    }

    pub fn all(&self) -> Vec<Rc<Grant>> {
        self.live.borrow().clone()
    }

    pub fn by_id(&self, id: &str) -> Option<Rc<Grant>> {
        self.live
            .borrow()
            .iter()
            .find(|grant| grant.id == id)
            .cloned()
    }

    pub(super) fn next_number(&self) -> u64 {
        self.last_number.replace(self.last_number.get() + 1) + 1
    }

    pub(super) fn remember_approved(&self, path: &AbsPath, is_folder: bool) {
        let mut approved = self.approved.borrow_mut();
        if approved.len() < MAX_REMEMBERED && !approved.iter().any(|(known, _)| known == path) {
            approved.push((path.clone(), is_folder));
        }
    }

    /// A count that moves with every revocation.
    pub fn revocations(&self) -> u64 {
        self.revocations.get()
    }

    /// A path revoked inside a wider grant has no worker of its own to kill. So work that was under way
    /// on it, or on a folder above it, is thrown away.
    pub fn revoked_since(&self, revocations: u64, at: &Checked) -> Option<Error> {
        let revoked = self.revoked.borrow();
        let mut recent = revoked
            .iter()
            .rev()
            .take((self.revocations.get() - revocations) as usize);
        let (path, reason) = recent
            .find(|(path, _)| path.covers_loosely(at.path()) || at.path().covers_loosely(path))?;
        Some(Code::Denied.because(format!(
            "access to {path} was {reason} while this request ran"
        )))
    }

    pub fn is_revoked(&self, path: &AbsPath) -> bool {
        self.revocation_of(path).is_some()
    }

    /// Notes that the user has granted `ops` on `path`, which lifts a revocation that far.
    pub(super) fn give_back(&self, path: &AbsPath, ops: Ops) {
        let was_revoked = self
            .revoked
            .borrow_mut()
            .extract_if(.., |(revoked, _)| revoked == path)
            .count()
            > 0;
        let mut given_back = self.given_back.borrow_mut();
        let so_far = given_back.remove(path).or(was_revoked.then_some(Ops::NONE));
        if let Some(ops) = so_far
            .map(|so_far| so_far.with(ops))
            .filter(|ops| *ops != Ops::ALL)
        {
            given_back.insert(path.clone(), ops);
        }
    }

    /// What a peer may have on `path` without asking, after all that the user has taken away.
    pub(super) fn preapproved(&self, path: &AbsPath) -> Ops {
        if self.is_revoked(path) || self.has_expired(path) {
            return Ops::NONE;
        }
        let approved_at = |path| self.policy.approved_at(path);
        let given_back = self.given_back.borrow();
        let in_part = given_back
            .iter()
            .filter(|(top, ops)| top.covers_loosely(path) && !ops.has(approved_at(top)));
        in_part.fold(approved_at(path), |all, (_, ops)| all.within(*ops))
    }

    /// Why `path` is denied for the session, if it is.
    pub(super) fn revocation_of(&self, path: &AbsPath) -> Option<(AbsPath, &'static str)> {
        self.revoked
            .borrow()
            .iter()
            .find(|(revoked, _)| revoked.covers_loosely(path))
            .cloned()
    }
}
