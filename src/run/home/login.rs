//! One login for all of a host's homes.
//!
//! A host replaces its login file on a refresh, which would break a link. So each home has a copy,
//! and a record of what that copy last was tells which side has changed.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use serde_json::{Map, Value};

use crate::run::folder::{make_folder, open_file, remove, replace};
use crate::run::handle::{HANDLE, describe, open_without_links};
use crate::run::known_hosts::KnownHost;
use crate::sandbox::pinned::{How, open_unpinned};
use crate::state::private;

const PAUSE: Duration = Duration::from_millis(100);
/// A session that is stopped while it has the lock must not hold up the others for good.
const LOCK_TRIES: usize = 500;
const LOCK_PAUSE: Duration = Duration::from_millis(10);
const MAX_FILE_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    /// The host may be midway through saving, so a missing or broken file means nothing yet.
    Running,
    AtRest,
}

/// A file in a home, or one key of it. Its value is empty if the host is logged out.
struct Part {
    file: &'static str,
    key: Option<&'static str>,
    /// Outside the home.
    name: String,
}

pub struct Logins {
    parts: Vec<Part>,
    home: OwnedFd,
    synced: OwnedFd,
    shared: OwnedFd,
    lock: PathBuf,
}

fn read(folder: &OwnedFd, path: &str) -> io::Result<Vec<u8>> {
    let file = open_file(folder, path.as_bytes())?;
    let metadata = file.metadata()?;
    // Root can read it, but root's host cannot.
    if metadata.mode() & 0o400 == 0 {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The status time, which no tree can set.
fn changed_at(folder: &OwnedFd, path: &str) -> Option<(i64, u32)> {
    let handle = open_unpinned(folder.as_fd(), path.as_bytes(), How::Path).ok()?;
    let time = describe(handle).ok()?.changed;
    Some((time.seconds, time.nanos))
}

impl Part {
    fn new(written: &'static str) -> Part {
        let split = written.split_once('#');
        Part {
            file: split.map_or(written, |(file, _)| file),
            key: split.map(|(_, key)| key),
            name: written.replace('/', "%"),
        }
    }

    /// `None` if what is there says nothing of the login, as a link or half a file does.
    fn get(&self, home: &OwnedFd) -> Option<Vec<u8>> {
        let bytes = match read(home, self.file) {
            Ok(bytes) => bytes,
            Err(error) => {
                let is_removed = error.kind() == io::ErrorKind::NotFound && self.key.is_none();
                return is_removed.then(Vec::new);
            }
        };
        if !self.file.ends_with(".json") {
            return Some(bytes);
        }
        let table: Map<String, Value> = serde_json::from_slice(&bytes).ok()?;
        let Some(key) = self.key else {
            return Some(bytes);
        };
        let value = table.get(key).map(Value::to_string);
        Some(value.unwrap_or_default().into())
    }

    /// False if the file has other keys and cannot be read: they must not be lost.
    fn set(&self, home: &OwnedFd, value: &[u8]) -> io::Result<bool> {
        let mut bytes = value.to_vec();
        if let Some(key) = self.key {
            let before = match read(home, self.file) {
                Ok(before) => before,
                Err(error) if error.kind() == io::ErrorKind::NotFound => "{}".into(),
                Err(_) => return Ok(false),
            };
            let Ok(mut table) = serde_json::from_slice::<Map<String, Value>>(&before) else {
                return Ok(false);
            };
            match serde_json::from_slice(value) {
                Ok(value) => table.insert(key.into(), value),
                Err(_) => table.remove(key),
            };
            bytes = serde_json::to_vec_pretty(&table)?;
        }
        let mut names = self.file.split('/');
        let name = names.next_back().unwrap_or_default();
        let mut folder = home.try_clone()?;
        for name in names {
            folder = make_folder(&folder, name)?;
        }
        match bytes.is_empty() {
            true => remove(&folder, name.as_bytes())?,
            false => replace(&folder, name, bytes)?,
        }
        Ok(true)
    }
}

impl Logins {
    /// The shared login starts as the one in `old_home`.
    pub fn open(
        hosts: &'static [KnownHost],
        home: &Path,
        synced: &Path,
        shared: &Path,
        old_home: Option<&OwnedFd>,
    ) -> io::Result<Logins> {
        private::create(synced)?;
        private::create(shared)?;
        let written = hosts.iter().flat_map(|host| &host.home.logins);
        let logins = Logins {
            parts: written.map(|it| Part::new(it)).collect(),
            home: open_without_links(home, HANDLE)?,
            synced: open_without_links(synced, HANDLE)?,
            shared: open_without_links(shared, HANDLE)?,
            lock: shared.into(),
        };
        let _lock = logins.lock()?;
        for part in &logins.parts {
            if !fs::exists(shared.join(&part.name))? {
                let first = old_home.and_then(|home| part.get(home));
                replace(&logins.shared, &part.name, first.unwrap_or_default())?;
            }
        }
        Ok(logins)
    }

    pub fn exist(&self) -> bool {
        let mut values = self.parts.iter().filter_map(|part| part.get(&self.home));
        values.any(|value| !value.is_empty())
    }

    fn lock(&self) -> io::Result<File> {
        let folder = File::open(&self.lock)?;
        for _ in 0..LOCK_TRIES {
            match folder.try_lock() {
                Err(fs::TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                other => return Ok(other.map(|()| folder)?),
            }
        }
        Err(io::Error::other(
            "another session has locked the login; resume or end it",
        ))
    }

    pub fn sync(&self, moment: Moment) -> io::Result<()> {
        let _lock = self.lock()?;
        self.parts
            .iter()
            .try_for_each(|part| self.sync_part(part, moment))
    }

    fn sync_part(&self, part: &Part, moment: Moment) -> io::Result<()> {
        let shared = read(&self.shared, &part.name).unwrap_or_default();
        // A new home has none, and takes the shared login whatever was copied into it.
        let last = read(&self.synced, &part.name).ok();
        let own = part.get(&self.home);
        let is_shared_as_last = last.as_ref() == Some(&shared);
        let is_logged_in = own.as_ref().is_some_and(|own| !own.is_empty());
        if is_shared_as_last && !is_logged_in && moment == Moment::Running {
            return Ok(());
        }
        // If both have changed, the later login counts, and any login before a logout.
        let is_later = changed_at(&self.home, part.file) > changed_at(&self.shared, &part.name);
        let has_changed = last.is_some() && own != last;
        let wins = has_changed && (is_shared_as_last || is_logged_in && is_later);
        let agreed = match own {
            Some(own) if own == shared => own,
            Some(own) if wins => {
                replace(&self.shared, &part.name, &own)?;
                own
            }
            None if shared.is_empty() => shared,
            _ if part.set(&self.home, &shared)? => shared,
            _ => return Ok(()),
        };
        if last.as_ref() != Some(&agreed) {
            replace(&self.synced, &part.name, agreed)?;
        }
        Ok(())
    }

    /// Syncs after each change on either side, until the sender of `ended` is dropped.
    pub fn follow(&self, ended: &Receiver<()>) {
        let (mut earlier, mut latest) = (Vec::new(), Vec::new());
        while ended.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
            let mut times = Vec::new();
            for part in &self.parts {
                times.push(changed_at(&self.home, part.file));
                times.push(changed_at(&self.shared, &part.name));
            }
            // Twice for each change, since a second one can have the same time.
            if times == earlier || self.sync(Moment::Running).is_ok() {
                earlier = std::mem::replace(&mut latest, times);
            }
        }
    }
}
