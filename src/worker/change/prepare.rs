//! The first half of a change: lock the path, look at it, and work out the new bytes. Nothing is
//! touched, so the coordinator can judge and record the change before `commit` makes it.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;

use rustix::io::Errno;
use serde_bytes::ByteBuf;
use sha2::{Digest as _, Sha256};

use super::content::Writing;
use super::replace::Temp;
use super::target::{Expectation, OpenedAhead, Target, missing_parents};
use super::written::new_bytes;
use crate::gate::{self, Permissions};
use crate::policy::{Ops, RelPath};
use crate::wire::{
    self, Attributes, Change, Existing, Identity, Kind, Locking, Meta, Place, Prepare, Prepared,
    RequestId, Version, WorkerError, Xattrs,
};
use crate::worker::Context;
use crate::worker::blanked::{self, Blanked};
use crate::worker::fs::{Fs, for_each_block, read_at, write_at};
use crate::worker::locks::{Handle, Locks};

const INLINE_BYTES: u64 = 64 * 1024;
const DIFF_BLOCK_BYTES: usize = 1 << 20;

/// What `commit` will do.
pub enum Action {
    Write {
        bytes: Vec<u8>,
        place: Place,
        executable: Option<bool>,
    },
    MakeFolder,
    Remove,
    Rename {
        to: RelPath,
        replaced: Option<Version>,
    },
    Hold,
    Adopt(NewFile, Attributes, Option<Xattrs>, Existing),
    MakeLink(Vec<u8>),
    SetFolderAccess {
        mode: u32,
        group: Option<u32>,
        xattrs: Option<Xattrs>,
    },
}

/// What `Action::Adopt` gives the name.
pub enum NewFile {
    Uploaded(Temp<'static>),
    /// A worker has one temp name, so these wait in memory while other changes are made.
    Bytes(Vec<u8>),
}

/// A prepared change, with the locks that it holds.
pub struct Pending {
    pub path: RelPath,
    pub action: Action,
    pub target: Option<Target>,
    pub missing_parents: usize,
    pub locking: Locking,
    batch: u64,
    /// The part of the diff that did not go with the reply.
    rest_of_diff: String,
}

/// The changes that wait for their commit, and the file that is being uploaded.
#[derive(Default)]
pub struct PreparedChanges {
    pending: BTreeMap<RequestId, Pending>,
    /// The pending changes by their batch and their file.
    by_file: BTreeSet<(u64, Identity, RequestId)>,
    upload: Option<Temp<'static>>,
    pub opened_ahead: OpenedAhead,
}

/// `executable`, unless the file is that way already.
fn mode_change(
    target: Option<&Target>,
    place: Place,
    executable: Option<bool>,
) -> Result<Option<bool>, WorkerError> {
    let Some(Target { meta, .. }) = target else {
        return Ok(executable.filter(|executable| *executable));
    };
    if meta.mode_after(executable) == meta.mode_after(None) {
        return Ok(None);
    }
    // Undo saves a mode only with a whole file.
    if place != Place::Whole {
        let message = "append cannot change executable; omit it, or write the whole file";
        return Err(WorkerError::Invalid(message.into()));
    }
    Ok(executable)
}

/// Tells the coordinator what undo has to save.
fn describe_loss(
    fs: &Fs,
    path: &RelPath,
    target: &Target,
    action: &Action,
    prepared: &mut Prepared,
) -> Result<(), WorkerError> {
    let loses_all = matches!(
        action,
        Action::Write {
            place: Place::Whole,
            ..
        } | Action::Remove
            | Action::Hold
            | Action::Adopt(..)
    );
    prepared.is_open = target.file.is_some();
    if let Some(file) = &target.file
        && loses_all
        && fs.ops.contains(Ops::READ)
    {
        prepared.xattrs = gate::read_xattrs(file.as_fd()).ok();
    }
    match (target.meta.kind, &target.file) {
        (Kind::Link, _) => prepared.link_target = Some(fs.link_target(path)?.into()),
        (Kind::File, Some(file)) if loses_all && target.meta.size <= INLINE_BYTES => {
            prepared.old_bytes = Some(read_at(file.as_fd(), 0, target.meta.size as usize)?.into());
        }
        _ => {}
    }
    Ok(())
}

impl PreparedChanges {
    pub fn add(
        &mut self,
        context: &Context,
        locks: &Locks,
        id: RequestId,
        place: wire::Target,
        mut request: Prepare,
    ) -> Result<Prepared, WorkerError> {
        // Where only `create` is granted, a file that exists is in the way.
        if let Change::Write {
            existing,
            place: Place::Whole | Place::At(_) | Place::End,
            ..
        } = &mut request.change
            && !place.ops.contains(Ops::WRITE)
        {
            *existing = Existing::Refused;
        }
        let fs = &context.fs;
        let expected = Expectation::of(&request.change);
        let mut target = expected.find(fs, &place, self.opened_ahead.take(id))?;
        match &mut target {
            Some(target) if target.file.is_some() => {
                target.lock =
                    self.own_lock(locks, place.locking, request.batch, target.meta.identity);
                if target.lock.is_none() {
                    target.take_lock(fs, &place)?;
                }
            }
            None if expected.existing == Existing::Required => return Err(Errno::NOENT.into()),
            _ => {}
        }
        let before = target.as_ref().map(|target| target.meta);
        let version = before.as_ref().map(Meta::exact_version);
        // An editor takes no lock, so even a locked file may have changed since its holder read it.
        let last_seen = locks
            .held(place.locking)
            .map(|(_, meta)| meta.exact_version());
        let is_current = |expected| before.is_some_and(|now| now.has_version(expected));
        if !request
            .if_version
            .into_iter()
            .chain(last_seen)
            .all(is_current)
        {
            return Err(WorkerError::Stale(version));
        }
        let missing_parents = if before.is_none() {
            missing_parents(fs, &place.scope.path)?
        } else {
            0
        };
        if missing_parents > 0 && !expected.make_parents {
            return Err(WorkerError::NoParent);
        }

        let mut prepared = Prepared {
            before,
            missing_parents,
            ..Prepared::default()
        };
        if matches!(
            request.change,
            Change::Remove | Change::Hold | Change::Rename { .. }
        ) && before.is_some_and(|meta| meta.kind == Kind::File)
        {
            blanked::check_removal(context, &place.scope.path)?;
        }
        let action = self.prepare(
            context,
            &place.scope.path,
            request.change,
            target.as_ref(),
            &mut prepared,
        )?;
        let (path, batch) = (place.scope.path, request.batch);
        if let Some(target) = &target {
            describe_loss(fs, &path, target, &action, &mut prepared)?;
            self.by_file.insert((batch, target.meta.identity, id));
        }
        let mut rest_of_diff = String::new();
        if let Some(diff) = &mut prepared.diff {
            prepared.diff_length = diff.len();
            rest_of_diff = diff.split_off(diff.floor_char_boundary(DIFF_BLOCK_BYTES));
        }
        let pending = Pending {
            path,
            action,
            target,
            missing_parents,
            locking: place.locking,
            batch,
            rest_of_diff,
        };
        self.pending.insert(id, pending);
        Ok(prepared)
    }

