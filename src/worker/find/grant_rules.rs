//! Reads git's own files for a walk, as far as that walk may.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use crate::gitignore::{MAX_FILE_BYTES, RuleFiles};
use crate::policy::{AbsPath, FileKind, Ops, RelPath, RestrictionSet, decide_read};
use crate::sandbox::pinned::How;
use crate::wire::Meta;
use crate::worker::Context;
use crate::worker::fs::read_at;

/// The files that a walk may take rules from.
pub struct GrantRules {
    pub context: &'static Context,
    /// Narrower or revoked paths.
    pub excluded: Arc<RestrictionSet>,
}

impl GrantRules {
    fn is_hidden(&self, path: &AbsPath) -> bool {
        let policy = self.context.policy;
        // A listing's scope includes the paths that may be listed but not read.
        let is_list_only = policy.entries.iter().any(|entry| {
            self.top().strictly_covers(&entry.path)
                && !entry.ceiling().contains(Ops::READ)
                && entry.path.covers_loosely(path)
        });
        is_list_only
            || decide_read(&policy.rules, path, FileKind::File).is_err()
            || !self.excluded.covering(path).is_empty()
    }

    /// `None` also for a file that is hidden, or larger than `max_bytes`.
    pub fn open(&self, file: &RelPath, max_bytes: usize) -> Option<(OwnedFd, Meta)> {
        let fs = &self.context.fs;
        if self.is_hidden(&self.top().join(file)) || !fs.ops.contains(Ops::READ) {
            return None;
        }
        let opened = fs.open_file(file, How::Read).ok()?;
        let meta = fs.describe(opened.as_fd()).ok()?;
        (meta.size <= max_bytes as u64).then_some((opened, meta))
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
