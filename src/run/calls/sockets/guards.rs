//! Knows which loopback addresses are the trees' own.
//!
//! A tree can close its listener at any moment, and one of the user's services could then take the
//! address between our check and the connection. So a second socket, the guard, stays bound to it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{Shutdown, sockopt};

use super::copies::inode_of;
use super::may_reach;
use super::tcp::{local_address, new_socket, peer_address};
use crate::run::handle::{errno_of, is_ready};
use crate::run::procfs::Thread;
use crate::wire::supervisor::TreeId;

/// `TCP_LISTEN`, as `/proc` writes it.
const LISTENING: &str = "0A";
/// Each costs the supervisor two descriptors, which it also needs to carry out a revocation.
const MAX_GUARDS: usize = 512;
/// Each costs it one, even after the tree has closed its own.
const MAX_CONNECTING: usize = 1024;

struct Guard {
    tree: TreeId,
    ip: IpAddr,
    /// It is bound to `::`, and gets IPv4 too.
    is_dual: bool,
    /// The listener's.
    inode: u64,
    _bound: OwnedFd,
    /// Its one entry vanishes with the listener's last descriptor.
    epoll: OwnedFd,
    /// Those that wait for room in the backlog, by inode. They would go on trying the address.
    connecting: HashMap<u64, OwnedFd>,
}

/// By port.
#[derive(Default)]
pub struct Guards(HashMap<u16, Vec<Guard>>);

impl Guard {
    fn covers(&self, ip: IpAddr) -> bool {
        let has_family = self.is_dual || self.ip.is_ipv4() == ip.is_ipv4();
        self.ip == ip || self.ip.is_unspecified() && has_family
    }

    fn has_listener(&self) -> bool {
        Thread::own().descriptor(self.epoll.as_raw_fd()).has("tfd")
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        for socket in self.connecting.values().filter(|it| is_connecting(it)) {
            let _ = rustix::net::shutdown(socket, Shutdown::Both);
        }
    }
}

/// A connected socket is not ready either, while its buffer is full.
fn is_connecting(socket: &OwnedFd) -> bool {
    !is_ready(socket, PollFlags::OUT, Duration::ZERO) && peer_address(socket).is_none()
}

