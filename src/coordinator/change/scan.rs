//! Looks at every entry of a tree before it is copied, moved or deleted, so that a refusal comes
//! first.

use rustix::io::Errno;

use super::repositories;
use crate::config::Limits;
use crate::coordinator::error::{Code, Error, Result};
use crate::coordinator::grants::{Checked, LockOptions, Need};
use crate::coordinator::request::Request;
use crate::credentials::{MUST_STAY, WAY_OUT};
use crate::policy::repository::Effect;
use crate::policy::{AbsPath, Ops, RelPath, Transfer, decide_transfer};
use crate::state::lock_file::{Key, Sharing};
use crate::wire::spawn::Role;
use crate::wire::{Kind, Obstacle, Scanned, TreeEntry, TreeScan, WorkerError};

/// Has the worker judge every entry, then judges each returned name again. Parents come before
/// their contents. A plain rename needs no list, and without `with_entries` gets only the files
/// whose blanking it would start or end.
pub async fn scan_tree(
    request: &Request,
    top: &Checked,
    transfer: Transfer,
    with_entries: bool,
) -> Result<Vec<TreeEntry>> {
    let locks = request.session.locks.beneath(top.path());
    let held = locks
        .iter()
        .filter_map(|(path, _)| path.relative_to(&top.grant().folder));
    let scan = TreeScan {
        transfer,
        with_entries,
        held: held.collect(),
    };
    match scan_when_unlocked(request, top, &scan).await? {
        Scanned::Clear(entries) => {
            for entry in &entries {
                if entry.meta.kind == Kind::File && entry.meta.links > 1 {
                    request.wait_for_walk(&top.path().join(&entry.path)).await?;
                }
                check_transfer(request, top, &scan.transfer, &entry.path, entry.meta.kind)?;
            }
            Ok(entries)
        }
        Scanned::Blocked(entry, kind, obstacle) => {
            // The name of a hidden or restricted entry must not get into the error.
            check_transfer(request, top, &scan.transfer, &entry, kind)?;
            request.session.grants.authorize_beneath(
                top,
                &entry,
                Need::of(Ops::STAT, kind.into()),
            )?;
            if matches!(obstacle, Obstacle::Rule) {
                repositories::check_path(request, &top.path().join(&entry), Effect::Removes)?;
            }
            let error = explain(
                obstacle,
                &top.path().join(&entry),
                &request.session.policy.limits,
            );
            Err(error.adding("Nothing was changed"))
        }
    }
}

async fn scan_when_unlocked(request: &Request, top: &Checked, scan: &TreeScan) -> Result<Scanned> {
    let ends = match &scan.transfer {
        Transfer::CopyTo(_) => Vec::new(),
        Transfer::MoveTo(to) => vec![top.path(), to],
        Transfer::Delete => vec![top.path()],
    };
    let had_locks = request.path_locks.borrow().holds_any();
    let mut pauses = request.options.lock_wait.pauses();
    loop {
        // What is added to a tree after its scan would go with it unchecked.
        if !ends.is_empty() {
            request
                .lock_paths(&Key::of_paths(ends.iter().copied(), Sharing::Exclusive))
                .await?;
        }
        let scanned = request
            .send_to(top, Role::Worker, LockOptions::BRIEF, scan)
            .await?
            .reply;
        let is_locked = matches!(scanned, Scanned::Blocked(_, _, Obstacle::Locked));
        let Some(pause) = pauses.next().filter(|_| is_locked) else {
            return Ok(scanned);
        };
        // The file's holder may need to write before it lets go.
        if !had_locks {
            request.path_locks.borrow_mut().unlock_all();
        }
        request.unless_cancelled(tokio::time::sleep(pause)).await?;
    }
}

pub fn check_transfer(
    request: &Request,
    top: &Checked,
    transfer: &Transfer,
    entry: &RelPath,
    kind: Kind,
) -> Result<()> {
    let rules = &request.session.policy.rules;
    let decision = decide_transfer(rules, (top.path(), transfer), entry, kind.into());
    decision.map_err(|(path, reason)| Error::denied(&path, &reason))
}

fn explain(obstacle: Obstacle, path: &AbsPath, limits: &Limits) -> Error {
    let Limits {
        walk_depth,
        tree_entries,
        ..
    } = limits;
    match obstacle {
        Obstacle::HardLinked => Error::from_worker(WorkerError::HardLinked, path),
        Obstacle::Credential => Code::Denied.because(format!("{path}: {MUST_STAY}; {WAY_OUT}")),
        Obstacle::Locked => Error::from_worker(WorkerError::Locked, path),
        Obstacle::Rule | Obstacle::Unreadable | Obstacle::Unwritable => {
            Error::from_worker(Errno::ACCESS, path)
        }
        Obstacle::TooDeep => Code::Quota.because(format!(
            "{path} is over {walk_depth} folders deep; start further down"
        )),
        Obstacle::TooMany => Code::Quota.because(format!(
            "{path} has over {tree_entries} entries; take it in parts"
        )),
    }
}
