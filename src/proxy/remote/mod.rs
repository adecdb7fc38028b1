//! The link: a process that looks like a stdio server to the proxy, and speaks Streamable HTTP to a remote one.

mod exchange;
mod mirror;
mod receive;
mod resolver;
mod session;
pub mod settings;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::Interest;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::Semaphore;

use super::LINK_LOST;
use crate::exec::reaper::{self, CLEAN_EXIT, Child};
use crate::io::{Outbox, Pipe};
use crate::mcp::jsonrpc::{self, Admission, Id, Line, Lines, Message, RpcError};
use crate::sandbox::{self, Step, process};
use exchange::{Course, Outgoing};
use mirror::Mirror;
use session::HttpSession;
pub use settings::Settings;

const MAX_REQUESTS: usize = 256;
const MAX_REQUEST_BYTES: usize = 48 << 20;
/// How long the stream of a cancelled call is still read, in the handshake era. The server cleans up on it.
const CLEANUP_TIME: Duration = Duration::from_secs(5);
/// How long later messages wait for a notification to be acknowledged, so that they arrive after it.
const ORDER_TIME: Duration = Duration::from_millis(500);
/// The same for the one that ends the handshake, before which a server may refuse requests.
const HANDSHAKE_ORDER_TIME: Duration = Duration::from_secs(5);
const INITIALIZED: &str = "notifications/initialized";

struct Link {
    settings: Settings,
    client: reqwest::Client,
    proxy: Rc<Outbox>,
    session: HttpSession,
    mirror: RefCell<Mirror>,
    /// The requests in flight, and whether each is of the 2026 era.
    requests: RefCell<BTreeMap<Id, (Rc<Course>, bool)>>,
    /// Their number and size, counted by the tasks themselves.
    load: Cell<(usize, usize)>,
    /// The notifications and responses that are not acknowledged yet.
    deliveries: Admission,
    /// A notification is taking longer than its time, so there is no use in waiting for others.
    is_overdue: Cell<bool>,
    large_readers: Semaphore,
}

/// Forks the link. Call it before any thread exists.
pub fn start(settings: Settings) -> std::io::Result<Child> {
    let parent = rustix::process::getpid();
    reaper::fork_child(|input, output, lifeline| {
        use nix::sys::signal::Signal::{SIGHUP, SIGINT};
        process::ignore_signals(&[SIGINT, SIGHUP]).step("ignore the terminal's signals")?;
        let runtime = Builder::new_current_thread()
            .enable_io()
            .enable_time()
            .build_local(LocalOptions::default());
        let runtime = Box::leak(Box::new(runtime.step("start the event loop")?));
        runtime.block_on(async {
            let input =
                Pipe::new(input.into(), Interest::READABLE).step("use the proxy's pipes")?;
            let output =
                Pipe::new(output.into(), Interest::WRITABLE).step("use the proxy's pipes")?;
            let lifeline = lifeline
                .try_clone_to_owned()
                .and_then(|fd| Pipe::new(fd, Interest::READABLE))
                .step("use the lifeline")?;
            let client = settings
                .client()
                .map_err(|error| exchange::cause(&error))
                .step("set up TLS")?;
            sandbox::seal_remote(parent, sandbox::Layers::Both)?;
            let link: &'static Link = Box::leak(Box::new(Link {
                settings,
                client,
                proxy: Outbox::start(Rc::new(output)),
                session: HttpSession::default(),
                mirror: RefCell::default(),
                requests: RefCell::default(),
                load: Cell::default(),
                deliveries: Admission::default(),
                is_overdue: Cell::new(false),
                large_readers: Semaphore::new(receive::MAX_LARGE_READERS),
            }));
            let mut byte = Vec::with_capacity(1);
            tokio::select! {
                () = link.serve(input) => {}
                _ = lifeline.read(&mut byte) => {}
            }
            let _ = tokio::time::timeout(Duration::from_secs(1), link.end_session()).await;
            Ok(CLEAN_EXIT.into())
        })
    })
}

