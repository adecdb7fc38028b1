//! A step that a worker holds ready, with its path locked.

use std::ops::Range;

use crate::coordinator::error::Result;
use crate::coordinator::grants::{Checked, Claim};
use crate::coordinator::ipc::Ticket;
use crate::coordinator::request::Answered;
use crate::policy::RelPath;
use crate::wire::{Change, Kind, Place, Prepared, ReadDiff, Target, WorkerOp, Xattrs};

/// What a step does, as far as undo cares.
pub enum StepKind {
    Write(Place),
    Folder,
    Removal,
    Rename(RelPath),
    Link(Vec<u8>),
    Mode(u32),
    /// The mode of a folder that has just been made.
    FirstMode(u32),
}

/// Dropping it lets go, and changes nothing.
pub struct PreparedStep {
    pub at: Checked,
    pub facts: Prepared,
    pub kind: StepKind,
    /// The mode and group that a replaced file will have.
    pub access: Option<(u32, u32)>,
    /// Those that it will have, if not the old file's.
    pub new_xattrs: Option<Xattrs>,
    pub ticket: Ticket,
    pub claim: Claim,
}

impl PreparedStep {
    pub fn new(answered: Answered<Box<Prepared>>, change: &Change) -> PreparedStep {
        let Answered {
            at,
            reply: facts,
            ticket,
            claim,
        } = answered;
        let kind = match change {
            Change::Write { place, .. } => StepKind::Write(*place),
            Change::Adopt { .. } => StepKind::Write(Place::Whole),
            Change::MakeFolder { .. } => StepKind::Folder,
            Change::Remove | Change::Hold => StepKind::Removal,
            Change::Rename { to, .. } => StepKind::Rename(to.clone()),
            Change::MakeLink { target, .. } => StepKind::Link(target.to_vec()),
            Change::SetFolderAccess { mode, .. } => StepKind::Mode(*mode),
        };
        let access = facts.before.and_then(|old| match change {
            Change::Write {
                place: Place::Whole,
                executable,
                ..
            } => Some((old.mode_after(*executable), old.group)),
            Change::Adopt {
                attributes: new, ..
            } => Some((new.mode & 0o777, new.group.unwrap_or(old.group))),
            _ => None,
        });
        let new_xattrs = match change {
            Change::Adopt { xattrs, .. } => xattrs.clone(),
            _ => None,
        };
        PreparedStep {
            at,
            facts: *facts,
            kind,
            access,
            new_xattrs,
            ticket,
            claim,
        }
    }

    /// Sends `op`, which is about this step, to the worker that holds it. It is not cancelled.
    pub async fn follow_up<O: WorkerOp>(&self, op: &O) -> Result<O::Reply> {
        let target = Target::new(self.at.relative().clone(), self.at.ops());
        match self.ticket.worker.call(&target, op, None).await {
            Ok((reply, _)) => Ok(reply),
            Err(failure) => Err(self.at.grant().explain(failure, self.at.path())),
        }
    }

    /// Fetches the part of the diff that did not fit in the worker's reply.
    pub async fn complete_diff(&mut self, max_bytes: usize) -> Result<()> {
        let missing = self
            .facts
            .diff_length
            .saturating_sub(self.facts.diff.as_ref().map_or(0, String::len));
        if missing > max_bytes {
            return Err(self
                .at
                .grant()
                .explain(self.ticket.worker.disbelieve(), self.at.path()));
        }
        let mut rest = Vec::new();
        while rest.len() < missing {
            let read = ReadDiff {
                prepared: self.ticket.id,
                offset: rest.len(),
            };
            rest.extend_from_slice(&self.follow_up(&read).await?);
        }
        if let Some(diff) = &mut self.facts.diff {
            diff.push_str(&String::from_utf8_lossy(&rest));
        }
        Ok(())
    }

    pub fn old_size(&self) -> u64 {
        self.facts
            .before
            .filter(|meta| meta.kind == Kind::File)
            .map_or(0, |meta| meta.size)
    }

    /// Where the new bytes go.
    pub fn offset(&self) -> u64 {
        match self.kind {
            StepKind::Write(Place::At(offset)) => offset,
            StepKind::Write(Place::Restore { offset, size }) => offset.min(size),
            StepKind::Write(Place::End) => self.old_size(),
            _ => 0,
        }
    }

    /// The bytes of the old file that the step destroys.
    pub fn lost_range(&self) -> Range<u64> {
        let size = self.old_size();
        let end = match self.kind {
            StepKind::Write(Place::Restore { size: restored, .. }) if restored < size => size,
            StepKind::Write(Place::At(_) | Place::End | Place::Restore { .. }) => {
                self.offset().saturating_add(self.facts.length)
            }
            StepKind::Write(Place::Whole) | StepKind::Removal | StepKind::Link(_) => size,
            StepKind::Folder | StepKind::Rename(_) | StepKind::Mode(_) | StepKind::FirstMode(_) => {
                0
            }
        };
        self.offset().min(size)..end.min(size)
    }
}
