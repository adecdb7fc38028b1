//! The harness. A [`World`] is a scratch machine, and a [`Peer`] is the other end of one session in it.
//!
//! Every wait has a deadline, so a fault in the product fails a test instead of hanging it.

pub mod cli;
mod files;
pub mod filesystem;
pub mod index;
pub mod pause;
mod peer;
mod pipe;
mod process;
pub mod random;
mod reply;
pub mod session;
pub mod terminal;
pub mod tools;
pub mod transfer;
pub mod tree;
mod world;

use std::thread;
use std::time::{Duration, Instant};

pub use cli::Output;
pub use peer::Peer;
pub use process::{Process, assert_memory_bounded};
pub use reply::{Code, Reply, strings};
pub use world::{Flock, World};

pub const MIB: usize = 1 << 20;

/// Long enough for a debug build on a busy machine: it only runs out when something is broken.
const DEADLINE: Duration = Duration::from_secs(40);

/// Waits for a state that the product announces in no other way.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + DEADLINE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Repeats a race until `round` says that it happened. A round in which one side was too quick
/// proves nothing.
#[track_caller]
pub fn until_some_round(what: &str, mut round: impl FnMut() -> bool) {
    const MAX_ROUNDS: usize = 100;
    assert!(
        (0..MAX_ROUNDS).any(|_| round()),
        "in {MAX_ROUNDS} rounds, it never happened that {what}"
    );
}

/// Checks the shape of an RFC 3339 time.
#[track_caller]
pub fn assert_timestamp(value: &serde_json::Value) {
    let text = value.as_str().unwrap_or_default();
    let shape = text.replace(|c: char| c.is_ascii_digit(), "0");
    let has_zone = ["Z", "+00:00", "-00:00"]
        .iter()
        .any(|zone| shape.ends_with(zone));
    assert!(
        shape.starts_with("0000-00-00T00:00:00") && has_zone,
        "{value} is not an RFC 3339 time"
    );
}
