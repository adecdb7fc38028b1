//! Which changes are chosen: those of this project, in one session or several.

use super::{own_id, rename};
use crate::support::session::{delete, session_id};
use crate::support::{Output, World};

fn cli_in(world: &World, folder: &str, args: &[&str]) -> Output {
    world.run(world.command(args).current_dir(world.path(folder)))
}

/// Writes the files in a new session of `folder`, and returns the session's id.
fn work(world: &World, folder: &str, files: &[(&str, &str)]) -> String {
    let mut host = world.serve(&[&world.mkdir(folder)]);
    for (path, content) in files {
        host.write_file(path, content).ok();
    }
    let session = session_id(world, &host);
    host.finish_quietly();
    session
}

#[test]
fn the_project_is_the_deepest_grant_that_holds_the_working_directory() {
    let world = World::new();
    work(&world, "p", &[("src/a", "1"), ("b", "1")]);
    work(&world, ".", &[("top", "1")]);
    work(&world, "q", &[("c", "1")]);
    work(&world, "idle", &[]);

    cli_in(&world, "idle", &["undo"]).fails(1, "no change to undo");
    cli_in(&world, "p/src", &["undo"]).succeeds();
    assert_eq!(world.names("p"), ["src"]);
    cli_in(&world, "p", &["undo"]).succeeds();
    cli_in(&world, "p", &["undo"]).fails(1, &world.path("q"));

    assert!(world.exists("top") && world.exists("q/c"));
}

#[test]
fn above_one_project_undo_takes_it_and_otherwise_says_where_the_changes_are() {
    let world = World::new();
    work(&world, "p", &[("a", "1"), ("b", "1")]);
    world.cli(&["undo"]).succeeds();
    assert_eq!(world.names("p"), ["a"]);

    let session = work(&world, "q", &[("c", "1")]);
    world.mkdir("empty");
    for folder in [".", "empty"] {
        for args in [&["undo"][..], &["undo", "--since", "1h"]] {
            let said = cli_in(&world, folder, args).exits(1).stderr;
            assert!(said.contains(&world.path("p")), "{said}");
            assert!(said.contains(&format!("{session}-c1 in {}", world.path("q"))));
        }
    }
    assert!(world.exists("p/a") && world.exists("q/c"));
    world.cli(&["undo", &format!("{session}-c1")]).succeeds();
    assert!(!world.exists("q/c"));
}

#[test]
fn plain_diff_shows_the_session_that_plain_undo_takes_from() {
    let world = World::new();
    let first = work(&world, ".", &[("first", "1\n")]);
    work(&world, ".", &[("second", "2\n")]);

    let diff = world.cli(&["diff"]).exits(0);
    assert!(diff.stdout.contains("b/second") && !diff.stdout.contains("first"));
    assert!(diff.stderr.contains(&first) && diff.stderr.contains("--since"));
    world.cli(&["undo"]).succeeds();
    assert_eq!(world.names("."), ["first"]);

    let diff = world.cli(&["diff"]).exits(0);
    assert!(diff.stdout.contains("b/first") && diff.stderr.is_empty());
}

#[test]
fn since_covers_all_sessions_of_this_project_and_no_other() {
    let world = World::new();
    world.write("p/a", "0\n");
    work(&world, "p", &[("a", "1\n"), ("one", "x\n")]);
    let mut both = world.serve(&[&world.path("p"), &world.mkdir("q")]);
    both.write_file(&world.path("q/theirs"), "x\n").ok();
    rename(&mut both, "a", "b");
    work(&world, "p", &[("b", "2\n")]);
    let since = |command| cli_in(&world, "p", &[command, "--since", "1h"]).succeeds();

    let patch = since("diff");
    assert!(
        patch.contains("-0\n+2\n") && patch.contains("b/one"),
        "{patch}"
    );
    let left = world.tree();
    let undone = since("undo");
    assert_eq!(world.names("p"), ["a"]);
    assert_eq!(world.text("p/a"), "0\n");
    assert!(world.exists("q/theirs"));
    assert_eq!(since("diff"), "");
    assert!(since("undo").contains("Nothing to undo"));

    world.cli(&["undo", own_id(&undone)]).succeeds();
    left.assert_same(&world.tree(), "after undoing the undo");
    assert_eq!(since("diff"), patch);
}

#[test]
fn since_starts_at_a_time_or_after_a_change() {
    let world = World::new();
    let mut host = world.host();
    host.write_file("early", "x").ok();
    let start = jiff::Timestamp::now() + std::time::Duration::from_millis(2);
    crate::support::eventually("the time has come", || jiff::Timestamp::now() > start);
    host.write_file("late", "x").ok();
    let second = work(&world, ".", &[("a", "x"), ("b", "x")]);

    world.cli(&["undo", "--since", "soon"]).fails(2, "like 2h");
    let first_change = format!("{second}-c1");
    world.cli(&["undo", "--since", &first_change]).succeeds();
    assert_eq!(world.names("."), ["a", "early", "late"]);
    let start = start.to_string();
    world
        .cli(&["undo", "--since", &start, "--path", "a"])
        .succeeds();
    assert_eq!(world.names("."), ["early", "late"]);
    world.cli(&["undo", "--since", &start]).succeeds();
    assert_eq!(world.names("."), ["early"]);
}

#[test]
fn review_since_drops_the_work_of_several_sessions() {
    let world = World::new();
    world.write("a", "0\n");
    let start = world.tree();
    work(&world, ".", &[("a", "1\n"), ("one", "x\n")]);
    work(&world, ".", &[("a", "2\n")]);

    let mut review = world.terminal(&["review", "--since", "1h"]);
    review.wait_for("c confirms").press("ac").exits(0);

    start.assert_same(&world.tree(), "after dropping everything");
}

#[test]
fn a_blocked_undo_names_the_later_session_and_a_way_out_that_works() {
    for writes in [1, 25] {
        let world = World::new();
        world.write("a", "start");
        let first = work(&world, ".", &[("a", "first")]);
        let second = work(&world, ".", &vec![("a", "second"); writes]);
        let mut third = world.host();
        rename(&mut third, "a", "b");
        let fourth = work(&world, ".", &[("b", "fourth")]);

        let said = world.cli(&["undo", "--session", &first]).exits(1).stderr;
        assert!(said.contains(&second) && said.contains(&fourth), "{said}");
        let (_, way_out) = said.rsplit_once("grantfs ").unwrap();
        world
            .cli(&Vec::from_iter(way_out.split_whitespace()))
            .succeeds();
        assert_eq!(world.text("a"), "first");
        world.cli(&["undo", "--session", &first]).succeeds();
        assert_eq!(world.text("a"), "start");
    }
}

#[test]
fn a_renamed_project_is_not_made_again_under_its_old_name() {
    let world = World::new();
    let path = world.write("old/src/a", "kept");
    let mut host = world.serve(&[&world.path("old")]);
    delete(&mut host, &path).ok();
    let session = session_id(&world, &host);
    host.finish_quietly();
    world.rename("old", "new");

    for flags in [
        &[][..],
        &["--since", "1h"],
        &["--session", &session],
        &["--session", &session, "--force"],
        &["--session", &session, "--path", &path],
    ] {
        let args = [&["undo"], flags].concat();
        cli_in(&world, "new", &args).fails(1, "renamed");
        assert_eq!(world.names("."), ["new"]);
    }
    world.rename("new", "old");
    cli_in(&world, "old", &["undo"]).succeeds();
    assert_eq!(world.text(&path), "kept");
}
