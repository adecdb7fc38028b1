//! Reads lines out of a file of any size, touching only as much of it as it must.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt::Write;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use encoding_rs::{Encoding, ISO_2022_JP, UTF_8};

use super::charset::{self, Guess, Layout, SNIFF_BYTES};
use super::encoding::{self, MAX_CHARACTER_BYTES};
use super::iso_2022_jp::Shift;
use crate::config::limits::REPLY_BYTES;
use crate::wire::{Cut, Excerpt, Meta, Selection, TextFacts, TextQuery, WorkerError};
use crate::worker::fs::read_at;
use crate::worker::pool::Job;

const BLOCK_BYTES: u64 = 128 * 1024;
/// Left free in a cut reply, for the note that says so, and one on a guessed encoding.
const NOTE_BYTES: usize = 320;

/// An open file that is known to be text.
pub(in crate::worker) struct TextFile<'a> {
    job: &'a Job,
    file: BorrowedFd<'a>,
    size: u64,
    layout: Layout,
    /// The start of the file; all of it, for a small one.
    head: Vec<u8>,
    /// The peer's choice, which overrides the guess.
    named: Option<&'static Encoding>,
    guess: OnceCell<Option<Guess>>,
    /// Whether an excerpt's lines start with their numbers.
    numbered: bool,
}

