//! The route of programs that obey proxy variables: CONNECT, and plain HTTP.
//!
//! Each request is judged by itself, and gets its own connection to the host that its URL names.

use std::cell::Cell;

use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HOST, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri};
use tokio::net::TcpStream;

use super::link::{Caller, Failure};
use super::settings::Settings;
use super::tunnel::Tunnel;
use super::upstream::Upstream;
use super::{dial, http};
use crate::policy::hosts::{Endpoint, HostName};

const HTTP_PORT: u16 = 80;

pub async fn serve(
    settings: &Settings,
    caller: &Caller,
    client: &mut TcpStream,
) -> Result<(), Failure> {
    let opened = Cell::new(None);
    let answer = async |request: Request<Incoming>| {
        let endpoint = match endpoint_of(request.method(), request.uri()) {
            Ok(endpoint) => endpoint,
            Err(why) => return http::own_reply(StatusCode::BAD_REQUEST, &why),
        };
        if request.method() != Method::CONNECT {
            return http::reply(forward(settings, caller, &endpoint, request).await);
        }
        match Tunnel::open(settings, caller, endpoint).await {
            Ok(tunnel) => opened.set(Some(tunnel)),
            Err(failure) => return http::reply(Err(failure)),
        }
        Response::new(Either::Right(Full::default()))
    };
    let early = http::serve(client, answer).await?;
    match opened.take() {
        Some(tunnel) => tunnel.carry(client, early).await,
        None => Ok(()),
    }
}

fn endpoint_of(method: &Method, uri: &Uri) -> Result<Endpoint, String> {
    let default_port = match (method == Method::CONNECT, uri.scheme_str()) {
        (true, None) => None,
        (false, Some("http")) => Some(HTTP_PORT),
        _ => return Err("this proxy takes CONNECT HOST:PORT, or a whole http:// URL".into()),
    };
    let (host, authority) = (uri.host().unwrap_or_default(), host_and_port(uri));
    // `Uri::port` would take a port that is out of range for a missing one.
    let port = match authority.strip_prefix(host) {
        Some("" | ":") => default_port,
        _ => uri.port_u16().filter(|port| *port != 0),
    };
    Ok(Endpoint {
        host: HostName::parse(host)?,
        port: port.ok_or("give a port from 1 to 65535 after the host")?,
    })
}

/// Without a user's name and password.
fn host_and_port(uri: &Uri) -> &str {
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    authority.rsplit('@').next().unwrap_or_default()
}

async fn forward(
    settings: &Settings,
    caller: &Caller,
    endpoint: &Endpoint,
    mut request: Request<Incoming>,
) -> Result<Response<Incoming>, Failure> {
    let pass = caller.ask(endpoint, false).await?;
    let dialled = dial::connect_plain(settings, endpoint, &pass.permit).await;
    let (stream, for_proxy) = pass.note(dialled)?;
    if for_proxy.is_some() {
        pass.note(http::check_method(request.method()))?;
    }
    address(&mut request, endpoint, for_proxy)
        .map_err(|error| Failure::Failed(error.to_string()))?;
    http::exchange(caller, Upstream::new(stream, pass), request).await
}

/// Writes the host as it was judged, so that no server or proxy can read another out of the request.
fn address(
    request: &mut Request<Incoming>,
    endpoint: &Endpoint,
    for_proxy: Option<hyper::HeaderMap>,
) -> Result<(), hyper::http::Error> {
    let authority = match endpoint.port {
        HTTP_PORT => endpoint.host.to_string(),
        _ => endpoint.to_string(),
    };
    let mut target = match for_proxy {
        Some(_) => format!("http://{authority}{}", request.uri().path()),
        None => request.uri().path().to_owned(),
    };
    if let Some(query) = request.uri().query() {
        target = format!("{target}?{query}");
    }
    *request.uri_mut() = target.parse()?;
    let headers = request.headers_mut();
    http::remove_hop_headers(headers);
    headers.insert(HOST, HeaderValue::try_from(authority)?);
    if let Some(for_proxy) = for_proxy {
        // A proxy that overlooks a body must not take it for a request to another host.
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        headers.extend(for_proxy);
    }
    Ok(())
}
