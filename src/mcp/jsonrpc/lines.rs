//! Splits input into lines, holding no more than the limit in memory.

use std::ops::Range;

use crate::util::io::Pipe;

const READ_BYTES: usize = 64 * 1024;

/// One line of input.
pub enum Line<'a> {
    /// Without its `\n`.
    Whole(&'a [u8]),
    TooLong,
}

/// A reader of lines.
pub struct Lines {
    pipe: Pipe,
    limit: usize,
    buffer: Vec<u8>,
    /// Where the next line starts, and how far it is known to have no end.
    start: usize,
    searched: usize,
    /// The rest of a line that was reported as too long is being thrown away.
    skipping: bool,
    ended: bool,
    /// What `next` gave last: a line's range, or `None` for one that was too long.
    last: Option<Option<Range<usize>>>,
    repeat: bool,
}

impl Lines {
    pub fn new(pipe: Pipe, limit: usize) -> Lines {
        Lines {
            pipe,
            limit,
            buffer: Vec::new(),
            start: 0,
            searched: 0,
            skipping: false,
            ended: false,
            last: None,
            repeat: false,
        }
    }

    /// The next line that is not blank. Safe to cancel.
    pub async fn next(&mut self) -> Option<Line<'_>> {
        if !std::mem::take(&mut self.repeat) {
            self.last = self.find_next().await;
        }
        match self.last.clone()? {
            Some(line) => Some(Line::Whole(&self.buffer[line])),
            None => Some(Line::TooLong),
        }
    }

    /// Makes `next` give again what it has just given.
    pub fn unread(&mut self) {
        self.repeat = true;
    }

    async fn find_next(&mut self) -> Option<Option<Range<usize>>> {
        loop {
            let newline =
                memchr::memchr(b'\n', &self.buffer[self.searched..]).map(|at| self.searched + at);
            let unfinished =
                (self.ended && self.start < self.buffer.len()).then_some(self.buffer.len());
            if let Some(end) = newline.or(unfinished) {
                let line = self.start..end;
                self.start = (end + 1).min(self.buffer.len());
                self.searched = self.start;
                if std::mem::take(&mut self.skipping)
                    || self.buffer[line.clone()].trim_ascii().is_empty()
                {
                    continue;
                }
                return Some(Some(line).filter(|line| line.len() <= self.limit));
            }
            if self.ended {
                return None;
            }
            if self.skipping || self.buffer.len() - self.start > self.limit {
                self.start = self.buffer.len();
                self.searched = self.buffer.len();
                if !std::mem::replace(&mut self.skipping, true) {
                    return Some(None);
                }
            }
            self.fill().await;
        }
    }

    async fn fill(&mut self) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        if self.buffer.len() < READ_BYTES && self.buffer.capacity() > 32 * READ_BYTES {
            self.buffer.shrink_to(READ_BYTES);
        }
        self.searched = self.buffer.len();
        if self.buffer.capacity() - self.buffer.len() < READ_BYTES / 2 {
            let length = self.buffer.len();
            let doubled = length.min(self.limit.saturating_sub(length));
            self.buffer.reserve_exact(doubled.max(READ_BYTES));
        }
        self.ended = !matches!(self.pipe.read(&mut self.buffer).await, Ok(1..));
    }
}
