//! Evicts the logs and undo data of sessions that have ended.
//!
//! That takes a look at every old session, so it runs at most hourly, in a child that start-up does
//! not wait for.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::process::Pid;

use super::scope::Scope;
use super::{
    ALWAYS_KEPT, AUDIT_FOLDER, OLD_LOGS, OPEN_CHANGES, SESSIONS_FOLDER, UNDO_SEGMENTS, is_older,
    log_file, recovery, session_folder,
};
use crate::config::Limits;
use crate::sandbox::{self, SandboxSpec, process};
use crate::util::filesystem::entries;

const STAMP_FILE: &str = "tidied";
const INTERVAL: Duration = Duration::from_secs(3600);

/// Call it before any thread exists.
pub fn start_if_due(state: &Path, limits: &Limits) -> Option<Pid> {
    let stamp = state.join(STAMP_FILE);
    let Ok(last) = stamp.metadata().and_then(|metadata| metadata.modified()) else {
        return File::create(stamp).ok().and(None);
    };
    let parent = rustix::process::getpid();
    let work = || {
        let spec = SandboxSpec::gc(parent, state);
        if process::close_all_except(&[]).is_err() || sandbox::seal(spec).is_err() {
            return 1;
        }
        let opened = File::options().write(true).open(&stamp).ok();
        let Some(stamp) = opened.filter(|stamp| stamp.try_lock().is_ok()) else {
            return 0;
        };
        collect(state, limits);
        i32::from(stamp.set_modified(SystemTime::now()).is_err())
    };
    is_older(last, INTERVAL).then(|| process::fork(work).ok())?
}

/// A set of files that are evicted together.
struct Lot {
    modified: SystemTime,
    bytes: u64,
    files: Vec<PathBuf>,
    is_live: bool,
    /// It goes once all such lots together are larger than this, or it is older than that.
    allowance: (usize, Duration),
}

fn lot(files: Vec<PathBuf>, is_live: bool, allowance: (usize, Duration)) -> Option<Lot> {
    let found: Vec<_> = files.iter().flat_map(fs::metadata).collect();
    Some(Lot {
        modified: found.iter().flat_map(fs::Metadata::modified).max()?,
        bytes: found.iter().map(fs::Metadata::len).sum(),
        files,
        is_live,
        allowance,
    })
}

/// Our limit, unless the other session had raised its own above the default.
fn raise<T: Ord + Copy>(ours: &mut T, theirs: T, default: T) {
    if theirs > default {
        *ours = theirs.max(*ours);
    }
}

/// Oldest first.
fn evict(mut lots: Vec<Lot>) {
    lots.sort_by_key(|lot| lot.modified);
    let mut total: u64 = lots.iter().map(|lot| lot.bytes).sum();
    for lot in lots {
        let (max_bytes, age) = lot.allowance;
        let is_kept = lot.is_live || !is_older(lot.modified, ALWAYS_KEPT);
        if !is_kept && (total > max_bytes as u64 || is_older(lot.modified, age)) {
            for file in &lot.files {
                let _ = fs::remove_file(file);
            }
            total -= lot.bytes;
        }
    }
}

fn collect(state: &Path, limits: &Limits) {
    let all = entries(&state.join(AUDIT_FOLDER)).chain(entries(&state.join(SESSIONS_FOLDER)));
    let stem = |entry: fs::DirEntry| Some(entry.path().file_stem()?.to_str()?.to_owned());
    let sessions: BTreeSet<_> = all.filter_map(stem).collect();
    let default = Limits::default();
    let mut logs = Vec::new();
    let mut stores = Vec::new();
    for session in &sessions {
        let folder = session_folder(state, session);
        let is_live = recovery::is_live(state, session);
        let mut audit_bytes = limits.audit_bytes;
        let mut undo_bytes = limits.undo_bytes;
        let mut undo_age = limits.undo_age;
        if let Some(scope) = Scope::read(state, session) {
            let age = Duration::from_secs(scope.undo_seconds);
            raise(&mut audit_bytes, scope.audit_bytes, default.audit_bytes);
            raise(&mut undo_bytes, scope.undo_bytes, default.undo_bytes);
            raise(&mut undo_age, age, default.undo_age);
        }
        let log = [OLD_LOGS.files(&folder), vec![log_file(state, session)]].concat();
        logs.extend(lot(log, is_live, (audit_bytes, Duration::MAX)));
        let store = [UNDO_SEGMENTS.files(&folder), OPEN_CHANGES.files(&folder)].concat();
        stores.extend(lot(store, is_live, (undo_bytes, undo_age)));
    }
    evict(logs);
    evict(stores);
    for session in &sessions {
        let folder = session_folder(state, session);
        if !log_file(state, session).exists()
            && UNDO_SEGMENTS.numbers(&folder).is_empty()
            && !recovery::is_live(state, session)
        {
            let _ = fs::remove_dir_all(folder);
            let _ = fs::remove_file(Scope::file(state, session));
        }
    }
}
