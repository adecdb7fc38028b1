//! The processes beneath this one, which is a subreaper, so that none can leave.

use std::collections::BTreeMap;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions, pidfd_open, pidfd_send_signal};

use crate::run::procfs::{Thread, numbers_in};

#[derive(Clone, Copy)]
struct Process {
    pid: Pid,
    parent: i32,
    /// With the id, it tells one process from a later one.
    started: i64,
}

fn look(id: i32) -> Option<Process> {
    let [parent, started] = Thread(id).stat([4, 22])?;
    Some(Process {
        pid: Pid::from_raw(id)?,
        parent: parent as i32,
        started,
    })
}

/// Parents come before their children.
fn all() -> Vec<Process> {
    let mut by_parent = BTreeMap::<i32, Vec<_>>::new();
    for process in numbers_in("/proc").into_iter().filter_map(look) {
        by_parent.entry(process.parent).or_default().push(process);
    }
    let mut found = by_parent.remove(&Thread::own().0).unwrap_or_default();
    let mut next = 0;
    while let Some(&Process { pid, .. }) = found.get(next) {
        found.extend(by_parent.remove(&pid.as_raw_pid()).unwrap_or_default());
        next += 1;
    }
    found
}

/// Kills and reaps them all.
pub fn end_all() {
    let is_childless = || loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            other => return other.is_err_and(|errno| errno == Errno::CHILD),
        }
    };
    while !is_childless() {
        let all = all();
        for process in &all {
            // An id can be reused, unless we are the one who reaps it. A pidfd cannot.
            if let Ok(held) = pidfd_open(process.pid, PidfdFlags::empty())
                && look(process.pid.as_raw_pid()).is_some_and(|now| now.started == process.started)
            {
                let _ = pidfd_send_signal(held, Signal::KILL);
            }
        }
        for child in all.iter().filter(|it| it.parent == Thread::own().0) {
            let _ = rustix::process::waitpid(Some(child.pid), WaitOptions::empty());
        }
        if all.is_empty() && std::fs::metadata("/proc/self").is_err() {
            return;
        }
    }
}
