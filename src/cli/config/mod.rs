//! `grantfs config`: what a host needs in order to start a session.

mod changes;
mod install;
mod program;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{ArgMatches, Args as _};
use serde_json::{Map, json};

use super::Stop;
use super::output::print;
use super::policy_flags::PolicyFlags;
use crate::config::{Dirs, Profile, absolute};

/// Codex would give up on a call after 300 s. Our own limits, such as `command_time`, come first.
const CODEX_CALL_SECONDS: u32 = 86_400;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  grantfs config claude-code ~/project --read ~/docs --install")]
pub struct Args {
    /// The agent to configure
    #[arg(value_name = "AGENT")]
    host: Host,
    /// A folder in which every operation is allowed
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Merge the entry into the agent's own file, and keep a backup in grantfs's state folder
    #[arg(long)]
    install: bool,
    #[command(flatten)]
    policy: PolicyFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Host {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    Vscode,
    Codex,
    Gemini,
}

impl Host {
    fn file(self) -> &'static str {
        match self {
            Host::ClaudeDesktop => "claude_desktop_config.json (Settings, Developer, Edit Config)",
            Host::ClaudeCode => ".mcp.json in the project",
            Host::Cursor => "~/.cursor/mcp.json, or .cursor/mcp.json in the project",
            Host::Vscode => ".vscode/mcp.json in the workspace",
            Host::Codex => "~/.codex/config.toml",
            Host::Gemini => "~/.gemini/settings.json, or .gemini/settings.json in the project",
        }
    }

    /// The file that `--install` changes.
    fn path(self, project: &Path, dirs: &Dirs) -> Result<PathBuf, String> {
        let moved = |name| std::env::var_os(name).filter(|folder| !folder.is_empty());
        let path = match self {
            Host::ClaudeDesktop => dirs
                .config
                .with_file_name("Claude/claude_desktop_config.json"),
            Host::ClaudeCode => project.join(".mcp.json"),
            Host::Cursor => "~/.cursor/mcp.json".into(),
            Host::Vscode => project.join(".vscode/mcp.json"),
            Host::Codex => {
                Path::new(&moved("CODEX_HOME").unwrap_or("~/.codex".into())).join("config.toml")
            }
            Host::Gemini => Path::new(&moved("GEMINI_CLI_HOME").unwrap_or("~".into()))
                .join(".gemini/settings.json"),
        };
        absolute(&path, dirs.home.as_ref())
    }

    /// What the host's own approvals do to a first try.
    fn advice(self) -> Option<&'static str> {
        match self {
            Host::ClaudeCode => Some(
                "Claude Code asks before each tool; `claude -p` cannot ask, and needs \
                 --allowedTools mcp__grantfs",
            ),
            Host::Codex => Some(
                "Codex asks before a tool that changes files, and `codex exec` cancels the call; \
                 add default_tools_approval_mode = \"approve\" to leave that to grantfs",
            ),
            Host::Gemini => Some(
                "Gemini CLI starts servers only in a folder that you trust, and asks before each \
                 tool; add \"trust\": true to leave that to grantfs",
            ),
            Host::ClaudeDesktop | Host::Cursor | Host::Vscode => None,
        }
    }

    /// The key of the servers in its file.
    fn servers(self) -> &'static str {
        match self {
            Host::Codex => "mcp_servers",
            Host::Vscode => "servers",
            _ => "mcpServers",
        }
    }

    fn configuration(self, command: &str, arguments: &[String]) -> String {
        // Without these, the host's sessions would keep their records where `log` and `undo` do
        // not look.
        let mut environment = Map::new();
        for name in ["XDG_STATE_HOME", "XDG_CONFIG_HOME"] {
            environment.extend(std::env::var(name).map(|value| (name.into(), value.into())));
        }
        if self == Host::Codex {
            // Codex does not wait for a server that is not required, and does not start in any
            // folder if a required one exits.
            let arguments = [arguments, &["--or-empty".into()]].concat();
            // JSON's strings and arrays are TOML's too.
            let mut text = format!(
                "[mcp_servers.grantfs]\ncommand = {}\nargs = {}\nrequired = true\n\
                 tool_timeout_sec = {CODEX_CALL_SECONDS}\nomit_tools_from = [\"deferred\"]",
                json!(command),
                json!(arguments)
            );
            for (name, value) in &environment {
                text += &format!("\nenv.{name} = {value}");
            }
            return text;
        }
        let mut server = json!({"command": command, "args": arguments});
        if matches!(self, Host::ClaudeCode | Host::Cursor | Host::Vscode) {
            server["type"] = "stdio".into();
        }
        if self == Host::ClaudeCode {
            // Otherwise the model must search for the tools first.
            server["alwaysLoad"] = true.into();
        }
        if !environment.is_empty() {
            server["env"] = environment.into();
        }
        format!("{:#}", json!({self.servers(): {"grantfs": server}}))
    }
}

