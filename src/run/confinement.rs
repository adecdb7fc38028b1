//! What a command or a wrapped host is confined to, and the supervisor above it.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::process::{Pid, Resource};

use super::handle::open_real;
use super::notify::Listener;
use super::server::confinement::{Rule, around, system, tags};
use crate::config::Policy;
use crate::policy::{AbsPath, Ops};
use crate::sandbox::profile::{COMMAND, SERVER, SUPERVISOR, SyscallRule, Tags};
use crate::sandbox::{Domain, Layers, SandboxSpec, SealError, SealStep, process, seal, seccomp};

/// The temporary folders that a tree shares with the user.
pub const SHARED: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// What a tree may use outside the grants.
#[derive(Clone, Default)]
pub struct CommandConfinement {
    /// Toolchains, and what the user added.
    pub readable: Vec<PathBuf>,
    /// The grants and grantfs's own files, which are left out of a readable folder around them.
    pub private: Vec<AbsPath>,
    /// Left out of the system's folders too.
    pub home: Option<AbsPath>,
    pub writable: Vec<PathBuf>,
    /// Files that it may not read, each with the text that it gets instead.
    pub stand_ins: Vec<(AbsPath, String)>,
    pub network: bool,
    pub terminal: bool,
    /// Filled by `prepare`.
    pub to_read: OnceLock<Vec<Rule>>,
}

impl CommandConfinement {
    fn tags(&self) -> Result<Tags, SealError> {
        Ok(tags(self.network)? | Tags::COMMAND)
    }

    fn calls(&self) -> Result<Vec<SyscallRule>, SealError> {
        let tags = self.tags()?;
        Ok([SERVER.calls(tags), COMMAND.calls(tags)].concat())
    }

    /// Call it before the supervisor is sealed, which can then no longer list a folder around a
    /// private path.
    pub fn prepare(&self, policy: &Policy) -> Result<&[Rule], SealError> {
        let tags = self.tags()?;
        Ok(self.to_read.get_or_init(|| {
            let private = Vec::from_iter(self.private.iter().chain(&self.home).cloned());
            let mut rules = system(&SERVER, tags, &private);
            rules.extend(system(&COMMAND, tags, &private));
            for path in &self.readable {
                rules.extend(around(path, SERVER.rights(Tags::RUNTIME), &self.private));
            }
            for entry in policy.with_brought() {
                if entry.ceiling().contains(Ops::READ) && open_real(&entry.path).is_ok() {
                    rules.push((entry.path.as_path().into(), COMMAND.rights(Tags::PROGRAM)));
                }
            }
            rules
        }))
    }

    /// The supervisor opens every file for the tree, so the tree itself may only run programs.
    fn allow_programs(&self, domain: &mut Domain) -> Result<(), SealError> {
        let to_run = COMMAND.rights(Tags::PROGRAM);
        for (path, rights) in self.to_read.get().into_iter().flatten() {
            if rights.contains(to_run) {
                domain.allow_path(path, to_run)?;
            }
        }
        let writable = self.writable.iter().map(PathBuf::as_path);
        for path in writable.chain(SHARED.map(Path::new)) {
            domain.allow_path(path, to_run)?;
        }
        Ok(())
    }

    /// Whether a command can read `path`, which has no link in it, as far as its name tells.
    pub fn may_read(&self, path: &AbsPath) -> bool {
        let system = SERVER.landlock.iter().chain(COMMAND.landlock);
        let mut system = system.flat_map(|rule| rule.paths);
        let mut added = self.readable.iter().chain(&self.writable);
        let opens_it = |top: &Path| {
            let keeps_it = |kept: &AbsPath| kept.covers(path) && kept.as_path().starts_with(top);
            path.as_path().starts_with(top) && !self.private.iter().any(keeps_it)
        };
        system.any(|top| opens_it(top.as_ref())) || added.any(|top| opens_it(top))
    }

    /// `path` has no link in it.
    pub fn may_write(&self, path: &AbsPath) -> bool {
        let mut tops = self.writable.iter();
        tops.any(|top| path.as_path().starts_with(top))
    }

    /// The supervisor needs all that it will do for its trees, so call this on the widest
    /// confinement. `folders` holds their scratch folders.
    pub fn supervisor_spec<'a>(
        &'a self,
        folders: &'a Path,
        policy: &'a Policy,
    ) -> Result<SandboxSpec<'a>, SealError> {
        let mut spec = SandboxSpec::new(&SUPERVISOR);
        // It binds and connects the trees' sockets, on any port.
        spec.exceptions.network = true;
        spec.allow = Box::new(move |domain| {
            domain.allow_listed(&SUPERVISOR)?;
            for (path, rights) in self.prepare(policy)? {
                domain.allow_path(path, *rights)?;
            }
            for path in self.writable.iter().map(PathBuf::as_path).chain([folders]) {
                domain.allow_path(path, SERVER.rights(Tags::SCRATCH | Tags::COMMAND))?;
            }
            for entry in policy.with_brought() {
                let mut tags = Tags::from_bits_retain(entry.ceiling().bits().into());
                tags.set(Tags::FOLDER, entry.is_folder);
                if let Ok(folder) = open_real(&entry.folder()) {
                    domain.allow_opened(folder.as_fd(), SUPERVISOR.rights(tags))?;
                }
            }
            Ok(())
        });
        // An answer of this filter's would come before the tree's own.
        for mut call in self.calls()? {
            if call.name != "clone" {
                (call.args, call.errno, call.notify) = (&[], None, false);
            }
            if call.errno.is_none() {
                spec.calls.push(call);
            }
        }
        spec.kills = false;
        Ok(spec)
    }

    /// The last thing before the exec. The listener is for the supervisor, and is missing only
    /// without seccomp.
    pub fn enter(&self, parent: Pid, layers: Layers) -> Result<Option<Listener>, SealError> {
        // The supervisor reads its memory from the first call on. A core file would land in the project.
        process::allow_dumps().step("let the supervisor read its memory")?;
        process::set_limit(Resource::Core, 0).step("turn core files off")?;

        let mut listener = None;
        let mut spec = SandboxSpec::new(&COMMAND).with_layers(layers);
        spec.parent = Some(parent);
        spec.execs = true;
        spec.leaves_terminal = !self.terminal;
        spec.exceptions.network = self.network;
        spec.allow = Box::new(move |domain| self.allow_programs(domain));
        spec.calls = self.calls()?;
        spec.kills = false;
        if layers.has_seccomp() {
            let held = seccomp::notifying(&spec.calls)?;
            let listener = &mut listener;
            spec.before_seccomp = Box::new(move || {
                *listener = Some(Listener::install(&held).step(INSTALL_LISTENER)?);
                Ok(())
            });
        }
        seal(spec)?;
        Ok(listener)
    }
}

const INSTALL_LISTENER: &str = "install a seccomp listener; a process can have only one, and a \
    container, WSL's mirrored networking or another sandbox may have taken it";
