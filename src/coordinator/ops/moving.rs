//! Copying and renaming. A rename is made by one worker where a grant covers both ends,
//! and otherwise by copy, verify and delete.

use rustix::io::Errno;

use super::Call;
use super::call::Miss;
use super::change::refuse_folder_spelling;
use super::copy::Copier;
use super::intent::Intent;
use super::reading::ReadRange;
use super::step::Batch;
use super::tree::{Plan, Removal};
use crate::coordinator::grants::locks::LockOptions;
use crate::coordinator::grants::{Checked, Dialect, Need};
use crate::coordinator::queue::Access;
use crate::coordinator::{Code, Error, Result};
use crate::policy::{AbsPath, ChangeKinds, Ops, RelPath};
use crate::wire::{Change, Encoding, Existing, Kind, Meta, TreeEntry, WorkerError};

fn bytes_in(entries: &[TreeEntry]) -> u64 {
    entries
        .iter()
        .filter(|entry| entry.meta.kind == Kind::File)
        .fold(0, |total, entry| total.saturating_add(entry.meta.size))
}

/// The two ends of a move, and what is at each.
#[derive(Clone, Copy)]
struct Ends<'a> {
    from: &'a Checked,
    meta: Meta,
    to: &'a Checked,
    existing: Option<Meta>,
    /// Whether what is overwritten can be saved for undo.
    readable: bool,
}

impl Ends<'_> {
    fn plan(&self) -> Plan<'_> {
        Plan {
            source: self.from,
            destination: Some(self.to.path()),
            removing: true,
        }
    }

    fn intent(&self) -> Intent {
        let mut intent = Intent::new(
            "move",
            ChangeKinds::RENAME,
            vec![self.from.path().clone(), self.to.path().clone()],
        );
        intent.depends_on(Some(&self.meta));
        // A file is kept in its place by its `flock`.
        if self.meta.kind != Kind::File {
            intent.exclusive = vec![self.from.path().clone(), self.to.path().clone()];
        }
        if let Some(meta) = self.existing {
            intent.kinds = intent
                .kinds
                .with(ChangeKinds::OVERWRITE)
                .with(ChangeKinds::DELETE);
            intent.loses(
                self.to.path(),
                &[TreeEntry {
                    path: RelPath::default(),
                    meta,
                    target: None,
                    readable: self.readable,
                }],
            );
        }
        intent
    }
}

impl Call {
    /// Checks where a copy or a move will land, and says what is there now.
    pub(super) async fn resolve_destination(
        &self,
        from: &Checked,
        kind: Kind,
        raw_path: &str,
        path: AbsPath,
    ) -> Result<(Checked, Option<Meta>)> {
        let (to, existing) = self
            .resolve(path, Need::of(Ops::CREATE, kind.shape()), false)
            .await?;
        if kind != Kind::Folder {
            refuse_folder_spelling(raw_path, to.path())?;
        }
        if from.path().strictly_covers(to.path()) {
            return Err(Code::InvalidParams.because(format!(
                "{} cannot go into itself; choose a place outside it",
                from.path()
            )));
        }
        if existing.is_none() {
            self.session.grants.check_movable(&to)?;
            let parent = to.path().parent();
            if to.grant().path.strictly_covers(&parent)
                && self
                    .resolve(parent, Need::of(to.ops(), kind.shape()), false)
                    .await?
                    .1
                    .is_none()
            {
                return Err(Error::from_fault(WorkerError::NoParent, to.path()));
            }
        }
        Ok((to, existing))
    }

