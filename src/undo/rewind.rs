//! Plays recorded steps backwards over the files as they are now.
//!
//! The store has only what each step lost, so the disk supplies the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use super::disk::Disk;
use super::node::{Body, Node};
use super::reach::Reach;
use super::step_back::{Purpose, StepBack};
use super::store::format::{Effect, PathResult, RecordedStep, Time, time_of};
use super::store::history::RecordedChange;
use crate::policy::AbsPath;

/// A path as it was before the changes, and as it is.
pub struct Difference {
    pub path: AbsPath,
    pub before: Rc<Node>,
    pub now: Rc<Node>,
    /// The two look alike. It may still take a step, if it or a folder above it was moved.
    pub is_same: bool,
    /// Something else has changed it too. The text, if any, says why it could not be merged.
    pub changed_since: Option<String>,
}

/// Each path that the changes touched. A folder comes before its contents.
pub type Differences = BTreeMap<AbsPath, Difference>;

/// Which moved folders to list. No step names their contents.
#[derive(Clone, Copy, PartialEq)]
pub enum Listing {
    /// For a choice that may take some of a folder.
    All,
    /// Those whose old name is in use, where files may get older bytes.
    Replacing,
}

enum Event<'a> {
    Step(&'a RecordedStep),
    Result(&'a PathResult),
}

struct Rewind<'a, D> {
    disk: &'a D,
    purpose: Purpose,
    /// Each path that has been looked at, as it was. By bytes, so a folder's contents lie together.
    earlier: BTreeMap<Vec<u8>, Rc<Node>>,
    /// The entries on disk that those came from. Any other is no part of the changes.
    on_disk: BTreeMap<AbsPath, Rc<Node>>,
}

/// The keys of a folder's contents, among paths that are sorted by their bytes.
pub(super) fn beneath(folder: &AbsPath) -> Range<Vec<u8>> {
    [folder.bytes(), b"/"].concat()..[folder.bytes(), b"0"].concat()
}

/// The net effect of `changes`, which are latest first.
pub async fn rewind(
    disk: &impl Disk,
    changes: &[RecordedChange],
    purpose: Purpose,
    listing: Listing,
) -> Differences {
    rewind_at(disk, changes, purpose, listing, &[]).await
}

/// If there are `tops`, it may leave out what has no bearing on them, and does not look at that.
pub async fn rewind_at(
    disk: &impl Disk,
    changes: &[RecordedChange],
    purpose: Purpose,
    listing: Listing,
    tops: &[AbsPath],
) -> Differences {
    let reach = Reach::of(tops, changes);
    let matters = |path| reach.as_ref().is_none_or(|reach| reach.meets(path));
    let mut rewind = Rewind {
        disk,
        purpose,
        earlier: BTreeMap::new(),
        on_disk: BTreeMap::new(),
    };
    for (_, change, event) in by_time(changes).into_iter().rev() {
        match event {
            Event::Step(step) if matters(&step.path) => rewind.reverse(change, step).await,
            Event::Result(result) if matters(&result.path) => rewind.check(result).await,
            _ => {}
        }
    }
    rewind.list_moved_folders(listing).await;
    rewind.look_at_both_sides().await;
    rewind.differences().await
}

/// Oldest first, since changes may overlap.
fn by_time(changes: &[RecordedChange]) -> Vec<(Time, &RecordedChange, Event<'_>)> {
    let mut events = Vec::new();
    let mut latest_begin = 0;
    let mut latest_end = 0;
    for change in changes.iter().rev() {
        let begin = change.begin.time.parse().map_or(0, time_of);
        // If the clock was set back, the order of the changes decides.
        let not_before = if begin < latest_begin { latest_end } else { 0 };
        latest_begin = latest_begin.max(begin);
        latest_end = latest_end.max(change.last_record);
        let first = events.len();
        for step in &change.steps {
            events.push((step.time, change, Event::Step(step)));
        }
        for result in &change.results {
            events.push((result.time, change, Event::Result(result)));
        }
        events[first..].sort_by_key(|event| event.0);
        for (time, ..) in &mut events[first..] {
            *time = not_before.max(*time);
        }
    }
    events.sort_by_key(|event| event.0);
    events
}

