//! The session's grants and restrictions, and the questions that `decide` is asked about them.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::grant::{Checked, Grant};
use super::moves::{Move, Moves};
use super::peer::Peer;
use super::refusal;
use super::walks::Walks;
use crate::config::Policy;
use crate::coordinator::error::{Code, Error, Result};
use crate::coordinator::ipc::Worker;
use crate::links::other_names::{OtherName, OtherNames};
use crate::policy::{
    AbsPath, FileKind, Operation, Ops, Reason, RelPath, Restriction, RestrictionSet, Source, View,
    decide, is_outside_roots,
};
use crate::state::carried::Carried;
use crate::wire::command::GrantView;

const MAX_NAMED_GRANTS: usize = 8;

/// What a request wants to do at a path.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    pub operation: Operation,
    pub kind: FileKind,
}

impl Need {
    /// Any one of `ops` will do.
    pub const fn of(ops: Ops, kind: FileKind) -> Need {
        Need {
            operation: Operation::Use(ops),
            kind,
        }
    }

    pub const fn in_tree(ops: Ops, kind: FileKind) -> Need {
        Need {
            operation: Operation::UseInTree(ops),
            kind,
        }
    }
}

pub struct Grants {
    pub(super) policy: &'static Policy,
    pub(super) peer: &'static Peer,
    pub(super) live: RefCell<Vec<Rc<Grant>>>,
    /// The policy's first, then the user's in the order in which they were made.
    restrictions: RefCell<Vec<Restriction>>,
    revocations: Cell<usize>,
    linked: RefCell<RestrictionSet>,
    /// Why each of those is there.
    other_names: RefCell<BTreeMap<AbsPath, OtherName>>,
    /// The background walk takes them over when the first worker starts.
    pub(super) names_at_start: Cell<Option<OtherNames>>,
    pub walks: Walks,
    pub(super) moves: Moves,
    pub(super) carried: &'static Carried,
}

impl Grants {
    pub fn new(policy: &'static Policy, peer: &'static Peer, carried: &'static Carried) -> Grants {
        let restrictions = RefCell::new(policy.restrictions());
        let moves = Moves::default();
        for (restriction, id) in carried.closed.values() {
            restrictions.borrow_mut().push(restriction.clone());
            let found = moves.follow(&restriction.path);
            if found != *id {
                carried.note_closed(restriction, found);
            }
        }
        let grants = Grants {
            policy,
            peer,
            live: RefCell::default(),
            restrictions,
            revocations: Cell::new(0),
            other_names: RefCell::default(),
            names_at_start: Cell::new(None),
            walks: Walks::default(),
            linked: RefCell::default(),
            moves,
            carried,
        };
        let names = OtherNames::new(&policy.rules, policy.limits.other_names);
        grants.set_other_names(names.found());
        grants.names_at_start.set(Some(names));
        grants
    }

    /// Without the git folders that they bring.
    pub fn all(&self) -> Vec<Rc<Grant>> {
        let mut all = self.live.borrow().clone();
        all.retain(|grant| grant.brought_by.is_none());
        all
    }

    pub fn by_id(&self, id: &str) -> Option<Rc<Grant>> {
        self.all().into_iter().find(|grant| grant.id == id)
    }

    fn with_view<T>(&self, grant: &Grant, ask: impl FnOnce(View) -> T) -> T {
        let restrictions = &self.restrictions.borrow();
        ask(View {
            rules: &self.policy.rules,
            grant: Some(&grant.coverage),
            restrictions,
            many: &self.linked.borrow(),
        })
    }

    /// What `grant` allows on `path`, before the rules.
    pub(super) fn allowed(&self, grant: &Grant, path: &AbsPath) -> Ops {
        self.with_view(grant, |view| view.allowed(path))
    }

