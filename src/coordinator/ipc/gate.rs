//! A worker's gate, of which the coordinator needs only to tell it of revocations, and to kill it.

use std::os::fd::OwnedFd;

use rustix::net::SendFlags;
use tokio::io::unix::AsyncFd;

pub struct Gate {
    pub pid: i32,
    pub socket: OwnedFd,
    pub pidfd: AsyncFd<OwnedFd>,
}

impl Gate {
    /// Does not wait: once this returns true, the gate reads `bytes` before its next request.
    pub fn tell(&self, bytes: &[u8]) -> bool {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        rustix::net::send(&self.socket, bytes, flags) == Ok(bytes.len())
    }
}
