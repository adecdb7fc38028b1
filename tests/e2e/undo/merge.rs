//! `undo --merge`.

use super::{append, own_id, rename};
use crate::support::World;
use crate::support::session::session_id;

const LINES: &str = "one\ntwo\nthree\nfour\nfive\n";

#[test]
fn an_edit_is_merged_out_of_a_file_however_it_was_saved() {
    let forms: [fn(&str) -> Vec<u8>; 5] = [
        |text| text.into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| text.trim_end().into(),
        |text| [text.as_bytes(), b"caf\xe9 cr\xe8me br\xfbl\xe9e\n"].concat(),
    ];
    for form in forms {
        let world = World::new();
        world.write("file", form(LINES));
        let mut host = world.host();
        host.edit("file", "one", "1\nuno").ok();
        let theirs = form(&LINES.replace("one", "1\nuno").replace("five", "5"));
        world.write("file", &theirs);

        world.cli(&["undo"]).fails(1, "--merge");
        let said = world.cli(&["undo", "--merge"]).succeeds();

        assert_eq!(world.bytes("file"), form(&LINES.replace("five", "5")));
        world.cli(&["undo", own_id(&said)]).succeeds();
        assert_eq!(world.bytes("file"), theirs);
    }
}

#[test]
fn an_early_change_goes_and_a_later_one_stays() {
    let world = World::new();
    world.write("file", LINES);
    let mut host = world.host();
    host.edit("file", "one", "bad").ok();
    host.edit("file", "five", "good").ok();
    let session = session_id(&world, &host);

    world
        .cli(&["undo", "--merge", &format!("{session}-c1")])
        .succeeds();

    assert_eq!(world.text("file"), LINES.replace("five", "good"));
    assert!(!world.cli(&["diff"]).succeeds().contains("bad"));
    world.cli(&["undo", "--session", &session]).succeeds();
    assert_eq!(world.text("file"), LINES);
}

#[test]
fn a_conflict_changes_nothing_and_shows_the_lines() {
    let world = World::new();
    world.write("file", LINES);
    let mut host = world.host();
    host.edit("file", "three", "agent").ok();
    host.write_file("other", "x").ok();
    world.write("file", LINES.replace("three", "user\x1b[2J"));
    let before = world.tree();

    let output = world
        .cli(&["undo", "--merge", "--session", &session_id(&world, &host)])
        .exits(1);

    for line in ["line 3", "user\\u{1b}[2J", "agent", "three"] {
        assert!(output.stderr.contains(line), "{output:?}");
    }
    before.assert_same(&world.tree(), "after a conflict");
}

#[test]
fn a_session_is_merged_out_through_moves_and_appends() {
    let world = World::new();
    world.write("old/file", LINES);
    world.write("log", "start\n");
    let mut host = world.host();
    host.edit("old/file", "one", "1").ok();
    rename(&mut host, "old", "new");
    append(&mut host, "log", "agent\n");
    world.write("new/file", LINES.replace("one", "1").replace("five", "5"));
    world.write("log", "top\nstart\nagent\nuser\n");

    world
        .cli(&["undo", "--merge", "--session", &session_id(&world, &host)])
        .succeeds();

    assert_eq!(world.names("."), ["log", "old"]);
    assert_eq!(world.text("old/file"), LINES.replace("five", "5"));
    assert_eq!(world.text("log"), "top\nstart\nuser\n");
}

#[test]
fn the_users_line_is_not_taken_for_an_appended_one_that_it_displaced() {
    let world = World::new();
    world.write("file", "a\n");
    append(&mut world.host(), "file", "}\n");
    world.write("file", "b\n}\na\n}\n");

    world.cli(&["undo", "--merge"]).fails(1, "twice");
}

#[test]
fn what_cannot_be_merged_says_why() {
    for (before, now, why) in [
        (None, "mine", "made or deleted"),
        (Some("a"), "\0", "binary"),
    ] {
        let world = World::new();
        before.map(|text| world.write("file", text));
        world.host().write_file("file", "b").ok();
        world.write("file", now);

        world.cli(&["undo", "--merge"]).fails(1, why);

        assert_eq!(world.text("file"), now);
    }
}
