//! Works out which changes an undo must reverse.
//!
//! Earlier undos are changes too. One that was stopped halfway, or made out of order, left the
//! files in a state that only its own records describe, so it is reversed like any other.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::format::parse_change_id;
use super::history::{History, RecordedChange};
use super::undone::Progress;
use crate::policy::AbsPath;

/// What to reverse, latest first, to take `changes` back.
pub fn for_changes(mut changes: Vec<RecordedChange>) -> io::Result<Vec<RecordedChange>> {
    // Within a session the numbers decide, since the clock may have been set back.
    changes.sort_by(|a, b| (&a.history.session, a.number).cmp(&(&b.history.session, b.number)));
    changes.dedup_by(|a, b| a.id == b.id);
    let mut entries = timed(changes);
    let mut next = 0;
    while let Some(TimedChange { change, time, .. }) = entries.get(next) {
        let (history, time) = (change.history.clone(), time.clone());
        for (id, progress) in history.undone().undos_of(&history.session, change.number) {
            if progress == Progress::Started && entries.iter().all(|known| known.change.id != id) {
                let stopped = find(&history, &id)?.filter(|undo| !undo.is_undone);
                entries.extend(stopped.map(|undo| TimedChange::new(undo, &time)));
            }
        }
        next += 1;
    }
    entries.sort_by(|a, b| a.time.cmp(&b.time));
    Ok(entries.into_iter().rev().map(|it| it.change).collect())
}

/// What to reverse, latest first, to be where the session was after the change with this number.
/// For 0, that is where it started.
pub fn for_session(history: &History, after: u64) -> io::Result<Vec<RecordedChange>> {
    for_sessions(vec![history.since(after)?])
}

/// The same for some of the changes of several sessions, each session's latest first.
pub fn for_sessions(sessions: Vec<Vec<RecordedChange>>) -> io::Result<Vec<RecordedChange>> {
    let entries = gather(sessions)?;
    let index_of = index_by_id(&entries);
    let mut in_effect = InEffect {
        entries: &entries,
        indexes: BTreeSet::new(),
        cancelled: BTreeMap::new(),
    };
    for (index, entry) in entries.iter().enumerate() {
        let targets = entry.undoes.iter().filter_map(|id| index_of.get(id));
        if entry.is_partial || !in_effect.cancel(index, targets.copied().collect()) {
            in_effect.indexes.insert(index);
        }
    }
    let remaining = in_effect.indexes;
    let indexed = entries.into_iter().enumerate().rev();
    let chosen = indexed.filter(|(index, _)| remaining.contains(index));
    Ok(chosen.map(|(_, entry)| entry.change).collect())
}

/// A change, with its place in time.
struct TimedChange {
    change: RecordedChange,
    /// When it began, or when something that is known to have come before it did, if the clock was
    /// set back.
    time: String,
    /// For an undo, the ids of the changes that it set out to take back.
    undoes: Vec<String>,
    /// An undo that was stopped, or was asked for only a part.
    is_partial: bool,
}

impl TimedChange {
    fn new(change: RecordedChange, not_before: &str) -> TimedChange {
        TimedChange {
            time: change.begin.time.as_str().max(not_before).to_owned(),
            change,
            undoes: Vec::new(),
            is_partial: false,
        }
    }
}

/// For changes that are grouped by session, each session's oldest first.
fn timed(changes: impl IntoIterator<Item = RecordedChange>) -> Vec<TimedChange> {
    let mut entries = Vec::<TimedChange>::new();
    for change in changes {
        let not_before = match entries.last() {
            Some(last) if last.change.history.session == change.history.session => &last.time,
            _ => "",
        };
        entries.push(TimedChange::new(change, not_before));
    }
    entries
}

fn index_by_id(entries: &[TimedChange]) -> BTreeMap<String, usize> {
    let ids = entries.iter().map(|entry| entry.change.id.clone());
    ids.zip(0..).collect()
}

