//! Searches file contents.

use std::cell::LazyCell;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use encoding_rs::{Encoding, UTF_8};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use rustix::io::Errno;

use super::globs::Globs;
use super::page::{FirstResults, reaches_past};
use super::walk::{self, Folder, Options, Visitor};
use crate::policy::{Ops, RelPath};
use crate::sandbox::pinned::{How, Name};
use crate::util::escape::clipped;
use crate::wire::{
    FileMatches, Gaps, Kind, MatchedLine, Matches, Reply, Scope, SearchQuery, WorkerError,
};
use crate::worker::pool::{Job, lock};
use crate::worker::text::charset::{self, Layout};

/// A file smaller than this is read in one call.
const BUFFER_BYTES: usize = 128 * 1024;
const MAX_LINE_BYTES: usize = 8 << 20;
const SHOWN_LINE_BYTES: usize = 400;
const MAX_PATTERN_BYTES: usize = 8 * 1024;

/// One search, which the threads of its walk share.
struct ContentSearch {
    query: SearchQuery,
    matcher: RegexMatcher,
    glob: Option<Globs>,
    /// What the start of the walk adds to each line of output.
    prefix_bytes: usize,
    results: Mutex<FirstResults<(Vec<MatchedLine>, bool)>>,
    spare: Mutex<Vec<(Searcher, Vec<u8>)>>,
    unreadable: AtomicU64,
}

fn compile(query: &SearchQuery) -> Result<RegexMatcher, WorkerError> {
    if query.pattern.is_empty() || query.pattern.len() > MAX_PATTERN_BYTES {
        return Err(WorkerError::Invalid(format!(
            "the pattern must have from 1 to {MAX_PATTERN_BYTES} bytes"
        )));
    }
    let mut builder = RegexMatcherBuilder::new();
    builder
        .case_insensitive(query.ignore_case)
        .fixed_strings(query.literal)
        .multi_line(true);
    builder
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .size_limit(4 << 20)
        .dfa_size_limit(2 << 20)
        .nest_limit(64);
    builder.build(&query.pattern).map_err(|error| {
        let cause = error.to_string();
        let last_line = cause.lines().last().unwrap_or_default();
        let cause = clipped(last_line.trim_start_matches("error: "), 200);
        let advice = if query.pattern.contains('\n') || query.literal {
            "a match lies within one line, so search for a single, shorter line"
        } else {
            "fix it, or set literal: true; there is no look-around, backreference or match across \
             lines"
        };
        WorkerError::Invalid(format!("the regex cannot be used ({cause}); {advice}"))
    })
}

pub fn start(job: Arc<Job>, scope: Scope, query: SearchQuery) -> Result<(), WorkerError> {
    let context = job.context;
    let search = ContentSearch {
        matcher: compile(&query)?,
        glob: Globs::new(query.filter.glob.as_deref())?,
        prefix_bytes: context.folder_path.join(&scope.path).bytes().len(),
        results: Mutex::new(FirstResults::new(usize::MAX, query.max_bytes)),
        spare: Mutex::default(),
        unreadable: AtomicU64::new(0),
        query,
    };
    let top = context.fs.look(&scope.path, true)?.ok_or(Errno::NOENT)?;
    if top.kind == Kind::Folder {
        if !context.fs.ops.contains(Ops::LIST) || !context.fs.is_folder() {
            return Err(WorkerError::WrongKind(Kind::Folder));
        }
        let options = Options::filtered(context, &scope, &search.query.filter, usize::MAX)?;
        return walk::start(job, scope.path, options, search);
    }
    let file = context.fs.open_file(&scope.path, How::Read)?;
    context.pool.submit(move || {
        let mut tools = search.tools();
        let result = match search.search_file(&job, &mut tools, file.as_fd(), &RelPath::default) {
            Ok(true) => search.finish(&job, Gaps::default()),
            Ok(false) => Err(charset::not_text()),
            Err(error) => Err(WorkerError::Failed(format!(
                "it cannot be searched: {error}"
            ))),
        };
        job.finish(result);
    });
    Ok(())
}

