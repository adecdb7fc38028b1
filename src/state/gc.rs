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
use super::{ALWAYS_KEPT, is_older};
use super::{
    AUDIT_FOLDER, OLD_LOGS, OPEN_CHANGES, SESSIONS_FOLDER, Series, UNDO_SEGMENTS, log_file,
    recovery, session_folder,
};
use crate::config::Limits;
use crate::sandbox::{self, SandboxSpec, process};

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
        let Some(stamp) = File::options()
            .write(true)
            .open(&stamp)
            .ok()
            .filter(|stamp| stamp.try_lock().is_ok())
        else {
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
    let found: Vec<_> = files
        .iter()
        .filter_map(|file| file.metadata().ok())
        .collect();
    let modified = found
        .iter()
        .filter_map(|metadata| metadata.modified().ok())
        .max()?;
    Some(Lot {
        modified,
        bytes: found.iter().map(fs::Metadata::len).sum(),
        files,
        is_live,
        allowance,
    })
}

/// Our limit, unless the other session had raised its own above the default.
fn limit<T: Ord + Copy>(ours: T, theirs: Option<T>, default: T) -> T {
    theirs
        .filter(|theirs| *theirs > default)
        .map_or(ours, |theirs| theirs.max(ours))
}

/// Oldest first.
fn evict(mut lots: Vec<Lot>) {
    lots.sort_by_key(|lot| lot.modified);
    let mut total: u64 = lots.iter().map(|lot| lot.bytes).sum();
    for lot in lots
        .iter()
        .filter(|lot| !lot.is_live && is_older(lot.modified, ALWAYS_KEPT))
    {
        let (max_bytes, age) = lot.allowance;
        if total > max_bytes as u64 || is_older(lot.modified, age) {
            for file in &lot.files {
                let _ = fs::remove_file(file);
            }
            total -= lot.bytes;
        }
    }
}

fn collect(state: &Path, limits: &Limits) {
    let stems = |folder: &str| {
        let entries = state
            .join(folder)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        entries.filter_map(|entry| Some(entry.path().file_stem()?.to_str()?.to_owned()))
    };
    let sessions: BTreeSet<_> = stems(AUDIT_FOLDER).chain(stems(SESSIONS_FOLDER)).collect();
    let mut logs = Vec::new();
    let mut stores = Vec::new();
    for session in &sessions {
        let folder = session_folder(state, session);
        let is_live = recovery::is_live(state, session);
        let series = |series: Series| {
            series
                .numbers(&folder)
                .into_iter()
                .map(|number| series.file(&folder, number))
                .collect::<Vec<_>>()
        };
        let scope = Scope::read(state, session);
        let default = Limits::default();
        let theirs = scope.as_ref();
        let audit_bytes = limit(
            limits.audit_bytes,
            theirs.map(|scope| scope.audit_bytes),
            default.audit_bytes,
        );
        let undo_bytes = limit(
            limits.undo_bytes,
            theirs.map(|scope| scope.undo_bytes),
            default.undo_bytes,
        );
        let undo_age = limit(
            limits.undo_age,
            theirs.map(|scope| Duration::from_secs(scope.undo_seconds)),
            default.undo_age,
        );
        logs.extend(lot(
            [series(OLD_LOGS), vec![log_file(state, session)]].concat(),
            is_live,
            (audit_bytes, Duration::MAX),
        ));
        let store = [series(UNDO_SEGMENTS), series(OPEN_CHANGES)].concat();
        stores.extend(lot(store, is_live, (undo_bytes, undo_age)));
    }
    evict(logs);
    evict(stores);
    for session in sessions
        .iter()
        .filter(|session| !log_file(state, session).exists())
    {
        let folder = session_folder(state, session);
        if UNDO_SEGMENTS.numbers(&folder).is_empty() && !recovery::is_live(state, session) {
            let _ = fs::remove_dir_all(folder);
            let _ = fs::remove_file(Scope::file(state, session));
        }
    }
}
