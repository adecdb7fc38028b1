//! The HTTP session of the handshake era, and its stream of the server's own messages.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use reqwest::StatusCode;
use reqwest::header::HeaderValue;
use serde_json::value::RawValue;
use tokio::sync::{Mutex, SetOnce};
use tokio::task::AbortHandle;

use super::outgoing::Outgoing;
use super::receive::{Break, Receiver};
use super::transport::{BACKOFF, MAX_RETRY_TIME, Transport};
use crate::mcp::jsonrpc::{self, Admission, Message, RpcError, member};
use crate::util::escape::Escaped;
use crate::util::http::headers::{SESSION_ID, VERSION};
use crate::util::http::sse::Events;

/// A notification or a response is only acknowledged, which takes no time.
const DELIVERY_TIME: Duration = Duration::from_secs(30);
/// How long later messages wait for a notification to be acknowledged, so that they arrive after
/// it.
const ORDER_TIME: Duration = Duration::from_millis(500);
/// The same for the one that ends the handshake, before which a server may refuse requests.
const HANDSHAKE_ORDER_TIME: Duration = Duration::from_secs(5);
const INITIALIZED: &str = "notifications/initialized";

/// The handshake with the server, and the delivery of the messages that get no response.
pub(super) struct HttpSession {
    transport: &'static Transport,
    receiver: &'static Receiver,
    /// The host's `initialize`, to send again if the server forgets the session.
    greeting: RefCell<Option<Outgoing>>,
    /// Counts the sessions that have been opened.
    pub generation: Cell<u64>,
    reopening: Mutex<()>,
    listener: RefCell<Option<AbortHandle>>,
    /// The notifications and responses that are not acknowledged yet.
    pub deliveries: Admission,
    /// A notification is taking longer than its time, so there is no use in waiting for others.
    is_overdue: Cell<bool>,
}

fn result_in(line: &[u8]) -> Option<&RawValue> {
    match jsonrpc::parse(line) {
        Ok(Message::Response { outcome, .. }) => outcome.ok(),
        _ => None,
    }
}

fn agreed_version(result: &RawValue) -> Option<HeaderValue> {
    let version = serde_json::from_str(member(result, &["protocolVersion"])?.get()).ok()?;
    HeaderValue::from_str(version).ok()
}

impl HttpSession {
    pub fn new(transport: &'static Transport, receiver: &'static Receiver) -> HttpSession {
        HttpSession {
            transport,
            receiver,
            greeting: RefCell::default(),
            generation: Cell::new(0),
            reopening: Mutex::default(),
            listener: RefCell::default(),
            deliveries: Admission::default(),
            is_overdue: Cell::new(false),
        }
    }

    pub async fn open(&self, greeting: Outgoing) -> Result<Vec<u8>, String> {
        let _ = tokio::time::timeout(Duration::from_secs(2), self.end()).await;
        let response = self.transport.post(&greeting).await?;
        let headers = &self.transport.session_headers;
        let earlier = headers.take();
        if let Some(id) = response.headers().get(SESSION_ID) {
            headers.borrow_mut().insert(SESSION_ID, id.clone());
        }
        let outcome = self.receiver.answer(&greeting, response).await;
        let Some(result) = outcome.as_deref().ok().and_then(result_in) else {
            // With the old id, the next request is refused too, and tries again for a new session.
            headers.replace(earlier);
            return outcome;
        };
        if let Some(version) = agreed_version(result) {
            headers.borrow_mut().insert(VERSION, version);
        }
        self.greeting.replace(Some(greeting));
        self.generation.update(|generation| generation + 1);
        outcome
    }

    /// `generation` is that of the session that was refused. Another request may have replaced it
    /// already.
    pub async fn reopen(&'static self, generation: u64) -> Result<(), String> {
        let _reopening = self.reopening.lock().await;
        let greeting = self.greeting.borrow().clone();
        if let Some(greeting) = greeting.filter(|_| self.generation.get() == generation) {
            self.receiver.report_lost();
            if result_in(&self.open(greeting).await?).is_none() {
                return Err("the server has forgotten the session, and refuses a new one".into());
            }
            let body = jsonrpc::notification(INITIALIZED, &"{}");
            self.notify(Outgoing::notice(INITIALIZED, body)).await;
        }
        Ok(())
    }

