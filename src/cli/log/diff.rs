//! What a change did, from the undo store.

use std::io;
use std::path::Path;
use std::time::Duration;

use sha2::{Digest, Sha256};
use similar::TextDiff;

use super::words::local_time;
use crate::cli::Stop;
use crate::cli::pager::{Pager, shown};
use crate::run::git::summary::{is_by_command, is_own_file};
use crate::state::hex;
use crate::undo::store::format::{Effect, RecordedStep, Saved, State, parse_change_id};
use crate::undo::store::history::History;
use crate::util::escape::Escaped;

const MAX_COMPARED_BYTES: u64 = 1 << 20;

/// Takes an escaped line, and says whether it wants more.
pub type Sink<'a> = &'a mut dyn FnMut(&str) -> bool;

pub fn print(state: &Path, id: &str) -> Result<(), Stop> {
    // No pager is started for a change that is not there.
    let mut pager = None;
    let outcome = of_change(state, id, &mut |line| {
        pager.get_or_insert_with(Pager::start).print(line)
    });
    if let Some(pager) = pager {
        pager.finish()?;
    }
    Ok(outcome?)
}

/// A heading, then each step's diff or a description of it.
pub fn of_change(state: &Path, id: &str, sink: Sink) -> Result<(), String> {
    let unreadable = |error| format!("the undo store cannot be read: {error}");
    let unknown = || {
        let why = "it was never made, or has been evicted; `grantfs log --changes` has the ids";
        format!("the undo store has no change {}: {why}", Escaped(id))
    };
    let (session, number) = parse_change_id(id).ok_or_else(unknown)?;
    let history = History::of(state, session);
    let found = history.find(number).map_err(unreadable)?;
    let change = found.ok_or_else(unknown)?;
    for diff in change.steps.iter().filter_map(|step| step.diff.as_ref()) {
        verify(&history, diff).map_err(unreadable)?;
    }

    let time = local_time(&change.begin.time, "%F %T");
    let summary = Escaped(change.summary());
    sink(&format!("change {}  {time}  {summary}", change.id));
    if change.is_undone {
        sink("It has been undone.");
    }
    if change.is_unfinished {
        sink("It did not finish, so its last steps may not have been made.");
    }
    for step in &change.steps {
        if is_by_command(&change) && is_own_file(&step.path) {
            continue;
        }
        if !of_step(&history, step, sink).map_err(unreadable)? {
            break;
        }
    }
    Ok(())
}

fn verify(history: &History, diff: &Saved) -> io::Result<()> {
    let mut hash = Sha256::new();
    for piece in &diff.pieces {
        hash.update(history.piece(*piece)?);
    }
    if hex(&hash.finalize()) != diff.sha256 {
        return Err(io::Error::other("it holds a diff that is damaged"));
    }
    Ok(())
}

/// Holds one piece and one line at a time. False if `sink` has had enough.
fn of_step(history: &History, step: &RecordedStep, sink: Sink) -> io::Result<bool> {
    let Some(diff) = step.diff.as_ref().filter(|diff| diff.length() > 0) else {
        return Ok(match texts(history, step)? {
            Some(texts) => compare(step, &texts, sink),
            None => sink(&describe(step)),
        });
    };
    match &step.effect {
        Effect::Set { before, .. } if *before == State::Absent => sink("--- /dev/null"),
        _ => sink(&format!("--- {}", step.path)),
    };
    sink(&format!("+++ {}", step.path));

    let mut pass_on = |line: &[u8]| sink(&shown(line));
    let mut line = Vec::new();
    for piece in &diff.pieces {
        let bytes = history.piece(*piece)?;
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            line.extend_from_slice(part);
            let Some(whole) = line.strip_suffix(b"\n") else {
                continue;
            };
            if !pass_on(whole) {
                return Ok(false);
            }
            line.clear();
        }
    }
    Ok(line.is_empty() || pass_on(&line))
}

/// A command's step has no diff, but may have the file as it was and as it was left.
fn texts(history: &History, step: &RecordedStep) -> io::Result<Option<[String; 2]>> {
    let (Effect::Set { before, .. }, Some(new), Some(_)) = (&step.effect, &step.written, step.held)
    else {
        return Ok(None);
    };
    let State::Saved { content: old, .. } = before else {
        return Ok(None);
    };
    if old.length().max(new.length()) > MAX_COMPARED_BYTES || old.sha256 == new.sha256 {
        return Ok(None);
    }
    let text = |bytes| {
        String::from_utf8(bytes)
            .ok()
            .filter(|it| !it.contains('\0'))
    };
    let both = text(history.whole(old)?).zip(text(history.whole(new)?));
    Ok(both.map(Into::into))
}

fn compare(step: &RecordedStep, [old, new]: &[String; 2], sink: Sink) -> bool {
    let path = step.path.to_string();
    let diff = TextDiff::configure()
        .timeout(Duration::from_secs(1))
        .diff_lines(old, new);
    let patch = diff.unified_diff().header(&path, &path).to_string();
    let mut lines = patch.split_terminator('\n');
    lines.all(|line| sink(&shown(line)))
}

fn describe(RecordedStep { path, effect, .. }: &RecordedStep) -> String {
    match effect {
        Effect::Set { before, after } => match (before, after) {
            (State::Absent, _) => format!("created {path}: {}", noun(after)),
            (_, State::Absent) => format!("deleted {path}: {}", noun(before)),
            _ => format!("replaced {path}: {}, now {}", noun(before), noun(after)),
        },
        Effect::Patch {
            offset,
            old_size,
            new,
            new_size,
            ..
        } => {
            let length = new.length;
            format!("wrote {length} bytes at {offset} in {path}: {old_size} bytes, now {new_size}")
        }
        Effect::Move { to, .. } => format!("moved {path} to {to}"),
        Effect::FolderMode(change) => {
            let whose = change.others.map_or("the owner's", |_| "the");
            let (before, after) = change.others.unwrap_or_default();
            let (before, after) = (change.before | before, change.after | after);
            format!("changed {whose} permissions on {path}: {before:03o}, now {after:03o}")
        }
    }
}

fn noun(state: &State) -> String {
    match state {
        State::Absent => "nothing".into(),
        State::Folder { .. } => "a folder".into(),
        State::Link { target } => format!("a link to {}", Escaped(&target.0)),
        State::Saved { content, .. } => format!("a file of {} bytes", content.length()),
        State::File(file) => format!("a file of {} bytes", file.length),
        State::Unsaved => "something that was not saved".into(),
    }
}