impl Guards {
    /// Makes `socket`, which is bound, listen behind a guard.
    pub fn listen(&mut self, tree: TreeId, socket: &OwnedFd, backlog: i32) -> Result<(), Errno> {
        if sockopt::socket_acceptconn(socket)? {
            return rustix::net::listen(socket, backlog);
        }
        let (address, inode) = (local_address(socket)?, inode_of(socket)?);
        if let Some(guards) = self.0.get_mut(&address.port()) {
            guards.retain(|guard| guard.inode != inode && guard.has_listener());
        }
        self.check_room_to_listen()?;
        // On `[::1]`, it would catch the user's clients of a service on `127.0.0.1`.
        if self.has_other_listener(tree, address.port())? {
            return Err(Errno::ADDRINUSE);
        }
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, socket, EventData::new_u64(0), EventFlags::empty())?;
        let bound = new_socket(sockopt::socket_domain(socket)?)?;
        let is_dual = address.is_ipv6() && !sockopt::ipv6_v6only(socket)?;
        if address.is_ipv6() {
            sockopt::set_ipv6_v6only(&bound, !is_dual)?;
        }
        sockopt::set_socket_reuseaddr(socket, true)?;
        sockopt::set_socket_reuseaddr(&bound, true)?;
        rustix::net::bind(&bound, &address)?;
        rustix::net::listen(socket, backlog)?;
        sockopt::set_socket_reuseaddr(&bound, false)?;
        // If it listens there still, nobody else has begun to before the guard's flag was cleared.
        if !sockopt::socket_acceptconn(socket)? || local_address(socket)? != address {
            let _ = rustix::net::shutdown(socket, Shutdown::Both);
            return Err(Errno::ADDRINUSE);
        }
        let ip = address.ip().to_canonical();
        self.0.entry(address.port()).or_default().push(Guard {
            tree,
            ip,
            is_dual: is_dual && ip.is_ipv6(),
            inode,
            _bound: bound,
            epoll,
            connecting: HashMap::new(),
        });
        Ok(())
    }

    fn all(&self) -> impl Iterator<Item = &Guard> {
        self.0.values().flatten()
    }

    fn check_room_to_listen(&mut self) -> Result<(), Errno> {
        if self.all().count() >= MAX_GUARDS {
            self.release_closed(None);
        }
        match self.all().count() < MAX_GUARDS {
            true => Ok(()),
            false => Err(Errno::NOBUFS),
        }
    }

    /// A socket that has begun may go on.
    pub fn check_room_to_connect(&self, socket: &OwnedFd) -> Result<(), Errno> {
        let count: usize = self.all().map(|guard| guard.connecting.len()).sum();
        if count < MAX_CONNECTING || is_connecting(socket) || peer_address(socket).is_some() {
            return Ok(());
        }
        Err(Errno::NOBUFS)
    }

    fn find(&mut self, tree: TreeId, address: SocketAddr) -> Option<&mut Guard> {
        let mut guards = self.0.get_mut(&address.port())?.iter_mut();
        guards.find(|guard| may_reach(tree, guard.tree) && guard.covers(address.ip()))
    }

    /// `address` is canonical, and on loopback.
    pub fn covers(&mut self, tree: TreeId, address: SocketAddr) -> bool {
        self.find(tree, address).is_some()
    }

    /// Call it after each `connect` to a guarded address. Returns whether that is unfinished.
    pub fn note_connecting(&mut self, tree: TreeId, address: SocketAddr, socket: OwnedFd) -> bool {
        let Some(guard) = self.find(tree, address).filter(|_| is_connecting(&socket)) else {
            return false;
        };
        let inode = inode_of(&socket).unwrap_or_default();
        guard.connecting.insert(inode, socket);
        true
    }

    /// Whether something listens on `port`, at any address, that `tree` may not reach.
    pub fn has_other_listener(&self, tree: TreeId, port: u16) -> Result<bool, Errno> {
        let guards = self.0.get(&port).map_or(&[][..], Vec::as_slice);
        let is_own = |inode| {
            guards
                .iter()
                .any(|it| it.inode == inode && may_reach(tree, it.tree))
        };
        Ok(!listeners_on(port)?.into_iter().all(is_own))
    }

    /// Frees the addresses whose listeners are closed, on one port or on all.
    pub fn release_closed(&mut self, port: Option<u16>) {
        self.0.retain(|guarded, guards| {
            if port.is_none_or(|port| port == *guarded) {
                guards.retain(Guard::has_listener);
            }
            !guards.is_empty()
        });
    }

    /// Our copy would keep the server from seeing the client's `close`.
    pub fn forget_connected(&mut self) {
        for guard in self.0.values_mut().flatten() {
            guard.connecting.retain(|_, socket| is_connecting(socket));
        }
    }
}

/// The inodes of all the machine's listeners on `port`.
fn listeners_on(port: u16) -> Result<Vec<u64>, Errno> {
    let ending = format!(":{port:04X}");
    let mut inodes = Vec::new();
    for table in ["/proc/self/net/tcp", "/proc/self/net/tcp6"] {
        let table = match File::open(table).map_err(errno_of) {
            // A kernel without IPv6.
            Err(Errno::NOENT) => continue,
            other => BufReader::new(other?),
        };
        for line in table.lines().skip(1) {
            let line = line.map_err(errno_of)?;
            let words = Vec::from_iter(line.split_whitespace());
            // The listeners come first.
            let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] = words[..] else {
                break;
            };
            if local.ends_with(&ending) {
                inodes.push(inode.parse().map_err(|_| Errno::IO)?);
            }
        }
    }
    Ok(inodes)
}
