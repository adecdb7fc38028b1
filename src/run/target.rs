//! What a call's path led to, and why a call is not done.

use std::os::fd::OwnedFd;

use rustix::io::Errno;

use super::advice::Refusal;
use crate::policy::AbsPath;
use crate::wire::Meta;

/// A real path, held by `O_PATH` descriptors so that it cannot be swapped.
pub struct Target {
    /// Without links.
    pub path: AbsPath,
    /// The folder that holds the name. It is there for every call that changes a name.
    pub parent: Option<OwnedFd>,
    /// `None` if the name is free.
    pub found: Option<(OwnedFd, Meta)>,
}

impl Target {
    pub fn meta(&self) -> Option<&Meta> {
        self.found.as_ref().map(|(_, meta)| meta)
    }
}

pub enum Stop {
    /// It would have failed unconfined too.
    Failed(Errno),
    /// It is logged and explained.
    Refused(Errno, Refusal),
    /// The call is parked, and tried afresh later.
    Wait,
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Stop {
        Stop::Failed(errno)
    }
}
