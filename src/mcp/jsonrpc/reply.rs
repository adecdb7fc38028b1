//! Builds outgoing lines.

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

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
    pub fn new(code: i32, message: impl std::fmt::Display) -> RpcError {
        RpcError {
            code,
            message: Escaped(clipped(&message.to_string(), 1000)).to_string(),
            data: Value::Null,
        }
    }

    pub fn malformed(cause: impl std::fmt::Display) -> RpcError {
        RpcError::new(
            -32700,
            format!("the line is not JSON ({cause}); send one JSON-RPC message a line"),
        )
    }

    pub fn invalid_request(cause: impl std::fmt::Display) -> RpcError {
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
        RpcError::new(
            -32601,
            format!("method not found: {}", clipped(method, 100)),
        )
    }

    pub fn line(&self, id: &Id) -> Vec<u8> {
        response(id, Err(&raw(&json!(self))))
    }
}

impl From<Error> for RpcError {
    fn from(error: Error) -> RpcError {
        let Error {
            code,
            message,
            mut data,
            ..
        } = error;
        data.insert("code".into(), code.name().into());
        RpcError {
            code: code.number(),
            message,
            data: data.into(),
        }
    }
}

pub fn notification(method: &str, params: &impl std::fmt::Display) -> Vec<u8> {
    format!("{{\"jsonrpc\":\"2.0\",\"method\":\"{method}\",\"params\":{params}}}\n").into_bytes()
}

pub fn request(id: &Id, method: &str, params: &impl std::fmt::Display) -> Vec<u8> {
    format!(
        "{{\"jsonrpc\":\"2.0\",\"id\":{},\"method\":\"{method}\",\"params\":{params}}}\n",
        id.json()
    )
    .into_bytes()
}

/// Another peer's result or error, under `id`.
pub fn response(id: &Id, outcome: Result<&RawValue, &RawValue>) -> Vec<u8> {
    let (key, value) = match outcome {
        Ok(result) => ("result", result),
        Err(error) => ("error", error),
    };
    format!(
        "{{\"jsonrpc\":\"2.0\",\"id\":{},\"{key}\":{value}}}\n",
        id.json()
    )
    .into_bytes()
}

/// Our own result, under `id`.
pub fn result(id: &Id, result: &impl Serialize) -> Vec<u8> {
    let mut line = format!(r#"{{"jsonrpc":"2.0","id":{},"result":"#, id.json()).into_bytes();
    // Writing to a vector cannot fail, and none of our types has a key that is not a string.
    let _ = serde_json::to_writer(&mut line, result);
    line.extend_from_slice(b"}\n");
    line
}

/// `value` as JSON text, to be placed in a message later.
pub fn raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).unwrap_or_default()
}
