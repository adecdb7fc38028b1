//! The gate's two sockets: requests from the worker, and revocations from the coordinator.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use super::files::Outcome;
use super::request::{MAX_BYTES, MAX_PATHS, Request, encode_result};
use crate::policy::{AbsPath, Ops};
use crate::sandbox::SealError;
use crate::wire::spawn::take_restriction;

/// What a gate that has sealed itself says first. Anything else is why it could not.
pub const READY: &str = "ready";

pub enum Event {
    Request(Request),
    Restrict(AbsPath, Ops),
    /// The rules in force must go.
    Renew,
    Idle,
    /// A peer has gone, or has sent something impossible.
    Closed,
}

pub struct Sockets {
    worker: OwnedFd,
    coordinator: OwnedFd,
    /// What the coordinator has sent, and `next` has not yet returned.
    restrictions: Vec<u8>,
}

impl Sockets {
    pub fn new(worker: OwnedFd, coordinator: OwnedFd) -> Sockets {
        Sockets {
            worker,
            coordinator,
            restrictions: Vec::new(),
        }
    }

    pub fn greet(&self, problem: Option<&SealError>) {
        let text = problem.map_or(READY.into(), ToString::to_string);
        self.send(text.as_bytes(), &mut SendAncillaryBuffer::default());
    }

    /// A revocation always comes before a request that was sent after it.
    pub fn next(&mut self, timeout: Option<Duration>) -> Event {
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        let mut buffer = [MaybeUninit::uninit(); MAX_BYTES + 1];
        loop {
            if let Some((path, ops)) = take_restriction(&mut self.restrictions) {
                return Event::Restrict(path, ops);
            }
            // The coordinator's is polled last, so it is never the older news.
            let mut sockets =
                [&self.worker, &self.coordinator].map(|fd| PollFd::new(fd, PollFlags::IN));
            match poll(&mut sockets, timeout.as_ref()) {
                Ok(0) => return Event::Idle,
                Ok(_) => {}
                Err(Errno::INTR) => continue,
                Err(_) => return Event::Closed,
            }
            let is_coordinator = !sockets[1].revents().is_empty();
            let socket = if is_coordinator {
                &self.coordinator
            } else {
                &self.worker
            };
            match rustix::io::read(socket, &mut buffer) {
                Ok((bytes @ [_, ..], _)) if is_coordinator => self.restrictions.extend(&*bytes),
                Ok((bytes, _)) if bytes.len() <= MAX_BYTES => {
                    return Request::decode(bytes).map_or(Event::Closed, Event::Request);
                }
                Err(Errno::INTR) => {}
                Ok(_) | Err(_) => return Event::Closed,
            }
        }
    }

    pub fn reply(&self, outcomes: Vec<Outcome>) {
        let codes: Vec<_> = outcomes.iter().flat_map(encode_result).collect();
        let opened: Vec<_> = outcomes
            .iter()
            .flatten()
            .flatten()
            .map(AsFd::as_fd)
            .collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_PATHS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !opened.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(&opened));
        }
        if !self.send(&codes, &mut control) {
            // The user has too many descriptors in flight. The worker takes the missing ones as that.
            self.send(&codes, &mut SendAncillaryBuffer::default());
        }
    }

    /// If the worker has gone, the next read says so.
    fn send(&self, bytes: &[u8], control: &mut SendAncillaryBuffer) -> bool {
        let parts = [IoSlice::new(bytes)];
        retry_on_intr(|| rustix::net::sendmsg(&self.worker, &parts, control, SendFlags::NOSIGNAL))
            .is_ok()
    }
}
