//! One session's log as a single stream: its rotated parts, then the current file.
//!
//! The session may be writing and rotating meanwhile. Rotation copies the current file byte for
//! byte, so a part's number and an offset name the same place before and after it. No descriptor is
//! kept between reads, so any number of trails can be open.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::record::MAX_LINE_BYTES;
use crate::state::{
    AUDIT_FOLDER, OLD_LOGS, SESSIONS_FOLDER, is_session_id, log_file, recovery, session_folder,
};

/// Most logs are only glanced at for their first time, so blocks start small.
const FIRST_BLOCK_BYTES: usize = 2048;
const BLOCK_BYTES: usize = 128 * 1024;
/// Reaches past the first record's `seq`.
const OPENING_BYTES: u64 = 64;

/// The sessions that have left anything on disk.
pub fn sessions(state: &Path) -> io::Result<BTreeSet<String>> {
    let mut sessions = BTreeSet::new();
    for (folder, suffix) in [(AUDIT_FOLDER, ".jsonl"), (SESSIONS_FOLDER, "")] {
        let entries = unless_missing(state.join(folder).read_dir())?;
        for entry in entries.into_iter().flatten() {
            let name = entry?.file_name();
            let id = name.to_str().and_then(|name| name.strip_suffix(suffix));
            sessions.extend(id.filter(|id| is_session_id(id)).map(String::from));
        }
    }
    Ok(sessions)
}

pub(super) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// A reader of one session's log, which yields whole lines only. After its end it can be read
/// again, for what has been written since.
#[derive(Default)]
pub struct LogReader {
    pub session: String,
    state: PathBuf,
    /// The part being read, or the one that the current file will become.
    part: u32,
    is_in_current: bool,
    offset: u64,
    line_number: u64,
    block: Vec<u8>,
    block_bytes: usize,
    consumed: usize,
    /// Half a line follows what has been read.
    pub is_cut_short: bool,
}

impl LogReader {
    pub fn new(state: &Path, session: &str) -> LogReader {
        LogReader {
            session: session.into(),
            state: state.into(),
            part: 1,
            is_in_current: true,
            block_bytes: FIRST_BLOCK_BYTES,
            ..LogReader::default()
        }
    }

    pub fn is_live(&self) -> bool {
        recovery::is_live(&self.state, &self.session)
    }

    /// Reads the next whole line, without its end. False when there is none. A line too long to be
    /// a record comes back empty.
    pub fn next_line(&mut self, line: &mut Vec<u8>) -> io::Result<bool> {
        line.clear();
        let mut length = 0;
        loop {
            if self.consumed == self.block.len() {
                self.refill()?;
            }
            let rest = &self.block[self.consumed..];
            // Only a line that is too long goes on in another block.
            let Some(end) = memchr::memchr(b'\n', rest) else {
                length += rest.len();
                self.consumed = self.block.len();
                if rest.is_empty() {
                    self.line_number += u64::from(length > 0);
                    return Ok(length > 0);
                }
                continue;
            };
            if length + end < MAX_LINE_BYTES {
                line.extend_from_slice(&rest[..end]);
            }
            self.consumed += end + 1;
            self.line_number += 1;
            return Ok(true);
        }
    }

    /// The file, and the number of the line that was read last.
    pub fn place(&self) -> (PathBuf, u64) {
        match self.is_in_current {
            true => (self.current_file(), self.line_number),
            false => (self.part_file(self.part), self.line_number),
        }
    }

    /// Whether the current file has been emptied and not yet written to.
    pub fn ends_in_rotation(&self) -> bool {
        self.part > 1 && self.offset == 0 && self.current_file().exists()
    }

    fn current_file(&self) -> PathBuf {
        log_file(&self.state, &self.session)
    }

    fn part_file(&self, number: u32) -> PathBuf {
        OLD_LOGS.file(&session_folder(&self.state, &self.session), number)
    }

    /// The first rotated part that is still to be read. One that repeats the current file does not
    /// count: it is being copied now, or was when the session crashed.
    fn next_part(&self) -> io::Result<Option<u32>> {
        let numbers = OLD_LOGS.numbers(&session_folder(&self.state, &self.session));
        let unread = self.part..u32::MAX;
        let Some(&number) = numbers.iter().find(|number| unread.contains(number)) else {
            return Ok(None);
        };
        // In this order, a rotation that ends between the two cannot make a whole part look like a
        // copy.
        let (current, current_length) = opening(&self.current_file())?;
        let (part, part_length) = opening(&self.part_file(number))?;
        let is_copy = current.starts_with(&part) && current_length >= part_length;
        Ok(Some(number).filter(|_| !is_copy || numbers.last() != Some(&number)))
    }

    fn move_to(&mut self, part: u32) {
        if part != self.part {
            (self.part, self.offset, self.line_number) = (part, 0, 0);
        }
    }

    fn refill(&mut self) -> io::Result<()> {
        loop {
            let part = self.next_part()?;
            self.is_in_current = part.is_none();
            self.move_to(part.unwrap_or(self.part));
            self.read_block()?;
            match part {
                Some(part) if self.block.is_empty() => self.move_to(part + 1),
                // The file was rotated under the read, which may have got its successor's bytes.
                None if self.next_part()?.is_some() => {}
                _ => break,
            }
        }
        self.offset += self.block.len() as u64;
        self.block_bytes = (self.block_bytes * 2).min(BLOCK_BYTES);
        Ok(())
    }

    fn read_block(&mut self) -> io::Result<()> {
        (self.block, self.consumed) = (Vec::with_capacity(self.block_bytes), 0);
        let Some(mut file) = unless_missing(File::open(self.place().0))? else {
            return Ok(());
        };
        file.seek(SeekFrom::Start(self.offset))?;
        while self.block.len() < MAX_LINE_BYTES {
            let start = self.block.len();
            let read = (&mut file)
                .take(self.block_bytes as u64)
                .read_to_end(&mut self.block)?;
            let end = memchr::memrchr(b'\n', &self.block[start..]).map(|at| start + at + 1);
            if end.is_some() || read == 0 {
                self.is_cut_short = end.is_none() && start > 0;
                self.block.truncate(end.unwrap_or(0));
                break;
            }
        }
        Ok(())
    }
}

/// A file's first bytes, and its length.
fn opening(path: &Path) -> io::Result<(Vec<u8>, u64)> {
    let Some(file) = unless_missing(File::open(path))? else {
        return Ok(Default::default());
    };
    let mut bytes = Vec::new();
    (&file).take(OPENING_BYTES).read_to_end(&mut bytes)?;
    Ok((bytes, file.metadata()?.len()))
}
