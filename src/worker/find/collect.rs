//! Gathers what a search finds in one file.

use std::io;

use encoding_rs::{Encoding, UTF_8};
use grep_matcher::Matcher;
use grep_searcher::{Searcher, Sink, SinkContext, SinkMatch};

use crate::policy::RelPath;
use crate::util::escape::clipped;
use crate::wire::{FileMatches, LineRole, MatchedLine, Report, SearchQuery};
use crate::worker::text::charset;
use crate::worker::text::pattern::Matching;

const SHOWN_LINE_BYTES: usize = 400;
/// The least that a line's number and marks take in a reply.
const MARK_BYTES: usize = 4;
/// The least that a line or a file counts for, so that a page never has more than a frame may.
const ITEM_BYTES: usize = 10;

pub type LineEncoding<'a> = dyn Fn(&[u8]) -> Option<&'static Encoding> + 'a;

/// The matching lines of one file, and their context.
pub struct Collector<'a> {
    query: &'a SearchQuery,
    matcher: &'a Matching<'a>,
    /// What the start of the walk adds to a whole path.
    prefix_bytes: usize,
    path: &'a RelPath,
    line_encoding: &'a LineEncoding<'a>,
    lines: Vec<MatchedLine>,
    count: u64,
    bytes: usize,
    /// A match was in a line that is not UTF-8, where it may be a part of a character.
    pub matched_legacy: bool,
}

impl<'a> Collector<'a> {
    pub fn new(
        query: &'a SearchQuery,
        matcher: &'a Matching<'a>,
        prefix_bytes: usize,
        path: &'a RelPath,
        line_encoding: &'a LineEncoding<'a>,
    ) -> Collector<'a> {
        Collector {
            query,
            matcher,
            prefix_bytes,
            path,
            line_encoding,
            lines: Vec::new(),
            count: 0,
            bytes: 0,
            matched_legacy: false,
        }
    }

    /// Whether the file has filled a page by itself.
    pub fn is_full(&self) -> bool {
        let has_too_many = self.query.max_results.is_some_and(|max| self.count > max);
        self.query.report.has_lines() && (has_too_many || self.bytes > self.query.max_bytes)
    }

    pub fn has_matches(&self) -> bool {
        self.count > 0
    }

    pub fn shows_only_ascii(&self) -> bool {
        self.lines.iter().all(|line| line.text.is_ascii())
    }

    /// With about the bytes that they take in a reply. `None` if there is nothing to show.
    pub fn into_matches(self) -> Option<(FileMatches, usize)> {
        if self.count == 0 && self.lines.is_empty() {
            return None;
        }
        let found = FileMatches {
            path: self.path.clone(),
            count: self.count,
            lines: self.lines,
        };
        let heading = match self.query.report {
            Report::Lines => 0,
            _ => ITEM_BYTES.max(found.path.bytes().len() + 1),
        };
        Some((found, self.bytes + heading))
    }

    /// False once no more of the file is needed.
    fn add(&mut self, number: u64, line: &[u8], role: LineRole) -> bool {
        let query = self.query;
        if !query.report.has_lines() {
            self.count += u64::from(role == LineRole::Match);
            return query.report == Report::Counts;
        }
        let is_on_earlier_page =
            matches!(&query.after, Some((path, last)) if path == self.path && number <= *last);
        if !is_on_earlier_page {
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            let known = (self.line_encoding)(line);
            let text = around_match(&charset::readable(line, known), self.matcher);
            let path_bytes = match query.report {
                Report::Lines => self.prefix_bytes + self.path.bytes().len(),
                _ => 0,
            };
            self.bytes += ITEM_BYTES.max(path_bytes + text.len() + MARK_BYTES);
            self.count += u64::from(role == LineRole::Match);
            self.lines.push(MatchedLine { number, role, text });
        }
        !self.is_full()
    }

    /// The library joins matches on neighbouring lines into one, so they are found again here.
    fn add_several(&mut self, found: &SinkMatch) -> io::Result<bool> {
        let matcher = self.matcher;
        let buffer = found.buffer();
        let find_at = |at: usize| matcher.find_at(buffer, at.min(buffer.len()));
        let mut start = found.bytes_range_in_buffer().start;
        let mut next = find_at(start)?;
        // Where the latest match ends.
        let mut reach = start;
        for (number, line) in (found.line_number().unwrap_or(0)..).zip(found.lines()) {
            let role = if reach > start {
                LineRole::Continuation
            } else {
                LineRole::Match
            };
            if !self.add(number, line, role) {
                return Ok(false);
            }
            start += line.len();
            while let Some(one) = next.filter(|one| one.start() < start) {
                reach = one.end();
                next = find_at(reach.max(one.start() + 1))?;
            }
        }
        Ok(true)
    }
}

fn around_match(line: &str, matcher: &Matching) -> String {
    if line.len() <= SHOWN_LINE_BYTES {
        return line.to_owned();
    }
    let found = match matcher.find(line.as_bytes()) {
        Ok(Some(found)) => found.start(),
        _ => 0,
    };
    let start = line.ceil_char_boundary(found.saturating_sub(SHOWN_LINE_BYTES / 3));
    let mark = if start > 0 { "…" } else { "" };
    format!("{mark}{}", clipped(&line[start..], SHOWN_LINE_BYTES))
}

impl Sink for Collector<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch) -> io::Result<bool> {
        self.matched_legacy |= (self.line_encoding)(found.bytes()).is_some_and(|it| it != UTF_8);
        if self.query.multiline && found.lines().nth(1).is_some() {
            return self.add_several(found);
        }
        let number = found.line_number().unwrap_or(0);
        Ok(self.add(number, found.bytes(), LineRole::Match))
    }

    fn context(&mut self, _: &Searcher, near: &SinkContext) -> io::Result<bool> {
        let number = near.line_number().unwrap_or(0);
        Ok(self.add(number, near.bytes(), LineRole::Context))
    }
}
