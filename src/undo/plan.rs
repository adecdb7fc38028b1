//! What the planner gives the coordinator to carry out.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::content::{Origin, Patch};
use crate::policy::AbsPath;
use crate::wire::{Attributes, Meta, Xattrs};

pub const NOT_EMPTY: &str = "was kept, because other files are in it now";

#[derive(Default)]
pub struct Plan {
    pub operations: Vec<Operation>,
    /// Why each of these paths will not be as it was.
    pub leftovers: BTreeMap<AbsPath, String>,
}

pub struct Operation {
    /// As it is when the operation's turn comes.
    pub path: AbsPath,
    pub action: Action,
    /// What must be there. A `Patch` without it works on what the operation before it left.
    pub found: Option<Meta>,
    /// Where that is today, if it is someone else's work.
    pub foreign: Option<AbsPath>,
    /// For `PutFile` and `PutFolder`, as are the next two.
    pub attributes: Attributes,
    pub xattrs: Option<Xattrs>,
    /// What it is a copy of, and gets its xattrs from.
    pub original: Option<AbsPath>,
}

pub enum Action {
    Remove,
    /// `source` is where the entry is today.
    Rename {
        source: AbsPath,
        to: AbsPath,
    },
    /// A folder that something else has removed.
    MakeParent,
    PutFolder,
    SetFolderMode(u32),
    PutLink(Vec<u8>),
    PutFile(Rc<Origin>),
    Patch(Patch),
    /// Gives a file the present time.
    Touch,
}

/// Why nothing is undone.
#[derive(Debug)]
pub enum Refusal {
    /// These have changed since.
    Changed(Vec<AbsPath>),
    ReadOnly(AbsPath),
    Blocked(String),
    /// A git repository cannot go back. Unless `can_force`, it would be left damaged.
    Repository {
        why: String,
        can_force: bool,
    },
}

impl Operation {
    pub fn new(path: AbsPath, action: Action) -> Operation {
        Operation {
            path,
            action,
            found: None,
            foreign: None,
            attributes: Attributes::default(),
            xattrs: None,
            original: None,
        }
    }
}
