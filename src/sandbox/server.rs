//! Seals the processes that run or talk to other people's code: a local server, the remote process
//! and a gateway's listener.

use std::path::{Path, PathBuf};

use landlock::{AccessFs, BitFlags};
use rustix::process::Pid;
use seccompiler::SeccompAction;

use super::landlock::{Domain, Exceptions};
use super::profile::{LISTENER, REMOTE, SERVER, SandboxProfile, SyscallRule, applies};
use super::seal::{allow_only, shed_privileges};
use super::seccomp::{Filters, only_null};
use super::{Layers, SealError, SealStep, process, support};
use crate::policy::AbsPath;

pub struct ServerConfinement {
    /// Its runtime, and what the user added.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<AbsPath>,
    /// The home folder and the grants, which a system folder such as `/usr` may hold.
    pub private: Vec<AbsPath>,
    pub network: bool,
}

pub(super) type Rule = (PathBuf, BitFlags<AccessFs>);

/// Rules that allow `path`, except for the private paths in it.
pub(super) fn around(path: &Path, rights: BitFlags<AccessFs>, private: &[AbsPath]) -> Vec<Rule> {
    let Ok(real) = path.canonicalize() else {
        return Vec::new();
    };
    let folder = AbsPath::from_path(&real);
    if private.contains(&folder) {
        return Vec::new();
    }
    if !private.iter().any(|kept| folder.covers(kept)) {
        return vec![(real, rights)];
    }
    let entries = real.read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
        .flat_map(|entry| around(&entry.path(), rights, private))
        .collect()
}

/// Rules for the paths that the profile itself names, except for the private paths in them.
pub(super) fn system(profile: &SandboxProfile, tags: &[&str], private: &[AbsPath]) -> Vec<Rule> {
    let mut rules = Vec::new();
    for rule in profile.landlock {
        for path in rule.paths.iter().filter(|_| applies(rule.when, tags)) {
            rules.extend(around(path.as_ref(), rule.flags(), private));
        }
    }
    rules
}

fn allow_system(
    domain: &mut Domain,
    profile: &SandboxProfile,
    tags: &[&str],
    private: &[AbsPath],
) -> Result<(), SealError> {
    let mut rules = system(profile, tags, private).into_iter();
    rules.try_for_each(|(path, rights)| domain.allow_path(&path, rights))
}

fn refuse_all_but(calls: &[SyscallRule]) -> Result<(), SealError> {
    let pid = u64::from(std::process::id());
    Filters::compile(
        calls,
        &|name| Vec::from_iter((name == "pid").then_some(pid)),
        SeccompAction::Errno(libc::ENOSYS as u32),
    )?
    .install()
}

/// The last thing before the exec.
pub fn seal_server(
    confinement: &ServerConfinement,
    scratch: &Path,
    parent: Pid,
    layers: Layers,
) -> Result<(), SealError> {
    let has_scope = support().step("use Landlock")?.has_signal_scope();
    let mut tags = Vec::new();
    tags.extend(confinement.network.then_some("net"));
    tags.extend(has_scope.then_some("signal_scope"));

    process::drop_capabilities().step("drop capabilities")?;
    process::die_with(parent).step("tie the server's life to the reaper's")?;
    rustix::process::setsid().step("leave the terminal's session")?;
    if layers.has_landlock() {
        let mut domain = Domain::new(Exceptions {
            signals: false,
            network: confinement.network,
        })?;
        allow_system(&mut domain, &SERVER, &tags, &confinement.private)?;
        for path in &confinement.writable {
            domain.allow_path(path.as_path(), SERVER.rights(&["scratch"]))?;
        }
        for path in &confinement.readable {
            domain.allow_path(path, SERVER.rights(&["runtime"]))?;
        }
        domain.allow_path(scratch, SERVER.rights(&["scratch"]))?;
        domain.enforce()?;
    }
    if layers.has_seccomp() {
        refuse_all_but(&SERVER.calls(&tags))
    } else {
        Ok(())
    }
}

pub fn seal_remote(parent: Pid, layers: Layers) -> Result<(), SealError> {
    confine_adapter(&REMOTE, parent, true, layers)?;
    if layers.has_seccomp() {
        refuse_all_but(&REMOTE.calls(&[]))
    } else {
        Ok(())
    }
}

/// Its listening socket is open already, and Landlock does not govern `accept`.
pub fn seal_listener(parent: Pid, layers: Layers) -> Result<(), SealError> {
    confine_adapter(&LISTENER, parent, false, layers)?;
    if layers.has_seccomp() {
        allow_only(&LISTENER.calls(&[]), &only_null)
    } else {
        Ok(())
    }
}

fn confine_adapter(
    profile: &SandboxProfile,
    parent: Pid,
    network: bool,
    layers: Layers,
) -> Result<(), SealError> {
    process::wipe_environment();
    shed_privileges()?;
    process::die_with(parent).step("tie the process's life to its parent's")?;
    if !layers.has_landlock() {
        return Ok(());
    }
    let mut domain = Domain::new(Exceptions {
        signals: false,
        network,
    })?;
    domain.allow_listed(profile, &[])?;
    domain.enforce()
}
