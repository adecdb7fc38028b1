//! Searches file contents.

use std::cell::{Cell, LazyCell};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use encoding_rs::{Encoding, UTF_8};
use grep_searcher::{Searcher, SearcherBuilder};
use rustix::io::Errno;

use super::collect::{Collector, LineEncoding};
use super::globs::Globs;
use super::page::{FirstResults, reaches_past};
use super::walk::{self, OpenFolder, Options, Visitor};
use crate::gate::Op;
use crate::policy::{Ops, RelPath};
use crate::sandbox::pinned::How;
use crate::wire::{FileMatches, Gaps, Kind, Matches, Reply, Scope, SearchQuery, Skip, WorkerError};
use crate::worker::blanked::Blanked;
use crate::worker::index::{Needs, Summary};
use crate::worker::pool::{Job, lock};
use crate::worker::shown;
use crate::worker::text::charset::{self, Guess, Layout};
use crate::worker::text::pattern::Pattern;
use crate::worker::text::{encoding, with_lf};

/// A file smaller than this is read in one call.
const BUFFER_BYTES: usize = 128 * 1024;
/// What a thread holds of one file: a line, or all of it for a search across lines.
const MAX_HELD_BYTES: usize = 8 << 20;
/// What the one thread that has `LARGE_TURN` holds.
const MAX_LARGE_BYTES: usize = 128 << 20;
static LARGE_TURN: Mutex<()> = Mutex::new(());
/// A search gives up after so many times `operation_time`. At ten, its worker would be killed.
const MAX_TIME_FACTOR: u32 = 9;

/// A searcher, a buffer for the start of a file, and the most that either holds.
type Tools = (Searcher, Vec<u8>, usize);

/// One search, which the threads of its walk share.
struct ContentSearch {
    start: RelPath,
    query: SearchQuery,
    pattern: Pattern,
    /// The peer's choice, for the files that are not plainly Unicode.
    named: Option<&'static Encoding>,
    started: Instant,
    is_late: AtomicBool,
    needs: Needs,
    /// Whether the pattern can match other characters than ASCII, which must then be decoded.
    needs_decoding: bool,
    /// Whether the pattern is about bytes, as `(?-u)\xe9` is.
    wants_bytes: bool,
    /// Whether CRLF is matched as LF, as it is in an edit.
    hides_crs: bool,
    glob: Option<Globs>,
    /// What the start of the walk adds to each line of output.
    prefix_bytes: usize,
    /// With each file, whether it has more than a page takes.
    results: Mutex<FirstResults<(FileMatches, bool)>>,
    spare: Mutex<Vec<Tools>>,
    gaps: Mutex<Gaps>,
}

fn wants_bytes(query: &SearchQuery) -> bool {
    !query.literal && regex_syntax::parse(&query.pattern).is_err()
}

fn needs_decoding(query: &SearchQuery) -> bool {
    let pattern = &query.pattern;
    let has_wildcard = !query.literal && pattern.contains(['.', '[', '\\']);
    let is_about_text = || !query.include_binary && !wants_bytes(query);
    !pattern.is_ascii() || query.whole_word || (has_wildcard && is_about_text())
}

fn mentions_cr(query: &SearchQuery) -> bool {
    query.pattern.contains('\r') || (!query.literal && query.pattern.contains(r"\r"))
}

