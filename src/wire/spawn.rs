//! Between the coordinator and the spawner: one request, one answer.

use serde::{Deserialize, Serialize};

use super::{Identity, WorkerError};
use crate::policy::{AbsPath, Ops, RelPath};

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
        /// The user approved the grant, rather than the policy.
        by_user: bool,
        role: Role,
        temp_token: u64,
    },
    Close(Handle),
    /// Collects a worker or a gate that has exited.
    Reap(i32),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromSpawner {
    Ready(Result<(), String>),
    Opened(Opened),
    /// The worker's pid, and for a folder its gate's. Each comes with a socket and a pidfd.
    Spawned(i32, Option<i32>),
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

/// Tells a gate that the user has left only `ops` on `path`: one byte, the path, and a NUL.
pub fn encode_restriction(path: &AbsPath, ops: Ops) -> Vec<u8> {
    [&[ops.bits()], path.bytes(), b"\0"].concat()
}

/// Removes the first of them from `bytes`, if the whole of it is there.
pub fn take_restriction(bytes: &mut Vec<u8>) -> Option<(AbsPath, Ops)> {
    let (ops, rest) = bytes.split_first()?;
    let length = rest.iter().position(|byte| *byte == 0)?;
    let restriction = (
        AbsPath::root().join(&rest[..length]),
        Ops::from_bits_truncate(*ops),
    );
    bytes.drain(..length + 2);
    Some(restriction)
}
