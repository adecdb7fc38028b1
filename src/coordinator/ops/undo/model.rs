//! The files as they will be partway through an undo: the disk, with the actions planned so far laid over it.

use std::collections::BTreeMap;
use std::ops::Range;

use sha2::{Digest as _, Sha256};

use super::restorers::{Restorers, behind_a_link};
use super::unreadable;
use crate::coordinator::Result;
use crate::coordinator::grants::Need;
use crate::policy::{AbsPath, Ops};
use crate::state::hex;
use crate::state::undo::format::Saved;
use crate::state::undo::history::History;
use crate::wire::{Detail, Examined, Kind, Version};

const BLOCK_BYTES: u64 = 1 << 20;

/// Bytes in an undo store.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub history: &'a History,
    pub saved: &'a Saved,
}

/// What an action must find at its path, or else another program has changed it since the plan was made.
#[derive(Clone, Copy, PartialEq)]
pub enum Expected {
    Version(Version),
    /// Whatever the action with this index left there.
    LeftBy(usize),
}

/// Where a file's bytes, or a folder's entries, are while the plan is being made.
#[derive(Clone)]
pub enum Origin<'a> {
    Disk(AbsPath),
    Store(Stored<'a>),
    /// A folder or a link that the plan makes.
    New,
}

/// A file, a folder or a link.
#[derive(Clone)]
pub struct Node<'a> {
    pub kind: Kind,
    pub origin: Origin<'a>,
    pub expected: Expected,
    pub mode: u32,
    pub group: u32,
    pub size: u64,
    pub target: Vec<u8>,
    /// Bytes that lie over the origin's, each with its offset, the topmost last.
    pub patches: Vec<(u64, Stored<'a>)>,
    /// How many entries a folder has gained, or lost.
    gained: i64,
}

impl<'a> Node<'a> {
    /// One that the action with this index makes.
    pub fn new(kind: Kind, mode: u32, action: usize) -> Node<'a> {
        Node {
            kind,
            origin: Origin::New,
            expected: Expected::LeftBy(action),
            mode,
            group: 0,
            size: 0,
            target: Vec::new(),
            patches: Vec::new(),
            gained: 0,
        }
    }

    fn on_disk(path: AbsPath, Examined { meta, target, .. }: Examined) -> Node<'a> {
        Node {
            origin: Origin::Disk(path),
            expected: Expected::Version(meta.version()),
            group: meta.group,
            size: meta.size,
            target: target.unwrap_or_default().into_vec(),
            ..Node::new(meta.kind, meta.mode, 0)
        }
    }

    /// Whoever owns it. Where only some may write, the kernel has the last word.
    pub fn is_writable(&self) -> bool {
        self.mode & 0o222 != 0
    }
}

pub struct Model<'a> {
    restorers: &'a Restorers<'a>,
    /// By the path's bytes, so that a folder's contents lie together. `None` where nothing is.
    known: BTreeMap<Vec<u8>, Option<Node<'a>>>,
}

impl<'a> Model<'a> {
    pub fn new(restorers: &'a Restorers<'a>) -> Model<'a> {
        Model {
            restorers,
            known: BTreeMap::new(),
        }
    }

    pub async fn get(&mut self, path: &AbsPath) -> Result<Option<Node<'a>>> {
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
            let found = self
                .restorers
                .examine(&self.restorers.authorize(&on_disk)?, Detail::None)
                .await?;
            node = found.map(|found| Node::on_disk(on_disk, found));
        }
        self.known.insert(path.bytes().into(), node.clone());
        Ok(node)
    }

    /// Whether the folder above `path` lies in its grant, and so can be looked at.
    pub fn sees_parent_of(&self, path: &AbsPath) -> Result<bool> {
        let at = self.restorers.authorize(path)?;
        let may_see = |parent| {
            self.restorers
                .call
                .authorize(parent, Need::before_looking(Ops::CHANGE).as_tree_entry())
                .is_ok()
        };
        Ok(at.grant().is_folder && at.grant().path.strictly_covers(path) && may_see(path.parent()))
    }

    /// Puts `node` at a path that has been looked at, as has its parent where that can be seen.
    pub fn set(&mut self, path: &AbsPath, node: Option<Node<'a>>) {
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

    pub fn rename(&mut self, from: &AbsPath, to: &AbsPath, node: Node<'a>) {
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
    pub async fn is_empty(&self, folder: &Node<'_>) -> Result<bool> {
        let Origin::Disk(path) = &folder.origin else {
            return Ok(folder.gained <= 0);
        };
        let found = self
            .restorers
            .examine(&self.restorers.authorize(path)?, Detail::Entries)
            .await?;
        let entries = found.and_then(|found| found.entries);
        Ok(entries.is_none_or(|entries| entries.saturating_add_signed(folder.gained) == 0))
    }

    /// The SHA-256 of these bytes of a file, or `None` if the grant may not read it.
    pub async fn hash(&self, file: &Node<'_>, range: Range<u64>) -> Result<Option<String>> {
        let is_patched = file
            .patches
            .iter()
            .any(|patch| !overlap(patch, &range).is_empty());
        match &file.origin {
            Origin::Disk(path) => {
                let at = self.restorers.authorize(path)?;
                if !is_patched || !at.ops().has(Ops::READ) {
                    let detail = Detail::Hash {
                        offset: range.start,
                        length: range.end - range.start,
                    };
                    let found = self.restorers.examine(&at, detail).await?;
                    return Ok(found
                        .and_then(|found| found.digest)
                        .map(|digest| hex(&digest)));
                }
            }
            Origin::Store(Stored { saved, .. }) if !is_patched && range == (0..saved.length()) => {
                return Ok(Some(saved.sha256.clone()));
            }
            Origin::Store(_) | Origin::New => {}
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

    async fn read(&self, file: &Node<'_>, range: Range<u64>) -> Result<Vec<u8>> {
        let length = (range.end - range.start) as usize;
        let mut bytes = match &file.origin {
            Origin::Disk(path) => self.restorers.read(path, range.start, length).await?,
            Origin::Store(stored) => stored
                .history
                .part(stored.saved, range.clone())
                .map_err(unreadable)?,
            Origin::New => Vec::new(),
        };
        bytes.resize(length, 0);
        for patch @ (offset, stored) in &file.patches {
            let shared = overlap(patch, &range);
            if !shared.is_empty() {
                let part = stored
                    .history
                    .part(stored.saved, shared.start - offset..shared.end - offset);
                let part = part.map_err(unreadable)?;
                bytes[(shared.start - range.start) as usize..][..part.len()].copy_from_slice(&part);
            }
        }
        Ok(bytes)
    }
}

fn overlap((offset, patch): &(u64, Stored), range: &Range<u64>) -> Range<u64> {
    range.start.max(*offset)..range.end.min(offset.saturating_add(patch.saved.length()))
}
