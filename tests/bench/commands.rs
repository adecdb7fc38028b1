//! What the supervisor adds to a command.

use std::env::var;
use std::process::Command;

use serde_json::json;

use crate::host::time_program;
use crate::report::{compare, make_tree, median, milliseconds, time_tool};
use crate::support::{Peer, World};

fn with_toolchains(world: &World, args: &[&str]) -> Command {
    let mut command = world.command(args);
    let variables = ["PATH", "CARGO_HOME", "RUSTUP_HOME"];
    command.envs(std::env::vars().filter(|(name, _)| variables.contains(&name.as_str())));
    command
}

fn serve(world: &World, folder: &str) -> Peer {
    Peer::spawn(&mut with_toolchains(
        world,
        &["serve", "--commands", folder],
    ))
    .initialized()
}

pub fn time_command(peer: &mut Peer, command: &str) -> std::time::Duration {
    let arguments = json!({"command": command, "timeout": 3600});
    let (elapsed, text) = time_tool(peer, "run_command", arguments);
    assert!(text.starts_with("Exit code 0"), "{text}");
    elapsed
}

/// Times `PROJECT_TESTS`, a build, an install or a test suite, in the folder `PROJECT`. Before each
/// run, `PROJECT_RESET` can remove what it makes.
pub fn project() {
    let (Ok(folder), Ok(script)) = (var("PROJECT"), var("PROJECT_TESTS")) else {
        return println!("  not measured: set PROJECT and PROJECT_TESTS");
    };
    let reset = var("PROJECT_RESET").unwrap_or_default();
    let world = World::new();
    let mut peer = serve(&world, &folder);
    let in_project = |mut shell: Command, script: &str| {
        time_program(shell.args(["-c", script]).current_dir(&folder))
    };
    let unconfined = |script: &str| in_project(Command::new("bash"), script);
    // It fills the caches.
    unconfined(&script);
    let mut measure = |way| {
        unconfined(&reset);
        match way {
            0 => in_project(with_toolchains(&world, &["run", "--", "bash"]), &script),
            1 => milliseconds(time_command(&mut peer, &script)),
            _ => unconfined(&script),
        }
    };
    let names = ["run", "run_command", "unconfined"];
    compare(&format!("{script}, ms "), &names, 5, |way, _| measure(way));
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
}
