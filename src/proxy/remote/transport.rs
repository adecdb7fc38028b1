//! The HTTP requests, and their retries. A call that may have run is never sent again.

use std::cell::RefCell;
use std::time::Duration;

use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION, RETRY_AFTER};
use reqwest::{Method, RequestBuilder, Response};
use tokio::time::sleep;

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

fn not_sent(error: reqwest::Error) -> String {
    let cause = cause(&error);
    if error.is_connect() {
        return format!("cannot connect: {cause}");
    }
    format!("the connection failed ({cause}); the call may have run, so it was not repeated")
}

/// The pause that a refusal asks for, in seconds or as a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let header = response.headers().get(RETRY_AFTER)?.to_str().ok();
    let text = header.filter(|_| !response.status().is_success())?;
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = DateTimeParser::new().parse_timestamp(text).ok()?;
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

    fn request(&self, method: Method, headers: HeaderMap) -> RequestBuilder {
        let url = self.settings.url.clone();
        self.client.request(method, url).headers(headers)
    }

    fn in_session(&self, method: Method) -> RequestBuilder {
        self.request(method, self.session_headers.borrow().clone())
    }

    fn post_request(&self, outgoing: &Outgoing) -> RequestBuilder {
        let request = match &outgoing.version {
            Some(version) => {
                let mirror = self.mirror.borrow();
                let headers = mirror.headers(&outgoing.method, outgoing.params());
                self.request(Method::POST, headers).header(VERSION, version)
            }
            None if outgoing.method == "initialize" => self.request(Method::POST, HeaderMap::new()),
            None => self.in_session(Method::POST),
        };
        request
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json, text/event-stream")
            .body(outgoing.body.clone())
    }

    pub async fn post(&self, outgoing: &Outgoing) -> Result<Response, String> {
        let mut pauses = BACKOFF.into_iter();
        loop {
            if outgoing.cancellation.is_cancelled() {
                return Err("the request was cancelled".into());
            }
            let timeout = self.settings.stall_time;
            let outcome = tokio::time::timeout(timeout, self.post_request(outgoing).send()).await;
            let outcome = outcome.map_err(|_| stalled(timeout))?;
            let may_repeat = match &outcome {
                Err(error) => error.is_connect() || outgoing.is_repeatable(),
                Ok(response) => match response.status().as_u16() {
                    429 => true,
                    502..=504 => outgoing.is_repeatable(),
                    _ => false,
                },
            };
            let asked = outcome.as_ref().ok().and_then(retry_after);
            let asked = asked.unwrap_or_default();
            match pauses.next() {
                Some(pause) if may_repeat && asked <= MAX_RETRY_TIME => {
                    sleep(pause.max(asked)).await
                }
                _ => return outcome.map_err(not_sent),
            }
        }
    }

    /// Asks for a stream of events, or for the rest of one.
    pub async fn get(&self, last_id: Option<&[u8]>) -> Option<Response> {
        let mut request = self.in_session(Method::GET);
        request = request.header(ACCEPT, "text/event-stream");
        if let Some(id) = last_id.and_then(|id| HeaderValue::from_bytes(id).ok()) {
            request = request.header("last-event-id", id);
        }
        let outcome = tokio::time::timeout(self.settings.stall_time, request.send()).await;
        let response = outcome.ok()?.ok()?;
        // Every caller tries again after a refusal that may pass.
        if let Some(asked) = retry_after(&response) {
            sleep(asked.min(MAX_RETRY_TIME)).await;
        }
        Some(response)
    }

    pub fn has_session(&self) -> bool {
        self.session_headers.borrow().contains_key(SESSION_ID)
    }

    pub async fn delete_session(&self) {
        if self.has_session() {
            let _ = self.in_session(Method::DELETE).send().await;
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
