//! Seals each kind of process: a straight list of steps, each with its own error.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use landlock::{AccessFs, BitFlags};
use nix::sys::signal::Signal;
use rustix::process::{Pid, Resource};
use seccompiler::SeccompAction;

use super::landlock::{Domain, Exceptions};
use super::pinned::{self, Pinned};
use super::profile::{
    COORDINATOR, GATE, GC, REAPER, SPAWNER, SandboxProfile, SyscallRule, WORKER, applies,
};
use super::seccomp::{Filters, only_null};
use super::{SealError, SealStep, process};
use crate::policy::Ops;
use crate::util::failpoint;
use crate::wire::spawn::Role;

/// Room for 512 kept locks, a batch of staged changes and the pool.
const WORKER_DESCRIPTORS: u64 = 4096;
/// Far above any operation's need: it turns a runaway allocation into a dead worker.
const WORKER_MEMORY: u64 = 2 << 30;

/// What one worker or gate is confined to.
pub struct Confinement<'a> {
    pub parent: Pid,
    pub coordinator: BorrowedFd<'a>,
    /// The sockets between a worker and its gate.
    pub gate_sockets: &'a [BorrowedFd<'a>],
    /// The granted folder, or the one that holds the granted file.
    pub folder: OwnedFd,
    pub file: Option<&'a [u8]>,
    pub temp_name: &'a [u8],
    pub ops: Ops,
    pub role: Role,
}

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
    pub(super) fn has_landlock(self) -> bool {
        matches!(self, Layers::Both | Layers::LandlockOnly)
    }

    pub(super) fn has_seccomp(self) -> bool {
        matches!(self, Layers::Both | Layers::SeccompOnly)
    }
}

pub struct Sealed {
    pub pinned: Pinned,
    /// `None` for one file: such a worker holds no descriptor for the parent, which is not granted.
    pub folder: Option<OwnedFd>,
}

pub fn worker_tags(ops: Ops, is_folder: bool, role: Role) -> Vec<&'static str> {
    let is_privileged = role == Role::Privileged && ops.intersects(Ops::CHANGE);
    let mut tags = if is_privileged {
        ops.union(Ops::CREATE).union(Ops::DELETE).names()
    } else {
        ops.names()
    };
    tags.push(if is_folder { "folder" } else { "file" });
    tags.extend(is_privileged.then_some("privileged"));
    tags
}

pub(super) fn shed_privileges() -> Result<(), SealError> {
    process::drop_capabilities().step("drop capabilities")?;
    process::forbid_dumps().step("become non-dumpable")
}

pub(super) fn allow_only(
    calls: &[SyscallRule],
    pins: super::seccomp::Pins,
) -> Result<(), SealError> {
    Filters::compile(calls, pins, SeccompAction::KillProcess)?.install()
}

/// `start_threads` runs inside the Landlock domain, which its threads inherit, and before seccomp
/// forbids it.
pub fn seal_worker(
    confinement: Confinement,
    layers: Layers,
    start_threads: impl FnOnce() -> std::io::Result<()>,
) -> Result<Sealed, SealError> {
    let is_folder = confinement.file.is_none();
    let (pinned, folder) = seal_on_grant((&WORKER, "rule"), confinement, layers, start_threads)?;
    Ok(Sealed {
        pinned,
        folder: is_folder.then_some(folder),
    })
}

/// Returns the pinned page and the granted folder.
pub fn seal_gate(confinement: Confinement, layers: Layers) -> Result<(Pinned, OwnedFd), SealError> {
    seal_on_grant((&GATE, "gate-rule"), confinement, layers, || Ok(()))
}

fn seal_on_grant(
    (profile, failpoint_name): (&SandboxProfile, &str),
    confinement: Confinement,
    layers: Layers,
    start_threads: impl FnOnce() -> std::io::Result<()>,
) -> Result<(Pinned, OwnedFd), SealError> {
    let Confinement {
        parent,
        coordinator,
        gate_sockets,
        folder,
        file,
        temp_name,
        ops,
        role,
    } = confinement;
    let tags = worker_tags(ops, file.is_none(), role);

    let kept = [&[coordinator, folder.as_fd()], gate_sockets].concat();
    process::close_all_except(&kept).step("close inherited descriptors")?;
    process::wipe_environment();
    process::set_limit(Resource::Nofile, WORKER_DESCRIPTORS).step("limit descriptors")?;
    // Growing the table of descriptors takes milliseconds once there are threads.
    drop(rustix::io::fcntl_dupfd_cloexec(&folder, 500));
    process::set_limit(Resource::Data, WORKER_MEMORY).step("limit memory")?;
    process::ignore_signals(&[Signal::SIGXFSZ]).step("turn a file size limit into an error")?;
    shed_privileges()?;
    process::die_with(parent).step("tie the process's life to the spawner's")?;
    rustix::process::fchdir(&folder).step("enter the granted folder")?;
    // At a folder's top, the gate has no right to read a file that is new.
    let reads_temp = file.is_some() && ops.contains(Ops::READ);
    let pinned =
        Pinned::map(temp_name, file.unwrap_or_default(), reads_temp).step("map the pinned page")?;

    if layers.has_landlock() {
        let mut domain = Domain::new(Exceptions::default())?;
        domain.allow(folder.as_fd(), profile.rights(&tags))?;
        domain.enforce()?;
    }

    start_threads().step("start the thread pool")?;
    if layers.has_seccomp() {
        let number = |socket: &BorrowedFd| socket.as_raw_fd() as u64;
        let pins = |name: &str| match name {
            "coordinator" => vec![number(&coordinator)],
            "gate_socket" => gate_sockets.iter().map(number).collect(),
            _ => Vec::from_iter(pinned::address_of(name)),
        };
        let mut calls = Vec::new();
        for (index, call) in profile.seccomp.iter().enumerate() {
            if applies(call.when, &tags) && !failpoint::drops_rule(failpoint_name, index) {
                calls.push(*call);
            }
        }
        allow_only(&calls, &pins)?;
    }
    Ok((pinned, folder))
}

