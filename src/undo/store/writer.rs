//! Writes the undo store. Old bytes go in before the change that loses them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use super::format::{Begin, FORMAT_VERSION, OWN_FILE, Record, encode};
use crate::config::Policy;
use crate::state::append::Appender;
use crate::state::{ALWAYS_KEPT, OPEN_CHANGES, UNDO_SEGMENTS, is_older, remove};

/// Old data is evicted a segment at a time.
const SEGMENT_BYTES: u64 = 32 << 20;
/// A segment can only be read from its start, so finding the latest change costs this many records.
const SEGMENT_RECORDS: u32 = 1024;

/// A segment's number, and a length in it.
pub type Position = (u32, u64);

/// The files of the open-ended changes that ended in one segment. They are evicted with it.
#[derive(Default)]
struct OwnFiles {
    changes: Vec<u32>,
    bytes: u64,
}

struct FullSegment {
    number: u32,
    bytes: u64,
    ended: SystemTime,
    own_files: OwnFiles,
}

impl FullSegment {
    fn size(&self) -> u64 {
        self.bytes + self.own_files.bytes
    }
}

pub struct UndoWriter {
    pub folder: PathBuf,
    policy: &'static Policy,
    current: RefCell<Option<(u32, Appender)>>,
    /// How many records the current segment has, other than data.
    records: Cell<u32>,
    /// Those of the current segment.
    own_files: RefCell<OwnFiles>,
    /// The open-ended changes that go on, each with the segment that it began in.
    open: RefCell<BTreeMap<u32, u32>>,
    /// Oldest first.
    full: RefCell<VecDeque<FullSegment>>,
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
            own_files: RefCell::default(),
            open: RefCell::default(),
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
        let mut used = self.position().1 + self.own_files.borrow().bytes;
        for segment in self.full.borrow().iter() {
            if !is_older(segment.ended, ALWAYS_KEPT) {
                used += segment.size();
            }
        }
        for change in self.open.borrow().keys() {
            used += self.own_file_bytes(*change);
        }
        (self.policy.limits.undo_bytes as u64).saturating_sub(used)
    }

    /// Begins an open-ended change. Its number and its file are for an `OpenWriter`.
    pub fn open_change(&self, mut begin: Begin) -> io::Result<(u64, File)> {
        self.check_in_place()?;
        let change = self.next_change();
        if change >= u64::from(OWN_FILE) {
            return Err(io::Error::other(
                "the session has made too many changes; restart it",
            ));
        }
        let path = OPEN_CHANGES.file(&self.folder, change as u32);
        let mut own = Appender::create(&path)?;
        own.append(&encode(0, Record::Format(FORMAT_VERSION))?)
            .and_then(|()| self.sync_folder())
            .inspect_err(|_| _ = remove(&path))?;
        begin.is_open = true;
        self.write(change, Record::Begin(begin))
            .inspect_err(|_| _ = remove(&path))?;
        if self.policy.sync {
            self.sync_to(self.position())?;
        }
        let segment = self.position().0;
        self.open.borrow_mut().insert(change as u32, segment);
        Ok((change, own.file))
    }

    /// Call it once the change's `OpenWriter` is done. Unless something `remains`, its file goes.
    pub fn end_open_change(&self, change: u64, remains: bool) -> io::Result<()> {
        let ended = self.write(change, Record::End(remains));
        let change = change as u32;
        self.open.borrow_mut().remove(&change);
        if ended.is_ok() && !remains {
            // Until the end is on disk, a reader needs the file.
            if self.policy.sync {
                self.sync_to(self.position())?;
            }
            remove(&OPEN_CHANGES.file(&self.folder, change));
            return Ok(());
        }
        let mut own_files = self.own_files.borrow_mut();
        own_files.changes.push(change);
        own_files.bytes += self.own_file_bytes(change);
        ended
    }

    fn own_file_bytes(&self, change: u32) -> u64 {
        let file = OPEN_CHANGES.file(&self.folder, change);
        file.metadata().map_or(0, |metadata| metadata.len())
    }

    fn sync_folder(&self) -> io::Result<()> {
        if self.policy.sync {
            File::open(&self.folder)?.sync_all()?;
        }
        Ok(())
    }

    pub fn check_in_place(&self) -> io::Result<()> {
        match &*self.current.borrow() {
            Some((_, segment)) => segment.check_in_place(),
            None if self.folder.is_dir() => Ok(()),
            None => Err(crate::state::removed(&self.folder)),
        }
    }

    pub fn position(&self) -> Position {
        match &*self.current.borrow() {
            Some((number, segment)) => (*number, segment.length),
            None => (0, 0),
        }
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
        let own_bytes = self.own_files.borrow().bytes;
        let (number, segment) = match &mut *current {
            Some(open) if has_room && open.1.length + own_bytes < SEGMENT_BYTES => open,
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
            self.sync_folder()?;
            if let Some((number, full)) = closing {
                full.sync_to(if self.policy.sync { full.length } else { 0 })?;
                self.full.borrow_mut().push_back(FullSegment {
                    number: *number,
                    bytes: full.length,
                    ended: SystemTime::now(),
                    own_files: self.own_files.take(),
                });
            }
            io::Result::Ok(())
        };
        begin().inspect_err(|_| _ = remove(&path))?;
        self.evict(SystemTime::now());
        Ok((number, segment))
    }

    /// Removes the full segments that are past the limits at this time.
    pub fn evict(&self, now: SystemTime) {
        let mut full = self.full.borrow_mut();
        let limits = &self.policy.limits;
        let oldest_open = self.open.borrow().values().copied().min();
        let mut total: u64 = full.iter().map(FullSegment::size).sum();
        while let Some(oldest) = full.front() {
            let age = now.duration_since(oldest.ended).unwrap_or_default();
            let is_kept = age <= ALWAYS_KEPT || oldest_open == Some(oldest.number);
            let fits = total + SEGMENT_BYTES <= limits.undo_bytes as u64;
            if is_kept || fits && age <= limits.undo_age {
                break;
            }
            remove(&UNDO_SEGMENTS.file(&self.folder, oldest.number));
            for change in &oldest.own_files.changes {
                remove(&OPEN_CHANGES.file(&self.folder, *change));
            }
            total -= oldest.size();
            full.pop_front();
        }
    }
}