    pub async fn end(&self) {
        self.listener.take().inspect(AbortHandle::abort);
        self.transport.delete_session().await;
    }

    /// Returns when the server has acknowledged it, or is being slow to.
    pub async fn notify(&'static self, outgoing: Outgoing) {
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
        let timeout = match ends_handshake {
            true => HANDSHAKE_ORDER_TIME,
            false if self.is_overdue.get() => return,
            false => ORDER_TIME,
        };
        let acknowledged = tokio::time::timeout(timeout, delivery).await;
        self.is_overdue.set(acknowledged.is_err());
    }

    /// Sends a response to one of the server's requests, in the background.
    pub async fn respond(&'static self, outgoing: Outgoing) {
        let admitted = self.deliveries.admit(outgoing.body.len()).await;
        tokio::task::spawn_local(async move {
            self.deliver(&outgoing).await;
            drop(admitted);
        });
    }

    /// Sends a notification or a response.
    async fn deliver(&self, outgoing: &Outgoing) {
        let post = async |outgoing| {
            let outcome = tokio::time::timeout(DELIVERY_TIME, self.transport.post(outgoing)).await;
            let response = outcome.map_err(|_| "the server did not acknowledge it")??;
            Ok::<_, String>(response.status())
        };
        let problem = match (post(outgoing).await, &outgoing.id) {
            (Ok(status), _) if status.is_success() => return,
            // Otherwise the server would wait for ever.
            (Ok(StatusCode::PAYLOAD_TOO_LARGE), Some(id)) => {
                let failure = RpcError::new(
                    -32603,
                    "the reply is over this server's limit for an HTTP body; \
                     read in smaller chunks",
                );
                let _ = post(&Outgoing::notice("", failure.line(id))).await;
                return;
            }
            (Ok(status), _) => status.to_string(),
            (Err(why), _) => why,
        };
        tracing::warn!("a message did not reach the server: {}", Escaped(problem));
        // The response may have held a lock's id, which nobody can now give back.
        if outgoing.id.is_some() {
            self.receiver.report_lost();
        }
    }

    /// Opens the stream on which the server sends what belongs to no request. A server need not
    /// offer one.
    async fn listen(&'static self) {
        let opened = Rc::new(SetOnce::new());
        let task = tokio::task::spawn_local(self.keep_listening(Rc::clone(&opened)));
        self.listener
            .replace(Some(task.abort_handle()))
            .inspect(AbortHandle::abort);
        // A server drops what it sends before the stream is open, but some answer only with their
        // first event.
        let _ = tokio::time::timeout(Duration::from_millis(500), opened.wait()).await;
    }

    /// Ends only when the server refuses a new stream outright.
    async fn keep_listening(&'static self, opened: Rc<SetOnce<()>>) {
        let mut events = Events::new(self.transport.settings.message_bytes);
        let mut stream = self.receiver.open_stream(&events).await;
        let _ = opened.set(());
        // The attempts since the last that brought something, and whether an outage would be news.
        let mut misses = 0;
        let mut was_open = false;
        loop {
            let began = Instant::now();
            let is_open = stream.is_ok();
            let broken = self.receiver.read_events(stream, &mut events, None).await;
            if events.has_advanced || began.elapsed() > Duration::from_secs(5) {
                misses = 0;
            }
            was_open |= is_open;
            let is_fatal = matches!(broken, Err(Break::Fatal(_)));
            if let Err(Break::Fatal(why) | Break::Dropped(why)) = broken
                && (is_fatal || !is_open && misses >= BACKOFF.len())
                && std::mem::take(&mut was_open)
            {
                tracing::warn!("the stream of the server's own messages is lost: {why}");
                self.receiver.report_lost();
            }
            // Resuming would meet the same fault again, but a new stream may work.
            if is_fatal && events.last_id.take().is_none() && !is_open {
                return;
            }
            // The server's own `retry` time may be far too short for an outage.
            let beyond = (misses + 1).saturating_sub(BACKOFF.len()) as u32;
            let pause = Duration::from_secs(2).saturating_mul(beyond);
            tokio::time::sleep(pause.min(MAX_RETRY_TIME)).await;
            let backoff = BACKOFF[misses.min(BACKOFF.len() - 1)];
            stream = self.receiver.reconnect(&mut events, backoff).await;
            misses += 1;
        }
    }
}
