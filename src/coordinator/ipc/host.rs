//! The coordinator's side of a wrapped host's supervisor.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::RecvFlags;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::runner::tell;
use crate::io::polled;
use crate::wire::command::Readable;
use crate::wire::packet;

pub struct WrappedHost(AsyncFd<OwnedFd>);

impl WrappedHost {
    pub fn new(socket: OwnedFd) -> io::Result<WrappedHost> {
        let polled = polled::register(socket, Interest::READABLE);
        polled.map(WrappedHost).map_err(|(_, error)| error)
    }

    /// Does not wait: the supervisor reads this before the host's next call, or ends the host.
    pub fn allow(&self, readable: &[Readable]) {
        tell(self.0.get_ref(), &readable);
    }

    /// The next connection that `grantfs attach` makes. `None` once the host has ended.
    pub async fn accept(&self) -> Option<OwnedFd> {
        loop {
            let receive = |socket: &OwnedFd| packet::receive::<()>(socket, RecvFlags::DONTWAIT);
            let (_, mut sockets) = self.0.async_io(Interest::READABLE, receive).await.ok()?;
            if let Some(socket) = sockets.pop() {
                return Some(socket);
            }
        }
    }
}
