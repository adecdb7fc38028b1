//! What each of git's files is to an undo.

use crate::policy::path::components;
use crate::run::git::Place;

/// Nothing depends on these, and the user's editor may rewrite them at any time.
#[rustfmt::skip]
const NOTES: &[&str] = &[
    "ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG", "TAG_EDITMSG", "NOTES_EDITMSG",
    "EDIT_DESCRIPTION", "info/refs", "gc.pid", "gc.log",
];

/// The endings of the other names that hold an object's id.
const POINTERS: &[&str] = &[
    "HEAD",
    "MERGE_AUTOSTASH",
    "/orig-head",
    "/onto",
    "/autostash",
    "/head",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Whatever is in `objects` or `lfs`.
    Object,
    Ref,
    PackedRefs,
    /// A reflog.
    Log,
    /// The reflog that is the list of stashes.
    Stashes,
    /// Whatever is in `reftable`.
    Table,
    Index,
    Note,
    Pointer,
    Lock,
    Other,
}

impl Kind {
    pub fn of(place: &Place) -> Kind {
        let name = place.name.bytes();
        match components(name).next().unwrap_or_default() {
            b"objects" | b"lfs" => Kind::Object,
            _ if name.ends_with(b".lock") => Kind::Lock,
            b"refs" => Kind::Ref,
            b"packed-refs" => Kind::PackedRefs,
            b"logs" if name == b"logs/refs/stash" => Kind::Stashes,
            b"logs" => Kind::Log,
            b"reftable" => Kind::Table,
            b"index" => Kind::Index,
            _ if NOTES.iter().any(|note| note.as_bytes() == name) => Kind::Note,
            _ if POINTERS.iter().any(|end| name.ends_with(end.as_bytes())) => Kind::Pointer,
            _ => Kind::Other,
        }
    }
}

/// For a message.
pub fn describe(place: &Place) -> String {
    let name = String::from_utf8_lossy(place.name.bytes());
    let words = match Kind::of(place) {
        Kind::Index => "the index".into(),
        Kind::Stashes => "the stash".into(),
        Kind::Table | Kind::PackedRefs => "a ref".into(),
        _ if name.is_empty() => ".git".into(),
        _ => name
            .replacen("refs/heads/", "the branch ", 1)
            .replacen("refs/tags/", "the tag ", 1)
            .replacen("refs/stash", "the stash", 1),
    };
    crate::util::escape::Escaped(words).to_string()
}
