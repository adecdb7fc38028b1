//! Has workers make the steps of a change. Nothing else does.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::{StreamExt as _, stream};
use rustix::io::Errno;

use super::batch;
use super::contents::{read_whole, upload};
use super::plan::{Action, Applied, Contents, Expected, Step};
use super::ready::{Ready, with_temp_file};
use super::record::Recorder;
use super::stale::OwnSteps;
use super::step::{PreparedStep, StepKind};
use crate::coordinator::error::{Cause, Code, Error, Result};
use crate::coordinator::grants::{Checked, LockOptions};
use crate::coordinator::ipc::Worker;
use crate::coordinator::request::Request;
use crate::policy::AbsPath;
use crate::util::random_u64;
use crate::wire::spawn::Role;
use crate::wire::{
    Change, Content, Diff, Durability, Existing, Kind, Meta, NewBytes, Place, Prepare, ReadXattrs,
    Snapshot, SyncDeferred, Target, Version, WorkerError, Xattrs,
};

/// Enough requests to keep a worker busy. Each one's time limit includes its wait for the others.
const IN_FLIGHT: usize = 16;
/// Fewer steps are synced one by one, since a whole filesystem may have much else to write.
const MIN_DEFERRED_STEPS: usize = 32;

pub struct Committer<'a> {
    request: &'a Request,
    recorder: Option<&'a mut Recorder>,
    /// The user has seen the change, so the files must be as they were then.
    was_shown: bool,
    /// The version that each step so far has left at its path, where that is known.
    versions_left: Vec<Option<Version>>,
    /// Steps that are prepared together share their locks.
    batch: u64,
    own_steps: OwnSteps,
    defers_sync: bool,
    is_copy: bool,
    /// The workers that have steps to sync, by their process id.
    unsynced: BTreeMap<i32, (Rc<Worker>, Checked)>,
    pub applied: Applied,
}

