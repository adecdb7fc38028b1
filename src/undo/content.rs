//! A file's bytes, wherever they are. They are read only when they are needed.

use std::cell::OnceCell;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use sha2::{Digest, Sha256};

use super::disk::{Disk, LocalDisk, at_once};
use super::store::format::{Fingerprint, Saved};
use super::store::history::History;
use crate::policy::AbsPath;
use crate::state::hex;
use crate::wire::Meta;

const BLOCK_BYTES: u64 = 1 << 20;

/// Bytes in an undo store.
#[derive(Clone)]
pub struct Stored {
    pub history: History,
    pub saved: Saved,
}

impl Stored {
    pub fn new(history: &History, saved: &Saved) -> Stored {
        Stored {
            history: history.clone(),
            saved: saved.clone(),
        }
    }
}

pub enum Origin {
    Disk(AbsPath, Meta),
    Store(Stored),
    Memory(Rc<[u8]>),
}

/// Takes back a write in place: the old bytes go to their offset, and the file gets its old size.
#[derive(Clone)]
pub struct Patch {
    pub old: Stored,
    pub offset: u64,
    pub size: u64,
}

#[derive(Clone)]
pub struct Content {
    pub size: u64,
    pub origin: Rc<Origin>,
    /// These lie over the origin, the topmost last.
    pub patches: Vec<Patch>,
    /// Of all of it. `None` inside if it cannot be read.
    hash: Rc<OnceCell<Option<String>>>,
}

fn blocks(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let starts = range.clone().step_by(BLOCK_BYTES as usize);
    starts.map(move |start| start..range.end.min(start.saturating_add(BLOCK_BYTES)))
}

impl Content {
    pub fn new(origin: Origin) -> Content {
        let size = match &origin {
            Origin::Disk(_, meta) => meta.size,
            Origin::Store(stored) => stored.saved.length(),
            Origin::Memory(bytes) => bytes.len() as u64,
        };
        Content {
            size,
            origin: Rc::new(origin),
            patches: Vec::new(),
            hash: Rc::default(),
        }
    }

    pub fn stored(stored: Stored) -> Content {
        Content::new(Origin::Store(stored))
    }

    pub fn of_bytes(bytes: Vec<u8>) -> Content {
        Content::new(Origin::Memory(bytes.into()))
    }

    /// The file on disk that has just these bytes.
    pub fn source(&self) -> Option<&AbsPath> {
        match &*self.origin {
            Origin::Disk(path, _) if self.patches.is_empty() => Some(path),
            _ => None,
        }
    }

    pub fn patch(&mut self, patch: Patch) {
        // Many appends are taken back by one cut.
        self.patches
            .pop_if(|last| last.old.saved.length() == 0 && patch.size <= last.size);
        self.size = patch.size;
        self.patches.push(patch);
        self.hash = Rc::default();
    }

    pub async fn read(&self, disk: &impl Disk, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = match &*self.origin {
            Origin::Disk(path, meta) => disk.read(path, meta, range.clone()).await?,
            Origin::Store(stored) => stored.history.part(&stored.saved, range.clone())?,
            Origin::Memory(all) => {
                let within = range.start as usize..all.len().min(range.end as usize);
                all.get(within).unwrap_or_default().into()
            }
        };
        bytes.resize((range.end - range.start) as usize, 0);
        for Patch { old, offset, .. } in &self.patches {
            let start = range.start.max(*offset);
            let end = range.end.min(offset.saturating_add(old.saved.length()));
            if start < end {
                let part = old.history.part(&old.saved, start - offset..end - offset)?;
                bytes[(start - range.start) as usize..][..part.len()].copy_from_slice(&part);
            }
        }
        Ok(bytes)
    }

    /// Reads the local disk. Fails before the first block if the store's part of it is damaged.
    pub fn write_to(&self, mut out: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let whole = match &*self.origin {
            Origin::Store(stored) => Some(stored),
            _ => None,
        };
        for stored in self.patches.iter().map(|patch| &patch.old).chain(whole) {
            stored.history.for_each_piece(&stored.saved, drop)?;
        }
        for block in blocks(0..self.size) {
            out(&at_once(self.read(&LocalDisk, block))?)?;
        }
        Ok(())
    }

    pub fn whole(&self) -> io::Result<Vec<u8>> {
        if let (Origin::Store(stored), []) = (&*self.origin, &self.patches[..]) {
            return stored.history.whole(&stored.saved);
        }
        let mut bytes = Vec::new();
        self.write_to(|block| {
            bytes.extend_from_slice(block);
            Ok(())
        })?;
        Ok(bytes)
    }

    /// As `whole`, on any disk.
    pub async fn whole_on(&self, disk: &impl Disk) -> io::Result<Vec<u8>> {
        if !matches!(*self.origin, Origin::Disk(..)) {
            return self.whole();
        }
        let mut bytes = Vec::new();
        for block in blocks(0..self.size) {
            bytes.extend(self.read(disk, block).await?);
        }
        Ok(bytes)
    }

    async fn hash_part(&self, disk: &impl Disk, range: Range<u64>) -> Option<String> {
        if let Some(path) = self.source()
            && let Some(hash) = disk.hash(path, range.clone()).await
        {
            return Some(hash);
        }
        let mut hasher = Sha256::new();
        for block in blocks(range) {
            hasher.update(self.read(disk, block).await.ok()?);
        }
        Some(hex(&hasher.finalize()))
    }

    async fn hash(&self, disk: &impl Disk) -> Option<String> {
        if let (Origin::Store(stored), []) = (&*self.origin, &self.patches[..]) {
            return Some(stored.saved.sha256.clone());
        }
        if let Some(known) = self.hash.get() {
            return known.clone();
        }
        let hash = self.hash_part(disk, 0..self.size).await;
        self.hash.get_or_init(|| hash).clone()
    }

    /// Whether it has these bytes at `offset`.
    pub async fn has_at(&self, disk: &impl Disk, offset: u64, part: &Fingerprint) -> bool {
        let range = offset..offset.saturating_add(part.length);
        if range.is_empty() || range.end > self.size || part.sha256.is_none() {
            return range.is_empty() || range.end <= self.size;
        }
        let hash = match range == (0..self.size) {
            true => self.hash(disk).await,
            false => self.hash_part(disk, range).await,
        };
        match (&hash, &*self.origin) {
            (None, Origin::Disk(path, _)) => disk.trusts(path),
            _ => hash == part.sha256,
        }
    }

    pub async fn is(&self, disk: &impl Disk, whole: &Fingerprint) -> bool {
        self.size == whole.length && self.has_at(disk, 0, whole).await
    }

    pub async fn equals_on(&self, disk: &impl Disk, other: &Content) -> bool {
        if self.size != other.size {
            return false;
        }
        if self.source().is_some() && self.source() == other.source() {
            return true;
        }
        let ours = self.hash(disk).await;
        ours.is_some() && ours == other.hash(disk).await
    }

    /// On the local disk.
    pub fn equals(&self, other: &Content) -> bool {
        at_once(self.equals_on(&LocalDisk, other))
    }
}
