//! Writes the audit log: JSON lines, each with the hash of the one before. It holds no file
//! contents.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::value::RawValue;

use super::journald::Journald;
use crate::config::Policy;
use crate::policy::AbsPath;
use crate::state::append::Appender;
use crate::state::{OLD_LOGS, hex, log_file, remove, session_folder};
use crate::util::escape::is_unsafe;
use crate::util::timestamp;
use crate::wire::digest;

pub const FORMAT_VERSION: u32 = 1;
/// Written at a clean end with the last record's `seq` and `hash`, so that a removed tail shows.
pub const HEAD_FILE: &str = "head";
/// A record's hash is the SHA-256 of its line up to this.
pub const HASH_MARK: &str = ",\"hash\":\"";

const MAX_PART_BYTES: u64 = 32 << 20;
const RECENT_RECORDS: usize = 40;

/// What a record says, besides its time and its place in the chain.
#[derive(Debug, Default, Serialize)]
pub struct LogEntry<'a> {
    pub event: &'a str,
    /// The method or tool; for other events, their kind.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub what: &'a str,
    /// The grant, question or change that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub paths: &'a [AbsPath],
    /// A connection's `HOST:PORT`, or what a grant or a question covers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operations: Option<Vec<&'static str>>,
    /// `ok`, an error's code, or the user's answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The bytes that went to a host, and those that came from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub received: Option<u64>,
    /// SHA-256 of what a change replaces, and of what it writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<&'a str>,
    /// What else a request asked, without any contents.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<&'a RawValue>,
    /// In the peer's words for a question, and in the user's for an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub undoes: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    /// A gateway's user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<serde_json::Value>,
}

impl<'a> LogEntry<'a> {
    pub fn of(event: &'a str, what: &'a str) -> LogEntry<'a> {
        LogEntry {
            event,
            what,
            ..LogEntry::default()
        }
    }
}

/// A session's audit log. It holds `None` for a command that only looks, such as `why`.
#[derive(Default)]
pub struct AuditLog(RefCell<Option<Writer>>);

struct Writer {
    session: String,
    user: Option<String>,
    folder: PathBuf,
    log: Appender,
    journald: Option<Journald>,
    max_bytes: u64,
    seq: u64,
    hash: String,
    /// The number and first `seq` of each rotated part that is kept, and last of the current file.
    parts: VecDeque<(u32, u64)>,
    /// Records that could not be written.
    lost: u64,
    /// The last denial, and how often it has come again.
    denial: Option<(String, Vec<AbsPath>, u64)>,
    recent: VecDeque<Vec<u8>>,
}

impl AuditLog {
    pub fn create(state: &Path, session: &str, policy: &Policy) -> io::Result<AuditLog> {
        let journald = policy.settings.journald.then(Journald::connect);
        Ok(AuditLog(RefCell::new(Some(Writer {
            session: session.into(),
            user: policy.written.gateway_user.clone(),
            folder: session_folder(state, session),
            journald: journald.transpose()?,
            log: Appender::create(&log_file(state, session))?,
            max_bytes: policy.limits.audit_bytes as u64,
            seq: 0,
            hash: hex(&[0; 32]),
            parts: [(1, 1)].into(),
            lost: 0,
            denial: None,
            recent: VecDeque::new(),
        }))))
    }

    fn with<T: Default>(&self, work: impl FnOnce(&mut Writer) -> io::Result<T>) -> io::Result<T> {
        match self.0.borrow_mut().as_mut() {
            Some(writer) => work(writer),
            None => Ok(T::default()),
        }
    }

    /// For what must not happen unless it is recorded. Returns the position to pass to `sync_to`.
    pub fn require(&self, entry: &LogEntry) -> io::Result<u64> {
        self.with(|writer| {
            writer.record(entry)?;
            if let Some(journald) = &writer.journald {
                journald.confirm()?;
            }
            Ok(writer.log.length)
        })
    }

    /// A failure is counted, and the count is logged once the disk takes records again.
    pub fn note(&self, entry: &LogEntry) {
        let _ = self.try_note(entry);
    }

    /// The same, for a caller that acts on a failure.
    pub fn try_note(&self, entry: &LogEntry) -> io::Result<()> {
        self.with(|writer| writer.note(entry))
    }

    /// True for the first repeat of a denial: `flush` should then be called soon.
    pub fn note_denial(&self, entry: &LogEntry) -> bool {
        let is_first_repeat = self.with(|writer| Ok(writer.note_denial(entry)));
        is_first_repeat.unwrap_or(false)
    }

    pub fn flush(&self) {
        let _ = self.with(Writer::flush_repeats);
    }

    pub fn check_in_place(&self) -> io::Result<()> {
        self.with(|writer| writer.log.check_in_place())
    }

    pub fn sync_to(&self, position: u64) -> io::Result<()> {
        self.with(|writer| writer.log.sync_to(position))
    }

    /// Oldest first.
    pub fn recent(&self) -> Vec<serde_json::Value> {
        let lines = self.with(|writer| Ok(writer.recent.clone()));
        let parse = |line: Vec<u8>| serde_json::from_slice(&line).ok();
        lines.into_iter().flatten().filter_map(parse).collect()
    }

