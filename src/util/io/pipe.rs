//! A descriptor on the event loop. tokio's own stdin would add a thread and two wake-ups to each
//! request.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::polled;

/// A large reply wakes both ends each time that it fills the pipe, which holds 64 KiB by default.
const OUTPUT_PIPE_BYTES: usize = 256 * 1024;

pub enum Pipe {
    Stream(AsyncFd<OwnedFd>),
    /// Gives one line a read, so a short read does not mean that nothing is left.
    Terminal(AsyncFd<OwnedFd>),
    /// A socket that is polled for reading only, or each read at its other end would wake us for
    /// nothing.
    Duplex(AsyncFd<OwnedFd>),
    /// A regular file cannot be polled, and never blocks for long.
    Plain(OwnedFd),
}

impl Pipe {
    pub fn new(fd: OwnedFd, interest: Interest) -> io::Result<Pipe> {
        let flags = rustix::fs::fcntl_getfl(&fd)? - OFlags::ASYNC;
        rustix::fs::fcntl_setfl(&fd, flags | OFlags::NONBLOCK)?;
        match polled::register(fd, interest) {
            Ok(polled) => Ok(Pipe::Stream(polled)),
            Err((fd, error)) if error.raw_os_error() == Some(libc::EPERM) => Ok(Pipe::Plain(fd)),
            Err((_, error)) => Err(error),
        }
    }

    pub fn duplex(socket: OwnedFd) -> io::Result<Pipe> {
        Ok(match Pipe::new(socket, Interest::READABLE)? {
            Pipe::Stream(polled) => Pipe::Duplex(polled),
            other => other,
        })
    }

    /// Reads into the spare capacity of `buffer`. Zero is the end.
    pub async fn read(&self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        // A peer that never pauses must not keep the other tasks from running.
        tokio::task::coop::consume_budget().await;
        let room = buffer.capacity() - buffer.len();
        let polled = match self {
            Pipe::Plain(fd) => return Ok(rustix::io::read(fd, spare_capacity(buffer))?),
            Pipe::Stream(polled) | Pipe::Terminal(polled) | Pipe::Duplex(polled) => polled,
        };
        loop {
            let mut ready = polled.readable().await?;
            match rustix::io::read(polled, spare_capacity(buffer)) {
                Err(Errno::AGAIN) => ready.clear_ready(),
                Err(Errno::INTR) => {}
                Ok(length) if 0 < length && length < room && !matches!(self, Pipe::Terminal(_)) => {
                    // That emptied it, so skip the read that would only say so.
                    ready.clear_ready();
                    return Ok(length);
                }
                other => return Ok(other?),
            }
        }
    }

    /// Runs `write` once the descriptor takes more. Nothing else runs between that moment and the
    /// write.
    pub async fn write_with(
        &self,
        mut write: impl FnMut(BorrowedFd) -> io::Result<()>,
    ) -> io::Result<()> {
        match self {
            Pipe::Plain(fd) => write(fd.as_fd()),
            Pipe::Stream(fd) | Pipe::Terminal(fd) => {
                fd.async_io(Interest::WRITABLE, |fd| write(fd.as_fd()))
                    .await
            }
            Pipe::Duplex(fd) => loop {
                match write(fd.as_fd()) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        writable(fd.as_fd()).await
                    }
                    outcome => return outcome,
                }
            },
        }
    }
}

impl AsFd for Pipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Pipe::Stream(fd) | Pipe::Terminal(fd) | Pipe::Duplex(fd) => fd.as_fd(),
            Pipe::Plain(fd) => fd.as_fd(),
        }
    }
}

async fn writable(socket: BorrowedFd<'_>) {
    match polled::copy(socket, Interest::WRITABLE) {
        Some(copy) => drop(copy.writable().await),
        None => tokio::time::sleep(std::time::Duration::from_millis(1)).await,
    }
}

/// A guard that puts the flags of stdin and stdout back when dropped, since other processes may
/// share them.
pub struct Stdio([(BorrowedFd<'static>, OFlags); 2]);

impl Stdio {
    /// Returns the guard, the input and the output. Call it before the coordinator is sealed.
    pub fn take() -> io::Result<(Stdio, Pipe, Pipe)> {
        let input = rustix::stdio::stdin();
        let output = rustix::stdio::stdout();
        let guard = Stdio([
            (input, rustix::fs::fcntl_getfl(input)?),
            (output, rustix::fs::fcntl_getfl(output)?),
        ]);
        if rustix::pipe::fcntl_getpipe_size(output).is_ok_and(|size| size < OUTPUT_PIPE_BYTES) {
            let _ = rustix::pipe::fcntl_setpipe_size(output, OUTPUT_PIPE_BYTES);
        }
        let input = open(input, Interest::READABLE)?;
        Ok((guard, input, open(output, Interest::WRITABLE)?))
    }
}

fn open(fd: BorrowedFd, interest: Interest) -> io::Result<Pipe> {
    if !rustix::termios::isatty(fd) {
        return Pipe::new(fd.try_clone_to_owned()?, interest);
    }
    // A terminal is opened anew where possible, so that even a SIGKILL leaves the shell's copy
    // blocking.
    let path = format!("/proc/self/fd/{}", fd.as_raw_fd());
    let anew = rustix::fs::open(path, OFlags::RDWR | OFlags::NOCTTY, Mode::empty());
    match Pipe::new(anew.or_else(|_| fd.try_clone_to_owned())?, interest)? {
        Pipe::Stream(polled) => Ok(Pipe::Terminal(polled)),
        other => Ok(other),
    }
}

impl Drop for Stdio {
    fn drop(&mut self) {
        for (fd, flags) in self.0 {
            let _ = rustix::fs::fcntl_setfl(fd, flags - OFlags::ASYNC);
        }
    }
}
