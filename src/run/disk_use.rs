//! Holds a folder to a size, which no rlimit can do.
//!
//! Counting is slow, so it is done only when the filesystem's free space has fallen enough.

use std::time::{Duration, Instant};

use super::folder::Folder;

/// Other programs can hide the folder's growth by freeing space, so it is also counted this often.
const RECOUNT: Duration = Duration::from_secs(30);
/// No call is served during a count, so the pause after one is this many times as long.
const PAUSE_FACTOR: u32 = 10;

pub struct DiskUse {
    folder: Folder,
    /// At the last count, with all that the filesystem has lost since.
    at_most: u64,
    free: u64,
    next_count: Instant,
}

impl DiskUse {
    pub fn of_empty(folder: Folder) -> DiskUse {
        DiskUse {
            at_most: 0,
            free: folder.free_bytes(),
            next_count: Instant::now(),
            folder,
        }
    }

    pub fn is_over(&mut self, limit: u64) -> bool {
        let free = self.folder.free_bytes();
        self.at_most = self.at_most.saturating_add(self.free.saturating_sub(free));
        self.free = free;
        let started = Instant::now();
        let wait = if self.at_most > limit {
            Duration::ZERO
        } else {
            RECOUNT
        };
        if started < self.next_count + wait {
            return false;
        }
        self.at_most = self.folder.disk_use().unwrap_or(u64::MAX);
        self.next_count = Instant::now() + started.elapsed() * PAUSE_FACTOR;
        self.at_most > limit
    }
}
