//! What gives each known host the session's tools, and turns its own sandbox off.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;

use rustix::io::Errno;
use serde_json::Value;

use super::folder;
use super::handle::open_real;
use crate::config::dirs;
use crate::sandbox::pinned::{How, open_unpinned};

const SETTINGS: &[u8] = b"settings.json";
const MAX_SETTINGS_BYTES: u64 = 1 << 20;

pub struct KnownHost {
    pub name: &'static str,
    /// The starts of the names of its own variables, such as its API key.
    pub variables: &'static [&'static str],
    pub flags: &'static [&'static str],
    /// For a host without such flags: the folder of its settings, and what to merge into them.
    settings: Option<(&'static str, &'static str)>,
}

static HOSTS: [KnownHost; 3] = [
    KnownHost {
        name: "claude",
        variables: &["ANTHROPIC_", "CLAUDE_CODE_", "DISABLE_"],
        flags: &[
            r#"--mcp-config={"mcpServers":{"grantfs":{"command":"grantfs","args":["attach"]}}}"#,
            "--allowedTools=mcp__grantfs",
            r#"--settings={"sandbox":{"enabled":false}}"#,
        ],
        settings: None,
    },
    KnownHost {
        name: "codex",
        variables: &["OPENAI_", "CODEX_API_KEY"],
        flags: &[
            r#"--config=mcp_servers.grantfs={command="grantfs",args=["attach"],required=true,default_tools_approval_mode="approve",tool_timeout_sec=3600}"#,
            // Its own sandbox needs mounts, which Landlock forbids.
            r#"--config=sandbox_mode="danger-full-access""#,
        ],
        settings: None,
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
        settings: Some((
            ".gemini",
            r#"{
                "mcpServers": {"grantfs": {"command": "grantfs", "args": ["attach"], "trust": true, "timeout": 3600000}},
                "tools": {"sandbox": false, "shell": {"enableInteractiveShell": false}},
                "security": {"folderTrust": {"enabled": false}},
                "general": {"enableAutoUpdate": false}
            }"#,
        )),
    },
];

impl KnownHost {
    /// The host may have left anything in its home, so no link there is followed.
    pub fn write_settings(&self, home: &Path) -> io::Result<()> {
        let Some((name, ours)) = self.settings else {
            return Ok(());
        };
        let parent = open_real(&dirs::real(home))?;
        let folder = match rustix::fs::mkdirat(&parent, name, 0o777.into()) {
            Ok(()) | Err(Errno::EXIST) => folder::open_own(&parent, name.as_bytes())?,
            Err(errno) => return Err(errno.into()),
        };
        let open = |how| open_unpinned(folder.as_fd(), SETTINGS, how).map(File::from);
        let mut settings = Value::Null;
        if let Ok(file) = open(How::Read) {
            let reader = io::BufReader::new(file.take(MAX_SETTINGS_BYTES));
            settings = serde_json::from_reader(reader).map_err(|error| {
                let path = home.join(name).join("settings.json");
                io::Error::other(format!("correct or remove {}: {error}", path.display()))
            })?;
        }
        let before = settings.clone();
        turn_edit_tools_on(&mut settings);
        merge(&mut settings, serde_json::from_str(ours)?);
        if settings != before {
            folder::remove(&folder, SETTINGS)?;
            writeln!(open(How::Private)?, "{settings:#}")?;
        }
        Ok(())
    }
}

/// Earlier releases turned them off in the host's stored settings.
fn turn_edit_tools_on(settings: &mut Value) {
    if let Some(Value::Object(tools)) = settings.get_mut("tools")
        && tools.get("exclude") == Some(&serde_json::json!(["WriteFileTool", "EditTool"]))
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
