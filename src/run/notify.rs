//! seccomp notification: a call waits until the holder of the listener has answered it.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use rustix::event::PollFlags;
use rustix::fs::OFlags;
use rustix::io::Errno;
use seccompiler::BpfProgram;

use super::handle::{errno_of, is_ready};
use crate::policy::AbsPath;

/// `_IOW('!', 4, __u64)` and its one flag, from Linux 6.6.
const SET_FLAGS: libc::Ioctl = 0x4008_2104;
const SYNC_WAKE_UP: libc::c_ulong = 1;
/// No page is smaller.
const PAGE_BYTES: u64 = 4096;

pub struct Listener {
    fd: OwnedFd,
    received: AtomicU64,
}

/// A call that is waiting.
pub struct Call {
    id: u64,
    pub thread: i32,
    pub number: i64,
    pub args: [u64; 6],
    /// It goes up for each call that a signal withdrew before we had received it.
    pub missed: u64,
    /// Until its first try.
    pub is_new: bool,
    /// Whether a signal may end it with `EINTR` while it is parked.
    pub is_interruptible: bool,
    /// Set while it waits for a FIFO's other end.
    pub fifo: Option<WaitingFifo>,
}

/// It stays with the parked call, since the FIFO's name may be gone by the time the other end comes.
pub struct WaitingFifo {
    pub path: AbsPath,
    /// A reader's is open already, so that a writer finds it. A writer's is only a handle.
    pub file: OwnedFd,
    pub flags: OFlags,
}

pub enum Answer {
    /// The kernel makes the call, with whatever its pointers lead to by then.
    Continue,
    Done(Result<(), Errno>),
    Value(i64),
    /// The call returns a copy of this descriptor, for an open with these flags.
    Descriptor(OwnedFd, OFlags),
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Listener {
    fn new(fd: OwnedFd) -> Listener {
        let received = AtomicU64::new(0);
        Listener { fd, received }
    }

    pub(super) fn install(program: &BpfProgram) -> io::Result<Listener> {
        let program = libc::sock_fprog {
            len: program.len() as u16,
            filter: program.as_ptr().cast_mut().cast(),
        };
        // Without the second flag, a signal could interrupt a call that is half answered.
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: the kernel only reads the program, whose instructions have its layout, and
        // nothing else owns the descriptor that it returns.
        unsafe {
            match libc::syscall(libc::SYS_seccomp, mode, flags, &program) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Listener::new(OwnedFd::from_raw_fd(fd as i32))),
            }
        }
    }

    /// Takes over a listener that a child has sent.
    pub fn adopt(fd: OwnedFd) -> Listener {
        // SAFETY: the request takes a number. It only makes hand-overs quicker, so it may fail.
        unsafe { libc::ioctl(fd.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Listener::new(fd)
    }

    /// `argument` must be the type that `request` reads or writes.
    fn ioctl<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<(), Errno> {
        // SAFETY: each caller passes the struct of its request, which holds only integers.
        match unsafe { libc::ioctl(self.fd.as_raw_fd(), request, std::ptr::from_mut(argument)) } {
            -1 => Err(errno_of(io::Error::last_os_error())),
            _ => Ok(()),
        }
    }

    /// Whether a call is yet to be received.
    pub fn has_call(&self) -> bool {
        is_ready(self, PollFlags::IN, Duration::ZERO)
    }

    /// `None` if the caller has gone since the poll.
    pub fn receive(&self) -> Option<Call> {
        // SAFETY: the struct holds only integers.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        self.ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call).ok()?;
        let earlier = self.received.fetch_add(1, Relaxed);
        Some(Call {
            id: call.id,
            thread: call.pid as i32,
            number: call.data.nr.into(),
            args: call.data.args,
            // The kernel numbers the calls in order.
            missed: call.id.wrapping_sub(earlier),
            is_new: true,
            is_interruptible: false,
            fifo: None,
        })
    }

    /// Whether the call's thread id still means that thread.
    pub fn is_waiting(&self, call: &Call) -> bool {
        self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { call.id })
            .is_ok()
    }

    /// Gives back a success that the caller may have missed, for `LastAnswers`.
    pub fn answer(&self, call: &Call, answer: Answer) -> Option<Answer> {
        let mut response = libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error: 0,
            flags: 0,
        };
        match &answer {
            Answer::Continue => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Answer::Done(Ok(())) => {}
            Answer::Done(Err(errno)) => response.error = -errno.raw_os_error(),
            Answer::Value(value) => response.val = *value,
            Answer::Descriptor(file, flags) => match self.send_descriptor(call, file, *flags) {
                Ok(()) => return None,
                Err(Errno::SRCH | Errno::NOENT) => return Some(answer),
                Err(errno) => response.error = -errno.raw_os_error(),
            },
        }
        // A caller that has gone needs no answer.
        let _ = self.ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
        matches!(answer, Answer::Done(Ok(()))).then_some(answer)
    }

    fn send_descriptor(&self, call: &Call, file: &OwnedFd, flags: OFlags) -> Result<(), Errno> {
        let mut add = libc::seccomp_notif_addfd {
            id: call.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: (flags & OFlags::CLOEXEC).bits(),
        };
        self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut add)
    }
}

pub fn read_memory(thread: i32, address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
    let (base, len) = (address as usize, buffer.len());
    let (local, remote) = (IoSliceMut::new(buffer), RemoteIoVec { base, len });
    match process_vm_readv(nix::unistd::Pid::from_raw(thread), &mut [local], &[remote]) {
        Ok(length) if length == len => Ok(()),
        Ok(_) => Err(Errno::FAULT),
        Err(errno) => Err(Errno::from_raw_os_error(errno as i32)),
    }
}

impl Call {
    /// Fills `buffer` from the caller's memory.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        read_memory(self.thread, address, buffer)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        let (base, len) = (address as usize, bytes.len());
        let thread = nix::unistd::Pid::from_raw(self.thread);
        match process_vm_writev(thread, &[IoSlice::new(bytes)], &[RemoteIoVec { base, len }]) {
            Ok(length) if length == len => Ok(()),
            _ => Err(Errno::FAULT),
        }
    }

    /// Reads in pieces that end with a page, since the next one may not be mapped.
    pub fn read_path(&self, mut address: u64) -> Result<Vec<u8>, Errno> {
        let mut path = Vec::new();
        while path.len() < libc::PATH_MAX as usize {
            let mut piece = [0; 512];
            let length = (PAGE_BYTES - address % PAGE_BYTES).min(512);
            let piece = &mut piece[..length as usize];
            self.read(address, piece)?;
            let end = memchr::memchr(0, piece);
            path.extend_from_slice(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() && path.len() < libc::PATH_MAX as usize {
                return Ok(path);
            }
            address = address.wrapping_add(length);
        }
        Err(Errno::NAMETOOLONG)
    }
}
