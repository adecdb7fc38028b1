//! What the coordinator and the supervisor both know of a command or a wrapped host.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Identity;
use crate::policy::{AbsPath, Ops, RelPath};

/// One path of a live grant. Paths here are relative to `/`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GrantView {
    pub path: RelPath,
    pub is_folder: bool,
    pub ops: Ops,
    pub by_user: bool,
    /// The grant's folder, which must still be the one that was granted.
    pub folder: (RelPath, Identity),
    /// The paths in it that allow less, with what each still allows.
    pub narrower: Vec<(RelPath, Ops)>,
    /// All that the user has closed, in any grant or none, since it could be moved into this one.
    pub closed: Vec<(RelPath, Identity)>,
}

/// A refusal by the sandbox, for the log.
#[derive(Debug, Serialize, Deserialize)]
pub struct Denial {
    pub path: Option<AbsPath>,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    Stopped,
    /// It went past a limit, which this names.
    OverLimit(String),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Ending::Exited(code) => write!(f, "Exit code {code}"),
            Ending::Signalled(signal) => write!(f, "Killed by signal {signal}"),
            Ending::TimedOut => f.write_str("Killed at its time limit"),
            Ending::Stopped => f.write_str("Stopped"),
            Ending::OverLimit(_) => f.write_str("Over a limit"),
        }
    }
}
