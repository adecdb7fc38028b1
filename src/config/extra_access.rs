//! What commands, a wrapped host and a proxied server get by themselves. No pattern, log or undo
//! applies to it.

use std::path::PathBuf;

use super::values::Many;
use super::{Dirs, Policy, PolicyEntry, Profile, absolute, dirs, server};
use crate::policy::AbsPath;

/// As the flags and profiles have it.
#[derive(Clone, Debug, Default)]
pub struct Requested {
    pub commands: bool,
    pub command_read: Vec<PathBuf>,
    pub command_write: Vec<PathBuf>,
    pub command_net: bool,
    pub command_env: Vec<String>,
    pub server_write: Vec<PathBuf>,
    /// A profile has said no.
    pub forbids_commands: bool,
    pub forbids_command_net: bool,
}

/// The same, checked and without links.
#[derive(Clone, Debug, Default)]
pub struct ExtraAccess {
    pub offers_commands: bool,
    pub command: ForCommands,
    pub server_write: Vec<AbsPath>,
}

#[derive(Clone, Debug, Default)]
pub struct ForCommands {
    pub read: Vec<AbsPath>,
    pub write: Vec<AbsPath>,
    pub network: bool,
    /// `NAME` or `NAME=VALUE`.
    pub environment: Vec<String>,
}

pub fn variable_name(written: &str) -> &str {
    written.split('=').next().unwrap_or_default()
}

fn real(flag: &str, written: &[PathBuf], dirs: &Dirs) -> Result<Vec<AbsPath>, String> {
    let real = |path: &PathBuf| {
        let found = absolute(path, dirs.home.as_ref())?.canonicalize();
        let found =
            found.map_err(|error| format!("{flag} {}: {error}", AbsPath::from_path(path)))?;
        Ok(AbsPath::from_path(&found))
    };
    written.iter().map(real).collect()
}

/// One of a ceiling's lists of paths.
type List = fn(&Profile) -> &Many<PathBuf>;

/// Whether each ceiling names `path`, or a folder above it, in `list`.
fn is_allowed(ceilings: &[Profile], list: List, path: &AbsPath) -> bool {
    let covers = |top: &PathBuf| dirs::real(top).covers(path);
    ceilings.iter().all(|each| list(each).0.iter().any(covers))
}

fn forbidden(what: &str) -> String {
    let way = "leave it out, or ask the administrator";
    format!("the system's policy or the profile does not allow {what}; {way}")
}

impl Requested {
    pub fn check(
        &self,
        policy: &Policy,
        dirs: &Dirs,
        ceilings: &[Profile],
    ) -> Result<ExtraAccess, String> {
        if self.commands && self.forbids_commands {
            return Err(forbidden("--commands"));
        }
        if self.command_net && self.forbids_command_net {
            return Err(forbidden("--command-net"));
        }
        for names in ceilings.iter().flat_map(|ceiling| &ceiling.command_env) {
            let known = Vec::from_iter(names.0.iter().map(|known| variable_name(known)));
            let mut wanted = self.command_env.iter().map(|each| variable_name(each));
            if let Some(name) = wanted.find(|name| !known.contains(name)) {
                return Err(forbidden(&format!("--command-env {name:?}")));
            }
        }
        let own = |path: &AbsPath| {
            policy.rules.own_paths().iter().any(|own| {
                let own = AbsPath::root().join(own);
                own.covers_loosely(path) || path.covers_loosely(&own)
            })
        };
        let writable = |flag, written, list: List| {
            let paths = real(flag, written, dirs)?;
            for path in &paths {
                if own(path) {
                    return Err(format!(
                        "{flag} {path} would let grantfs's own files be changed; name a narrower path"
                    ));
                }
                if !is_allowed(ceilings, list, path) {
                    return Err(forbidden(&format!("{flag} {path}")));
                }
            }
            Ok(paths)
        };
        let command = ForCommands {
            read: real("--command-read", &self.command_read, dirs)?,
            write: writable("--command-write", &self.command_write, |it| {
                &it.command_write
            })?,
            network: self.command_net,
            environment: self.command_env.clone(),
        };
        for path in &command.read {
            if policy.own.iter().any(|own| own.covers(path)) {
                return Err(format!(
                    "--command-read {path} is among grantfs's own files"
                ));
            }
            if !is_allowed(ceilings, |ceiling| &ceiling.command_read, path) {
                server::check_readable(policy, "--command-read", path)?;
            }
        }
        for path in &command.write {
            let overlaps =
                |entry: &&PolicyEntry| entry.path.covers(path) || path.covers(&entry.path);
            if let Some(entry) = policy.entries.iter().find(overlaps) {
                return Err(format!(
                    "--command-write {path} would let commands change {} past patterns, log and undo; \
                     name a path outside the policy's",
                    entry.path
                ));
            }
        }
        Ok(ExtraAccess {
            offers_commands: self.commands,
            command,
            server_write: writable("--server-write", &self.server_write, |it| &it.server_write)?,
        })
    }
}
