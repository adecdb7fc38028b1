//! The part of a net effect that is to be taken back.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::node::Node;
use super::rewind::{Difference, Differences};
use super::store::format::{Effect, RecordedStep};
use super::store::history::RecordedChange;
use crate::policy::AbsPath;

pub struct Choice<'a> {
    pub(super) differences: &'a Differences,
    /// What is to be at each of these paths.
    pub(super) wanted: BTreeMap<AbsPath, Rc<Node>>,
    /// Everything at and beneath these goes back to what it was.
    whole: BTreeSet<AbsPath>,
}

/// The paths, and every folder above one of them.
pub fn with_ancestors<'a>(paths: impl IntoIterator<Item = &'a AbsPath>) -> BTreeSet<AbsPath> {
    let mut all = BTreeSet::new();
    for path in paths {
        for above in path.ancestors() {
            if !all.insert(above) {
                break;
            }
        }
    }
    all
}

impl<'a> Choice<'a> {
    pub fn new(differences: &'a Differences) -> Choice<'a> {
        Choice {
            differences,
            wanted: BTreeMap::new(),
            whole: BTreeSet::new(),
        }
    }

    pub fn everything(differences: &'a Differences) -> Choice<'a> {
        let mut choice = Choice::new(differences);
        choice.take_back([AbsPath::root()]);
        choice
    }

    pub fn chosen(&self) -> impl Iterator<Item = &'a Difference> {
        self.wanted.keys().map(|path| &self.differences[path])
    }

    /// For a path among the chosen.
    pub fn wanted_at(&self, path: &AbsPath) -> &Node {
        &self.wanted[path]
    }

    pub fn is_empty(&self) -> bool {
        self.chosen().all(|each| each.is_same)
    }

    /// Puts `node` at one of the differing paths, with the folders above it that have gone.
    pub fn put(&mut self, path: &AbsPath, node: impl Into<Rc<Node>>) {
        let node = node.into();
        for above in path.ancestors().skip(1).filter(|_| !node.is_absent()) {
            let difference = self.differences.get(&above);
            if let Some(gone) = difference.filter(|it| it.before.is_folder() && it.now.is_absent())
            {
                self.wanted
                    .entry(above)
                    .or_insert_with(|| gone.before.clone());
            }
        }
        self.wanted.insert(path.clone(), node);
    }

    /// Puts back what is at and beneath each of `tops`.
    pub fn take_back(&mut self, tops: impl IntoIterator<Item = AbsPath>) {
        self.whole.extend(tops);
        for each in self.differences.values() {
            if self.is_taken_back(&each.path) {
                self.put(&each.path, each.before.clone());
            }
        }
    }

    pub fn is_taken_back(&self, path: &AbsPath) -> bool {
        path.ancestors().any(|above| self.whole.contains(&above))
    }

    /// Those of `changes` that it takes back, each with whether it takes back all of it.
    pub fn narrow(&self, changes: Vec<RecordedChange>) -> Vec<(RecordedChange, bool)> {
        let above = with_ancestors(self.wanted.keys());
        let is_met = |step: &RecordedStep| {
            let is_move = matches!(step.effect, Effect::Move { .. });
            step.touched().any(|path| {
                self.is_taken_back(path)
                    || self.wanted.contains_key(path)
                    || is_move && above.contains(path)
            })
        };
        let narrowed = changes.into_iter().map(|mut change| {
            let is_whole = change.touched().all(|path| self.is_taken_back(path));
            change.steps.retain(is_met);
            (change, is_whole)
        });
        Vec::from_iter(narrowed.filter(|(change, _)| !change.steps.is_empty()))
    }
}
