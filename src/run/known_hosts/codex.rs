//! Finds Codex's model service, which its flags and settings name in place of a variable.
//!
//! The flags and the user's own settings are believed. Those in the wrapped host's home are not: the
//! host writes them, and could send the next session's key anywhere, or open any local port.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use url::{Position, Url};

use super::keys::{self, Choice};
use super::model::setting;
use super::{MAX_SETTINGS_BYTES, ModelService, merge};
use crate::config::{Policy, dirs};
use crate::policy::{AbsPath, FileKind, Ops};
use crate::run::handle::open_real;
use crate::run::{Environment, folder};
use crate::sandbox::pinned::{How, open_unpinned};

const VENDOR: &str = "openai";
/// The built-in providers on loopback.
const LOCAL: [(&str, &str); 2] = [
    ("ollama", "http://localhost:11434"),
    ("lmstudio", "http://localhost:1234"),
];
const LOCAL_URL: &str = "CODEX_OSS_BASE_URL";
/// The parts of a provider that the relay sees to.
const KEPT_OUTSIDE: [&str; 4] = [
    "base_url",
    "experimental_bearer_token",
    "http_headers",
    "env_http_headers",
];

pub struct Codex {
    /// The user's own settings, then the flags.
    believed: Value,
    /// The settings in its home, then the flags. It reads only these.
    seen: Value,
    /// Whether `--oss` is given.
    is_local: bool,
    /// Where our flags go, so that they follow the user's.
    pub flags_end: usize,
}

#[derive(Default)]
struct Flags {
    settings: Value,
    profile: Option<String>,
    is_local: bool,
    ignores_files: bool,
    end: usize,
}

impl Flags {
    fn parse(words: &[OsString]) -> Flags {
        let mut flags = Flags::default();
        let mut words = words.iter().map(|word| word.to_string_lossy()).zip(1..);
        while let Some((word, mut end)) = words.next().filter(|(word, _)| word != "--") {
            let (name, attached) = match word.split_at_checked(2) {
                Some((short @ ("-c" | "-p"), rest)) if !rest.is_empty() => {
                    (short, Some(rest.trim_start_matches('=')))
                }
                _ => word
                    .split_once('=')
                    .map_or((&*word, None), |it| (it.0, Some(it.1))),
            };
            flags.is_local |= name == "--oss";
            flags.ignores_files |= name == "--ignore-user-config";
            if !["-c", "--config", "-p", "--profile", "--local-provider"].contains(&name) {
                continue;
            }
            let mut value = attached.unwrap_or_default().to_owned();
            if attached.is_none()
                && let Some((next, next_end)) = words.next()
            {
                (value, end) = (next.into_owned(), next_end);
            }
            match name {
                "-p" | "--profile" => flags.profile = Some(value),
                "--local-provider" => merge(&mut flags.settings, json!({"oss_provider": value})),
                // Another program's, as in `codex sandbox sh -c ls`.
                _ if !value.contains('=') => {}
                _ => {
                    merge(&mut flags.settings, parse_setting(&value));
                    flags.end = end;
                }
            }
        }
        flags
    }

    /// The files' settings, overlaid with these flags.
    fn over(&self, read: impl Fn(&str) -> Option<Value>) -> Value {
        let mut names = vec!["config.toml".to_owned()];
        names.extend(self.profile.iter().map(|it| format!("{it}.config.toml")));
        names.retain(|_| !self.ignores_files);
        let mut settings = json!({});
        for layer in names.iter().filter_map(|name| read(name)) {
            merge(&mut settings, layer);
        }
        if self.settings.is_object() {
            merge(&mut settings, self.settings.clone());
        }
        settings
    }
}

