//! What each kind of process is sealed with. Workers and gates are in `grant.rs`, and other
//! people's programs in `run/`.

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use rustix::process::Pid;

use super::SealError;
use super::landlock::{Domain, Exceptions};
use super::profile::{
    COORDINATOR, GATE, GC, LISTENER, REAPER, RELAY, REMOTE, RESOLVER, SPAWNER, SandboxProfile,
    SyscallRule, Tags, WORKER, grant_rights,
};
use crate::policy::Ops;
use crate::wire::spawn::Role;

type Sealing = Result<(), SealError>;

/// A session's processes always get `Both`. The others exist to show what each layer does by
/// itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layers {
    Both,
    LandlockOnly,
    SeccompOnly,
    Neither,
}

impl Layers {
    pub fn has_landlock(self) -> bool {
        matches!(self, Layers::Both | Layers::LandlockOnly)
    }

    pub fn has_seccomp(self) -> bool {
        matches!(self, Layers::Both | Layers::SeccompOnly)
    }
}

/// All that `seal` does to a process.
pub struct SandboxSpec<'a> {
    pub layers: Layers,
    /// The process dies with this one.
    pub parent: Option<Pid>,
    /// It is about to run another program, so it keeps its environment and stays dumpable.
    pub execs: bool,
    /// It starts a session of its own.
    pub leaves_terminal: bool,
    pub ignored_signals: &'a [Signal],
    pub exceptions: Exceptions,
    /// Adds the Landlock rules. It runs without capabilities, so it finds what the process could.
    pub allow: Box<dyn FnOnce(&mut Domain) -> Sealing + 'a>,
    /// Runs inside the Landlock domain, before seccomp forbids it.
    pub before_seccomp: Box<dyn FnOnce() -> Sealing + 'a>,
    pub calls: Vec<SyscallRule>,
    /// The values of each `@name` in `calls`, besides those that `seal` knows.
    pub pins: Vec<(&'static str, u64)>,
    /// Any other call kills the process. Otherwise it fails with `ENOSYS`.
    pub kills: bool,
}

