//! Tools that list folders and find names.

use serde::Deserialize;

use super::args::{Count, Flag, List, arguments};
use super::hints::with_lookalike;
use super::page::{self, PageText, budget};
use crate::coordinator::grants::RelativePaths;
use crate::coordinator::ops::Listing;
use crate::coordinator::{Code, Request, Result, ops};
use crate::policy::Ops;
use crate::util::escape::Escaped;
use crate::wire::{Filter, Kind, ListQuery, Page, PageEntry};

pub const CURSOR: &str = "From a cut reply";
pub const IGNORED: &str = "Also .git and what git ignores";
pub const DEPTH: &str = "1 is the folder's own entries";
pub const EXCLUDES: &str = "Globs";

/// A page's worth of a walk.
pub fn query(
    request: &Request,
    max_depth: Count,
    filter: Filter,
    cursor: Option<&str>,
) -> Result<ListQuery> {
    if max_depth.0 == Some(0) {
        return Err(Code::InvalidParams
            .because("maxDepth, or depth, counts from 1; leave it out for no limit"));
    }
    Ok(ListQuery {
        max_depth: max_depth.0.map_or(usize::MAX, |depth| depth as usize),
        filter,
        with_meta: false,
        after: cursor.map(page::position).transpose()?,
        max_entries: budget(request) / 8,
        max_bytes: budget(request),
    })
}

/// For a walk of `folder`, which is as the peer wrote it.
pub fn filter(
    request: &Request,
    folder: &str,
    glob: Option<String>,
    excludes: Option<List<String>>,
    include_ignored: Flag,
) -> Filter {
    let resolver = &request.session.resolver;
    let located = resolver.locate(folder, RelativePaths::InFirstFolder);
    let whole = located.map_or(String::new(), |path| path.to_string());
    let relative = |glob: String| {
        let rest = beneath(&glob, folder).or(beneath(&glob, &whole));
        rest.unwrap_or(&glob).to_owned()
    };
    let excludes = excludes.into_iter().flat_map(|list| list.0);
    Filter {
        glob: glob.map(relative),
        excludes: excludes.map(relative).collect(),
        skip_ignored: !include_ignored.0,
        skip_dotfiles: false,
    }
}

/// Models often repeat the folder in a glob, which is meant to be relative to it.
fn beneath<'a>(glob: &'a str, folder: &str) -> Option<&'a str> {
    glob.strip_prefix(folder.trim_end_matches('/'))
        .filter(|rest| folder.starts_with('/') && rest.starts_with('/'))
}

pub async fn walk(request: &Request, path: &str, query: ListQuery) -> Result<Listing> {
    let list = async |path: &str| ops::list(request, path, &query).await;
    with_lookalike(request, path, list).await
}

fn tag(kind: Kind) -> &'static str {
    match kind {
        Kind::Folder => "[DIR]",
        _ => "[FILE]",
    }
}

/// Adds entries until the reply is full. Returns the cursor, if any are left.
pub fn fill(
    lines: &mut PageText,
    page: &Page,
    mut push: impl FnMut(&mut PageText, &PageEntry) -> bool,
) -> Option<String> {
    let entries = page.entries.iter();
    let shown = entries.take_while(|entry| push(lines, entry)).count();
    lines.left = left_after(page, shown);
    next_cursor(page, shown)
}

/// For a reply with the first `shown` entries, if any are left.
pub fn next_cursor(page: &Page, shown: usize) -> Option<String> {
    let is_cut = shown < page.entries.len() || page.more;
    let last = page.entries[..shown].last().filter(|_| is_cut);
    last.map(|entry| page::cursor_after(&entry.path))
}

pub fn left_after(page: &Page, shown: usize) -> Option<u64> {
    let unshown = (page.entries.len() - shown) as u64;
    page.left.map(|left| left.saturating_add(unshown))
}

arguments!(Listed { path: String = "", cursor: Option<String> = CURSOR });

pub async fn list(request: &Request, args: Listed) -> Result<String> {
    let cursor = args.cursor.as_deref();
    let query = query(request, Count(Some(1)), Filter::default(), cursor)?;
    let listing = walk(request, &args.path, query).await?;
    let mut lines = PageText::noting(request, &listing.page.gaps);
    let cursor = fill(&mut lines, &listing.page, |lines, entry| {
        lines.push(format_args!("{} {}", tag(entry.kind), Escaped(&entry.path)))
    });
    Ok(lines.finish(cursor, ""))
}

#[derive(Clone, Copy, Deserialize, PartialEq, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
enum SortBy {
    Name,
    Size,
}

arguments!(Sized {
    path: String = "",
    sort_by: Option<SortBy> = "",
    cursor: Option<String> = CURSOR,
});

