//! The grant as the worker sees it. It opens folders itself, and asks its gate for all else.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard};

use rustix::io::Errno;

use super::gate::Client;
use super::pool::{THREAD_NUMBER, lock};
use super::shown;
use crate::gate::{Files, MAX_BYTES, Op, Outcome, Request, Root, answer};
use crate::policy::{Ops, RelPath};
use crate::sandbox::pinned::{How, Name, Pinned};
use crate::wire::spawn::Role;
use crate::wire::{Kind, Meta, WorkerError};

const BLOCK_BYTES: usize = 256 * 1024;

/// The granted folder or file, and what may be done there.
pub struct Fs {
    pub pinned: Pinned,
    pub ops: Ops,
    pub role: Role,
    /// A one-file worker's folder, which it can only sync.
    pub folder_to_sync: Option<OwnedFd>,
    refuses_hard_links: bool,
    access: Access,
}

/// How a worker reaches its files.
pub enum Access {
    /// The granted folder, and each thread's socket to its gate.
    Folder(OwnedFd, Vec<Mutex<Client>>),
    File(Box<Mutex<Files>>),
}

impl Access {
    pub fn to_file(pinned: Pinned, name: Vec<u8>, ops: Ops, role: Role) -> Access {
        let files = Files::new(pinned, Root::File(name), ops, role);
        Access::File(Mutex::new(files).into())
    }
}

/// The folder in which a name is changed. A one-file worker cannot open it.
pub struct Parent<'a> {
    fs: &'a Fs,
    opened: Option<OwnedFd>,
}

impl Parent<'_> {
    /// Makes the folder's entries durable. A one-file worker also syncs `file`, which commits its
    /// last rename or unlink on ext4, XFS and Btrfs even in a folder that cannot be read.
    pub fn sync(&self, file: Option<BorrowedFd>) -> Result<(), WorkerError> {
        if self.fs.is_folder() {
            if let Some(folder) = self.open_to_sync()? {
                sync_folder(&folder)?;
            }
        } else if let Some(file) = file {
            rustix::fs::fsync(file)?;
        }
        self.fs.folder_to_sync.as_ref().map_or(Ok(()), sync_folder)
    }

    /// `None` for a drop box, which cannot be read.
    pub fn open_to_sync(&self) -> Result<Option<OwnedFd>, WorkerError> {
        let Some(folder) = &self.opened else {
            return Ok(None);
        };
        match self
            .fs
            .pinned
            .open(folder.as_fd(), Name::Other(b"."), How::Folder)
        {
            Err(Errno::ACCESS) => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }
}

