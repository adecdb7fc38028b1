//! The part of a net effect that the user wants taken back, and the order in which that can be done.

use std::collections::{BTreeMap, BTreeSet};

use super::{Body, Differences, Node};
use crate::coordinator::ops::{Origin, Restoration, Wanted};
use crate::policy::AbsPath;
use crate::undo::store::format::{Effect, OWNER_BITS, RecordedStep};
use crate::undo::store::history::RecordedChange;

/// For contents that are in no one place, and so are put together in memory.
const MAX_HELD_BYTES: u64 = 1 << 30;

pub struct Choice<'a> {
    differences: &'a Differences,
    wanted: BTreeMap<AbsPath, Node>,
    /// Everything at and beneath these goes back to what it was.
    whole: BTreeSet<AbsPath>,
}

impl<'a> Choice<'a> {
    pub fn new(differences: &'a Differences) -> Choice<'a> {
        Choice {
            differences,
            wanted: BTreeMap::new(),
            whole: BTreeSet::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    /// Puts `node` at one of the differing paths, with the folders above it that have gone.
    pub fn put(&mut self, path: &AbsPath, node: Node) {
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

    /// Puts back what is at and beneath each of `tops`, where that is known.
    pub fn take_back(&mut self, tops: impl IntoIterator<Item = AbsPath>) {
        self.whole.extend(tops);
        for each in self.differences.values() {
            if self.is_taken_back(&each.path) && !matches!(each.before.body, Body::Unknown(_)) {
                self.put(&each.path, each.before.clone());
            }
        }
    }

    pub fn is_taken_back(&self, path: &AbsPath) -> bool {
        path.ancestors().any(|above| self.whole.contains(&above))
    }

    /// Those of `changes` that it takes back, each with whether it takes back all of it.
    pub fn narrow(&self, changes: Vec<RecordedChange>) -> Vec<(RecordedChange, bool)> {
        let above: BTreeSet<_> = self.wanted.keys().flat_map(AbsPath::ancestors).collect();
        let is_met = |step: &RecordedStep| {
            let is_move = matches!(step.effect, Effect::Move { .. });
            step.touched().any(|path| {
                self.is_taken_back(path)
                    || self.wanted.contains_key(path)
                    || is_move && above.contains(path)
            })
        };
        let narrowed = changes.into_iter().map(|mut change| {
            let mut touched = change.steps.iter().flat_map(RecordedStep::touched);
            let is_whole = touched.all(|path| self.is_taken_back(path));
            drop(touched);
            change.steps.retain(is_met);
            (change, is_whole)
        });
        Vec::from_iter(narrowed.filter(|(change, _)| !change.steps.is_empty()))
    }

    /// Nothing that is there now stands in the way of making `path`.
    fn is_free(&self, path: &AbsPath) -> bool {
        let mut differing = path
            .ancestors()
            .filter_map(|above| self.differences.get(&above));
        differing.all(|each| each.now.is_absent() || each.now.is_folder() && each.path != *path)
    }

    /// Refuses a path whose folder has been replaced by something that is to stay.
    fn check_folders_above(&self, path: &AbsPath) -> Result<(), String> {
        let is_in_the_way = |above: &AbsPath| {
            let is_leaf = (self.differences.get(above)).is_some_and(|it| it.now.is_leaf());
            is_leaf && !self.wanted.contains_key(above)
        };
        match path.ancestors().find(is_in_the_way) {
            Some(above) => Err(format!(
                "a file or a link has replaced the folder {above}, so nothing was undone; take \
                 that back too"
            )),
            None => Ok(()),
        }
    }

    /// What has a free name is made first, so that a moved file can be moved back. Then comes what
    /// must go, and last what takes its place.
    pub fn restorations(&self) -> Result<Vec<Restoration>, String> {
        let [mut first, mut removals, mut last, mut modes] = [const { Vec::new() }; 4];
        let mut held_bytes = 0;
        for (path, node) in &self.wanted {
            self.check_folders_above(path)?;
            let now = &self.differences[path].now;
            let restoration = |wanted| Restoration {
                path: path.clone(),
                seen: now.version,
                wanted,
            };
            // A read-only folder must be writable meanwhile.
            let writable = |node: &Node| Wanted::Folder(node.attributes.mode | OWNER_BITS);
            if now.is_folder() {
                first.push(restoration(writable(now)));
            }
            if !now.is_absent() && (node.is_absent() || node.is_folder() != now.is_folder()) {
                removals.push(restoration(Wanted::Absent));
            }
            let wanted = match &node.body {
                Body::Absent | Body::Unknown(_) => continue,
                Body::Link(target) => Wanted::Link(target.clone()),
                Body::Folder => {
                    modes.push(restoration(Wanted::Folder(node.attributes.mode)));
                    writable(node)
                }
                Body::File(_) => self.file(path, node, &mut held_bytes)?,
            };
            let phase = if self.is_free(path) {
                &mut first
            } else {
                &mut last
            };
            phase.push(restoration(wanted));
        }
        removals.reverse();
        modes.reverse();
        Ok([first, removals, last, modes]
            .into_iter()
            .flatten()
            .collect())
    }

    fn file(&self, path: &AbsPath, node: &Node, held_bytes: &mut u64) -> Result<Wanted, String> {
        let content = node.content().ok_or("not a file")?;
        let vacated = node
            .source()
            .filter(|source| self.wanted.contains_key(source));
        let origin = match (vacated, content.origin()) {
            (Some(source), _) if self.is_free(path) && self.keeps_mode(source, node) => {
                return Ok(Wanted::MovedFrom(source.clone()));
            }
            (None, Some(origin)) => origin.clone(),
            _ => {
                *held_bytes = content.size.saturating_add(*held_bytes);
                if *held_bytes > MAX_HELD_BYTES {
                    let advice = "choose fewer paths, or undo the changes whole";
                    return Err(format!(
                        "{path} is too large to take back by part; {advice}"
                    ));
                }
                let bytes = content.whole();
                Origin::Memory(bytes.map_err(|error| format!("{path}: {error}"))?.into())
            }
        };
        Ok(Wanted::File {
            origin,
            size: content.size,
            attributes: node.attributes,
        })
    }

    fn keeps_mode(&self, source: &AbsPath, node: &Node) -> bool {
        self.differences[source].now.attributes.mode == node.attributes.mode
    }
}
