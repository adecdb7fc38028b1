//! The mirror follows the grant, and keeps what git ignores.

use std::fs;

use serde_json::json;

use super::{output, run, serve};
use crate::support::session::profile;
use crate::support::{Code, World, eventually};

fn mirrors(world: &World) -> Vec<String> {
    world.names(&format!("{}/grantfs/mirrors-1", world.state))
}

#[test]
fn a_command_sees_the_latest_edits_however_they_were_made() {
    let world = World::new();
    let other = format!("{}/other-name", world.sibling("other"));
    fs::hard_link(world.write("linked/file", "1"), &other).unwrap();
    for name in ["a/in-place", "a/saved", "b/c/deep", "ours"] {
        world.write(name, "1");
    }
    let mut host = serve(&world, &[]);
    assert_eq!(
        output(&mut host, "cat a/* b/c/deep ours linked/file"),
        "11111"
    );

    world.write("a/in-place", "2");
    world.save_by_rename("a/saved", "3");
    world.rename("b", "old");
    world.write("b/c/deep", "4");
    world.write(&other, "6");
    host.send_tool("write_file", json!({"path": "ours", "content": "5"}));

    assert_eq!(
        output(&mut host, "cat a/* b/c/deep ours linked/file old/c/deep"),
        "234561"
    );
}

#[test]
fn a_later_name_of_a_hidden_file_leaves_the_mirror() {
    let world = World::new();
    let file = world.write("a/notes", "hush");
    world.mkdir("b/c");
    let mut host = serve(&world, &[]);
    let mut is_read = || output(&mut host, "cat a/notes; true").contains("hush");
    assert!(is_read());
    fs::hard_link(file, world.path("b/c/.env")).unwrap();
    eventually("it is hidden", || !is_read());
    world.remove("b/c/.env");
    eventually("it is back", is_read);
}

#[test]
fn ignored_outputs_stay_in_the_mirror_between_commands_and_sessions() {
    let world = World::new();
    world.write(".gitignore", "target/\n*.local\n");
    world.write("target/users-own", "");
    world.write("settings.local", "local");
    let mut host = serve(&world, &[]);

    let reply = output(
        &mut host,
        "mkdir target __pycache__; echo built >target/out; touch __pycache__/x",
    );
    host.finish_quietly();

    assert!(reply.contains("target: it is ignored"), "{reply}");
    assert_eq!(world.names("."), [".gitignore", "settings.local", "target"]);
    assert_eq!(world.names("target"), ["users-own"]);
    let mut host = serve(&world, &[]);
    assert_eq!(
        output(&mut host, "cat target/* settings.local"),
        "built\nlocal"
    );
    world.write(".gitignore", "");
    assert_eq!(output(&mut host, "ls target"), "users-own");
    let mut other_policy = serve(&world, &["--deny", "*.local"]);
    assert_eq!(output(&mut other_policy, "ls"), "target");
}

#[test]
fn a_build_is_redone_after_an_undo_but_not_after_its_own_changes_land() {
    let world = World::new();
    world.write(".gitignore", "out\n");
    world.write("source", "1");
    let mut host = serve(&world, &[]);
    let build = "echo 2 >source; sleep 0.05; touch out; sleep 0.05";

    output(&mut host, build);
    output(&mut host, "test out -nt source");
    host.tool("undo_change", json!({})).ok();

    output(&mut host, "test source -nt out");
}

#[test]
fn packages_are_linked_and_their_programs_run() {
    let world = World::new();
    let program = |path: &str| world.chmod(&world.write(path, "#!/bin/sh\necho ran\n"), 0o755);
    program("node_modules/@scope/tool/deep/er/cli");
    program(".venv/bin/tool");
    world.write(".venv/pyvenv.cfg", "");
    world.write("packages/own/file", "old");
    world.symlink("../../packages/own", "node_modules/@scope/own");
    let mut host = serve(&world, &[]);

    let command = "node_modules/@scope/tool/deep/er/cli; .venv/bin/tool; mkdir node_modules/.cache; \
        echo new >packages/own/file; cat node_modules/@scope/own/file";
    assert!(output(&mut host, command).starts_with("ran\nran\nnew"));

    assert_eq!(world.names("node_modules"), ["@scope"]);
    program("node_modules/later/cli");
    assert_eq!(output(&mut host, "node_modules/later/cli"), "ran");
}

