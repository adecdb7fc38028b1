//! Between the coordinator and the supervisor. They are frames on one stream socket.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Meta;
use super::command::{Denial, Ending, GrantView};
use crate::policy::AbsPath;

/// A command or the wrapped host, with its descendants.
pub type TreeId = u64;
/// The wrapped host's. Commands count from 1.
pub const HOST: TreeId = 0;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToSupervisor {
    /// All that is granted now. The first starts the host. Each gets one `Restricted`.
    Grants(Vec<GrantView>),
    /// Those of the user's own services that are granted now.
    LocalPorts(Vec<u16>),
    /// Gets exactly one `Ended`.
    Run(TreeId, Job),
    /// Kills the tree.
    Stop(TreeId),
    /// Gets one `Output`, unless the tree has ended.
    Read(TreeId),
    /// Answers `Open`. A yes holds the change's number, and comes with the file of its records.
    /// A no holds the reason.
    Opened(TreeId, Result<(u64, Allowance), String>),
    /// Answers `Ask`. A no holds the reason.
    Approval(TreeId, Question, Result<(), String>),
    /// Answers `Count`. A no holds the reason.
    Counted(TreeId, Result<Allowance, String>),
    /// Why every file call in a grant is refused for now, or `None` when that is over.
    Suspended(Option<String>),
    /// Answers `Active`, once the background walk has caught up or has had its time. In the
    /// second case it comes again when the walk ends.
    Walked { is_behind: bool },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromSupervisor {
    /// No process holds anything that the last `Grants` took away.
    Restricted,
    /// Some tree has made file calls. It is sent at most once a second.
    Active,
    /// The tree is about to change `path`, and has no open change.
    Open {
        tree: TreeId,
        command: String,
        path: AbsPath,
    },
    /// `path` is the first that the question is about.
    Ask {
        tree: TreeId,
        question: Question,
        command: String,
        path: AbsPath,
    },
    /// No call waits for that answer any more.
    Withdrawn(TreeId, Question),
    /// The allowance is used up. It holds what has been used since the last report.
    Count(TreeId, Used),
    /// Some of the paths that the open change has changed. All are sent before `Closed`.
    Changed(TreeId, Vec<ChangedPath>),
    /// What the open change has done to a repository, without the account. It is sent before `Closed`.
    Git(TreeId, GitNote),
    /// The change's records are whole and synced.
    Closed {
        tree: TreeId,
        used: Used,
        remains: bool,
    },
    Denied(TreeId, Denial),
    /// What the tree has printed since the last `Output`.
    Output(TreeId, Output),
    /// Every process of the tree is dead, and its change is closed. The error is why it did not start.
    Ended(TreeId, Result<Finished, String>),
    /// It comes with a connection that `grantfs attach` has made.
    Attached,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub command: String,
    pub working_folder: AbsPath,
    /// `None` for a background command, whose changes end when it is quiet, as a host's do.
    pub timeout: Option<Duration>,
    /// How much of the output's start to keep, and as much of its end.
    pub kept_bytes: usize,
}

/// What a change may use before the supervisor must ask again.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Allowance {
    /// Room in the undo store.
    pub saved_bytes: u64,
    pub deletions: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Used {
    pub saved_bytes: u64,
    pub deletions: u64,
    pub written_bytes: u64,
}

/// One yes covers this for the rest of the command, or under `run` of the change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Question {
    pub grant: AbsPath,
    /// The bits of `ChangeKinds`.
    pub kinds: u8,
    /// Why the change could not be undone.
    pub unsaved: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangedPath {
    pub path: AbsPath,
    pub moved_from: Option<AbsPath>,
    pub before: Option<Meta>,
    pub after: Option<Meta>,
    /// The highest ignored folder or cache that holds it.
    pub ignored_folder: Option<AbsPath>,
}

/// What a change has done to a work tree's repository. The undo store holds it too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GitNote {
    pub top: AbsPath,
    /// Such as "2 commits on fix/login". It is empty if git has only tidied up.
    pub words: String,
    /// The same as data, which `run/git/summary` adds up. It is empty if that would be too long.
    pub account: String,
}

/// As a terminal would show it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Output {
    pub start: String,
    pub omitted_bytes: u64,
    pub end: String,
    /// What the sandbox has refused meanwhile, each with the way out.
    pub advice: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finished {
    pub ending: Ending,
    pub output: Output,
}
