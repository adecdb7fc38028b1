//! The second half of a change: make it, durably, or leave everything as it was.

use std::cell::{Cell, RefCell};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::io::Errno;

use super::access::{carry_over, set_group};
use super::group_commit::Made;
use super::prepare::{Action, NewFile, Pending};
use super::replace::{self, ModeSet, Temp, recheck, set_mode, set_modified};
use super::target::Target;
use crate::gate::{self, Op, Permissions, Request};
use crate::policy::{Ops, RelPath};
use crate::sandbox::pinned::How;
use crate::wire::spawn::Role;
use crate::wire::{
    Attributes, Durability, Existing, Identity, Kind, Locking, Meta, Place, Version, WorkerError,
    Xattrs,
};
use crate::worker::fs::{Fs, Parent, copy_range, for_each_block, read_at, write_at};
use crate::worker::locks::{Handle, Locks, handle, try_lock};
use crate::worker::pool::Job;

/// One change, while it is being made.
struct Commit<'a> {
    job: &'a Job,
    fs: &'static Fs,
    path: &'a RelPath,
    target: Option<&'a Target>,
    keeps_lock: bool,
    sync_file: bool,
    sync_folder: bool,
    is_deferred: bool,
    unsynced: RefCell<Vec<(Identity, OwnedFd)>>,
    /// The replaced file still has the temp name.
    needs_sweep: Cell<bool>,
}

pub fn commit(
    job: &Job,
    locks: &mut Locks,
    pending: Pending,
    durability: Durability,
) -> Result<Made, WorkerError> {
    let Pending {
        path,
        action,
        target,
        missing_parents,
        locking,
        ..
    } = pending;
    let fs = &job.context.fs;
    let sync = job.context.policy.sync;
    let may_defer = fs.role == Role::Privileged && fs.is_folder() && locking == Locking::Brief;
    let is_deferred = sync && may_defer && durability == Durability::Deferred;
    let commit = Commit {
        job,
        fs,
        path: &path,
        target: target.as_ref(),
        keeps_lock: locking != Locking::Brief,
        sync_file: sync && !is_deferred,
        sync_folder: sync && durability != Durability::File,
        is_deferred,
        unsynced: RefCell::default(),
        needs_sweep: Cell::default(),
    };
    let parents = commit.make_parents(missing_parents);
    let outcome = parents.and_then(|()| commit.perform(action));
    if outcome.is_err() {
        commit.remove_parents(missing_parents);
    }
    let unsynced = commit.unsynced.take();
    let unswept = commit.needs_sweep.get().then(|| (fs, path.clone()));
    let handle = outcome?;
    let mut meta = None;
    if let Some(handle) = &handle
        && fs.may_stat()
    {
        meta = Some(fs.pinned.stat(handle.as_fd()).map_err(after_the_fact)?);
    }
    let last_seen = meta.unwrap_or(Meta {
        kind: Kind::File,
        ..Meta::default()
    });
    locks.keep(locking, handle.map(|handle| (handle, last_seen)));
    // A file that lives on, here or under another name, must be unlocked before the reply.
    let is_replaced = |old: &Target| {
        old.meta.links == 1 && meta.is_some_and(|new| new.identity != old.meta.identity)
    };
    Ok(Made {
        meta,
        unsynced,
        is_deferred,
        unswept,
        replaced: target.filter(is_replaced),
    })
}

/// Any other error tells the coordinator that nothing was changed, and it would drop the step's
/// undo record.
fn after_the_fact<E>(_: E) -> WorkerError {
    Errno::IO.into()
}

/// Writing in place would also change the file under its other names, which may lie outside the
/// grant.
fn may_write_in_place(meta: &Meta) -> bool {
    meta.links == 1 && meta.mode & 0o6000 == 0
}

const OTHER_OWNER: &str = "another user owns it";

fn chmod_refused() -> WorkerError {
    let message = "its filesystem refuses chmod; write it without executable, and run it through \
                   its interpreter";
    WorkerError::Failed(message.into())
}

