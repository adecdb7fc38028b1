//! The files as they will be partway through an undo: the disk, with the steps planned so far laid over it.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use rustix::io::Errno;
use sha2::{Digest as _, Sha256};

use super::plan::{Expected, Stored};
use crate::coordinator::error::{Code, Error, Result};
use crate::coordinator::grants::{Checked, LockOptions, Need};
use crate::coordinator::request::Request;
use crate::policy::{AbsPath, FileKind, Ops};
use crate::state::hex;
use crate::wire::spawn::Role;
use crate::wire::{Detail, Encoding, Examine, Examined, Kind, Read, WorkerError};

const BLOCK_BYTES: u64 = 1 << 20;

/// Where a file's bytes, or a folder's entries, are while the plan is being made.
#[derive(Clone)]
pub enum Origin {
    Disk(AbsPath),
    Store(Stored),
    Memory(Rc<[u8]>),
    /// A folder or a link that the plan makes.
    New,
}

impl Origin {
    /// Those of its bytes that lie in `range`, unchecked. For a file on disk, ask its worker.
    pub fn part(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        match self {
            Origin::Store(stored) => stored.history.part(&stored.saved, range),
            Origin::Memory(bytes) => {
                let end = bytes.len().min(range.end as usize);
                Ok(bytes
                    .get(range.start as usize..end)
                    .unwrap_or_default()
                    .into())
            }
            Origin::Disk(_) | Origin::New => Ok(Vec::new()),
        }
    }
}

/// A file, a folder or a link.
#[derive(Clone)]
pub struct Node {
    pub kind: Kind,
    pub origin: Origin,
    pub expected: Expected,
    pub mode: u32,
    pub group: u32,
    pub size: u64,
    pub target: Vec<u8>,
    /// Bytes that lie over the origin's, each with its offset, the topmost last.
    pub patches: Vec<(u64, Stored)>,
    /// How many entries a folder has gained, or lost.
    gained: i64,
}

impl Node {
    /// One that the step with this index makes.
    pub fn new(kind: Kind, mode: u32, step: usize) -> Node {
        Node {
            kind,
            origin: Origin::New,
            expected: Expected::LeftBy(step),
            mode,
            group: 0,
            size: 0,
            target: Vec::new(),
            patches: Vec::new(),
            gained: 0,
        }
    }

    fn on_disk(path: AbsPath, Examined { meta, target, .. }: Examined) -> Node {
        Node {
            origin: Origin::Disk(path),
            expected: Expected::Version(meta.version()),
            group: meta.group,
            size: meta.size,
            target: target.unwrap_or_default().into_vec(),
            ..Node::new(meta.kind, meta.mode, 0)
        }
    }

    pub fn file_size(&self) -> u64 {
        if self.kind == Kind::File {
            self.size
        } else {
            0
        }
    }
}

pub struct Model<'a> {
    request: &'a Request,
    /// By the path's bytes, so that a folder's contents lie together. `None` where nothing is.
    known: BTreeMap<Vec<u8>, Option<Node>>,
    /// How many entries folders have on disk. Each new file in one may ask.
    counted: BTreeMap<AbsPath, Option<u64>>,
}

fn behind_a_link(path: &AbsPath) -> Error {
    Code::Conflict.because(format!(
        "a folder above {path} has become a link, and undo follows none"
    ))
}

