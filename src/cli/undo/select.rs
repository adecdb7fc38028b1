//! Chooses the changes that `diff`, `review` and `undo` work on.

use std::collections::BTreeSet;
use std::path::PathBuf;

pub use super::project::Chosen;
use super::project::{
    self, at_the_latest, changes_since, check_scope, sessions_near, unreadable, work_trees_of,
    working_folder,
};
use crate::audit::reader::LogReader;
use crate::audit::record::Record;
use crate::cli::log::filter::moment;
use crate::cli::{Stop, locate, session_id};
use crate::config::Dirs;
use crate::links;
use crate::policy::AbsPath;
use crate::undo::store::format::{Effect, RecordedStep, parse_change_id};
use crate::undo::store::history::{History, RecordedChange};
use crate::undo::store::timeline;
use crate::util::escape::Escaped;

/// Keeps a session from changing anything more, so that what is read of it stays true.
pub type Pause<'a> = &'a mut dyn FnMut(&str) -> Result<(), String>;

#[derive(Clone)]
enum Since {
    Change(String),
    /// As the records write it.
    Time(String),
}

fn since(text: &str) -> Result<Since, String> {
    if parse_change_id(text).is_some() {
        return Ok(Since::Change(text.trim().into()));
    }
    let time = moment(text).map_err(|advice| format!("{advice}, or a change's id"))?;
    Ok(Since::Time(crate::util::timestamp(time)))
}

#[derive(clap::Args)]
pub struct Selection {
    /// This session [default: the one that made the project's latest change]
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// All sessions of the project from this time on, such as 1h or 14:30; or what a change's
    /// session did after that change
    #[arg(long, value_name = "TIME|CHANGE", value_parser = since)]
    since: Option<Since>,
}

impl Selection {
    /// As `--since CHANGE`.
    pub fn after(change: &str) -> Selection {
        Selection {
            session: None,
            since: Some(Since::Change(change.into())),
        }
    }

    pub fn is_given(&self) -> bool {
        self.session.is_some() || self.since.is_some()
    }

    pub fn is_of_all_sessions(&self) -> bool {
        self.session.is_none() && matches!(self.since, Some(Since::Time(_)))
    }

    /// What the flags choose at `paths`, or without any, in the project.
    pub fn choose(&self, paths: &[PathBuf], dirs: &Dirs, pause: Pause) -> Result<Chosen, Stop> {
        let start = match &self.since {
            Some(Since::Change(id)) => Some(id),
            _ => None,
        };
        let tops = real_paths(paths, self.session.iter().chain(start), dirs)?;
        let (history, after) = match (&self.session, &self.since) {
            (None, None) => (latest_session(&tops, dirs)?, 0),
            (None, Some(Since::Time(time))) => return Ok(all_since(time, tops, dirs, pause)?),
            (Some(id), None) => (session(id, dirs)?, 0),
            (Some(id), Some(Since::Time(time))) => {
                let history = session(id, dirs)?;
                let (after, _) = changes_since(&history, time)?;
                (history, after)
            }
            (asked, Some(Since::Change(id))) => {
                let start = change(id, dirs)?;
                if asked.iter().any(|id| *id != start.history.session) {
                    let why = "--since names a change of another session than --session";
                    return Err(Stop::Usage(why.into()));
                }
                (start.history, start.number)
            }
        };
        pause(&history.session)?;
        let is_incomplete = warn_of_lost_changes(&history, after, dirs)?;
        let changes = timeline::for_session(&history, after).map_err(unreadable)?;
        let sessions = [history.session].into();
        check_scope(&sessions, &changes, dirs)?;
        Ok(Chosen {
            changes,
            sessions,
            tops,
            is_whole_session: true,
            is_incomplete,
        })
    }

    /// Where the session was not named, says which others have changes at `tops` too.
    pub fn other_sessions(&self, chosen: &Chosen, tops: &[AbsPath], dirs: &Dirs) -> Option<String> {
        if self.is_given() {
            return None;
        }
        let mut others = sessions_near(tops, dirs);
        others.retain(|(_, history)| !chosen.sessions.contains(&history.session));
        let latest = latest_among(others, |it| is_open_to_undo(it, tops));
        let other = latest.ok()??.history.session;
        Some(format!(
            "earlier sessions also changed files here, most recently {other}; --since with a \
             time, such as 24h, covers all sessions"
        ))
    }
}

