//! What git's settings name is protected in repositories of any depth, and when it is set later.

use serde_json::json;

use super::{output, run, serve};
use crate::support::{Peer, World, eventually};

fn is_protected(host: &mut Peer, path: &str) -> bool {
    let outcome = host.tool(
        "write_file",
        json!({"path": path, "content": "", "append": true}),
    );
    outcome.text().contains("may be read but not changed: git")
}

#[test]
fn hooks_that_are_set_later_are_protected_until_they_are_unset() {
    let world = World::new();
    world.write(".git/config", "[core]\n");
    world.write("spare/hooks/pre-commit", "");
    let mut host = serve(&world, &[]);
    let commands = [
        "mkdir -p tools/hooks && echo x > tools/hooks/pre-commit",
        "ln -s spare tools",
        "mv spare tools",
    ];
    for command in commands {
        output(&mut host, command);
        output(&mut host, "mkdir -p spare/hooks; rm -r tools");
    }

    let settings = "[core]\nhooksPath = tools/hooks\n[include]\npath = ../team.ini\n\
                    [remote \"o\"]\nurl = https://me:hush-hush@git.example/a\n";
    world.write(".git/config", settings);
    eventually("the setting is found", || {
        is_protected(&mut host, "team.ini")
    });
    assert!(is_protected(&mut host, "tools/hooks/pre-commit"));
    let arguments = json!({"source": "spare", "destination": "tools"});
    host.tool("move_file", arguments).denied();
    for command in commands.into_iter().rev() {
        let reply = run(&mut host, command).ok();
        assert!(!reply.starts_with("Exit code 0"), "{command}: {reply}");
    }
    assert!(!world.exists("tools/hooks"));

    world.write("team.ini", "[core]\nhooksPath = team\n");
    eventually("the included one is", || is_protected(&mut host, "team/x"));
    world.write(".git/config", "[core]\n");
    eventually("it is open again", || !is_protected(&mut host, "team/x"));
    output(&mut host, commands[0]);
}

#[test]
fn deep_and_new_repositories_are_found() {
    let world = World::new();
    let global = format!("{}/.gitconfig", world.home);
    world.write(&global, "[core]\nhooksPath = global\n");
    world.write("a/b/c/d/e/.git/config", "[core]\nhooksPath = deep\n");
    let mut host = serve(&world, &[]);
    eventually("it is found", || {
        is_protected(&mut host, "a/b/c/d/e/deep/x")
    });

    world.mkdir("clone/own");
    world.symlink("../lint.sh", "clone/own/pre-push");
    world.write("clone/.git/config", "[core]\nhooksPath = own\n");
    world.write("clone/.git/worktrees/t/commondir", "../..\n");
    world.write("tree/.git", "gitdir: ../clone/.git/worktrees/t\n");
    for path in [
        "clone/own/x",
        "clone/lint.sh",
        "clone/global/x",
        "tree/own/x",
    ] {
        eventually(path, || is_protected(&mut host, path));
        let reply = run(&mut host, &format!("echo x > {path}")).ok();
        assert!(!reply.starts_with("Exit code 0"), "{path}: {reply}");
    }
    output(&mut host, "echo x > clone/main.rs");
}

#[test]
fn a_later_setting_of_the_repository_above_the_grant_is_found() {
    let world = World::new();
    world.write(".git/HEAD", "ref: refs/heads/x\n");
    world.write(".git/config", "[core]\n");
    world.mkdir("web");
    let mut host = world.serve(&[&world.path("web")]);
    let hook = world.path("web/hooks/pre-commit");
    host.write_file(&hook, "").ok();

    world.write(".git/config.lock", "[core]\nhooksPath = web/hooks\n");
    std::fs::rename(world.path(".git/config.lock"), world.path(".git/config")).unwrap();
    eventually("the setting is found", || is_protected(&mut host, &hook));
}