/// Counts a request for as long as its task lives.
struct Load(&'static Link, usize);

impl Drop for Load {
    fn drop(&mut self) {
        self.0
            .load
            .update(|(count, bytes)| (count - 1, bytes - self.1));
    }
}

impl Link {
    async fn serve(&'static self, input: Pipe) {
        // The proxy adds to what the host sent.
        let mut lines = Lines::new(input, 2 * self.settings.message_bytes);
        while let Some(line) = lines.next().await {
            let Line::Whole(line) = line else { continue };
            // HTTP has had no batches since 2025-06-18, and every version takes their members one by one.
            match jsonrpc::parse_batch(line) {
                None => self.take(line).await,
                Some(batch) => {
                    for member in batch {
                        self.take(member.get().as_bytes()).await;
                    }
                }
            }
        }
        // The proxy pulls the lifeline when it has waited long enough.
        while self.load.get().0 > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.deliveries.all_answered().await;
        self.proxy.close();
        self.proxy.closed.wait().await;
    }

    async fn take(&'static self, line: &[u8]) {
        let Ok(message) = jsonrpc::parse(line) else {
            return;
        };
        let outgoing = Outgoing::new(line, &message);
        match message {
            // Whatever follows needs the session's id.
            Message::Request { id, method, .. } if method == "initialize" => {
                let outcome = self.open_session(outgoing).await;
                self.conclude(&id, outcome);
            }
            Message::Request { id, .. } => self.start_request(id, outgoing),
            Message::Notification { method, params } => {
                let cancelled =
                    jsonrpc::cancelled_id(params).filter(|_| method == "notifications/cancelled");
                let request = cancelled.and_then(|id| self.requests.borrow_mut().remove(&id));
                request
                    .iter()
                    .for_each(|(course, _)| course.cancelled.raise());
                // In the 2026 era, closing the stream is the cancellation.
                if !request.is_some_and(|(_, is_modern)| is_modern) {
                    self.notify(outgoing).await;
                }
            }
            // The proxy's complaint about a line that it could not read is of no use to an HTTP server.
            Message::Response { id, .. } if id == Id::null() => {}
            Message::Response { .. } => {
                let admitted = self.deliveries.admit(line.len()).await;
                tokio::task::spawn_local(async move {
                    self.deliver(&outgoing).await;
                    drop(admitted);
                });
            }
        }
    }

    /// Returns when the server has acknowledged it, or is being slow to.
    async fn notify(&'static self, outgoing: Outgoing) {
        let ends_handshake = outgoing.method == INITIALIZED;
        let admitted = self.deliveries.admit(outgoing.body.len()).await;
        let delivery = tokio::task::spawn_local(async move {
            self.deliver(&outgoing).await;
            self.is_overdue.set(false);
            drop(admitted);
            if ends_handshake {
                self.listen().await;
            }
        });
        if ends_handshake || !self.is_overdue.get() {
            let timeout = if ends_handshake {
                HANDSHAKE_ORDER_TIME
            } else {
                ORDER_TIME
            };
            self.is_overdue
                .set(tokio::time::timeout(timeout, delivery).await.is_err());
        }
    }

    /// Never waits: the answers to the server's own requests come down the same pipe.
    fn start_request(&'static self, id: Id, outgoing: Outgoing) {
        let (count, bytes) = self.load.get();
        if count >= MAX_REQUESTS || count > 0 && bytes + outgoing.body.len() > MAX_REQUEST_BYTES {
            return self.proxy.send(
                RpcError::new(
                    -32603,
                    "too many requests are waiting for the server; try again",
                )
                .line(&id),
            );
        }
        self.load.set((count + 1, bytes + outgoing.body.len()));
        let load = Load(self, outgoing.body.len());
        let is_modern = outgoing.version.is_some();
        self.requests
            .borrow_mut()
            .insert(id.clone(), (Rc::clone(&outgoing.course), is_modern));
        tokio::task::spawn_local(async move {
            self.see_through(&id, &outgoing).await;
            drop(load);
        });
    }

    async fn see_through(&'static self, id: &Id, outgoing: &Outgoing) {
        let Course {
            cancelled,
            took_lock,
        } = &*outgoing.course;
        let given_up = async {
            cancelled.wait().await;
            if outgoing.version.is_none() {
                tokio::time::sleep(CLEANUP_TIME).await;
            }
        };
        tokio::select! {
            () = given_up => {}
            outcome = self.request(outgoing) => if !cancelled.is_raised() {
                self.requests.borrow_mut().remove(id);
                return self.conclude(id, outcome);
            }
        }
        // Its `files/unlock` may not have come, and now cannot.
        if took_lock.get() {
            self.report_lost();
        }
    }

    fn report_lost(&self) {
        self.proxy.send(jsonrpc::notification(LINK_LOST, &"{}"));
    }

    /// Passes on the server's response, or says why there is none.
    fn conclude(&self, id: &Id, outcome: Result<Vec<u8>, String>) {
        self.proxy.send(outcome.unwrap_or_else(|why| {
            self.report_lost();
            RpcError::new(
                -32603,
                format!("{}: {why}", settings::shown(&self.settings.url)),
            )
            .line(id)
        }));
    }
}
