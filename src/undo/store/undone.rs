//! Which changes have been undone. An undo can itself be undone, and then no longer counts.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::format::{UNDONE_FILE, parse_change_id};

/// How many undos of undos are followed. Only a damaged file has a loop.
const MAX_FOLLOWED: usize = 256;
const STARTED: &str = "started ";
const IN_PART: &str = "part ";

/// How far an undo has come. One that was started and never finished was stopped, or failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Started,
    /// It has finished, and took back only some of the change.
    InPart,
    Finished,
}

/// For each change's number, the ids of its undos.
type Marks = BTreeMap<u64, BTreeMap<String, Progress>>;

/// A cache of what has been undone. It reads each session's marks when they are first needed.
pub struct Undone {
    sessions_folder: PathBuf,
    marks: BTreeMap<String, Marks>,
}

fn read(folder: &Path) -> Marks {
    // A confined session cannot read another's marks, so to it the user's undo is final.
    let listed = fs::read_to_string(folder.join(UNDONE_FILE)).unwrap_or_default();
    let mut marks = Marks::new();
    let lines = listed.split_inclusive('\n');
    for line in lines.filter_map(|line| line.strip_suffix('\n')) {
        let (line, progress) = match (line.strip_prefix(STARTED), line.strip_prefix(IN_PART)) {
            (Some(rest), _) => (rest, Progress::Started),
            (_, Some(rest)) => (rest, Progress::InPart),
            (None, None) => (line, Progress::Finished),
        };
        let (number, undo) = line.split_once(' ').unwrap_or((line, ""));
        if let Ok(number) = number.parse() {
            let undos = marks.entry(number).or_default();
            undos.insert(undo.to_owned(), progress);
        }
    }
    marks
}

/// Notes how far `undo` has come with each of these changes of the session in `folder`.
pub fn mark(
    folder: &Path,
    changes: impl Iterator<Item = (u64, Progress)>,
    undo: &str,
    sync: bool,
) -> io::Result<()> {
    let line = |(number, progress)| {
        let prefix = match progress {
            Progress::Started => STARTED,
            Progress::InPart => IN_PART,
            Progress::Finished => "",
        };
        format!("{prefix}{number} {undo}\n")
    };
    let lines: String = changes.map(line).collect();
    let mut file = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(folder.join(UNDONE_FILE))?;
    let length = file.metadata()?.len();
    // Half a line would swallow the next mark.
    file.write_all(lines.as_bytes())
        .inspect_err(|_| _ = file.set_len(length))?;
    if sync { file.sync_all() } else { Ok(()) }
}

impl Undone {
    pub fn new(sessions_folder: &Path) -> Undone {
        Undone {
            sessions_folder: sessions_folder.into(),
            marks: BTreeMap::new(),
        }
    }

    /// Every undo that ever set out to take the change back.
    pub fn undos_of(&mut self, session: &str, number: u64) -> BTreeMap<String, Progress> {
        let marks = self
            .marks
            .entry(session.into())
            .or_insert_with(|| read(&self.sessions_folder.join(session)));
        marks.get(&number).cloned().unwrap_or_default()
    }

    /// The finished undos of the change that have not been undone themselves.
    pub fn standing_undos(&mut self, session: &str, number: u64) -> BTreeMap<String, Progress> {
        let mut undos = self.undos_of(session, number);
        undos.retain(|undo, progress| {
            let is_undone = |(session, number)| self.is_undone(session, number);
            *progress != Progress::Started && !parse_change_id(undo).is_some_and(is_undone)
        });
        undos
    }

    pub fn is_undone(&mut self, session: &str, number: u64) -> bool {
        self.has_standing_undo(session, number, &mut { MAX_FOLLOWED })
    }

    fn has_standing_undo(&mut self, session: &str, number: u64, steps_left: &mut usize) -> bool {
        let mut undos = self.undos_of(session, number);
        undos.retain(|_, progress| *progress == Progress::Finished);
        undos.keys().any(|undo| match parse_change_id(undo) {
            Some((session, number)) if *steps_left > 0 => {
                *steps_left -= 1;
                !self.has_standing_undo(session, number, steps_left)
            }
            _ => true,
        })
    }
}
