//! What surrounds every request: the rate limits, the wait for the user, and the audit record.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Call;
use crate::coordinator::grants::{AccessRequest, Consent};
use crate::coordinator::{Code, Error, Result};
use crate::policy::AbsPath;
use crate::state::audit::writer::LogEntry;
use crate::state::undo::format::change_id;

/// A file that changes while the user decides needs a new approval, but not for ever.
const MAX_ROUNDS: usize = 3;
/// Further paths go into further records.
const PATHS_PER_RECORD: usize = 128;

/// The paths that a request named or reached, each once, in that order.
#[derive(Default)]
pub(super) struct Touched {
    pub in_order: Vec<AbsPath>,
    known: BTreeSet<AbsPath>,
}

impl Call {
    /// Runs `attempt`, again after the user's answer if it was held. A change that fails halfway is taken back.
    pub async fn run<T>(&self, method: &str, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
        self.method.replace(method.into());
        let mut outcome = self.session.admit_operation().map(|()| None);
        for round in 1..=MAX_ROUNDS {
            let Ok(None) = outcome else { break };
            outcome = match attempt().await {
                Err(error) if error.code == Code::Pending && round < MAX_ROUNDS => {
                    self.path_locks.borrow_mut().unlock_all();
                    Box::pin(self.await_answer(error)).await.map(|()| None)
                }
                other => other.map(Some),
            };
        }
        let mut outcome = outcome.and_then(|done| done.ok_or_else(Error::cancelled));
        if self.change.borrow().is_some() {
            match outcome {
                Ok(_) => self.end_change(true),
                Err(error) => outcome = Err(Box::pin(self.take_back(error)).await),
            }
        }
        self.path_locks.borrow_mut().unlock_all();
        self.log(outcome.as_ref().err());
        outcome
    }

    /// Runs a part of the request that may fail by itself, and logs such a failure as a request's own.
    pub async fn part<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let earlier_paths = self.paths.take();
        let earlier_bytes = self.bytes.take();
        let outcome = work.await;
        if let Err(error) = &outcome {
            self.log(Some(error));
        }
        self.paths
            .replace(earlier_paths)
            .in_order
            .iter()
            .for_each(|path| self.touch(path));
        self.bytes.update(|bytes| bytes + earlier_bytes);
        outcome
    }

    async fn await_answer(&self, pending: Error) -> Result<()> {
        let id = pending.data.get("pendingId").and_then(|id| id.as_str());
        let Some(question) = id
            .and_then(|id| self.session.questions.by_id(id))
            .filter(|_| !self.has_waited.get())
        else {
            return Err(pending);
        };
        self.unless_cancelled(self.asking.wait(&question)).await?;
        match question.settled.is_raised() {
            true if question.has_lapsed() => {
                Err(Code::Denied.because("the user did not answer in time, so nothing was done"))
            }
            true => self.session.check_not_suspended(),
            false => Err(pending),
        }
    }

    fn log(&self, error: Option<&Error>) {
        let session = self.session;
        let method = self.method.borrow();
        let paths = self.paths.take().in_order;
        let mut groups = paths.chunks(PATHS_PER_RECORD);
        let id = self
            .change
            .borrow()
            .as_ref()
            .map(|change| change_id(&session.id, change.number));
        let entry = LogEntry {
            id: id.as_deref(),
            paths: groups.next().unwrap_or_default(),
            outcome: Some(error.map_or("ok", |error| error.code.name())),
            bytes: Some(self.bytes.get()).filter(|bytes| *bytes > 0),
            ..LogEntry::of("request", &method)
        };
        // Only a denial's message is logged. Others may quote a file.
        let Some(denial) = error
            .filter(|error| error.code == Code::Denied || error.data.contains_key("retryAfter"))
        else {
            session.audit.note(&entry);
            for paths in groups {
                session.audit.note(&LogEntry {
                    paths,
                    outcome: entry.outcome,
                    ..LogEntry::of("request", &method)
                });
            }
            return;
        };
        if session.audit.note_denial(&LogEntry {
            event: "denial",
            detail: Some(&denial.message),
            ..entry
        }) {
            tokio::task::spawn_local(async move {
                tokio::time::sleep(Duration::from_secs(1)).await;
                session.audit.flush();
            });
        }
        if denial.code == Code::Denied {
            session.count_denial();
        }
    }

    pub(super) fn touch(&self, path: &AbsPath) {
        let mut paths = self.paths.borrow_mut();
        if paths.known.insert(path.clone()) {
            paths.in_order.push(path.clone());
        }
    }

    /// Counts file contents on their way to the peer.
    pub(super) fn hand_over(&self, path: &AbsPath, bytes: usize) -> Result<()> {
        self.session.audit.check_in_place().map_err(|error| {
            let advice = "the user must restart the session";
            Code::Io.because(format!(
                "the read was refused, because it could not be logged ({error}); {advice}"
            ))
        })?;
        self.session.count_reading(path, bytes as u64)?;
        self.touch(path);
        self.bytes.update(|total| total + bytes as u64);
        Ok(())
    }

    /// With `holds_the_line`, requests sent behind it wait for it.
    pub async fn consent(&self, wish: &AccessRequest, holds_the_line: bool) -> Result<Consent> {
        let admission = self.session.order.admission().await;
        let _admission = holds_the_line.then_some(admission);
        // The wait is in here, so `run` must not wait again.
        self.has_waited.set(true);
        let paths = self.session.requested_paths(wish, self.dialect)?;
        paths.iter().for_each(|path| self.touch(path));
        let consent = self
            .unless_cancelled(self.session.consent(wish, paths, &self.asking))
            .await??;
        for (path, why) in &consent.refused {
            let paths = std::slice::from_ref(path);
            self.session.audit.note(&LogEntry {
                paths,
                detail: Some(why),
                ..LogEntry::of("denial", "consent")
            });
            self.session.count_denial();
        }
        Ok(consent)
    }
}
