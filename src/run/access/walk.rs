//! Holds a tree's calls in the grants while the background walk's findings are too old.

use std::time::{Duration, Instant};

use crate::run::target::Target;
use crate::wire::Kind;

const REPORT_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct WalkWait {
    /// When the coordinator is next told of a call, so that it goes on with the walk.
    next_report: Option<Instant>,
    /// The first calls after a pause wait briefly.
    held_until: Option<Instant>,
    /// A file with several names waits for the whole walk, since one of them may be hidden.
    is_behind: bool,
}

impl WalkWait {
    /// Returns whether the coordinator must be told.
    pub fn note_call(&mut self) -> bool {
        let now = Instant::now();
        if self.next_report.is_some_and(|next| now < next) {
            return false;
        }
        if self
            .next_report
            .is_none_or(|next| now > next + REPORT_EVERY)
        {
            self.held_until = Some(now + REPORT_EVERY);
            self.is_behind = true;
        }
        self.next_report = Some(now + REPORT_EVERY);
        true
    }

    pub fn note_answer(&mut self, is_behind: bool) {
        self.held_until = None;
        self.is_behind = is_behind;
    }

    pub fn holds(&self, target: &Target) -> bool {
        if !self.is_behind {
            return false;
        }
        let meta = target.meta();
        meta.is_some_and(|meta| meta.kind == Kind::File && meta.links > 1)
            || self.held_until.is_some_and(|until| Instant::now() < until)
    }
}
