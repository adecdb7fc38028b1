//! The HTTP session of the handshake era, and its stream of the server's own messages.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use reqwest::header::{HeaderMap, HeaderValue};
use serde_json::value::RawValue;
use tokio::sync::Mutex;
use tokio::task::AbortHandle;

use super::exchange::{BACKOFF, Outgoing};
use super::receive::{Break, LONGEST_RETRY};
use super::{INITIALIZED, Link};
use crate::http::headers::{SESSION_ID, VERSION};
use crate::http::sse::Events;
use crate::io::Flag;
use crate::mcp::jsonrpc::{self, Message, member};

#[derive(Default)]
pub(super) struct HttpSession {
    /// The session's id and the agreed version.
    headers: RefCell<HeaderMap>,
    /// The host's `initialize`, to send again if the server forgets the session.
    greeting: RefCell<Option<Outgoing>>,
    generation: Cell<u64>,
    reopening: Mutex<()>,
    listener: RefCell<Option<AbortHandle>>,
}

impl HttpSession {
    pub fn headers(&self) -> HeaderMap {
        self.headers.borrow().clone()
    }

    pub fn has_id(&self) -> bool {
        self.headers.borrow().contains_key(SESSION_ID)
    }

    pub fn generation(&self) -> u64 {
        self.generation.get()
    }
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

impl Link {
    pub(super) async fn open_session(&self, greeting: Outgoing) -> Result<Vec<u8>, String> {
        let _ = tokio::time::timeout(Duration::from_secs(2), self.end_session()).await;
        let response = self.post(&greeting).await?;
        let earlier = self.session.headers.take();
        if let Some(id) = response.headers().get(SESSION_ID) {
            self.session
                .headers
                .borrow_mut()
                .insert(SESSION_ID, id.clone());
        }
        let outcome = self.answer(&greeting, response).await;
        let Some(result) = outcome.as_deref().ok().and_then(result_in) else {
            // With the old id, the next request is refused too, and tries again for a new session.
            self.session.headers.replace(earlier);
            return outcome;
        };
        if let Some(version) = agreed_version(result) {
            self.session.headers.borrow_mut().insert(VERSION, version);
        }
        self.session.greeting.replace(Some(greeting));
        self.session.generation.update(|generation| generation + 1);
        outcome
    }

    /// `generation` is that of the session that was refused. Another request may have replaced it already.
    pub(super) async fn reopen_session(&'static self, generation: u64) -> Result<(), String> {
        let _reopening = self.session.reopening.lock().await;
        let greeting = self.session.greeting.borrow().clone();
        if let Some(greeting) = greeting.filter(|_| self.session.generation() == generation) {
            self.report_lost();
            if result_in(&self.open_session(greeting).await?).is_none() {
                return Err("the server has forgotten the session, and refuses a new one".into());
            }
            self.notify(Outgoing::notice(
                INITIALIZED,
                jsonrpc::notification(INITIALIZED, &"{}"),
            ))
            .await;
        }
        Ok(())
    }

    pub(super) async fn end_session(&self) {
        self.session.listener.take().inspect(AbortHandle::abort);
        if self.session.has_id() {
            let _ = self
                .client
                .delete(self.settings.url.clone())
                .headers(self.session.headers())
                .send()
                .await;
        }
    }

    /// Opens the stream on which the server sends what belongs to no request. A server need not offer one.
    pub(super) async fn listen(&'static self) {
        let opened = Rc::new(Flag::default());
        let task = tokio::task::spawn_local(self.keep_listening(Rc::clone(&opened)));
        self.session
            .listener
            .replace(Some(task.abort_handle()))
            .inspect(AbortHandle::abort);
        // A server drops what it sends before the stream is open, but some answer only with their first event.
        let _ = tokio::time::timeout(Duration::from_millis(500), opened.wait()).await;
    }

    /// Ends only when the server refuses a new stream outright.
    async fn keep_listening(&'static self, opened: Rc<Flag>) {
        let mut events = Events::new(self.settings.message_bytes);
        let mut stream = self.open_stream(&events).await;
        opened.raise();
        // The attempts since the last that brought something, and whether an outage would be news.
        let (mut misses, mut was_open) = (0, false);
        loop {
            let (began, is_open) = (Instant::now(), stream.is_ok());
            let broken = match stream {
                Ok(response) => self
                    .read_events(response, &mut events, None, Duration::MAX)
                    .await
                    .err(),
                Err(broken) => Some(broken),
            };
            if events.has_advanced || began.elapsed() > Duration::from_secs(5) {
                misses = 0;
            }
            was_open |= is_open;
            let is_fatal = matches!(broken, Some(Break::Fatal(_)));
            if let Some(Break::Fatal(why) | Break::Dropped(why)) = broken
                && (is_fatal || !is_open && misses >= BACKOFF.len())
                && std::mem::take(&mut was_open)
            {
                tracing::warn!("the stream of the server's own messages is lost: {why}");
                self.report_lost();
            }
            // Resuming would meet the same fault again, but a new stream may work.
            if is_fatal && events.last_id.take().is_none() && !is_open {
                return;
            }
            // The server's own `retry` time may be far too short for an outage.
            let beyond = (misses + 1).saturating_sub(BACKOFF.len()) as u32;
            tokio::time::sleep(
                Duration::from_secs(2)
                    .saturating_mul(beyond)
                    .min(LONGEST_RETRY),
            )
            .await;
            stream = self
                .reconnect(&mut events, BACKOFF[misses.min(BACKOFF.len() - 1)])
                .await;
            misses += 1;
        }
    }
}
