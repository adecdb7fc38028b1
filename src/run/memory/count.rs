//! The memory of a tree: what the kernel cannot drop, so no cache and no mapped file on a disk.

use super::files::MemoryFiles;
use crate::policy::AbsPath;
use crate::run::procfs::{Fields, Thread};

struct Process {
    thread: Thread,
    /// With all that it shares with others.
    whole: u64,
    maps_shared_memory: bool,
}

/// Exact if it is over `limit`. `processes` lists each one's threads, and `made` is what the tree
/// made in `/dev/shm`.
pub fn at_most(processes: &[Vec<Thread>], made: &[AbsPath], limit: u64) -> u64 {
    let mut files = MemoryFiles::default();
    files.add_named(made);
    let mut living = Vec::new();
    for threads in processes {
        // The first thread may have exited before the others.
        if let Some(process) = threads.iter().copied().find_map(Process::look) {
            files.add_held(process.thread);
            living.push(process);
        }
    }
    let rough = files.bytes() + living.iter().map(|process| process.whole).sum::<u64>();
    if rough <= limit {
        return rough;
    }
    let mut shares = Vec::from_iter(living.iter().map(|it| (it.thread, it.share(&files))));
    // The share of one that has gone meanwhile has passed to the others.
    shares.retain(|(thread, _)| thread.status().has("RssAnon"));
    files.bytes() + shares.iter().map(|(_, share)| share).sum::<u64>()
}

impl Process {
    /// The kernel keeps these sums, so this is quick.
    fn look(thread: Thread) -> Option<Process> {
        let status = thread.status();
        Some(Process {
            thread,
            whole: sum(&status, ["RssAnon", "RssShmem", "VmSwap"])?,
            maps_shared_memory: status.bytes("RssShmem")? > 0,
        })
    }

    /// Each page is divided among those that map it, and those of `files` are left out. The kernel
    /// visits every page for this.
    fn share(&self, files: &MemoryFiles) -> u64 {
        let rollup = Fields::read(&format!("/proc/{}/smaps_rollup", self.thread.0));
        let Some(share) = sum(&rollup, ["Pss_Anon", "Pss_Shmem", "SwapPss"]) else {
            return self.whole;
        };
        if !self.maps_shared_memory || files.bytes() == 0 {
            return share;
        }
        share.saturating_sub(files.mapped_by(self.thread))
    }
}

fn sum(fields: &Fields, names: [&str; 3]) -> Option<u64> {
    names.into_iter().map(|name| fields.bytes(name)).sum()
}