    pub fn close(&self) {
        self.note(&LogEntry::of("end", ""));
        let _ = self.with(|writer| {
            if let Some(journald) = &writer.journald {
                journald.close();
            }
            let head = format!("{} {}\n", writer.seq, writer.hash);
            Appender::create(&writer.folder.join(HEAD_FILE))?.append(head.as_bytes())
        });
        self.0.take();
    }
}

impl Writer {
    fn note(&mut self, entry: &LogEntry) -> io::Result<()> {
        self.record(entry).inspect_err(|_| self.lost += 1)
    }

    fn note_denial(&mut self, entry: &LogEntry) -> bool {
        if let Some((what, paths, repeats)) = &mut self.denial
            && what == entry.what
            && paths == entry.paths
        {
            *repeats += 1;
            return *repeats == 1;
        }
        let _ = self.note(entry);
        self.denial = Some((entry.what.into(), entry.paths.into(), 0));
        false
    }

    fn record(&mut self, entry: &LogEntry) -> io::Result<()> {
        if self.log.length >= (self.max_bytes / 8).min(MAX_PART_BYTES) {
            self.rotate()?;
        }
        if self.lost > 0 {
            self.write(&LogEntry {
                count: Some(self.lost),
                ..LogEntry::of("gap", "")
            })?;
            self.lost = 0;
        }
        self.flush_repeats()?;
        self.denial = None;
        self.write(entry)
    }

    fn flush_repeats(&mut self) -> io::Result<()> {
        let Some((what, paths, repeats)) = self.denial.take_if(|(_, _, repeats)| *repeats > 0)
        else {
            return Ok(());
        };
        self.denial = Some((what.clone(), paths.clone(), 0));
        self.write(&LogEntry {
            paths: &paths,
            count: Some(repeats),
            ..LogEntry::of("repeated", &what)
        })
    }

    fn write(&mut self, entry: &LogEntry) -> io::Result<()> {
        let is_full = self.recent.len() >= RECENT_RECORDS;
        let mut line = self.recent.pop_front_if(|_| is_full).unwrap_or_default();
        line.clear();
        let seq = self.seq + 1;
        let time = timestamp(jiff::Timestamp::now());
        write!(
            line,
            "{{\"v\":{FORMAT_VERSION},\"seq\":{seq},\"time\":\"{time}\",\"session\":\"{}\"",
            self.session
        )?;
        let start = line.len();
        serde_json::to_writer(&mut line, entry)?;
        line[start] = b',';
        line.pop();
        escape_invisible(&mut line);
        write!(line, ",\"prev\":\"{}\"", self.hash)?;
        let hash = hex(&digest(&line));
        writeln!(line, "{HASH_MARK}{hash}\"}}")?;

        // The copy goes first: it is the one that a session cannot take back.
        if let Some(journald) = &self.journald {
            journald.send(&line);
        }
        self.log.append(&line)?;
        (self.seq, self.hash) = (seq, hash);
        self.recent.push_back(line);
        Ok(())
    }

    /// The coordinator cannot create files beside other sessions' logs, so it copies its own away
    /// and empties it.
    fn rotate(&mut self) -> io::Result<()> {
        let number = self.parts.back().map_or(1, |(number, _)| *number);
        let part = OLD_LOGS.file(&self.folder, number);
        if let Err(error) = copy(&self.log.file, self.log.length, &part) {
            remove(&part);
            return Err(error);
        }
        let part_bytes = self.log.length.max(1);
        self.log.truncate(0)?;
        self.parts.push_back((number + 1, self.seq + 1));
        while self.parts.len() as u64 * part_bytes > self.max_bytes && self.parts.len() > 2 {
            let (oldest, _) = self.parts.pop_front().unwrap_or_default();
            remove(&OLD_LOGS.file(&self.folder, oldest));
        }
        // `count` is the first `seq` that is still kept, so that a missing start can be told from a
        // removed one.
        // The `start` record may be evicted, and `log --user` reads only the first that is kept.
        let user = self.user.clone();
        self.write(&LogEntry {
            count: self.parts.front().map(|(_, seq)| *seq),
            user: user.as_deref(),
            ..LogEntry::of("rotate", "")
        })
    }
}

fn copy(from: &File, length: u64, to: &Path) -> io::Result<()> {
    let mut part = Appender::create(to)?;
    let mut block = vec![0; 256 * 1024];
    while part.length < length {
        let block = &mut block[..(length - part.length).min(256 * 1024) as usize];
        from.read_exact_at(block, part.length)?;
        part.append(block)?;
    }
    part.sync_to(length)
}

/// JSON leaves bidi marks and C1 controls as they are, and logs get printed on terminals.
pub fn escape_invisible(json: &mut Vec<u8>) {
    if json.iter().all(|byte| *byte < 0x7f) {
        return;
    }
    let mut escaped = String::new();
    for character in String::from_utf8_lossy(json).chars() {
        if !is_unsafe(character) {
            escaped.push(character);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            escaped += &format!("\\u{unit:04x}");
        }
    }
    *json = escaped.into();
}
