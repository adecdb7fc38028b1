//! The gate's sockets: requests from the worker, and revocations from the coordinator.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use super::files::Outcome;
use super::judge::Judge;
use super::request::{MAX_BYTES, MAX_PATHS, Request, encode_result};
use crate::sandbox::SealError;
use crate::wire::Xattrs;
use crate::wire::spawn::take_restriction;

/// What a gate that has sealed itself says first. Anything else is why it could not.
pub const READY: &str = "ready";
const MAX_PACKET_BYTES: usize = MAX_BYTES + Xattrs::MAX_BYTES;

pub enum Event {
    Request(Request),
    /// The judge is a new one.
    Restricted,
    /// The rules in force must go.
    Renew,
    /// The same, after this request has ended a save.
    Saved(Request),
    Idle,
    /// A peer has gone, or has sent something impossible.
    Closed,
}

/// The coordinator's socket, which any of the gate's threads may be the one to read.
pub struct Revocations<'a> {
    /// It must not block.
    socket: OwnedFd,
    /// The start of a message, and a judge that knows all the whole ones.
    received: Mutex<(Vec<u8>, Arc<Judge<'a>>)>,
}

/// What one thread of the gate listens to.
pub struct Sockets<'a> {
    worker: OwnedFd,
    /// Changes are made by one thread, so that none comes between another's check and its act.
    takes_changes: bool,
    buffer: Box<[MaybeUninit<u8>]>,
    revocations: &'a Revocations<'a>,
    pub judge: Arc<Judge<'a>>,
}

impl<'a> Revocations<'a> {
    pub fn new(socket: OwnedFd, judge: Judge<'a>) -> Revocations<'a> {
        let received = Mutex::new((Vec::new(), Arc::new(judge)));
        Revocations { socket, received }
    }

    /// `None` once the coordinator has gone.
    fn latest_judge(&self, mut is_readable: bool) -> Option<Arc<Judge<'a>>> {
        let (bytes, judge) = &mut *self.received.lock().ok()?;
        while is_readable {
            let mut buffer = [0; 1024];
            match retry_on_intr(|| rustix::io::read(&self.socket, &mut buffer)) {
                Ok(length @ 1..) => bytes.extend(&buffer[..length]),
                Err(Errno::AGAIN) => is_readable = false,
                Ok(0) | Err(_) => return None,
            }
        }
        while let Some((path, ops)) = take_restriction(bytes) {
            Arc::make_mut(judge).restrict(path, ops);
        }
        Some(Arc::clone(judge))
    }
}

pub fn greet(worker: &OwnedFd, problem: Option<&SealError>) {
    let text = problem.map_or(READY.into(), ToString::to_string);
    send(worker, text.as_bytes(), &mut SendAncillaryBuffer::default());
}

/// Returns once one of them has a request, or has been closed.
pub fn wait_for_any(sockets: &[OwnedFd]) {
    let mut polled = Vec::from_iter(sockets.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
    let _ = poll(&mut polled, None);
}

impl<'a> Sockets<'a> {
    pub fn new(
        worker: OwnedFd,
        takes_changes: bool,
        revocations: &'a Revocations<'a>,
    ) -> Option<Sockets<'a>> {
        Some(Sockets {
            worker,
            takes_changes,
            revocations,
            judge: revocations.latest_judge(false)?,
            buffer: Box::new_uninit_slice(MAX_PACKET_BYTES + 1),
        })
    }

    /// A revocation always comes before a request that was sent after it.
    pub fn next(&mut self, timeout: Option<Duration>) -> Event {
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        loop {
            // The coordinator's is polled last, so it is never the older news.
            let mut sockets =
                [&self.worker, &self.revocations.socket].map(|fd| PollFd::new(fd, PollFlags::IN));
            match poll(&mut sockets, timeout.as_ref()) {
                Ok(0) => return Event::Idle,
                Ok(_) => {}
                Err(Errno::INTR) => continue,
                Err(_) => return Event::Closed,
            }
            let [has_request, has_revocation] = sockets.map(|fd| !fd.revents().is_empty());
            let Some(judge) = self.revocations.latest_judge(has_revocation) else {
                return Event::Closed;
            };
            if !Arc::ptr_eq(&judge, &self.judge) {
                self.judge = judge;
                return Event::Restricted;
            }
            if !has_request {
                continue;
            }
            match rustix::io::read(&self.worker, &mut self.buffer[..]) {
                Ok((bytes, _)) if bytes.len() <= MAX_PACKET_BYTES => {
                    let is_taken =
                        |request: &Request| self.takes_changes || request.op.takes_many();
                    let request = Request::decode(bytes).filter(is_taken);
                    return request.map_or(Event::Closed, Event::Request);
                }
                Err(Errno::INTR) => {}
                Ok(_) | Err(_) => return Event::Closed,
            }
        }
    }

    pub fn reply(&self, outcomes: Vec<Outcome>) {
        let codes: Vec<_> = outcomes.iter().flat_map(encode_result).collect();
        let opened: Vec<_> = outcomes
            .iter()
            .flatten()
            .flatten()
            .map(AsFd::as_fd)
            .collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_PATHS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !opened.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(&opened));
        }
        if !send(&self.worker, &codes, &mut control) {
            // The user has too many descriptors in flight. The worker takes the missing ones as that.
            send(&self.worker, &codes, &mut SendAncillaryBuffer::default());
        }
    }
}

