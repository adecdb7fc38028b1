//! What a tool returns, and its form as MCP's `CallToolResult`.

use serde::Serialize;
use serde_json::{Value, json};

use crate::mcp::era::{self, Era};
use crate::mcp::hosts::Form;
use crate::mcp::jsonrpc::{self, Id};

/// The one content block of a tool's result.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Output {
    Text {
        text: String,
        /// Of a background command, for `structuredContent`.
        #[serde(skip)]
        id: Option<String>,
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
    #[serde(skip)]
    uri: String,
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
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<Value>,
}

/// The content again, as the official server repeats it.
#[derive(Serialize)]
#[serde(untagged)]
enum Structured<'a> {
    Text {
        content: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a str>,
    },
    Blocks {
        content: [&'a Output; 1],
    },
}

/// The `outputSchema` that describes `Structured`. It has no `anyOf`, which some hosts reject.
pub fn schema(tool: &str) -> Value {
    let string = json!({"type": "string"});
    let block = json!({
        "type": "object",
        "properties": {
            "type": {"type": "string", "enum": ["image", "audio", "resource"]},
            "data": string,
            "mimeType": string,
            "resource": {"type": "object"},
        },
        "required": ["type"],
    });
    let properties = match tool {
        "read_media_file" => json!({"content": {"type": "array", "items": block}}),
        "run_command" => json!({"content": string, "id": string}),
        _ => json!({"content": string}),
    };
    json!({"type": "object", "properties": properties, "required": ["content"]})
}

impl From<String> for Output {
    fn from(text: String) -> Output {
        Output::Text { text, id: None }
    }
}

impl Output {
    pub fn binary(uri: String, mime_type: &'static str, bytes: &[u8]) -> Output {
        let data = base64_simd::STANDARD.encode_to_string(bytes);
        match mime_type.split_once('/') {
            Some(("image", _)) => Output::Image(Media {
                uri,
                data,
                mime_type,
            }),
            Some(("audio", _)) => Output::Audio(Media {
                uri,
                data,
                mime_type,
            }),
            _ => Output::Resource {
                resource: Resource {
                    uri,
                    blob: data,
                    mime_type,
                },
            },
        }
    }

    /// The same, as a type of block that the client's version has.
    fn suited_to(self, form: Form) -> Output {
        match self {
            Output::Audio(media) if !form.has_audio => Output::Resource {
                resource: Resource {
                    uri: media.uri,
                    blob: media.data,
                    mime_type: media.mime_type,
                },
            },
            block => block,
        }
    }

    /// The reply that carries it.
    pub fn line(self, id: &Id, form: Form, is_error: bool) -> Vec<u8> {
        let block = &self.suited_to(form);
        let is_modern = form.era == Era::Modern;
        let structured = match block {
            Output::Text { text, id } => Structured::Text {
                content: text,
                id: id.as_deref(),
            },
            block => Structured::Blocks { content: [block] },
        };
        let result = ToolResult {
            result_type: is_modern.then_some("complete"),
            content: [block],
            structured_content: (form.is_structured && !is_error).then_some(structured),
            is_error,
            meta: is_modern.then(era::result_meta),
        };
        jsonrpc::result(id, &result)
    }
}
