//! `grantfs undo`: takes back changes, or what they did at some paths.

mod apply;
mod later;
mod progress;
pub(super) mod project;
pub(super) mod select;

use std::collections::BTreeSet;
use std::path::PathBuf;

pub(super) use self::apply::Undo;
use self::select::{Chosen, Selection};
use super::Stop;
use super::effect::rewind;
use super::output::print;
use crate::config::Dirs;
use crate::coordinator::ops::UndoOptions;
use crate::policy::AbsPath;
use crate::run::git;
use crate::undo::store::history::RecordedChange;
use crate::undo::{Choice, Difference, Differences, Purpose};

const MAX_NAMED: usize = 20;
const EXAMPLES: &str = "Examples:
  grantfs undo --since 1h --dry-run
  grantfs undo --session 3fa85f6457 --path src/main.rs
  grantfs undo 3fa85f6457-c2 3fa85f6457-c5 --merge";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A change's id, from `grantfs log --changes` [default: the latest in this project]
    #[arg(value_name = "CHANGE", conflicts_with_all = ["session", "since"])]
    changes: Vec<String>,
    #[command(flatten)]
    selection: Selection,
    /// Take back every later change of this change's session
    #[arg(long, value_name = "CHANGE", conflicts_with_all = ["changes", "session", "since"])]
    to: Option<String>,
    /// Take back only what the changes did at or beneath this path; can be repeated
    #[arg(long, value_name = "PATH")]
    path: Vec<PathBuf>,
    /// Keep later edits to a text file, unless they are to the same lines
    #[arg(long, conflicts_with = "force")]
    merge: bool,
    /// Only say what would be taken back
    #[arg(long)]
    dry_run: bool,
    /// Overwrite files that have changed since. They are saved first, so this can be undone too
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args) -> Result<(), Stop> {
    let dirs = Dirs::find()?;
    let mut undo = Undo::begin(&dirs)?;
    let pause = &mut |session: &str| undo.pause(session);
    let chosen = match &args.to {
        Some(id) => Selection::after(id).choose(&args.path, &dirs, pause)?,
        None if args.selection.is_given() => args.selection.choose(&args.path, &dirs, pause)?,
        None => select::named_or_latest(&args.changes, &args.path, args.force, &dirs, pause)?,
    };
    if chosen.changes.is_empty() {
        print(chosen.why_empty(&dirs));
        return Ok(());
    }
    project::check_in_place(&chosen.changes)?;
    // A time covers the later sessions too.
    let note = match args.selection.is_of_all_sessions() {
        true => None,
        false => later::note(&chosen, &dirs),
    };
    take_back(undo, &chosen, args).map_err(|stop| later::explain(stop, note))
}

fn take_back(undo: Undo, chosen: &Chosen, args: &Args) -> Result<(), Stop> {
    let (changes, tops) = (&chosen.changes, chosen.tops.clone());
    let options = UndoOptions {
        dry_run: args.dry_run,
        force: args.force,
        is_whole_session: chosen.is_whole_session,
    };
    if tops.is_empty() && !args.merge {
        return undo.take_back(changes, options);
    }
    let purpose = match args.merge {
        true => Purpose::Merge,
        false => Purpose::Undo,
    };
    let mut looked_at = tops.clone();
    if !tops.is_empty() {
        looked_at.extend(git::undo::files_of(changes).into_keys());
    }
    let mut differences = rewind(changes, purpose, &looked_at);
    let of_git = git::undo::take_out(changes, &mut differences);
    let is_whole = tops.is_empty();
    let choice = choose_paths(&differences, changes, tops, args)?;
    if is_whole && !of_git.is_empty() {
        differences.extend(of_git);
        return undo.take_back_merged(changes, differences, options);
    }
    if of_git.values().any(|each| !each.is_same) {
        tracing::info!("--path changes only the work tree; commits, branches and the index stay");
    }
    if let Some(first) = changes.last().filter(|_| choice.is_empty()) {
        print(format_args!(
            "Nothing to undo: the files there are as they were before {}.",
            first.id
        ));
        return Ok(());
    }
    undo.take_back_part(changes.clone(), &choice, options)
}