    /// Never overwrites. Returns how many entries were copied.
    pub async fn copy(&self, source: &str, destination: &str, recursive: bool) -> Result<usize> {
        let raw_path = destination;
        let [source, destination] = self.enter([source, destination], Access::Change).await?;
        let (from, meta) = self.find(source, Ops::READ).await?;
        if meta.kind == Kind::Folder {
            self.authorize(from.path().clone(), Need::of(Ops::LIST, meta.kind.shape()))?;
            if !recursive || !from.grant().is_folder {
                return Err(Code::InvalidParams.because(format!(
                    "{} is a folder; copy it with recursive: true",
                    from.path()
                )));
            }
        }
        let (to, None) = self
            .resolve_destination(&from, meta.kind, raw_path, destination)
            .await?
        else {
            return Err(Code::Exists.because(
                "the destination already exists; give the copy's own new path, not its folder",
            ));
        };
        let entries = self
            .survey(
                Plan {
                    source: &from,
                    destination: Some(to.path()),
                    removing: false,
                },
                true,
            )
            .await?;
        let mut intent = Intent::new(
            "copy",
            ChangeKinds::ADD,
            vec![from.path().clone(), to.path().clone()],
        );
        entries
            .iter()
            .for_each(|entry| intent.depends_on(Some(&entry.meta)));
        intent.written = bytes_in(&entries);
        intent.exclusive = vec![to.path().clone()];
        self.begin(intent).await?;
        Copier::run(self, &from, &to, &entries, Existing::Refused)
            .await
            .map(|()| entries.len())
    }

    /// Returns the id of the lock that is kept, if one is.
    pub async fn rename(
        &self,
        old: &str,
        new: &str,
        overwrite: bool,
        wish: &LockOptions,
    ) -> Result<Option<String>> {
        let raw_path = new;
        let [old, new] = self.enter_names([old, new]).await?;
        let (from, meta) = self
            .forgiving(old, async |old| {
                self.resolve_removable(old, Ops::RENAME).await
            })
            .await?;
        let (to, existing) = self
            .resolve_destination(&from, meta.kind, raw_path, new)
            .await?;
        let mut readable = true;
        if let Some(existing) = existing {
            if !overwrite && existing.kind == Kind::Folder {
                let inside = to.path().join(from.path().name());
                return Err(Code::Exists.because(format!(
                    "{} already exists; to move into it, give the new path itself: {inside}",
                    to.path()
                )));
            }
            if !overwrite || existing.identity == meta.identity {
                let exists = Error::from_fault(Errno::EXIST.into(), to.path());
                return Err(if overwrite || self.dialect == Dialect::Tools {
                    exists
                } else {
                    exists.adding("To replace it, pass overwrite: true")
                });
            }
            let doomed = self.authorize(
                to.path().clone(),
                Need::of(Ops::DELETE, existing.kind.shape()),
            )?;
            self.session.grants.check_movable(&doomed)?;
            if (existing.kind == Kind::Folder) != (meta.kind == Kind::Folder) {
                let errno = if meta.kind == Kind::Folder {
                    Errno::NOTDIR
                } else {
                    Errno::ISDIR
                };
                return Err(Error::from_fault(errno.into(), to.path()));
            }
            if existing.kind == Kind::File {
                let plan = Plan {
                    source: &doomed,
                    destination: None,
                    removing: true,
                };
                readable = self
                    .survey(plan, true)
                    .await?
                    .iter()
                    .all(|entry| entry.readable);
            }
        }
        let ends = Ends {
            from: &from,
            meta,
            to: &to,
            existing,
            readable,
        };
        self.check_entry(ends.plan(), &RelPath::default(), meta.kind)?;

        let ops = if existing.is_some() {
            Ops::RENAME.with(Ops::DELETE)
        } else {
            Ops::RENAME
        };
        if let Some(shared) = self.session.grants.shared_grant(&from, &to, ops) {
            if meta.kind == Kind::Folder {
                self.survey(ends.plan(), false).await?;
            }
            match self.rename_within(&shared, &ends, wish).await {
                Err(Miss::WorkerError(WorkerError::OtherFilesystem)) => {}
                Err(Miss::WorkerError(fault))
                    if fault.is(Errno::NOENT) || fault == WorkerError::Raced =>
                {
                    return Err(Error::from_fault(fault, from.path()));
                }
                outcome => return outcome.map_err(|miss| miss.on(to.path())),
            }
        }
        self.move_across(&ends, wish).await
    }

