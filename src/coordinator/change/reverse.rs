//! Serves the undo planner from workers, and turns its operations into checked steps.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use rustix::io::Errno;

use super::plan::{Action, Contents, Expected, Step};
use super::scan::scan_tree;
use crate::coordinator::error::{Code, Error, Result};
use crate::coordinator::grants::{Checked, LockOptions, Need};
use crate::coordinator::request::{Actor, Request};
use crate::policy::{self, AbsPath, FileKind, Ops, Transfer};
use crate::run::git;
use crate::state::hex;
use crate::undo::plan::{self, Operation, Plan, Refusal};
use crate::undo::store::format::Saved;
use crate::undo::store::history::RecordedChange;
use crate::undo::{self, Disk, Origin, Patch, Stored};
use crate::wire::spawn::Role;
use crate::wire::{
    Detail, Encoding, Examine, Examined, Existing, Kind, Meta, Read, ReadXattrs, WorkerError,
    Xattrs, digest,
};

const MAX_NAMED: usize = 5;

/// The steps that take changes back.
#[derive(Default)]
pub struct Reversal {
    pub steps: Vec<Step>,
    /// Why each of these paths will not be put back.
    pub leftovers: BTreeMap<AbsPath, String>,
    /// The bytes that the steps replace or remove.
    pub lost_bytes: u64,
}

/// Takes back all of `changes`, which are latest first. With `force`, what has changed since is
/// overwritten.
pub async fn plan_reversal(
    request: &Request,
    changes: &[RecordedChange],
    force: bool,
) -> Result<Reversal> {
    let disk = WorkerDisk {
        request,
        failure: OnceCell::new(),
    };
    // A rollback runs under the locks that it takes back, and nothing has come between.
    let planned = match request.options.actor {
        Actor::Rollback => undo::plan_all(&disk, changes, force).await,
        _ => Box::pin(git::undo::plan_all(&disk, changes, force)).await,
    };
    match disk.failure.into_inner() {
        Some(error) => Err(error),
        None => steps_for(request, &planned).await,
    }
}

/// Checks each of the planner's operations against today's grants.
pub async fn steps_for(
    request: &Request,
    planned: &std::result::Result<Plan, Refusal>,
) -> Result<Reversal> {
    let plan = planned.as_ref().map_err(|why| refused(request, why))?;
    let mut reversal = Reversal {
        leftovers: plan.leftovers.clone(),
        ..Reversal::default()
    };
    for operation in &plan.operations {
        let file = operation.found.filter(|found| found.kind == Kind::File);
        let size = file.map_or(0, |file| file.size);
        let lost = match &operation.action {
            plan::Action::Remove | plan::Action::PutFile(_) | plan::Action::PutLink(_) => {
                check_savable(request, operation, reversal.lost_bytes).await?;
                size
            }
            plan::Action::Patch(patch) => {
                let cut = size.saturating_sub(patch.size);
                patch.old.saved.length().saturating_add(cut)
            }
            _ => 0,
        };
        reversal.lost_bytes = reversal.lost_bytes.saturating_add(lost);
        let step = step_for(request, operation, reversal.steps.len()).await?;
        reversal.steps.push(step);
    }
    Ok(reversal)
}

async fn step_for(request: &Request, operation: &Operation, index: usize) -> Result<Step> {
    let mut at = authorize(request, &operation.path)?;
    let (mut expected, existing) = match operation.found {
        Some(found) => (Expected::Version(found.version()), Existing::Required),
        None => (Expected::Anything, Existing::Refused),
    };
    let found = operation.found.unwrap_or_default();
    let attributes = operation.attributes;
    let action = match &operation.action {
        plan::Action::Remove => Action::RemoveIfEmpty,
        plan::Action::Rename { source, to } => {
            at = authorize_move(request, source, &at, to).await?;
            Action::Rename {
                to: to.clone(),
                kind: found.kind,
                replaced: None,
            }
        }
        plan::Action::SetFolderMode(mode) => Action::SetFolderMode(*mode),
        plan::Action::PutFolder if operation.found.is_some() => {
            Action::SetFolderMode(attributes.mode)
        }
        made @ (plan::Action::PutFolder | plan::Action::MakeParent) => Action::MakeFolder {
            mode: matches!(made, plan::Action::PutFolder).then_some(attributes.mode),
            existing: Existing::Allowed,
        },
        plan::Action::PutLink(target) => Action::MakeLink {
            target: target.clone(),
            existing,
        },
        plan::Action::PutFile(origin) => Action::PutFile {
            contents: match &**origin {
                Origin::Disk(path, meta) => Contents::File(authorize(request, path)?, *meta),
                Origin::Store(stored) => Contents::Store(stored.clone()),
                Origin::Memory(bytes) => Contents::Memory(bytes.clone()),
            },
            attributes,
            existing,
        },
        plan::Action::Patch(patch) => {
            if operation.found.is_none() {
                expected = Expected::LeftBy(index - 1);
            }
            let Patch { old, offset, size } = patch.clone();
            Action::Patch { old, offset, size }
        }
        // Setting a file's size sets its time, even if the size stays.
        plan::Action::Touch => {
            let nothing = Saved {
                sha256: hex(&digest(&[])),
                pieces: Vec::new(),
            };
            Action::Patch {
                old: Stored::new(&request.session.history(), &nothing),
                offset: found.size,
                size: found.size,
            }
        }
    };
    let mut step = Step::new(at, Role::Privileged, action, expected);
    step.xattrs = operation.xattrs.clone();
    if let (Some(original), Some(group)) = (&operation.original, attributes.group)
        && !matches!(operation.action, plan::Action::PutLink(_))
    {
        step.original = Some((authorize(request, original)?, group));
    }
    Ok(step)
}

