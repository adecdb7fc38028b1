//! Streamable HTTP, in both eras: from a request to the user's session, and back.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap};
use hyper::{Method, StatusCode};
use serde_json::value::RawValue;
use tokio::sync::OwnedSemaphorePermit;

use super::account::{Account, Accounts};
use super::backend::{Caller, Event, PendingReply};
use super::checks;
use super::request::{Greeting, SplitRequest, give_way};
use super::response::{self, Refusal, Response};
use crate::config::limits::REPLY_BYTES;
use crate::gateway::BODY_BYTES;
use crate::mcp::era::{BATCHING, Era};
use crate::mcp::jsonrpc::{self, Message, RpcError};
use crate::util::http::headers::SESSION_ID;

/// A request whose sender is known.
pub struct Exchange<'a> {
    pub accounts: &'a Accounts,
    pub account: Rc<Account>,
    pub token: &'a str,
    pub headers: &'a HeaderMap,
    pub client_time: Duration,
}

impl Exchange<'_> {
    pub async fn respond(&self, method: &Method, body: Incoming) -> Result<Response, Refusal> {
        if method == Method::POST {
            return self.post(body).await;
        }
        if method != Method::DELETE || !self.headers.contains_key(SESSION_ID) {
            let why = "POST each message; there is no other stream";
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, why));
        }
        self.account.close_session(self.session_id()?)?;
        self.cancel(|_| true)?;
        Ok(response::empty(StatusCode::NO_CONTENT))
    }

    fn session_id(&self) -> Result<&str, Refusal> {
        let why = "send initialize first, and then its Mcp-Session-Id header with every request";
        checks::text(self.headers, SESSION_ID)
            .ok_or_else(|| Refusal::new(StatusCode::BAD_REQUEST, why))
    }

    fn cancel(&self, chosen: impl Fn(&Caller) -> bool) -> Result<(), Refusal> {
        let session_id = Some(self.session_id()?);
        if let Some(backend) = &*self.account.backend.borrow() {
            backend
                .cancel(|_, caller| caller.session_id.as_deref() == session_id && chosen(caller));
        }
        Ok(())
    }

    async fn read(&self, mut body: Incoming) -> Result<(Vec<u8>, OwnedSemaphorePermit), Refusal> {
        let too_large = || {
            let why = format!(
                "the body is over {BODY_BYTES} bytes; write a large file in parts, with append"
            );
            Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why))
        };
        if body.size_hint().lower() > BODY_BYTES as u64 {
            return too_large();
        }
        let mut bytes = Vec::new();
        let mut reserved = self.account.reserve(0)?;
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error))?;
            let data = frame.into_data().unwrap_or_default();
            if bytes.len() + data.len() > BODY_BYTES {
                return too_large();
            }
            reserved.merge(self.account.reserve(data.len())?);
            bytes.extend_from_slice(&data);
        }
        Ok((bytes, reserved))
    }

    async fn post(&self, body: Incoming) -> Result<Response, Refusal> {
        if !checks::has_type(self.headers, header::CONTENT_TYPE, "application/json") {
            let why = "send Content-Type: application/json";
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
        }
        let Ok(read) = tokio::time::timeout(self.client_time, self.read(body)).await else {
            let why = "the body took too long to arrive";
            return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, why));
        };
        let (body, _reserved) = read?;
        if body.trim_ascii().is_empty() {
            let why = "the body is empty; POST one JSON-RPC message";
            return Err(Refusal::new(StatusCode::BAD_REQUEST, why));
        }
        if let Some(batch) = jsonrpc::parse_batch(&body) {
            give_way(&body).await;
            return self.batch(batch).await;
        }
        let takes_events = checks::has_type(self.headers, header::ACCEPT, "text/event-stream");
        match self.submit(&body, takes_events).await? {
            Some((call, kind)) => self.answer(call, kind).await,
            None => Ok(response::empty(StatusCode::ACCEPTED)),
        }
    }

    /// `None` for a message that gets no reply.
    async fn submit(
        &self,
        text: &[u8],
        takes_events: bool,
    ) -> Result<Option<(PendingReply, RequestKind)>, Refusal> {
        let message =
            jsonrpc::parse(text).map_err(|(id, failure)| Refusal::bad_request(&id, failure))?;
        give_way(text).await;
        let Message::Request { id, method, params } = message else {
            return self.take_notice(&message).map(|()| None);
        };
        let invalid = |failure| Refusal::bad_request(&id, failure);
        let mut request = SplitRequest::new(&method, params).map_err(invalid)?;
        give_way(text).await;
        let era = checks::era_of(self.headers, &method, request.head()).map_err(invalid)?;
        let about_it = |refusal: Refusal| refusal.about(&id);
        let (kind, session_id) = match era {
            Era::Modern => (RequestKind::Modern, None),
            Era::Handshake if method == "initialize" => {
                (RequestKind::Opening(request.greeting()), None)
            }
            Era::Handshake => {
                let session_id = self.session_id().map_err(about_it)?;
                let greeting = self.account.use_session(session_id).map_err(about_it)?;
                request.add_greeting(&greeting).map_err(invalid)?;
                (RequestKind::InSession, Some(session_id.to_owned()))
            }
        };
        let backend = self.accounts.connect(self.token, &self.account);
        let backend = backend.map_err(about_it)?;
        let caller = Caller {
            id,
            session_id,
            takes_events,
        };
        Ok(Some((backend.call(&request, caller).await?, kind)))
    }

    /// A session asks its clients nothing, so only a cancellation means anything.
    fn take_notice(&self, message: &Message) -> Result<(), Refusal> {
        if checks::declares_modern_version(self.headers) {
            return Ok(());
        }
        self.account.use_session(self.session_id()?)?;
        match message {
            Message::Notification { method, params } if method == "notifications/cancelled" => {
                let cancelled = jsonrpc::cancelled_id(*params);
                self.cancel(|caller| Some(&caller.id) == cancelled.as_ref())
            }
            _ => Ok(()),
        }
    }

    /// Plain JSON, unless a notification comes before the reply.
    async fn answer(&self, mut call: PendingReply, kind: RequestKind) -> Result<Response, Refusal> {
        let (line, code) = match call.next().await? {
            Event::Notification(first) => {
                return Ok(response::events(stream::iter([first]).chain(rest_of(call))));
            }
            Event::Reply(line, code) => (line, code),
        };
        let status = match (&kind, code) {
            (RequestKind::Modern, Some(-32601)) => StatusCode::NOT_FOUND,
            _ => StatusCode::OK,
        };
        let mut response = response::json(status, line);
        if let (RequestKind::Opening(greeting), None) = (kind, code)
            && let Ok(id) = self.account.open_session(greeting).try_into()
        {
            response.headers_mut().insert(SESSION_ID, id);
        }
        Ok(response)
    }

    /// One message after the other, so that a batch holds no more than a single request does.
    async fn batch(&self, batch: Vec<&RawValue>) -> Result<Response, Refusal> {
        if self.account.use_session(self.session_id()?)?.version != BATCHING {
            let why =
                format!("only protocol version {BATCHING} has batches; send one message a request");
            return Err(Refusal::new(StatusCode::BAD_REQUEST, why));
        }
        let _turn = self.account.batching.lock().await;
        let mut replies = Vec::new();
        for message in batch {
            let line = match self.submit(message.get().as_bytes(), false).await {
                Ok(None) => continue,
                Ok(Some((call, _))) => {
                    let id = call.callers_id.clone();
                    let line = std::pin::pin!(rest_of(call)).next().await;
                    let fitting = line.filter(|line| replies.len() + line.len() <= REPLY_BYTES);
                    fitting.unwrap_or_else(|| RpcError::too_large_for_batch().line(&id).into())
                }
                Err(refusal) => refusal.line(),
            };
            replies.push(if replies.is_empty() { b'[' } else { b',' });
            replies.extend_from_slice(line.trim_ascii_end());
        }
        if replies.is_empty() {
            return Ok(response::empty(StatusCode::ACCEPTED));
        }
        replies.push(b']');
        let body = self.account.replies.count(replies).await;
        Ok(response::json(StatusCode::OK, body))
    }
}

/// The place of a request in its era's protocol, which shapes the HTTP response.
enum RequestKind {
    Modern,
    /// `initialize`.
    Opening(Greeting),
    InSession,
}

/// The lines up to the reply, or up to the error that says why none will come.
fn rest_of(call: PendingReply) -> impl stream::Stream<Item = Bytes> {
    stream::unfold(Some(call), async |call| {
        let mut call = call?;
        Some(match call.next().await {
            Ok(Event::Notification(line)) => (line, Some(call)),
            Ok(Event::Reply(line, _)) => (line, None),
            Err(refusal) => (refusal.line(), None),
        })
    })
}
