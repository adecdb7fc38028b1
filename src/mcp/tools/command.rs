//! `run_command`.

use std::time::Duration;

use super::args::{Count, arguments};
use super::page::budget;
use crate::coordinator::ops::{self, Invocation, Landed, Ran};
use crate::coordinator::{Code, Request, Result};
use crate::util::escape::{Escaped, clipped, plain_text};
use crate::wire::command::{Ending, Output};

const DEFAULT_SECONDS: u64 = 120;

arguments!(Run {
    command: String = "For sh -c",
    cwd: Option<String> = "By default the first folder",
    timeout: Count = "Seconds; 120 by default",
});

pub async fn run(request: &Request, args: Run) -> Result<String> {
    if args.command.trim().is_empty() || args.timeout.0 == Some(0) {
        return Err(Code::InvalidParams.because("give a command, and a timeout of at least 1"));
    }
    let room = budget(request) - 256;
    let invocation = Invocation {
        command: &args.command,
        cwd: args
            .cwd
            .as_deref()
            .filter(|cwd| !cwd.is_empty())
            .unwrap_or("."),
        timeout: Duration::from_secs(args.timeout.0.unwrap_or(DEFAULT_SECONDS)),
        kept_bytes: room / 2,
    };
    let ran = ops::run_command(request, &invocation).await?;
    let outcome = ran.outcome();
    let share = room / 10;
    let mut notes = Vec::new();
    if let Ok(landed) = &ran.landed {
        notes.extend(changes(&ran, landed, share));
    }
    if outcome.ending != Ending::Exited(0) || shows_a_refusal(&outcome.output) {
        notes.extend(listed(
            "The sandbox refused this, which may be the cause",
            outcome.advice.iter().cloned(),
            share,
        ));
    }
    let heading = ran.landed.as_ref().map_or_else(
        |error| error.message.clone(),
        |_| outcome.ending.to_string(),
    );
    let notes = notes.concat();
    let output = shown(
        &outcome.output,
        room.saturating_sub(heading.len() + notes.len()),
    );
    let text = format!("{heading}\n{output}{notes}").trim_end().to_owned();
    match ran.landed {
        Ok(_) => Ok(text),
        Err(error) => Err(crate::coordinator::Error {
            message: text,
            ..error
        }),
    }
}

/// In `git stash | tail`, the exit code hides the failure.
fn shows_a_refusal(output: &Output) -> bool {
    let signs = [
        "Permission denied",
        "not permitted",
        "EACCES",
        "name resolution",
    ];
    let has = |sign: &&str| {
        let mut parts = [&output.start, &output.end].into_iter();
        parts.any(|part| memchr::memmem::find(part, sign.as_bytes()).is_some())
    };
    signs.iter().any(has)
}

fn changes(ran: &Ran, landed: &Landed, share: usize) -> Vec<String> {
    let relative =
        |path: &crate::policy::AbsPath| Escaped(path.relative_to(&ran.top).unwrap_or_default());
    let id = landed.change_id.as_deref().unwrap_or_default();
    let changed = landed
        .changed
        .iter()
        .map(|(mark, path)| format!("{mark} {}", relative(path)));
    let left_out = ran
        .outcome()
        .left_out
        .iter()
        .map(|(path, why)| format!("{}: {why}", Escaped(path)));
    let lists = [
        listed(
            &format!("Changed in {}, as change {id}", ran.top),
            changed,
            share,
        ),
        listed(
            "Refused, and so not changed",
            landed.refused.iter().cloned(),
            share,
        ),
        listed("Left out", left_out, share),
    ];
    lists.into_iter().flatten().collect()
}

/// `None` for no lines.
fn listed(heading: &str, mut lines: impl Iterator<Item = String>, room: usize) -> Option<String> {
    let mut text = String::new();
    while let Some(line) = lines.next() {
        if !text.is_empty() && text.len() + line.len() > room {
            text += &format!("  and {} more\n", 1 + lines.count());
            break;
        }
        text += &format!("  {}\n", clipped(&Escaped(line).to_string(), room));
    }
    (!text.is_empty()).then(|| format!("[{heading}:\n{}]\n", text.trim_end()))
}

/// In about `room` bytes. The end says most, so it gets two thirds.
fn shown(output: &Output, room: usize) -> String {
    let mut text = plain_text(&output.start);
    let gap = (output.omitted_bytes > 0).then_some(text.len());
    text += &plain_text(&output.end);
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
