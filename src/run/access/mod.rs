//! Decides what a tree may do at a real path. In the grants, the gate's judge does.

use std::fs::File;

use super::CommandConfinement;
use super::target::{Stop, Target};
use crate::config::Policy;
use crate::policy::AbsPath;
use crate::wire::Kind;
use crate::wire::command::GrantView;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    /// Reading a file, or listing a folder.
    Read,
    Execute,
    Watch,
    Write,
    /// Mode, group, times or xattrs.
    SetAttributes,
    Create(Kind),
    Remove,
}

pub enum Allowed {
    /// In this grant, so a change must be recorded.
    Granted(AbsPath),
    /// In the system, a toolchain, scratch space, or what a flag names.
    Unrecorded,
    /// The tree gets this in place of the file. A refusal is logged all the same.
    Instead(File, Option<super::advice::Refusal>),
}

/// One for the session.
pub struct Access<'a> {
    policy: &'a Policy,
}

impl<'a> Access<'a> {
    pub fn new(policy: &'a Policy) -> Access<'a> {
        Access { policy }
    }

    pub fn set_grants(&mut self, grants: &[GrantView]) {
        todo!()
    }

    /// With a reason, every call in a grant is refused.
    pub fn suspend(&mut self, reason: Option<String>) {
        todo!()
    }

    /// Not for `/proc`, terminals and other devices, which `calls::special` serves first.
    pub fn check(
        &self,
        tree: &CommandConfinement,
        target: &Target,
        wanted: Use,
    ) -> Result<Allowed, Stop> {
        todo!()
    }

    /// Judges both names, a folder's entries, and what is replaced.
    pub fn check_rename(
        &self,
        tree: &CommandConfinement,
        from: &Target,
        to: &Target,
    ) -> Result<Allowed, Stop> {
        todo!()
    }

    pub fn check_link(
        &self,
        tree: &CommandConfinement,
        from: &Target,
        to: &Target,
    ) -> Result<Allowed, Stop> {
        todo!()
    }

    /// Call it after each unrecorded create, link or rename, which may have made an entry in a
    /// shared temporary folder.
    pub fn note_made(&mut self, target: &Target) {
        todo!()
    }

    /// Whether a process may keep a descriptor, mapping or working folder at `path`, after a
    /// revocation. Paths outside the policy may be kept.
    pub fn may_keep(&self, path: &AbsPath, is_writable: bool) -> bool {
        todo!()
    }

    /// Removes the session's entries from the shared temporary folders.
    pub fn clear_up(&mut self) {
        todo!()
    }
}
