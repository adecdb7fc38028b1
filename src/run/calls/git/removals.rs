//! Lets a repository that the session made be removed in any order.

use crate::run::access::Use;
use crate::run::calls::context::Context;
use crate::run::changes::Act;
use crate::run::git::land::put;
use crate::run::git::names::{Judged, Role};
use crate::run::git::{GitPath, bound_to_config};
use crate::run::handle::{open_entry, open_real};
use crate::run::target::{Stop, Target};
use crate::wire::Kind;

/// Without its config, git would read a SHA-256 index as one of SHA-1, and find paths that were not
/// judged. So each is emptied first. It is not removed, since `rm` would miss it.
pub fn prepare_removal(context: &mut Context, target: &Target) -> Result<(), Stop> {
    if target.path.name() != b"config" {
        return Ok(());
    }
    let config = GitPath::of(context.asker(), target, Kind::File);
    let Some(config) = config.filter(|it| it.is_new && it.role == Role::Judged(Judged::Config))
    else {
        return Ok(());
    };
    config.ask(context.asker(), Use::Remove)?;
    for path in bound_to_config(&config.place, b"") {
        let parent = open_real(&path.parent())?;
        let (handle, meta) = open_entry(&parent, path.name())?;
        let index = Target {
            path,
            parent: Some(parent),
            found: Some((handle, meta)),
        };
        let allowed = context.calls.access.check_in_git(&index, Use::Write)?;
        context.change(allowed, &index, Act::Write, || put(&index, b"", &meta))?;
    }
    Ok(())
}
