//! Decides where a tree's IP sockets may listen and connect. With `--command-net`, anywhere.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::OwnedFd;

use nix::sys::socket::{getsockopt, setsockopt, sockopt::BindToDevice};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::net::sockopt::{socket_domain, socket_protocol};
use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto};

use super::{Net, is_relays_port};
use crate::run::advice::Refusal;
use crate::run::calls::context::Context;
use crate::run::net::DNS_PORT;
use crate::run::target::Stop;
use crate::wire::net::Incoming;

/// Any other kind could send to an address without a `connect`.
pub fn check_kind(kind: i32, protocol: i32) -> Result<(), Stop> {
    match (kind, protocol) {
        (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => Ok(()),
        // At this error, programs that try MPTCP go on with TCP.
        (libc::SOCK_STREAM, _) => Err(Errno::PROTONOSUPPORT.into()),
        _ => Err(Refusal::Datagrams.into()),
    }
}

/// Without capabilities, this cannot be undone.
pub fn keep_on_loopback(socket: &OwnedFd) -> Result<(), Errno> {
    let outcome = setsockopt(socket, BindToDevice, &"lo".into());
    outcome.map_err(|errno| Errno::from_raw_os_error(errno as i32))
}

/// One for the supervisor itself.
pub fn new_socket(family: AddressFamily) -> Result<OwnedFd, Errno> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None)?;
    keep_on_loopback(&socket)?;
    Ok(socket)
}

pub fn local_address(socket: &OwnedFd) -> Result<SocketAddr, Errno> {
    rustix::net::getsockname(socket)?.try_into()
}

pub fn peer_address(socket: &OwnedFd) -> Option<SocketAddr> {
    rustix::net::getpeername(socket).ok()??.try_into().ok()
}

/// An IPv4 address as such, even if an IPv6 socket has spelled it.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

pub fn field<const N: usize>(address: &[u8], at: usize) -> Result<[u8; N], Errno> {
    let bytes = address.get(at..).and_then(<[u8]>::first_chunk);
    bytes.copied().ok_or(Errno::INVAL)
}

