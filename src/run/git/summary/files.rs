//! Reads git's files as they are, or as they were before a change.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use crate::policy::AbsPath;
use crate::run::git::index::MAX_BYTES;
use crate::run::handle::{CAREFUL, open_without_links, with_meta};
use crate::wire::Kind;

/// A plain file, with its size. A tree may have put a link or a FIFO anywhere.
pub fn open(path: &AbsPath) -> Option<(File, u64)> {
    let (file, meta) = with_meta(open_without_links(path.as_path(), CAREFUL).ok()?).ok()?;
    (meta.kind == Kind::File).then(|| (file.into(), meta.size))
}

pub fn read(path: &AbsPath) -> Option<Vec<u8>> {
    let (file, size) = open(path).filter(|(_, size)| *size <= MAX_BYTES as u64)?;
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The files that are not read from the disk. `None` is for one that was missing.
#[derive(Default)]
pub struct Earlier(pub BTreeMap<AbsPath, Option<Vec<u8>>>);

/// No file differs from the disk.
pub static NOW: Earlier = Earlier(BTreeMap::new());

impl Earlier {
    pub fn read(&self, path: &AbsPath) -> Option<Vec<u8>> {
        self.0.get(path).cloned().unwrap_or_else(|| read(path))
    }

    pub fn has(&self, path: &AbsPath) -> bool {
        self.0.contains_key(path)
    }

    /// The paths beneath `folder`.
    pub fn beneath<'a>(&'a self, folder: &'a AbsPath) -> impl Iterator<Item = &'a AbsPath> {
        self.0.keys().filter(|path| folder.strictly_covers(path))
    }
}
