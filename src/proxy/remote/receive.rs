//! Reads what the server sends back: one JSON body, or a stream of events that may have to be
//! resumed.

use std::rc::Rc;
use std::time::Duration;

use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::outgoing::Outgoing;
use super::transport::{BACKOFF, MAX_RETRY_TIME, Transport, cause, refusal, stalled};
use crate::mcp::jsonrpc::{self, Id, Message, param};
use crate::proxy::relay::CONNECTION_LOST;
use crate::util::http::sse::Events;
use crate::util::io::Outbox;

/// Only so many messages are read beyond `SMALL_BYTES` at once. The others wait in their sockets.
const MAX_LARGE_READERS: usize = 4;
/// Kept low, since the HTTP library reads ahead by several times what a waiting message has taken.
const SMALL_BYTES: usize = 32 * 1024;

/// Why a stream gave no response.
pub(super) enum Break {
    /// It closed or broke, and may be resumed.
    Dropped(String),
    Fatal(String),
}

fn is_stream(response: &Response) -> bool {
    let Some(kind) = response.headers().get(CONTENT_TYPE) else {
        return false;
    };
    let kind = kind.as_bytes().to_ascii_lowercase();
    response.status().is_success() && kind.starts_with(b"text/event-stream")
}

/// In JSON a line break can only stand between tokens, and on the pipe it would start another
/// message.
fn as_line(mut json: Vec<u8>) -> Vec<u8> {
    json.truncate(json.trim_ascii_end().len());
    let mut rest = &mut json[..];
    while let Some(at) = memchr::memchr2(b'\n', b'\r', rest) {
        rest[at] = b' ';
        rest = &mut rest[at..];
    }
    json.push(b'\n');
    json
}

/// Whether asking again may bring a stream. A server that has not noticed the end of the last one
/// says 409.
fn is_temporary(response: &Response) -> bool {
    let status = response.status().as_u16();
    matches!(status, 408 | 409 | 429 | 500 | 502..=599)
}

async fn next_chunk(response: &mut Response, timeout: Duration) -> Result<Option<Vec<u8>>, Break> {
    let chunk = tokio::time::timeout(timeout, response.chunk()).await;
    let chunk = chunk.map_err(|_| Break::Fatal(stalled(timeout)))?;
    let broke = |error| Break::Dropped(format!("the connection broke ({})", cause(&error)));
    Ok(chunk.map_err(broke)?.map(Vec::from))
}

/// The reader of the server's responses and streams, which passes their messages on to the proxy.
pub(super) struct Receiver {
    transport: &'static Transport,
    pub proxy: Rc<Outbox>,
    large_readers: Semaphore,
}

impl Receiver {
    pub fn new(transport: &'static Transport, proxy: Rc<Outbox>) -> Receiver {
        Receiver {
            transport,
            proxy,
            large_readers: Semaphore::new(MAX_LARGE_READERS),
        }
    }

    /// Tells the proxy that the server may be gone.
    pub fn report_lost(&self) {
        self.proxy
            .send(jsonrpc::notification(CONNECTION_LOST, &"{}"));
    }

