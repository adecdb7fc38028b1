//! Carries out a request, and judges nothing. A gate calls it after its check. A one-file worker
//! calls it itself, since seccomp pins that worker to one name.

use std::cell::RefCell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::Mode;
use rustix::io::Errno;

use super::attributes::{remove_other_xattrs, set_group, set_time, write_xattrs};
use super::request::{Op, Permissions, Request};
use super::swap::{Seen, Swap};
use crate::policy::{FileKind, Ops, RelPath};
use crate::sandbox::pinned::{How, Name, Pinned};
use crate::util::filesystem::is_local;
use crate::wire::spawn::Role;
use crate::wire::{Kind, Time, WorkerError};

/// A descriptor, for an operation that gives one.
pub type Outcome = Result<Option<OwnedFd>, WorkerError>;

/// What the grant is.
pub enum Root {
    Folder(Arc<OwnedFd>),
    /// This name, in the working directory.
    File(Vec<u8>),
}

pub struct Files {
    pub pinned: Pinned,
    root: Root,
    ops: Ops,
    role: Role,
    /// The granted folder's, if its filesystem is local.
    local_device: Option<u64>,
    /// The last one that this request found on that device.
    pub(super) local_folder: RefCell<Option<RelPath>>,
    temp: Option<Temp>,
    replaced: Option<Replaced>,
    /// Landlock lets no file without a rule leave the top, so this may need a new domain.
    pub must_exchange_back: bool,
}

/// The folder that holds a name. `None` is a one-file grant's working directory.
struct Parent(Option<OwnedFd>);

/// The one temp file. It is held, so that it can be removed even from a folder that has moved.
struct Temp {
    parent: Parent,
    /// `None` for a link.
    file: Option<OwnedFd>,
}

/// A file that has the temp name since an exchange.
struct Replaced {
    parent: Parent,
    path: RelPath,
    by: Seen,
}

impl AsFd for Parent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_ref().map_or(rustix::fs::CWD, AsFd::as_fd)
    }
}

impl Files {
    pub fn new(pinned: Pinned, root: Root, ops: Ops, role: Role) -> Files {
        let local_top = match &root {
            Root::Folder(top) if is_local(top.as_fd()) => pinned.stat(top.as_fd()).ok(),
            _ => None,
        };
        Files {
            local_device: local_top.map(|meta| meta.identity.device),
            local_folder: RefCell::default(),
            pinned,
            root,
            ops,
            role,
            temp: None,
            replaced: None,
            must_exchange_back: false,
        }
    }

