//! Changes that are made but not yet answered. Those that arrive together share their folders'
//! syncs.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use rustix::io::Errno;

use super::replace::sweep;
use super::target::Target;
use crate::policy::RelPath;
use crate::util::failpoint;
use crate::wire::{FromWorker, Identity, Meta, Reply, RequestId};
use crate::worker::Context;
use crate::worker::fs::{Fs, sync_folder};

/// Each holds a descriptor or three.
const MAX_CHANGES: usize = 32;

/// A change that has been made, but not answered.
pub struct Made {
    /// What the file is now, where there is one and the grant may know.
    pub meta: Option<Meta>,
    /// The folders whose entries are not durable yet.
    pub unsynced: Vec<(Identity, OwnedFd)>,
    /// They, and the file, wait for `sync_deferred`.
    pub is_deferred: bool,
    /// The path whose old file may still have the temp name.
    pub unswept: Option<(&'static Fs, RelPath)>,
    /// Closing a replaced file frees its blocks, which takes longer than the change. The reply goes
    /// first.
    pub replaced: Option<Target>,
}

/// The changes that wait for their folders' syncs.
#[derive(Default)]
pub struct GroupCommit {
    waiting: Vec<(RequestId, Made)>,
    /// A folder on each device that has deferred changes.
    deferred: BTreeMap<u64, OwnedFd>,
}

impl GroupCommit {
    pub fn add(&mut self, id: RequestId, mut made: Made) {
        if made.is_deferred {
            for (identity, folder) in made.unsynced.drain(..) {
                self.deferred.entry(identity.device).or_insert(folder);
            }
        }
        self.waiting.push((id, made));
    }

    pub fn sync_deferred(&mut self) -> Result<(), Errno> {
        for folder in std::mem::take(&mut self.deferred).into_values() {
            rustix::fs::syncfs(folder)?;
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_CHANGES
    }

    pub fn finish(&mut self, context: &Context) {
        // The gate has one temp name, so it has removed the earlier ones itself.
        let mut latest_first = self.waiting.iter().rev();
        if let Some((fs, path)) = latest_first.find_map(|(_, made)| made.unswept.as_ref()) {
            let _ = sweep(fs, path);
        }
        let mut synced = Vec::new();
        for (id, made) in &self.waiting {
            let mut result = Ok(Reply::Committed(made.meta));
            for (identity, folder) in &made.unsynced {
                let known = synced.iter().find(|(other, _)| other == identity);
                let is_durable = match known {
                    Some((_, is_durable)) => *is_durable,
                    None => sync_folder(folder).is_ok(),
                };
                synced.push((*identity, is_durable));
                if !is_durable {
                    // The one error that tells the coordinator that the change may stand.
                    result = Err(Errno::IO.into());
                }
            }
            failpoint::crash_point();
            context.sender.send(&FromWorker::Done(*id, result));
        }
        // Freeing a file can wait for the disk, and a long run of changes need not.
        let is_old_file = |(_, made): &mut (_, Made)| made.is_deferred && made.replaced.is_some();
        let old_files = Vec::from_iter(self.waiting.extract_if(.., is_old_file));
        if !old_files.is_empty() {
            context.pool.submit_or_run(move || drop(old_files));
        }
        self.waiting.clear();
    }
}