impl<'a> SandboxSpec<'a> {
    /// The paths and calls that the profile allows without any tag, and nothing else.
    pub fn new(profile: &'static SandboxProfile) -> SandboxSpec<'a> {
        SandboxSpec {
            layers: Layers::Both,
            parent: None,
            execs: false,
            leaves_terminal: false,
            ignored_signals: &[],
            exceptions: Exceptions::default(),
            allow: Box::new(|domain| domain.allow_listed(profile)),
            before_seccomp: Box::new(|| Ok(())),
            calls: profile.calls(Tags::empty()),
            pins: Vec::new(),
            kills: true,
        }
    }

    /// The same, for a process that dies with `parent`.
    pub fn child_of(parent: Pid, profile: &'static SandboxProfile) -> SandboxSpec<'a> {
        let mut spec = SandboxSpec::new(profile);
        spec.parent = Some(parent);
        spec
    }

    pub fn with_layers(self, layers: Layers) -> SandboxSpec<'a> {
        SandboxSpec { layers, ..self }
    }

    /// `ceiling` holds each of the policy's folders, whether it is granted whole, and its
    /// operations. The spawner needs all that its children will.
    pub fn spawner(parent: Pid, ceiling: &'a [(BorrowedFd, bool, Ops)]) -> SandboxSpec<'a> {
        let mut spec = SandboxSpec::child_of(parent, &SPAWNER);
        // A signal may reach the whole process group, and the coordinator decides when workers end.
        spec.ignored_signals = &[Signal::SIGINT, Signal::SIGHUP, Signal::SIGTERM];
        spec.allow = Box::new(move |domain| {
            for (folder, is_folder, ops) in ceiling {
                let mut rights = grant_rights(*ops, *is_folder, Role::Privileged);
                // A one-file worker opens its folder to sync it, and then gives up this right.
                if ops.intersects(Ops::CHANGE) {
                    rights |= ::landlock::AccessFs::ReadDir;
                }
                domain.allow(*folder, rights)?;
            }
            Ok(())
        });
        for call in WORKER.seccomp.iter().chain(GATE.seccomp) {
            if call.errno.is_none() {
                spec.calls.push(SyscallRule { args: &[], ..*call });
            }
        }
        spec
    }

    /// Each of `folders` comes with the tag that selects its rights.
    pub fn coordinator(folders: Vec<(Tags, &'a Path)>, has_supervisor: bool) -> SandboxSpec<'a> {
        let mut spec = SandboxSpec::without_signal_scope(&COORDINATOR, folders);
        if has_supervisor {
            spec.calls = COORDINATOR.calls(Tags::COMMAND);
        }
        spec.ignored_signals = &[Signal::SIGXFSZ];
        spec
    }

    /// For the child that evicts old sessions' records.
    pub fn gc(parent: Pid, state: &'a Path) -> SandboxSpec<'a> {
        let mut spec = SandboxSpec::without_signal_scope(&GC, vec![(Tags::STATE, state)]);
        spec.parent = Some(parent);
        spec
    }

    pub fn reaper(scratch: &'a Path) -> SandboxSpec<'a> {
        SandboxSpec::without_signal_scope(&REAPER, vec![(Tags::SCRATCH, scratch)])
    }

    pub fn remote(parent: Pid) -> SandboxSpec<'a> {
        let mut spec = SandboxSpec::child_of(parent, &REMOTE);
        spec.exceptions.network = true;
        spec.pins = vec![("pid", std::process::id().into())];
        spec.kills = false;
        spec
    }

    /// `certificates` are files or folders.
    pub fn relay(parent: Pid, certificates: &'a [PathBuf]) -> SandboxSpec<'a> {
        let mut spec = SandboxSpec::remote(parent);
        // The coordinator decides when connections end.
        spec.ignored_signals = &[Signal::SIGINT, Signal::SIGHUP, Signal::SIGTERM];
        spec.leaves_terminal = true;
        spec.calls.extend(RELAY.calls(Tags::empty()));
        spec.allow = Box::new(move |domain| {
            domain.allow_listed(&REMOTE)?;
            domain.allow_listed(&RELAY)?;
            for path in certificates {
                domain.allow_path(path, RELAY.rights(Tags::empty()))?;
            }
            Ok(())
        });
        spec
    }

    /// `folders` hold the system resolver's settings.
    pub fn resolver(parent: Pid, folders: &'a [&Path]) -> SandboxSpec<'a> {
        let mut spec = SandboxSpec::remote(parent);
        spec.ignored_signals = &[Signal::SIGINT, Signal::SIGHUP, Signal::SIGTERM];
        spec.calls.extend(RESOLVER.calls(Tags::empty()));
        spec.allow = Box::new(move |domain| {
            domain.allow_listed(&REMOTE)?;
            for folder in folders {
                domain.allow_path(folder, RESOLVER.rights(Tags::empty()))?;
            }
            Ok(())
        });
        spec
    }

    /// Its listening socket is open already, and Landlock does not govern `accept`.
    pub fn listener(parent: Pid) -> SandboxSpec<'a> {
        SandboxSpec::child_of(parent, &LISTENER)
    }

    /// For a process that must be able to kill others.
    fn without_signal_scope(
        profile: &'static SandboxProfile,
        folders: Vec<(Tags, &'a Path)>,
    ) -> SandboxSpec<'a> {
        let mut spec = SandboxSpec::new(profile);
        spec.exceptions.signals = true;
        spec.allow = Box::new(move |domain| {
            domain.allow_listed(profile)?;
            for (tag, folder) in folders {
                // A rule is on an inode, and 9p makes a new one for each lookup unless one is in use.
                std::mem::forget(std::fs::File::open(folder));
                domain.allow_path(folder, profile.rights(tag))?;
            }
            Ok(())
        });
        spec
    }
}
