//! The same random file calls run in the sandbox and in an unconfined twin. Their results and files
//! agree, guarded files are neither read nor changed, and undo is exact.
//!
//! `GRANTFS_TEST_SEEDS=500` runs more seeds. The fuzz target `twin` shares the three modules.

mod player;
mod scene;
mod steps;

use std::path::Path;

use super::{itself, output};
use crate::support::World;
use crate::support::random::{Dice, check_every_seed};
use scene::Scene;

const STEPS: usize = 150;

fn flags<'a>(scene: &'a Scene, player: &'a [String]) -> [&'a str; 6] {
    let project = scene.project.to_str().unwrap();
    let exchange = scene.exchange.to_str().unwrap();
    [
        project,
        "--no-sync",
        "--command-read",
        &player[0],
        "--command-write",
        exchange,
    ]
}

fn undo(world: &World) {
    let session = scene::only_session(world.state.as_ref());
    println!("{:?}", world.cli(&["undo", "--session", &session]));
}

/// `test` is the caller's name.
fn check_seeds(test: &str, first_seed: u64, play: fn(&World, &Scene, &[String])) {
    player::play_if_asked();
    let player = itself(&format!("twin::{test}"));
    check_every_seed(8, |seed| {
        println!("seed {seed}");
        let (world, mut dice) = (World::new(), Dice(first_seed + seed));
        let bytes = (0..STEPS * steps::STEP_BYTES).map(|_| dice.below(256) as u8);
        let base = Path::new(&world.root);
        let outcomes = scene::compare(
            base,
            &Vec::from_iter(bytes),
            &player,
            |scene| play(&world, scene, &player),
            || undo(&world),
        );
        scene::unlock(base);
        let count = |start| {
            outcomes
                .iter()
                .filter(|line| line.starts_with(start))
                .count()
        };
        count("ok") > STEPS / 8 && count(player::WITHHELD) > 0
    });
}

#[test]
fn a_command_agrees_with_its_twin() {
    check_seeds(
        "a_command_agrees_with_its_twin",
        0,
        |world, scene, player| {
            let mut host = world.serve(&[&flags(scene, player)[..], &["--commands"]].concat());
            let line = format!("env '{}' '{}'", scene.setting(), player.join("' '"));
            println!("{}", output(&mut host, &line));
            host.finish();
        },
    );
}

#[test]
fn a_host_agrees_with_its_twin() {
    check_seeds(
        "a_host_agrees_with_its_twin",
        1 << 32,
        |world, scene, player| {
            let mut command = world.command(&["run"]);
            command.args(flags(scene, player));
            command.args(["--", "env", &scene.setting()]).args(player);
            println!("{}", world.run(&mut command).exits(0).stderr);
        },
    );
}

#[test]
fn undo_takes_back_what_few_seeds_reach() {
    for line in [
        "rm a; mkfifo a",
        "echo more >>a; chmod 750 .",
        "echo more >>a; mv a b; mkfifo f; mv f b; rm b",
    ] {
        let world = World::new();
        world.write("a", "text");
        let before = world.tree();
        let mut host = super::serve(&world, &[]);
        output(&mut host, line);
        host.finish();
        world.cli(&["undo"]).succeeds();
        before.assert_same(&world.tree(), line);
    }
}
