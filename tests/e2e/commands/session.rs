//! What a command does is one change, which is logged, counted and undone like any other.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{output, run, serve, sleepers};
use crate::support::session::{events, profile, session_id};
use crate::support::{Code, World};

fn paths_in(records: &[Value]) -> Vec<&str> {
    let lists = records.iter().filter_map(|it| it["paths"].as_array());
    lists.flatten().filter_map(Value::as_str).collect()
}

#[test]
fn all_that_a_command_changes_is_one_change_that_can_be_undone() {
    for is_by_tool in [true, false] {
        let world = World::new();
        for name in ["edited", "gone/a/b", "moved", "script", "swapped"] {
            world.write(name, "old\n");
        }
        let original = world.tree();
        let mut host = serve(&world, &[]);

        let reply = output(
            &mut host,
            "echo new >edited; rm -r gone; mv moved there; chmod +x script; rm swapped; \
             mkdir -p swapped/x; echo 1 >swapped/x/y; ln -s edited link",
        );

        let change = format!("{}-c1", session_id(&world, &host));
        assert!(reply.contains(&change), "{reply}");
        assert!(world.cli(&["show", &change]).succeeds().contains("+new"));
        match is_by_tool {
            true => host.tool("undo_change", json!({})).ok(),
            false => world.cli(&["undo"]).succeeds(),
        };
        original.assert_same(&world.tree(), "after the undo");
    }
}

#[test]
fn a_command_that_only_reads_makes_no_change() {
    let world = World::new();
    world.write("file", "text");
    let mut host = serve(&world, &[]);

    assert_eq!(output(&mut host, "cat file"), "text");

    assert!(events(&world, &session_id(&world, &host), "intent").is_empty());
}

#[test]
fn the_log_names_the_command_and_every_path_that_it_changed_or_was_refused() {
    let world = World::new();
    world.write("vendor/lib", "");
    let mut host = serve(&world, &["--read", "vendor"]);
    let command = "rm -f vendor/lib; mv vendor/lib .; for n in $(seq 300); do echo >$n; done";

    output(&mut host, command);

    let session = session_id(&world, &host);
    let commands = events(&world, &session, "command");
    assert_eq!(commands[0]["detail"], command);
    assert_eq!(commands[1]["detail"], "Exit code 0");
    assert_eq!(paths_in(&events(&world, &session, "changed")).len(), 300);
    assert!(paths_in(&events(&world, &session, "denial")).contains(&&*world.path("vendor/lib")));
    let found = world.cli(&["log", "--changes", "--path", "300"]).succeeds();
    assert!(found.contains(&format!("{session}-c1")), "{found}");
}

#[test]
fn a_change_names_its_command_and_how_many_paths_it_has() {
    let world = World::new();
    let mut host = serve(&world, &[]);
    output(&mut host, &format!("touch a b c\n# {}", "x".repeat(5000)));

    let listed = host.tool("list_changes", json!({})).ok();
    let undone = world.cli(&["undo"]).succeeds();

    assert_eq!(listed.lines().count(), 1);
    for text in [listed, undone] {
        assert!(text.contains("2 more, from `touch a b c"), "{text}");
        assert!(text.len() < 1000, "{text}");
    }
}

#[test]
fn odd_names_are_changed_and_undone() {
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
fn an_open_change_cannot_be_undone_and_those_beside_it_can() {
    let world = World::new();
    let mut host = serve(&world, &[]);
    let arguments = json!({"command": "touch slow; sleep 600; touch last"});
    let slow = host.send_tool("run_command", arguments);
    let sleeper = sleepers(&host.process, 1).remove(0);
    let session = session_id(&world, &host);
    let [open, second] = [1, 2].map(|number| format!("{session}-c{number}"));
    output(&mut host, "touch second");
    output(&mut host, "touch third");

    host.tool("undo_change", json!({})).ok();
    world.cli(&["undo", &second]).succeeds();
    host.tool("undo_change", json!({}))
        .fails(Code::FileLocked)
        .mentions(&open);
    world.cli(&["undo", &open]).fails(1, "still being made");

    assert_eq!(world.names("."), ["slow"]);
    sleeper.signal(Signal::TERM);
    assert!(host.outcome(slow).ok().contains(&open));
    world.cli(&["undo", &open]).succeeds();
    assert_eq!(world.names("."), [""; 0]);
}

#[test]
fn a_commands_save_is_the_clients_own_and_hides_nobody_elses() {
    let world = World::new();
    let names = ["appended", "replaced", "moved", "theirs"];
    let mut host = serve(&world, &[]);
    for name in names {
        world.write(name, "old\n");
        host.read_text(name).ok();
    }
    world.write("theirs", "the user's\n");

    output(
        &mut host,
        "echo new | tee -a appended theirs; sed -i s/old/new/ replaced; mv moved there",
    );

    for name in ["appended", "replaced", "there"] {
        host.write_file(name, "mine").ok();
    }
    host.write_file("theirs", "mine")
        .fails(Code::ConcurrencyConflict);
}

#[test]
fn bytes_written_count_towards_the_quota_afterwards() {
    let world = World::new();
    let quota = profile(&world, "limits.written_bytes = 100");
    let mut host = serve(&world, &["--profile", quota]);

    output(&mut host, "seq 100 >first");

    let reply = run(&mut host, "echo >second").ok();
    assert!(reply.contains("quota"), "{reply}");
    host.write_file("third", "x").fails(Code::QuotaExceeded);
    assert_eq!(world.names("."), ["first"]);
}

#[test]
fn output_past_the_read_quota_is_withheld_and_the_change_is_named() {
    let world = World::new();
    let quota = profile(&world, "limits.read_bytes = 100");
    let mut host = serve(&world, &["--profile", quota]);

    let failure = run(&mut host, "seq 1000; touch file").fails(Code::QuotaExceeded);

    failure.mentions(&format!("{}-c1", session_id(&world, &host)));
    assert!(!failure.message.contains("\n999\n"));
}

#[test]
fn an_alert_suspends_a_command_in_the_middle_of_a_mass_deletion() {
    let world = World::new();
    for number in 0..30 {
        world.write(&format!("d/{number}"), "");
    }
    let strict = profile(
        &world,
        "suspend_on_alert = true\nlimits.alert_deletions = 10",
    );
    let mut host = serve(&world, &["--profile", strict]);

    let reply = run(&mut host, "rm -r d");

    assert!(reply.text().contains("grantfs resume"), "{}", reply.text());
    assert_eq!(world.names("d").len(), 20);
    run(&mut host, "true").denied();
    world
        .cli(&["resume", &session_id(&world, &host)])
        .succeeds();
    output(&mut host, "rm -r d");
    assert!(!world.exists("d"));
}
