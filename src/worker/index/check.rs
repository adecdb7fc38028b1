//! Compares summaries with their files, since some changes give no event.

use std::os::fd::{AsFd, OwnedFd};

use super::contents::Seen;
use super::folders::KnownFolder;
use crate::gate::Op;
use crate::sandbox::lease;
use crate::worker::fs::Fs;

/// What a look at a folder's summarised files has shown.
#[derive(Default)]
pub struct Findings {
    /// By their positions.
    pub changed: Vec<usize>,
    pub has_left_some: bool,
}

/// Looks only at the files whose names pass `is_wanted`.
pub fn compare(
    fs: &Fs,
    folder: &KnownFolder,
    mut is_wanted: impl FnMut(&[u8]) -> bool,
) -> Findings {
    let mut has_left_some = false;
    let summaries = folder.contents.summaries().iter().enumerate();
    let files = summaries.filter_map(|(position, summary)| {
        let seen = summary.seen()?;
        let name = folder.contents.listing().name(position);
        if !is_wanted(name) {
            has_left_some = true;
            return None;
        }
        Some(((position, seen), folder.path.child(name)))
    });
    // There, a mapping that reads a page before it writes it changes no time at all.
    let needs_lease = folder.is_on_tmpfs;
    let is_same = |file: OwnedFd, seen| {
        let meta = fs.pinned.stat(file.as_fd());
        meta.is_ok_and(|meta| Seen::of(&meta) == Some(seen))
            && (!needs_lease || lease::probe(file.as_fd()).is_ok())
    };
    let op = if needs_lease { Op::Read } else { Op::Look };
    let mut changed = Vec::new();
    for ((position, seen), opened) in fs.open_each(op, files) {
        if !opened.is_ok_and(|file| is_same(file, seen)) {
            changed.push(position);
        }
    }
    Findings {
        changed,
        has_left_some,
    }
}
