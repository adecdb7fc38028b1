//! What the supervisor adds to a command.

use std::process::Command;

use serde_json::json;

use crate::report::{make_tree, median, middle, milliseconds, row, time, time_tool};
use crate::support::{Peer, World};

fn serve(world: &World, folder: &str) -> Peer {
    let mut command = world.command(&["serve", "--commands", folder]);
    // The toolchains are found through these.
    let variables = ["PATH", "CARGO_HOME", "RUSTUP_HOME"];
    command.envs(std::env::vars().filter(|(name, _)| variables.contains(&name.as_str())));
    Peer::spawn(&mut command).initialized()
}

fn time_command(peer: &mut Peer, command: &str) -> std::time::Duration {
    let arguments = json!({"command": command, "timeout": 3600});
    let (elapsed, text) = time_tool(peer, "run_command", arguments);
    assert!(text.starts_with("Exit code 0"), "{text}");
    elapsed
}

/// The two take turns, after a run of each that may build.
fn project(folder: &str, command: &str) {
    let world = World::new();
    let mut peer = serve(&world, folder);
    let mut unconfined = Command::new("bash");
    unconfined.args(["-c", command]).current_dir(folder);
    let mut round = || {
        let (theirs, output) = time(|| unconfined.output().unwrap());
        assert!(output.status.success());
        milliseconds(time_command(&mut peer, command)) / milliseconds(theirs)
    };
    round();
    let ratio = middle((0..7).map(|_| round()));
    row(command, &format!("{ratio:.2} times its unconfined time"));
}

pub fn run() {
    let world = World::new();
    make_tree(&world, ".", 50_000);
    let mut peer = serve(&world, &world.root);
    median(
        "first `true`, 50,000 files",
        vec![time_command(&mut peer, "true")],
    );
    let later = (0..21).map(|_| time_command(&mut peer, "true"));
    median("later `true`", later.collect());

    if let (Ok(folder), Ok(command)) = (std::env::var("PROJECT"), std::env::var("PROJECT_TESTS")) {
        project(&folder, &command);
    }
}
