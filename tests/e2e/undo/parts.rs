//! Undoing several changes, the changes after one, and only some paths.

use serde_json::json;

use super::{append, own_id, rename, undo_as_predicted};
use crate::support::session::{delete, session_id};
use crate::support::{Output, Peer, World};

fn undo(world: &World, args: &[&str]) -> Output {
    undo_as_predicted(
        world,
        std::slice::from_ref(&world.root),
        &[&["undo"], args].concat(),
    )
}

/// A session that has written `a`, `b`, `c` and `a` again.
fn four_changes(world: &World) -> (Peer, String) {
    let mut host = world.host();
    for (path, text) in [("a", "1"), ("b", "1"), ("c", "1"), ("a", "2")] {
        host.write_file(path, text).ok();
    }
    let session = session_id(world, &host);
    (host, session)
}

#[test]
fn several_changes_are_undone_as_one_in_any_order() {
    let world = World::new();
    let (mut host, session) = four_changes(&world);
    rename(&mut host, "b", "moved");
    let [c1, c2, c4, c5] = [1, 2, 4, 5].map(|number| format!("{session}-c{number}"));

    undo(&world, &[&c1, &c2]).fails(1, "came later");
    undo(&world, &[&c1, &c4, "abc-c1"]).fails(1, "no change abc-c1");
    let said = undo(&world, &[&c4, &c2, &c1, &c5, &c1]).succeeds();

    assert_eq!(world.names("."), ["c"]);
    world.cli(&["undo", own_id(&said)]).succeeds();
    assert_eq!(world.names("."), ["a", "c", "moved"]);
}

#[test]
fn to_takes_back_what_came_later() {
    let world = World::new();
    let (_host, session) = four_changes(&world);

    undo(&world, &["--to", &format!("{session}-c2")]).succeeds();

    assert_eq!(world.names("."), ["a", "b"]);
    assert_eq!(world.text("a"), "1");
    let again = undo(&world, &["--to", &format!("{session}-c2")]).succeeds();
    assert!(again.contains("no change left"));
}

#[test]
fn a_path_is_taken_out_of_a_change_and_the_log_says_so() {
    let world = World::new();
    world.write("d/a", "a");
    world.write("d/b", "b");
    world.chmod("d", 0o750);
    let original = world.tree();
    let mut host = world.host();
    delete(&mut host, "d").ok();
    host.write_file("later", "x").ok();
    let session = session_id(&world, &host);

    let said = undo(&world, &["--path", "d/a"]).succeeds();

    assert_eq!(
        (world.names("d"), world.mode("d")),
        (vec!["a".into()], 0o750)
    );
    let log = world.cli(&["log", "--changes"]).succeeds();
    assert!(
        log.contains(&format!("[undone in part by {}]", own_id(&said))),
        "{log}"
    );
    let said = undo(&world, &["--session", &session, "--path", "later"]).succeeds();
    let log = world.cli(&["log", "--changes"]).succeeds();
    assert!(
        log.contains(&format!("[undone by {}]", own_id(&said))),
        "{log}"
    );
    undo(&world, &["--session", &session, "--path", "typo"]).fails(1, "typo");
    // Plain undo passes over what is wholly undone, and finishes the rest.
    undo(&world, &[]).succeeds();
    original.assert_same(&world.tree(), "after the rest");
}

#[test]
fn a_moves_destination_stands_for_the_whole_move() {
    for (old, new) in [("d/a", "new"), ("d/a", "d/b"), ("d", "new")] {
        let world = World::new();
        world.write("d/a", "text");
        world.mkdir("d/empty");
        let original = world.tree();
        rename(&mut world.host(), old, new);
        let left = world.tree();

        let said = undo(&world, &["--path", new]).succeeds();

        assert!(!said.contains("in part"), "{said}");
        original.assert_same(&world.tree(), &said);
        world.cli(&["undo", own_id(&said)]).succeeds();
        left.assert_same(&world.tree(), "after undoing the undo");
    }
}

