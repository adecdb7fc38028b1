//! Checks a session's hash chain. `docs/undo.md` says what that does and does not prove.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::reader::{LogReader, unless_missing};
use super::record::{Record, Unreadable};
use super::writer::{HASH_MARK, HEAD_FILE};
use crate::state::{ALWAYS_KEPT, hex, is_older, session_folder};
use crate::wire::digest;

const HASH_DIGITS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error("it cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("record {0} was altered: it does not match its hash")]
    Altered(u64),
    #[error("record {0} belongs to another session")]
    Foreign(u64),
    #[error("record {0} follows record {1}: records were removed or reordered")]
    OutOfPlace(u64, u64),
    #[error("record {0} does not link to the one before it: one of the two was altered")]
    Unlinked(u64),
    #[error("the start was removed: the log begins at record {0}, and should begin at {1}")]
    NoStart(u64, u64),
    #[error("the tail was removed: the log ends at record {0}, and the session ended at {1}")]
    NoTail(u64, u64),
    #[error("the end was altered: it is not the one that the session noted in its `head` file")]
    WrongEnd,
}

/// The first thing that is wrong with a log.
#[derive(Debug)]
pub struct ChainBreak {
    pub file: PathBuf,
    pub line: u64,
    pub fault: Fault,
}

#[derive(Debug, Default, PartialEq)]
pub struct Intact {
    pub records: u64,
    /// How many older ones rotation has removed.
    pub evicted: u64,
    /// It ended cleanly, so its tail has been checked too.
    pub is_sealed: bool,
    pub is_cut_short: bool,
}

#[derive(Default)]
struct Chain<'a> {
    session: &'a str,
    first: Option<u64>,
    starts_at_rotation: bool,
    last: u64,
    hash: String,
    /// The first record that rotation says it kept.
    kept: u64,
}

impl Chain<'_> {
    fn extend(&mut self, line: &[u8]) -> Result<(), Fault> {
        let record = Record::parse(line)?;
        let seq = record.seq;
        let (hashed, seal) =
            line.split_at(line.len().saturating_sub(HASH_MARK.len() + HASH_DIGITS + 2));
        let hash = hex(&digest(hashed));
        if seq == 0 || !seal.starts_with(HASH_MARK.as_bytes()) || hash != record.hash {
            return Err(Fault::Altered(seq));
        }
        if record.session != self.session {
            return Err(Fault::Foreign(seq));
        }
        // Whether a late start is an eviction shows only at the end.
        let is_late_start = self.first.is_none() && seq > 1;
        if !is_late_start && seq - 1 != self.last {
            return Err(Fault::OutOfPlace(seq, self.last));
        }
        if !is_late_start && record.prev != self.hash {
            return Err(Fault::Unlinked(seq));
        }
        if record.event == "rotate" {
            self.starts_at_rotation |= self.first.is_none();
            self.kept = record.count.unwrap_or(self.kept);
        }
        self.first.get_or_insert(seq);
        (self.last, self.hash) = (seq, hash);
        Ok(())
    }

    /// A crash can leave `head` empty, which is the same as none.
    fn check_end(&self, head: &str, is_cut_short: bool) -> Result<Intact, Fault> {
        let is_sealed = !head.is_empty();
        if is_sealed && (is_cut_short || head != format!("{} {}\n", self.last, self.hash)) {
            return match head.split(' ').next().and_then(|seq| seq.parse().ok()) {
                Some(noted) if noted > self.last => Err(Fault::NoTail(self.last, noted)),
                _ => Err(Fault::WrongEnd),
            };
        }
        let evicted = self.first.map_or(0, |first| first - 1);
        Ok(Intact {
            records: self.last - evicted,
            evicted,
            is_sealed,
            is_cut_short,
        })
    }
}

