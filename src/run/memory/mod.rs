//! Holds each tree to `command_memory`, by sampling. No rlimit can: `RLIMIT_AS` breaks WebAssembly,
//! and `RLIMIT_DATA` misses shared memory.
//!
//! Counting is slow, so it is done only when the machine's use of memory has risen enough.

mod count;
mod files;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::access::Access;
use super::procfs::Fields;
use super::tracer::Tracer;
use crate::wire::command::Ending;
use crate::wire::supervisor::TreeId;

/// No call is served during a count, so the pause after one is this many times as long.
const PAUSE_FACTOR: u32 = 10;
/// Other programs can hide a tree's growth by freeing memory, so it is also counted this often.
const RECOUNT: Duration = Duration::from_secs(1);
/// But only after this many times as long as its last count took.
const RECOUNT_FACTOR: u32 = 100;

#[derive(Default)]
pub struct Watchdog {
    counts: HashMap<TreeId, Count>,
}

struct Count {
    bytes: u64,
    /// The least that the machine has used since.
    machine: u64,
    ended: Instant,
    cost: Duration,
}

impl Count {
    fn is_stale(&mut self, machine: u64, limit: u64) -> bool {
        self.machine = self.machine.min(machine);
        let growth = machine - self.machine;
        let pause = match self.bytes.saturating_add(growth) > limit {
            true => self.cost * PAUSE_FACTOR,
            false => RECOUNT.max(self.cost * RECOUNT_FACTOR),
        };
        self.ended.elapsed() >= pause
    }
}

impl Watchdog {
    /// The trees that are over `limit`.
    pub fn check(&mut self, limit: u64, tracer: &Tracer, access: &Access) -> Vec<TreeId> {
        let trees = tracer.living_trees();
        self.counts.retain(|tree, _| trees.contains(tree));
        let mut over = Vec::new();
        let machine = machine_use().unwrap_or(u64::MAX);
        if machine <= limit {
            return over;
        }
        for tree in trees {
            if let Some(last) = self.counts.get_mut(&tree)
                && !last.is_stale(machine, limit)
            {
                continue;
            }
            let started = Instant::now();
            let processes = tracer.address_spaces(tree);
            let made = access.made_in_shared_memory(tree);
            let mut bytes = count::at_most(&processes, &made, limit);
            if bytes > limit {
                // A page is counted twice if one of its owners lets go of it during a count.
                bytes = count::at_most(&processes, &made, limit);
            }
            if bytes > limit {
                over.push(tree);
            }
            let count = Count {
                bytes,
                machine,
                ended: Instant::now(),
                cost: started.elapsed(),
            };
            self.counts.insert(tree, count);
        }
        over
    }
}

pub fn ending(limit: u64) -> Ending {
    Ending::OverLimit(format!(
        "its processes used over {} MiB of memory; run less at a time, or the user can raise \
         limits.command_memory",
        limit >> 20
    ))
}

/// The kinds of memory that a tree is charged for, over all programs.
fn machine_use() -> Option<u64> {
    let machine = Fields::read("/proc/meminfo");
    let swapped = machine
        .bytes("SwapTotal")?
        .saturating_sub(machine.bytes("SwapFree")?);
    Some(machine.bytes("AnonPages")? + machine.bytes("Shmem")? + swapped)
}
