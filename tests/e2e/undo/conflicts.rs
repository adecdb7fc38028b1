//! Undo, where something else has happened since the change.

use serde_json::json;

use super::{append, rename};
use crate::support::session::{held, pending, session_id};
use crate::support::tools::Outcome;
use crate::support::{Code, Peer, World};

fn undo_first(world: &World, host: &mut Peer) -> Outcome {
    host.tool(
        "undo_change",
        json!({"id": format!("{}-c1", session_id(world, host))}),
    )
}

#[test]
fn force_does_not_cut_a_file_that_has_changed_since_an_append() {
    let world = World::new();
    world.write("log", "one\ntwo\n");
    world
        .host()
        .tool(
            "write_file",
            json!({"path": "log", "content": "three\n", "append": true}),
        )
        .ok();
    world.write("log", "# heading\none\ntwo\nthree\n");

    let output = world.cli(&["undo", "--force"]).exits(1);

    assert!(output.stderr.contains("log was kept"), "{output:?}");
    assert_eq!(world.text("log"), "# heading\none\ntwo\nthree\n");
}

#[test]
fn force_does_not_destroy_what_it_cannot_save() {
    let world = World::new();
    world.host().write_file("a.txt", "agent's").ok();
    world.write("a.txt", "my own work");
    world.chmod("a.txt", 0o200);

    world.cli(&["undo", "--force"]).fails(1, "cannot be saved");

    world.chmod("a.txt", 0o600);
    assert_eq!(world.text("a.txt"), "my own work");
}

#[test]
fn a_later_chmod_outlasts_an_undo_and_its_undo() {
    let world = World::new();
    world.chmod(&world.write("a.txt", "original"), 0o644);
    let mut host = world.host();
    host.write_file("a.txt", "agent's").ok();

    world.chmod("a.txt", 0o640);
    host.tool("undo_change", json!({})).ok();
    assert_eq!(
        (world.text("a.txt"), world.mode("a.txt")),
        ("original".into(), 0o640)
    );

    world.chmod("a.txt", 0o600);
    world
        .cli(&["undo", &format!("{}-c2", session_id(&world, &host))])
        .succeeds();
    assert_eq!(
        (world.text("a.txt"), world.mode("a.txt")),
        ("agent's".into(), 0o600)
    );
}

#[test]
fn a_change_whose_file_was_moved_later_waits_for_that_move_to_be_undone() {
    let first_changes = [
        ("write_file", json!({"path": "docs/new", "content": "text"})),
        ("delete_path", json!({"path": "docs/a"})),
        (
            "move_file",
            json!({"source": "docs/a", "destination": "docs/b"}),
        ),
    ];
    for (tool, arguments) in first_changes {
        let world = World::new();
        world.write("docs/a", "text");
        let mut host = world.host();
        host.tool(tool, arguments).ok();
        rename(&mut host, "docs", "moved");

        undo_first(&world, &mut host)
            .fails(Code::ConcurrencyConflict)
            .mentions("-c2 (move");

        host.tool("undo_change", json!({})).ok();
        undo_first(&world, &mut host).ok();
        assert_eq!(
            [world.names("."), world.names("docs")],
            [["docs"], ["a"]],
            "{tool}"
        );
    }
}

#[test]
fn a_move_does_not_count_as_undone_because_its_old_name_is_in_use_again() {
    let world = World::new();
    world.write("a", "first");
    let mut host = world.host();
    rename(&mut host, "a", "b");
    world.rename("b", "c");
    world.write("a", "another");

    undo_first(&world, &mut host)
        .fails(Code::ConcurrencyConflict)
        .mentions("changed since");
}

#[test]
fn a_change_that_the_user_redid_is_undone_with_its_session() {
    let world = World::new();
    world.write("a.txt", "original");
    let mut host = world.host();
    let session = session_id(&world, &host);
    host.write_file("a.txt", "agent's").ok();
    host.tool("undo_change", json!({})).ok();
    world.cli(&["undo", &format!("{session}-c2")]).succeeds();

    world.cli(&["undo", "--session", &session]).succeeds();

    assert_eq!(world.text("a.txt"), "original");
}

#[test]
fn a_copy_into_a_drop_box_is_undone_by_the_user() {
    let world = World::new();
    let inbox = world.sibling("inbox");
    world.write("a.txt", "text");
    let mut host = world.serve(&[&world.root, "--allow", &format!("create={inbox}")]);
    host.tool(
        "copy_path",
        json!({"source": "a.txt", "destination": format!("{inbox}/a.txt")}),
    )
    .ok();

    host.tool("undo_change", json!({}))
        .denied()
        .mentions("grantfs undo");
    world
        .run(world.command(&["undo"]).current_dir(&inbox))
        .succeeds();

    assert!(world.names(&inbox).is_empty());
}

#[test]
fn a_held_undo_shows_what_it_would_delete() {
    let world = World::new();
    world.write("a.txt", "text");
    let mut host = world.serve(&[&world.root, "--ask", "delete"]);
    host.tool(
        "copy_path",
        json!({"source": "a.txt", "destination": "b.txt"}),
    )
    .ok();

    held(host.tool("undo_change", json!({})));

    assert_eq!(
        pending(&world, &host).1["diff"],
        format!("delete {}\n", world.path("b.txt"))
    );
}

#[test]
fn undoing_an_append_leaves_a_hard_link_that_was_made_since() {
    let world = World::new();
    let path = world.write("log", "one\n");
    append(&mut world.host(), "log", "two\n");
    std::fs::hard_link(path, world.path("backup")).unwrap();

    world.cli(&["undo"]).succeeds();

    assert_eq!(
        [world.text("log"), world.text("backup")],
        ["one\n", "one\ntwo\n"]
    );
}

#[test]
fn after_a_revocation_only_the_user_can_undo() {
    let world = World::new();
    world.write("a.txt", "original");
    let mut host = world.host();
    host.write_file("a.txt", "agent's").ok();
    world
        .cli(&["revoke", &format!("{}-g1", session_id(&world, &host))])
        .succeeds();

    host.tool("undo_change", json!({})).denied();
    world.cli(&["undo"]).succeeds();

    assert_eq!(world.text("a.txt"), "original");
}

#[test]
fn a_change_that_waits_for_approval_holds_up_neither_an_undo_nor_another_session() {
    let world = World::new();
    world.write("docs/a.txt", "original");
    let mut peer = world.granted(&["--write", &world.root, "--ask", "rename"]);
    peer.write("docs/a.txt", "agent's").ok();
    peer.send(
        "files/rename",
        json!({"oldPath": "docs", "newPath": "moved"}),
    );
    pending(&world, &peer);

    world.cli(&["undo"]).succeeds();
    world.host().write_file("docs/b.txt", "another's").ok();

    assert_eq!(world.text("docs/a.txt"), "original");
}

#[test]
fn the_users_undo_of_a_move_does_not_carry_a_later_file_into_a_pattern() {
    let world = World::new();
    world.write(".vscode/notes", "");
    let mut host = world.host();
    host.tool(
        "move_file",
        json!({"source": ".vscode", "destination": "x"}),
    )
    .ok();
    host.write_file("x/tasks.json", "{}").ok();
    let session = session_id(&world, &host);

    world
        .cli(&["undo", &format!("{session}-c1")])
        .fails(1, &format!("{session}-c2"));

    world.cli(&["undo", &format!("{session}-c2")]).succeeds();
    world.cli(&["undo", &format!("{session}-c1")]).succeeds();
    assert_eq!(world.text(".vscode/notes"), "");
}
