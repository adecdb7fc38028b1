//! Tools that change files.

use super::args::{Flag, List, Switch, arguments};
use super::hints::{advise, with_lookalike};
use super::page::{PageText, budget};
use crate::coordinator::grants::LockOptions;
use crate::coordinator::ops::{Applied, Preview, WriteOptions, Written};
use crate::coordinator::{Cause, Code, Request, Result, ops};
use crate::util::escape::{Escaped, clipped};
use crate::wire::{Content, Edit, Existing, Place, Version};

pub const DRY_RUN: &str = "Only show the diff";
const IF_VERSION: &str = "Fail unless the file still has this version, from get_file_info";
const QUIET: &str = "Reply with counts, not the diff";
pub const ENCODING: &str = "Overrides the guess, as in shift_jis";
const NEW_PATH: &str = "The new path itself, in a folder that exists";
const RECURSIVE: &str = "Needed for a folder with entries";

fn version(text: Option<String>) -> Option<Version> {
    text.filter(|text| !text.is_empty())
        .and_then(|text| text.parse().ok())
}

/// The diffs, if they are shown, get the room that is left once each file's header has its share.
fn preview(request: &Request, paths: &[&str], is_shown: bool, dry_run: Flag) -> Preview {
    let entries = request.session.policy.entries.iter();
    let lengths = entries.map(|entry| entry.path.bytes().len());
    let base = lengths.max().unwrap_or(0);
    let headers: usize = paths.iter().map(|path| 3 * (path.len() + base) + 140).sum();
    let room = budget(request).saturating_sub(headers).max(256);
    Preview {
        diff_bytes: if is_shown { room } else { 0 },
        dry_run: dry_run.0,
        is_counted_later: false,
    }
}

/// The writes, each diff that was cut saying where the whole of it can be seen.
fn with_show_command(mut applied: Applied) -> Vec<Written> {
    for Written { diff, .. } in &mut applied.written {
        let last_line = diff.lines().next_back().unwrap_or_default();
        if last_line.starts_with("\\ Cut: ")
            && let Some(id) = &applied.change_id
        {
            diff.insert_str(diff.len() - 1, &format!("; `grantfs show {id}` has them"));
        }
    }
    applied.written
}

/// In the official server's form.
fn markdown_diff(changed: &Written, max_bytes: usize) -> String {
    let block = code_block(changed, max_bytes);
    if block.len() <= max_bytes {
        return block;
    }
    // A very long path, or a very long run of backticks, leaves no room for the usual form.
    let hunks = clipped(&changed.diff, max_bytes - 100);
    format!("{hunks}\n[Cut: the diff's header is left out]")
}

fn code_block(changed: &Written, max_bytes: usize) -> String {
    let path = &changed.path;
    let hunks = clipped(&changed.diff, max_bytes);
    let diff = format!(
        "Index: {path}\n{}\n--- {path}\toriginal\n+++ {path}\tmodified\n{hunks}",
        "=".repeat(67)
    );
    let longest_run = diff.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let ticks = "`".repeat(longest_run.max(2) + 1);
    format!("{ticks}diff\n{diff}{ticks}\n\n")
}

arguments!(WriteFile {
    path: String = "",
    content: String = "",
    append: Flag = "Add to the end instead of replacing",
    encoding: Option<String> = "Such as utf-16le. By default UTF-8, and the file's own for append",
    executable: Switch = "Set or clear the execute bits. Omit to keep them",
    dry_run: Flag = DRY_RUN,
    if_version: Option<String> = IF_VERSION,
});

pub async fn write(request: &Request, args: WriteFile) -> Result<String> {
    let options = WriteOptions {
        executable: args.executable.0,
        if_version: version(args.if_version),
        preview: preview(request, &[&args.path], args.dry_run.0, args.dry_run),
        ..creating(args.append.0)
    };
    let content = like_file(args.content, args.encoding);
    let applied = ops::write(request, &args.path, content, options).await?;
    if args.dry_run.0 {
        return Ok(markdown_diff(&applied.written[0], budget(request)));
    }
    Ok(success("wrote to", &[&args.path]) + &conversion_note(&applied.written[0]))
}

arguments!(AppendFile { path: String = "", content: String = "", encoding: Option<String> = "" });

pub async fn append(request: &Request, args: AppendFile) -> Result<String> {
    let content = like_file(args.content, args.encoding);
    ops::write(request, &args.path, content, creating(true)).await?;
    Ok(success("appended to", &[&args.path]))
}

/// For a write that makes the file and its folders, if they are missing.
fn creating(appends: bool) -> WriteOptions {
    WriteOptions {
        place: if appends { Place::End } else { Place::Whole },
        make_parents: true,
        ..WriteOptions::new(Existing::Allowed)
    }
}

fn like_file(text: String, label: Option<String>) -> Content {
    Content::LikeFile { text, label }
}

/// In the official server's words, about one path, or a source and its destination.
fn success(verb: &str, paths: &[&str]) -> String {
    let paths = Vec::from_iter(paths.iter().map(|path| Escaped(path).to_string()));
    format!("Successfully {verb} {}", paths.join(" to "))
}

fn conversion_note(written: &Written) -> String {
    let Some((old, new)) = &written.conversion else {
        return String::new();
    };
    let old = Escaped(clipped(old, 20));
    let new = Escaped(clipped(new, 20));
    format!(
        "\n[The file is {new} now, and seemed to be {old}. To keep its encoding, write it again \
         and name that with encoding]"
    )
}

