//! The processes of a session, seen from outside.
//!
//! They are non-dumpable, so an ordinary user can read little more than `/proc/PID/status`.

use std::fs;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::pipe::wait_for_any;
use super::{DEADLINE, MIB, eventually};

/// Held by pidfd, so that a signal cannot reach a stranger that has been given the same number.
pub struct Process {
    pub pid: u32,
    pidfd: OwnedFd,
}

impl Process {
    pub(super) fn open(pid: u32) -> Option<Self> {
        let pidfd = pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty()).ok()?;
        Some(Self { pid, pidfd })
    }

    /// This process, then everything descended from it.
    pub fn family(&self) -> Vec<Self> {
        let parents: Vec<(u32, u32)> = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter_map(|pid| Some((pid, status_field(pid, "PPid")?.parse().ok()?)))
            .collect();
        let mut family = vec![self.pid];
        let mut next = 0;
        while let Some(&member) = family.get(next) {
            let children = parents.iter().filter(|(_, parent)| *parent == member);
            family.extend(children.map(|(pid, _)| pid));
            next += 1;
        }
        family.into_iter().filter_map(Self::open).collect()
    }

    /// The first word of a line in `/proc/PID/status`.
    #[track_caller]
    pub fn status(&self, field: &str) -> String {
        status_field(self.pid, field).expect("the process has gone, or its status lacks the field")
    }

    /// The most resident memory that it ever had, in bytes.
    #[track_caller]
    pub fn peak_memory(&self) -> usize {
        self.status("VmHWM").parse::<usize>().unwrap() * 1024
    }

    /// A zombie is not running.
    pub fn is_running(&self) -> bool {
        !self.exits_within(Duration::ZERO)
    }

    #[track_caller]
    pub fn wait_for_exit(&self) {
        assert!(
            self.exits_within(DEADLINE),
            "process {} is still running",
            self.pid
        );
    }

    pub fn exits_within(&self, timeout: Duration) -> bool {
        wait_for_any(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], timeout)
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        pidfd_send_signal(&self.pidfd, signal).unwrap();
    }

    #[track_caller]
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.wait_for_exit();
    }

    /// Ends it with `signal` at this very point, and waits until its children have gone too.
    /// It may end, and be reaped, at any step.
    #[track_caller]
    pub fn end_with(&self, signal: Signal) {
        let send = |signal| match pidfd_send_signal(&self.pidfd, signal) {
            Ok(()) | Err(Errno::SRCH) => {}
            Err(error) => panic!("cannot signal process {}: {error}", self.pid),
        };
        send(Signal::STOP);
        eventually("the process has stopped", || {
            self.is_stopped() || !self.is_running()
        });
        let family = self.family();
        send(signal);
        send(Signal::CONT);
        family.iter().for_each(Self::wait_for_exit);
    }

    /// Stops it, as a hung network filesystem would.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        eventually("the process has stopped", || self.is_stopped());
    }

    fn is_stopped(&self) -> bool {
        status_field(self.pid, "State").is_some_and(|state| state == "T")
    }
}

fn status_field(pid: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(str::to_owned)
}

/// No process of the session has ever held 64 MiB.
#[track_caller]
pub fn assert_memory_bounded(coordinator: &Process) {
    for process in coordinator.family() {
        let peak = process.peak_memory();
        assert!(
            peak < 64 * MIB,
            "{} ({}) peaked at {} MiB",
            process.status("Name"),
            process.pid,
            peak / MIB
        );
    }
}
