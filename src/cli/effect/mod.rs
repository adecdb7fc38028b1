//! A net effect as the user sees it, in `diff` and `review`.

pub mod git;
mod ignored;
mod lines;
pub mod patch;

use std::collections::BTreeSet;

pub use ignored::{Entries, Sorter};
pub use lines::Comparison;

use crate::policy::AbsPath;
use crate::run::git::summary::{self, Summary};
use crate::undo::store::history::RecordedChange;
use crate::undo::{self, Difference, Differences, Listing, LocalDisk, Node, Purpose, at_once};

/// The net effect of `changes`, which are latest first, file by file. With `tops`, it may lack
/// what has no bearing on those.
pub fn rewind(changes: &[RecordedChange], purpose: Purpose, tops: &[AbsPath]) -> Differences {
    at_once(undo::rewind_at(
        &LocalDisk,
        changes,
        purpose,
        Listing::All,
        tops,
    ))
}

/// The same as users see it: without git's own files, and with what git has done instead.
pub fn shown(
    changes: &[RecordedChange],
    purpose: Purpose,
    tops: &[AbsPath],
) -> (Differences, Summary) {
    let mut differences = rewind(changes, purpose, tops);
    summary::hide(changes, &mut differences);
    (differences, Summary::of(changes))
}

/// One file or link: `old.before` has become `new.now`. The two differ for a file that was moved.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub old: &'a Difference,
    pub new: &'a Difference,
}

impl<'a> Pair<'a> {
    pub fn before(self) -> Option<&'a Node> {
        Some(&*self.old.before).filter(|node| node.is_leaf())
    }

    pub fn now(self) -> Option<&'a Node> {
        Some(&*self.new.now).filter(|node| node.is_leaf())
    }

    pub fn sides(self) -> [Option<&'a Node>; 2] {
        [self.before(), self.now()]
    }

    pub fn is_move(self) -> bool {
        self.old.path != self.new.path
    }

    /// Moved, with its bytes and its mode as they were.
    pub fn is_only_moved(self) -> bool {
        let (before, now) = (&self.old.before, &self.new.now);
        self.is_move()
            && before.source().is_some()
            && before.source() == now.source()
            && before.attributes.mode == now.attributes.mode
    }

    pub fn has_changed_since(self) -> bool {
        self.old.changed_since.is_some()
            || self.new.changed_since.is_some()
            || self.old.before.is_newer_than_its_move()
    }
}

/// The files and links among `differences`.
fn pairs(differences: &Differences) -> Vec<Pair<'_>> {
    let destination = |old: &Difference| {
        let new = differences.get(old.before.now_at.as_ref()?)?;
        let is_plain_move = old.now.is_absent() && new.before.is_absent();
        Some(new).filter(|_| is_plain_move && old.before.content().and(new.now.content()).is_some())
    };
    let destinations = differences.values().filter_map(destination);
    let destinations: BTreeSet<_> = destinations.map(|new| &new.path).collect();
    let mut pairs = Vec::new();
    for old in differences.values().filter(|each| !each.is_same) {
        let new = destination(old).unwrap_or(old);
        let pair = Pair { old, new };
        if !destinations.contains(&old.path) && pair.before().or(pair.now()).is_some() {
            pairs.push(pair);
        }
    }
    pairs
}

/// The folders that were made or removed with nothing in them.
fn empty_folders(differences: &Differences) -> Vec<&Difference> {
    let differing = differences.values().filter(|each| !each.is_same);
    let parents = BTreeSet::from_iter(differing.map(|each| each.path.parent()));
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
