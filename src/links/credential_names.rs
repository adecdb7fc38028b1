//! Judges the names under which a file with a credential would be served plain.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use super::common::{FileId, is_in_package, is_shared, names_through};
use super::trace;
use crate::credentials::{self, MAX_BYTES};
use crate::policy::path::is_temp_name;
use crate::policy::{AbsPath, BLANKED, FileKind, Rules};

/// The time of birth tells a file from a later one that got its inode.
type Identity = (FileId, Option<SystemTime>);

/// The coordinator reads no file, so a name is only a suspect until someone confirms it.
#[derive(Default)]
pub struct CredentialNames {
    limit: usize,
    /// The links and the files with several hard links that have a blanked name.
    sources: BTreeSet<AbsPath>,
    /// Their files, if those have several hard links.
    shared: BTreeMap<FileId, AbsPath>,
    /// Each with its source.
    suspects: BTreeMap<AbsPath, AbsPath>,
    confirmed: BTreeMap<AbsPath, (AbsPath, Identity)>,
}

impl CredentialNames {
    pub fn new(limit: usize) -> CredentialNames {
        CredentialNames {
            limit,
            ..CredentialNames::default()
        }
    }

    pub fn is_over_limit(&self) -> bool {
        self.sources.len().max(self.suspects.len()) > self.limit
    }

    pub fn inodes(&self) -> impl Iterator<Item = u64> {
        self.shared.keys().map(|(_, inode)| *inode)
    }

    /// The names whose contents must be looked at.
    pub fn suspects(&self) -> impl Iterator<Item = &AbsPath> {
        let all = self.suspects.keys();
        all.filter(|path| !self.confirmed.contains_key(path))
    }

    /// Each name to hide, with its source.
    pub fn confirmed(&self) -> impl Iterator<Item = (&AbsPath, &AbsPath)> {
        let all = self.confirmed.iter();
        all.map(|(path, (source, _))| (path, source))
    }

    /// Notes that the file at `path` holds a credential.
    pub fn confirm(&mut self, path: &AbsPath) {
        if let (Some(source), Some(identity)) = (self.suspects.get(path), identity(path)) {
            self.confirmed
                .insert(path.clone(), (source.clone(), identity));
        }
    }

    /// A confirmed file outlasts its source: an edit of that splits a hard link, and must not open
    /// the old bytes.
    pub fn recheck(&mut self, rules: &Rules) {
        let old = std::mem::replace(self, CredentialNames::new(self.limit));
        for path in old.sources.iter().chain(old.confirmed.keys()) {
            self.examine(rules, path);
        }
        for (path, (source, known)) in old.confirmed {
            if identity(&path) == Some(known) {
                self.confirmed.insert(path, (source, known));
            } else {
                self.confirm(&path);
            }
        }
    }

    /// Takes in `path` if it has a blanked name, or is a hard link to a file that has.
    pub fn examine(&mut self, rules: &Rules, path: &AbsPath) {
        let Ok(meta) = path.as_path().symlink_metadata() else {
            return;
        };
        if meta.is_symlink() {
            for name in blanked_through(rules, path) {
                self.add_source(rules, path, &name);
            }
        } else if is_shared(&meta) && is_source(rules, path) {
            self.add_source(rules, path, path);
        } else if let Some(source) = self.shared.get(&(meta.dev(), meta.ino())).cloned() {
            self.suspect(rules, path, source);
        }
    }

    /// `name` is `source`, or lies beneath it.
    fn add_source(&mut self, rules: &Rules, source: &AbsPath, name: &AbsPath) {
        let Ok(meta) = name.as_path().metadata() else {
            return;
        };
        if !meta.is_file() || self.sources.len() > self.limit {
            return;
        }
        self.sources.insert(source.clone());
        if is_shared(&meta) {
            let id = (meta.dev(), meta.ino());
            self.shared.entry(id).or_insert(source.clone());
        }
        if let Some(target) = trace(name.as_path()).pop() {
            self.suspect(rules, &target, source.clone());
        }
    }

    fn suspect(&mut self, rules: &Rules, path: &AbsPath, source: AbsPath) {
        let is_plain = !rules.blanks(path)
            && !is_temp_name(path.name())
            && rules.denies_read(path, FileKind::File).is_none();
        if is_plain && self.suspects.len() <= self.limit {
            self.suspects.entry(path.clone()).or_insert(source);
        }
    }
}

fn identity(path: &AbsPath) -> Option<Identity> {
    let meta = path.as_path().symlink_metadata().ok()?;
    Some(((meta.dev(), meta.ino()), meta.created().ok()))
}

/// Whether the other names of a file at `path` matter.
pub fn is_source(rules: &Rules, path: &AbsPath) -> bool {
    rules.blanks(path) && !is_in_package(rules, path)
}

/// The blanked names at or beneath `link`, as `.cargo/config.toml` beneath `.cargo`.
pub fn blanked_through(rules: &Rules, link: &AbsPath) -> Vec<AbsPath> {
    let mut names = names_through(link, BLANKED.iter().chain(&[".git/config"]));
    names.retain(|name| is_source(rules, name));
    names
}

/// For the search at the start, which may still read. A file too large to tell counts.
pub fn holds_credential(path: &AbsPath) -> bool {
    let mut bytes = Vec::new();
    let read = |file: File| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    path.as_path().is_file()
        && File::open(path.as_path()).and_then(read).is_ok()
        && (bytes.len() > MAX_BYTES || credentials::blank(&bytes).is_some())
}
