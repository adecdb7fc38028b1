//! Puts new text into a document, and changes no byte outside the ranges that it is given.

use std::borrow::Cow;
use std::ops::Range;

use super::document::{Document, Oddity};
use super::{lines_of, with_lf};

pub const BOM: &[u8] = "\u{feff}".as_bytes();
/// How far to look for a line end, or replacing all over one endless line would be quadratic.
const MAX_REACH: usize = 16 * 1024;

/// The outcome of an edit, built from the document's own bytes. It is given ranges in the plain
/// text, in rising order.
pub struct Splicer<'a> {
    raw: &'a [u8],
    /// Those that have not been passed.
    oddities: &'a [Oddity],
    /// How far `raw` has been consumed, and the same place in the plain text.
    copied: usize,
    position: usize,
    output: Spliced,
    max_bytes: usize,
}

/// A document's new contents.
pub struct Spliced {
    text: Vec<u8>,
    oddities: Vec<Oddity>,
    replacements: u64,
}

impl Spliced {
    /// Returns the number of replacements.
    pub fn store_in(self, document: &mut Document) -> u64 {
        document.text = self.text;
        document.oddities = self.oddities;
        self.replacements
    }
}

/// The document's BOM, or nothing.
pub fn bom_of(document: &Document) -> &'static [u8] {
    if document.text.starts_with(BOM) {
        BOM
    } else {
        &[]
    }
}

/// What is matched: the text with LF line ends, and without its BOM.
pub fn plain_text(document: &Document) -> Cow<'_, [u8]> {
    with_lf(&document.text[bom_of(document).len()..])
}

impl<'a> Splicer<'a> {
    pub fn new(document: &'a Document, max_bytes: usize) -> Splicer<'a> {
        let bom_length = bom_of(document).len();
        let mut splicer = Splicer {
            raw: &document.text,
            oddities: &document.oddities,
            copied: bom_length,
            position: 0,
            output: Spliced {
                text: Vec::with_capacity(document.text.len()),
                oddities: Vec::new(),
                replacements: 0,
            },
            max_bytes,
        };
        splicer.keep(0..bom_length);
        splicer
    }

    /// Consumes the bytes up to `position` in the plain text.
    fn advance(&mut self, position: usize) -> Range<usize> {
        let start = self.copied;
        let mut end = self.copied + position - self.position;
        let mut searched = start;
        while let Some(at) = memchr::memchr(b'\r', &self.raw[searched..end]).map(|at| searched + at)
        {
            end += usize::from(self.raw.get(at + 1) == Some(&b'\n'));
            searched = at + 1;
        }
        self.copied = end;
        self.position = position;
        start..end
    }

    fn keep(&mut self, range: Range<usize>) {
        self.carry_oddities(range.clone(), self.output.text.len());
        self.output.text.extend_from_slice(&self.raw[range]);
    }

    /// `range` of the document stands at `offset` in the output.
    fn carry_oddities(&mut self, range: Range<usize>, offset: usize) {
        while let Some((oddity, rest)) = self.oddities.split_first()
            && oddity.in_text.end <= range.end
        {
            if let Some(distance) = oddity.in_text.start.checked_sub(range.start) {
                let mut moved = oddity.clone();
                moved.in_text = offset + distance..offset + distance + oddity.in_text.len();
                self.output.oddities.push(moved);
            }
            self.oddities = rest;
        }
    }

    /// `new` has LF line ends.
    pub fn replace(&mut self, range: Range<usize>, new: &[u8]) -> Result<(), String> {
        let kept = self.advance(range.start);
        self.keep(kept);
        let matched = self.advance(range.end);
        // A CR put just before the file's own line end would double or change it.
        let meets_line_end = matches!(self.raw[self.copied..], [b'\n', ..] | [b'\r', b'\n', ..]);
        let new = new
            .strip_suffix(b"\r")
            .filter(|_| meets_line_end && !self.raw[matched.clone()].ends_with(b"\r"))
            .unwrap_or(new);

        let offset = self.output.text.len();
        self.add_lines(matched.clone(), new);
        self.keep_context(matched, offset);
        self.output.replacements += 1;
        if self.output.text.len() + self.raw.len() - self.copied > self.max_bytes {
            return Err(format!("the file would grow past {} bytes", self.max_bytes));
        }
        Ok(())
    }

    /// New lines end as the matched ones did, in turn; failing that, as the line that they stand in.
    fn add_lines(&mut self, matched: Range<usize>, new: &[u8]) {
        let raw = self.raw;
        let mut matched_ends = memchr::memchr_iter(b'\n', &raw[matched.clone()]);
        let mut model = None;
        for line in lines_of(new) {
            let words = line.strip_suffix(b"\n").unwrap_or(line);
            self.output.text.extend_from_slice(words);
            if line.ends_with(b"\n") {
                let matched_end = matched_ends.next().map(|at| matched.start + at);
                model = matched_end.or(model).or_else(|| self.nearest_newline());
                let is_crlf = model.is_some_and(|at| raw[..at].ends_with(b"\r"));
                let end: &[u8] = if is_crlf { b"\r\n" } else { b"\n" };
                self.output.text.extend_from_slice(end);
            }
        }
    }

    /// What the new text, from `offset`, repeats at either end of the match keeps its bytes too.
    fn keep_context(&mut self, matched: Range<usize>, offset: usize) {
        if self.oddities.is_empty() {
            return;
        }
        let old = &self.raw[matched.clone()];
        let new = &self.output.text[offset..];
        let head = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let from_end = old[head..].iter().rev().zip(new[head..].iter().rev());
        let tail = from_end.take_while(|(a, b)| a == b).count();
        let tail_offset = self.output.text.len() - tail;
        self.carry_oddities(matched.start..matched.start + head, offset);
        self.carry_oddities(matched.end - tail..matched.end, tail_offset);
    }

    fn nearest_newline(&self) -> Option<usize> {
        let from = self.copied.saturating_sub(MAX_REACH);
        let to = self.raw.len().min(self.copied + MAX_REACH);
        let after = memchr::memchr(b'\n', &self.raw[self.copied..to]).map(|at| self.copied + at);
        after.or_else(|| memchr::memrchr(b'\n', &self.raw[from..self.copied]).map(|at| from + at))
    }

    pub fn finish(mut self) -> Spliced {
        self.keep(self.copied..self.raw.len());
        self.output
    }
}
