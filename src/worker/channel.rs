//! The worker's end of its socket, with blocking calls.

use std::os::fd::BorrowedFd;
use std::sync::{Mutex, PoisonError};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use crate::wire::{self, FromWorker, HEADER_BYTES, ToWorker};

const READ_BYTES: usize = 16 * 1024;

/// The sending half, which the threads share.
pub struct Sender(Mutex<BorrowedFd<'static>>);

impl Sender {
    pub fn new(socket: BorrowedFd<'static>) -> Sender {
        Sender(Mutex::new(socket))
    }

    /// A failure needs no report: the coordinator has gone, and the next read ends the worker.
    pub fn send(&self, message: &FromWorker) {
        let frame = wire::encode(message);
        let socket = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut rest = &frame[..];
        while !rest.is_empty() {
            match rustix::io::write(*socket, rest) {
                Ok(written) => rest = &rest[written..],
                Err(Errno::INTR) => {}
                Err(_) => return,
            }
        }
    }
}

/// The receiving half, with the bytes that it has read ahead.
pub struct Receiver {
    pub socket: BorrowedFd<'static>,
    buffer: Vec<u8>,
    consumed: usize,
}

impl Receiver {
    pub fn new(socket: BorrowedFd<'static>) -> Receiver {
        Receiver {
            socket,
            buffer: Vec::new(),
            consumed: 0,
        }
    }

    pub fn has_buffered(&self) -> bool {
        self.consumed < self.buffer.len()
    }

    pub fn next(&mut self) -> Option<ToWorker<'_>> {
        self.fill(HEADER_BYTES)?;
        let length = HEADER_BYTES + wire::frame_length(&self.buffer[self.consumed..])?;
        self.fill(length)?;
        let message = wire::decode(&self.buffer[self.consumed..][HEADER_BYTES..length]);
        self.consumed += length;
        if !self.has_buffered() && self.buffer.capacity() > 2 << 20 {
            self.buffer = Vec::new();
            self.consumed = 0;
        }
        message
    }

    fn fill(&mut self, wanted: usize) -> Option<()> {
        while self.buffer.len() - self.consumed < wanted {
            self.buffer.drain(..std::mem::take(&mut self.consumed));
            self.buffer
                .reserve_exact(wanted.max(READ_BYTES) - self.buffer.len());
            // A blocked `read` would be woken, at the coordinator's expense, each time that it
            // takes a reply.
            let _ = rustix::event::poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], None);
            let spare = rustix::buffer::spare_capacity(&mut self.buffer);
            match rustix::io::read(self.socket, spare) {
                Ok(1..) | Err(Errno::INTR) => {}
                Ok(0) | Err(_) => return None,
            }
        }
        Some(())
    }
}
