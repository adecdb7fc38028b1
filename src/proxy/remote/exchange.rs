//! Sends one message. A call that may have run is never sent again.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use reqwest::{Response, StatusCode};
use serde_json::value::RawValue;

use super::Link;
use crate::http::headers::VERSION;
use crate::io::Flag;
use crate::mcp::era;
use crate::mcp::jsonrpc::{self, Id, Message, RpcError, member, with_member};
use crate::util::escape::{Escaped, clipped};

pub(super) const BACKOFF: [Duration; 3] = [
    Duration::from_millis(200),
    Duration::from_millis(600),
    Duration::from_millis(1800),
];
/// A notification or a response is only acknowledged, which takes no time.
const DELIVERY_TIME: Duration = Duration::from_secs(30);
const HEADER_MISMATCH: &str = "-32020";
const MAX_TOOL_PAGES: usize = 20;

#[derive(Clone)]
pub(super) struct Outgoing {
    pub body: Vec<u8>,
    pub id: Option<Id>,
    /// Empty for a response.
    pub method: String,
    /// From `_meta`, in the 2026 era.
    pub version: Option<String>,
    pub course: Rc<Course>,
}

/// What has happened to a request since it was taken.
#[derive(Default)]
pub(super) struct Course {
    pub cancelled: Flag,
    /// The server has asked to keep a lock, on this request's stream.
    pub took_lock: Cell<bool>,
}

impl Outgoing {
    pub fn new(line: &[u8], message: &Message) -> Outgoing {
        let (id, method, params) = match message {
            Message::Request { id, method, params } => (Some(id.clone()), &**method, *params),
            Message::Notification { method, params } => (None, &**method, *params),
            Message::Response { id, .. } => (Some(id.clone()), "", None),
        };
        Outgoing {
            id,
            version: era::modern_version(params),
            ..Outgoing::notice(method, line.into())
        }
    }

    /// A notification or a response of the link's own.
    pub fn notice(method: &str, body: Vec<u8>) -> Outgoing {
        Outgoing {
            body,
            id: None,
            method: method.into(),
            version: None,
            course: Rc::default(),
        }
    }

    fn params(&self) -> Option<&RawValue> {
        member(serde_json::from_slice(&self.body).ok()?, &["params"])
    }

    /// Running it twice does no harm.
    fn is_repeatable(&self) -> bool {
        self.method.ends_with("/list")
            || matches!(&*self.method, "initialize" | "ping" | "server/discover")
    }
}

/// The innermost cause, which says most and holds no URL.
pub(super) fn cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    causes
        .last()
        .map_or("the request failed".into(), ToString::to_string)
}

pub(super) fn stalled(timeout: Duration) -> String {
    format!("the server said nothing for {timeout:?}; the call may still be running there")
}

impl Link {
    async fn post_once(&self, outgoing: &Outgoing) -> reqwest::Result<Response> {
        let mut request = self
            .client
            .post(self.settings.url.clone())
            .body(outgoing.body.clone());
        request = request
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json, text/event-stream");
        request = match &outgoing.version {
            Some(version) => {
                let mirrored = self
                    .mirror
                    .borrow()
                    .headers(&outgoing.method, outgoing.params());
                request.header(VERSION, version).headers(mirrored)
            }
            None if outgoing.method == "initialize" => request,
            None => request.headers(self.session.headers()),
        };
        request.send().await
    }

    pub(super) async fn post(&self, outgoing: &Outgoing) -> Result<Response, String> {
        let mut pauses = BACKOFF.into_iter();
        loop {
            if outgoing.course.cancelled.is_raised() {
                return Err("the request was cancelled".into());
            }
            let timeout = self.settings.stall_time;
            let outcome = tokio::time::timeout(timeout, self.post_once(outgoing)).await;
            let outcome = outcome.map_err(|_| stalled(timeout))?;
            let may_repeat = match &outcome {
                Err(error) => error.is_connect() || outgoing.is_repeatable(),
                Ok(response) => match response.status().as_u16() {
                    429 => true,
                    502..=504 => outgoing.is_repeatable(),
                    _ => false,
                },
            };
            match (pauses.next().filter(|_| may_repeat), outcome) {
                (Some(pause), _) => tokio::time::sleep(pause).await,
                (None, Ok(response)) => return Ok(response),
                (None, Err(error)) if error.is_connect() => {
                    return Err(format!("cannot connect: {}", cause(&error)));
                }
                (None, Err(error)) => {
                    return Err(format!(
                        "the connection failed ({}); the call may have run, so it was not repeated",
                        cause(&error)
                    ));
                }
            }
        }
    }

