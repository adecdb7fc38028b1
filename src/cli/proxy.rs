use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::policy_flags::{IfEmpty, PolicyFlags, warn_of_unused_flags};
use super::{Stop, locate};
use crate::config::dirs::real;
use crate::config::{Dirs, absolute, server, units};
use crate::coordinator::{Mode, Session, Startup};
use crate::proxy::remote::{self, RemoteSettings, settings};
use crate::proxy::{self, EraChoice, Server};
use crate::run::server::{Launch, ServerOptions, reaper};

const USAGE: &str =
    "grantfs proxy [OPTIONS] -- <CMD>...\n       grantfs proxy [OPTIONS] --url <URL>";
const EXAMPLES: &str = "Examples:
  grantfs proxy --write ~/notes -- node server.mjs
  grantfs proxy --read ~/notes --url https://example.com/mcp \
  --header 'Authorization: Bearer {env:TOKEN}'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = USAGE)]
pub struct Args {
    /// A local server's command, after --
    #[arg(last = true, required_unless_present = "url", value_name = "CMD")]
    command: Vec<OsString>,
    /// The MCP version to use when the agent opens with server/discover
    #[arg(long, value_enum, default_value_t)]
    era: EraChoice,
    #[command(flatten)]
    local: LocalFlags,
    #[command(flatten)]
    remote: RemoteFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "A local server")]
#[group(multiple = true, conflicts_with = "url")]
struct LocalFlags {
    /// Let the server itself read this file or folder, such as its own modules
    #[arg(long, value_name = "PATH")]
    server_read: Vec<PathBuf>,
    /// Let the server itself read and change this path, outside patterns, log and undo
    #[arg(long, value_name = "PATH")]
    server_write: Vec<PathBuf>,
    /// Let the server use the network, but no Unix socket
    #[arg(long)]
    server_net: bool,
    /// Give the server an environment variable: ours of that name, or this value
    #[arg(long, value_name = "NAME[=VALUE]")]
    server_env: Vec<OsString>,
    /// Run the server unconfined: it can then open any of your files itself
    #[arg(long, conflicts_with_all = ["server_read", "server_write", "server_net"])]
    no_server_sandbox: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "A remote server")]
#[group(multiple = true, conflicts_with = "command")]
struct RemoteFlags {
    /// Its Streamable HTTP endpoint: https, or http on loopback
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    /// A header for every request. {env:NAME} and {file:PATH} in it keep secrets off the command
    /// line
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Trust the certificates in this PEM file too
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Fail a request about which the server says nothing for this long [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    stall_time: Option<Duration>,
}

impl LocalFlags {
    fn for_log(&self) -> Vec<String> {
        let mut flags = Vec::new();
        for path in &self.server_read {
            let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
            flags.push(format!("--server-read={}", path.display()));
        }
        for variable in self.server_env.iter().map(|text| text.to_string_lossy()) {
            let name = variable.split('=').next().unwrap_or_default();
            flags.push(format!("--server-env={name}"));
        }
        flags.extend(self.server_net.then(|| "--server-net".into()));
        flags.extend(self.no_server_sandbox.then(|| "--no-server-sandbox".into()));
        flags
    }
}

impl RemoteFlags {
    fn settings(&self, dirs: &Dirs, message_bytes: usize) -> Result<RemoteSettings, String> {
        let locate = |path: &Path| absolute(path, dirs.home.as_ref());
        let url = self.url.as_deref().unwrap_or_default();
        let headers = self
            .header
            .iter()
            .map(|header| settings::parse_header(header, locate));
        Ok(RemoteSettings {
            url: settings::parse_url(url).map_err(|why| format!("--url: {why}"))?,
            headers: headers.collect::<Result<_, _>>()?,
            extra_roots: match &self.ca_file {
                Some(file) => settings::read_certificates(&locate(file)?)?,
                None => Vec::new(),
            },
            stall_time: self.stall_time.unwrap_or(Duration::from_secs(300)),
            message_bytes,
        })
    }
}

pub fn run(args: Args, matches: &clap::ArgMatches) -> Result<(), Stop> {
    let (local, remote, mut policy) = (args.local, args.remote, args.policy);
    // The server that a token is for must not be able to read the token's file.
    for header in &remote.header {
        policy.own_files.extend(settings::secret_files(header));
    }
    policy.server_write.clone_from(&local.server_write);
    if !local.server_read.is_empty() || !local.server_write.is_empty() {
        policy.if_empty = IfEmpty::Allow;
    }
    let (mut policy, dirs) = policy.build(None, matches)?;
    policy.written.server_flags = local.for_log();
    let is_local = remote.url.is_none();
    for path in policy.extra_access.server_write.iter().filter(|_| is_local) {
        let flag = format!("--server-write={path}");
        policy.written.server_flags.push(flag);
        tracing::warn!(
            "the server can read and change all of {path} itself: no pattern, approval, log or undo applies there"
        );
    }
    warn_of_unused_flags(&policy);
    let uses_network = local.server_net || local.no_server_sandbox || !is_local;
    policy
        .server
        .check(local.no_server_sandbox, uses_network)
        .map_err(Stop::Usage)?;
    for written in &local.server_read {
        let path = real(&locate(written, &dirs)?);
        server::check_readable(&policy, "--server-read", &path).map_err(Stop::Usage)?;
    }
    let limit = policy.limits.message_bytes;
    let options = ServerOptions {
        read: local.server_read,
        network: local.server_net,
        unconfined: local.no_server_sandbox,
    };
    if options.unconfined {
        tracing::warn!(
            "--no-server-sandbox: THE SERVER IS NOT CONFINED. It can open any of your files and \
             approve its own requests"
        );
    }
    let plan = || Launch::plan(&args.command, &options, &policy, &dirs);
    let mut launch = is_local.then(plan).transpose()?;

    // The spawner is forked before any secret is read.
    let startup = Startup::begin(Mode::Proxy, policy, dirs.clone())?;
    let (name, children) = match &mut launch {
        Some(launch) => {
            launch.pass_on(&local.server_env)?;
            let children = (0..args.era.max_starts()).map(|_| reaper::start(launch));
            (command_name(&args.command), children.collect())
        }
        None => {
            let settings = remote.settings(&dirs, limit).map_err(Stop::Usage)?;
            let name = settings::shown(&settings.url);
            (name, remote::start(settings).map(|child| vec![child]))
        }
    };
    let advice = launch.as_ref().map(Launch::advice).unwrap_or_default();
    let server = children.and_then(|children| Server::new(children, advice));
    let server = server.map_err(|error| format!("cannot start the server: {error}"))?;
    let frontend = async |session: &'static Session, input, output| {
        session.prompts.introduce(&name);
        proxy::run(session, input, output, &server, args.era).await
    };
    Ok(startup.run(frontend, async || _ = server.stop().await)?)
}

/// The program and its script. Later arguments may hold secrets, and the name goes into the log.
fn command_name(command: &[OsString]) -> String {
    let script = command.get(1).filter(|word| Path::new(word).is_file());
    let words = command.first().into_iter().chain(script);
    Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" ")
}