#[test]
fn a_destination_in_another_grant_stands_for_the_whole_move() {
    for old in ["a/d/file", "a/d"] {
        let world = World::new();
        world.write("a/d/file", "old");
        world.mkdir("a/d/empty");
        world.mkdir("b");
        let original = world.tree();
        let [file, old, first, chosen] =
            ["a/d/file", old, "b/first", "b/new"].map(|path| world.path(path));
        let mut host = world.serve(&[&world.path("a"), &world.path("b")]);
        host.write_file(&file, "edited").ok();
        rename(&mut host, &old, &first);
        rename(&mut host, &first, &chosen);
        let session = session_id(&world, &host);

        let output = undo(&world, &["--session", &session, "--path", &chosen]).exits(0);

        assert!(output.stderr.contains("which is included"), "{output:?}");
        original.assert_same(&world.tree(), &old);
    }
}

#[test]
fn a_file_that_cannot_be_restored_is_neither_removed_nor_called_restored() {
    let world = World::new();
    world.write("old", "1\n");
    let mut host = world.host();
    rename(&mut host, "old", "new");
    append(&mut host, "new", "2\n");
    world.write("new", "mine");
    let whole = ["--force", "--session", &session_id(&world, &host)];

    undo(&world, &["--force", "--path=new"]).fails(1, "cannot be restored");
    undo(&world, &[&whole[..], &["--path=new"]].concat()).fails(1, "without --path");
    let output = undo(&world, &whole).exits(1);

    assert!(output.stderr.contains("was kept"), "{output:?}");
    assert_eq!(world.text("old"), "mine");
}

#[test]
fn paths_that_the_latest_change_has_nothing_for_name_that_change() {
    let world = World::new();
    let (_host, session) = four_changes(&world);

    undo(&world, &["--path=a", "--path=b"]).fails(1, &format!("nothing of {session}-c4"));
    world.write("a", "1");
    let said = undo(&world, &["--path=a"]).succeeds();
    assert!(said.contains(&format!("before {session}-c4")), "{said}");
}

#[test]
fn a_folders_whole_mode_goes_back_and_forth_unless_it_was_changed_since() {
    for (moved, deleted) in [(0o750, 0o777), (0o1777, 0o777), (0o555, 0o2770)] {
        let world = World::new();
        world.chmod(&world.mkdir("a"), moved);
        world.chmod(&world.mkdir("e"), deleted);
        let original = world.tree();
        let mut host = world.host();
        delete(&mut host, "e").ok();
        rename(&mut host, "a", "e");
        let session = session_id(&world, &host);
        let left = world.tree();

        let undone = undo(&world, &["--session", &session, "--path=a", "--path=e"]).succeeds();
        original.assert_same(&world.tree(), &undone);
        let redone = undo(&world, &[own_id(&undone)]).succeeds();
        left.assert_same(&world.tree(), &redone);

        world.chmod("e", moved & 0o700);
        undo(&world, &[own_id(&redone)]).succeeds();
        assert_eq!(world.mode("a"), moved & 0o700);
    }
}

#[test]
fn a_private_copy_that_undo_must_keep_stays_private() {
    let world = World::new();
    world.chmod(&world.mkdir("private"), 0o700);
    let copy = json!({"source": "private", "destination": "copy", "recursive": true});
    world.host().tool("copy_path", copy).ok();
    world.write("copy/mine", "");

    let output = undo(&world, &[]).exits(1);

    assert!(output.stderr.contains("was kept"), "{output:?}");
    assert_eq!(world.mode("copy"), 0o700);
}

