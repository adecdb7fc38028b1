//! Tells a peer why no grant serves a path, and what would help.

use crate::coordinator::error::{Code, Error};
use crate::policy::AbsPath;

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