impl<'a> Model<'a> {
    pub fn new(request: &'a Request) -> Model<'a> {
        Model {
            request,
            known: BTreeMap::new(),
            counted: BTreeMap::new(),
        }
    }

    /// Checks the path against today's grants.
    pub fn authorize(&self, path: &AbsPath) -> Result<Checked> {
        // The rules let the step be made, and it is only what that step made that gets changed.
        self.request
            .authorize(path.clone(), Need::in_tree(Ops::CHANGE, FileKind::Unseen))
    }

    /// Looks at the disk. A grant that may not read gives no detail.
    pub async fn examine(&self, path: &AbsPath, detail: Detail) -> Result<Option<Examined>> {
        let at = self.authorize(path)?;
        let examine = Examine(if at.ops().contains(Ops::READ) {
            detail
        } else {
            Detail::None
        });
        match self
            .request
            .send_to(&at, Role::Privileged, LockOptions::BRIEF, &examine)
            .await
        {
            Ok(answered) => Ok(answered.reply),
            Err(error) if error.is(Errno::NOTDIR) => Ok(None),
            Err(error) if matches!(error.worker_error(), Some(WorkerError::Link { .. })) => {
                Err(behind_a_link(path))
            }
            Err(error) => Err(error),
        }
    }

    pub async fn get(&mut self, path: &AbsPath) -> Result<Option<Node>> {
        if let Some(known) = self.known.get(path.bytes()) {
            return Ok(known.clone());
        }
        let nearest = path
            .ancestors()
            .find_map(|above| Some((self.known.get(above.bytes())?, above)));
        let on_disk = match nearest {
            None => Some(path.clone()),
            Some((
                Some(Node {
                    kind: Kind::Link, ..
                }),
                _,
            )) => return Err(behind_a_link(path)),
            Some((
                Some(Node {
                    kind: Kind::Folder,
                    origin: Origin::Disk(origin),
                    ..
                }),
                above,
            )) => path.moved(&above, origin),
            Some(_) => None,
        };
        let mut node = None;
        if let Some(on_disk) = on_disk {
            let found = self.examine(&on_disk, Detail::None).await?;
            node = found.map(|found| Node::on_disk(on_disk, found));
        }
        self.known.insert(path.bytes().into(), node.clone());
        Ok(node)
    }

    /// The same, where a link above `path` is about to be replaced by the folder that held it.
    pub async fn get_unless_behind_link(&mut self, path: &AbsPath) -> Result<Option<Node>> {
        let is_link = |above: AbsPath| matches!(self.known.get(above.bytes()), Some(Some(node)) if node.kind == Kind::Link);
        if path.ancestors().skip(1).any(is_link) {
            return Ok(None);
        }
        self.get(path).await
    }

    /// Whether the folder above `path` lies in its grant, and so can be looked at.
    pub fn sees_parent_of(&self, path: &AbsPath) -> Result<bool> {
        let at = self.authorize(path)?;
        let is_inside = at.grant().is_folder() && at.grant().path().strictly_covers(path);
        Ok(is_inside && self.authorize(&path.parent()).is_ok())
    }

    /// Puts `node` at a path that has been looked at, as has its parent where that can be seen.
    pub fn set(&mut self, path: &AbsPath, node: Option<Node>) {
        let is_there = node.is_some();
        let was_there = self
            .known
            .insert(path.bytes().into(), node)
            .flatten()
            .is_some();
        if let Some(Some(parent)) = self.known.get_mut(path.parent().bytes()) {
            parent.gained += i64::from(is_there) - i64::from(was_there);
        }
    }

    pub fn rename(&mut self, from: &AbsPath, to: &AbsPath, node: Node) {
        let beneath = |path: &AbsPath| [path.bytes(), b"/"].concat()..[path.bytes(), b"0"].concat();
        self.known
            .extract_if(beneath(to), |_, _| true)
            .for_each(drop);
        let contents: Vec<_> = self.known.extract_if(beneath(from), |_, _| true).collect();
        for (path, known) in contents {
            self.known
                .insert([to.bytes(), &path[from.bytes().len()..]].concat(), known);
        }
        self.set(from, None);
        self.set(to, Some(node));
    }

    /// A folder that cannot be listed counts as empty, and the kernel has the last word.
    pub async fn is_empty(&mut self, folder: &Node) -> Result<bool> {
        let Origin::Disk(path) = &folder.origin else {
            return Ok(folder.gained <= 0);
        };
        if !self.counted.contains_key(path) {
            let found = self.examine(path, Detail::Entries).await?;
            let entries = found.and_then(|found| found.entries);
            self.counted.insert(path.clone(), entries);
        }
        let entries = self.counted[path];
        Ok(entries.is_none_or(|entries| entries.saturating_add_signed(folder.gained) == 0))
    }

    /// The SHA-256 of these bytes of a file, or `None` if the grant may not read it.
    pub async fn hash(&self, file: &Node, range: Range<u64>) -> Result<Option<String>> {
        let is_patched = file
            .patches
            .iter()
            .any(|patch| !overlap(patch, &range).is_empty());
        match &file.origin {
            Origin::Disk(path) => {
                let at = self.authorize(path)?;
                if !is_patched || !at.ops().contains(Ops::READ) {
                    let detail = Detail::Hash {
                        offset: range.start,
                        length: range.end - range.start,
                    };
                    let found = self.examine(path, detail).await?;
                    return Ok(found
                        .and_then(|found| found.digest)
                        .map(|digest| hex(&digest)));
                }
            }
            Origin::Store(Stored { saved, .. }) if !is_patched && range == (0..saved.length()) => {
                return Ok(Some(saved.sha256.clone()));
            }
            Origin::Store(_) | Origin::Memory(_) | Origin::New => {}
        }
        let mut hasher = Sha256::new();
        for start in range.clone().step_by(BLOCK_BYTES as usize) {
            hasher.update(
                self.read(
                    file,
                    start..range.end.min(start.saturating_add(BLOCK_BYTES)),
                )
                .await?,
            );
        }
        Ok(Some(hex(&hasher.finalize())))
    }

    async fn read(&self, file: &Node, range: Range<u64>) -> Result<Vec<u8>> {
        let length = (range.end - range.start) as usize;
        let mut bytes = match &file.origin {
            Origin::Disk(path) => {
                let at = self.authorize(path)?;
                let read = Read {
                    offset: range.start,
                    length,
                    encoding: Encoding::Bytes,
                };
                let answered =
                    self.request
                        .send_to(&at, Role::Privileged, LockOptions::BRIEF, &read);
                answered.await?.reply.data.into_bytes()
            }
            other => other.part(range.clone()).map_err(Error::unreadable_store)?,
        };
        bytes.resize(length, 0);
        overlay(&mut bytes, range.start, &file.patches).map_err(Error::unreadable_store)?;
        Ok(bytes)
    }
}

/// Lays `patches` over `bytes`, which are those of a file from `start`.
pub fn overlay(bytes: &mut [u8], start: u64, patches: &[(u64, Stored)]) -> io::Result<()> {
    for patch @ (offset, stored) in patches {
        let shared = overlap(patch, &(start..start + bytes.len() as u64));
        if !shared.is_empty() {
            let within = shared.start - offset..shared.end - offset;
            let part = stored.history.part(&stored.saved, within)?;
            bytes[(shared.start - start) as usize..][..part.len()].copy_from_slice(&part);
        }
    }
    Ok(())
}

fn overlap((offset, patch): &(u64, Stored), range: &Range<u64>) -> Range<u64> {
    range.start.max(*offset)..range.end.min(offset.saturating_add(patch.saved.length()))
}