    /// Waits until more may be read of a message that has `held` bytes so far. This is what bounds
    /// memory.
    async fn make_room<'a>(&'a self, held: usize, permit: &mut Option<SemaphorePermit<'a>>) {
        if held <= SMALL_BYTES {
            *permit = None;
        } else if permit.is_none() {
            *permit = self.large_readers.acquire().await.ok();
        }
        self.proxy.room().await;
    }

    fn too_long(&self) -> String {
        let limit = self.transport.settings.message_bytes;
        format!("the server sent a message of over {limit} bytes")
    }

    /// The line of the response to `outgoing`. Other messages are passed on as they come.
    pub async fn answer(
        &self,
        outgoing: &Outgoing,
        mut response: Response,
    ) -> Result<Vec<u8>, String> {
        if is_stream(&response) {
            return self.answer_from_stream(outgoing, response).await;
        }
        let settings = &self.transport.settings;
        let announced = response.content_length().unwrap_or(0) as usize;
        let mut body = Vec::new();
        let mut permit = None;
        loop {
            self.make_room(body.len().max(announced), &mut permit).await;
            match next_chunk(&mut response, settings.stall_time).await {
                Ok(Some(chunk)) if body.len() + chunk.len() <= settings.message_bytes => {
                    body.extend(chunk)
                }
                Ok(Some(_)) => return Err(self.too_long()),
                Ok(None) => break,
                Err(Break::Dropped(why) | Break::Fatal(why)) => return Err(why),
            }
        }
        let line = as_line(body);
        let id = outgoing.id.clone().unwrap_or_else(Id::null);
        let is_denied = matches!(response.status().as_u16(), 401 | 403);
        match jsonrpc::parse(&line) {
            Ok(Message::Response { id: answered, .. }) if answered == id => Ok(line),
            // A server that refuses a request outright may not know its id.
            Ok(Message::Response { outcome, .. }) if outcome.is_err() && !is_denied => {
                Ok(jsonrpc::response(&id, outcome))
            }
            _ if response.status().is_success() => {
                Err("the server's reply is not a JSON-RPC response to the request".into())
            }
            _ => Err(refusal(&response)),
        }
    }

    async fn answer_from_stream(
        &self,
        outgoing: &Outgoing,
        response: Response,
    ) -> Result<Vec<u8>, String> {
        let mut events = Events::new(self.transport.settings.message_bytes);
        let mut pauses = BACKOFF.iter();
        let mut stream = Ok(response);
        loop {
            let resumed_from = events.last_id.clone();
            let outcome = self.read_events(stream, &mut events, Some(outgoing)).await;
            let why = match outcome {
                Ok(line) => return Ok(line),
                Err(Break::Fatal(why)) => return Err(why),
                Err(Break::Dropped(why)) => why,
            };
            if events.last_id != resumed_from {
                pauses = BACKOFF.iter();
            }
            // Resuming asks for the rest of the stream. It does not repeat the call.
            let is_resumable = events.last_id.is_some()
                && outgoing.version.is_none()
                && !outgoing.cancellation.is_cancelled();
            let Some(pause) = pauses.next().filter(|_| is_resumable) else {
                return Err(format!(
                    "{why} before the answer; the call may have run, so it was not repeated"
                ));
            };
            stream = self.reconnect(&mut events, *pause).await;
        }
    }

    pub async fn reconnect(&self, events: &mut Events, pause: Duration) -> Result<Response, Break> {
        let bounded = |asked: Duration| asked.clamp(Duration::from_millis(50), MAX_RETRY_TIME);
        tokio::time::sleep(events.retry.map_or(pause, bounded)).await;
        events.reconnect();
        self.open_stream(events).await
    }

    pub async fn open_stream(&self, events: &Events) -> Result<Response, Break> {
        match self.transport.get(events.last_id.as_deref()).await {
            Some(response) if is_stream(&response) => Ok(response),
            Some(response) if !is_temporary(&response) => Err(Break::Fatal(format!(
                "the stream could not be resumed (HTTP {})",
                response.status()
            ))),
            _ => Err(Break::Dropped("the stream could not be resumed".into())),
        }
    }

    /// Passes on each event, until the response to `request`, which it returns.
    pub async fn read_events(
        &self,
        stream: Result<Response, Break>,
        events: &mut Events,
        request: Option<&Outgoing>,
    ) -> Result<Vec<u8>, Break> {
        let mut response = stream?;
        let expects_answer = request.is_some_and(|call| call.method != "subscriptions/listen");
        let timeout = match expects_answer {
            true => self.transport.settings.stall_time,
            false => Duration::MAX,
        };
        let mut permit = None;
        loop {
            self.make_room(events.held(), &mut permit).await;
            let Some(chunk) = next_chunk(&mut response, timeout).await? else {
                break;
            };
            let mut answer = None;
            let Ok(complete) = events.feed(&chunk) else {
                return Err(Break::Fatal(self.too_long()));
            };
            for line in complete.into_iter().map(as_line) {
                match (jsonrpc::parse(&line), request) {
                    (Ok(Message::Response { id, .. }), Some(request))
                        if request.id.as_ref() == Some(&id) =>
                    {
                        answer.get_or_insert(line);
                        continue;
                    }
                    (Ok(Message::Request { params, .. }), Some(request)) => {
                        let keep = param(params, &["keepLocked"]).map(RawValue::get);
                        request
                            .took_lock
                            .update(|took| took || keep == Some("true"));
                    }
                    _ => {}
                }
                self.proxy.room().await;
                self.proxy.send(line);
            }
            if let Some(line) = answer {
                return Ok(line);
            }
        }
        Err(Break::Dropped("the server closed the stream".into()))
    }
}
