//! Cuts a stream into frames, and reads one with blocking calls.

use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use serde::de::DeserializeOwned;

use super::{HEADER_BYTES, decode, frame_length};

pub const READ_AHEAD: usize = 16 * 1024;

/// The bytes of a stream that have been read and not yet taken.
#[derive(Default)]
pub struct Frames {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Frames {
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// The length of the next frame, as far as it is known.
    pub fn next_length(&self) -> usize {
        HEADER_BYTES + frame_length(&self.buffer[self.start..self.end]).unwrap_or(0)
    }

    pub fn has_whole(&self) -> bool {
        self.end - self.start >= self.next_length()
    }

    /// Where the next read goes, until a frame is whole. Only a read that starts a frame may pass
    /// its end.
    pub fn room(&mut self, read_ahead: usize) -> &mut [u8] {
        let mut wanted = self.next_length();
        if self.is_empty() {
            wanted = wanted.max(read_ahead);
        }
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            self.end -= std::mem::take(&mut self.start);
        }
        self.buffer.resize(wanted.max(self.buffer.len()), 0);
        &mut self.buffer[self.end..wanted]
    }

    pub fn add(&mut self, bytes_read: usize) {
        self.end += bytes_read;
    }

    /// Takes a whole frame. `None` if it is malformed. A buffer of over `kept_bytes` is freed.
    pub fn take<T: DeserializeOwned>(&mut self, kept_bytes: usize) -> Option<T> {
        let length = self.next_length();
        let message = decode(&self.buffer[self.start..][HEADER_BYTES..length]);
        self.start += length;
        if self.is_empty() && self.buffer.len() > kept_bytes {
            *self = Frames::default();
        }
        message
    }
}

/// Reads the coordinator's messages with blocking calls.
pub struct Receiver<'a> {
    pub socket: BorrowedFd<'a>,
    frames: Frames,
    read_ahead: usize,
}

impl Receiver<'_> {
    /// Unless `read_ahead` is zero, whoever polls the socket must ask `has_buffered` too.
    pub fn new(socket: BorrowedFd<'_>, read_ahead: usize) -> Receiver<'_> {
        Receiver {
            socket,
            frames: Frames::default(),
            read_ahead,
        }
    }

    pub fn has_buffered(&self) -> bool {
        !self.frames.is_empty()
    }

    /// The whole messages that have been read. They stay to be received.
    pub fn peek<T: DeserializeOwned>(&self) -> impl Iterator<Item = T> {
        let mut rest = &self.frames.buffer[self.frames.start..self.frames.end];
        std::iter::from_fn(move || {
            let (frame, after) = rest.split_at_checked(HEADER_BYTES + frame_length(rest)?)?;
            rest = after;
            decode(&frame[HEADER_BYTES..])
        })
    }

    /// `None` once the session is over.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        while !self.frames.has_whole() {
            // A blocked `read` would be woken, at the coordinator's expense, each time that it
            // takes a reply.
            let _ = rustix::event::poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], None);
            match rustix::io::read(self.socket, self.frames.room(self.read_ahead)) {
                Ok(length @ 1..) => self.frames.add(length),
                Err(Errno::INTR) => {}
                Ok(0) | Err(_) => return None,
            }
        }
        self.frames.take(2 << 20)
    }
}
