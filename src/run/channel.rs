//! A supervisor's end of its socket to the coordinator, with blocking calls.

use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, Timespec};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::wire::{self, reader::Receiver};

pub struct Channel(UnixStream);

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Channel {
    pub fn new(socket: OwnedFd) -> Channel {
        Channel(socket.into())
    }

    /// A failure needs no report: the coordinator has gone, and the next read says so.
    pub fn send(&self, message: &impl Serialize) {
        let _ = (&self.0).write_all(&wire::encode(message));
    }

    /// `None` once the session is over.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<T> {
        Receiver::new(self.as_fd(), 0).receive()
    }

    /// Whether `receive` would return at once.
    pub fn has_news(&self) -> bool {
        let mut polled = [PollFd::new(self, PollFlags::IN)];
        rustix::event::poll(&mut polled, Some(&Timespec::default())) == Ok(1)
    }
}
