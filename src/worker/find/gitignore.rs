//! What git leaves out of a walk: whatever its rules match, unless it is tracked.

use std::sync::{Arc, OnceLock};

use super::git_index::Tracked;
use super::grant_rules::GrantRules;
use super::tracked;
use crate::gitignore::Ignores;
use crate::policy::RelPath;
use crate::wire::{Kind, Skip};

/// A repository that one walk is in, or the part of one that the grant holds.
#[derive(Default)]
struct Repository {
    folder: RelPath,
    /// Its index is read when something in it is first ignored.
    tracked: OnceLock<Option<Arc<Tracked>>>,
}

type IndexTest = fn(&Tracked, &[u8]) -> bool;

/// What decides about the entries of one folder.
#[derive(Clone, Default)]
pub struct FolderRules {
    pub ignores: Ignores,
    /// The folder itself is ignored, and so is every entry, whatever the patterns say of it.
    pub is_ignored: bool,
    repository: Option<Arc<Repository>>,
}

impl FolderRules {
    /// The rules that the folders above `start` bring. A walk that starts in an ignored folder was
    /// asked to look there.
    pub fn above(files: &GrantRules, start: &RelPath) -> FolderRules {
        let mut rules = FolderRules {
            repository: files.context.is_in_repository.then(Arc::default),
            ..FolderRules::default()
        };
        for depth in 0..start.depth() {
            let folder = start.split_at(depth).0;
            let git = files.context.fs.look(&folder.child(b".git"), false);
            rules.enter(files, &folder, matches!(git, Ok(Some(_))), true);
        }
        rules
    }

    /// Adds what `folder` brings. It may be a repository's top, and may have a `.gitignore` file.
    pub fn enter(&mut self, files: &GrantRules, folder: &RelPath, is_top: bool, has_file: bool) {
        if self.is_ignored && !(is_top && self.index_has(files, folder, Tracked::has_submodule)) {
            return;
        }
        self.is_ignored = false;
        self.ignores = self.ignores.entering(files, folder, is_top, has_file);
        if is_top {
            self.repository = Some(Arc::new(Repository {
                folder: folder.clone(),
                tracked: OnceLock::new(),
            }));
        }
    }

    /// Why to leave out an ignored entry. `None` if it is tracked, or holds something tracked.
    pub fn why_left_out(&self, files: &GrantRules, path: &RelPath, kind: Kind) -> Option<Skip> {
        let has = match kind {
            Kind::Folder => Tracked::has_folder,
            _ => Tracked::has_file,
        };
        if self.index_has(files, path, has) {
            return None;
        }
        match self.repository.as_ref().and_then(|it| it.tracked.get()) {
            Some(None) => Some(Skip::MaybeTracked),
            _ => Some(Skip::Ignored),
        }
    }

    fn index_has(&self, files: &GrantRules, path: &RelPath, has: IndexTest) -> bool {
        let Some(Repository { folder, tracked }) = self.repository.as_deref() else {
            return false;
        };
        let tracked = tracked.get_or_init(|| tracked::load(files, folder));
        match (tracked, path.relative_to(folder)) {
            (Some(tracked), Some(inside)) => has(tracked, inside.bytes()),
            _ => false,
        }
    }
}
