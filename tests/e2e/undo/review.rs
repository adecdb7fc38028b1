//! `grantfs review`, on a real terminal.

use rustix::process::Signal;
use serde_json::json;

use super::{own_id, rename};
use crate::support::session::{delete, session_id};
use crate::support::{Peer, World};

const TEXT: &str = "one\r\n2\r\n3\r\n4\r\nfive";
const READY: &str = "Ticked is kept";

/// The picker lists a, d/new, gone and old, which is now `moved`.
fn session(world: &World) -> Peer {
    world.write("a", TEXT);
    world.write("gone", "bye\n");
    world.write("old", "x\n");
    let mut host = world.host();
    host.edit("a", "one", "first").ok();
    host.edit("a", "five", "last").ok();
    host.write_file("d/new", "\x1b]0;title\x07\n").ok();
    delete(&mut host, "gone").ok();
    rename(&mut host, "old", "moved");
    host.edit("moved", "x", "y").ok();
    host
}

#[test]
fn what_is_dropped_is_one_change_that_can_be_undone() {
    let world = World::new();
    let host = session(&world);
    let left = world.tree();

    let mut review = world.terminal(&["review"]);
    review.wait_for(READY).press("jj k kfj ").wait_for("first");
    left.assert_same(&world.tree(), "before confirming");
    let said = review.press("c").exits(0);

    assert_eq!(world.text("a"), TEXT.replace("five", "last"));
    assert_eq!(world.names("."), ["a", "gone", "moved"]);
    let diff = world
        .cli(&["diff", "--session", &session_id(&world, &host)])
        .succeeds();
    assert!(diff.contains("+last") && !diff.contains("first") && !diff.contains("gone"));
    world.cli(&["undo", own_id(&said)]).succeeds();
    left.assert_same(&world.tree(), "after undoing the review");
}

#[test]
fn the_keys_stay_in_view_and_no_message_is_offered() {
    let world = World::new();
    let mut host = world.host();
    for number in 0..40 {
        host.write_file(&format!("file{number:02}"), "").ok();
    }

    let mut review = world.terminal(&["review"]);
    review.wait_for(READY).press(&"j".repeat(39));
    review.wait_for("file39").wait_for("c confirms");

    assert!(!review.press("eq").exits(0).contains("message"));
}

#[test]
fn the_list_of_keys_is_shown_only_where_it_fits() {
    let world = World::new();
    let _host = session(&world);

    let mut review = world.terminal(&["review"]);
    review
        .wait_for(READY)
        .press("?")
        .press("F")
        .wait_for("first");
    review.resize(19, 82).press("?").wait_for("Navigation");

    review.resize(18, 82).press("\x03").exits(0);
}

#[test]
fn dropping_everything_gives_back_the_start() {
    let world = World::new();
    let mut host = session(&world);
    host.tool("create_directory", json!({"path": "empty/er"}))
        .ok();

    let mut review = world.terminal(&["review"]);
    let shown = review
        .wait_for(READY)
        .press("Fjjjj")
        .wait_for("title")
        .press("ac")
        .exits(0);

    assert!(!shown.contains("\x1b]0;"));
    assert_eq!(world.names("."), ["a", "gone", "old"]);
    assert_eq!([world.text("a"), world.text("old")], [TEXT, "x\n"]);
}

#[test]
fn a_move_and_its_edits_are_kept_apart() {
    for (keys, name, text) in [("jjjfj c", "old", "y\n"), ("jjj fj c", "moved", "x\n")] {
        let world = World::new();
        let _host = session(&world);

        world
            .terminal(&["review"])
            .wait_for(READY)
            .press(keys)
            .exits(0);

        assert_eq!(world.names("."), ["a", "d", name]);
        assert_eq!(world.text(name), text);
    }
}

#[test]
fn a_named_path_leaves_the_rest_of_a_new_folder_and_takes_a_move_back() {
    let world = World::new();
    let mut host = session(&world);
    host.write_file("d/other", "stays").ok();

    let mut review = world.terminal(&["review", "d/new", "moved"]);
    assert!(!review.wait_for(READY).screen().contains("other"));
    review.press("ac").exits(0);

    assert_eq!(world.names("."), ["a", "d", "old"]);
    assert_eq!(world.names("d"), ["other"]);
    assert_eq!(world.text("old"), "x\n");
    assert!(world.text("a").starts_with("first"));
}

#[test]
fn a_folder_with_thousands_of_changes_is_one_line_unless_it_is_named() {
    let world = World::new();
    for number in 0..2001 {
        world.write(&format!("old/{number:04}"), "");
    }
    let mut host = world.host();
    rename(&mut host, "old", "many");
    host.write_file("many/few/a", "a").ok();
    host.write_file("src/b", "b").ok();

    let mut review = world.terminal(&["review", "many"]);
    review.wait_for("many/0000").press("q").exits(0);

    let mut review = world.terminal(&["review"]);
    review.wait_for("many/: 1 file added, 2,001 moved");
    review.wait_for("src/b").press("j c").exits(0);

    assert_eq!(world.names("."), ["old", "src"]);
    assert_eq!(world.names("old").len(), 2001);
}

#[test]
fn quitting_pasting_and_a_late_edit_change_nothing() {
    let world = World::new();
    let _host = session(&world);
    let left = world.tree();

    let mut review = world.terminal(&["review"]);
    review.wait_for(READY).press("a\x1b[200~c\x1b[201~\x03");
    assert!(review.exits(0).contains("Nothing was changed"));
    left.assert_same(&world.tree(), "after quitting");

    let mut review = world.terminal(&["review"]);
    review.wait_for(READY).press("a");
    world.write("a", "mine");
    assert!(review.press("c").exits(1).contains("has just changed"));
    assert_eq!(world.names("."), ["a", "d", "moved"]);
    assert_eq!(world.text("a"), "mine");
    world.cli(&["review"]).fails(1, "needs a terminal");
}

#[test]
fn a_terminal_that_does_not_answer_is_given_back() {
    let world = World::new();
    let _host = session(&world);

    let shown = world.terminal_answering(b"", &["review"]).exits(1);

    let (_, after) = shown.split_once("\x1b[?1049l").expect("the screen is left");
    assert!(after.contains("cannot be used"), "{shown:?}");
}

#[test]
fn a_signal_gives_the_terminal_back_and_changes_nothing() {
    let world = World::new();
    let _host = session(&world);
    let left = world.tree();

    for signal in [
        Signal::TERM,
        Signal::HUP,
        Signal::INT,
        Signal::QUIT,
        Signal::USR1,
        Signal::ALARM,
        Signal::TSTP,
    ] {
        let mut review = world.terminal(&["review"]);
        review.wait_for(READY).press("a");
        assert!(!review.is_usable());

        review.signal(signal).exits(128 + signal.as_raw());

        assert!(review.is_usable(), "{signal:?}");
    }
    left.assert_same(&world.tree(), "after the signals");
}
