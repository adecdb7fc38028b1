//! Where mirrors are kept between sessions, and their eviction.

use std::fs::File;
use std::io;
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};

use super::Mirror;
use crate::config::{Dirs, Policy, dirs};
use crate::policy::AbsPath;
use crate::run::folder::Folder;
use crate::wire::digest;

/// It has the layout's version.
const FOLDER: &str = "mirrors-1";
const LOCK: &str = "lock";
/// Of those that no session is using.
const MAX_IDLE: usize = 4;
const MAX_AGE: Duration = Duration::from_secs(7 * 86_400);
/// For one folder and policy at once.
const MAX_SESSIONS: usize = 64;

pub struct Mirrors {
    pub path: AbsPath,
    folder: Folder,
}

/// The slot's lock, unless a session has it.
fn lock(slot: &Folder) -> io::Result<Option<File>> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(
        slot,
        LOCK,
        flags,
        Mode::RUSR | Mode::WUSR,
    )?);
    Ok(file.try_lock().is_ok().then_some(file))
}

impl Mirrors {
    pub fn create(dirs: &Dirs) -> io::Result<()> {
        crate::state::private::create(&dirs.state.join(FOLDER))
    }

    pub fn open(dirs: &Dirs) -> io::Result<Mirrors> {
        let path = dirs.state.join(FOLDER);
        Ok(Mirrors {
            folder: Folder::from(std::os::fd::OwnedFd::from(File::open(&path)?)),
            path: dirs::real(&path),
        })
    }

    /// A mirror of `grant` that no other session is using. What an earlier command left in it was
    /// made under the same policy.
    pub fn take(&self, grant: &AbsPath, policy: &Policy) -> Result<Mirror, String> {
        let terms = format!(
            "{grant:?}{:?}{:?}{:?}",
            policy.entries, policy.written, policy.extra_access
        );
        let key = crate::state::hex(&digest(terms.as_bytes())[..6]);
        let take = || {
            // Held, so that no other session evicts a slot before it is locked.
            let choosing = self.folder.open_file(b".")?;
            choosing.lock()?;
            for number in 0..MAX_SESSIONS {
                let name = format!("{key}-{number}");
                let slot = self.folder.make(name.as_bytes())?;
                if let Some(lock) = lock(&slot)? {
                    self.evict()?;
                    return Mirror::new(self.path.join(name), slot, lock, grant);
                }
            }
            Err(io::Error::other(
                "too many sessions run commands in this folder",
            ))
        };
        take().map_err(|error| format!("no mirror can be made in {}: {error}", self.path))
    }

    fn evict(&self) -> io::Result<()> {
        let mut idle = Vec::new();
        for (name, _) in self.folder.open(b".")?.entries()? {
            if let Some(lock) = self
                .folder
                .open(&name)
                .ok()
                .and_then(|slot| lock(&slot).ok()?)
            {
                idle.push((lock.metadata()?.modified()?, name));
            }
        }
        idle.sort();
        for (index, (used, name)) in idle.iter().rev().enumerate() {
            if index >= MAX_IDLE || *used + MAX_AGE < SystemTime::now() {
                let _ = self.folder.remove(name);
            }
        }
        Ok(())
    }
}