fn restore_size(file: BorrowedFd, place: Place) -> Result<(), Errno> {
    match place {
        Place::Restore { size, .. } => rustix::fs::ftruncate(file, size),
        Place::Whole | Place::At(_) | Place::End => Ok(()),
    }
}

impl Commit<'_> {
    /// Returns the handle that carries the path's lock afterwards.
    fn perform(&self, action: Action) -> Result<Option<Handle>, WorkerError> {
        let lock = || self.target.and_then(|target| target.lock.clone());
        match action {
            Action::Write {
                bytes,
                place,
                executable,
            } => self.write(&bytes, place, executable).map(Some),
            Action::MakeFolder if self.target.is_some() => Ok(lock()),
            Action::MakeFolder => self.make_folder(),
            Action::Remove => self.remove().map(|()| None),
            Action::Rename { to, replaced } => self.rename(&to, replaced).map(|()| lock()),
            Action::Hold => self.checked_parent().map(|_| None),
            Action::Adopt(file, attributes, xattrs, existing) => {
                self.adopt(file, attributes, xattrs, existing).map(Some)
            }
            Action::MakeLink(target) => self.make_link(&target).map(|()| None),
            Action::SetFolderAccess {
                mode,
                group,
                xattrs,
            } => self.set_folder_access(mode, group, xattrs).map(|()| None),
        }
    }

    fn request(&self, op: Op) -> Request {
        Request::new(op, self.path)
    }

    fn before(&self) -> Option<&Meta> {
        self.target.map(|target| &target.meta)
    }

    fn old_file(&self) -> Option<BorrowedFd<'_>> {
        self.target?.file.as_ref().map(AsFd::as_fd)
    }

    fn checked_parent(&self) -> Result<Parent<'static>, WorkerError> {
        let parent = self.fs.parent_of(self.path)?;
        if let Some(before) = self.before() {
            recheck(self.fs, self.path, before)?;
        }
        Ok(parent)
    }

    fn sync(&self, parent: &Parent, file: Option<BorrowedFd>) -> Result<(), WorkerError> {
        if !self.sync_folder {
            return Ok(());
        }
        // A lock is kept only once the change is known to have succeeded.
        if self.keeps_lock || !self.fs.is_folder() || !self.fs.may_stat() {
            return parent.sync(file).map_err(after_the_fact);
        }
        if let Some(folder) = parent.open_to_sync().map_err(after_the_fact)? {
            let meta = self.fs.pinned.stat(folder.as_fd());
            let identity = meta.map_err(after_the_fact)?.identity;
            self.unsynced.borrow_mut().push((identity, folder));
        } else if let Some(file) = file.filter(|_| self.is_deferred) {
            rustix::fs::fsync(file).map_err(after_the_fact)?;
        }
        Ok(())
    }

    fn make_parents(&self, missing: usize) -> Result<(), WorkerError> {
        let depth = self.path.depth();
        for folder in (depth - missing..depth).map(|depth| self.path.split_at(depth).0) {
            let parent = self.fs.parent_of(&folder)?;
            match self.fs.ask(Request::new(Op::MakeFolder, &folder)) {
                Ok(_) if self.sync_file || self.is_deferred => parent.sync(None)?,
                Err(error) if !error.is(Errno::EXIST) => return Err(error),
                Ok(_) | Err(_) => {}
            }
        }
        Ok(())
    }

    /// After a failure. A grant without delete has to leave them.
    fn remove_parents(&self, missing: usize) {
        if !self.fs.ops.contains(Ops::DELETE) {
            return;
        }
        let depth = self.path.depth();
        for depth in (depth - missing..depth).rev() {
            let folder = self.path.split_at(depth).0;
            let _ = self.fs.ask(Request::new(Op::RemoveFolder, &folder));
        }
    }

    fn write(
        &self,
        bytes: &[u8],
        place: Place,
        executable: Option<bool>,
    ) -> Result<Handle, WorkerError> {
        let offset = match place {
            Place::Whole => 0,
            Place::At(offset) | Place::Restore { offset, .. } => offset,
            Place::End => self.before().map_or(0, |before| before.size),
        };
        let lock = self.target.and_then(|target| target.lock.as_ref());
        let Some((old, lock)) = self.old_file().zip(lock) else {
            let temp = Temp::create(self.fs, self.path)?;
            write_at(temp.file(), offset, bytes)?;
            if executable.is_some() {
                let mode = self.fs.pinned.stat(temp.file())?.mode_after(executable);
                if temp.set_mode(mode)? == ModeSet::Refused {
                    return Err(chmod_refused());
                }
            }
            return self.place(temp);
        };
        let meta = self.fs.pinned.stat(old)?;
        if place != Place::Whole && may_write_in_place(&meta) {
            let parent = self.checked_parent()?;
            self.write_in_place(old, &meta, offset, bytes)?;
            self.finish_in_place(old, place).map_err(after_the_fact)?;
            if self.is_deferred {
                self.sync(&parent, Some(old))?;
            }
            return Ok(Arc::clone(lock));
        }
        let mode = meta.mode_after(executable);
        let temp = self.stage(
            Some(old),
            Permissions {
                group: Some(meta.group),
                xattrs: None,
                mode: Some(mode),
            },
        )?;
        if place != Place::Whole {
            for_each_block(old, |at, block| {
                self.job.advance(block.len() as u64);
                write_at(temp.file(), at, block)
            })?;
        }
        write_at(temp.file(), offset, bytes)?;
        restore_size(temp.file(), place)?;
        if self.would_change_owner(&temp)? {
            if executable.is_some() {
                let message = "another user owns it, and only they can change its mode; write it \
                               without executable";
                return Err(WorkerError::Failed(message.into()));
            }
            return self.save_in_place(&temp, OTHER_OWNER);
        }
        if !temp.has_permissions {
            temp.resemble(old, &meta)?;
        }
        match temp.set_mode(mode)? {
            ModeSet::Yes => self.place(temp),
            ModeSet::Refused if executable.is_some() => Err(chmod_refused()),
            ModeSet::Refused => self.save_in_place(&temp, "its filesystem refuses chmod"),
        }
    }

    /// The temp file gets the xattrs of `old`, unless it is given others.
    fn stage(
        &self,
        old: Option<BorrowedFd>,
        mut permissions: Permissions,
    ) -> Result<Temp<'static>, WorkerError> {
        if let (Some(old), None) = (old, &permissions.xattrs) {
            match gate::read_xattrs(old) {
                Ok(xattrs) => permissions.xattrs = Some(xattrs),
                // A file that is then saved in place does not need them.
                Err(_) => permissions = Permissions::default(),
            }
        }
        Temp::stage(self.fs, self.path, permissions)
    }

    fn would_change_owner(&self, temp: &Temp) -> Result<bool, WorkerError> {
        let owner = self.fs.pinned.stat(temp.file())?.owner;
        Ok(self.before().is_some_and(|old| old.owner != owner))
    }

    fn write_in_place(
        &self,
        file: BorrowedFd,
        meta: &Meta,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), WorkerError> {
        let overlap = meta.size.saturating_sub(offset).min(bytes.len() as u64);
        let overwritten = read_at(file, offset, overlap as usize)?;
        if let Err(error) = write_at(file, offset, bytes) {
            // Half a chunk would be a torn file.
            let _ = rustix::fs::ftruncate(file, meta.size);
            let _ = write_at(file, offset, &overwritten);
            return Err(error);
        }
        Ok(())
    }

    fn finish_in_place(&self, file: BorrowedFd, place: Place) -> Result<(), WorkerError> {
        restore_size(file, place)?;
        set_modified(self.fs, self.path, None);
        if self.sync_file {
            rustix::fs::fsync(file)?;
        }
        Ok(())
    }

    /// Removes the file that has just been replaced. In a run of deferred changes, the gate does
    /// that as it makes the next temp file, which changes ctime under any other name.
    fn sweep_replaced(&self) {
        match self.before() {
            Some(old) if self.is_deferred && old.links == 1 => self.needs_sweep.set(true),
            Some(_) => drop(replace::sweep(self.fs, self.path)),
            None => {}
        }
    }

    fn place(&self, mut temp: Temp) -> Result<Handle, WorkerError> {
        if self.sync_file {
            rustix::fs::fsync(temp.file())?;
        }
        // The lock must be on the new file before anyone can open it by name. No other session
        // may change it while it can still be taken back, either.
        if self.keeps_lock || self.old_file().is_some() {
            try_lock(temp.file(), true)?;
        }
        match temp.place(self.job, self.target) {
            Err(error) if error.is(Errno::BUSY) && self.fs.ops.contains(Ops::WRITE) => {
                let mode = self.fs.pinned.stat(temp.file())?.mode;
                let lock = self.save_in_place(&temp, "it is a mount point")?;
                set_mode(self.fs, lock.as_fd(), self.path, mode).map_err(after_the_fact)?;
                return Ok(lock);
            }
            other => other?,
        }
        self.sweep_replaced();
        self.sync(&temp.parent, Some(temp.file()))?;
        Ok(Arc::clone(&temp.handle))
    }

    /// Copies the temp file over a file that cannot be replaced. That is not atomic, but undo has
    /// the old bytes by now.
    fn save_in_place(&self, temp: &Temp, why: &str) -> Result<Handle, WorkerError> {
        let target = self.target.ok_or(WorkerError::Raced)?;
        let lock = target.lock.clone().ok_or(Errno::ACCESS)?;
        let file = self.fs.open_file(self.path, How::Update)?;
        let old = self.fs.pinned.stat(file.as_fd())?;
        if old.version() != target.meta.version() {
            return Err(WorkerError::Raced);
        }
        if !may_write_in_place(&old) {
            return Err(WorkerError::Failed(format!(
                "the file cannot be replaced, because {why}, nor written in place, because it has \
                 other hard links or is setuid or setgid; the user must edit it"
            )));
        }
        let source = temp.reader()?;
        let new = self.fs.pinned.stat(temp.file())?;
        // The growth goes first, so that a full disk leaves the old bytes whole.
        if let Err(error) = copy_range(source.as_fd(), file.as_fd(), old.size..new.size) {
            rustix::fs::ftruncate(&file, old.size).map_err(after_the_fact)?;
            return Err(error);
        }
        let overwrite = || -> Result<(), WorkerError> {
            copy_range(source.as_fd(), file.as_fd(), 0..old.size.min(new.size))?;
            rustix::fs::ftruncate(&file, new.size)?;
            set_modified(self.fs, self.path, temp.modified);
            // It may be a mount point, which a sync of its folder's filesystem would miss.
            if self.sync_file || self.is_deferred {
                rustix::fs::fsync(&file)?;
            }
            Ok(())
        };
        overwrite().map_err(after_the_fact)?;
        Ok(lock)
    }

    fn adopt(
        &self,
        file: NewFile,
        attributes: Attributes,
        xattrs: Option<Xattrs>,
        existing: Existing,
    ) -> Result<Handle, WorkerError> {
        let old = self.old_file().filter(|_| self.fs.ops.contains(Ops::WRITE));
        let model = old.zip(self.before()).filter(|_| xattrs.is_none());
        let mut temp = match file {
            NewFile::Uploaded(temp) => temp,
            NewFile::Bytes(bytes) => {
                let permissions = Permissions {
                    group: attributes.group.or(model.map(|(_, before)| before.group)),
                    xattrs: xattrs.clone(),
                    mode: Some(attributes.mode),
                };
                let temp = self.stage(old, permissions)?;
                write_at(temp.file(), 0, &bytes)?;
                temp
            }
        };
        temp.modified = attributes.modified;
        // What is moved over a file is another file, which must not get the old one's readers.
        if old.is_some() && existing == Existing::Required && self.would_change_owner(&temp)? {
            return self.save_in_place(&temp, OTHER_OWNER);
        }
        if temp.has_permissions {
            return self.place(temp);
        }
        let mut mode = attributes.mode;
        if let Some((file, before)) = model {
            let mode = before.mode & mode;
            temp.resemble(file, &Meta { mode, ..*before })?;
        }
        let has_group = attributes.group.is_none_or(|group| temp.set_group(group));
        if let Some(xattrs) = xattrs {
            let at = (Op::SetTempPermissions, self.path);
            mode = carry_over(self.fs, at, xattrs, mode, has_group)?;
        } else if !has_group {
            // Another group gets no more than everybody had.
            mode &= !0o070 | (mode & 0o007) << 3;
        }
        match temp.set_mode(mode)? {
            ModeSet::Refused if old.is_some() => {
                self.save_in_place(&temp, "its filesystem refuses chmod")
            }
            // A new file then stays as the filesystem made it, when asked for a private one.
            ModeSet::Yes | ModeSet::Refused => self.place(temp),
        }
    }

    fn set_folder_access(
        &self,
        mut mode: u32,
        group: Option<u32>,
        xattrs: Option<Xattrs>,
    ) -> Result<(), WorkerError> {
        if let Some(xattrs) = xattrs {
            let at = (Op::SetFolderPermissions, self.path);
            let is_kept = |group| self.before().is_some_and(|folder| folder.group == group);
            let has_group =
                group.is_none_or(|group| is_kept(group) || set_group(self.fs, at, group));
            mode = carry_over(self.fs, at, xattrs, mode, has_group)?;
        }
        let folder = self.fs.open(self.path, How::Folder)?;
        set_mode(self.fs, folder.as_fd(), self.path, mode & 0o3777).map(drop)
    }

    fn make_folder(&self) -> Result<Option<Handle>, WorkerError> {
        let parent = self.fs.parent_of(self.path)?;
        match self.fs.ask(self.request(Op::MakeFolder)) {
            Err(error) if error.is(Errno::EXIST) => return Err(WorkerError::Raced),
            other => other?,
        };
        self.sync(&parent, None)?;
        if !self.keeps_lock {
            return Ok(None);
        }
        let folder = self
            .fs
            .open(self.path, How::Folder)
            .map_err(after_the_fact)?;
        try_lock(folder.as_fd(), true).map_err(after_the_fact)?;
        Ok(Some(handle(folder)))
    }

    fn make_link(&self, target: &[u8]) -> Result<(), WorkerError> {
        let parent = self.fs.parent_of(self.path)?;
        let link_target = target.to_vec();
        self.fs.ask(Request {
            link_target,
            ..self.request(Op::NewTempLink)
        })?;
        if let Err(error) = replace::place(self.job, self.path, self.target, None) {
            let _ = replace::sweep(self.fs, self.path);
            return Err(error);
        }
        self.sweep_replaced();
        self.sync(&parent, None)
    }

    fn remove(&self) -> Result<(), WorkerError> {
        let parent = self.fs.parent_of(self.path)?;
        let before = self.before().ok_or(Errno::NOENT)?;
        let version = replace::version_for_swap(self.fs, self.path, before)?;
        let op = if before.kind == Kind::Folder {
            Op::RemoveFolder
        } else {
            Op::RemoveFile
        };
        match self.fs.ask(self.request(op).with_number(version)) {
            Err(error) if error.is(Errno::NOENT) => return Err(WorkerError::Raced),
            other => other?,
        };
        self.sync(&parent, self.old_file())
    }

    fn rename(&self, to: &RelPath, replaced: Option<Version>) -> Result<(), WorkerError> {
        // The coordinator resolved `to` already, so a link there is new and has not been judged.
        let new_parent = self.fs.parent_of(to).map_err(|error| match error {
            WorkerError::Link { .. } => WorkerError::Raced,
            _ if error.is(Errno::NOENT) => WorkerError::NoParent,
            _ => error,
        })?;
        let parent = self.checked_parent()?;
        let op = replaced.map_or(Op::Move, |_| Op::MoveOver);
        let version = replaced.map_or(0, Version::number) as i64;
        let request = Request::of_many(op, vec![self.path.clone(), to.clone()]);
        match self.fs.ask(request.with_number(version)) {
            Err(error) if error.is(Errno::NOENT) && replaced.is_some() => {
                return Err(WorkerError::Raced);
            }
            other => other?,
        };
        self.sync(&new_parent, None)?;
        if to.parent() != self.path.parent() {
            self.sync(&parent, None)?;
        }
        Ok(())
    }
}
