//! The git folders that linked worktrees and submodules bring with them.
//!
//! Anyone who has written a work tree may have written its `.git` file. So that file only says where
//! to look, and a folder outside the policy must name the work tree in turn.

use std::os::unix::fs::MetadataExt;

use super::{Policy, PolicyEntry, git};
use crate::policy::{AbsPath, FileKind, Operation, Ops, View, decide};

/// A git folder outside the grants. It serves trees and undo while its work tree is granted.
#[derive(Debug)]
pub struct Brought {
    /// The folder with the objects, and the most that it may allow.
    pub entry: PolicyEntry,
    /// The one with the work tree's `HEAD`. For a submodule it is the same.
    pub own: AbsPath,
    pub work_tree: AbsPath,
}

/// Like git, we trust no other user's repository.
fn is_own_file(path: &AbsPath) -> bool {
    let found = path.as_path().symlink_metadata();
    found.is_ok_and(|it| it.is_file() && it.uid() == rustix::process::geteuid().as_raw())
}

/// What `file` names, by its spelling alone: a link on the way could lead to any folder.
fn named_by(file: &AbsPath) -> Option<AbsPath> {
    let path = git::pointer(file.as_path(), "", git::load).filter(|_| is_own_file(file))?;
    Some(AbsPath::from_path(&path))
}

/// The work tree's own git folder and the common one, if they name it.
fn folders_of(work_tree: &AbsPath) -> Option<(AbsPath, AbsPath)> {
    let dot_git = work_tree.join(".git");
    if !dot_git.as_path().symlink_metadata().ok()?.is_file() {
        return None;
    }
    let own = git::pointer(dot_git.as_path(), "gitdir:", git::load)?;
    let own = AbsPath::from_path(&own.canonicalize().ok()?);
    let (common, points_back) = match named_by(&own.join("commondir")) {
        Some(common) => {
            let is_listed = own.parent() == common.join("worktrees");
            (
                common,
                is_listed && named_by(&own.join("gitdir"))? == dot_git,
            )
        }
        None => {
            let mut settings = git::settings_in(&git::read(own.join("config").as_path())?);
            settings.retain(|it| it.section == "core" && it.subsection.is_none());
            let named = settings.into_iter().rfind(|it| it.key == "worktree")?;
            (own.clone(), own.join(named.value) == *work_tree)
        }
    };
    let has_file = |name: &str| is_own_file(&common.join(name));
    let has_folder = |name: &str| common.join(name).as_path().is_dir();
    let is_repository =
        has_file("HEAD") && has_file("config") && has_folder("objects") && has_folder("refs");
    (points_back && is_repository).then_some((own, common))
}

/// What the ceilings and the user's patterns leave of `ops` on `common`.
fn bounded(policy: &Policy, mut ops: Ops, work_tree: &AbsPath, common: &AbsPath) -> Ops {
    for bounds in &policy.bounds {
        let nearest = PolicyEntry::nearest(bounds, common);
        ops &= nearest.map_or(Ops::NONE, |(_, bound)| bound.approved);
        for inner in bounds.iter().filter(|it| common.covers_loosely(&it.path)) {
            ops &= inner.approved;
        }
    }
    let allows = |ops| {
        let (view, operation) = (View::of(&policy.rules), Operation::UseInGit(ops));
        let names = [&work_tree.join(".git"), common];
        names
            .iter()
            .all(|path| decide(view, path, FileKind::Folder, operation).is_ok())
    };
    if !allows(Ops::READ) {
        return Ops::NONE;
    }
    // Undo and the patterns know a git folder by the name `.git`, which a bare repository lacks.
    if common.above_git().is_none() || !allows(Ops::WRITE) {
        ops &= Ops::VIEW;
    }
    ops
}

fn brought_by(policy: &Policy, entry: &PolicyEntry) -> Option<Brought> {
    let (own, common) = folders_of(&entry.path)?;
    // Where the user has named the folder, or a part of it, that decides.
    let overlaps = |other: &PolicyEntry| {
        common.covers_loosely(&other.path)
            || other.path.covers_loosely(&common) && !other.approved.is_empty()
    };
    let mut named = policy.entries.iter().chain(&policy.missing);
    if entry.path.covers_loosely(&common) || named.any(overlaps) {
        return None;
    }
    let ops = bounded(policy, entry.ceiling(), &entry.path, &common);
    ops.contains(Ops::READ).then(|| Brought {
        entry: PolicyEntry::new(common, true, ops, Ops::NONE),
        own,
        work_tree: entry.path.clone(),
    })
}

pub(super) fn find(policy: &Policy) -> Vec<Brought> {
    // A gateway's users share one account, so a file's owner says nothing of whose it is.
    if !policy.extra_access.offers_commands || policy.settings.is_guest {
        return Vec::new();
    }
    let folders = policy.entries.iter().filter(|entry| entry.is_folder);
    folders
        .filter_map(|entry| brought_by(policy, entry))
        .collect()
}
