//! Snapshots of folders: names, kinds, modes and contents.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use super::World;

#[derive(Clone, PartialEq)]
pub enum Entry {
    Folder { mode: u32 },
    File { mode: u32, bytes: Vec<u8> },
    Link(PathBuf),
}

impl Entry {
    pub fn holds(&self, text: &str) -> bool {
        matches!(self, Self::File { bytes, .. } if memchr::memmem::find(bytes, text.as_bytes()).is_some())
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Folder { mode } => write!(out, "folder {mode:o}"),
            Self::Link(target) => write!(out, "link to {target:?}"),
            Self::File { mode, bytes } => {
                let start = bytes[..bytes.len().min(40)].escape_ascii();
                write!(
                    out,
                    "file {mode:o} of {} bytes, from \"{start}\"",
                    bytes.len()
                )
            }
        }
    }
}

/// Entries by absolute path.
#[derive(Clone, Default, PartialEq)]
pub struct Tree(pub BTreeMap<String, Entry>);

impl Tree {
    pub fn of(folders: &[String]) -> Self {
        let mut tree = Self::default();
        folders
            .iter()
            .for_each(|folder| tree.add(Path::new(folder)));
        tree
    }

    fn add(&mut self, path: &Path) {
        let metadata = path.symlink_metadata().unwrap();
        let mode = metadata.permissions().mode() & 0o7777;
        let entry = if metadata.is_symlink() {
            Entry::Link(path.read_link().unwrap())
        } else if metadata.is_dir() {
            path.read_dir()
                .unwrap()
                .for_each(|child| self.add(&child.unwrap().path()));
            Entry::Folder { mode }
        } else {
            // Reading a FIFO would wait for a writer.
            let bytes = metadata.is_file().then(|| fs::read(path).unwrap());
            let bytes = bytes.unwrap_or_else(|| b"not a regular file".into());
            Entry::File { mode, bytes }
        };
        self.0.insert(path.to_str().unwrap().to_owned(), entry);
    }

    /// A kill leaves them, until the next session or undo starts.
    pub fn without_temp_files(mut self) -> Self {
        self.0.retain(|path, _| !path.contains("/.grantfs-"));
        self
    }

    pub fn differing<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a String> {
        let paths = self.0.keys().chain(other.0.keys());
        paths
            .filter(|path| self.0.get(*path) != other.0.get(*path))
            .collect()
    }

    #[track_caller]
    pub fn assert_same(&self, found: &Self, context: &str) {
        let differing = self.differing(found);
        for path in differing.iter().take(20) {
            println!(
                "{path}: expected {:?}, found {:?}",
                self.0.get(*path),
                found.0.get(*path)
            );
        }
        assert!(
            differing.is_empty(),
            "{} paths differ: {context}",
            differing.len()
        );
    }
}

impl World {
    /// A snapshot of the root.
    pub fn tree(&self) -> Tree {
        Tree::of(std::slice::from_ref(&self.root))
    }
}
