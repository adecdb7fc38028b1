//! Warns of hidden files that are committed, for `run` and `doctor`.

use std::sync::mpsc;
use std::time::Duration;

use super::undo::project::working_folder;
use crate::config::Policy;
use crate::policy::{AbsPath, FileKind, Ops, Rules};
use crate::run::git::secrets::{is_fixture, tracked_secrets};
use crate::util::escape::{Escaped, clipped};
use crate::util::phrases::some_of;

const MAX_NAMES: usize = 8;
const MAX_NAME_BYTES: usize = 120;
/// The host's signals wait meanwhile. A longer search goes on beside it.
const MAX_WAIT: Duration = Duration::from_millis(250);

pub fn warning(top: &AbsPath, files: &[AbsPath]) -> Option<String> {
    let names = files.iter().take(MAX_NAMES).map(|file| {
        let inside = file.relative_to(top).unwrap_or_default();
        clipped(&Escaped(inside.bytes()).to_string(), MAX_NAME_BYTES)
    });
    let names = some_of(names, files.len());
    (!files.is_empty()).then(|| {
        format!(
            "git tracks hidden files in {top}, so commands can read them from its history: {names}; \
             replace any real secret, or close the history with --deny .git"
        )
    })
}

/// The top of the working directory's repository, and what the built-in patterns hide of it.
pub fn in_working_folder() -> Option<(AbsPath, Vec<AbsPath>)> {
    let mut above = working_folder().ok()?.ancestors();
    let top = above.find(|top| top.join(".git").as_path().exists())?;
    let rules = Rules::built_in_for(top.clone(), top.join(".git"));
    let files = tracked_secrets(&rules, &top);
    Some((top, files))
}

/// Call it once the session has been forked, so that the host does not wait for it.
pub fn warn_of_granted(policy: Policy) {
    let (done, wait) = mpsc::channel::<()>();
    let _ = std::thread::Builder::new().spawn(move || {
        for entry in policy
            .entries
            .iter()
            .filter(|it| it.approved.contains(Ops::READ))
        {
            let top = &entry.path;
            if policy
                .rules
                .denies_read(&top.join(".git"), FileKind::Folder)
                .is_some()
            {
                continue;
            }
            let mut files = tracked_secrets(&policy.rules, top);
            files.retain(|file| !is_fixture(top, file));
            if let Some(warning) = warning(top, &files) {
                tracing::warn!("{warning}");
            }
        }
        drop(done);
    });
    let _ = wait.recv_timeout(MAX_WAIT);
}
