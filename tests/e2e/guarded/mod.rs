//! A denied file's contents never leave, and a protected file never changes, by any name or route.

mod built_in;
mod ceiling;
mod exceptions;
mod links;
mod missing;
mod spellings;

use std::process::Command;

use serde_json::json;

use crate::support::tools::Outcome;
use crate::support::{Peer, World};

fn under_ceiling(world: &World, ceiling: &str, args: &[&str]) -> Command {
    let file = world.write(&format!("{}/ceiling.toml", world.home), ceiling);
    let mut command = world.command(args);
    command.env("GRANTFS_CEILING", file);
    command
}

#[track_caller]
fn serve_under(world: &World, ceiling: &str, policy: &[&str]) -> Peer {
    Peer::spawn(under_ceiling(world, ceiling, &["serve"]).args(policy)).initialized()
}

#[track_caller]
fn delete(host: &mut Peer, path: &str) -> Outcome {
    host.tool("delete_path", json!({"path": path, "recursive": true}))
}

#[track_caller]
fn rename(host: &mut Peer, source: &str, destination: &str) -> Outcome {
    host.tool(
        "move_file",
        json!({"source": source, "destination": destination}),
    )
}

#[track_caller]
fn copy(host: &mut Peer, source: &str, destination: &str) -> Outcome {
    host.tool(
        "copy_path",
        json!({"source": source, "destination": destination, "recursive": true}),
    )
}

#[track_caller]
fn search(host: &mut Peer, path: &str, pattern: &str) -> String {
    host.tool("search_content", json!({"path": path, "pattern": pattern}))
        .ok()
}