#[test]
fn the_mirror_recovers_from_whatever_a_command_leaves() {
    let world = World::new();
    world.write("d/file", "text");
    let mut host = serve(&world, &[]);
    let wreck = format!(
        "(cd $TMPDIR; n=0; while [ $n -lt 1500 ]; do mkdir d; cd -P d; n=$((n+1)); done; chmod 0 .); \
         rm -r d; ln -s {} d; mkdir -p locked/in; chmod 0 locked/in locked . $HOME; sleep 600",
        world.outside
    );

    host.tool("run_command", json!({"command": wreck, "timeout": 4}))
        .fails(Code::Timeout);

    assert_eq!(
        output(&mut host, "cat d/file; ls $TMPDIR $HOME | wc -l; ls"),
        "text3\nd"
    );
}

#[test]
fn a_revoked_folder_leaves_the_mirror() {
    let world = World::new();
    world.write("private/file", "canary");
    let mut host = serve(&world, &["--write", "private"]);
    assert_eq!(output(&mut host, "cat private/file"), "canary");

    let grant = world.session(&host)["grants"][1]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    world.cli(&["revoke", &grant]).succeeds();

    let reply = run(
        &mut host,
        &format!("cat private/file {}/private/file", world.root),
    )
    .ok();
    assert!(!reply.contains("canary"), "{reply}");
}

#[test]
fn cwd_picks_the_folder_and_the_output_has_real_paths() {
    let world = World::new();
    let second = world.sibling("second");
    world.mkdir("sub");
    let mut host = serve(&world, &[&second]);
    let mut in_folder = |cwd: &str| {
        host.tool(
            "run_command",
            json!({"command": "pwd; touch new", "cwd": cwd}),
        )
    };

    assert!(
        in_folder("sub")
            .ok()
            .contains(&format!("\n{}/sub\n", world.root))
    );
    in_folder(&second).ok();
    in_folder(&world.outside).denied();
    in_folder("missing").fails(Code::FileNotFound);

    assert!(world.exists("sub/new") && world.exists(&format!("{second}/new")));
}

#[test]
fn two_sessions_do_not_share_a_mirror_and_old_ones_are_evicted() {
    let world = World::new();
    let mut hosts = Vec::from_iter((0..7).map(|_| serve(&world, &[])));
    for host in &mut hosts {
        output(host, "test ! -e $HOME/mine && touch $HOME/mine");
    }
    assert_eq!(mirrors(&world).len(), 7);
    for host in hosts {
        let family = host.process.family();
        host.finish_quietly();
        family.iter().for_each(|process| process.wait_for_exit());
    }

    output(&mut serve(&world, &[]), "true");

    assert_eq!(mirrors(&world).len(), 5);
}

#[test]
fn the_mirrors_disk_use_is_bounded() {
    let world = World::new();
    let mut host = serve(
        &world,
        &["--profile", profile(&world, "limits.mirror_bytes = '4MiB'")],
    );

    let fill = "for n in $(seq 20); do head -c 1000000 /dev/urandom >$HOME/$n; done; sleep 600";
    run(&mut host, fill)
        .fails(Code::QuotaExceeded)
        .mentions("mirror_bytes");

    assert_eq!(output(&mut host, "ls $HOME"), "");
    world.write("large", vec![1; 5 << 20]);
    run(&mut host, "true")
        .fails(Code::IoError)
        .mentions("mirror_bytes");
}

#[test]
fn changes_land_in_a_folder_that_an_earlier_command_moved() {
    for (moves, folder) in [("mv b/x a/", "a/x"), ("mv a t; mv b a; mv t b", "a")] {
        let world = World::new();
        world.write("a/kept", "");
        world.write("b/x/file", "");
        let mut host = serve(&world, &[]);
        output(&mut host, moves);

        output(&mut host, &format!("echo new >{folder}/file"));

        assert_eq!(world.text(&format!("{folder}/file")), "new\n", "{moves}");
    }
}

#[test]
fn a_commands_hard_link_hides_no_change_and_does_not_outlast_it() {
    let world = World::new();
    world.write("a/file", "1");
    world.mkdir("b");
    let mut host = serve(&world, &[]);

    output(&mut host, "ln a/file $TMPDIR/name; printf 2 >>$TMPDIR/name");
    assert_eq!(world.text("a/file"), "12");

    output(&mut host, "ln a/file b/file");
    output(&mut host, "printf 3 >>b/file");
    assert_eq!([world.text("a/file"), world.text("b/file")], ["12", "123"]);
    assert_eq!(output(&mut host, "cat a/file"), "12");
}