pub fn start(job: Arc<Job>, scope: Scope, query: SearchQuery) -> Result<(), WorkerError> {
    let context = job.context;
    // The file that a cursor is in may have only context left.
    let max_files = query.max_results.map_or(usize::MAX, |max| {
        (max as usize).saturating_add(usize::from(query.report.has_lines()))
    });
    let search = ContentSearch {
        start: scope.path.clone(),
        pattern: Pattern::new(&query)?,
        named: encoding::named_for_many(query.encoding.as_deref())?,
        started: Instant::now(),
        is_late: AtomicBool::new(false),
        wants_bytes: wants_bytes(&query),
        needs: Needs::of(&query),
        needs_decoding: needs_decoding(&query),
        hides_crs: query.multiline && !mentions_cr(&query),
        glob: Globs::new(query.filter.glob.as_deref())?,
        prefix_bytes: context.folder_path.join(&scope.path).bytes().len(),
        results: Mutex::new(FirstResults::new(max_files, query.max_bytes)),
        spare: Mutex::default(),
        gaps: Mutex::default(),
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
        let searched = search.search_file(&job, &mut tools, file.as_fd(), &RelPath::default());
        let result = match searched {
            _ if search.is_late.load(Relaxed) => Err(WorkerError::TooSlow),
            Ok(true) => search.finish(&job, Gaps::default()),
            Ok(false) => Err(WorkerError::Invalid(
                "this is a binary file, not text; it cannot be edited, but search_content takes \
                 includeBinary: true"
                    .into(),
            )),
            Err(error) if is_too_large(&error) => Err(WorkerError::Failed(
                "it cannot be searched: a line, or for multiline the file, is over 128 MiB; \
                 read_text_file reads it in parts"
                    .into(),
            )),
            Err(error) => Err(WorkerError::Failed(format!(
                "it cannot be searched: {error}"
            ))),
        };
        job.finish(result);
    });
    Ok(())
}

/// Every other error of a search comes from a system call.
fn is_too_large(error: &io::Error) -> bool {
    error.raw_os_error().is_none()
}

impl ContentSearch {
    /// The files that have to be opened, by their paths from the start.
    fn candidates(&self, job: &Job, folder: &OpenFolder) -> Vec<RelPath> {
        let after = self.query.after.as_ref();
        let is_wanted = |path: &RelPath| {
            let is_done = after.is_some_and(|(after, line)| (path, u64::MAX) <= (after, *line));
            !is_done && (self.glob.as_ref()).is_none_or(|glob| glob.matches(path.bytes()))
        };
        let Some((index, known)) = &folder.indexed else {
            let names = folder.listing.names_of(Kind::File);
            let paths = names.map(|name| folder.path.child(name));
            return paths.filter(is_wanted).collect();
        };
        let known = index.checked(known, |name| {
            job.advance(0);
            !self.has_ended(job) && folder.listing.has(name) && is_wanted(&folder.path.child(name))
        });
        let mut candidates = Vec::new();
        let mut unknown = Vec::new();
        for (position, name, summary) in known.contents.files_that_may_have(&self.needs) {
            let path = folder.path.child(name);
            if !folder.listing.has(name) || !is_wanted(&path) {
                continue;
            }
            match summary {
                Summary::Binary(_) if !self.query.include_binary => {
                    lock(&self.gaps).add(Skip::Binary, path, Kind::File);
                    continue;
                }
                Summary::Unknown => unknown.push(position),
                _ => {}
            }
            candidates.push(path);
        }
        index.want(&known, unknown);
        candidates
    }

    fn tools(&self) -> Tools {
        let spare = lock(&self.spare).pop();
        spare.unwrap_or_else(|| self.new_tools(MAX_HELD_BYTES))
    }

    fn new_tools(&self, max_bytes: usize) -> Tools {
        // CRs are taken out of a whole file at once.
        let bytes = if self.hides_crs {
            max_bytes + 1
        } else {
            BUFFER_BYTES
        };
        let searcher = self.searcher(None, max_bytes);
        (searcher, Vec::with_capacity(bytes), max_bytes)
    }

    /// It leaves NULs alone: the library would count each as a line, and the file's start has shown
    /// it to be text.
    fn searcher(&self, decoding: Option<&'static Encoding>, max_bytes: usize) -> Searcher {
        let name = decoding.map(Encoding::name);
        let decoding = name.and_then(|name| grep_searcher::Encoding::new(name).ok());
        let has_lines = self.query.report.has_lines();
        let context = if has_lines { self.query.context } else { 0 };
        SearcherBuilder::new()
            .before_context(context)
            .after_context(context)
            .line_number(has_lines)
            .multi_line(self.query.multiline)
            .heap_limit(Some(max_bytes))
            .encoding(decoding)
            .build()
    }