/// Checks a session's files, which it may still be writing.
pub fn session(state: &Path, session: &str) -> Result<Intact, ChainBreak> {
    let at = |(file, line), fault| ChainBreak { file, line, fault };
    let mut reader = LogReader::new(state, session);
    let mut chain = Chain {
        session,
        hash: hex(&[0; 32]),
        kept: 1,
        ..Chain::default()
    };
    let mut line = Vec::new();
    // Read before the log, so that a session that ends meanwhile does not seem to have lost its
    // tail.
    let head_file = session_folder(state, session).join(HEAD_FILE);
    let head = unless_missing(fs::read(&head_file))
        .map_err(|error| at((head_file.clone(), 1), error.into()))?;
    let head = String::from_utf8_lossy(head.as_deref().unwrap_or_default());

    let mut start = None;
    while reader
        .next_line(&mut line)
        .map_err(|error| at(reader.place(), error.into()))?
    {
        start.get_or_insert_with(|| reader.place());
        chain
            .extend(&line)
            .map_err(|fault| at(reader.place(), fault))?;
    }
    let (file, last_line) = reader.place();
    // Rotation evicts before it says so, and may have been interrupted between the two.
    let may_be_unsaid = head.is_empty() && chain.starts_at_rotation && reader.ends_in_rotation();
    match start.zip(chain.first) {
        Some((start, first)) if first > chain.kept && !may_be_unsaid => {
            return Err(at(start, Fault::NoStart(first, chain.kept)));
        }
        None if !file.exists() && may_have_been_evicted(&head_file) => return Ok(Intact::default()),
        _ => {}
    }
    chain
        .check_end(&head, reader.is_cut_short)
        .map_err(|fault| at((file, last_line + 1), fault))
}

/// An old log is evicted whole, and its `head` stays for as long as its undo data does.
fn may_have_been_evicted(head_file: &Path) -> bool {
    let ended = head_file.metadata().and_then(|head| head.modified());
    ended.is_ok_and(|ended| is_older(ended, ALWAYS_KEPT))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(state: &Path, log: &[u8], head: &str) -> Result<Intact, ChainBreak> {
        let folder = session_folder(state, "ab");
        fs::create_dir_all(&folder).unwrap();
        fs::create_dir_all(state.join(crate::state::AUDIT_FOLDER)).unwrap();
        for (file, bytes) in [
            (folder.join(HEAD_FILE), head.as_bytes()),
            (crate::state::log_file(state, "ab"), log),
        ] {
            // Some filesystems flush a file that is overwritten.
            let _ = fs::remove_file(&file);
            fs::write(file, bytes).unwrap();
        }
        session(state, "ab")
    }

    #[test]
    fn a_line_too_long_to_be_a_record_comes_back_empty_and_the_next_is_read() {
        use crate::audit::record::MAX_LINE_BYTES as MAX;
        let state = tempfile::tempdir().unwrap();
        for (length, read) in [(MAX - 1, MAX - 1), (MAX, 0), (MAX + (1 << 20), 0)] {
            let log = format!("a\n{}\nbb\ncut", "x".repeat(length));
            assert!(check(state.path(), log.as_bytes(), "").is_err());
            let mut reader = LogReader::new(state.path(), "ab");
            let mut line = Vec::new();
            let mut lengths = Vec::new();
            while reader.next_line(&mut line).unwrap() {
                lengths.push(line.len());
            }
            assert_eq!(lengths, [1, read, 2]);
            assert!(reader.is_cut_short && reader.place().1 == 3);
        }
    }

    /// A log of three records, and its head.
    fn log() -> (Vec<u8>, String) {
        let mut log = String::new();
        let mut hash = hex(&[0; 32]);
        for seq in 1..=3 {
            let start = format!(
                r#"{{"v":1,"seq":{seq},"time":"","session":"ab","event":"x","prev":"{hash}""#
            );
            hash = hex(&digest(start.as_bytes()));
            log += &format!("{start}{HASH_MARK}{hash}\"}}\n");
        }
        (log.into(), format!("3 {hash}\n"))
    }

    #[test]
    fn no_bit_of_a_sealed_log_can_change_unnoticed() {
        let (log, head) = log();
        let state = tempfile::tempdir().unwrap();
        assert_eq!(check(state.path(), &log, &head).unwrap().records, 3);
        for bit in 0..log.len() * 8 {
            let mut altered = log.clone();
            altered[bit / 8] ^= 1 << (bit % 8);
            assert!(check(state.path(), &altered, &head).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn a_log_cut_anywhere_passes_only_without_a_head() {
        let (log, head) = log();
        let state = tempfile::tempdir().unwrap();
        for length in 0..log.len() {
            assert!(check(state.path(), &log[..length], "").is_ok());
            assert!(matches!(
                check(state.path(), &log[..length], &head)
                    .unwrap_err()
                    .fault,
                Fault::NoTail { .. }
            ));
        }
    }
}
