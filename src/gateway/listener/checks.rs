//! What a request's headers must say.

use std::net::IpAddr;

use hyper::StatusCode;
use hyper::header::{self, AsHeaderName, HeaderMap};
use hyper::http::uri::Authority;
use serde_json::value::RawValue;

use super::response::Refusal;
use crate::mcp::era::{self, Era, HANDSHAKE_VERSIONS, Meta};
use crate::mcp::jsonrpc::{RpcError, param, text_param};
use crate::util::http::headers::{self, METHOD, NAME, VERSION};

const HEADER_MISMATCH: i32 = -32020;
const MAX_TOKEN_BYTES: usize = 512;

/// `None` also for a header that comes twice, which a proxy in front of us may have read
/// differently.
pub fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    let mut values = headers.get_all(name).iter();
    let only = values.next().filter(|_| values.next().is_none())?;
    only.to_str().ok()
}

fn is_ours(host: &str, names: &[String]) -> bool {
    let authority = host.parse::<Authority>().ok();
    let Some(authority) = authority.filter(|_| !host.contains('@')) else {
        return false;
    };
    let name = authority.host();
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || name.eq_ignore_ascii_case("localhost")
        || names.iter().any(|ours| ours.eq_ignore_ascii_case(name))
}

/// Keeps out web pages, which can reach us by pointing a name of their own at our address.
pub fn host_and_origin(headers: &HeaderMap, names: &[String]) -> Result<(), Refusal> {
    let host = text(headers, header::HOST).unwrap_or_default();
    if !is_ours(host, names) {
        let why =
            "the Host header is not a name of this gateway; its operator can add one with --host";
        return Err(Refusal::new(StatusCode::FORBIDDEN, why));
    }
    let origin = text(headers, header::ORIGIN).and_then(|origin| origin.split_once("://"));
    if headers.contains_key(header::ORIGIN)
        && !origin.is_some_and(|(_, origin)| origin.eq_ignore_ascii_case(host))
    {
        let why = "the Origin header names another site; web pages cannot use this gateway";
        return Err(Refusal::new(StatusCode::FORBIDDEN, why));
    }
    Ok(())
}

pub fn token(headers: &HeaderMap) -> Result<&str, Refusal> {
    let value = text(headers, header::AUTHORIZATION).unwrap_or_default();
    let (scheme, token) = value.split_once(' ').unwrap_or_default();
    if !scheme.eq_ignore_ascii_case("bearer") || token.len() > MAX_TOKEN_BYTES {
        let why = "send your token as: Authorization: Bearer TOKEN";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, why));
    }
    Ok(token.trim())
}

/// Whether the header lists `kind`, with or without parameters.
pub fn has_type(headers: &HeaderMap, name: impl AsHeaderName, kind: &str) -> bool {
    let values = headers.get_all(name).iter();
    values
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split([',', ';']))
        .any(|listed| listed.trim().eq_ignore_ascii_case(kind))
}

pub fn declares_modern_version(headers: &HeaderMap) -> bool {
    text(headers, VERSION).is_some_and(|version| !HANDSHAKE_VERSIONS.contains(&version))
}

/// A request's era. In the 2026 one, its headers must repeat what its body says.
pub fn era_of(
    headers: &HeaderMap,
    method: &str,
    params: Option<&RawValue>,
) -> Result<Era, RpcError> {
    let Some(version) = era::modern_version(params) else {
        return match text(headers, VERSION).filter(|_| declares_modern_version(headers)) {
            Some(era::MODERN) => Err(RpcError::new(
                -32602,
                format!("_meta must hold {}", era::VERSION_KEY),
            )),
            Some(other) if method != "initialize" => Err(era::unsupported(other)),
            _ => Ok(Era::Handshake),
        };
    };
    repeats(VERSION, text(headers, VERSION), &version)?;
    let meta = param(params, &["_meta"]).map_or("{}", RawValue::get);
    let meta: Meta = serde_json::from_str(meta)
        .map_err(|error| RpcError::new(-32602, format!("invalid _meta: {error}")))?;
    meta.era()?;
    repeats(METHOD, text(headers, METHOD), method)?;
    if let Some(name) = headers::name_key(method).and_then(|key| text_param(params, &[key])) {
        let sent = text(headers, NAME).and_then(headers::decode);
        repeats(NAME, sent.as_deref(), &name)?;
    }
    Ok(Era::Modern)
}

fn repeats(header: &str, sent: Option<&str>, wanted: &str) -> Result<(), RpcError> {
    if sent == Some(wanted) {
        return Ok(());
    }
    let why = format!("the {header} header must say {wanted:?}, as the body does");
    Err(RpcError::new(HEADER_MISMATCH, why))
}
