//! Holds a folder to a size, which no rlimit can do.
//!
//! Counting is slow, so it is done only when the filesystem's free space has fallen enough.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FileType, StatxFlags, statx};
use rustix::io::Errno;

use super::folder::names_in;
use crate::policy::RelPath;
use crate::sandbox::pinned::{How, open_unpinned};

/// Other programs can hide the folder's growth by freeing space, so it is also counted this often.
const RECOUNT: Duration = Duration::from_secs(30);
/// No call is served during a count, so the pause after one is this many times as long.
const PAUSE_FACTOR: u32 = 10;

pub struct DiskUse {
    folder: OwnedFd,
    /// At the last count, with all that the filesystem has lost since.
    at_most: u64,
    free: u64,
    next_count: Instant,
}

impl DiskUse {
    pub fn of_empty(folder: OwnedFd) -> DiskUse {
        DiskUse {
            at_most: 0,
            free: free_bytes(&folder),
            next_count: Instant::now(),
            folder,
        }
    }

    pub fn is_over(&mut self, limit: u64) -> bool {
        let free = free_bytes(&self.folder);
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
        self.at_most = count(&self.folder).unwrap_or(u64::MAX);
        self.next_count = Instant::now() + started.elapsed() * PAUSE_FACTOR;
        self.at_most > limit
    }
}

fn free_bytes(folder: &OwnedFd) -> u64 {
    let stat = rustix::fs::fstatfs(folder);
    stat.map_or(0, |stat| stat.f_bfree.saturating_mul(stat.f_bsize as u64))
}

/// `None` for a tree that is too deep to count. It changes nothing, so a command may be running.
pub fn count(top: &OwnedFd) -> Option<u64> {
    let mut bytes = 0;
    let mut pending = vec![RelPath::default()];
    while let Some(path) = pending.pop() {
        let folder = match open_unpinned(top.as_fd(), path.bytes(), How::Folder) {
            Err(Errno::NAMETOOLONG) => return None,
            Err(_) => continue,
            Ok(folder) => folder,
        };
        for name in names_in(&folder).unwrap_or_default() {
            let flags = AtFlags::SYMLINK_NOFOLLOW;
            let Ok(stat) = statx(&folder, &name, flags, StatxFlags::BASIC_STATS) else {
                continue;
            };
            // An empty file still takes an inode.
            let mut taken = stat.stx_blocks.max(1) * 512;
            match FileType::from_raw_mode(stat.stx_mode.into()) {
                FileType::RegularFile => taken /= u64::from(stat.stx_nlink.max(1)),
                FileType::Directory => pending.push(path.child(&name)),
                _ => {}
            }
            bytes += taken;
        }
    }
    Some(bytes)
}
