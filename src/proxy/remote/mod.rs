//! The remote process: it looks like a stdio server to the proxy, and speaks Streamable HTTP to a
//! remote one.

mod headers;
mod outgoing;
mod receive;
mod session;
pub mod settings;
mod transport;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use reqwest::StatusCode;
use serde_json::value::RawValue;
use tokio::io::Interest;

use crate::mcp::jsonrpc::{self, Id, Line, Lines, Message, RpcError, member, param, with_member};
use crate::run::server::reaper::{self, CLEAN_EXIT, Child};
use crate::sandbox::{self, SandboxSpec, SealStep, process};
use crate::util::io::{Outbox, Pipe, event_loop};
use outgoing::Outgoing;
use receive::Receiver;
use session::HttpSession;
pub use settings::RemoteSettings;
use transport::Transport;

const MAX_REQUESTS: usize = 256;
const MAX_REQUEST_BYTES: usize = 48 << 20;
/// How long the stream of a cancelled call is still read, in the handshake era. The server cleans
/// up on it.
const CLEANUP_TIME: Duration = Duration::from_secs(5);
const HEADER_MISMATCH: &str = "-32020";
const MAX_TOOL_PAGES: usize = 20;

/// The remote process's main loop, and the requests that it has in flight.
struct Remote {
    transport: &'static Transport,
    receiver: &'static Receiver,
    session: HttpSession,
    requests: RefCell<BTreeMap<Id, Rc<Outgoing>>>,
    /// Their number and size, counted by the tasks themselves.
    load: Cell<(usize, usize)>,
}

/// Forks the remote process. Call it before any thread exists.
pub fn start(settings: RemoteSettings) -> std::io::Result<Child> {
    let parent = rustix::process::getpid();
    reaper::fork_child(|input, output, lifeline| {
        use nix::sys::signal::Signal::{SIGHUP, SIGINT};
        process::ignore_signals(&[SIGINT, SIGHUP]).step("ignore the terminal's signals")?;
        event_loop().step("start the event loop")?.block_on(async {
            let step = "use the proxy's pipes";
            let input = Pipe::new(input.into(), Interest::READABLE).step(step)?;
            let output = Pipe::new(output.into(), Interest::WRITABLE).step(step)?;
            let lifeline = lifeline.try_clone_to_owned().step("use the lifeline")?;
            let lifeline = Pipe::new(lifeline, Interest::READABLE).step("use the lifeline")?;
            let transport = Transport::new(settings).step("set up TLS")?;
            sandbox::seal(SandboxSpec::remote(parent))?;
            let remote: &'static Remote = Box::leak(Box::new(Remote::new(transport, output)));
            let mut byte = Vec::with_capacity(1);
            tokio::select! {
                () = remote.serve(input) => {}
                _ = lifeline.read(&mut byte) => {}
            }
            let _ = tokio::time::timeout(Duration::from_secs(1), remote.session.end()).await;
            Ok(CLEAN_EXIT.into())
        })
    })
}

fn lacks_headers(line: &[u8]) -> bool {
    let code = param(serde_json::from_slice(line).ok(), &["error", "code"]);
    code.is_some_and(|code| code.get() == HEADER_MISMATCH)
}

impl Remote {
    fn new(transport: Transport, output: Pipe) -> Remote {
        let transport = Box::leak(Box::new(transport));
        let proxy = Outbox::start(Rc::new(output));
        let receiver = Box::leak(Box::new(Receiver::new(transport, proxy)));
        Remote {
            transport,
            receiver,
            session: HttpSession::new(transport, receiver),
            requests: RefCell::default(),
            load: Cell::default(),
        }
    }