    /// Picks the grant to serve `path`. `preferred` is one whose worker must be used if it can.
    pub fn authorize(
        &self,
        path: AbsPath,
        need: Need,
        preferred: Option<&Rc<Grant>>,
    ) -> Result<Checked> {
        #[cfg(feature = "fault-injection")]
        if let Some(checked) = super::fault_injection::authorize(self.all(), &path, false) {
            return Ok(checked);
        }
        self.walks.note_use();
        self.follow_moves()?;
        check_other_names(self, &path, need)?;
        let live = self.live.borrow();
        let mut allowing = Vec::new();
        let is_undo_of_git = matches!(need.operation, Operation::UseInGit(_));
        for grant in live
            .iter()
            .filter(|it| is_undo_of_git || it.brought_by.is_none())
        {
            match self.with_view(grant, |view| decide(view, &path, need.kind, need.operation)) {
                Ok(ops) => allowing.push((grant, ops)),
                Err(Reason::NotGranted) => {}
                Err(reason) => return Err(Error::denied(&path, &reason)),
            }
        }
        // One worker should serve a file whatever the operation, so that it can keep its lock:
        // the grant that allows most here, with the least power beyond that, and then the widest.
        allowing.sort_by_key(|(grant, ops)| {
            let is_preferred = preferred.is_some_and(|preferred| Rc::ptr_eq(preferred, grant));
            (
                !is_preferred,
                Reverse(ops.count()),
                grant.ops().count(),
                grant.path().bytes().len(),
            )
        });
        if let Some((grant, ops)) = allowing.iter().find(|(grant, _)| grant.is_in_place()) {
            return Ok(Checked::new(path, grant, *ops));
        }
        Err(match allowing.first() {
            Some((grant, _)) => refusal::replaced(&grant.folder),
            None => not_granted(self, &path, need.operation.ops()),
        })
    }

    /// Checks one entry of a tree, for the worker that serves the tree's top.
    pub fn authorize_beneath(&self, top: &Checked, entry: &RelPath, need: Need) -> Result<Checked> {
        let at = self.authorize(top.path.join(entry), need, Some(&top.grant))?;
        if !Rc::ptr_eq(&at.grant, &top.grant) {
            let message = format!("{} belongs to another grant; take it by itself", at.path);
            return Err(Code::Denied.because(message));
        }
        Ok(at)
    }

    /// Asks only the rules: before there is a grant, or again once the path's kind is known.
    pub fn check_rules(&self, path: &AbsPath, need: Need) -> Result<()> {
        check_other_names(self, path, need)?;
        let view = View::of(&self.policy.rules);
        decide(view, path, need.kind, need.operation)
            .map_err(|reason| Error::denied(path, &reason))?;
        Ok(())
    }

    /// Replaces the other names of guarded files. Returns whether anything has changed.
    pub(super) fn set_other_names(&self, names: &BTreeMap<AbsPath, OtherName>) -> bool {
        if *self.other_names.borrow() == *names {
            return false;
        }
        let old = self.other_names.replace(names.clone());
        let mut linked = RestrictionSet::default();
        for (path, name) in names {
            linked.insert(restriction(path, name.ops(), Source::Linked));
        }
        self.linked.replace(linked);
        let paths = old.keys().chain(names.keys());
        let changed = BTreeSet::from_iter(paths.filter(|path| old.get(path) != names.get(path)));
        tell_gates(self, changed.iter().map(|path| (*path, Ops::ALL)));
        true
    }

    pub fn check_displace(&self, at: &Checked) -> Result<()> {
        let ask = |view: View| decide(view, &at.path, FileKind::Unknown, Operation::Displace);
        self.with_view(&at.grant, ask)
            .map(drop)
            .map_err(|reason| Error::denied(&at.path, &reason))
    }

    /// The same path, served by a grant whose worker can rename it to `to`.
    pub fn shared_grant(&self, from: &Checked, to: &Checked, ops: Ops) -> Option<Checked> {
        let covers_both = |grant: &&Rc<Grant>| {
            // Its gate knows nothing of what another grant allows.
            let is_inside = |end: &Checked| {
                let needed = end.ops.intersection(grant.ops());
                grant.path().strictly_covers(&end.path)
                    && self.allowed(grant, &end.path).contains(needed)
            };
            grant.is_folder()
                && grant.brought_by.is_none()
                && grant.ops().contains(ops)
                && is_inside(from)
                && is_inside(to)
                && grant.is_in_place()
        };
        let live = self.live.borrow();
        let grant = [&from.grant]
            .into_iter()
            .chain(live.iter())
            .find(covers_both)?;
        Some(Checked::new(from.path.clone(), grant, from.ops))
    }

