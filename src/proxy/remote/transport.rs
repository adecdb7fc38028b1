//! The HTTP requests, and their retries. A call that may have run is never sent again.

use std::cell::RefCell;
use std::time::Duration;

use reqwest::Response;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION, RETRY_AFTER};

use super::headers::Mirror;
use super::outgoing::Outgoing;
use super::settings::RemoteSettings;
use crate::util::escape::clipped;
use crate::util::http::headers::{SESSION_ID, VERSION};

pub(super) const MAX_RETRY_TIME: Duration = Duration::from_secs(30);
pub(super) const BACKOFF: [Duration; 3] = [
    Duration::from_millis(200),
    Duration::from_millis(600),
    Duration::from_millis(1800),
];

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

/// The pause that a refusal asks for, in seconds or as a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let header = response.headers().get(RETRY_AFTER);
    let text = header
        .filter(|_| !response.status().is_success())?
        .to_str()
        .ok()?;
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new()
        .parse_timestamp(text)
        .ok()?;
    date.duration_since(jiff::Timestamp::now()).try_into().ok()
}

/// The HTTP client, and what goes into the headers of its requests.
pub(super) struct Transport {
    pub settings: RemoteSettings,
    client: reqwest::Client,
    /// The session's id and the agreed version, in the handshake era.
    pub session_headers: RefCell<HeaderMap>,
    pub mirror: RefCell<Mirror>,
}

impl Transport {
    pub fn new(settings: RemoteSettings) -> Result<Transport, String> {
        let client = settings.client().map_err(|error| cause(&error))?;
        Ok(Transport {
            settings,
            client,
            session_headers: RefCell::default(),
            mirror: RefCell::default(),
        })
    }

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
            None => request.headers(self.session_headers.borrow().clone()),
        };
        request.send().await
    }

    pub async fn post(&self, outgoing: &Outgoing) -> Result<Response, String> {
        let mut pauses = BACKOFF.into_iter();
        loop {
            if outgoing.course.cancellation.is_cancelled() {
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
            let asked = outcome
                .as_ref()
                .ok()
                .and_then(retry_after)
                .unwrap_or_default();
            let pause = pauses
                .next()
                .filter(|_| may_repeat && asked <= MAX_RETRY_TIME);
            match (pause, outcome) {
                (Some(pause), _) => tokio::time::sleep(pause.max(asked)).await,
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

    /// Asks for a stream of events, or for the rest of one.
    pub async fn get(&self, last_id: Option<&[u8]>) -> Option<Response> {
        let mut request = self
            .client
            .get(self.settings.url.clone())
            .header(ACCEPT, "text/event-stream")
            .headers(self.session_headers.borrow().clone());
        if let Some(id) = last_id.and_then(|id| HeaderValue::from_bytes(id).ok()) {
            request = request.header("last-event-id", id);
        }
        let outcome = tokio::time::timeout(self.settings.stall_time, request.send()).await;
        let response = outcome.ok()?.ok()?;
        // Every caller tries again after a refusal that may pass.
        if let Some(asked) = retry_after(&response) {
            tokio::time::sleep(asked.min(MAX_RETRY_TIME)).await;
        }
        Some(response)
    }

    pub fn has_session(&self) -> bool {
        self.session_headers.borrow().contains_key(SESSION_ID)
    }

    pub async fn delete_session(&self) {
        if self.has_session() {
            let headers = self.session_headers.borrow().clone();
            let request = self.client.delete(self.settings.url.clone());
            let _ = request.headers(headers).send().await;
        }
    }
}

/// Why a response that is not a success, and holds no JSON-RPC error, is of no use.
pub(super) fn refusal(response: &Response) -> String {
    let status = response.status();
    let location = response.headers().get(LOCATION);
    let location = location.and_then(|value| value.to_str().ok());
    let advice = match (status.as_u16(), location) {
        (300..=399, Some(location)) => {
            let location = clipped(location, 300);
            return format!(
                "HTTP {status}, to {location}; redirects are not followed, so give --url that \
                 address if you trust it"
            );
        }
        (401 | 403, _) => "pass credentials with --header 'Authorization: Bearer {env:TOKEN}'",
        (404 | 405, _) => {
            "check that the URL is a Streamable HTTP endpoint, which often ends in /mcp"
        }
        (413, _) => "the server must take larger bodies, or ask for files in smaller chunks",
        _ => match retry_after(response) {
            Some(pause) => &format!("try again in {} s", pause.as_secs()),
            None => return format!("HTTP {status}"),
        },
    };
    format!("HTTP {status}; {advice}")
}
