//! What a proxied server is started with.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::ServerConfinement;
use super::shadow_cwd::{DOTENV, ShadowCwd};
use crate::config::{Dirs, Policy, absolute, dirs};
use crate::policy::{AbsPath, FileKind, Reason, Rule, decide_read};
use crate::run::runtime::Runtime;
use crate::util::escape::Escaped;

pub const INHERITED: [&str; 7] = [
    "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME",
];
pub const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

#[derive(Default)]
pub struct ServerOptions {
    pub read: Vec<PathBuf>,
    pub network: bool,
    pub unconfined: bool,
}

pub struct Launch {
    name: OsString,
    program: PathBuf,
    arguments: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    /// `None` with `--no-server-sandbox`.
    pub(super) confinement: Option<ServerConfinement>,
    /// Where scratch folders are made.
    pub(super) scratch_base: PathBuf,
    shadow_cwd: Option<ShadowCwd>,
    /// Whether the server can see a `.env` in its working directory, but not read it.
    sees_closed_dotenv: bool,
}

fn shown(path: &Path) -> Escaped<&[u8]> {
    Escaped(path.as_os_str().as_bytes())
}

/// `NAME` to pass ours on, or `NAME=VALUE`.
pub fn variable(flag: &str, written: &OsStr) -> Result<(OsString, OsString), String> {
    let bytes = written.as_bytes();
    match bytes.iter().position(|byte| *byte == b'=') {
        Some(0) => Err(format!("{flag} needs a name before the =")),
        Some(at) => Ok((
            OsStr::from_bytes(&bytes[..at]).into(),
            OsStr::from_bytes(&bytes[at + 1..]).into(),
        )),
        None => {
            let unset = || format!("{flag} names {}, which is not set", Escaped(bytes));
            Ok((written.into(), std::env::var_os(written).ok_or_else(unset)?))
        }
    }
}

/// The first argument of `npx` or `uvx` that is neither a flag nor a flag's value.
fn package_in(arguments: &[OsString]) -> Option<&OsString> {
    const WITH_VALUE: [&str; 6] = [
        "--python",
        "--with",
        "--index",
        "--index-url",
        "--registry",
        "--cache",
    ];
    let mut arguments = arguments.iter();
    loop {
        let argument = arguments.next()?;
        if WITH_VALUE.iter().any(|flag| argument == flag) {
            arguments.next();
        } else if !argument.as_bytes().starts_with(b"-") {
            return Some(argument);
        }
    }
}

/// `npx` and `uvx` download into a cache that the server could poison, so the user's own is never
/// handed over.
fn installer_advice(name: &Path, arguments: &[OsString]) -> Option<String> {
    let package = package_in(arguments).map_or("PACKAGE".into(), |package| {
        Escaped(package.as_bytes()).to_string()
    });
    let (install, run) = match name.file_name()?.to_str()? {
        "npx" => (
            format!("npm install --prefix ~/mcp-servers {package}"),
            "~/mcp-servers/node_modules/.bin/COMMAND",
        ),
        "uvx" => (format!("uv tool install {package}"), "~/.local/bin/COMMAND"),
        _ => return None,
    };
    Some(format!(
        "{} needs the network and your package cache. Install the server once, and run that:\n  \
         {install}\n  grantfs proxy [POLICY] -- {run}",
        shown(name)
    ))
}

impl Launch {
    pub fn plan(
        command: &[OsString],
        options: &ServerOptions,
        policy: &Policy,
        dirs: &Dirs,
    ) -> Result<Launch, String> {
        let (name, arguments) = command
            .split_first()
            .ok_or("give the server's command after --")?;
        let is_offline = !options.unconfined && !options.network;
        if is_offline && let Some(advice) = installer_advice(name.as_ref(), arguments) {
            return Err(advice);
        }
        let missing = || {
            format!(
                "the server could not be started: {} is not a program on the PATH",
                shown(name.as_ref())
            )
        };
        let Runtime {
            program,
            needs,
            search_path,
            is_python,
        } = Runtime::find(name, arguments).ok_or_else(missing)?;

        let mut environment: Vec<_> = INHERITED
            .iter()
            .filter_map(|name| Some((name.into(), std::env::var_os(name)?)))
            .collect();
        let confinement = (!options.unconfined)
            .then(|| confine(needs, options, policy, dirs))
            .transpose()?;
        if confinement.is_some() {
            let folders = search_path
                .into_iter()
                .chain(SYSTEM_PATH.map(PathBuf::from));
            environment.push((
                "PATH".into(),
                std::env::join_paths(folders).unwrap_or_default(),
            ));
        }
        // Only for Python, since a server may take its working directory for the user's project.
        let closed = confinement
            .as_ref()
            .and_then(working_directory_with_closed_dotenv);
        let shadow_cwd = closed.clone().filter(|_| is_python).map(|working| {
            let readable = confinement
                .iter()
                .flat_map(|confinement| &confinement.readable);
            let paths = options.read.iter().chain(readable).map(PathBuf::as_path);
            ShadowCwd::new(working, paths.chain(arguments.iter().map(Path::new)))
        });
        let scratch_base = dirs.state.join("scratch");
        Ok(Launch {
            name: name.clone(),
            program,
            arguments: arguments.into(),
            environment,
            confinement,
            scratch_base,
            shadow_cwd,
            sees_closed_dotenv: closed.is_some() && !is_python,
        })
    }

