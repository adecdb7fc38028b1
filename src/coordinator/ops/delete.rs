//! Deleting a file, a link or a tree.

use rustix::io::Errno;

use super::lookup::{LIST_FOLDER, ask, find_removable, locate_name};
use crate::config::ChangeKinds;
use crate::coordinator::change::{self, Action, Applied, Expected, Intent, Plan, Step, scan_tree};
use crate::coordinator::error::{Error, Result};
use crate::coordinator::grants::{Checked, LockOptions, Need};
use crate::coordinator::queue::Access;
use crate::coordinator::request::Request;
use crate::policy::{Ops, RelPath, Transfer};
use crate::wire::spawn::Role;
use crate::wire::{Kind, ListQuery, TreeEntry};

pub async fn delete(
    request: &Request,
    raw_path: &str,
    recursive: bool,
    lock: LockOptions,
) -> Result<Applied> {
    let [path] = request
        .enter_with(|| Ok([locate_name(request, raw_path)?]), Access::Change)
        .await?;
    let (top, meta) = find_removable(request, path, Ops::DELETE).await?;
    let entries = if meta.kind == Kind::Folder && !recursive {
        spare_the_user_unless_empty(request, &top).await?;
        vec![TreeEntry {
            path: RelPath::default(),
            meta,
            target: None,
            readable: true,
        }]
    } else {
        scan_tree(request, &top, Transfer::Delete, true).await?
    };
    let mut intent = Intent::new("delete", ChangeKinds::DELETE, vec![top.path().clone()]);
    intent.loses(top.path(), &entries);
    intent.deleted_entries = entries.len();

    let mut steps = removals(request, &top, &entries, Ops::DELETE, Role::Worker)?;
    if let Some(last) = steps.last_mut() {
        last.lock = lock;
    }
    // One file that is being written to may go as it is, unless the user has seen another version.
    if let ([step], [entry]) = (&mut steps[..], &entries[..]) {
        step.expected = Expected::VersionIfShown(entry.meta.version());
    }
    apply_steps(request, intent, steps).await
}

pub(super) async fn apply_steps(
    request: &Request,
    intent: Intent,
    steps: Vec<Step>,
) -> Result<Applied> {
    let plan = Plan {
        intent,
        steps,
        ..Plan::default()
    };
    change::apply(request, &plan).await
}

/// The steps that remove a scanned tree, contents before folders. `ops` is what allows it.
pub(super) fn removals(
    request: &Request,
    top: &Checked,
    entries: &[TreeEntry],
    ops: Ops,
    role: Role,
) -> Result<Vec<Step>> {
    let grants = request.session.grants;
    let mut steps = Vec::new();
    for entry in entries.iter().rev() {
        let need = Need::in_tree(ops, entry.meta.kind.into());
        let at = grants.authorize_beneath(top, &entry.path, need)?;
        // Only a privileged worker's gate lets a package's guarded files go.
        let is_guarded = grants
            .check_rules(at.path(), Need::of(ops, need.kind))
            .is_err();
        let role = if is_guarded { Role::Privileged } else { role };
        let expected = Expected::Version(entry.meta.version());
        steps.push(Step {
            sync_folder: entry.path.is_empty(),
            ..Step::new(at, role, Action::Remove, expected)
        });
    }
    Ok(steps)
}

/// The kernel refuses to remove a folder with entries, but only after the user has been asked.
async fn spare_the_user_unless_empty(request: &Request, folder: &Checked) -> Result<()> {
    let held = request.session.policy.settings.ask;
    if !held.intersects(ChangeKinds::DELETE) {
        return Ok(());
    }
    let first = ListQuery {
        max_depth: 1,
        max_entries: 1,
        max_bytes: 1,
        ..ListQuery::default()
    };
    let listed = ask(request, folder.path().clone(), LIST_FOLDER, &first).await;
    if listed.is_ok_and(|(_, page)| !page.entries.is_empty()) {
        return Err(Error::from_worker(Errno::NOTEMPTY, folder.path()));
    }
    Ok(())
}
