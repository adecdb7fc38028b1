//! What stays in a mirror: whatever git ignores, and caches that say what they are.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use crate::gitignore::{Ignores, MAX_FILE_BYTES, RuleFiles};
use crate::policy::{AbsPath, RelPath};
use crate::run::folder::Folder;
use crate::run::programs::holds_packages;

/// The rules of one tree, read when they are first needed.
pub struct Rules<'a> {
    top: &'a AbsPath,
    open: &'a dyn Fn(&RelPath) -> Option<File>,
    known: BTreeMap<RelPath, Ignores>,
}

impl RuleFiles for Rules<'_> {
    fn top(&self) -> &AbsPath {
        self.top
    }

    fn read(&self, file: &RelPath) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut start = (self.open)(file)?.take(MAX_FILE_BYTES as u64);
        start.read_to_end(&mut bytes).ok().map(|_| bytes)
    }
}

impl<'a> Rules<'a> {
    pub fn new(top: &'a AbsPath, open: &'a dyn Fn(&RelPath) -> Option<File>) -> Rules<'a> {
        Rules {
            top,
            open,
            known: BTreeMap::new(),
        }
    }

    pub fn in_folder(&mut self, folder: &RelPath) -> Ignores {
        if let Some(known) = self.known.get(folder) {
            return known.clone();
        }
        let outer = match folder.is_empty() {
            true => Ignores::default(),
            false => self.in_folder(&folder.parent()),
        };
        let marks = [&b".git"[..], b".git/HEAD"];
        let is_repository = marks
            .iter()
            .any(|mark| (self.open)(&folder.child(mark)).is_some());
        let ignores = outer.entering(self, folder, is_repository, true);
        self.known.insert(folder.clone(), ignores.clone());
        ignores
    }
}

/// Such a folder is not the project's own, even where git is not used.
pub fn is_generated(folder: &Folder, name: &[u8]) -> bool {
    name == b"__pycache__" || folder.stat(b"CACHEDIR.TAG").is_ok() || holds_packages(folder, name)
}
