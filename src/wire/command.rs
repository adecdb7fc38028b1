//! Between the coordinator and the supervisors of commands and of a wrapped host.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Identity, Version};
use crate::policy::{AbsPath, Ops, RelPath};

/// One path of a live grant. Paths here are relative to `/`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantView {
    pub path: RelPath,
    pub is_folder: bool,
    pub ops: Ops,
    pub by_user: bool,
    /// The grant's folder, which must still be the one that was granted.
    pub folder: (RelPath, Identity),
    /// The paths in it that allow less, with what each still allows.
    pub narrower: Vec<(RelPath, Ops)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToRunner {
    /// Gets exactly one `FromRunner::Done`.
    Run(Job),
    /// Ends the job, if there is one.
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub command: String,
    pub readable: Vec<GrantView>,
    /// The index of the one that is mirrored.
    pub mirrored: usize,
    /// Relative to that.
    pub working_folder: RelPath,
    pub timeout: Duration,
    /// How much of the output's start to keep, and as much of its end.
    pub kept_bytes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromRunner {
    /// It rises with the files copied, and then with the seconds.
    Progress(u64),
    /// The next part of the file in the next `Difference`.
    Block(ByteBuf),
    Difference(Difference),
    /// Every process of the command is dead. The error is why it did not start.
    Done(Result<Outcome, String>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub ending: Ending,
    pub output: Output,
    /// What the sandbox refused, each with the way out.
    pub advice: Vec<String>,
    pub denials: Vec<Denial>,
    /// What stays in the mirror, and why.
    pub left_out: Vec<(RelPath, String)>,
}

/// A refusal by the sandbox, for the log.
#[derive(Debug, Serialize, Deserialize)]
pub struct Denial {
    pub path: Option<AbsPath>,
    pub reason: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromHost {
    /// It comes with a connection that `grantfs attach` has made.
    Attached,
    Denied(Denial),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    Stopped,
    /// It went past a limit, which this names. Nothing of it is to land.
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

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Output {
    pub start: ByteBuf,
    pub omitted_bytes: u64,
    pub end: ByteBuf,
}

/// A path in the mirror that the command has changed. A folder comes before its contents.
#[derive(Debug, Serialize, Deserialize)]
pub struct Difference {
    pub path: RelPath,
    /// What was copied, with its version.
    pub before: Option<(Entry, Version)>,
    pub after: Option<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    File { mode: u32, size: u64 },
    Folder { mode: u32 },
    Link(ByteBuf),
}
