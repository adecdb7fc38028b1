//! Plays recorded steps backwards over the files as they are now.
//!
//! The store has only what each step lost, so the disk supplies the rest. A step is recorded
//! before it is made, so each is first compared with what it should have left.

use std::collections::{BTreeMap, BTreeSet};

use super::node::{Body, Node, names_in};
use super::{Content, Difference, Differences, merge};
use crate::coordinator::ops::Stored;
use crate::policy::AbsPath;
use crate::undo::store::format::{Effect, RecordedStep, State};
use crate::undo::store::history::RecordedChange;
use crate::wire::Attributes;

/// What to do where a file is not as a step left it.
#[derive(Clone, Copy, PartialEq)]
pub enum OnChanged {
    Report,
    Merge,
}

struct Rewind<'a> {
    changes: &'a [RecordedChange],
    on_changed: OnChanged,
    /// Each path that has been looked at, as it was. By bytes, so a folder's contents lie together.
    earlier: BTreeMap<Vec<u8>, Node>,
    /// The entries on disk that those came from. Any other is no part of the changes.
    on_disk: BTreeMap<AbsPath, Node>,
}

/// `changes` are latest first.
pub fn rewind(changes: &[RecordedChange], on_changed: OnChanged) -> Differences {
    let mut rewind = Rewind {
        changes,
        on_changed,
        earlier: BTreeMap::new(),
        on_disk: BTreeMap::new(),
    };
    for change in changes {
        for step in change.steps.iter().rev() {
            rewind.reverse(change, step);
        }
    }
    rewind.list_moved_folders();
    rewind.differences()
}

