//! Folders that a command has had. Nothing here follows a link, since it may have put one anywhere.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, unlinkat};
use rustix::io::{Errno, Result};

use super::handle::{open_entry, own_name};
use crate::sandbox::pinned::{How, open_unpinned};
use crate::util::filesystem;
use crate::wire::Kind;

/// None if it cannot be listed.
pub fn paths_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// Opens a folder of ours, taking back the rights that a command has removed from it.
pub fn open_own(parent: &OwnedFd, name: &[u8]) -> Result<OwnedFd> {
    let (handle, meta) = open_entry(parent, name)?;
    if meta.kind == Kind::Folder && meta.mode & 0o700 != 0o700 {
        let mode = Mode::from_raw_mode(meta.mode | 0o700);
        // Another session's tree may have put a link there by now.
        rustix::fs::chmod(own_name(&handle), mode)?;
    }
    open_unpinned(parent.as_fd(), name, How::Folder)
}

/// A tree may have left anything under that name.
pub fn make_folder(parent: &OwnedFd, name: &str) -> io::Result<OwnedFd> {
    if let Ok(folder) = open_own(parent, name.as_bytes()) {
        return Ok(folder);
    }
    remove(parent, name.as_bytes())?;
    rustix::fs::mkdirat(parent, name, Mode::RWXU)?;
    Ok(open_own(parent, name.as_bytes())?)
}

/// Follows no link, and never shows another session's tree a part of the file.
pub fn replace(folder: &OwnedFd, name: &str, content: impl AsRef<[u8]>) -> io::Result<()> {
    let draft = crate::util::random_uuid().to_string();
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = rustix::fs::openat(folder, &draft, flags, Mode::RUSR | Mode::WUSR)?;
    File::from(file).write_all(content.as_ref())?;
    if rustix::fs::renameat(folder, &draft, folder, name).is_err() {
        remove(folder, name.as_bytes())?;
        rustix::fs::renameat(folder, &draft, folder, name)?;
    }
    Ok(())
}

/// Opens only a plain file, for reading.
pub fn open_file(folder: &OwnedFd, path: &[u8]) -> io::Result<File> {
    let file = File::from(open_unpinned(folder.as_fd(), path, How::Read)?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    Ok(file)
}

/// Call it once on an open folder.
pub fn names_in(folder: &OwnedFd) -> Result<Vec<Vec<u8>>> {
    let mut names = Vec::new();
    filesystem::list(folder, |name, _| names.push(name.to_vec()))?;
    Ok(names)
}

/// False for a folder, which is left.
fn remove_file(folder: &OwnedFd, name: &[u8]) -> Result<bool> {
    match unlinkat(folder, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(true),
        Err(Errno::ISDIR) => Ok(false),
        Err(errno) => Err(errno),
    }
}

/// Removes an entry, if it is there, with all that is in it. Each folder is first moved up to
/// the top of the tree, so that no depth can use up the stack or the descriptors.
pub fn remove(parent: &OwnedFd, name: &[u8]) -> Result<()> {
    if remove_file(parent, name)? {
        return Ok(());
    }
    let top = open_own(parent, name)?;
    let mut pending = names_in(&top)?;
    while let Some(entry) = pending.pop() {
        if remove_file(&top, &entry)? {
            continue;
        }
        let folder = open_own(&top, &entry)?;
        for inner in names_in(&folder)? {
            if !remove_file(&folder, &inner)? {
                let moved = crate::util::random_uuid().to_string();
                open_own(&folder, &inner)?;
                rustix::fs::renameat(&folder, inner, &top, &moved)?;
                pending.push(moved.into());
            }
        }
        unlinkat(&top, entry, AtFlags::REMOVEDIR)?;
    }
    unlinkat(parent, name, AtFlags::REMOVEDIR)
}

/// It passes read-only folders, such as those of Go's cache.
pub fn remove_tree(path: &Path) {
    if let (Some(parent), Some(name)) = (path.parent(), path.file_name())
        && let Ok(parent) = File::open(parent)
    {
        let _ = remove(&parent.into(), name.as_bytes());
    }
}
