//! Where a session's control socket is.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

/// Each session has a folder of its own for this, so that it needs no right to remove another's.
const SOCKET: &str = "control";
const MAX_ADDRESS_BYTES: usize = 107;

/// A starting session, the `heir`, takes the empty folder over: on a disk, removing one can take
/// milliseconds.
pub fn remove_socket(session_folder: &Path, heir: Option<&str>) {
    use rustix::fs::{AtFlags, CWD, RenameFlags};
    let _ = rustix::fs::unlinkat(CWD, session_folder.join(SOCKET), AtFlags::empty());
    let hand_over = |heir| {
        let new = session_folder.with_file_name(heir);
        rustix::fs::renameat_with(CWD, session_folder, CWD, new, RenameFlags::NOREPLACE).is_ok()
    };
    if !heir.is_some_and(hand_over) {
        let _ = rustix::fs::unlinkat(CWD, session_folder, AtFlags::REMOVEDIR);
    }
}

/// A socket's address is short, so a deep folder is reached through a descriptor.
pub fn with_address<T>(
    session_folder: &Path,
    use_it: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let address = session_folder.join(SOCKET);
    if address.as_os_str().len() <= MAX_ADDRESS_BYTES {
        return use_it(&address);
    }
    let folder = File::open(session_folder)?;
    use_it(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).as_ref())
}
