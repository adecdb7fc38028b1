//! Finds the name that a model meant when it typed another Unicode form, or a plain space for a special one.

use std::os::fd::AsFd;

use unicode_normalization::UnicodeNormalization;

use super::{EntryFilter, Listing};
use crate::policy::RelPath;
use crate::policy::path::components;
use crate::sandbox::pinned::How;
use crate::wire::{Kind, Scope, WorkerError};
use crate::worker::Context;

fn as_seen(name: &[u8]) -> String {
    String::from_utf8_lossy(name)
        .nfc()
        .map(|c| if c.is_whitespace() { ' ' } else { c })
        .collect()
}

/// The scope's path with each missing name replaced by its only look-alike. `None` if one has none, or several.
pub fn find(context: &'static Context, scope: &Scope) -> Result<Option<RelPath>, WorkerError> {
    let entry_filter = EntryFilter::new(
        context,
        &Scope {
            path: RelPath::default(),
            excluded: scope.excluded.clone(),
        },
    );
    let (mut found, mut kind) = (RelPath::default(), Kind::Folder);
    for name in components(scope.path.bytes()) {
        // Past a link, the coordinator routes again and asks anew.
        let exact = if kind == Kind::Link {
            Some(kind)
        } else {
            context
                .fs
                .look(&found.child(name), false)?
                .map(|meta| meta.kind)
        };
        if let Some(exact) = exact {
            (found, kind) = (found.child(name), exact);
            continue;
        }
        let (folder, wanted, mut shows) = (
            context.fs.open(&found, How::Folder)?,
            as_seen(name),
            entry_filter.shows_in(&found),
        );
        let alike = Listing::read(context, folder.as_fd(), |name, kind| {
            as_seen(name) == wanted && shows(name, kind)
        })?;
        let Some((name, its_kind)) = alike.iter().next().filter(|_| alike.len() == 1) else {
            return Ok(None);
        };
        drop(shows);
        (found, kind) = (found.child(name), its_kind);
    }
    Ok(Some(found))
}
