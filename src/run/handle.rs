//! What is done with an open descriptor or a real path, without following a link.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags, openat2};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

use crate::policy::AbsPath;
use crate::sandbox::pinned;
use crate::wire::Meta;

/// It holds a file, and can neither read nor write it.
pub const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// An open with these never waits, and never makes a terminal ours.
pub const CAREFUL: OFlags = OFlags::NONBLOCK
    .union(OFlags::NOCTTY)
    .union(OFlags::CLOEXEC);

/// Our `/proc/self/fd`. The way there takes longer than an open itself.
static DESCRIPTORS: OnceLock<OwnedFd> = OnceLock::new();

/// Makes `reopen` and `present_name` quicker. A child that is forked afterwards must use neither.
pub fn hold_descriptor_folder() {
    if let Ok(folder) = rustix::fs::open(c"/proc/self/fd", HANDLE, Mode::empty()) {
        let _ = DESCRIPTORS.set(folder);
    }
}

pub fn errno_of(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// Never setuid or setgid.
pub fn file_mode(mode: u32) -> Mode {
    Mode::from_raw_mode(mode & 0o1777)
}

/// A path to the file that `handle` holds, whatever has become of its name.
pub fn own_name(handle: impl AsFd) -> String {
    format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd())
}

/// The same, as a folder and a path from there.
fn own_link(handle: &OwnedFd) -> (BorrowedFd<'static>, String) {
    match DESCRIPTORS.get() {
        Some(folder) => (folder.as_fd(), handle.as_raw_fd().to_string()),
        None => (CWD, own_name(handle)),
    }
}

/// What the kernel calls the file that `handle` holds.
pub fn present_name(handle: &OwnedFd) -> Result<Vec<u8>> {
    let (folder, link) = own_link(handle);
    Ok(rustix::fs::readlinkat(folder, link, Vec::new())?.into_bytes())
}

pub fn open_without_links(path: impl Arg, flags: OFlags) -> Result<OwnedFd> {
    openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// A path of the policy has no link in it, unless it was swapped.
pub fn open_real(path: &AbsPath) -> Result<OwnedFd> {
    open_without_links(path.as_path(), HANDLE)
}

/// A handle on what has that name, even a link.
pub fn open_entry(folder: &OwnedFd, name: &[u8]) -> Result<(OwnedFd, Meta)> {
    rustix::fs::openat(folder, name, HANDLE | OFlags::NOFOLLOW, Mode::empty()).and_then(with_meta)
}

/// Opens the very file that `handle` holds, and never blocks.
pub fn reopen(handle: &OwnedFd, flags: OFlags) -> Result<OwnedFd> {
    let flags = flags - (OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW);
    let (folder, link) = own_link(handle);
    let file = rustix::fs::openat(folder, link, flags | CAREFUL, Mode::empty())?;
    if !flags.contains(OFlags::NONBLOCK) {
        rustix::fs::fcntl_setfl(&file, flags)?;
    }
    Ok(file)
}

pub fn describe(handle: impl AsFd) -> Result<Meta> {
    pinned::describe(handle.as_fd(), c"")
}

pub fn with_meta(handle: OwnedFd) -> Result<(OwnedFd, Meta)> {
    describe(&handle).map(|meta| (handle, meta))
}

pub fn type_of(handle: &OwnedFd) -> Result<FileType> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(handle)?.st_mode))
}

pub fn look_in(folder: impl AsFd, name: impl Arg) -> Result<Meta> {
    let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
    let stat = rustix::fs::statx(folder, name, AtFlags::SYMLINK_NOFOLLOW, wanted)?;
    Ok(pinned::meta_of(&stat))
}

/// Follows no link at the end.
pub fn look(path: &AbsPath) -> Result<Meta> {
    look_in(CWD, path.as_path())
}

/// A hang-up counts too.
pub fn is_ready(file: impl AsFd, events: PollFlags, wait: Duration) -> bool {
    let wait = Timespec::try_from(wait).unwrap_or_default();
    poll(&mut [PollFd::new(&file, events)], Some(&wait)) == Ok(1)
}
