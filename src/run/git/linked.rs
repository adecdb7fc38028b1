//! What a tree may change in a git folder that its work tree has brought.

use super::Place;
use crate::config::Policy;
use crate::policy::AbsPath;
use crate::policy::path::components;
use crate::run::access::Access;
use crate::run::advice::Refusal;
use crate::run::target::Stop;

/// The names at the top of a git folder that all worktrees use. Each may have an ending.
#[rustfmt::skip]
const SHARED: &[&str] = &[
    "objects", "refs", "packed-refs", "reftable", "config", "info", "lfs", "shallow", "gc.", "worktrees",
];
/// `gc` expires the reflogs of every worktree.
const EXPIRED: [&[u8]; 2] = [b"logs", b"HEAD.lock"];

pub const NOT_OURS: &str = "it belongs to another work tree of this repository; the user can run this \
    command there, or grant that folder with --write";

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
    if !is_ours(policy, place, &|path| access.may_change(path)) {
        let words = format!("it could not change {path}: {NOT_OURS}");
        return Err(Refusal::Explained(path.clone(), words).into());
    }
    Ok(())
}

/// Whether the work tree that has this git folder may change.
pub fn is_ours(policy: &Policy, place: &Place, may_change: &dyn Fn(&AbsPath) -> bool) -> bool {
    let Some(top) = policy.brought_at(&place.folder) else {
        return true;
    };
    let work_tree = match policy.brought.iter().find(|it| it.own == place.folder) {
        Some(brought) => Some(brought.work_tree.clone()),
        None => place.work_tree(),
    };
    match work_tree {
        Some(work_tree) => may_change(&work_tree),
        // A worktree that is being added or removed names none.
        None => place.is_linked() && place.common == top.path,
    }
}
