//! From a worker to the coordinator, which trusts none of it.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::frame::counted;
use super::{
    Digest, Encoding, Excerpt, Gaps, Kind, Matches, Meta, RequestId, Snapshot, TextFacts, Version,
    WatchKey, Xattrs,
};
use crate::policy::RelPath;

#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "nearly every message is a reply")]
pub enum FromWorker {
    /// The first message: the sandbox is complete, or the step that failed.
    Ready(Result<(), String>),
    Done(RequestId, Result<Reply, WorkerError>),
    /// How much a long operation has got through.
    Progress(RequestId, u64),
    Events(#[serde(deserialize_with = "counted")] Vec<Event>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done(()),
    Stat(Option<Meta>),
    Chunk(Chunk),
    Bytes(ByteBuf),
    Excerpt((Excerpt, Snapshot)),
    /// `None` for a binary file.
    Facts(Option<TextFacts>),
    Page(Page),
    Matches(Matches),
    Similar(Option<RelPath>),
    Scanned(Scanned),
    Prepared(Box<Prepared>),
    Examined(Option<Examined>),
    Xattrs(Xattrs),
    /// What the path is now, where the grant may know.
    Committed(Option<Meta>),
    Surveyed(Surveyed),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Chunk {
    pub data: Data,
    pub bytes_read: usize,
    pub meta: Meta,
    pub snapshot: Snapshot,
    pub eof: bool,
}

impl Chunk {
    /// Whether it holds no more than it says that it read. A byte decodes to at most three.
    pub(super) fn is_plausible(&self, asked: &Encoding) -> bool {
        match (&self.data, asked) {
            (Data::Bytes(bytes), Encoding::Bytes) => bytes.len() == self.bytes_read,
            (Data::Text(text), Encoding::Text(_)) => {
                text.len() <= self.bytes_read.saturating_mul(3)
            }
            _ => false,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Data {
    Bytes(ByteBuf),
    Text(String),
}

impl Data {
    pub fn into_bytes(self) -> Vec<u8> {
        match self {
            Data::Bytes(bytes) => bytes.into_vec(),
            Data::Text(text) => text.into(),
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Page {
    /// In walk order, relative to where the walk started.
    #[serde(deserialize_with = "counted")]
    pub entries: Vec<PageEntry>,
    pub more: bool,
    /// How many entries follow these, where that is known.
    pub left: Option<u64>,
    pub gaps: Gaps,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PageEntry {
    pub path: RelPath,
    pub kind: Kind,
    pub meta: Option<Box<Meta>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Surveyed {
    /// Guarded links, hidden files, each `.git`, and files with a wanted inode.
    #[serde(deserialize_with = "counted")]
    pub paths: Vec<RelPath>,
    pub more: bool,
    pub git_paths: Option<GitPaths>,
}

/// The paths that one of git's files names, as they are written.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GitPaths {
    /// As in a `.git` that is a file.
    pub only_line: Vec<u8>,
    #[serde(deserialize_with = "counted")]
    pub includes: Vec<Vec<u8>>,
    #[serde(deserialize_with = "counted")]
    pub hooks: Vec<Vec<u8>>,
    /// Those to which a push to a remote goes.
    #[serde(deserialize_with = "counted")]
    pub remotes: Vec<Vec<u8>>,
    pub is_malformed: bool,
}

impl GitPaths {
    pub const MAX_VALUES: usize = 256;

    pub fn is_plausible(&self) -> bool {
        let lists = [&self.includes, &self.hooks, &self.remotes];
        lists.iter().all(|list| list.len() <= GitPaths::MAX_VALUES)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Scanned {
    /// Parents come before their contents. The first entry is the tree's top, with the empty path.
    Clear(#[serde(deserialize_with = "counted")] Vec<TreeEntry>),
    /// The first entry that stands in the way.
    Blocked(RelPath, Kind, Obstacle),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Obstacle {
    Rule,
    Locked,
    HardLinked,
    Credential,
    Unreadable,
    Unwritable,
    TooDeep,
    TooMany,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TreeEntry {
    pub path: RelPath,
    pub meta: Meta,
    pub target: Option<ByteBuf>,
    pub readable: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Prepared {
    pub before: Option<Meta>,
    pub missing_parents: usize,
    /// The number of new bytes.
    pub length: u64,
    /// Of the new bytes. An upload's is taken by reading it back.
    pub digest: Option<Digest>,
    /// The start of the diff. `ReadDiff` has the rest, up to `diff_length`.
    pub diff: Option<String>,
    pub diff_length: usize,
    /// The file gains or loses its execute bits.
    pub becomes_executable: Option<bool>,
    /// The edits change nothing.
    pub is_unchanged: bool,
    /// The number of places that the edits replace.
    pub replacements: u64,
    /// The names of the old and the new encoding, if the write changes it.
    pub conversion: Option<(String, String)>,
    /// The old file could be opened, so `ReadBefore` will work.
    pub is_open: bool,
    /// All of a small file that is about to be lost, which saves asking for it.
    pub old_bytes: Option<ByteBuf>,
    pub link_target: Option<ByteBuf>,
    /// Those of a file or folder that is about to be lost, if they can be read.
    pub xattrs: Option<Xattrs>,
    /// What a write will leave, unless it is too much to keep.
    pub new_bytes: Option<NewBytes>,
}

/// So many bytes from the old file's start, then `middle`, then so many from its end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewBytes {
    pub same_start: u64,
    pub middle: ByteBuf,
    pub same_end: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Examined {
    pub meta: Meta,
    pub target: Option<ByteBuf>,
    pub digest: Option<Digest>,
    pub entries: Option<u64>,
    pub names: Vec<ByteBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WorkerError {
    /// The component at `depth` (from 1) is a link. The coordinator resolves it and routes again.
    Link {
        depth: usize,
        target: ByteBuf,
    },
    Errno(i32),
    /// The folder that would hold the path does not exist.
    NoParent,
    /// The path is of this kind, and the operation needs another.
    WrongKind(Kind),
    Locked,
    /// The file has other names, and the policy refuses such files.
    HardLinked,
    /// A component is, or may be, another name's short form on NTFS or vfat.
    ShortName,
    /// Another program got in between staging and committing. Nothing was changed.
    Raced,
    /// The file is not at the version that the caller expects.
    Stale(Option<Version>),
    Invalid(String),
    TooLarge(String),
    Failed(String),
    Cancelled,
    /// Matching a pattern was given up.
    TooSlow,
    /// The two ends of a rename are on different filesystems. An open that leaves the grant is `EXDEV` too.
    OtherFilesystem,
    /// The filesystem lacks `RENAME_NOREPLACE`, and this worker may not overwrite.
    NoSafeRename,
    /// By the gate.
    Refused,
    /// As `Invalid`, with lines of the file after its first line.
    Quoting(String),
    /// The change would lose or move a credential.
    Credential(String),
}

impl From<rustix::io::Errno> for WorkerError {
    fn from(errno: rustix::io::Errno) -> WorkerError {
        WorkerError::Errno(errno.raw_os_error())
    }
}

impl WorkerError {
    pub fn is(&self, errno: rustix::io::Errno) -> bool {
        *self == WorkerError::from(errno)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub watch: WatchKey,
    /// Relative to the watched path.
    pub path: RelPath,
    pub is_folder: bool,
    pub kind: EventKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EventKind {
    Modified,
    Created,
    Deleted,
    /// Events were lost: look again.
    Overflow,
}
