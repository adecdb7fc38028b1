//! What a call's path led to, and why a call is not done.

use std::os::fd::OwnedFd;

use rustix::fs::RenameFlags;
use rustix::io::Errno;

use super::advice::Refusal;
use super::handle::with_meta;
use crate::policy::AbsPath;
use crate::wire::{Kind, Meta};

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
    /// For a file whose folder is not needed.
    pub fn of(handle: OwnedFd, path: AbsPath) -> Result<Target, Errno> {
        Ok(Target {
            path,
            parent: None,
            found: Some(with_meta(handle)?),
        })
    }

    pub fn kind(&self) -> Option<Kind> {
        self.meta().map(|meta| meta.kind)
    }

    pub fn meta(&self) -> Option<&Meta> {
        self.found.as_ref().map(|(_, meta)| meta)
    }
}

pub enum Stop {
    /// It would have failed unconfined too.
    Failed(Errno),
    /// It is logged and explained.
    Refused(Errno, Refusal),
    /// The call is parked, and tried afresh later. It waits for another program or for the user,
    /// so a signal may end it.
    Wait,
    /// The same, while only grantfs is not ready. No program expects `EINTR` of such a call.
    Retry,
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Stop {
        Stop::Failed(errno)
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Stop {
        Stop::Refused(Errno::ACCESS, refusal)
    }
}

/// It replaces nothing unless `to` was found.
pub fn move_entry(from: &Target, to: &Target, flags: RenameFlags) -> Result<(), Errno> {
    let (Some(old), Some(new)) = (&from.parent, &to.parent) else {
        return Err(Errno::NOENT);
    };
    let rename =
        |flags| rustix::fs::renameat_with(old, from.path.name(), new, to.path.name(), flags);
    if to.found.is_some() {
        return rename(flags);
    }
    // Some network filesystems do not have the flag.
    match rename(RenameFlags::NOREPLACE) {
        Err(Errno::INVAL) => rename(flags),
        other => other,
    }
}
