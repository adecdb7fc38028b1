//! The working directory's project, the sessions that changed it, and the changes chosen of them.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::config::Dirs;
use crate::policy::AbsPath;
use crate::state::scope::Scope;
use crate::undo::store::format::RecordedStep;
use crate::undo::store::history::{History, RecordedChange};

const MAX_PLACES: usize = 5;

#[derive(Default)]
pub struct Chosen {
    /// What to reverse, latest first.
    pub changes: Vec<RecordedChange>,
    pub sessions: BTreeSet<String>,
    /// If there are any, only what is at or beneath these is chosen.
    pub tops: Vec<AbsPath>,
    /// All that the sessions did from some point on, rather than single changes.
    pub is_whole_session: bool,
    /// Some changes have been evicted or lost, and the user has been told.
    pub is_incomplete: bool,
}

impl Chosen {
    pub fn includes(&self, path: &AbsPath) -> bool {
        self.tops.is_empty() || self.tops.iter().any(|top| top.covers(path))
    }

    /// The subject of a sentence that goes on with "has".
    pub fn who(&self) -> String {
        match Vec::from_iter(&self.sessions).as_slice() {
            [only] => format!("Session {only}"),
            _ => "The work since then".into(),
        }
    }

    /// Why there are no changes.
    pub fn why_empty(&self, dirs: &Dirs) -> &'static str {
        match Vec::from_iter(&self.sessions).as_slice() {
            [only] if History::of(&dirs.state, only).is_empty() => {
                "Nothing to undo: the session changed nothing, or its changes have been evicted from the store."
            }
            [_] => "The session has no change left to undo.",
            _ => "Nothing to undo: no change since then is left here.",
        }
    }
}

pub fn unreadable(error: std::io::Error) -> String {
    format!("the undo store cannot be read: {error}")
}

/// When a store was last written. File times are coarser than the times in the records.
pub fn at_the_latest(written: jiff::Timestamp) -> String {
    crate::util::timestamp(written + Duration::from_millis(50))
}

/// The number of the session's last change before `time`, and the changes after it, latest first.
pub fn changes_since(history: &History, time: &str) -> Result<(u64, Vec<RecordedChange>), String> {
    let found = history.after_last(|change| *change.begin.time < *time);
    found.map_err(unreadable)
}

/// Refuses a step that its own session could not have made, or that lies outside the sessions
/// that the user `asked` for.
pub fn check_scope(
    asked: &BTreeSet<String>,
    changes: &[RecordedChange],
    dirs: &Dirs,
) -> Result<(), String> {
    let changeable = |session: &String| {
        Scope::read(&dirs.state, session).map_or(Vec::new(), |scope| scope.changeable)
    };
    let is_within = |tops: &[AbsPath], path: &AbsPath| tops.iter().any(|top| top.covers(path));
    let asked = Vec::from_iter(asked.iter().flat_map(changeable));
    for changes in changes.chunk_by(|a, b| a.history.session == b.history.session) {
        let own = changeable(&changes[0].history.session);
        for step in changes.iter().flat_map(|change| &change.steps) {
            let is_in_scope = |path| step.grant.covers(path) && is_within(&asked, path);
            if !is_within(&own, &step.grant) || !step.touched().all(is_in_scope) {
                let why =
                    "which that session could not have changed: its records are damaged or forged";
                return Err(format!("the undo store names {}, {why}", step.path));
            }
        }
    }
    Ok(())
}

pub fn working_folder() -> Result<AbsPath, String> {
    let folder = std::env::current_dir();
    let folder = folder.map_err(|error| format!("no working directory: {error}"))?;
    Ok(AbsPath::from_path(&folder))
}

/// Whether the session could change something at or beneath `tops`. If that is not known, it may.
fn may_reach(history: &History, tops: &[AbsPath], dirs: &Dirs) -> bool {
    let Some(scope) = Scope::read(&dirs.state, &history.session) else {
        return true;
    };
    let meets = |path: &AbsPath| tops.iter().any(|top| top.covers(path) || path.covers(top));
    scope.changeable.iter().any(meets)
}

/// Like `History::all`, without other projects' sessions, whose stores then need not be read.
pub fn sessions_near(tops: &[AbsPath], dirs: &Dirs) -> Vec<(jiff::Timestamp, History)> {
    let mut all = History::all(&dirs.state);
    all.retain(|(_, history)| may_reach(history, tops, dirs));
    all
}

/// The work trees that a step belongs to, if it is in a git folder that they brought.
pub fn work_trees_of(change: &RecordedChange, step: &RecordedStep) -> Vec<AbsPath> {
    let history = &change.history;
    let state = step
        .grant
        .above_git()
        .and(history.folder.ancestors().nth(2));
    let scope = state.and_then(|state| Scope::read(state, &history.session));
    let brought = scope.into_iter().flat_map(|scope| scope.brought);
    let matching = brought.filter(|(folder, _)| *folder == step.grant);
    matching.map(|(_, work_tree)| work_tree).collect()
}

