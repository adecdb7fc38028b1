//! A tree's sockets. It reaches its session's own listeners, and through the relay what is granted.
//!
//! The supervisor makes each socket, binds a TCP one to `lo`, and performs `bind`, `listen` and
//! `connect` on its own copy of the address. A connection for the relay goes to a private listener
//! whose accepted end is passed on, so that other local users cannot get in.

mod alarm;
pub(super) mod answer;
mod copies;
mod guards;
mod handover;
pub(super) mod names;
mod netlink;
mod tcp;
mod unix;
mod wakeups;

use std::time::{Duration, Instant};

use crate::run::net::{DNS_PORT, PROXY_PORT, SERVICE_PORT};
use crate::run::tracer::Tracer;
use crate::wire::supervisor::{HOST, TreeId};

const SWEEP_PAUSE: Duration = Duration::from_millis(200);

/// The supervisor's part, for all trees.
#[derive(Default)]
pub struct Net {
    /// The user's own services that are granted.
    pub local_ports: Vec<u16>,
    pub handover: handover::Handover,
    pub wakeups: wakeups::Wakeups,
    alarm: alarm::Alarm,
    copies: copies::Copies,
    guards: guards::Guards,
    unix: unix::Unix,
    last_sweep: Option<Instant>,
}

impl Net {
    /// Call it when `wakeups` is readable.
    pub fn advance(&mut self) {
        self.wakeups.clear();
        self.handover.advance();
        self.guards.forget_connected();
    }

    pub fn tick(&mut self, tracer: &Tracer) {
        self.advance();
        if self
            .last_sweep
            .is_none_or(|last| last.elapsed() >= SWEEP_PAUSE)
        {
            self.sweep(tracer);
        }
    }

    /// Lets go of what the trees have closed.
    pub fn sweep(&mut self, tracer: &Tracer) {
        self.copies.drop_closed(tracer);
        self.guards.release_closed(None);
        self.unix.sweep();
        self.last_sweep = Some(Instant::now());
    }
}

/// One command may use the server that another has started. The host's listeners are its own.
fn may_reach(caller: TreeId, owner: TreeId) -> bool {
    caller == HOST || owner != HOST
}

/// On loopback, these lead to the relay whoever listens there.
fn is_relays_port(port: u16) -> bool {
    port == DNS_PORT || port == PROXY_PORT || port == SERVICE_PORT
}
