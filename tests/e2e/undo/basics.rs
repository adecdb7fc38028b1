//! Undoing changes, from the terminal and by the model's own tools.

use serde_json::json;

use super::own_id;
use crate::support::session::{delete, held, session_id};
use crate::support::{Code, World};

#[test]
fn a_plain_undo_walks_back_through_the_latest_changes_of_any_session() {
    let world = World::new();
    world.write("a.txt", "one");
    world.host().write_file("a.txt", "two").ok();
    world.host().write_file("a.txt", "three").ok();

    world.cli(&["undo"]).succeeds();
    assert_eq!(world.text("a.txt"), "two");
    world.cli(&["undo"]).succeeds();
    assert_eq!(world.text("a.txt"), "one");
    world.cli(&["undo"]).fails(1, "no change to undo");
}

#[test]
fn a_file_changed_since_stops_the_whole_undo_unless_forced_and_then_is_saved() {
    let world = World::new();
    world.write("a.txt", "original");
    let mut host = world.host();
    let session = session_id(&world, &host);
    host.write_file("a.txt", "agent's").ok();
    host.write_file("new/b.txt", "agent's").ok();
    world.write("a.txt", "my own!");

    world
        .cli(&["undo", "--session", &session])
        .fails(1, "a.txt changed since");
    assert_eq!(
        [world.text("a.txt"), world.text("new/b.txt")],
        ["my own!", "agent's"]
    );

    let forced = world
        .cli(&["undo", "--session", &session, "--force"])
        .succeeds();
    assert_eq!(world.text("a.txt"), "original");
    assert_eq!(world.names("."), ["a.txt"]);

    world.cli(&["undo", own_id(&forced)]).succeeds();
    assert_eq!(
        [world.text("a.txt"), world.text("new/b.txt")],
        ["my own!", "agent's"]
    );
}

#[test]
fn a_dry_run_names_the_change_and_leaves_it() {
    let world = World::new();
    let path = world.write("a.txt", "kept");
    delete(&mut world.host(), "a.txt").ok();

    let said = world.cli(&["undo", "--dry-run"]).succeeds();

    assert!(
        said.starts_with("would undo ") && said.ends_with(&format!("-c1: delete {path}\n")),
        "{said}"
    );
    assert!(!world.exists("a.txt"));
    world.cli(&["undo"]).succeeds();
    assert_eq!(world.text("a.txt"), "kept");
}

#[test]
fn a_session_whose_undo_was_undone_can_be_undone_again() {
    let world = World::new();
    world.write("a.txt", "original");
    let mut host = world.host();
    let session = session_id(&world, &host);
    host.write_file("a.txt", "agent's").ok();

    let undone = world.cli(&["undo", "--session", &session]).succeeds();
    world
        .cli(&["undo", &format!("{session}-c1")])
        .fails(1, "undone already");
    world.cli(&["undo", own_id(&undone)]).succeeds();
    assert_eq!(world.text("a.txt"), "agent's");

    world.cli(&["undo", "--session", &session]).succeeds();
    assert_eq!(world.text("a.txt"), "original");
    assert!(
        world
            .cli(&["undo", "--session", &session])
            .succeeds()
            .contains("no change left")
    );
}

#[test]
fn the_model_lists_and_undoes_its_own_changes_and_no_others() {
    let world = World::new();
    let path = world.write("a.txt", "one");
    let (mut host, mut other) = (world.host(), world.host());
    let session = session_id(&world, &host);
    host.edit("a.txt", "one", "two").ok();
    host.edit("a.txt", "two", "three").ok();
    let first = json!({"id": format!("{session}-c1")});

    other
        .tool("undo_change", first.clone())
        .fails(Code::FileNotFound);
    assert_eq!(other.tool("list_changes", json!({})).ok(), "No changes");
    host.tool("undo_change", first.clone())
        .fails(Code::ConcurrencyConflict)
        .mentions("changed since");
    assert_eq!(
        host.tool("undo_change", json!({})).ok(),
        format!("Undid {session}-c2: edit {path}")
    );
    assert_eq!(world.text("a.txt"), "two");

    let listed = host.tool("list_changes", json!({})).ok();
    let undone: Vec<_> = listed
        .lines()
        .map(|line| line.ends_with("(undone)"))
        .collect();
    assert_eq!(undone, [false, true, false], "{listed}");
    host.tool("undo_change", first).ok();
    assert_eq!(world.text("a.txt"), "one");
}

#[test]
fn a_session_is_undone_after_the_model_undid_a_change_out_of_order() {
    let world = World::new();
    world.write("a.txt", "original");
    let mut host = world.host();
    let session = session_id(&world, &host);
    host.tool(
        "move_file",
        json!({"source": "a.txt", "destination": "b.txt"}),
    )
    .ok();
    host.write_file("b.txt", "agent's").ok();
    host.tool("undo_change", json!({"id": format!("{session}-c1")}))
        .ok();

    world.cli(&["undo", "--session", &session]).succeeds();

    assert_eq!(world.names("."), ["a.txt"]);
    assert_eq!(world.text("a.txt"), "original");
}