fn authorize(request: &Request, path: &AbsPath) -> Result<Checked> {
    // The rules let the step be made, and it is only what that step made that gets changed.
    let mut need = Need::in_tree(Ops::CHANGE, FileKind::Unseen);
    let has_commands = request.session.policy.extra_access.offers_commands;
    if has_commands && git::undo::listed(path).is_some() {
        need.operation = policy::Operation::UseInGit(Ops::CHANGE);
    }
    request.authorize(path.clone(), need)
}

/// `source` is where the entry is today, and `from` where it is when its turn comes.
async fn authorize_move(
    request: &Request,
    source: &AbsPath,
    from: &Checked,
    to: &AbsPath,
) -> Result<Checked> {
    let grants = request.session.grants;
    let Some(shared) = grants.shared_grant(from, &authorize(request, to)?, Ops::RENAME) else {
        return Err(Code::Denied.because(format!("no grant allows moving {source} back to {to}")));
    };
    // Something protected may have been put in the folder since.
    if request.options.actor == Actor::Peer {
        grants.check_displace(from)?;
        let source = authorize(request, source)?;
        scan_tree(request, &source, Transfer::MoveTo(to.clone()), false).await?;
    }
    Ok(shared)
}

/// Someone else's work is replaced only if it can be saved. `taken` of the store's room is gone.
async fn check_savable(request: &Request, operation: &Operation, taken: u64) -> Result<()> {
    let (Some(path), Some(found)) = (&operation.foreign, operation.found) else {
        return Ok(());
    };
    let room = request.session.records.undo.room().saturating_sub(taken);
    let nothing = Detail::Hash {
        offset: 0,
        length: 0,
    };
    let obstacle = match found.kind {
        Kind::Other => "is a FIFO, socket or device",
        Kind::File if found.size > room => "is too large",
        Kind::File if examine(request, path, nothing).await.is_err() => "cannot be read",
        _ => return Ok(()),
    };
    Err(Code::Conflict.because(format!(
        "{path} has changed since and {obstacle}, so it cannot be saved; move it away first"
    )))
}

fn refused(request: &Request, why: &Refusal) -> Error {
    let paths = match why {
        Refusal::Changed(paths) => paths,
        Refusal::ReadOnly(path) => return Error::from_worker(Errno::ACCESS, path),
        Refusal::Blocked(why) => return Code::Conflict.because(why.clone()),
        Refusal::Repository { why, can_force } => {
            let advice = match (request.options.actor, can_force) {
                (Actor::User, true) => {
                    "add --force to overwrite that, or --path . to take back only the work tree"
                }
                (Actor::User, false) => "add --path . to take back only the work tree",
                _ => "undo the later changes first, or ask the user",
            };
            return Code::Conflict.because(format!("{why}, so nothing was undone; {advice}"));
        }
    };
    let named = Vec::from_iter(paths.iter().take(MAX_NAMED).map(ToString::to_string));
    let more = match paths.len() - named.len() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    let advice = match request.options.actor {
        Actor::User => "add --merge to keep the later edits, or add --force to overwrite",
        Actor::Peer | Actor::Rollback => "undo the later changes first, or ask the user",
    };
    let named = named.join(", ");
    Code::Conflict.because(format!(
        "{named}{more} changed since, so nothing was undone; {advice}"
    ))
}

