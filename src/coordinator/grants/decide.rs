//! The path check. The kernel holds each worker to its grant even if this is wrong.

use std::cmp::Reverse;
use std::rc::Rc;

use super::{Grant, Grants};
use crate::coordinator::{Code, Error, Result};
use crate::policy::path::components;
use crate::policy::{AbsPath, FileKind, Ops, RelPath, Rule};
use crate::util::failpoint;
use crate::wire;

#[derive(Clone, Copy, Debug)]
pub struct Need {
    /// Any one of these will do.
    pub ops: Ops,
    /// `None` until the path has been looked at.
    shape: Option<FileKind>,
    is_tree_entry: bool,
}

impl Need {
    pub const fn of(ops: Ops, shape: FileKind) -> Need {
        Need {
            ops,
            shape: Some(shape),
            is_tree_entry: false,
        }
    }

    /// Passes if either a file or a folder would. Judge the path again once it is known which it is.
    pub const fn before_looking(ops: Ops) -> Need {
        Need {
            ops,
            shape: None,
            is_tree_entry: false,
        }
    }

    /// For an entry that is deleted with its tree, or that an undo puts back.
    pub const fn as_tree_entry(self) -> Need {
        Need {
            is_tree_entry: true,
            ..self
        }
    }
}

/// A path that the policy allows for some need. Only this module can make one.
#[derive(Clone)]
pub struct Checked {
    path: AbsPath,
    grant: Rc<Grant>,
    ops: Ops,
}

impl Checked {
    pub fn path(&self) -> &AbsPath {
        &self.path
    }

    pub fn grant(&self) -> &Rc<Grant> {
        &self.grant
    }

    /// Everything that is allowed on this path.
    pub fn ops(&self) -> Ops {
        self.ops
    }

    /// The path as the grant's worker knows it.
    pub fn relative(&self) -> RelPath {
        let astray = || {
            failpoint::breaks_path_check()
                .then(|| super::broken::way_out(&self.grant.folder, &self.path))
        };
        self.path
            .relative_to(&self.grant.folder)
            .or_else(astray)
            .unwrap_or_default()
    }
}

pub fn refusal(path: &AbsPath, rule: &Rule) -> Error {
    let verdict = if rule.only_forbids_changes() {
        "may be read but not changed"
    } else {
        "is off limits"
    };
    Code::Denied.because(format!("{path} {verdict}: {rule}"))
}

impl Grants {
    /// The narrower and revoked paths inside `grant`, with what each still allows.
    fn for_each_fence(&self, grant: &Grant, mut each: impl FnMut(&AbsPath, Ops)) {
        let (revoked, given_back) = (self.revoked.borrow(), self.given_back.borrow());
        let named = self.policy.entries.iter().chain(&self.policy.missing);
        let narrower = named.map(|entry| match entry.approved {
            // A root needs the user's word, which a grant around it may have.
            Ops::NONE if grant.by_user => (&entry.path, entry.askable),
            approved => (&entry.path, approved),
        });
        let narrower = narrower.chain(given_back.iter().map(|(path, ops)| (path, *ops)));
        let fences = narrower.chain(revoked.iter().map(|(path, _)| (path, Ops::NONE)));
        for (path, ops) in fences
            .filter(|(path, ops)| !ops.has(grant.ops) && grant.path.strictly_covers_loosely(path))
        {
            each(path, ops);
        }
    }

    /// What `grant` allows on `path`: the most specific path decides.
    pub(super) fn effective(&self, grant: &Grant, path: &AbsPath) -> Ops {
        if !grant.covers(path) {
            return Ops::NONE;
        }
        let mut allowed = grant.ops;
        self.for_each_fence(grant, |fence, ops| {
            if fence.covers_loosely(path) {
                allowed = allowed.within(ops);
            }
        });
        allowed
    }

