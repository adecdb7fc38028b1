//! Between the coordinator and the spawner: one request, one answer.

use serde::{Deserialize, Serialize};

use super::{Identity, WorkerError};
use crate::policy::{Ops, RelPath};

/// A descriptor that the spawner holds for a grant.
pub type Handle = u64;

pub const MAX_MESSAGE_BYTES: usize = 16 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Worker,
    Privileged,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToSpawner {
    /// Opens a path beneath the policy's entry with this index, following no link.
    Open {
        entry: usize,
        path: RelPath,
    },
    Spawn {
        handle: Handle,
        ops: Ops,
        role: Role,
        temp_token: u64,
    },
    Close(Handle),
    /// Collects a worker that has exited.
    Reap(i32),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromSpawner {
    Ready(Result<(), String>),
    Opened(Opened),
    /// Comes with the worker's socket and a pidfd.
    Spawned(i32),
    Closed,
    /// The signal that ended the worker, if one did.
    Reaped(Option<i32>),
    Failed(WorkerError),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Opened {
    pub handle: Handle,
    pub is_folder: bool,
    pub exists: bool,
    /// Of the folder, or of the one that holds the file.
    pub identity: Identity,
}