impl<'a> TextFile<'a> {
    /// `None` for a binary file. `likely` is how much of its start will probably be wanted.
    pub fn open(
        job: &'a Job,
        file: BorrowedFd<'a>,
        meta: &Meta,
        likely: usize,
        named: Option<&'static Encoding>,
    ) -> Result<Option<TextFile<'a>>, WorkerError> {
        // Files in /proc and /sys have contents but no size.
        let is_small = meta.size > 0 && meta.size <= likely as u64;
        let length = if is_small {
            meta.size as usize
        } else {
            likely.min(BLOCK_BYTES as usize).max(SNIFF_BYTES)
        };
        let head = read_at(file, 0, length)?;
        let size = if is_small || head.len() < length || meta.size == 0 {
            head.len() as u64
        } else {
            meta.size
        };
        Ok(Layout::sniff_as(&head, named).map(|layout| TextFile {
            job,
            file,
            size,
            layout,
            head,
            named,
            guess: OnceCell::new(),
            numbered: false,
        }))
    }

    /// `None` if the file is all ASCII. A read that fails here is reported when its bytes are
    /// wanted.
    fn encoding(&self) -> Option<&'static Encoding> {
        if self.named.is_some() {
            return self.named;
        }
        let is_whole = self.head.len() as u64 == self.size;
        let guess = || Guess::of_file(self.layout, self.file, &self.head, is_whole).ok()?;
        self.guess.get_or_init(guess).map(|guess| guess.encoding)
    }

    /// The encoding's name, if it has been guessed from too little text.
    fn weak_guess(&self) -> Option<String> {
        let guess = self.guess.get()?.filter(|guess| guess.is_weak)?;
        Some(guess.encoding.name().to_ascii_lowercase())
    }

    /// The state at `offset`, if the file is ISO-2022-JP.
    fn shift_at(&self, offset: u64) -> Option<Shift> {
        if offset == 0 || self.layout != Layout::Bytes {
            return None;
        }
        // Few parts follow an escape in their line, which spares a search for the encoding.
        let starts_line = *self.bytes(offset - 1..offset).ok()? == *b"\n";
        if starts_line {
            return None;
        }
        let shift = Shift::before(self.file, offset).ok()?;
        (!shift.escape.is_empty() && self.encoding() == Some(ISO_2022_JP)).then_some(shift)
    }

    fn excerpt_of(&self, text: String, cut: Option<Cut>) -> Excerpt {
        Excerpt {
            guessed: self.weak_guess().filter(|_| !text.is_ascii()),
            text,
            cut,
        }
    }

    /// Whether `text` fits with the note on a guess, if it needs one.
    fn fits_uncut(&self, text: &str, max_bytes: usize) -> bool {
        let note_bytes = self.weak_guess().map_or(0, |_| NOTE_BYTES / 2);
        fits(text, max_bytes.saturating_sub(note_bytes))
    }

    fn bytes(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>, WorkerError> {
        if self.job.is_cancelled() {
            return Err(WorkerError::Cancelled);
        }
        if let Some(cached) = self.head.get(range.start as usize..range.end as usize) {
            return Ok(cached.into());
        }
        self.job.advance(range.end - range.start);
        Ok(read_at(self.file, range.start, (range.end - range.start) as usize)?.into())
    }

    /// The offset just after each newline in `block`, which starts on a character.
    fn line_ends<'b>(&self, block: &'b [u8]) -> impl DoubleEndedIterator<Item = usize> + 'b {
        let newline = self.layout.newline();
        let unit_start = move |at: usize| at - at % newline.len();
        let units = memchr::memchr_iter(b'\n', block).map(unit_start);
        units
            .filter(move |start| block[*start..].starts_with(newline))
            .map(move |start| start + newline.len())
    }

    /// Passes up to `max` newlines in `range`. Returns how many, and the offset after the last one.
    fn pass_lines(&self, range: Range<u64>, max: u64) -> Result<(u64, u64), WorkerError> {
        let mut passed = 0;
        let mut after = range.start;
        for start in range.clone().step_by(BLOCK_BYTES as usize) {
            if passed == max {
                break;
            }
            let block = self.bytes(start..range.end.min(start + BLOCK_BYTES))?;
            for end in self.line_ends(&block).take((max - passed) as usize) {
                passed += 1;
                after = start + end as u64;
            }
        }
        Ok((passed, after))
    }

    /// Where the last `count` lines start.
    fn tail_start(&self, count: u64) -> Result<u64, WorkerError> {
        let mut left = count;
        let mut end = self.size;
        while left > 0 && end > 0 {
            let start = end.saturating_sub(BLOCK_BYTES) & !1;
            let block = self.bytes(start..end)?;
            let line_starts = self.line_ends(&block).rev().map(|at| start + at as u64);
            for line_start in line_starts.filter(|at| *at < self.size) {
                left -= 1;
                if left == 0 {
                    return Ok(line_start);
                }
            }
            end = start;
        }
        Ok(end)
    }

    pub fn facts(&self) -> Result<TextFacts, WorkerError> {
        let (newlines, after) = self.pass_lines(0..self.size, u64::MAX)?;
        let lines = newlines + u64::from(after < self.size);
        Ok(TextFacts {
            lines,
            encoding: self.encoding().unwrap_or(UTF_8).name().to_ascii_lowercase(),
            is_weak_guess: self.weak_guess().is_some(),
        })
    }

    pub fn excerpt(mut self, query: &TextQuery) -> Result<Excerpt, WorkerError> {
        self.numbered = query.numbered;
        if query.selection == Selection::ALL && self.is_plain_within(query.max_bytes) {
            // The usual case, a whole UTF-8 file, goes out in the buffer that it was read into.
            match String::from_utf8(std::mem::take(&mut self.head)) {
                Ok(text) if fits(&text, query.max_bytes) => return Ok(self.excerpt_of(text, None)),
                Ok(text) => self.head = text.into_bytes(),
                Err(error) => self.head = error.into_bytes(),
            }
        }
        match query.selection {
            Selection::Tail(count) => self.tail(count, query.max_bytes),
            Selection::Lines { first, last, skip } => {
                self.lines(first, last, skip, query.max_bytes)
            }
        }
    }

    fn is_plain_within(&self, max_bytes: usize) -> bool {
        self.layout == Layout::Bytes
            && !self.numbered
            && self.named.is_none()
            && self.head.len() as u64 == self.size
            && self.head.len() <= max_bytes
            && !charset::is_shifted(&self.head)
    }

    /// The first character boundary at or after `offset`.
    fn boundary(&self, offset: u64) -> Result<u64, WorkerError> {
        let offset = offset
            .saturating_add(offset % self.layout.newline().len() as u64)
            .min(self.size);
        if let Some(shift) = self.shift_at(offset) {
            return Ok(shift.boundary(offset).min(self.size));
        }
        let next = self.bytes(offset..self.size.min(offset + MAX_CHARACTER_BYTES as u64))?;
        let inside = match self.layout {
            Layout::Utf16(_) => {
                let high_byte = usize::from(self.layout.newline()[0] == b'\n');
                let is_low_surrogate = next.get(high_byte).is_some_and(|byte| byte & 0xfc == 0xdc);
                if is_low_surrogate { 2 } else { 0 }
            }
            Layout::Bytes if next.is_ascii() => 0,
            // A legacy encoding does not mark where characters start. The offsets in our notes are
            // right.
            Layout::Bytes if self.encoding().is_some_and(|encoding| encoding != UTF_8) => 0,
            Layout::Bytes => {
                let before = self.bytes(offset.saturating_sub(3)..offset)?;
                charset::rest_of_character(&[&*before, &next].concat(), before.len())
            }
        };
        Ok((offset + inside as u64).min(self.size))
    }

    fn lines(
        &self,
        first: u64,
        last: u64,
        skip: u64,
        max_bytes: usize,
    ) -> Result<Excerpt, WorkerError> {
        let (passed, first_start) = self.pass_lines(0..self.size, first - 1)?;
        if first > 1 && (passed < first - 1 || first_start == self.size) {
            let lines = passed + u64::from(first_start < self.size);
            return Err(WorkerError::Invalid(format!(
                "the file has {lines} lines, so startLine {first} is past its end"
            )));
        }
        let start = if skip == 0 {
            first_start
        } else {
            self.boundary(first_start.saturating_add(skip))?
        };
        let (skipped, line_start) = self.pass_lines(first_start..start, u64::MAX)?;
        let line = first + skipped;
        let reach = self.size.min(start + 2 * max_bytes as u64 + 8);
        let wanted = last.saturating_sub(line - 1);
        let (found, after) = self.pass_lines(start..reach, wanted)?;
        let end = if found == wanted { after } else { reach };

        let bytes = self.bytes(start..end)?;
        if found == wanted || end == self.size {
            let text = self.show(&bytes, start, line);
            if self.fits_uncut(&text, max_bytes) {
                return Ok(self.excerpt_of(text, None));
            }
        }
        let (text, used) =
            self.longest_start(&bytes, start, line, max_bytes.saturating_sub(NOTE_BYTES));
        let shown = self.line_ends(&bytes[..used]).count() as u64;
        let next = start + used as u64;
        let line = line + shown;
        let skip = if shown > 0 { 0 } else { next - line_start };
        let cut = Some(Cut::After {
            line,
            skip,
            bytes_left: self.size - next,
        });
        Ok(self.excerpt_of(text, cut))
    }

    /// As many whole lines of `bytes` as fit, or else a part of the first. Returns the bytes used
    /// too.
    fn longest_start(
        &self,
        bytes: &[u8],
        offset: u64,
        line: u64,
        max_bytes: usize,
    ) -> (String, usize) {
        let mut length = bytes.len().min(max_bytes * self.layout.newline().len());
        loop {
            let whole_lines = self.line_ends(&bytes[..length]).next_back();
            let used = whole_lines.unwrap_or_else(|| self.whole_characters(bytes, offset, length));
            let text = self.show(&bytes[..used], offset, line);
            if fits(&text, max_bytes) || length <= MAX_CHARACTER_BYTES {
                return (text, used);
            }
            length = (length.min(used) * 3 / 4)
                .max(MAX_CHARACTER_BYTES)
                .min(bytes.len());
        }
    }

    /// `length`, moved so that it does not split a character of `bytes`, which are from `offset`.
    fn whole_characters(&self, bytes: &[u8], offset: u64, length: usize) -> usize {
        if self.layout == Layout::Bytes && bytes[..length].is_ascii() {
            // An escape has three bytes, so its end is at most two further.
            let near = offset + length.saturating_sub(2) as u64;
            let end = self.shift_at(near).map(|shift| shift.boundary(near));
            let used = end.map(|end| (end - offset) as usize);
            return used
                .filter(|used| (1..length).contains(used))
                .unwrap_or(length);
        }
        let encoding = self.encoding().unwrap_or_else(|| {
            let end = self
                .boundary(offset + length as u64)
                .map_or(length, |at| (at - offset) as usize);
            self.layout.encoding_of(&bytes[..end.min(bytes.len())])
        });
        encoding::decode_start(bytes, length, encoding).map_or(length, |(_, used)| used)
    }

    /// The end matters most, so it is the start of a long tail that is cut.
    fn tail(&self, count: u64, max_bytes: usize) -> Result<Excerpt, WorkerError> {
        let wanted = self.tail_start(count)?;
        // Only numbers make a tail read the whole file.
        let counted = if self.numbered { self.size } else { 0 };
        let (newlines, _) = self.pass_lines(0..counted, u64::MAX)?;
        let mut length = (self.size - wanted).min(2 * max_bytes as u64);
        loop {
            let mut start = self.size - length;
            if start > wanted {
                start = self.boundary(start)?;
                let (_, next_line) = self.pass_lines(start..self.size, 1)?;
                if next_line < self.size {
                    start = next_line;
                }
            }
            let bytes = self.bytes(start..self.size)?;
            let line = newlines.saturating_sub(self.line_ends(&bytes).count() as u64) + 1;
            let text = self.show(&bytes, start, line);
            let cut = (start > wanted).then_some(Cut::Before {
                start: wanted,
                bytes_left: start - wanted,
            });
            let is_short_enough = match cut {
                Some(_) => fits(&text, max_bytes.saturating_sub(NOTE_BYTES)),
                None => self.fits_uncut(&text, max_bytes),
            };
            if is_short_enough {
                return Ok(self.excerpt_of(text, cut));
            }
            length = length * 3 / 4;
        }
    }

    /// The text of `bytes`, which start at `offset`, in line number `line`.
    fn show(&self, bytes: &[u8], offset: u64, line: u64) -> String {
        let text = self.decode(bytes, offset);
        if !self.numbered {
            return text;
        }
        let mut numbered = String::new();
        for (number, line) in (line..).zip(text.split_inclusive('\n')) {
            let _ = write!(numbered, "{number}|{line}");
        }
        numbered
    }

    fn decode(&self, bytes: &[u8], offset: u64) -> String {
        if let Some(shift) = self.shift_at(offset) {
            let bytes = [shift.prefix_for(bytes), bytes].concat();
            return charset::readable(&bytes, Some(ISO_2022_JP)).into_owned();
        }
        let is_plain = self.layout.is_plain(bytes, || self.head.is_ascii());
        let encoding = if is_plain && self.named.is_none() {
            Some(UTF_8)
        } else {
            self.encoding()
        };
        let text = charset::readable(bytes, encoding);
        match text.strip_prefix('\u{feff}') {
            Some(rest) if offset == 0 && self.layout != Layout::Bytes => rest.to_owned(),
            _ => text.into_owned(),
        }
    }
}

/// A tool's text is sent twice, and escaped.
fn fits(text: &str, max_bytes: usize) -> bool {
    text.len() <= max_bytes && fits_escaped(text, REPLY_BYTES / 2)
}

/// Whether `text` is at most `limit` bytes as a JSON string, in which a control character takes up
/// to six.
pub fn fits_escaped(text: &str, limit: usize) -> bool {
    // A sum of 32 of these fits in a byte, which lets the compiler use vector instructions.
    let added_by = |byte: &u8| {
        let is_short = matches!(byte, b'\n' | b'\r' | b'\t' | b'"' | b'\\');
        let is_long = *byte < 0x20 && !is_short;
        u8::from(is_short) + 5 * u8::from(is_long)
    };
    let added_in = |block: &[u8]| usize::from(block.iter().map(added_by).sum::<u8>());
    let added = text.as_bytes().chunks(32).map(added_in);
    6 * text.len() <= limit || text.len() + added.sum::<usize>() <= limit
}
