//! What `grantfs run` adds: to a start in a large tree, and to many programs that open files at once.

use std::process::{Command, Stdio};

use crate::report::{compare, make_tree, milliseconds, time};
use crate::support::World;

const LARGE_FILES: usize = 50_000;
const OPENED_FILES: usize = 5_000;

pub fn time_program(command: &mut Command) -> f64 {
    command.stdin(Stdio::null());
    let (elapsed, output) = time(|| command.output().unwrap());
    assert!(output.status.success(), "{command:?}: {output:?}");
    milliseconds(elapsed)
}

fn beside_unconfined(label: &str, rounds: usize, world: &World, folder: &str, script: &str) {
    let mut commands = [world.command(&["run", "--", "sh"]), world.program("sh")];
    for command in &mut commands {
        command.args(["-c", script]).current_dir(folder);
    }
    compare(label, &["run", "unconfined"], rounds, |way, _| {
        time_program(&mut commands[way])
    });
}

/// `LARGE_TREE` names a tree to use in place of the generated one.
pub fn start() {
    let mut world = World::new();
    let root = world.root.clone();
    beside_unconfined("start, an empty folder, ms", 21, &world, &root, "true");
    let large = std::env::var("LARGE_TREE").unwrap_or_else(|_| {
        make_tree(&world, "large", LARGE_FILES);
        world.path("large")
    });
    beside_unconfined("start, a large tree, ms", 21, &world, &large, "true");
    world.home = large.clone();
    beside_unconfined("start, the same as a home, ms", 21, &world, &large, "true");
}

/// Each program opens every file, so where there are cores for all, the time should stay the same.
pub fn opens() {
    let world = World::new();
    make_tree(&world, ".", OPENED_FILES);
    let cores = std::thread::available_parallelism().unwrap().get();
    for programs in [1, cores, 4 * cores] {
        let script = format!("seq {programs} | xargs -P0 -I@ grep -r NEEDLE .");
        let label = format!("{programs} times grep -r at once, ms");
        beside_unconfined(&label, 5, &world, &world.root, &script);
    }
}
