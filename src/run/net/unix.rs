//! Sockets that are not IP.

use std::os::fd::OwnedFd;

use rustix::io::Errno;

use crate::run::calls::Context;
use crate::run::target::Stop;

#[derive(Default)]
pub struct Unix {}

impl Unix {
    pub fn sweep(&mut self) {}
}

/// Whether a tree may make such a socket. `kind` is without its flags.
pub fn socket(_family: i32, _kind: i32, _protocol: i32) -> Result<(), Stop> {
    Err(Errno::ACCESS.into())
}

pub fn bind(_context: &mut Context, _socket: &OwnedFd, _address: &[u8]) -> Result<(), Stop> {
    Err(Errno::ACCESS.into())
}

pub fn listen(_context: &mut Context, _socket: &OwnedFd, _backlog: i32) -> Result<(), Stop> {
    Err(Errno::ACCESS.into())
}

pub fn connect(_context: &mut Context, _socket: &OwnedFd, _address: &[u8]) -> Result<(), Stop> {
    Err(Errno::ACCESS.into())
}
