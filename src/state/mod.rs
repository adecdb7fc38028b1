//! The state folder: where records lie, their locks, and their eviction.
//!
//! The current log is `audit/SESSION.jsonl`. The scope is `scopes/SESSION`. Everything else is in
//! `sessions/SESSION/`, the only folder in which the confined coordinator can open files.

pub mod append;
pub mod carried;
pub mod gc;
pub mod journal;
pub mod lock_file;
pub mod private;
pub mod recovery;
pub mod scope;
pub mod socket;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::util::filesystem::names;

pub const AUDIT_FOLDER: &str = "audit";
pub const SESSIONS_FOLDER: &str = "sessions";

pub fn log_file(state: &Path, session: &str) -> PathBuf {
    state.join(AUDIT_FOLDER).join(format!("{session}.jsonl"))
}

pub fn session_folder(state: &Path, session: &str) -> PathBuf {
    state.join(SESSIONS_FOLDER).join(session)
}

/// A numbered series of files in a session's folder.
#[derive(Clone, Copy)]
pub struct Series(&'static str, &'static str);

pub const OLD_LOGS: Series = Series("audit-", ".jsonl");
pub const UNDO_SEGMENTS: Series = Series("undo-", ".log");
/// The file of each open-ended change, by the change's number.
pub const OPEN_CHANGES: Series = Series("undo-open-", ".log");

impl Series {
    pub fn file(self, folder: &Path, number: u32) -> PathBuf {
        folder.join(format!("{}{number:06}{}", self.0, self.1))
    }

    fn files(self, folder: &Path) -> Vec<PathBuf> {
        let numbers = self.numbers(folder).into_iter();
        numbers.map(|number| self.file(folder, number)).collect()
    }

    /// Oldest first.
    pub fn numbers(self, folder: &Path) -> Vec<u32> {
        let number = |name: String| {
            name.strip_prefix(self.0)?
                .strip_suffix(self.1)?
                .parse()
                .ok()
        };
        let mut numbers: Vec<u32> = names(folder).filter_map(number).collect();
        numbers.sort_unstable();
        numbers
    }
}

pub fn removed(path: &Path) -> std::io::Error {
    let why = format!("{} was removed or replaced", path.display());
    std::io::Error::new(std::io::ErrorKind::NotFound, why)
}

/// `std::fs::remove_file` makes a call that the coordinator's filter does not have.
pub fn remove(file: &Path) -> bool {
    rustix::fs::unlinkat(rustix::fs::CWD, file, rustix::fs::AtFlags::empty()).is_ok()
}

pub fn hex(bytes: &[u8]) -> String {
    hex::encode(bytes)
}

/// What was saved more recently than this is never evicted.
pub const ALWAYS_KEPT: Duration = Duration::from_secs(86_400);

pub fn is_older(time: SystemTime, age: Duration) -> bool {
    time.elapsed().is_ok_and(|elapsed| elapsed > age)
}

pub fn new_session_id() -> String {
    format!("{:010x}", crate::util::random_u64() >> 24)
}

pub fn is_session_id(id: &str) -> bool {
    !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}
