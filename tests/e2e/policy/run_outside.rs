//! Nothing can be changed that git or a host would later run outside the sandbox.

use serde_json::json;

use super::{copy, rename};
use crate::support::session::delete;
use crate::support::tools::Outcome;
use crate::support::{Peer, World};

fn make(host: &mut Peer, folder: &str, mark: &str) -> Outcome {
    let path = format!("{folder}/{mark}");
    match mark {
        "objects" | "refs" => host.tool("create_directory", json!({"path": path + "/x"})),
        _ => host.write_file(&path, "ref: refs/heads/x\n"),
    }
}

fn bare_repository(world: &World, folder: &str) {
    world.write(&format!("{folder}/HEAD"), "ref: refs/heads/x\n");
    world.write(&format!("{folder}/config"), "[core]\n");
    world.mkdir(&format!("{folder}/objects"));
    world.mkdir(&format!("{folder}/refs"));
}

#[test]
fn no_order_of_calls_makes_a_repository() {
    let world = World::new();
    let mut host = world.host();
    for (folder, first, last) in [
        ("a", &["objects", "refs"][..], "HEAD"),
        ("b", &["HEAD", "refs"], "objects"),
        ("c", &["objects", "HEAD"], "refs"),
        ("d", &["HEAD"], "commondir"),
        ("e", &["commondir"], "HEAD"),
        (".", &["objects", "refs"], "HEAD"),
    ] {
        for mark in first {
            make(&mut host, folder, mark).ok();
        }
        let path = format!("{folder}/{last}");
        make(&mut host, folder, last)
            .denied()
            .mentions("git repository");
        world.write("spare", "");
        rename(&mut host, "spare", &path)
            .denied()
            .mentions("git repository");
        copy(&mut host, "spare", &path)
            .denied()
            .mentions("git repository");
        assert!(!world.exists(&path));
    }
    world.symlink("a", "other-name");
    make(&mut host, "other-name", "HEAD").denied();
    world.symlink("../a/refs", "link");
    rename(&mut host, "link", "c/refs").denied();
}

#[test]
fn an_undo_does_not_complete_a_repository() {
    let world = World::new();
    world.write("a/HEAD", "ref: refs/heads/x\n");
    let mut host = world.host();
    delete(&mut host, "a/HEAD").ok();
    world.mkdir("a/objects");
    world.mkdir("a/refs");
    host.tool("undo_change", json!({}))
        .denied()
        .mentions("git repository");
    assert!(!world.exists("a/HEAD"));
}

#[test]
fn sessions_that_each_add_one_part_do_not_make_a_repository() {
    let world = World::new();
    world.write("part", "");
    let mut hosts = ["HEAD", "objects", "refs"].map(|mark| (mark, world.host()));
    for round in 0..10 {
        let folder = world.mkdir(&format!("r{round}"));
        let sent = hosts.each_mut().map(|(mark, host)| {
            let destination = format!("{folder}/{mark}");
            host.send_tool(
                "copy_path",
                json!({"source": "part", "destination": destination}),
            )
        });
        let mut made = 0;
        for ((_, host), id) in hosts.iter_mut().zip(sent) {
            made += usize::from(host.outcome(id).is_ok());
        }
        assert_eq!((made, world.names(&folder).len()), (2, 2));
    }
}

#[test]
fn a_bare_repository_is_protected_whole_until_the_user_opens_it() {
    let world = World::new();
    bare_repository(&world, "deep/bare");
    world.symlink("deep/bare", "link");
    let mut host = world.host();
    for path in ["deep/bare/config", "deep/bare/HEAD", "link/hooks/update"] {
        host.write_file(path, "")
            .denied()
            .mentions("git repository");
    }
    for path in ["deep/bare/HEAD", "deep/bare/refs", "deep/bare", "deep"] {
        delete(&mut host, path).denied().mentions("git repository");
        rename(&mut host, path, "moved")
            .denied()
            .mentions("git repository");
    }
    copy(&mut host, "deep", "copy")
        .denied()
        .mentions("git repository");
    assert!(!world.exists("copy"));
    copy(&mut host, "deep/bare/config", "copy").ok();
    delete(&mut host, "link").ok();

    let config = world.path("deep/bare/config");
    let why = world.cli(&["why", "write", &config, &world.root]).exits(1);
    assert!(why.stdout.contains("git repository"));
    for flag in [
        &format!("--write={}", world.path("deep/bare")),
        "--protect=!deep/**",
    ] {
        world
            .serve(&[&world.root, flag])
            .write_file(&config, flag)
            .ok();
    }
}