    /// The lock that the connection, or another change of the batch, has on this file already.
    fn own_lock(
        &self,
        locks: &Locks,
        locking: Locking,
        batch: u64,
        file: Identity,
    ) -> Option<Handle> {
        if let Some((lock, meta)) = locks.held(locking)
            && meta.identity == file
        {
            return Some(lock.clone());
        }
        let mut same_file = self
            .by_file
            .range((batch, file, 0)..=(batch, file, RequestId::MAX));
        same_file.find_map(|(.., id)| self.pending.get(id)?.target.as_ref()?.lock.clone())
    }

    fn prepare(
        &mut self,
        context: &Context,
        path: &RelPath,
        change: Change,
        target: Option<&Target>,
        prepared: &mut Prepared,
    ) -> Result<Action, WorkerError> {
        let kind = prepared.before.map(|meta| meta.kind);
        Ok(match change {
            Change::Write {
                content,
                place,
                diff,
                executable,
                ..
            } => {
                let executable = mode_change(target, place, executable)?;
                prepared.becomes_executable = executable;
                let old = target
                    .and_then(|target| Some((target.file.as_ref()?.as_fd(), target.meta.size)));
                let blanked = match old {
                    Some((file, _)) => Blanked::serve(context, path, file)?,
                    None => None,
                };
                let writing = Writing {
                    old,
                    place,
                    max_bytes: context.policy.limits.file_bytes,
                    diff,
                };
                let mut bytes = writing.work_out(content, prepared)?;
                if let Some(blanked) = blanked {
                    bytes = blanked.put_back(place, bytes)?;
                }
                prepared.length = bytes.len() as u64;
                prepared.digest = Some(wire::digest(&bytes));
                prepared.new_bytes = new_bytes(target, &bytes, place, prepared.diff.is_some())?;
                Action::Write {
                    bytes,
                    place,
                    executable,
                }
            }
            Change::MakeFolder { .. } if kind.is_some_and(|kind| kind != Kind::Folder) => {
                return Err(Errno::EXIST.into());
            }
            Change::MakeFolder { .. } if !context.fs.is_folder() => {
                return Err(WorkerError::Invalid(
                    "only a file of this name is granted, not a folder".into(),
                ));
            }
            Change::MakeFolder { .. } => Action::MakeFolder,
            Change::Remove if kind == Some(Kind::Folder) && !context.fs.is_folder() => {
                return Err(WorkerError::WrongKind(Kind::Folder));
            }
            Change::Remove => Action::Remove,
            Change::Rename { to, replaced } => Action::Rename { to, replaced },
            Change::Hold => Action::Hold,
            Change::Adopt {
                bytes,
                attributes,
                xattrs,
                existing,
            } => {
                let file = self.new_file(&context.fs, bytes.map(ByteBuf::into_vec), prepared)?;
                Action::Adopt(file, attributes, xattrs, existing)
            }
            Change::MakeLink { target, .. } => Action::MakeLink(target.into_vec()),
            Change::SetFolderAccess {
                mode,
                group,
                xattrs,
            } if kind == Some(Kind::Folder) => Action::SetFolderAccess {
                mode,
                group,
                xattrs,
            },
            Change::SetFolderAccess { .. } => {
                return Err(Errno::NOTDIR.into());
            }
        })
    }