fn text(word: OsString) -> Result<String, String> {
    let text = word
        .into_string()
        .map_err(|word| format!("{word:?} is not UTF-8, which a host's configuration must be"))?;
    if text.contains("${") {
        tracing::warn!(
            "hosts take ${{...}} for a variable, so {text:?} may not reach grantfs as it is"
        );
    }
    Ok(text)
}

/// A host starts us in a folder of its choice, and with little of the user's environment.
fn portable(id: &str, value: &OsStr, dirs: &Dirs) -> Result<OsString, String> {
    let locate = |path: &Path| absolute(path, dirs.home.as_ref()).map(PathBuf::into_os_string);
    match (id, value.to_str().and_then(|value| value.split_once('='))) {
        ("folders" | "read" | "write" | "root" | "command_read" | "command_write", _) => {
            locate(value.as_ref())
        }
        ("allow", Some((ops, path))) => {
            Ok([ops.into(), locate(path.as_ref())?].join(OsStr::new("=")))
        }
        ("profile", _) => {
            let profile = Profile::find(value.as_ref(), dirs, &crate::mcp::tool_names())?;
            Ok(profile.file.map_or(value.into(), PathBuf::into_os_string))
        }
        _ => Ok(value.into()),
    }
}

/// The arguments of `serve` that mean the same, in their order: relative paths start at the first
/// folder.
fn serve_arguments(matches: &ArgMatches, dirs: &Dirs) -> Result<Vec<String>, String> {
    let mut placed = vec![(0, vec!["serve".to_owned()])];
    let command = Args::augment_args(clap::Command::new("config"));
    for argument in command.get_arguments() {
        let id = argument.get_id().as_str();
        let is_given = matches.value_source(id) == Some(ValueSource::CommandLine);
        if !is_given || ["host", "install"].contains(&id) {
            continue;
        }
        let places_given = matches.indices_of(id).into_iter().flatten();
        let values = matches.get_raw(id).into_iter().flatten();
        for (place, value) in places_given.zip(values) {
            let value = text(portable(id, value, dirs)?)?;
            let words = match argument.get_long() {
                None => vec![value],
                Some(flag) if !argument.get_action().takes_values() => vec![format!("--{flag}")],
                Some(flag) if value.starts_with('-') => vec![format!("--{flag}={value}")],
                Some(flag) => vec![format!("--{flag}"), value],
            };
            placed.push((place, words));
        }
    }
    placed.sort_by_key(|(place, _)| *place);
    Ok(placed.into_iter().flat_map(|(_, words)| words).collect())
}

/// The folder whose own file `--install` changes, for a host that has one for each project: the
/// first DIR, unless the working directory is one of them or there are none.
fn project(folders: &[PathBuf], dirs: &Dirs) -> Result<PathBuf, String> {
    let mut projects = Vec::new();
    for folder in folders {
        let real = absolute(folder, dirs.home.as_ref())?.canonicalize();
        projects.extend(real.ok().filter(|path| path.is_dir()));
    }
    let working = absolute(Path::new("."), None)?;
    Ok(match projects.first() {
        Some(first) if !projects.contains(&working) => first.clone(),
        _ => working,
    })
}

pub fn run(args: Args, matches: &ArgMatches) -> Result<(), Stop> {
    // A policy that would not start is better refused here than in a host's log.
    let (_, dirs) = args.policy.build(Some(args.folders.clone()), matches)?;
    let program = program::lasting_path(&dirs)
        .map_err(|error| format!("cannot find or copy grantfs itself: {error}"))?;
    let arguments = serve_arguments(matches, &dirs)?;
    let program = text(program.into())?;
    let configuration = args.host.configuration(&program, &arguments);
    if args.install {
        // No grant reaches the state folder, and no pattern would guard a backup elsewhere.
        let backups = dirs.state.join("backups");
        let project = project(&args.folders, &dirs)?;
        let file = args.host.path(&project, &dirs)?;
        let servers = args.host.servers();
        print(install::install(&file, &configuration, servers, &backups)?);
        if matches!(args.host, Host::ClaudeCode | Host::Vscode) {
            let shown = project.display();
            tracing::info!("this holds for one project: start the host in {shown}");
        }
    } else {
        print(configuration);
        tracing::info!(
            "this goes into {}, beside any servers that are there; --install puts it there",
            args.host.file()
        );
    }
    if let Some(advice) = args.host.advice() {
        tracing::info!("{advice}");
    }
    Ok(())
}
