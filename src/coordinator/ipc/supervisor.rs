//! The coordinator's end of the supervisor's socket.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown};
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Notify, watch};

use super::reader::Reader;
use crate::policy::AbsPath;
use crate::util::io::{Pipe, polled};
use crate::wire;
use crate::wire::command::GrantView;
use crate::wire::supervisor::{FromSupervisor, ToSupervisor};

/// For what the supervisor does without delay. On a hung filesystem it may never answer.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// Only one that asks without reading the answers lets so many pile up.
const MAX_UNSENT: usize = 4096;

pub struct Supervisor {
    socket: Pipe,
    pid: Pid,
    pidfd: AsyncFd<OwnedFd>,
    /// What is left of each frame, with the descriptor that goes with its first byte.
    unsent: RefCell<VecDeque<(Vec<u8>, Option<OwnedFd>)>>,
    has_unsent: Notify,
    /// The last `Grants` as it was sent, and the paths in it.
    granted: RefCell<(Vec<u8>, Vec<AbsPath>)>,
    /// How many `Grants` have had no `Restricted` yet.
    unconfirmed: watch::Sender<usize>,
    losses: Cell<usize>,
}

impl Supervisor {
    pub fn new((pid, socket): (Pid, OwnedFd)) -> io::Result<Supervisor> {
        let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        Ok(Supervisor {
            socket: Pipe::duplex(socket)?,
            pid,
            pidfd: polled::register(pidfd, Interest::READABLE).map_err(|(_, error)| error)?,
            unsent: RefCell::default(),
            has_unsent: Notify::new(),
            granted: RefCell::default(),
            unconfirmed: watch::Sender::new(0),
            losses: Cell::new(0),
        })
    }

    /// Does not wait. Messages arrive in order.
    pub fn send(&self, message: &ToSupervisor) {
        self.send_frame(wire::encode(message), None);
    }

    pub fn send_with(&self, message: &ToSupervisor, descriptor: OwnedFd) {
        self.send_frame(wire::encode(message), Some(descriptor));
    }

    fn send_frame(&self, frame: Vec<u8>, descriptor: Option<OwnedFd>) {
        if self.unsent.borrow().len() >= MAX_UNSENT {
            return self.kill();
        }
        self.unsent.borrow_mut().push_back((frame, descriptor));
        if self.flush().is_err() {
            self.has_unsent.notify_one();
        }
    }

    fn flush(&self) -> io::Result<()> {
        let mut unsent = self.unsent.borrow_mut();
        while let Some((frame, descriptor)) = unsent.front_mut() {
            let descriptors = descriptor.as_ref().map(AsFd::as_fd);
            let sent = send_some(self.socket.as_fd(), frame, descriptors.as_slice())?;
            *descriptor = None;
            frame.drain(..sent);
            unsent.pop_front_if(|(frame, _)| frame.is_empty());
        }
        Ok(())
    }

    /// Hands `each` every message, and returns when the supervisor and its trees are dead.
    pub async fn listen(&self, mut each: impl FnMut(FromSupervisor, Vec<OwnedFd>)) {
        let read = async {
            let mut reader = Reader::default();
            while let Ok((message, descriptors)) = reader.next(&self.socket).await {
                if let FromSupervisor::Restricted = message {
                    self.unconfirmed
                        .send_modify(|count| *count = count.saturating_sub(1));
                }
                each(message, descriptors);
            }
        };
        let write = async {
            loop {
                self.has_unsent.notified().await;
                // What it sent before it went is still to be read.
                if self.socket.write_with(|_| self.flush()).await.is_err() {
                    self.unsent.take();
                    let _ = rustix::net::shutdown(&self.socket, Shutdown::Write);
                }
            }
        };
        tokio::select! {
            () = read => {}
            never = write => never,
        }
        // One that is exiting holds the host's exit code, so it gets a moment.
        let _ = tokio::time::timeout(Duration::from_secs(1), self.exited()).await;
        self.kill();
        self.wait_for(self.exited()).await;
    }

    /// Sends `grants`, unless it has these already.
    pub fn set_grants(&self, grants: Vec<GrantView>) {
        let paths = Vec::from_iter(grants.iter().map(|it| AbsPath::root().join(&it.path)));
        let frame = wire::encode(&ToSupervisor::Grants(grants));
        let mut granted = self.granted.borrow_mut();
        if granted.0 == frame {
            return;
        }
        let is_kept = |old: &AbsPath| paths.iter().any(|new| new.covers(old));
        if !granted.1.iter().all(is_kept) {
            self.losses.update(|count| count + 1);
        }
        *granted = (frame.clone(), paths);
        self.unconfirmed.send_modify(|count| *count += 1);
        self.send_frame(frame, None);
    }

    /// A count that moves whenever the trees lose a whole granted path.
    pub fn losses(&self) -> usize {
        self.losses.get()
    }

    /// Returns when no process holds anything that has been taken away.
    pub async fn restricted(&self) {
        let mut unconfirmed = self.unconfirmed.subscribe();
        let confirmed = async {
            tokio::select! {
                _ = unconfirmed.wait_for(|count| *count == 0) => {}
                () = self.exited() => {}
            }
        };
        self.wait_for(confirmed).await;
    }

    /// Kills the supervisor, and every tree with it, if `answer` does not come in time.
    pub async fn wait_for(&self, answer: impl Future) {
        if tokio::time::timeout(MAX_WAIT, answer).await.is_err() {
            self.kill();
        }
    }

    /// Lets it clear up and exit.
    pub async fn stop(&self) {
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Write);
        self.wait_for(self.exited()).await;
        // Under `run` it is not our child.
        let _ = rustix::process::waitpid(Some(self.pid), WaitOptions::NOHANG);
    }

    async fn exited(&self) {
        let _ = self.pidfd.readable().await;
    }

    fn kill(&self) {
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL);
    }
}

fn send_some(socket: BorrowedFd, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    let parts = [IoSlice::new(bytes)];
    Ok(rustix::net::sendmsg(socket, &parts, &mut control, flags)?)
}
