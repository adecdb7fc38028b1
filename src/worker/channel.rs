//! Sends the worker's messages, with blocking calls.

use std::fs::File;
use std::io::Write;
use std::sync::{Mutex, PoisonError};

use crate::wire::{self, FromWorker};

/// The sending half, which the threads share.
pub struct Sender(Mutex<&'static File>);

impl Sender {
    pub fn new(socket: &'static File) -> Sender {
        Sender(Mutex::new(socket))
    }

    /// A failure needs no report: the coordinator has gone, and the next read ends the worker.
    pub fn send(&self, message: &FromWorker) {
        let frame = wire::encode(message);
        let mut socket = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = socket.write_all(&frame);
    }
}