impl<D: Disk> Rewind<'_, D> {
    async fn get(&mut self, path: &AbsPath) -> &mut Node {
        if !self.earlier.contains_key(path.bytes()) {
            let node = self.look(path).await;
            self.set(path, node);
        }
        Rc::make_mut(self.earlier.entry(path.bytes().into()).or_default())
    }

    /// At a path that no step so far has named.
    async fn look(&mut self, path: &AbsPath) -> Node {
        let mut now_at = Some(path.clone());
        let mut moved = None;
        for above in path.ancestors() {
            if let Some(folder) = self.earlier.get(above.bytes()) {
                let source = folder.now_at.as_ref();
                now_at = source.and_then(|source| path.moved(&above, source));
                moved = folder.moved;
                break;
            }
        }
        let Some(now_at) = now_at else {
            return Node::default();
        };
        let node = Node::on_disk(self.disk, &now_at).await;
        self.on_disk.insert(now_at, node.clone().into());
        Node { moved, ..node }
    }

    async fn take(&mut self, path: &AbsPath) -> Node {
        std::mem::take(self.get(path).await)
    }

    fn set(&mut self, path: &AbsPath, node: Node) {
        self.earlier.insert(path.bytes().into(), node.into());
    }

    async fn check(&mut self, result: &PathResult) {
        let (disk, purpose) = (self.disk, self.purpose);
        let node = self.get(&result.path).await;
        if purpose != Purpose::Count && !node.is_as_found(disk, &result.found).await {
            node.note_mismatch(result.time, String::new());
        }
    }

    async fn reverse(&mut self, change: &RecordedChange, step: &RecordedStep) {
        let back = StepBack {
            disk: self.disk,
            purpose: self.purpose,
            change,
            step,
        };
        let node = self.get(&step.path).await;
        match &step.effect {
            Effect::Set { before, after } => {
                back.unset(node, before, after).await;
                if let Some([from, to]) = change.begin.moved()
                    && let Some(copy) = step.path.moved(from, to)
                {
                    let copied_to = self.get(&copy).await.destination().cloned();
                    self.get(&step.path).await.copied_to = copied_to;
                }
            }
            Effect::Patch { .. } => back.unpatch(node).await,
            Effect::Move { to, version } => {
                let is_free = node.is_absent();
                let is_same = node
                    .meta
                    .is_some_and(|now| now.version().to_string() == *version);
                let is_not_made = is_same || change.is_unfinished && self.get(to).await.is_absent();
                if is_free || !is_not_made {
                    self.move_back(step, to).await;
                }
            }
            Effect::FolderMode(modes) if node.is_folder() => {
                node.attributes.mode = modes.reverse(node.attributes.mode);
            }
            Effect::FolderMode(_) => {}
        }
    }

    async fn move_back(&mut self, step: &RecordedStep, to: &AbsPath) {
        let from = &step.path;
        let there = self.get(to).await;
        if there.is_absent() && !there.is_skipped {
            // A change that saved it under its old name explains these.
            let mismatches = std::mem::take(&mut there.mismatches);
            let node = self.get(from).await;
            node.mismatches.extend(mismatches);
            node.lost = Some(format!("was moved to {to}, which is gone"));
            return node.note_mismatch(step.time, String::new());
        }
        let mut moved = self.take(to).await;
        moved.moved = Some(step.time);
        // Whatever has the old name was put there by something else.
        let mut in_the_way = vec![self.take(from).await];
        let contents = self.earlier.extract_if(beneath(from), |_, _| true);
        in_the_way.extend(contents.map(|(_, node)| Rc::unwrap_or_clone(node)));
        for mut other in in_the_way {
            if !other.is_absent() {
                other.note_mismatch(step.time, String::new());
            }
            moved.mismatches.append(&mut other.mismatches);
        }
        let contents = Vec::from_iter(self.earlier.extract_if(beneath(to), |_, _| true));
        for (path, known) in contents {
            let path = [from.bytes(), &path[to.bytes().len()..]].concat();
            self.earlier.insert(path, known);
        }
        self.set(from, moved);
    }

    async fn list_moved_folders(&mut self, listing: Listing) {
        let disk = self.disk;
        let mut pending = self.paths();
        let mut listed = BTreeSet::new();
        while let Some(path) = pending.pop() {
            let folder = self.get(&path).await;
            let now_at = folder.now_at.clone().filter(|now_at| *now_at != path);
            let Some(now_at) = now_at.filter(|_| folder.is_folder()) else {
                continue;
            };
            let is_wanted = listing == Listing::All || Node::on_disk(disk, &path).await.is_folder();
            if !is_wanted || !listed.insert(path.clone()) {
                continue;
            }
            match disk.names(&now_at).await {
                Ok(names) => pending.extend(names.iter().map(|name| path.join(name))),
                Err(error) if listing == Listing::All => {
                    folder.lost = Some(format!("is now {now_at}, which cannot be listed: {error}"));
                }
                Err(_) => {}
            }
        }
    }

    fn paths(&self) -> Vec<AbsPath> {
        Vec::from_iter(self.earlier.keys().map(|path| AbsPath::root().join(path)))
    }

    /// Finds what had the path of each entry on disk, and where the entry at each path came from.
    async fn look_at_both_sides(&mut self) {
        let mut old_names = BTreeMap::new();
        for (path, node) in self.earlier.iter().filter(|(_, node)| node.is_folder()) {
            old_names.extend(node.now_at.clone().zip(Some(AbsPath::root().join(path))));
        }
        let mut pending = self.paths();
        pending.extend(self.on_disk.keys().cloned());
        let mut seen = BTreeSet::new();
        while let Some(path) = pending.pop() {
            if !seen.insert(path.clone()) {
                continue;
            }
            pending.extend(self.get(&path).await.now_at.clone());
            if !self.on_disk.contains_key(&path)
                && let Some(folder) = path.ancestors().find(|it| self.on_disk.contains_key(it))
                && let Some(old_name) = old_names.get(&folder)
                && !Node::on_disk(self.disk, &path).await.is_absent()
            {
                pending.extend(path.moved(&folder, old_name));
            }
        }
    }

    async fn differences(mut self) -> Differences {
        // Both the earlier path and the one on disk are marked, since an undo may take either alone.
        let mut changed = BTreeMap::new();
        for mismatch in self.earlier.values().flat_map(|node| &node.mismatches) {
            if let Some(now_at) = &mismatch.now_at {
                changed
                    .entry(now_at.clone())
                    .or_insert(mismatch.why.clone());
            }
        }
        let mut differences = Differences::new();
        for (path, mut before) in self.earlier {
            let path = AbsPath::root().join(path);
            let own = before.mismatches.first().map(|first| first.why.clone());
            let mut changed_since = own.or(changed.remove(&path));
            let now = match self.on_disk.remove(&path) {
                Some(now) => now,
                None => {
                    let now = Node::on_disk(self.disk, &path).await;
                    // No step accounts for it.
                    if !now.is_absent() {
                        changed_since.get_or_insert_default();
                    }
                    now.into()
                }
            };
            let node = Rc::make_mut(&mut before);
            if self.purpose.shows()
                && let Some(why) = node.lost.take()
            {
                node.body = Body::Unknown(why);
            }
            let is_same = before.lost.is_none()
                && before.has_mode(now.attributes.mode)
                && before.has_body_of(self.disk, &now).await;
            let is_moved =
                !before.is_absent() && before.now_at.as_ref().is_some_and(|at| *at != path);
            let difference = Difference {
                changed_since: changed_since.filter(|_| !is_same || is_moved),
                path: path.clone(),
                is_same,
                before,
                now,
            };
            differences.insert(path, difference);
        }
        differences
    }
}
