//! What a policy allows, denies and limits, by any name or route.

mod built_in;
mod ceiling;
mod credentials;
mod exceptions;
mod flags;
mod limits;
mod links;
mod missing;
mod move_race;
mod other_names;
mod own_files;
mod patterns;
mod profiles;
mod renamed;
mod run_outside;
mod spellings;
mod why;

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
