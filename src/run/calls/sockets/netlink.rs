//! A tree's netlink sockets, by which programs list the machine's interfaces. Without capabilities
//! such a socket changes nothing, and sends only to the kernel.

use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::AddressFamily;
use rustix::net::netlink::SocketAddrNetlink;

use super::tcp::{family_of, field};
use crate::run::advice::Refusal;
use crate::run::target::Stop;

pub fn check_protocol(protocol: i32) -> Result<(), Stop> {
    match protocol {
        libc::NETLINK_ROUTE => Ok(()),
        _ => Err(Refusal::SocketKind.into()),
    }
}

/// Reads a `sockaddr_nl`.
fn parse(address: &[u8]) -> Result<SocketAddrNetlink, Errno> {
    if family_of(address)? != AddressFamily::NETLINK {
        return Err(Errno::INVAL);
    }
    let port = u32::from_ne_bytes(field(address, 4)?);
    let groups = u32::from_ne_bytes(field(address, 8)?);
    Ok(SocketAddrNetlink::new(port, groups))
}

pub fn bind(socket: &OwnedFd, address: &[u8]) -> Result<(), Stop> {
    Ok(rustix::net::bind(socket, &parse(address)?)?)
}

pub fn connect(socket: &OwnedFd, address: &[u8]) -> Result<(), Stop> {
    Ok(rustix::net::connect(socket, &parse(address)?)?)
}
