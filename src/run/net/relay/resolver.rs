//! Looks up names once `/etc/resolv.conf` has been replaced, as when the network changes.
//!
//! The relay's Landlock rule stays with the old file, and one on its folder would open all of `/etc`.
//! So a process that reads no input has that rule, and forks a child with new rules for each lookup.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use rustix::net::{RecvFlags, SocketType};
use rustix::process::{Pid, WaitOptions};
use tokio::sync::Mutex;

use crate::sandbox::profile::RELAY;
use crate::sandbox::{self, Domain, SandboxSpec, SealError, process};
use crate::wire::packet::{receive, send, socket_pair};

const RESOLV_CONF: &str = "/etc/resolv.conf";
/// These fit in a message.
const MAX_ADDRESSES: usize = 256;

type Found = Result<Vec<SocketAddr>, String>;

/// The relay's end.
#[derive(Default)]
pub struct Resolver(Option<Arc<Mutex<OwnedFd>>>);

/// The real path, unless the relay could read a new file there, or none can take a mount's place.
fn replaceable() -> Option<PathBuf> {
    let real = Path::new(RESOLV_CONF).canonicalize().ok()?;
    let stat = rustix::fs::statx(CWD, &real, AtFlags::empty(), StatxFlags::empty()).ok()?;
    let mut folders = RELAY.landlock.iter().flat_map(|rule| rule.paths);
    let stays_readable = folders.any(|folder| real.starts_with(folder))
        || stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT);
    (!stays_readable).then_some(real)
}

/// Forks that process where it may be needed, and returns the relay's end of its socket.
pub fn start() -> io::Result<Option<OwnedFd>> {
    let Some(real) = replaceable() else {
        return Ok(None);
    };
    let (ours, theirs) = socket_pair(SocketType::SEQPACKET)?;
    let parent = rustix::process::getpid();
    process::fork(|| i32::from(serve(parent, &real, &theirs).is_err()))?;
    Ok(Some(ours))
}

fn serve(parent: Pid, real: &Path, socket: &OwnedFd) -> io::Result<()> {
    process::detach(&[socket.as_fd()])?;
    let folders = [Path::new("/etc"), real.parent().unwrap_or(real)];
    sandbox::seal(SandboxSpec::resolver(parent, &folders)).map_err(io::Error::other)?;
    let ours = rustix::process::getpid();
    loop {
        let mut waiting = [PollFd::new(socket, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut waiting, None))?;
        if waiting[0].revents() != PollFlags::IN {
            return Ok(());
        }
        let child = process::fork(|| i32::from(answer(ours, socket).is_err()))?;
        let ended = rustix::process::waitpid(Some(child), WaitOptions::empty())?;
        // It may not have answered, so the relay must see the socket close.
        if ended.and_then(|(_, status)| status.exit_status()) != Some(0) {
            return Err(ErrorKind::BrokenPipe.into());
        }
    }
}

fn narrow(parent: Pid) -> Result<(), SealError> {
    let remote = SandboxSpec::remote(parent);
    let mut domain = Domain::new(remote.exceptions)?;
    (remote.allow)(&mut domain)?;
    domain.enforce()
}

fn answer(parent: Pid, socket: &OwnedFd) -> io::Result<()> {
    process::die_with(parent)?;
    narrow(parent).map_err(io::Error::other)?;
    let (name, _): (String, _) = receive(socket, RecvFlags::empty())?;
    let found: Found = match (name, 0).to_socket_addrs() {
        Ok(addresses) => Ok(addresses.take(MAX_ADDRESSES).collect()),
        Err(error) => Err(error.to_string()),
    };
    send(socket, &found, &[])
}

impl Resolver {
    pub fn new(socket: Option<OwnedFd>) -> Resolver {
        Resolver(socket.map(|socket| Arc::new(Mutex::new(socket))))
    }

    /// The addresses have port 0.
    pub async fn look_up(&self, name: &str) -> io::Result<Vec<SocketAddr>> {
        let is_replaced =
            || File::open(RESOLV_CONF).is_err_and(|it| it.kind() == ErrorKind::PermissionDenied);
        let Some(socket) = self.0.clone().filter(|_| is_replaced()) else {
            return crate::util::io::look_up(name).await;
        };
        // It waits for its turn here, where a revocation can end it.
        let (socket, name) = (socket.lock_owned().await, name.to_owned());
        let ask = move || {
            send(&*socket, &name, &[])?;
            let (found, _): (Found, _) = receive(&*socket, RecvFlags::empty())?;
            found.map_err(io::Error::other)
        };
        tokio::task::spawn_blocking(ask).await?
    }
}
