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
    /// Whether the coordinator must be told of a call that has just come.
    pub fn is_report_due(&self) -> bool {
        self.next_report.is_none_or(|next| Instant::now() >= next)
    }

    pub fn note_report(&mut self) {
        let now = Instant::now();
        if self
            .next_report
            .is_none_or(|next| now > next + REPORT_EVERY)
        {
            self.held_until = Some(now + REPORT_EVERY);
            self.is_behind = true;
        }
        self.next_report = Some(now + REPORT_EVERY);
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
