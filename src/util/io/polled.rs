//! The coordinator's one need for `unsafe`.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Puts a descriptor on the event loop, or gives it back with the error.
pub fn register(fd: OwnedFd, interest: Interest) -> Result<AsyncFd<OwnedFd>, (OwnedFd, io::Error)> {
    // SAFETY: an `OwnedFd` keeps its descriptor open and unchanged for as long as the `AsyncFd`
    // owns it.
    unsafe { AsyncFd::register_with_interest(fd, interest) }.map_err(|error| error.into_parts())
}

/// Polls a copy, since the event loop takes each descriptor once.
pub fn copy(fd: impl AsFd, interest: Interest) -> Option<AsyncFd<OwnedFd>> {
    register(fd.as_fd().try_clone_to_owned().ok()?, interest).ok()
}
