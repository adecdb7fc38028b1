//! Locks on paths and sessions, which hold between all the sessions that share a state folder.
//!
//! A folder is judged before it is moved, and an undo is planned before it is made. These locks
//! keep other changes out in between. Each is one byte of an empty file, locked through a
//! descriptor of the holder's own, so the kernel releases it however the holder ends.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

use super::private;
use crate::policy::AbsPath;
use crate::policy::path::fold;
use crate::wire::digest;

/// Every session must derive keys alike, so the name has the version.
const FILE: &str = "changes-1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sharing {
    Shared,
    Exclusive,
}

/// An offset in the lock file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(i64);

impl Key {
    fn of(name: &[u8]) -> Key {
        Key(digest(name)[..7]
            .iter()
            .fold(0, |offset, byte| offset << 8 | i64::from(*byte)))
    }

    /// Shared by each change that the session is making, and exclusive to an undo of its changes.
    pub fn session(id: &str) -> Key {
        Key::of(format!("session {id}").as_bytes())
    }

    /// Shared by each change that a command or host of the session has open.
    pub fn open_changes(session: &str) -> Key {
        Key::of(format!("open changes {session}").as_bytes())
    }

    /// Exclusive to `grantfs undo`, since undos of undos reach across sessions.
    pub fn undo() -> Key {
        Key::of(b"undo")
    }

    /// Each path with `sharing`, and the folders above it shared.
    pub fn of_paths<'a>(
        paths: impl IntoIterator<Item = &'a AbsPath>,
        sharing: Sharing,
    ) -> Vec<(Key, Sharing)> {
        let mut keys = Vec::new();
        for path in paths {
            let folded = fold(path.bytes());
            let above = memchr::memchr_iter(b'/', &folded).map(|slash| Key::of(&folded[..slash]));
            keys.extend(above.map(|key| (key, Sharing::Shared)));
            keys.push((Key::of(&folded), sharing));
        }
        keys
    }
}

/// The locks of one holder.
pub struct LockFile {
    path: PathBuf,
    file: Option<File>,
    held: BTreeMap<Key, Sharing>,
}

pub fn folder(state: &Path) -> PathBuf {
    state.join("locks")
}

/// Call it before the process is confined.
pub fn create(state: &Path) -> io::Result<()> {
    private::create(&folder(state))?;
    private::appending().open(folder(state).join(FILE))?;
    Ok(())
}

/// False if another holder is in the way. `None` unlocks.
fn set(file: &File, key: Key, sharing: Option<Sharing>) -> io::Result<bool> {
    let kind = match sharing {
        Some(Sharing::Shared) => libc::F_RDLCK,
        Some(Sharing::Exclusive) => libc::F_WRLCK,
        None => libc::F_UNLCK,
    };
    let lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: key.0,
        l_len: 1,
        l_pid: 0,
    };
    match fcntl(file, FcntlArg::F_OFD_SETLK(&lock)) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

impl LockFile {
    pub fn new(state: &Path) -> LockFile {
        LockFile {
            path: folder(state).join(FILE),
            file: None,
            held: BTreeMap::new(),
        }
    }

    /// Takes all of the locks or none, so that nobody waits while holding a part.
    pub fn try_lock(&mut self, keys: &[(Key, Sharing)]) -> io::Result<bool> {
        let file = match &mut self.file {
            Some(file) => file,
            closed => closed.insert(open(&self.path)?),
        };
        let mut taken = BTreeMap::new();
        for &(key, sharing) in keys {
            if taken.get(&key).or(self.held.get(&key)) >= Some(&sharing) {
                continue;
            }
            if !set(file, key, Some(sharing))? {
                for key in taken.into_keys() {
                    set(file, key, self.held.get(&key).copied())?;
                }
                return Ok(false);
            }
            taken.insert(key, sharing);
        }
        self.held.extend(taken);
        Ok(true)
    }

    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn unlock_all(&mut self) {
        self.file = None;
        self.held.clear();
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.file.as_ref().map(AsFd::as_fd)
    }
}

fn open(path: &Path) -> io::Result<File> {
    let opened = File::options().read(true).write(true).open(path);
    opened.map_err(|error| match error.kind() {
        // Landlock refuses a folder that has taken the place of the one in its rule.
        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => super::removed(path),
        _ => error,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exclusive_path_keeps_out_what_is_above_and_beneath_it_and_nothing_else() {
        let state = tempfile::tempdir().unwrap();
        create(state.path()).unwrap();
        let keys = |path: &str, sharing| Key::of_paths([&AbsPath::root().join(path)], sharing);
        let is_free = |path, sharing| {
            LockFile::new(state.path())
                .try_lock(&keys(path, sharing))
                .unwrap()
        };

        let mut holder = LockFile::new(state.path());
        assert!(holder.try_lock(&keys("/p/x", Sharing::Exclusive)).unwrap());
        assert!(holder.try_lock(&keys("/p/x/a", Sharing::Shared)).unwrap());
        assert!(!is_free("/p/X/b", Sharing::Shared) && !is_free("/p", Sharing::Exclusive));
        assert!(is_free("/p/y", Sharing::Exclusive) && is_free("/p", Sharing::Shared));
        holder.unlock_all();
        assert!(is_free("/p", Sharing::Exclusive));
    }
}
