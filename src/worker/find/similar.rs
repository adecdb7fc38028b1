//! Finds the name that a model meant when it typed another Unicode form, or a plain space for a
//! special one.

use std::os::fd::AsFd;

use unicode_normalization::UnicodeNormalization;

use super::EntryFilter;
use crate::policy::RelPath;
use crate::policy::path::components;
use crate::sandbox::pinned::How;
use crate::wire::{Kind, Scope, WorkerError};
use crate::worker::Context;
use crate::worker::listing::Listing;

fn as_seen(name: &[u8]) -> String {
    String::from_utf8_lossy(name)
        .nfc()
        .map(|c| if c.is_whitespace() { ' ' } else { c })
        .collect()
}

/// The scope's path with each missing name replaced by its only look-alike. `None` if one has none,
/// or several.
pub fn find(context: &'static Context, scope: &Scope) -> Result<Option<RelPath>, WorkerError> {
    let whole_grant = Scope {
        path: RelPath::default(),
        ..scope.clone()
    };
    let entry_filter = EntryFilter::new(context, &whole_grant);
    let mut found = RelPath::default();
    let mut kind = Kind::Folder;
    for name in components(scope.path.bytes()) {
        // Past a link, the coordinator routes again and asks anew.
        let exact = if kind == Kind::Link {
            Some(kind)
        } else {
            let meta = context.fs.look(&found.child(name), false)?;
            meta.map(|meta| meta.kind)
        };
        if let Some(exact) = exact {
            found = found.child(name);
            kind = exact;
            continue;
        }
        let folder = context.fs.open(&found, How::Folder)?;
        let wanted = as_seen(name);
        let mut shows = entry_filter.shows_in(&found);
        let alike = Listing::read(context, (folder.as_fd(), &found), |name, kind| {
            as_seen(name) == wanted && shows(name, kind)
        })?;
        let Some((name, its_kind)) = alike.iter().next().filter(|_| alike.len() == 1) else {
            return Ok(None);
        };
        drop(shows);
        found = found.child(name);
        kind = its_kind;
    }
    Ok(Some(found))
}
