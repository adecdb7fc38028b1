//! Approvals that the user has given in advance, with `approve --all-for`.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use crate::config::ChangeKinds;

struct Approval {
    /// The question that it was given with.
    id: String,
    kinds: ChangeKinds,
    given: Instant,
    time: Duration,
}

#[derive(Default)]
pub struct StandingApprovals(RefCell<Vec<Approval>>);

impl StandingApprovals {
    pub fn add(&self, id: &str, kinds: ChangeKinds, time: Duration) {
        self.0.borrow_mut().push(Approval {
            id: id.into(),
            kinds,
            given: Instant::now(),
            time,
        });
    }

    /// The id of one that covers all of `kinds`.
    pub fn covering(&self, kinds: ChangeKinds) -> Option<String> {
        let mut all = self.0.borrow_mut();
        all.retain(|approval| approval.given.elapsed() < approval.time);
        let found = all.iter().find(|approval| approval.kinds.contains(kinds));
        found.map(|approval| approval.id.clone())
    }

    /// False if none was given with that question.
    pub fn end(&self, id: &str) -> bool {
        let mut all = self.0.borrow_mut();
        all.extract_if(.., |approval| approval.id == id).count() > 0
    }
}