fn find(history: &History, id: &str) -> io::Result<Option<RecordedChange>> {
    match parse_change_id(id) {
        Some((session, number)) => history.sibling(session).find(number),
        None => Ok(None),
    }
}

fn is_evicted(history: &History, id: &str) -> bool {
    let store = parse_change_id(id).map(|(session, _)| history.sibling(session));
    store.is_none_or(|store| store.is_empty() || store.is_partial())
}

/// The sessions' changes, their undos, and the undos of those, oldest first.
fn gather(sessions: Vec<Vec<RecordedChange>>) -> io::Result<Vec<TimedChange>> {
    let mut entries = timed(sessions.into_iter().flat_map(|it| it.into_iter().rev()));
    let Some(history) = &entries.first().map(|entry| entry.change.history.clone()) else {
        return Ok(entries);
    };
    let mut index_of = index_by_id(&entries);
    let mut undone = history.undone();
    let mut settled = BTreeSet::new();
    let mut next = 0;
    while let Some(TimedChange { change, time, .. }) = entries.get(next) {
        let id = change.id.clone();
        let time = time.clone();
        let is_undone = change.is_undone;
        for (undo_id, progress) in undone.undos_of(&change.history.session, change.number) {
            if !index_of.contains_key(&undo_id)
                && let Some(undo) = find(history, &undo_id)?
            {
                index_of.insert(undo_id.clone(), entries.len());
                entries.push(TimedChange::new(undo, &time));
            }
            // One that is not found failed and was taken back, had nothing to do, or was evicted.
            if let Some(&index) = index_of.get(&undo_id) {
                entries[index].undoes.push(id.clone());
                entries[index].is_partial |= progress != Progress::Finished;
            } else if progress == Progress::Finished && is_undone && is_evicted(history, &undo_id) {
                settled.insert(id.clone());
            }
        }
        next += 1;
    }
    entries.retain(|entry| !settled.contains(&entry.change.id));
    entries.sort_by(|a, b| a.time.cmp(&b.time));
    Ok(entries)
}

/// The entries so far, less the pairs that cancel out.
struct InEffect<'a> {
    entries: &'a [TimedChange],
    indexes: BTreeSet<usize>,
    /// For each undo that is left out, the changes that are left out with it.
    cancelled: BTreeMap<usize, BTreeSet<usize>>,
}

impl InEffect<'_> {
    /// Leaves out the undo and its targets, unless something that came in between may have built on
    /// them.
    fn cancel(&mut self, undo: usize, targets: BTreeSet<usize>) -> bool {
        let Some(&first) = targets.first() else {
            return false;
        };
        if self.is_built_on(first, &targets) {
            return false;
        }
        if targets.is_subset(&self.indexes) {
            self.indexes.retain(|index| !targets.contains(index));
            self.cancelled.insert(undo, targets);
            return true;
        }
        // An undo of an undo brings the changes back, and a second undo of a change adds nothing.
        if let Some(changes) = self.cancelled.remove(&first)
            && targets.len() == 1
        {
            self.indexes.extend(changes);
            return true;
        }
        self.cancelled.values().any(|it| targets.is_subset(it))
    }

    fn is_built_on(&self, first: usize, targets: &BTreeSet<usize>) -> bool {
        let touched = |index: &usize| self.entries[*index].change.touched();
        let theirs = targets.iter().flat_map(touched).collect();
        let later = self.indexes.range(first..);
        let others = later.filter(|index| !targets.contains(index));
        let others = others.flat_map(touched).collect();
        has_any_within(&others, &theirs) || has_any_within(&theirs, &others)
    }
}

fn has_any_within(paths: &BTreeSet<&AbsPath>, tops: &BTreeSet<&AbsPath>) -> bool {
    let mut ancestors = paths.iter().flat_map(|path| path.ancestors());
    ancestors.any(|above| tops.contains(&above))
}
