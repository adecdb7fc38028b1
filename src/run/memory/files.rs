//! Files that lie in memory. What is written to them shows in no process's own figures.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::policy::AbsPath;
use crate::run::procfs::{Thread, kibibytes, numbers_in};

/// Their sizes, by device and inode.
#[derive(Default)]
pub struct MemoryFiles {
    sizes: HashMap<(u64, u64), u64>,
    bytes: u64,
}

impl MemoryFiles {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    fn add(&mut self, file: &Metadata) {
        let size = file.blocks() * 512;
        if self.sizes.insert((file.dev(), file.ino()), size).is_none() {
            self.bytes += size;
        }
    }

    /// The files at or beneath `entries`.
    pub fn add_named(&mut self, entries: &[AbsPath]) {
        let mut pending = Vec::from_iter(entries.iter().map(|it| it.as_path().to_owned()));
        while let Some(path) = pending.pop() {
            let Ok(found) = fs::symlink_metadata(&path) else {
                continue;
            };
            self.add(&found);
            if found.is_dir() {
                let inside = fs::read_dir(&path).into_iter().flatten().flatten();
                pending.extend(inside.map(|entry| entry.path()));
            }
        }
    }

    /// The memfds and deleted files in memory that `thread` has open.
    pub fn add_held(&mut self, thread: Thread) {
        for descriptor in numbers_in(&format!("/proc/{}/fd", thread.0)) {
            let link = thread.link_to(descriptor);
            if is_nameless_memory(link.as_ref())
                && let Ok(file) = fs::metadata(&link)
            {
                self.add(&file);
            }
        }
    }

    /// The share of these files' pages that `thread` maps.
    pub fn mapped_by(&self, thread: Thread) -> u64 {
        let mut bytes = 0;
        let mut is_ours = false;
        let mut share = 0;
        for line in thread.read("smaps").lines() {
            if let Some(file) = mapped_file(line) {
                is_ours = self.sizes.contains_key(&file);
            } else if let Some(value) = line.strip_prefix("Pss:") {
                share = kibibytes(value).unwrap_or(0);
            } else if let Some(copied) = line.strip_prefix("Anonymous:").filter(|_| is_ours) {
                // A page that was written through a private mapping is no longer the file's.
                bytes += share.saturating_sub(kibibytes(copied).unwrap_or(0));
            }
        }
        bytes
    }
}

/// Only its link is read for any other file, whose filesystem may hang.
fn is_nameless_memory(link: &Path) -> bool {
    let target = fs::read_link(link).unwrap_or_default();
    target.as_os_str().as_bytes().ends_with(b" (deleted)")
        && rustix::fs::statfs(link).is_ok_and(|it| it.f_type == libc::TMPFS_MAGIC)
}

/// The device and inode in the first line of a mapping.
fn mapped_file(line: &str) -> Option<(u64, u64)> {
    let mut words = line.split_whitespace().skip(3);
    let (major, minor) = words.next()?.split_once(':')?;
    let major = u32::from_str_radix(major, 16).ok()?;
    let minor = u32::from_str_radix(minor, 16).ok()?;
    let inode = words.next()?.parse().ok()?;
    Some((rustix::fs::makedev(major, minor), inode))
}
