//! Fits the user's settings to the sandbox, and notes what cannot work there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use url::Url;

use super::entry;
use super::files::blank_in_code;
use super::source::Source;
use crate::config::{Policy, dirs};
use crate::credentials;
use crate::policy::hosts::Endpoint;
use crate::run::known_hosts::document;
use crate::run::server::INHERITED;
use crate::run::which::which;
use crate::run::{Environment, packages};

/// These fetch a server before they start it.
const FETCHERS: [&str; 5] = ["npx", "bunx", "pnpx", "uvx", "pipx"];
/// A server needs no flag for these, nor for `INHERITED`.
const ALWAYS_SET: [&str; 6] = ["HOME", "PATH", "PWD", "SHELL", "TERM", "TMPDIR"];
const HOME_FORMS: [&str; 3] = ["~/", "$HOME/", "${HOME}/"];

pub struct Cleaner<'a> {
    source: &'a Source<'a>,
    /// The host's.
    home: &'a Path,
    policy: &'a Policy,
    environment: &'a Environment,
    /// The file being cleaned, and the keys that lead to the value.
    file: PathBuf,
    keys: Vec<String>,
    pub notes: BTreeSet<String>,
}

fn blank(text: &str) -> Option<String> {
    let blanked = credentials::blank(text.as_bytes())?;
    Some(String::from_utf8_lossy(&blanked).into())
}

/// Whether `value` is a secret by the setting's name, or by the flag before it.
fn is_named_secret(name: &str, value: &str) -> bool {
    // Codex's `env_key` holds a variable's name, and `SKIP_AUTH=1` is a switch.
    if name.starts_with("env_") || value.len() < 2 || blank(name).is_some() {
        return false;
    }
    let between = if name.starts_with('-') { ',' } else { ':' };
    let pair = |name: &str| blank(&format!("{}{between}{}", json!(name), json!(value)));
    // A secret inside the value, as in a URL, is found under any name.
    pair(name) != pair("-").map(|blanked| format!("{}{}", json!(name), &blanked[3..]))
}

