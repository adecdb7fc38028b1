//! Changes to names, within a grant and between two.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::{Code, Peer, World};

/// A session that can change everything in the root and in `../other`.
fn two_grants(world: &World) -> Peer {
    let other = world.sibling("other");
    let mut peer = world.granted(&["--write", &world.root, "--write", &other]);
    peer.grant(&other);
    peer
}

#[test]
fn create_makes_an_empty_file_or_folder() {
    let world = World::new();
    let mut peer = world.writer();

    assert_eq!(
        peer.create("src", "directory").ok(),
        json!({"created": true, "lockId": null})
    );
    assert_eq!(peer.create("src/a.txt", "file").ok()["created"], true);

    assert_eq!(world.text("src/a.txt"), "");
    peer.create("missing/a.txt", "file")
        .fails(Code::FileNotFound);
    peer.create("missing/deeper", "directory")
        .fails(Code::FileNotFound);
    peer.create("link", "symlink").fails(Code::InvalidParams);
}

#[test]
fn create_never_touches_what_is_there() {
    let world = World::new();
    world.write("src/a.txt", "kept");
    let mut peer = world.writer();

    peer.create("src/a.txt", "file").fails(Code::AlreadyExists);
    peer.create("src/a.txt", "directory")
        .fails(Code::AlreadyExists);
    assert_eq!(peer.create("src", "directory").ok()["created"], false);

    assert_eq!(world.text("src/a.txt"), "kept");
}

#[test]
fn delete_removes_a_file_or_an_empty_folder() {
    let world = World::new();
    world.write("src/a.txt", "");
    let mut peer = world.writer();

    assert_eq!(
        peer.delete("src/a.txt").ok(),
        json!({"deleted": true, "lockId": null})
    );
    peer.delete("src").ok();

    assert!(world.names(".").is_empty());
    peer.delete("src").fails(Code::FileNotFound);
}

#[test]
fn a_folder_with_content_is_deleted_only_recursively_and_links_are_not_followed() {
    let world = World::new();
    world.write("src/deep/.hidden", "");
    world.symlink(&world.outside, "src/exit");
    let mut peer = world.writer();

    peer.delete("src")
        .fails(Code::InvalidParams)
        .mentions("recursive");
    assert_eq!(world.names("src"), ["deep", "exit"]);

    peer.delete_tree("src").ok();
    assert!(!world.exists("src"));
}

#[test]
fn the_root_of_a_grant_is_not_emptied_by_an_attempt_to_delete_it() {
    let world = World::new();
    world.write("a.txt", "kept");

    world.writer().delete_tree(&world.root).denied();

    assert_eq!(world.text("a.txt"), "kept");
}

#[test]
fn delete_and_rename_act_on_a_link_itself() {
    let world = World::new();
    world.symlink(&world.canary, "link");
    let mut peer = world.writer();

    peer.rename("link", "moved").ok();
    assert_eq!(
        fs::read_link(world.path("moved")).unwrap(),
        Path::new(&world.canary)
    );

    peer.delete("moved").ok();
    assert!(world.names(".").is_empty());
}

#[test]
fn rename_moves_files_and_folders_across_folders() {
    let world = World::new();
    world.write("from/a.txt", "moved");
    world.mkdir("to");
    let mut peer = world.writer();

    assert_eq!(
        peer.rename("from/a.txt", "to/b.txt").ok(),
        json!({"renamed": true, "lockId": null})
    );
    peer.rename("to", "from/to").ok();

    assert_eq!(world.names("from"), ["to"]);
    assert_eq!(world.text("from/to/b.txt"), "moved");
    peer.rename("missing", "anything").fails(Code::FileNotFound);
}

#[test]
fn rename_overwrites_only_when_told_to() {
    let world = World::new();
    let mut peer = two_grants(&world);

    for target in ["b.txt", "../other/b.txt"] {
        world.write("a.txt", "new");
        world.write(target, "old");

        peer.rename("a.txt", target).fails(Code::AlreadyExists);
        assert_eq!(world.text(target), "old");

        peer.rename_over("a.txt", target).ok();
        assert_eq!(world.text(target), "new");
        assert!(!world.exists("a.txt"));
    }
}

#[test]
fn overwriting_by_rename_needs_delete() {
    let world = World::new();
    world.write("a.txt", "new");
    world.write("b.txt", "old");
    let mut peer = world.granted(&["--allow", "rename=."]);

    peer.rename_over("a.txt", "b.txt").denied();
    peer.rename("a.txt", "c.txt").ok();

    assert_eq!(world.text("b.txt"), "old");
}

#[test]
fn a_tree_moved_between_grants_keeps_its_bytes_modes_and_links() {
    let world = World::new();
    // Longer than one chunk, and not text.
    let binary = b"\x00\xff\x80".repeat(1_500_000);
    world.write("tree/deep/data.bin", &binary);
    world.write("tree/.run", "script");
    world.chmod("tree/.run", 0o751);
    world.chmod("tree/deep", 0o710);
    world.mkdir("tree/empty");
    world.symlink("deep/data.bin", "tree/link");

    two_grants(&world).rename("tree", "other/tree").ok();

    assert!(!world.exists("tree"));
    assert_eq!(
        world.names("../other/tree"),
        [".run", "deep", "empty", "link"]
    );
    assert!(world.bytes("../other/tree/deep/data.bin") == binary);
    assert_eq!(world.mode("../other/tree/.run"), 0o751);
    assert_eq!(world.mode("../other/tree/deep"), 0o710);
    assert_eq!(
        fs::read_link(world.path("../other/tree/link")).unwrap(),
        Path::new("deep/data.bin")
    );
}

#[test]
fn a_failed_move_between_grants_leaves_the_source_whole() {
    let world = World::new();
    world.write("tree/a.txt", "kept");
    world.mkfifo("tree/pipe");

    assert!(!two_grants(&world).rename("tree", "other/tree").is_ok());

    assert_eq!(world.names("tree"), ["a.txt", "pipe"]);
    assert!(world.names("../other").is_empty());
}

#[test]
fn nothing_moves_into_or_out_of_a_read_only_grant() {
    let world = World::new();
    let other = world.sibling("other");
    world.write("mine.txt", "");
    world.write("../other/theirs.txt", "");
    let mut peer = world.granted(&["--write", &world.root, "--read", &other]);
    peer.grant(&other);

    peer.rename("mine.txt", "other/mine.txt").denied();
    peer.rename("other/theirs.txt", "theirs.txt").denied();

    assert_eq!(world.names("."), ["mine.txt"]);
    assert_eq!(world.names(&other), ["theirs.txt"]);
}
