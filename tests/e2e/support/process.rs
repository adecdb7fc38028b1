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
        let parents = all_with("PPid");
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

    /// The most resident memory that it ever had, in bytes. `None` once it has gone.
    pub fn peak_memory(&self) -> Option<usize> {
        Some(status_field(self.pid, "VmHWM")?.parse::<usize>().ok()? * 1024)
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

    /// Each thread stops by itself, once its system call is over.
    fn is_stopped(&self) -> bool {
        let threads = ids_in(&format!("/proc/{}/task", self.pid));
        let is_stopped = |id: &u32| status_field(*id, "State").is_some_and(|state| state == "T");
        !threads.is_empty() && threads.iter().all(is_stopped)
    }

    /// What is left of a process group, whose leader may have gone.
    #[allow(dead_code, reason = "only the fault tests need it")]
    pub fn group(id: u32) -> Vec<Self> {
        let all = all_with("NSpgid").into_iter();
        let members = all.filter(|(_, group)| *group == id);
        members.filter_map(|(pid, _)| Self::open(pid)).collect()
    }
}

fn ids_in(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect()
}

/// Every process, with a number from its status.
fn all_with(field: &str) -> Vec<(u32, u32)> {
    let with_field = |pid| Some((pid, status_field(pid, field)?.parse().ok()?));
    ids_in("/proc").into_iter().filter_map(with_field).collect()
}

fn status_field(pid: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(str::to_owned)
}

/// No live process of the session has ever held 48 MiB, besides the program's own pages.
#[track_caller]
pub fn assert_memory_bounded(coordinator: &Process) {
    for process in coordinator.family() {
        // A helper or a server's child may end at any moment.
        let pid = process.pid;
        let Some((name, peak)) = status_field(pid, "Name").zip(process.peak_memory()) else {
            continue;
        };
        let Some(program) = status_field(pid, "RssFile") else {
            continue;
        };
        let peak = peak.saturating_sub(program.parse::<usize>().unwrap() * 1024);
        assert!(
            peak < 48 * MIB,
            "{name} ({pid}) peaked at {} MiB",
            peak / MIB
        );
    }
    assert!(coordinator.is_running(), "the session has ended");
}