/// An undo has none that count, since it may be granted the folder above a project.
fn grants_of(change: &RecordedChange) -> Vec<AbsPath> {
    let mut grants = Vec::new();
    if change.begin.takes_back() {
        return grants;
    }
    for steps in change.steps.chunk_by(|a, b| a.grant == b.grant) {
        match work_trees_of(change, &steps[0]) {
            work_trees if work_trees.is_empty() => grants.push(steps[0].grant.clone()),
            work_trees => grants.extend(work_trees),
        }
    }
    grants
}

/// The deepest writable grant that holds `folder`, or else the only one beneath it.
pub fn find(folder: &AbsPath, dirs: &Dirs) -> Result<Option<AbsPath>, String> {
    let mut holding = BTreeSet::new();
    let mut beneath = BTreeSet::new();
    for (_, history) in sessions_near(std::slice::from_ref(folder), dirs) {
        let holds =
            |change: &RecordedChange| grants_of(change).iter().any(|grant| grant.covers(folder));
        let mut changes = history.latest(1, holds).map_err(unreadable)?;
        if changes.is_empty() && holding.is_empty() {
            changes = history.since(0).map_err(unreadable)?;
        }
        for grant in changes.iter().flat_map(grants_of) {
            if grant == *folder {
                return Ok(Some(folder.clone()));
            } else if grant.covers(folder) {
                holding.insert(grant);
            } else if folder.covers(&grant) {
                beneath.insert(grant);
            }
        }
    }
    let Some(mut deepest) = holding.pop_last() else {
        return Ok(beneath.pop_first().filter(|_| beneath.is_empty()));
    };
    // A grant under which nothing was changed is a project too. A scope also has what could only
    // be asked for, so it may narrow the project but never make one.
    for path in Scope::all(&dirs.state).flat_map(|scope| scope.changeable) {
        if deepest.covers(&path) && path.covers(folder) {
            deepest = path;
        }
    }
    Ok(Some(deepest))
}

/// The project, or an error that says where the latest changes are.
pub fn require(dirs: &Dirs) -> Result<AbsPath, String> {
    let folder = working_folder()?;
    match find(&folder, dirs)? {
        Some(project) => Ok(project),
        None => Err(format!(
            "there is no change to undo or show here, since {folder} is not in a project that \
             has changes, nor above just one{}",
            latest_places(&folder, dirs)?
        )),
    }
}

/// The end of an error's sentence: the projects that were changed last, if there are any.
pub fn latest_places(folder: &AbsPath, dirs: &Dirs) -> Result<String, String> {
    let mut places = BTreeSet::new();
    let mut lines = String::new();
    for (_, history) in History::all(&dirs.state) {
        let is_wanted = |it: &RecordedChange| it.is_standing() && !it.begin.takes_back();
        let latest = history.latest(1, is_wanted).unwrap_or_default();
        let Some(change) = latest.first() else {
            continue;
        };
        if let Err(forged) = check_scope(&[history.session.clone()].into(), &latest, dirs) {
            if may_reach(&history, std::slice::from_ref(folder), dirs) {
                return Err(forged);
            }
            continue;
        }
        let Some(grant) = grants_of(change).into_iter().next() else {
            continue;
        };
        if !places.insert(grant.clone()) {
            continue;
        }
        lines += &format!("\n  {} in {grant}", change.id);
        if missing_folder(&latest).is_some() {
            lines += ", which is gone; if it was renamed, give it that name again first";
        }
        if places.len() == MAX_PLACES {
            break;
        }
    }
    if lines.is_empty() {
        return Ok(lines);
    }
    let advice = "go there, or name a change or a --session";
    Ok(format!("; {advice}. The latest changes are:{lines}"))
}

/// A granted folder that something other than `changes` has renamed or removed.
fn missing_folder(changes: &[RecordedChange]) -> Option<AbsPath> {
    let steps = Vec::from_iter(changes.iter().flat_map(|change| &change.steps));
    let mut folders = BTreeSet::new();
    for step in &steps {
        // A granted file may be missing, but not the folder that it was in.
        folders.insert(match step.path == step.grant {
            true => step.grant.parent(),
            false => step.grant.clone(),
        });
    }
    folders.retain(|folder| matches!(folder.as_path().try_exists(), Ok(false)));
    let mut touched = steps.iter().flat_map(|step| step.touched());
    while let Some(path) = touched.next().filter(|_| !folders.is_empty()) {
        folders.retain(|folder| !path.covers(folder));
    }
    folders.pop_first()
}

/// Refuses an undo that would make a renamed project's old folder again.
pub fn check_in_place(changes: &[RecordedChange]) -> Result<(), String> {
    match missing_folder(changes) {
        None => Ok(()),
        Some(folder) => Err(format!(
            "{folder} has been renamed or removed since, so nothing was undone; give it that \
             name again for the undo, or if it was removed, make an empty folder there"
        )),
    }
}
