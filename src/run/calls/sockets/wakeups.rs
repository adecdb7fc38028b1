//! One descriptor for the supervisor's loop, which is readable when a connection has made progress.
//! The loop's tick finds whatever could not be added here.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

const MAX_EVENTS: usize = 256;

#[derive(Default)]
pub struct Wakeups(Option<OwnedFd>);

impl Wakeups {
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.0.as_ref().map(AsFd::as_fd)
    }

    pub fn when_connected(&mut self, socket: &OwnedFd) {
        self.add(socket, EventFlags::OUT | EventFlags::ONESHOT);
    }

    pub fn when_called(&mut self, listener: &OwnedFd) {
        self.add(listener, EventFlags::IN | EventFlags::ET);
    }

    fn add(&mut self, socket: &OwnedFd, events: EventFlags) {
        if self.0.is_none() {
            self.0 = epoll::create(CreateFlags::CLOEXEC).ok();
        }
        if let Some(epoll) = &self.0 {
            let _ = epoll::add(epoll, socket, EventData::new_u64(0), events);
        }
    }

    pub fn clear(&self) {
        if let Some(epoll) = &self.0 {
            let mut events = Vec::with_capacity(MAX_EVENTS);
            let _ = epoll::wait(
                epoll,
                spare_capacity(&mut events),
                Some(&Timespec::default()),
            );
        }
    }
}
