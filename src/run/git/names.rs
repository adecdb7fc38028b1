//! What each name in a git folder is to a tree.

use super::Place;
use crate::wire::Kind;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// One that git makes and removes as it needs.
    Folder,
    /// A folder without which git would look for a repository elsewhere: `objects`, `refs`, or the
    /// git folder itself.
    Mark,
    /// Written in place, whatever it holds.
    Data,
    /// Only ever added.
    Object,
    /// A lock or a temporary file, which belongs to its maker.
    Private,
    Judged(Judged),
    /// With what to do instead.
    Refused(&'static str),
}

/// The files that are judged by what they hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Judged {
    Head,
    Index,
    Config,
    Todo,
    Strategy,
    Options,
    /// A `.git` that is a file.
    GitFile,
    /// A worktree's `gitdir`.
    GitDir,
    CommonDir,
}

/// `kind` is what is there, or is to be.
pub fn role_of(_place: &Place, _kind: Kind) -> Role {
    Role::Refused("the user can run this command")
}
