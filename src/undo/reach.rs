//! Which paths have a bearing on which others.

use std::collections::BTreeSet;

use super::store::format::Effect;
use super::store::history::RecordedChange;
use crate::policy::AbsPath;

/// Each round may follow only one more move of a chain.
const MAX_ROUNDS: usize = 8;

/// Paths, with a quick test for whether another is at, above or beneath one of them.
#[derive(Default)]
pub struct Reach {
    paths: BTreeSet<AbsPath>,
    above: BTreeSet<AbsPath>,
}

impl Reach {
    /// `tops`, and every name that `changes` have joined to them by moves. `None` for everything.
    pub fn of(tops: &[AbsPath], changes: &[RecordedChange]) -> Option<Reach> {
        if tops.is_empty() {
            return None;
        }
        let mut reach = Reach::default();
        tops.iter().for_each(|top| reach.add(top));
        let mut moves = Vec::new();
        for change in changes {
            moves.extend(change.begin.moved());
            for step in &change.steps {
                if let Effect::Move { to, .. } = &step.effect {
                    moves.push([&step.path, to]);
                }
            }
        }
        for _ in 0..MAX_ROUNDS {
            let is_met = |ends: &mut [&AbsPath; 2]| ends.iter().any(|end| reach.meets(end));
            let met = Vec::from_iter(moves.extract_if(.., is_met).flatten());
            if met.is_empty() {
                return Some(reach);
            }
            met.into_iter().for_each(|end| reach.add(end));
        }
        None
    }

    pub fn add(&mut self, path: &AbsPath) {
        if self.paths.insert(path.clone()) {
            self.above.extend(path.ancestors());
        }
    }

    pub fn meets(&self, path: &AbsPath) -> bool {
        self.above.contains(path) || path.ancestors().any(|above| self.paths.contains(&above))
    }
}
