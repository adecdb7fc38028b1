//! Races, exhausted resources and long runs. The default sizes suit CI; `tests/README.md` has the full run.

#[allow(
    dead_code,
    unused_imports,
    reason = "these tests need only part of the harness"
)]
#[path = "../e2e/support/mod.rs"]
mod support;

mod canary;
mod exhaustion;
mod races;
mod resolver;
mod revoke;
mod session;
mod soak;

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::time::Duration;
use std::{env, thread};

fn size(variable: &str, default: usize) -> usize {
    let Ok(text) = env::var(variable) else {
        return default;
    };
    text.parse()
        .unwrap_or_else(|_| panic!("{variable} must be a number, not {text:?}"))
}

fn race_rounds() -> usize {
    size("GRANTFS_RACE_ROUNDS", 100)
}

/// Runs `pass` with a number of rounds and a factor for its pauses, until it says that the race
/// happened. Each pass has longer pauses than the last, so a slow machine gets there too.
#[track_caller]
fn until_raced(what: &str, mut pass: impl FnMut(usize, u64) -> bool) {
    const LATER_ROUNDS: usize = 100;
    let has_raced = pass(race_rounds(), 1)
        || [2, 4, 8, 16, 32, 64, 128]
            .into_iter()
            .any(|slowdown| pass(LATER_ROUNDS, slowdown));
    assert!(has_raced, "the race never happened: {what}");
}

/// Sleeps for one of these times, chosen at random, so that a race lands on every step of an operation.
fn pause(microseconds: &[u64], slowdown: u64) {
    let choice = RandomState::new().hash_one(()) as usize % microseconds.len();
    thread::sleep(Duration::from_micros(microseconds[choice] * slowdown));
}

/// `eprintln!` would be captured, and hidden when the test passes.
fn warn(message: &str) {
    io::stderr()
        .write_all(format!("{message}\n").as_bytes())
        .unwrap();
}
