//! Records what the trees change, before they change it.

use std::fs::File;

use rustix::io::Errno;

use super::target::{Stop, Target};
use crate::config::Policy;
use crate::policy::AbsPath;
use crate::wire::Kind;
use crate::wire::supervisor::{Allowance, FromSupervisor, Question, TreeId};

#[derive(Clone, Copy)]
pub enum Act<'a> {
    Create(Kind),
    /// Opening to write, or truncating.
    Write {
        only_appends: bool,
    },
    SetAttributes,
    Remove,
    RenameTo(&'a Target),
    /// The target becomes another name of this file.
    LinkOf(&'a Target),
}

/// A call that has been allowed in a grant.
pub struct Intent<'a> {
    pub tree: TreeId,
    pub thread: i32,
    pub grant: &'a AbsPath,
    pub target: &'a Target,
    pub act: Act<'a>,
}

/// The open changes of all trees. One for the session.
pub struct Changes<'a> {
    policy: &'a Policy,
    /// The loop sends these to the coordinator, in order, before it next sleeps.
    pub outbox: Vec<FromSupervisor>,
}

impl<'a> Changes<'a> {
    pub fn new(policy: &'a Policy) -> Changes<'a> {
        Changes {
            policy,
            outbox: Vec::new(),
        }
    }

    /// With a `command`, all that the tree does is one change with that label. Without, a change
    /// ends when the tree is quiet, and has the command line of the process that began it.
    pub fn add_tree(&mut self, tree: TreeId, command: Option<String>) {
        todo!()
    }

    /// Opens a change, gets approval, saves what would be lost, and only then calls `perform`.
    pub fn record<T>(
        &mut self,
        intent: Intent,
        perform: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Stop> {
        todo!()
    }

    pub fn opened(&mut self, tree: TreeId, answer: Result<(File, Allowance), String>) {
        todo!()
    }

    pub fn approved(&mut self, tree: TreeId, question: Question, answer: Result<(), String>) {
        todo!()
    }

    pub fn counted(&mut self, tree: TreeId, answer: Result<Allowance, String>) {
        todo!()
    }

    /// The tree has no parked call any more, so its questions are withdrawn.
    pub fn withdraw(&mut self, tree: TreeId) {
        todo!()
    }

    /// Whether `tick` has work. While it has, the loop calls it about every 50 ms.
    pub fn is_busy(&self) -> bool {
        todo!()
    }

    /// Fingerprints closed files, syncs, and ends quiet changes.
    pub fn tick(&mut self) {
        todo!()
    }

    /// Every process of the tree is dead. Ends its change.
    pub fn remove_tree(&mut self, tree: TreeId) {
        todo!()
    }
}