    /// Without `bytes`, it is the one that was uploaded.
    fn new_file(
        &mut self,
        fs: &Fs,
        bytes: Option<Vec<u8>>,
        prepared: &mut Prepared,
    ) -> Result<NewFile, WorkerError> {
        if let Some(bytes) = bytes {
            prepared.length = bytes.len() as u64;
            prepared.digest = Some(wire::digest(&bytes));
            return Ok(NewFile::Bytes(bytes));
        }
        let temp = self.upload.take();
        let temp = temp.ok_or(WorkerError::Failed("nothing was uploaded".into()))?;
        if fs.ops.contains(Ops::READ) {
            let mut hasher = Sha256::new();
            prepared.length = for_each_block(temp.reader()?.as_fd(), |_, block| {
                hasher.update(block);
                Ok(())
            })?;
            prepared.digest = Some(hasher.finalize().into());
        }
        Ok(NewFile::Uploaded(temp))
    }

    pub fn upload(
        &mut self,
        context: &'static Context,
        path: &RelPath,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), WorkerError> {
        let temp = match self.upload.take() {
            Some(temp) if offset > 0 => temp,
            earlier => {
                drop(earlier);
                Temp::stage(&context.fs, path, Permissions::default())?
            }
        };
        write_at(temp.file(), offset, bytes)?;
        self.upload = Some(temp);
        Ok(())
    }

    /// Reads the file that a prepared change is about to alter, while it is locked.
    pub fn read_before(
        &self,
        id: RequestId,
        offset: u64,
        length: usize,
    ) -> Result<Vec<u8>, WorkerError> {
        let pending = self.pending.get(&id).ok_or(WorkerError::Cancelled)?;
        let target = pending.target.as_ref().ok_or(WorkerError::Cancelled)?;
        let file = target.file.as_ref().ok_or(Errno::ACCESS)?;
        read_at(file.as_fd(), offset, length)
    }

    /// `offset` counts from the end of what the reply carried.
    pub fn read_diff(&self, id: RequestId, offset: usize) -> Result<Vec<u8>, WorkerError> {
        let pending = self.pending.get(&id).ok_or(WorkerError::Cancelled)?;
        let diff = pending.rest_of_diff.as_bytes();
        let rest = diff.get(offset..).unwrap_or_default();
        Ok(rest[..rest.len().min(DIFF_BLOCK_BYTES)].to_vec())
    }

    pub fn take(&mut self, id: RequestId) -> Result<Pending, WorkerError> {
        let pending = self.pending.remove(&id).ok_or(WorkerError::Cancelled)?;
        if let Some(target) = &pending.target {
            self.by_file
                .remove(&(pending.batch, target.meta.identity, id));
        }
        Ok(pending)
    }

    pub fn drop_upload(&mut self) {
        self.upload = None;
    }

    pub fn discard(&mut self, id: RequestId) {
        drop(self.take(id));
    }
}
