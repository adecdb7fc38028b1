//! Sends the worker's messages, with blocking calls.

use std::os::fd::BorrowedFd;
use std::sync::{Mutex, PoisonError};

use rustix::io::Errno;

use crate::wire::{self, FromWorker};

/// The sending half, which the threads share.
pub struct Sender(Mutex<BorrowedFd<'static>>);

impl Sender {
    pub fn new(socket: BorrowedFd<'static>) -> Sender {
        Sender(Mutex::new(socket))
    }

    /// A failure needs no report: the coordinator has gone, and the next read ends the worker.
    pub fn send(&self, message: &FromWorker) {
        let frame = wire::encode(message);
        let socket = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut rest = &frame[..];
        while !rest.is_empty() {
            match rustix::io::write(*socket, rest) {
                Ok(written) => rest = &rest[written..],
                Err(Errno::INTR) => {}
                Err(_) => return,
            }
        }
    }
}
