use crate::policy::RelPath;
use crate::policy::path::loose;
use crate::wire::{self, Kind, Scope};
use crate::worker::Context;

/// Leaves out what the peer may not know of: temp files, denied paths, and narrower or revoked ones.
pub struct EntryFilter {
    context: &'static Context,
    start: RelPath,
    excluded: Vec<Vec<u8>>,
}

impl EntryFilter {
    pub fn new(context: &'static Context, scope: &Scope) -> EntryFilter {
        let absolute = |path: &RelPath| loose(context.folder_path.join(path).bytes()).into_owned();
        EntryFilter {
            context,
            start: scope.path.clone(),
            excluded: scope.excluded.iter().map(absolute).collect(),
        }
    }

    /// The test for the entries of `folder`, which is relative to the scope's path.
    pub fn shows_in(&self, folder: &RelPath) -> impl FnMut(&[u8], Kind) -> bool {
        let mut path = self
            .context
            .folder_path
            .join(&self.start)
            .join(folder)
            .bytes()
            .to_vec();
        path.push(b'/');
        let base = path.len();
        move |name, kind| {
            path.truncate(base);
            path.extend_from_slice(name);
            let is_excluded = || {
                !self.excluded.is_empty()
                    && self.excluded.iter().any(|each| **each == *loose(&path))
            };
            !(wire::is_temp_name(name)
                || self.context.policy.rules.hides_entry(&path, kind.shape())
                || is_excluded())
        }
    }
}
