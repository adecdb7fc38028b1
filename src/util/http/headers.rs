//! MCP's own HTTP headers.

use base64_simd::STANDARD;

pub const SESSION_ID: &str = "mcp-session-id";
pub const VERSION: &str = "mcp-protocol-version";
pub const METHOD: &str = "mcp-method";
pub const NAME: &str = "mcp-name";

/// The parameter that a request of the 2026 era repeats in `Mcp-Name`.
pub fn name_key(method: &str) -> Option<&'static str> {
    match method {
        "tools/call" | "prompts/get" => Some("name"),
        "resources/read" => Some("uri"),
        _ => None,
    }
}

fn base64_in(value: &str) -> Option<&str> {
    value.strip_prefix("=?base64?")?.strip_suffix("?=")
}

/// Anything that could not stand in a header as it is goes as base64.
pub fn encode(text: &str) -> String {
    let is_printable = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_printable && text.trim() == text && base64_in(text).is_none() {
        return text.to_owned();
    }
    format!("=?base64?{}?=", STANDARD.encode_to_string(text))
}

pub fn decode(value: &str) -> Option<String> {
    match base64_in(value) {
        Some(encoded) => String::from_utf8(STANDARD.decode_to_vec(encoded).ok()?).ok(),
        None => Some(value.to_owned()),
    }
}
