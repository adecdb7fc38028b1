//! Finds the git folder that a path lies in.

use crate::config::{Policy, git};
use crate::policy::path::{components, loose};
use crate::policy::repository::{self, Effect};
use crate::policy::{AbsPath, FileKind, KindAt, RelPath};
use crate::run::handle::look;

/// A path at or in a git folder.
#[derive(Clone, Debug)]
pub struct Place {
    /// The folder with the `HEAD`: a `.git`, a worktree's or a submodule's.
    pub folder: AbsPath,
    /// The one with the objects and the config. It differs only for a linked worktree.
    pub common: AbsPath,
    /// From `folder` to the path. It is empty for the folder itself, and for a `.git` file.
    pub name: RelPath,
}

/// Whether some filesystem would take `name` for `.git`.
pub fn is_dot_git(name: &[u8]) -> bool {
    *loose(name) == *b".git"
}

/// Follows no link at the end.
pub fn kind_at(path: &AbsPath) -> Option<FileKind> {
    look(path).ok().map(|meta| meta.kind.into())
}

/// The outermost `.git` on the way to `path`, in any spelling.
fn dot_git_above(path: &AbsPath) -> Option<AbsPath> {
    let depth = components(path.bytes()).position(is_dot_git)?;
    let mut top = AbsPath::root();
    for name in components(path.bytes()).take(depth + 1) {
        top.push(name);
    }
    Some(top)
}

/// A `.git` opens nothing in a hidden or protected folder, or in a bare repository.
fn is_closed(policy: &Policy, folder: &AbsPath) -> bool {
    let rules = &policy.rules;
    rules.guards(folder, FileKind::Folder).is_some()
        || repository::against_change(rules, folder, Effect::Removes, kind_at).is_some()
}

impl Place {
    /// `path` has no link in it. It costs no system call unless the path has a `.git`.
    pub fn of(policy: &Policy, path: &AbsPath) -> Option<Place> {
        if let Some(brought) = policy.brought_at(path) {
            return Place::beneath(brought.path.clone(), path);
        }
        let top = dot_git_above(path)?;
        if is_closed(policy, &top.parent()) {
            return None;
        }
        Place::beneath(top, path)
    }

    /// The same, whatever the policy.
    pub fn find(path: &AbsPath, kind_at: KindAt) -> Option<Place> {
        Place::descend(dot_git_above(path)?, path, kind_at)
    }

    /// `top` is a repository's main git folder.
    pub fn beneath(top: AbsPath, path: &AbsPath) -> Option<Place> {
        Place::descend(top, path, &kind_at)
    }

    fn descend(top: AbsPath, path: &AbsPath, kind_at: KindAt) -> Option<Place> {
        let mut place = Place {
            name: path.relative_to(&top)?,
            common: top.clone(),
            folder: top,
        };
        while let Some(inner) = place.worktree().or_else(|| place.submodule(kind_at)) {
            place = inner;
        }
        Some(place)
    }

    pub fn is_linked(&self) -> bool {
        self.folder != self.common
    }

    /// The same path, from the folder `worktrees/NAME` that it lies in.
    fn worktree(&self) -> Option<Place> {
        let mut names = components(self.name.bytes());
        if self.is_linked() || names.next()? != b"worktrees" || is_dot_git(names.next()?) {
            return None;
        }
        let (way, name) = self.name.split_at(2);
        Some(Place {
            folder: self.folder.join(way),
            common: self.common.clone(),
            name,
        })
    }

    /// The same for `modules/NAME`. That name may have slashes, so it ends at the first folder with
    /// a `HEAD`. No tree can make one on the way there.
    fn submodule(&self, kind_at: KindAt) -> Option<Place> {
        let mut names = components(self.name.bytes());
        let mut folder = self
            .folder
            .join(names.next().filter(|it| *it == b"modules")?);
        for (index, name) in names.enumerate() {
            folder.push(name);
            if !matches!(kind_at(&folder.join("HEAD")), None | Some(FileKind::Folder)) {
                return Some(Place {
                    name: self.name.split_at(index + 2).1,
                    common: folder.clone(),
                    folder,
                });
            }
        }
        None
    }

    /// It may look at the disk.
    pub fn work_tree(&self) -> Option<AbsPath> {
        if self.is_linked() {
            let dot_git = git::pointer(self.folder.join("gitdir").as_path(), "", git::load)?;
            return Some(AbsPath::from_path(&dot_git).parent());
        }
        let (_, config) = git::with_includes(self.folder.join("config").as_path(), None).next()?;
        match config.and_then(|config| git::values_in(&config, "core", "worktree").pop()) {
            Some(named) => Some(self.folder.join(named)),
            None => is_dot_git(self.folder.name()).then(|| self.folder.parent()),
        }
    }
}
