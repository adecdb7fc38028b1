//! What a command changes lands as one ordinary change.

use rustix::process::Signal;
use serde_json::json;

use super::{output, run, serve, sleepers};
use crate::support::session::{events, held, profile, session_id};
use crate::support::{Code, Peer, World};

#[test]
fn every_path_that_does_not_land_is_in_a_denial() {
    let world = World::new();
    let mut host = serve(&world, &[]);

    output(&mut host, "for n in $(seq 300); do echo >$n.pem; done");

    let denials = events(&world, &session_id(&world, &host), "denial");
    let count = |denial: &serde_json::Value| denial["paths"].as_array().map_or(0, Vec::len);
    assert!(denials.iter().map(count).sum::<usize>() >= 300);
}

#[test]
fn all_that_a_command_changes_is_one_change_that_can_be_undone() {
    let world = World::new();
    for name in ["edited", "gone/a/b", "moved", "script", "same", "swapped"] {
        world.write(name, "old\n");
    }
    let original = world.tree();
    let mut host = serve(&world, &[]);

    let reply = run(&mut host, "echo new >edited; rm -r gone; mv moved there; chmod +x script; echo old >same; \
        rm swapped; mkdir -p swapped/x empty d/e; echo 1 >swapped/x/y; echo 2 >d/e/f; ln -s ../edited d/link; \
        (umask 77; echo 3 >private); exit 3").ok();

    assert!(
        reply.starts_with("Exit code 3") && reply.contains("M edited") && reply.contains("D moved"),
        "{reply}"
    );
    assert!(!reply.contains("same"), "{reply}");
    assert_eq!(
        world.names("."),
        [
            "d", "edited", "empty", "private", "same", "script", "swapped", "there"
        ]
    );
    assert_eq!(
        [world.text("d/link"), world.text("swapped/x/y")],
        ["new\n", "1\n"]
    );
    assert_eq!(
        [world.mode("script") & 0o100, world.mode("private")],
        [0o100, 0o600]
    );
    let change = format!("{}-c1", session_id(&world, &host));
    assert!(reply.contains(&change) && world.cli(&["show", &change]).succeeds().contains("+new"));
    host.tool("undo_change", json!({})).ok();
    original.assert_same(&world.tree(), "after the undo");
    assert_eq!(output(&mut host, "cat edited"), "old");
}

#[test]
fn what_is_guarded_or_dangerous_is_named_and_the_rest_lands() {
    let world = World::new();
    world.write(".git/hooks/sample", "");
    world.write("vendor/lib", "old");
    world.write("d/.env", "canary");
    world.write("d/plain", "");
    world.write(".gitignore", "*.o\n");
    world.symlink(&world.outside, "out");
    let mut host = serve(&world, &["--read", "vendor"]);

    let reply = output(
        &mut host,
        "echo x >fine; echo x >.mcp.json; echo x >.env; echo x >vendor/lib; echo x >a.o; \
        rm .git; mkdir -p .git/hooks .vscode; echo x >.git/hooks/pre-commit; echo x >.vscode/tasks.json; rm -r d; \
        ln -s /etc/passwd abs; ln -s ../x up; ln -s . self; ln -s self/.. trick; ln -s out/canary.txt via; ln -s .env peek; \
        mkfifo fifo; echo x >suid; chmod 4755 suid",
    );

    assert_eq!(
        world.names("."),
        [
            ".git",
            ".gitignore",
            "d",
            "fine",
            "out",
            "self",
            "suid",
            "vendor"
        ]
    );
    assert_eq!(
        [world.names(".git/hooks"), world.names("d")],
        [["sample"], [".env"]]
    );
    assert_eq!(
        (world.text("vendor/lib"), world.mode("suid") & 0o7100),
        ("old".into(), 0o100)
    );
    for name in [
        ".mcp.json",
        ".env",
        "vendor/lib",
        "a.o:",
        "tasks.json",
        "abs:",
        "up:",
        "trick:",
        "via:",
        "peek:",
        "fifo:",
        "/d was kept",
    ] {
        assert!(reply.contains(name), "{name}: {reply}");
    }
    assert_eq!(
        events(&world, &session_id(&world, &host), "denial").len(),
        4
    );
    assert_eq!(
        output(
            &mut host,
            "cat vendor/lib; ls .git/hooks; test ! -e .mcp.json"
        ),
        "oldsample"
    );
}

