//! A grant is a descriptor, not a name: the spawner opens it once and forks every worker from it.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::config::{Policy, PolicyEntry};
use crate::gate::short_names;
use crate::policy::{AbsPath, Coverage, FileKind, Operation, Ops, RelPath, View, decide};
use crate::sandbox::pinned::{How, describe, open_unpinned};
use crate::wire::spawn::{Handle, Opened};
use crate::wire::{Kind, WorkerError};

pub struct Grant {
    pub folder: OwnedFd,
    pub folder_path: AbsPath,
    pub file: Option<Vec<u8>>,
    path: AbsPath,
}

pub struct Grants {
    policy: &'static Policy,
    /// The folder of each of the policy's entries, and then each brought one.
    roots: Vec<OwnedFd>,
    open: BTreeMap<Handle, Grant>,
    last_handle: Handle,
}

impl Grants {
    /// The policy's paths had their links resolved a moment ago. One that has a link now was
    /// swapped since.
    pub fn open_ceiling(policy: &'static Policy) -> Result<Grants, String> {
        let top = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            .map_err(|e| e.to_string())?;
        let mut roots = Vec::new();
        for folder in policy.with_brought().map(PolicyEntry::folder) {
            let path = folder.bytes().get(1..).unwrap_or_default();
            let root = open_unpinned(top.as_fd(), path, How::Parent);
            roots.push(root.map_err(|errno| format!("{folder}: {errno}"))?);
        }
        Ok(Grants {
            policy,
            roots,
            open: BTreeMap::new(),
            last_handle: 0,
        })
    }

    pub fn ceiling(&self) -> Vec<(BorrowedFd<'_>, bool, Ops)> {
        let entries = self.roots.iter().zip(self.policy.with_brought());
        entries
            .map(|(root, entry)| (root.as_fd(), entry.is_folder, entry.ceiling()))
            .collect()
    }

    /// `path` is relative to the entry's folder. One that does not exist can be granted as one
    /// file.
    pub fn open(&mut self, entry: usize, path: &RelPath) -> Result<Opened, WorkerError> {
        let root = self.roots.get(entry).ok_or(Errno::INVAL)?;
        let entry = self.policy.with_brought().nth(entry).ok_or(Errno::INVAL)?;
        let whole = entry.folder().join(path);
        if !entry.covers(&whole) {
            return Err(Errno::ACCESS.into());
        }
        if entry.is_folder {
            let open = |path: &RelPath, how| open_unpinned(root.as_fd(), path.bytes(), how);
            short_names::check(path, true, || false, open)?;
        }
        let kind = kind_without_links(root.as_fd(), path)?;
        let is_folder = match kind {
            Some(Kind::Folder) if entry.is_folder => true,
            Some(Kind::File) | None => false,
            Some(other) => return Err(WorkerError::WrongKind(other)),
        };
        let (folder, folder_path, file) = if is_folder {
            (path.clone(), whole.clone(), None)
        } else {
            (path.parent(), whole.parent(), Some(path.name().to_vec()))
        };
        let folder = open_unpinned(root.as_fd(), folder.bytes(), How::Parent)?;
        let identity = describe(folder.as_fd(), c"")?.identity;
        self.last_handle += 1;
        let grant = Grant {
            folder,
            folder_path,
            file,
            path: whole,
        };
        self.open.insert(self.last_handle, grant);
        Ok(Opened {
            handle: self.last_handle,
            is_folder,
            exists: kind.is_some(),
            identity,
        })
    }

    /// The grant's folder, and how much of `ops` its processes get. One file has no gate, so its
    /// name is judged here.
    pub fn admit(
        &self,
        handle: Handle,
        mut ops: Ops,
        by_user: bool,
    ) -> Result<Coverage, WorkerError> {
        let grant = self.open.get(&handle).ok_or(Errno::ACCESS)?;
        let most = self.policy.most_at(&grant.path, by_user);
        let rules = View::of(&self.policy.rules);
        let allows = |ops| decide(rules, &grant.path, FileKind::File, Operation::Use(ops)).is_ok();
        let is_file = grant.file.is_some();
        if !most.contains(ops) || is_file && !allows(Ops::READ) {
            return Err(WorkerError::Refused);
        }
        if is_file && !allows(Ops::CHANGE) {
            ops -= Ops::CHANGE;
        }
        Ok(Coverage {
            path: grant.folder_path.clone(),
            is_folder: !is_file,
            ops,
            by_user,
        })
    }

    pub fn take(&mut self, handle: Handle) -> Option<Grant> {
        self.open.remove(&handle)
    }
}

/// Reports the first link on the way, for the coordinator to judge.
fn kind_without_links(root: BorrowedFd, path: &RelPath) -> Result<Option<Kind>, WorkerError> {
    let mut kind = Kind::Folder;
    for depth in 1..=path.depth() {
        let handle = match open_unpinned(root, path.split_at(depth).0.bytes(), How::Path) {
            Err(Errno::NOENT) if depth == path.depth() => return Ok(None),
            other => other?,
        };
        kind = describe(handle.as_fd(), c"")?.kind;
        if kind == Kind::Link {
            let target = rustix::fs::readlinkat(&handle, c"", Vec::new())?;
            let target = target.into_bytes().into();
            return Err(WorkerError::Link { depth, target });
        }
    }
    Ok(Some(kind))
}
