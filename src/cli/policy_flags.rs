//! The flags that every session takes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Stop, locate};
use crate::config::dirs::SYSTEM_FOLDER;
use crate::config::limits::OUTPUT_RANGE;
use crate::config::settings::{Asked, ResultForm};
use crate::config::values::{Denied, Item, Wanted};
use crate::config::{Dirs, Policy, PolicyBuilder, Profile, absolute, parse_allow, units};
use crate::policy::Ops;
use crate::run::{packages, proxies};

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Policy")]
pub struct PolicyFlags {
    /// Pre-approve read, list and watch on a folder or one file
    #[arg(long, visible_alias = "read-only-dir", value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Pre-approve every operation on a folder or one file
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Pre-approve some of read, list, watch, create, write, delete and rename, as in
    /// read,write=out
    #[arg(long, value_name = "OPS=PATH", value_parser = parse_allow)]
    allow: Vec<(PathBuf, Ops)>,
    /// Grant nothing, but let the user approve paths under this folder when asked
    #[arg(long, value_name = "DIR")]
    root: Vec<PathBuf>,
    /// In serve, allow only what is also inside the workspace folders that the client lists
    #[arg(long)]
    confine_roots: bool,
    /// Keep no index: every search reads every file
    #[arg(long)]
    no_index: bool,
    /// Cap everything at read, list and watch
    #[arg(long)]
    read_only: bool,
    /// Hide what matches this gitignore pattern; '!GLOB' lifts a built-in one
    #[arg(long, value_name = "GLOB")]
    pub deny: Vec<String>,
    /// Keep what matches this pattern from being changed; '!GLOB' lifts a built-in one
    #[arg(long, value_name = "GLOB")]
    pub protect: Vec<String>,
    /// Hold these for the user's approval: delete, rename, overwrite, change for any, command, or
    /// net for a connection to a host that is not granted
    #[arg(long, value_name = "KINDS")]
    ask: Vec<Asked>,
    /// End grants this long after they are first made, such as 30m
    #[arg(long = "for", value_name = "DURATION", value_parser = units::duration)]
    lifetime: Option<Duration>,
    /// viewer, editor, admin, hardened, or your own TOML profile; flags add to it
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<PathBuf>,
    /// Copy the audit log to journald, where the session cannot rewrite it
    #[arg(long)]
    journald: bool,
    /// Cut a tool's reply at this many bytes [default: 65536, or 32000 for plain results]
    #[arg(long, value_name = "BYTES", value_parser = parse_output_bytes)]
    max_output: Option<usize>,
    /// Tools' results: plain, structured (with structuredContent), or auto to go by the agent's
    /// name [default: auto]
    #[arg(long, value_name = "FORM")]
    results: Option<ResultForm>,
    /// Skip fsync: faster, but a power cut can lose acknowledged changes
    #[arg(long)]
    no_sync: bool,
    /// Files that the command itself uses, which no grant may reach.
    #[arg(long = "own-file", hide = true)]
    pub own_files: Vec<PathBuf>,
    /// Set by a gateway, for a user's session.
    #[arg(long, hide = true)]
    gateway_role: Option<PathBuf>,
    #[command(flatten)]
    pub commands: CommandFlags,
    /// Set by `proxy`.
    #[arg(skip)]
    pub server_write: Vec<PathBuf>,
    #[arg(skip)]
    pub if_empty: IfEmpty,
}

