//! What must be saved and approved before a call. Nothing is written here.

use std::fs::File;
use std::rc::Rc;

use rustix::io::Errno;

use super::files::{self, Writers};
use super::intent::{Act, Intent};
use super::outputs::Outputs;
use super::table::Table;
use crate::config::ChangeKinds;
use crate::policy::AbsPath;
use crate::run::target::{Stop, Target};
use crate::wire::{Kind, Meta};

const OTHER_KIND: &str = "a FIFO, socket or device cannot be saved";

/// What a path's first touch saves.
pub enum Keep {
    /// The change has saved it already.
    Saved,
    /// It is absent, a folder or a link.
    Shape,
    Bytes(Rc<File>),
    /// The change has its bytes, from an open that changed nothing.
    SameBytes,
    Output,
    /// With the reason.
    Unsaved(&'static str),
}

/// A path that a call is about to change.
pub struct Touch<'a> {
    pub target: &'a Target,
    pub keep: Keep,
    /// What is there, if anything, was made in this change.
    pub is_born: bool,
    pub is_own: bool,
    pub is_shared: bool,
}

impl<'a> Touch<'a> {
    /// `is_own` is for a caller that knows more than `outputs`.
    pub fn new(
        table: &Table,
        outputs: &mut Outputs,
        (grant, target): (&AbsPath, &'a Target),
        is_own: bool,
    ) -> Result<Touch<'a>, Errno> {
        let entry = table.current(&target.path, target.meta());
        let mut touch = Touch {
            target,
            keep: Keep::Shape,
            is_born: target.found.is_none(),
            is_own: is_own || target.meta().is_none_or(|meta| outputs.is_own(meta)),
            is_shared: false,
        };
        // Xattrs that something else has set since the last result need a step of their own.
        if let Some(entry) = entry
            && entry.step.is_some()
            && (entry.xattrs.is_none() || entry.xattrs == files::xattrs(&target.path))
        {
            touch.keep = Keep::Saved;
            touch.is_born |= entry.before.is_none();
            (touch.is_own, touch.is_shared) = (entry.is_own, entry.is_shared);
            return Ok(touch);
        }
        let Some((handle, meta)) = &target.found else {
            return Ok(touch);
        };
        let original = entry.and_then(|entry| entry.original.as_ref()?.meta);
        touch.keep = match meta.kind {
            Kind::Folder | Kind::Link => Keep::Shape,
            Kind::Other if touch.is_own => Keep::Output,
            Kind::Other => Keep::Unsaved(OTHER_KIND),
            Kind::File if outputs.is_output(grant, &target.path, touch.is_own) => Keep::Output,
            Kind::File if original.is_some_and(|it| it.changed == meta.changed) => Keep::SameBytes,
            Kind::File => match files::reopen(handle) {
                Ok(file) => Keep::Bytes(Rc::new(file)),
                Err(Errno::ACCESS) => Keep::Unsaved("a file that cannot be read cannot be saved"),
                Err(errno) => return Err(errno),
            },
        };
        Ok(touch)
    }

    pub fn bytes(&self) -> u64 {
        match (&self.keep, self.target.meta()) {
            (Keep::Bytes(_), Some(meta)) => meta.size,
            _ => 0,
        }
    }

    fn has_writers(&self) -> bool {
        match (&self.keep, &self.target.found) {
            (Keep::Bytes(file), _) => files::writers(file) == Writers::Some,
            (Keep::SameBytes, Some((handle, _))) => {
                files::reopen(handle).is_ok_and(|file| files::writers(&file) == Writers::Some)
            }
            _ => false,
        }
    }
}

pub struct CallPlan<'a> {
    /// A rename's source comes first.
    pub touches: Vec<Touch<'a>>,
    /// A rename that is recorded as a move. Any other is a deletion and a write.
    pub is_move: bool,
    pub kinds: ChangeKinds,
    /// It deletes something that is neither an output nor made in this change.
    pub is_deletion: bool,
}

