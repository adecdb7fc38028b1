//! Reads a session's undo store. It may have been cut short by a crash, or damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

use super::format::{
    Begin, Effect, FORMAT_VERSION, Line, MAX_LOGGED_PATHS, OWN_FILE, PathResult, Record,
    RecordedStep, Saved, State, Time, change_id, time_of,
};
use super::open::OpenSteps;
use super::undone::Undone;
use crate::policy::AbsPath;
use crate::state::{OPEN_CHANGES, SESSIONS_FOLDER, UNDO_SEGMENTS, hex, session_folder};
use crate::util::escape::Escaped;
use crate::wire::supervisor::GitNote;

const MAX_LINE_BYTES: u64 = 16 << 20;
/// In a change's summary.
const MAX_GIT_NOTES: usize = 3;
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
    /// Of an open-ended change, oldest first. Each has a time of its own among the change's steps.
    pub results: Vec<PathResult>,
    pub git: Vec<GitNote>,
    /// When the change was last known to be at work.
    pub last_record: Time,
    /// The session died, or is still at work, in the middle of it.
    pub is_unfinished: bool,
    pub is_undone: bool,
}

/// The lines of one change, from the segments read so far. Most are never parsed.
#[derive(Default)]
struct Gathered {
    has_begin: bool,
    /// Each with its segment's number.
    lines: Vec<(u32, Vec<u8>)>,
}

fn damaged(file: &Path, what: &str) -> io::Error {
    let message = format!("{} {what}", file.display());
    io::Error::new(io::ErrorKind::InvalidData, message)
}

/// A line's change and the key of its record, without parsing the rest.
fn heading(line: &[u8]) -> Option<(u64, &[u8])> {
    let mut parts = line
        .strip_prefix(b"{\"change\":")?
        .split(|byte| *byte == b'"');
    let number = str::from_utf8(parts.next()?.strip_suffix(b",")?).ok()?;
    Some((number.parse().ok()?, parts.next()?))
}

/// A line's record. To parse it as a `Line`, serde would first build a tree of all its values.
fn parse(line: &[u8]) -> Result<Record, &'static str> {
    let comma = memchr::memchr(b',', line).ok_or("is damaged")?;
    let record = [b"{", &line[comma + 1..]].concat();
    let record = str::from_utf8(&record).map_err(|_| "is damaged")?;
    serde_json::from_str(record).map_err(|_| "is damaged")
}

/// Hands `each` the segment's lines, other than data, with their change and whether they begin it.
/// With `only`, the lines of other changes are passed over, even if they are damaged. Returns the
/// highest change of the segments before this one.
pub fn scan(
    segment: impl Read + Seek,
    only: Option<u64>,
    mut each: impl FnMut(u64, bool, &[u8]),
) -> Result<u64, &'static str> {
    let mut reader = BufReader::with_capacity(64 * 1024, segment);
    let mut line = Vec::new();
    let mut last_before = 0;
    for index in 0.. {
        line.clear();
        (&mut reader)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .map_err(|_| "cannot be read")?;
        // A crash leaves half a line, or zeros, at the end. Nothing was changed on the strength of
        // it.
        if !line.ends_with(b"\n") || memchr::memchr(0, &line).is_some() {
            break;
        }
        if index == 0 {
            let first: Line = serde_json::from_slice(&line).map_err(|_| "is damaged")?;
            if !matches!(first.record, Record::Format(1..=FORMAT_VERSION)) {
                return Err("was written by a newer grantfs; upgrade to read it");
            }
            last_before = first.change;
            continue;
        }
        match heading(&line) {
            Some((_, b"data")) => {
                let length = data_length(&line).ok_or("is damaged")?;
                reader.seek_relative(length).map_err(|_| "is damaged")?;
            }
            found if only.is_some() && found.map(|(change, _)| change) != only => {}
            Some((change, b"begin")) => each(change, true, &line),
            Some((
                change,
                b"step" | b"void" | b"end" | b"skipped" | b"result" | b"again" | b"alive" | b"git",
            )) => each(change, false, &line),
            _ => return Err("is damaged"),
        }
    }
    Ok(last_before)
}