    /// What a walk or a watch that needs `ops` must leave out, relative to the grant's folder.
    pub fn excluded(&self, grant: &Grant, ops: Ops) -> Vec<RelPath> {
        self.with_view(grant, |view| {
            let lacking = view
                .narrower()
                .filter(|(_, allowed)| !allowed.contains(ops));
            lacking
                .filter_map(|(path, _)| path.relative_to(&grant.folder))
                .collect()
        })
    }

    /// The second look at a name that a worker returned from beneath `start`.
    pub fn may_show(&self, start: &Checked, found: &RelPath, kind: FileKind, ops: Ops) -> bool {
        // One component down, the folders above were judged with `start`.
        let operation = if found.depth() <= 1 {
            Operation::Visit(ops)
        } else {
            Operation::Use(Ops::STAT)
        };
        let path = start.path.join(found);
        let decision = self.with_view(&start.grant, |view| decide(view, &path, kind, operation));
        decision.is_ok_and(|allowed| allowed.contains(ops))
    }

    /// A count that moves with every revocation.
    pub fn revocations(&self) -> usize {
        self.revocations.get()
    }

    /// The latest of the last `count` revocations whose path is `wanted`, with its reason.
    fn find_revoked(
        &self,
        count: usize,
        wanted: impl Fn(&AbsPath) -> bool,
    ) -> Option<(AbsPath, &'static str)> {
        let restrictions = self.restrictions.borrow();
        let latest_first = restrictions.iter().rev();
        let revoked = latest_first.filter_map(|each| match each.source {
            Source::Revoked(reason) => Some((&each.path, reason)),
            _ => None,
        });
        let (path, reason) = revoked.take(count).find(|(path, _)| wanted(path))?;
        Some((path.clone(), reason))
    }

    /// Why `path` is denied for the session, if it is.
    pub fn revocation_of(&self, path: &AbsPath) -> Option<(AbsPath, &'static str)> {
        self.find_revoked(usize::MAX, |revoked| revoked.covers_loosely(path))
    }

    /// A path revoked inside a wider grant has no worker of its own to kill. So work that was
    /// under way on it, or on a folder above it, is thrown away.
    pub fn check_not_revoked_since(&self, revocations: usize, at: &Checked) -> Result<()> {
        self.follow_moves()?;
        self.check_in_roots(&at.path)?;
        let overlaps =
            |path: &AbsPath| path.covers_loosely(&at.path) || at.path.covers_loosely(path);
        match self.find_revoked(self.revocations.get() - revocations, overlaps) {
            None => Ok(()),
            Some((path, reason)) => Err(Code::Denied.because(format!(
                "access to {path} was {reason} while this request ran"
            ))),
        }
    }

    pub fn check_still_granted(&self, at: &Checked) -> Result<()> {
        at.grant.check_live()?;
        self.follow_moves()?;
        self.check_in_roots(&at.path)?;
        let applies = |path: &AbsPath| {
            at.grant.path().strictly_covers_loosely(path) && path.covers_loosely(&at.path)
        };
        match self.find_revoked(usize::MAX, applies) {
            Some(_) => Err(not_granted(self, &at.path, at.ops)),
            None => Ok(()),
        }
    }

    /// Replaces the client's roots.
    pub(super) fn confine(&self, roots: &[AbsPath]) {
        let mut restrictions = self.restrictions.borrow_mut();
        restrictions
            .retain(|each| !matches!(each.source, Source::OutsideRoots | Source::ClientRoot));
        let outside = restriction(&AbsPath::root(), Ops::NONE, Source::OutsideRoots);
        restrictions.push(outside);
        for root in roots {
            restrictions.push(restriction(root, Ops::ALL, Source::ClientRoot));
        }
    }

    /// The grant's own path, or under `--confine-roots` the client's roots inside it.
    pub fn usable_paths(&self, grant: &Grant) -> Vec<AbsPath> {
        let restrictions = self.restrictions.borrow();
        if !is_outside_roots(&restrictions, grant.path()) {
            return vec![grant.path().clone()];
        }
        let roots = restrictions
            .iter()
            .filter(|each| each.source == Source::ClientRoot);
        roots
            .map(|root| root.path.clone())
            .filter(|root| !self.allowed(grant, root).is_empty())
            .collect()
    }

