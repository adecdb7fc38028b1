//! The coordinator's end of the relay's socket.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::net::{RecvFlags, SendFlags};
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;

use crate::util::io::polled;
use crate::wire::net::{FromRelay, ToRelay};
use crate::wire::{self, packet};

/// Only one that asks without reading the answers lets so many pile up.
const MAX_UNSENT: usize = 4096;
/// More than its socket holds.
const MAX_WAITING: usize = 4096;
const MAX_EXIT_TIME: Duration = Duration::from_secs(10);

pub struct Relay {
    socket: AsyncFd<OwnedFd>,
    pid: Pid,
    pidfd: AsyncFd<OwnedFd>,
    unsent: RefCell<VecDeque<Vec<u8>>>,
    has_unsent: Notify,
}

fn receive(socket: &OwnedFd) -> io::Result<FromRelay> {
    packet::receive(socket, RecvFlags::DONTWAIT).map(|(message, _)| message)
}

impl Relay {
    pub fn new((pid, socket): (Pid, OwnedFd)) -> io::Result<Relay> {
        let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        let both_ways = Interest::READABLE | Interest::WRITABLE;
        Ok(Relay {
            socket: polled::register(socket, both_ways).map_err(|(_, error)| error)?,
            pid,
            pidfd: polled::register(pidfd, Interest::READABLE).map_err(|(_, error)| error)?,
            unsent: RefCell::default(),
            has_unsent: Notify::new(),
        })
    }

    /// Does not wait. Messages arrive in order.
    pub fn send(&self, message: &ToRelay) {
        if self.unsent.borrow().len() >= MAX_UNSENT {
            return self.kill();
        }
        self.unsent.borrow_mut().push_back(wire::encode(message));
        if self.flush().is_err() {
            self.has_unsent.notify_one();
        }
    }

    fn flush(&self) -> io::Result<()> {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let mut unsent = self.unsent.borrow_mut();
        while let Some(frame) = unsent.front() {
            rustix::net::send(&self.socket, frame, flags)?;
            unsent.pop_front();
        }
        Ok(())
    }

    /// Hands `each` every message, and returns when the relay is dead.
    pub async fn listen(&self, each: impl Fn(FromRelay)) {
        let read = async {
            while let Ok(message) = self.socket.async_io(Interest::READABLE, receive).await {
                each(message);
                // A relay that never pauses must not keep the user's commands from being served.
                tokio::task::coop::consume_budget().await;
            }
        };
        let write = async {
            loop {
                self.has_unsent.notified().await;
                let flushed = self.socket.async_io(Interest::WRITABLE, |_| self.flush());
                if flushed.await.is_err() {
                    return;
                }
            }
        };
        tokio::select! {
            () = read => {}
            () = write => {}
        }
        self.stop().await;
    }

    /// Hands `each` the messages that have arrived, without waiting for `listen`'s turn.
    pub fn catch_up(&self, each: impl Fn(FromRelay)) {
        for _ in 0..MAX_WAITING {
            match receive(self.socket.get_ref()) {
                Ok(message) => each(message),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => return self.kill(),
            }
        }
    }

    /// Kills it, and waits for its exit.
    pub async fn stop(&self) {
        self.kill();
        let _ = tokio::time::timeout(MAX_EXIT_TIME, self.pidfd.readable()).await;
        let _ = rustix::process::waitpid(Some(self.pid), WaitOptions::NOHANG);
    }

    pub fn kill(&self) {
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL);
    }
}
