//! Fits an undo to git, so that a repository goes back whole or not at all.
//!
//! Git's files are ordinary steps, but git rewrites them without moving anything, and prunes what
//! old ones name. So the net effect is adjusted before it is planned, and the plan takes git's locks.

mod kinds;
mod locks;
mod objects;
mod refs;
mod repository;
mod restore;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use self::kinds::Kind;
use self::repository::Repository;
use super::place::kind_at;
use super::{Place, names};
use crate::policy::{AbsPath, KindAt};
use crate::undo::plan::{Plan, Refusal};
use crate::undo::store::history::RecordedChange;
use crate::undo::{self, Choice, Differences, Disk, Listing, Purpose};

/// Whether it is one of the names that git may write in the sandbox. It looks at the disk only
/// through `kind_at`, so that a gate can ask.
pub fn is_listed(path: &AbsPath, kind_at: KindAt) -> bool {
    Place::find(path, kind_at).is_some_and(|place| names::is_listed(&place))
}

/// Where such a name is.
pub fn listed(path: &AbsPath) -> Option<Place> {
    Place::find(path, &kind_at).filter(names::is_listed)
}

/// Git's own files among those that `changes` touched. What a tool wrote, where the user had lifted
/// the protection, is a file like any other.
pub fn files_of(changes: &[RecordedChange]) -> BTreeMap<AbsPath, Place> {
    let by_git = changes
        .iter()
        .filter(|change| change.begin.is_open || change.begin.takes_back());
    let steps = by_git.flat_map(|change| &change.steps);
    let mut files = BTreeMap::new();
    for path in steps.flat_map(|step| step.touched()) {
        files.extend(listed(path).map(|place| (path.clone(), place)));
    }
    files
}

/// Takes back all of `changes`, which are latest first.
pub async fn plan_all(
    disk: &impl Disk,
    changes: &[RecordedChange],
    force: bool,
) -> Result<Plan, Refusal> {
    let differences = undo::rewind(disk, changes, Purpose::Undo, Listing::Replacing).await;
    plan(disk, changes, differences, force).await
}

/// Takes git's own files out of `differences`, for an undo of only some paths or hunks.
pub fn take_out(changes: &[RecordedChange], differences: &mut Differences) -> Differences {
    let files = files_of(changes);
    Differences::from_iter(differences.extract_if(.., |path, _| files.contains_key(path)))
}

/// Takes back all of `merged`. Of git's files, only a config can be merged by lines.
pub async fn plan_merged(
    disk: &impl Disk,
    changes: &[RecordedChange],
    mut merged: Differences,
) -> Result<Plan, Refusal> {
    let mut plain = undo::rewind(disk, changes, Purpose::Undo, Listing::Replacing).await;
    let mut plain = take_out(changes, &mut plain);
    plain.retain(|path, _| listed(path).is_some_and(|place| place.name.bytes() != b"config"));
    merged.extend(plain);
    plan(disk, changes, merged, false).await
}

/// `differences` are the net effect of `changes`.
async fn plan(
    disk: &impl Disk,
    changes: &[RecordedChange],
    mut differences: Differences,
    force: bool,
) -> Result<Plan, Refusal> {
    let files = files_of(changes);
    let mut locks = BTreeSet::new();
    for common in BTreeSet::from_iter(files.values().map(|place| &place.common)) {
        let mut repository = Repository::new(disk, common, &files, changes, &mut differences);
        repository.force = force;
        restore::adjust(&mut repository).await?;
        locks.extend(locks::needed(&repository).await?);
    }
    let mut plan = undo::plan(disk, &Choice::everything(&differences), force).await?;
    // The user's own branches may share a folder with one that goes.
    plan.leftovers.retain(|path, _| !files.contains_key(path));
    for operation in &mut plan.operations {
        // Git trusts the index's cached times only for files that are older than the index.
        if files.get(&operation.path).map(Kind::of) == Some(Kind::Index) {
            let before = &differences[&operation.path].before;
            operation.attributes.modified = before.attributes.modified;
        }
    }
    locks::hold(&mut plan, locks);
    Ok(plan)
}