    async fn rename_within(
        &self,
        from: &Checked,
        ends: &Ends<'_>,
        wish: &LockOptions,
    ) -> Result<Option<String>, Miss> {
        let (session, to, batch) = (self.session, ends.to, Batch::new());
        // A folder must be the one that was surveyed, and anything that the user saw must be unchanged.
        let is_exact = self.begin(ends.intent()).await? || ends.meta.kind == Kind::Folder;
        let relative = to
            .path()
            .relative_to(&from.grant().folder)
            .unwrap_or_default();
        let rename = Change::Rename {
            to: relative,
            overwrite: ends.existing.is_some(),
        };
        let rename = batch.stage(rename, is_exact.then(|| ends.meta.version()));
        let step = self
            .stage_at(from, &from.grant().worker().await?, wish, rename)
            .await?;
        if step
            .staged
            .before
            .is_none_or(|now| now.kind != ends.meta.kind)
        {
            return Err(Miss::WorkerError(WorkerError::Raced));
        }
        let mut overwritten = None;
        if let Some(existing) = ends.existing {
            let at = self.authorize(
                to.path().clone(),
                Need::of(Ops::DELETE, existing.kind.shape()),
            )?;
            let (worker, hold) = (
                at.grant().worker().await?,
                batch.stage(Change::Hold, Some(existing.version())),
            );
            self.record(
                overwritten.insert(
                    self.stage_at(&at, &worker, &LockOptions::default(), hold)
                        .await?,
                ),
            )
            .await?;
        }
        let committed = self.commit(step, true).await;
        if let Some(mut step) =
            overwritten.filter(|_| !matches!(committed, Err(Miss::WorkerError(_))))
        {
            step.stands();
        }
        let lock_id = committed?.lock_id;
        let replaced = session.locks.release_beneath(session, to.path()).await;
        session.locks.follow_rename(from.path(), to.path());
        // The holder of the overwritten file goes on holding its name: that is how it saves by rename.
        self.relock(
            replaced
                .iter()
                .map(|lock| (lock.path.clone(), lock.id.clone())),
        )
        .await;
        Ok(lock_id)
    }

    async fn move_across(&self, ends: &Ends<'_>, wish: &LockOptions) -> Result<Option<String>> {
        let (Ends { from, to, .. }, session) = (*ends, self.session);
        let worker = from.grant().worker().await?;
        session
            .locks
            .claim(from, &worker, wish, &session.policy.limits)?;
        let (entries, mut intent) = (self.survey(ends.plan(), true).await?, ends.intent());
        entries
            .iter()
            .for_each(|entry| intent.depends_on(Some(&entry.meta)));
        intent.written = bytes_in(&entries);
        intent.saves(intent.written);
        self.begin(intent).await?;
        let existing = if ends.existing.is_some() {
            Existing::Allowed
        } else {
            Existing::Refused
        };
        Copier::run(self, from, to, &entries, existing).await?;

        // A grant that may rename but not delete has the source removed by a restorer.
        let restorer = if from.ops().has(Ops::DELETE) {
            None
        } else {
            Some(from.grant().restorer().await?)
        };
        let locks = session.locks.release_beneath(session, from.path()).await;
        let worker = restorer
            .as_ref()
            .map_or(worker, |restorer| restorer.0.clone());
        self.remove_tree(
            from,
            &entries,
            &Removal {
                worker,
                ops: Ops::RENAME,
                is_exact: true,
            },
            &LockOptions::default(),
        )
        .await?;
        let moved = locks
            .iter()
            .filter_map(|lock| Some((lock.path.moved(from.path(), to.path())?, lock.id.clone())));
        self.relock(moved).await;
        match locks.iter().find(|lock| lock.path == *from.path()) {
            Some(lock) => Ok(Some(lock.id.clone())),
            None if wish.keep => Ok(self.lock(to.path().clone()).await.ok().flatten()),
            None => Ok(None),
        }
    }

    /// Takes locks again under the ids that the peer knows. One that cannot be had is reported when next used.
    async fn relock(&self, locks: impl Iterator<Item = (AbsPath, String)>) {
        for (path, id) in locks {
            if self.lock(path.clone()).await.is_ok() {
                self.session.locks.keep_id(&path, id);
            }
        }
    }

    async fn lock(&self, path: AbsPath) -> Result<Option<String>> {
        let nothing = ReadRange {
            offset: 0,
            length: 0,
            encoding: Encoding::Bytes,
        };
        Ok(self
            .read_at(
                path,
                nothing,
                &LockOptions {
                    keep: true,
                    id: None,
                },
            )
            .await?
            .lock_id)
    }
}
