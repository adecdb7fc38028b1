//! Serves `/proc`, terminals and devices.

use std::os::fd::OwnedFd;

use rustix::fs::OFlags;

use crate::run::target::{Stop, Target};
use crate::run::tracer::Tracer;

/// The pseudo-terminals that the session has opened, and the user's terminal.
pub struct Special {}

impl Special {
    /// `has_terminal` is for a wrapped host. Call it before sealing.
    pub fn new(has_terminal: bool) -> Special {
        Special {}
    }

    /// `None` for a target that is none of these.
    pub fn open(
        &mut self,
        tracer: &Tracer,
        thread: i32,
        target: &Target,
        flags: OFlags,
    ) -> Option<Result<OwnedFd, Stop>> {
        todo!()
    }
}
