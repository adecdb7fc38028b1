//! `search_content`, in each of its forms.

use serde::Deserialize;

use super::args::{Count, Flag, List, arguments};
use super::browse::{CURSOR, EXCLUDES, IGNORED, filter, no_matches};
use super::hints::with_lookalike;
use super::page::{self, PageText, budget};
use crate::coordinator::{Code, Request, Result, ops};
use crate::policy::{AbsPath, RelPath};
use crate::util::escape::{Escaped, clipped};
use crate::wire::{FileMatches, LineRole, MatchedLine, Matches, Report, SearchQuery};

const MAX_CONTEXT: u64 = 50;
/// A worker cuts lines well before this.
const MAX_LINE_BYTES: usize = 2000;

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Form {
    Lines,
    Grouped,
    Files,
    Count,
}

arguments!(Search {
    path: String = "",
    pattern: String = "A regex (Rust syntax)",
    output: Option<Form> = "lines (default) is path:line:text; grouped is shorter",
    max_results: Count = "",
    literal: Flag = "The pattern is plain text",
    whole_word: Flag = "",
    ignore_case: Flag = "",
    multiline: Flag = "Let \\n and (?s). match across lines",
    glob: Option<String> = "Such as *.py",
    exclude_patterns: Option<List<String>> = EXCLUDES,
    context: Count = "Lines around each match",
    include_ignored: Flag = IGNORED,
    include_binary: Flag = "",
    encoding: Option<String> = "",
    cursor: Option<String> = CURSOR,
});

/// A cursor names a line, or for the forms that have no lines, a whole file.
fn position(cursor: &str, report: Report) -> Result<(RelPath, u64)> {
    if !report.has_lines() {
        return Ok((page::position(cursor)?, u64::MAX));
    }
    let (path, line) = cursor.rsplit_once(':').ok_or_else(page::bad_cursor)?;
    let line = line.parse().map_err(|_| page::bad_cursor())?;
    Ok((page::position(path)?, line))
}

pub async fn search(request: &Request, args: Search) -> Result<String> {
    if args.max_results.0 == Some(0) {
        let why = "maxResults counts from 1; leave it out for no limit";
        return Err(Code::InvalidParams.because(why));
    }
    let report = match args.output {
        None | Some(Form::Lines) => Report::Lines,
        Some(Form::Grouped) => Report::Grouped,
        Some(Form::Files) => Report::Files,
        Some(Form::Count) => Report::Counts,
    };
    let glob = args.glob.filter(|glob| !glob.is_empty());
    let if_empty = no_matches(glob.as_deref());
    let cursor = args.cursor.as_deref().filter(|cursor| !cursor.is_empty());
    let query = SearchQuery {
        pattern: args.pattern,
        literal: args.literal.0,
        ignore_case: args.ignore_case.0,
        whole_word: args.whole_word.0,
        multiline: args.multiline.0,
        include_binary: args.include_binary.0,
        encoding: args.encoding,
        context: args.context.0.unwrap_or(0).min(MAX_CONTEXT) as usize,
        report,
        filter: filter(
            request,
            &args.path,
            glob,
            args.exclude_patterns,
            args.include_ignored,
        ),
        after: cursor.map(|cursor| position(cursor, report)).transpose()?,
        max_results: args.max_results.0,
        max_bytes: budget(request),
    };
    let show = |top: &AbsPath, matches: &mut Matches| {
        let page = ResultPage {
            query: &query,
            top,
            lines: PageText::noting(request, &matches.gaps),
            results_left: query.max_results.unwrap_or(u64::MAX),
        };
        page.fill(matches, &if_empty)
    };
    let search = async |path: &str| ops::search(request, path, &query, show).await;
    with_lookalike(request, &args.path, search).await
}

/// One reply, while it is being filled.
struct ResultPage<'a> {
    query: &'a SearchQuery,
    top: &'a AbsPath,
    lines: PageText,
    results_left: u64,
}

impl ResultPage<'_> {
    /// Leaves in `matches` only what the reply shows.
    fn fill(mut self, matches: &mut Matches, if_empty: &str) -> String {
        let mut shown = 0;
        for file in &mut matches.files {
            let is_whole = if self.query.report.has_lines() {
                self.add_lines(file)
            } else {
                file.lines.clear();
                self.add_name(file)
            };
            shown += usize::from(is_whole || !file.lines.is_empty());
            if !is_whole {
                matches.more = true;
                break;
            }
        }
        matches.files.truncate(shown);
        let last = matches.files.last().filter(|_| matches.more);
        let cursor = last.map(|file| match file.lines.last() {
            Some(line) => format!("{}:{}", page::cursor_after(&file.path), line.number),
            None => page::cursor_after(&file.path),
        });
        self.lines.finish(cursor, if_empty)
    }

    /// Relative to where the search started. A file that was searched alone has its name.
    fn short_path(&self, file: &FileMatches) -> String {
        if file.path.is_empty() {
            Escaped(RelPath::default().child(self.top.name())).to_string()
        } else {
            Escaped(&file.path).to_string()
        }
    }

    fn add_name(&mut self, file: &FileMatches) -> bool {
        if self.results_left == 0 {
            return false;
        }
        self.results_left -= 1;
        let mut text = self.short_path(file);
        if self.query.report == Report::Counts {
            text += &format!(":{}", file.count);
        }
        let cursor_bytes = page::cursor_after(&file.path).len();
        self.lines.push_leaving(text, cursor_bytes)
    }

    /// Drops the lines that are not shown. True if all are.
    fn add_lines(&mut self, file: &mut FileMatches) -> bool {
        let cursor_bytes = page::cursor_after(&file.path).len();
        let mut previous = None;
        // The last line that belongs to the latest match, with its context.
        let mut reach = 0;
        let mut shown = 0;
        for line in &file.lines {
            let is_next_result = match line.role {
                LineRole::Match => true,
                LineRole::Continuation => false,
                LineRole::Context => line.number > reach,
            };
            if is_next_result && self.results_left == 0 {
                break;
            }
            let text = self.line(file, line, previous);
            if !self.lines.push_leaving(text, cursor_bytes) {
                break;
            }
            self.results_left -= u64::from(line.role == LineRole::Match);
            if line.role != LineRole::Context {
                reach = line.number.saturating_add(self.query.context as u64);
            }
            previous = Some(line.number);
            shown += 1;
        }
        let is_whole = shown == file.lines.len();
        file.lines.truncate(shown);
        is_whole
    }

    /// `previous` is the number of the file's line that the reply shows before this one.
    fn line(&self, file: &FileMatches, line: &MatchedLine, previous: Option<u64>) -> String {
        let number = line.number;
        let is_first = self.lines.text.is_empty();
        let is_apart =
            self.query.context > 0 && !is_first && previous != Some(number.wrapping_sub(1));
        let gap = if is_apart { "--\n" } else { "" };
        let mark = match line.role {
            LineRole::Context => '-',
            _ => ':',
        };
        let text = line.text.split('\n').next().unwrap_or_default();
        let text = clipped(text, MAX_LINE_BYTES);
        let start = match (self.query.report, previous) {
            (Report::Lines, _) => format!("{gap}{}{mark}", self.top.join(&file.path)),
            (_, Some(_)) => gap.into(),
            (_, None) if is_first => format!("{}\n", self.short_path(file)),
            (_, None) => format!("\n{}\n", self.short_path(file)),
        };
        format!("{start}{number}{mark}{text}")
    }
}