pub fn family_of(address: &[u8]) -> Result<AddressFamily, Errno> {
    let family = u16::from_ne_bytes(field(address, 0)?);
    Ok(AddressFamily::from_raw(family))
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`, whichever suits `socket`.
fn parse(socket: &OwnedFd, address: &[u8]) -> Result<SocketAddr, Errno> {
    let family = family_of(address)?;
    let port = u16::from_be_bytes(field(address, 2)?);
    if family != socket_domain(socket)? {
        return Err(Errno::AFNOSUPPORT);
    }
    if family == AddressFamily::INET {
        field::<16>(address, 0)?;
        return Ok((field::<4>(address, 4)?, port).into());
    }
    let scope = field(address, 24).map_or(0, u32::from_ne_bytes);
    Ok(SocketAddrV6::new(field::<16>(address, 8)?.into(), port, 0, scope).into())
}

/// A tree may have inherited a socket of another kind.
fn check_is_tcp(socket: &OwnedFd) -> Result<(), Stop> {
    match socket_protocol(socket)? {
        Some(ipproto::TCP) => Ok(()),
        _ => Err(Refusal::Datagrams.into()),
    }
}

/// A link-local address moves the socket to the interface that it names, even if `bind` then fails.
/// And with `IP_FREEBIND`, the kernel would send its resets to any address that a tree calls its own.
fn check_is_inner(address: SocketAddr) -> Result<(), Stop> {
    let ip = address.ip().to_canonical();
    if ip.is_loopback() || ip.is_unspecified() {
        return Ok(());
    }
    Err(Stop::Refused(Errno::ADDRNOTAVAIL, Refusal::OuterAddress))
}

pub fn bind(context: &mut Context, socket: &OwnedFd, address: &[u8]) -> Result<(), Stop> {
    let address = parse(socket, address)?;
    if !context.caller.confinement.network {
        check_is_tcp(socket)?;
        check_is_inner(address)?;
        context
            .calls
            .net
            .guards
            .release_closed(Some(address.port()));
    }
    Ok(rustix::net::bind(socket, &address)?)
}

pub fn listen(context: &mut Context, socket: &OwnedFd, backlog: i32) -> Result<(), Stop> {
    if context.caller.confinement.network {
        return Ok(rustix::net::listen(socket, backlog)?);
    }
    check_is_tcp(socket)?;
    // An inherited socket is not ours.
    if !getsockopt(socket, BindToDevice).is_ok_and(|device| device == "lo") {
        keep_on_loopback(socket)?;
    }
    let address = local_address(socket)?;
    if address.port() == 0 {
        rustix::net::bind(socket, &address)?;
    } else if is_relays_port(address.port()) {
        return Err(Errno::ADDRINUSE.into());
    }
    let guards = &mut context.calls.net.guards;
    Ok(guards.listen(context.caller.tree, socket, backlog)?)
}

pub fn connect(context: &mut Context, socket: &OwnedFd, address: &[u8]) -> Result<(), Stop> {
    let (net, tree) = (&mut context.calls.net, context.caller.tree);
    let has_network = context.caller.confinement.network;
    if family_of(address)? == AddressFamily::UNSPEC {
        return Ok(rustix::net::connect_unspec(socket)?);
    }
    let written = parse(socket, address)?;
    let wanted = destination(written);
    let (is_local, port) = (wanted.ip().is_loopback(), wanted.port());
    if is_local && is_relays_port(port) && !(has_network && port == DNS_PORT) {
        return connect_to_relay(net, socket, Incoming { tree, wanted });
    }
    if has_network {
        return start(net, socket, written);
    }
    check_is_tcp(socket)?;
    if is_local && net.guards.covers(tree, wanted) {
        net.guards.check_room_to_connect(socket)?;
        let copy = fcntl_dupfd_cloexec(socket, 0)?;
        let outcome = start(net, socket, spelled_for(socket, wanted)?);
        if net.guards.note_connecting(tree, wanted, copy) {
            net.wakeups.when_connected(socket);
        }
        return outcome;
    }
    if !is_local || net.local_ports.contains(&port) {
        return connect_to_relay(net, socket, Incoming { tree, wanted });
    }
    // A program that waits for its own server must see the usual error.
    match net.guards.has_other_listener(tree, port)? {
        true => Err(Stop::Refused(Errno::CONNREFUSED, Refusal::LocalPort(port))),
        false => Err(Errno::CONNREFUSED.into()),
    }
}

/// The kernel takes the unspecified address for this machine.
fn destination(written: SocketAddr) -> SocketAddr {
    let ip = match written.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    SocketAddr::new(ip, written.port())
}

fn spelled_for(socket: &OwnedFd, address: SocketAddr) -> Result<SocketAddr, Errno> {
    match (address.ip(), socket_domain(socket)?) {
        (IpAddr::V4(ip), AddressFamily::INET6) => Ok((ip.to_ipv6_mapped(), address.port()).into()),
        _ => Ok(address),
    }
}

fn connect_to_relay(net: &mut Net, socket: &OwnedFd, incoming: Incoming) -> Result<(), Stop> {
    check_is_tcp(socket)?;
    let listener = net
        .handover
        .listener_for(incoming.wanted, &mut net.wakeups)?;
    // Programs call `connect` again to learn how the first call has ended.
    let is_new = peer_address(socket).is_none();
    let outcome = start(net, socket, spelled_for(socket, listener)?);
    let has_begun = matches!(
        outcome,
        Ok(()) | Err(Stop::Wait | Stop::Failed(Errno::INPROGRESS))
    );
    if is_new && has_begun {
        net.handover.expect(socket, incoming)?;
    }
    outcome
}

/// Where the caller would block, the kernel goes on connecting and the call is parked.
fn start(net: &mut Net, socket: &OwnedFd, address: SocketAddr) -> Result<(), Stop> {
    match net.alarm.bound(|| rustix::net::connect(socket, &address)) {
        Err(Errno::INTR) => {
            net.wakeups.when_connected(socket);
            Err(Stop::Wait)
        }
        outcome => Ok(outcome?),
    }
}