/// A grant that may not read gives no detail.
async fn examine(request: &Request, path: &AbsPath, detail: Detail) -> Result<Option<Examined>> {
    let at = authorize(request, path)?;
    let may_read = at.ops().contains(Ops::READ);
    let examine = Examine(if may_read { detail } else { Detail::None });
    let answered = request.send_to(&at, Role::Privileged, LockOptions::BRIEF, &examine);
    match answered.await {
        Ok(answered) => Ok(answered.reply),
        Err(error) if error.is(Errno::NOTDIR) => Ok(None),
        Err(error) if matches!(error.worker_error(), Some(WorkerError::Link { .. })) => Ok(None),
        Err(error) => Err(error),
    }
}

/// The files as this session's grants show them.
struct WorkerDisk<'a> {
    request: &'a Request,
    /// The first thing that went wrong. It voids the plan.
    failure: OnceCell<Error>,
}

impl WorkerDisk<'_> {
    fn fail(&self, error: Error) -> io::Error {
        let _ = self.failure.set(error);
        io::ErrorKind::Other.into()
    }

    async fn examine(&self, path: &AbsPath, detail: Detail) -> io::Result<Option<Examined>> {
        if self.failure.get().is_some() {
            return Err(io::ErrorKind::Other.into());
        }
        let found = examine(self.request, path, detail).await;
        found.map_err(|error| self.fail(error))
    }

    fn readable(&self, path: &AbsPath) -> Option<Checked> {
        let at = authorize(self.request, path).ok()?;
        at.ops().contains(Ops::READ).then_some(at)
    }
}

impl Disk for WorkerDisk<'_> {
    async fn look(&self, path: &AbsPath) -> io::Result<Option<(Meta, Vec<u8>)>> {
        let found = self.examine(path, Detail::None).await?;
        Ok(found.map(|found| (found.meta, found.target.unwrap_or_default().into_vec())))
    }

    async fn read(&self, path: &AbsPath, _: &Meta, range: Range<u64>) -> io::Result<Vec<u8>> {
        let at = self.readable(path).ok_or(io::ErrorKind::PermissionDenied)?;
        let read = Read {
            offset: range.start,
            length: (range.end - range.start) as usize,
            encoding: Encoding::Bytes,
        };
        let request = self.request;
        match request
            .send_to(&at, Role::Privileged, LockOptions::BRIEF, &read)
            .await
        {
            Ok(answered) => Ok(answered.reply.data.into_bytes()),
            Err(error) => Err(self.fail(error)),
        }
    }

    /// A privileged worker sees hidden files, so outside a git folder it only counts.
    async fn names(&self, folder: &AbsPath) -> io::Result<Vec<Vec<u8>>> {
        if git::undo::listed(folder).is_none() || self.readable(folder).is_none() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let found = self.examine(folder, Detail::Names).await?;
        let names = found.into_iter().flat_map(|found| found.names);
        let is_name = |name: &Vec<u8>| folder.join(name).parent() == *folder;
        Ok(names.map(|name| name.into_vec()).filter(is_name).collect())
    }

    async fn count(&self, folder: &AbsPath) -> Option<usize> {
        let found = self.examine(folder, Detail::Entries).await.ok()??;
        found.entries?.try_into().ok()
    }

    async fn xattrs(&self, path: &AbsPath) -> Option<Xattrs> {
        let at = self.readable(path)?;
        let answered = self
            .request
            .send_to(&at, Role::Worker, LockOptions::BRIEF, &ReadXattrs);
        Some(answered.await.ok()?.reply)
    }

    async fn hash(&self, path: &AbsPath, range: Range<u64>) -> Option<String> {
        let detail = Detail::Hash {
            offset: range.start,
            length: range.end - range.start,
        };
        Some(hex(&self.examine(path, detail).await.ok()??.digest?))
    }

    /// Without a hash, only a change that is still under way can vouch for the file.
    fn trusts(&self, path: &AbsPath) -> bool {
        if self.request.options.actor == Actor::Rollback {
            return true;
        }
        self.fail(Code::Denied.because(format!(
            "this session may not read {path} to see that it is unchanged; the user can run \
             `grantfs undo`"
        )));
        false
    }

    fn sees_parent_of(&self, path: &AbsPath) -> bool {
        let Ok(at) = authorize(self.request, path) else {
            return false;
        };
        let is_inside = at.grant().is_folder() && at.grant().path().strictly_covers(path);
        is_inside && authorize(self.request, &path.parent()).is_ok()
    }
}
