//! Clears up after sessions that were killed.
//!
//! Each session keeps a marker file locked while it lives, and lists in it where it may have a temp
//! file. The next session to start finds the marker unlocked, and removes those files and the dead
//! socket.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{private, socket};
use crate::config::Dirs;
use crate::policy::AbsPath;
use crate::util::filesystem::{entries, names};

const FOLDER: &str = "live";
/// Names each killed session, until the next one in its folders has looked at what it left.
const KILLED_FOLDER: &str = "killed";
const MAX_LISTED: usize = 1024;

pub struct Marker {
    file: File,
    listed: RefCell<BTreeSet<AbsPath>>,
    /// Temp files that may exist now. One that a worker left behind by dying is counted for good.
    outstanding: Cell<usize>,
}

impl Marker {
    pub fn create(dirs: &Dirs, session: &str) -> io::Result<Marker> {
        let folder = dirs.state.join(FOLDER);
        private::create(&folder)?;
        clear_for(dirs, Some(session));
        loop {
            let file = private::appending().open(folder.join(session))?;
            file.lock()?;
            // Another session may have taken it for a dead one's before it was locked.
            if file.metadata()?.nlink() > 0 {
                return Ok(Marker {
                    file,
                    listed: RefCell::default(),
                    outstanding: Cell::new(0),
                });
            }
        }
    }

    /// Call before a worker makes its temp file in `folder`.
    pub fn begin(&self, folder: &AbsPath, temp_token: u64) {
        let mut listed = self.listed.borrow_mut();
        if listed.len() >= MAX_LISTED {
            listed.clear();
            self.forget_finished();
        }
        self.outstanding.set(self.outstanding.get() + 1);
        let temp = folder.join(crate::policy::path::temp_name(temp_token));
        // If this cannot be written, at worst a hidden temp file stays after a kill.
        let mut file = &self.file;
        if !listed.contains(&temp) && file.write_all(&[temp.bytes(), b"\0"].concat()).is_ok() {
            listed.insert(temp);
        }
    }

    /// Call when that temp file is known to be gone.
    pub fn end(&self) {
        self.outstanding.update(|count| count.saturating_sub(1));
    }

    /// Leaves the session to be cleared up like a killed one, since a change is half made.
    pub fn keep(&self) {
        self.outstanding.update(|count| count + 1);
    }

    pub fn forget_finished(&self) {
        if self.outstanding.get() == 0 {
            let _ = self.file.set_len(0);
        }
    }
}

pub fn marker_file(state: &Path, session: &str) -> std::path::PathBuf {
    state.join(FOLDER).join(session)
}

pub fn is_live(state: &Path, session: &str) -> bool {
    File::open(marker_file(state, session)).is_ok_and(|marker| marker.try_lock_shared().is_err())
}

pub fn clear_dead_sessions(dirs: &Dirs) {
    clear_for(dirs, None);
}

/// `heir` is a session that is starting.
fn clear_for(dirs: &Dirs, heir: Option<&str>) {
    let folder = dirs.state.join(FOLDER);
    if private::check(&folder).is_err() {
        return;
    }
    for entry in entries(&folder) {
        // An exclusive lock would make the dead session look live meanwhile.
        let is_dead = |marker: &File| {
            marker.try_lock_shared().is_ok() && marker.metadata().is_ok_and(|it| it.nlink() > 0)
        };
        let Some(marker) = File::open(entry.path()).ok().filter(is_dead) else {
            continue;
        };
        for listed in BufReader::new(&marker).split(0).map_while(Result::ok) {
            if crate::policy::path::is_temp_name(AbsPath::root().join(&listed).name()) {
                let _ = fs::remove_file(OsStr::from_bytes(&listed));
            }
        }
        for runtime in dirs.runtime.iter().filter(|it| private::check(it).is_ok()) {
            // The heir binds its socket in the first of them.
            let heir = heir.filter(|_| dirs.runtime.first() == Some(runtime));
            socket::remove_socket(&runtime.join(entry.file_name()), heir);
        }
        // A session that ends by itself empties its marker.
        let killed = dirs.state.join(KILLED_FOLDER);
        if marker.metadata().is_ok_and(|it| it.len() > 0) && private::create(&killed).is_ok() {
            let _ = File::create(killed.join(entry.file_name()));
        }
        let _ = fs::remove_file(entry.path());
    }
}

/// The sessions that were killed after they had begun to change files.
pub fn killed_sessions(state: &Path) -> Vec<String> {
    let names = names(&state.join(KILLED_FOLDER));
    names.filter(|name| super::is_session_id(name)).collect()
}

pub fn forget_killed(state: &Path, session: &str) {
    super::remove(&state.join(KILLED_FOLDER).join(session));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clearing_and_asking_after_a_dead_session_do_not_mislead_each_other() {
        let scratch = tempfile::tempdir().unwrap();
        let dirs = Dirs {
            home: None,
            config: scratch.path().join("config"),
            state: scratch.path().join("state"),
            runtime: Vec::new(),
        };
        let _live = Marker::create(&dirs, "live").unwrap();
        let dead = marker_file(&dirs.state, "dead");
        let asking = File::create(&dead).unwrap();
        asking.lock_shared().unwrap();

        clear_dead_sessions(&dirs);

        assert!(!dead.exists() && is_live(&dirs.state, "live"));
    }
}