impl<'a> Committer<'a> {
    pub fn new(
        request: &'a Request,
        recorder: Option<&'a mut Recorder>,
        was_shown: bool,
    ) -> Committer<'a> {
        Committer {
            request,
            recorder,
            was_shown,
            versions_left: Vec::new(),
            batch: random_u64(),
            own_steps: OwnSteps::default(),
            defers_sync: false,
            is_copy: false,
            unsynced: BTreeMap::new(),
            applied: Applied::default(),
        }
    }

    pub async fn commit_writes(&mut self, writes: Vec<PreparedStep>) -> Result<()> {
        let mut all = Vec::new();
        for write in writes {
            all.push(self.record(write).await?);
        }
        for ready in all {
            self.commit(ready, Durability::FileAndFolder)
                .await
                .map_err(|error| match error.worker_error() {
                    Some(WorkerError::Raced | WorkerError::Link { .. }) => {
                        error.caused_by(Cause::Overtaken)
                    }
                    _ => error,
                })?;
        }
        Ok(())
    }

    /// For steps that put back what an undo store holds: a power cut before `sync_deferred` may
    /// leave a file empty, but loses neither of its versions.
    pub async fn restore(&mut self, steps: &[Step]) -> Result<()> {
        self.defers_sync = steps.len() >= MIN_DEFERRED_STEPS;
        self.commit_steps(steps).await
    }

    /// The originals stay, so a power cut before the end loses nothing here either.
    pub async fn copy(&mut self, steps: &[Step]) -> Result<()> {
        self.is_copy = true;
        self.restore(steps).await?;
        self.sync_deferred().await
    }

    pub async fn sync_deferred(&mut self) -> Result<()> {
        for (worker, at) in std::mem::take(&mut self.unsynced).into_values() {
            let target = Target::new(at.relative().clone(), at.ops());
            if let Err(failure) = worker.call(&target, &SyncDeferred, None).await {
                return Err(at.grant().explain(failure, at.grant().path()));
            }
        }
        Ok(())
    }

    pub async fn commit_steps(&mut self, steps: &[Step]) -> Result<()> {
        while let Some(step) = steps.get(self.versions_left.len()) {
            let batch = batch::starting_at(steps, self.versions_left.len(), self.is_copy);
            if batch.is_empty() {
                Box::pin(self.perform(step)).await?;
                self.note_version_left();
            } else {
                Box::pin(self.commit_batch(batch)).await?;
            }
            if let Some(report) = &self.request.options.on_progress
                && steps.len() > 1
            {
                report(self.versions_left.len() as u64);
            }
        }
        Ok(())
    }

    fn note_version_left(&mut self) {
        let left = self.applied.after.map(|meta| meta.version());
        self.versions_left.push(left);
    }

    fn durability(&self, step: &Step) -> Durability {
        match (self.defers_sync, step.sync_folder) {
            (true, _) => Durability::Deferred,
            (false, true) => Durability::FileAndFolder,
            (false, false) => Durability::File,
        }
    }

    /// All the records are on disk before the first step is made.
    async fn commit_batch(&mut self, steps: &[Step]) -> Result<()> {
        let all = self.record_batch(steps).await?;
        self.make_records_durable().await?;

        // After a failure no more is sent, but the steps in flight must be heard.
        let (request, has_failed) = (self.request, &Cell::new(false));
        let mut sendings = Vec::new();
        for (step, mut ready) in steps.iter().zip(all) {
            let durability = self.durability(step);
            sendings.push(async move {
                if has_failed.get() {
                    return None;
                }
                let outcome = ready.send(request, durability).await;
                Some((step, ready, outcome))
            });
        }
        let mut answers = stream::iter(sendings).buffered(IN_FLIGHT);
        let mut first_error = None;
        while let Some(Some((step, ready, outcome))) = answers.next().await {
            match self.settle(ready, outcome) {
                Ok(()) => {}
                Err(error)
                    if error.is(Errno::NOTEMPTY)
                        && matches!(step.action, Action::RemoveIfEmpty) =>
                {
                    self.applied.kept.push(step.at.path().clone());
                }
                Err(error) => {
                    has_failed.set(true);
                    first_error.get_or_insert(error);
                }
            }
            self.note_version_left();
        }
        first_error.map_or(Ok(()), Err)
    }

    async fn record_batch(&mut self, steps: &[Step]) -> Result<Vec<Ready>> {
        // Requests that run side by side would each start a privileged worker.
        let first = &steps[0];
        self.request.worker(first.at.grant(), first.role).await?;
        let mut preparations = Vec::new();
        for step in steps {
            let change = self.change_for(step).await?;
            preparations.push(self.prepare(step, change));
        }
        // The worker opens together the files of the steps that it finds waiting.
        let mut prepared = stream::iter(preparations).buffered(steps.len());
        let mut all = Vec::new();
        while let Some(step) = prepared.next().await {
            all.push(self.record(step?).await?);
        }
        Ok(all)
    }

    /// For a step of a batch.
    async fn change_for(&self, step: &Step) -> Result<Change> {
        Ok(match &step.action {
            Action::Remove | Action::RemoveIfEmpty => Change::Remove,
            Action::MakeLink { target, existing } => Change::MakeLink {
                target: target.clone().into(),
                existing: *existing,
            },
            Action::Patch { old, offset, size } => {
                let bytes = old.history.whole(&old.saved);
                Change::Write {
                    content: Content::Bytes(bytes.map_err(Error::unreadable_store)?.into()),
                    place: Place::Restore {
                        offset: *offset,
                        size: *size,
                    },
                    existing: Existing::Required,
                    make_parents: false,
                    diff: Diff::Never,
                    executable: None,
                }
            }
            Action::PutFile {
                contents,
                attributes,
                existing,
            } => Change::Adopt {
                bytes: Some(read_whole(self.request, step, contents).await?.into()),
                attributes: *attributes,
                xattrs: self.xattrs_for(step).await?,
                existing: *existing,
            },
            _ => unreachable!("no batch holds such a step"),
        })
    }

    /// For a step that no batch holds.
    async fn perform(&mut self, step: &Step) -> Result<()> {
        match &step.action {
            Action::MakeFolder { mode, existing } => {
                let folder = Change::MakeFolder {
                    make_parents: false,
                    existing: *existing,
                };
                self.make(step, folder).await?;
                let Some(mode) = mode else { return Ok(()) };
                let change = self.folder_access(step, *mode).await?;
                let mut prepared = self.prepare(step, change).await?;
                prepared.kind = StepKind::FirstMode(*mode);
                let ready = self.record(prepared).await?;
                self.commit(ready, self.durability(step)).await
            }
            Action::SetFolderMode(mode) => {
                let change = self.folder_access(step, *mode).await?;
                self.make(step, change).await
            }
            Action::PutFile {
                contents,
                attributes,
                existing,
            } => {
                let adopt = Change::Adopt {
                    bytes: None,
                    attributes: *attributes,
                    xattrs: self.xattrs_for(step).await?,
                    existing: *existing,
                };
                let worker = self.request.worker(step.at.grant(), step.role).await?;
                let marker = &self.request.session.records.marker;
                let work = self.put_file(step, contents, adopt);
                with_temp_file(marker, &step.at, &worker, work).await
            }
            Action::Rename { to, kind, replaced } => self.rename(step, to, *kind, replaced).await,
            Action::ReleaseLocks => {
                let locks = self.request.session.locks;
                locks
                    .release(|lock| step.at.path().covers(&lock.path))
                    .await;
                Ok(())
            }
            _ => unreachable!("such a step is made in a batch"),
        }
    }

    async fn xattrs_for(&self, step: &Step) -> Result<Option<Xattrs>> {
        let Some((original, _)) = &step.original else {
            return Ok(step.xattrs.clone());
        };
        let answered = self
            .request
            .send_to(original, Role::Worker, LockOptions::BRIEF, &ReadXattrs)
            .await?;
        Ok(Some(answered.reply))
    }

    async fn folder_access(&self, step: &Step, mode: u32) -> Result<Change> {
        let group_of_original = step.original.as_ref().map(|(_, group)| *group);
        Ok(Change::SetFolderAccess {
            mode,
            group: group_of_original.or(step.folder_group),
            xattrs: self.xattrs_for(step).await?,
        })
    }

    async fn make(&mut self, step: &Step, change: Change) -> Result<()> {
        let prepared = self.prepare(step, change).await?;
        let ready = self.record(prepared).await?;
        self.commit(ready, self.durability(step)).await
    }

    async fn rename(
        &mut self,
        step: &Step,
        to: &AbsPath,
        kind: Kind,
        replaced: &Option<(Checked, Version)>,
    ) -> Result<()> {
        let relative = to.relative_to(&step.at.grant().folder).unwrap_or_default();
        let moved = self
            .prepare(
                step,
                Change::Rename {
                    to: relative,
                    replaced: replaced.as_ref().map(|(_, version)| *version),
                },
            )
            .await?;
        if moved.facts.before.is_none_or(|now| now.kind != kind) {
            return Err(Error::from_worker(WorkerError::Raced, step.at.path()));
        }
        // What is overwritten is locked and saved as if it were removed. The rename removes it.
        let mut overwritten = None;
        if let Some((at, version)) = replaced {
            let hold = Step::new(
                at.clone(),
                step.role,
                Action::Remove,
                Expected::Version(*version),
            );
            let held = self.prepare(&hold, Change::Hold).await?;
            self.own_steps.will_replace(&held);
            overwritten = Some(self.record(held).await?);
        }
        let ready = self.record(moved).await?;
        let made_before = self.steps_made();
        let outcome = self.commit(ready, self.durability(step)).await;
        if let Some(overwritten) = &mut overwritten {
            overwritten.set_standing(self.steps_made() > made_before);
        }
        // Apart from the source being gone or changed, what fails is the destination.
        outcome.map_err(|error| match error.worker_error() {
            Some(said) if !said.is(Errno::NOENT) && *said != WorkerError::Raced => {
                Error::from_worker(said.clone(), to)
            }
            _ => error,
        })
    }

    async fn put_file(&mut self, step: &Step, contents: &Contents, adopt: Change) -> Result<()> {
        let (length, sent) = upload(self.request, step, contents).await?;
        let mut prepared = self.prepare(step, adopt).await?;
        // A drop box cannot be read back, and undo must still recognise the file.
        prepared.facts.length = length;
        if *prepared.facts.digest.get_or_insert(sent) != sent {
            let source = if let Contents::File(source, _) = contents {
                source
            } else {
                &step.at
            };
            return Err(Code::Io.because(format!(
                "the copy of {} did not read back the same",
                source.path()
            )));
        }
        let ready = self.record(prepared).await?;
        self.commit(ready, self.durability(step)).await?;
        if let (Contents::File(source, _), Some(meta)) = (contents, self.applied.after) {
            let copy = Snapshot {
                version: meta.exact_version(),
                digest: Some(sent),
            };
            self.own_steps.copied(source.path(), step.at.path(), copy);
        }
        Ok(())
    }

    /// The future does not borrow the committer, which records one step while others are prepared.
    fn prepare<'s>(
        &self,
        step: &'s Step,
        change: Change,
    ) -> impl Future<Output = Result<PreparedStep>> + use<'a, 's> {
        let if_version = match step.expected {
            Expected::Anything => None,
            Expected::Version(version) => Some(version),
            Expected::VersionIfShown(version) => Some(version).filter(|_| self.was_shown),
            Expected::LeftBy(earlier) => self.versions_left[earlier],
        };
        let op = Prepare {
            change,
            if_version,
            batch: self.batch,
        };
        let request = self.request;
        async move {
            let answered = request
                .send_to(&step.at, step.role, &step.lock, &op)
                .await?;
            let mut prepared = PreparedStep::new(answered, &op.change);
            // No store has these bytes, and undoing the undo compares an index by its entries.
            if let Action::PutFile {
                contents: Contents::Memory(bytes),
                ..
            } = &step.action
            {
                prepared.facts.new_bytes = Some(NewBytes {
                    same_start: 0,
                    middle: bytes.to_vec().into(),
                    same_end: 0,
                });
            }
            Ok(prepared)
        }
    }

    async fn record(&mut self, step: PreparedStep) -> Result<Ready> {
        let recorded = match &mut self.recorder {
            Some(recorder) => Some(recorder.record(&step).await?),
            None => None,
        };
        Ok(Ready {
            step,
            recorded,
            stands: false,
        })
    }

    fn steps_made(&self) -> usize {
        self.recorder.as_ref().map_or(0, |recorder| recorder.made)
    }

    async fn make_records_durable(&mut self) -> Result<()> {
        match &mut self.recorder {
            Some(recorder) => recorder.make_durable().await,
            None => Ok(()),
        }
    }

    /// Makes one step, once its record is on disk.
    async fn commit(&mut self, mut ready: Ready, durability: Durability) -> Result<()> {
        self.make_records_durable().await?;
        let outcome = ready.send(self.request, durability).await;
        self.settle(ready, outcome)
    }

    /// Takes note of what came of a step.
    fn settle(&mut self, ready: Ready, outcome: Result<Option<Meta>>) -> Result<()> {
        if ready.stands
            && let Some(recorder) = &mut self.recorder
        {
            recorder.made += 1;
        }
        self.applied.after = outcome?;
        self.own_steps
            .made(self.request, &ready.step, self.applied.after);
        let PreparedStep {
            at, ticket, claim, ..
        } = ready.step;
        let worker = &ticket.worker;
        self.applied.lock_id = self.request.session.locks.settle(claim, &at, worker);
        if self.defers_sync {
            self.unsynced.insert(worker.pid, (Rc::clone(worker), at));
        }
        Ok(())
    }
}
