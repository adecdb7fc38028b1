//! What a command or a wrapped host is confined to, and the supervisor above it.

use std::cell::OnceCell;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Resource};

use super::notify::Listener;
use super::server::confinement::{Rule, around, system};
use crate::policy::AbsPath;
use crate::sandbox::profile::{COMMAND, SERVER, SUPERVISOR, SyscallRule, Tags};
use crate::sandbox::{
    Domain, Layers, SandboxSpec, SealError, SealStep, process, seal, seccomp, support,
};

/// What a command may use without asking its supervisor.
#[derive(Clone, Default)]
pub struct CommandConfinement {
    /// Toolchains, and what the user added.
    pub readable: Vec<PathBuf>,
    /// The grants and grantfs's own files, which are left out of a readable folder around them.
    pub private: Vec<AbsPath>,
    /// Left out of the system's folders too.
    pub home: Option<AbsPath>,
    pub writable: Vec<PathBuf>,
    pub network: bool,
    pub terminal: bool,
    /// Filled as the supervisor is sealed. After that it cannot list a folder around a private path.
    pub to_read: OnceCell<Vec<Rule>>,
}

impl CommandConfinement {
    fn tags(&self) -> Result<Tags, SealError> {
        let support = support().step("use Landlock")?;
        let mut tags = Tags::COMMAND;
        tags.set(Tags::NET, self.network);
        tags.set(Tags::TERMINAL, self.terminal);
        tags.set(Tags::SIGNAL_SCOPE, support.has_signal_scope());
        tags.set(Tags::TRUNCATE, support.has_truncate());
        Ok(tags)
    }

    fn rules_to_read(&self, tags: Tags) -> Vec<Rule> {
        let private = Vec::from_iter(self.private.iter().chain(&self.home).cloned());
        let mut rules = system(&SERVER, tags, &private);
        rules.extend(system(&COMMAND, tags, &private));
        for path in &self.readable {
            rules.extend(around(path, SERVER.rights(Tags::RUNTIME), &self.private));
        }
        rules
    }

    fn allow(&self, domain: &mut Domain, tags: Tags) -> Result<(), SealError> {
        for (path, rights) in self.to_read.get_or_init(|| self.rules_to_read(tags)) {
            domain.allow_path(path, *rights)?;
        }
        for path in &self.writable {
            domain.allow_path(path, SERVER.rights(Tags::SCRATCH))?;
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
        self.writable
            .iter()
            .any(|top| path.as_path().starts_with(top))
    }

    /// The supervisor needs all that its children will get: this, and `folders`. `policy` is what
    /// it may read.
    pub fn supervisor_spec<'a>(
        &'a self,
        folders: &'a Path,
        policy: &'a [OwnedFd],
    ) -> Result<SandboxSpec<'a>, SealError> {
        let tags = self.tags()?;
        let mut spec = SandboxSpec::new(&SUPERVISOR);
        spec.exceptions.network = self.network;
        spec.allow = Box::new(move |domain| {
            self.allow(domain, tags)?;
            domain.allow_path(folders, SERVER.rights(Tags::SCRATCH))?;
            domain.allow_listed(&SUPERVISOR)?;
            for path in policy {
                domain.allow_opened(path.as_fd(), SUPERVISOR.rights(Tags::POLICY))?;
            }
            Ok(())
        });
        // An answer of this filter's would come before the child's own.
        for call in calls(tags) {
            spec.calls.push(SyscallRule {
                args: if call.name == "clone" { call.args } else { &[] },
                errno: None,
                notify: false,
                ..call
            });
        }
        spec.kills = false;
        Ok(spec)
    }

    /// The last thing before the exec. `programs` are files in the grants that it may run. The
    /// listener is for the supervisor, and is missing only without seccomp.
    pub fn enter(
        &self,
        programs: impl Iterator<Item = OwnedFd>,
        parent: Pid,
        layers: Layers,
    ) -> Result<Option<Listener>, SealError> {
        // The supervisor reads its memory from the first call on. A core file would land in the project.
        process::allow_dumps().step("let the supervisor read its memory")?;
        process::set_limit(Resource::Core, 0).step("turn core files off")?;

        let tags = self.tags()?;
        let mut listener = None;
        let mut spec = SandboxSpec::new(&COMMAND).with_layers(layers);
        spec.parent = Some(parent);
        spec.execs = true;
        spec.leaves_terminal = !self.terminal;
        spec.exceptions.network = self.network;
        spec.allow = Box::new(move |domain| {
            self.allow(domain, tags)?;
            for program in programs {
                domain.allow(program.as_fd(), COMMAND.rights(Tags::PROGRAM))?;
            }
            Ok(())
        });
        spec.calls = calls(tags);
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

fn calls(tags: Tags) -> Vec<SyscallRule> {
    [SERVER.calls(tags), COMMAND.calls(tags)].concat()
}