    pub fn root(&self) -> BorrowedFd<'_> {
        match &self.root {
            Root::Folder(folder) => folder.as_fd(),
            Root::File(_) => rustix::fs::CWD,
        }
    }

    /// Refuses here what a one-file worker's filter would kill it for.
    fn name<'a>(&self, path: &'a [u8]) -> Result<Name<'a>, Errno> {
        match &self.root {
            Root::Folder(_) => Ok(Name::Other(path)),
            Root::File(file) if file == path => Ok(Name::Granted),
            Root::File(_) => Err(Errno::ACCESS),
        }
    }

    pub fn open(&self, path: &RelPath, how: How) -> Result<OwnedFd, Errno> {
        self.pinned.open(self.root(), self.name(path.bytes())?, how)
    }

    fn parent(&self, path: &RelPath) -> Result<Parent, Errno> {
        match self.root {
            Root::Folder(_) => Ok(Parent(Some(self.open(&path.parent(), How::Parent)?))),
            Root::File(_) => Ok(Parent(None)),
        }
    }

    pub fn kind_at(&self, path: &RelPath) -> Result<Kind, Errno> {
        Ok(self.pinned.stat(self.open(path, How::Path)?.as_fd())?.kind)
    }

    pub(super) fn is_local_folder(&self, folder: RelPath) -> bool {
        let Some(device) = self.local_device else {
            return false;
        };
        if folder.is_empty() || self.local_folder.borrow().as_ref() == Some(&folder) {
            return true;
        }
        let Ok(handle) = self.open(&folder, How::Path) else {
            return false;
        };
        let found = self.pinned.stat(handle.as_fd());
        let is_same = found.is_ok_and(|meta| meta.identity.device == device);
        self.local_folder.replace(is_same.then_some(folder));
        is_same
    }

    pub fn temp_kind(&self) -> FileKind {
        match self.temp {
            Some(Temp { file: None, .. }) => FileKind::Link,
            _ => FileKind::File,
        }
    }

    /// Does one part of `request`.
    pub fn perform(&mut self, request: &Request, paths: &[RelPath]) -> Outcome {
        let path = &paths[0];
        let opened = match request.op {
            Op::Look => self.open(path, How::Path)?,
            Op::Read => self.open(path, How::Read)?,
            Op::ReadIfFile => self.open_if_file(path, How::Read)?,
            Op::Update => self.open_to_write(path, How::Update)?,
            Op::Append => self.open_to_write(path, How::Append)?,
            Op::NewTemp => self.new_temp(path, How::Create)?,
            Op::Stage => {
                let file = self.new_temp(path, How::Private)?;
                self.set_permissions(file.as_fd(), Kind::File, &request.permissions)?;
                file
            }
            Op::ReadTemp => self
                .pinned
                .open(self.temp()?.parent.as_fd(), Name::Temp, How::Read)?,
            _ => return self.change(request, paths).map(|()| None),
        };
        Ok(Some(opened))
    }

    fn change(&mut self, request: &Request, paths: &[RelPath]) -> Result<(), WorkerError> {
        let Request {
            op, number, time, ..
        } = *request;
        let path = &paths[0];
        let mode = |mask: u32| Mode::from_raw_mode(number as u32 & mask);
        match op {
            Op::SetMode => match self.open_unshared(path)? {
                (file, Kind::Folder) if self.role == Role::Privileged => {
                    rustix::fs::fchmod(file, mode(0o3777))?
                }
                (file, Kind::File) => rustix::fs::fchmod(file, mode(0o777))?,
                _ => return Err(WorkerError::Refused),
            },
            Op::SetTime => {
                let (file, _) = self.open_unshared(path)?;
                set_time(file.as_fd(), time.ok_or(Errno::INVAL)?)?
            }
            Op::MakeFolder => {
                rustix::fs::mkdirat(self.parent(path)?, path.name(), Mode::from_raw_mode(0o777))?
            }
            Op::RemoveFile if self.may_swap() => {
                let parent = self.clear_way_for_temp(path)?;
                self.swap(&parent, path)?.remove(number as u64)?
            }
            Op::RemoveFile | Op::RemoveFolder => {
                let parent = self.parent(path)?;
                let name = self.name(path.name())?;
                self.pinned
                    .unlink(parent.as_fd(), name, op == Op::RemoveFolder)?
            }
            Op::Move => self.rename(path, &paths[1], false)?,
            Op::MoveOver => self.move_over(path, &paths[1], number as u64)?,
            Op::NewTempLink => {
                let parent = self.clear_way_for_temp(path)?;
                self.pinned
                    .link_temp_to(parent.as_fd(), &request.link_target)?;
                self.temp = Some(Temp { parent, file: None });
            }
            Op::SetTempPermissions => {
                self.set_permissions(self.temp_file()?, Kind::File, &request.permissions)?
            }
            Op::SetFolderPermissions => {
                let folder = self.open(path, How::Folder)?;
                // Without that operation, the folder is a new one.
                if let Some(kept) = &request.permissions.xattrs
                    && self.ops.contains(Ops::WRITE)
                {
                    remove_other_xattrs(folder.as_fd(), kept)?;
                }
                self.set_permissions(folder.as_fd(), Kind::Folder, &request.permissions)?
            }
            Op::RemoveTemp => {
                // Without one of its own, it is a dead worker's.
                let parent = match self.take_temp_parent() {
                    Some(parent) => parent,
                    None => self.parent(path)?,
                };
                self.pinned.unlink(parent.as_fd(), Name::Temp, false)?
            }
            Op::Place => self.place(path, time)?,
            Op::PlaceOver => self.place_over(path, time, number as u64)?,
            Op::PutBack => {
                let Replaced { parent, path, by } = self.replaced.take().ok_or(Errno::BADF)?;
                self.swap(&parent, &path)?.put_back(by)?;
                let _ = self.pinned.unlink(parent.as_fd(), Name::Temp, false);
            }
            _ => return Err(Errno::INVAL.into()),
        }
        Ok(())
    }

    /// What is right already is left, since `chmod` rewrites an NFS ACL.
    fn set_permissions(
        &self,
        file: BorrowedFd,
        kind: Kind,
        permissions: &Permissions,
    ) -> Result<(), Errno> {
        if let Some(group) = permissions.group
            && self.pinned.stat(file)?.group != group
        {
            set_group(file, group)?;
        }
        if let Some(xattrs) = &permissions.xattrs {
            write_xattrs(file, kind, xattrs)?;
        }
        if let Some(mode) = permissions.mode.map(|mode| mode & 0o777)
            && self.pinned.stat(file)?.mode != mode
        {
            rustix::fs::fchmod(file, Mode::from_raw_mode(mode))?;
        }
        Ok(())
    }

    /// Merely opening a FIFO or a device can disturb another program.
    fn open_if_file(&self, path: &RelPath, how: How) -> Result<OwnedFd, WorkerError> {
        match self.kind_at(path)? {
            Kind::File => Ok(self.open(path, how)?),
            Kind::Link => Err(Errno::LOOP.into()),
            Kind::Folder | Kind::Other => Err(WorkerError::Raced),
        }
    }

    /// Another name of the file may be protected, or lie outside the grant.
    fn open_to_write(&self, path: &RelPath, how: How) -> Result<OwnedFd, WorkerError> {
        let file = self.open_if_file(path, how)?;
        match self.pinned.stat(file.as_fd())?.links {
            ..=1 => Ok(file),
            _ => Ok(self.open(path, How::Read)?),
        }
    }

    fn open_unshared(&self, path: &RelPath) -> Result<(OwnedFd, Kind), WorkerError> {
        let how = match self.kind_at(path) {
            Ok(Kind::Folder) => How::Folder,
            _ => How::Read,
        };
        let file = self.open(path, how)?;
        let meta = self.pinned.stat(file.as_fd())?;
        if meta.kind != Kind::Folder && meta.links > 1 {
            return Err(WorkerError::Refused);
        }
        Ok((file, meta.kind))
    }

    fn temp(&self) -> Result<&Temp, Errno> {
        self.temp.as_ref().ok_or(Errno::BADF)
    }

    fn temp_file(&self) -> Result<BorrowedFd<'_>, Errno> {
        Ok(self.temp()?.file.as_ref().ok_or(Errno::BADF)?.as_fd())
    }

    /// Whether seccomp lets it set times.
    fn may_write(&self) -> bool {
        self.ops.contains(Ops::WRITE) || self.role == Role::Privileged
    }

    /// Whether seccomp lets a file that is to be deleted take the temp name first.
    fn may_swap(&self) -> bool {
        let may_rename = self.ops.contains(Ops::RENAME) && matches!(self.root, Root::Folder(_));
        self.may_write() || may_rename
    }

    fn swap<'a>(&self, parent: &'a Parent, path: &'a RelPath) -> Result<Swap<'a>, Errno> {
        Ok(Swap {
            pinned: self.pinned,
            parent: parent.as_fd(),
            name: self.name(path.name())?,
        })
    }

    /// The folder in which something has the temp name.
    fn take_temp_parent(&mut self) -> Option<Parent> {
        let replaced = self.replaced.take().map(|replaced| replaced.parent);
        self.temp.take().map(|temp| temp.parent).or(replaced)
    }

    fn clear_way_for_temp(&mut self, path: &RelPath) -> Result<Parent, Errno> {
        if let Some(earlier) = self.take_temp_parent() {
            let _ = self.pinned.unlink(earlier.as_fd(), Name::Temp, false);
        }
        self.parent(path)
    }

    fn new_temp(&mut self, path: &RelPath, how: How) -> Result<OwnedFd, Errno> {
        let parent = self.clear_way_for_temp(path)?;
        let create = || self.pinned.open(parent.as_fd(), Name::Temp, how);
        let file = match create() {
            Err(Errno::EXIST) => {
                self.pinned.unlink(parent.as_fd(), Name::Temp, false)?;
                create()?
            }
            other => other?,
        };
        let copy = rustix::io::fcntl_dupfd_cloexec(&file, 0);
        self.temp = Some(Temp {
            parent,
            file: Some(file),
        });
        copy
    }

    /// The path was judged, so the temp file's folder must still be where the path leads.
    fn check_temp_is_beside(&self, path: &RelPath) -> Result<(), WorkerError> {
        let parent = self.temp()?.parent.as_fd();
        if let Parent(Some(named)) = self.parent(path)?
            && self.pinned.stat(named.as_fd())?.identity != self.pinned.stat(parent)?.identity
        {
            return Err(WorkerError::Raced);
        }
        Ok(())
    }

    /// Where the filesystem refuses, the kernel's own time stays.
    fn set_temp_time(&self, time: Option<Time>) {
        if let (Ok(file), Some(time), true) = (self.temp_file(), time, self.may_write()) {
            let _ = set_time(file, time);
        }
    }

    fn place_over(
        &mut self,
        path: &RelPath,
        time: Option<Time>,
        version: u64,
    ) -> Result<(), WorkerError> {
        self.check_temp_is_beside(path)?;
        self.set_temp_time(time);
        let placed = self.swap(&self.temp()?.parent, path)?.replace(version);
        // After this error, what has the temp name may be a file that must not get another.
        if placed.as_ref().is_err_and(|error| error.is(Errno::IO)) {
            self.temp = None;
        }
        let placed = placed?;
        if let (Some(Temp { parent, .. }), Some(by)) = (self.temp.take(), placed) {
            let path = path.clone();
            self.replaced = Some(Replaced { parent, path, by });
        }
        Ok(())
    }

    fn place(&mut self, path: &RelPath, time: Option<Time>) -> Result<(), WorkerError> {
        self.check_temp_is_beside(path)?;
        self.set_temp_time(time);
        let parent = self.temp()?.parent.as_fd();
        let from = (parent, Name::Temp);
        let to = (parent, self.name(path.name())?);
        match self.pinned.rename(from, to, false) {
            // FUSE and NFS lack `RENAME_NOREPLACE`. A link is the last resort: on FUSE the new name
            // is another inode than the open file, without its lock and with another version.
            Err(Errno::INVAL) if self.ops.contains(Ops::WRITE) => self.rename_if_free(from, to)?,
            // A link never overwrites.
            Err(Errno::INVAL) => match self.pinned.link_temp_as(parent, to.1) {
                Err(Errno::PERM | Errno::NOTSUP | Errno::NOSYS) => {
                    return Err(WorkerError::NoSafeRename);
                }
                Err(errno) => return Err(errno.into()),
                // The file is there now, whatever comes of this.
                Ok(()) => drop(self.pinned.unlink(parent, Name::Temp, false)),
            },
            other => other?,
        }
        self.temp = None;
        Ok(())
    }

    /// Exchanges the two and removes what came out, so `to` is never free.
    fn move_over(&mut self, from: &RelPath, to: &RelPath, version: u64) -> Result<(), WorkerError> {
        let parents = (self.clear_way_for_temp(from)?, self.parent(to)?);
        let (source, target) = (self.swap(&parents.0, from)?, self.swap(&parents.1, to)?);
        if !self.must_exchange_back {
            let old = target.expect(version)?.meta;
            if old.kind != Kind::File || target.exchange(&source).is_err() {
                target.expect(version)?;
                return self.rename(from, to, true);
            }
            match source.remove(old.version().number()) {
                Err(WorkerError::Raced) => {}
                other => return other.map_err(|_| Errno::IO.into()),
            }
        }
        self.must_exchange_back = target.exchange(&source).is_err();
        match self.must_exchange_back {
            true => Err(Errno::IO.into()),
            false => Err(WorkerError::Raced),
        }
    }

    fn rename(&self, from: &RelPath, to: &RelPath, overwrite: bool) -> Result<(), WorkerError> {
        let parents = (self.parent(from)?, self.parent(to)?);
        let from = (parents.0.as_fd(), self.name(from.name())?);
        let to = (parents.1.as_fd(), self.name(to.name())?);
        let may_overwrite = self.ops.contains(Ops::DELETE) || self.role == Role::Privileged;
        match self.pinned.rename(from, to, overwrite) {
            Err(Errno::INVAL) if !overwrite && may_overwrite => Ok(self.rename_if_free(from, to)?),
            Err(Errno::INVAL) if !overwrite => Err(WorkerError::NoSafeRename),
            Err(Errno::XDEV) => Err(WorkerError::OtherFilesystem),
            other => Ok(other?),
        }
    }

    fn rename_if_free(
        &self,
        from: (BorrowedFd, Name),
        to: (BorrowedFd, Name),
    ) -> Result<(), Errno> {
        match self.pinned.open(to.0, to.1, How::Path) {
            Ok(_) => Err(Errno::EXIST),
            Err(Errno::NOENT) => self.pinned.rename(from, to, true),
            Err(errno) => Err(errno),
        }
    }
}