#[test]
fn a_commands_version_of_an_ignored_file_gives_way_to_the_users() {
    let world = World::new();
    world.write(".gitignore", "*.local\n");
    world.write("a.local", "user");
    world.write("b.local", "user");
    let mut host = serve(&world, &[]);
    output(
        &mut host,
        "printf command | tee *.local; touch -d tomorrow *.local",
    );
    assert_eq!(output(&mut host, "cat a.local"), "command");

    world.write("a.local", "edited");
    assert_eq!(output(&mut host, "cat a.local"), "edited");

    world.write(".gitignore", "");
    output(&mut host, "printf + >>b.local");
    assert_eq!(world.text("b.local"), "user+");
}

#[test]
fn without_the_index_an_edit_that_inotify_misses_is_seen() {
    let world = World::new();
    let file = world.write("d/file", "old");
    let other = format!("{}/other-name", world.sibling("other"));
    let mut host = serve(&world, &["--no-index"]);
    output(&mut host, "true");

    fs::hard_link(file, &other).unwrap();
    world.write(&other, "newer");

    assert_eq!(output(&mut host, "cat d/file"), "newer");
}

#[test]
fn changes_land_in_a_writable_grant_inside_the_mirrored_one() {
    let world = World::new();
    world.write("settings", "above");
    world.mkdir("src");
    let mut host = world.serve(&["--read", ".", "--write", "src", "--commands"]);

    let call = json!({"command": "cp settings src/; touch other", "cwd": world.root});
    host.tool("run_command", call).ok();

    assert!(world.exists("src/settings") && !world.exists("other"));
}

#[test]
fn a_path_too_long_to_open_stops_no_command() {
    let world = World::new();
    let dig = format!(
        "for n in $(seq 25); do mkdir {0} && cd -P {0}; done; touch file",
        "d".repeat(200)
    );
    let shell = |line: &str| world.run(world.program("bash").args(["-c", line]));
    shell(&dig).succeeds();
    let mut host = serve(&world, &[]);

    let reply = run(&mut host, "echo x >file");

    shell("rm -r ddd*").succeeds();
    reply.ok();
    assert_eq!(world.names("."), ["file"]);
}

#[test]
fn the_mirror_follows_excludes_and_the_marks_of_packages() {
    let world = World::new();
    world.write(".git/HEAD", "");
    world.write(".git/info/exclude", "notes\n");
    world.write("a/notes/file", "");
    world.write("b/env/pyvenv.cfg", "");
    let mut host = serve(&world, &[]);
    output(&mut host, "test ! -e a/notes && test -L b/env");

    world.write(".git/info/exclude", "");
    output(&mut host, "test -e a/notes/file");

    world.remove("b/env/pyvenv.cfg");
    output(&mut host, "test ! -L b/env");

    world.write("b/env/pyvenv.cfg", "");
    output(&mut host, "test -L b/env");
}

#[test]
fn a_replaced_environment_is_named() {
    let world = World::new();
    world.write(".venv/pyvenv.cfg", "");
    let mut host = serve(&world, &[]);

    let reply = output(&mut host, "rm -r .venv; mkdir .venv; touch .venv/new");

    assert!(reply.contains(".venv: it is read-only"), "{reply}");
}

#[test]
fn cd_to_a_real_path_leads_into_the_mirror() {
    let world = World::new();
    let folder = world.mkdir("dé jà");
    let mut host = serve(&world, &[]);

    output(
        &mut host,
        &format!("cd '{folder}' && touch a && cd - && touch b $@"),
    );

    assert!(world.exists("dé jà/a") && world.exists("b"));
}

#[test]
fn an_ignored_file_that_is_deleted_between_sessions_leaves_the_mirror() {
    let world = World::new();
    world.write(".gitignore", "*.local\n");
    world.write("d/file.local", "");
    world.symlink("file.local", "d/link.local");
    let mut host = serve(&world, &[]);
    output(&mut host, "touch d/output.local");
    let family = host.process.family();
    host.finish_quietly();
    family.iter().for_each(|process| process.wait_for_exit());

    world.remove("d/file.local");
    world.remove("d/link.local");

    assert_eq!(output(&mut serve(&world, &[]), "ls d"), "output.local");
}

#[test]
fn an_edit_through_a_new_hard_link_is_seen_under_the_old_name() {
    let world = World::new();
    let file = world.write("a/file", "old");
    world.mkdir("b");
    let mut host = serve(&world, &[]);
    output(&mut host, "true");

    fs::hard_link(file, world.path("b/file")).unwrap();
    world.write("b/file", "new");

    assert_eq!(output(&mut host, "cat a/file"), "new");
}
