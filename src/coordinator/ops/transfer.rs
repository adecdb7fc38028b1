//! Copying and renaming. A rename is made by one worker where a grant covers both ends, and
//! otherwise by copy, verify and delete.

use std::collections::BTreeSet;

use rustix::io::Errno;

use super::delete::{apply_steps, removals};
use super::lookup::{LIST_FOLDER, find, find_removable, locate_name, refuse_final_slash, resolve};
use super::read::lock;
use crate::config::ChangeKinds;
use crate::coordinator::change::{
    self, Action, Applied, Contents, Expected, Intent, Plan, Step, check_transfer, scan_tree,
};
use crate::coordinator::error::{Cause, Code, Error, Result};
use crate::coordinator::grants::{Checked, LockOptions, Need};
use crate::coordinator::queue::Access;
use crate::coordinator::request::Request;
use crate::policy::path::loose;
use crate::policy::{AbsPath, Ops, RelPath, Transfer};
use crate::util::escape::Escaped;
use crate::wire::spawn::Role;
use crate::wire::{Attributes, Existing, Kind, Meta, TreeEntry, WorkerError};

/// Never overwrites.
pub async fn copy(
    request: &Request,
    raw_from: &str,
    raw_to: &str,
    recursive: bool,
) -> Result<Applied> {
    let locate = || Ok([request.locate(raw_from)?, request.locate(raw_to)?]);
    let [from, to] = request.enter_with(locate, Access::Change).await?;
    let (from, meta) = find(request, from, Ops::READ).await?;
    if meta.kind == Kind::Folder {
        request.authorize(from.path().clone(), LIST_FOLDER)?;
        if !recursive || !from.grant().is_folder() {
            let message = format!("{} is a folder; copy it with recursive: true", from.path());
            let error = Code::InvalidParams.because(message);
            return Err(error.caused_by(Cause::NeedsRecursive));
        }
    }
    let (to, None) = resolve_destination(request, &from, meta.kind, raw_to, to).await? else {
        let message =
            "the destination already exists; give the copy's own new path, not its folder";
        return Err(Code::Exists.because(message));
    };
    let entries = scan_tree(request, &from, Transfer::CopyTo(to.path().clone()), true).await?;
    let paths = vec![from.path().clone(), to.path().clone()];
    let mut intent = Intent::new("copy", ChangeKinds::ADD, paths);
    intent.exclusive = vec![to.path().clone()];
    add_copies(&mut intent, to.path(), &entries);
    let plan = Plan {
        intent,
        steps: copies(request, &from, &to, &entries, Existing::Refused)?,
        is_copy: true,
        ..Plan::default()
    };
    change::apply(request, &plan).await
}

/// The two ends of a move, and what is at each.
struct Move {
    from: Checked,
    meta: Meta,
    to: Checked,
    /// What is overwritten.
    replaced: Option<(Checked, TreeEntry)>,
}

