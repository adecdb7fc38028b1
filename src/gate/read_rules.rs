//! What Landlock lets the gate read: entries at the grant's top that are not hidden, and no more
//! of them than requests have lately needed.
//!
//! A right on a folder covers all beneath it. So a folder that a pattern or a fixed path goes
//! through, such as `.config`, gets none, and its entries are taken one by one as well.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::files::Files;
use super::judge::{Judge, is_plain};
use super::request::{Op, Request};
use crate::policy::{FileKind, Operation, RelPath};
use crate::sandbox::pinned::How;
use crate::wire::{Identity, Kind};

/// A file or folder that has a rule. The rule follows the inode, not the name.
struct Readable {
    path: RelPath,
    handle: OwnedFd,
    identity: Identity,
}

pub struct ReadRules {
    /// The latest last.
    entries: VecDeque<Readable>,
    /// How many stay, besides those of the request in hand.
    kept: usize,
    temp_name: Vec<u8>,
}

/// Whether a pattern or a fixed path goes through this folder.
fn is_on_the_way(judge: &Judge, folder: &RelPath) -> bool {
    let refuses = |operation| judge.ask(folder, FileKind::Folder, operation).is_err();
    refuses(Operation::PlaceLink) || refuses(Operation::Displace)
}

impl ReadRules {
    pub fn new(kept: usize, temp_name: &[u8]) -> ReadRules {
        ReadRules {
            entries: VecDeque::new(),
            kept,
            temp_name: temp_name.into(),
        }
    }

    pub fn handles(&self) -> Vec<BorrowedFd<'_>> {
        self.entries
            .iter()
            .map(|entry| entry.handle.as_fd())
            .collect()
    }

    fn covers(&self, path: &RelPath) -> bool {
        self.entries
            .iter()
            .rev()
            .any(|entry| entry.path.covers(path))
    }

    /// The paths that must be readable. Landlock also refuses a move that would make something
    /// readable, so both its ends count.
    fn needs(&self, request: &Request) -> Vec<RelPath> {
        match &request.paths[..] {
            [from, to] if request.op == Op::Move => vec![from.clone(), to.parent()],
            [path] if request.op == Op::ReadTemp => vec![path.parent().child(&self.temp_name)],
            paths => paths.to_vec(),
        }
    }

    /// Whether the rules in force would not do for this request. One that looks before it opens
    /// is tried first, since a path that is missing needs no rule.
    pub fn lacks(&self, request: &Request) -> bool {
        use Op::*;
        match request.op {
            Move | MoveOver => request.paths[0].parent() != request.paths[1].parent(),
            Read | SetMode | SetTime => !request.paths.iter().all(|path| self.covers(path)),
            ReadTemp => !self.needs(request).iter().all(|path| self.covers(path)),
            _ => false,
        }
    }

    /// Whether another inode has taken the place of one that the request needs.
    pub fn is_stale(&self, files: &Files, judge: &Judge, request: &Request) -> bool {
        for path in self.needs(request) {
            let Some(found) = self.find(files, judge, &path, None) else {
                continue;
            };
            if self
                .entries
                .iter()
                .all(|old| old.identity != found.identity)
            {
                return true;
            }
        }
        false
    }

    /// Adds what the request needs. It takes effect with the next Landlock domain.
    pub fn add(&mut self, files: &Files, judge: &Judge, request: &Request) {
        self.entries
            .drain(..self.entries.len().saturating_sub(self.kept));
        let mut added = Vec::<Readable>::new();
        for (index, path) in self.needs(request).iter().enumerate() {
            let is_moved = request.op.is_move() && index == 0;
            let to = if is_moved { request.paths.get(1) } else { None };
            if !added.iter().any(|entry| entry.path.covers(path)) {
                added.extend(self.find(files, judge, path, to));
            }
        }
        for new in &added {
            self.entries.retain(|old| old.path != new.path);
        }
        self.entries.extend(added);
    }

    /// Drops the rules on what the request may have moved or removed, and says whether it has.
    /// Such a rule would follow its inode to the new name, or keep its space in use.
    pub fn drop_changed(&mut self, request: &Request) -> bool {
        use Op::*;
        let path = &request.paths[0];
        let temp = || path.parent().child(&self.temp_name);
        let changed = match request.op {
            Move | MoveOver | RemoveFile | RemoveFolder => request.paths.clone(),
            // The old file keeps its rule until it is removed. It can only get its own name back.
            PlaceOver => vec![temp()],
            Place | PutBack | RemoveTemp => vec![path.clone(), temp()],
            _ => return false,
        };
        let count = self.entries.len();
        for path in changed {
            self.entries.retain(|entry| !path.covers(&entry.path));
        }
        self.entries.len() < count
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// The highest entry on the way to `path` that may be read whole. `to` is where `path` is
    /// about to move.
    fn find(
        &self,
        files: &Files,
        judge: &Judge,
        path: &RelPath,
        to: Option<&RelPath>,
    ) -> Option<Readable> {
        for depth in 1..=path.depth() {
            let step = path.split_at(depth).0;
            let handle = files.open(&step, How::Path).ok()?;
            let meta = files.pinned.stat(handle.as_fd()).ok()?;
            let is_own_temp = step.name() == self.temp_name && meta.kind == Kind::File;
            // The policy may name something inside a hidden folder.
            let may_read = is_plain(&step) && judge.may_read(&step, meta.kind.into());
            if !is_own_temp && !may_read {
                continue;
            }
            let mut is_whole = meta.kind != Kind::Folder || !is_on_the_way(judge, &step);
            if !is_whole
                && step == *path
                && let Some(to) = to
            {
                // A folder that may move holds nothing hidden.
                is_whole = judge.may_move(files, path, to).is_ok();
            }
            if is_whole {
                return Some(Readable {
                    path: step,
                    handle,
                    identity: meta.identity,
                });
            }
        }
        None
    }
}
