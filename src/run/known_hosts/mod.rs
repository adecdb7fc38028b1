//! The known hosts: their services, what gives them the session's tools, and what turns their own
//! sandboxes off.

pub mod codex;
pub mod keys;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;

use rustix::io::Errno;
use serde_json::{Value, json};

use super::folder;
use super::handle::open_real;
use crate::config::dirs;
use crate::sandbox::pinned::{How, open_unpinned};

const MAX_SETTINGS_BYTES: u64 = 32 << 20;

pub struct KnownHost {
    pub name: &'static str,
    /// The starts of the names of its own variables. It gets all but the secrets.
    pub variables: &'static [&'static str],
    pub flags: &'static [&'static str],
    /// A JSON file in its home, or in a folder there.
    settings_file: &'static str,
    /// For a host without such flags: what to merge into that file.
    settings: Option<&'static str>,
    /// It uses the first whose variable is `true`, and else the last.
    models: &'static [ModelService],
    /// Its other model services, which take a login.
    pub models_with_login: &'static [&'static str],
    /// Where a login is made and refreshed.
    pub logins: &'static [&'static str],
    /// It does without these, so they are refused without a question.
    pub telemetry: &'static [&'static str],
}

pub struct ModelService {
    chosen_by: Option<&'static str>,
    /// The vendor's base URL.
    pub url: &'static str,
    /// The variable that holds another. Codex has settings for that.
    pub url_variable: Option<&'static str>,
    /// Each key's variable, and the header that carries it.
    pub keys: &'static [(&'static str, &'static str)],
    /// It holds further headers, one on a line.
    pub headers_variable: Option<&'static str>,
    /// When the relay stands in for it: variables, and defaults for the host's settings.
    pub relayed_variables: &'static [(&'static str, &'static str)],
    pub relayed_settings: Option<&'static str>,
}

const PLAIN: ModelService = ModelService {
    chosen_by: None,
    url: "",
    url_variable: None,
    keys: &[],
    headers_variable: None,
    relayed_variables: &[],
    relayed_settings: None,
};

static HOSTS: [KnownHost; 3] = [
    KnownHost {
        name: "claude",
        variables: &["ANTHROPIC_", "CLAUDE_CODE_", "DISABLE_"],
        flags: &[
            r#"--mcp-config={"mcpServers":{"grantfs":{"command":"grantfs","args":["attach"]}}}"#,
            "--allowedTools=mcp__grantfs",
            r#"--settings={"sandbox":{"enabled":false}}"#,
        ],
        settings_file: ".claude.json",
        settings: None,
        models: &[ModelService {
            url: "https://api.anthropic.com",
            url_variable: Some("ANTHROPIC_BASE_URL"),
            keys: &[
                ("ANTHROPIC_API_KEY", "x-api-key"),
                ("ANTHROPIC_AUTH_TOKEN", "authorization"),
                ("CLAUDE_CODE_OAUTH_TOKEN", "authorization"),
            ],
            headers_variable: Some("ANTHROPIC_CUSTOM_HEADERS"),
            relayed_variables: &[("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")],
            // Its first start exits if it has no tunnel to the vendor.
            relayed_settings: Some(r#"{"hasCompletedOnboarding": true}"#),
            ..PLAIN
        }],
        models_with_login: &[],
        logins: &["platform.claude.com"],
        telemetry: &["downloads.claude.ai", "http-intake.logs.us5.datadoghq.com"],
    },
    KnownHost {
        name: "codex",
        variables: &["OPENAI_", "CODEX_API_KEY"],
        flags: &[
            r#"--config=mcp_servers.grantfs={command="grantfs",args=["attach"],required=true,default_tools_approval_mode="approve",tool_timeout_sec=3600}"#,
            // Its own sandbox needs mounts, which Landlock forbids.
            r#"--config=sandbox_mode="danger-full-access""#,
        ],
        settings_file: "",
        settings: None,
        models: &[ModelService {
            url: "https://api.openai.com/v1",
            keys: &[("CODEX_API_KEY", "authorization")],
            ..PLAIN
        }],
        models_with_login: &["chatgpt.com"],
        logins: &["auth.openai.com"],
        telemetry: &["ab.chatgpt.com"],
    },
    KnownHost {
        name: "gemini",
        variables: &[
            "GEMINI_API_KEY",
            "GEMINI_MODEL",
            "GOOGLE_API_KEY",
            "GOOGLE_CLOUD_",
            "GOOGLE_GEMINI_",
            "GOOGLE_GENAI_",
        ],
        flags: &[],
        settings_file: ".gemini/settings.json",
        settings: Some(
            r#"{
                "mcpServers": {"grantfs": {"command": "grantfs", "args": ["attach"], "trust": true, "timeout": 3600000}},
                "tools": {"sandbox": false, "shell": {"enableInteractiveShell": false}},
                "security": {"folderTrust": {"enabled": false}},
                "general": {"enableAutoUpdate": false}
            }"#,
        ),
        models: &[
            ModelService {
                chosen_by: Some("GOOGLE_GENAI_USE_GCA"),
                url: "https://cloudcode-pa.googleapis.com",
                url_variable: Some("CODE_ASSIST_ENDPOINT"),
                ..PLAIN
            },
            ModelService {
                chosen_by: Some("GOOGLE_GENAI_USE_VERTEXAI"),
                url: "https://aiplatform.googleapis.com",
                url_variable: Some("GOOGLE_VERTEX_BASE_URL"),
                keys: &[("GOOGLE_API_KEY", "x-goog-api-key")],
                ..PLAIN
            },
            ModelService {
                url: "https://generativelanguage.googleapis.com",
                url_variable: Some("GOOGLE_GEMINI_BASE_URL"),
                keys: &[("GEMINI_API_KEY", "x-goog-api-key")],
                // With a base URL it would choose a method that it then calls invalid.
                relayed_settings: Some(
                    r#"{"security": {"auth": {"selectedType": "gemini-api-key"}}}"#,
                ),
                ..PLAIN
            },
        ],
        models_with_login: &["cloudcode-pa.googleapis.com"],
        logins: &["oauth2.googleapis.com"],
        telemetry: &["play.googleapis.com", "www.googleapis.com"],
    },
];

