//! The undo store's format. A segment is JSON lines; a `data` line is followed by that many raw
//! bytes.

use serde::{Deserialize, Serialize};

use crate::policy::AbsPath;
use crate::policy::path::RawPath;
use crate::state::is_session_id;

pub const FORMAT_VERSION: u32 = 1;
/// A line for each time a change was undone: its number, a space, and the id of the undo.
pub const UNDONE_FILE: &str = "undone";

#[derive(Debug, Serialize, Deserialize)]
pub struct Line {
    pub change: u64,
    #[serde(flatten)]
    pub record: Record,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Record {
    /// The first line of a segment. Its `change` is the highest in the segments before it, or 0 if
    /// that was not noted.
    Format(u32),
    Begin(Begin),
    Data(u64),
    /// Written before the step is made, so it may not have been.
    Step(Box<RecordedStep>),
    /// The step with this index was not made.
    Void(u64),
    /// Missing after a kill. False when nothing of the change remains.
    End(bool),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Begin {
    pub time: String,
    /// Such as "edit" or "delete".
    pub verb: String,
    pub paths: Vec<AbsPath>,
    /// It takes back another change, so a plain `undo` passes over it.
    pub is_undo: bool,
    /// The start of the command that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedStep {
    pub index: u64,
    /// The grant that it was made under, which bounds the privileged worker that undoes it.
    pub grant: AbsPath,
    pub path: AbsPath,
    pub effect: Effect,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<Saved>,
    /// The mode and group that a replaced file was left with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access: Option<(u32, u32)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Effect {
    Set {
        before: State,
        after: State,
    },
    /// A write in place. `old` are the bytes that it covered at `offset`, and `new` those it left
    /// there.
    Patch {
        offset: u64,
        old: Option<Saved>,
        old_size: u64,
        new: Fingerprint,
        new_size: u64,
    },
    /// `version` is the source's, which tells a rename that never happened from a name that is in
    /// use again.
    Move {
        to: AbsPath,
        version: String,
    },
    #[serde(rename = "ownerMode")]
    FolderMode(ModeChange),
}

pub const OWNER_BITS: u32 = 0o700;
/// The rest of what can be set on a folder: setgid, sticky, and the group's and others' bits.
pub const OTHER_BITS: u32 = 0o3077;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModeChange {
    /// The owner's bits, which decide whether the steps before this one can be reversed.
    pub before: u32,
    pub after: u32,
    /// The other bits before and after, where they are to be taken back too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub others: Option<(u32, u32)>,
}

impl ModeChange {
    /// What differs between two modes, if anything.
    pub fn between(old: u32, new: u32) -> Option<ModeChange> {
        let (before, after) = (old & OWNER_BITS, new & OWNER_BITS);
        let others = Some((old & OTHER_BITS, new & OTHER_BITS)).filter(|(old, new)| old != new);
        (before != after || others.is_some()).then_some(ModeChange {
            before,
            after,
            others,
        })
    }

    /// `mode` without this change. A later chmod of either part stays.
    pub fn reverse(&self, mut mode: u32) -> u32 {
        let owner = Some((self.before, self.after));
        for (bits, part) in [(OWNER_BITS, owner), (OTHER_BITS, self.others)] {
            if let Some((before, after)) = part
                && mode & bits == after
            {
                mode = mode & !bits | before & bits;
            }
        }
        mode
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Absent,
    Folder {
        mode: u32,
    },
    Link {
        target: RawPath,
    },
    /// A file whose bytes are in the store.
    Saved {
        content: Saved,
        mode: u32,
        group: u32,
        modified: (i64, u32),
    },
    /// A file that can only be recognised.
    File(Fingerprint),
    /// Something that the user agreed to lose.
    Unsaved,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub length: u64,
    /// Missing where the grant could not read what it wrote.
    pub sha256: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub sha256: String,
    /// Segment, offset and length of each piece.
    pub pieces: Vec<(u32, u64, u32)>,
}

/// The verb of every undo.
pub const UNDO_VERB: &str = "undo the change to";

impl Begin {
    /// Unlike `is_undo`, this holds for the undo of an undo too.
    pub fn takes_back(&self) -> bool {
        self.verb == UNDO_VERB
    }
}

impl RecordedStep {
    pub fn touched(&self) -> impl Iterator<Item = &AbsPath> {
        let destination = if let Effect::Move { to, .. } = &self.effect {
            Some(to)
        } else {
            None
        };
        [&self.path].into_iter().chain(destination)
    }
}

impl Saved {
    pub fn length(&self) -> u64 {
        self.pieces
            .iter()
            .map(|(_, _, length)| u64::from(*length))
            .sum()
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint {
            length: self.length(),
            sha256: Some(self.sha256.clone()),
        }
    }
}

/// A change or a question in one line.
pub fn summary(verb: &str, paths: &[AbsPath]) -> String {
    match paths {
        [from, to] if matches!(verb, "move" | "copy") => format!("{verb} {from} to {to}"),
        [] => verb.into(),
        [only] => format!("{verb} {only}"),
        [first, rest @ ..] => format!("{verb} {first} and {} more", rest.len()),
    }
}

pub fn change_id(session: &str, number: u64) -> String {
    format!("{session}-c{number}")
}

/// The session and the number.
pub fn parse_change_id(id: &str) -> Option<(&str, u64)> {
    let (session, number) = id.trim().split_once("-c")?;
    Some((session, number.parse().ok()?)).filter(|_| is_session_id(session))
}
