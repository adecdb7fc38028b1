//! Finds the git folder that a path lies in.

use crate::config::Policy;
use crate::policy::{AbsPath, RelPath};

/// A path at or in a git folder.
#[derive(Clone, Debug)]
pub struct Place {
    /// The folder with the `HEAD`: a `.git`, a worktree's or a submodule's.
    pub folder: AbsPath,
    /// The one with the objects and the config. It differs only for a linked worktree.
    pub common: AbsPath,
    /// From `folder` to the path. It is empty for the folder itself, and for a `.git` file.
    pub name: RelPath,
}

impl Place {
    /// `path` has no link in it. It costs no system call unless the path has a `.git`.
    pub fn of(_policy: &Policy, _path: &AbsPath) -> Option<Place> {
        None
    }

    /// It may look at the disk.
    pub fn work_tree(&self) -> Option<AbsPath> {
        None
    }
}
