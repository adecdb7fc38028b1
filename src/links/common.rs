//! What the other names of hidden files and of blanked files have in common.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use crate::policy::path::{components, fold};
use crate::policy::{AbsPath, FileKind, Rules, package_depth};

/// A device and an inode.
pub type FileId = (u64, u64);

/// Tools that merge equal files link all empty ones, which hold no secret.
pub fn is_shared(meta: &Metadata) -> bool {
    meta.is_file() && meta.nlink() > 1 && meta.len() > 0
}

/// Package managers link equal files, and what a package ships is public.
pub fn is_in_package(rules: &Rules, path: &AbsPath) -> bool {
    let folder = path.parent();
    package_depth(&fold(folder.bytes()), rules.named_depth(folder.bytes())).is_some()
}

/// `link`, and what `patterns` name beneath it, as `.claude/hooks` beneath `.claude`.
pub fn names_through(
    link: &AbsPath,
    patterns: impl Iterator<Item = &'static &'static str>,
) -> Vec<AbsPath> {
    let folder = fold(link.name());
    let mut names = vec![link.clone()];
    for pattern in patterns {
        let mut parts = components(pattern.trim_end_matches('*').as_bytes());
        if parts.any(|part| *part == *folder) {
            let name = parts.fold(link.clone(), |path, part| path.join(part));
            names.extend((name != *link).then_some(name));
        }
    }
    names
}

pub fn kind_of(meta: Option<&Metadata>) -> FileKind {
    match meta {
        Some(meta) if meta.is_dir() => FileKind::Folder,
        Some(_) => FileKind::File,
        None => FileKind::Unknown,
    }
}
