//! `run_command`, `read_command` and `stop_command`.

use std::collections::BTreeSet;
use std::time::Duration;

use super::args::{Count, Flag, arguments};
use super::page::{budget, short_path};
use crate::coordinator::ops::{self, Invocation, Ran};
use crate::coordinator::{Code, Request, Result};
use crate::policy::AbsPath;
use crate::util::escape::{Escaped, clipped};
use crate::util::tally::Tally;
use crate::wire::Kind;
use crate::wire::supervisor::{ChangedPath, Output};

const DEFAULT_SECONDS: u64 = 120;
/// Only the latest changes are named.
const MAX_IDS: usize = 5;
const MAX_LINES: usize = 100;

arguments!(Run {
    command: String = "For bash -c",
    cwd: Option<String> = "By default the first folder",
    timeout: Count = "Seconds; 120 by default",
    background: Flag = "Return an id at once, and run without a timeout, as for a dev server",
});

arguments!(Read {
    id: String = "From run_command",
    wait: Count = "Seconds to wait for it to end; 0 by default",
});

arguments!(Stop {
    id: String = "From run_command"
});

/// For a reply's text.
fn room(request: &Request) -> usize {
    budget(request) - 256
}

pub async fn run(request: &Request, args: Run) -> Result<super::Output> {
    let is_background = args.background.0;
    if args.command.trim().is_empty() || args.timeout.0 == Some(0) && !is_background {
        return Err(Code::InvalidParams.because("give a command, and a timeout of at least 1"));
    }
    let cwd = args.cwd.as_deref().filter(|cwd| !cwd.is_empty());
    let timeout = Duration::from_secs(args.timeout.0.unwrap_or(DEFAULT_SECONDS));
    let invocation = Invocation {
        command: &args.command,
        cwd: cwd.unwrap_or("."),
        timeout: (!is_background).then_some(timeout),
        kept_bytes: room(request) / 2,
    };
    let ran = ops::run_command(request, &invocation).await?;
    let id = ran.id.clone();
    let mut text = reply(ran, room(request))?;
    if is_background {
        text += "\nread_command gives its output, and stop_command ends it.";
    }
    if is_background && args.timeout.0.is_some() {
        text += " The timeout does not apply.";
    }
    Ok(super::Output::Text { text, id })
}

pub async fn read(request: &Request, args: Read) -> Result<String> {
    let wait = Duration::from_secs(args.wait.0.unwrap_or(0));
    let ran = ops::read_command(request, &args.id, wait).await?;
    reply(ran, room(request))
}

pub async fn stop(request: &Request, args: Stop) -> Result<String> {
    let ran = ops::stop_command(request, &args.id).await?;
    reply(ran, room(request))
}

/// A failure says all the rest too, since what the command has done stays.
fn reply(ran: Ran, room: usize) -> Result<String> {
    let heading = match (&ran.failure, &ran.ending) {
        (Some(error), _) => error.message.clone(),
        (None, Some(ending)) => ending.to_string(),
        (None, None) => format!("Running, with id {}", ran.id.as_deref().unwrap_or_default()),
    };
    let share = room / 10;
    let mut notes = changes(&ran, share);
    let refusals = listed(&ran.output.advice, 0, share);
    if !refusals.is_empty() {
        notes += &format!("[The sandbox refused this:{refusals}]\n");
    }
    let room = room.saturating_sub(heading.len() + notes.len());
    let text = format!("{heading}\n{}{notes}", shown(&ran.output, room));
    let text = text.trim_end().to_owned();
    let Some(mut error) = ran.failure else {
        return Ok(text);
    };
    error.message = text;
    Err(error)
}

/// With the letter that `git status` would give it.
fn change_line(changed: &ChangedPath, top: &AbsPath) -> String {
    let mut path = short_path(top, &changed.path);
    if (changed.after.or(changed.before)).is_some_and(|meta| meta.kind == Kind::Folder) {
        path.push('/');
    }
    match (&changed.moved_from, changed.before, changed.after) {
        (Some(from), ..) => format!("R {} -> {path}", short_path(top, from)),
        (_, None, _) => format!("A {path}"),
        (_, _, None) => format!("D {path}"),
        _ => format!("M {path}"),
    }
}

fn changes(ran: &Ran, room: usize) -> String {
    let Ran { top, changed, .. } = ran;
    let mut lines = Vec::new();
    let mut seen = BTreeSet::new();
    for each in &changed.paths {
        let is_summed_up = each.moved_from.is_none()
            && (changed.ignored.iter()).any(|folder| folder.path == each.path);
        let line = change_line(each, top);
        if !is_summed_up && seen.insert(line.clone()) {
            lines.push(line);
        }
    }
    let mut folders = Vec::new();
    for folder in &changed.ignored {
        let tally = Tally {
            added: folder.added,
            changed: folder.modified,
            moved: 0,
            deleted: folder.deleted,
        };
        folders.push(format!("{}/: {tally}", short_path(top, &folder.path)));
    }
    let mut git = Vec::new();
    for (work_tree, words) in &changed.git {
        git.push(match work_tree == top {
            true => format!("git: {words}"),
            false => format!("git in {}: {words}", short_path(top, work_tree)),
        });
    }
    let list = listed(&lines, changed.omitted, room)
        + &listed(&folders, 0, room / 2)
        + &listed(&git, 0, room);
    let (earlier, latest) = changed
        .ids
        .split_at(changed.ids.len().saturating_sub(MAX_IDS));
    let ids = match (earlier, latest) {
        (_, []) if list.is_empty() => return list,
        (_, []) => String::new(),
        (_, [only]) => format!(", as change {only}"),
        ([], _) => format!(", as changes {}", latest.join(", ")),
        _ => format!(", as changes {} and earlier ones", latest.join(", ")),
    };
    let colon = if list.is_empty() { "" } else { ":" };
    format!("[Changed in {top}{ids}{colon}{list}]\n")
}

/// As many as fit, each after a line end.
fn listed(lines: &[String], mut omitted: u64, room: usize) -> String {
    let mut text = String::new();
    for (index, line) in lines.iter().enumerate() {
        if index == MAX_LINES || index > 0 && text.len() + line.len() > room {
            omitted += (lines.len() - index) as u64;
            break;
        }
        text += &format!("\n  {}", clipped(&Escaped(line).to_string(), room));
    }
    if omitted > 0 {
        text += &format!("\n  and {omitted} more");
    }
    text
}

/// In about `room` bytes. The end says most, so it gets two thirds.
fn shown(output: &Output, room: usize) -> String {
    let mut text = output.start.clone();
    let gap = (output.omitted_bytes > 0).then_some(text.len());
    text += &output.end;
    if gap.is_some() || text.len() > room {
        let room = room.saturating_sub(128);
        let start = (room / 3).min(gap.unwrap_or(usize::MAX));
        let end = text
            .len()
            .saturating_sub(room * 2 / 3)
            .max(gap.unwrap_or(start));
        let cut = text.floor_char_boundary(start)..text.ceil_char_boundary(end);
        let omitted = output.omitted_bytes + cut.len() as u64;
        let note =
            format!("\n[{omitted} bytes are left out here; filter the output to see them]\n");
        text.replace_range(cut, &note);
    }
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text
}
