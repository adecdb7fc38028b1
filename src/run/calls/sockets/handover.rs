//! Connects a tree's socket to a private listener, and passes the accepted end to the relay.
//!
//! Anyone on the machine can call that listener. Only a connection whose other end is a socket that
//! we have connected is passed on.

use std::collections::{HashMap, VecDeque};
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::net::{AddressFamily, Shutdown, SocketFlags};

use super::tcp::{canonical, local_address, new_socket, peer_address};
use super::wakeups::Wakeups;
use crate::run::target::Stop;
use crate::wire::net::Incoming;
use crate::wire::packet;

const BACKLOG: i32 = 1024;
/// On loopback, only a full backlog or the tree's own packet filter delays a connection.
const MAX_DELAY: Duration = Duration::from_secs(10);

struct Expected {
    socket: OwnedFd,
    incoming: Incoming,
    since: Instant,
}

#[derive(Default)]
pub struct Handover {
    relay: Option<OwnedFd>,
    /// At most one for each family, made at first use.
    listeners: Vec<(SocketAddr, OwnedFd)>,
    /// By the address of the tree's end.
    expected: HashMap<SocketAddr, Expected>,
    /// Accepted ends for which the relay's socket has had no room.
    unsent: VecDeque<(Incoming, OwnedFd)>,
}

impl Handover {
    pub fn set_relay(&mut self, socket: OwnedFd) {
        let never_blocks = rustix::io::ioctl_fionbio(&socket, true).is_ok();
        self.relay = never_blocks.then_some(socket);
    }

    /// Where to connect a socket that wants to reach `wanted`.
    pub fn listener_for(
        &mut self,
        wanted: SocketAddr,
        wakeups: &mut Wakeups,
    ) -> Result<SocketAddr, Stop> {
        self.send();
        if self.relay.is_none() {
            return Err(Errno::NETUNREACH.into());
        }
        // Each that is expected costs us a descriptor, even after the tree has closed its own.
        if !self.unsent.is_empty() || self.expected.len() >= BACKLOG as usize {
            return Err(Stop::Retry);
        }
        let (family, ip): (_, IpAddr) = match wanted {
            SocketAddr::V4(_) => (AddressFamily::INET, Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => (AddressFamily::INET6, Ipv6Addr::LOCALHOST.into()),
        };
        if let Some((address, _)) = self.listeners.iter().find(|(it, _)| it.ip() == ip) {
            return Ok(*address);
        }
        let listener = new_socket(family)?;
        rustix::net::bind(&listener, &SocketAddr::new(ip, 0))?;
        rustix::net::listen(&listener, BACKLOG)?;
        let address = local_address(&listener)?;
        wakeups.when_called(&listener);
        self.listeners.push((address, listener));
        Ok(address)
    }

    /// Call it once `socket` has begun to connect to that listener.
    pub fn expect(&mut self, socket: &OwnedFd, incoming: Incoming) -> Result<(), Errno> {
        let expected = Expected {
            socket: fcntl_dupfd_cloexec(socket, 0)?,
            incoming,
            since: Instant::now(),
        };
        self.expected
            .insert(canonical(local_address(socket)?), expected);
        self.advance();
        Ok(())
    }

    /// Accepts and passes on what has arrived.
    pub fn advance(&mut self) {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        for (address, listener) in &self.listeners {
            for _ in 0..BACKLOG {
                let Ok(accepted) = rustix::net::accept_with(listener, flags) else {
                    break;
                };
                let expected = peer_address(&accepted).and_then(|it| self.expected.remove(&it));
                // If the tree's socket has let go of its port, a stranger may have taken that.
                if let Some(Expected {
                    socket, incoming, ..
                }) = expected
                    && peer_address(&socket).map(canonical) == Some(*address)
                    && local_address(&socket).ok().map(canonical) == peer_address(&accepted)
                {
                    self.unsent.push_back((incoming, accepted));
                }
            }
        }
        for (_, late) in self
            .expected
            .extract_if(|_, it| it.since.elapsed() > MAX_DELAY)
        {
            let _ = rustix::net::shutdown(late.socket, Shutdown::Both);
        }
        self.send();
    }

    fn send(&mut self) {
        while let (Some(relay), Some((incoming, accepted))) = (&self.relay, self.unsent.front()) {
            match packet::send(relay, incoming, &[accepted.as_fd()]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                // Without a relay, the tree sees its connection closed.
                _ => self.unsent.pop_front(),
            };
        }
    }
}
