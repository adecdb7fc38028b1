//! The net effect of some changes: each path as it was before them, and as it is now.
//!
//! `diff` prints it. `review` and a partial `undo` choose from it, and hand their choice to the
//! coordinator as an ordinary change. All of this only reads, in the user's own command.

mod choice;
mod content;
mod lines;
mod merge;
mod node;
pub mod patch;
mod rewind;

use std::collections::{BTreeMap, BTreeSet};

pub use choice::Choice;
pub use content::Content;
pub use lines::Comparison;
pub use node::{Body, Node};
pub use rewind::{OnChanged, rewind};

use crate::policy::AbsPath;

pub struct Difference {
    pub path: AbsPath,
    pub before: Node,
    pub now: Node,
    /// Something else has changed it too. The text, if any, says why it could not be merged.
    pub changed_since: Option<String>,
}

/// By path, so that a folder comes before its contents.
pub type Differences = BTreeMap<AbsPath, Difference>;

/// One file or link: `old.before` has become `new.now`. The two differ for a file that was moved.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub old: &'a Difference,
    pub new: &'a Difference,
}

impl<'a> Pair<'a> {
    pub fn before(self) -> Option<&'a Node> {
        Some(&self.old.before).filter(|node| node.is_leaf())
    }

    pub fn now(self) -> Option<&'a Node> {
        Some(&self.new.now).filter(|node| node.is_leaf())
    }

    pub fn is_move(self) -> bool {
        self.old.path != self.new.path
    }

    pub fn has_changed_since(self) -> bool {
        self.old.changed_since.is_some()
            || self.new.changed_since.is_some()
            || self.old.before.is_newer_than_its_move()
    }
}

/// The files and links among `differences`.
pub fn pairs(differences: &Differences) -> Vec<Pair<'_>> {
    let destination = |old: &Difference| {
        let new = differences.get(old.before.now_at.as_ref()?)?;
        let is_plain_move = old.now.is_absent() && new.before.is_absent();
        Some(new).filter(|_| is_plain_move && old.before.content().and(new.now.content()).is_some())
    };
    let destinations = differences.values().filter_map(destination);
    let destinations: BTreeSet<_> = destinations.map(|new| &new.path).collect();
    let mut pairs = Vec::new();
    for old in differences.values() {
        let new = destination(old).unwrap_or(old);
        let pair = Pair { old, new };
        if !destinations.contains(&old.path) && pair.before().or(pair.now()).is_some() {
            pairs.push(pair);
        }
    }
    pairs
}

/// The folders that were made or removed with nothing in them.
pub fn empty_folders(differences: &Differences) -> Vec<&Difference> {
    let parents: BTreeSet<_> = differences.keys().map(AbsPath::parent).collect();
    let is_empty_folder = |each: &&Difference| {
        each.before.is_folder() != each.now.is_folder() && !parents.contains(&each.path)
    };
    differences.values().filter(is_empty_folder).collect()
}

/// `path` as seen from `folder`.
pub fn relative(path: &AbsPath, folder: &AbsPath) -> Vec<u8> {
    let mut way = Vec::new();
    for above in folder.ancestors() {
        if let Some(rest) = path.relative_to(&above) {
            return [&way, rest.bytes()].concat();
        }
        way.extend(b"../");
    }
    path.bytes().into()
}
