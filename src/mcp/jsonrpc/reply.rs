//! Builds outgoing lines.

use std::fmt::Display;

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Id;
use crate::coordinator::Error;
use crate::util::escape::{Escaped, clipped};

/// A JSON-RPC error.
#[derive(Clone, Debug, Serialize)]
pub struct RpcError {
    pub code: i32,
    pub message: String,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub data: Value,
}

impl RpcError {
    /// A parser's message may quote the peer at any length.
    pub fn new(code: i32, message: impl Display) -> RpcError {
        RpcError {
            code,
            message: Escaped(clipped(&message.to_string(), 1000)).to_string(),
            data: Value::Null,
        }
    }

    pub fn malformed(cause: impl Display) -> RpcError {
        let why = format!("the line is not JSON ({cause}); send one JSON-RPC message a line");
        RpcError::new(-32700, why)
    }

    pub fn invalid_params(why: impl Display) -> RpcError {
        RpcError::new(-32602, why)
    }

    pub fn invalid_request(cause: impl Display) -> RpcError {
        RpcError::new(-32600, format!("invalid request: {cause}"))
    }

    pub fn too_long(limit: usize) -> RpcError {
        RpcError::invalid_request(format!(
            "the line is too long, over {limit} bytes; send large content in chunks"
        ))
    }

    pub fn too_large_for_batch() -> RpcError {
        RpcError::new(
            -32603,
            "the request ran, but its reply does not fit in the batch's; send it by itself",
        )
    }

    pub fn unknown_method(method: &str) -> RpcError {
        let method = clipped(method, 100);
        RpcError::new(-32601, format!("method not found: {method}"))
    }

    pub fn line(&self, id: &Id) -> Vec<u8> {
        reply(id, "error", self)
    }
}

impl From<Error> for RpcError {
    fn from(mut error: Error) -> RpcError {
        error.data.insert("code".into(), error.code.name().into());
        RpcError {
            code: error.code.number(),
            message: error.message,
            data: error.data.into(),
        }
    }
}

pub fn notification(method: &str, params: &impl Display) -> Vec<u8> {
    format!("{{\"jsonrpc\":\"2.0\",\"method\":\"{method}\",\"params\":{params}}}\n").into_bytes()
}

pub fn request(id: &Id, method: &str, params: &impl Display) -> Vec<u8> {
    let members = format!(r#""id":{},"method":"{method}""#, id.json());
    format!("{{\"jsonrpc\":\"2.0\",{members},\"params\":{params}}}\n").into_bytes()
}

/// Another peer's result or error, under `id`.
pub fn response(id: &Id, outcome: Result<&RawValue, &RawValue>) -> Vec<u8> {
    match outcome {
        Ok(result) => reply(id, "result", &result),
        Err(error) => reply(id, "error", &error),
    }
}

/// Our own result, under `id`.
pub fn result(id: &Id, result: &impl Serialize) -> Vec<u8> {
    reply(id, "result", result)
}

/// The same, for a result that `write` appends to the line as JSON text.
pub fn written_result(id: &Id, write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    written_reply(id, "result", write)
}

fn reply(id: &Id, key: &str, value: &impl Serialize) -> Vec<u8> {
    written_reply(id, key, |line| append(line, value))
}

fn written_reply(id: &Id, key: &str, write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut line = format!(r#"{{"jsonrpc":"2.0","id":{},"{key}":"#, id.json()).into_bytes();
    write(&mut line);
    // Doubling the capacity could copy a long line.
    line.reserve_exact(2);
    line.extend_from_slice(b"}\n");
    line
}

/// Appends `value` as JSON text.
pub fn append(line: &mut Vec<u8>, value: &impl Serialize) {
    // Writing to a vector cannot fail, and none of our types has a key that is not a string.
    let _ = serde_json::to_writer(line, value);
}

/// `value` as JSON text, to be placed in a message later.
pub fn raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).unwrap_or_default()
}