pub fn sync_folder(folder: &OwnedFd) -> Result<(), WorkerError> {
    match rustix::fs::fsync(folder) {
        // Some filesystems cannot sync a folder.
        Ok(()) | Err(Errno::INVAL) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

impl Fs {
    pub fn new(
        pinned: Pinned,
        access: Access,
        ops: Ops,
        role: Role,
        refuses_hard_links: bool,
    ) -> Fs {
        Fs {
            pinned,
            ops,
            role,
            folder_to_sync: None,
            refuses_hard_links,
            access,
        }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.access, Access::Folder(..))
    }

    /// Call it on a file that is open, before any of it is read or changed.
    pub fn check_links(&self, file: BorrowedFd) -> Result<(), WorkerError> {
        let is_shared = |meta: Meta| meta.kind == Kind::File && meta.links > 1;
        if self.refuses_hard_links && is_shared(self.pinned.stat(file)?) {
            return Err(WorkerError::HardLinked);
        }
        Ok(())
    }

    /// Adds an inotify watch on a folder, or without one on the granted file.
    pub fn watch(
        &self,
        inotify: BorrowedFd,
        folder: Option<BorrowedFd>,
        mask: u32,
    ) -> Result<i32, Errno> {
        // It goes through the working directory, which all threads share.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = lock(&TURN);
        self.pinned.watch(inotify, folder, mask)
    }

    pub fn may_stat(&self) -> bool {
        self.ops.intersects(Ops::STAT) || self.role == Role::Privileged
    }

    fn ask_many(&self, request: &Request) -> Vec<Outcome> {
        match &self.access {
            Access::Folder(_, gate) => own_socket(gate).ask(request),
            Access::File(files) => answer(None, &mut lock(files), request),
        }
    }

    /// For a request with one result.
    pub fn ask(&self, request: Request) -> Outcome {
        match self.ask_many(&request).swap_remove(0) {
            // Every path was resolved before, so this link is new.
            Err(error) if error.is(Errno::LOOP) => Err(WorkerError::Raced),
            other => other,
        }
    }

    /// Opens each of `paths` for `Op::Look` or `Op::Read`, several with each request.
    pub fn open_each<T>(
        &self,
        op: Op,
        items: impl Iterator<Item = (T, RelPath)>,
    ) -> impl Iterator<Item = (T, Result<OwnedFd, WorkerError>)> {
        let most = match &self.access {
            Access::Folder(_, gate) => own_socket(gate).batch_size,
            Access::File(_) => 1,
        };
        let mut items = items.fuse();
        let next_batch = move || {
            let (mut keys, mut paths, mut bytes) = (Vec::new(), Vec::new(), 0);
            while paths.len() < most
                && bytes < MAX_BYTES / 2
                && let Some((key, path)) = items.next()
            {
                bytes += path.bytes().len() + 1;
                keys.push(key);
                paths.push(path);
            }
            let outcomes =
                (!keys.is_empty()).then(|| self.ask_many(&Request::of_many(op, paths)))?;
            Some(keys.into_iter().zip(outcomes.into_iter().map(descriptor)))
        };
        std::iter::from_fn(next_batch).flatten()
    }

    pub fn open(&self, path: &RelPath, how: How) -> Result<OwnedFd, WorkerError> {
        let ask = |op| descriptor(self.ask_many(&Request::new(op, path)).swap_remove(0));
        let opened = match (how, &self.access) {
            (How::Path, _) => ask(Op::Look),
            (How::Read, _) => ask(Op::Read),
            (How::Update, _) => despite_lease(|| ask(Op::Update)),
            (How::Append, _) => despite_lease(|| ask(Op::Append)),
            (_, Access::Folder(root, _)) => {
                let name = Name::Other(path.bytes());
                self.pinned
                    .open(root.as_fd(), name, how)
                    .map_err(WorkerError::from)
            }
            (_, Access::File(_)) => Err(WorkerError::Invalid(
                "only a file of this name is granted, not a folder".into(),
            )),
        };
        match opened {
            Err(error) if error.is(Errno::LOOP) => Err(self.find_link(path)),
            other => other,
        }
    }

    /// Which component of `path` is a link, and where it points.
    pub fn find_link(&self, path: &RelPath) -> WorkerError {
        let link_at = |depth| {
            let handle = self
                .ask(Request::new(Op::Look, &path.split_at(depth).0))
                .ok()??;
            let target = self.pinned.read_link(handle.as_fd()).ok()?.into();
            Some(WorkerError::Link { depth, target })
        };
        (1..=path.depth())
            .find_map(link_at)
            .unwrap_or(WorkerError::Raced)
    }

    /// A grant that only creates may learn no more than what kind of thing is in its way.
    pub fn describe(&self, handle: BorrowedFd) -> Result<Meta, WorkerError> {
        if self.may_stat() {
            return Ok(self.pinned.stat(handle)?);
        }
        let open_itself = || self.pinned.open(handle, Name::Other(b"."), How::Parent);
        let kind = match self.pinned.read_link(handle) {
            Ok(_) => Kind::Link,
            Err(_) if self.is_folder() && open_itself().is_ok() => Kind::Folder,
            Err(_) => Kind::File,
        };
        Ok(Meta {
            kind,
            ..Meta::default()
        })
    }

    /// What is at `path`, if anything.
    pub fn look(&self, path: &RelPath, follow: bool) -> Result<Option<Meta>, WorkerError> {
        let meta = match self.open(path, How::Path) {
            Ok(handle) => self.describe(handle.as_fd())?,
            Err(error) if error.is(Errno::NOENT) => return Ok(None),
            Err(error) => return Err(error),
        };
        if follow && meta.kind == Kind::Link {
            return Err(self.find_link(path));
        }
        Ok(Some(meta))
    }

    /// Opens a regular file with one request. After any failure but `ENOENT`, a look tells more.
    pub fn open_if_file(&self, path: &RelPath, how: How) -> Result<OwnedFd, WorkerError> {
        let op = match how {
            How::Update => Op::Update,
            How::Append => Op::Append,
            _ => Op::ReadIfFile,
        };
        descriptor(self.ask(Request::new(op, path)))
    }

    /// Opens nothing else, because merely opening a FIFO or a device can disturb another program.
    pub fn open_file(&self, path: &RelPath, how: How) -> Result<OwnedFd, WorkerError> {
        let file = match self.open_if_file(path, how) {
            Err(error) if !error.is(Errno::NOENT) => {
                match self.look(path, true)?.ok_or(Errno::NOENT)?.kind {
                    Kind::File => self.open(path, how)?,
                    kind => return Err(WorkerError::WrongKind(kind)),
                }
            }
            opened => opened?,
        };
        self.check_links(file.as_fd())?;
        Ok(file)
    }

    pub fn link_target(&self, path: &RelPath) -> Result<Vec<u8>, WorkerError> {
        self.pinned
            .read_link(self.open(path, How::Path)?.as_fd())
            .map_err(|_| WorkerError::Raced)
    }

    pub fn parent_of(&self, path: &RelPath) -> Result<Parent<'_>, WorkerError> {
        let open = || self.open(&path.parent(), How::Parent);
        let opened = self.is_folder().then(open).transpose()?;
        Ok(Parent { fs: self, opened })
    }
}