/// Such as `1 file` and `2 files`.
pub fn counted(count: u64, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// What a quiet edit says in place of its diffs.
fn counts(request: &Request, changes: &[Written], dry_run: bool) -> String {
    let mut lines = PageText::new(request);
    let verb = if dry_run { "Would edit" } else { "Edited" };
    let mut push = |changed: &&Written| {
        let path = &changed.path;
        if changed.is_unchanged {
            return lines.push(format_args!("Unchanged {path}"));
        }
        let count = counted(changed.replacements, "replacement");
        lines.push(format_args!("{verb} {path}: {count}"))
    };
    let left = changes.len() - changes.iter().take_while(&mut push).count();
    if left > 0 {
        lines.text += &format!("\n[Cut: the counts of {left} more files are not shown]");
    }
    lines.text
}

arguments!(OneEdit {
    old_text: String = "Must match exactly one place, unless replaceAll",
    new_text: String = "",
    replace_all: Flag = "",
});

fn edits(list: List<OneEdit>, label: Option<String>) -> Result<Content> {
    if list.0.is_empty() {
        return Err(Code::InvalidParams.because("edits must list at least one {oldText, newText}"));
    }
    let edit = |edit: OneEdit| Edit {
        old: edit.old_text,
        new: edit.new_text,
        all: edit.replace_all.0,
    };
    let edits = list.0.into_iter().map(edit).collect();
    Ok(Content::Edits { edits, label })
}

arguments!(EditFile {
    path: String = "",
    edits: List<OneEdit> = "",
    quiet: Flag = QUIET,
    encoding: Option<String> = ENCODING,
    dry_run: Flag = DRY_RUN,
    if_version: Option<String> = IF_VERSION,
});

pub async fn edit(request: &Request, args: EditFile) -> Result<String> {
    let options = WriteOptions {
        if_version: version(args.if_version),
        preview: preview(request, &[&args.path], !args.quiet.0, args.dry_run),
        ..WriteOptions::new(Existing::Required)
    };
    let content = edits(args.edits, args.encoding)?;
    let outcome = ops::write(request, &args.path, content, options).await;
    let applied = advise(request, outcome, Some("To make a new file, use write_file")).await?;
    if args.quiet.0 {
        return Ok(counts(request, &applied.written, args.dry_run.0));
    }
    let changes = with_show_command(applied);
    Ok(markdown_diff(&changes[0], budget(request)))
}

arguments!(FileEdits {
    path: String = "",
    edits: List<OneEdit> = "",
    encoding: Option<String> = "",
});
arguments!(EditFiles {
    files: List<FileEdits> = "",
    quiet: Flag = QUIET,
    encoding: Option<String> = ENCODING,
    dry_run: Flag = DRY_RUN,
});

pub async fn edit_many(request: &Request, args: EditFiles) -> Result<String> {
    let paths: Vec<_> = args.files.0.iter().map(|file| &*file.path).collect();
    let mut preview = preview(request, &paths, !args.quiet.0, args.dry_run);
    preview.is_counted_later = args.dry_run.0;
    let mut files = Vec::new();
    for file in args.files.0 {
        let label = file.encoding.or_else(|| args.encoding.clone());
        files.push((file.path, edits(file.edits, label)?));
    }
    let outcome = ops::edit_files(request, files, preview).await;
    let changes = with_show_command(advise(request, outcome, None).await?);
    if args.quiet.0 {
        return Ok(counts(request, &changes, args.dry_run.0));
    }
    let mut text = String::new();
    for (index, changed) in changes.iter().enumerate() {
        let diff = markdown_diff(changed, budget(request) - 100);
        if index > 0 && text.len() + diff.len() + 100 > budget(request) {
            let left = changes.len() - index;
            text += &format!("[Cut: the diffs of {left} more files are not shown]");
            break;
        }
        if preview.is_counted_later {
            ops::count_diffs(request, [changed])?;
        }
        text += &diff;
    }
    Ok(text)
}

arguments!(MakeFolder { path: String = "" });

pub async fn make_folder(request: &Request, args: MakeFolder) -> Result<String> {
    ops::make_folder(request, &args.path, true, LockOptions::default()).await?;
    Ok(success("created directory", &[&args.path]))
}

arguments!(Move {
    source: String = "",
    destination: String = NEW_PATH
});

pub async fn rename(request: &Request, args: Move) -> Result<String> {
    let rename = async |source: &str| {
        let lock = LockOptions::default();
        ops::rename(request, source, &args.destination, false, lock).await
    };
    with_lookalike(request, &args.source, rename).await?;
    Ok(success("moved", &[&args.source, &args.destination]))
}

arguments!(Copy {
    source: String = "",
    destination: String = NEW_PATH,
    recursive: Flag = "Needed for a folder"
});

pub async fn copy(request: &Request, args: Copy) -> Result<String> {
    copy_to(request, &args.source, &args.destination, args.recursive.0).await
}

arguments!(CopyFile {
    source: String = "",
    destination: String = ""
});

pub async fn copy_one(request: &Request, args: CopyFile) -> Result<String> {
    match copy_to(request, &args.source, &args.destination, false).await {
        // This tool has no such argument.
        Err(error) if matches!(error.cause, Cause::NeedsRecursive) => {
            Err(error.adding("Use copy_path for that"))
        }
        outcome => outcome,
    }
}

async fn copy_to(request: &Request, from: &str, to: &str, recursive: bool) -> Result<String> {
    let copy = async |from: &str| ops::copy(request, from, to, recursive).await;
    with_lookalike(request, from, copy).await?;
    Ok(success("copied", &[from, to]))
}

arguments!(Delete {
    path: String = "",
    recursive: Flag = RECURSIVE
});

pub async fn delete(request: &Request, args: Delete) -> Result<String> {
    let lock = LockOptions::default();
    let outcome = ops::delete(request, &args.path, args.recursive.0, lock).await;
    advise(request, outcome, None).await?;
    Ok(success("deleted", &[&args.path]))
}
