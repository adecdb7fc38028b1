//! Answers the calls that a tree's filter holds for the supervisor.

pub mod special;

use std::os::fd::OwnedFd;

use super::CommandConfinement;
use super::access::Access;
use super::advice::Refusals;
use super::changes::Changes;
use super::notify::{Call, Listener};
use super::tracer::Tracer;
use crate::wire::supervisor::TreeId;
use special::Special;

/// The tree that a call comes from.
pub struct Caller<'a> {
    pub tree: TreeId,
    pub listener: &'a Listener,
    pub confinement: &'a CommandConfinement,
    pub refusals: &'a mut Refusals,
}

/// What all trees share.
pub struct Calls<'a> {
    pub access: Access<'a>,
    pub changes: Changes<'a>,
    pub tracer: Tracer,
    pub special: Special,
    /// Our ends of the connections that the host has made to its session.
    pub connections: Vec<OwnedFd>,
}

impl Calls<'_> {
    /// Judges, records, performs and answers `call`. Gives it back if it must wait.
    pub fn answer(&mut self, caller: Caller, call: Call) -> Option<Call> {
        todo!()
    }
}
