//! `replace_in_files`.

use super::args::{Flag, List, arguments};
use super::browse::{EXCLUDES, IGNORED, filter, no_matches};
use super::change::{DRY_RUN, counted};
use super::hints::advise;
use super::page::{self, budget};
use super::skipped::Skipped;
use crate::coordinator::ops::{Preview, Replaced, Written};
use crate::coordinator::{Request, Result, ops};
use crate::policy::AbsPath;
use crate::util::escape::clipped;
use crate::wire::Replacement;

const MAX_LISTED_FILES: usize = 20;
const MAX_NAME_BYTES: usize = 200;
/// For the line that says how many files are not listed.
const CUT_NOTE_BYTES: usize = 80;

arguments!(Replace {
    path: String = "",
    pattern: String = "A regex, as in search_content",
    replacement: String = "$1 is a group, $$ a dollar sign",
    literal: Flag = "Both are plain text",
    whole_word: Flag = "",
    ignore_case: Flag = "",
    multiline: Flag = "Let \\n match",
    glob: Option<String> = "",
    exclude_patterns: Option<List<String>> = EXCLUDES,
    include_ignored: Flag = IGNORED,
    encoding: Option<String> = "",
    dry_run: Flag = DRY_RUN,
});

pub async fn replace(request: &Request, args: Replace) -> Result<String> {
    let replacement = Replacement {
        pattern: args.pattern,
        text: args.replacement,
        literal: args.literal.0,
        whole_word: args.whole_word.0,
        ignore_case: args.ignore_case.0,
        multiline: args.multiline.0,
        encoding: args.encoding,
    };
    let glob = args.glob.filter(|glob| !glob.is_empty());
    let if_empty = no_matches(glob.as_deref());
    let filter = filter(
        request,
        &args.path,
        glob,
        args.exclude_patterns,
        args.include_ignored,
    );
    let dry_run = args.dry_run.0;
    let preview = Preview {
        // The other half is for the files' names and the notes.
        diff_bytes: if dry_run { budget(request) / 2 } else { 0 },
        dry_run,
        is_counted_later: dry_run,
    };
    let outcome = ops::replace(request, &args.path, &replacement, filter, preview).await;
    let replaced = advise(request, outcome, None).await?;

    let notes = notes(&replaced, budget(request));
    if replaced.applied.written.is_empty() {
        return Ok(if_empty + &notes);
    }
    let room = budget(request).saturating_sub(notes.len() + CUT_NOTE_BYTES);
    Ok(summary(request, &replaced, dry_run, room)? + &notes)
}

/// Relative to where the search started, unless that is the file itself.
fn short_path(top: &AbsPath, path: &AbsPath) -> String {
    clipped(&page::short_path(top, path), MAX_NAME_BYTES)
}

/// The totals, and then for as many files as fit a count, or in a dry run a diff.
fn summary(request: &Request, replaced: &Replaced, dry_run: bool, room: usize) -> Result<String> {
    let written = replaced.applied.written.iter();
    let changed: Vec<&Written> = written.filter(|file| !file.is_unchanged).collect();
    if changed.is_empty() {
        return Ok("Nothing to change: the replacement leaves every file as it is".into());
    }
    let counts = changed.iter().map(|file| file.replacements);
    let total = counted(counts.fold(0, u64::saturating_add), "replacement");
    let files = counted(changed.len() as u64, "file");
    let mut text = match &replaced.applied.change_id {
        Some(id) => format!("Made {total} in {files}, as change {id}"),
        None => format!("Would make {total} in {files}"),
    };
    for (index, file) in changed.iter().enumerate() {
        let path = short_path(&replaced.top, &file.path);
        let entry = if dry_run {
            let diff = file.diff.strip_suffix('\n').unwrap_or(&file.diff);
            format!("\n--- {path}\n{diff}")
        } else {
            format!("\n{path}:{}", file.replacements)
        };
        if text.len() + entry.len() > room || !dry_run && index == MAX_LISTED_FILES {
            let files = counted((changed.len() - index) as u64, "more file");
            text += &format!("\n[{files} not shown]");
            break;
        }
        ops::count_diffs(request, [*file])?;
        text += &entry;
    }
    Ok(text)
}

/// Such as `2 matching files (a, b)`, with the names that fit in `room`.
fn listed(top: &AbsPath, paths: &[AbsPath], room: usize) -> String {
    let mut names = Vec::new();
    let mut bytes = 0;
    for path in paths {
        let name = short_path(top, path);
        bytes += name.len() + 2;
        if names.len() == MAX_LISTED_FILES || bytes > room {
            names.push("…".into());
            break;
        }
        names.push(name);
    }
    let files = counted(paths.len() as u64, "matching file");
    format!("{files} ({})", names.join(", "))
}

/// What was left alone, each on a line of its own.
fn notes(replaced: &Replaced, budget: usize) -> String {
    let mut notes = Vec::new();
    if !replaced.read_only.is_empty() {
        notes.push(format!(
            "Not changed, because the policy makes them read-only: {}; tell the user",
            listed(&replaced.top, &replaced.read_only, budget / 8)
        ));
    }
    let written = replaced.applied.written.iter();
    let missed = written.filter(|file| file.replacements == 0);
    let missed: Vec<_> = missed.map(|file| file.path.clone()).collect();
    if !missed.is_empty() {
        notes.push(format!(
            "Nothing to replace in {}; here every line ends in \\n, never \\r\\n, and \\A and \\z are \
             the file's ends",
            listed(&replaced.top, &missed, budget / 8)
        ));
    }
    notes.extend(Skipped::by_change(&replaced.gaps, budget).into_notes(true));
    notes.iter().map(|note| format!("\n[{note}]")).collect()
}