/// What a plan is made from.
pub struct Planner<'a> {
    pub table: &'a Table,
    pub outputs: &'a mut Outputs,
    /// Whether another tree may have the file open for writing.
    pub is_written_elsewhere: &'a dyn Fn(&AbsPath) -> bool,
}

impl Planner<'_> {
    pub fn plan<'t>(&mut self, intent: &Intent<'t>) -> Result<CallPlan<'t>, Stop> {
        let (grant, target) = (intent.grant, intent.target);
        if let Act::RenameTo(to) = intent.act {
            return self.rename(grant, target, to);
        }
        let mut touch = match intent.act {
            Act::Remove => self.removal(grant, target)?,
            _ => self.touch(grant, target)?,
        };
        let is_other_output =
            target.kind() == Some(Kind::Other) && matches!(touch.keep, Keep::Output);
        if is_other_output && matches!(intent.act, Act::SetAttributes { .. }) {
            // Undo would remove an output, and nothing makes a FIFO or a socket again.
            touch.keep = Keep::Unsaved(OTHER_KIND);
        }
        let kinds = match intent.act {
            Act::Create(_) => ChangeKinds::ADD,
            Act::LinkOf(source) => {
                touch.is_own &= self.is_own(source);
                ChangeKinds::ADD
            }
            _ if touch.is_born => ChangeKinds::empty(),
            Act::Remove => ChangeKinds::DELETE,
            _ => ChangeKinds::OVERWRITE,
        };
        if !matches!(intent.act, Act::Remove) && touch.has_writers() {
            touch.is_shared = !(self.is_written_elsewhere)(&target.path);
        }
        Ok(CallPlan {
            is_deletion: kinds == ChangeKinds::DELETE && !matches!(touch.keep, Keep::Output),
            touches: vec![touch],
            is_move: false,
            kinds,
        })
    }

    fn touch<'t>(&mut self, grant: &AbsPath, target: &'t Target) -> Result<Touch<'t>, Errno> {
        Touch::new(self.table, self.outputs, (grant, target), false)
    }

    /// Undo takes what was moved into a new folder back through that folder's own moves, so one
    /// that has moved is saved before it goes.
    fn removal<'t>(&mut self, grant: &AbsPath, target: &'t Target) -> Result<Touch<'t>, Errno> {
        let mut touch = self.touch(grant, target)?;
        let entry = self.table.current(&target.path, target.meta());
        let has_moved = entry.is_some_and(|entry| entry.moved_from.is_some());
        if touch.is_born && has_moved && target.kind() == Some(Kind::Folder) {
            touch.keep = Keep::Shape;
        }
        Ok(touch)
    }

    fn is_own(&self, target: &Target) -> bool {
        let entry = self.table.current(&target.path, target.meta());
        let is_own = |meta: &Meta| self.outputs.is_own(meta);
        entry.is_some_and(|entry| entry.is_own) || target.meta().is_some_and(is_own)
    }

    fn rename<'t>(
        &mut self,
        grant: &AbsPath,
        from: &'t Target,
        to: &'t Target,
    ) -> Result<CallPlan<'t>, Stop> {
        let kind = from.meta().ok_or(Errno::NOENT)?.kind;
        let entry = self.table.current(&from.path, from.meta());
        let is_born = entry.is_some_and(|entry| entry.before.is_none());
        let is_own = self.is_own(from);

        let mut replaced = self.removal(grant, to)?;
        let mut kinds = ChangeKinds::empty();
        kinds.set(ChangeKinds::RENAME, !is_born);
        if !replaced.is_born {
            // Most programs save a file by renaming a new one over it.
            kinds |= match is_born {
                true => ChangeKinds::OVERWRITE,
                false => ChangeKinds::DELETE,
            };
        }
        let is_move = kind == Kind::Folder || !is_born;
        let mut touches = Vec::new();
        if !is_move {
            replaced.is_own &= is_own;
            touches.push(self.touch(grant, from)?);
        }
        if !is_move || to.found.is_some() {
            touches.push(replaced);
        }
        Ok(CallPlan {
            touches,
            is_move,
            kinds,
            is_deletion: kinds.contains(ChangeKinds::DELETE),
        })
    }
}