/// Returns the id of the lock that is kept, if one is.
pub async fn rename(
    request: &Request,
    raw_from: &str,
    raw_to: &str,
    overwrite: bool,
    lock: LockOptions,
) -> Result<Option<String>> {
    let locate = || {
        Ok([
            locate_name(request, raw_from)?,
            locate_name(request, raw_to)?,
        ])
    };
    let [from, to] = request.enter_with(locate, Access::Change).await?;
    let (from, meta) = find_removable(request, from, Ops::RENAME).await?;
    let (to, existing) = resolve_destination(request, &from, meta.kind, raw_to, to).await?;
    let replaced = match existing {
        Some(existing) => {
            Some(check_replaceable(request, (&from, meta), (&to, existing), overwrite).await?)
        }
        None => None,
    };
    let transfer = Transfer::MoveTo(to.path().clone());
    check_transfer(request, &from, &transfer, &RelPath::default(), meta.kind)?;

    let ops = if existing.is_some() {
        Ops::RENAME.union(Ops::DELETE)
    } else {
        Ops::RENAME
    };
    // The gate cannot see that a file holds no credential, but a copy is made of what is shown.
    let rules = &request.session.policy.rules;
    let must_copy = meta.kind == Kind::File && rules.move_changes_blanking(from.path(), to.path());
    let grants = request.session.grants;
    let the_move = Move {
        from,
        meta,
        to,
        replaced,
    };
    if !must_copy && let Some(shared) = grants.shared_grant(&the_move.from, &the_move.to, ops) {
        // Where the filesystem lacks RENAME_NOREPLACE, a privileged worker looks first. It holds
        // no kept lock, and must not serve a grant that may not overwrite.
        let has_locks = lock.keep || !request.session.locks.beneath(shared.path()).is_empty();
        let roles = match shared.ops().contains(Ops::WRITE) && !has_locks {
            true => &[Role::Worker, Role::Privileged][..],
            false => &[Role::Worker],
        };
        for role in roles {
            let renamed = the_move.by_rename(request, shared.clone(), *role, lock.clone());
            let outcome = renamed.await;
            match outcome.as_ref().err().and_then(Error::worker_error) {
                Some(WorkerError::NoSafeRename) => {}
                Some(WorkerError::OtherFilesystem) => break,
                _ => return outcome,
            }
        }
    }
    Box::pin(the_move.by_copy(request, &lock)).await
}

fn is_same(a: &Meta, b: &Meta) -> bool {
    (a.kind, a.size, a.modified, a.created) == (b.kind, b.size, b.modified, b.created)
}

async fn check_replaceable(
    request: &Request,
    (from, meta): (&Checked, Meta),
    (to, existing): (&Checked, Meta),
    overwrite: bool,
) -> Result<(Checked, TreeEntry)> {
    let (from, to) = (from.path(), to.path());
    // exFAT's inode numbers follow the spelling, so they cannot tell that the two are one.
    if from != to && loose(from.bytes()) == loose(to.bytes()) && is_same(&meta, &existing) {
        return Err(Code::Exists.because(format!(
            "{to} is {from} itself, since its filesystem ignores case; move it to a third \
                 name, and a second later to this one"
        )));
    }
    if !overwrite && existing.kind == Kind::Folder {
        let inside = to.join(from.name());
        let message =
            format!("{to} already exists; to move into it, give the new path itself: {inside}");
        return Err(Code::Exists.because(message));
    }
    if !overwrite {
        return Err(Error::from_worker(Errno::EXIST, to).caused_by(Cause::Replaceable));
    }
    if existing.identity == meta.identity {
        return Err(Error::from_worker(Errno::EXIST, to));
    }
    let doomed = request.authorize(to.clone(), Need::of(Ops::DELETE, existing.kind.into()))?;
    request.session.grants.check_displace(&doomed)?;
    match (meta.kind == Kind::Folder, existing.kind == Kind::Folder) {
        (true, false) => return Err(Error::from_worker(Errno::NOTDIR, to)),
        (false, true) => return Err(Error::from_worker(Errno::ISDIR, to)),
        _ => {}
    }
    let mut readable = true;
    if existing.kind == Kind::File {
        let scanned = scan_tree(request, &doomed, Transfer::Delete, true).await?;
        readable = scanned.iter().all(|entry| entry.readable);
    }
    let entry = TreeEntry {
        path: RelPath::default(),
        meta: existing,
        target: None,
        readable,
    };
    Ok((doomed, entry))
}

impl Move {
    fn transfer(&self) -> Transfer {
        Transfer::MoveTo(self.to.path().clone())
    }

