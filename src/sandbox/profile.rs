//! The tables that `sandbox-profiles/` is compiled into.

use landlock::{AccessFs, BitFlags};
use seccompiler::SeccompCmpOp as Compare;

use crate::policy::Ops;
use crate::wire::spawn::Role;

pub type Access = BitFlags<AccessFs>;

bitflags::bitflags! {
    /// What a rule can depend on. `sandbox-profiles/when.rs` says which profile may use which.
    #[derive(Clone, Copy, Debug)]
    pub struct Tags: u32 {
        // A grant.
        const READ = Ops::READ.bits() as u32;
        const LIST = Ops::LIST.bits() as u32;
        const WATCH = Ops::WATCH.bits() as u32;
        const CREATE = Ops::CREATE.bits() as u32;
        const WRITE = Ops::WRITE.bits() as u32;
        const DELETE = Ops::DELETE.bits() as u32;
        const RENAME = Ops::RENAME.bits() as u32;
        const FOLDER = 1 << 8;
        const FILE = 1 << 9;
        const PRIVILEGED = 1 << 10;
        // A process, its kernel and its build.
        const COMMAND = 1 << 11;
        const NET = 1 << 12;
        const SIGNAL_SCOPE = 1 << 14;
        const DEBUG = 1 << 16;
        // What a path is for.
        const RUNTIME = 1 << 17;
        const SCRATCH = 1 << 18;
        const PROGRAM = 1 << 19;
        const SOCKET = 1 << 21;
        const SESSION = 1 << 22;
        const UNDONE = 1 << 23;
        const LOCKS = 1 << 24;
        const STATE = 1 << 25;
    }
}

/// A rule applies when all these terms hold.
#[derive(Clone, Copy, Debug)]
pub struct When(pub &'static [Term]);

#[derive(Debug)]
pub enum Term {
    AnyOf(&'static [Tags]),
    Not(Tags),
}

/// The Landlock and seccomp rules of one kind of process.
pub struct SandboxProfile {
    pub landlock: &'static [Rights],
    pub seccomp: &'static [SyscallRule],
}

/// A Landlock rule.
pub struct Rights {
    pub rights: &'static [AccessFs],
    pub paths: &'static [&'static str],
    pub when: When,
}

/// A seccomp rule for one system call.
#[derive(Clone, Copy, Debug)]
pub struct SyscallRule {
    pub name: &'static str,
    pub number: i64,
    pub when: When,
    pub args: &'static [Condition],
    pub errno: Option<u64>,
    pub notify: bool,
}

/// A condition on one argument of a system call.
#[derive(Debug)]
pub struct Condition {
    pub index: u8,
    pub compare: Compare,
    pub value: Value,
}

#[derive(Debug)]
pub enum Value {
    Int(u64),
    Pinned(&'static str),
}

#[allow(
    clippy::unnecessary_cast,
    reason = "libc's constants differ in type between targets"
)]
mod compiled {
    use super::*;
    include!(concat!(env!("OUT_DIR"), "/profiles.rs"));
}
pub use compiled::*;

impl When {
    pub fn holds(self, mut tags: Tags) -> bool {
        tags.set(Tags::DEBUG, cfg!(debug_assertions));
        self.0.iter().all(|term| match term {
            Term::AnyOf(wanted) => wanted.iter().any(|tag| tags.contains(*tag)),
            Term::Not(tag) => !tags.contains(*tag),
        })
    }
}

impl Rights {
    pub fn flags(&self) -> Access {
        self.rights.iter().copied().collect()
    }
}

impl SandboxProfile {
    /// The rights on a folder that has these tags.
    pub fn rights(&self, tags: Tags) -> Access {
        let rules = self.landlock.iter();
        let applying = rules.filter(|rule| rule.paths.is_empty() && rule.when.holds(tags));
        applying.flat_map(|rule| rule.flags()).collect()
    }

    pub fn calls(&self, tags: Tags) -> Vec<SyscallRule> {
        let calls = self.seccomp.iter().copied();
        calls.filter(|call| call.when.holds(tags)).collect()
    }
}

pub fn worker_tags(ops: Ops, is_folder: bool, role: Role) -> Tags {
    let mut tags = Tags::from_bits_retain(ops.intersection(Ops::ALL).bits().into());
    tags |= if is_folder { Tags::FOLDER } else { Tags::FILE };
    if role == Role::Privileged && ops.intersects(Ops::CHANGE) {
        tags |= Tags::PRIVILEGED | Tags::CREATE | Tags::DELETE;
    }
    tags
}

/// All that the processes of a grant may do together.
pub(super) fn grant_rights(ops: Ops, is_folder: bool, role: Role) -> Access {
    let profile = if is_folder { &GATE } else { &WORKER };
    profile.rights(worker_tags(ops, is_folder, role))
}
