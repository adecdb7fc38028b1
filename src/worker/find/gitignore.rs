//! What git leaves out of a walk: whatever its rules match, unless it is tracked.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use super::git_reader::GitReader;
use super::tracked::Repository;
use crate::gitignore::{Ignores, MAX_FILE_BYTES, RuleFiles};
use crate::policy::{AbsPath, FileKind, Ops, RelPath, decide_read};
use crate::sandbox::pinned::How;
use crate::wire::{Kind, Meta, Scope, Skip};
use crate::worker::Context;
use crate::worker::fs::read_at;

/// The files that a walk may take rules from.
pub struct GrantRules {
    context: &'static Context,
    /// Narrower or revoked paths.
    excluded: Vec<AbsPath>,
}

impl GrantRules {
    pub fn new(context: &'static Context, scope: &Scope) -> GrantRules {
        let grant = &context.folder_path;
        let mut excluded: Vec<_> = scope.excluded.iter().map(|path| grant.join(path)).collect();
        // A listing's scope includes the paths that may be listed but not read.
        for entry in &context.policy.entries {
            if grant.strictly_covers(&entry.path) && !entry.ceiling().contains(Ops::READ) {
                excluded.push(entry.path.clone());
            }
        }
        GrantRules { context, excluded }
    }

    /// The rules that the folders above `start` bring. A walk that starts in an ignored folder was
    /// asked to look there.
    pub fn above(&self, start: &RelPath) -> FolderRules {
        let mut top = FolderRules::default();
        if self.context.is_in_repository {
            top.repository = Some(Arc::new(Repository::new(&RelPath::default())));
        }
        (0..start.depth()).fold(top, |outer, depth| {
            let folder = start.split_at(depth).0;
            let git = self.context.fs.look(&folder.child(b".git"), false);
            let is_repository = matches!(git, Ok(Some(_)));
            outer.entering(self, &folder, is_repository, true)
        })
    }

    /// `None` also for a file that is hidden, or larger than `max_bytes`.
    pub fn open(&self, file: &RelPath, max_bytes: usize) -> Option<(OwnedFd, Meta)> {
        let context = self.context;
        let path = context.folder_path.join(file);
        let is_hidden = decide_read(&context.policy.rules, &path, FileKind::File).is_err()
            || self.excluded.iter().any(|top| top.covers_loosely(&path));
        if is_hidden || !context.fs.ops.contains(Ops::READ) {
            return None;
        }
        let opened = context.fs.open_file(file, How::Read).ok()?;
        let meta = context.fs.describe(opened.as_fd()).ok()?;
        (meta.size <= max_bytes as u64).then_some((opened, meta))
    }

    /// `None` if `git` is a folder of the grant, where the policy alone says what may be read.
    pub fn reader_for(&self, git: &RelPath) -> Option<&GitReader> {
        let found = self.context.fs.look(git, false).ok()?;
        let is_outside = found.is_none_or(|meta| meta.kind == Kind::File);
        self.context.git_reader.as_ref().filter(|_| is_outside)
    }

    /// Whether `folder` is known to have no entry of this name.
    pub fn lacks(&self, folder: &RelPath, name: &[u8]) -> bool {
        let fs = &self.context.fs;
        matches!(fs.look(folder, false), Ok(Some(meta)) if meta.kind == Kind::Folder)
            && matches!(fs.look(&folder.child(name), false), Ok(None))
    }

    pub fn read_whole(&self, file: &RelPath, max_bytes: usize) -> Option<Vec<u8>> {
        let (opened, meta) = self.open(file, max_bytes)?;
        read_at(opened.as_fd(), 0, meta.size as usize).ok()
    }
}

impl RuleFiles for GrantRules {
    fn top(&self) -> &AbsPath {
        &self.context.folder_path
    }

    fn read(&self, file: &RelPath) -> Option<Vec<u8>> {
        self.read_whole(file, MAX_FILE_BYTES)
    }
}

/// What decides about the entries of one folder.
#[derive(Clone, Default)]
pub struct FolderRules {
    pub ignores: Ignores,
    /// The folder itself is ignored, and so is every entry, whatever the patterns say of it.
    pub is_ignored: bool,
    repository: Option<Arc<Repository>>,
}

impl FolderRules {
    pub fn entering(
        &self,
        files: &GrantRules,
        folder: &RelPath,
        is_repository: bool,
        has_file: bool,
    ) -> FolderRules {
        if self.is_ignored && !(is_repository && self.has_submodule(files, folder)) {
            return self.clone();
        }
        let repository = match is_repository {
            true => Some(Arc::new(Repository::new(folder))),
            false => self.repository.clone(),
        };
        FolderRules {
            ignores: self
                .ignores
                .entering(files, folder, is_repository, has_file),
            is_ignored: false,
            repository,
        }
    }

    /// What a subfolder inherits.
    pub fn for_subfolder(&self, is_matched: bool) -> FolderRules {
        FolderRules {
            is_ignored: self.is_ignored || is_matched,
            ..self.clone()
        }
    }

    pub fn tracks(&self, files: &GrantRules, path: &RelPath, kind: Kind) -> bool {
        let repository = self.repository.as_ref();
        repository.is_some_and(|repository| repository.tracks(files, path, kind))
    }

    /// For an ignored entry that [`FolderRules::tracks`] has said no to.
    pub fn why_ignored(&self) -> Skip {
        match &self.repository {
            Some(repository) if repository.is_unreadable() => Skip::MaybeTracked,
            _ => Skip::Ignored,
        }
    }

    fn has_submodule(&self, files: &GrantRules, path: &RelPath) -> bool {
        let repository = self.repository.as_ref();
        repository.is_some_and(|repository| repository.has_submodule(files, path))
    }
}
