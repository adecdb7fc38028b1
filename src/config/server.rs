//! What the ceiling lets a proxied server have by itself. No pattern or grant stands in its way
//! later.

use std::os::unix::ffi::OsStrExt;

use super::{Policy, PolicyEntry};
use crate::policy::{AbsPath, FileKind, Ops};

/// How many entries of a `--server-read` folder are held against the ceiling's patterns.
const MAX_ENTRIES: usize = 200_000;

/// What the ceiling and the profile forbid a proxied server.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    pub needs_sandbox: bool,
    pub forbids_network: bool,
    pub forbids_reading: bool,
}

impl Bounds {
    pub fn check(self, is_unconfined: bool, uses_network: bool) -> Result<(), String> {
        if is_unconfined && self.needs_sandbox {
            return Err(
                "--no-server-sandbox would get round the system's policy or the profile; leave it \
                 out, or have no_server_sandbox = true set there"
                    .into(),
            );
        }
        if uses_network && self.forbids_network {
            return Err(
                "the system's policy or the profile sets server_net = false; run a local server, \
                 without --server-net or --no-server-sandbox"
                    .into(),
            );
        }
        Ok(())
    }
}

/// Refuses a `--server-read` or `--command-read` path, given without links, unless each ceiling lets all of it be read
/// unasked.
pub fn check_readable(policy: &Policy, flag: &str, path: &AbsPath) -> Result<(), String> {
    let is_folder = path.as_path().is_dir();
    let needed = if is_folder { Ops::STAT } else { Ops::READ };
    let allows = |bounds: &Vec<PolicyEntry>| {
        let mut inside = bounds
            .iter()
            .filter(|bound| path.covers_loosely(&bound.path));
        PolicyEntry::nearest(bounds, path).is_some_and(|(_, bound)| bound.approved.contains(needed))
            && inside.all(|bound| bound.approved.contains(Ops::READ))
    };
    let outcome = if policy.server.forbids_reading || !policy.bounds.iter().all(allows) {
        Err("the system's policy does not let all of it be read".into())
    } else if policy.rules.system_denies_any() {
        check_patterns(policy, path)
    } else {
        Ok(())
    };
    outcome.map_err(|why| {
        format!("{flag} {path}: {why}; name a narrower path, or ask the administrator")
    })
}

/// Follows no link, since Landlock judges a link's target by where that lies.
fn check_patterns(policy: &Policy, top: &AbsPath) -> Result<(), String> {
    let mut pending = vec![(top.clone(), top.as_path().is_dir())];
    for _ in 0..MAX_ENTRIES {
        let Some((path, is_folder)) = pending.pop() else {
            return Ok(());
        };
        let kind = if is_folder {
            FileKind::Folder
        } else {
            FileKind::File
        };
        if let Some(rule) = policy.rules.denies_read_by_system(&path, kind) {
            return Err(format!("{path} is off limits: {rule}"));
        }
        if !is_folder {
            continue;
        }
        let unreadable =
            |error| format!("{path} cannot be held against the system's patterns: {error}");
        for entry in path.as_path().read_dir().map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let is_folder = entry.file_type().map_err(unreadable)?.is_dir();
            pending.push((path.join(entry.file_name().as_bytes()), is_folder));
        }
    }
    Err(format!(
        "it has over {MAX_ENTRIES} entries to hold against the system's patterns"
    ))
}