/// All that the processes of a grant may do together.
fn grant_rights(ops: Ops, is_folder: bool, role: Role) -> BitFlags<AccessFs> {
    let profile = if is_folder { &GATE } else { &WORKER };
    profile.rights(&worker_tags(ops, is_folder, role))
}

/// `ceiling` holds each of the policy's folders, whether it is granted whole, and its operations.
pub fn seal_spawner(parent: Pid, ceiling: &[(BorrowedFd, bool, Ops)]) -> Result<(), SealError> {
    process::wipe_environment();
    // A signal may reach the whole process group, and the coordinator decides when its workers end.
    process::ignore_signals(&[Signal::SIGINT, Signal::SIGHUP, Signal::SIGTERM])
        .step("ignore the signals that end a session")?;
    process::default_signals(&[Signal::SIGCHLD]).step("take charge of reaping")?;
    shed_privileges()?;
    process::die_with(parent).step("tie the spawner's life to the coordinator's")?;

    let mut domain = Domain::new(Exceptions::default())?;
    for (folder, is_folder, ops) in ceiling {
        domain.allow(*folder, grant_rights(*ops, *is_folder, Role::Privileged))?;
    }
    domain.enforce()?;

    let mut calls = SPAWNER.calls(&[]);
    let inherited = WORKER.seccomp.iter().chain(GATE.seccomp);
    let allowed = inherited.filter(|call| call.errno.is_none());
    calls.extend(allowed.map(|call| SyscallRule { args: &[], ..*call }));
    allow_only(&calls, &|_| Vec::new())
}

/// Each of `folders` comes with the tag that selects its rights in `coordinator.toml`.
pub fn seal_coordinator(folders: &[(&str, &Path)], layers: Layers) -> Result<(), SealError> {
    process::wipe_environment();
    process::ignore_signals(&[Signal::SIGXFSZ]).step("turn a file size limit into an error")?;
    seal_without_signal_scope(&COORDINATOR, folders, layers)
}

/// For the child that evicts old sessions' records.
pub fn seal_gc(parent: Pid, state: &Path) -> Result<(), SealError> {
    process::close_all_except(&[]).step("close inherited descriptors")?;
    process::wipe_environment();
    process::die_with(parent).step("tie the child's life to the coordinator's")?;
    seal_without_signal_scope(&GC, &[("state", state)], Layers::Both)
}

/// Whether Landlock by itself keeps `op` from a worker that has `granted`.
pub fn landlock_alone_withholds(op: Ops, granted: Ops, is_folder: bool) -> bool {
    use landlock::AccessFs::{MakeReg, ReadDir, ReadFile, Refer, RemoveFile, WriteFile};
    let needs = [
        (Ops::READ, ReadFile),
        (Ops::LIST, ReadDir),
        (Ops::CREATE, MakeReg),
        (Ops::WRITE, WriteFile),
        (Ops::DELETE, RemoveFile),
    ];
    let rights = grant_rights(granted, is_folder, Role::Worker);
    match needs.iter().find(|(known, _)| *known == op) {
        Some((_, right)) => !rights.contains(*right),
        None => op == Ops::RENAME && !rights.intersects(Refer | MakeReg),
    }
}

pub fn seal_reaper(scratch: &Path) -> Result<(), SealError> {
    process::wipe_environment();
    seal_without_signal_scope(&REAPER, &[("scratch", scratch)], Layers::Both)
}

/// For a process that must be able to kill others, which a signal scope would prevent.
fn seal_without_signal_scope(
    profile: &SandboxProfile,
    folders: &[(&str, &Path)],
    layers: Layers,
) -> Result<(), SealError> {
    shed_privileges()?;
    if layers.has_landlock() {
        let mut domain = Domain::new(Exceptions {
            signals: true,
            network: false,
        })?;
        domain.allow_listed(profile, &[])?;
        for (tag, folder) in folders {
            // A rule is on an inode, and 9p makes a new one for each lookup unless one is in use.
            std::mem::forget(std::fs::File::open(folder));
            domain.allow_path(folder, profile.rights(&[tag]))?;
        }
        domain.enforce()?;
    }
    if layers.has_seccomp() {
        allow_only(&profile.calls(&[]), &only_null)
    } else {
        Ok(())
    }
}
