//! Reads a session's undo store. It may have been cut short by a crash, or damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

use super::format::{
    Begin, Effect, FORMAT_VERSION, Line, Record, RecordedStep, Saved, State, change_id,
};
use super::undone::Undone;
use crate::policy::AbsPath;
use crate::state::{SESSIONS_FOLDER, UNDO_SEGMENTS, hex, session_folder};

const MAX_LINE_BYTES: u64 = 16 << 20;
const MAX_PIECE_BYTES: u32 = 16 << 20;
const MAX_WHOLE_BYTES: u64 = 2 << 30;

#[derive(Clone, Debug)]
pub struct History {
    pub session: String,
    pub folder: PathBuf,
}

#[derive(Clone, Debug)]
pub struct RecordedChange {
    pub id: String,
    /// The store that it is in.
    pub history: History,
    pub number: u64,
    pub begin: Begin,
    /// In the order in which they were made.
    pub steps: Vec<RecordedStep>,
    /// The session died, or is still at work, in the middle of it.
    pub is_unfinished: bool,
    pub is_undone: bool,
}

/// The records of one change, from the segments read so far.
#[derive(Default)]
struct Gathered {
    begin: Option<Begin>,
    steps: BTreeMap<u64, RecordedStep>,
    void: BTreeSet<u64>,
    end: Option<bool>,
}

fn damaged(file: &Path, what: &str) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("{} {what}", file.display()),
    )
}

/// Hands `each` the segment's records, other than data. With `only`, the rest are not even parsed.
pub fn scan(
    segment: impl Read + Seek,
    only: Option<u64>,
    mut each: impl FnMut(Line),
) -> Result<(), &'static str> {
    let mut reader = BufReader::with_capacity(64 * 1024, segment);
    let mut line = Vec::new();
    let wanted = only.map(|number| format!("{{\"change\":{number},"));
    for index in 0.. {
        line.clear();
        (&mut reader)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .map_err(|_| "cannot be read")?;
        // A crash leaves half a line, or zeros, at the end. Nothing was changed on the strength of
        // it.
        if !line.ends_with(b"\n") || line.contains(&0) {
            break;
        }
        let is_data = line
            .splitn(2, |byte| *byte == b',')
            .nth(1)
            .is_some_and(|rest| rest.starts_with(b"\"data\""));
        if index > 0
            && !is_data
            && wanted
                .as_ref()
                .is_some_and(|start| !line.starts_with(start.as_bytes()))
        {
            continue;
        }
        match (
            index,
            serde_json::from_slice::<Line>(&line).map_err(|_| "is damaged")?,
        ) {
            (
                0,
                Line {
                    record: Record::Format(FORMAT_VERSION),
                    ..
                },
            ) => {}
            (0, _) => return Err("was written by a newer grantfs; upgrade to read it"),
            (
                _,
                Line {
                    record: Record::Data(length),
                    ..
                },
            ) => {
                let length = i64::try_from(length).map_err(|_| "is damaged")?;
                reader.seek_relative(length).map_err(|_| "is damaged")?;
            }
            (_, line) => each(line),
        }
    }
    Ok(())
}

impl History {
    pub fn of(state: &Path, session: &str) -> History {
        History {
            session: session.into(),
            folder: session_folder(state, session),
        }
    }

    /// The sessions that have changed something, with the time of the last change, latest first.
    pub fn all(state: &Path) -> Vec<(jiff::Timestamp, History)> {
        let dated = |entry: fs::DirEntry| {
            let history = History::of(state, entry.file_name().to_str()?);
            let last = UNDO_SEGMENTS.file(
                &history.folder,
                *UNDO_SEGMENTS.numbers(&history.folder).last()?,
            );
            Some((
                last.metadata().ok()?.modified().ok()?.try_into().ok()?,
                history,
            ))
        };
        let mut all: Vec<(jiff::Timestamp, _)> = state
            .join(SESSIONS_FOLDER)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(dated)
            .collect();
        all.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
        all
    }