    /// Apart from `plan`, so that the spawner can be forked first, and no worker holds a copy of a
    /// secret.
    pub fn pass_on(&mut self, variables: &[OsString]) -> Result<(), String> {
        for written in variables {
            self.environment.push(variable("--server-env", written)?);
        }
        Ok(())
    }

    pub(super) fn command(&self, scratch: Option<&Path>) -> std::io::Result<Command> {
        let mut command = Command::new(&self.program);
        if let Some(scratch) = scratch {
            command
                .env_clear()
                .env("HOME", scratch)
                .env("TMPDIR", scratch);
        }
        match self.shadow_cwd.as_ref().zip(scratch) {
            Some((shadow_cwd, scratch)) => command.current_dir(shadow_cwd.make(scratch)?).args(
                self.arguments
                    .iter()
                    .map(|argument| shadow_cwd.respell(argument)),
            ),
            None => command.args(&self.arguments),
        };
        command.envs(self.environment.iter().cloned());
        Ok(command)
    }

    /// For a server that dies before it has answered anything.
    pub fn advice(&self) -> String {
        let Some(confinement) = &self.confinement else {
            return String::new();
        };
        let mut lines = vec![
            "In its sandbox it had a scratch HOME, and could read the system's programs and \
             libraries, and:"
                .to_owned(),
        ];
        lines.extend(
            confinement
                .readable
                .iter()
                .map(|path| format!("  {}", shown(path))),
        );
        if self.sees_closed_dotenv {
            lines.push(
                "If it failed to read .env, which is closed to it, start grantfs in a folder \
                 without one."
                    .into(),
            );
        }
        lines.push(
            "If it needs more files, such as modules beside its script, add --server-read PATH \
             (for Python, their folder). It can then read all that is there, \
             so name no folder that holds secrets."
                .into(),
        );
        lines.push("If it must change a folder itself, add --server-write PATH.".into());
        lines.push("If it needs environment variables, add --server-env NAME.".into());
        lines.extend(
            (!confinement.network).then(|| "If it needs the network, add --server-net.".into()),
        );
        lines.extend(installer_advice(self.name.as_ref(), &self.arguments));
        format!("\n{}", lines.join("\n"))
    }
}

fn working_directory_with_closed_dotenv(confinement: &ServerConfinement) -> Option<PathBuf> {
    let working = std::env::current_dir().ok()?;
    let dotenv = working
        .join(DOTENV)
        .canonicalize()
        .ok()
        .filter(|real| !real.is_dir())?;
    (!confinement
        .readable
        .iter()
        .any(|path| dotenv.starts_with(path)))
    .then_some(working)
}

fn confine(
    needs: Vec<PathBuf>,
    options: &ServerOptions,
    policy: &Policy,
    dirs: &Dirs,
) -> Result<ServerConfinement, String> {
    let home = dirs.home.as_ref().map(|home| dirs::real(home.as_path()));
    let entries = policy.entries.iter().map(|entry| entry.path.clone());
    let private: Vec<AbsPath> = entries.chain(home).chain(dirs.own_folders()).collect();
    let working = std::env::current_dir()
        .ok()
        .map(|folder| AbsPath::from_path(&folder));

    let is_safe = |path: &PathBuf| {
        let is_folder = path.is_dir();
        let path = AbsPath::from_path(path);
        let holds_users_files =
            is_folder && private.iter().chain(&working).any(|kept| path.covers(kept));
        !holds_users_files && decide_read(&policy.rules, &path, FileKind::Unknown).is_ok()
    };
    let mut readable: Vec<_> = needs.into_iter().filter(is_safe).collect();
    // A single file has just been held against the deny patterns. What a folder holds cannot be.
    let is_granted = |path: &AbsPath| policy.entries.iter().any(|entry| entry.path.covers(path));
    let folders = readable
        .iter()
        .filter(|path| path.is_dir())
        .map(|path| AbsPath::from_path(path));
    let granted: Vec<_> = folders
        .filter(is_granted)
        .map(|path| path.to_string())
        .collect();
    if !granted.is_empty() {
        tracing::warn!(
            "the server's runtime lies in a grant, so it can read {} directly: no deny pattern, \
             log or revocation applies there",
            granted.join(", ")
        );
    }
    for written in &options.read {
        let real = absolute(written, dirs.home.as_ref())?.canonicalize();
        let real = real.map_err(|error| format!("--server-read {}: {error}", shown(written)))?;
        let path = AbsPath::from_path(&real);
        if decide_read(&policy.rules, &path, FileKind::Unknown) == Err(Reason::Rule(Rule::OwnFiles))
            || dirs.own_folders().iter().any(|own| path.covers(own))
        {
            return Err(format!(
                "--server-read {path} would show the server grantfs's own files; name a narrower \
                 path"
            ));
        }
        if policy
            .entries
            .iter()
            .any(|entry| path.covers(&entry.path) || entry.path.covers(&path))
        {
            tracing::warn!(
                "--server-read {path} lets the server read granted files directly: no deny \
                 pattern, log or revocation applies"
            );
        }
        if real.join(DOTENV).is_file() {
            tracing::warn!("--server-read {path} lets the server read the {DOTENV} in that folder");
        }
        readable.push(real);
    }
    Ok(ServerConfinement {
        readable,
        writable: policy.extra_access.server_write.clone(),
        private,
        network: options.network,
    })
}