    fn intent(&self) -> Intent {
        let paths = vec![self.from.path().clone(), self.to.path().clone()];
        let mut intent = Intent::new("move", ChangeKinds::RENAME, paths);
        intent.depends_on(Some(&self.meta));
        // A file is kept in its place by its `flock`.
        if self.meta.kind != Kind::File {
            intent.exclusive.clone_from(&intent.paths);
        }
        if let Some((_, entry)) = &self.replaced {
            intent.kinds |= ChangeKinds::OVERWRITE | ChangeKinds::DELETE;
            intent.loses(self.to.path(), std::slice::from_ref(entry));
        }
        intent
    }

    /// `shared` is the source, under a grant that covers both ends.
    async fn by_rename(
        &self,
        request: &Request,
        shared: Checked,
        role: Role,
        lock: LockOptions,
    ) -> Result<Option<String>> {
        let to = self.to.path();
        let mut expected = Expected::VersionIfShown(self.meta.version());
        if self.meta.kind == Kind::Folder {
            let to_copy = scan_tree(request, &self.from, self.transfer(), false).await?;
            if !to_copy.is_empty() {
                return Box::pin(self.by_copy(request, &lock)).await;
            }
            expected = Expected::Version(self.meta.version());
        }
        let replaced = self.replaced.as_ref();
        let replaced = replaced.map(|(at, entry)| (at.clone(), entry.meta.version()));
        let rename = Action::Rename {
            to: to.clone(),
            kind: self.meta.kind,
            replaced,
        };
        let steps = vec![Step {
            lock,
            ..Step::new(shared, role, rename, expected)
        }];
        let mut intent = self.intent();
        if role == Role::Privileged {
            // No other session may take the name between the look and the rename.
            intent.exclusive.clone_from(&intent.paths);
        }
        let applied = apply_steps(request, intent, steps).await?;

        // The holder of the overwritten file goes on holding its name: that is how it saves by rename.
        let locks = request.session.locks;
        let overwritten = locks.beneath(to);
        locks.release(|lock| to.covers(&lock.path)).await;
        locks.follow_rename(self.from.path(), to);
        relock(request, overwritten).await;
        Ok(applied.lock_id)
    }

    async fn by_copy(&self, request: &Request, options: &LockOptions) -> Result<Option<String>> {
        let Move { from, to, .. } = self;
        let locks = request.session.locks;
        let worker = request.worker(from.grant(), Role::Worker).await?;
        locks.claim(from.path(), &worker, options)?;
        let entries = scan_tree(request, from, self.transfer(), true).await?;
        let mut intent = self.intent();
        add_copies(&mut intent, to.path(), &entries);
        intent.saves(intent.written_bytes);

        let existing = if self.replaced.is_some() {
            Existing::Allowed
        } else {
            Existing::Refused
        };
        let mut steps = copies(request, from, to, &entries, existing)?;
        // A grant that may rename but not delete has the source removed by a privileged worker.
        let role = if from.ops().contains(Ops::DELETE) {
            Role::Worker
        } else {
            Role::Privileged
        };
        let release = Step::new(from.clone(), role, Action::ReleaseLocks, Expected::Anything);
        steps.push(release);
        steps.extend(removals(request, from, &entries, Ops::RENAME, role)?);
        let held = locks.beneath(from.path());
        apply_steps(request, intent, steps).await?;

        let own_lock = held
            .iter()
            .find(|(path, _)| path == from.path())
            .map(|(_, id)| id.clone());
        let moved = held
            .into_iter()
            .filter_map(|(path, id)| Some((path.moved(from.path(), to.path())?, id)));
        relock(request, moved.collect()).await;
        if own_lock.is_none() && options.keep {
            return Ok(lock(request, to.path().clone()).await);
        }
        Ok(own_lock)
    }
}

/// Takes locks again under the ids that the peer knows. One that cannot be had is reported when
/// it is next used.
async fn relock(request: &Request, locks: Vec<(AbsPath, String)>) {
    for (path, id) in locks {
        if lock(request, path.clone()).await.is_some() {
            request.session.locks.keep_id(&path, id);
        }
    }
}

