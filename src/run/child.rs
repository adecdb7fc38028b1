//! A child that a relay stands for.

use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, WaitOptions, WaitStatus};

/// A child of this process.
pub struct Process {
    pid: Pid,
    /// Readable once it has exited.
    pub exit: OwnedFd,
}

impl Process {
    pub fn of(pid: Pid) -> Result<Process, Errno> {
        let exit = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        Ok(Process { pid, exit })
    }

    /// Reaps whatever has ended, and returns this one's status if it has, or has stopped.
    pub fn reap(&self) -> Option<WaitStatus> {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED;
        let mut ended = std::iter::from_fn(|| rustix::process::wait(options).ok()?);
        ended
            .find(|(pid, _)| *pid == self.pid)
            .map(|(_, status)| status)
    }
}
