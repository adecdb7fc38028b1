//! When the background walk is due, and how long requests wait for it.
//!
//! A file does not know its links, so each worker lists its whole grant: at its start, and again
//! after any request. It reports the other names of guarded files, and each `.git`. The coordinator
//! checks each finding before it makes it a restriction. An idle session does not walk.

use std::cell::Cell;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout, timeout_at};

use crate::coordinator::error::{Code, Result};
use crate::links::is_shared;
use crate::policy::AbsPath;

/// How long after a walk was due its findings still answer a request.
const GRACE: Duration = Duration::from_secs(2);
/// After this long without a request, even the long pause of a slow walk is cut short.
const MAX_QUIET: Duration = Duration::from_secs(10);
const MAX_WAIT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Walks {
    used: Notify,
    last_use: Cell<Option<Instant>>,
    idle_since: Cell<Option<Instant>>,
    /// Set while the findings are too old: until when requests wait for the walk.
    behind: watch::Sender<Option<Instant>>,
    /// There are more other names than the limit, so some are not known.
    pub(super) is_over_limit: Cell<bool>,
}

impl Walks {
    /// Asks for one more walk.
    pub fn note_use(&self) {
        let is_over = |since: Option<Instant>, most| since.is_some_and(|it| it.elapsed() > most);
        let last_use = self.last_use.replace(Some(Instant::now()));
        if is_over(self.idle_since.take(), GRACE) || is_over(last_use, MAX_QUIET) {
            self.fall_behind();
        }
        self.used.notify_one();
    }

    /// Asks for a walk at once, and has requests wait for it.
    pub(super) fn fall_behind(&self) {
        self.behind.send_replace(Some(Instant::now() + MAX_WAIT));
        self.used.notify_one();
    }

    pub fn is_behind(&self) -> bool {
        self.behind.borrow().is_some()
    }

    /// It differs after each `fall_behind`.
    pub(super) fn deadline(&self) -> Option<Instant> {
        *self.behind.borrow()
    }

    /// A grant that was made since `deadline` was read has not been walked, so requests wait on.
    pub(super) fn note_walked(&self, deadline: Option<Instant>) {
        if self.deadline() == deadline {
            self.behind.send_replace(None);
        }
    }

    /// Returns when the next walk is due.
    pub(super) async fn rest(&self, pause: Duration) {
        let _ = timeout(pause, self.behind.subscribe().wait_for(Option::is_some)).await;
        self.idle_since.set(Some(Instant::now()));
        self.used.notified().await;
        self.idle_since.set(None);
    }

    /// Waits a short time for a walk, if the findings are too old.
    pub async fn catch_up(&self) {
        self.note_use();
        let deadline = *self.behind.borrow();
        if let Some(deadline) = deadline.filter(|deadline| *deadline > Instant::now()) {
            let _ = timeout_at(deadline, self.finish()).await;
        }
    }

    /// Waits for all of that walk, if the file at `path` has another hard link.
    pub async fn finish_for(&self, path: &AbsPath) {
        if self.is_behind()
            && let Ok(meta) = path.as_path().symlink_metadata()
            && is_shared(&meta)
        {
            self.finish().await;
        }
    }

    pub async fn finish(&self) {
        let _ = self.behind.subscribe().wait_for(Option::is_none).await;
    }

    pub(super) fn check_limit(&self) -> Result<()> {
        if !self.is_over_limit.get() {
            return Ok(());
        }
        Err(Code::Denied.because(OVER_LIMIT))
    }
}

pub(super) const OVER_LIMIT: &str = "too many hidden or protected files have other names, so \
    nothing is served; the user can remove links, grant a narrower folder, or raise other_names \
    in the profile's [limits]";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_walk_does_not_count_for_a_grant_that_came_too_late() {
        let walks = Walks::default();
        let before = walks.deadline();
        walks.fall_behind();

        walks.note_walked(before);
        assert!(walks.is_behind());
        walks.note_walked(walks.deadline());
        assert!(!walks.is_behind());
    }
}