/// What a policy without any path means.
#[derive(Default, PartialEq)]
pub enum IfEmpty {
    #[default]
    Refuse,
    Allow,
    GrantWorkingFolder,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Commands and wrapped agents")]
pub struct CommandFlags {
    /// Offer the tool run_command, which runs commands in a sandbox, under the policy
    #[arg(long)]
    pub commands: bool,
    /// Let commands read and run this file or folder too, such as a toolchain
    #[arg(long, value_name = "PATH")]
    command_read: Vec<PathBuf>,
    /// Let commands change this folder, such as a cache, outside patterns, log and undo
    #[arg(long, value_name = "PATH")]
    command_write: Vec<PathBuf>,
    /// Let commands reach a name, *.name, an address or localhost:PORT, by default on ports 443
    /// and 80; @packages is the registries that your package managers use
    #[arg(long, value_name = "HOST[:PORT]", value_parser = Wanted::read)]
    net: Vec<Wanted>,
    /// Refuse this host without a question, whatever --net says; by default on every port
    #[arg(long, value_name = "HOST[:PORT]", value_parser = Denied::read)]
    net_deny: Vec<Denied>,
    /// Let commands use the whole network, unchecked and unlogged
    #[arg(long)]
    command_net: bool,
    /// Give commands an environment variable: ours of that name, or this value
    #[arg(long, value_name = "NAME[=VALUE]")]
    command_env: Vec<String>,
}

fn parse_output_bytes(text: &str) -> Result<usize, String> {
    let (least, most) = OUTPUT_RANGE.into_inner();
    match units::size(text) {
        Ok(bytes) if bytes as usize >= least => Ok(most.min(bytes as usize)),
        _ => Err(format!("write a number of bytes, at least {least}")),
    }
}

impl PolicyFlags {
    /// `matches` gives the order of the flags, since relative paths start at the first folder.
    /// `folders` is `None` for a command that has no DIR argument.
    pub fn build(
        self,
        folders: Option<Vec<PathBuf>>,
        matches: &clap::ArgMatches,
    ) -> Result<(Policy, Dirs), Stop> {
        let takes_dirs = folders.is_some();
        let positions = |flag: &str| matches.indices_of(flag).into_iter().flatten();
        let mut allow: Vec<_> = positions("allow").zip(self.allow).collect();
        let lists = [
            ("read", self.read, Ops::VIEW),
            ("write", self.write, Ops::ALL),
            ("folders", folders.unwrap_or_default(), Ops::ALL),
        ];
        for (flag, paths, ops) in lists.into_iter().filter(|(_, paths, _)| !paths.is_empty()) {
            allow.extend(positions(flag).zip(paths.into_iter().map(|path| (path, ops))));
        }
        allow.sort_by_key(|(position, _)| *position);

        let dirs = Dirs::find()?;
        let tools = crate::mcp::tool_names();
        // The flags' paths come first, and the profile's patterns do: among patterns, the last
        // match decides.
        let mut builder = PolicyBuilder {
            allow: Vec::from_iter(allow.into_iter().map(|(_, allowed)| allowed)),
            ..PolicyBuilder::default()
        };
        let mut profiles = Vec::new();
        for name in self.profile.iter().chain(&self.gateway_role) {
            let profile = Profile::find(name, &dirs, &tools).map_err(Stop::Usage)?;
            profile.apply(&mut builder);
            profiles.push(profile.file.as_ref().unwrap_or(name).display().to_string());
        }
        if self.gateway_role.is_some() {
            // The peer is not this machine's user, so it approves nothing. The gateway bounds its
            // messages.
            (builder.settings.terminal_only, builder.settings.is_guest) = (true, true);
            builder.limits.message_bytes = 2 * crate::gateway::BODY_BYTES;
        }
        for file in &self.own_files {
            builder.own_files.push(locate(file, &dirs)?);
        }
        builder.roots.extend(self.root);
        let extra = &mut builder.extra_access;
        extra.commands |= self.commands.commands;
        extra.command_read.extend(self.commands.command_read);
        extra.command_write.extend(self.commands.command_write);
        extra.command_net |= self.commands.command_net;
        extra.command_env.extend(self.commands.command_env);
        extra.server_write.extend(self.server_write);
        let waits = self.ask.iter().any(|asked| asked.net);
        let names_hosts = !self.commands.net.is_empty() || !self.commands.net_deny.is_empty();
        if !extra.commands && (waits || names_hosts) {
            tracing::warn!(
                "--net, --net-deny and --ask net apply only to `run`, and to `serve --commands`"
            );
        }
        builder.hosts.wanted.extend(self.commands.net);
        builder.hosts.denied.extend(self.commands.net_deny);
        builder.hosts.waits |= waits;
        builder.may_be_empty = self.if_empty == IfEmpty::Allow;
        builder.takes_dirs = takes_dirs;
        if self.if_empty == IfEmpty::GrantWorkingFolder
            && builder.allow.is_empty()
            && builder.roots.is_empty()
        {
            builder.allow.push((".".into(), Ops::ALL));
        }
        builder.deny.extend(self.deny);
        builder.protect.extend(self.protect);
        builder.forbid_beyond(if self.read_only { Ops::VIEW } else { Ops::ALL });
        builder.no_sync |= self.no_sync;
        let settings = &mut builder.settings;
        settings
            .ask
            .extend(self.ask.iter().map(|asked| asked.kinds));
        settings.lifetime = self.lifetime.into_iter().chain(settings.lifetime).min();
        settings.confine_roots |= self.confine_roots;
        settings.no_index |= self.no_index;
        settings.journald |= self.journald;
        settings.names_max_output |= self.max_output.is_some();
        settings.results = self.results.unwrap_or(settings.results);
        builder.limits.output_bytes = self.max_output.unwrap_or(builder.limits.output_bytes);
        if let Ok(text) = std::env::var("GRANTFS_TIME_LIMIT_MS") {
            let Ok(millis @ 1..=86_400_000) = text.parse() else {
                let why = "GRANTFS_TIME_LIMIT_MS must be a number of milliseconds, from 1";
                return Err(Stop::Usage(why.into()));
            };
            builder.limits.operation_time = Duration::from_millis(millis);
        }
        let ceilings = ceilings(&dirs, &tools).map_err(Stop::Usage)?;
        let mut policy = builder.build(&dirs, &ceilings)?;
        policy.written.profiles = profiles;
        packages::grant(&mut policy);
        proxies::warn_of_withheld(&policy);
        Ok((policy, dirs))
    }
}

/// For the commands that have no tools, and never ask a client for its roots.
pub fn warn_of_unused_flags(policy: &Policy) {
    if policy.extra_access.offers_commands {
        tracing::warn!("--commands applies only to `serve` and `run`; no command is run here");
    }
    if policy.settings.confine_roots {
        tracing::warn!("--confine-roots applies only to `serve`; the whole policy holds here");
    }
}

/// The system's ceiling. `GRANTFS_CEILING` names one more, which can only narrow it further.
fn ceilings(dirs: &Dirs, tools: &[&str]) -> Result<Vec<Profile>, String> {
    let system = Path::new(SYSTEM_FOLDER).join("policy.toml");
    let mut ceilings = Vec::from_iter(Profile::load(&system, dirs, tools)?);
    if let Some(file) = std::env::var_os("GRANTFS_CEILING") {
        let ceiling = Profile::load(&absolute(file.as_ref(), dirs.home.as_ref())?, dirs, tools)?;
        let file = file.display();
        ceilings.push(ceiling.ok_or(format!(
            "GRANTFS_CEILING names {file}, which does not exist"
        ))?);
    }
    Ok(ceilings)
}
