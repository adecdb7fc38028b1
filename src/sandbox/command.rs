//! Seals a command or a wrapped host, and the supervisor above it.

use std::cell::OnceCell;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::process::Pid;
use seccompiler::SeccompAction;

use super::landlock::{Domain, Exceptions};
use super::notify::Listener;
use super::profile::{COMMAND, SERVER, SUPERVISOR, SyscallRule};
use super::seal::shed_privileges;
use super::seccomp::Filters;
use super::server::{Rule, around, system};
use super::{Layers, SealError, SealStep, process, support};
use crate::policy::AbsPath;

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
    fn tags(&self) -> Result<Vec<&'static str>, SealError> {
        let support = support().step("use Landlock")?;
        let tags = [
            ("command", true),
            ("net", self.network),
            ("terminal", self.terminal),
            ("signal_scope", support.has_signal_scope()),
            ("truncate", support.has_truncate()),
        ];
        Ok(tags
            .into_iter()
            .filter_map(|(tag, holds)| holds.then_some(tag))
            .collect())
    }

    fn rules_to_read(&self, tags: &[&str]) -> Vec<Rule> {
        let private = Vec::from_iter(self.private.iter().chain(&self.home).cloned());
        let mut rules = system(&SERVER, tags, &private);
        rules.extend(system(&COMMAND, tags, &private));
        for path in &self.readable {
            rules.extend(around(path, SERVER.rights(&["runtime"]), &self.private));
        }
        rules
    }

    fn domain(&self, tags: &[&str]) -> Result<Domain, SealError> {
        let mut domain = Domain::new(Exceptions {
            signals: false,
            network: self.network,
        })?;
        for (path, rights) in self.to_read.get_or_init(|| self.rules_to_read(tags)) {
            domain.allow_path(path, *rights)?;
        }
        for path in &self.writable {
            domain.allow_path(path, SERVER.rights(&["scratch"]))?;
        }
        Ok(domain)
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
}

fn calls(tags: &[&str]) -> Vec<SyscallRule> {
    [SERVER.calls(tags), COMMAND.calls(tags)].concat()
}

fn compile(calls: &[SyscallRule]) -> Result<Filters, SealError> {
    Filters::compile(
        calls,
        &|_| Vec::new(),
        SeccompAction::Errno(libc::ENOSYS as u32),
    )
}

/// `most` and `folders` are all that its children will get, and `policy` is what it may read.
pub fn seal_supervisor(
    most: &CommandConfinement,
    folders: &Path,
    policy: &[OwnedFd],
) -> Result<(), SealError> {
    let tags = most.tags()?;
    shed_privileges()?;
    let mut domain = most.domain(&tags)?;
    domain.allow_path(folders, SERVER.rights(&["scratch"]))?;
    domain.allow_listed(&SUPERVISOR, &[])?;
    for path in policy {
        domain.allow_opened(path.as_fd(), SUPERVISOR.rights(&["policy"]))?;
    }
    domain.enforce()?;
    let mut all = SUPERVISOR.calls(&[]);
    // An answer of this filter's would come before the child's own.
    all.extend(calls(&tags).into_iter().map(|call| SyscallRule {
        args: if call.name == "clone" { call.args } else { &[] },
        errno: None,
        notify: false,
        ..call
    }));
    compile(&all)?.install()
}

/// The last thing before the exec. `programs` are files in the grants that it may run. The listener
/// is for the supervisor, and is missing only without seccomp.
pub fn seal_command(
    confinement: &CommandConfinement,
    programs: impl Iterator<Item = OwnedFd>,
    parent: Pid,
    layers: Layers,
) -> Result<Option<Listener>, SealError> {
    let tags = confinement.tags()?;
    process::drop_capabilities().step("drop capabilities")?;
    process::die_with(parent).step("tie the command's life to the supervisor's")?;
    if !confinement.terminal {
        rustix::process::setsid().step("leave the terminal's session")?;
    }
    // The supervisor reads its memory from the first call on. A core file would land in the project.
    process::allow_dumps().step("let the supervisor read its memory")?;
    process::set_limit(rustix::process::Resource::Core, 0).step("turn core files off")?;
    if layers.has_landlock() {
        let mut domain = confinement.domain(&tags)?;
        for program in programs {
            domain.allow(program.as_fd(), COMMAND.rights(&["program"]))?;
        }
        domain.enforce()?;
    }
    if !layers.has_seccomp() {
        return Ok(None);
    }
    let calls = calls(&tags);
    let filters = compile(&calls)?;
    let listener = Listener::install(&super::seccomp::notifying(&calls)?).step(
        "install a seccomp listener; a process can have only one, and a container, WSL's mirrored \
         networking or another sandbox may have taken it",
    )?;
    filters.install()?;
    Ok(Some(listener))
}
