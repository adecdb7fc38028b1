//! What git would ignore, from the `.gitignore` files inside the grant and each repository's
//! `info/exclude`.

mod ignore_file;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use crate::policy::path::{MAX_PATH, beneath};
use crate::policy::{AbsPath, RelPath};
pub use ignore_file::IgnoreFile;

/// A file of this size is not used at all, as git treats one over its own limit. Its start alone
/// could hide what a later line brings back.
pub const MAX_FILE_BYTES: usize = 8 << 20;

/// Folders of these names, or with one of these entries, hold a cache or installed packages. They
/// are summed up like ignored ones, even where git is not used.
pub const GENERATED_NAMES: [&[u8]; 2] = [b"node_modules", b"__pycache__"];
pub const GENERATED_MARKS: [&str; 3] = ["CACHEDIR.TAG", "pyvenv.cfg", "conda-meta"];

/// The files of a grant that rules may be taken from.
pub trait RuleFiles {
    /// What the paths are relative to.
    fn top(&self) -> &AbsPath;

    fn read(&self, file: &RelPath) -> Option<Vec<u8>>;

    /// The path that `file` holds after `label`, if it is inside the grant.
    fn follow(&self, file: &RelPath, label: &[u8]) -> Option<RelPath> {
        let text = self.read(file)?;
        let target = text.strip_prefix(label)?.trim_ascii_end();
        // The kernel opens no longer path, and judging one could stall the walk.
        if target.contains(&0) || target.len() > MAX_PATH {
            return None;
        }
        let grant = self.top();
        grant.join(file.parent()).join(target).relative_to(grant)
    }

    /// In a submodule or a worktree, `.git` is a file that names the git folder.
    fn git_folder_of(&self, repository: &RelPath) -> RelPath {
        let git = repository.child(b".git");
        self.follow(&git, b"gitdir: ").unwrap_or(git)
    }

    /// A worktree's git folder names the main checkout's, whose excludes it shares.
    fn excludes_of(&self, repository: &RelPath) -> RelPath {
        let own = self.git_folder_of(repository);
        let git = self.follow(&own.child(b"commondir"), b"").unwrap_or(own);
        git.child(b"info").child(b"exclude")
    }
}

/// The rules in force in one folder, innermost first.
#[derive(Clone, Default)]
pub struct Ignores(Option<Arc<Layer>>);

/// The rules of one file.
struct Layer {
    /// Relative to the grant.
    folder: RelPath,
    fingerprint: u64,
    /// A walk that finds every verdict in the index never needs them.
    rules: LazyLock<IgnoreFile, Box<dyn FnOnce() -> IgnoreFile + Send>>,
    outer: Ignores,
}

impl Ignores {
    /// A repository inside another starts afresh.
    pub fn entering(
        &self,
        files: &dyn RuleFiles,
        folder: &RelPath,
        is_repository: bool,
        has_file: bool,
    ) -> Ignores {
        let outer = if is_repository {
            Ignores::default().with_file(files, folder, &files.excludes_of(folder))
        } else {
            self.clone()
        };
        if has_file {
            outer.with_file(files, folder, &folder.child(b".gitignore"))
        } else {
            outer
        }
    }

    fn with_file(self, files: &dyn RuleFiles, folder: &RelPath, file: &RelPath) -> Ignores {
        let Some(bytes) = files
            .read(file)
            .filter(|bytes| bytes.len() < MAX_FILE_BYTES)
        else {
            return self;
        };
        let mut hasher = DefaultHasher::new();
        (self.fingerprint(), folder, &bytes).hash(&mut hasher);
        Ignores(Some(Arc::new(Layer {
            folder: folder.clone(),
            fingerprint: hasher.finish(),
            rules: LazyLock::new(Box::new(move || IgnoreFile::parse(&bytes))),
            outer: self,
        })))
    }

    /// The same for the same rules.
    pub fn fingerprint(&self) -> u64 {
        self.0.as_ref().map_or(0, |layer| layer.fingerprint)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// `path` is relative to the grant.
    pub fn ignores(&self, path: &[u8], is_folder: bool) -> bool {
        let layers = std::iter::successors(self.0.as_deref(), |layer| layer.outer.0.as_deref());
        let mut verdicts = layers.filter_map(|layer| {
            let inside = beneath(layer.folder.bytes(), path)?;
            layer.rules.ignores(inside, is_folder)
        });
        verdicts.next().unwrap_or(false)
    }
}
