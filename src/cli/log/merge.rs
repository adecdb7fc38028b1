//! Merges the sessions' logs by time. Only sessions that overlap in time hold a buffer at once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::audit::reader::LogReader;
use crate::audit::record::{Record, Unreadable, time_of};
use crate::state::log_file;
use crate::util::escape::Escaped;

struct Cursor {
    reader: LogReader,
    /// The next line to hand over.
    line: Vec<u8>,
    has_warned: bool,
}

pub struct Merge<'a> {
    state: &'a Path,
    /// Leaves out all but this gateway user's sessions.
    user: Option<&'a str>,
    pub has_found_user: bool,
    known: BTreeSet<String>,
    /// By the time of each session's next record. `None` until its first one is due.
    queue: BTreeMap<([u8; 24], String), Option<Box<Cursor>>>,
    /// Live sessions that have been read to their end.
    idle: Vec<Cursor>,
    /// Some log could not be read; the user has been told.
    pub is_incomplete: bool,
}

impl<'a> Merge<'a> {
    pub fn new(state: &'a Path, user: Option<&'a str>) -> Merge<'a> {
        Merge {
            state,
            user,
            has_found_user: false,
            known: BTreeSet::new(),
            queue: BTreeMap::new(),
            idle: Vec::new(),
            is_incomplete: false,
        }
    }

    /// Picks up new sessions, and what live ones have written since the last `drain`.
    pub fn refresh(&mut self, sessions: BTreeSet<String>) {
        for cursor in std::mem::take(&mut self.idle) {
            self.advance(Box::new(cursor));
        }
        let mut line = Vec::new();
        for session in sessions {
            // A session's folder is made just before its log, and must not pass for one that has
            // ended.
            if self.known.contains(&session) || !log_file(self.state, &session).exists() {
                continue;
            }
            // An error shows again when the log is really read.
            let mut reader = LogReader::new(self.state, &session);
            let has_begun = reader.next_line(&mut line).unwrap_or(true);
            if self.user.is_some() && user_of(&line, &mut reader).as_deref() != self.user {
                self.known.extend(has_begun.then_some(session));
                continue;
            }
            self.has_found_user = true;
            self.queue
                .insert((time_of(&line).unwrap_or_default(), session.clone()), None);
            self.known.insert(session);
        }
    }

    /// Hands `each` every record that has been written, with its stored line.
    pub fn drain(&mut self, mut each: impl FnMut(&Record, &[u8])) {
        while let Some(((_, session), cursor)) = self.queue.pop_first() {
            let Some(mut cursor) = cursor else {
                let reader = LogReader::new(self.state, &session);
                self.advance(Box::new(Cursor {
                    reader,
                    line: Vec::new(),
                    has_warned: false,
                }));
                continue;
            };
            match Record::parse(&cursor.line) {
                Ok(record) => each(&record, &cursor.line),
                Err(Unreadable::Damaged) => cursor.warn_of_damage(),
                Err(newer) => {
                    self.give_up(&session, newer);
                    continue;
                }
            }
            self.advance(cursor);
        }
    }

    fn advance(&mut self, mut cursor: Box<Cursor>) {
        let mut read = cursor.reader.next_line(&mut cursor.line);
        if let Ok(false) = read {
            if cursor.reader.is_live() {
                return self.idle.push(*cursor);
            }
            // Its last words may have come between the read and the check.
            read = cursor.reader.next_line(&mut cursor.line);
        }
        match read {
            Ok(true) => {
                let time = time_of(&cursor.line).unwrap_or_default();
                let session = cursor.reader.session.clone();
                self.queue.insert((time, session), Some(cursor));
            }
            Ok(false) => {}
            Err(error) => self.give_up(&cursor.reader.session, error),
        }
    }

    fn give_up(&mut self, session: &str, why: impl std::fmt::Display) {
        tracing::error!("session {session} is left out: {why}");
        self.is_incomplete = true;
    }
}

/// `first` is a log's first line, and `rest` what follows.
fn user_of(first: &[u8], rest: &mut LogReader) -> Option<String> {
    let first = Record::parse(first).ok()?;
    if first.event != "start" || first.version.is_some() {
        return first.user;
    }
    // An older log has the user only as the peer's name, which any client can give itself.
    let mut line = Vec::new();
    rest.next_line(&mut line).ok()?;
    let peer = Record::parse(&line).ok()?.detail?;
    peer.strip_prefix("gateway user ").map(String::from)
}

impl Cursor {
    fn warn_of_damage(&mut self) {
        if !std::mem::replace(&mut self.has_warned, true) {
            let (file, line) = self.reader.place();
            let file = Escaped(file.as_os_str().as_encoded_bytes());
            tracing::warn!(
                "skipping damaged records in {file}, from line {line}; run `grantfs log --verify`"
            );
        }
    }
}
