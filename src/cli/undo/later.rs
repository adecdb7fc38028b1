//! Names the later sessions that stand in the way of an undo.

use std::collections::BTreeSet;

use super::project::{Chosen, at_the_latest, changes_since, sessions_near};
use crate::cli::Stop;
use crate::config::Dirs;
use crate::policy::AbsPath;
use crate::undo::Reach;
use crate::undo::store::history::{History, RecordedChange};

const MAX_IDS: usize = 20;

fn paths(change: &RecordedChange) -> impl Iterator<Item = &AbsPath> {
    change.steps.iter().flat_map(|step| step.touched())
}

/// The standing changes that built on the chosen ones, and those that built on these, oldest first.
fn built_on(chosen: &Chosen, dirs: &Dirs) -> Vec<RecordedChange> {
    let Some(start) = chosen.changes.iter().map(|it| &it.begin.time).min() else {
        return Vec::new();
    };
    let steps = chosen.changes.iter().flat_map(|change| &change.steps);
    let grants = BTreeSet::from_iter(steps.map(|step| &step.grant));
    let grants = Vec::from_iter(grants.into_iter().cloned());
    let mut sessions = sessions_near(&grants, dirs);
    sessions.retain(|(written, _)| at_the_latest(*written) >= *start);
    let is_chosen = |history: &History| chosen.sessions.contains(&history.session);
    if sessions.iter().all(|(_, history)| is_chosen(history)) {
        return Vec::new();
    }
    let mut all = Vec::new();
    for (_, history) in sessions {
        let (_, changes) = changes_since(&history, start).unwrap_or_default();
        all.extend(changes.into_iter().rev());
    }
    all.retain(|change| change.is_standing() && !change.begin.takes_back());
    all.sort_by(|a, b| a.begin.time.cmp(&b.begin.time));

    let ids = BTreeSet::from_iter(chosen.changes.iter().map(|change| &change.id));
    let (mut ours, mut theirs) = (Reach::default(), Reach::default());
    let mut later = Vec::new();
    for change in all {
        let is_chosen = ids.contains(&change.id);
        if paths(&change).any(|path| theirs.meets(path) || !is_chosen && ours.meets(path)) {
            paths(&change).for_each(|path| theirs.add(path));
            later.push(change);
        } else if is_chosen {
            for path in paths(&change).filter(|path| chosen.includes(path)) {
                ours.add(path);
            }
        }
    }
    later
}

/// The way out, if other sessions have changed the same files since. Call it before the undo,
/// which gives up the right to read their stores.
pub fn note(chosen: &Chosen, dirs: &Dirs) -> Option<String> {
    let later = built_on(chosen, dirs);
    let mut others = BTreeSet::from_iter(later.iter().map(|change| &*change.history.session));
    others.retain(|session| !chosen.sessions.contains(*session));
    let who = match Vec::from_iter(others).as_slice() {
        [] => return None,
        [only] => format!("A later session, {only}, has"),
        many => format!("Later sessions, {}, have", many.join(", ")),
    };
    let way_out = if later.len() <= MAX_IDS {
        let ids = Vec::from_iter(later.iter().rev().map(|change| &*change.id));
        format!("take that back first: grantfs undo {}", ids.join(" "))
    } else {
        let time = &later[0].begin.time;
        format!("first take back all since then, in the project: grantfs undo --since {time}")
    };
    Some(format!("{who} changed the same files; {way_out}"))
}

/// Adds the note about later sessions to a failed undo's error.
pub fn explain(stop: Stop, note: Option<String>) -> Stop {
    match (stop, note) {
        (Stop::Failed(error), Some(note)) => Stop::Failed(format!("{error}\n{note}")),
        (Stop::Reported, Some(note)) => Stop::Failed(note),
        (stop, _) => stop,
    }
}
