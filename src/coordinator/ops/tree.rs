//! Surveying and deleting trees.

use std::rc::Rc;

use super::Call;
use super::call::{Answered, lock_pauses, unexpected};
use super::intent::Intent;
use super::reading::not_found;
use super::step::Batch;
use crate::coordinator::grants::locks::LockOptions;
use crate::coordinator::grants::{Checked, Need, refusal};
use crate::coordinator::ipc::Worker;
use crate::coordinator::{Code, Error, Result};
use crate::policy::{AbsPath, ChangeKinds, FileKind, Ops, RelPath};
use crate::state::lock_file::{Key, Sharing};
use crate::wire::{
    Change, Kind, List, ListQuery, Meta, Obstacle, Op, Reply, Scanned, Scope, TreeEntry, TreeScan,
    WorkerError,
};

/// How many entries are locked at once while a tree is deleted.
const BATCH_ENTRIES: usize = 32;

/// What is about to happen to a tree.
#[derive(Clone, Copy)]
pub(super) struct Plan<'a> {
    pub source: &'a Checked,
    pub destination: Option<&'a AbsPath>,
    pub removing: bool,
}

pub(super) struct Removal {
    pub worker: Rc<Worker>,
    /// The operation that allows it.
    pub ops: Ops,
    /// Each entry must still be at the version that was surveyed.
    pub is_exact: bool,
}

impl Call {
    /// Finds the entry itself, never a link's target, and checks that it may go.
    pub(super) async fn resolve_removable(
        &self,
        path: AbsPath,
        ops: Ops,
    ) -> Result<(Checked, Meta)> {
        let (at, meta) = self.resolve_any(path, ops, false).await?;
        self.session.grants.check_movable(&at)?;
        let meta = meta.ok_or_else(|| not_found(at.path()))?;
        Ok((at, meta))
    }

    /// Returns the id of the lock that is kept, if one is.
    pub async fn delete(
        &self,
        raw_path: &str,
        recursive: bool,
        wish: &LockOptions,
    ) -> Result<Option<String>> {
        let [path] = self.enter_names([raw_path]).await?;
        let (at, meta) = self.resolve_removable(path, Ops::DELETE).await?;
        let entries = match meta.kind {
            Kind::Folder if !recursive => {
                self.spare_the_user_unless_empty(&at).await?;
                vec![TreeEntry {
                    path: RelPath::default(),
                    meta,
                    target: None,
                    readable: true,
                }]
            }
            _ => {
                self.survey(
                    Plan {
                        source: &at,
                        destination: None,
                        removing: true,
                    },
                    true,
                )
                .await?
            }
        };
        let mut intent = Intent::new("delete", ChangeKinds::DELETE, vec![at.path().clone()]);
        intent.loses(at.path(), &entries);
        intent.deleted = entries.len();
        // One file that is being written to may go as it is, unless the user has seen another version.
        let is_exact = self.begin(intent).await? || entries.len() > 1;
        let removal = Removal {
            worker: at.grant().worker().await?,
            ops: Ops::DELETE,
            is_exact,
        };
        self.remove_tree(&at, &entries, &removal, wish).await
    }

    /// The kernel refuses to remove a folder with entries, but only after the user has been asked.
    async fn spare_the_user_unless_empty(&self, folder: &Checked) -> Result<()> {
        if !self
            .session
            .policy
            .settings
            .ask
            .has_any(ChangeKinds::DELETE)
        {
            return Ok(());
        }
        let query = ListQuery {
            max_depth: 1,
            max_entries: 1,
            max_bytes: 1,
            ..ListQuery::default()
        };
        let op = Op::List(List {
            scope: Scope::default(),
            query,
        });
        match self
            .ask(
                folder.path().clone(),
                Need::of(Ops::LIST, FileKind::Folder),
                op,
            )
            .await
        {
            Ok(Answered {
                reply: Reply::Page(page),
                ..
            }) if !page.entries.is_empty() => Err(Error::from_fault(
                rustix::io::Errno::NOTEMPTY.into(),
                folder.path(),
            )),
            _ => Ok(()),
        }
    }

    /// Has the worker look at every entry, then judges each returned name again.
    pub(super) async fn survey(
        &self,
        plan: Plan<'_>,
        with_entries: bool,
    ) -> Result<Vec<TreeEntry>> {
        let (
            Plan {
                source,
                destination,
                removing,
            },
            folder,
        ) = (plan, &plan.source.grant().folder);
        let held = self.session.locks.paths_beneath(source.path());
        let mut op = Op::TreeScan(TreeScan {
            path: RelPath::default(),
            removing,
            destination: destination.map(|path| path.bytes().to_vec().into()),
            with_entries,
            held: held
                .iter()
                .filter_map(|path| path.relative_to(folder))
                .collect(),
        });
        let worker = source.grant().worker().await?;
        let mut pauses = lock_pauses(self.dialect);
        let Answered { reply, request, .. } = loop {
            // What is added to a tree after its survey would go with it unchecked.
            if removing {
                self.lock_keys(&Key::of_paths(
                    [source.path()].into_iter().chain(destination),
                    Sharing::Exclusive,
                ))
                .await?;
            }
            let answered = self
                .exchange(source, &worker, &LockOptions::default(), &mut op)
                .await;
            let answered = answered.map_err(|miss| miss.on(source.path()))?;
            let is_locked = matches!(
                answered.reply,
                Reply::Scanned(Scanned::Blocked(_, _, Obstacle::Locked))
            );
            let Some(pause) = pauses.next().filter(|_| is_locked) else {
                break answered;
            };
            // The file's holder may need to write before it lets go.
            if self.change.borrow().is_none() {
                self.path_locks.borrow_mut().unlock_all();
            }
            self.unless_cancelled(tokio::time::sleep(pause)).await?;
        };
        match reply {
            Reply::Scanned(Scanned::Blocked(path, kind, obstacle)) => {
                Err(self.blocked(plan, &path, kind, obstacle))
            }
            Reply::Scanned(Scanned::Clear(entries))
                if !with_entries || entries.first().is_some_and(|top| top.path.is_empty()) =>
            {
                entries
                    .iter()
                    .try_for_each(|entry| self.check_entry(plan, &entry.path, entry.meta.kind))?;
                Ok(entries)
            }
            _ => Err(unexpected(&request)),
        }
    }

