//! Tells the next session in a folder of the changes that a kill has left half made there.

use std::path::Path;

use super::store::history::{History, RecordedChange};
use crate::config::Policy;
use crate::policy::AbsPath;
use crate::state::recovery;
use crate::state::scope::Scope;
use crate::util::escape::Escaped;

/// How many of a killed session's last changes are looked at.
const MAX_CHANGES: usize = 64;

/// Each is told once. Nothing is taken back unasked, since the user may have worked on since.
pub fn take_warnings(state: &Path, policy: &Policy) -> Vec<String> {
    let mut warnings = Vec::new();
    for session in recovery::killed_sessions(state) {
        if let Some(scope) = Scope::read(state, &session)
            && !scope.changeable.iter().any(|path| overlaps(policy, path))
        {
            continue;
        }
        let latest = History::of(state, &session).latest(MAX_CHANGES, |_| true);
        let mut unfinished = latest.unwrap_or_default();
        unfinished.retain(|change| change.is_unfinished && change.is_standing());
        let is_here =
            |change: &RecordedChange| change.steps.iter().any(|step| overlaps(policy, &step.path));
        if !unfinished.is_empty() && !unfinished.iter().any(is_here) {
            continue;
        }
        for change in unfinished {
            warnings.push(format!(
                "an earlier session was killed during a change, which may be half made ({}); \
                 `grantfs undo {}` takes it back",
                Escaped(change.summary()),
                change.id
            ));
        }
        recovery::forget_killed(state, &session);
    }
    warnings
}

fn overlaps(policy: &Policy, path: &AbsPath) -> bool {
    let mut granted = policy.entries.iter().map(|entry| &entry.path);
    granted.any(|granted| granted.covers(path) || path.covers(granted))
}