    /// What commands and a wrapped host are granted.
    pub fn readable(&self) -> Vec<GrantView> {
        self.walks.note_use();
        if self.follow_moves().is_err() {
            return Vec::new();
        }
        let from_root = |path: &AbsPath| path.relative_to(&AbsPath::root()).unwrap_or_default();
        let mut all = Vec::new();
        for grant in self.live.borrow().iter() {
            let mut narrower = Vec::new();
            self.with_view(grant, |view| {
                for (path, ops) in view.narrower() {
                    let left = left_on(self, path);
                    narrower.push((from_root(path), ops.intersection(left)));
                }
            });
            all.extend(self.usable_paths(grant).iter().map(|path| GrantView {
                path: from_root(path),
                is_folder: grant.is_folder(),
                ops: self.allowed(grant, path),
                by_user: grant.coverage.by_user,
                folder: (from_root(&grant.folder), grant.opened.identity),
                narrower: narrower.clone(),
                closed: self.moves.places(),
            }));
        }
        all
    }

    pub(super) fn check_in_roots(&self, path: &AbsPath) -> Result<()> {
        if is_outside_roots(&self.restrictions.borrow(), path) {
            return Err(refusal::outside_roots(path));
        }
        Ok(())
    }

    /// Removes what the user last said about `path`, and returns what that allowed.
    fn lift(&self, path: &AbsPath) -> Option<Ops> {
        let mut restrictions = self.restrictions.borrow_mut();
        let index = restrictions
            .iter()
            .position(|each| each.path == *path && each.is_users())?;
        Some(restrictions.remove(index).ops)
    }

    /// Tells a new worker's gate what the user has taken away. It knows the policy's part itself.
    pub(super) fn tell_restrictions(&self, grant: &Grant, worker: &Worker) {
        let restrictions = self.restrictions.borrow();
        let linked = self.linked.borrow();
        let later = restrictions
            .iter()
            .chain(linked.iter())
            .filter(|each| !matches!(each.source, Source::Policy { .. }));
        let limits = later.map(|each| (&each.path, Ops::ALL));
        tell_gate(self, grant, worker, limits);
    }

    /// Replaces what the user last said about a path. It holds even inside a wider grant, and
    /// follows what is there through renames.
    pub(super) fn restrict(&self, restriction: Restriction) {
        let Restriction { path, ops, source } = &restriction;
        self.lift(path);
        tell_gates(self, [(path, *ops)].into_iter());
        // The user's word must also stop requests that are under way.
        for grant in self.all() {
            for worker in grant.processes.borrow().iter() {
                worker.is_gate_behind(Duration::ZERO);
            }
        }
        if *ops == Ops::ALL {
            self.moves.forget(path);
            self.carried.note_closed(&restriction, None);
            return;
        }
        self.carried
            .note_closed(&restriction, self.moves.follow(path));
        if matches!(source, Source::Revoked(_)) {
            self.revocations.update(|count| count + 1);
        }
        self.restrictions.borrow_mut().push(restriction);
    }

    /// Closes the new name of whatever has been renamed since the user closed it. The old name
    /// stays closed too. It fails while something that is closed cannot be located.
    pub(super) fn follow_moves(&self) -> Result<()> {
        let users_word = |path: &AbsPath| {
            let restrictions = self.restrictions.borrow();
            let mut all = restrictions.iter();
            all.find(|each| each.path == *path && each.is_users())
                .cloned()
        };
        let mut outcome = self.walks.check_limit();
        for (from, found) in self.moves.take() {
            let Some(old) = users_word(&from) else {
                continue;
            };
            match found {
                Move::To(path) => self.restrict(old.moved_to(&path, users_word(&path).as_ref())),
                Move::Replaced => {}
                Move::Lost => {
                    outcome = Err(refusal::lost(&from));
                    continue;
                }
            }
            self.carried.note_closed(&old, self.moves.id_at(&from));
        }
        outcome
    }

    /// The user has granted `ops` on `path`, which lifts a revocation that far and no further.
    pub(super) fn give_back(&self, path: &AbsPath, ops: Ops) {
        if let Some(so_far) = self.lift(path) {
            self.restrict(restriction(path, so_far.union(ops), Source::GivenBack));
        }
    }

