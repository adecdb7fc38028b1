//! Tools that change files.

use super::args::{Flag, List, arguments};
use super::page::budget;
use super::read::advised;
use crate::coordinator::ops::{Call, Changed, LockOptions, Write};
use crate::coordinator::{Code, Result};
use crate::util::escape::{Escaped, clipped};
use crate::wire::{Content, Edit, Existing, Place, Version};

const DRY_RUN: &str = "Only show the diff";
const IF_VERSION: &str = "Fail unless the file still has this version, from get_file_info";
const NEW_PATH: &str = "The new path itself, in a folder that exists";
const RECURSIVE: &str = "Needed for a folder with entries";

fn version(text: Option<String>) -> Option<Version> {
    text.filter(|text| !text.is_empty())
        .and_then(|text| text.parse().ok())
}

/// Room for the hunks, once each file's header has its share.
fn diff_bytes(call: &Call, paths: &[&str]) -> usize {
    let base = call
        .session
        .policy
        .entries
        .iter()
        .map(|entry| entry.path.bytes().len())
        .max()
        .unwrap_or(0);
    let headers: usize = paths.iter().map(|path| 3 * (path.len() + base) + 140).sum();
    budget(call).saturating_sub(headers).max(256)
}

/// Says where the whole of a diff that was cut can be seen.
fn name_show_command(call: &Call, changed: &mut Changed) {
    let is_cut = |diff: &&mut String| {
        diff.lines()
            .next_back()
            .is_some_and(|line| line.starts_with("\\ Cut: "))
    };
    if let Some((diff, id)) = changed
        .staged
        .diff
        .as_mut()
        .filter(is_cut)
        .zip(call.change_id())
    {
        diff.insert_str(diff.len() - 1, &format!("; `grantfs show {id}` has them"));
    }
}

/// In the official server's form.
fn fenced_diff(changed: &Changed, max_bytes: usize) -> String {
    let fenced = fence(changed, max_bytes);
    if fenced.len() <= max_bytes {
        return fenced;
    }
    // A very long path, or a very long run of backticks, leaves no room for the usual form.
    let hunks = clipped(
        changed.staged.diff.as_deref().unwrap_or_default(),
        max_bytes - 100,
    );
    format!("{hunks}\n[Cut: the diff's header is left out]")
}

fn fence(changed: &Changed, max_bytes: usize) -> String {
    let (path, hunks) = (
        &changed.path,
        clipped(
            changed.staged.diff.as_deref().unwrap_or_default(),
            max_bytes,
        ),
    );
    let diff = format!(
        "Index: {path}\n{}\n--- {path}\toriginal\n+++ {path}\tmodified\n{hunks}",
        "=".repeat(67)
    );
    let longest_run = diff.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}diff\n{diff}{fence}\n\n")
}

arguments!(WriteFile {
    path: String = "",
    content: String = "",
    append: Flag = "Add to the end instead of replacing",
    dry_run: Flag = DRY_RUN,
    if_version: Option<String> = IF_VERSION,
});

pub async fn write(call: &Call, args: WriteFile) -> Result<String> {
    let (content, place) = match args.append.0 {
        true => (Content::LikeFile(args.content), Place::End),
        false => (
            Content::Bytes(args.content.into_bytes().into()),
            Place::Whole,
        ),
    };
    let (dry_run, if_version) = (args.dry_run.0, version(args.if_version));
    let diff_bytes = if dry_run {
        diff_bytes(call, &[&args.path])
    } else {
        0
    };
    let write = Write {
        place,
        make_parents: true,
        if_version,
        diff_bytes,
        dry_run,
        ..Write::of(content, Existing::Allowed)
    };
    let changed = call
        .write(&args.path, write, &LockOptions::default())
        .await?;
    Ok(if dry_run {
        fenced_diff(&changed, budget(call))
    } else {
        format!("Successfully wrote to {}", Escaped(args.path))
    })
}

arguments!(OneEdit {
    old_text: String = "Must match exactly one place, unless replaceAll",
    new_text: String = "",
    replace_all: Flag = "",
});

fn edits(list: List<OneEdit>) -> Result<Vec<Edit>> {
    if list.0.is_empty() {
        return Err(Code::InvalidParams.because("edits must list at least one {oldText, newText}"));
    }
    Ok(list
        .0
        .into_iter()
        .map(|edit| Edit {
            old: edit.old_text,
            new: edit.new_text,
            all: edit.replace_all.0,
        })
        .collect())
}

arguments!(EditFile {
    path: String = "",
    edits: List<OneEdit> = "",
    dry_run: Flag = DRY_RUN,
    if_version: Option<String> = IF_VERSION,
});

pub async fn edit(call: &Call, args: EditFile) -> Result<String> {
    let (diff_bytes, if_version) = (diff_bytes(call, &[&args.path]), version(args.if_version));
    let write = Write::of(Content::Edits(edits(args.edits)?), Existing::Required);
    let write = Write {
        if_version,
        diff_bytes,
        dry_run: args.dry_run.0,
        ..write
    };
    let mut changed = call
        .write(&args.path, write, &LockOptions::default())
        .await?;
    name_show_command(call, &mut changed);
    Ok(fenced_diff(&changed, budget(call)))
}

arguments!(FileEdits { path: String = "", edits: List<OneEdit> = "" });
arguments!(EditFiles { files: List<FileEdits> = "", dry_run: Flag = DRY_RUN });

pub async fn edit_many(call: &Call, args: EditFiles) -> Result<String> {
    let diff_bytes = diff_bytes(
        call,
        &args
            .files
            .0
            .iter()
            .map(|file| &*file.path)
            .collect::<Vec<_>>(),
    );
    let files = args
        .files
        .0
        .into_iter()
        .map(|file| Ok((file.path, edits(file.edits)?)))
        .collect::<Result<_>>()?;
    let mut changes = call.edit_files(files, args.dry_run.0, diff_bytes).await?;
    changes
        .iter_mut()
        .for_each(|changed| name_show_command(call, changed));
    let mut text = String::new();
    for (index, changed) in changes.iter().enumerate() {
        let diff = fenced_diff(changed, budget(call) - 100);
        if index > 0 && text.len() + diff.len() + 100 > budget(call) {
            return Ok(text
                + &format!(
                    "[Cut: the diffs of {} more files are not shown]",
                    changes.len() - index
                ));
        }
        text += &diff;
    }
    Ok(text)
}

arguments!(Folder { path: String = "" });

pub async fn make_folder(call: &Call, args: Folder) -> Result<String> {
    call.make_folder(&args.path, true, &LockOptions::default())
        .await?;
    Ok(format!(
        "Successfully created directory {}",
        Escaped(args.path)
    ))
}

arguments!(Move {
    source: String = "",
    destination: String = NEW_PATH
});

pub async fn rename(call: &Call, args: Move) -> Result<String> {
    let moved = call
        .rename(
            &args.source,
            &args.destination,
            false,
            &LockOptions::default(),
        )
        .await;
    advised(call, &args.source, moved).await?;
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

pub async fn copy(call: &Call, args: Copy) -> Result<String> {
    advised(
        call,
        &args.source,
        call.copy(&args.source, &args.destination, args.recursive.0)
            .await,
    )
    .await?;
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

pub async fn delete(call: &Call, args: Delete) -> Result<String> {
    advised(
        call,
        &args.path,
        call.delete(&args.path, args.recursive.0, &LockOptions::default())
            .await,
    )
    .await?;
    Ok(format!("Successfully deleted {}", Escaped(args.path)))
}
