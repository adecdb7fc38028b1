//! A change from the record of its intent to its end: made whole, or taken back.

use super::approve::Approval;
use super::commit::Committer;
use super::plan::{Applied, Intent, Plan};
use super::prepare::PreparedChange;
use super::record::Recorder;
use super::repositories;
use super::reverse::plan_reversal;
use crate::coordinator::error::{Cause, Error, Result};
use crate::coordinator::request::{Actor, Request, RequestOptions};
use crate::state::lock_file::{Key, Sharing};
use crate::undo::store::undone::{self, Progress};

pub struct Transaction<'a> {
    request: &'a Request,
    plan: &'a Plan,
    recorder: Recorder,
    was_shown: bool,
    /// Every step has been made, and only their sync is missing, which a rollback would not mend.
    is_syncing: bool,
}

impl<'a> Transaction<'a> {
    pub async fn begin(
        request: &'a Request,
        plan: &'a Plan,
        intent: &Intent,
        approval: Approval,
    ) -> Result<Transaction<'a>> {
        let session = request.session;
        let keys = if intent.exclusive.is_empty() {
            Key::of_paths(&intent.paths, Sharing::Shared)
        } else {
            Key::of_paths(&intent.exclusive, Sharing::Exclusive)
        };
        request.lock_paths(&keys).await?;
        if let Some(written) = &intent.adds_git_mark {
            repositories::take_turn(request, plan, written).await?;
        }
        let is_users = request.options.actor == Actor::User;
        if !is_users {
            session
                .limiter
                .admit_change(intent.deleted_entries, intent.written_bytes)?;
        }
        // Only now is the answer used up: a refusal above has not cost the user's approval.
        let was_shown = approval.was_shown();
        let in_advance = approval.in_advance.clone();
        approval.use_up(request);

        let may_lose = is_users || intent.unsaved.is_some();
        let recorder = Recorder::begin(
            session,
            intent,
            request.unused_change.take(),
            may_lose,
            in_advance.as_deref(),
        );
        let recorder = recorder.map_err(Error::unrecorded)?;
        session
            .authors
            .note(recorder.number, request.options.client);
        let mut log = request.log.borrow_mut();
        log.change_id = Some(recorder.id.clone());
        log.bytes = intent.written_bytes;
        Ok(Transaction {
            request,
            plan,
            recorder,
            was_shown,
            is_syncing: false,
        })
    }

    /// When the session is closing, writes are finished, and steps stop as if cancelled.
    pub async fn commit(&mut self, change: PreparedChange) -> Result<Applied> {
        let request = self.request;
        let cancel_at_close = async {
            request.session.open_changes.closing.cancelled().await;
            request.cancellation.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            outcome = self.make(change) => outcome,
            never = cancel_at_close => never,
        }
    }

    async fn make(&mut self, change: PreparedChange) -> Result<Applied> {
        self.mark_undone(|_| Progress::Started)?;
        let mut committer = Committer::new(self.request, Some(&mut self.recorder), self.was_shown);
        committer.commit_writes(change.writes).await?;
        if self.plan.is_copy {
            committer.copy(&self.plan.steps).await?;
        } else if self.plan.undoes.is_empty() {
            committer.commit_steps(&self.plan.steps).await?;
        } else {
            committer.restore(&self.plan.steps).await?;
            self.is_syncing = true;
            committer.sync_deferred().await?;
            self.is_syncing = false;
        }
        let applied = committer.applied;
        self.mark_undone(|planned| planned)?;

        let remains = self.recorder.made > 0;
        self.recorder.end(remains);
        let change_id = remains.then(|| self.recorder.id.clone());
        Ok(Applied {
            change_id,
            written: change.shown,
            ..applied
        })
    }

    /// An undo that was started and never finished is reversed by the next one.
    fn mark_undone(&self, progress: fn(Progress) -> Progress) -> Result<()> {
        let sync = self.request.session.policy.sync;
        for (store, changes) in &self.plan.undoes {
            let marks = changes
                .iter()
                .map(|(number, planned)| (*number, progress(*planned)));
            undone::mark(store, marks, &self.recorder.id, sync).map_err(Error::unrecorded)?;
        }
        Ok(())
    }

    /// Ends a change that failed, with nothing of it left if that can be done.
    pub async fn roll_back(self, error: Error) -> Error {
        if self.is_syncing {
            self.recorder.end(true);
            let advice = "The files were put back, but may not be on disk yet; run `sync`, and undo again to finish";
            return error.caused_by(Cause::Other).adding(advice);
        }
        if self.recorder.made == 0 {
            // All its steps are marked as not made, so it needs no end, and a retry takes its id.
            self.request
                .unused_change
                .set(Some((self.recorder.number, self.recorder.next_step)));
            return error;
        }
        // The change must not be attempted again, whatever stopped it.
        let error = error.caused_by(Cause::Other);
        if self.reverse().await.unwrap_or(false) {
            self.recorder.end(false);
            return error.adding("Whatever this request had changed was put back");
        }
        self.request.session.records.marker.keep();
        // A revocation must not replace this error with its own, which lacks the advice.
        self.request.sources.take();
        if self.request.session.check_records().is_err() {
            return error.adding("Some of the change may have been made, and cannot be taken back");
        }
        let command = format!("grantfs undo {}", self.recorder.id);
        error.adding(format!(
            "Some of the change may have been made; the user can take it back with `{command}`"
        ))
    }

    /// True if everything was put back. It is a request of its own, which nobody can cancel, and
    /// it runs under the path locks of the one that failed.
    async fn reverse(&self) -> Result<bool> {
        let session = self.request.session;
        self.request.dismiss_privileged_workers();
        let options = RequestOptions {
            actor: Actor::Rollback,
            client: self.request.options.client,
            ..RequestOptions::default()
        };
        let request = Request::new(session, "rollback", options);
        let change = session
            .history()
            .find(self.recorder.number)
            .map_err(Error::unreadable_store)?;
        let Some(change) = change else {
            return Ok(false);
        };
        let reversal = plan_reversal(&request, &[change], false).await?;
        let mut committer = Committer::new(&request, None, false);
        committer.restore(&reversal.steps).await?;
        committer.sync_deferred().await?;
        Ok(reversal.leftovers.is_empty() && committer.applied.kept.is_empty())
    }
}
