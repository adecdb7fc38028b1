//! Commands under the policy, and wrapped hosts. These need only a shell and coreutils; real
//! toolchains and hosts are in `tests/interop`.

mod access;
mod approvals;
mod background;
mod calls;
mod carried;
mod changes;
mod ending;
mod former_names;
mod git_settings;
mod homes;
mod host;
mod launch;
mod memory;
mod parallel;
mod processes;
mod races;
mod replies;
mod sandbox;
mod session;
mod twin;

use serde_json::json;

use crate::support::tools::Outcome;
use crate::support::{Peer, Process, World, eventually};

fn serve(world: &World, flags: &[&str]) -> Peer {
    world.serve(&[&[".", "--no-sync", "--commands"], flags].concat())
}

#[track_caller]
fn run(host: &mut Peer, command: &str) -> Outcome {
    host.tool("run_command", json!({"command": command}))
}

/// Asserts that the command exits with 0, and returns the rest of the reply.
#[track_caller]
fn output(host: &mut Peer, command: &str) -> String {
    let reply = run(host, command).ok();
    let rest = reply
        .strip_prefix("Exit code 0")
        .unwrap_or_else(|| panic!("{command}: {reply}"));
    rest.trim().into()
}

/// Waits until `count` processes named `sleep` are beneath `top`.
fn sleepers(top: &Process, count: usize) -> Vec<Process> {
    let mut found = Vec::new();
    eventually("the command is running", || {
        let is_sleeping = |process: &Process| {
            std::fs::read(format!("/proc/{}/cmdline", process.pid))
                .is_ok_and(|words| words.starts_with(b"sleep\0"))
        };
        found = top.family().into_iter().filter(is_sleeping).collect();
        found.len() == count
    });
    found
}

/// The command line that runs one test of this module again, to play a sandboxed program.
fn itself(test: &str) -> Vec<String> {
    let binary = std::env::current_exe().unwrap().display().to_string();
    let test = format!("commands::{test}");
    vec![binary, "--exact".into(), test, "--nocapture".into()]
}
