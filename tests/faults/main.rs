//! Tests that break grantfs on purpose: `cargo test --features fault-injection --test faults`.

#[allow(
    dead_code,
    unused_imports,
    reason = "these tests need only part of the harness"
)]
#[path = "../e2e/support/mod.rs"]
mod support;

mod boundary;
mod crashes;
mod inside;
mod interrupted;
mod slow_walk;
mod tight_filters;

use support::{Peer, World};

impl World {
    fn broken(&self, fault: &str, args: &[&str]) -> Peer {
        Peer::spawn(self.command(args).env("GRANTFS_FAULT", fault))
    }
}
