//! From the coordinator to a worker. Paths are relative to the grant's folder.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{
    Chunk, Edit, Examined, Excerpt, Filter, Matches, Meta, Page, Prepared, Replacement, Reply,
    Scanned, SearchQuery, Snapshot, Surveyed, TextFacts, TextQuery, Time, Version, Xattrs,
};
use crate::policy::{Ops, RelPath, Transfer};

pub type RequestId = u64;
pub type LockKey = u64;
pub type WatchKey = u64;

/// The coordinator sends it borrowed, and the worker receives it owned.
#[derive(Debug, Serialize, Deserialize)]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every message is a request"
)]
pub enum ToWorker<'a> {
    /// Gets exactly one `FromWorker::Done`.
    Request(RequestId, Cow<'a, Target>, Op<'a>),
    /// Stops a walk, or drops a prepared change.
    Cancel(RequestId),
    Unwatch(WatchKey),
}

/// Where an operation acts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub scope: Scope,
    /// What is allowed on this path, which may be less than the grant has.
    pub ops: Ops,
    pub locking: Locking,
}

impl Target {
    pub fn new(path: RelPath, ops: Ops) -> Target {
        Target {
            scope: Scope {
                path,
                ..Scope::default()
            },
            ops,
            locking: Locking::Brief,
        }
    }
}

/// An operation, with the type of its reply.
pub trait WorkerOp {
    type Reply;

    fn as_op(&self) -> Op<'_>;
    /// `None` for the reply to another kind of operation.
    fn typed(reply: Reply) -> Option<Self::Reply>;
}

/// Declares `Op`, and for each of its variants the `WorkerOp` that the `Reply` variant answers.
macro_rules! operations {
    ($($op:ident => $answer:ident($reply:ty),)*) => {
        #[derive(Debug, Serialize, Deserialize)]
        pub enum Op<'a> {
            $($op(Cow<'a, $op>),)*
        }

        $(impl WorkerOp for $op {
            type Reply = $reply;

            fn as_op(&self) -> Op<'_> {
                Op::$op(Cow::Borrowed(self))
            }

            fn typed(reply: Reply) -> Option<$reply> {
                if let Reply::$answer(reply) = reply { Some(reply) } else { None }
            }
        })*
    };
}

operations! {
    Stat => Stat(Option<Meta>),
    Read => Chunk(Chunk),
    TextQuery => Excerpt((Excerpt, Snapshot)),
    CountLines => Facts(Option<TextFacts>),
    ListQuery => Page(Page),
    SearchQuery => Matches(Matches),
    FindSimilar => Similar(Option<RelPath>),
    TreeScan => Scanned(Scanned),
    Survey => Surveyed(Surveyed),
    Prepare => Prepared(Box<Prepared>),
    ReadBefore => Bytes(ByteBuf),
    ReadDiff => Bytes(ByteBuf),
    Commit => Committed(Option<Meta>),
    SyncDeferred => Done(()),
    Upload => Done(()),
    Examine => Examined(Option<Examined>),
    ReadXattrs => Xattrs(Xattrs),
    Sweep => Done(()),
    Unlock => Done(()),
    StartWatch => Done(()),
}

impl Op<'_> {
    /// What a walk or a watch needs on each path that it reports. Nothing for other operations.
    pub fn walks_with(&self) -> Ops {
        match self {
            Op::ListQuery(_) | Op::FindSimilar(_) => Ops::LIST,
            Op::SearchQuery(_) => Ops::STAT,
            Op::StartWatch(_) => Ops::WATCH,
            _ => Ops::NONE,
        }
    }

    /// Whether it can take or use a lock that outlasts it.
    pub fn can_keep_lock(&self) -> bool {
        matches!(self, Op::Read(_) | Op::Prepare(_))
    }

    /// Whether its progress is what the peer would call progress.
    pub fn shows_progress(&self) -> bool {
        matches!(
            self,
            Op::ListQuery(_) | Op::SearchQuery(_) | Op::TextQuery(_) | Op::CountLines(_)
        )
    }

    /// How much memory the reply may take, where that is much.
    pub fn reply_bytes(&self) -> usize {
        match self {
            Op::Read(read) => read.length,
            Op::TextQuery(query) => query.max_bytes,
            Op::ListQuery(query) => query.max_bytes.min(1 << 20),
            _ => 0,
        }
    }

    /// False for a reply that no sound worker gives.
    pub fn is_plausible(&self, target: &Target, reply: &Reply) -> bool {
        match (self, reply) {
            (Op::Read(read), Reply::Chunk(chunk)) => {
                chunk.bytes_read <= read.length.max(4) && chunk.is_plausible(&read.encoding)
            }
            (Op::TextQuery(query), Reply::Excerpt((excerpt, _))) => {
                excerpt.text.len() <= query.max_bytes
            }
            (Op::TreeScan(scan), Reply::Scanned(Scanned::Clear(entries))) => {
                !scan.with_entries || entries.first().is_some_and(|top| top.path.is_empty())
            }
            (Op::Prepare(_), Reply::Prepared(prepared)) => {
                prepared.missing_parents < target.scope.path.depth().max(1)
            }
            (Op::Survey(_), Reply::Surveyed(step)) => {
                step.paths.len() <= 4096 && step.git_paths.iter().all(super::GitPaths::is_plausible)
            }
            (Op::ReadDiff(_), Reply::Bytes(block)) => !block.is_empty(),
            _ => true,
        }
    }
}

/// Says what is at the path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stat {
    /// A link in the last place is reported like any other.
    pub follow: bool,
}

/// Counts a file's lines, and names its encoding.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CountLines;

/// Looks for a path that differs from this one only in Unicode form or kind of space.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindSimilar;