    pub(super) fn check_entry(&self, plan: Plan, entry: &RelPath, kind: Kind) -> Result<()> {
        let (rules, top) = (&self.session.policy.rules, plan.source.path());
        let (from, to) = (top.join(entry), plan.destination.map(|to| to.join(entry)));
        let shape = kind.shape();
        let as_link = || rules.forbidding_link(to.as_ref().filter(|_| kind == Kind::Link)?);
        let Some(rule) = rules
            .forbidding_transfer(&from, to.as_ref(), plan.removing, shape)
            .or_else(as_link)
        else {
            return Ok(());
        };
        // A hidden name stays hidden, even in the refusal.
        if rules.denies_read(&from, shape).is_some() {
            return Err(
                Code::Denied.because(format!("{top} holds something that is off limits: {rule}"))
            );
        }
        let is_about_source = plan.removing && rules.denies_write(&from, shape).is_some();
        Err(refusal(
            to.as_ref().filter(|_| !is_about_source).unwrap_or(&from),
            &rule,
        ))
    }

    fn blocked(&self, plan: Plan, entry: &RelPath, kind: Kind, obstacle: Obstacle) -> Error {
        if let Err(refused) = self.check_entry(plan, entry, kind) {
            return refused;
        }
        if let Err(refused) =
            self.authorize_beneath(plan.source, entry, Need::of(Ops::STAT, kind.shape()))
        {
            return refused;
        }
        let (path, limits) = (plan.source.path().join(entry), &self.session.policy.limits);
        match obstacle {
            Obstacle::HardLinked => Error::from_fault(WorkerError::HardLinked, &path),
            Obstacle::Locked => Error::from_fault(WorkerError::Locked, &path),
            Obstacle::Rule | Obstacle::Unreadable | Obstacle::Unwritable => {
                Error::from_fault(rustix::io::Errno::ACCESS.into(), &path)
            }
            Obstacle::TooDeep => Code::Quota.because(format!(
                "{path} is over {} folders deep; start further down",
                limits.walk_depth
            )),
            Obstacle::TooMany => Code::Quota.because(format!(
                "{path} has over {} entries; take it in parts",
                limits.tree_entries
            )),
        }
        .adding("Nothing was changed")
    }

    /// Removes the surveyed entries, contents before folders. `wish` is for the top.
    pub(super) async fn remove_tree(
        &self,
        top: &Checked,
        entries: &[TreeEntry],
        removal: &Removal,
        wish: &LockOptions,
    ) -> Result<Option<String>> {
        let (mut removed, mut lock_id, brief) = (0, None, LockOptions::default());
        for group in entries.rchunks(BATCH_ENTRIES) {
            let (batch, mut steps) = (Batch::new(), Vec::new());
            for entry in group.iter().rev() {
                let need = Need::of(removal.ops, entry.meta.kind.shape()).as_tree_entry();
                let at = self.authorize_beneath(top, &entry.path, need)?;
                let op = batch.stage(
                    Change::Remove,
                    removal.is_exact.then(|| entry.meta.version()),
                );
                let mut step = self
                    .stage_at(
                        &at,
                        &removal.worker,
                        if entry.path.is_empty() { wish } else { &brief },
                        op,
                    )
                    .await?;
                self.record(&mut step).await?;
                steps.push(step);
            }
            for step in steps {
                removed += 1;
                let path = step.at.path().clone();
                lock_id = self
                    .commit(step, removed == entries.len())
                    .await
                    .map_err(|miss| miss.on(&path))?
                    .lock_id;
            }
            self.on_progress
                .as_ref()
                .inspect(|report| report(removed as u64));
        }
        Ok(lock_id)
    }

    /// Checks one entry of a tree, for the worker that serves the tree's top.
    pub(super) fn authorize_beneath(
        &self,
        top: &Checked,
        entry: &RelPath,
        need: Need,
    ) -> Result<Checked> {
        let at = self
            .session
            .grants
            .authorize(top.path().join(entry), need, Some(top.grant()))?;
        if !Rc::ptr_eq(at.grant(), top.grant()) {
            return Err(Code::Denied.because(format!(
                "{} belongs to another grant; take it by itself",
                at.path()
            )));
        }
        Ok(at)
    }
}
