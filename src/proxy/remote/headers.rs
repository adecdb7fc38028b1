//! The 2026 era repeats parts of a request in its headers: the method, the name, and marked tool
//! arguments.

use std::collections::BTreeMap;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::mcp::jsonrpc::{member, with_member};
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

fn header_value(text: &str) -> Option<HeaderValue> {
    HeaderValue::try_from(encode(text)).ok()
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
                let keys = keys
                    .filter(|keys| !keys.is_empty())
                    .ok_or("is not on a plain property")?;
                let name = value
                    .as_str()
                    .filter(|name| !name.is_empty())
                    .map(|name| HeaderName::try_from(format!("mcp-param-{name}")));
                let name = name
                    .and_then(Result::ok)
                    .ok_or("is not a valid header name")?;
                if !matches!(
                    schema["type"].as_str(),
                    Some("string" | "integer" | "boolean")
                ) {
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
        let count = serde_json::from_str::<Vec<serde::de::IgnoredAny>>(listed.get())
            .ok()?
            .len();
        if count > MAX_TOOLS {
            return None;
        }
        let mut tools: Vec<&RawValue> = serde_json::from_str(listed.get()).ok()?;
        tools.retain(|tool| self.learn_tool(tool));
        if tools.len() == count {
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
                tracing::warn!(
                    "leaving out the tool {}: an {MARK} {why}",
                    Escaped(clipped(&name, 100))
                );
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
        headers.extend(header_value(method).map(|value| (HeaderName::from_static(METHOD), value)));
        let Some(key) = name_key(method) else {
            return headers;
        };
        let text = |raw: &RawValue| match raw.get().as_bytes().first()? {
            b'"' => serde_json::from_str::<String>(raw.get()).ok(),
            b'n' | b'{' | b'[' => None,
            _ => Some(raw.get().trim_end_matches(".0").to_owned()),
        };
        let Some(name) = params
            .and_then(|params| member(params, &[key]))
            .and_then(text)
        else {
            return headers;
        };
        headers.extend(header_value(&name).map(|value| (HeaderName::from_static(NAME), value)));
        for (header, keys) in self
            .tools
            .get(&name)
            .filter(|_| method == "tools/call")
            .into_iter()
            .flatten()
        {
            let keys: Vec<&str> = ["arguments"]
                .into_iter()
                .chain(keys.iter().map(String::as_str))
                .collect();
            let value = params
                .and_then(|params| member(params, &keys))
                .and_then(text);
            headers.extend(
                value
                    .and_then(|value| header_value(&value))
                    .map(|value| (header.clone(), value)),
            );
        }
        headers
    }
}
