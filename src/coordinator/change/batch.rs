//! Finds the steps that can be prepared, recorded and made together, with one sync of the records.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::plan::{Action, Contents, Expected, Step};
use crate::policy::path::fold;

/// Each is open and locked until its batch is made.
const MAX_STEPS: usize = 256;
/// The worker holds the new bytes of a whole batch.
const MAX_BYTES: u64 = 4 << 20;
/// A larger file is uploaded a block at a time.
const MAX_INLINE_BYTES: u64 = 1 << 20;

/// How many bytes go with the step's request. `None` for a step that takes several requests, or
/// that changes where other paths lead.
fn inline_bytes(step: &Step, is_copy: bool) -> Option<u64> {
    match &step.action {
        Action::Remove | Action::RemoveIfEmpty | Action::MakeLink { .. } => Some(0),
        Action::Patch { old, .. } => Some(old.saved.length()),
        Action::PutFile { contents, .. } => {
            let length = match contents {
                Contents::File(_, found) if is_copy => found.size,
                // An earlier step may change it, or a later one remove it once its copy is verified.
                Contents::File(..) => return None,
                Contents::Store(stored) => stored.saved.length(),
                Contents::Memory(bytes) => bytes.len() as u64,
            };
            (length <= MAX_INLINE_BYTES).then_some(length)
        }
        _ => None,
    }
}

fn is_lock(step: &Step) -> bool {
    let path = step.at.path();
    path.name().ends_with(b".lock") && path.above_git().is_some()
}

/// The batch that starts at `start`. It is empty if that step must be made by itself.
pub fn starting_at(steps: &[Step], start: usize, is_copy: bool) -> &[Step] {
    let rest = &steps[start..];
    let mut paths = BTreeSet::new();
    let mut bytes = 0;
    for (index, step) in rest.iter().enumerate() {
        let Some(length) = inline_bytes(step, is_copy) else {
            return &rest[..index];
        };
        bytes += length;
        let has_room = index == 0 || (index < MAX_STEPS && bytes <= MAX_BYTES);
        // Only one worker makes its steps in the order in which they were sent.
        let has_same_worker =
            step.role == rest[0].role && Rc::ptr_eq(step.at.grant(), rest[0].at.grant());
        // The filesystem may ignore case.
        let is_new_path = paths.insert(fold(step.at.path().bytes()));
        let needs_result = matches!(step.expected, Expected::LeftBy(earlier) if earlier >= start);
        // What git's locks guard is looked at only once they are held.
        let is_alike = is_lock(step) == is_lock(&rest[0]);
        if !has_room || !has_same_worker || !is_new_path || needs_result || !is_alike {
            return &rest[..index];
        }
    }
    rest
}
