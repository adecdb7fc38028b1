//! `undo --dry-run` changes nothing and predicts the real run, and a run that fails changes nothing.

use serde_json::json;

use super::{append, named_paths, rename, undo_as_predicted};
use crate::support::session::{delete, session_id};
use crate::support::{Output, Peer, World};

fn project() -> (World, Peer) {
    let world = World::new();
    world.write("docs/a", "one\n");
    let host = world.host();
    (world, host)
}

#[track_caller]
fn undo_session(world: &World, peer: &Peer, flags: &[&str]) -> Output {
    let session = session_id(world, peer);
    let args = [&["undo", "--session", &session], flags].concat();
    undo_as_predicted(world, std::slice::from_ref(&world.root), &args)
}

#[track_caller]
fn assert_names(world: &World, output: &Output, path: &str) {
    assert!(
        named_paths(output).contains(world.path(path).as_str()),
        "{path} is not named: {output:?}"
    );
}

#[test]
fn a_dry_run_follows_a_file_through_edits_moves_and_appends() {
    let (world, mut host) = project();
    let original = world.tree();
    host.edit("docs/a", "one", "two").ok();
    rename(&mut host, "docs", "moved");
    append(&mut host, "moved/a", "three\n");
    append(&mut host, "moved/a", "four\n");
    host.write_file("docs/a", "another").ok();
    delete(&mut host, "moved").ok();

    assert_eq!(undo_session(&world, &host, &[]).exits(0).stderr, "");

    original.assert_same(&world.tree(), "after the undo");
}

#[test]
fn a_dry_run_finds_an_edit_between_two_changes() {
    let (world, mut host) = project();
    host.write_file("docs/a", "two\n").ok();
    world.write("docs/a", "mine\n");
    host.read_text("docs/a").ok();
    host.write_file("docs/a", "three\n").ok();
    host.write_file("b", "new").ok();

    assert_names(&world, &undo_session(&world, &host, &[]).exits(1), "docs/a");

    undo_session(&world, &host, &["--force"]).succeeds();
    assert_eq!(world.text("docs/a"), "one\n");
}

#[test]
fn a_dry_run_finds_an_edit_in_a_folder_that_was_moved() {
    let (world, mut host) = project();
    host.edit("docs/a", "one", "two").ok();
    rename(&mut host, "docs", "moved");
    world.write("moved/a", "owt\n");

    undo_session(&world, &host, &[]).fails(1, "changed since");

    undo_session(&world, &host, &["--force"]).succeeds();
    assert_eq!(world.text("docs/a"), "one\n");
}

#[test]
fn a_dry_run_finds_an_edit_between_two_appends() {
    let (world, mut host) = project();
    append(&mut host, "docs/a", "two\n");
    world.write("docs/a", "one\nTWO\n");
    append(&mut host, "docs/a", "three\n");

    assert_names(&world, &undo_session(&world, &host, &[]).exits(1), "docs/a");

    assert_names(
        &world,
        &undo_session(&world, &host, &["--force"]).exits(1),
        "docs/a",
    );
    assert_eq!(world.text("docs/a"), "one\nTWO\n");
}

#[test]
fn a_dry_run_follows_writes_at_offsets() {
    for is_edited in [false, true] {
        let world = World::new();
        let mut peer = world.writer();
        let mut write_at = |offset: u64, content: &str| {
            let params = json!({"path": "a", "content": content, "offset": offset, "create": true});
            peer.call("files/write", params).ok();
        };
        write_at(0, "0123456789");
        write_at(2, "abcd");
        if is_edited {
            world.write("a", "01Xbcd6789");
        }
        write_at(4, "ABCDEFGH");
        write_at(20, "past the end");

        let output = undo_session(&world, &peer, &[]);

        assert_eq!(output.code, Some(i32::from(is_edited)), "{output:?}");

        assert_eq!(world.exists("a"), is_edited);
    }
}

#[test]
fn a_dry_run_warns_of_a_new_folder_that_would_be_kept() {
    let (world, mut host) = project();
    host.write_file("new/deep/a", "text").ok();
    host.write_file("empty/a", "text").ok();
    rename(&mut host, "new", "moved");
    world.write("moved/deep/mine", "my own");

    let output = undo_session(&world, &host, &[]).exits(1);

    assert_names(&world, &output, "new/deep");
    assert_eq!(world.names("."), ["docs", "new"]);
    assert_eq!(world.names("new/deep"), ["mine"]);
}

#[test]
fn a_dry_run_finds_a_folder_that_was_made_read_only() {
    let changes: [fn(&mut Peer); 4] = [
        |host| drop(host.write_file("docs/a", "two").ok()),
        |host| drop(host.write_file("docs/new", "two").ok()),
        |host| drop(delete(host, "docs/a").ok()),
        |host| rename(host, "docs/a", "a"),
    ];
    for change in changes {
        let (world, mut host) = project();
        let original = world.tree();
        let mode = world.mode("docs");
        change(&mut host);
        host.write_file("later", "undone first").ok();
        world.chmod("docs", 0o555);

        undo_session(&world, &host, &[]).fails(1, "docs");
        undo_session(&world, &host, &["--force"]).fails(1, "docs");

        world.chmod("docs", mode);
        undo_session(&world, &host, &[]).succeeds();
        original.assert_same(&world.tree(), "once the folder is writable");
    }
}

#[test]
fn a_dry_run_finds_a_saved_copy_that_is_damaged() {
    let (world, mut host) = project();
    world.write("b", "original");
    host.write_file("b", "agent's").ok();
    host.write_file("later", "undone first").ok();
    let store = format!(
        "{}/grantfs/sessions/{}/undo-000001.log",
        world.state,
        session_id(&world, &host)
    );
    world.write(&store, world.text(&store).replace("original", "0riginal"));

    undo_session(&world, &host, &[]).fails(1, "damaged");
}

#[test]
fn a_dry_run_finds_an_appended_file_that_was_made_read_only() {
    let (world, mut host) = project();
    append(&mut host, "docs/a", "two\n");
    world.chmod("docs/a", 0o444);

    undo_session(&world, &host, &[]).fails(1, "docs/a");
}

#[test]
fn a_dry_run_finds_a_file_in_the_place_of_a_folder() {
    let (world, mut host) = project();
    delete(&mut host, "docs/a").ok();
    world.rename("docs", "moved");
    world.write("docs", "my own");

    undo_session(&world, &host, &[]).fails(1, "docs");
}

#[test]
fn a_plan_that_cannot_be_written_is_no_success() {
    let (world, mut host) = project();
    host.write_file("b", "new").ok();

    let mut command = world.command_after("exec >/dev/full", &["undo", "--dry-run"]);

    world.run(&mut command).fails(1, "cannot write the output");
}
