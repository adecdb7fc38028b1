//! Finds the files in a grant that can be run where they are.
//!
//! The kernel opens a program itself, so the supervisor cannot hand it over. Each needs a Landlock
//! rule before the command starts.

use std::os::fd::OwnedFd;

use super::folder::Folder;
use super::readable::Source;
use crate::policy::RelPath;
use crate::wire::Kind;

/// Bounds the search, and the rules that each command must load.
const MAX_ENTRIES: usize = 500_000;
const MAX_PROGRAMS: usize = 20_000;

/// Whether the folder holds installed packages, which a mirror links to and does not copy.
pub fn holds_packages(folder: &Folder, name: &[u8]) -> bool {
    let has = |mark: &[u8]| folder.stat(mark).is_ok();
    name == b"node_modules" || has(b"pyvenv.cfg") || has(b"conda-meta")
}

/// The executable files at most `depth` beneath `top`, and at any depth in installed packages.
pub fn beneath(source: &Source, top: &RelPath, depth: usize) -> Vec<RelPath> {
    let mut programs = Vec::new();
    let mut pending = vec![(top.clone(), depth)];
    let mut seen = 0;
    while let Some((path, depth)) = pending.pop().filter(|_| seen < MAX_ENTRIES) {
        let Ok(folder) = source.open(&path, Kind::Folder).map(Folder::from) else {
            continue;
        };
        let depth = if holds_packages(&folder, path.name()) {
            usize::MAX
        } else {
            depth
        };
        for (name, kind) in folder
            .entries()
            .unwrap_or_default()
            .into_iter()
            .filter(|_| depth > 0)
        {
            seen += 1;
            match kind {
                Kind::Folder => pending.push((path.child(&name), depth - 1)),
                Kind::File if folder.stat(&name).is_ok_and(|it| it.meta.mode & 0o111 != 0) => {
                    programs.push(path.child(&name));
                }
                _ => {}
            }
        }
    }
    programs.truncate(MAX_PROGRAMS);
    programs
}

/// Those that the policy lets be read.
pub fn open<'a>(
    source: &'a Source,
    programs: impl Iterator<Item = &'a RelPath>,
) -> impl Iterator<Item = OwnedFd> {
    programs.filter_map(|path| source.open(path, Kind::File).ok())
}
