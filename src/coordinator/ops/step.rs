//! One step of a change: stage it, then commit it. Every change to a file passes through `commit`.

use std::ops::Range;
use std::rc::Rc;

use super::Call;
use super::call::{Answered, Miss, unexpected};
use crate::coordinator::grants::Checked;
use crate::coordinator::grants::locks::{Claim, LockOptions};
use crate::coordinator::ipc::{Request, Worker};
use crate::coordinator::{Result, random_u64};
use crate::policy::RelPath;
use crate::state::undo::format::Record;
use crate::state::undo::writer::UndoWriter;
use crate::wire::{self, Change, Locking, Meta, Op, Place, Reply, Version};

/// A change that a worker holds ready, with the path locked. Dropping it lets go.
pub(super) struct Step {
    pub at: Checked,
    pub staged: wire::Prepared,
    /// Whole, once `with_whole_diff` has been through it.
    pub diff: Option<String>,
    pub request: Request,
    pub action: Action,
    /// The mode and group that a replaced file will have.
    pub access: Option<(u32, u32)>,
    pub recorded: Option<Recorded>,
    claim: Claim,
}

/// What a step does, as far as undo cares.
pub(super) enum Action {
    Write(Place),
    Folder,
    Remove,
    Rename(RelPath),
    Link(Vec<u8>),
    Mode(u32),
}

/// A step's lines in the undo store. Dropping this marks them as not made.
pub(super) struct Recorded {
    pub journal: &'static UndoWriter,
    pub change: u64,
    pub indexes: Range<u64>,
}

impl Drop for Recorded {
    fn drop(&mut self) {
        // Without the mark, undo finds the file as it was and passes over the step all the same.
        for index in self.indexes.clone() {
            let _ = self.journal.write(self.change, Record::Void(index));
        }
    }
}

pub(super) struct Committed {
    pub meta: Option<Meta>,
    pub lock_id: Option<String>,
}

/// Steps that are staged together share their locks.
#[derive(Clone, Copy)]
pub(super) struct Batch(u64);

impl Batch {
    pub fn new() -> Batch {
        Batch(random_u64())
    }

    pub fn stage(self, change: Change, if_version: Option<Version>) -> Op {
        Op::Prepare(wire::Prepare {
            path: RelPath::default(),
            change,
            if_version,
            locking: Locking::Brief,
            batch: self.0,
        })
    }
}

impl Step {
    /// `op` is what was staged.
    pub fn from(answered: Answered, op: &Op) -> Result<Step> {
        let Answered {
            at,
            reply,
            request,
            claim,
        } = answered;
        let (Reply::Prepared(mut staged), Op::Prepare(stage)) = (reply, op) else {
            return Err(unexpected(&request));
        };
        if staged.missing_parents >= at.relative().depth().max(1) {
            return Err(unexpected(&request));
        }
        let action = match &stage.change {
            Change::Write { place, .. } => Action::Write(*place),
            Change::Adopt { .. } => Action::Write(Place::Whole),
            Change::MakeFolder { .. } => Action::Folder,
            Change::Remove | Change::Hold => Action::Remove,
            Change::Rename { to, .. } => Action::Rename(to.clone()),
            Change::MakeLink { target, .. } => Action::Link(target.to_vec()),
            Change::SetFolderMode(mode) => Action::Mode(*mode),
        };
        let access = staged.before.and_then(|old| match &stage.change {
            Change::Write {
                place: Place::Whole,
                ..
            } => Some((old.mode & 0o777, old.group)),
            Change::Adopt {
                attributes: new, ..
            } => Some((new.mode & 0o777, new.group.unwrap_or(old.group))),
            _ => None,
        });
        Ok(Step {
            at,
            diff: staged.diff.take(),
            staged: *staged,
            request,
            action,
            access,
            recorded: None,
            claim,
        })
    }

    fn old_size(&self) -> u64 {
        self.staged
            .before
            .filter(|meta| meta.kind == wire::Kind::File)
            .map_or(0, |meta| meta.size)
    }

    /// Where the new bytes go.
    pub fn offset(&self) -> u64 {
        match self.action {
            Action::Write(Place::At(offset)) => offset,
            Action::Write(Place::Restore { offset, size }) => offset.min(size),
            Action::Write(Place::End) => self.old_size(),
            _ => 0,
        }
    }

    /// The bytes of the old file that the step destroys.
    pub fn lost_range(&self) -> Range<u64> {
        let (size, offset) = (self.old_size(), self.offset());
        let end = match self.action {
            Action::Write(Place::Restore { size: restored, .. }) if restored < size => size,
            Action::Write(Place::At(_) | Place::End | Place::Restore { .. }) => {
                offset.saturating_add(self.staged.length)
            }
            Action::Write(Place::Whole) | Action::Remove | Action::Link(_) => size,
            Action::Folder | Action::Rename(_) | Action::Mode(_) => 0,
        };
        offset.min(size)..end.min(size)
    }

