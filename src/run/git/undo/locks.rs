//! Has an undo hold git's own locks. They are steps like the others, so a rollback removes them,
//! and after a kill the next undo does.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::kinds::Kind;
use super::repository::{Repository, Result};
use crate::policy::AbsPath;
use crate::run::git::Place;
use crate::undo::plan::{Action, Operation, Plan, Refusal};
use crate::undo::{Disk, Origin};

/// The names whose locks git takes to write this file.
fn guarding(place: &Place) -> Vec<AbsPath> {
    let name = place.name.bytes();
    let own = place
        .folder
        .join(name.strip_prefix(b"logs/").unwrap_or(name));
    match Kind::of(place) {
        // While the user writes a commit's message, git holds only the index's.
        _ if own == place.folder.join("HEAD") => vec![own, place.folder.join("index")],
        Kind::Ref => vec![own, place.common.join("packed-refs")],
        Kind::Table => vec![place.folder.join("reftable/tables.list")],
        Kind::Index | Kind::PackedRefs | Kind::Log | Kind::Stashes => vec![own],
        _ if matches!(name, b"config" | b"shallow") => vec![own],
        _ => Vec::new(),
    }
}

pub async fn needed(repository: &Repository<'_, impl Disk>) -> Result<Vec<AbsPath>> {
    let files = repository.changing();
    let mut locks = Vec::new();
    for file in BTreeSet::from_iter(files.iter().flat_map(|(_, place)| guarding(place))) {
        let lock = file.parent().join([file.name(), b".lock"].concat());
        if !repository.node_now(&lock.parent()).await.is_folder() {
            continue;
        }
        if repository.node_now(&lock).await.is_absent() {
            locks.push(lock);
        } else if !repository.differences.contains_key(&lock) {
            return Err(Refusal::Blocked(format!(
                "another git holds {lock}, so nothing was undone; try again when it has ended, or \
                 if none is running, the user can delete that file"
            )));
        }
    }
    Ok(locks)
}

/// Each is made first, where none is, and goes last, or just before its folder does.
pub fn hold(plan: &mut Plan, locks: BTreeSet<AbsPath>) {
    let operations = std::mem::take(&mut plan.operations);
    let mut by_folder = BTreeMap::<_, Vec<_>>::new();
    for lock in locks {
        let empty = Rc::new(Origin::Memory(Rc::default()));
        let mut take = Operation::new(lock.clone(), Action::PutFile(empty));
        take.attributes.mode = 0o644;
        plan.operations.push(take);
        let release = Operation::new(lock.clone(), Action::Remove);
        by_folder.entry(lock.parent()).or_default().push(release);
    }
    for operation in operations {
        let inside = by_folder.remove(&operation.path);
        plan.operations.extend(inside.unwrap_or_default());
        plan.operations.push(operation);
    }
    plan.operations.extend(by_folder.into_values().flatten());
}
