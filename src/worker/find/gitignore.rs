//! What git would ignore, from the `.gitignore` files inside the grant and each repository's
//! `info/exclude`.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::git_pattern;
use crate::policy::path::beneath;
use crate::policy::{FileKind, Ops, RelPath, decide_read};
use crate::sandbox::pinned::How;
use crate::worker::Context;
use crate::worker::fs::read_at;

const MAX_BYTES: usize = 256 * 1024;

/// The rules in force in one folder, innermost first.
#[derive(Clone, Default)]
pub struct Ignores(Option<Arc<Layer>>);

/// The rules of one file.
struct Layer {
    /// Relative to the grant.
    folder: RelPath,
    rules: Gitignore,
    outer: Ignores,
}

/// The library looks in `/proc` when it builds its first set of rules, so the spawner does that for
/// all workers. An empty set takes a short cut that does not count.
pub fn warm_up() {
    let _ = GitignoreBuilder::new(".")
        .add_line(None, "a")
        .and_then(|builder| builder.build());
}

impl Ignores {
    /// The rules that the folders above `start` bring.
    pub fn above(context: &Context, start: &RelPath) -> Ignores {
        (0..start.depth()).fold(Ignores::default(), |outer, depth| {
            let folder = start.split_at(depth).0;
            let is_repository =
                matches!(context.fs.look(&folder.child(b".git"), false), Ok(Some(_)));
            outer.entering(context, &folder, is_repository, true)
        })
    }

    /// A repository inside another starts afresh.
    pub fn entering(
        &self,
        context: &Context,
        folder: &RelPath,
        is_repository: bool,
        has_file: bool,
    ) -> Ignores {
        let outer = if is_repository {
            let exclude = folder.child(b".git").child(b"info").child(b"exclude");
            Ignores::default().with_file(context, folder, &exclude)
        } else {
            self.clone()
        };
        if has_file {
            outer.with_file(context, folder, &folder.child(b".gitignore"))
        } else {
            outer
        }
    }

    fn with_file(self, context: &Context, folder: &RelPath, file: &RelPath) -> Ignores {
        let path = context.folder_path.join(file);
        let is_hidden = decide_read(&context.policy.rules, &path, FileKind::File).is_err();
        if is_hidden || !context.fs.ops.contains(Ops::READ) {
            return self;
        }
        let opened = context.fs.open_file(file, How::Read);
        let Ok(bytes) = opened.and_then(|opened| read_at(opened.as_fd(), 0, MAX_BYTES)) else {
            return self;
        };
        let mut builder = GitignoreBuilder::new(".");
        builder.allow_unclosed_class(false);
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').lines();
        for line in lines.filter_map(git_pattern::translate) {
            // To git, a pattern that makes no sense matches nothing.
            let _ = builder.add_line(None, &line);
        }
        match builder.build() {
            Ok(rules) if !rules.is_empty() => Ignores(Some(Arc::new(Layer {
                folder: folder.clone(),
                rules,
                outer: self,
            }))),
            _ => self,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// `path` is relative to the grant.
    pub fn ignores(&self, path: &[u8], is_folder: bool) -> bool {
        let layers = std::iter::successors(self.0.as_deref(), |layer| layer.outer.0.as_deref());
        let mut verdicts = layers.filter_map(|layer| {
            let inside = beneath(layer.folder.bytes(), path)?;
            Some(layer.rules.matched(OsStr::from_bytes(inside), is_folder))
        });
        verdicts
            .find(|verdict| !verdict.is_none())
            .is_some_and(|verdict| verdict.is_ignore())
    }
}