    /// Reports progress, so that a slow search ends by itself, and not with its worker and all
    /// that it holds. `last_read` is when the thread last got bytes to match.
    fn must_stop(&self, job: &Job, last_read: Instant) -> bool {
        job.advance(0);
        let limit = job.context.policy.limits.operation_time;
        let most = limit.saturating_mul(MAX_TIME_FACTOR);
        if last_read.elapsed() > limit || self.started.elapsed() > most {
            self.is_late.store(true, Relaxed);
        }
        self.has_ended(job)
    }

    fn has_ended(&self, job: &Job) -> bool {
        job.is_cancelled() || self.is_late.load(Relaxed)
    }

    fn wait_for_turn(&self, job: &Job) -> io::Result<MutexGuard<'static, ()>> {
        while !self.must_stop(job, Instant::now()) {
            if let Ok(turn) = LARGE_TURN.try_lock() {
                return Ok(turn);
            }
            std::thread::park_timeout(Duration::from_millis(10));
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    /// False for a binary file.
    fn search_file(
        &self,
        job: &Job,
        tools: &mut Tools,
        file: BorrowedFd,
        path: &RelPath,
    ) -> io::Result<bool> {
        let (searcher, buffer, max_bytes) = tools;
        buffer.clear();
        let whole = self.start.join(path);
        let blanked = Blanked::serve(job.context, &whole, file).map_err(|_| Errno::FBIG)?;
        if let Some(bytes) = shown::instead(file, 0, buffer.capacity()) {
            buffer.extend(bytes);
        } else {
            rustix::io::pread(file, rustix::buffer::spare_capacity(buffer), 0)?;
        }
        let sniffed = Layout::sniff(buffer);
        let as_binary = self.query.include_binary.then_some(Layout::Bytes);
        let Some(layout) = sniffed.or(as_binary) else {
            return Ok(false);
        };
        let is_whole = buffer.len() < buffer.capacity();
        // It is needed only once the search has left ASCII, so it reads no further than that did.
        let guess = LazyCell::new(|| Guess::of_file(layout, file, buffer, is_whole).ok()?);
        let encoding = LazyCell::new(|| {
            let guess = (*guess)?;
            let named = self.named.filter(|_| guess.yields_to_name());
            named.or(Some(guess.encoding))
        });
        let starts_as_ascii = LazyCell::new(|| charset::is_ascii(buffer));
        let last_read = Cell::new(Instant::now());
        let must_stop = || self.must_stop(job, last_read.get());
        let matcher = self.pattern.until(&must_stop);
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
        let may_differ = self.needs_decoding;
        let mut is_foreign =
            layout != Layout::Bytes || (may_differ && !*starts_as_ascii && is_legacy());
        let hides_crs = self.hides_crs && is_whole;
        let decoded = (hides_crs && is_foreign).then(|| charset::readable(buffer, *encoding));
        let text = decoded.as_ref().map_or(&buffer[..], |text| text.as_bytes());
        let text = if hides_crs {
            with_lf(text)
        } else {
            text.into()
        };
        let (sink, searched, left_ascii) = loop {
            let searcher = if is_foreign && decoded.is_none() {
                &mut self.searcher(*encoding, *max_bytes)
            } else {
                &mut *searcher
            };
            let line_encoding = if is_foreign {
                &|_: &[u8]| Some(UTF_8)
            } else {
                as_stored
            };
            let mut sink = Collector::new(
                &self.query,
                &matcher,
                self.prefix_bytes,
                path,
                line_encoding,
            );
            let mut reader = LongFile {
                job,
                file,
                offset: 0,
                last_read: &last_read,
                watching: may_differ,
                left_ascii: false,
            };
            let searched = if is_whole {
                searcher.search_slice(&matcher, &text, &mut sink)
            } else {
                searcher.search_reader(&matcher, &mut reader, &mut sink)
            };
            // Only a legacy file is read twice: if it starts as ASCII, or its bytes matched.
            let may_be_split = sink.matched_legacy && sniffed.is_some() && !self.wants_bytes;
            if is_foreign || !(reader.left_ascii || may_be_split) || !is_legacy() {
                break (sink, searched, reader.left_ascii);
            }
            is_foreign = true;
        };
        if *max_bytes < MAX_LARGE_BYTES && searched.as_ref().is_err_and(is_too_large) {
            drop(blanked);
            let _turn = self.wait_for_turn(job)?;
            return self.search_file(job, &mut self.new_tools(MAX_LARGE_BYTES), file, path);
        }
        // A wrong guess shows wrong characters, or misses the right ones.
        let may_miss =
            !self.query.pattern.is_ascii() && (is_foreign || left_ascii || !*starts_as_ascii);
        if (may_miss || !sink.shows_only_ascii())
            && sniffed.is_some()
            && self.named.is_none()
            && let Some(guess) = *guess
            && (guess.is_weak || (may_miss && guess.yields_to_name() && !sink.has_matches()))
        {
            lock(&self.gaps).add(Skip::Guessed, path.clone(), Kind::File);
        }
        // What was found before an error, such as a line that is too long, still counts.
        let is_cut = sink.is_full();
        if let Some((found, bytes)) = sink.into_matches() {
            lock(&self.results).offer(found.path.clone(), (found, is_cut), bytes);
        }
        searched.map(|()| true)
    }
}

impl Visitor for ContentSearch {
    fn enters(&self, folder: &RelPath) -> bool {
        reaches_past(folder, self.query.after.as_ref().map(|(path, _)| path))
            && lock(&self.results).wants(folder)
            && !self.is_late.load(Relaxed)
    }