impl ContentSearch {
    fn tools(&self) -> (Searcher, Vec<u8>) {
        let spare = lock(&self.spare).pop();
        spare.unwrap_or_else(|| (self.searcher(None), Vec::with_capacity(BUFFER_BYTES)))
    }

    /// It leaves NULs alone: the library would count each as a line, and the file's start has shown
    /// it to be text.
    fn searcher(&self, decoding: Option<&'static Encoding>) -> Searcher {
        let name = decoding.map(Encoding::name);
        let decoding = name.and_then(|name| grep_searcher::Encoding::new(name).ok());
        SearcherBuilder::new()
            .before_context(self.query.context)
            .after_context(self.query.context)
            .heap_limit(Some(MAX_LINE_BYTES))
            .encoding(decoding)
            .build()
    }

    /// False for a binary file.
    fn search_file(
        &self,
        job: &Job,
        tools: &mut (Searcher, Vec<u8>),
        file: BorrowedFd,
        path: &dyn Fn() -> RelPath,
    ) -> io::Result<bool> {
        let (searcher, buffer) = tools;
        buffer.clear();
        rustix::io::pread(file, rustix::buffer::spare_capacity(buffer), 0)?;
        let Some(layout) = Layout::sniff(buffer) else {
            return Ok(false);
        };
        let is_whole = buffer.len() < buffer.capacity();
        let encoding = LazyCell::new(|| layout.encoding_of_file(file, buffer, is_whole).ok()?);
        let starts_as_ascii = LazyCell::new(|| buffer.is_ascii());
        let as_stored: &LineEncoding = &|line| {
            if layout.is_plain(line, || *starts_as_ascii) {
                Some(UTF_8)
            } else {
                *encoding
            }
        };

        // Bytes serve as they are, unless the pattern or the file is written in a way that the
        // other is not.
        let is_legacy = || encoding.is_some_and(|encoding| encoding != UTF_8);
        let may_differ = !self.query.pattern.is_ascii();
        let mut is_foreign =
            layout != Layout::Bytes || (may_differ && !*starts_as_ascii && is_legacy());
        let (sink, searched) = loop {
            let searcher = if is_foreign {
                &mut self.searcher(*encoding)
            } else {
                &mut *searcher
            };
            let line_encoding = if is_foreign {
                &|_: &[u8]| Some(UTF_8)
            } else {
                as_stored
            };
            let mut sink = Collector {
                search: self,
                path,
                line_encoding,
                place: None,
                lines: Vec::new(),
                bytes: 0,
            };
            let mut reader = Reader {
                job,
                file,
                offset: 0,
                watching: may_differ,
                left_ascii: false,
            };
            let searched = if is_whole {
                searcher.search_slice(&self.matcher, buffer, &mut sink)
            } else {
                searcher.search_reader(&self.matcher, &mut reader, &mut sink)
            };
            // Only a legacy file that starts as ASCII is read twice.
            if is_foreign || !reader.left_ascii || !is_legacy() {
                break (sink, searched);
            }
            is_foreign = true;
        };
        // What was found before an error, such as a line that is too long, still counts.
        if let Some((path, _)) = sink.place.filter(|_| !sink.lines.is_empty()) {
            let is_cut = sink.bytes > self.query.max_bytes;
            lock(&self.results).offer(path, (sink.lines, is_cut), sink.bytes);
        }
        searched.map(|()| true)
    }
}

impl Visitor for ContentSearch {
    fn enters(&self, folder: &RelPath) -> bool {
        reaches_past(folder, self.query.after.as_ref().map(|(path, _)| path))
            && lock(&self.results).wants(folder)
    }

