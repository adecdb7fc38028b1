//! The coordinator's side of a wrapped host's supervisor.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::RecvFlags;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::runner::{log_denial, tell};
use crate::audit::writer::AuditLog;
use crate::util::io::polled;
use crate::wire::command::{FromHost, GrantView};
use crate::wire::packet;

pub struct WrappedHost {
    socket: AsyncFd<OwnedFd>,
    audit: &'static AuditLog,
}

impl WrappedHost {
    pub fn new(socket: OwnedFd, audit: &'static AuditLog) -> io::Result<WrappedHost> {
        let socket = polled::register(socket, Interest::READABLE).map_err(|(_, error)| error)?;
        Ok(WrappedHost { socket, audit })
    }

    /// Does not wait: the supervisor reads this before the host's next call, or ends the host.
    pub fn allow(&self, readable: &[GrantView]) {
        tell(self.socket.get_ref(), &readable);
    }

    /// The next connection that `grantfs attach` makes. `None` once the host has ended.
    pub async fn accept(&self) -> Option<OwnedFd> {
        loop {
            let receive = |socket: &OwnedFd| packet::receive_first(socket, RecvFlags::DONTWAIT);
            let received = self.socket.async_io(Interest::READABLE, receive).await;
            match received.ok()? {
                (FromHost::Denied(denial), _) => log_denial(self.audit, "host", &denial),
                // Without a free descriptor, the connection is lost.
                (FromHost::Attached, sockets) if sockets.is_empty() => {}
                (FromHost::Attached, mut sockets) => return sockets.pop(),
            }
        }
    }
}