#[test]
fn hooks_and_included_settings_are_protected_wherever_git_is_told_to_look() {
    let world = World::new();
    let settings = "\u{feff}[Core]\r\n\tHooksPath = \"scripts/my hooks\" ; ours\r\n\
                    [includeIf \"onbranch:x\"]\npath = ../team.ini\n";
    world.write(".git/config", settings);
    world.write(
        "team.ini",
        "[include]\npath = team.ini\npath = later.ini\n[core]\nhooksPath = team\n",
    );
    world.write(
        &format!("{}/.gitconfig", world.home),
        "[core]\nhooksPath = .global\n",
    );
    world.write("libs/a/.git", "gitdir: ../../.git/modules/a\n");
    world.write(".git/modules/a/config", "[core]\nhooksPath = .\n");
    world.write("tree/.git", "gitdir: ../.git/worktrees/t\n");
    world.write(".git/worktrees/t/commondir", "../..\n");
    world.write(
        ".git/worktrees/t/config.worktree",
        "[core]\nhooksPath = own\n",
    );
    world.mkdir("scripts/my hooks");
    world.symlink("../lint.sh", "scripts/my hooks/pre-commit");
    let mut host = world.host();
    #[rustfmt::skip]
    let protected = [
        "scripts/my hooks/post-checkout", "SCRIPTS/My Hooks/x", "scripts/lint.sh", "team.ini", "later.ini",
        "team/x", ".global/x", "libs/a/.global/x", "libs/a/pre-commit", "tree/own/x", "tree/team/x",
    ];
    for path in protected {
        host.write_file(path, "").denied().mentions("git");
    }
    for path in ["scripts/build.sh", "libs/a/main.rs", "own/x"] {
        host.write_file(path, "").ok();
    }
    rename(&mut host, "scripts", "moved").denied();
    rename(&mut host, "own", "team").denied();

    let hook = world.path("scripts/my hooks/x");
    let mut beneath = world.serve(&[&world.path("scripts")]);
    beneath
        .write_file(&hook, "")
        .denied()
        .mentions("core.hooksPath");
    let named = world.path("scripts/my hooks");
    world
        .serve(&[&world.root, &named])
        .write_file(&hook, "")
        .ok();
}

#[test]
fn hooks_are_protected_in_a_folder_too_large_to_list_at_the_start() {
    let world = World::new();
    for number in 0..3000 {
        world.write(&format!("data/{number}"), "");
    }
    // A listing's order is the filesystem's, so only some of them come late in it.
    let tops = Vec::from_iter((0..20).map(|number| format!("data/repository{number}")));
    for top in &tops {
        world.write(&format!("{top}/.git/config"), "[core]\nhooksPath = own\n");
    }
    let mut host = world.host();
    for top in &tops {
        let hook = format!("{top}/own/pre-commit");
        host.write_file(&hook, "").denied().mentions("git");
        host.write_file(&format!("{top}/notes"), "").ok();
    }
}

#[test]
fn a_local_remote_keeps_its_path_and_its_work_tree_stays_open() {
    let world = World::new();
    let remotes = "[remote \"a\"]\nurl = ./gone\n[remote \"b\"]\nurl = libs/b/.git\n\
                   [remote \"c\"]\nurl = fetched\npushurl = host:c\n[remote \"d\"]\nurl = .\n";
    world.write(".git/config", remotes);
    world.mkdir("libs/b");
    let mut host = world.host();

    for path in ["gone", "gone.git", "libs/b.git"] {
        host.write_file(path, "").denied().mentions("remote");
    }
    rename(&mut host, "libs", "moved").denied();
    for path in ["libs/b/main.rs", "fetched", "host:c"] {
        host.write_file(path, "").ok();
    }
}

#[test]
fn the_program_and_its_launchers_stay() {
    let world = World::new();
    let built = std::fs::read(env!("CARGO_BIN_EXE_grantfs")).unwrap();
    let program = world.write("app/node_modules/grantfs-linux-x64/grantfs", built);
    world.chmod(&program, 0o755);
    let launcher = world.write("app/node_modules/grantfs/launcher.mjs", "");
    world.mkdir("app/node_modules/.bin");
    let link = world.symlink("../grantfs/launcher.mjs", "app/node_modules/.bin/grantfs");
    let started = world.symlink(&program, "start");
    // By way of a shell, which waits out another test's fork that still has the copy open.
    let script =
        r#"until "$0" --version >/dev/null 2>&1; do sleep 0.1; done; exec "$0" serve "$1""#;
    let mut command = world.program("sh");
    let mut host = Peer::spawn(command.args(["-c", script, &started, &world.root])).initialized();

    for path in [&program, &launcher, &link, &started] {
        host.write_file(path, "")
            .denied()
            .mentions("starts grantfs");
        delete(&mut host, path).denied();
        rename(&mut host, path, "moved").denied();
    }
    delete(&mut host, "app/node_modules").denied();
    rename(&mut host, "app", "moved").denied();
    host.write_file(".venv/bin/grantfs", "").denied();
    host.write_file("app/node_modules/other/index.js", "").ok();
}