impl Rewind<'_> {
    fn get(&mut self, path: &AbsPath) -> Node {
        if let Some(known) = self.earlier.get(path.bytes()) {
            return known.clone();
        }
        let mut ancestors = path.ancestors();
        let nearest = ancestors.find_map(|above| Some((self.earlier.get(above.bytes())?, above)));
        let (now_at, moved) = match nearest {
            None => (Some(path.clone()), None),
            Some((folder, above)) => {
                let now_at = folder.now_at.as_ref();
                (now_at.and_then(|now| path.moved(&above, now)), folder.moved)
            }
        };
        let mut node = now_at.as_ref().map(Node::on_disk).unwrap_or_default();
        if let Some(now_at) = now_at {
            self.on_disk.entry(now_at).or_insert_with(|| node.clone());
        }
        node.moved = moved;
        self.set(path, node.clone());
        node
    }

    fn set(&mut self, path: &AbsPath, node: Node) {
        self.earlier.insert(path.bytes().into(), node);
    }

    /// Marks both the earlier path and the one on disk, since an undo may take either alone.
    fn mark_changed(&mut self, node: &mut Node, why: String) {
        if let Some(now) = (node.now_at.as_ref()).and_then(|path| self.on_disk.get_mut(path)) {
            now.changed_since.get_or_insert_with(|| why.clone());
        }
        node.changed_since.get_or_insert(why);
    }

    fn reverse(&mut self, change: &RecordedChange, step: &RecordedStep) {
        let mut node = self.get(&step.path);
        match &step.effect {
            Effect::Set { before, after } => self.unset(change, step, &mut node, before, after),
            Effect::Patch { .. } => self.unpatch(change, step, &mut node),
            Effect::Move { to, version } => {
                let is_same = node.version.is_some_and(|now| now.to_string() == *version);
                let is_not_made = is_same || change.is_unfinished && self.get(to).is_absent();
                if node.is_absent() || !is_not_made {
                    self.move_back(change, &step.path, to, &mut node);
                }
            }
            Effect::FolderMode(modes) if node.is_folder() => {
                node.attributes.mode = modes.reverse(node.attributes.mode);
            }
            Effect::FolderMode(_) => {}
        }
        self.set(&step.path, node);
    }

    fn unset(
        &mut self,
        change: &RecordedChange,
        step: &RecordedStep,
        node: &mut Node,
        before: &State,
        after: &State,
    ) {
        let mut old = Node::saved(&change.history, before);
        if !node.is_in(after) {
            if node.is_in(before) || *before == State::Unsaved && change.is_unfinished {
                return;
            }
            if let Some(merged) = self.merged(change, step, node) {
                old.body = Body::File(merged);
                old.attributes.modified = None;
            }
        }
        let are_files = old.content().and(node.content()).is_some();
        let Attributes { mode, group, .. } = node.attributes;
        // A chmod or chgrp since the step is no part of it.
        if are_files
            && step
                .access
                .is_some_and(|left| (left.0, Some(left.1)) != (mode & 0o777, group))
        {
            old.attributes.mode = mode;
            old.attributes.group = group;
        }
        let is_rewritten = are_files || *before == State::Unsaved && node.content().is_some();
        // Changes made side by side each record a parent that they share, so an earlier one must
        // still find its files there.
        if is_rewritten || node.is_folder() && old.is_absent() {
            old.now_at = node.now_at.take();
            old.copied_to = node.copied_to.take();
        }
        if let ("move", [from, to]) = (&*change.begin.verb, &change.begin.paths[..])
            && let Some(copy) = step.path.moved(from, to)
        {
            old.copied_to = self.get(&copy).destination().cloned();
        }
        old.changed_since = node.changed_since.take();
        *node = old;
    }

    fn unpatch(&mut self, change: &RecordedChange, step: &RecordedStep, node: &mut Node) {
        let Effect::Patch {
            offset,
            old,
            old_size,
            new,
            new_size,
        } = &step.effect
        else {
            return;
        };
        let Some(old) = old else {
            node.body = Body::Unknown("was not saved".into());
            return;
        };
        let file = node.content();
        let size = file.map(|file| file.size);
        let has_new = file.is_some_and(|file| file.has_at(*offset, new));
        let mut is_made = has_new && size == Some(*new_size);
        if !is_made {
            if file.is_some_and(|file| {
                file.size == *old_size && file.has_at(*offset, &old.fingerprint())
            }) {
                return;
            }
            // A kill can stop a write in place halfway.
            let between = *old_size.min(new_size)..=*old_size.max(new_size);
            is_made = change.is_unfinished && size.is_some_and(|size| between.contains(&size));
        }
        if !is_made && let Some(merged) = self.merged(change, step, node) {
            node.body = Body::File(merged);
        } else if let Body::File(file) = &mut node.body
            && (is_made || has_new)
        {
            file.patch(*offset, Stored::new(&change.history, old), *old_size);
        } else {
            let why = "has changed since a write in place, of which only a part was saved";
            node.body = Body::Unknown(why.into());
        }
        node.attributes.modified = None;
    }

    /// `node` is not as the step left it. It is marked so, unless the step can be merged out.
    fn merged(
        &mut self,
        change: &RecordedChange,
        step: &RecordedStep,
        node: &mut Node,
    ) -> Option<Content> {
        let merged = match self.on_changed {
            OnChanged::Merge => merge::without(change, step, node, self.changes),
            OnChanged::Report => Err(String::new()),
        };
        merged.map_err(|why| self.mark_changed(node, why)).ok()
    }

    /// `node` is what has the old name, and is given what had it before.
    fn move_back(
        &mut self,
        change: &RecordedChange,
        from: &AbsPath,
        to: &AbsPath,
        node: &mut Node,
    ) {
        let mut moved = self.get(to);
        if moved.is_absent() {
            moved.body = Body::Unknown(format!("was moved to {to}, which is gone"));
            self.mark_changed(&mut moved, String::new());
        }
        if !node.is_absent() {
            self.mark_changed(node, String::new());
        }
        moved.changed_since = moved.changed_since.or(node.changed_since.take());
        moved.moved = change.begin.time.parse().ok();
        let beneath = |path: &AbsPath| [path.bytes(), b"/"].concat()..[path.bytes(), b"0"].concat();
        self.earlier
            .extract_if(beneath(from), |_, _| true)
            .for_each(drop);
        let contents: Vec<_> = self.earlier.extract_if(beneath(to), |_, _| true).collect();
        for (path, known) in contents {
            let path = [from.bytes(), &path[to.bytes().len()..]].concat();
            self.earlier.insert(path, known);
        }
        self.set(to, Node::default());
        *node = moved;
    }

    /// No step names the contents of a folder that was moved.
    fn list_moved_folders(&mut self) {
        let mut pending = self.paths();
        let mut listed = BTreeSet::new();
        while let Some(path) = pending.pop() {
            let mut folder = self.get(&path);
            let now_at = folder.now_at.clone().filter(|now_at| *now_at != path);
            let Some(now_at) = now_at.filter(|_| folder.is_folder()) else {
                continue;
            };
            if !listed.insert(path.clone()) {
                continue;
            }
            match names_in(&now_at) {
                Ok(names) => pending.extend(names.iter().map(|name| path.join(name))),
                Err(error) => {
                    folder.body =
                        Body::Unknown(format!("is now {now_at}, which cannot be listed: {error}"));
                    self.set(&path, folder);
                }
            }
        }
    }

    fn paths(&self) -> Vec<AbsPath> {
        Vec::from_iter(self.earlier.keys().map(|path| AbsPath::root().join(path)))
    }

    fn differences(mut self) -> Differences {
        let paths = self.paths().into_iter().chain(self.on_disk.keys().cloned());
        let mut differences = Differences::new();
        for path in BTreeSet::from_iter(paths) {
            let before = self.get(&path);
            let now = self.on_disk.get(&path).cloned().unwrap_or_else(|| Node {
                // No step accounts for it.
                changed_since: Some(String::new()),
                ..Node::on_disk(&path)
            });
            if before.equals(&now) {
                continue;
            }
            let on_disk = now.changed_since.clone().filter(|_| !now.is_absent());
            let difference = Difference {
                changed_since: before.changed_since.clone().or(on_disk),
                path: path.clone(),
                before,
                now,
            };
            differences.insert(path, difference);
        }
        differences
    }
}
