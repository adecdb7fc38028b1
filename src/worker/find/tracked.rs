//! Which files a walk shows although an ignore rule matches them: those that git tracks.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use super::git_index::{MAX_INDEX_BYTES, Tracked};
use super::grant_rules::GrantRules;
use crate::gitignore::RuleFiles;
use crate::policy::RelPath;
use crate::wire::{Kind, Version};
use crate::worker::fs::read_at;
use crate::worker::pool::lock;

/// What the cache may hold besides the index that was read last.
const MAX_CACHED_BYTES: usize = 64 << 20;

/// The indexes that this worker has read, by their path in the grant.
static CACHE: Mutex<BTreeMap<RelPath, (Version, Arc<Tracked>)>> = Mutex::new(BTreeMap::new());

/// What the repository in this folder tracks. `None` if its index cannot be read.
pub fn load(files: &GrantRules, repository: &RelPath) -> Option<Arc<Tracked>> {
    let fs = &files.context.fs;
    let git = files.git_folder_of(repository);
    let path = git.child(b"index");
    let cached = lock(&CACHE).get(&path).cloned();
    let known = cached.as_ref().map(|(version, _)| *version);
    // The index is opened even if it is cached, since this walk may be allowed less than the last.
    let (version, tracked) = match files.open(&path, MAX_INDEX_BYTES) {
        Some((_, meta)) if known == Some(meta.exact_version()) => return Some(cached?.1),
        Some((file, meta)) => {
            let index = read_at(file.as_fd(), 0, meta.size as usize).ok()?;
            let beside =
                |name: &str| files.read_whole(&git.child(name.as_bytes()), MAX_INDEX_BYTES);
            (meta.exact_version(), Tracked::parse(&index, beside)?)
        }
        None => match fs.look(&git, false).ok()?.map(|meta| meta.kind) {
            // A new repository has no index, and tracks nothing.
            Some(Kind::Folder) if fs.look(&path, false) == Ok(None) => return Some(Arc::default()),
            None | Some(Kind::File) => files.context.git_reader.as_ref()?.ask(repository, known)?,
            // In a folder of the grant, the policy alone says what may be read.
            Some(_) => return None,
        },
    };
    if known == Some(version) {
        return Some(cached?.1);
    }
    let tracked = Arc::new(tracked);
    let mut cache = lock(&CACHE);
    cache.remove(&path);
    let sizes = cache.values().map(|(_, tracked)| tracked.bytes);
    if sizes.sum::<usize>() > MAX_CACHED_BYTES {
        cache.clear();
    }
    cache.insert(path, (version, Arc::clone(&tracked)));
    Some(tracked)
}
