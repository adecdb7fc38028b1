//! Reads the frames of a worker or a supervisor on the event loop.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;

use rustix::net::{RecvFlags, ReturnFlags};
use serde::de::DeserializeOwned;

use crate::util::io::Pipe;
use crate::wire::reader::{Frames, READ_AHEAD};
use crate::wire::{HEADER_BYTES, MAX_FRAME_BYTES, packet};

#[derive(Debug, PartialEq)]
pub enum Broken {
    Closed,
    Malformed,
}

#[derive(Default)]
pub struct Reader {
    frames: Frames,
    /// The kernel ends a read with the bytes that carried these, so they are the last frame's.
    descriptors: Vec<OwnedFd>,
}

impl Reader {
    /// The next message, with the descriptors that were sent with it. Cancelling loses nothing.
    pub async fn next<T: DeserializeOwned>(
        &mut self,
        socket: &Pipe,
    ) -> Result<(T, Vec<OwnedFd>), Broken> {
        while !self.frames.has_whole() {
            if self.frames.next_length() > HEADER_BYTES + MAX_FRAME_BYTES {
                return Err(Broken::Malformed);
            }
            self.read(socket).await.ok_or(Broken::Closed)?;
        }
        let message = self.frames.take(4 * READ_AHEAD).ok_or(Broken::Malformed)?;
        if !self.frames.is_empty() {
            return Ok((message, Vec::new()));
        }
        Ok((message, std::mem::take(&mut self.descriptors)))
    }

    async fn read(&mut self, socket: &Pipe) -> Option<()> {
        let Pipe::Duplex(socket) = socket else {
            return None;
        };
        // A peer that never pauses must not keep the other tasks from running.
        tokio::task::coop::consume_budget().await;
        let mut ready = socket.readable().await.ok()?;
        let room = self.frames.room(READ_AHEAD);
        match packet::receive_bytes(socket, room, RecvFlags::DONTWAIT) {
            Ok((received, descriptors)) if received.bytes > 0 => {
                if !descriptors.is_empty() {
                    self.descriptors = descriptors;
                } else if received.bytes < room.len()
                    && !received.flags.contains(ReturnFlags::CTRUNC)
                {
                    // That emptied it, so skip the read that would only say so.
                    ready.clear_ready();
                }
                self.frames.add(received.bytes);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => ready.clear_ready(),
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use rustix::net::SocketType;

    use super::*;
    use crate::util::io::block_on;

    #[test]
    fn descriptors_come_with_their_own_message_wherever_a_read_ends() {
        let (ours, theirs) = packet::socket_pair(SocketType::STREAM).unwrap();
        let outcome = block_on(async {
            let (socket, mut reader) = (Pipe::duplex(ours).unwrap(), Reader::default());
            for filler in READ_AHEAD - 20..READ_AHEAD + 2 {
                let sent = [(filler, 0), (1, 1), (2, 2), (3, 0), (40_000, 1), (0, 0)];
                for (length, count) in sent {
                    packet::send(&theirs, &"x".repeat(length), &vec![theirs.as_fd(); count])
                        .unwrap();
                }
                for expected in sent {
                    let (text, descriptors) = reader.next::<String>(&socket).await.unwrap();
                    assert_eq!((text.len(), descriptors.len()), expected);
                }
            }
            rustix::io::write(&theirs, &[0xff; HEADER_BYTES]).unwrap();
            Ok(reader.next::<String>(&socket).await.err())
        });
        assert_eq!(outcome, Ok(Some(Broken::Malformed)));
    }
}
