//! Lets trees use git, and keeps what they leave in a git folder from running a program outside.
//!
//! A tree may write refs, reflogs and messages, but only add objects. For `HEAD`, the index, the
//! config, packed refs, to-do lists and `.git` files it writes a draft: that is parsed, and if it
//! passes, the supervisor writes a fresh copy. Hooks, `alternates` and unknown names cannot be
//! changed, no link can be made, and no folder renamed.
//!
//! Locks and objects are not recorded, and a lock's rename is recorded as a write of its target. So
//! git's files are ordinary steps, whose undo `undo` adjusts.

mod calls;
mod config;
pub mod drafts;
mod excludes;
pub mod guarded;
mod index;
pub mod land;
mod linked;
pub mod made;
pub mod names;
mod place;
mod refs;
pub mod secrets;
pub mod settings;
mod small;
pub mod summary;
pub mod undo;

use crate::config::Policy;
use crate::policy::AbsPath;
use crate::run::advice::Refusal;
use crate::run::target::Stop;
pub use calls::{Asker, GitPath, check, may_freshen};
pub use index::{bound_to_config, is_in_work_tree};
pub use place::{Place, kind_at};

/// What a session's trees share.
#[derive(Default)]
pub struct Git {
    pub made: made::Made,
    pub folders: guarded::Folders,
    pub drafts: drafts::Drafts,
}

/// What the judge of one of git's files needs to know.
pub struct Scene<'a> {
    pub policy: &'a Policy,
    pub place: &'a Place,
    /// The session made this repository.
    pub is_new: bool,
    /// Whether a file in the work tree is hidden or protected.
    pub is_guarded: &'a dyn Fn(&AbsPath) -> bool,
    /// Whether the tree may change things at a path.
    pub is_writable: &'a dyn Fn(&AbsPath) -> bool,
}

fn refused(path: &AbsPath, verb: &str, why: &str) -> Stop {
    let words = format!("it could not {verb} {path}: {why}");
    Refusal::Explained(path.clone(), words).into()
}
