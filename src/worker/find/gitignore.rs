//! Reads a grant's `.gitignore` files for a walk.

use std::os::fd::AsFd;

use crate::policy::gitignore::{Ignores, MAX_FILE_BYTES, RuleFiles};
use crate::policy::{AbsPath, FileKind, Ops, RelPath, decide_read};
use crate::sandbox::pinned::How;
use crate::wire::Scope;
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

    /// The rules that the folders above `start` bring.
    pub fn above(&self, start: &RelPath) -> Ignores {
        (0..start.depth()).fold(Ignores::default(), |outer, depth| {
            let folder = start.split_at(depth).0;
            let git = self.context.fs.look(&folder.child(b".git"), false);
            let is_repository = matches!(git, Ok(Some(_)));
            outer.entering(self, &folder, is_repository, true)
        })
    }
}

impl RuleFiles for GrantRules {
    fn top(&self) -> &AbsPath {
        &self.context.folder_path
    }

    fn read(&self, file: &RelPath) -> Option<Vec<u8>> {
        let context = self.context;
        let path = context.folder_path.join(file);
        let is_hidden = decide_read(&context.policy.rules, &path, FileKind::File).is_err()
            || self.excluded.iter().any(|top| top.covers_loosely(&path));
        if is_hidden || !context.fs.ops.contains(Ops::READ) {
            return None;
        }
        let opened = context.fs.open_file(file, How::Read).ok()?;
        read_at(opened.as_fd(), 0, MAX_FILE_BYTES).ok()
    }
}
