//! Tools that list and search.

use serde::Deserialize;
use serde_json::{Value, json};

use super::args::{Count, Flag, List, Schema, arguments};
use super::hints::with_lookalike;
use super::page::{self, Lines, budget};
use crate::coordinator::ops::Listing;
use crate::coordinator::{Code, Request, Result, ops};
use crate::policy::{Ops, RelPath};
use crate::util::escape::{Escaped, clipped};
use crate::wire::{Filter, Gaps, Kind, ListQuery, PageEntry, SearchQuery};

pub const CURSOR: &str = "From the note of a cut reply";
pub const IGNORED: &str = "Also go into .git and what git ignores";
pub const DEPTH: &str = "Levels to go down; 1 is the folder's own entries";
pub const EXCLUDES: &str = "Globs to leave out";
const MAX_CONTEXT: u64 = 50;

/// A page's worth of a walk.
pub fn query(
    request: &Request,
    max_depth: Count,
    filter: Filter,
    cursor: Option<&str>,
) -> Result<ListQuery> {
    if max_depth.0 == Some(0) {
        return Err(
            Code::InvalidParams.because("maxDepth counts from 1; leave it out for no limit")
        );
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

pub fn filter(
    glob: Option<String>,
    excludes: Option<List<String>>,
    include_ignored: Flag,
) -> Filter {
    Filter {
        glob,
        excludes: excludes.map_or(Vec::new(), |list| list.0),
        skip_ignored: !include_ignored.0,
        skip_dotfiles: false,
    }
}

/// Models often repeat the folder in the glob, which is meant to be relative to it.
fn relative_glob(glob: String, folder: &str) -> String {
    let rest = glob
        .strip_prefix(folder.trim_end_matches('/'))
        .filter(|rest| folder.starts_with('/') && rest.starts_with('/'));
    rest.map_or(glob.clone(), String::from)
}

pub async fn walk(request: &Request, path: &str, query: ListQuery) -> Result<Listing> {
    with_lookalike(request, path, async |path| {
        ops::list(request, path, &query).await
    })
    .await
}

fn tag(kind: Kind) -> &'static str {
    if kind == Kind::Folder {
        "[DIR] "
    } else {
        "[FILE] "
    }
}

/// Adds entries until the reply is full. Returns the cursor, if any are left.
fn fill(listing: &Listing, mut push: impl FnMut(&PageEntry) -> bool) -> Option<String> {
    let entries = &listing.page.entries;
    let shown = entries.iter().take_while(|entry| push(entry)).count();
    let last = entries[..shown]
        .last()
        .filter(|_| shown < entries.len() || listing.page.more);
    last.map(|entry| page::cursor_after(&entry.path))
}

arguments!(Listed { path: String = "", cursor: Option<String> = CURSOR });

pub async fn list(request: &Request, args: Listed) -> Result<String> {
    let cursor = args.cursor.as_deref();
    let query = query(request, Count(Some(1)), Filter::default(), cursor)?;
    let listing = walk(request, &args.path, query).await?;
    let mut lines = Lines::new(request);
    let cursor = fill(&listing, |entry| {
        lines.push_after(tag(entry.kind), Escaped(&entry.path))
    });
    Ok(lines.finish(cursor, listing.page.gaps))
}

/// The order of a listing with sizes.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum SortBy {
    Name,
    Size,
}

impl Schema for SortBy {
    fn schema() -> Value {
        json!({"type": "string", "enum": ["name", "size"]})
    }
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

    let mut lines = Lines::new(request);
    let mut push = |entry: &&PageEntry| {
        let size = if entry.kind == Kind::Folder {
            String::new()
        } else {
            format!("{:>10}", page::size(bytes(entry)))
        };
        let name = Escaped(&entry.path).to_string();
        lines.push_after(tag(entry.kind), format_args!("{name:<30} {size}"))
    };
    let next = skip.saturating_add(entries.iter().skip(skip).take_while(&mut push).count());
    let folders = entries
        .iter()
        .filter(|entry| entry.kind == Kind::Folder)
        .count();
    let total = page::size(entries.iter().map(bytes).fold(0, u64::saturating_add));
    lines.text += if lines.text.is_empty() { "\n" } else { "\n\n" };
    lines.text += &format!(
        "Total: {} files, {folders} directories\nCombined size: {total}",
        entries.len() - folders
    );
    if found.more {
        lines.text += &format!(
            "\n[Only the first {} names were counted; list_directory pages through all]",
            entries.len()
        );
    }
    let cursor = (next < entries.len()).then(|| next.to_string());
    Ok(lines.finish(cursor, Gaps::default()))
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

/// Why a glob that found nothing may not say what its writer meant.
fn glob_hint(glob: &str) -> &'static str {
    match glob {
        _ if glob.starts_with('!') => "\n[A glob cannot be negated; use excludePatterns]",
        _ if glob.contains(',') && !glob.contains('{') => {
            "\n[Alternatives go in braces, as in *.{rs,md}]"
        }
        _ => "",
    }
}