/// Everything at or beneath `tops`, or without any, everything.
fn choose_paths<'a>(
    differences: &'a Differences,
    changes: &[RecordedChange],
    mut tops: Vec<AbsPath>,
    args: &Args,
) -> Result<Choice<'a>, String> {
    for top in tops.chunks(1) {
        if !changes.iter().any(|change| select::touches(change, top)) {
            let which = match changes {
                [only] => &only.id,
                _ => "these changes",
            };
            return Err(format!(
                "nothing of {which} is left to undo at {}; name the changes or the --session \
                 that `grantfs log --changes --path` lists for it",
                top[0]
            ));
        }
    }
    tops.extend(tops.is_empty().then(AbsPath::root));
    let mut choice = Choice::new(differences);
    choice.take_back(tops);
    complete_moves(differences, &mut choice);
    let (chosen, others): (Vec<_>, Vec<_>) =
        (differences.values()).partition(|each| choice.is_taken_back(&each.path));
    if !args.force {
        check_unchanged(&chosen, args.merge)?;
        check_nothing_is_lost(&others, &choice)?;
    }
    let restores_any = chosen
        .iter()
        .any(|it| !it.is_same && it.before.lost.is_none());
    for each in chosen {
        let Some(why) = &each.before.lost else {
            continue;
        };
        let is_moved = each.before.destination().is_some_and(|to| *to != each.path);
        if is_moved || !restores_any {
            return Err(format!(
                "{} {why}, so it cannot be restored, and nothing was undone; without --path or \
                 --merge, --force takes back all that it can",
                each.path
            ));
        }
    }
    Ok(choice)
}

fn check_unchanged(chosen: &[&Difference], has_merged: bool) -> Result<(), String> {
    let changed = chosen
        .iter()
        .filter_map(|each| match each.changed_since.as_deref()? {
            "" => Some(format!("\n  {}", each.path)),
            why => Some(format!("\n  {} cannot be merged: {why}", each.path)),
        });
    let mut lines = Vec::from_iter(changed);
    if lines.len() > MAX_NAMED {
        let more = format!("\n  and {} more", lines.len() - MAX_NAMED);
        lines.splice(MAX_NAMED.., [more]);
    }
    let advice = match has_merged {
        true => "edit these by hand, leave them out with --path, or use --force to overwrite them",
        false => "add --merge to keep the later edits, or add --force to overwrite them",
    };
    if lines.is_empty() {
        return Ok(());
    }
    Err(format!(
        "files have changed since, so nothing was undone; {advice}:{}",
        lines.concat()
    ))
}

/// What was moved to a chosen path goes back to its old name, if that is free.
fn complete_moves(differences: &Differences, choice: &mut Choice) {
    let mut origins = BTreeSet::new();
    let is_gone = |each: &&Difference| each.now.is_absent() && !each.is_same;
    for origin in differences.values().filter(is_gone) {
        let from = &origin.path;
        let is_included = from.ancestors().any(|above| origins.contains(&above));
        if let Some(to) = origin.before.destination()
            && choice.is_taken_back(to)
            && !choice.is_taken_back(from)
            && !is_included
        {
            tracing::info!("{to} was moved there from {from}, which is included");
            origins.insert(from.clone());
        }
    }
    choice.take_back(origins);
}

/// Taking back only the arrival of a moved file would leave it nowhere.
fn check_nothing_is_lost(others: &[&Difference], choice: &Choice) -> Result<(), String> {
    for origin in others.iter().filter(|each| !each.is_same) {
        let from = &origin.path;
        if let Some(to) = origin.before.destination()
            && choice.is_taken_back(to)
            && !origin.before.is_folder()
        {
            return Err(format!(
                "{to} was moved there from {from}, where something else is now, so nothing was \
                 undone; add --path for that too to move it back, or add --force to remove it"
            ));
        }
    }
    Ok(())
}