    /// Returns the response's line.
    pub(super) async fn request(&'static self, outgoing: &Outgoing) -> Result<Vec<u8>, String> {
        let generation = self.session.generation();
        let mut response = self.post(outgoing).await?;
        // The server has forgotten the session, so it did not run the request.
        if response.status() == StatusCode::NOT_FOUND
            && outgoing.version.is_none()
            && self.session.has_id()
        {
            self.reopen_session(generation).await?;
            response = self.post(outgoing).await?;
        }
        // The same error in a success may come from a tool that has run.
        let was_refused = response.status() == StatusCode::BAD_REQUEST;
        let mut line = self.answer(outgoing, response).await?;
        if was_refused
            && outgoing.version.is_some()
            && outgoing.method == "tools/call"
            && lacks_headers(&line)
        {
            self.list_tools(outgoing).await;
            line = self.answer(outgoing, self.post(outgoing).await?).await?;
        }
        if outgoing.version.is_some() && outgoing.method == "tools/list" {
            line = self.learn_tools(&line).unwrap_or(line);
        }
        Ok(line)
    }

    fn learn_tools(&self, line: &[u8]) -> Option<Vec<u8>> {
        let message: &RawValue = serde_json::from_slice(line).ok()?;
        let valid = self
            .mirror
            .borrow_mut()
            .learn(member(message, &["result"])?)?;
        Some(
            format!(
                "{}\n",
                with_member(Some(message), &["result"], valid.get())?
            )
            .into_bytes(),
        )
    }

    /// The host called a tool that it had not listed through this link.
    async fn list_tools(&self, call: &Outgoing) -> Option<()> {
        let (meta, mut cursor) = (member(call.params()?, &["_meta"])?, String::new());
        for _ in 0..MAX_TOOL_PAGES {
            let id = Id::own();
            let body =
                jsonrpc::request(&id, "tools/list", &format!("{{{cursor}\"_meta\":{meta}}}"));
            let listing = Outgoing {
                id: Some(id),
                version: call.version.clone(),
                ..Outgoing::notice("tools/list", body)
            };
            let line = self
                .answer(&listing, self.post(&listing).await.ok()?)
                .await
                .ok()?;
            self.learn_tools(&line);
            let next = member(
                serde_json::from_slice(&line).ok()?,
                &["result", "nextCursor"],
            )?;
            if next.get() == "null" {
                break;
            }
            cursor = format!("\"cursor\":{next},");
        }
        None
    }

    /// Sends a notification or a response.
    pub(super) async fn deliver(&self, outgoing: &Outgoing) {
        let post = async |outgoing| {
            let outcome = tokio::time::timeout(DELIVERY_TIME, self.post(outgoing)).await;
            outcome
                .unwrap_or_else(|_| Err("the server did not acknowledge it".into()))
                .map(|response| response.status())
        };
        let problem = match (post(outgoing).await, &outgoing.id) {
            (Ok(status), _) if status.is_success() => return,
            // Otherwise the server would wait for ever.
            (Ok(StatusCode::PAYLOAD_TOO_LARGE), Some(id)) => {
                let failure = RpcError::new(
                    -32603,
                    "the reply is over this server's limit for an HTTP body; read in smaller chunks",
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
            self.report_lost();
        }
    }
}

fn lacks_headers(line: &[u8]) -> bool {
    let Ok(Message::Response {
        outcome: Err(error),
        ..
    }) = jsonrpc::parse(line)
    else {
        return false;
    };
    member(error, &["code"]).is_some_and(|code| code.get() == HEADER_MISMATCH)
}

/// Why a response that is not a success, and holds no JSON-RPC error, is of no use.
pub(super) fn refusal(response: &Response) -> String {
    let (status, location) = (
        response.status(),
        response
            .headers()
            .get(LOCATION)
            .and_then(|value| value.to_str().ok()),
    );
    match (status.as_u16(), location) {
        (401 | 403, _) => {
            format!(
                "HTTP {status}; pass credentials with --header 'Authorization: Bearer {{env:TOKEN}}'"
            )
        }
        (300..=399, Some(location)) => format!(
            "HTTP {status}, to {}; redirects are not followed, so give --url that address if you trust it",
            clipped(location, 300)
        ),
        (404 | 405, _) => format!(
            "HTTP {status}; check that the URL is a Streamable HTTP endpoint, which often ends in /mcp"
        ),
        (413, _) => {
            format!(
                "HTTP {status}; the server must take larger bodies, or ask for files in smaller chunks"
            )
        }
        _ => format!("HTTP {status}"),
    }
}
