//! npm's settings, which pnpm reads too.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::reader::{Reader, variable, variables};

/// These are passed on beside the registries. They decide what is installed, and hold no secret.
const KEPT: &str = "audit before engine-strict fund ignore-scripts legacy-peer-deps \
                    min-release-age omit-lockfile-registry-resolved replace-registry-host \
                    save-exact save-prefix strict-ssl update-notifier";

type Settings = BTreeMap<String, String>;

/// Replaces each `${NAME}` that is set, and each `${NAME?}`.
fn expand(mut text: &str) -> String {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((name, after)) = rest.split_once('}')
    {
        let value = match name.strip_suffix('?') {
            Some(name) => variable(name).unwrap_or_default(),
            None => variable(name).unwrap_or(format!("${{{name}}}")),
        };
        expanded.extend([before, &value]);
        text = after;
    }
    expanded + text
}

/// Without its quotes, or its comment.
fn bare(text: &str) -> &str {
    let text = text.trim();
    let quoted = text.strip_prefix(['"', '\'']);
    match quoted.and_then(|rest| rest.split_once(&text[..1])) {
        Some((inside, _)) => inside,
        None => text.split([';', '#']).next().unwrap_or_default().trim(),
    }
}

fn parse(text: &str) -> Settings {
    let lines = text.split(['\r', '\n']).map(str::trim);
    // npm takes no setting from a section.
    let lines = lines.take_while(|line| !line.starts_with('['));
    let mut settings = Settings::new();
    for line in lines.filter(|line| !line.starts_with([';', '#'])) {
        let (key, value) = line.split_once('=').unwrap_or((line, "true"));
        settings.insert(bare(key).into(), expand(bare(value)));
    }
    settings
}

fn from_variables() -> Settings {
    const START: &str = "npm_config_";
    // npx and `npm run` put a project's settings in these variables, in lower case.
    let is_under_npm = ["npm_execpath", "npm_config_user_agent"].map(variable) != [None, None];
    let mut settings = Settings::new();
    for (name, value) in variables() {
        if value.is_empty() || is_under_npm && name.starts_with(START) {
            continue;
        }
        if let Some(key) = name.to_lowercase().strip_prefix(START) {
            let is_scope = key.starts_with('@');
            let key = if is_scope {
                key
            } else {
                &key.replace('_', "-")
            };
            settings.insert(key.into(), value);
        }
    }
    settings
}

fn global_files(reader: &Reader, settings: &Settings) -> Vec<PathBuf> {
    if let Some(file) = settings.get("globalconfig") {
        return vec![reader.path(file)];
    }
    let node = reader.program("node").and_then(|it| it.canonicalize().ok());
    let beside_node = node.and_then(|node| Some(node.parent()?.parent()?.to_owned()));
    let prefix = settings.get("prefix").map(|prefix| reader.path(prefix));
    let own = prefix.or(beside_node).map(|it| it.join("etc/npmrc"));
    // Distributions move it here.
    own.into_iter().chain(["/etc/npmrc".into()]).collect()
}

/// What is in `settings` already wins.
fn add_file(reader: &mut Reader, file: PathBuf, settings: &mut Settings) {
    for (key, value) in parse(&reader.text(&file).unwrap_or_default()) {
        settings.entry(key).or_insert(value);
    }
}

pub fn read(reader: &mut Reader) {
    let from_variables = from_variables();
    let mut settings = from_variables.clone();
    let users = reader.path(
        settings
            .get("userconfig")
            .map_or("~/.npmrc", String::as_str),
    );
    add_file(reader, users, &mut settings);
    for file in global_files(reader, &settings) {
        add_file(reader, file, &mut settings);
    }
    settings.retain(|_, value| !value.is_empty());
    if !settings.contains_key("registry") {
        reader.add_public("registry.npmjs.org");
    }
    let mut text = String::new();
    for (key, mut value) in settings {
        if key == "registry" || key.starts_with('@') && key.ends_with(":registry") {
            value = reader.registry(&format!("npm's {key}"), &value);
        } else if key == "cafile" {
            reader.trust("npm_config_cafile", &value);
            continue;
        } else if !KEPT.split_whitespace().any(|kept| kept == key) {
            continue;
        }
        text += &format!("{key}={}\n", serde_json::Value::from(value.as_str()));
        // A variable beats the project's `.npmrc`, and a file does not.
        if from_variables.contains_key(&key) {
            let name = match key.starts_with('@') {
                true => key,
                false => key.replace('-', "_"),
            };
            reader.set(&format!("npm_config_{name}"), value);
        }
    }
    reader.found.files.push(("npm", "npmrc", text));
}