impl<'a> Cleaner<'a> {
    pub fn new(
        source: &'a Source<'a>,
        home: &'a Path,
        policy: &'a Policy,
        environment: &'a Environment,
    ) -> Cleaner<'a> {
        Cleaner {
            source,
            home,
            policy,
            environment,
            file: PathBuf::new(),
            keys: Vec::new(),
            notes: BTreeSet::new(),
        }
    }

    pub fn clean(&mut self, file: &Path, settings: &mut Value) {
        self.file = file.into();
        for unusable in &self.source.user.unusable {
            let (setting, only) = unusable.split_once('=').unwrap_or((unusable, ""));
            let value = settings.pointer(&format!("/{setting}"));
            if value.is_some_and(|value| only.is_empty() || value == only) {
                document::take(settings, setting);
                self.keys = vec![setting.replace('/', ".")];
                self.note("does not hold inside, where grantfs's flags decide");
            }
        }
        self.keys.clear();
        self.visit(settings);
    }

    /// For a file that the host reads in place. Returns the twins of its rules that forbid.
    pub fn look_over(&mut self, file: &Path, settings: &mut Value) -> Value {
        let mut twins = json!({});
        for list in &self.source.user.forbidding {
            let rules = settings.pointer(&format!("/{list}"));
            let rules = rules.and_then(Value::as_array).into_iter().flatten();
            let found = Vec::from_iter(rules.filter_map(|it| self.source.twin(it.as_str()?)));
            if !found.is_empty() {
                *list.split('/').fold(&mut twins, |at, key| &mut at[key]) = found.into();
            }
        }
        self.clean(file, settings);
        twins
    }

    fn is_under(&self, key: &str) -> bool {
        self.keys.iter().any(|above| above == key)
    }

    /// The name of the MCP server whose entry is being cleaned.
    fn server(&self) -> Option<&String> {
        let servers = &self.source.user.servers;
        self.keys.iter().skip_while(|key| *key != servers).nth(1)
    }

    fn note(&mut self, what: &str) {
        let subject = match self.server() {
            Some(name) => format!("the MCP server {name}"),
            None => self.keys.join("."),
        };
        let file = self.file.display();
        self.notes.insert(format!("{subject} in {file} {what}"));
    }

    fn note_token(&mut self) {
        let relayed = self.source.user.relayed.as_ref();
        if !relayed.is_some_and(|key| self.is_under(key)) {
            self.note("has a token, which stays outside; --command-env passes one in a variable");
        }
    }

    /// False if the value is to be left out.
    fn visit(&mut self, value: &mut Value) -> bool {
        if self.source.user.rules.iter().any(|key| self.is_under(key)) {
            self.fit_rules(value);
            return true;
        }
        if self.keys.iter().rev().nth(1) == Some(&self.source.user.servers) {
            if let Some(arguments) = entry::arguments(value) {
                if entry::has_other_flags(&arguments) {
                    self.note(
                        "is this session inside: of its flags, only --deny and --protect hold",
                    );
                }
                // It may name a copy of grantfs that cannot be reached.
                if value["command"].is_string() {
                    value["command"] = "grantfs".into();
                    value["args"] = json!(["attach"]);
                } else {
                    value["command"] = json!(["grantfs", "attach"]);
                }
                document::take(value, "env");
            }
            // Codex would not start without it.
            document::take(value, "required");
            self.check_server(value);
        }
        match value {
            Value::Object(table) => table.retain(|key, inner| {
                self.keys.push(key.clone());
                let is_kept = self.visit(inner);
                self.keys.pop();
                is_kept
            }),
            Value::Array(items) => self.visit_list(items),
            Value::String(text) => return self.visit_text(text),
            _ => {}
        }
        true
    }

    fn visit_list(&mut self, items: &mut [Value]) {
        let mut flag = String::new();
        for item in items {
            let text = item.as_str().unwrap_or_default().to_owned();
            let is_value = flag.starts_with('-') && !flag.contains('=') && !text.starts_with('-');
            if is_value && is_named_secret(&flag, &text) || !self.visit(item) {
                *item = "*".repeat(text.len()).into();
                self.note_token();
            }
            flag = text;
        }
    }

    fn visit_text(&mut self, text: &mut String) -> bool {
        let key = self.keys.last().cloned().unwrap_or_default();
        let is_variable = self.keys.len() == 2 && self.keys[0] == "env";
        // The host then gets what stands for it inside.
        if is_variable && key.ends_with("_BASE_URL") {
            if std::env::var(&key).is_ok_and(|ours| ours == *text) {
                return false;
            }
            self.note("is not reached unless you export it too");
        }
        let is_header = |key: &String| {
            key.to_ascii_lowercase().ends_with("headers") && !key.starts_with("env_")
        };
        let is_reference = text.contains('$') || text.contains("{env:");
        if self.keys.iter().rev().take(2).any(is_header) && !is_reference
            || is_named_secret(&key, text)
        {
            self.note_token();
            return false;
        }
        // A hook may be a guard that looks for `password=`.
        let blanked = match self.is_under("hooks") {
            true => blank_in_code(text.as_bytes(), b'x'),
            false => credentials::blank(text.as_bytes()),
        };
        if let Some(blanked) = blanked {
            *text = String::from_utf8_lossy(&blanked).into();
            self.note_token();
            // Asterisks would be sent in place of the key that the relay has.
            if text.bytes().all(|byte| byte == b'*') {
                return false;
            }
        }
        *text = self.move_paths(text);
        true
    }

    /// A rule is never left out. Blanking only widens one, so one that allows gets no wildcard.
    fn fit_rules(&mut self, value: &mut Value) {
        match value {
            Value::Object(table) => {
                for (key, mut inner) in std::mem::take(table) {
                    self.keys.push(key.clone());
                    self.fit_rules(&mut inner);
                    self.keys.pop();
                    if let Some(twin) = self.source.twin(&key) {
                        table.entry(twin).or_insert(inner.clone());
                    }
                    table.insert(key, inner);
                }
            }
            Value::Array(rules) => {
                rules.iter_mut().for_each(|rule| self.fit_rules(rule));
                let twins = rules.iter().filter_map(|it| self.source.twin(it.as_str()?));
                let twins = Vec::from_iter(twins.map(Value::from));
                rules.extend(twins);
            }
            Value::String(rule) => {
                let allows = self.keys.iter().any(|key| key.starts_with("allow"));
                let blank = if allows { b'x' } else { b'*' };
                if let Some(blanked) = blank_in_code(rule.as_bytes(), blank) {
                    *rule = String::from_utf8_lossy(&blanked).into();
                }
            }
            _ => {}
        }
    }

    fn move_paths(&mut self, text: &str) -> String {
        let ends_word = |it: char| it.is_whitespace() || "\"';=|&()".contains(it);
        if let Some(moved) = self.move_path(text) {
            return moved;
        }
        let mut moved = String::new();
        for part in text.split_inclusive(ends_word) {
            let word = part.trim_end_matches(ends_word);
            moved += &self.move_path(word).unwrap_or(word.into());
            moved += &part[word.len()..];
        }
        moved
    }

    /// How the host reaches a file of the user's. `None` if `word` names none, or may stay.
    fn move_path(&mut self, word: &str) -> Option<String> {
        let in_home = HOME_FORMS.iter().find_map(|form| word.strip_prefix(form));
        let path = in_home.map_or(word.into(), |rest| self.source.home.join(rest));
        let is_users = path.starts_with(&self.source.home) && path != self.source.home;
        if !path.is_absolute() || !(path.is_file() || is_users && path.is_dir()) {
            return None;
        }
        if let Some(name) = self.source.name_of(&path) {
            let stays = in_home.is_some_and(|rest| name == Path::new(rest));
            return (!stays).then(|| self.home.join(name).display().to_string());
        }
        self.check_readable(&path);
        in_home.map(|_| path.display().to_string())
    }

    fn check_readable(&mut self, path: &Path) {
        let real = dirs::real(path);
        if !self.environment.confinement.may_read(&real) && self.policy.entry_for(&real).is_none() {
            self.note(&format!(
                "needs --command-read {}",
                real.as_path().display()
            ));
        }
    }

    fn check_server(&mut self, server: &Value) {
        if server["enabled"] == false {
            return;
        }
        let has_network = self.environment.confinement.network;
        let url = server["url"].as_str().or(server["httpUrl"].as_str());
        if let Some(url) = url.and_then(|url| Url::parse(url).ok())
            && let Ok(endpoint) = Endpoint::of_url(&url)
            && !has_network
            && !packages::is_approved(self.policy, &endpoint)
        {
            self.note(&format!("needs --net {endpoint}"));
        }
        let command = &server["command"];
        if let Some(program) = command.as_str().or(command[0].as_str()) {
            let name = program.rsplit('/').next().unwrap_or_default();
            if FETCHERS.contains(&name) && !has_network && self.environment.caches.is_none() {
                self.note("needs --net @packages, unless the project has it installed");
            } else if ["docker", "podman"].contains(&name) {
                self.note("cannot work inside, where no container can be started");
            } else if let Some(path) = which(program.as_ref())
                && name == program
                && name != "grantfs"
            {
                self.check_readable(&path);
            }
        }
        self.check_variables(server);
    }

    /// Hosts have many ways to name a variable, so any word that is one of ours counts.
    fn check_variables(&mut self, value: &Value) {
        let text = match value {
            Value::Object(table) => return table.values().for_each(|it| self.check_variables(it)),
            Value::Array(items) => return items.iter().for_each(|it| self.check_variables(it)),
            other => other.as_str().unwrap_or_default(),
        };
        for name in text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_') {
            let is_passed = ALWAYS_SET.contains(&name)
                || INHERITED.contains(&name)
                || self.environment.added(name).is_some();
            let is_variable = name.starts_with(|it: char| it.is_ascii_uppercase());
            if is_variable && !is_passed && std::env::var_os(name).is_some() {
                self.note(&format!("needs --command-env {name}"));
            }
        }
    }
}
