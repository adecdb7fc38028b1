//! The TOML settings of uv and cargo.

use std::path::Path;

use toml::{Table, Value};

use super::reader::Reader;

/// Empty if the file is missing or not believed.
pub fn read(reader: &mut Reader, file: &Path) -> Table {
    let text = reader.text(file).unwrap_or_default();
    text.parse().unwrap_or_else(|error: toml::de::Error| {
        // The library's message quotes the line, which may hold a token.
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = 1 + before.filter(|byte| *byte == b'\n').count();
        reader.skip(file, &format!("line {line} is not valid TOML"));
        Table::new()
    })
}

pub fn keep(table: &mut Table, keys: &str) {
    table.retain(|key, _| keys.split_whitespace().any(|kept| kept == key));
}

/// Replaces the URL or URLs under `key` by what a tree is told.
pub fn clean(reader: &mut Reader, program: &str, table: &mut Table, key: &str) {
    let values = match table.get_mut(key) {
        Some(Value::Array(values)) => values.as_mut_slice(),
        Some(value) => std::slice::from_mut(value),
        None => return,
    };
    for value in values {
        let written = value.as_str().unwrap_or_default();
        *value = reader
            .registry(&format!("{program}'s {key}"), written)
            .into();
    }
}

/// A string of JSON is one of TOML too.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn pairs(table: &Table) -> Vec<String> {
    let pair = |(key, value): (&String, _)| format!("{} = {}", quoted(key), inline(value));
    table.iter().map(pair).collect()
}

fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(text),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => format!("{number:?}"),
        Value::Boolean(flag) => flag.to_string(),
        Value::Datetime(time) => time.to_string(),
        Value::Array(all) => format!("[{}]", Vec::from_iter(all.iter().map(inline)).join(", ")),
        Value::Table(table) => format!("{{ {} }}", pairs(table).join(", ")),
    }
}

pub fn text(table: &Table) -> String {
    pairs(table).join("\n") + "\n"
}
