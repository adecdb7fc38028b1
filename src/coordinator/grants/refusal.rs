//! Tells a peer why no grant serves a path, and what would help.

use super::table::Grants;
use crate::coordinator::error::{Code, Error};
use crate::policy::{AbsPath, Ops};

const MAX_NAMED_GRANTS: usize = 8;

pub fn replaced(folder: &AbsPath) -> Error {
    Code::Denied.because(format!(
        "{folder} was moved or replaced on disk after it was granted, and the grant does not pass \
         to what has its name now; the user can restart grantfs to grant that"
    ))
}

pub fn lost(path: &AbsPath) -> Error {
    Code::Denied.because(format!(
        "{path} was revoked and has been moved, and /proc does not say where to, so nothing is \
         allowed; the user can move it back"
    ))
}

pub fn outside_roots(path: &AbsPath) -> Error {
    Code::Denied.because(format!(
        "{path} is outside the client's roots (--confine-roots); use a full path in one of \
         the allowed directories, or ask the user to add the folder in the host"
    ))
}

/// Any one of `wanted` would have done.
pub fn not_granted(grants: &Grants, path: &AbsPath, wanted: Ops) -> Error {
    if let Err(outside) = grants.check_in_roots(path) {
        return outside;
    }
    let live = grants.all();
    let allowed = live.iter().fold(Ops::NONE, |all, grant| {
        all.union(grants.allowed(grant, path))
    });
    let is_askable = grants.policy.askable_at(path).intersects(wanted);
    let ask = grants.peer.how_to_ask();
    let message = if !allowed.is_empty() {
        let way = if is_askable {
            ask
        } else if grants.policy.forbidden.contains(wanted) {
            "--read-only, the profile or the system's policy rules it out, \
             and only the user can change that"
        } else {
            "the user can allow it with --write or --allow"
        };
        let wanted = wanted.names().join(" or ");
        format!("{wanted} is not granted on {path}, only {allowed}; {way}")
    } else if let Some((revoked, reason)) = grants.revocation_of(path) {
        let way = "only the user can restore it, with `grantfs grant`";
        format!("access to {revoked} has ended ({reason}); {way}")
    } else if is_askable {
        format!("{path} is not granted yet; {ask}")
    } else if live.is_empty() {
        format!("{path} is not granted, nor is anything else; ask for consent first")
    } else {
        let named = live.iter().take(MAX_NAMED_GRANTS);
        let granted: Vec<_> = named.map(|grant| grant.path().to_string()).collect();
        let way = "use a path in one of those (a relative path has no leading /), or ask the user";
        format!(
            "{path} is outside the granted paths ({}); {way}",
            granted.join(", ")
        )
    };
    Code::Denied.because(message)
}
