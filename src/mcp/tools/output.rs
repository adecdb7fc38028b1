//! What a tool returns, and its form as MCP's `CallToolResult`.

use serde::Serialize;
use serde_json::value::RawValue;

use crate::mcp::era::Era;
use crate::mcp::jsonrpc::{self, Id};

/// The one content block of a tool's result.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Output {
    /// The text is kept as JSON, since it is sent twice and should be escaped once.
    Text {
        text: Box<RawValue>,
    },
    Image(Media),
    Audio(Media),
    Resource {
        resource: Resource,
    },
}

/// An image or a sound, in base64.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Media {
    data: String,
    mime_type: &'static str,
}

/// Any other binary file, in base64.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    uri: String,
    blob: String,
    mime_type: &'static str,
}

/// The `result` of a `tools/call`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    result_type: Option<&'static str>,
    content: [&'a Output; 1],
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<Structured<'a>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_error: bool,
}

/// The content again, as the official server repeats it.
#[derive(Serialize)]
#[serde(untagged)]
enum Structured<'a> {
    Text { content: &'a RawValue },
    Blocks { content: [&'a Output; 1] },
}

impl From<String> for Output {
    fn from(text: String) -> Output {
        let text = jsonrpc::raw(&text);
        Output::Text { text }
    }
}

impl Output {
    pub fn binary(uri: String, mime_type: &'static str, bytes: &[u8]) -> Output {
        let data = base64_simd::STANDARD.encode_to_string(bytes);
        match mime_type.split_once('/') {
            Some(("image", _)) => Output::Image(Media { data, mime_type }),
            Some(("audio", _)) => Output::Audio(Media { data, mime_type }),
            _ => Output::Resource {
                resource: Resource {
                    uri,
                    blob: data,
                    mime_type,
                },
            },
        }
    }

    /// The reply that carries it.
    pub fn line(&self, id: &Id, era: Era, is_error: bool) -> Vec<u8> {
        let structured = match self {
            Output::Text { text } => Structured::Text { content: text },
            block => Structured::Blocks { content: [block] },
        };
        let result = ToolResult {
            result_type: (era == Era::Modern).then_some("complete"),
            content: [self],
            structured_content: (!is_error).then_some(structured),
            is_error,
        };
        jsonrpc::result(id, &result)
    }
}
