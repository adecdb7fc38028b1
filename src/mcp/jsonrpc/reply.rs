//! Builds outgoing lines. File contents are escaped straight into the line, once.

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
        format!(
            "{{\"jsonrpc\":\"2.0\",\"id\":{},\"error\":{}}}\n",
            id.json(),
            json!(self)
        )
        .into_bytes()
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
    let (key, value) = outcome.map_or_else(|error| ("error", error), |result| ("result", result));
    format!(
        "{{\"jsonrpc\":\"2.0\",\"id\":{},\"{key}\":{value}}}\n",
        id.json()
    )
    .into_bytes()
}

/// A result, being written into the line that will carry it.
pub struct Body(Vec<u8>);

impl Body {
    pub fn new(id: &Id) -> Body {
        let mut body = Body(Vec::with_capacity(256));
        body.raw("{\"jsonrpc\":\"2.0\",\"id\":")
            .raw(id.json())
            .raw(",\"result\":");
        body
    }

    pub fn of(id: &Id, result: &impl Serialize) -> Vec<u8> {
        let mut body = Body::new(id);
        body.value(result);
        body.finish()
    }

    pub fn raw(&mut self, json: &str) -> &mut Body {
        self.0.extend_from_slice(json.as_bytes());
        self
    }

    pub fn value(&mut self, value: &impl Serialize) -> &mut Body {
        // Writing to a vector cannot fail, and none of our types has a key that is not a string.
        let _ = serde_json::to_writer(&mut self.0, value);
        self
    }

    /// Ends an object that was begun by hand with the members of `object`, which has at least one.
    pub fn rest(&mut self, object: &Value) -> &mut Body {
        let start = self.0.len();
        self.value(object);
        self.0[start] = b',';
        self
    }

    pub fn base64(&mut self, bytes: &[u8]) -> &mut Body {
        self.0.reserve(bytes.len().div_ceil(3) * 4 + 256);
        self.0.push(b'"');
        base64_simd::STANDARD.encode_append(bytes, &mut self.0);
        self.raw("\"")
    }

    pub fn text(&mut self, text: &str) -> &mut Body {
        self.0.reserve(text.len() + text.len() / 16 + 256);
        self.0.push(b'"');
        let mut rest = text.as_bytes();
        loop {
            let (plain, special) = rest.split_at(plain_length(rest));
            self.0.extend_from_slice(plain);
            let Some((byte, after)) = special.split_first() else {
                return self.raw("\"");
            };
            match byte {
                b'\n' => self.0.extend_from_slice(b"\\n"),
                b'\t' => self.0.extend_from_slice(b"\\t"),
                b'\r' => self.0.extend_from_slice(b"\\r"),
                b'"' | b'\\' => self.0.extend_from_slice(&[b'\\', *byte]),
                _ => {
                    let hex = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
                    self.0.extend_from_slice(&[
                        b'\\',
                        b'u',
                        b'0',
                        b'0',
                        hex(byte >> 4),
                        hex(byte & 15),
                    ]);
                }
            }
            rest = after;
        }
    }

    /// Writes what `write` does, then `between`, then the same again without doing the work twice.
    pub fn twice(&mut self, between: &str, write: impl FnOnce(&mut Body)) -> &mut Body {
        let start = self.0.len();
        write(self);
        let end = self.0.len();
        self.0.reserve_exact(between.len() + end - start + 64);
        self.raw(between).0.extend_from_within(start..end);
        self
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.0.reserve(bytes);
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.raw("}\n");
        self.0
    }
}

/// How many bytes come before the first that needs an escape. Looks at a word at a time.
fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    // Sets the top bit of the first byte that is below `limit`, and perhaps of later ones.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let found = (below(word, 0x20) | equal(word, b'"') | equal(word, b'\\')) & (ONES << 7);
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8
        + tail
            .iter()
            .take_while(|byte| !matches!(byte, 0..0x20 | b'"' | b'\\'))
            .count()
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn any_text_survives_the_escaping(text in "[\\x00-\\x7fé😀]{0,80}") {
            let mut body = Body::new(&Id::null());
            body.text(&text);
            let line: Value = serde_json::from_slice(&body.finish()).unwrap();
            assert_eq!(line["result"], text);
        }
    }
}
