//! Undoing a session after some of its early changes were undone by force.

use serde_json::json;

use super::{append, has_run, rename, undo_as_predicted};
use crate::support::session::{delete, session_id};
use crate::support::tools::edit_of;
use crate::support::{Peer, World};

/// Tries each of the first `changes` changes as the forced one, and then all of them, earliest first.
fn check_ends_at_the_start(changes: usize, work: fn(&mut Peer)) {
    let all: Vec<_> = (1..=changes).collect();
    for forced in all.chunks(1).chain([&all[..]]) {
        let world = World::new();
        world.write("a", "old a\n");
        world.write("docs/b", "old b\nend\n");
        let original = world.tree();
        let mut host = world.host();
        let session = session_id(&world, &host);
        work(&mut host);
        let undo =
            |args: &[&str]| undo_as_predicted(&world, std::slice::from_ref(&world.root), args);
        for number in forced {
            let output = undo(&["undo", "--force", &format!("{session}-c{number}")]);
            assert!(has_run(&output), "{output:?}");
        }

        let output = undo(&["undo", "--session", &session]).exits(0);

        original.assert_same(
            &world.tree(),
            &format!("after forcing {forced:?}: {output:?}"),
        );
    }
}

#[test]
fn a_session_of_edits_ends_at_its_start_after_forced_undos() {
    check_ends_at_the_start(3, |host| {
        let files = [edit_of("a", "old", "new"), edit_of("docs/b", "old", "new")];
        host.tool("edit_files", json!({"files": files})).ok();
        host.edit("docs/b", "end", "end\nfeature").ok();
        append(host, "docs/b", "more\n");
        host.edit("a", "new", "newer").ok();
    });
}

#[test]
fn a_session_of_moves_ends_at_its_start_after_forced_undos() {
    check_ends_at_the_start(4, |host| {
        host.edit("docs/b", "old", "new").ok();
        rename(host, "a", "docs/a");
        host.write_file("a", "another").ok();
        rename(host, "docs", "moved");
        host.edit("moved/b", "new", "newer").ok();
    });
}

#[test]
fn a_session_of_deletions_and_new_files_ends_at_its_start_after_forced_undos() {
    check_ends_at_the_start(4, |host| {
        host.write_file("new/c", "one").ok();
        delete(host, "docs").ok();
        host.write_file("new/c", "two").ok();
        host.write_file("docs", "now a file").ok();
        host.write_file("new/d", "three").ok();
    });
}
