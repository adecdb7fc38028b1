//! A change as a value: what is to be done, and what the user and the log are told about it.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::path::PathBuf;
use std::rc::Rc;

use crate::config::ChangeKinds;
use crate::coordinator::grants::{Checked, LockOptions, Need};
use crate::policy::AbsPath;
pub use crate::undo::Stored;
use crate::undo::store::undone::Progress;
use crate::wire::spawn::Role;
use crate::wire::{Attributes, Digest, Existing, Kind, Meta, Prepare, TreeEntry, Version, Xattrs};

#[derive(Default)]
pub struct Plan {
    pub intent: Intent,
    /// Prepared together before the approval, since their diffs are what the user approves.
    pub writes: Vec<Write>,
    /// Made in order, after the writes. Each is prepared when its turn comes.
    pub steps: Vec<Step>,
    /// The steps make new files from others that stay, and replace nothing.
    pub is_copy: bool,
    pub preview: Preview,
    /// For an undo: each store, with the changes that it takes back and how far.
    pub undoes: BTreeMap<PathBuf, Vec<(u64, Progress)>>,
}

/// A file's new contents, or a new folder. Links in the path are followed.
pub struct Write {
    pub path: AbsPath,
    pub need: Need,
    pub op: Prepare,
    pub lock: LockOptions,
}

/// What the peer is to see of the writes.
#[derive(Clone, Copy, Default)]
pub struct Preview {
    /// Shared among their diffs. None is shown for 0.
    pub diff_bytes: usize,
    /// They are only shown, and not made.
    pub dry_run: bool,
    /// The caller may leave diffs out, and gives the rest to `count_diffs`. Only for a dry run: a
    /// refusal after a change would hide it.
    pub is_counted_later: bool,
}

/// One action on one path, which has no link in it.
pub struct Step {
    pub at: Checked,
    pub action: Action,
    pub expected: Expected,
    pub role: Role,
    pub lock: LockOptions,
    /// The removal of a tree is synced once, at its top.
    pub sync_folder: bool,
    /// What the new file or folder is a copy of, and its group. It gets that and the xattrs.
    pub original: Option<(Checked, u32)>,
    /// The ACLs and user xattrs that `PutFile`, `SetFolderMode`, or `MakeFolder` with a mode is to
    /// restore. They replace all that the path has or inherits.
    pub xattrs: Option<Xattrs>,
    /// The group that a folder gets with `xattrs`. A file's is in its attributes.
    pub folder_group: Option<u32>,
}

impl Step {
    pub fn new(at: Checked, role: Role, action: Action, expected: Expected) -> Step {
        Step {
            at,
            action,
            expected,
            role,
            lock: LockOptions::default(),
            sync_folder: true,
            original: None,
            xattrs: None,
            folder_group: None,
        }
    }
}

pub enum Action {
    Remove,
    /// Leaves a folder that has entries, and says so in `Applied::kept`.
    RemoveIfEmpty,
    /// Without a mode, it gets that of any new folder.
    MakeFolder {
        mode: Option<u32>,
        existing: Existing,
    },
    SetFolderMode(u32),
    MakeLink {
        target: Vec<u8>,
        existing: Existing,
    },
    PutFile {
        contents: Contents,
        attributes: Attributes,
        existing: Existing,
    },
    /// Writes the old bytes in place, and gives the file its old size.
    Patch {
        old: Stored,
        offset: u64,
        size: u64,
    },
    /// `kind` is what was judged fit to move. `replaced` is what has the new name now.
    Rename {
        to: AbsPath,
        kind: Kind,
        replaced: Option<(Checked, Version)>,
    },
    /// Releases this connection's locks at and beneath the path, which is about to go.
    ReleaseLocks,
}

/// Where the bytes of a whole file come from.
pub enum Contents {
    /// A file, which must still be as it was found.
    File(Checked, Meta),
    Store(Stored),
    Memory(Rc<[u8]>),
}

