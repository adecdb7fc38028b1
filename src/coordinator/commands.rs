//! A session's commands run one at a time, and the result of one may be waiting for the user.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::ipc::Finished;
use crate::policy::AbsPath;
use crate::undo::store::writer::Position;

/// What makes two calls the same: the command, its folder, and that no change and no revocation
/// has come between.
pub type Call = (String, AbsPath, Position, usize);

#[derive(Default)]
pub struct Commands {
    pub turn: Mutex<()>,
    held: RefCell<Option<(Call, Instant, Rc<Finished>)>>,
}

impl Commands {
    /// Keeps a result whose changes need approval. Running the command again could give others.
    pub fn hold(&self, call: Call, finished: Rc<Finished>) {
        self.held.replace(Some((call, Instant::now(), finished)));
    }

    /// Any other call drops it.
    pub fn take_held(&self, call: &Call, life: Duration) -> Option<Rc<Finished>> {
        let (held, since, finished) = self.held.take()?;
        (held == *call && since.elapsed() < life).then_some(finished)
    }
}
