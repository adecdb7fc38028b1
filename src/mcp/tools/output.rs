//! What a tool returns, and its form as MCP's `CallToolResult`.

use serde_json::{Value, json};

use crate::mcp::era::{self, Era};
use crate::mcp::hosts::Form;
use crate::mcp::jsonrpc::{self, Id};

/// The one content block of a tool's result.
pub enum Output {
    Text {
        text: String,
        /// Of a background command, for `structuredContent`.
        id: Option<String>,
    },
    Binary(Binary),
}

pub struct Binary {
    pub uri: String,
    pub mime_type: &'static str,
    pub base64: String,
}

/// The `outputSchema` of `structuredContent`. It has no `anyOf`, which some hosts reject.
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

/// As a type of block that the client's version has.
fn binary_block(binary: Binary, form: Form) -> Value {
    let (uri, mime_type, base64) = (binary.uri, binary.mime_type, binary.base64);
    let kind = mime_type.split('/').next().unwrap_or_default();
    if kind == "image" || kind == "audio" && form.has_audio {
        return json!({"type": kind, "mimeType": mime_type, "data": base64});
    }
    json!({"type": "resource", "resource": {"uri": uri, "mimeType": mime_type, "blob": base64}})
}

impl Output {
    /// The reply that carries it. `structuredContent` repeats it, as in the official server.
    pub fn line(self, request: &Id, form: Form, is_error: bool) -> Vec<u8> {
        let mut result = json!({});
        let is_structured = form.is_structured && !is_error;
        let block = match self {
            Output::Text { text, id } => {
                let block = json!({"type": "text", "text": text});
                if is_structured {
                    result["structuredContent"]["content"] = text.into();
                }
                if is_structured && let Some(id) = id {
                    result["structuredContent"]["id"] = id.into();
                }
                block
            }
            Output::Binary(binary) => {
                let block = binary_block(binary, form);
                if is_structured {
                    result["structuredContent"]["content"] = json!([block]);
                }
                block
            }
        };
        result["content"] = vec![block].into();
        if is_error {
            result["isError"] = true.into();
        }
        if form.era == Era::Modern {
            result["resultType"] = "complete".into();
            result["_meta"] = era::result_meta();
        }
        jsonrpc::result(request, &result)
    }
}