    /// `preferred` is the grant whose worker holds this connection's lock on the path.
    pub fn authorize(
        &self,
        path: AbsPath,
        need: Need,
        preferred: Option<&Rc<Grant>>,
    ) -> Result<Checked> {
        if let Some(checked) = self.mistaken(&path, false) {
            return Ok(checked);
        }
        let live = self.live.borrow();
        let allowing = live
            .iter()
            .map(|grant| (grant, self.effective(grant, &path)));
        let mut allowing: Vec<_> = allowing.filter(|(_, ops)| ops.has_any(need.ops)).collect();
        // One worker should serve a file whatever the operation, so that it can keep its lock: the grant
        // that allows most here, with the least power beyond that, and then the widest.
        let is_preferred = |grant| preferred.is_some_and(|preferred| Rc::ptr_eq(preferred, grant));
        allowing.sort_by_key(|(grant, ops)| {
            (
                !is_preferred(grant),
                Reverse(ops.count()),
                grant.ops.count(),
                grant.path.bytes().len(),
            )
        });
        let Some((first, _)) = allowing.first() else {
            return Err(self.explain_refusal(&path, need));
        };
        self.check_rules(&path, need)?;
        match allowing.iter().find(|(grant, _)| grant.is_in_place()) {
            Some((grant, ops)) => Ok(Checked { path, grant: Rc::clone(grant), ops: *ops }),
            None => Err(Code::Denied.because(format!(
                "{} was moved or replaced on disk after it was granted, and the grant does not pass to \
                 what has its name now; the user can restart grantfs to grant that",
                first.folder
            ))),
        }
    }

    /// What a check that `fault-injection` has broken lets through.
    pub fn mistaken(&self, path: &AbsPath, came_by_link: bool) -> Option<Checked> {
        let grant =
            failpoint::breaks_path_check().then(|| self.mistaken_grant(path, came_by_link))??;
        Some(Checked {
            path: path.clone(),
            grant,
            ops: Ops::ALL,
        })
    }

    pub(in crate::coordinator) fn check_rules(&self, path: &AbsPath, need: Need) -> Result<()> {
        let rules = &self.policy.rules;
        let against = |shape| match need.ops.has_any(Ops::CHANGE) {
            _ if components(path.bytes()).any(wire::is_temp_name) => Some(Rule::OwnFiles),
            true if need.is_tree_entry => rules.forbidding_transfer(path, None, true, shape),
            true => rules.denies_write(path, shape),
            false => rules.denies_read(path, shape),
        };
        let rule = need.shape.map_or_else(
            || against(FileKind::File).and_then(|_| against(FileKind::Folder)),
            against,
        );
        rule.map_or(Ok(()), |rule| Err(refusal(path, &rule)))
    }

    pub fn check_still_granted(&self, at: &Checked) -> Result<()> {
        at.grant.ended().map_or(Ok(()), Err)?;
        let is_excluded = self.revoked.borrow().iter().any(|(path, _)| {
            at.grant.path.strictly_covers_loosely(path) && path.covers_loosely(&at.path)
        });
        if is_excluded {
            Err(self.explain_refusal(&at.path, Need::of(at.ops, FileKind::Unknown)))
        } else {
            Ok(())
        }
    }

    pub fn explain_refusal(&self, path: &AbsPath, need: Need) -> Error {
        let live = self.live.borrow();
        let allowed = live.iter().fold(Ops::NONE, |all, grant| {
            all.with(self.effective(grant, path))
        });
        let ask = "ask the user for it with request_access or files/consent";
        let wanted = need.ops.names().join(" or ");
        let is_askable = self.policy.askable_at(path).has_any(need.ops);
        if !allowed.is_empty() {
            let way = match is_askable {
                true => ask,
                false if self.policy.forbidden.has(need.ops) => {
                    "--read-only, the profile or the system's policy rules it out, and only the user can change that"
                }
                false => "the user can allow it with --write or --allow",
            };
            return Code::Denied.because(format!(
                "{wanted} is not granted on {path}, only {allowed}; {way}"
            ));
        }
        Code::Denied.because(match self.revocation_of(path) {
            Some((revoked, reason)) => {
                let way = "only the user can restore it, with `grantfs grant`";
                format!("access to {revoked} has ended ({reason}); {way}")
            }
            None if is_askable => format!("{path} is not granted yet; {ask}"),
            None if live.is_empty() => {
                format!("{path} is not granted, nor is anything else; ask for consent first")
            }
            None => {
                let granted: Vec<_> = live.iter().take(8).map(|grant| grant.path.to_string()).collect();
                let way = "use a path in one of those (a relative path has no leading /), or ask the user";
                format!("{path} is outside the granted paths ({}); {way}", granted.join(", "))
            }
        })
    }

