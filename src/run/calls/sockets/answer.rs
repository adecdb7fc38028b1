//! Answers `socket`, `bind`, `listen` and `connect`. Each is performed on our own copy of the socket
//! and of the address. None goes on to the kernel, which would read both again.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::sockopt::{set_socket_linger, socket_domain};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType};

use super::{netlink, tcp, unix};
use crate::run::advice::Refusal;
use crate::run::calls::context::Context;
use crate::run::notify::Answer;
use crate::run::target::Stop;

enum Family {
    Ip,
    Unix,
    Netlink,
}

pub fn socket(
    context: &mut Context,
    family: i32,
    kind: i32,
    protocol: i32,
) -> Result<Answer, Stop> {
    let flags = kind & (libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
    let kind = kind & !flags;
    let is_ip = matches!(family, libc::AF_INET | libc::AF_INET6);
    let stays_local = is_ip && !context.caller.confinement.network;
    match family {
        _ if stays_local => tcp::check_kind(kind, protocol)?,
        _ if is_ip => {}
        libc::AF_UNIX => unix::check_kind(kind)?,
        libc::AF_NETLINK => netlink::check_protocol(protocol)?,
        _ => return Err(Refusal::SocketKind.into()),
    }
    let socket = rustix::net::socket_with(
        AddressFamily::from_raw(family as u16),
        SocketType::from_raw(kind as u32),
        SocketFlags::from_bits_retain(flags as u32) | SocketFlags::CLOEXEC,
        std::num::NonZero::new(protocol as u32).map(Protocol::from_raw),
    )?;
    if stays_local {
        tcp::keep_on_loopback(&socket)?;
    }
    let calls = &mut context.calls;
    calls.net.copies.note_made(&socket, &calls.tracer)?;
    let flags = OFlags::from_bits_retain(flags as u32);
    Ok(Answer::Descriptor(socket, flags))
}

pub fn bind(context: &mut Context, descriptor: i32, address: &[u8]) -> Result<(), Stop> {
    let socket = copy(context, descriptor)?.ok_or(Errno::INVAL)?;
    // What the tree has closed must not hold the address.
    let calls = &mut context.calls;
    calls.net.copies.drop_closed(&calls.tracer);
    match family(&socket)? {
        Family::Ip => tcp::bind(context, &socket, address),
        Family::Unix => unix::bind(context, &socket, address),
        Family::Netlink => netlink::bind(&socket, address),
    }
}

pub fn listen(context: &mut Context, descriptor: i32, backlog: i32) -> Result<(), Stop> {
    let Some(socket) = copy(context, descriptor)? else {
        return Ok(());
    };
    match family(&socket)? {
        Family::Ip => tcp::listen(context, &socket, backlog)?,
        Family::Unix | Family::Netlink => rustix::net::listen(&socket, backlog)?,
    }
    context.calls.net.copies.note_used(&socket);
    Ok(())
}

pub fn connect(context: &mut Context, descriptor: i32, address: &[u8]) -> Result<(), Stop> {
    let socket = copy(context, descriptor)?.ok_or(Errno::ISCONN)?;
    let outcome = match family(&socket)? {
        Family::Ip => tcp::connect(context, &socket, address),
        Family::Unix => unix::connect(context, &socket, address),
        Family::Netlink => netlink::connect(&socket, address),
    };
    if matches!(outcome, Ok(()) | Err(Stop::Failed(Errno::INPROGRESS))) {
        context.calls.net.copies.note_used(&socket);
    }
    outcome
}

/// `SO_LINGER` may ask for a reset, but not for a wait. The last `close` does the waiting, and that
/// can be ours. The kernel sends what is left all the same.
pub fn linger(context: &Context, descriptor: i32, seconds: Option<i32>) -> Result<Answer, Stop> {
    let resets = seconds == Some(0);
    match copy(context, descriptor)? {
        Some(socket) => set_socket_linger(socket, resets.then_some(Duration::ZERO))?,
        None if resets || seconds.is_none() => return Ok(Answer::Continue),
        None => {}
    }
    Ok(Answer::Done(Ok(())))
}

/// `None` for a socket that is connected or listens already, where a container keeps us from it.
fn copy(context: &Context, descriptor: i32) -> Result<Option<OwnedFd>, Errno> {
    context.confirm(context.calls.net.copies.of(context.thread(), descriptor)?)
}

fn family(socket: &OwnedFd) -> Result<Family, Stop> {
    match socket_domain(socket)? {
        AddressFamily::INET | AddressFamily::INET6 => Ok(Family::Ip),
        AddressFamily::UNIX => Ok(Family::Unix),
        AddressFamily::NETLINK => Ok(Family::Netlink),
        _ => Err(Refusal::SocketKind.into()),
    }
}
