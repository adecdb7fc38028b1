//! `grantfs diff`: a session's net effect, as a patch or a summary.

use std::io;
use std::path::PathBuf;

use similar::ChangeTag;

use super::Stop;
use super::effect::{self, Comparison, Pair, Sorter, patch, relative};
use super::git_apply::GitApply;
use super::pager::Pager;
use super::undo::project::working_folder;
use super::undo::select::Selection;
use crate::config::Dirs;
use crate::policy::AbsPath;
use crate::undo::{Body, Differences, Purpose};
use crate::util::escape::Escaped;
use crate::util::phrases::counted;

const EXAMPLES: &str = "Examples:
  grantfs diff --stat
  grantfs diff --since 1h
  grantfs diff --since 3fa85f6457-c12 src
  grantfs diff | git apply --reverse";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only these paths, and what is beneath them. An ignored folder is summed up in a line, unless
    /// it is named [default: the working directory]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    /// A line for each file, in place of the patch
    #[arg(long)]
    stat: bool,
}

/// Takes out what cannot be compared, and returns a sentence about each.
pub fn take_unknown(differences: &mut Differences) -> Vec<String> {
    let mut notes = Vec::new();
    differences.retain(|path, each| match (&each.before.body, &each.now.body) {
        (Body::Unknown(why), _) | (_, Body::Unknown(why)) => {
            notes.push(format!("{path} {why}, so it is left out"));
            false
        }
        _ => true,
    });
    notes
}

pub fn run(args: &Args) -> Result<(), Stop> {
    let dirs = Dirs::find()?;
    let folder = working_folder()?;
    let mut chosen = args.selection.choose(&args.paths, &dirs, &mut |_| Ok(()))?;
    let sorter = Sorter::new(&chosen.changes);
    let (mut differences, summary) = effect::shown(
        &std::mem::take(&mut chosen.changes),
        Purpose::Show,
        &chosen.tops,
    );
    differences.retain(|_, each| !each.is_same);
    differences.retain(|path, _| !args.paths.is_empty() || chosen.includes(path));
    let tops = match args.paths.is_empty() {
        true => std::slice::from_ref(&folder),
        false => &chosen.tops,
    };

    let mut notes = Vec::from_iter(args.selection.other_sessions(&chosen, tops, &dirs));
    let count = differences.len();
    differences.retain(|path, _| tops.iter().any(|top| top.covers(path)));
    if args.paths.is_empty() && differences.len() < count {
        let outside = count - differences.len();
        notes.push(format!(
            "{outside} more paths differ outside {folder}; name them, or / for all"
        ));
    }
    let mut missing = take_unknown(&mut differences);
    let overview = sorter.sort(&differences, tops);
    let mut out = Pager::start();
    let mut git = GitApply::new(&folder, &dirs);
    let is_for_git = !args.stat && !out.is_terminal;
    let mut totals = Totals::default();
    for &pair in &overview.listed.files {
        let path = &pair.new.path;
        if pair.has_changed_since() {
            notes.push(format!(
                "{path} has been changed by something else too, and is shown as it is now"
            ));
        }
        if is_for_git {
            git.check(&pair.old.path, pair.before());
            git.check(path, pair.now());
        }
        let written = match args.stat {
            true => totals.add(pair, &folder, &mut out),
            false => patch::write(pair, &folder, git.hash, &mut out),
        };
        if let Err(error) = written {
            missing.push(format!("{path} is left out: {error}"));
        }
        if !out.is_open() {
            break;
        }
    }
    notes.extend(git.warnings());
    for each in &overview.listed.empty_folders {
        let (path, is_new) = (&each.path, each.now.is_folder());
        let state = if is_new { "new" } else { "deleted" };
        if args.stat {
            let name = Escaped(relative(path, &folder));
            out.print(&format!(" {:15} {name}/ ({state})", ""));
        } else {
            notes.push(format!(
                "a patch cannot hold the {state} empty folder {path}"
            ));
        }
    }
    if args.stat && (totals.files > 0 || !overview.listed.empty_folders.is_empty()) {
        out.print(&totals.to_string());
    }
    for line in overview.ignored_lines(&folder) {
        if is_for_git {
            notes.push(format!(
                "{line}, not in the patch; name the folder to have them"
            ));
        } else {
            out.print(&format!(" {line}"));
        }
    }
    let named = if args.paths.is_empty() { &[] } else { tops };
    let git_lines = effect::git::lines(&summary, &folder, named);
    if !is_for_git {
        for line in &git_lines {
            out.print(&format!(" {line}"));
        }
    }
    if out.is_terminal && differences.is_empty() && git_lines.is_empty() {
        out.print(&format!("{} has left no difference here.", chosen.who()));
    }
    out.finish()?;
    if is_for_git {
        for line in &git_lines {
            tracing::info!("{line}");
        }
    }
    for note in notes.iter().chain(&missing) {
        tracing::warn!("{note}");
    }
    if chosen.is_incomplete || !missing.is_empty() {
        return Err(Stop::Failed("the diff is incomplete".into()));
    }
    Ok(())
}

#[derive(Default)]
struct Totals {
    files: usize,
    added: usize,
    removed: usize,
}

impl Totals {
    /// Prints the file's line.
    fn add(&mut self, pair: Pair, folder: &AbsPath, out: &mut Pager) -> io::Result<()> {
        let mut counts = "binary".to_owned();
        if let Some(texts) = Comparison::texts(pair.sides())? {
            let comparison = Comparison::of(&texts);
            let added = comparison.count(ChangeTag::Insert);
            let removed = comparison.count(ChangeTag::Delete);
            counts = format!("{:>7} {:>7}", format!("+{added}"), format!("-{removed}"));
            self.added += added;
            self.removed += removed;
        }
        self.files += 1;
        let name = |path| Escaped(relative(path, folder));
        let mut remarks = Vec::from_iter(
            pair.is_move()
                .then(|| format!("moved from {}", name(&pair.old.path))),
        );
        match patch::git_modes(pair.sides()) {
            [None, _] => remarks.push("new".into()),
            [_, None] => remarks.push("deleted".into()),
            [Some(old), Some(new)] if old != new => {
                remarks.push(format!("mode {old:o} to {new:o}"))
            }
            _ => {}
        }
        let mut line = format!(" {counts:>15} {}", name(&pair.new.path));
        if !remarks.is_empty() {
            line += &format!(" ({})", remarks.join(", "));
        }
        out.print(&line);
        Ok(())
    }
}

impl std::fmt::Display for Totals {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let files = counted(self.files, "file");
        let added = counted(self.added, "insertion");
        let removed = counted(self.removed, "deletion");
        write!(f, " {files} changed, {added}(+), {removed}(-)")
    }
}