fn data_length(line: &[u8]) -> Option<i64> {
    let fields = line.strip_suffix(b"}\n")?;
    let digits = fields.rsplit(|byte| *byte == b':').next()?;
    let length: u64 = str::from_utf8(digits).ok()?.parse().ok()?;
    length.try_into().ok()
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
        let mut all = Vec::new();
        let entries = state.join(SESSIONS_FOLDER).read_dir();
        for entry in entries.into_iter().flatten().flatten() {
            if let Some(session) = entry.file_name().to_str() {
                let history = History::of(state, session);
                all.extend(history.last_written().zip(Some(history)));
            }
        }
        all.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
        all
    }

    fn last_written(&self) -> Option<jiff::Timestamp> {
        let last = self.file_of(*UNDO_SEGMENTS.numbers(&self.folder).last()?);
        last.metadata().ok()?.modified().ok()?.try_into().ok()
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
        let mut segments = UNDO_SEGMENTS.numbers(&self.folder);
        while let Some(segment) = segments.pop() {
            let file = UNDO_SEGMENTS.file(&self.folder, segment);
            let gather = |change, is_begin, line: &[u8]| {
                let change = gathered.entry(change).or_default();
                change.has_begin |= is_begin;
                change.lines.push((segment, line.to_vec()));
            };
            let last_before =
                scan(File::open(&file)?, only, gather).map_err(|what| damaged(&file, what))?;
            // A change that is retried begins again, perhaps after later ones. It waits its turn.
            let is_due = |number| number > last_before || segments.is_empty();
            let begun: Vec<_> = gathered
                .extract_if(.., |number, change| change.has_begin && is_due(*number))
                .collect();
            for (number, lines) in begun.into_iter().rev() {
                if let Some(change) = self.assemble(number, lines, &mut undone)?
                    && !each(change)
                {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// `None` if the change left nothing behind.
    fn assemble(
        &self,
        number: u64,
        mut gathered: Gathered,
        undone: &mut Undone,
    ) -> io::Result<Option<RecordedChange>> {
        let mut begin = None;
        let mut steps = BTreeMap::new();
        let mut void = BTreeSet::new();
        let mut end = None;
        gathered.lines.sort_by_key(|(segment, _)| *segment);
        for (segment, line) in gathered.lines {
            let in_segment = |what| damaged(&UNDO_SEGMENTS.file(&self.folder, segment), what);
            match parse(&line).map_err(in_segment)? {
                Record::Begin(record) => begin = Some(record),
                Record::Step(step) => drop(steps.insert(step.index, *step)),
                Record::Void(index) => drop(void.insert(index)),
                Record::End(remains) => end = Some(remains),
                _ => return Err(in_segment("is damaged")),
            }
        }
        steps.retain(|index, _| !void.contains(index));
        let Some(mut begin) = begin.filter(|_| end != Some(false)) else {
            return Ok(None);
        };
        let mut steps = Vec::from_iter(steps.into_values());
        let (mut results, mut git) = (Vec::new(), Vec::new());
        let mut last_record = begin.time.parse().map_or(0, time_of);
        // The clock may have been set back.
        for step in &mut steps {
            step.time = step.time.max(last_record);
            last_record = step.time;
        }
        if begin.is_open {
            OpenSteps {
                steps,
                results,
                git,
                last_record,
                ..
            } = self.read_own_file(number)?;
        }
        // Its start names only the first, or the first few.
        if begin.is_open || begin.paths.len() == MAX_LOGGED_PATHS {
            let mut known = BTreeSet::new();
            let paths = steps.iter().map(|step| &step.path);
            begin.paths = paths.filter(|path| known.insert(*path)).cloned().collect();
        }
        if steps.is_empty() {
            return Ok(None);
        }
        Ok(Some(RecordedChange {
            id: change_id(&self.session, number),
            history: self.clone(),
            number,
            begin,
            steps,
            results,
            git,
            last_record,
            is_unfinished: end.is_none(),
            is_undone: undone.is_undone(&self.session, number),
        }))
    }

    fn read_own_file(&self, number: u64) -> io::Result<OpenSteps> {
        let file = OPEN_CHANGES.file(&self.folder, number as u32);
        let opened = File::open(&file).map_err(|_| damaged(&file, "cannot be read"))?;
        let mut lines = Vec::new();
        scan(opened, None, |_, _, line| lines.push(parse(line)))
            .map_err(|what| damaged(&file, what))?;
        let mut void = BTreeSet::new();
        for line in &lines {
            if let Ok(Record::Void(index)) = line {
                void.insert(*index);
            }
        }
        let mut open = OpenSteps::default();
        for line in lines {
            let record = line.map_err(|what| damaged(&file, what))?;
            match &record {
                Record::Step(step) | Record::Skipped(step) if void.contains(&step.index) => {}
                _ => open.add(record),
            }
        }
        Ok(open)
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
        Ok(self.after_last(|change| change.number <= number)?.1)
    }

    /// The number of the latest change that `is_earlier` accepts, or else 0, and the changes after
    /// it, latest first.
    pub fn after_last(
        &self,
        is_earlier: impl Fn(&RecordedChange) -> bool,
    ) -> io::Result<(u64, Vec<RecordedChange>)> {
        let (mut last, mut later) = (0, Vec::new());
        self.newest_first(None, |change| {
            if is_earlier(&change) {
                last = change.number;
                return false;
            }
            later.push(change);
            true
        })?;
        Ok((last, later))
    }

    /// Of the latest change that was begun, whatever came of it.
    pub fn last_number(&self) -> io::Result<u64> {
        let mut last = 0;
        for number in UNDO_SEGMENTS.numbers(&self.folder).into_iter().rev() {
            let file = UNDO_SEGMENTS.file(&self.folder, number);
            let mut has_begin = false;
            let note = |change, is_begin, _: &[u8]| {
                last = last.max(change);
                has_begin |= is_begin;
            };
            let last_before =
                scan(File::open(&file)?, None, note).map_err(|what| damaged(&file, what))?;
            last = last.max(last_before);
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
        let is_planted = |path: &AbsPath| guarded.iter().any(|to| to.strictly_covers(path));
        let touched = BTreeSet::from_iter(earlier.touched());
        let displaces = |step: &RecordedStep| match &step.effect {
            Effect::Move { .. } => touched.iter().any(|path| step.path.covers(path)),
            Effect::Set { after, .. } => *after == State::Absent && touched.contains(&step.path),
            Effect::Patch { .. } | Effect::FolderMode(_) => false,
        };
        let mut found = None;
        self.newest_first(None, |change| {
            if change.number <= earlier.number {
                return false;
            }
            if change.is_standing()
                && !is_undone_too(&change)
                && (change.steps.iter().any(displaces) || change.touched().any(is_planted))
            {
                found = Some(change);
            }
            found.is_none()
        })?;
        Ok(found)
    }

    /// Whether the oldest changes have been evicted.
    pub fn is_partial(&self) -> bool {
        let numbers = UNDO_SEGMENTS.numbers(&self.folder);
        numbers.first().is_some_and(|first| *first > 1)
    }

    /// Whether a segment is missing between two others.
    pub fn has_gap(&self) -> bool {
        let numbers = UNDO_SEGMENTS.numbers(&self.folder);
        numbers.windows(2).any(|pair| pair[1] - pair[0] > 1)
    }

    /// The file that a piece with this segment is in.
    pub fn file_of(&self, segment: u32) -> PathBuf {
        match segment.checked_sub(OWN_FILE) {
            Some(change) => OPEN_CHANGES.file(&self.folder, change),
            None => UNDO_SEGMENTS.file(&self.folder, segment),
        }
    }

    pub fn piece(&self, (segment, offset, length): (u32, u64, u32)) -> io::Result<Vec<u8>> {
        let file = self.file_of(segment);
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
        for piece in saved.pieces_in(range) {
            bytes.extend(self.piece(piece)?);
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

    pub fn touched(&self) -> impl Iterator<Item = &AbsPath> {
        self.steps.iter().flat_map(RecordedStep::touched)
    }

    pub fn summary(&self) -> String {
        let (verb, mut paths) = (&self.begin.verb, self.begin.paths.clone());
        let mut repository = None;
        if self.begin.is_open || self.begin.takes_back() {
            repository = paths.iter().find_map(AbsPath::above_git);
            paths.retain(|path| path.above_git().is_none());
        }
        let mut summary = match self.git.first().map(|it| it.top.clone()).or(repository) {
            Some(top) if paths.is_empty() => format!("{verb} the repository {top}"),
            _ => super::format::summary(verb, &paths),
        };
        let notes = self.git.iter().filter(|note| !note.words.is_empty());
        for note in notes.take(MAX_GIT_NOTES) {
            summary += &format!(" [git in {}: {}]", note.top, Escaped(&note.words));
        }
        match &self.begin.command {
            Some(command) => format!("{summary}, from `{}`", Escaped(command)),
            None => summary,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn begin(change: u64, verb: &str) -> String {
        let begin = format!(r#"{{"time":"","verb":"{verb}","paths":[],"isUndo":false}}"#);
        format!("{{\"change\":{change},\"begin\":{begin}}}\n")
    }

    fn step(change: u64) -> String {
        let effect = r#"{"set":{"before":"unsaved","after":"absent"}}"#;
        let step = format!(r#"{{"index":0,"grant":"/","path":"/a","effect":{effect}}}"#);
        format!("{{\"change\":{change},\"step\":{step}}}\n")
    }

    fn write_segment(history: &History, number: u32, last_before: u64, lines: &[String]) {
        let first = format!("{{\"change\":{last_before},\"format\":1}}\n");
        let file = UNDO_SEGMENTS.file(&history.folder, number);
        fs::create_dir_all(&history.folder).unwrap();
        fs::write(file, first + &lines.concat()).unwrap();
    }

    #[test]
    fn a_change_retried_in_a_later_segment_keeps_its_place() {
        let state = tempfile::tempdir().unwrap();
        let history = History::of(state.path(), "a");
        write_segment(
            &history,
            1,
            0,
            &[begin(1, "try"), begin(2, "edit"), step(2)],
        );
        write_segment(&history, 2, 2, &[begin(1, "retry"), step(1)]);

        let all = history.since(0).unwrap();
        let verbs = Vec::from_iter(all.iter().map(|change| &change.begin.verb));
        assert_eq!(verbs, ["edit", "retry"]);
        assert_eq!(history.since(1).unwrap().len(), 1);
        assert_eq!(history.last_number().unwrap(), 2);
    }

    #[test]
    fn damage_to_the_latest_change_is_reported() {
        let state = tempfile::tempdir().unwrap();
        let history = History::of(state.path(), "a");
        for word in ["change", "begin", "verb", "step", "effect"] {
            let latest = (begin(2, "edit") + &step(2)).replace(word, "x");
            write_segment(&history, 1, 0, &[begin(1, "edit"), step(1), latest]);
            assert!(history.latest(1, |_| true).is_err(), "{word}");
        }
    }
}
