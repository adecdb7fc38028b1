//! The flags that every session takes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Stop;
use crate::policy::dirs::SYSTEM_FOLDER;
use crate::policy::limits::OUTPUT_RANGE;
use crate::policy::{Draft, Kinds, Ops, Places, Policy, Profile, absolute, parse_allow, units};

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Policy")]
pub struct PolicyFlags {
    /// Pre-approve read, list and watch on a folder or one file
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Pre-approve every operation on a folder or one file
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Pre-approve some of read, list, watch, create, write, delete and rename, as in read,write=out
    #[arg(long, value_name = "OPS=PATH", value_parser = parse_allow)]
    allow: Vec<(PathBuf, Ops)>,
    /// Grant nothing, but let the user approve paths under this folder when asked
    #[arg(long, value_name = "DIR")]
    root: Vec<PathBuf>,
    /// Cap everything at read, list and watch
    #[arg(long)]
    read_only: bool,
    /// Hide what matches this gitignore pattern; '!GLOB' lifts a built-in one
    #[arg(long, value_name = "GLOB")]
    deny: Vec<String>,
    /// Keep what matches this pattern from being changed; '!GLOB' lifts a built-in one
    #[arg(long, value_name = "GLOB")]
    protect: Vec<String>,
    /// Hold these for the user's approval: delete, rename, overwrite, or change for any
    #[arg(long, value_name = "KINDS")]
    ask: Vec<Kinds>,
    /// End grants this long after they are first made, such as 30m
    #[arg(long = "for", value_name = "DURATION", value_parser = units::duration)]
    lifetime: Option<Duration>,
    /// viewer, editor, admin, hardened, or your own TOML profile; flags add to it
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<PathBuf>,
    /// Copy the audit log to journald, where the session cannot rewrite it
    #[arg(long)]
    journald: bool,
    /// Cut a tool's reply at this many bytes [default: 65536]
    #[arg(long, value_name = "BYTES", value_parser = parse_output_bytes)]
    max_output: Option<usize>,
    /// Skip fsync: faster, but a power cut can lose acknowledged changes
    #[arg(long)]
    no_sync: bool,
    /// Files that the command itself uses, which no grant may reach.
    #[arg(long = "own-file", hide = true)]
    pub own_files: Vec<PathBuf>,
    /// Set by a gateway, for a user's session.
    #[arg(long, hide = true)]
    gateway_role: Option<PathBuf>,
}

fn parse_output_bytes(text: &str) -> Result<usize, String> {
    let bytes =
        units::size(text).ok().map(|bytes| bytes as usize).filter(|bytes| bytes >= OUTPUT_RANGE.start());
    let advice = || format!("write a number of bytes, at least {}", OUTPUT_RANGE.start());
    bytes.map(|bytes| bytes.min(*OUTPUT_RANGE.end())).ok_or_else(advice)
}

impl PolicyFlags {
    /// `matches` gives the order of the flags, since relative paths start at the first folder.
    pub fn build(self, folders: Vec<PathBuf>, matches: &clap::ArgMatches) -> Result<(Policy, Places), Stop> {
        let positions = |flag: &str| matches.indices_of(flag).into_iter().flatten();
        let mut allow: Vec<_> = positions("allow").zip(self.allow).collect();
        let lists =
            [("read", self.read, Ops::VIEW), ("write", self.write, Ops::ALL), ("folders", folders, Ops::ALL)];
        for (flag, paths, ops) in lists.into_iter().filter(|(_, paths, _)| !paths.is_empty()) {
            allow.extend(positions(flag).zip(paths.into_iter().map(|path| (path, ops))));
        }
        allow.sort_by_key(|(position, _)| *position);

        let (places, tools, mut draft) = (Places::find()?, crate::mcp::tool_names(), Draft::default());
        // The flags' paths come first, and the profile's patterns do: among patterns, the last match decides.
        draft.allow.extend(allow.into_iter().map(|(_, allowed)| allowed));
        for name in self.profile.iter().chain(&self.gateway_role) {
            Profile::find(name, &places, &tools).map_err(Stop::Usage)?.apply(&mut draft);
        }
        if self.gateway_role.is_some() {
            // The peer is not this machine's user, so it approves nothing. The gateway bounds its messages.
            (draft.conduct.terminal_only, draft.conduct.is_guest) = (true, true);
            draft.limits.message_bytes = 2 * crate::gateway::BODY_BYTES;
        }
        for file in &self.own_files {
            draft.own_files.push(absolute(file, places.home.as_ref()).map_err(Stop::Usage)?);
        }
        draft.roots.extend(self.root);
        draft.deny.extend(self.deny);
        draft.protect.extend(self.protect);
        draft.forbid_beyond(if self.read_only { Ops::VIEW } else { Ops::ALL });
        draft.no_sync |= self.no_sync;
        draft.conduct.ask = self.ask.into_iter().fold(draft.conduct.ask, Kinds::with);
        draft.conduct.lifetime = self.lifetime.into_iter().chain(draft.conduct.lifetime).min();
        draft.conduct.journald |= self.journald;
        draft.limits.output_bytes = self.max_output.unwrap_or(draft.limits.output_bytes);
        if let Ok(text) = std::env::var("GRANTFS_TIME_LIMIT_MS") {
            let millis = text.parse().ok().filter(|millis| (1..=86_400_000).contains(millis));
            let invalid =
                || Stop::Usage("GRANTFS_TIME_LIMIT_MS must be a number of milliseconds, from 1".into());
            draft.limits.operation_time = Duration::from_millis(millis.ok_or_else(invalid)?);
        }
        let ceilings = ceilings(&places, &tools).map_err(Stop::Usage)?;
        Ok((draft.build(&places, &ceilings)?, places))
    }
}

/// The system's ceiling. `GRANTFS_CEILING` names one more, which can only narrow it further.
fn ceilings(places: &Places, tools: &[&str]) -> Result<Vec<Profile>, String> {
    let mut ceilings =
        Vec::from_iter(Profile::load(&Path::new(SYSTEM_FOLDER).join("policy.toml"), places, tools)?);
    if let Some(file) = std::env::var_os("GRANTFS_CEILING") {
        let missing = || format!("GRANTFS_CEILING names {}, which does not exist", file.display());
        ceilings.push(
            Profile::load(&absolute(file.as_ref(), places.home.as_ref())?, places, tools)?
                .ok_or_else(missing)?,
        );
    }
    Ok(ceilings)
}
