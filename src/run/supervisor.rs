//! The process that serves every tree of a session.

use std::io;
use std::os::fd::OwnedFd;

use rustix::process::Pid;

use crate::config::{Dirs, Policy};

/// Forks the supervisor of a session that wraps no host. Returns the coordinator's end of its socket.
pub fn start(policy: &Policy, dirs: &Dirs) -> io::Result<(Pid, OwnedFd)> {
    todo!()
}
