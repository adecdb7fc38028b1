//! Which folders are caches, and what git's rules ignore.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::files;
use super::table::keys_within;
use crate::gitignore::{GENERATED_MARKS, GENERATED_NAMES, Ignores, MAX_FILE_BYTES, RuleFiles};
use crate::policy::{AbsPath, RelPath};
use crate::run::handle::look;
use crate::undo::nanos;
use crate::undo::store::format::Time;
use crate::wire::{Kind, Meta};

pub const TAG: &[u8] = b"CACHEDIR.TAG";
const PYTHON_CACHE: &[u8] = b"__pycache__";
const MAX_FOLDERS: usize = 4096;
const MAX_KEPT_BYTES: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct FolderRules {
    rules: Ignores,
    /// The highest ignored folder or cache that is, or holds, this one.
    pub ignored_top: Option<AbsPath>,
    /// The same for replies, which also sum up installed packages.
    pub summed_top: Option<AbsPath>,
    /// It is, or is in, a folder with a tag.
    is_tagged: bool,
}

#[derive(Default)]
pub struct Ignored {
    /// Rules and tags that have changed since then do not count.
    cutoff: Time,
    /// Ignore files as they were before a tree changed them.
    kept: BTreeMap<AbsPath, Vec<u8>>,
    /// The grant that `known` is for.
    top: AbsPath,
    known: BTreeMap<Vec<u8>, Rc<FolderRules>>,
}

impl RuleFiles for Ignored {
    fn top(&self) -> &AbsPath {
        &self.top
    }

    fn read(&self, file: &RelPath) -> Option<Vec<u8>> {
        let path = self.top.join(file);
        self.read_at(&path)
            .or_else(|| self.kept.get(&path).cloned())
    }
}

impl Ignored {
    pub fn as_of(cutoff: Time) -> Ignored {
        Ignored {
            cutoff,
            ..Ignored::default()
        }
    }

    fn counts(&self, meta: &Meta) -> bool {
        meta.kind == Kind::File && nanos(meta.changed) < self.cutoff
    }

    fn read_at(&self, path: &AbsPath) -> Option<Vec<u8>> {
        look(path).ok().filter(|meta| self.counts(meta))?;
        let (file, meta) = files::open(path).ok()?;
        files::read_start(&file, meta.size.min(MAX_FILE_BYTES as u64)).ok()
    }

    /// Call it before an ignore file is changed, so that its present rules stay in force.
    pub fn keep_rules(&mut self, path: &AbsPath) {
        let total: usize = self.kept.values().map(Vec::len).sum();
        if total < MAX_KEPT_BYTES
            && let Some(bytes) = self.read_at(path)
        {
            self.kept.insert(path.clone(), bytes);
        }
    }

    pub fn folder(&mut self, grant: &AbsPath, path: &AbsPath) -> Rc<FolderRules> {
        if self.top != *grant || self.known.len() > MAX_FOLDERS {
            self.known.clear();
            self.top = grant.clone();
        }
        let mut unknown = Vec::new();
        let mut folder = None;
        for above in path.ancestors().take_while(|above| grant.covers(above)) {
            folder = self.known.get(above.bytes()).cloned();
            if folder.is_some() {
                break;
            }
            unknown.push(above);
        }
        let mut folder = folder.unwrap_or_default();
        for inner in unknown.iter().rev() {
            folder = Rc::new(self.enter(&folder, inner));
            self.known.insert(inner.bytes().into(), folder.clone());
        }
        folder
    }

    fn enter(&self, outer: &FolderRules, path: &AbsPath) -> FolderRules {
        let mut folder = outer.clone();
        let inside = path.relative_to(&self.top).unwrap_or_default();
        // What the user has granted is no cache as a whole.
        if !inside.is_empty() && !folder.is_tagged {
            folder.is_tagged = look(&path.join(TAG)).is_ok_and(|tag| self.counts(&tag));
            let is_ignored = folder.is_tagged
                || path.name() == PYTHON_CACHE
                || outer.rules.ignores(inside.bytes(), true);
            if is_ignored {
                folder.ignored_top.get_or_insert_with(|| path.clone());
            }
        }
        if !inside.is_empty() && folder.summed_top.is_none() {
            let has = |mark: &&str| look(&path.join(mark)).is_ok();
            let is_summed = folder.ignored_top.is_some()
                || GENERATED_NAMES.contains(&path.name())
                || GENERATED_MARKS.iter().any(has);
            folder.summed_top = is_summed.then(|| path.clone());
        }
        if folder.ignored_top.is_none() {
            let is_repository = look(&path.join(".git")).is_ok();
            folder.rules = outer.rules.entering(self, &inside, is_repository, true);
        }
        folder
    }

    pub fn ignores_file(&mut self, grant: &AbsPath, path: &AbsPath) -> bool {
        let folder = self.folder(grant, &path.parent());
        let inside = path.relative_to(grant).unwrap_or_default();
        folder.ignored_top.is_some() || folder.rules.ignores(inside.bytes(), false)
    }

    pub fn is_cached_file(&mut self, grant: &AbsPath, path: &AbsPath) -> bool {
        let folder = path.parent();
        folder.name() == PYTHON_CACHE && path.name().ends_with(b".pyc")
            || self.folder(grant, &folder).is_tagged
    }

    /// Forgets what is known of `folder` and the folders in it.
    pub fn forget(&mut self, folder: &AbsPath) {
        for key in keys_within(&self.known, folder) {
            self.known.remove(&key);
        }
    }
}