    /// Refuses to move, delete or replace a path on which another part of the policy stands.
    pub fn check_movable(&self, checked: &Checked) -> Result<()> {
        let path = checked.path();
        let refuse = |why: String| {
            Err(Code::Denied.because(format!(
                "{path} cannot be moved, deleted or replaced: {why}"
            )))
        };
        if checked.relative().is_empty() {
            return refuse("it is the granted folder itself; act on what is in it".into());
        }
        if let Some(rule) = self.policy.rules.pinning(path) {
            return refuse(rule.to_string());
        }
        let entries = self
            .policy
            .entries
            .iter()
            .filter(|entry| entry.is_folder || entry.path != *path);
        let mut entries = entries.chain(&self.policy.missing);
        if let Some(entry) = entries.find(|entry| path.covers_loosely(&entry.path)) {
            return refuse(format!(
                "the policy names {}, which must stay where it is",
                entry.path
            ));
        }
        if let Some((narrower, ops)) = self
            .given_back
            .borrow()
            .iter()
            .find(|(top, _)| path.covers_loosely(top))
        {
            return refuse(format!("the user has given back only {ops} on {narrower}"));
        }
        match self
            .revoked
            .borrow()
            .iter()
            .find(|(revoked, _)| path.covers_loosely(revoked))
        {
            Some((revoked, reason)) => refuse(format!("access to {revoked} was {reason}")),
            None => Ok(()),
        }
    }

    /// The same path, served by a grant whose worker can rename it to `to`.
    pub fn shared_grant(&self, from: &Checked, to: &Checked, ops: Ops) -> Option<Checked> {
        let covers_both = |grant: &&Rc<Grant>| {
            let inside = |end: &Checked| grant.path.strictly_covers(&end.path);
            grant.is_folder
                && grant.ops.has(ops)
                && inside(from)
                && inside(to)
                && grant.is_in_place()
        };
        let live = self.live.borrow();
        let grant = [&from.grant]
            .into_iter()
            .chain(live.iter())
            .find(covers_both)?;
        Some(Checked {
            grant: Rc::clone(grant),
            ..from.clone()
        })
    }

    /// What a walk or a watch from `start` must leave out.
    pub fn excluded(&self, start: &Checked, needed: Ops) -> Vec<RelPath> {
        let mut excluded = Vec::new();
        self.for_each_fence(&start.grant, |fence, ops| {
            if !ops.has(needed) {
                excluded.extend(fence.relative_to(&start.grant.folder));
            }
        });
        excluded
    }

    /// The test for the names that a worker returned from beneath `start`.
    pub fn showing(&self, start: &Checked, needed: Ops) -> impl FnMut(&RelPath, FileKind) -> bool {
        let (mut path, mut has_fences) = (AbsPath::root(), false);
        self.for_each_fence(&start.grant, |_, _| has_fences = true);
        let is_all_allowed = !has_fences
            && start.grant.is_folder
            && self.effective(&start.grant, &start.path).has(needed);
        move |found, shape| {
            path.set(&start.path, found);
            let hidden = match found.bytes() {
                [] => false,
                // One component down, the folders above were judged with `start`.
                name if !name.contains(&b'/') => self.policy.rules.hides_entry(path.bytes(), shape),
                _ => self.policy.rules.denies_read(&path, shape).is_some(),
            };
            !hidden && (is_all_allowed || self.effective(&start.grant, &path).has(needed))
        }
    }
}
