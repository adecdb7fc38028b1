//! A worker's gate, of which the coordinator needs only to tell it of revocations, and to kill it.

use std::cell::RefCell;
use std::os::fd::OwnedFd;

use rustix::net::SendFlags;
use tokio::io::unix::AsyncFd;

pub struct Gate {
    pub pid: i32,
    pub socket: OwnedFd,
    pub pidfd: AsyncFd<OwnedFd>,
    pub unsent: RefCell<Vec<u8>>,
}

impl Gate {
    /// Does not wait: once this returns true, the gate reads `bytes`, and all that was left
    /// unsent, before its next request.
    pub fn tell(&self, bytes: &[u8]) -> bool {
        let mut unsent = self.unsent.borrow_mut();
        unsent.extend(bytes);
        if !unsent.is_empty() {
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            let sent = rustix::net::send(&self.socket, &unsent, flags).unwrap_or(0);
            unsent.drain(..sent);
        }
        unsent.is_empty()
    }
}