    fn visit<'a>(
        &self,
        job: &Job,
        folder: &Folder,
        entries: impl Iterator<Item = (&'a [u8], Kind)>,
    ) {
        let fs = &job.context.fs;
        let after = self.query.after.as_ref();
        let glob = self.glob.as_ref();
        let mut tools = self.tools();
        for (index, (name, _)) in entries.filter(|(_, kind)| *kind == Kind::File).enumerate() {
            let path = || folder.path.child(name);
            if index % 64 == 63 {
                job.advance(64);
            }
            if job.is_cancelled() || lock(&self.results).has_cutoff_before(path) {
                break;
            }
            let is_done = after.is_some_and(|(after, _)| path() < *after);
            if is_done || glob.is_some_and(|glob| !glob.matches(path().bytes())) {
                continue;
            }
            let is_searched = match fs.pinned.open(folder.fd, Name::Other(name), How::Read) {
                Err(Errno::NOENT | Errno::LOOP) => continue,
                Err(_) => false,
                Ok(file) if fs.check_links(file.as_fd()).is_err() => false,
                Ok(file) => self
                    .search_file(job, &mut tools, file.as_fd(), &path)
                    .is_ok(),
            };
            if !is_searched {
                self.unreadable.fetch_add(1, Relaxed);
            }
        }
        lock(&self.spare).push(tools);
    }

    fn finish(&self, _: &Job, mut gaps: Gaps) -> Result<Reply, WorkerError> {
        gaps.unreadable += self.unreadable.load(Relaxed);
        let (results, mut more) = lock(&self.results).take();
        let mut files = Vec::new();
        for (path, (lines, is_cut)) in results {
            files.push(FileMatches { path, lines });
            if is_cut {
                more = true;
                break;
            }
        }
        Ok(Reply::Matches(Matches { files, more, gaps }))
    }
}

/// A file that is too long for one buffer. It ends early when the job is cancelled.
struct Reader<'a> {
    job: &'a Job,
    file: BorrowedFd<'a>,
    offset: u64,
    /// Whether to look out for a byte beyond ASCII, and whether there was one.
    watching: bool,
    left_ascii: bool,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = if self.job.is_cancelled() {
            0
        } else {
            rustix::io::pread(self.file, &mut *buffer, self.offset)?
        };
        self.left_ascii = self.left_ascii || (self.watching && !buffer[..length].is_ascii());
        self.offset += length as u64;
        self.job.advance(1);
        Ok(length)
    }
}

type LineEncoding<'a> = dyn Fn(&[u8]) -> Option<&'static Encoding> + 'a;

/// The matching lines of one file, and their context.
struct Collector<'a> {
    search: &'a ContentSearch,
    path: &'a dyn Fn() -> RelPath,
    line_encoding: &'a LineEncoding<'a>,
    /// The path, and the last line that an earlier page showed. Most files never need them.
    place: Option<(RelPath, u64)>,
    lines: Vec<MatchedLine>,
    bytes: usize,
}

impl Collector<'_> {
    /// False once the file has filled a page by itself.
    fn add(&mut self, number: Option<u64>, line: &[u8], is_match: bool) -> bool {
        let search = self.search;
        let number = number.unwrap_or(0);
        let (path, shown) = self.place.get_or_insert_with(|| {
            let path = (self.path)();
            match &search.query.after {
                Some((after, line)) if *after == path => (path, *line),
                _ => (path, 0),
            }
        });
        if number > *shown {
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            let known = (self.line_encoding)(line);
            let text = around_match(&charset::readable(line, known), &search.matcher);
            self.bytes += search.prefix_bytes + path.bytes().len() + text.len() + 4;
            self.lines.push(MatchedLine {
                number,
                is_match,
                text,
            });
        }
        self.bytes <= search.query.max_bytes
    }
}

fn around_match(line: &str, matcher: &RegexMatcher) -> String {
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
        Ok(self.add(found.line_number(), found.bytes(), true))
    }

    fn context(&mut self, _: &Searcher, near: &SinkContext) -> io::Result<bool> {
        Ok(self.add(near.line_number(), near.bytes(), false))
    }
}
