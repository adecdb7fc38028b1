//! A file's bytes, wherever they are. They are read only when they are needed.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use sha2::{Digest, Sha256};

use crate::coordinator::ops::{Origin, Stored, overlay};
use crate::policy::AbsPath;
use crate::sandbox::pinned::describe;
use crate::state::hex;
use crate::undo::store::format::Fingerprint;
use crate::wire::{Kind, Version};

const BLOCK_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Content {
    pub size: u64,
    origin: Origin,
    /// Of a file on disk, when it was looked at.
    version: Option<Version>,
    /// Bytes that lie over the origin's, each with its offset, the topmost last.
    patches: Vec<(u64, Stored)>,
    is_patched: bool,
}

/// Follows no link, since a session may have put one anywhere.
pub fn open(path: &AbsPath, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let no_links = ResolveFlags::NO_SYMLINKS;
    rustix::fs::openat2(CWD, path.as_path(), flags, Mode::empty(), no_links)
}

impl Content {
    fn new(origin: Origin, size: u64, version: Option<Version>) -> Content {
        Content {
            size,
            origin,
            version,
            patches: Vec::new(),
            is_patched: false,
        }
    }

    pub fn on_disk(path: &AbsPath, size: u64, version: Version) -> Content {
        Content::new(Origin::Disk(path.clone()), size, Some(version))
    }

    pub fn stored(stored: Stored) -> Content {
        let size = stored.saved.length();
        Content::new(Origin::Store(stored), size, None)
    }

    pub fn of_bytes(bytes: Vec<u8>) -> Content {
        let size = bytes.len() as u64;
        Content::new(Origin::Memory(bytes.into()), size, None)
    }

    /// Where all of it is, if that is one place.
    pub fn origin(&self) -> Option<&Origin> {
        (!self.is_patched).then_some(&self.origin)
    }

    /// Takes back a write in place.
    pub fn patch(&mut self, offset: u64, old: Stored, size: u64) {
        if old.saved.length() > 0 {
            self.patches.push((offset, old));
        }
        self.size = size;
        self.is_patched = true;
    }

    fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let length = (range.end - range.start) as usize;
        let mut bytes = match &self.origin {
            Origin::Disk(path) => {
                let file = File::from(open(path, OFlags::RDONLY | OFlags::NONBLOCK)?);
                let meta = describe(file.as_fd(), c"")?;
                if meta.kind != Kind::File || Some(meta.version()) != self.version {
                    return Err(io::Error::other("it has just changed; try again"));
                }
                let mut bytes = vec![0; length.min(meta.size.saturating_sub(range.start) as usize)];
                file.read_exact_at(&mut bytes, range.start)?;
                bytes
            }
            other => other.part(range.clone())?,
        };
        bytes.resize(length, 0);
        overlay(&mut bytes, range.start, &self.patches)?;
        Ok(bytes)
    }

    fn blocks(&self, range: Range<u64>) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        let starts = range.clone().step_by(BLOCK_BYTES as usize);
        starts.map(move |start| self.read(start..range.end.min(start.saturating_add(BLOCK_BYTES))))
    }

    /// Fails before the first block if the undo store's part of it is damaged.
    pub fn write_to(&self, mut out: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let whole = match &self.origin {
            Origin::Store(stored) => Some(stored),
            _ => None,
        };
        for stored in self.patches.iter().map(|(_, old)| old).chain(whole) {
            stored.history.for_each_piece(&stored.saved, drop)?;
        }
        self.blocks(0..self.size).try_for_each(|block| out(&block?))
    }

    pub fn whole(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.write_to(|block| {
            bytes.extend_from_slice(block);
            Ok(())
        })?;
        Ok(bytes)
    }

    fn hash(&self, range: Range<u64>) -> Option<String> {
        if let Some(Origin::Store(stored)) = self.origin().filter(|_| range == (0..self.size)) {
            return Some(stored.saved.sha256.clone());
        }
        let mut hasher = Sha256::new();
        for block in self.blocks(range) {
            hasher.update(block.ok()?);
        }
        Some(hex(&hasher.finalize()))
    }

    /// Whether it has these bytes at `offset`.
    pub fn has_at(&self, offset: u64, part: &Fingerprint) -> bool {
        let end = offset.saturating_add(part.length);
        let fits = part.length == 0 || end <= self.size;
        fits && (part.sha256.is_none() || self.hash(offset..end) == part.sha256)
    }

    pub fn is(&self, whole: &Fingerprint) -> bool {
        self.size == whole.length && self.has_at(0, whole)
    }

    pub fn equals(&self, other: &Content) -> bool {
        let is_one_file = matches!(
            (self.origin(), other.origin()),
            (Some(Origin::Disk(ours)), Some(Origin::Disk(theirs))) if ours == theirs
        );
        let has_same_hash = || {
            let ours = self.hash(0..self.size);
            ours.is_some() && ours == other.hash(0..other.size)
        };
        self.size == other.size && (is_one_file || has_same_hash())
    }
}