/// What all sessions did from `time` on at `tops`, or without any, in the project.
fn all_since(time: &str, tops: Vec<AbsPath>, dirs: &Dirs, pause: Pause) -> Result<Chosen, String> {
    let area = match tops.is_empty() {
        true => vec![project::require(dirs)?],
        false => tops.clone(),
    };
    let mut chosen = Chosen {
        tops,
        is_whole_session: true,
        ..Chosen::default()
    };
    let mut sessions = Vec::new();
    for (written, history) in sessions_near(&area, dirs) {
        if *at_the_latest(written) < *time {
            break;
        }
        // The user's own undos come with the changes that they took back, or not at all.
        let own = history.latest(1, |change| !change.begin.takes_back());
        if own.map_err(unreadable)?.is_empty() {
            continue;
        }
        pause(&history.session)?;
        let (after, mut changes) = changes_since(&history, time)?;
        chosen.is_incomplete |= warn_of_lost_changes(&history, after, dirs)?;
        // A file may have come to a named path from elsewhere, so those keep all of a session.
        if changes.iter().any(|change| touches(change, &area)) {
            changes.retain(|change| !chosen.tops.is_empty() || touches(change, &area));
            chosen.sessions.insert(history.session);
            sessions.push(changes);
        }
    }
    chosen.changes = timeline::for_sessions(sessions).map_err(unreadable)?;
    check_scope(&chosen.sessions, &chosen.changes, dirs)?;
    // A change's part in another project stays, but half of a move cannot.
    let others = chosen.changes.iter().filter(|it| it.begin.verb != "move");
    let mut steps = others.flat_map(|change| change.steps.iter().map(move |step| (change, step)));
    let is_outside = |(change, step): (_, &RecordedStep)| {
        !area[0].covers(&step.path) && !work_trees_of(change, step).contains(&area[0])
    };
    if chosen.tops.is_empty() && steps.any(is_outside) {
        chosen.tops = area;
    }
    Ok(chosen)
}

/// The changes with these ids. Without any, the latest at `paths`, or else in the project.
pub fn named_or_latest(
    ids: &[String],
    paths: &[PathBuf],
    allows_undone: bool,
    dirs: &Dirs,
    pause: Pause,
) -> Result<Chosen, Stop> {
    let tops = real_paths(paths, ids.iter(), dirs)?;
    let mut named = Vec::new();
    for id in ids {
        if parse_change_id(id).is_none() {
            let advice = "name a file with --path, or a session with --session; \
                          `grantfs log --changes` has the ids";
            return Err(format!("{id:?} is not a change's id; {advice}").into());
        }
        pause(&store_of(id, dirs)?.0.session)?;
        let change = change(id, dirs)?;
        if change.is_undone && !allows_undone {
            let advice = "--force restores the files again";
            return Err(format!("{} has been undone already; {advice}", change.id).into());
        }
        named.push(change);
    }
    if named.is_empty() {
        named.push(latest_to_undo(&tops, dirs, pause)?);
    }
    let sessions = BTreeSet::from_iter(named.iter().map(|it| it.history.session.clone()));
    let changes = timeline::for_changes(named).map_err(unreadable)?;
    check_scope(&sessions, &changes, dirs)?;
    Ok(Chosen {
        changes,
        sessions,
        tops,
        ..Chosen::default()
    })
}

/// The latest such change decides the session of a plain `diff`, and is what a plain `undo` takes.
fn is_open_to_undo(change: &RecordedChange, area: &[AbsPath]) -> bool {
    change.is_standing() && !change.begin.takes_back() && touches(change, area)
}

fn latest_to_undo(tops: &[AbsPath], dirs: &Dirs, pause: Pause) -> Result<RecordedChange, String> {
    let area = match tops {
        [] => &[project::require(dirs)?],
        named => named,
    };
    let mut paused = BTreeSet::new();
    while let Some(latest) = latest_change(area, dirs, |it| is_open_to_undo(it, area))? {
        // The change may be under way, so it is looked up again once its session is paused.
        if !paused.insert(latest.history.session.clone()) {
            return Ok(latest);
        }
        pause(&latest.history.session)?;
    }
    let place = &area[0];
    let elsewhere = project::latest_places(place, dirs)?;
    Err(format!("there is no change to undo at {place}{elsewhere}"))
}

/// The session of the latest change at `tops`, or without any, in the project.
fn latest_session(tops: &[AbsPath], dirs: &Dirs) -> Result<History, String> {
    let mut area = tops.to_vec();
    if area.is_empty() {
        let folder = working_folder()?;
        area.push(project::find(&folder, dirs)?.unwrap_or(folder));
    }
    let is_own = |it: &RecordedChange| !it.begin.takes_back() && touches(it, &area);
    let mut latest = latest_change(&area, dirs, |it| is_open_to_undo(it, &area))?;
    if latest.is_none() {
        latest = latest_change(&area, dirs, is_own)?;
    }
    if let Some(change) = latest {
        return Ok(change.history);
    }
    let top = &area[0];
    let others = project::latest_places(top, dirs)?;
    Err(format!("the undo store has no change in {top}{others}"))
}

