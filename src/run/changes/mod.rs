//! Records what the trees change, before they change it.
//!
//! A call is first planned, which writes nothing, so it can wait and be tried afresh. Then what it
//! would lose is saved, and it is made. Writes through a descriptor are not seen, so a file's
//! result is taken once a lease shows that no writer is left.

mod approvals;
mod budget;
mod change;
mod files;
mod ignored;
mod intent;
mod journal;
mod observer;
mod outputs;
mod plan;
mod table;
mod tree;

use std::collections::BTreeMap;

use rustix::io::Errno;

use super::target::Stop;
use crate::config::Policy;
use crate::policy::AbsPath;
use crate::sandbox::lease;
use crate::wire::supervisor::{Allowance, FromSupervisor, Question, TreeId};
pub use intent::{Act, Intent};
use journal::IfOpen;
pub use observer::Observer;
use outputs::Outputs;
use plan::Planner;
use table::path_of;
pub use tree::Opening;
use tree::TreeChanges;

/// The open changes of all trees. One for the session.
pub struct Changes<'a> {
    policy: &'a Policy,
    trees: BTreeMap<TreeId, Box<TreeChanges>>,
    outputs: Outputs,
    new_observer: fn() -> Box<dyn Observer>,
    /// The loop sends these to the coordinator, in order, before it next sleeps.
    pub outbox: Vec<FromSupervisor>,
}

impl<'a> Changes<'a> {
    /// Blocks `SIGIO`, so call it before any thread starts.
    pub fn new(policy: &'a Policy, new_observer: fn() -> Box<dyn Observer>) -> Changes<'a> {
        // It fails only for a signal that does not exist.
        let _ = lease::block_signal();
        Changes {
            policy,
            trees: BTreeMap::new(),
            outputs: Outputs::new(),
            new_observer,
            outbox: Vec::new(),
        }
    }

    /// With a `command`, all that the tree does is one change with that label. Without, a change
    /// ends when the tree is quiet, and has the command line of the process that began it.
    pub fn add_tree(&mut self, tree: TreeId, command: Option<String>) {
        let mut changes = TreeChanges::new(tree, command);
        changes.observer = Some((self.new_observer)());
        self.trees.insert(tree, changes.into());
    }

    /// Opens a change, gets approval, saves what would be lost, and only then calls `perform`.
    pub fn record<T>(
        &mut self,
        intent: Intent,
        perform: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Stop> {
        if !intent.needs_record()? {
            return Ok(perform()?);
        }
        let mut tree = self.trees.remove(&intent.tree).ok_or(Errno::SRCH)?;
        let performed = self.record_in(&mut tree, &intent, perform);
        for other in self.trees.values_mut() {
            other.adopt_carried(&mut self.outputs);
        }
        self.trees.insert(intent.tree, tree);
        performed
    }

    /// Meanwhile `self.trees` holds the other trees.
    fn record_in<T>(
        &mut self,
        tree: &mut TreeChanges,
        intent: &Intent,
        perform: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Stop> {
        tree.end_idle_change(self.policy, &mut self.outputs, &mut self.outbox);
        let change = tree.open(intent, &mut self.outbox)?;
        change.note_activity();
        let path = &intent.target.path;
        self.settle_others(path, IfOpen::Wait);
        let mut planner = Planner {
            table: &change.journal.table,
            outputs: &mut self.outputs,
            is_written_elsewhere: &|path| self.trees.values().any(|it| it.is_writing(path)),
        };
        let mut plan = planner.plan(intent)?;
        tree.authorize(self.policy, (intent, &mut plan), &mut self.outbox)?;

        tree.observe(path);
        if let Act::Remove | Act::RenameTo(_) = intent.act {
            self.settle_others(path, IfOpen::Settle);
        }
        if let Act::RenameTo(to) = intent.act {
            tree.observe(&to.path);
            self.settle_others(&to.path, IfOpen::Settle);
        }
        let change = tree.open(intent, &mut self.outbox)?;
        let value = change.perform(&mut self.outputs, (intent, &plan), perform)?;
        if let Act::RenameTo(to) = intent.act {
            let all = self.trees.values_mut().map(Box::as_mut).chain([tree]);
            for open in all.flat_map(|tree| &mut tree.carried) {
                if let Some(moved) = open.path.moved(path, &to.path) {
                    open.path = moved;
                }
            }
        }
        Ok(value)
    }

    /// Whether a file may be replaced without a record. A change that has saved it would take that
    /// for another program's work.
    pub fn may_skip(&mut self, tree: TreeId, path: &AbsPath) -> bool {
        self.settle_others(path, IfOpen::Wait);
        let change = self.trees.get(&tree).and_then(|tree| tree.change.as_ref());
        let entry = change.and_then(|change| change.journal.table.entries.get(path.bytes()));
        entry.is_none_or(|entry| entry.step.is_none())
    }

    /// Has the other trees take their results at and beneath `top`, so that they do not take the
    /// next call's work for their own.
    fn settle_others(&mut self, top: &AbsPath, if_open: IfOpen) {
        for other in self.trees.values_mut() {
            if let Some(change) = &mut other.change {
                let open = change.settle(&mut self.outputs, top, if_open);
                other.carried.extend(open);
            }
        }
    }

    pub fn opened(&mut self, id: TreeId, answer: Opening) {
        // If the tree has ended meanwhile, the coordinator ends its change.
        if let Some(tree) = self.trees.get_mut(&id) {
            tree.opened(&mut self.outputs, answer);
        }
    }

    pub fn approved(&mut self, tree: TreeId, question: Question, answer: Result<(), String>) {
        if let Some(tree) = self.trees.get_mut(&tree) {
            tree.approvals.answer(&question, answer);
        }
    }

    pub fn counted(&mut self, tree: TreeId, answer: Result<Allowance, String>) {
        if let Some(change) = self.trees.get_mut(&tree).and_then(|it| it.change.as_mut()) {
            change.journal.budget.renew(answer);
        }
    }

    /// The tree has no parked call any more, so its questions are withdrawn.
    pub fn withdraw(&mut self, id: TreeId) {
        let Some(tree) = self.trees.get_mut(&id) else {
            return;
        };
        for question in tree.approvals.withdraw() {
            self.outbox.push(FromSupervisor::Withdrawn(id, question));
        }
    }

    /// Fingerprints closed files, syncs, and ends quiet changes. Call it about every 50 ms.
    pub fn tick(&mut self) {
        for tree in self.trees.values_mut() {
            tree.tick(self.policy, &mut self.outputs, &mut self.outbox);
        }
    }

    /// Every process of the tree is dead. Ends its change.
    pub fn remove_tree(&mut self, id: TreeId) {
        let Some(mut tree) = self.trees.remove(&id) else {
            return;
        };
        if let Some(change) = &mut tree.change {
            for key in change.journal.table.unsettled.clone() {
                let path = path_of(&key);
                let if_open = match self.trees.values().any(|other| other.is_writing(&path)) {
                    true => IfOpen::Settle,
                    false => IfOpen::Conflict,
                };
                change.journal.settle(&mut self.outputs, &key, if_open);
            }
        }
        tree.close(self.policy, &mut self.outputs, &mut self.outbox);
    }
}
