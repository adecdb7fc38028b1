//! The copy of the audit log that goes to journald. Records wait in a queue while journald is
//! behind.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::os::unix::net::UnixDatagram;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::SendFlags;

const SOCKET: &str = "/run/systemd/journal/socket";
const MAX_QUEUED_BYTES: usize = 4 << 20;
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// A wait stops the whole session, revocations included. So waits are short, and have to be earned
/// back.
const MAX_WAIT: Duration = Duration::from_millis(200);
const REST_PER_WAIT: u32 = 10;

pub struct Journald(Rc<RefCell<Queue>>);

struct Queue {
    socket: UnixDatagram,
    datagrams: VecDeque<Vec<u8>>,
    bytes: usize,
    /// Why the latest record will never arrive.
    failure: Option<Errno>,
    dropped: u64,
    is_retrying: bool,
    /// When the waits so far will have been earned back.
    rested_at: Instant,
}

impl Journald {
    pub fn connect() -> io::Result<Journald> {
        let path = std::env::var_os("GRANTFS_JOURNALD_SOCKET").unwrap_or(SOCKET.into());
        let socket = UnixDatagram::unbound()?;
        let failed = |error| io::Error::other(format!("journald, at {}: {error}", path.display()));
        socket.connect(&path).map_err(failed)?;
        socket.set_write_timeout(Some(RETRY_INTERVAL))?;
        Ok(Journald(Rc::new(RefCell::new(Queue {
            socket,
            datagrams: VecDeque::new(),
            bytes: 0,
            failure: None,
            dropped: 0,
            is_retrying: false,
            rested_at: Instant::now(),
        }))))
    }

    /// Never waits.
    pub fn send(&self, line: &[u8]) {
        let mut queue = self.0.borrow_mut();
        queue.push([b"SYSLOG_IDENTIFIER=grantfs\nPRIORITY=6\nMESSAGE=", line].concat());
        if !queue.datagrams.is_empty() && !queue.is_retrying {
            queue.is_retrying = true;
            tokio::task::spawn_local(retry(Rc::clone(&self.0)));
        }
    }

    /// Succeeds if journald has taken the latest record.
    pub fn confirm(&self) -> io::Result<()> {
        let mut queue = self.0.borrow_mut();
        queue.wait_briefly();
        let why = match queue.failure {
            _ if !queue.datagrams.is_empty() => "it is not reading its socket".into(),
            Some(errno) => errno.to_string(),
            None => return Ok(()),
        };
        Err(io::Error::other(format!(
            "journald did not take the record: {why}"
        )))
    }

    pub fn close(&self) {
        let mut queue = self.0.borrow_mut();
        queue.wait_briefly();
        queue.dropped += std::mem::take(&mut queue.datagrams).len() as u64;
        queue.report_dropped();
    }
}

impl Queue {
    fn push(&mut self, datagram: Vec<u8>) {
        self.bytes += datagram.len();
        self.datagrams.push_back(datagram);
        self.send_what_fits();
        // The oldest give way, so that `failure` is about the latest once the queue is empty.
        while self.bytes > MAX_QUEUED_BYTES {
            self.remove_first(Some(Errno::NOBUFS));
        }
    }

    fn send_what_fits(&mut self) {
        while self.send_first(SendFlags::DONTWAIT) {}
    }

    /// False if there was none, or it has to wait.
    fn send_first(&mut self, flags: SendFlags) -> bool {
        let Some(first) = self.datagrams.front() else {
            return false;
        };
        match rustix::net::send(&self.socket, first, flags | SendFlags::NOSIGNAL) {
            Err(Errno::AGAIN | Errno::INTR) => return false,
            sent => self.remove_first(sent.err()),
        }
        if self.datagrams.is_empty() && self.failure.is_none() {
            self.report_dropped();
        }
        true
    }

    fn remove_first(&mut self, failure: Option<Errno>) {
        self.bytes -= self.datagrams.pop_front().unwrap_or_default().len();
        self.dropped += u64::from(failure.is_some());
        self.failure = failure;
    }

    /// Lets a journald that is only busy catch up.
    fn wait_briefly(&mut self) {
        while !self.datagrams.is_empty() {
            let start = Instant::now();
            if self.rested_at > start + MAX_WAIT * REST_PER_WAIT {
                return;
            }
            self.send_first(SendFlags::empty());
            self.rested_at = self.rested_at.max(start) + start.elapsed() * REST_PER_WAIT;
        }
    }

    fn report_dropped(&mut self) {
        let count = std::mem::take(&mut self.dropped);
        if count > 0 {
            tracing::warn!("journald did not take {count} of the records; `grantfs log` has them");
        }
    }
}

async fn retry(queue: Rc<RefCell<Queue>>) {
    while !queue.borrow().datagrams.is_empty() {
        tokio::time::sleep(RETRY_INTERVAL).await;
        queue.borrow_mut().send_what_fits();
    }
    queue.borrow_mut().is_retrying = false;
}
