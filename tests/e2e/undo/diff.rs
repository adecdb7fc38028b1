//! `grantfs diff`. That git takes its patches is tested in `tests/git`.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use grantfs::testing::{UNDO_SEGMENTS, session_folder};
use serde_json::json;

use super::{append, rename};
use crate::support::World;
use crate::support::session::{delete, session_id};

fn stat(world: &World, args: &[&str]) -> Vec<String> {
    let text = world.cli(&[&["diff", "--stat"], args].concat()).succeeds();
    let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    text.lines().map(words).collect()
}

fn segment(world: &World, session: &str) -> std::path::PathBuf {
    let state = format!("{}/grantfs", world.state);
    UNDO_SEGMENTS.file(&session_folder(state.as_ref(), session), 1)
}

#[test]
fn only_the_net_effect_shows() {
    let world = World::new();
    for name in ["edited", "back", "undone", "old/file", "gone"] {
        world.write(name, "one\ntwo\n");
    }
    let mut host = world.host();
    host.edit("edited", "one", "1").ok();
    host.edit("edited", "1", "uno").ok();
    host.edit("back", "one", "1").ok();
    host.edit("back", "1", "one").ok();
    host.write_file("brief/file", "x").ok();
    delete(&mut host, "brief").ok();
    delete(&mut host, "gone").ok();
    rename(&mut host, "old", "new");
    host.write_file("data", "\0").ok();
    host.tool("create_directory", json!({"path": "empty"})).ok();
    host.edit("undone", "one", "1").ok();
    world.cli(&["undo"]).succeeds();

    assert_eq!(
        stat(&world, &[]),
        [
            "binary data (new)",
            "+1 -1 edited",
            "+0 -2 gone (deleted)",
            "+0 -0 new/file (moved from old/file)",
            "empty/ (new)",
            "4 files changed, 1 insertion(+), 3 deletions(-)",
        ]
    );
    assert_eq!(
        world.cli(&["diff", "edited"]).succeeds(),
        "diff --git a/edited b/edited\nindex 814f4a422927b82f5f8a43f8fab6d3839e3983f2..08a39ce7008d263b922cbee785e726af46facfac 100644\n\
         --- a/edited\n+++ b/edited\n@@ -1,2 +1,2 @@\n-one\n+uno\n two\n"
    );
    assert!(
        world
            .cli(&["diff"])
            .exits(0)
            .stderr
            .contains("empty folder")
    );
}

#[test]
fn a_path_picks_the_session_and_since_picks_the_start() {
    let world = World::new();
    world.mkdir("a");
    let mut first = world.host();
    first.write_file("a/one", "1\n").ok();
    first.write_file("a/two", "2\n").ok();
    first.write_file("top", "3\n").ok();
    let mut second = world.host();
    second.write_file("other", "x\n").ok();

    assert_eq!(stat(&world, &[])[0], "+1 -0 other (new)");
    let diff_inside = |args| world.run(world.command(args).current_dir(world.path("a")));
    let inside = diff_inside(&["diff", "."]).exits(0);
    assert!(inside.stdout.contains("+++ b/one\n") && !inside.stdout.contains("top"));
    let plain = diff_inside(&["diff"]).exits(0);
    assert!(plain.stderr.contains("outside"), "{plain:?}");
    assert!(plain.stderr.contains("earlier sessions"), "{plain:?}");
    let since = format!("{}-c1", session_id(&world, &first));
    assert_eq!(
        stat(&world, &["--since", &since])[..2],
        ["+1 -0 a/two (new)", "+1 -0 top (new)"]
    );
}

#[test]
fn what_another_program_changed_is_named_and_its_new_files_are_left_out() {
    let world = World::new();
    world.write("old/moved", "moved\n");
    world.write("log", "1\n");
    let mut host = world.host();
    host.write_file("new/file", "ours\n").ok();
    append(&mut host, "log", "2\n");
    rename(&mut host, "old", "renamed");
    world.write("new/file", "theirs\n");
    world.write("new/built", "built\n");
    world.write("log", "1\n2\n3\n");
    // File times are coarse, so a write this soon could look older than the move.
    let moved = File::open(world.write("renamed/moved", "later\n")).unwrap();
    moved
        .set_modified(SystemTime::now() + Duration::from_secs(1))
        .unwrap();

    let output = world.cli(&["diff"]).exits(0);

    for name in ["new/file", "log", "renamed/moved"] {
        assert!(
            output
                .stderr
                .contains(&format!("{name} has been changed by")),
            "{output:?}"
        );
    }
    assert!(output.stdout.contains("+theirs") && !output.stdout.contains("built"));
    world.write("log", "rewritten\n");
    assert!(
        world
            .cli(&["diff"])
            .exits(1)
            .stderr
            .contains("log has changed since a write in place")
    );
}

#[test]
fn a_damaged_or_missing_store_never_gives_a_silently_short_patch() {
    let world = World::new();
    world.write("file", "precious\n");
    let mut host = world.host();
    host.write_file("file", "new\n").ok();
    let session = session_id(&world, &host);
    let segment = segment(&world, &session);
    let after_first = fs::read(&segment).unwrap();
    host.write_file("other", "x\n").ok();
    host.finish_quietly();
    let whole = fs::read_to_string(&segment).unwrap();
    let complaint = || world.cli(&["diff", "--session", &session]).exits(1).stderr;

    fs::write(&segment, whole.replace("precious", "PRECIOUS")).unwrap();
    assert!(complaint().contains("/file is left out"));
    fs::write(&segment, after_first).unwrap();
    assert!(complaint().contains("evicted"));
    fs::remove_file(&segment).unwrap();
    assert!(complaint().contains("evicted"));
    world
        .cli(&["diff", "--session", "abc"])
        .fails(1, "no session abc");
    world
        .cli(&["diff", "--since", "abc-c1"])
        .fails(1, "no change abc-c1");
    world.cli(&["diff"]).fails(1, "no change in");
}

#[test]
fn a_terminal_gets_colour_and_no_escape_of_a_files_and_a_pipe_gets_the_bytes() {
    let world = World::new();
    let mut host = world.host();
    host.write_file("a\x1b]0;name\x07", "\x1b[2Jtext\r\n").ok();

    for args in [&["diff"][..], &["diff", "--stat"]] {
        let shown = world.terminal(args).exits(0);
        assert!(
            !shown.contains("\x1b[2J") && !shown.contains("\x1b]"),
            "{shown:?}"
        );
    }
    assert!(
        world
            .terminal(&["diff"])
            .exits(0)
            .contains("\x1b[32m+\\u{1b}[2Jtext\\r")
    );
    assert!(
        world
            .cli(&["diff"])
            .succeeds()
            .ends_with("+\x1b[2Jtext\r\n")
    );
}

#[test]
fn a_folder_swapped_for_a_link_shows_nothing_of_its_target() {
    let world = World::new();
    let mut host = world.host();
    host.write_file("d/canary.txt", "ours").ok();
    fs::remove_dir_all(world.path("d")).unwrap();
    world.symlink(&world.outside, "d");

    assert!(
        !world
            .cli(&["diff"])
            .succeeds()
            .contains(&world.text(&world.canary))
    );
}