#[test]
fn a_file_that_changed_meanwhile_is_a_conflict() {
    for change in [
        "echo theirs >file",
        "rm file",
        "chmod 600 file",
        "echo theirs >new",
    ] {
        let world = World::new();
        world.write("file", "old");
        let mut host = serve(&world, &[]);
        let command = format!("{change}; echo x >other; echo printed; sleep 600");
        let call = host.send_tool("run_command", json!({"command": command}));
        let sleeper = sleepers(&host.process, 1).remove(0);

        host.write_file("file", "mine").ok();
        world.write("new", "mine");
        sleeper.signal(Signal::TERM);

        host.outcome(call)
            .fails(Code::ConcurrencyConflict)
            .mentions("printed");
        assert_eq!([world.text("file"), world.text("new")], ["mine", "mine"]);
        assert!(!world.exists("other"));
    }
}

#[test]
fn a_held_change_lands_after_its_approval_without_a_second_run() {
    let world = World::new();
    world.write("file", "x");
    let mut host = serve(&world, &["--ask", "delete"]);
    let command = "rm file; echo $$ >pid; echo run >>$HOME/runs";

    let id = held(run(&mut host, command));
    assert_eq!(world.names("."), ["file"]);
    assert!(world.cli(&["show", &id]).succeeds().contains("/pid"));
    world.cli(&["approve", &id]).succeeds();
    output(&mut host, command);

    assert_eq!(world.names("."), ["pid"]);
    assert_eq!(output(&mut host, "cat $HOME/runs"), "run");
}

#[test]
fn limits_and_operations_apply() {
    let world = World::new();
    let limits = profile(
        &world,
        "limits.file_bytes = '1MiB'\nlimits.written_bytes = 100",
    );
    let mut host = serve(&world, &["--profile", limits]);
    let mut reader = world.serve(&["--read", ".", "--commands"]);

    run(&mut host, "head -c 2000000 /dev/zero >big")
        .fails(Code::QuotaExceeded)
        .mentions("/big");
    run(&mut host, "seq 100 >small").fails(Code::QuotaExceeded);
    assert!(output(&mut reader, "echo x >file").contains("not granted"));

    assert_eq!(world.names("."), [""; 0]);
}

#[test]
fn more_files_than_a_reply_can_name_land_and_are_undone() {
    let world = World::new();
    let mut host = serve(&world, &[]);

    let reply = output(
        &mut host,
        "mkdir d; for n in $(seq 500); do echo $n >d/file-with-a-long-name-$n; done",
    );

    assert!(
        reply.contains("more") && world.names("d").len() == 500,
        "{reply}"
    );
    // The command line's undo would wait for a sync after each file.
    host.tool("undo_change", json!({})).ok();
    assert_eq!(world.names("."), [""; 0]);
}

#[test]
fn too_many_deletions_are_refused_and_commands_go_on() {
    let world = World::new();
    for number in 0..3000 {
        world.write(&format!("d/{number:0200}"), "");
    }
    let limit = profile(&world, "limits.tree_entries = 10");
    let mut host = serve(&world, &["--profile", limit]);

    run(&mut host, "rm -r d")
        .fails(Code::QuotaExceeded)
        .mentions("tree_entries");

    assert_eq!(output(&mut host, "ls d | wc -l"), "3000");
}

#[test]
fn what_lands_is_no_more_open_than_the_command_left_it() {
    let world = World::new();
    world.chmod(&world.write("group", "x"), 0o640);
    world.chmod(&world.write("script", "x"), 0o755);
    world.chmod(&world.write("plain", "x"), 0o644);
    world.chmod(&world.write("locked", "x"), 0o444);
    world.write("private/file", "x");
    world.chmod("private", 0o700);
    let original = world.tree();
    let mut host = serve(&world, &[]);

    output(
        &mut host,
        "mv group moved; chmod go-x script; chmod u+x plain; sed -i s/x/y/ locked; \
         mv private renamed; mkdir -m 750 new",
    );

    let names = ["moved", "script", "plain", "locked", "renamed", "new"];
    assert_eq!(
        names.map(|name| format!("{:o}", world.mode(name))),
        ["640", "744", "744", "444", "700", "750"]
    );
    host.tool("undo_change", json!({})).ok();
    original.assert_same(&world.tree(), "after the undo");
}

#[test]
fn a_name_that_the_command_could_not_see_is_not_blamed_on_a_race() {
    let world = World::new();
    world.mkfifo("fifo");
    world.write("d/.env", "canary");
    world.write("d/plain", "");
    let mut host = serve(&world, &[]);

    run(&mut host, "echo x >fifo")
        .fails(Code::ConcurrencyConflict)
        .mentions("did not see");
    assert!(
        run(&mut host, "rm -r d; echo x >d")
            .text()
            .contains("put back")
    );

    assert_eq!(world.names("d"), [".env", "plain"]);
}