    async fn serve(&'static self, input: Pipe) {
        // The proxy adds to what the host sent.
        let mut lines = Lines::new(input, 2 * self.transport.settings.message_bytes);
        while let Some(line) = lines.next().await {
            let Line::Whole(line) = line else { continue };
            // HTTP has had no batches since 2025-06-18, and every version takes their members one
            // by one.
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
        self.session.deliveries.all_answered().await;
        self.receiver.proxy.close();
        self.receiver.proxy.closed.cancelled().await;
    }

    async fn take(&'static self, line: &[u8]) {
        let Ok(message) = jsonrpc::parse(line) else {
            return;
        };
        let outgoing = Outgoing::new(line, &message);
        match message {
            // Whatever follows needs the session's id.
            Message::Request { id, method, .. } if method == "initialize" => {
                let outcome = self.session.open(outgoing).await;
                self.conclude(&id, outcome);
            }
            Message::Request { id, .. } => self.start_request(id, Rc::new(outgoing)),
            Message::Notification { method, params } => {
                let cancelled =
                    jsonrpc::cancelled_id(params).filter(|_| method == "notifications/cancelled");
                let request = cancelled.and_then(|id| self.requests.borrow_mut().remove(&id));
                if let Some(request) = &request {
                    request.cancellation.cancel();
                }
                // In the 2026 era, closing the stream is the cancellation.
                if request.is_none_or(|request| request.version.is_none()) {
                    self.session.notify(outgoing).await;
                }
            }
            // The proxy's complaint about a line that it could not read is of no use to an HTTP
            // server.
            Message::Response { id, .. } if id == Id::null() => {}
            Message::Response { .. } => self.session.respond(outgoing).await,
        }
    }

    /// Never waits: the answers to the server's own requests come down the same pipe.
    fn start_request(&'static self, id: Id, outgoing: Rc<Outgoing>) {
        let (count, bytes) = self.load.get();
        let size = outgoing.body.len();
        if count >= MAX_REQUESTS || count > 0 && bytes + size > MAX_REQUEST_BYTES {
            let why = "too many requests are waiting for the server; try again";
            return self
                .receiver
                .proxy
                .send(RpcError::new(-32603, why).line(&id));
        }
        self.load.set((count + 1, bytes + size));
        let mut requests = self.requests.borrow_mut();
        requests.insert(id.clone(), Rc::clone(&outgoing));
        tokio::task::spawn_local(async move {
            self.see_through(&id, &outgoing).await;
            self.load.update(|(count, bytes)| (count - 1, bytes - size));
        });
    }

    async fn see_through(&'static self, id: &Id, outgoing: &Outgoing) {
        let cancellation = &outgoing.cancellation;
        let given_up = async {
            cancellation.cancelled().await;
            if outgoing.version.is_none() {
                tokio::time::sleep(CLEANUP_TIME).await;
            }
        };
        tokio::select! {
            () = given_up => {}
            outcome = self.request(outgoing) => if !cancellation.is_cancelled() {
                self.requests.borrow_mut().remove(id);
                return self.conclude(id, outcome);
            }
        }
        // Its `files/unlock` may not have come, and now cannot.
        if outgoing.took_lock.get() {
            self.receiver.report_lost();
        }
    }

    /// Returns the response's line.
    async fn request(&'static self, outgoing: &Outgoing) -> Result<Vec<u8>, String> {
        let generation = self.session.generation.get();
        let mut response = self.transport.post(outgoing).await?;
        // The server has forgotten the session, so it did not run the request.
        if response.status() == StatusCode::NOT_FOUND
            && outgoing.version.is_none()
            && self.transport.has_session()
        {
            self.session.reopen(generation).await?;
            response = self.transport.post(outgoing).await?;
        }
        // The same error in a success may come from a tool that has run.
        let was_refused = response.status() == StatusCode::BAD_REQUEST;
        let mut line = self.receiver.answer(outgoing, response).await?;
        if was_refused && outgoing.is_modern("tools/call") && lacks_headers(&line) {
            self.list_tools(outgoing).await;
            let response = self.transport.post(outgoing).await?;
            line = self.receiver.answer(outgoing, response).await?;
        }
        if outgoing.is_modern("tools/list") {
            line = self.learn_tools(&line).unwrap_or(line);
        }
        Ok(line)
    }

    fn learn_tools(&self, line: &[u8]) -> Option<Vec<u8>> {
        let message: &RawValue = serde_json::from_slice(line).ok()?;
        let result = member(message, &["result"])?;
        let valid = self.transport.mirror.borrow_mut().learn(result)?;
        let message = with_member(Some(message), &["result"], valid.get())?;
        Some(format!("{message}\n").into_bytes())
    }

    /// The host called a tool that it had not listed through us.
    async fn list_tools(&self, call: &Outgoing) -> Option<()> {
        let meta = member(call.params()?, &["_meta"])?;
        let mut cursor = String::new();
        for _ in 0..MAX_TOOL_PAGES {
            let id = Id::own();
            let body =
                jsonrpc::request(&id, "tools/list", &format!("{{{cursor}\"_meta\":{meta}}}"));
            let listing = Outgoing {
                id: Some(id),
                version: call.version.clone(),
                ..Outgoing::notice("tools/list", body)
            };
            let response = self.transport.post(&listing).await.ok()?;
            let line = self.receiver.answer(&listing, response).await.ok()?;
            self.learn_tools(&line);
            let listed = serde_json::from_slice(&line).ok()?;
            let next = member(listed, &["result", "nextCursor"])?;
            if next.get() == "null" {
                break;
            }
            cursor = format!("\"cursor\":{next},");
        }
        None
    }

    /// Passes on the server's response, or says why there is none.
    fn conclude(&self, id: &Id, outcome: Result<Vec<u8>, String>) {
        self.receiver.proxy.send(outcome.unwrap_or_else(|why| {
            self.receiver.report_lost();
            let url = settings::shown(&self.transport.settings.url);
            RpcError::new(-32603, format!("{url}: {why}")).line(id)
        }));
    }
}