/// As the records spell them. A link is followed only if no change names it or a path through it,
/// since it may have replaced a folder. Only the sessions of `ids` count, if there are any.
fn real_paths<'a>(
    written: &[PathBuf],
    ids: impl Iterator<Item = &'a String>,
    dirs: &Dirs,
) -> Result<Vec<AbsPath>, Stop> {
    let session_of = |id: &'a String| parse_change_id(id).map_or(&**id, |(session, _)| session);
    let sessions = Vec::from_iter(ids.map(session_of));
    let is_recorded = |path: &AbsPath| {
        let names_it = |change: &RecordedChange| touches(change, std::slice::from_ref(path));
        let mut histories = History::all(&dirs.state);
        histories.retain(|(_, it)| sessions.is_empty() || sessions.contains(&&*it.session));
        let mut found = histories.iter().flat_map(|(_, it)| it.latest(1, names_it));
        found.any(|changes| !changes.is_empty())
    };
    let mut paths = Vec::new();
    for path in written {
        let path = locate(path, dirs)?;
        let mut spellings = links::trace(&path);
        let real = spellings.pop().unwrap_or_else(|| AbsPath::from_path(&path));
        paths.push(spellings.into_iter().find(is_recorded).unwrap_or(real));
    }
    Ok(paths)
}

pub fn touches(change: &RecordedChange, tops: &[AbsPath]) -> bool {
    let is_met = |step: &RecordedStep| {
        let is_move = matches!(step.effect, Effect::Move { .. });
        let meets = |path| (tops.iter()).any(|top| top.covers(path) || is_move && path.covers(top));
        step.touched().any(meets)
    };
    let is_inside = |path: &AbsPath| tops.iter().any(|top| top.covers(path));
    let mut by_grant = change.steps.chunk_by(|a, b| a.grant == b.grant);
    // A commit in a linked worktree is that worktree's change, and not the main checkout's.
    by_grant.any(|steps| match &*work_trees_of(change, &steps[0]) {
        [] => steps.iter().any(is_met),
        work_trees => work_trees.iter().any(is_inside),
    })
}

fn unknown(id: &str) -> String {
    let why = "it was never made, or has been evicted; `grantfs log --changes` has the ids";
    format!("there is no change {}: {why}", Escaped(id))
}

fn store_of(id: &str, dirs: &Dirs) -> Result<(History, u64), String> {
    let (session, number) = parse_change_id(id).ok_or_else(|| unknown(id))?;
    Ok((History::of(&dirs.state, session), number))
}

fn change(id: &str, dirs: &Dirs) -> Result<RecordedChange, String> {
    let (history, number) = store_of(id, dirs)?;
    let found = history.find(number).map_err(unreadable)?;
    found.ok_or_else(|| unknown(id))
}

fn session(id: &str, dirs: &Dirs) -> Result<History, String> {
    let history = History::of(&dirs.state, session_id(id)?);
    if !history.folder.is_dir() {
        let why = "it never ran here, or has been evicted; `grantfs log` has the ids";
        return Err(format!("there is no session {id}: {why}"));
    }
    Ok(history)
}

/// The latest change that `wanted` accepts, of any session that could reach `area`.
fn latest_change(
    area: &[AbsPath],
    dirs: &Dirs,
    wanted: impl Fn(&RecordedChange) -> bool,
) -> Result<Option<RecordedChange>, String> {
    latest_among(sessions_near(area, dirs), wanted)
}

/// `sessions` are as `History::all` gives them.
fn latest_among(
    sessions: Vec<(jiff::Timestamp, History)>,
    wanted: impl Fn(&RecordedChange) -> bool,
) -> Result<Option<RecordedChange>, String> {
    let mut latest: Option<RecordedChange> = None;
    for (written, history) in sessions {
        let best = latest.as_ref().map_or("", |change| &change.begin.time);
        if *at_the_latest(written) < *best {
            break;
        }
        let change = history.latest(1, &wanted).map_err(unreadable)?.pop();
        latest = change
            .filter(|change| *change.begin.time > *best)
            .or(latest);
    }
    Ok(latest)
}

/// Returns whether the store lacks some of the session's changes after the one numbered `after`.
fn warn_of_lost_changes(history: &History, after: u64, dirs: &Dirs) -> Result<bool, String> {
    // The log first: in a live session, it is the store that is ahead.
    let mut log = LogReader::new(&dirs.state, &history.session);
    let mut line = Vec::new();
    let mut last_logged = 0;
    while log.next_line(&mut line).unwrap_or(false) {
        // Most records are of reads, and need not be parsed.
        if memchr::memmem::find(&line, b"intent").is_none() {
            continue;
        }
        let intent = Record::parse(&line).ok().filter(|it| it.event == "intent");
        let number = intent.and_then(|intent| Some(parse_change_id(intent.id?)?.1));
        last_logged = last_logged.max(number.unwrap_or(0));
    }
    let lacks_start = history.is_partial() && history.find(after).map_err(unreadable)?.is_none();
    let has_lost = lacks_start
        || history.has_gap()
        || history.last_number().map_err(unreadable)? < last_logged;
    if has_lost {
        tracing::warn!(
            "some changes of session {} have been evicted from the undo store, or lost, and are \
             left out",
            history.session
        );
    }
    Ok(has_lost)
}
