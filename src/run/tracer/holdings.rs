//! What a stopped thread holds: descriptors, mappings, watches and its working folder.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use crate::policy::AbsPath;
use crate::run::access::Access;
use crate::run::procfs::Thread;

#[derive(PartialEq)]
pub enum Holding {
    Allowed,
    Revoked,
    /// A descriptor waits in one of its sockets, where nobody can see what it is.
    InFlight,
}

/// The threads of a process share their mappings, so `with_mappings` is for one of them.
pub fn inspect(thread: i32, with_mappings: bool, access: &Access) -> io::Result<Holding> {
    let top = Path::new("/proc").join(thread.to_string());
    let mut is_allowed = is_kept(&fs::read_link(top.join("cwd"))?, false, access);
    for folder in ["fd", "map_files"] {
        if folder == "map_files" && !with_mappings {
            continue;
        }
        for entry in fs::read_dir(top.join(folder))? {
            let entry = entry?;
            let held = fs::read_link(entry.path())?;
            if held.as_os_str().as_bytes().starts_with(b"socket:") {
                let number = entry.file_name().to_str().and_then(|it| it.parse().ok());
                let in_flight = number.and_then(|it| Thread(thread).descriptor(it).id("scm_fds"));
                if in_flight.is_some_and(|count| count > 0) {
                    return Ok(Holding::InFlight);
                }
            }
            if held == Path::new("anon_inode:inotify") {
                let watches = fs::read_to_string(top.join("fdinfo").join(entry.file_name()))?;
                for watch in watches.lines().filter(|line| line.starts_with("inotify ")) {
                    let inode = watch.split(' ').find_map(|word| word.strip_prefix("ino:"));
                    let inode = inode.and_then(|hex| u64::from_str_radix(hex, 16).ok());
                    is_allowed &= inode.is_some_and(|inode| access.may_keep_watch(inode));
                }
            }
            // The link's own mode tells how the file was opened.
            let is_writable = entry.metadata()?.mode() & libc::S_IWUSR != 0;
            is_allowed &= is_kept(&held, is_writable, access);
        }
    }
    Ok(match is_allowed {
        true => Holding::Allowed,
        false => Holding::Revoked,
    })
}

fn is_kept(held: &Path, is_writable: bool, access: &Access) -> bool {
    if !held.is_absolute() {
        return true;
    }
    // The suffix may be the kernel's, or part of the name.
    let bytes = held.as_os_str().as_bytes();
    let names = [bytes, bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)];
    let may_keep = |name| access.may_keep(&AbsPath::root().join(name), is_writable);
    names.into_iter().all(may_keep)
}
