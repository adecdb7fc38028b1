//! Has workers make the steps of a change. `Committer::commit` is the only place that does.

use std::rc::Rc;

use rustix::io::Errno;
use sha2::{Digest as _, Sha256};

use super::plan::{Action, Applied, Contents, Expected, Step, Stored};
use super::record::{Recorded, Recorder};
use super::stale::OwnSteps;
use super::step::{Outcome, PreparedStep};
use crate::coordinator::error::{Cause, Code, Error, Result};
use crate::coordinator::grants::{Checked, LockOptions};
use crate::coordinator::ipc::Worker;
use crate::coordinator::request::Request;
use crate::policy::AbsPath;
use crate::state::hex;
use crate::state::recovery::Marker;
use crate::util::{failpoint, random_u64};
use crate::wire::spawn::Role;
use crate::wire::{
    Change, Commit, Content, Diff, Digest, Encoding, Existing, Kind, Place, Prepare, Read,
    ReadXattrs, Snapshot, Sweep, Target, Upload, Version, WorkerError, Xattrs,
};

/// How many entries are locked at once while a tree is removed. They share one sync of the records.
const BATCH_ENTRIES: usize = 32;
const BLOCK_BYTES: usize = 1 << 20;

/// A prepared step with its record, which a rollback's steps do not have.
struct Ready {
    step: PreparedStep,
    recorded: Option<Recorded>,
}

