//! Confines a worker or a gate to its grant.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use nix::sys::signal::Signal;
use rustix::process::{Pid, Resource};

use super::pinned::{How, Pinned, open_unpinned};
use super::profile::{GATE, GIT, SandboxProfile, grant_rights, worker_tags};
use super::{Layers, SandboxSpec, SealError, SealStep, process, seal};
use crate::policy::Ops;
use crate::util::failpoint;
use crate::wire::spawn::Role;

/// Room for 512 kept locks, a batch of staged changes and the pool.
const WORKER_DESCRIPTORS: u64 = 4095;
/// Where a one-file worker holds its folder. No other descriptor gets this number, and
/// `worker.toml` keeps it from all that could describe, change or duplicate the folder.
pub const FOLDER_TO_SYNC: i32 = WORKER_DESCRIPTORS as i32;
/// Far above any operation's need: it turns a runaway allocation into a dead worker.
const WORKER_MEMORY: u64 = 2 << 30;

/// What a worker has in memory before it starts, which the kernel counts towards its limit.
static INHERITED_MEMORY: AtomicU64 = AtomicU64::new(0);

/// For a process that has grown large before it starts a session, as an undo with its plan has.
pub fn discount_present_memory() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmData:"));
    let kibibytes = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    INHERITED_MEMORY.store(kibibytes.unwrap_or(0) * 1024, Ordering::Relaxed);
}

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

pub struct Sealed {
    pub pinned: Pinned,
    /// `None` for one file: the parent is not granted.
    pub folder: Option<OwnedFd>,
    /// One file's parent, if the worker changes names there and the user may read it.
    pub folder_to_sync: Option<OwnedFd>,
}

impl Confinement<'_> {
    /// `profile` is `WORKER`, `GATE` or `GIT`. The threads that `start_threads` starts are confined too.
    pub fn enter(
        self,
        profile: &'static SandboxProfile,
        layers: Layers,
        start_threads: impl FnOnce() -> std::io::Result<()>,
    ) -> Result<Sealed, SealError> {
        let folder = self.folder.as_fd();
        let kept = [&[self.coordinator, folder], self.gate_sockets].concat();
        process::close_all_except(&kept).step("close inherited descriptors")?;
        let folder_to_sync = self.open_to_sync().step("open the file's folder")?;
        process::set_limit(Resource::Nofile, WORKER_DESCRIPTORS).step("limit descriptors")?;
        // Growing the table of descriptors takes milliseconds once there are threads.
        drop(rustix::io::fcntl_dupfd_cloexec(folder, 500));
        let memory = WORKER_MEMORY + INHERITED_MEMORY.load(Ordering::Relaxed);
        process::set_limit(Resource::Data, memory).step("limit memory")?;
        rustix::process::fchdir(folder).step("enter the granted folder")?;
        // At a folder's top, the gate has no right to read a file that is new.
        let reads_temp = self.file.is_some() && self.ops.contains(Ops::READ);
        let pinned = Pinned::map(self.temp_name, self.file.unwrap_or_default(), reads_temp)
            .step("map the pinned page")?;

        let mut spec = self.spec(profile).with_layers(layers);
        spec.before_seccomp = Box::new(|| start_threads().step("start the thread pool"));
        seal(spec)?;
        let folder = self.file.is_none().then_some(self.folder);
        Ok(Sealed {
            pinned,
            folder,
            folder_to_sync,
        })
    }

    fn open_to_sync(&self) -> std::io::Result<Option<OwnedFd>> {
        if self.file.is_none() || !self.ops.intersects(Ops::CHANGE) {
            return Ok(None);
        }
        let folder = match open_unpinned(self.folder.as_fd(), b"", How::Folder) {
            Err(rustix::io::Errno::ACCESS) => return Ok(None),
            opened => opened?,
        };
        process::set_limit(Resource::Nofile, WORKER_DESCRIPTORS + 1)?;
        // Under a lower hard limit there is no such number.
        Ok(rustix::io::fcntl_dupfd_cloexec(folder, FOLDER_TO_SYNC).ok())
    }

    fn spec(&self, profile: &'static SandboxProfile) -> SandboxSpec<'_> {
        let tags = worker_tags(self.ops, self.file.is_none(), self.role);
        let mut spec = SandboxSpec::child_of(self.parent, profile);
        // A file size limit becomes an error.
        spec.ignored_signals = &[Signal::SIGXFSZ];
        spec.allow =
            Box::new(move |domain| domain.allow(self.folder.as_fd(), profile.rights(tags)));
        spec.pins = vec![("coordinator", self.coordinator.as_raw_fd() as u64)];
        for socket in self.gate_sockets {
            spec.pins.push(("gate_socket", socket.as_raw_fd() as u64));
        }
        let fault = match profile {
            _ if std::ptr::eq(profile, &GATE) => "gate-rule",
            _ if std::ptr::eq(profile, &GIT) => "git-rule",
            _ => "rule",
        };
        spec.calls.clear();
        for (index, call) in profile.seccomp.iter().enumerate() {
            if call.when.holds(tags) && !failpoint::drops_rule(fault, index) {
                spec.calls.push(*call);
            }
        }
        spec
    }
}

/// Whether Landlock by itself keeps `op` from a worker that has `granted`.
pub fn landlock_alone_withholds(op: Ops, granted: Ops, is_folder: bool) -> bool {
    use landlock::AccessFs::{MakeReg, ReadDir, ReadFile, Refer, RemoveFile, WriteFile};
    let rights = grant_rights(granted, is_folder, Role::Worker);
    match op {
        Ops::READ => !rights.contains(ReadFile),
        Ops::LIST => !rights.contains(ReadDir),
        Ops::CREATE => !rights.contains(MakeReg),
        Ops::WRITE => !rights.contains(WriteFile),
        Ops::DELETE => !rights.contains(RemoveFile),
        Ops::RENAME => !rights.intersects(Refer | MakeReg),
        _ => false,
    }
}
