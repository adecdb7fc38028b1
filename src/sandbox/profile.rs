//! The tables that `sandbox-profiles/` is compiled into.

use landlock::{AccessFs, BitFlags};

/// The Landlock and seccomp rules of one kind of process.
pub struct SandboxProfile {
    pub landlock: &'static [Rights],
    pub seccomp: &'static [SyscallRule],
}

/// A Landlock rule.
pub struct Rights {
    pub rights: &'static [AccessFs],
    pub paths: &'static [&'static str],
    pub when: &'static str,
}

/// A seccomp rule for one system call.
#[derive(Clone, Copy, Debug)]
pub struct SyscallRule {
    pub name: &'static str,
    pub number: i64,
    pub when: &'static str,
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
pub enum Compare {
    Eq,
    Ne,
    Ge,
    Lt,
    Masked(u64),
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

pub fn applies(when: &str, tags: &[&str]) -> bool {
    let holds = |tag: &str| tags.contains(&tag) || tag == "debug" && cfg!(debug_assertions);
    when.split_ascii_whitespace()
        .all(|term| match term.strip_prefix('!') {
            Some(absent) => !holds(absent),
            None => term.split('|').any(holds),
        })
}

impl Rights {
    pub fn flags(&self) -> BitFlags<AccessFs> {
        self.rights.iter().copied().collect()
    }
}

impl SandboxProfile {
    /// The rights on a folder that has these tags.
    pub fn rights(&self, tags: &[&str]) -> BitFlags<AccessFs> {
        let applying = self
            .landlock
            .iter()
            .filter(|rule| rule.paths.is_empty() && applies(rule.when, tags));
        applying.fold(BitFlags::empty(), |all, rule| all | rule.flags())
    }

    pub fn calls(&self, tags: &[&str]) -> Vec<SyscallRule> {
        self.seccomp
            .iter()
            .filter(|call| applies(call.when, tags))
            .copied()
            .collect()
    }
}
