//! The responses of the endpoint. A refusal is a JSON-RPC error too, which clients show.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, LocalBoxStream, Stream, StreamExt};
use http_body_util::{Either, Full, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::{self, HeaderValue, IntoHeaderName};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::mcp::jsonrpc::{Id, RpcError};

type Events = StreamBody<LocalBoxStream<'static, Result<Frame<Bytes>, Infallible>>>;
pub type Response = hyper::Response<Either<Full<Bytes>, Events>>;

/// A bound on the replies that one user's clients have not taken yet. Past it, that user's session
/// waits.
#[derive(Clone)]
pub struct ReplyBudget(pub Arc<Semaphore>);

struct Counted {
    reply: Vec<u8>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.reply
    }
}

impl ReplyBudget {
    /// The reply counts until the last of it has been sent.
    pub async fn count(&self, reply: Vec<u8>) -> Bytes {
        let permit = Arc::clone(&self.0).acquire_many_owned(reply.len() as u32);
        let _permit = permit.await.ok();
        Bytes::from_owner(Counted { reply, _permit })
    }
}

pub struct Refusal {
    pub status: StatusCode,
    pub id: Id,
    pub failure: RpcError,
}

impl Refusal {
    pub fn new(status: StatusCode, why: impl std::fmt::Display) -> Refusal {
        let code = match status.is_server_error() {
            true => -32603,
            false => -32600,
        };
        Refusal {
            status,
            id: Id::null(),
            failure: RpcError::new(code, why),
        }
    }

    pub fn bad_request(id: &Id, failure: RpcError) -> Refusal {
        Refusal {
            status: StatusCode::BAD_REQUEST,
            id: id.clone(),
            failure,
        }
    }

    pub fn about(mut self, id: &Id) -> Refusal {
        self.id = id.clone();
        self
    }

    pub fn line(&self) -> Bytes {
        self.failure.line(&self.id).into()
    }

    pub fn into_response(self) -> Response {
        let mut response = json(self.status, self.line());
        // Such a request's body may be unread, and its sender may have no right to the connection.
        if self.id == Id::null() && self.status != StatusCode::METHOD_NOT_ALLOWED {
            response = with(response, header::CONNECTION, "close");
        }
        match self.status {
            StatusCode::UNAUTHORIZED => with(response, header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::METHOD_NOT_ALLOWED => with(response, header::ALLOW, "POST, DELETE"),
            StatusCode::TOO_MANY_REQUESTS => with(response, header::RETRY_AFTER, "1"),
            _ => response,
        }
    }
}

fn with(mut response: Response, name: impl IntoHeaderName, value: &'static str) -> Response {
    let value = HeaderValue::from_static(value);
    response.headers_mut().insert(name, value);
    response
}

fn typed(response: Response, kind: &'static str) -> Response {
    let response = with(response, header::CONTENT_TYPE, kind);
    with(response, header::CACHE_CONTROL, "no-store")
}

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Either::Left(Full::default()));
    *response.status_mut() = status;
    response
}

pub fn json(status: StatusCode, body: Bytes) -> Response {
    let response = empty(status).map(|_| Either::Left(Full::new(body)));
    typed(response, "application/json")
}

/// Each of `lines` ends with its newline, and has no other line end.
pub fn events(lines: impl Stream<Item = Bytes> + 'static) -> Response {
    let parts = lines.flat_map(|line| stream::iter(["data: ".into(), line, "\n".into()]));
    let body = StreamBody::new(parts.map(|part| Ok(Frame::data(part))).boxed_local());
    let response = typed(Response::new(Either::Right(body)), "text/event-stream");
    with(response, "x-accel-buffering", "no")
}
