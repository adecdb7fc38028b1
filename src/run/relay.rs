//! Makes a parent stand for its child: signals go down, and a stop or an exit comes up.

use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use nix::sys::signalfd::SignalFd;
use rustix::process::{Pid, Signal, pidfd_send_signal};

use super::child::Process;

/// A forked child can use its parent's, and gets its own signals from it.
pub struct Relay(SignalFd);

impl AsFd for Relay {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Relay {
    pub fn start() -> std::io::Result<Relay> {
        crate::sandbox::process::default_signals(&[SIGCHLD])?;
        let handled = SigSet::from_iter([SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGCHLD]);
        handled.thread_block()?;
        Ok(Relay(SignalFd::new(&handled)?))
    }

    /// Waits for one signal. Returns the child's exit code, as a shell would give it, once it has
    /// ended.
    pub(super) fn pass_on(&self, child: &Process) -> Option<u8> {
        let arrived = self.0.read_signal().ok()??;
        // A key's signal has reached the child already, from the terminal.
        let is_from_process = arrived.ssi_code <= 0 || arrived.ssi_signo == SIGHUP as u32;
        if let Some(signal) =
            Signal::from_named_raw(arrived.ssi_signo as i32).filter(|_| is_from_process)
        {
            let _ = pidfd_send_signal(&child.exit, signal);
        }
        let status = child.reap()?;
        if status.stopped() {
            // The user's shell gets the terminal back only if we stop too.
            let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::STOP);
            let _ = pidfd_send_signal(&child.exit, Signal::CONT);
        }
        let code = status
            .exit_status()
            .or(status.terminating_signal().map(|signal| 128 + signal));
        code.map(|code| code as u8)
    }

    pub fn wait_for(&self, child: Pid) -> std::io::Result<u8> {
        let child = Process::of(child)?;
        loop {
            if let Some(code) = self.pass_on(&child) {
                return Ok(code);
            }
        }
    }
}
