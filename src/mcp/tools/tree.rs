//! `directory_tree`. Its JSON is valid even when cut: notes are entries of their own.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::args::{Count, Flag, List, arguments};
use super::browse::{self, CURSOR, DEPTH, EXCLUDES, IGNORED};
use super::page::{self, PageText, budget};
use super::skipped::Skipped;
use crate::coordinator::{Code, Request, Result};
use crate::policy::path::components;
use crate::util::escape::Escaped;
use crate::wire::{Kind, Page, PageEntry};

#[derive(Deserialize, PartialEq, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Text,
}

arguments!(Outline {
    path: String = "",
    exclude_patterns: Option<List<String>> = EXCLUDES,
    format: Option<Format> = "text is far shorter than the default, json",
    depth: Count = DEPTH,
    max_depth: Count = "Same as depth",
    include_ignored: Flag = IGNORED,
    cursor: Option<String> = CURSOR,
});

/// One entry of the tree, or a note.
#[derive(Serialize)]
struct Node {
    name: String,
    r#type: &'static str,
    /// Missing for a file, and for a folder that `maxDepth` kept us out of.
    #[serde(skip_serializing_if = "Option::is_none")]
    children: Option<Vec<Node>>,
}

/// Adds `entry`, and any folder above it that an earlier page showed. Returns about how many bytes
/// that takes.
fn insert(mut level: &mut Vec<Node>, entry: &PageEntry, max_depth: usize) -> usize {
    let deepest = entry.path.depth();
    let mut bytes = 0;
    for (index, name) in components(entry.path.bytes()).enumerate() {
        let name = String::from_utf8_lossy(name);
        let depth = index + 1;
        if depth == deepest || level.last().is_none_or(|last| last.name != name) {
            let is_folder = depth < deepest || entry.kind == Kind::Folder;
            bytes += cost(&name, depth, is_folder);
            let children = (is_folder && depth < max_depth).then(Vec::new);
            level.push(Node {
                name: name.into(),
                r#type: if is_folder { "directory" } else { "file" },
                children,
            });
        }
        match level.last_mut().and_then(|last| last.children.as_mut()) {
            Some(children) => level = children,
            None => break,
        }
    }
    bytes
}

fn cost(name: &str, depth: usize, is_folder: bool) -> usize {
    let (lines, punctuation) = if is_folder { (6, 52) } else { (4, 28) };
    Value::from(name).to_string().len() + lines * 4 * depth + punctuation
}

pub async fn tree(request: &Request, args: Outline) -> Result<String> {
    let depth = match (args.depth.0, args.max_depth.0) {
        (Some(one), Some(other)) if one != other => {
            return Err(Code::InvalidParams.because("give only one of depth and maxDepth"));
        }
        (one, other) => Count(one.or(other)),
    };
    let is_text = args.format == Some(Format::Text);
    let filter = browse::filter(
        request,
        &args.path,
        None,
        args.exclude_patterns,
        args.include_ignored,
    );
    let mut query = browse::query(request, depth, filter, args.cursor.as_deref())?;
    if is_text {
        // The worker counts whole paths, and this form shows only their last names.
        query.max_bytes *= 4;
    } else {
        query.max_entries = budget(request) / 40;
    }
    let max_depth = query.max_depth;
    let found = browse::walk(request, &args.path, query).await?.page;
    Ok(if is_text {
        as_text(request, &found)
    } else {
        as_json(request, &found, max_depth)
    })
}

/// The line for the name at `depth` in the entry's path.
fn text_line(entry: &PageEntry, depth: usize) -> String {
    let (path, beneath) = entry.path.split_at(depth);
    let (above, name) = path.split_at(depth.saturating_sub(1));
    let is_folder = !beneath.is_empty() || entry.kind == Kind::Folder;
    let slash = if is_folder { "/" } else { "" };
    format!("{}{}{slash}", "  ".repeat(above.depth()), Escaped(&name))
}

fn as_text(request: &Request, found: &Page) -> String {
    let mut lines = PageText::noting(request, &found.gaps);
    let cursor = browse::fill(&mut lines, found, |lines, entry| {
        let depth = entry.path.depth();
        let cursor_bytes = page::cursor_after(&entry.path).len();
        // A later page starts with the folders that it is in, unless they would crowd it.
        let folder_bytes = depth * (depth + 1) + cursor_bytes;
        let has_folders = lines.text.is_empty() && folder_bytes <= budget(request) / 4;
        let first = if has_folders { 1 } else { depth };
        let text: Vec<_> = (first..=depth).map(|at| text_line(entry, at)).collect();
        lines.push_leaving(text.join("\n"), cursor_bytes)
    });
    lines.finish(cursor, "")
}

fn as_json(request: &Request, found: &Page, max_depth: usize) -> String {
    let skipped = Skipped::new(&found.gaps, budget(request));
    let mut top = Vec::new();
    // As JSON, a note on what was skipped takes up to twice its length.
    let mut bytes = 400 + 2 * skipped.bytes();
    let mut shown = 0;
    for entry in &found.entries {
        let name = String::from_utf8_lossy(entry.path.name());
        let needed = cost(&name, entry.path.depth(), true) + entry.path.bytes().len();
        let is_too_deep = entry.path.depth() > request.session.policy.limits.walk_depth;
        if is_too_deep || shown > 0 && bytes + needed > budget(request) {
            break;
        }
        bytes += insert(&mut top, entry, max_depth);
        shown += 1;
    }
    let cursor = browse::next_cursor(found, shown);
    let left = browse::left_after(found, shown);
    let mut notes = skipped.into_notes(top.is_empty() || cursor.is_some());
    notes.extend(cursor.map(|cursor| page::cut_note(&cursor, left)));
    top.extend(notes.into_iter().map(|name| Node {
        name,
        r#type: "note",
        children: None,
    }));
    let indented = serde_json::to_string_pretty(&top).unwrap_or_default();
    // Far down, the indentation of a single entry's folders can be more than a reply holds.
    if indented.len() <= budget(request) {
        indented
    } else {
        serde_json::to_string(&top).unwrap_or_default()
    }
}
