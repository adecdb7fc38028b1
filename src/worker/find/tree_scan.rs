//! Looks at every entry of a tree before it is copied, moved or deleted, so that a refusal comes
//! first.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use rustix::io::Errno;

use super::walk::{self, OpenFolder, Options, Visitor};
use crate::policy::repository::{self, Effect};
use crate::policy::{AbsPath, Ops, RelPath, Transfer, decide_transfer};
use crate::sandbox::pinned::How;
use crate::wire::{Gaps, Kind, Obstacle, Reply, Scanned, Skip, TreeEntry, TreeScan, WorkerError};
use crate::worker::Context;
use crate::worker::blanked;
use crate::worker::locks::{handle, try_lock};
use crate::worker::pool::{Job, lock};

/// Keeps the list well within one frame.
const LIST_BYTES: usize = 12 << 20;
/// How often a file must be refused to count as unreadable.
const READ_TRIES: usize = 32;

/// The visitor that judges each entry.
struct Scanner {
    context: &'static Context,
    top: RelPath,
    request: TreeScan,
    found: Mutex<Found>,
}

/// What a scan has found so far.
#[derive(Default)]
struct Found {
    entries: Vec<TreeEntry>,
    bytes: usize,
    blocked: Option<(RelPath, Kind, Obstacle)>,
    /// Another program changed the tree under the scan, which must then start over.
    is_outdated: bool,
}

pub fn start(job: Arc<Job>, path: RelPath, request: TreeScan) -> Result<(), WorkerError> {
    let context = job.context;
    let top = context.fs.look(&path, false)?.ok_or(Errno::NOENT)?;
    if top.kind == Kind::Folder && !context.fs.ops.contains(Ops::LIST) {
        return Err(Errno::ACCESS.into());
    }
    let scanner = Scanner {
        context,
        top: path,
        request,
        found: Mutex::default(),
    };
    scanner.consider(RelPath::default(), top.kind);
    if top.kind != Kind::Folder {
        job.finish(scanner.finish(&job, Gaps::default()));
        return Ok(());
    }
    let options = Options {
        max_depth: usize::MAX,
        ..Options::default()
    };
    walk::start(job, scanner.top.clone(), options, scanner)
}

impl Scanner {
    fn block(&self, path: RelPath, kind: Kind, obstacle: Obstacle) {
        lock(&self.found)
            .blocked
            .get_or_insert((path, kind, obstacle));
    }

    fn breaks_a_rule(&self, path: &RelPath, kind: Kind) -> bool {
        let top = self.context.folder_path.join(&self.top);
        let rules = &self.context.policy.rules;
        let transfer = (&top, &self.request.transfer);
        decide_transfer(rules, transfer, path, kind.into()).is_err()
            || self.removes() && self.marks_a_repository(&top.join(path))
    }

    fn marks_a_repository(&self, path: &AbsPath) -> bool {
        let context = self.context;
        let kind_at = |path: &AbsPath| {
            let meta = context
                .fs
                .look(&path.relative_to(&context.folder_path)?, false);
            Some(meta.ok()??.kind.into())
        };
        repository::mark(path.name()).is_some()
            && repository::against_change(&context.policy.rules, path, Effect::Removes, kind_at)
                .is_some()
    }

    /// A file with a credential may only be renamed with its folder, and must stay blanked.
    fn risks_credential(&self, path: &RelPath) -> bool {
        let full = self.top.join(path);
        let rules = &self.context.policy.rules;
        match &self.request.transfer {
            Transfer::Delete => blanked::must_stay(self.context, &full),
            Transfer::MoveTo(to) if !self.request.with_entries => {
                if !blanked::holds_credential(self.context, &full) {
                    return false;
                }
                // In a package it could be deleted.
                let to = to.join(path);
                !rules.blanks(&to)
                    || rules.is_in_package(&to) && blanked::must_stay(self.context, &full)
            }
            _ => blanked::holds_credential(self.context, &full),
        }
    }

    fn changes_blanking(&self, path: &RelPath) -> bool {
        let Transfer::MoveTo(to) = &self.request.transfer else {
            return false;
        };
        let from = self.context.folder_path.join(&self.top).join(path);
        let rules = &self.context.policy.rules;
        rules.move_changes_blanking(&from, &to.join(path))
    }

    fn removes(&self) -> bool {
        !matches!(self.request.transfer, Transfer::CopyTo(_))
    }

    fn consider(&self, path: RelPath, kind: Kind) {
        match self.inspect(&path, kind) {
            Ok(Some(entry)) => {
                let mut found = lock(&self.found);
                found.bytes +=
                    path.bytes().len() + entry.target.as_ref().map_or(0, |target| target.len());
                let max_entries = self.context.policy.limits.tree_entries;
                if found.entries.len() > max_entries || found.bytes > LIST_BYTES {
                    let too_many = (RelPath::default(), Kind::Folder, Obstacle::TooMany);
                    found.blocked.get_or_insert(too_many);
                } else {
                    found.entries.push(entry);
                }
            }
            Ok(None) => {}
            Err(obstacle) => self.block(path, kind, obstacle),
        }
    }

