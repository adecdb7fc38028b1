//! Asks the spawner for things, one at a time.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::net::{RecvFlags, SendFlags, Shutdown};
use rustix::process::{Pid, Resource, WaitOptions};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::util::io::polled;
use crate::wire::spawn::{FromSpawner, ToSpawner};
use crate::wire::{self, WorkerError, packet};

/// The highest descriptors go to no worker, so that the user's commands and the undo store always find one.
const RESERVED_DESCRIPTORS: u64 = 8;

pub struct Spawner {
    pid: Pid,
    socket: AsyncFd<OwnedFd>,
    /// The number of answers that are due. A caller that gave up leaves one behind.
    unanswered: Mutex<usize>,
    timeout: Duration,
    stuck: CancellationToken,
    /// Ours, and so the most that a worker can have.
    descriptor_limit: u64,
}

impl Spawner {
    pub fn new((pid, socket): (Pid, OwnedFd), timeout: Duration) -> io::Result<Spawner> {
        let socket = polled::register(socket, Interest::READABLE).map_err(|(_, error)| error)?;
        let limit = rustix::process::getrlimit(Resource::Nofile);
        Ok(Spawner {
            pid,
            socket,
            unanswered: Mutex::new(0),
            timeout,
            stuck: CancellationToken::new(),
            descriptor_limit: limit.current.unwrap_or(u64::MAX),
        })
    }

    /// Waits until the spawner has sealed itself.
    pub async fn ready(&self) -> Result<(), String> {
        match self.receive().await {
            Ok((FromSpawner::Ready(sealed), _)) => sealed,
            _ => Err("the spawner died while confining itself; run `grantfs doctor`".into()),
        }
    }

    pub async fn ask(
        &self,
        request: &ToSpawner,
    ) -> Result<(FromSpawner, Vec<OwnedFd>), WorkerError> {
        let mut unanswered = self.unanswered.lock().await;
        let exchange = async {
            let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
            rustix::net::send(&self.socket, &wire::encode(request), flags)?;
            *unanswered += 1;
            loop {
                let answer = self.receive().await?;
                *unanswered -= 1;
                if *unanswered == 0 {
                    return io::Result::Ok(answer);
                }
            }
        };
        let timeout = if self.stuck.is_cancelled() {
            Duration::ZERO
        } else {
            self.timeout
        };
        match tokio::time::timeout(timeout, exchange).await {
            Ok(Ok((FromSpawner::Failed(fault), _))) => Err(fault),
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(_)) | Err(_) => {
                self.stuck.cancel();
                Err(WorkerError::Failed(
                    "the spawner does not answer; restart the session".into(),
                ))
            }
        }
    }

    async fn receive(&self) -> io::Result<(FromSpawner, Vec<OwnedFd>)> {
        let receive = |socket: &OwnedFd| packet::receive(socket, RecvFlags::DONTWAIT);
        let (answer, mut descriptors) = self.socket.async_io(Interest::READABLE, receive).await?;
        descriptors
            .retain(|fd| fd.as_raw_fd() as u64 + RESERVED_DESCRIPTORS < self.descriptor_limit);
        Ok((answer, descriptors))
    }

    /// Returns when the spawner has died or stopped answering. No worker can be started after that.
    pub async fn lost(&self) {
        let hung_up = async {
            while self
                .socket
                .readable()
                .await
                .is_ok_and(|ready| !ready.ready().is_read_closed())
            {
                // An answer is waiting. Once its caller has it, the socket is quiet or closed.
                let mut unanswered = self.unanswered.lock().await;
                let peek = |socket: &OwnedFd| {
                    Ok(rustix::net::recv(socket, &mut [0u8], RecvFlags::DONTWAIT)?)
                };
                let peeked = self.socket.try_io(Interest::READABLE, peek);
                if peeked.is_ok_and(|(length, _)| length > 0) {
                    *unanswered = unanswered.saturating_sub(1);
                }
            }
        };
        tokio::select! {
            () = hung_up => {}
            () = self.stuck.cancelled() => {}
        }
    }

    pub async fn stop(&self) {
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Write);
        let exited = tokio::time::timeout(Duration::from_secs(1), self.lost()).await;
        if exited.is_ok() && !self.stuck.is_cancelled() {
            let _ = rustix::process::waitpid(Some(self.pid), WaitOptions::empty());
        }
    }
}