    /// Hands `each` the changes that left something behind, latest first, until it returns false.
    /// Only as many segments are read as that takes.
    fn newest_first(
        &self,
        only: Option<u64>,
        mut each: impl FnMut(RecordedChange) -> bool,
    ) -> io::Result<()> {
        let mut gathered = BTreeMap::<u64, Gathered>::new();
        let mut undone = self.undone();
        for number in UNDO_SEGMENTS.numbers(&self.folder).into_iter().rev() {
            let file = UNDO_SEGMENTS.file(&self.folder, number);
            let gather = |Line { change, record }| {
                let change = gathered.entry(change).or_default();
                match record {
                    Record::Begin(begin) => change.begin = Some(begin),
                    Record::Step(step) => drop(change.steps.insert(step.index, *step)),
                    Record::Void(index) => drop(change.void.insert(index)),
                    Record::End(remains) => change.end = Some(remains),
                    Record::Format(_) | Record::Data(_) => {}
                }
            };
            scan(File::open(&file)?, only, gather).map_err(|what| damaged(&file, what))?;
            let begun: Vec<_> = gathered
                .extract_if(.., |_, change| change.begin.is_some())
                .collect();
            for (
                number,
                Gathered {
                    begin,
                    steps,
                    void,
                    end,
                },
            ) in begun.into_iter().rev()
            {
                let steps: Vec<_> = steps
                    .into_values()
                    .filter(|step| !void.contains(&step.index))
                    .collect();
                let Some(begin) = begin.filter(|_| end != Some(false) && !steps.is_empty()) else {
                    continue;
                };
                let id = change_id(&self.session, number);
                let is_undone = undone.is_undone(&self.session, number);
                let history = self.clone();
                if !each(RecordedChange {
                    id,
                    history,
                    number,
                    begin,
                    steps,
                    is_unfinished: end.is_none(),
                    is_undone,
                }) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Up to `most` of the changes that `wanted` accepts, latest first.
    pub fn latest(
        &self,
        most: usize,
        wanted: impl Fn(&RecordedChange) -> bool,
    ) -> io::Result<Vec<RecordedChange>> {
        let mut found = Vec::new();
        self.newest_first(None, |change| {
            found.extend(Some(change).filter(&wanted));
            found.len() < most
        })?;
        Ok(found)
    }

    /// The changes after the one with this number, latest first.
    pub fn since(&self, number: u64) -> io::Result<Vec<RecordedChange>> {
        let mut found = Vec::new();
        self.newest_first(None, |change| {
            let is_later = change.number > number;
            found.extend(is_later.then_some(change));
            is_later
        })?;
        Ok(found)
    }

    /// Of the latest change that was begun, whatever came of it.
    pub fn last_number(&self) -> io::Result<u64> {
        let mut last = 0;
        for number in UNDO_SEGMENTS.numbers(&self.folder).into_iter().rev() {
            let file = UNDO_SEGMENTS.file(&self.folder, number);
            let mut has_begin = false;
            let note = |line: Line| {
                last = last.max(line.change);
                has_begin |= matches!(line.record, Record::Begin(_));
            };
            scan(File::open(&file)?, None, note).map_err(|what| damaged(&file, what))?;
            if has_begin {
                break;
            }
        }
        Ok(last)
    }

    pub fn find(&self, number: u64) -> io::Result<Option<RecordedChange>> {
        let mut found = None;
        self.newest_first(Some(number), |change| found.replace(change).is_some())?;
        Ok(found)
    }

    /// The latest standing change after `earlier` that moved or deleted something that `earlier`
    /// touched. The files cannot show that: a name may be in use again, or free as it was before.
    ///
    /// So does one that put something in a folder that `earlier` moved from a name that
    /// `is_guarded`: moving the folder back would carry that into a pattern.
    pub fn displacing(
        &self,
        earlier: &RecordedChange,
        is_guarded: impl Fn(&AbsPath) -> bool,
        is_undone_too: impl Fn(&RecordedChange) -> bool,
    ) -> io::Result<Option<RecordedChange>> {
        let guarded_moves = earlier.steps.iter().filter_map(|step| match &step.effect {
            Effect::Move { to, .. } if is_guarded(&step.path) => Some(to),
            _ => None,
        });
        let guarded: Vec<_> = guarded_moves.collect();
        let plants = |step: &RecordedStep| {
            step.touched()
                .any(|path| guarded.iter().any(|to| to.strictly_covers(path)))
        };
        let touched: BTreeSet<_> = earlier
            .steps
            .iter()
            .flat_map(RecordedStep::touched)
            .collect();
        let displaces = |step: &RecordedStep| match step.effect {
            Effect::Move { .. } => touched.iter().any(|path| step.path.covers(path)),
            Effect::Set {
                after: State::Absent,
                ..
            } => touched.contains(&step.path),
            Effect::Set { .. } | Effect::Patch { .. } | Effect::OwnerMode { .. } => false,
        };
        let mut found = None;
        self.newest_first(None, |change| {
            if change.number <= earlier.number {
                return false;
            }
            found = Some(change).filter(|change| {
                change.is_standing()
                    && !is_undone_too(change)
                    && change
                        .steps
                        .iter()
                        .any(|step| displaces(step) || plants(step))
            });
            found.is_none()
        })?;
        Ok(found)
    }

    /// Whether the oldest changes have been evicted.
    pub fn is_partial(&self) -> bool {
        UNDO_SEGMENTS
            .numbers(&self.folder)
            .first()
            .is_some_and(|first| *first > 1)
    }

    /// Whether a segment is missing between two others.
    pub fn has_gap(&self) -> bool {
        let numbers = UNDO_SEGMENTS.numbers(&self.folder);
        numbers.windows(2).any(|pair| pair[1] - pair[0] > 1)
    }

    pub fn piece(&self, (segment, offset, length): (u32, u64, u32)) -> io::Result<Vec<u8>> {
        let file = UNDO_SEGMENTS.file(&self.folder, segment);
        if length > MAX_PIECE_BYTES {
            return Err(damaged(&file, "is damaged"));
        }
        let mut bytes = vec![0; length as usize];
        File::open(&file)?
            .read_exact_at(&mut bytes, offset)
            .map_err(|_| damaged(&file, "is cut short"))?;
        Ok(bytes)
    }

    /// Hands `each` the saved bytes, a piece at a time. Believe them only if it succeeds.
    pub fn for_each_piece(&self, saved: &Saved, mut each: impl FnMut(Vec<u8>)) -> io::Result<()> {
        let mut hasher = Sha256::new();
        for piece in &saved.pieces {
            let bytes = self.piece(*piece)?;
            hasher.update(&bytes);
            each(bytes);
        }
        if hex(&hasher.finalize()) != saved.sha256 {
            return Err(damaged(&self.folder, "holds saved bytes that are damaged"));
        }
        Ok(())
    }

    /// For what has been in memory before, such as the bytes under one write.
    pub fn whole(&self, saved: &Saved) -> io::Result<Vec<u8>> {
        if saved.length() > MAX_WHOLE_BYTES {
            return Err(damaged(&self.folder, "holds saved bytes that are damaged"));
        }
        let mut bytes = Vec::new();
        self.for_each_piece(saved, |piece| bytes.extend(piece))?;
        Ok(bytes)
    }

    /// The saved bytes that lie in `range`, unchecked.
    pub fn part(&self, saved: &Saved, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut start = 0;
        for &(segment, offset, length) in &saved.pieces {
            let end = start + u64::from(length);
            let wanted = range.start.max(start)..range.end.min(end);
            if !wanted.is_empty() {
                let offset = offset.saturating_add(wanted.start - start);
                bytes.extend(self.piece((segment, offset, (wanted.end - wanted.start) as u32))?);
            }
            start = end;
        }
        Ok(bytes)
    }

    pub(super) fn undone(&self) -> Undone {
        Undone::new(self.folder.parent().unwrap_or(&self.folder))
    }

    /// The store of another session with the same state folder.
    pub(super) fn sibling(&self, session: &str) -> History {
        History {
            session: session.into(),
            folder: self.folder.with_file_name(session),
        }
    }

    /// Nothing was changed, or all of it has been evicted.
    pub fn is_empty(&self) -> bool {
        UNDO_SEGMENTS.numbers(&self.folder).is_empty()
    }
}

impl RecordedChange {
    /// Whether a plain `undo` would pick it.
    pub fn is_standing(&self) -> bool {
        !self.is_undone && !self.begin.is_undo
    }

    pub fn summary(&self) -> String {
        super::format::summary(&self.begin.verb, &self.begin.paths)
    }
}
