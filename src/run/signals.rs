//! Makes `grantfs run` stand for its host: signals go down through the supervisor, and a stop or an
//! exit comes up. The supervisor itself never stops, so the session goes on while the host does not.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{
    SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1,
    SIGUSR2, SIGWINCH,
};
use nix::sys::signalfd::SignalFd;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

/// A forked child can use its parent's, and gets its own signals from it.
pub struct HostSignals {
    signals: SignalFd,
    /// Readable when the host has stopped. Landlock keeps the supervisor from signalling its parent.
    stops: OwnedFd,
}

impl AsFd for HostSignals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

impl HostSignals {
    pub fn start() -> io::Result<HostSignals> {
        crate::sandbox::process::default_signals(&[SIGCHLD])?;
        let handled = SigSet::from_iter([
            SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGCHLD, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT,
            SIGWINCH, SIGUSR1, SIGUSR2,
        ]);
        handled.thread_block()?;
        Ok(HostSignals {
            signals: SignalFd::new(&handled)?,
            stops: eventfd(0, EventfdFlags::CLOEXEC)?,
        })
    }

    /// Waits for one signal, and returns it if it is to be passed on.
    pub(super) fn take_signal(&self) -> Option<Signal> {
        let arrived = self.signals.read_signal().ok()??;
        // A signal from the terminal has reached the host already.
        let is_from_process = arrived.ssi_code <= 0 || arrived.ssi_signo == SIGHUP as u32;
        Signal::from_named_raw(arrived.ssi_signo as i32).filter(|_| is_from_process)
    }

    pub(super) fn report_stop(&self) {
        let _ = rustix::io::write(&self.stops, &1u64.to_ne_bytes());
    }

    /// Returns the supervisor's exit code, as a shell would give it.
    pub fn wait_for(&self, supervisor: Pid) -> io::Result<u8> {
        loop {
            let sources = [self.signals.as_fd(), self.stops.as_fd()];
            let mut polled = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let _ = poll(&mut polled, None);
            let [has_signal, has_stopped] = polled.map(|fd| !fd.revents().is_empty());
            if has_signal {
                if let Some(signal) = self.take_signal() {
                    kill_process(supervisor, signal)?;
                }
            } else if has_stopped {
                rustix::io::read(&self.stops, &mut [0; 8])?;
                // The user's shell gets the terminal back only if we stop too.
                kill_process(rustix::process::getpid(), Signal::STOP)?;
            }
            if let Some((_, status)) = waitpid(Some(supervisor), WaitOptions::NOHANG)? {
                let signalled = status.terminating_signal().map(|signal| 128 + signal);
                return Ok(status.exit_status().or(signalled).unwrap_or(1) as u8);
            }
        }
    }
}
