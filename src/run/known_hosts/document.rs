//! A settings file of TOML, or of JSON with comments.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use jsonc_parser::ast;
use serde_json::{Map, Value, json};

const MAX_FILE_MIB: u64 = 32;

pub struct Document {
    /// Always an object.
    pub value: Value,
    /// The place of each key, by its path. In some hosts the last rule that matches decides.
    order: HashMap<Vec<String>, usize>,
}

impl Default for Document {
    fn default() -> Document {
        let (value, order) = (json!({}), HashMap::new());
        Document { value, order }
    }
}

fn is_toml(name: &Path) -> bool {
    name.extension().is_some_and(|ending| ending == "toml")
}

impl Document {
    pub fn read(path: &Path) -> io::Result<Document> {
        Document::parse(path, &read(path)?)
    }

    /// An error quotes nothing of the text, which may hold a token.
    pub fn parse(name: &Path, bytes: &[u8]) -> io::Result<Document> {
        let text = encoding_rs::UTF_8.decode(bytes).0;
        let mut document = Document::default();
        if is_toml(name) {
            document.value = toml::from_str(&text).map_err(|error| {
                let before = text.get(..error.span().map_or(0, |span| span.start));
                let line = before.unwrap_or_default().split('\n').count();
                io::Error::other(format!("{} on line {line}", error.message()))
            })?;
            return Ok(document);
        }
        let parsed = jsonc_parser::parse_to_ast(&text, &Default::default(), &Default::default());
        let parsed = parsed.map_err(|error| io::Error::other(error.to_string()))?;
        if let Some(root) = parsed.value {
            document.note_order(&root, &[]);
            document.value = root.into();
        }
        match document.value.is_object() {
            true => Ok(document),
            false => Err(io::Error::other("it does not hold an object")),
        }
    }

    fn note_order(&mut self, node: &ast::Value, path: &[String]) {
        let properties = node.as_object().into_iter().flat_map(|it| &it.properties);
        for (place, property) in properties.enumerate() {
            let path = [path, &[property.name.as_str().into()]].concat();
            self.note_order(&property.value, &path);
            self.order.entry(path).or_insert(place);
        }
    }

    /// Puts the keys of `users` last and in their order, each with its twin.
    pub fn order_like(&mut self, users: &Document, twin: impl Fn(&str) -> Option<String>) {
        let first = self.order.len();
        for (path, place) in &users.order {
            if let Some((key, above)) = path.split_last()
                && let Some(twin) = twin(key)
            {
                self.order.insert([above, &[twin]].concat(), first + place);
            }
        }
        for (path, place) in &users.order {
            self.order.insert(path.clone(), first + place);
        }
    }

    /// Adds what `other` has under `key`, with its new keys last and in their order.
    pub fn append(&mut self, other: &Document, key: &str) {
        overlay(&mut self.value[key], &other.value[key], &[], false);
        let first = self.order.values().max().map_or(0, |last| last + 1);
        for (path, place) in other.order.iter().filter(|(path, _)| path[0] == key) {
            self.order.entry(path.clone()).or_insert(first + place);
        }
    }

    pub fn keep_only(&mut self, settings: &[String], project: &Path) {
        if settings.is_empty() {
            return;
        }
        let mut kept = json!({});
        for setting in settings {
            for folder in project.ancestors().filter_map(Path::to_str) {
                let keys = setting.split('/').map(|it| it.replace("{project}", folder));
                let keys = Vec::from_iter(keys);
                let found = keys.iter().fold(&self.value, |at, key| &at[key]);
                if !found.is_null() {
                    *keys.iter().fold(&mut kept, |at, key| &mut at[key]) = found.clone();
                }
            }
        }
        self.value = kept;
    }

    pub fn text(&self, name: &Path) -> String {
        match is_toml(name) {
            true => toml_table(&self.value, ""),
            false => self.json(&self.value, &[]) + "\n",
        }
    }

