//! The undo store's format. A segment is JSON lines; a `data` line is followed by that many raw
//! bytes. Format 2 only adds to format 1.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::policy::AbsPath;
use crate::policy::path::RawPath;
use crate::state::is_session_id;
use crate::wire::Xattrs;
use crate::wire::supervisor::GitNote;

pub const FORMAT_VERSION: u32 = 2;
/// A line for each time a change was undone: its number, a space, and the id of the undo.
pub const UNDONE_FILE: &str = "undone";
/// In place of a piece's segment, this plus a change's number names that change's own file.
pub const OWN_FILE: u32 = 1 << 31;
/// A `Begin` names no more than this, and nor does the log's record of the same intent.
pub const MAX_LOGGED_PATHS: usize = 128;

/// Nanoseconds since 1970.
pub type Time = i64;

pub fn time_of(time: jiff::Timestamp) -> Time {
    time.as_nanosecond() as Time
}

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
    /// This and the rest are only in the file of an open-ended change. A step whose `before` was
    /// an output, and is not kept.
    Skipped(Box<RecordedStep>),
    Result(PathResult),
    /// The path's last result is no longer final.
    Again(AbsPath),
    Alive(Time),
    /// For people to read. Undo goes by the steps.
    Git(GitNote),
}

pub fn encode(change: u64, record: Record) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&Line { change, record })?;
    line.push(b'\n');
    Ok(line)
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
    /// Its steps were not known at its start, and are in a file of its own. Other changes may
    /// overlap it in time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_open: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedStep {
    pub index: u64,
    /// The grant that it was made under, which bounds the privileged worker that undoes it.
    pub grant: AbsPath,
    pub path: AbsPath,
    pub effect: Effect,
    /// Never less than the step's before it. A step of format 1 is given its change's time.
    #[serde(default)]
    pub time: Time,
    /// For people to read: it is cut, decoded, and has no line ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<Saved>,
    /// The mode and group that a replaced file was left with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access: Option<(u32, u32)>,
    /// The bytes of a `Set`'s `after` or a `Patch`'s `new`. Missing in format 1, for a copy or an
    /// undo, and where they were too many.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Saved>,
    /// The ACLs and user xattrs of the file or folder in a `Set`'s `before`. Missing if they are
    /// not known, as in format 1.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "hex_xattrs")]
    pub xattrs: Option<Xattrs>,
    /// Those that a replaced file was left with. Missing if it kept `xattrs`.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "hex_xattrs")]
    pub new_xattrs: Option<Xattrs>,
    /// Set on each `Set` of an open-ended change, and on no other step.
    #[serde(skip)]
    pub held: Option<Held>,
}

/// An open-ended change saves a path at its first touch, which is the step's `time`, and may alter
/// it freely from then on. The step's `after` only sums up the last result (`Unsaved` if a `State`
/// cannot), so compare the disk with `RecordedChange::results` instead. A `Move` of such a change
/// has an empty `version`, and a destination that it replaced has a `Set` of its own before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Held {
    /// The time of the path's final result, followed through moves, or of the move that replaced
    /// it. Missing after a kill, or while the change goes on: then see
    /// `RecordedChange::last_record`.
    pub until: Option<Time>,
    /// `before` is `Unsaved` because the file was an output. Undo removes it, and a diff does not
    /// call it added.
    pub is_skipped: bool,
}

/// What a path of an open-ended change held at one time. The path is as it was then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathResult {
    pub time: Time,
    pub path: AbsPath,
    pub found: Found,
    /// Missing for a path that the change made, and where they could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "hex_xattrs")]
    pub xattrs: Option<Xattrs>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Found {
    Absent,
    Folder {
        mode: u32,
    },
    Link {
        target: RawPath,
    },
    File {
        fingerprint: Fingerprint,
        mode: u32,
        /// Kept if the file is small.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        content: Option<Saved>,
    },
    /// A file that is recognised without hashing it.
    Output {
        length: u64,
        modified: (i64, u32),
    },
    /// A FIFO or a socket, which undo may remove.
    Other,
    /// Another program had the file open for writing, or replaced it. Nothing matches this.
    Shared,
}

impl Found {
    /// `Unsaved` where a `State` cannot say it.
    pub fn summed_up(&self) -> State {
        match self.clone() {
            Found::Absent => State::Absent,
            Found::Folder { mode } => State::Folder { mode },
            Found::Link { target } => State::Link { target },
            Found::File { fingerprint, .. } => State::File(fingerprint),
            Found::Output { .. } | Found::Other | Found::Shared => State::Unsaved,
        }
    }
}

/// JSON would give each byte as a number.
mod hex_xattrs {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    use super::Xattrs;

    pub fn serialize<S: Serializer>(xattrs: &Option<Xattrs>, to: S) -> Result<S::Ok, S::Error> {
        let text = xattrs.as_ref().map(|xattrs| hex::encode(xattrs.as_bytes()));
        text.serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Xattrs>, D::Error> {
        let bytes = hex::decode(String::deserialize(from)?).map_err(Error::custom)?;
        let xattrs = Xattrs::try_from(&bytes[..]).map_err(Error::custom)?;
        Ok(Some(xattrs))
    }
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

    /// The two ends of a tool's move. Between grants, its steps only copy and delete.
    pub fn moved(&self) -> Option<[&AbsPath; 2]> {
        match (&*self.verb, &self.paths[..]) {
            ("move", [from, to]) => Some([from, to]),
            _ => None,
        }
    }
}

impl RecordedStep {
    /// A step that is made now, with nothing optional.
    pub fn new(index: u64, grant: AbsPath, path: AbsPath, effect: Effect) -> RecordedStep {
        RecordedStep {
            index,
            grant,
            path,
            effect,
            time: time_of(jiff::Timestamp::now()),
            diff: None,
            access: None,
            written: None,
            xattrs: None,
            new_xattrs: None,
            held: None,
        }
    }

    pub fn touched(&self) -> impl Iterator<Item = &AbsPath> {
        let destination = match &self.effect {
            Effect::Move { to, .. } => Some(to),
            _ => None,
        };
        [&self.path].into_iter().chain(destination)
    }
}

impl Saved {
    pub fn length(&self) -> u64 {
        self.pieces.iter().map(|piece| u64::from(piece.2)).sum()
    }

    /// The pieces, or parts of them, that hold this range of the bytes.
    pub fn pieces_in(&self, range: Range<u64>) -> Vec<(u32, u64, u32)> {
        let mut pieces = Vec::new();
        let mut start = 0;
        for &(segment, offset, length) in &self.pieces {
            let end = start + u64::from(length);
            let wanted = range.start.max(start)..range.end.min(end);
            if !wanted.is_empty() {
                let offset = offset.saturating_add(wanted.start - start);
                pieces.push((segment, offset, (wanted.end - wanted.start) as u32));
            }
            start = end;
        }
        pieces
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
