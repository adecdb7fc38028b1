//! The 2026 era repeats parts of a request in its headers: the method, the name, and marked tool
//! arguments.

use std::collections::BTreeMap;

use reqwest::header::{HeaderMap, HeaderName, IntoHeaderName};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::mcp::jsonrpc::{member, param, with_member};
use crate::util::escape::{Escaped, clipped};
use crate::util::http::headers::{METHOD, NAME, encode, name_key};

const MARK: &str = "x-mcp-header";
const MAX_TOOLS: usize = 10_000;
const MAX_MARKS: usize = 64;
const MAX_SCHEMA_BYTES: usize = 512 * 1024;
const MAX_NAME_BYTES: usize = 512;

/// A header, and the keys that lead to its argument.
type Mirrored = Vec<(HeaderName, Vec<String>)>;

#[derive(Default)]
pub struct Mirror {
    tools: BTreeMap<String, Mirrored>,
    bytes: usize,
}

/// A parameter as a header has it. Only a string, a number or a boolean can be one.
fn text_of(params: Option<&RawValue>, keys: &[&str]) -> Option<String> {
    let json = param(params, keys)?.get();
    match json.as_bytes().first()? {
        b'"' => serde_json::from_str(json).ok(),
        b'n' | b'{' | b'[' => None,
        _ => Some(json.trim_end_matches(".0").to_owned()),
    }
}

fn add(headers: &mut HeaderMap, name: impl IntoHeaderName, text: &str) {
    if let Ok(value) = encode(text).try_into() {
        headers.append(name, value);
    }
}

/// `keys` is `None` once the way here has passed through anything but `properties`.
fn collect(
    schema: &Value,
    keys: Option<&[String]>,
    found: &mut Mirrored,
) -> Result<(), &'static str> {
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match (keyword.as_str(), value) {
            (MARK, _) => {
                let Some(keys @ [_, ..]) = keys else {
                    return Err("is not on a plain property");
                };
                let name = value.as_str().filter(|name| !name.is_empty());
                let name = name.and_then(|name| format!("mcp-param-{name}").parse().ok());
                let name: HeaderName = name.ok_or("is not a valid header name")?;
                let kind = schema["type"].as_str();
                if !matches!(kind, Some("string" | "integer" | "boolean")) {
                    return Err("is not on a string, an integer or a boolean");
                }
                if found.len() >= MAX_MARKS || found.iter().any(|(known, _)| *known == name) {
                    return Err("comes twice, or too often");
                }
                found.push((name, keys.into()));
            }
            ("properties", Value::Object(properties)) => {
                for (key, property) in properties {
                    let deeper = keys.map(|keys| [keys, std::slice::from_ref(key)].concat());
                    collect(property, deeper.as_deref(), found)?;
                }
            }
            ("default" | "const" | "enum" | "examples", _) => {}
            (_, Value::Array(schemas)) => schemas
                .iter()
                .try_for_each(|schema| collect(schema, None, found))?,
            _ => collect(value, None, found)?,
        }
    }
    Ok(())
}

fn marks_in(schema: &RawValue) -> Result<Mirrored, &'static str> {
    if schema.get().len() > MAX_SCHEMA_BYTES {
        return Err("is in a schema that is too large");
    }
    let schema =
        serde_json::from_str(schema.get()).map_err(|_| "is in a schema that is too deep")?;
    let mut found = Vec::new();
    collect(&schema, Some(&[]), &mut found)?;
    Ok(found)
}

impl Mirror {
    /// Learns from a `tools/list` result. Returns it without its invalid tools, if it has any.
    pub fn learn(&mut self, result: &RawValue) -> Option<Box<RawValue>> {
        let listed = member(result, &["tools"])?;
        let counted: Vec<IgnoredAny> = serde_json::from_str(listed.get()).ok()?;
        if counted.len() > MAX_TOOLS {
            return None;
        }
        let mut tools: Vec<&RawValue> = serde_json::from_str(listed.get()).ok()?;
        tools.retain(|tool| self.learn_tool(tool));
        if tools.len() == counted.len() {
            return None;
        }
        with_member(Some(result), &["tools"], to_raw_value(&tools).ok()?.get())
    }

    fn learn_tool(&mut self, tool: &RawValue) -> bool {
        #[derive(Deserialize)]
        struct Tool<'a> {
            name: String,
            #[serde(borrow, rename = "inputSchema")]
            schema: &'a RawValue,
        }
        let Ok(Tool { name, schema }) = serde_json::from_str(tool.get()) else {
            return true;
        };
        self.tools.remove(&name);
        if !schema.get().contains(MARK) {
            return true;
        }
        let found = match marks_in(schema) {
            Ok(found) => found,
            Err(why) => {
                let name = Escaped(clipped(&name, 100));
                tracing::warn!("leaving out the tool {name}: an {MARK} {why}");
                return false;
            }
        };
        // Forgetting is safe: a call that lacks its headers is refused, and the tools are then
        // listed again.
        self.bytes += schema.get().len();
        if self.bytes > 16 * MAX_SCHEMA_BYTES {
            *self = Mirror::default();
        }
        self.tools.insert(clipped(&name, MAX_NAME_BYTES), found);
        true
    }

    pub fn headers(&self, method: &str, params: Option<&RawValue>) -> HeaderMap {
        let mut headers = HeaderMap::new();
        add(&mut headers, METHOD, method);
        let Some(name) = name_key(method).and_then(|key| text_of(params, &[key])) else {
            return headers;
        };
        add(&mut headers, NAME, &name);
        let marks = self.tools.get(&name).filter(|_| method == "tools/call");
        for (header, inner_keys) in marks.into_iter().flatten() {
            let mut keys = vec!["arguments"];
            keys.extend(inner_keys.iter().map(String::as_str));
            if let Some(text) = text_of(params, &keys) {
                add(&mut headers, header, &text);
            }
        }
        headers
    }
}
