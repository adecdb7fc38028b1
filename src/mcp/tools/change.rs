//! Tools that change files.

use super::args::{Flag, List, Switch, arguments};
use super::hints::{advise, with_lookalike};
use super::page::{Lines, budget};
use crate::coordinator::grants::LockOptions;
use crate::coordinator::ops::{Applied, Preview, WriteOptions, Written};
use crate::coordinator::{Code, Request, Result, ops};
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

/// Room for the hunks, once each file's header has its share.
fn diff_bytes(request: &Request, paths: &[&str]) -> usize {
    let entries = request.session.policy.entries.iter();
    let lengths = entries.map(|entry| entry.path.bytes().len());
    let base = lengths.max().unwrap_or(0);
    let headers: usize = paths.iter().map(|path| 3 * (path.len() + base) + 140).sum();
    budget(request).saturating_sub(headers).max(256)
}

/// The writes, each diff that was cut saying where the whole of it can be seen.
fn with_show_command(applied: Applied) -> Vec<Written> {
    let Applied {
        change_id,
        mut written,
        ..
    } = applied;
    for Written { diff, .. } in &mut written {
        let is_cut = diff
            .lines()
            .next_back()
            .is_some_and(|line| line.starts_with("\\ Cut: "));
        if let Some(id) = change_id.as_ref().filter(|_| is_cut) {
            diff.insert_str(diff.len() - 1, &format!("; `grantfs show {id}` has them"));
        }
    }
    written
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
    let place = if args.append.0 {
        Place::End
    } else {
        Place::Whole
    };
    let content = Content::LikeFile {
        text: args.content,
        label: args.encoding,
    };
    let dry_run = args.dry_run.0;
    let diff_bytes = if dry_run {
        diff_bytes(request, &[&args.path])
    } else {
        0
    };
    let options = WriteOptions {
        place,
        make_parents: true,
        executable: args.executable.0,
        if_version: version(args.if_version),
        preview: Preview {
            diff_bytes,
            dry_run,
            ..Preview::default()
        },
        ..WriteOptions::new(Existing::Allowed)
    };
    let applied = ops::write(request, &args.path, content, options).await?;
    if dry_run {
        return Ok(markdown_diff(&applied.written[0], budget(request)));
    }
    let note = conversion_note(&applied.written[0]);
    Ok(format!(
        "Successfully wrote to {}{note}",
        Escaped(args.path)
    ))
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
    let mut lines = Lines::new(request);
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
    let diff_bytes = if args.quiet.0 {
        0
    } else {
        diff_bytes(request, &[&args.path])
    };
    let options = WriteOptions {
        if_version: version(args.if_version),
        preview: Preview {
            diff_bytes,
            dry_run: args.dry_run.0,
            ..Preview::default()
        },
        ..WriteOptions::new(Existing::Required)
    };
    let content = edits(args.edits, args.encoding)?;
    let outcome = ops::write(request, &args.path, content, options).await;
    let applied = advise(request, outcome, Some("To make a new file, use write_file")).await?;
    if args.quiet.0 {
        return Ok(counts(request, &applied.written, args.dry_run.0));
    }
    Ok(markdown_diff(
        &with_show_command(applied)[0],
        budget(request),
    ))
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
    let preview = Preview {
        diff_bytes: if args.quiet.0 {
            0
        } else {
            diff_bytes(request, &paths)
        },
        dry_run: args.dry_run.0,
        is_counted_later: args.dry_run.0,
    };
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
    Ok(format!(
        "Successfully created directory {}",
        Escaped(args.path)
    ))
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
    Ok(format!(
        "Successfully moved {} to {}",
        Escaped(args.source),
        Escaped(args.destination)
    ))
}

arguments!(Copy {
    source: String = "",
    destination: String = NEW_PATH,
    recursive: Flag = "Needed for a folder"
});

pub async fn copy(request: &Request, args: Copy) -> Result<String> {
    let copy =
        async |source: &str| ops::copy(request, source, &args.destination, args.recursive.0).await;
    with_lookalike(request, &args.source, copy).await?;
    Ok(format!(
        "Successfully copied {} to {}",
        Escaped(args.source),
        Escaped(args.destination)
    ))
}

arguments!(Delete {
    path: String = "",
    recursive: Flag = RECURSIVE
});

pub async fn delete(request: &Request, args: Delete) -> Result<String> {
    let lock = LockOptions::default();
    let outcome = ops::delete(request, &args.path, args.recursive.0, lock).await;
    advise(request, outcome, None).await?;
    Ok(format!("Successfully deleted {}", Escaped(args.path)))
}