pub async fn list_with_sizes(request: &Request, args: Sized) -> Result<String> {
    let skip: usize = match args.cursor.as_deref() {
        None | Some("") => 0,
        Some(cursor) => cursor.parse().map_err(|_| page::bad_cursor())?,
    };
    let max_entries = request.session.policy.limits.tree_entries.min(100_000);
    let query = ListQuery {
        max_depth: 1,
        with_meta: true,
        max_entries,
        max_bytes: 8 << 20,
        ..ListQuery::default()
    };
    let Listing { page: found, .. } = walk(request, &args.path, query).await?;
    let bytes = |entry: &PageEntry| match &entry.meta {
        Some(meta) if entry.kind != Kind::Folder => meta.size,
        _ => 0,
    };
    let mut entries = found.entries;
    entries.sort_by_cached_key(|entry| String::from_utf8_lossy(entry.path.bytes()).to_lowercase());
    if args.sort_by == Some(SortBy::Size) {
        entries.sort_by_key(|entry| std::cmp::Reverse(bytes(entry)));
    }

    let mut lines = PageText::new(request);
    let mut push = |entry: &&PageEntry| {
        let size = if entry.kind == Kind::Folder {
            String::new()
        } else {
            format!("{:>10}", page::size(bytes(entry)))
        };
        let name = Escaped(&entry.path).to_string();
        lines.push(format_args!("{} {name:<30} {size}", tag(entry.kind)))
    };
    let next = skip.saturating_add(entries.iter().skip(skip).take_while(&mut push).count());
    let is_folder = |entry: &&PageEntry| entry.kind == Kind::Folder;
    let folders = entries.iter().filter(is_folder).count();
    let files = entries.len() - folders;
    let total = page::size(entries.iter().map(bytes).fold(0, u64::saturating_add));
    lines.text += if lines.text.is_empty() { "\n" } else { "\n\n" };
    lines.text += &format!("Total: {files} files, {folders} directories\nCombined size: {total}");
    if found.more {
        lines.text += &format!(
            "\n[Only the first {} names were counted; list_directory pages through all]",
            entries.len()
        );
    }
    let cursor = (next < entries.len()).then(|| next.to_string());
    lines.left = Some(entries.len().saturating_sub(next) as u64);
    Ok(lines.finish(cursor, ""))
}

arguments!(Find {
    path: String = "",
    pattern: String = "A glob for the whole name, at any depth: *.rs, *config*. With a / it \
                       starts at path: src/**/*.{ts,tsx}",
    exclude_patterns: Option<List<String>> = EXCLUDES,
    max_depth: Count = DEPTH,
    include_ignored: Flag = IGNORED,
    cursor: Option<String> = CURSOR,
});

/// What a search says when it finds nothing, with why its glob may not say what was meant.
pub fn no_matches(glob: Option<&str>) -> String {
    let hint = match glob.unwrap_or_default() {
        glob if glob.starts_with('!') => "\n[A glob cannot be negated; use excludePatterns]",
        glob if glob.contains(',') && !glob.contains('{') => {
            "\n[Alternatives go in braces, as in *.{rs,md}]"
        }
        _ => "",
    };
    format!("No matches found{hint}")
}

pub async fn find(request: &Request, args: Find) -> Result<String> {
    let if_empty = no_matches(Some(&args.pattern));
    let glob = Some(args.pattern);
    let filter = filter(
        request,
        &args.path,
        glob,
        args.exclude_patterns,
        args.include_ignored,
    );
    let query = query(request, args.max_depth, filter, args.cursor.as_deref())?;
    let listing = walk(request, &args.path, query).await?;
    let mut lines = PageText::noting(request, &listing.page.gaps);
    let cursor = fill(&mut lines, &listing.page, |lines, entry| {
        lines.push(listing.folder.join(&entry.path))
    });
    Ok(lines.finish(cursor, &if_empty))
}

arguments!(Nothing {});

/// Nothing for a path on which everything is allowed, which is all that the official server knows.
pub fn limits_of(ops: Ops) -> String {
    match ops {
        Ops::ALL => String::new(),
        Ops::VIEW => " (read-only)".into(),
        _ => format!(" (only {ops})"),
    }
}

pub async fn allowed(request: &Request, _: Nothing) -> Result<String> {
    let mut lines = PageText::new(request);
    lines.push("Allowed directories:");
    let aliases = &request.session.policy.aliases;
    for grant in request.session.grants.all() {
        for real in request.session.grants.usable_paths(&grant) {
            for path in aliases.spellings(&real).chain([&real]) {
                lines.push(format_args!("{path}{}", limits_of(grant.ops())));
            }
        }
    }
    if lines.is_full {
        lines.text += "\n[Cut: there are more]";
    }
    Ok(lines.text)
}
