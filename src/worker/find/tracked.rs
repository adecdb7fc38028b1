//! Which files a walk shows although an ignore rule matches them: those that git tracks.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, OnceLock};

use super::git_index::{MAX_INDEX_BYTES, Tracked};
use super::gitignore::GrantRules;
use crate::gitignore::RuleFiles;
use crate::policy::RelPath;
use crate::wire::{Kind, Version};
use crate::worker::fs::read_at;
use crate::worker::pool::lock;

/// What the cache may hold besides the index that was read last.
const MAX_CACHED_BYTES: usize = 64 << 20;

/// The indexes that this worker has read, by their path in the grant.
static CACHE: Mutex<BTreeMap<RelPath, Cached>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
struct Cached {
    version: Version,
    tracked: Arc<Tracked>,
    bytes: usize,
}

/// A repository that one walk is in, or the part of one that the grant holds.
/// Its index is read when something in it is first ignored.
pub struct Repository {
    folder: RelPath,
    tracked: OnceLock<Option<Arc<Tracked>>>,
}

impl Repository {
    pub fn new(folder: &RelPath) -> Repository {
        Repository {
            folder: folder.clone(),
            tracked: OnceLock::new(),
        }
    }

    /// Whether `path` in the grant is tracked, or is a folder that holds something tracked.
    pub fn tracks(&self, files: &GrantRules, path: &RelPath, kind: Kind) -> bool {
        match self.locate(files, path) {
            Some((tracked, inside)) if kind == Kind::Folder => tracked.has_folder(inside.bytes()),
            Some((tracked, inside)) => tracked.has_file(inside.bytes()),
            None => false,
        }
    }

    pub fn has_submodule(&self, files: &GrantRules, path: &RelPath) -> bool {
        self.locate(files, path)
            .is_some_and(|(tracked, inside)| tracked.has_submodule(inside.bytes()))
    }

    /// Whether its index was needed, and could not be read.
    pub fn is_unreadable(&self) -> bool {
        matches!(self.tracked.get(), Some(None))
    }

    /// The index, and what it would call `path`.
    fn locate(&self, files: &GrantRules, path: &RelPath) -> Option<(&Tracked, RelPath)> {
        let tracked = self.tracked.get_or_init(|| load(files, &self.folder));
        Some((tracked.as_deref()?, path.relative_to(&self.folder)?))
    }
}

fn load(files: &GrantRules, repository: &RelPath) -> Option<Arc<Tracked>> {
    let git = files.git_folder_of(repository);
    let path = git.child(b"index");
    let cached = lock(&CACHE).get(&path).cloned();
    let known = cached.as_ref().map(|cached| cached.version);
    // The index is opened even if it is cached, since this walk may be allowed less than the last.
    let (version, tracked) = match files.open(&path, MAX_INDEX_BYTES) {
        Some((_, meta)) if known == Some(meta.exact_version()) => return Some(cached?.tracked),
        Some((file, meta)) => {
            let index = read_at(file.as_fd(), 0, meta.size as usize).ok()?;
            let beside =
                |name: &str| files.read_whole(&git.child(name.as_bytes()), MAX_INDEX_BYTES);
            (meta.exact_version(), Tracked::parse(&index, beside)?)
        }
        // A new repository has no index, and tracks nothing.
        None if files.lacks(&git, b"index") => return Some(Arc::default()),
        None => files.reader_for(&git)?.ask(repository, known)?,
    };
    if known == Some(version) {
        return Some(cached?.tracked);
    }
    let tracked = Arc::new(tracked);
    let cached = Cached {
        version,
        tracked: Arc::clone(&tracked),
        bytes: tracked.size(),
    };
    let mut cache = lock(&CACHE);
    cache.remove(&path);
    if cache.values().map(|cached| cached.bytes).sum::<usize>() > MAX_CACHED_BYTES {
        cache.clear();
    }
    cache.insert(path, cached);
    Some(tracked)
}
