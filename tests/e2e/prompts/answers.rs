//! Answers that say more than yes or no.

use serde_json::json;

use crate::support::session::{delete, events, held, pending, profile, session_id};
use crate::support::{World, eventually};

#[test]
fn the_model_is_told_the_users_reason_and_the_log_has_both_sides() {
    let world = World::new();
    world.write("file", "x");
    let other = world.sibling("other");
    let mut host = world.serve(&[".", "--ask", "delete", "--root", &other]);
    let access = json!({"path": other, "reason": "for the docs"});

    let id = held(delete(&mut host, "file"));
    world
        .cli(&["deny", &id, "--reason", "rename it instead"])
        .succeeds();
    delete(&mut host, "file")
        .denied()
        .mentions("rename it instead");
    let id = held(host.tool("request_access", access.clone()));
    world.cli(&["deny", &id, "--reason", "private"]).succeeds();
    host.tool("request_access", access)
        .denied()
        .mentions("private");

    let session = session_id(&world, &host);
    assert_eq!(events(&world, &session, "ask")[1]["reason"], "for the docs");
    let answer = &events(&world, &session, "answer")[0];
    assert_eq!(answer["reason"], "rename it instead");
    assert_eq!(answer["uid"], rustix::process::geteuid().as_raw());
}

#[test]
fn all_for_covers_one_kind_in_one_session_and_nothing_that_cannot_be_undone() {
    let world = World::new();
    for name in ["a", "b", "c", "d"] {
        world.write(name, "x");
    }
    world.mkfifo("fifo");
    let mut host = world.serve(&[".", "--ask", "change"]);
    let mut other = world.serve(&[".", "--ask", "change"]);

    let id = held(delete(&mut host, "a"));
    world.cli(&["approve", &id, "--all-for", "10m"]).succeeds();

    delete(&mut host, "a").ok();
    delete(&mut host, "b").ok();
    held(host.write_file("c", "y"));
    held(delete(&mut host, "fifo"));
    held(delete(&mut other, "c"));
    assert_eq!(
        events(&world, &session_id(&world, &host), "intent")[1]["by"],
        id
    );
    world.cli(&["deny", &id]).succeeds();
    held(delete(&mut host, "d"));
}

#[test]
fn all_for_runs_out_and_is_not_for_a_consent() {
    let world = World::new();
    let other = world.sibling("other");
    let mut host = world.serve(&[".", "--ask", "change", "--root", &other]);
    let id = held(host.tool("request_access", json!({"path": other})));
    world
        .cli(&["approve", &id, "--all-for", "1m"])
        .fails(1, "for a change");

    let id = held(host.write_file("0", "x"));
    world
        .cli(&["approve", &id, "--all-for", "200ms"])
        .succeeds();

    let mut names = 1..;
    eventually("a change is held again", || {
        !host
            .write_file(&names.next().unwrap().to_string(), "x")
            .is_ok()
    });
}

#[test]
fn top_shows_a_long_diff_to_its_end() {
    let world = World::new();
    let mut host = world.serve(&[".", "--profile", profile(&world, "ask = 'change'")]);
    held(host.write_file(
        "file",
        &format!("{}the last line\n", "padding\n".repeat(30_000)),
    ));
    pending(&world, &host);

    let mut top = world.terminal(&["top"]);
    top.wait_for("of 300")
        .press("\x1b[F")
        .wait_for("+the last line");

    assert!(top.press("q").exits(0).contains("\x1b[38;5;2"));
}
