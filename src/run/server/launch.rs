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

#[derive(Default)]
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
    let Some(at) = memchr::memchr(b'=', bytes) else {
        let unset = || format!("{flag} names {}, which is not set", Escaped(bytes));
        return Ok((written.into(), std::env::var_os(written).ok_or_else(unset)?));
    };
    if at == 0 {
        return Err(format!("{flag} needs a name before the ="));
    }
    let [name, value] = [&bytes[..at], &bytes[at + 1..]].map(OsStr::from_bytes);
    Ok((name.into(), value.into()))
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
    let package = Escaped(package_in(arguments).map_or(&b"PACKAGE"[..], |it| it.as_bytes()));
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
        let Some(runtime) = Runtime::find(name, arguments) else {
            let name = shown(name.as_ref());
            return Err(format!(
                "the server could not be started: {name} is not a program on the PATH"
            ));
        };
        let inherit = |name: &&str| Some((name.into(), std::env::var_os(name)?));
        let mut launch = Launch {
            name: name.clone(),
            program: runtime.program,
            arguments: arguments.into(),
            environment: INHERITED.iter().filter_map(inherit).collect(),
            scratch_base: dirs.state.join("scratch"),
            ..Launch::default()
        };
        if options.unconfined {
            return Ok(launch);
        }

        let confinement = confine(runtime.needs, options, policy, dirs)?;
        let folders = [runtime.search_path, SYSTEM_PATH.map(PathBuf::from).into()].concat();
        let search_path = std::env::join_paths(folders).unwrap_or_default();
        launch.environment.push(("PATH".into(), search_path));
        match working_directory_with_closed_dotenv(&confinement) {
            // Only for Python, since a server may take its working directory for the user's project.
            Some(working) if runtime.is_python => {
                let readable = options.read.iter().chain(&confinement.readable);
                let paths = readable
                    .map(Path::new)
                    .chain(arguments.iter().map(Path::new));
                launch.shadow_cwd = Some(ShadowCwd::new(working, paths));
            }
            closed => launch.sees_closed_dotenv = closed.is_some(),
        }
        launch.confinement = Some(confinement);
        Ok(launch)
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
            command.env_clear();
            command.env("HOME", scratch).env("TMPDIR", scratch);
        }
        if let Some((shadow_cwd, scratch)) = self.shadow_cwd.as_ref().zip(scratch) {
            command.current_dir(shadow_cwd.make(scratch)?);
            command.args(self.arguments.iter().map(|it| shadow_cwd.respell(it)));
        } else {
            command.args(&self.arguments);
        }
        command.envs(self.environment.iter().cloned());
        Ok(command)
    }

    /// For a server that dies before it has answered anything.
    pub fn advice(&self) -> String {
        let Some(confinement) = &self.confinement else {
            return String::new();
        };
        let mut advice = "\nIn its sandbox it had a scratch HOME, and could read the system's \
                          programs and libraries, and:"
            .to_owned();
        for path in &confinement.readable {
            advice += &format!("\n  {}", shown(path));
        }
        if self.sees_closed_dotenv {
            advice += "\nIf it failed to read .env, which is closed to it, start grantfs in a \
                       folder without one.";
        }
        advice += "\nIf it needs more files, such as modules beside its script, add --server-read \
                   PATH (for Python, their folder). It can then read all that is there, so name no \
                   folder that holds secrets.\n\
                   If it must change a folder itself, add --server-write PATH.\n\
                   If it needs environment variables, add --server-env NAME.";
        if !confinement.network {
            advice += "\nIf it needs the network, add --server-net.";
        }
        if let Some(installing) = installer_advice(self.name.as_ref(), &self.arguments) {
            advice += &format!("\n{installing}");
        }
        advice
    }
}

fn working_directory_with_closed_dotenv(confinement: &ServerConfinement) -> Option<PathBuf> {
    let working = std::env::current_dir().ok()?;
    let dotenv = working.join(DOTENV).canonicalize().ok()?;
    let is_open = confinement.readable.iter().any(|it| dotenv.starts_with(it));
    (!dotenv.is_dir() && !is_open).then_some(working)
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
    let working = std::env::current_dir().map(|folder| AbsPath::from_path(&folder));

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
    let mut granted = Vec::new();
    for folder in readable.iter().filter(|path| path.is_dir()) {
        let folder = AbsPath::from_path(folder);
        if is_granted(&folder) {
            granted.push(folder.to_string());
        }
    }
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
        if is_granted(&path) || policy.entries.iter().any(|it| path.covers(&it.path)) {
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