    /// Keeps the step's record, for one that another step carries out.
    pub fn stands(&mut self) {
        self.recorded
            .iter_mut()
            .for_each(|recorded| recorded.indexes = 0..0);
    }
}

impl Call {
    /// Stages a change to a path that is resolved already.
    pub(super) async fn stage_at(
        &self,
        at: &Checked,
        worker: &Rc<Worker>,
        wish: &LockOptions,
        mut op: Op,
    ) -> Result<Step> {
        let answered = self
            .exchange(at, worker, wish, &mut op)
            .await
            .map_err(|miss| miss.on(at.path()))?;
        Step::from(answered, &op)
    }

    /// Fetches the part of the diff that did not fit in the worker's reply.
    pub(super) async fn with_whole_diff(&self, mut step: Step) -> Result<Step> {
        let Some(diff) = &mut step.diff else {
            return Ok(step);
        };
        // A byte that does not decode takes three, a mark comes before each line, and there are two sides.
        if step.staged.diff_length / 8 > self.session.policy.limits.file_bytes.max(4 << 20) {
            return Err(unexpected(&step.request));
        }
        let mut rest = Vec::new();
        while diff.len() + rest.len() < step.staged.diff_length {
            let read = Op::ReadDiff {
                stage: step.request.id,
                offset: rest.len(),
            };
            let mut request = step.request.worker.request(&read, None);
            let outcome = self
                .outcome(step.at.grant(), step.at.path(), &mut request)
                .await;
            match outcome.map_err(|miss| miss.on(step.at.path()))? {
                Reply::Bytes(block) if !block.is_empty() => rest.extend_from_slice(&block),
                _ => return Err(unexpected(&request)),
            }
        }
        diff.push_str(&String::from_utf8_lossy(&rest));
        Ok(step)
    }

    /// The only way to change a file. It refuses unless the step's record is on disk.
    pub(super) async fn commit(
        &self,
        mut step: Step,
        sync_folder: bool,
    ) -> Result<Committed, Miss> {
        self.record(&mut step).await?;
        self.make_durable().await?;
        let (at, worker) = (step.at.clone(), Rc::clone(&step.request.worker));
        // The path may have been revoked inside a wider grant while the old bytes were being saved.
        self.session.grants.check_still_granted(&at)?;
        step.request.open = false;
        let commit = async {
            let mut commit = worker.request(
                &Op::Commit {
                    stage: step.request.id,
                    sync_folder,
                },
                None,
            );
            match self.outcome(at.grant(), at.path(), &mut commit).await? {
                Reply::Committed(meta) => Ok(meta),
                _ => Err(Miss::Refused(unexpected(&commit))),
            }
        };
        // From here on the step may be made, even if a signal ends the wait for the reply.
        let indexes = step
            .recorded
            .as_mut()
            .map(|recorded| std::mem::take(&mut recorded.indexes));
        let outcome = self.with_temp_file(&at, &worker, commit).await;
        crate::util::failpoint::crash_point();
        // A worker that died, or a sync that failed, leaves it open whether the step was made.
        let is_not_made =
            matches!(&outcome, Err(Miss::WorkerError(fault)) if !fault.is(rustix::io::Errno::IO));
        if is_not_made {
            step.recorded
                .iter_mut()
                .zip(indexes)
                .for_each(|(recorded, indexes)| recorded.indexes = indexes);
        } else {
            self.change
                .borrow_mut()
                .iter_mut()
                .for_each(|open| open.made += 1);
        }
        let meta = outcome?;
        Ok(Committed {
            meta,
            lock_id: self
                .session
                .locks
                .settle(self.session, step.claim, &at, &worker),
        })
    }

    /// Notes where `worker` may have its temp file during `work`, so that a kill leaves nothing behind.
    pub(super) async fn with_temp_file<T, E>(
        &self,
        at: &Checked,
        worker: &Rc<Worker>,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let (marker, path) = (&self.session.marker, at.relative());
        marker.begin(&at.path().parent(), worker.temp_token);
        worker.writing.borrow_mut().push(path.clone());
        let outcome = work.await;
        if outcome.is_err() && at.grant().worker_pid() != Some(worker.pid) {
            // After a failed upload the restorer still has its temp file, and finds it even in a moved folder.
            let mut sweep = worker.request(&Op::Sweep { path: path.clone() }, None);
            let _ = self.outcome(at.grant(), at.path(), &mut sweep).await;
        }
        if worker.death().is_none() {
            let mut writing = worker.writing.borrow_mut();
            writing
                .iter()
                .position(|other| *other == path)
                .map(|index| writing.swap_remove(index));
            marker.end();
        }
        outcome
    }
}
