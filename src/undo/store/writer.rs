//! Writes the undo store. Old bytes go in before the change that loses them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use super::format::{FORMAT_VERSION, Line, Record};
use crate::config::Policy;
use crate::state::append::Appender;
use crate::state::{ALWAYS_KEPT, UNDO_SEGMENTS, is_older, remove};

/// Old data is evicted a segment at a time.
const SEGMENT_BYTES: u64 = 32 << 20;
/// A segment can only be read from its start, so finding the latest change costs this many records.
const SEGMENT_RECORDS: u32 = 1024;

/// A segment's number, and a length in it.
pub type Position = (u32, u64);

pub struct UndoWriter {
    pub folder: PathBuf,
    policy: &'static Policy,
    current: RefCell<Option<(u32, Appender)>>,
    /// How many records the current segment has, other than data.
    records: Cell<u32>,
    /// The number, size and end time of each full segment, oldest first.
    full: RefCell<VecDeque<(u32, u64, SystemTime)>>,
    last_change: Cell<u64>,
    /// The highest change that has a record.
    last_recorded: Cell<u64>,
    /// Records that will go out with the next one, in one write.
    held_back: RefCell<Vec<u8>>,
}

impl UndoWriter {
    pub fn new(folder: PathBuf, policy: &'static Policy) -> UndoWriter {
        UndoWriter {
            folder,
            policy,
            current: RefCell::default(),
            records: Cell::new(0),
            full: RefCell::default(),
            last_change: Cell::new(0),
            last_recorded: Cell::new(0),
            held_back: RefCell::default(),
        }
    }

    pub fn next_change(&self) -> u64 {
        self.last_change.replace(self.last_change.get() + 1) + 1
    }

    /// How much more can be saved, once what may be evicted is gone.
    pub fn room(&self) -> u64 {
        let full = self.full.borrow();
        let recent = full
            .iter()
            .filter(|(_, _, ended)| !is_older(*ended, ALWAYS_KEPT))
            .map(|(_, size, _)| size);
        let used = recent.sum::<u64>() + self.position().1;
        (self.policy.limits.undo_bytes as u64).saturating_sub(used)
    }

    pub fn check_in_place(&self) -> io::Result<()> {
        match &*self.current.borrow() {
            Some((_, segment)) => segment.check_in_place(),
            None if self.folder.is_dir() => Ok(()),
            None => Err(crate::state::removed(&self.folder)),
        }
    }

    pub fn position(&self) -> Position {
        self.current
            .borrow()
            .as_ref()
            .map_or((0, 0), |(number, segment)| (*number, segment.length))
    }

    pub fn write(&self, change: u64, record: Record) -> io::Result<()> {
        self.hold_back(&[&encode(change, record)?])?;
        self.records.update(|records| records + 1);
        self.last_recorded.update(|last| last.max(change));
        self.flush()
    }

    /// Returns the piece that holds `bytes`. Call `write` or `flush` before the next `await`, and
    /// believe the piece only if that succeeds.
    pub fn save(&self, change: u64, bytes: &[u8]) -> io::Result<(u32, u64, u32)> {
        let (segment, end) =
            self.hold_back(&[&encode(change, Record::Data(bytes.len() as u64))?, bytes])?;
        Ok((segment, end - bytes.len() as u64, bytes.len() as u32))
    }

    pub fn flush(&self) -> io::Result<()> {
        let records = self.held_back.take();
        match self.current.borrow_mut().as_mut() {
            Some((_, segment)) => segment.append(&records),
            None => Ok(()),
        }
    }

    pub fn sync_to(&self, (number, length): Position) -> io::Result<()> {
        match &mut *self.current.borrow_mut() {
            Some((current, segment)) if *current == number => segment.sync_to(length),
            // An earlier segment was synced when it was closed.
            _ => Ok(()),
        }
    }

    fn hold_back(&self, parts: &[&[u8]]) -> io::Result<Position> {
        let mut current = self.current.borrow_mut();
        let mut held_back = self.held_back.borrow_mut();
        let has_room = self.records.get() < SEGMENT_RECORDS;
        let (number, segment) = match &mut *current {
            Some(open) if has_room && open.1.length < SEGMENT_BYTES => open,
            closing => {
                let next = self.next_segment(closing.as_mut())?;
                self.records.set(0);
                closing.insert(next)
            }
        };
        for part in parts {
            held_back.extend_from_slice(part);
        }
        Ok((*number, segment.length + held_back.len() as u64))
    }

    fn next_segment(&self, closing: Option<&mut (u32, Appender)>) -> io::Result<(u32, Appender)> {
        let number = closing.as_ref().map_or(1, |(number, _)| number + 1);
        let path = UNDO_SEGMENTS.file(&self.folder, number);
        let mut segment = Appender::create(&path)?;
        let mut begin = || {
            let format = Record::Format(FORMAT_VERSION);
            segment.append(&encode(self.last_recorded.get(), format)?)?;
            if self.policy.sync {
                File::open(&self.folder)?.sync_all()?;
            }
            if let Some((number, full)) = closing {
                full.sync_to(if self.policy.sync { full.length } else { 0 })?;
                self.full
                    .borrow_mut()
                    .push_back((*number, full.length, SystemTime::now()));
            }
            io::Result::Ok(())
        };
        begin().inspect_err(|_| _ = remove(&path))?;
        self.evict();
        Ok((number, segment))
    }

    fn evict(&self) {
        let mut full = self.full.borrow_mut();
        let limits = &self.policy.limits;
        while let Some((number, _, ended)) = full
            .front()
            .copied()
            .filter(|(_, _, ended)| is_older(*ended, ALWAYS_KEPT))
        {
            let total: u64 = full.iter().map(|(_, size, _)| size).sum();
            if total + SEGMENT_BYTES <= limits.undo_bytes as u64
                && !is_older(ended, limits.undo_age)
            {
                break;
            }
            remove(&UNDO_SEGMENTS.file(&self.folder, number));
            full.pop_front();
        }
    }
}

fn encode(change: u64, record: Record) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&Line { change, record })?;
    line.push(b'\n');
    Ok(line)
}
