//! `--ask`, answered at the terminal.

use serde_json::json;

use crate::support::session::{delete, held, pending, profile};
use crate::support::{Code, World, eventually};

#[test]
fn an_approval_covers_one_identical_call() {
    let world = World::new();
    let mut host = world.serve(&["--ask", "change", &world.root]);

    let id = held(host.write_file("a.txt", "approved"));
    assert_eq!(held(host.write_file("a.txt", "approved")), id);
    world.cli(&["approve", &id]).succeeds();
    assert_ne!(held(host.write_file("a.txt", "something else")), id);
    assert_ne!(held(host.write_file("b.txt", "approved")), id);
    assert!(world.names(".").is_empty());

    host.write_file("a.txt", "approved").ok();
    assert_eq!(world.text("a.txt"), "approved");
    world.remove("a.txt");
    assert_ne!(held(host.write_file("a.txt", "approved")), id);
}

#[test]
fn an_approval_is_for_the_version_that_the_user_saw() {
    let world = World::new();
    world.write("tree/a.txt", "seen");
    let mut host = world.serve(&["--ask", "delete", &world.root]);
    world
        .cli(&["approve", &held(delete(&mut host, "tree"))])
        .succeeds();

    world.write("tree/a.txt", "written since");

    held(delete(&mut host, "tree"));
    assert_eq!(world.text("tree/a.txt"), "written since");
}

#[test]
fn approving_a_write_in_place_does_not_approve_replacing_the_file() {
    let world = World::new();
    world.write("a.txt", "a long text");
    let name = profile(&world, "limits.answer_wait = '1ms'");
    let mut peer = world.granted(&[
        "--profile",
        name,
        "--ask",
        "overwrite",
        "--write",
        &world.root,
    ]);
    let in_place = json!({"path": "a.txt", "content": "A", "offset": 0});
    let waiting = peer
        .call("files/write", in_place.clone())
        .fails_with_number(-31006);
    world
        .cli(&["approve", waiting.data["pendingId"].as_str().unwrap()])
        .succeeds();

    peer.write("a.txt", "A").fails_with_number(-31006);
    peer.call("files/write", in_place).ok();

    assert_eq!(world.text("a.txt"), "A long text");
}

#[test]
fn only_the_named_kinds_are_held_and_the_user_sees_the_diff() {
    let world = World::new();
    let mut host = world.serve(&["--ask", "overwrite", &world.root]);
    host.write_file("a.txt", "old\n").ok();
    host.tool(
        "move_file",
        json!({"source": "a.txt", "destination": "b.txt"}),
    )
    .ok();
    host.tool(
        "write_file",
        json!({"path": "b.txt", "content": "new\n", "dryRun": true}),
    )
    .ok();

    let id = held(host.edit("b.txt", "old", "new"));
    let status = world.cli(&["status"]).succeeds();
    assert!(
        status.contains("| -old\n") && status.contains("| +new\n"),
        "{status}"
    );
    world
        .cli(&["approve", &id, "--for", "1m"])
        .fails(1, "whole or not at all");
    world.cli(&["deny", &id]).succeeds();

    host.edit("b.txt", "old", "new")
        .denied()
        .mentions("declined");
    assert_eq!(world.text("b.txt"), "old\n");
}

#[test]
fn a_files_call_waits_for_the_answer_while_others_go_on() {
    let world = World::new();
    let [a, b] = ["a.txt", "b.txt"].map(|name| world.write(name, name));
    let mut peer = world.granted(&["--ask", "delete,rename", "--write", &world.root]);

    let call = peer.send("files/delete", json!({"path": a}));
    let (id, request) = pending(&world, &peer);
    assert_eq!(
        (&request["kind"], &request["paths"]),
        (&json!("approval"), &json!([a]))
    );
    assert_eq!(peer.text(&b), "b.txt");
    world.cli(&["approve", &id]).succeeds();
    peer.reply(call).ok();

    let call = peer.send("files/rename", json!({"oldPath": b, "newPath": a}));
    world.cli(&["deny", &pending(&world, &peer).0]).succeeds();
    peer.reply(call).denied();
    assert_eq!(world.names("."), ["b.txt"]);
}

#[test]
fn silence_is_no() {
    let world = World::new();
    world.write("a.txt", "kept");
    let name = profile(&world, "limits.request_life = '50ms'");
    let mut host = world.serve(&["--profile", name, "--ask", "delete", &world.root]);

    let id = held(delete(&mut host, "a.txt"));
    eventually("the request has lapsed", || {
        world.session(&host)["pending"] == json!([])
    });

    let _ = world.cli(&["approve", &id]).exits(1);
    assert_ne!(held(delete(&mut host, "a.txt")), id);
}

#[test]
fn a_peer_cannot_flood_the_user() {
    let world = World::new();
    let mut host = world.serve(&["--ask", "change", &world.root]);

    (0..16).for_each(|number| drop(held(host.write_file(&format!("{number}.txt"), ""))));
    host.write_file("more.txt", "")
        .fails(Code::QuotaExceeded)
        .mentions("waiting for the user");

    assert_eq!(
        world.session(&host)["pending"].as_array().unwrap().len(),
        16
    );
}

#[test]
fn the_user_is_not_asked_about_a_delete_that_would_fail() {
    let world = World::new();
    world.write("docs/a.txt", "text");
    let mut host = world.serve(&[&world.root, "--ask", "delete"]);

    host.tool("delete_path", json!({"path": "docs"}))
        .invalid()
        .mentions("recursive");

    assert_eq!(world.session(&host)["pending"], json!([]));
}

#[test]
fn an_approved_move_between_grants_is_for_the_files_as_they_were() {
    let world = World::new();
    let other = world.sibling("other");
    world.write("docs/a.txt", "text");
    let mut host = world.serve(&[&world.root, &other, "--ask", "rename"]);
    let arguments = json!({"source": "docs", "destination": format!("{other}/docs")});
    world
        .cli(&["approve", &held(host.tool("move_file", arguments.clone()))])
        .succeeds();

    world.write("docs/a.txt", "something else");

    held(host.tool("move_file", arguments));
}

#[test]
fn a_rename_over_a_file_that_cannot_be_saved_needs_the_user() {
    let world = World::new();
    world.write("new", "new");
    world.chmod(&world.write("old", "old"), 0o200);
    let mut peer = world.writer();

    let call = peer.send(
        "files/rename",
        json!({"oldPath": "new", "newPath": "old", "overwrite": true}),
    );
    let (id, request) = pending(&world, &peer);
    assert!(
        request["cannotUndo"]
            .as_str()
            .unwrap()
            .ends_with("cannot be read"),
        "{request}"
    );
    world.cli(&["approve", &id]).succeeds();

    peer.reply(call).ok();
    assert_eq!(world.text("old"), "new");
}
