//! The supervisor's end of its socket to the coordinator. It never blocks, since the coordinator
//! may be waiting for it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use crate::wire::reader::{Frames, READ_AHEAD};
use crate::wire::supervisor::{FromSupervisor, ToSupervisor};
use crate::wire::{self, packet};

/// With more than this unsent, the trees wait.
const MAX_UNSENT_BYTES: usize = 4 << 20;

pub struct Channel {
    socket: OwnedFd,
    frames: Frames,
    /// It came with the frame that is being read.
    descriptor: Option<OwnedFd>,
    unsent: VecDeque<u8>,
    connections: VecDeque<OwnedFd>,
    is_closed: bool,
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Channel {
    pub fn new(socket: OwnedFd) -> io::Result<Channel> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok(Channel {
            socket,
            frames: Frames::default(),
            descriptor: None,
            unsent: VecDeque::new(),
            connections: VecDeque::new(),
            is_closed: false,
        })
    }

    /// The coordinator has nothing more to say. It may still be listening.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn is_full(&self) -> bool {
        self.unsent.len() > MAX_UNSENT_BYTES
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty() || !self.connections.is_empty()
    }

    /// What to poll for.
    pub fn events(&self) -> PollFlags {
        let mut events = PollFlags::empty();
        events.set(PollFlags::IN, !self.is_closed);
        events.set(PollFlags::OUT, self.has_unsent());
        events
    }

    /// For a caller that has nothing else to serve.
    pub fn wait(&self) {
        let _ = rustix::event::poll(&mut [PollFd::new(self, self.events())], None);
    }

    /// It goes out with a later `flush`.
    pub fn send(&mut self, message: &FromSupervisor) {
        self.unsent.extend(wire::encode(message));
    }

    pub fn send_connection(&mut self, connection: OwnedFd) {
        self.connections.push_back(connection);
    }

    /// Sends as much as the socket takes. What the coordinator will never read is dropped.
    pub fn flush(&mut self) {
        while !self.unsent.is_empty() {
            match rustix::net::send(&self.socket, self.unsent.as_slices().0, SendFlags::NOSIGNAL) {
                Ok(length) => drop(self.unsent.drain(..length)),
                Err(Errno::AGAIN | Errno::INTR) => return,
                Err(_) => self.unsent.clear(),
            }
        }
        self.unsent.shrink_to(READ_AHEAD);
        // So short a frame goes whole or not at all.
        while let Some(connection) = self.connections.pop_front() {
            let sent = packet::send(
                &self.socket,
                &FromSupervisor::Attached,
                &[connection.as_fd()],
            );
            if sent.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                return self.connections.push_front(connection);
            }
        }
    }

    /// The next message, if all of it has arrived, with the descriptor that it carries.
    pub fn receive(&mut self) -> Option<(ToSupervisor, Option<OwnedFd>)> {
        while !self.is_closed && !self.frames.has_whole() {
            // No read passes the frame's end, so a descriptor is this frame's.
            match packet::receive_bytes(&self.socket, self.frames.room(0), RecvFlags::empty()) {
                Ok((received, mut descriptors)) if received.bytes > 0 => {
                    self.frames.add(received.bytes);
                    self.descriptor = descriptors.pop().or(self.descriptor.take());
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
                _ => self.is_closed = true,
            }
        }
        if self.is_closed {
            return None;
        }
        let message = self.frames.take(READ_AHEAD);
        self.is_closed = message.is_none();
        Some((message?, self.descriptor.take()))
    }
}

#[cfg(test)]
mod tests {
    use rustix::net::SocketType;

    use super::*;
    use crate::wire::reader::Receiver;
    use crate::wire::supervisor::Output;

    #[test]
    fn it_listens_while_the_coordinator_takes_nothing_and_then_sends_all_in_order() {
        let (ours, theirs) = packet::socket_pair(SocketType::STREAM).unwrap();
        let mut channel = Channel::new(ours).unwrap();
        for tree in 0..100 {
            let output = Output {
                start: "x".repeat(50_000),
                ..Output::default()
            };
            channel.send(&FromSupervisor::Output(tree, output));
            channel.flush();
        }
        assert!(channel.is_full());

        packet::send(&theirs, &ToSupervisor::Stop(1), &[]).unwrap();
        packet::send(&theirs, &ToSupervisor::Stop(2), &[theirs.as_fd()]).unwrap();
        assert!(matches!(
            channel.receive(),
            Some((ToSupervisor::Stop(1), None))
        ));
        assert!(matches!(
            channel.receive(),
            Some((ToSupervisor::Stop(2), Some(_)))
        ));
        assert!(channel.receive().is_none() && !channel.is_closed());

        let mut receiver = Receiver::new(theirs.as_fd(), 0);
        for expected in 0..100 {
            channel.flush();
            let message = receiver.receive();
            assert!(matches!(message, Some(FromSupervisor::Output(tree, _)) if tree == expected));
        }
        assert!(!channel.has_unsent());
    }
}
