//! A project's own caches for package managers. A tree can put anything there, so they lie in the
//! state folder, where no other project and no unconfined program looks.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use super::disk_use::{self, DiskUse};
use super::folder::{make_folder, names_in, paths_in, remove, remove_tree, replace};
use crate::config::{Dirs, Policy, dirs};
use crate::policy::AbsPath;
use crate::state::{is_older, private};
use crate::util::random_uuid;

/// It has the layout's version.
const FOLDER: &str = "caches-1";
/// In a project's folder: all that its trees can write.
const FILES: &str = "files";
/// Beside it: an empty file from the last time that its size was checked.
const COUNTED: &str = "counted";
/// Starts the name of a folder for a session that has no project.
const FOR_ONE_SESSION: &str = "session-";
const KEPT_UNUSED: Duration = Duration::from_secs(30 * 86_400);
const COUNT_INTERVAL: Duration = Duration::from_secs(3600);

/// A file that is written anew for each session: its folder in the caches, its name and its text.
pub type SettingsFile = (&'static str, &'static str, String);

pub struct Caches {
    pub path: PathBuf,
    folder: OwnedFd,
    settings: Vec<SettingsFile>,
    /// Shared with the project's other sessions. It keeps the caches from being collected.
    _lock: File,
}

/// Another project that takes this one's place gets another name.
pub fn name_for(project: Option<&AbsPath>) -> io::Result<String> {
    let Some(project) = project else {
        return Ok(format!("{FOR_ONE_SESSION}{}", random_uuid().simple()));
    };
    let metadata = project.as_path().metadata()?;
    let since = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok();
    let born = metadata.created().ok().and_then(since).unwrap_or_default();
    let hash = Sha256::new()
        .chain_update(metadata.ino().to_le_bytes())
        .chain_update(born.as_nanos().to_le_bytes())
        .chain_update(project.bytes());
    Ok(hex::encode(&hash.finalize()[..16]))
}

fn was_changed_within(path: &Path, age: Duration) -> bool {
    let modified = path.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| !is_older(time, age))
}

/// Removes the caches that no session has used for long. Returns a lock on all the rest.
fn collect(base: &Path) -> io::Result<File> {
    let all = File::open(base)?;
    all.lock()?;
    for folder in paths_in(base) {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let lasts = !name.starts_with(FOR_ONE_SESSION) && was_changed_within(&folder, KEPT_UNUSED);
        if !lasts && File::open(&folder).is_ok_and(|it| it.try_lock().is_ok()) {
            remove_tree(&folder);
        }
    }
    Ok(all)
}

/// For a session that needs no caches itself.
pub fn remove_unused(dirs: &Dirs) {
    let _ = collect(&dirs.state.join(FOLDER));
}

impl Caches {
    pub fn open(policy: &Policy, dirs: &Dirs, settings: Vec<SettingsFile>) -> io::Result<Caches> {
        let base = dirs.state.join(FOLDER);
        private::create(&base)?;
        let _all = collect(&base)?;
        let name = name_for(policy.hosts.project.as_ref())?;
        let own = dirs::real(&base).as_path().join(name);
        private::create(&own)?;
        let lock = File::open(&own)?;
        lock.lock_shared()?;
        lock.set_modified(SystemTime::now())?;
        let caches = Caches {
            path: own.join(FILES),
            folder: make_folder(&lock.try_clone()?.into(), FILES)?,
            settings,
            _lock: lock,
        };
        // Counting is too slow for every start.
        if !was_changed_within(&own.join(COUNTED), COUNT_INTERVAL) {
            File::create(own.join(COUNTED))?.set_modified(SystemTime::now())?;
            let bytes = disk_use::count(&caches.folder);
            if bytes.is_none_or(|bytes| bytes > policy.limits.scratch_bytes as u64) {
                caches.empty()?;
            }
        }
        caches.write_settings()?;
        Ok(caches)
    }

    /// It takes them to be empty until it first counts them.
    pub fn disk_use(&self) -> io::Result<DiskUse> {
        Ok(DiskUse::of_empty(self.folder.try_clone()?))
    }

    pub fn empty(&self) -> io::Result<()> {
        let listed = File::open(&self.path)?.into();
        for name in names_in(&listed)? {
            remove(&self.folder, &name)?;
        }
        self.write_settings()
    }

    fn write_settings(&self) -> io::Result<()> {
        for (folder, name, text) in &self.settings {
            let folder = make_folder(&self.folder, folder)?;
            // cargo prefers the name without its extension.
            if let Some(stem) = name.strip_suffix(".toml") {
                remove(&folder, stem.as_bytes())?;
            }
            replace(&folder, name, text)?;
        }
        Ok(())
    }
}
