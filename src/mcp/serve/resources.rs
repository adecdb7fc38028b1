//! Files as resources: one template, and `resources/read`. The disk is never listed.

use std::rc::Rc;

use serde_json::{Value, json};

use super::connection::Connection;
use super::params::Params;
use super::respond::Responder;
use crate::config::Policy;
use crate::config::limits::REPLY_BYTES;
use crate::coordinator::grants::LockOptions;
use crate::coordinator::ops::Readout;
use crate::coordinator::{Code, Error, Request, RequestOptions, Result, ops};
use crate::mcp::era::Era;
use crate::mcp::jsonrpc::{self, Id, RpcError};
use crate::mcp::mime;
use crate::mcp::tools::Tool;
use crate::wire::{Data, Encoding, Kind, Read};

/// The longest path, with every byte percent-encoded.
const MAX_URI_BYTES: usize = 3 * 4096 + 16;

fn offers(policy: &Policy, tool: &str) -> bool {
    Tool::named(tool).is_some_and(|tool| tool.is_offered(policy))
}

/// Resources give nothing that the offered tools do not.
pub fn are_offered(policy: &Policy) -> bool {
    ["read_text_file", "read_file", "read_media_file"]
        .iter()
        .any(|tool| offers(policy, tool))
}

pub fn templates() -> Value {
    json!({"resourceTemplates": [{
        "name": "file",
        "title": "File",
        "uriTemplate": "file://{+path}",
        "description": "A granted file, by its absolute path: UTF-8 as text, all else as base64.",
    }]})
}

/// The part of `uri` that names a file.
pub fn path_of(uri: &str) -> Result<&str> {
    let scheme = uri.get(..7).unwrap_or_default();
    if !scheme.eq_ignore_ascii_case("file://") || uri.len() > MAX_URI_BYTES {
        return Err(Code::InvalidParams.because("uri must be a file:///absolute/path"));
    }
    Ok(uri.split(['?', '#']).next().unwrap_or(uri))
}

/// Each era has its own number for a resource that does not exist.
pub fn failure(error: Error, uri: &str, era: Era) -> RpcError {
    if error.code != Code::NotFound {
        return error.into();
    }
    let code = match era {
        Era::Handshake => -32002,
        Era::Modern => -32602,
    };
    RpcError {
        code,
        ..error.with("uri", uri).into()
    }
}

pub(super) async fn read(
    host: &Rc<Connection>,
    id: Id,
    era: Era,
    params: Params<'_>,
    responder: Responder,
) {
    let options = RequestOptions {
        client: params.sender(host.session),
        ..RequestOptions::default()
    };
    let request = Request::new(host.session, "resources/read", options);
    let uri = params.uri.unwrap_or_default();
    let (key, bytes) = (id.clone(), uri.len());
    let serve = async move |host: &Connection, request: &Request| {
        let attempt = async || {
            host.roots.wait(request).await?;
            reply(&id, era, contents(request, &uri).await?)
        };
        let refusal = |id: &Id, error| RpcError::from(error).line(id);
        match request.run(attempt).await {
            _ if request.cancellation.is_cancelled() => {}
            Err(error) => responder.send(&id, failure(error, &uri, era).line(&id)),
            Ok(line) => responder.send_while_granted(id, request, line, refusal),
        }
    };
    host.start(key, bytes, request, serve).await;
}

fn too_large(limit: usize) -> Error {
    Code::Quota.because(format!(
        "the file is too large for a resource, over {limit} bytes; read it in parts with \
         read_text_file"
    ))
}

fn reply(id: &Id, era: Era, contents: Value) -> Result<Vec<u8>> {
    let mut result = era.cacheable(json!({}), 0);
    result["contents"] = vec![contents].into();
    let line = jsonrpc::result(id, &result);
    if line.len() > REPLY_BYTES {
        return Err(too_large(REPLY_BYTES).adding("That is its size as JSON"));
    }
    Ok(line)
}

async fn contents(request: &Request, uri: &str) -> Result<Value> {
    let policy = request.session.policy;
    let limit = policy.limits.chunk_bytes;
    let raw_path = path_of(uri)?;
    let meta = ops::stat(request, raw_path).await?;
    if meta.kind == Kind::Folder {
        return Err(Code::NotFound.because("a folder is not a resource; use list_directory"));
    }
    // Refused before it is read, so that it costs none of the quota.
    if meta.size > limit as u64 {
        return Err(too_large(limit));
    }
    let whole = Read {
        offset: 0,
        length: limit,
        encoding: Encoding::Bytes,
    };
    let Readout { path, chunk, .. } =
        ops::read(request, raw_path, &whole, LockOptions::BRIEF).await?;
    let (Data::Bytes(bytes), true) = (chunk.data, chunk.eof) else {
        return Err(too_large(limit));
    };
    let named = mime::by_extension(&path);
    match str::from_utf8(&bytes) {
        Ok(text) if !text.contains('\0') && !is_binary_type(named) => {
            Ok(json!({"uri": uri, "mimeType": text_type(named), "text": text}))
        }
        _ if offers(policy, "read_media_file") => {
            let blob = base64_simd::STANDARD.encode_to_string(&bytes[..]);
            Ok(json!({"uri": uri, "mimeType": named, "blob": blob}))
        }
        _ => Err(Code::Denied.because(format!(
            "{path} is not UTF-8 text, and the policy does not allow read_media_file; only the \
             user can change it"
        ))),
    }
}

fn is_binary_type(mime_type: &str) -> bool {
    let is_picture = mime_type.starts_with("image/") && !mime_type.ends_with("+xml");
    is_picture || mime_type == "application/pdf"
}

/// The type for a file that has turned out to be text, whatever its name says.
fn text_type(named: &'static str) -> &'static str {
    let is_textual = ["json", "xml", "yaml"]
        .iter()
        .any(|end| named.ends_with(end));
    if is_textual || named.starts_with("text/") {
        named
    } else {
        "text/plain"
    }
}
