//! The clients that share a session, and which of them made each change.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

const MAX_RUNS: usize = 1 << 16;

/// One of a gateway user's clients. Any other session has only the default one.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Client(u64);

impl Client {
    pub fn known_by(marks: impl Hash) -> Client {
        Client(hash_of(marks))
    }
}

/// The same in every session.
pub fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The first number of each run of changes by one client. A change from before the oldest run is
/// nobody's, and only the user can undo it.
#[derive(Default)]
pub struct Authors(RefCell<BTreeMap<u64, Client>>);

impl Authors {
    /// Call it as soon as a change has its number, so that numbers come in order.
    pub fn note(&self, change: u64, client: Client) {
        if self.is_by(change, client) {
            return;
        }
        let mut runs = self.0.borrow_mut();
        runs.insert(change, client);
        if runs.len() > MAX_RUNS {
            runs.pop_first();
        }
    }

    pub fn is_by(&self, change: u64, client: Client) -> bool {
        let runs = self.0.borrow();
        let run = runs.range(..=change).next_back();
        run.is_some_and(|(_, author)| *author == client)
    }
}