/// Reads the file that the request `prepared` is about to change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadBefore {
    pub prepared: RequestId,
    pub offset: u64,
    pub length: usize,
}

/// Reads on in the diff of the request `prepared`, from the end of what its reply carried.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadDiff {
    pub prepared: RequestId,
    pub offset: usize,
}

/// Makes the change that the request `prepared` worked out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub prepared: RequestId,
    pub durability: Durability,
}

/// What must be on disk before a commit is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Durability {
    File,
    FileAndFolder,
    /// Privileged: nothing until `SyncDeferred`.
    Deferred,
}

/// Privileged: syncs the filesystems of the commits that were deferred.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SyncDeferred;

/// Privileged: writes part of the temp file beside the path. Offset 0 starts it afresh.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upload {
    pub offset: u64,
    pub bytes: ByteBuf,
}

/// Says what is at the path itself, for undo.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Examine(pub Detail);

/// Reads the ACLs and user xattrs of the file or folder at the path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadXattrs;

/// Privileged: removes the temp file beside the path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sweep;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unlock(pub LockKey);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartWatch {
    pub key: WatchKey,
    pub recursive: bool,
}

/// What `Examine` finds out beyond the metadata.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Detail {
    None,
    /// The hash of these bytes of a file.
    Hash {
        offset: u64,
        length: u64,
    },
    /// The number of a folder's entries, hidden ones included.
    Entries,
    /// Privileged: their names too, in a git folder.
    Names,
}

/// For which contents a write's diff is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Diff {
    Never,
    OfText,
    /// Binary contents too, or one NUL would hide a script from the user who approves it.
    Always,
}

/// How a request relates to a lock that outlasts it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Locking {
    /// Lock for this operation only.
    #[default]
    Brief,
    /// Lock, and keep it under this key.
    Keep(LockKey),
    /// The connection holds this lock on the path already.
    Held(LockKey),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    Bytes,
    /// A WHATWG label.
    Text(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Read {
    pub offset: u64,
    pub length: usize,
    pub encoding: Encoding,
}

/// A path, and the narrower or revoked ones that a walk from it must leave out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scope {
    pub path: RelPath,
    pub excluded: Vec<RelPath>,
    /// Those of them that the peer may list, so that a search can say what it left out.
    pub list_only: Vec<RelPath>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ListQuery {
    pub max_depth: usize,
    pub filter: Filter,
    pub with_meta: bool,
    /// Continue after this entry.
    pub after: Option<RelPath>,
    pub max_entries: usize,
    pub max_bytes: usize,
}

/// Looks at every entry of a tree before it is copied, moved or deleted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TreeScan {
    pub transfer: Transfer,
    /// A plain rename needs no list, and so has no limit.
    pub with_entries: bool,
    /// Locked by this connection.
    pub held: Vec<RelPath>,
}

/// Takes the grant's background walk one step further.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    /// In place of a step: report this file if it holds a credential.
    pub suspect: Option<RelPath>,
    /// In place of a step: say what this file of git's names. The path is from `/`.
    pub git_file: Option<RelPath>,
    /// Starts from the top, and reports the files with these inodes too.
    pub restart: Option<Vec<u64>>,
    /// Requests wait for this walk, so it may use every thread.
    pub is_awaited: bool,
}

/// Locks the path and works out the change, but touches nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prepare {
    pub change: Change,
    pub if_version: Option<Version>,
    /// Changes of one batch share their locks, since two hard links are one file.
    pub batch: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Write {
        content: Content,
        place: Place,
        existing: Existing,
        make_parents: bool,
        diff: Diff,
        /// Without it, the file keeps its mode.
        executable: Option<bool>,
    },
    MakeFolder {
        make_parents: bool,
        existing: Existing,
    },
    Remove,
    Rename {
        to: RelPath,
        /// What is to be overwritten.
        replaced: Option<Version>,
    },
    /// Changes nothing: locks what a rename is about to overwrite.
    Hold,
    /// Privileged: a new file takes the name.
    Adopt {
        /// Its contents. Without them, it is the temp file that was uploaded.
        bytes: Option<ByteBuf>,
        attributes: Attributes,
        /// Without them, it gets those of the file that it replaces.
        xattrs: Option<Xattrs>,
        existing: Existing,
    },
    /// Privileged.
    MakeLink {
        target: ByteBuf,
        existing: Existing,
    },
    /// Privileged: gives a folder as much of this as it can have without being more open.
    SetFolderAccess {
        mode: u32,
        /// Without it, the folder keeps its own.
        group: Option<u32>,
        /// Without them, only the mode is set.
        xattrs: Option<Xattrs>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Content {
    Bytes(ByteBuf),
    Text {
        text: String,
        label: String,
    },
    /// Text in the encoding that the file has already, unless a label names one. UTF-16 that
    /// starts a file gets a BOM.
    LikeFile {
        text: String,
        label: Option<String>,
    },
    Edits {
        edits: Vec<Edit>,
        /// Overrides the guess of the file's encoding.
        label: Option<String>,
    },
    Replace(Replacement),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    Whole,
    At(u64),
    End,
    /// Takes back a write in place: writes at `offset`, and gives the file its old `size`.
    Restore {
        offset: u64,
        size: u64,
    },
}

/// Whether the path must exist already.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Existing {
    Required,
    Allowed,
    Refused,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: u32,
    pub group: Option<u32>,
    pub modified: Option<Time>,
}

impl Content {
    pub fn length(&self) -> usize {
        match self {
            Content::Bytes(bytes) => bytes.len(),
            Content::Text { text, .. } | Content::LikeFile { text, .. } => text.len(),
            Content::Edits { edits, .. } => edits.iter().map(|edit| edit.new.len()).sum(),
            Content::Replace(replacement) => replacement.text.len(),
        }
    }
}