/// `a.b=value`. As in Codex, a value that is not TOML is text.
fn parse_setting(written: &str) -> Value {
    let (path, text) = written.split_once('=').unwrap_or((written, ""));
    let mut value = match toml::from_str::<Value>(&format!("value = {text}")) {
        Ok(mut table) => table["value"].take(),
        Err(_) => text.trim().trim_matches(['"', '\'']).into(),
    };
    for key in path.trim().rsplit('.') {
        value = json!({key: value});
    }
    value
}

fn parse_file(file: File) -> Option<Value> {
    let text = io::read_to_string(file.take(MAX_SETTINGS_BYTES)).ok()?;
    toml::from_str(text.trim_start_matches('\u{feff}')).ok()
}

/// The host may have left anything in its home, so no link there is followed.
fn read_hosts(home: &Path, name: &str) -> Option<Value> {
    let home = open_real(&dirs::real(home)).ok()?;
    let folder = folder::open_own(&home, b".codex").ok()?;
    let opened = open_unpinned(folder.as_fd(), name.as_bytes(), How::Read);
    parse_file(opened.ok()?.into())
}

/// Passes over a file that this session's trees could write.
fn read_users(policy: &Policy, name: &str) -> Option<Value> {
    let moved = std::env::var_os("CODEX_HOME").filter(|it| !it.is_empty());
    let usual = || Some(policy.home.as_ref()?.as_path().join(".codex"));
    let path = std::path::absolute(moved.map(PathBuf::from).or_else(usual)?.join(name)).ok()?;
    if !path.is_file() {
        return None;
    }
    let entry = dirs::real(path.parent()?).join(path.file_name()?.as_encoded_bytes());
    let names = [AbsPath::from_path(&path), entry, dirs::real(&path)];
    let is_writable = names.iter().any(|name| {
        let entry = policy.entry_for(name);
        let is_granted = entry.is_some_and(|(_, it)| it.ceiling().intersects(Ops::CHANGE));
        let mut extra = policy.extra_access.command.write.iter();
        is_granted && policy.rules.guards(name, FileKind::Unknown).is_none()
            || extra.any(|top| top.covers(name))
    });
    let why = match File::open(&path).ok().and_then(parse_file) {
        Some(_) if is_writable => "Codex could change it",
        Some(settings) => return Some(settings),
        None => "it is not readable TOML",
    };
    tracing::warn!("no model provider is taken from {}: {why}", path.display());
    None
}

fn provider_name(settings: &Value) -> &str {
    settings["model_provider"].as_str().unwrap_or(VENDOR)
}

fn texts(table: &Value) -> impl Iterator<Item = (String, String)> {
    let entries = table.as_object().into_iter().flatten();
    entries.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())))
}

/// JSON's scalars are TOML's too.
fn add_flags(flags: &mut Vec<String>, path: &str, value: &Value) {
    match value {
        Value::Null => {}
        Value::Object(table) => {
            for (key, value) in table {
                add_flags(flags, &format!("{path}.{key}"), value);
            }
        }
        _ => flags.push(format!("--config={path}={value}")),
    }
}

impl Codex {
    pub fn read(arguments: &[OsString], home: &Path, policy: &Policy) -> Codex {
        let flags = Flags::parse(arguments);
        Codex {
            believed: flags.over(|name| read_users(policy, name)),
            seen: flags.over(|name| read_hosts(home, name)),
            is_local: flags.is_local,
            flags_end: flags.end,
        }
    }

    /// The usual URL of the built-in provider on loopback, if one is chosen.
    fn local_provider(&self) -> Option<(&'static str, &'static str)> {
        let chosen = match self.is_local {
            true => self.believed["oss_provider"].as_str().unwrap_or(LOCAL[0].0),
            false => provider_name(&self.believed),
        };
        LOCAL.into_iter().find(|(name, _)| *name == chosen)
    }

    /// The name of the setting that holds the base URL.
    fn url_setting(&self) -> Vec<&str> {
        match provider_name(&self.believed) {
            VENDOR => vec!["openai_base_url"],
            name => vec!["model_providers", name, "base_url"],
        }
    }