    fn json(&self, value: &Value, path: &[String]) -> String {
        let Some(table) = value.as_object().filter(|table| !table.is_empty()) else {
            return value.to_string();
        };
        let indent = "  ".repeat(path.len());
        let mut lines = Vec::new();
        for (key, inner) in table {
            let path = [path, std::slice::from_ref(key)].concat();
            let line = format!("{indent}  {}: {}", json!(key), self.json(inner, &path));
            lines.push((self.order.get(&path), line));
        }
        lines.sort_by_key(|(place, _)| *place);
        let lines = Vec::from_iter(lines.into_iter().map(|(_, line)| line));
        format!("{{\n{}\n{indent}}}", lines.join(",\n"))
    }
}

fn toml_key(key: &str) -> String {
    let is_bare = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    match !key.is_empty() && key.bytes().all(is_bare) {
        true => key.into(),
        false => toml_value(&key.into()),
    }
}

fn toml_pair((key, value): (&String, &Value)) -> String {
    format!("{} = {}", toml_key(key), toml_value(value))
}

fn toml_value(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            let items = Vec::from_iter(items.iter().map(toml_value));
            format!("[{}]", items.join(", "))
        }
        Value::Object(table) => {
            let pairs = Vec::from_iter(table.iter().map(toml_pair));
            format!("{{{}}}", pairs.join(", "))
        }
        // What is left of a number that JSON lacks.
        Value::Null => "inf".into(),
        scalar => scalar.to_string().replace('\u{7f}', "\\u007f"),
    }
}

fn toml_table(table: &Value, above: &str) -> String {
    let (mut pairs, mut tables) = (String::new(), String::new());
    for (key, value) in table.as_object().into_iter().flatten() {
        if value.is_object() {
            let name = format!("{above}{}", toml_key(key));
            tables += &format!("\n[{name}]\n{}", toml_table(value, &format!("{name}.")));
        } else {
            pairs += &(toml_pair((key, value)) + "\n");
        }
    }
    pairs + &tables
}

/// Removes a setting, named by its keys joined with `/`.
pub fn take(settings: &mut Value, setting: &str) -> Option<Value> {
    let pointer = format!("/{setting}");
    let (above, key) = pointer.rsplit_once('/')?;
    settings.pointer_mut(above)?.as_object_mut()?.remove(key)
}

/// A server's entry is replaced or removed whole, since a part of one is not valid.
fn is_server(table: &Map<String, Value>) -> bool {
    // opencode's settings have a table of commands.
    table.get("command").is_some_and(|it| !it.is_object()) || table.contains_key("url")
}

/// Removes what is still as `before` has it. True if nothing is left.
pub fn subtract(settings: &mut Value, before: &Value) -> bool {
    match (settings, before) {
        (Value::Object(table), Value::Object(before)) => {
            table.retain(|key, value| !before.get(key).is_some_and(|it| subtract(value, it)));
            table.is_empty() || is_server(before)
        }
        (Value::Array(items), Value::Array(before)) => {
            items.retain(|item| !before.contains(item));
            items.is_empty()
        }
        (settings, before) => settings == before,
    }
}

/// `users` wins. Lists beneath the keys `rules` are joined, so that neither side loses a rule.
pub fn overlay(settings: &mut Value, users: &Value, rules: &[String], is_in_rules: bool) {
    match (settings, users) {
        (Value::Object(table), Value::Object(users)) if !is_server(users) => {
            for (key, value) in users {
                let is_in_rules = is_in_rules || rules.contains(key);
                let entry = table.entry(key).or_insert(Value::Null);
                overlay(entry, value, rules, is_in_rules);
            }
        }
        (Value::Array(items), Value::Array(users)) if is_in_rules => {
            items.retain(|item| !users.contains(item));
            items.extend(users.iter().cloned());
        }
        (settings, users) => *settings = users.clone(),
    }
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a FIFO would wait.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    read_whole(File::open(path)?)
}

pub fn read_whole(file: File) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    if size > MAX_FILE_MIB << 20 {
        return Err(io::Error::other(format!("it is over {MAX_FILE_MIB} MiB")));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(MAX_FILE_MIB << 20).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn about(path: &Path, error: io::Error) -> io::Error {
    io::Error::other(format!("correct or remove {}: {error}", path.display()))
}