    fn visit(&self, job: &Job, folder: &OpenFolder) {
        let fs = &job.context.fs;
        let candidates = self.candidates(job, folder);
        if candidates.is_empty() {
            return;
        }
        let mut tools = self.tools();
        let paths = candidates.iter().map(|path| (path, self.start.join(path)));
        for (index, (path, opened)) in fs.open_each(Op::Read, paths).enumerate() {
            if index % 64 == 63 {
                job.advance(64);
            }
            if self.has_ended(job) || !lock(&self.results).wants(path) {
                break;
            }
            let why = match opened {
                Err(error) if error.is(Errno::NOENT) || error.is(Errno::LOOP) => continue,
                Err(_) => Skip::Unreadable,
                Ok(file) if fs.check_links(file.as_fd()).is_err() => Skip::Unreadable,
                Ok(file) => match self.search_file(job, &mut tools, file.as_fd(), path) {
                    Ok(true) => continue,
                    Ok(false) => Skip::Binary,
                    Err(error) if is_too_large(&error) => Skip::TooLarge,
                    Err(_) => Skip::Unreadable,
                },
            };
            lock(&self.gaps).add(why, path.clone(), Kind::File);
        }
        lock(&self.spare).push(tools);
    }

    fn finish(&self, job: &Job, mut gaps: Gaps) -> Result<Reply, WorkerError> {
        if let Some(Some(index)) = job.context.index.get() {
            index.start_summarising();
        }
        if self.is_late.load(Relaxed) {
            return Err(WorkerError::TooSlow);
        }
        gaps.merge(std::mem::take(&mut lock(&self.gaps)));
        let (results, mut more) = lock(&self.results).take();
        let mut files = Vec::new();
        for (_, (found, is_cut)) in results {
            files.push(found);
            if is_cut {
                more = true;
                break;
            }
        }
        Ok(Reply::Matches(Matches { files, more, gaps }))
    }
}

/// A file that is too long for one buffer. It ends early when the job is cancelled.
struct LongFile<'a> {
    job: &'a Job,
    file: BorrowedFd<'a>,
    offset: u64,
    last_read: &'a Cell<Instant>,
    /// Whether to look out for a byte beyond ASCII, and whether there was one.
    watching: bool,
    left_ascii: bool,
}

impl Read for LongFile<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = if self.job.is_cancelled() {
            0
        } else if let Some(bytes) = shown::instead(self.file, self.offset, buffer.len()) {
            bytes.as_slice().read(buffer)?
        } else {
            rustix::io::pread(self.file, &mut *buffer, self.offset)?
        };
        self.left_ascii =
            self.left_ascii || (self.watching && !charset::is_ascii(&buffer[..length]));
        self.last_read.set(Instant::now());
        self.offset += length as u64;
        self.job.advance(1);
        Ok(length)
    }
}
