//! Traces every process of every tree, for signals only, so that none outlives the supervisor.

use std::io;

use rustix::process::Pid;

use super::access::Access;
use crate::wire::command::Ending;
use crate::wire::supervisor::TreeId;

pub enum Event {
    /// The tree's first process has ended. The others may live on.
    Ended(TreeId, Ending),
    /// The tree's first process has stopped, as for Ctrl-Z.
    Stopped(TreeId),
    /// The tree's last process has gone.
    Empty(TreeId),
}

#[derive(Default)]
pub struct Tracer {}

impl Tracer {
    /// `child` is dumpable, and has started nothing yet.
    pub fn seize(&mut self, tree: TreeId, child: Pid) -> io::Result<()> {
        todo!()
    }

    /// Handles every stop and exit that is pending. Call it after each `SIGCHLD`.
    pub fn poll(&mut self) -> Vec<Event> {
        todo!()
    }

    /// Kills each of its processes, and any that they have just started. `Empty` follows.
    pub fn kill(&mut self, tree: TreeId) {
        todo!()
    }

    pub fn tree_of(&self, thread: i32) -> Option<TreeId> {
        todo!()
    }

    /// Its processes and threads.
    pub fn task_count(&self, tree: TreeId) -> usize {
        todo!()
    }

    /// Whether a signal waits for a thread whose call is parked. The loop then answers `EINTR`.
    pub fn has_pending_signal(&self, thread: i32) -> bool {
        todo!()
    }

    /// Returns once no process is left that holds what `access` does not let it keep. Call `poll`
    /// afterwards.
    pub fn revoke(&mut self, access: &Access) {
        todo!()
    }
}
