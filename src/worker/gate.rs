//! The worker's end of its gate's socket.

use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use crate::gate::{MAX_PATHS, Outcome, READY, Request, batch_size, decode_result};
use crate::sandbox::process;

pub struct Client {
    socket: OwnedFd,
    /// How many paths one request may have.
    pub batch_size: usize,
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Client {
    pub fn new(socket: OwnedFd) -> Client {
        Client {
            socket,
            batch_size: batch_size(),
        }
    }

    pub fn wait_until_sealed(&mut self) -> Result<(), String> {
        let mut text = [0; 1024];
        match retry_on_intr(|| rustix::io::read(&self.socket, &mut text)) {
            Ok(length) if text[..length] == *READY.as_bytes() => Ok(()),
            Ok(length @ 1..) => Err(String::from_utf8_lossy(&text[..length]).into()),
            Ok(0) | Err(_) => Err("its gate died while sealing itself".into()),
        }
    }

    /// Returns an outcome for each of the request's parts.
    pub fn ask(&mut self, request: &Request) -> Vec<Outcome> {
        let bytes = request.encode();
        if bytes.len() > request.max_bytes() {
            return request
                .parts()
                .map(|_| Err(Errno::NAMETOOLONG.into()))
                .collect();
        }
        let mut codes = [[0; 2]; MAX_PATHS];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_PATHS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| rustix::io::write(&self.socket, &bytes)).and_then(|_| {
            let mut parts = [IoSliceMut::new(codes.as_flattened_mut())];
            let flags = RecvFlags::empty();
            retry_on_intr(|| rustix::net::recvmsg(&self.socket, &mut parts, &mut control, flags))
        });
        let count = request.parts().len();
        if !received.is_ok_and(|received| received.bytes == 2 * count) {
            // Whether the step was made is unknown, and that is what a dead worker means.
            process::exit(1);
        }
        let mut descriptors = Vec::new();
        for part in control.drain() {
            if let RecvAncillaryMessage::ScmRights(passed) = part {
                descriptors.extend(passed);
            }
        }
        let mut descriptors = descriptors.into_iter();
        let outcome = |code: &[u8; 2]| {
            decode_result(*code)?;
            if !request.op.gives_descriptor() {
                return Ok(None);
            }
            // The kernel drops those for which there is no room.
            Ok(Some(descriptors.next().ok_or(Errno::MFILE)?))
        };
        codes[..count].iter().map(outcome).collect()
    }
}