pub async fn find(request: &Request, args: Find) -> Result<String> {
    let hint = glob_hint(&args.pattern);
    let glob = relative_glob(args.pattern, &args.path);
    let filter = filter(Some(glob), args.exclude_patterns, args.include_ignored);
    let query = query(request, args.max_depth, filter, args.cursor.as_deref())?;
    let listing = walk(request, &args.path, query).await?;
    let mut lines = Lines::new(request);
    let cursor = fill(&listing, |entry| {
        lines.push(listing.folder.join(&entry.path))
    });
    Ok(lines.finish_search(cursor, listing.page.gaps, hint))
}

arguments!(Search {
    path: String = "",
    pattern: String = "A regular expression (Rust syntax), matched within a line",
    literal: Flag = "Take the pattern as plain text",
    ignore_case: Flag = "",
    glob: Option<String> = "Only files that match, such as *.py",
    exclude_patterns: Option<List<String>> = EXCLUDES,
    context: Count = "Lines to show around each match",
    include_ignored: Flag = IGNORED,
    cursor: Option<String> = CURSOR,
});

fn line_position(cursor: &str) -> Result<(RelPath, u64)> {
    let (path, line) = cursor.rsplit_once(':').ok_or_else(page::bad_cursor)?;
    let line = line.parse().map_err(|_| page::bad_cursor())?;
    Ok((page::position(path)?, line))
}

pub async fn search(request: &Request, args: Search) -> Result<String> {
    let context = args.context.0.unwrap_or(0).min(MAX_CONTEXT) as usize;
    let glob = args
        .glob
        .filter(|glob| !glob.is_empty())
        .map(|glob| relative_glob(glob, &args.path));
    let hint = glob.as_deref().map_or("", glob_hint);
    let cursor = args.cursor.as_deref().filter(|cursor| !cursor.is_empty());
    let query = SearchQuery {
        pattern: args.pattern,
        literal: args.literal.0,
        ignore_case: args.ignore_case.0,
        context,
        filter: filter(glob, args.exclude_patterns, args.include_ignored),
        after: cursor.map(line_position).transpose()?,
        max_bytes: budget(request),
    };
    let (top, matches) = with_lookalike(request, &args.path, async |path| {
        ops::search(request, path, &query).await
    })
    .await?;
    let mut lines = Lines::new(request);
    let mut last: Option<(&RelPath, u64)> = None;
    let files = matches.files.iter();
    for (file, line) in files.flat_map(|file| std::iter::repeat(file).zip(&file.lines)) {
        let is_apart = context > 0
            && last.is_some_and(|last| last != (&file.path, line.number.wrapping_sub(1)));
        let gap = if is_apart { "--\n" } else { "" };
        let mark = if line.is_match { ':' } else { '-' };
        let text = clipped(line.text.split('\n').next().unwrap_or_default(), 2000);
        let path = top.join(&file.path);
        let number = line.number;
        if !lines.push(format_args!("{gap}{path}{mark}{number}{mark}{text}")) {
            break;
        }
        last = Some((&file.path, line.number));
    }
    let cursor = last
        .filter(|_| matches.more || lines.is_full)
        .map(|(path, line)| format!("{}:{line}", page::cursor_after(path)));
    Ok(lines.finish_search(cursor, matches.gaps, hint))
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
    let mut lines = Lines::new(request);
    lines.push("Allowed directories:");
    let aliases = &request.session.policy.aliases;
    for grant in request.session.grants.all() {
        for path in aliases.spellings(grant.path()).chain([grant.path()]) {
            lines.push(format_args!("{path}{}", limits_of(grant.ops())));
        }
    }
    if lines.is_full {
        lines.text += "\n[Cut: there are more]";
    }
    Ok(lines.text)
}
