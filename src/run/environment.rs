//! What a command gets besides the grants: toolchains, the user's additions, and an environment.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use super::caches::{self, Caches};
use super::certificates::Certificates;
use super::git::settings::{IDENTITY, Settings};
use super::packages::{self, Packages};
use super::proxies::{self, Variables};
use super::{CommandConfinement, Scratch};
use crate::config::{Dirs, Policy, dirs};
use crate::policy::{AbsPath, FileKind, decide_read};
use crate::run::Runtime;
use crate::run::server::{INHERITED, SYSTEM_PATH, variable};

/// Looked up on the user's `PATH`, in case they are installed outside the system's folders.
const TOOLS: &str = "cargo node npm npx pnpm yarn bun deno python3 python uv ruff pytest go gofmt \
                     java ruby make cmake ninja gcc clang git rg";
/// These name a site's package index, and may hold its password.
const INDEX_SETTINGS: [&str; 4] = [
    "/etc/pip.conf",
    "/etc/xdg/pip/pip.conf",
    "/etc/uv/uv.toml",
    "/etc/npmrc",
];
const VARIABLES: [(&str, &str); 3] = [
    // Else `npm test` asks the user for the registry.
    ("npm_config_update_notifier", "false"),
    ("GIT_TERMINAL_PROMPT", "0"),
    // LeakSanitizer needs ptrace, and a process can have only one tracer.
    ("ASAN_OPTIONS", "detect_leaks=0"),
];

#[derive(Clone, Default)]
pub struct Environment {
    pub confinement: CommandConfinement,
    pub search_path: Vec<PathBuf>,
    /// The project's, once a registry is approved.
    pub(super) caches: Option<Rc<Caches>>,
    variables: Vec<(OsString, OsString)>,
    /// The user's, which serves when cargo cannot reach its registry.
    cargo_home: Option<PathBuf>,
    git: Settings,
    pub(super) certificates: Certificates,
    /// For a tree that has the whole network.
    users_proxy: Variables,
    /// The user's, which come last.
    added: Vec<(OsString, OsString)>,
}

fn moved_or_in_home(variable: &str, default: &str, dirs: &Dirs) -> Option<PathBuf> {
    let folder = match std::env::var_os(variable) {
        Some(moved) => PathBuf::from(moved),
        None => dirs.home.as_ref()?.as_path().join(default),
    };
    folder.is_dir().then_some(folder)
}

fn is_free_of_secrets(settings: &Path) -> bool {
    let is_clean =
        |bytes: Vec<u8>| !packages::may_hold_secret(&encoding_rs::UTF_8.decode(&bytes).0);
    settings.is_file() && std::fs::read(settings).is_ok_and(is_clean)
}

impl Environment {
    /// Call it before the environment is wiped.
    pub fn find(policy: &Policy, dirs: &Dirs) -> Result<Environment, String> {
        let extra_access = &policy.extra_access.command;
        let paths =
            |paths: &[AbsPath]| Vec::from_iter(paths.iter().map(|path| path.as_path().to_owned()));
        let entries = policy.entries.iter().map(|entry| entry.path.clone());
        let added = extra_access.environment.iter();
        let added = added.map(|written| variable("--command-env", written.as_ref()));
        let mut environment = Environment {
            confinement: CommandConfinement {
                readable: paths(&extra_access.read),
                private: entries.chain(policy.own.clone()).collect(),
                home: dirs.home.as_ref().map(|home| dirs::real(home.as_path())),
                writable: paths(&extra_access.write),
                network: extra_access.network,
                ..CommandConfinement::default()
            },
            added: added.collect::<Result<_, _>>()?,
            git: Settings::read(policy),
            users_proxy: proxies::direct(),
            ..Environment::default()
        };
        environment.inherit(|name| INHERITED.contains(&name) || IDENTITY.contains(&name));
        for runtime in TOOLS.split_whitespace().filter_map(Runtime::of_tool) {
            environment.add_runtime(runtime, policy);
        }
        for entry in policy.entries.iter().filter(|entry| entry.is_folder) {
            environment.add_runtime(Runtime::of_venvs_in(entry.path.as_path()), policy);
        }
        environment.add_rust(policy, dirs);
        environment.add_index_settings(policy);
        environment.certificates = Certificates::find(&environment.confinement);
        match packages::in_use(policy) {
            Some(packages) => environment.add_packages(packages, policy, dirs)?,
            None => caches::remove_unused(dirs),
        }
        let users = std::env::var_os("PATH").unwrap_or_default();
        let mut users = Vec::from_iter(std::env::split_paths(&users));
        // A version manager's shim reads all over its folder, and would hide the program behind it.
        let is_open = |folder: &Path| environment.confinement.may_read(&dirs::real(folder));
        users.retain(|it| it.is_absolute() && (!it.ends_with("shims") || is_open(it)));
        environment.order_search_path(&users);
        Ok(environment)
    }

    /// Passes on those of our own variables that are `wanted`.
    pub fn inherit(&mut self, wanted: impl Fn(&str) -> bool) {
        let is_wanted = |(name, _): &(OsString, _)| name.to_str().is_some_and(&wanted);
        self.variables.extend(std::env::vars_os().filter(is_wanted));
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.variables.push((name.into(), value.as_ref().into()));
    }

    /// The same, but it beats `--command-env` too.
    pub fn overrule(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.added.push((name.into(), value.as_ref().into()));
    }