#[test]
fn a_change_that_the_model_took_straight_back_does_not_stand_in_the_users_way() {
    let world = World::new();
    world.write("a.txt", "original");
    let mut host = world.host();
    host.write_file("b.txt", "agent's").ok();
    host.write_file("a.txt", "agent's").ok();
    host.tool("undo_change", json!({})).ok();
    world.write("a.txt", "my own");

    world
        .cli(&["undo", "--session", &session_id(&world, &host)])
        .succeeds();

    assert_eq!(world.names("."), ["a.txt"]);
    assert_eq!(world.text("a.txt"), "my own");
}

#[test]
fn a_new_folder_that_holds_the_users_files_is_kept() {
    let world = World::new();
    world.host().write_file("new/theirs.txt", "agent's").ok();
    world.write("new/mine.txt", "my own");

    let output = world.cli(&["undo", "--force"]).exits(1);

    assert!(output.stderr.contains("new was kept"), "{output:?}");
    assert_eq!(world.names("new"), ["mine.txt"]);
}

#[test]
fn a_one_file_grant_is_undone_by_the_model_and_by_the_user() {
    let world = World::new();
    let path = world.write("notes.txt", "original");
    world.chmod(&path, 0o640);
    let mut host = world.serve(&["--write", &path]);

    host.write_file(&path, "agent's").ok();
    host.tool("undo_change", json!({})).ok();
    assert_eq!(world.text(&path), "original");
    delete(&mut host, &path).ok();
    host.tool("undo_change", json!({})).ok();
    assert_eq!(world.text(&path), "original");
    delete(&mut host, &path).ok();
    world.cli(&["undo"]).succeeds();

    assert_eq!(
        (world.text(&path), world.mode(&path)),
        ("original".into(), 0o640)
    );
    host.finish_quietly();
}

#[test]
fn a_copy_of_a_read_only_folder_goes_and_comes_back_with_its_mode() {
    let world = World::new();
    world.write("sealed/a.txt", "text");
    world.chmod("sealed", 0o555);
    world
        .host()
        .tool(
            "copy_path",
            json!({"source": "sealed", "destination": "copy", "recursive": true}),
        )
        .ok();

    let undone = world.cli(&["undo"]).succeeds();
    assert_eq!(world.names("."), ["sealed"]);
    let redone = world.cli(&["undo", own_id(&undone)]).succeeds();
    assert_eq!(
        (world.text("copy/a.txt"), world.mode("copy")),
        ("text".into(), 0o555)
    );
    world.cli(&["undo", own_id(&redone)]).succeeds();

    assert_eq!(world.names("."), ["sealed"]);
    world.chmod("sealed", 0o755);
}

#[test]
fn undo_follows_no_link_that_has_taken_a_folders_place() {
    let world = World::new();
    world.write("docs/a.txt", "text");
    delete(&mut world.host(), "docs/a.txt").ok();
    world.rename("docs", "moved");
    world.symlink(&world.outside, "docs");

    world
        .cli(&["undo", "--force"])
        .fails(1, "a link has replaced the folder");
}

#[test]
fn deleting_a_fifo_needs_the_user_and_the_rest_of_its_folder_comes_back() {
    let world = World::new();
    world.write("run/a.txt", "text");
    world.mkfifo("run/pipe");
    let mut host = world.host();

    let outcome = delete(&mut host, "run");
    assert!(
        outcome.text().contains("cannot be undone"),
        "{}",
        outcome.text()
    );
    world.cli(&["approve", &held(outcome)]).succeeds();
    delete(&mut host, "run").ok();
    let output = world.cli(&["undo"]).exits(1);

    assert!(output.stderr.contains("pipe was not saved"), "{output:?}");
    assert_eq!(world.names("run"), ["a.txt"]);
}

#[test]
fn an_undo_that_must_keep_something_names_it_and_exits_1() {
    let world = World::new();
    world.host().write_file("new/a.txt", "text").ok();
    world.write("new/mine.txt", "mine");

    let undone = world.cli(&["undo"]);

    assert_eq!(undone.code, Some(1));
    assert!(undone.stderr.contains(&world.path("new")), "{undone:?}");
    assert_eq!(world.names("new"), ["mine.txt"]);
}

#[test]
fn a_change_to_hundreds_of_files_is_not_said_to_have_fewer() {
    let world = World::new();
    (0..200).for_each(|number| _ = world.write(&format!("{number}.txt"), "old"));
    let arguments = json!({"path": ".", "pattern": "old", "replacement": "new"});
    world.host().tool("replace_in_files", arguments).ok();

    let logged = world.cli(&["log", "--changes"]).succeeds();
    let undone = world.cli(&["undo"]).succeeds();

    assert!(logged.contains("and many more"), "{logged}");
    assert!(undone.contains("and 199 more"), "{undone}");
}

#[test]
fn a_plan_larger_than_a_workers_memory_is_carried_out() {
    let world = World::new();
    world.host().write_file("a.txt", "text").ok();
    let mut undo = world.command(&["undo"]);
    // The heap is as large as for half a million files, but is never touched.
    undo.env("GLIBC_TUNABLES", "glibc.malloc.top_pad=2200000000");

    world.run(&mut undo).succeeds();

    assert!(!world.exists("a.txt"));
}