#[test]
fn a_deletion_that_stays_in_the_mirror_is_named() {
    let world = World::new();
    world.write(".gitignore", "*.local\n");
    world.write("a.local", "");
    world.write("node_modules/p/file", "");
    let mut host = serve(&world, &[]);

    let reply = output(&mut host, "rm -r a.local node_modules");

    assert!(
        reply.contains("a.local: ") && reply.contains("node_modules: "),
        "{reply}"
    );
    assert!(world.exists("a.local") && world.exists("node_modules/p/file"));
}

#[test]
fn a_held_result_does_not_survive_a_revocation() {
    let world = World::new();
    world.write("file", "");
    let second = world.sibling("second");
    let secret = world.write(&format!("{second}/notes"), "canary");
    let mut host = serve(&world, &[&second, "--ask", "delete"]);
    let command = format!("cat {secret}; rm file");
    let id = held(run(&mut host, &command));

    let grant = format!("{}-g2", session_id(&world, &host));
    world.cli(&["revoke", &grant]).succeeds();
    world.cli(&["approve", &id]).succeeds();

    let reply = run(&mut host, &command).ok();
    assert!(!reply.contains("canary"), "{reply}");
}

#[test]
fn a_call_that_fails_on_the_read_quota_changes_nothing() {
    let world = World::new();
    let quota = profile(&world, "limits.read_bytes = 100");
    let mut host = serve(&world, &["--profile", quota]);

    run(&mut host, "seq 100; touch file").fails(Code::QuotaExceeded);

    assert!(!world.exists("file"));
}

#[test]
fn many_edits_land_under_a_low_limit_on_descriptors() {
    let world = World::new();
    for number in 0..400 {
        world.write(&format!("d/{number}"), "old");
    }
    let args = ["serve", ".", "--no-sync", "--commands"];
    let mut host = Peer::spawn(&mut world.command_after("ulimit -n 256", &args)).initialized();

    output(&mut host, "sed -i s/old/new/ d/*");

    assert_eq!(world.text("d/399"), "new");
}

#[test]
fn large_files_can_be_made_small() {
    let world = World::new();
    world.write("a", vec![b'x'; 700_000]);
    world.write("b", vec![b'x'; 700_000]);
    let limit = profile(&world, "limits.file_bytes = '1MiB'");
    let mut host = serve(&world, &["--profile", limit]);

    output(&mut host, "echo small | tee a b");

    assert_eq!([world.text("a"), world.text("b")], ["small\n"; 2]);
}

#[test]
fn a_change_names_the_command_that_made_it() {
    let world = World::new();
    let mut host = serve(&world, &[]);
    let long = format!("touch file\n# {}", "x".repeat(5000));
    output(&mut host, &long);

    let listed = host.tool("list_changes", json!({})).ok();
    let undone = world.cli(&["undo"]).succeeds();

    assert_eq!(listed.lines().count(), 1);
    for text in [listed, undone] {
        assert!(text.contains("touch file") && text.len() < 1000, "{text}");
    }
}

#[test]
fn odd_names_land_and_are_undone() {
    let world = World::new();
    let mut host = serve(&world, &[]);
    let names =
        r#""$(printf 'a\nb')" "$(printf '\377\033[2J')" ' ' ./-r '*' 'a\b' $(printf %0255d 0)"#;

    let reply = output(&mut host, &format!("touch {names}"));

    assert!(!reply.contains('\x1b'), "{reply}");
    let count = || std::fs::read_dir(&world.root).unwrap().count();
    assert_eq!(count(), 7, "{reply}");
    host.tool("undo_change", json!({})).ok();
    assert_eq!(count(), 0);
}

#[test]
fn a_file_that_was_moved_to_a_refused_path_can_be_had_back() {
    let world = World::new();
    world.write("notes", "text");
    world.mkdir("vendor");
    let mut host = serve(&world, &["--read", "vendor"]);

    let reply = output(&mut host, "mv notes vendor/");

    assert!(reply.contains("undo the change"), "{reply}");
    host.tool("undo_change", json!({})).ok();
    assert_eq!(world.text("notes"), "text");
}

#[test]
fn a_move_keeps_modes_under_any_umask() {
    for umask in ["umask 002", "umask 022", "umask 077"] {
        let world = World::new();
        let modes = [("a/f", 0o644), ("b/f", 0o664), ("a", 0o755), ("b", 0o775)];
        world.write("old/a/f", "");
        world.write("old/b/f", "");
        for (name, mode) in modes {
            world.chmod(&format!("old/{name}"), mode);
        }
        let mut command = world.command_after(umask, &["serve", ".", "--commands"]);
        let mut host = Peer::spawn(&mut command).initialized();

        output(&mut host, "mv old/* .");

        assert_eq!(modes.map(|(name, _)| (name, world.mode(name))), modes);
    }
}
