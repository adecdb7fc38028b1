//! Changes that are made but not yet answered. Those that arrive together share their folders'
//! syncs.

use std::os::fd::OwnedFd;

use rustix::io::Errno;

use super::prepare::Target;
use crate::util::failpoint;
use crate::wire::{FromWorker, Identity, Meta, Reply, RequestId};
use crate::worker::channel::Sender;
use crate::worker::fs::sync_folder;

/// Each holds a descriptor or three.
const MAX_CHANGES: usize = 32;

/// A change that has been made, but not answered.
pub struct Made {
    /// What the file is now, where there is one and the grant may know.
    pub meta: Option<Meta>,
    /// The folders whose entries are not durable yet.
    pub unsynced: Vec<(Identity, OwnedFd)>,
    /// Closing a replaced file frees its blocks, which takes longer than the change. The reply goes
    /// first.
    pub _replaced: Option<Target>,
}

/// The changes that wait for their folders' syncs.
#[derive(Default)]
pub struct GroupCommit(Vec<(RequestId, Made)>);

impl GroupCommit {
    pub fn add(&mut self, id: RequestId, made: Made) {
        self.0.push((id, made));
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_CHANGES
    }

    pub fn finish(&mut self, sender: &Sender) {
        let mut synced = Vec::new();
        for (id, made) in &self.0 {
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
            sender.send(&FromWorker::Done(*id, result));
        }
        self.0.clear();
    }
}