impl Ready {
    fn set_standing(&mut self, stands: bool) {
        if let Some(recorded) = &mut self.recorded {
            recorded.stands = stands;
        }
    }
}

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
            applied: Applied::default(),
        }
    }

    pub async fn commit_writes(&mut self, writes: Vec<PreparedStep>) -> Result<()> {
        let mut all = Vec::new();
        for write in writes {
            all.push(self.record(write).await?);
        }
        for ready in all {
            self.commit(ready, true)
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

    pub async fn commit_steps(&mut self, steps: &[Step]) -> Result<()> {
        let is_removal =
            |step: &Step| matches!(step.action, Action::Remove | Action::RemoveIfEmpty);
        let runs = steps.chunk_by(|a, b| is_removal(a) && is_removal(b));
        for batch in runs.flat_map(|run| run.chunks(BATCH_ENTRIES)) {
            match batch {
                [step] if !is_removal(step) => Box::pin(self.perform(step)).await?,
                _ => self.remove(batch).await?,
            }
            // A removal leaves nothing, and any other step is a batch by itself.
            let left = self.applied.after.map(|meta| meta.version());
            self.versions_left
                .extend(std::iter::repeat_n(left, batch.len()));
            if let Some(report) = self
                .request
                .options
                .on_progress
                .as_ref()
                .filter(|_| steps.len() > 1)
            {
                report(self.versions_left.len() as u64);
            }
        }
        Ok(())
    }

    async fn remove(&mut self, steps: &[Step]) -> Result<()> {
        let mut all = Vec::new();
        for step in steps {
            let prepared = self.prepare(step, Change::Remove).await?;
            all.push(self.record(prepared).await?);
        }
        for (step, ready) in steps.iter().zip(all) {
            match self.commit(ready, step.sync_folder).await {
                Err(error)
                    if error.is(Errno::NOTEMPTY)
                        && matches!(step.action, Action::RemoveIfEmpty) =>
                {
                    self.applied.kept.push(step.at.path().clone());
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn perform(&mut self, step: &Step) -> Result<()> {
        let change = match &step.action {
            Action::Remove | Action::RemoveIfEmpty => Change::Remove,
            Action::MakeFolder { mode, existing } => {
                self.make(
                    step,
                    Change::MakeFolder {
                        make_parents: false,
                        existing: *existing,
                    },
                )
                .await?;
                let Some(mode) = mode else { return Ok(()) };
                let change = self.folder_access(step, *mode).await?;
                let mut prepared = self.prepare(step, change).await?;
                prepared.outcome = Outcome::FirstMode(*mode);
                let ready = self.record(prepared).await?;
                return self.commit(ready, step.sync_folder).await;
            }
            Action::SetFolderMode(mode) => self.folder_access(step, *mode).await?,
            Action::MakeLink { target, existing } => Change::MakeLink {
                target: target.clone().into(),
                existing: *existing,
            },
            Action::Patch { old, offset, size } => Change::Write {
                content: Content::Bytes(
                    old.history
                        .whole(&old.saved)
                        .map_err(Error::unreadable_store)?
                        .into(),
                ),
                place: Place::Restore {
                    offset: *offset,
                    size: *size,
                },
                existing: Existing::Required,
                make_parents: false,
                diff: Diff::Never,
                executable: None,
            },
            Action::PutFile {
                contents,
                attributes,
                existing,
            } => {
                let adopt = Change::Adopt {
                    attributes: *attributes,
                    xattrs: self.xattrs_for(step).await?,
                    existing: *existing,
                };
                let worker = self.request.worker(step.at.grant(), step.role).await?;
                let marker = &self.request.session.records.marker;
                return with_temp_file(
                    marker,
                    &step.at,
                    &worker,
                    self.put_file(step, contents, adopt),
                )
                .await;
            }
            Action::Rename { to, kind, replaced } => {
                return self.rename(step, to, *kind, replaced).await;
            }
            Action::ReleaseLocks => {
                self.request
                    .session
                    .locks
                    .release(|lock| step.at.path().covers(&lock.path))
                    .await;
                return Ok(());
            }
        };
        self.make(step, change).await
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
        let Some(xattrs) = self.xattrs_for(step).await? else {
            return Ok(Change::SetFolderMode(mode));
        };
        let group_of_original = step.original.as_ref().map(|(_, group)| *group);
        Ok(Change::SetFolderAccess {
            mode,
            group: group_of_original.or(step.folder_group),
            xattrs,
        })
    }

    async fn make(&mut self, step: &Step, change: Change) -> Result<()> {
        let prepared = self.prepare(step, change).await?;
        let ready = self.record(prepared).await?;
        self.commit(ready, step.sync_folder).await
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
        let outcome = self.commit(ready, step.sync_folder).await;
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

    /// The bytes pass through here, from the source to the temp file of a privileged worker.
    async fn put_file(&mut self, step: &Step, contents: &Contents, adopt: Change) -> Result<()> {
        let mut hasher = Sha256::new();
        let mut offset = 0;
        for index in 0.. {
            let (bytes, is_last) = read_block(self.request, contents, index, offset).await?;
            hasher.update(&bytes);
            let upload = Upload {
                offset,
                bytes: bytes.into(),
            };
            self.request
                .send_to(&step.at, step.role, LockOptions::BRIEF, &upload)
                .await?;
            offset += upload.bytes.len() as u64;
            if is_last {
                break;
            }
        }
        let sent: Digest = hasher.finalize().into();
        if matches!(contents, Contents::Store(stored) if stored.saved.sha256 != hex(&sent)) {
            return Err(Error::damaged_copy(step.at.path()));
        }
        let mut prepared = self.prepare(step, adopt).await?;
        // A drop box cannot be read back, and undo must still recognise the file.
        prepared.facts.length = offset;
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
        self.commit(ready, step.sync_folder).await?;
        if let (Contents::File(source, _), Some(meta)) = (contents, self.applied.after) {
            let copy = Snapshot {
                version: meta.exact_version(),
                digest: Some(sent),
            };
            self.own_steps.copied(source.path(), step.at.path(), copy);
        }
        Ok(())
    }

    async fn prepare(&self, step: &Step, change: Change) -> Result<PreparedStep> {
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
        let answered = self
            .request
            .send_to(&step.at, step.role, &step.lock, &op)
            .await?;
        Ok(PreparedStep::new(answered, &op.change))
    }

    async fn record(&mut self, step: PreparedStep) -> Result<Ready> {
        let recorded = match &mut self.recorder {
            Some(recorder) => Some(recorder.record(&step).await?),
            None => None,
        };
        Ok(Ready { step, recorded })
    }

    fn steps_made(&self) -> usize {
        self.recorder.as_ref().map_or(0, |recorder| recorder.made)
    }

    /// Makes one step, once its record is on disk.
    async fn commit(&mut self, mut ready: Ready, sync_folder: bool) -> Result<()> {
        let session = self.request.session;
        if let Some(recorder) = &mut self.recorder {
            recorder.make_durable().await?;
        }
        // The path may have been revoked inside a wider grant while the old bytes were being saved.
        session.grants.check_still_granted(&ready.step.at)?;

        // From here on the step may be made, even if a signal ends the wait for the reply.
        ready.set_standing(true);
        ready.step.ticket.is_open = false;
        let step = &ready.step;
        let commit = Commit {
            prepared: step.ticket.id,
            sync_folder,
        };
        let marker = &session.records.marker;
        let outcome = with_temp_file(
            marker,
            &step.at,
            &step.ticket.worker,
            step.follow_up(&commit),
        )
        .await;
        failpoint::crash_point();

        // A worker that died, or a sync that failed, leaves it open whether the step was made.
        let refusal = outcome.as_ref().err().and_then(Error::worker_error);
        if refusal.is_some_and(|error| !error.is(Errno::IO)) {
            ready.set_standing(false);
        } else if let Some(recorder) = &mut self.recorder {
            recorder.made += 1;
        }
        self.applied.after = outcome?;
        self.own_steps
            .made(self.request, &ready.step, self.applied.after);
        let PreparedStep {
            at, ticket, claim, ..
        } = ready.step;
        self.applied.lock_id = session.locks.settle(claim, &at, &ticket.worker);
        Ok(())
    }
}

/// The block with this index, which starts at `offset`, and whether it is the last.
async fn read_block(
    request: &Request,
    contents: &Contents,
    index: usize,
    offset: u64,
) -> Result<(Vec<u8>, bool)> {
    let (source, found) = match contents {
        Contents::File(source, found) => (source, found),
        Contents::Memory(bytes) => {
            let block = bytes.chunks(BLOCK_BYTES).nth(index).unwrap_or_default();
            return Ok((block.into(), (index + 1) * BLOCK_BYTES >= bytes.len()));
        }
        Contents::Store(Stored { history, saved }) => {
            // An empty file has no piece.
            let piece = saved
                .pieces
                .get(index)
                .map(|piece| history.piece(*piece))
                .transpose();
            let bytes = piece.map_err(Error::unreadable_store)?.unwrap_or_default();
            return Ok((bytes, index + 1 >= saved.pieces.len()));
        }
    };
    let read = Read {
        offset,
        length: BLOCK_BYTES,
        encoding: Encoding::Bytes,
    };
    let chunk = request
        .send_to(source, Role::Worker, LockOptions::BRIEF, &read)
        .await?
        .reply;
    let end = offset + chunk.bytes_read as u64;
    let is_consistent = if chunk.eof {
        end == found.size
    } else {
        offset < end && end < found.size
    };
    if chunk.meta.version() != found.version() || !is_consistent {
        return Err(Error::from_worker(WorkerError::Raced, source.path()));
    }
    Ok((chunk.data.into_bytes(), chunk.eof))
}

/// Notes where `worker` may have its temp file during `work`, so that a kill leaves nothing behind.
async fn with_temp_file<T>(
    marker: &Marker,
    at: &Checked,
    worker: &Rc<Worker>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    marker.begin(&at.path().parent(), worker.temp_token);
    worker.writing.borrow_mut().push(at.relative().clone());
    let outcome = work.await;
    let is_privileged = at
        .grant()
        .live_worker()
        .is_none_or(|own| own.pid != worker.pid);
    if outcome.is_err() && is_privileged {
        // After a failed upload it still has its temp file, and finds it even in a moved folder.
        let _ = worker
            .call(&Target::new(at.relative().clone(), at.ops()), &Sweep, None)
            .await;
    }
    if worker.death().is_none() {
        let mut writing = worker.writing.borrow_mut();
        if let Some(index) = writing.iter().position(|path| path == at.relative()) {
            writing.swap_remove(index);
        }
        marker.end();
    }
    outcome
}
