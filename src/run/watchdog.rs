//! Holds a running command to its limits on processes and disk, which no rlimit can do: the one
//! on processes is per user and spares root, and there is none on a folder.
//!
//! Counting is slow, so it is done only when the machine's own totals have moved enough.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::folder::Folder;
use crate::config::Limits;
use crate::run::descendants;

const INTERVAL: Duration = Duration::from_millis(20);
/// Other programs can hide a command's growth in the totals, so it is also counted this often.
const RECOUNT: Duration = Duration::from_secs(30);

/// How much of the disk a mirror takes.
pub struct DiskUse {
    folder: Folder,
    /// At the last count, with all that the filesystem has lost since.
    at_most: u64,
    free: u64,
}

/// On the whole machine.
pub fn task_count() -> u64 {
    rustix::system::sysinfo().procs.into()
}

impl DiskUse {
    pub fn new(folder: Folder) -> DiskUse {
        DiskUse {
            free: folder.free_bytes(),
            at_most: u64::MAX,
            folder,
        }
    }

    pub fn is_over(&mut self, limit: u64) -> bool {
        let free = self.folder.free_bytes();
        self.at_most = self.at_most.saturating_add(self.free.saturating_sub(free));
        self.free = free;
        if self.at_most > limit {
            self.at_most = self.folder.disk_use().unwrap_or(u64::MAX);
        }
        self.at_most > limit
    }
}

pub enum Excess {
    Processes,
    Disk,
}

/// Watches until the sender of `done` is dropped, or a limit is passed.
pub fn watch(disk: &mut DiskUse, limits: &Limits, done: Receiver<()>) -> Option<Excess> {
    let most_tasks = limits.command_processes as u64;
    let mut fewest_tasks = task_count();
    let mut counted = Instant::now();
    loop {
        let is_done = done.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Timeout);
        let is_due = !is_done && counted.elapsed() > RECOUNT;
        if is_due {
            disk.at_most = u64::MAX;
            counted = Instant::now();
        }
        let tasks = task_count();
        fewest_tasks = fewest_tasks.min(tasks);
        let may_have_too_many = is_due || tasks - fewest_tasks > most_tasks / 2;
        if may_have_too_many && descendants::task_count() > most_tasks {
            return Some(Excess::Processes);
        }
        if disk.is_over(limits.mirror_bytes as u64) {
            return Some(Excess::Disk);
        }
        if is_done {
            return None;
        }
    }
}
