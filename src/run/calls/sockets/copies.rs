//! Gets the supervisor its copy of a tree's socket.
//!
//! Containers' filters refuse `pidfd_getfd`. There we keep each socket that we make, until it
//! connects, listens or is closed.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{FileType, fstat, stat};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::net::SocketType;
use rustix::net::sockopt::socket_type;

use crate::run::procfs::{Thread, numbers_in};
use crate::run::tracer::Tracer;

/// Each costs the supervisor a descriptor.
const MAX_KEPT: usize = 1024;

#[derive(Default)]
pub struct Copies {
    /// Known from the first socket on.
    must_keep: Option<bool>,
    /// By inode.
    kept: HashMap<u64, OwnedFd>,
}

pub fn inode_of(socket: &OwnedFd) -> Result<u64, Errno> {
    Ok(fstat(socket)?.st_ino)
}

fn inode_at(thread: Thread, descriptor: i32) -> Result<u64, Errno> {
    let file = stat(thread.link_to(descriptor)).map_err(|_| Errno::BADF)?;
    match FileType::from_raw_mode(file.st_mode) {
        FileType::Socket => Ok(file.st_ino),
        _ => Err(Errno::NOTSOCK),
    }
}

impl Copies {
    pub fn note_made(&mut self, socket: &OwnedFd, tracer: &Tracer) -> Result<(), Errno> {
        let is_refused = || Thread::own().duplicate(socket.as_raw_fd()).is_err();
        if *self.must_keep.get_or_insert_with(is_refused) {
            if self.kept.len() >= MAX_KEPT {
                self.drop_closed(tracer);
            }
            if self.kept.len() >= MAX_KEPT {
                return Err(Errno::NOBUFS);
            }
            let copy = fcntl_dupfd_cloexec(socket, 0)?;
            self.kept.insert(inode_of(socket)?, copy);
        }
        Ok(())
    }

    /// Our copy would keep the peer from seeing the tree's `close`. Datagram sockets may connect again.
    pub fn note_used(&mut self, socket: &OwnedFd) {
        if !self.kept.is_empty()
            && socket_type(socket) != Ok(SocketType::DGRAM)
            && let Ok(inode) = inode_of(socket)
        {
            self.kept.remove(&inode);
        }
    }

    /// `None` for a socket that is no longer kept.
    pub fn of(&self, thread: Thread, descriptor: i32) -> Result<Option<OwnedFd>, Errno> {
        if self.must_keep != Some(true) {
            return thread.duplicate(descriptor).map(Some);
        }
        let kept = self.kept.get(&inode_at(thread, descriptor)?);
        kept.map(|it| fcntl_dupfd_cloexec(it, 0)).transpose()
    }

    pub fn drop_closed(&mut self, tracer: &Tracer) {
        let mut unseen = std::mem::take(&mut self.kept);
        for process in tracer.all_processes() {
            if unseen.is_empty() {
                return;
            }
            for descriptor in numbers_in(&format!("/proc/{process}/fd")) {
                if let Ok(inode) = inode_at(Thread(process), descriptor) {
                    self.kept.extend(unseen.remove_entry(&inode));
                }
            }
        }
    }
}