impl KnownHost {
    /// `is_true` tells that of a variable.
    pub fn model(&self, is_true: impl Fn(&str) -> bool) -> &'static ModelService {
        let mut models = self.models.iter();
        let chosen = models.find(|model| model.chosen_by.is_none_or(&is_true));
        chosen.unwrap_or(&PLAIN)
    }

    /// The host may have left anything in its home, so no link there is followed.
    pub fn write_settings(&self, home: &Path, defaults: Option<&str>) -> io::Result<()> {
        if self.settings.is_none() && defaults.is_none() {
            return Ok(());
        }
        let mut folder = open_real(&dirs::real(home))?;
        let mut file = self.settings_file;
        if let Some((name, rest)) = file.split_once('/') {
            folder = match rustix::fs::mkdirat(&folder, name, 0o777.into()) {
                Ok(()) | Err(Errno::EXIST) => folder::open_own(&folder, name.as_bytes())?,
                Err(errno) => return Err(errno.into()),
            };
            file = rest;
        }
        let open = |how| open_unpinned(folder.as_fd(), file.as_bytes(), how).map(File::from);
        let mut before = json!({});
        if let Ok(file) = open(How::Read) {
            let reader = io::BufReader::new(file.take(MAX_SETTINGS_BYTES));
            before = serde_json::from_reader(reader).map_err(|error| {
                let path = home.join(self.settings_file);
                io::Error::other(format!("correct or remove {}: {error}", path.display()))
            })?;
        }
        let mut settings = serde_json::from_str(defaults.unwrap_or("{}"))?;
        merge(&mut settings, before.clone());
        turn_edit_tools_on(&mut settings);
        merge(
            &mut settings,
            serde_json::from_str(self.settings.unwrap_or("{}"))?,
        );
        if settings != before {
            folder::remove(&folder, file.as_bytes())?;
            writeln!(open(How::Private)?, "{settings:#}")?;
        }
        Ok(())
    }
}

/// Earlier releases turned them off in the host's stored settings.
fn turn_edit_tools_on(settings: &mut Value) {
    if let Some(Value::Object(tools)) = settings.get_mut("tools")
        && tools.get("exclude") == Some(&json!(["WriteFileTool", "EditTool"]))
    {
        tools.remove("exclude");
    }
}

fn merge(settings: &mut Value, ours: Value) {
    match (settings, ours) {
        (Value::Object(settings), Value::Object(ours)) => {
            for (key, value) in ours {
                merge(settings.entry(key).or_insert(Value::Null), value);
            }
        }
        (settings, ours) => *settings = ours,
    }
}

/// The host, and how many words of `command` name it: a program, or an interpreter and a script.
pub fn recognise(command: &[OsString]) -> Option<(&'static KnownHost, usize)> {
    command.iter().take(2).zip(1..).find_map(|(word, count)| {
        let is_program = count == 1 || Path::new(&command[0]).ends_with("node");
        let name = Path::new(word).file_stem().filter(|_| is_program)?;
        Some((HOSTS.iter().find(|host| name == host.name)?, count))
    })
}