    /// What the policy grants on `path` without asking, after all that the user has taken away.
    pub(super) fn preapproved(&self, path: &AbsPath) -> Ops {
        let mut ops = self.policy.approved_at(path);
        let linked = self.linked.borrow();
        let restrictions = self.restrictions.borrow();
        for restriction in restrictions.iter().chain(linked.covering(path)) {
            let takes_away = match restriction.source {
                Source::Policy { .. } | Source::OutsideRoots | Source::ClientRoot => false,
                Source::GivenBack => !restriction
                    .ops
                    .contains(self.policy.approved_at(&restriction.path)),
                Source::Revoked(_) | Source::Linked => true,
            };
            if takes_away && restriction.path.covers_loosely(path) {
                ops = ops.intersection(restriction.ops);
            }
        }
        ops
    }
}

pub(super) fn restriction(path: &AbsPath, ops: Ops, source: Source) -> Restriction {
    let path = path.clone();
    Restriction { path, ops, source }
}

/// Unlike a restriction, this also holds for a grant on the path itself, and names the link.
fn check_other_names(grants: &Grants, path: &AbsPath, need: Need) -> Result<()> {
    let ops = need.operation.ops();
    for other in grants.linked.borrow().covering(path) {
        if !ops.is_empty() && !other.ops.intersects(ops) {
            let rule = grants.other_names.borrow()[&other.path].rule.clone();
            return Err(Error::denied(path, &Reason::Rule(rule)));
        }
    }
    Ok(())
}

/// What the user and links together leave on exactly `path`. A gate keeps one value a path.
fn left_on(grants: &Grants, path: &AbsPath) -> Ops {
    let names = grants.other_names.borrow();
    let linked = names.get(path).map_or(Ops::ALL, OtherName::ops);
    let restrictions = grants.restrictions.borrow();
    let here = restrictions
        .iter()
        .filter(|each| each.path == *path && !matches!(each.source, Source::Policy { .. }));
    here.fold(linked, |left, each| left.intersection(each.ops))
}

fn tell_gates<'a>(grants: &Grants, limits: impl Iterator<Item = (&'a AbsPath, Ops)> + Clone) {
    for grant in grants.live.borrow().iter() {
        for worker in grant.processes.borrow().iter() {
            tell_gate(grants, grant, worker, limits.clone());
        }
    }
}

/// Sends what is left of each of `limits` that lies inside the grant.
fn tell_gate<'a>(
    grants: &Grants,
    grant: &Grant,
    worker: &Worker,
    limits: impl Iterator<Item = (&'a AbsPath, Ops)>,
) {
    let inside = limits.filter(|(path, _)| grant.path().strictly_covers_loosely(path));
    worker.restrict(inside.map(|(path, ops)| (path, ops.intersection(left_on(grants, path)))));
}

/// Any one of `wanted` would have done.
pub(super) fn not_granted(grants: &Grants, path: &AbsPath, wanted: Ops) -> Error {
    if let Err(outside) = grants.check_in_roots(path) {
        return outside;
    }
    let live = grants.all();
    let allowed = live.iter().fold(Ops::NONE, |all, grant| {
        all.union(grants.allowed(grant, path))
    });
    let is_askable = grants.policy.askable_at(path).intersects(wanted);
    let ask = grants.peer.how_to_ask();
    let message = if !allowed.is_empty() {
        let way = if is_askable {
            ask
        } else if grants.policy.forbidden.contains(wanted) {
            "--read-only, the profile or the system's policy rules it out, \
             and only the user can change that"
        } else {
            "the user can allow it with --write or --allow"
        };
        let wanted = wanted.names().join(" or ");
        format!("{wanted} is not granted on {path}, only {allowed}; {way}")
    } else if let Some((revoked, reason)) = grants.revocation_of(path) {
        let way = "only the user can restore it, with `grantfs grant`";
        format!("access to {revoked} has ended ({reason}); {way}")
    } else if is_askable {
        format!("{path} is not granted yet; {ask}")
    } else if live.is_empty() {
        format!("{path} is not granted, nor is anything else; ask for consent first")
    } else {
        let named = live.iter().take(MAX_NAMED_GRANTS);
        let granted: Vec<_> = named.map(|grant| grant.path().to_string()).collect();
        let way = "use a path in one of those (a relative path has no leading /), or ask the user";
        format!(
            "{path} is outside the granted paths ({}); {way}",
            granted.join(", ")
        )
    };
    Code::Denied.because(message)
}
