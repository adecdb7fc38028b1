//! Asks the kernel whether a file is open for writing anywhere.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::sys::signal::{SigSet, Signal};
use rustix::io::Result;

/// A program that opens a leased file sends its holder `SIGIO`, which would end it. Call this
/// before any thread starts.
pub fn block_signal() -> nix::Result<()> {
    SigSet::from(Signal::SIGIO).thread_block()
}

/// Takes a read lease and gives it back at once. `EAGAIN` means that the file is open or mapped for
/// writing, and `EACCES` that it has another owner.
pub fn probe(file: BorrowedFd) -> Result<()> {
    for kind in [libc::F_RDLCK, libc::F_UNLCK] {
        // SAFETY: the descriptor is open, and the call takes no pointer.
        super::checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) })?;
    }
    Ok(())
}
