//! The processes beneath this one, which is a subreaper, so that none can leave.

use std::collections::BTreeMap;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions};

/// From `/proc/PID/stat`.
#[derive(Clone, Copy)]
struct Process {
    parent: i32,
    /// With the id, it tells one process from a later one.
    started: u64,
}

fn look(pid: i32) -> Option<Process> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name, in brackets, may hold anything. After it comes the third field.
    let rest = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
    let field = |number: usize| rest.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
    Some(Process {
        parent: field(4)? as i32,
        started: field(22)?,
    })
}

fn own_pid() -> i32 {
    rustix::process::getpid().as_raw_pid()
}

/// Parents come before their children.
fn all() -> Vec<(i32, Process)> {
    let mut by_parent = BTreeMap::<i32, Vec<_>>::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse().ok());
        if let Some((pid, process)) = pid.and_then(|pid| Some((pid, look(pid)?))) {
            by_parent
                .entry(process.parent)
                .or_default()
                .push((pid, process));
        }
    }
    let mut found = by_parent.remove(&own_pid()).unwrap_or_default();
    let mut next = 0;
    while let Some(&(pid, _)) = found.get(next) {
        found.extend(by_parent.remove(&pid).unwrap_or_default());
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
        for (pid, process) in &all {
            // An id can be reused, unless we are the one who reaps it. A pidfd cannot.
            let held = Pid::from_raw(*pid)
                .and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
            if let Some(held) =
                held.filter(|_| look(*pid).is_some_and(|now| now.started == process.started))
            {
                let _ = rustix::process::pidfd_send_signal(held, Signal::KILL);
            }
        }
        for (pid, _) in all
            .iter()
            .filter(|(_, process)| process.parent == own_pid())
        {
            let _ = rustix::process::waitpid(Pid::from_raw(*pid), WaitOptions::empty());
        }
        if all.is_empty() && std::fs::metadata("/proc/self").is_err() {
            return;
        }
    }
}