    /// What `--command-env` gives `name`.
    pub fn added(&self, name: &str) -> Option<OsString> {
        let (_, value) = self.added.iter().rfind(|(added, _)| added == name)?;
        Some(value.clone())
    }

    /// Puts git's settings in `scratch`, where `git config --global` may change them, and the
    /// user's certificates.
    pub fn add_git_settings(&mut self, scratch: &Scratch) -> std::io::Result<()> {
        let folder = scratch.path.join("git");
        self.variables.extend(self.git.write(&folder)?);
        self.confinement.writable.push(folder);
        let folder = scratch.path.join("certificates");
        self.variables.extend(self.certificates.write(&folder)?);
        self.confinement.readable.push(folder);
        Ok(())
    }

    pub fn add_runtime(&mut self, runtime: Runtime, policy: &Policy) {
        for path in runtime.needs {
            self.add_readable(&path, policy);
        }
        self.search_path.extend(runtime.search_path);
    }

    /// Passes over what is hidden or holds the home folder, and what the supervisor serves anyway.
    pub fn add_readable(&mut self, path: &Path, policy: &Policy) {
        let Ok(real) = path.canonicalize() else {
            return;
        };
        let confinement = &mut self.confinement;
        let path = AbsPath::from_path(&real);
        let is_private = confinement.private.iter().any(|top| top.covers(&path))
            || confinement.home.iter().any(|home| path.covers(home))
            || decide_read(&policy.rules, &path, FileKind::Unknown).is_err();
        if !is_private && !confinement.may_read(&path) {
            confinement.readable.push(real);
        }
    }

    /// Without its registry, cargo builds from the user's cache, which it cannot change.
    fn add_rust(&mut self, policy: &Policy, dirs: &Dirs) {
        if let Some(rustup) = moved_or_in_home("RUSTUP_HOME", ".rustup", dirs) {
            self.add_readable(&rustup, policy);
            self.set("RUSTUP_HOME", rustup);
        }
        let Some(cargo) = moved_or_in_home("CARGO_HOME", ".cargo", dirs) else {
            return;
        };
        for part in ["bin", "registry", "git"] {
            self.add_readable(&cargo.join(part), policy);
        }
        for settings in ["config", "config.toml"].map(|name| cargo.join(name)) {
            if is_free_of_secrets(&settings) {
                self.add_readable(&settings, policy);
            } else if settings.is_file() {
                // cargo stops at a file that it cannot read.
                let text = packages::cargo_settings(policy, &settings);
                self.confinement
                    .stand_ins
                    .push((dirs::real(&settings), text));
            }
        }
        self.cargo_home = Some(cargo);
    }

    /// Tells the package managers of their registries, and gives them the project's caches.
    fn add_packages(
        &mut self,
        packages: Packages,
        policy: &Policy,
        dirs: &Dirs,
    ) -> Result<(), String> {
        let caches = Caches::open(policy, dirs, packages.files).map_err(|error| {
            let state = dirs.state.display();
            format!("cannot set up the project's package caches in {state}: {error}")
        })?;
        for (name, value) in packages.variables {
            self.set(&name, value);
        }
        for (name, file) in packages.certificates {
            self.certificates
                .add(name, file.as_ref(), &self.confinement);
        }
        for (name, place) in packages::PLACES {
            self.set(name, caches.path.join(place));
        }
        if packages
            .crates
            .is_some_and(|index| packages::is_approved(policy, &index))
        {
            self.cargo_home = None;
            self.set("CARGO_HOME", caches.path.join("cargo"));
        }
        self.confinement.writable.push(caches.path.clone());
        self.caches = Some(Rc::new(caches));
        Ok(())
    }

    fn add_index_settings(&mut self, policy: &Policy) {
        self.inherit(|name| name == "PIP_CONFIG_FILE");
        let named = std::env::var_os("PIP_CONFIG_FILE").map(PathBuf::from);
        for file in INDEX_SETTINGS.map(PathBuf::from).into_iter().chain(named) {
            if is_free_of_secrets(&file) {
                self.add_readable(&file, policy);
            }
        }
    }

    /// As the user's own. A folder behind a shim takes the front.
    fn order_search_path(&mut self, users: &[PathBuf]) {
        let mut folders = users.to_vec();
        folders.append(&mut self.search_path);
        let is_system =
            |folder: &PathBuf| SYSTEM_PATH.iter().any(|system| folder == Path::new(system));
        let place = |folder: &PathBuf| {
            (users.iter().position(|known| known == folder))
                .or(is_system(folder).then_some(usize::MAX))
        };
        folders.extend(SYSTEM_PATH.map(PathBuf::from));
        folders.sort_by_key(place);
        for folder in folders {
            if !self.search_path.contains(&folder) {
                self.search_path.push(folder);
            }
        }
    }

    /// `program` with nothing of our own environment.
    pub fn command(&self, program: impl AsRef<OsStr>, home: &Path, temp: &Path) -> Command {
        let mut command = Command::new(program);
        let search_path = std::env::join_paths(&self.search_path).unwrap_or_default();
        command.env_clear().envs(VARIABLES).env("PATH", search_path);
        command.env("HOME", home).env("TMPDIR", temp);
        match self.confinement.network {
            true => command.envs(self.users_proxy.clone()),
            false => command.envs(proxies::through_relay()),
        };
        if !self.confinement.network
            && let Some(cargo) = &self.cargo_home
        {
            command.env("CARGO_HOME", cargo);
            command.env("CARGO_NET_OFFLINE", "true");
        }
        command.envs(self.variables.iter().chain(&self.added).cloned());
        command
    }
}
