//! Leaves out of a walk what the peer may not know of.

use std::sync::Arc;

use crate::policy::{
    AbsPath, Coverage, Operation, Ops, RelPath, Restriction, RestrictionSet, Source, View, decide,
};
use crate::wire::{Kind, Scope};
use crate::worker::Context;

/// A walk's filter. It asks `decide` about each name: temp files, denied paths, and narrower or
/// revoked ones fail.
pub struct EntryFilter {
    context: &'static Context,
    start: AbsPath,
    grant: Coverage,
    /// Narrower or revoked paths.
    pub excluded: Arc<RestrictionSet>,
}

impl EntryFilter {
    pub fn new(context: &'static Context, scope: &Scope) -> EntryFilter {
        let folder = &context.folder_path;
        let mut excluded = RestrictionSet::default();
        for path in &scope.excluded {
            excluded.insert(Restriction {
                path: folder.join(path),
                ops: Ops::NONE,
                source: Source::Revoked("excluded"),
            });
        }
        EntryFilter {
            context,
            start: folder.join(&scope.path),
            grant: Coverage {
                path: folder.clone(),
                is_folder: true,
                ops: Ops::LIST,
                by_user: false,
            },
            excluded: Arc::new(excluded),
        }
    }

    /// Whether the rules alone decide in `folder`, so that every walk sees the same there.
    pub fn is_fixed_in(&self, folder: &RelPath) -> bool {
        let path = self.start.join(folder);
        self.excluded.within(&path).is_none() && self.excluded.covering(&path).is_empty()
    }

    /// The test for the entries of `folder`, which is relative to the scope's path.
    pub fn shows_in(&self, folder: &RelPath) -> impl FnMut(&[u8], Kind) -> bool {
        let view = View {
            rules: &self.context.policy.rules,
            grant: Some(&self.grant),
            restrictions: &[],
            many: &self.excluded,
        };
        let mut path = self.start.join(folder);
        move |name, kind| {
            path.push(name);
            let decision = decide(view, &path, kind.into(), Operation::Visit(Ops::LIST));
            path.pop();
            decision.is_ok()
        }
    }
}