    fn url_in<'a>(&self, settings: &'a Value) -> Option<&'a str> {
        let path = self.url_setting();
        path.iter().fold(settings, |at, key| &at[key]).as_str()
    }

    pub fn choice(&self, model: &ModelService, environment: &Environment) -> Choice {
        if let Some((_, usual)) = self.local_provider() {
            let mut url = setting(environment, LOCAL_URL).unwrap_or(usual.into());
            // Ollama's own calls lie beside /v1.
            if let Ok(parsed) = Url::parse(&url) {
                let root = parsed[..Position::AfterPath].trim_end_matches('/');
                url = root.trim_end_matches("/v1").into();
            }
            let url = (LOCAL_URL.into(), Some(url));
            return Choice {
                url,
                ..Choice::default()
            };
        }
        let mut choice = Choice::from_variables(model, environment);
        let url = self.url_in(&self.believed).map(String::from);
        choice.url = (format!("Codex's {}", self.url_setting().join(".")), url);
        let name = provider_name(&self.believed);
        let provider = &self.believed["model_providers"][name];
        if name == VENDOR {
            return choice;
        }
        // One that we know nothing of, such as the built-in one for Bedrock.
        if !provider.is_object() {
            return Choice::default();
        }
        if provider["requires_openai_auth"] != true {
            choice.keys.clear();
        }
        if let Some(variable) = provider["env_key"].as_str() {
            choice.keys = vec![(variable.into(), "authorization".into())];
        }
        choice.headers.extend(texts(&provider["http_headers"]));
        for (name, variable) in texts(&provider["env_http_headers"]) {
            let value = setting(environment, &variable);
            choice.headers.extend(value.map(|value| (name, value)));
        }
        if let Some(token) = provider["experimental_bearer_token"].as_str() {
            choice
                .headers
                .push(("authorization".into(), format!("Bearer {token}")));
        }
        choice
    }

    /// Each start would otherwise leave a question about GitHub. The user's own word stands.
    pub fn quiet_flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        if self.seen["check_for_update_on_startup"].is_null() {
            add_flags(&mut flags, "check_for_update_on_startup", &false.into());
        }
        if self.seen["features"]["plugins"].is_null() && self.seen["plugins"].is_null() {
            add_flags(&mut flags, "features.plugins", &false.into());
        }
        flags
    }

    /// The flags that send it to the relay's service.
    pub fn redirect(&self, environment: &mut Environment) -> Vec<String> {
        let name = provider_name(&self.believed);
        let seen_url = self.url_in(&self.seen);
        let differs = self.seen["model_provider"]
            .as_str()
            .is_some_and(|it| it != name)
            || seen_url.is_some() && seen_url != self.url_in(&self.believed);
        // If it was the user who chose that model, their prompts must not go to another.
        if differs && !self.is_local {
            tracing::warn!(
                "the settings in the wrapped Codex's home name a model service, which gets no key and \
                 needs --net, since Codex can change them; name it in your own ~/.codex/config.toml instead"
            );
            return Vec::new();
        }
        let mut flags = Vec::new();
        let is_users_own = name != VENDOR || self.url_in(&self.believed).is_some();
        for key in ["model", "model_provider", "oss_provider"] {
            if self.seen[key].is_null() && (is_users_own || self.is_local) {
                add_flags(&mut flags, key, &self.believed[key]);
            }
        }
        if self.local_provider().is_some() {
            environment.overrule(LOCAL_URL, format!("{}/v1", keys::local_url()));
            return flags;
        }
        let mut provider = self.believed["model_providers"][name].clone();
        if let Some(table) = provider.as_object_mut() {
            table.retain(|key, _| !KEPT_OUTSIDE.contains(&key.as_str()));
        }
        add_flags(&mut flags, &format!("model_providers.{name}"), &provider);
        let setting = self.url_setting().join(".");
        add_flags(&mut flags, &setting, &keys::local_url().into());
        flags
    }
}