    /// An entry that has gone is left out. The top, or one that has become something else, cannot
    /// be.
    fn lose(&self, path: &RelPath, error: &WorkerError) -> Result<Option<TreeEntry>, Obstacle> {
        let is_gone = error.is(Errno::NOENT);
        let has_changed = matches!(error, WorkerError::Link { .. } | WorkerError::Raced)
            || error.is(Errno::NOTDIR)
            || error.is(Errno::XDEV);
        if !is_gone && !has_changed {
            return Err(Obstacle::Unreadable);
        }
        lock(&self.found).is_outdated |= has_changed || path.is_empty();
        Ok(None)
    }

    /// Landlock also refuses a file whose folder leaves the grant during the open. Taking that for
    /// the file's own permissions would ask the user to give up an undo that is possible.
    fn open_to_read(&self, path: &RelPath) -> Result<OwnedFd, WorkerError> {
        for _ in 0..READ_TRIES {
            match self.context.fs.open(path, How::Read) {
                Err(error) if error.is(Errno::ACCESS) => {}
                other => return other,
            }
        }
        Err(Errno::ACCESS.into())
    }

    fn inspect(&self, path: &RelPath, kind: Kind) -> Result<Option<TreeEntry>, Obstacle> {
        let fs = &self.context.fs;
        let full = self.top.join(path);
        if self.breaks_a_rule(path, kind) {
            return Err(Obstacle::Rule);
        }
        if kind == Kind::File && self.risks_credential(path) {
            return Err(Obstacle::Credential);
        }
        let mut readable = true;
        if kind == Kind::File && !self.request.held.contains(&full) {
            match self.open_to_read(&full).map(handle) {
                Ok(file) if try_lock(file.as_fd(), self.removes()) == Err(WorkerError::Locked) => {
                    return Err(Obstacle::Locked);
                }
                Ok(file) if fs.check_links(file.as_fd()).is_err() => {
                    return Err(Obstacle::HardLinked);
                }
                Ok(_) => {}
                // Hidden, in a package that is being deleted. A privileged worker will save it.
                Err(WorkerError::Refused) if matches!(self.request.transfer, Transfer::Delete) => {}
                Err(error) if self.lose(path, &error).is_ok() => return Ok(None),
                Err(_) => readable = false,
            }
        }
        let must_copy = kind == Kind::File && self.changes_blanking(path);
        if !self.request.with_entries && !must_copy {
            return Ok(None);
        }
        let handle = match fs.open(&full, How::Path) {
            Ok(handle) => handle,
            Err(error) => return self.lose(path, &error),
        };
        let meta = fs
            .describe(handle.as_fd())
            .map_err(|_| Obstacle::Unreadable)?;
        if meta.kind != kind {
            return self.lose(path, &WorkerError::Raced);
        }
        if !readable && !matches!(self.request.transfer, Transfer::Delete) {
            return Err(Obstacle::Unreadable);
        }
        let target = if kind == Kind::Link {
            fs.pinned.read_link(handle.as_fd()).ok()
        } else {
            None
        };
        Ok(Some(TreeEntry {
            path: path.clone(),
            meta,
            target: target.map(Into::into),
            readable,
        }))
    }
}

impl Visitor for Scanner {
    fn enters(&self, _: &RelPath) -> bool {
        lock(&self.found).blocked.is_none()
    }

    fn visit(&self, job: &Job, folder: &OpenFolder) {
        let empties_it = self.removes() && self.request.with_entries;
        let is_read_only = || {
            let meta = self.context.fs.pinned.stat(folder.fd);
            meta.is_ok_and(|meta| meta.mode & 0o222 == 0)
        };
        for (index, (name, kind)) in folder.listing.iter().enumerate() {
            if index == 0 && empties_it && is_read_only() {
                self.block(folder.path.clone(), Kind::Folder, Obstacle::Unwritable);
            }
            if !self.enters(folder.path) || job.is_cancelled() {
                return;
            }
            if !crate::policy::path::is_temp_name(name) {
                self.consider(folder.path.child(name), kind);
            }
            job.advance(1);
        }
    }

    fn missed(&self, folder: &RelPath, why: Skip) {
        let obstacle = match why {
            Skip::TooDeep => Obstacle::TooDeep,
            _ => Obstacle::Unreadable,
        };
        self.block(folder.clone(), Kind::Folder, obstacle);
    }

    fn finish(&self, _: &Job, _: Gaps) -> Result<Reply, WorkerError> {
        let mut found = std::mem::take(&mut *lock(&self.found));
        if found.is_outdated {
            return Err(WorkerError::Raced);
        }
        found.entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(Reply::Scanned(match found.blocked {
            Some((path, kind, obstacle)) => Scanned::Blocked(path, kind, obstacle),
            None => Scanned::Clear(found.entries),
        }))
    }
}