/// What a step must find at its path, or else another program has been there since the plan.
#[derive(Clone, Copy, PartialEq)]
pub enum Expected {
    Anything,
    Version(Version),
    /// That version, if the user has approved the change. Otherwise anything.
    VersionIfShown(Version),
    /// Whatever the step with this index left there.
    LeftBy(usize),
}

/// What a change amounts to, for the user, the quotas and the log.
#[derive(Clone, Default)]
pub struct Intent {
    pub verb: &'static str,
    pub kinds: ChangeKinds,
    pub paths: Vec<AbsPath>,
    /// The paths in which no other change may be under way meanwhile.
    pub exclusive: Vec<AbsPath>,
    /// If it adds a name by which git knows a repository: where its writes lead.
    pub adds_git_mark: Option<Vec<AbsPath>>,
    /// What else makes two changes the same. An approval covers only this.
    pub basis: Vec<u8>,
    /// What the user is shown, besides the diffs of the writes.
    pub listing: String,
    /// SHA-256 of the one file that it writes, before and after.
    pub hashes: (Option<Digest>, Option<Digest>),
    pub written_bytes: u64,
    pub deleted_entries: usize,
    /// How much undo must save.
    pub lost_bytes: u64,
    /// Why it could not be undone.
    pub unsaved: Option<String>,
    /// A plain `undo` passes over it.
    pub is_undo: bool,
    /// The ids of the changes that it takes back.
    pub undoes: Vec<String>,
}

impl Intent {
    pub fn new(verb: &'static str, kinds: ChangeKinds, paths: Vec<AbsPath>) -> Intent {
        Intent {
            verb,
            kinds,
            paths,
            ..Intent::default()
        }
    }

    pub fn depends_on(&mut self, meta: Option<&Meta>) {
        self.basis.extend(
            meta.map_or(0, |meta| meta.exact_version().number())
                .to_le_bytes(),
        );
    }

    pub fn saves(&mut self, bytes: u64) {
        self.lost_bytes = self.lost_bytes.saturating_add(bytes);
    }

    /// The change removes these entries beneath `top`.
    pub fn loses(&mut self, top: &AbsPath, entries: &[TreeEntry]) {
        for entry in entries {
            let path = top.join(&entry.path);
            self.basis.extend([entry.path.bytes(), b"\0"].concat());
            self.depends_on(Some(&entry.meta));
            let _ = writeln!(self.listing, "-{path}");
            match entry.meta.kind {
                Kind::File if entry.readable => self.saves(entry.meta.size),
                Kind::File => self.unsaved = Some(format!("{path} cannot be read")),
                Kind::Other => self.unsaved = Some(format!("{path} is a FIFO, socket or device")),
                Kind::Folder | Kind::Link => {}
            }
        }
    }
}

/// What came of a plan.
#[derive(Default)]
pub struct Applied {
    /// `None` if there was nothing to change.
    pub change_id: Option<String>,
    /// One for each of the plan's writes.
    pub written: Vec<Written>,
    /// What the last write or step left at its path, where the grant may know.
    pub after: Option<Meta>,
    /// The lock that the last write or step kept.
    pub lock_id: Option<String>,
    /// The folders that `RemoveIfEmpty` left.
    pub kept: Vec<AbsPath>,
}

/// What the peer may be told of one write.
pub struct Written {
    /// After following links.
    pub path: AbsPath,
    pub is_new: bool,
    pub length: u64,
    /// Cut to its share of `Preview::diff_bytes`.
    pub diff: String,
    /// How much of the old file the diff may quote, if it is shown and there was one.
    pub quoted_bytes: Option<usize>,
    pub is_unchanged: bool,
    /// The number of places that edits replaced.
    pub replacements: u64,
    /// The names of the old and the new encoding, if it was changed. They are a worker's words.
    pub conversion: Option<(String, String)>,
}
