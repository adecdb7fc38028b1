//! Sends a recorded step to its worker, and knows whether it may have been made.

use std::rc::Rc;

use rustix::io::Errno;

use super::record::Recorded;
use super::step::PreparedStep;
use crate::coordinator::error::{Error, Result};
use crate::coordinator::grants::Checked;
use crate::coordinator::ipc::Worker;
use crate::coordinator::request::Request;
use crate::state::recovery::Marker;
use crate::util::failpoint;
use crate::wire::{Commit, Durability, Meta, Sweep, Target};

/// A prepared step with its record, which a rollback's steps do not have.
pub struct Ready {
    pub step: PreparedStep,
    pub recorded: Option<Recorded>,
    /// The step may have been made.
    pub stands: bool,
}

impl Ready {
    pub fn set_standing(&mut self, stands: bool) {
        self.stands = stands;
        if let Some(recorded) = &mut self.recorded {
            recorded.stands = stands;
        }
    }

    /// Has the worker make the step, whose record must be on disk.
    pub async fn send(
        &mut self,
        request: &Request,
        durability: Durability,
    ) -> Result<Option<Meta>> {
        let session = request.session;
        // The path may have been revoked inside a wider grant while the old bytes were being saved.
        session.grants.check_still_granted(&self.step.at)?;

        // From here on the step may be made, even if a signal ends the wait for the reply.
        self.set_standing(true);
        self.step.ticket.is_open = false;
        let step = &self.step;
        let commit = Commit {
            prepared: step.ticket.id,
            durability,
        };
        let marker = &session.records.marker;
        let work = step.follow_up(&commit);
        let outcome = with_temp_file(marker, &step.at, &step.ticket.worker, work).await;
        failpoint::crash_point();
        failpoint::pause_point();

        // A worker that died, or a sync that failed, leaves it open whether the step was made.
        let refusal = outcome.as_ref().err().and_then(Error::worker_error);
        if refusal.is_some_and(|error| !error.is(Errno::IO)) {
            self.set_standing(false);
        }
        outcome
    }
}

/// Notes where `worker` may have its temp file during `work`, so that a kill leaves nothing behind.
pub async fn with_temp_file<T>(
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