/// The pool's threads only look and read, which is all that their sockets take.
fn own_socket(gate: &[Mutex<Client>]) -> MutexGuard<'_, Client> {
    lock(gate.get(THREAD_NUMBER.get()).unwrap_or(&gate[0]))
}

/// An open for writing fails in the moment in which some worker's index holds a lease on the file.
fn despite_lease(open: impl Fn() -> Result<OwnedFd, WorkerError>) -> Result<OwnedFd, WorkerError> {
    let pause = rustix::event::Timespec {
        tv_sec: 0,
        tv_nsec: 5_000_000,
    };
    for _ in 0..100 {
        match open() {
            Err(error) if error.is(Errno::AGAIN) => {
                let _ = rustix::event::poll(&mut [], Some(&pause));
            }
            opened => return opened,
        }
    }
    open()
}

fn descriptor(outcome: Outcome) -> Result<OwnedFd, WorkerError> {
    Ok(outcome?.ok_or(Errno::BADF)?)
}

/// Up to `length` bytes from `offset`; fewer only at the end of the file.
pub fn read_at(file: BorrowedFd, offset: u64, length: usize) -> Result<Vec<u8>, WorkerError> {
    if let Some(bytes) = shown::instead(file, offset, length) {
        return Ok(bytes);
    }
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        let at = offset.saturating_add(bytes.len() as u64);
        match rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), at) {
            Ok(0) => break,
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    bytes.truncate(length);
    Ok(bytes)
}

pub fn write_at(file: BorrowedFd, mut offset: u64, mut bytes: &[u8]) -> Result<(), WorkerError> {
    while !bytes.is_empty() {
        crate::util::failpoint::crash_point();
        match rustix::io::pwrite(file, bytes, offset) {
            Ok(0) => return Err(Errno::IO.into()),
            Ok(written) => {
                offset += written as u64;
                bytes = &bytes[written..];
            }
            Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

pub fn copy_range(from: BorrowedFd, to: BorrowedFd, range: Range<u64>) -> Result<(), WorkerError> {
    for offset in range.clone().step_by(BLOCK_BYTES) {
        let length = (range.end - offset).min(BLOCK_BYTES as u64);
        write_at(to, offset, &read_at(from, offset, length as usize)?)?;
    }
    Ok(())
}

/// Hands `each` the whole file, a block at a time, with the block's offset.
pub fn for_each_block(
    file: BorrowedFd,
    mut each: impl FnMut(u64, &[u8]) -> Result<(), WorkerError>,
) -> Result<u64, WorkerError> {
    let mut offset = 0;
    loop {
        let block = read_at(file, offset, BLOCK_BYTES)?;
        each(offset, &block)?;
        offset += block.len() as u64;
        if block.len() < BLOCK_BYTES {
            return Ok(offset);
        }
    }
}
