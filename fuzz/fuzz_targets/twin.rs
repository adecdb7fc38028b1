//! Makes the same file calls under `grantfs run` and in an unconfined twin. Fails if they differ, if a guarded
//! file is read or changed, or if undo is not exact.
//!
//! Every twelve bytes of input are one call.
#![no_main]

#[path = "../../tests/e2e/commands/twin/player.rs"]
mod player;
#[path = "../../tests/e2e/commands/twin/scene.rs"]
mod scene;
#[path = "../../tests/e2e/commands/twin/steps.rs"]
mod steps;

use grantfs_fuzz::{be_grantfs_if_asked, grantfs, scratch};

fn check(program: &[u8]) {
    let base = scratch();
    let itself = std::env::current_exe().unwrap().display().to_string();
    let play = |scene: &scene::Scene| {
        let mut command = grantfs(&base);
        command.args([
            "run",
            "--profile",
            "./profile.toml",
            "--command-read",
            &itself,
        ]);
        command
            .arg(&scene.project)
            .arg("--command-write")
            .arg(&scene.exchange);
        command.args(["--", "env", &scene.setting(), &itself]);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    let undo = || {
        let session = scene::only_session(&base.join(".local/state"));
        let output = grantfs(&base)
            .args(["undo", "--session", &session])
            .output();
        println!("{output:?}");
    };
    scene::compare(&base, program, std::slice::from_ref(&itself), play, undo);
    scene::unlock(&base);
}

libfuzzer_sys::fuzz_target!(
    init: {
        be_grantfs_if_asked();
        player::play_if_asked();
    },
    |program: &[u8]| check(program)
);
