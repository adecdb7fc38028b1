//! Git folders outside the grants: what a tree may do in one that its work tree has brought, and
//! what it is told of any other.

use super::Place;
use super::calls::refused;
use crate::config::Policy;
use crate::policy::path::components;
use crate::policy::{AbsPath, FileKind, Operation, Ops, View, decide};
use crate::run::access::{Access, Use};
use crate::run::target::{Stop, Target};

/// The names at the top of a git folder that all worktrees use. Each may have an ending.
#[rustfmt::skip]
const SHARED: &[&str] = &[
    "objects", "refs", "packed-refs", "reftable", "config", "info", "lfs", "shallow", "gc.", "worktrees",
];
/// `gc` expires the reflogs of every worktree.
const EXPIRED: [&[u8]; 2] = [b"logs", b"HEAD.lock"];

const NOT_OURS: &str = "it belongs to another work tree of this repository; the user can run this \
    command there, or grant that folder with --write";

/// The user's patterns hold as if the brought folder were the work tree's `.git`.
pub fn check_patterns(policy: &Policy, target: &Target, wanted: Use) -> Result<(), Stop> {
    for brought in &policy.brought {
        let Some(inside) = target.path.relative_to(&brought.entry.path) else {
            continue;
        };
        let as_named = brought.work_tree.join(".git").join(inside);
        let kind = target.kind().map_or(FileKind::Unseen, FileKind::from);
        let (ops, verb) = match wanted.changes() {
            true => (Ops::WRITE, "change"),
            false => (Ops::READ, "read"),
        };
        decide(
            View::of(&policy.rules),
            &as_named,
            kind,
            Operation::UseInGit(ops),
        )
        .map_err(|reason| refused(&target.path, verb, &reason.explain(&as_named)))?;
    }
    Ok(())
}

/// In a brought folder, the state of a work tree changes only if that work tree may.
pub fn check_change(access: &Access, place: &Place, path: &AbsPath) -> Result<(), Stop> {
    let policy = access.policy;
    let Some(top) = policy.brought_at(path).map(|entry| &entry.path) else {
        return Ok(());
    };
    let first = components(place.name.bytes()).next().unwrap_or_default();
    let is_shared = SHARED.iter().any(|name| first.starts_with(name.as_bytes()));
    if place.folder == *top && is_shared || place.common == *top && EXPIRED.contains(&first) {
        return Ok(());
    }
    let work_tree = match policy.brought.iter().find(|it| it.own == place.folder) {
        Some(brought) => Some(brought.work_tree.clone()),
        None => place.work_tree(),
    };
    let is_ours = match work_tree {
        Some(work_tree) => access.may_change(&work_tree),
        // A worktree that is being added or removed names none.
        None => place.is_linked() && place.common == *top,
    };
    match is_ours {
        true => Ok(()),
        false => Err(refused(path, "change", NOT_OURS)),
    }
}

/// For a read outside the policy, if that is git's look for its repository.
pub fn explain_outside(policy: &Policy, path: &AbsPath) -> Option<String> {
    let top = path.above_git()?;
    let way = format!("the user can add --read {top} for status, diff and log");
    let mut entries = policy.entries.iter();
    if let Some(entry) = entries.find(|entry| top.strictly_covers(&entry.path)) {
        return Some(format!(
            "git needs the whole repository, and {} is only a part of it; {way}, or --write {top} \
             for commits too",
            entry.path
        ));
    }
    (path.name() == b"HEAD").then(|| {
        format!(
            "git could not read the repository at {top}; {way}. A worktree or submodule brings its \
             git folder only if the policy names its top, the system's policy allows that folder, \
             and the two name each other, which `git worktree repair` mends"
        )
    })
}
