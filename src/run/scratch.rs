//! A sandboxed program's temporary folder.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// It is locked for as long as the program's parent lives.
pub struct Scratch {
    pub path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn make(base: &Path) -> io::Result<Scratch> {
        DirBuilder::new().mode(0o700).recursive(true).create(base)?;
        // Held so that no other session sweeps the new folder before it is locked.
        let making = File::open(base)?;
        making.lock()?;
        for left_behind in base.read_dir()?.flatten().map(|entry| entry.path()) {
            if File::open(&left_behind).is_ok_and(|folder| folder.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(left_behind);
            }
        }
        let path = base.join(crate::util::random_uuid().simple().to_string());
        DirBuilder::new().mode(0o700).create(&path)?;
        let lock = File::open(&path)?;
        lock.lock().map(|()| Scratch { path, _lock: lock })
    }
}
