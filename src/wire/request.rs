//! From the coordinator to a worker. Paths are relative to the grant's folder.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Edit, Filter, Search, TextQuery, Time, Version};
use crate::policy::RelPath;

pub type RequestId = u64;
pub type LockKey = u64;
pub type WatchKey = u64;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToWorker<O = Op> {
    /// Gets exactly one `FromWorker::Done`.
    Request(RequestId, O),
    /// Stops a walk, or drops a staged change.
    Cancel(RequestId),
    Unwatch(WatchKey),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Op {
    /// With `follow`, a link in the last place is reported like any other.
    Stat {
        path: RelPath,
        follow: bool,
    },
    Read(Read),
    /// Without a query, only counts the lines and names the encoding.
    ReadText {
        path: RelPath,
        query: Option<TextQuery>,
    },
    List(List),
    Search(Search),
    /// Looks for a path that differs from the scope's only in Unicode form or kind of space.
    FindSimilar(Scope),
    TreeScan(TreeScan),
    /// Locks the path and works out the change, but touches nothing.
    Prepare(Prepare),
    /// Reads the file that the request `stage` is about to change.
    ReadBefore {
        stage: RequestId,
        offset: u64,
        length: usize,
    },
    /// Reads on in the diff of the request `stage`.
    ReadDiff {
        stage: RequestId,
        offset: usize,
    },
    /// Makes the change that the request `stage` prepared.
    Commit {
        stage: RequestId,
        sync_folder: bool,
    },
    /// Restorer only: writes part of the temp file beside `path`. Offset 0 starts it afresh.
    Upload {
        path: RelPath,
        offset: u64,
        bytes: ByteBuf,
    },
    /// Says what is at the path itself.
    Examine {
        path: RelPath,
        detail: Detail,
    },
    /// Restorer only: removes the temp file beside `path`.
    Sweep {
        path: RelPath,
    },
    Unlock(LockKey),
    Watch {
        key: WatchKey,
        scope: Scope,
        recursive: bool,
    },
}

impl Op {
    /// Points the request at a path. The coordinator does so again after each link.
    pub fn aim(&mut self, target: RelPath, excluded: impl FnOnce() -> Vec<RelPath>, lock: Locking) {
        match self {
            Op::Read(Read { path, locking, .. }) | Op::Prepare(Prepare { path, locking, .. }) => {
                (*path, *locking) = (target, lock);
            }
            Op::List(List { scope, .. })
            | Op::Search(Search { scope, .. })
            | Op::FindSimilar(scope)
            | Op::Watch { scope, .. } => {
                *scope = Scope {
                    path: target,
                    excluded: excluded(),
                }
            }
            Op::Stat { path, .. }
            | Op::ReadText { path, .. }
            | Op::TreeScan(TreeScan { path, .. })
            | Op::Examine { path, .. }
            | Op::Upload { path, .. }
            | Op::Sweep { path } => *path = target,
            Op::ReadBefore { .. } | Op::ReadDiff { .. } | Op::Commit { .. } | Op::Unlock(_) => {}
        }
    }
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
    pub path: RelPath,
    pub offset: u64,
    pub length: usize,
    pub encoding: Encoding,
    pub locking: Locking,
}

/// Where a walk starts, and the narrower or revoked paths that it must leave out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scope {
    pub path: RelPath,
    pub excluded: Vec<RelPath>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct List {
    pub scope: Scope,
    pub query: ListQuery,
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
    pub path: RelPath,
    /// The tree goes away, so protected and locked entries matter too.
    pub removing: bool,
    /// The absolute path that the tree will have.
    pub destination: Option<ByteBuf>,
    /// A plain rename needs no list, and so has no limit.
    pub with_entries: bool,
    /// Locked by this connection.
    pub held: Vec<RelPath>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prepare {
    pub path: RelPath,
    pub change: Change,
    pub if_version: Option<Version>,
    pub locking: Locking,
    /// Stages of one batch share their locks, since two hard links are one file.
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
    },
    MakeFolder {
        make_parents: bool,
    },
    Remove,
    Rename {
        to: RelPath,
        overwrite: bool,
    },
    /// Changes nothing: locks what a rename is about to overwrite.
    Hold,
    /// Restorer only: the uploaded temp file takes the name.
    Adopt {
        attributes: Attributes,
        existing: Existing,
    },
    /// Restorer only.
    MakeLink {
        target: ByteBuf,
        existing: Existing,
    },
    /// Restorer only.
    SetFolderMode(u32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Content {
    Bytes(ByteBuf),
    Text {
        text: String,
        label: String,
    },
    /// Text in the encoding that the file has already.
    LikeFile(String),
    Edits(Vec<Edit>),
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

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: u32,
    pub group: Option<u32>,
    pub modified: Option<Time>,
}

impl Content {
    pub fn length(&self) -> usize {
        match self {
            Content::Bytes(bytes) => bytes.len(),
            Content::Text { text, .. } | Content::LikeFile(text) => text.len(),
            Content::Edits(edits) => edits.iter().map(|edit| edit.new.len()).sum(),
        }
    }
}
