//! Finds the changes that a command line names.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use crate::audit::reader::LogReader;
use crate::audit::record::Record;
use crate::cli::{Stop, session_id};
use crate::config::{Dirs, absolute};
use crate::policy::{AbsPath, links};
use crate::state::scope::Scope;
use crate::undo::store::format::{Effect, parse_change_id};
use crate::undo::store::history::{History, RecordedChange};
use crate::undo::store::timeline;
use crate::util::escape::Escaped;

pub fn unreadable(error: std::io::Error) -> String {
    format!("the undo store cannot be read: {error}")
}

/// As the records spell them. A link is followed only if no change names it or a path through it,
/// since it may have replaced a folder. Only the sessions of `ids` count, if there are any.
pub fn real_paths<'a>(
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
        let path = absolute(path, dirs.home.as_ref()).map_err(Stop::Usage)?;
        let mut spellings = links::trace(&path);
        let real = spellings.pop().unwrap_or_else(|| AbsPath::from_path(&path));
        paths.push(spellings.into_iter().find(is_recorded).unwrap_or(real));
    }
    Ok(paths)
}

pub fn touches(change: &RecordedChange, tops: &[AbsPath]) -> bool {
    change.steps.iter().any(|step| {
        let is_move = matches!(step.effect, Effect::Move { .. });
        let meets = |path| (tops.iter()).any(|top| top.covers(path) || is_move && path.covers(top));
        step.touched().any(meets)
    })
}

fn unknown(id: &str) -> String {
    let why = "it was never made, or has been evicted; `grantfs log --changes` has the ids";
    format!("there is no change {}: {why}", Escaped(id))
}

pub fn store_of(id: &str, dirs: &Dirs) -> Result<(History, u64), String> {
    let (session, number) = parse_change_id(id).ok_or_else(|| unknown(id))?;
    Ok((History::of(&dirs.state, session), number))
}

pub fn change(id: &str, dirs: &Dirs) -> Result<RecordedChange, String> {
    let (history, number) = store_of(id, dirs)?;
    let found = history.find(number).map_err(unreadable)?;
    found.ok_or_else(|| unknown(id))
}

pub fn session(id: &str, dirs: &Dirs) -> Result<History, String> {
    let history = History::of(&dirs.state, session_id(id)?);
    if !history.folder.is_dir() {
        let why = "it never ran here, or has been evicted; `grantfs log` has the ids";
        return Err(format!("there is no session {id}: {why}"));
    }
    Ok(history)
}

/// The latest change that `wanted` accepts, of any session.
pub fn latest_change(
    dirs: &Dirs,
    wanted: impl Fn(&RecordedChange) -> bool,
) -> Result<Option<RecordedChange>, String> {
    let mut latest: Option<RecordedChange> = None;
    for (written, history) in History::all(&dirs.state) {
        // File times are coarser than the times in the records.
        let written = crate::util::timestamp(written + Duration::from_millis(50));
        let best = latest.as_ref().map_or("", |change| &change.begin.time);
        if *written < *best {
            break;
        }
        let change = history.latest(1, &wanted).map_err(unreadable)?.pop();
        latest = change
            .filter(|change| *change.begin.time > *best)
            .or(latest);
    }
    Ok(latest)
}

/// The session with this id, or else the latest that changed something in `tops`.
pub fn session_or_latest(
    id: Option<&str>,
    tops: &[AbsPath],
    dirs: &Dirs,
) -> Result<History, String> {
    if let Some(id) = id {
        return session(id, dirs);
    }
    let is_wanted = |change: &RecordedChange| !change.begin.takes_back() && touches(change, tops);
    let change = latest_change(dirs, is_wanted)?.ok_or_else(|| {
        let advice = "`grantfs log --changes` has the sessions, for --session";
        format!("the undo store has no change in {}; {advice}", tops[0])
    })?;
    Ok(change.history)
}

/// Whether the store lacks some of the session's changes after the one numbered `after`.
fn has_lost_changes(history: &History, after: u64, dirs: &Dirs) -> Result<bool, String> {
    // The log first: in a live session, it is the store that is ahead.
    let mut log = LogReader::new(&dirs.state, &history.session);
    let mut line = Vec::new();
    let mut last_logged = 0;
    while log.next_line(&mut line).unwrap_or(false) {
        let intent = Record::parse(&line).ok().filter(|it| it.event == "intent");
        let number = intent.and_then(|intent| Some(parse_change_id(intent.id?)?.1));
        last_logged = last_logged.max(number.unwrap_or(0));
    }
    let lacks_start = history.is_partial() && history.find(after).map_err(unreadable)?.is_none();
    Ok(
        lacks_start
            || history.has_gap()
            || history.last_number().map_err(unreadable)? < last_logged,
    )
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

/// All that is left of a session after its change numbered `after`, latest first, and whether that
/// is complete. If it is not, the user has been told.
pub fn in_effect(
    history: &History,
    after: u64,
    dirs: &Dirs,
) -> Result<(Vec<RecordedChange>, bool), String> {
    let is_complete = !has_lost_changes(history, after, dirs)?;
    if !is_complete {
        tracing::warn!(
            "some changes of session {} have been evicted from the undo store, or lost, and are \
             left out",
            history.session
        );
    }
    let changes = timeline::for_session(history, after).map_err(unreadable)?;
    check_scope(&[history.session.clone()].into(), &changes, dirs)?;
    Ok((changes, is_complete))
}