/// Checks where a copy or a move will land, and says what is there now.
async fn resolve_destination(
    request: &Request,
    from: &Checked,
    kind: Kind,
    raw_path: &str,
    path: AbsPath,
) -> Result<(Checked, Option<Meta>)> {
    let (to, existing) = resolve(request, path, Need::of(Ops::CREATE, kind.into()), false).await?;
    if kind != Kind::Folder {
        refuse_final_slash(raw_path, to.path())?;
    }
    if from.path().strictly_covers(to.path()) {
        let message = format!(
            "{} cannot go into itself; choose a place outside it",
            from.path()
        );
        return Err(Code::InvalidParams.because(message));
    }
    if existing.is_none() {
        request.session.grants.check_displace(&to)?;
        let parent = to.path().parent();
        if to.grant().path().strictly_covers(&parent)
            && let (_, None) =
                resolve(request, parent, Need::of(to.ops(), kind.into()), false).await?
        {
            return Err(Error::from_worker(WorkerError::NoParent, to.path()));
        }
    }
    Ok((to, existing))
}

fn add_copies(intent: &mut Intent, to: &AbsPath, entries: &[TreeEntry]) {
    for entry in entries {
        intent.depends_on(Some(&entry.meta));
        let mut detail = String::new();
        if entry.meta.kind == Kind::File {
            intent.written_bytes = intent.written_bytes.saturating_add(entry.meta.size);
            detail = format!(" ({} bytes)", entry.meta.size);
        } else if let Some(target) = &entry.target {
            detail = format!(" -> {}", Escaped(&target[..]));
        }
        intent.listing += &format!("+{}{detail}\n", to.join(&entry.path));
    }
}

/// The steps that copy a scanned tree. `existing` says whether a file at the top may be replaced.
fn copies(
    request: &Request,
    from: &Checked,
    to: &Checked,
    entries: &[TreeEntry],
    existing: Existing,
) -> Result<Vec<Step>> {
    let grants = request.session.grants;
    let mut steps = Vec::new();
    let mut last_steps = Vec::new();
    for entry in entries {
        let (path, meta) = (&entry.path, &entry.meta);
        let source = grants.authorize_beneath(from, path, Need::of(Ops::READ, meta.kind.into()))?;
        if meta.kind == Kind::Other {
            let error = Error::from_worker(WorkerError::WrongKind(Kind::Other), source.path());
            return Err(error.adding("Nothing was changed"));
        }
        let at = grants.authorize_beneath(to, path, Need::of(Ops::CREATE, meta.kind.into()))?;
        let existing = if path.is_empty() {
            existing
        } else {
            Existing::Refused
        };
        let step = |at, action| Step {
            original: Some((source.clone(), meta.group)),
            ..Step::new(at, Role::Privileged, action, Expected::Anything)
        };
        let action = match meta.kind {
            Kind::File => {
                let attributes = Attributes {
                    mode: meta.mode,
                    group: Some(meta.group),
                    modified: Some(meta.modified),
                };
                Action::PutFile {
                    contents: Contents::File(source.clone(), *meta),
                    attributes,
                    existing,
                }
            }
            Kind::Link => Action::MakeLink {
                target: entry.target.clone().unwrap_or_default().into_vec(),
                existing,
            },
            Kind::Folder | Kind::Other => {
                // As closed to others as the source from the start, but open to us until it is filled.
                if meta.mode & 0o700 != 0o700 {
                    last_steps.push(step(at.clone(), Action::SetFolderMode(meta.mode)));
                }
                Action::MakeFolder {
                    mode: Some(meta.mode | 0o700),
                    existing: Existing::Refused,
                }
            }
        };
        steps.push(step(at, action));
    }
    // A folder is synced once, with the last entry that it gets.
    let mut folders = BTreeSet::new();
    for step in steps.iter_mut().rev() {
        step.sync_folder = folders.insert(step.at.path().parent());
    }
    steps.extend(last_steps.into_iter().rev());
    Ok(steps)
}
