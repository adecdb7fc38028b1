//! What a tool returns, and its form as MCP's `CallToolResult`.

use std::ops::Range;

use serde_json::{Value, json};

use crate::mcp::era::{self, Era};
use crate::mcp::hosts::Form;
use crate::mcp::jsonrpc::{self, Id};

/// Room for the keys and the small values around a content block.
const FRAME_BYTES: usize = 512;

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
    pub bytes: Vec<u8>,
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

/// Appends `content`, and returns the part of the line that `structuredContent` repeats.
fn append_text(line: &mut Vec<u8>, text: &str) -> Range<usize> {
    line.extend(br#"[{"type":"text","text":"#);
    let start = line.len();
    jsonrpc::append(line, &text);
    let repeated = start..line.len();
    line.extend(b"}]");
    repeated
}

/// The same, with a type of block that the client's version has.
fn append_binary(line: &mut Vec<u8>, binary: &Binary, form: Form) -> Range<usize> {
    let kind = binary.mime_type.split('/').next().unwrap_or_default();
    let described = format!(r#""mimeType":{}"#, json!(binary.mime_type));
    let (before, after) = if kind == "image" || kind == "audio" && form.has_audio {
        (format!(r#""type":"{kind}",{described},"data""#), "}")
    } else {
        let resource = format!(r#""uri":{},{described},"blob""#, json!(binary.uri));
        (
            format!(r#""type":"resource","resource":{{{resource}"#),
            "}}",
        )
    };
    let start = line.len();
    line.extend(format!("[{{{before}:\"").bytes());
    base64_simd::STANDARD.encode_append(&binary.bytes, line);
    line.extend(format!("\"{after}]").bytes());
    start..line.len()
}

impl Output {
    /// About its length as JSON.
    fn bytes(&self) -> usize {
        match self {
            Output::Text { text, .. } => text.len() + text.len() / 8,
            Output::Binary(binary) => binary.bytes.len() / 3 * 4,
        }
    }

    /// The reply that carries it. `structuredContent` repeats it, as in the official server.
    pub fn line(self, request: &Id, form: Form, is_error: bool) -> Vec<u8> {
        jsonrpc::written_result(request, |line| self.append(line, form, is_error))
    }

    /// The content can have megabytes, so it is encoded once, straight into the line.
    fn append(&self, line: &mut Vec<u8>, form: Form, is_error: bool) {
        let is_structured = form.is_structured && !is_error;
        let copies = if is_structured { 2 } else { 1 };
        line.reserve(copies * (self.bytes() + FRAME_BYTES));
        line.extend(br#"{"content":"#);
        let repeated = match self {
            Output::Text { text, .. } => append_text(line, text),
            Output::Binary(binary) => append_binary(line, binary, form),
        };
        if is_structured {
            line.extend(br#","structuredContent":{"content":"#);
            line.extend_from_within(repeated);
            if let Output::Text { id: Some(id), .. } = self {
                line.extend(br#","id":"#);
                jsonrpc::append(line, id);
            }
            line.push(b'}');
        }
        if is_error {
            line.extend(br#","isError":true"#);
        }
        if form.era == Era::Modern {
            line.extend(br#","resultType":"complete","_meta":"#);
            jsonrpc::append(line, &era::result_meta());
        }
        line.push(b'}');
    }
}
