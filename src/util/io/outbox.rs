//! Messages waiting to be written. Senders pause while it is full, which bounds memory when a peer
//! stops reading.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::rc::Rc;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::Pipe;

const FULL_BYTES: usize = 4 << 20;
const MAX_SLICES: usize = 64;

/// Gives a line to send instead, once the grant that a message came from has ended.
pub type Recall = Box<dyn Fn() -> Option<Vec<u8>>>;

#[derive(Default)]
pub struct Outbox {
    queue: RefCell<VecDeque<(Vec<u8>, Option<Recall>)>>,
    /// How much of the first message has been written.
    written: Cell<usize>,
    bytes: Cell<usize>,
    closing: Cell<bool>,
    added: Notify,
    drained: Notify,
    /// The reader has gone, or everything was written after `close`.
    pub closed: CancellationToken,
}

impl Outbox {
    pub fn start(pipe: Rc<Pipe>) -> Rc<Outbox> {
        let outbox = Rc::new(Outbox::default());
        let writer = Rc::clone(&outbox);
        tokio::task::spawn_local(async move {
            let _ = writer.write_all(&pipe).await;
            writer.abandon();
        });
        outbox
    }

    pub fn send(&self, message: Vec<u8>) {
        self.send_recallable(message, None);
    }

    pub fn send_recallable(&self, message: Vec<u8>, recall: Option<Recall>) {
        if !self.closed.is_cancelled() {
            self.bytes.set(self.bytes.get() + message.capacity());
            self.queue.borrow_mut().push_back((message, recall));
            self.added.notify_one();
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes.get() >= FULL_BYTES
    }

    pub async fn room(&self) {
        while self.is_full() {
            self.drained.notified().await;
        }
    }

    /// Ends the writer once the queue is empty.
    pub fn close(&self) {
        self.closing.set(true);
        self.added.notify_one();
    }

    /// Drops what is queued, and whatever is sent later.
    pub fn abandon(&self) {
        self.queue.borrow_mut().clear();
        self.bytes.set(0);
        self.written.set(0);
        self.closed.cancel();
        self.drained.notify_waiters();
        self.close();
    }

    async fn write_all(&self, pipe: &Pipe) -> io::Result<()> {
        loop {
            if !self.queue.borrow().is_empty() {
                pipe.write_with(|fd| self.write_some(fd)).await?;
            } else if self.closing.get() {
                return Ok(());
            } else {
                self.added.notified().await;
            }
        }
    }

    fn write_some(&self, fd: BorrowedFd) -> io::Result<()> {
        self.recall();
        let mut queue = self.queue.borrow_mut();
        let next = queue.iter().take(MAX_SLICES);
        let mut slices: Vec<_> = next.map(|(message, _)| IoSlice::new(message)).collect();
        if let Some(first) = slices.first_mut() {
            first.advance(self.written.get());
        }
        let mut written =
            self.written.get() + rustix::io::retry_on_intr(|| rustix::io::writev(fd, &slices))?;
        while let Some((message, _)) = queue.pop_front_if(|(message, _)| message.len() <= written) {
            written -= message.len();
            self.bytes.set(self.bytes.get() - message.capacity());
        }
        self.written.set(written);
        if !self.is_full() {
            self.drained.notify_waiters();
        }
        Ok(())
    }

    /// Runs before every write, so that no byte leaves after a revocation has been acknowledged.
    fn recall(&self) {
        let mut queue = self.queue.borrow_mut();
        for (index, (message, recall)) in queue.iter_mut().take(MAX_SLICES).enumerate() {
            let Some(mut substitute) = recall.as_ref().and_then(|recall| recall()) else {
                continue;
            };
            if index == 0 && self.written.replace(0) > 0 {
                // Half the line is out. End it there; the peer discards it as malformed.
                substitute.insert(0, b'\n');
            }
            self.bytes
                .set(self.bytes.get() - message.capacity() + substitute.capacity());
            (*message, *recall) = (substitute, None);
        }
    }
}
