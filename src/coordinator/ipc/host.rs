//! The coordinator's side of a wrapped host's supervisor.

use std::io;
use std::os::fd::OwnedFd;

use tokio::sync::Mutex;

use super::reader::Reader;
use super::runner::{log_denial, tell};
use crate::audit::writer::AuditLog;
use crate::util::io::Pipe;
use crate::wire::command::{FromHost, GrantView};

pub struct WrappedHost {
    socket: Pipe,
    reader: Mutex<Reader>,
    audit: &'static AuditLog,
}

impl WrappedHost {
    pub fn new(socket: OwnedFd, audit: &'static AuditLog) -> io::Result<WrappedHost> {
        Ok(WrappedHost {
            socket: Pipe::duplex(socket)?,
            reader: Mutex::default(),
            audit,
        })
    }

    /// Does not wait: the supervisor reads this before the host's next call, or ends the host.
    pub fn allow(&self, readable: &[GrantView]) {
        tell(&self.socket, &readable);
    }

    /// The next connection that `grantfs attach` makes. `None` once the host has ended.
    pub async fn accept(&self) -> Option<OwnedFd> {
        let mut reader = self.reader.lock().await;
        loop {
            match reader.next(&self.socket).await.ok()? {
                (FromHost::Denied(denial), _) => log_denial(self.audit, "host", &denial),
                // Without a free descriptor, the connection is lost.
                (FromHost::Attached, sockets) if sockets.is_empty() => {}
                (FromHost::Attached, mut sockets) => return sockets.pop(),
            }
        }
    }
}
