//! The administrator's ceiling, which flags and profiles can only narrow.

use std::path::PathBuf;

use super::{PolicyBuilder, Profile};
use crate::config::PolicyEntry;
use crate::config::dirs::real;
use crate::config::settings::WrittenCeiling;
use crate::links::trace;
use crate::policy::{AbsPath, Ops};

pub(super) fn lower_settings(ceiling: &Profile, builder: &mut PolicyBuilder) {
    if let Some(base) = &ceiling.base {
        lower_settings(base, builder);
    }
    ceiling.restrict(builder);
    builder.limits.lower_to(&ceiling.limits);
    builder.extra_access.forbids_command_net |= ceiling.needs_relay();
    builder.no_sync &= ceiling.no_sync != Some(false);
    builder.server.needs_sandbox |= ceiling.no_server_sandbox != Some(true);
    // A builder of its own, because the user's caps are about grants and not about
    // --server-read.
    let mut own = PolicyBuilder::default();
    ceiling.restrict(&mut own);
    builder.server.forbids_reading |= own.forbidden.contains(Ops::READ);
}

pub(super) fn written(ceiling: &Profile) -> WrittenCeiling {
    let [deny, protect] = [&ceiling.deny, &ceiling.protect]
        .map(|list| list.0.iter().map(|pattern| pattern.0.clone()).collect());
    let file = ceiling.file.as_deref().map(AbsPath::from_path);
    WrittenCeiling {
        file,
        deny,
        protect,
    }
}

/// The ceiling's own paths. One that does not exist is kept, so that a ceiling never ends up
/// empty.
pub(super) fn bounds(ceiling: &Profile) -> Vec<PolicyEntry> {
    let mut bounds = Vec::new();
    for (path, approved, askable) in paths(ceiling) {
        PolicyEntry::new(real(&path), !path.is_file(), approved, askable).merge_into(&mut bounds);
    }
    bounds
}

/// Those of its paths that do not exist, and so are no boundary among the entries.
pub(super) fn missing_bounds(ceiling: &Profile) -> Vec<PolicyEntry> {
    let mut missing = Vec::new();
    for (path, approved, askable) in paths(ceiling).filter(|(path, ..)| !path.exists()) {
        for path in trace(&path) {
            PolicyEntry::new(path, true, approved, askable).merge_into(&mut missing);
        }
    }
    missing
}

/// Each path, with what may be pre-approved there and what may be asked for.
fn paths(ceiling: &Profile) -> impl Iterator<Item = (PathBuf, Ops, Ops)> {
    let granted = ceiling.granted().map(|(path, ops)| (path, ops, ops));
    let roots = ceiling.root.0.iter().cloned();
    granted.chain(roots.map(|path| (path, Ops::NONE, Ops::ALL)))
}

/// What both `entries` and the ceiling allow. A ceiling that names no path leaves them alone.
pub(super) fn lower_entries(ceiling: &Profile, entries: Vec<PolicyEntry>) -> Vec<PolicyEntry> {
    let bounds = bounds(ceiling);
    if bounds.is_empty() {
        return entries;
    }

    let existing = bounds.iter().filter(|bound| bound.path.as_path().exists());
    let mut lowered = Vec::new();
    // Either side's most specific path decides, so every path that one of them names is a
    // boundary.
    for boundary in entries.iter().chain(existing) {
        let path = &boundary.path;
        let Some((_, wanted)) = PolicyEntry::nearest(&entries, path) else {
            continue;
        };
        let Some((_, bound)) = PolicyEntry::nearest(&bounds, path) else {
            tracing::warn!("{path} is wider than, or outside, what the system's policy allows");
            continue;
        };
        let approved = wanted.approved & bound.approved;
        let askable = (wanted.askable | (wanted.approved - approved)) & bound.askable;
        let askable = if approved.contains(askable) {
            Ops::NONE
        } else {
            askable.implied()
        };
        PolicyEntry::new(path.clone(), boundary.is_folder, approved, askable)
            .merge_into(&mut lowered);
    }
    lowered
}
