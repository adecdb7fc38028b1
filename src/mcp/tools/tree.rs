//! `directory_tree`. Its reply is valid JSON even when cut: notes are entries of their own.

use serde::Serialize;

use super::args::{Count, Flag, List, arguments};
use super::browse::{self, CURSOR, DEPTH, EXCLUDES, IGNORED};
use super::page::{self, budget};
use crate::coordinator::{Request, Result};
use crate::policy::path::components;
use crate::wire::{Kind, PageEntry};

arguments!(Tree {
    path: String = "",
    exclude_patterns: Option<List<String>> = EXCLUDES,
    max_depth: Count = DEPTH,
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
    serde_json::Value::from(name).to_string().len() + lines * 4 * depth + punctuation
}

pub async fn tree(request: &Request, args: Tree) -> Result<String> {
    let filter = browse::filter(None, args.exclude_patterns, args.include_ignored);
    let mut query = browse::query(request, args.max_depth, filter, args.cursor.as_deref())?;
    query.max_entries = budget(request) / 40;
    let max_depth = query.max_depth;
    let found = browse::walk(request, &args.path, query).await?.page;

    let mut top = Vec::new();
    let mut bytes = 400;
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
    let last = found.entries[..shown]
        .last()
        .filter(|_| found.more || shown < found.entries.len());
    let cursor = last.map(|entry| page::cursor_after(&entry.path));
    let notes = page::notes(cursor, found.gaps);
    top.extend(notes.into_iter().map(|name| Node {
        name,
        r#type: "note",
        children: None,
    }));
    let indented = serde_json::to_string_pretty(&top).unwrap_or_default();
    // Far down, the indentation of a single entry's folders can be more than a reply holds.
    Ok(if indented.len() <= budget(request) {
        indented
    } else {
        serde_json::to_string(&top).unwrap_or_default()
    })
}