/// If the worker has gone, the next read says so.
fn send(worker: &OwnedFd, bytes: &[u8], control: &mut SendAncillaryBuffer) -> bool {
    let parts = [IoSlice::new(bytes)];
    retry_on_intr(|| rustix::net::sendmsg(worker, &parts, control, SendFlags::NOSIGNAL)).is_ok()
}

#[cfg(test)]
mod tests {
    use rustix::fs::OFlags;
    use rustix::net::SocketType;

    use super::*;
    use crate::gate::Op;
    use crate::policy::{AbsPath, Coverage, FileKind, Ops, RelPath, Rules};
    use crate::wire::packet::socket_pair;
    use crate::wire::spawn::{Role, encode_restriction};

    fn revocations(rules: &Rules) -> (OwnedFd, Revocations<'_>) {
        let grant = Coverage {
            path: AbsPath::root().join("project"),
            is_folder: true,
            ops: Ops::ALL,
            by_user: false,
        };
        let (coordinator, socket) = socket_pair(SocketType::STREAM).unwrap();
        rustix::fs::fcntl_setfl(&socket, OFlags::NONBLOCK).unwrap();
        let judge = Judge::new(rules, grant, Vec::new(), Role::Worker);
        (coordinator, Revocations::new(socket, judge))
    }

    fn path() -> RelPath {
        RelPath::default().child(b"docs/a")
    }

    /// A thread's sockets, with a request waiting.
    fn asked<'a>(op: Op, takes_changes: bool, revocations: &'a Revocations<'a>) -> Sockets<'a> {
        let (worker, socket) = socket_pair(SocketType::SEQPACKET).unwrap();
        rustix::io::write(&worker, &Request::new(op, &path()).encode()).unwrap();
        Sockets::new(socket, takes_changes, revocations).unwrap()
    }

    #[test]
    fn a_revocation_that_one_thread_has_read_binds_the_others() {
        let rules = Rules::built_in();
        let (coordinator, revocations) = revocations(&rules);
        let threads = [true, false].map(|is_first| asked(Op::Read, is_first, &revocations));
        let docs = AbsPath::root().join("project/docs");

        rustix::io::write(&coordinator, &encode_restriction(&docs, Ops::NONE)).unwrap();

        for mut sockets in threads {
            assert!(sockets.judge.may_read(&path(), FileKind::File));
            assert!(matches!(sockets.next(None), Event::Restricted));
            assert!(matches!(sockets.next(None), Event::Request(_)));
            assert!(!sockets.judge.may_read(&path(), FileKind::File));
        }
    }

    #[test]
    fn only_one_socket_takes_changes() {
        let rules = Rules::built_in();
        let (_coordinator, revocations) = revocations(&rules);
        let is_taken = |op, takes_changes| {
            let event = asked(op, takes_changes, &revocations).next(None);
            matches!(event, Event::Request(_))
        };
        for op in [Op::Update, Op::NewTemp, Op::PlaceOver, Op::RemoveFile] {
            assert!(is_taken(op, true) && !is_taken(op, false), "{op:?}");
        }
        assert!(is_taken(Op::Look, false) && is_taken(Op::Read, false));
    }
}