#[test]
fn a_path_does_not_follow_a_link_that_has_replaced_its_folder() {
    let world = World::new();
    world.write("a/x", "deleted\n");
    world.write("b/x", "old\n");
    world.symlink("b", "link");
    let mut host = world.host();
    delete(&mut host, "a").ok();
    rename(&mut host, "link", "a");
    host.write_file("b/x", "new\n").ok();
    let session = session_id(&world, &host);

    let diff = world
        .cli(&["diff", "--session", &session, "a/x"])
        .succeeds();
    assert!(diff.contains("-deleted"), "{diff}");
    undo(&world, &["--session", &session, "--path=a/x"]).fails(1, "link");
    undo(&world, &["--session", &session, "--path=a/x", "--path=a"]).succeeds();

    assert_eq!(
        [world.text("a/x"), world.text("b/x")],
        ["deleted\n", "new\n"]
    );
}

#[test]
fn the_latest_change_at_a_path_is_not_one_behind_a_new_link() {
    let world = World::new();
    world.write("a/x", "deleted\n");
    world.write("b/x", "old\n");
    delete(&mut world.host(), "a").ok();
    world.symlink("b", "a");
    world.host().write_file("b/x", "new\n").ok();
    let alias = world.symlink(&world.root, &format!("{}/alias", world.home));

    for path in ["a/x", &format!("{alias}/a/x")] {
        let diff = world.cli(&["diff", path]).succeeds();
        assert!(diff.contains("-deleted"), "{diff}");
        undo(&world, &["--path", path]).fails(1, "link");
    }
}

#[test]
fn a_file_that_has_replaced_a_paths_folder_is_named() {
    let world = World::new();
    world.write("a/x", "deleted\n");
    let mut host = world.host();
    delete(&mut host, "a").ok();
    host.write_file("a", "file\n").ok();
    let session = session_id(&world, &host);

    let named = format!("replaced the folder {},", world.path("a"));
    undo(&world, &["--session", &session, "--path=a/x"]).fails(1, &named);
    undo(&world, &["--session", &session, "--path=a"]).succeeds();

    assert_eq!(world.text("a/x"), "deleted\n");
}

#[test]
fn a_link_to_the_project_stands_for_it() {
    let world = World::new();
    world.host().write_file("file", "new\n").ok();
    let alias = world.symlink(&world.root, &format!("{}/alias", world.home));

    assert!(world.cli(&["diff", &alias]).succeeds().contains("+new"));
    undo(&world, &["--path", &alias]).succeeds();

    assert!(!world.exists("file"));
}

#[test]
fn half_a_move_from_a_reused_name_is_refused_and_both_pieces_of_advice_work() {
    for (more, text) in [("--path=old", "first"), ("--force", "second")] {
        let world = World::new();
        world.write("old", "first");
        let mut host = world.host();
        rename(&mut host, "old", "new");
        host.write_file("old", "second").ok();
        let session = session_id(&world, &host);

        undo(&world, &["--session", &session, "--path=new"]).fails(1, "something else is now");
        undo(&world, &["--session", &session, "--path=new", more]).succeeds();

        assert_eq!(world.names("."), ["old"]);
        assert_eq!(world.text("old"), text);
    }
}

#[test]
fn a_file_or_a_session_in_place_of_a_change_is_pointed_to_its_flag() {
    let world = World::new();
    let (_host, session) = four_changes(&world);

    undo(&world, &["a"]).fails(1, "--path");
    undo(&world, &[&session]).fails(1, "--session");
}

#[test]
fn only_a_conflict_at_the_chosen_path_counts() {
    let world = World::new();
    let (_host, session) = four_changes(&world);
    world.write("a", "mine");

    undo(&world, &["--session", &session, "--path", "a"]).fails(1, "--force");
    undo(&world, &["--session", &session, "--path", "b"]).succeeds();
    let forced = undo(&world, &["--session", &session, "--path", "a", "--force"]).succeeds();

    assert_eq!(world.names("."), ["c"]);
    world.cli(&["undo", own_id(&forced)]).succeeds();
    assert_eq!(world.text("a"), "mine");
}
