//! What the proxy and the services share of HTTP/1: serving a tree, and one exchange with a host.

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::link::{Caller, Failure};

const MAX_HEADER_BYTES: usize = 64 << 10;
/// They are about one hop. hyper sees to `Transfer-Encoding`.
const HOP_HEADERS: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "upgrade",
];

pub type Reply = Response<Either<Incoming, Full<Bytes>>>;

impl From<hyper::Error> for Failure {
    fn from(error: hyper::Error) -> Failure {
        Failure::Failed(error.to_string())
    }
}

/// Answers each request until the connection ends or becomes a tunnel. Returns what was read
/// beyond the last one.
pub async fn serve(
    client: &mut TcpStream,
    answer: impl AsyncFn(Request<Incoming>) -> Reply,
) -> Result<Vec<u8>, Failure> {
    let answer = &answer;
    let service = service_fn(|request| {
        Box::pin(async move { Ok::<_, std::convert::Infallible>(answer(request).await) })
    });
    let connection = hyper::server::conn::http1::Builder::new()
        .max_buf_size(MAX_HEADER_BYTES)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(client), service);
    Ok(connection.without_shutdown().await?.read_buf.into())
}

/// Sends `request` as it is, on a connection of its own, and streams both bodies.
pub async fn exchange(
    caller: &Caller,
    upstream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    request: Request<Incoming>,
) -> Result<Response<Incoming>, Failure> {
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .max_buf_size(MAX_HEADER_BYTES)
        .preserve_header_case(true)
        .handshake(TokioIo::new(upstream))
        .await?;
    let caller = caller.clone();
    tokio::task::spawn_local(async move { caller.until_closed(connection).await });
    Ok(sender.send_request(request).await?)
}

/// For a request that we add a secret to. The answer to a TRACE would hold it.
pub fn check_method(method: &Method) -> Result<(), Failure> {
    let method = method.as_str().to_ascii_uppercase();
    if ["TRACE", "TRACK", "CONNECT"].contains(&method.as_str()) {
        return Err(Failure::Refused(format!("{method} is not passed on")));
    }
    Ok(())
}

pub fn remove_hop_headers(headers: &mut HeaderMap) {
    let listed = Vec::from_iter(headers.get_all(CONNECTION).iter().cloned());
    for list in listed.iter().filter_map(|list| list.to_str().ok()) {
        for name in list.split(',') {
            headers.remove(name.trim());
        }
    }
    for name in HOP_HEADERS {
        headers.remove(name);
    }
}

/// The host's response, or why there is none.
pub fn reply(outcome: Result<Response<Incoming>, Failure>) -> Reply {
    match outcome {
        Ok(mut response) => {
            remove_hop_headers(response.headers_mut());
            *response.version_mut() = Version::HTTP_11;
            response.map(Either::Left)
        }
        Err(Failure::Refused(why)) => own_reply(StatusCode::FORBIDDEN, &why),
        Err(Failure::Failed(why)) => own_reply(StatusCode::BAD_GATEWAY, &why),
    }
}

/// The reason is in the status line too, which is all that most clients show of a failed CONNECT.
pub fn own_reply(status: StatusCode, why: &str) -> Reply {
    let text = format!("grantfs: {why}");
    let mut reply = Response::new(Either::Right(Full::from(format!("{text}\n"))));
    *reply.status_mut() = status;
    let plain = HeaderValue::from_static("text/plain; charset=utf-8");
    reply.headers_mut().insert(CONTENT_TYPE, plain);
    if let Ok(phrase) = hyper::ext::ReasonPhrase::try_from(text) {
        reply.extensions_mut().insert(phrase);
    }
    reply
}
