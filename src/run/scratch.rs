//! A sandboxed program's temporary folder.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::folder::{paths_in, remove_tree};
use crate::config::{Dirs, dirs};

/// Where earlier releases kept copies of projects for their commands.
const OLD_COPIES: &str = "mirrors-1";

/// It is locked for as long as the program's parent lives.
pub struct Scratch {
    pub path: PathBuf,
    _lock: File,
}

fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock().is_err())
}

/// Leaves a copy that a session of an earlier release is still using.
pub fn remove_old_copies(dirs: &Dirs) {
    let folder = dirs.state.join(OLD_COPIES);
    for copy in paths_in(&folder).filter(|copy| !is_locked(&copy.join("lock"))) {
        remove_tree(&copy);
    }
    let _ = std::fs::remove_dir(folder);
}

impl Scratch {
    /// Makes the folder that holds all scratch folders, and returns its real path.
    pub fn base(dirs: &Dirs) -> io::Result<PathBuf> {
        let base = dirs.state.join("scratch");
        crate::state::private::create(&base)?;
        Ok(dirs::real(&base).as_path().into())
    }

    pub fn make(base: &Path) -> io::Result<Scratch> {
        crate::state::private::create(base)?;
        // Held so that no other session sweeps the new folder before it is locked.
        let making = File::open(base)?;
        making.lock()?;
        for left_behind in paths_in(base).filter(|folder| !is_locked(folder)) {
            remove_tree(&left_behind);
        }
        // Short, since programs make sockets in `TMPDIR`, and an address holds only 108 bytes.
        let path = base.join(&crate::util::random_uuid().simple().to_string()[..8]);
        DirBuilder::new().mode(0o700).create(&path)?;
        let lock = File::open(&path)?;
        lock.lock().map(|()| Scratch { path, _lock: lock })
    }

    pub fn remove(self) {
        remove_tree(&self.path);
    }
}
