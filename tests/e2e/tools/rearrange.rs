//! Moving, copying and deleting.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Code, MIB, Peer, World};

fn large() -> Vec<u8> {
    (0..=250).cycle().take(MIB + 7).collect()
}

fn make_package(world: &World, at: &str) {
    world.write(&format!("{at}/bin/run"), "#!/bin/sh\n");
    world.chmod(&format!("{at}/bin/run"), 0o750);
    world.write(&format!("{at}/data"), large());
    world.mkdir(&format!("{at}/empty"));
    world.symlink("bin/run", &format!("{at}/start"));
}

#[track_caller]
fn assert_package(world: &World, at: &str) {
    assert_eq!(world.names(at), ["bin", "data", "empty", "start"]);
    assert_eq!(world.mode(&format!("{at}/bin/run")), 0o750);
    assert!(world.bytes(&format!("{at}/data")) == large());
    assert_eq!(
        fs::read_link(world.path(&format!("{at}/start"))).unwrap(),
        Path::new("bin/run")
    );
}

/// A scratch folder that is not on the world's filesystem, and its path.
fn other_filesystem(world: &World) -> (TempDir, String) {
    let device = |path: &str| fs::metadata(path).unwrap().dev();
    let mut places = ["/dev/shm", env!("CARGO_TARGET_TMPDIR")].into_iter();
    let place = places
        .find(|place| device(place) != device(&world.root))
        .expect("a second filesystem");
    let scratch = TempDir::with_prefix_in("e2e-", place).unwrap();
    let path = scratch
        .path()
        .canonicalize()
        .unwrap()
        .to_str()
        .unwrap()
        .to_owned();
    (scratch, path)
}

#[test]
fn a_move_or_a_copy_never_overwrites() {
    let world = World::new();
    world.write("a", "A");
    world.write("b", "B");
    world.mkdir("folder");
    world.symlink("nowhere", "dangling");
    let mut host = world.host();

    for tool in ["move_file", "copy_path"] {
        for destination in ["b", "folder", "dangling"] {
            host.tool(tool, json!({"source": "a", "destination": destination}))
                .fails(Code::AlreadyExists);
        }
    }
    assert_eq!([world.text("a"), world.text("b")], ["A", "B"]);
    assert_eq!(world.names("."), ["a", "b", "dangling", "folder"]);
}

#[test]
fn a_link_is_moved_and_deleted_itself() {
    let world = World::new();
    world.write("folder/a", "kept");
    world.symlink("folder", "link");
    let mut host = world.host();

    host.tool(
        "move_file",
        json!({"source": "link", "destination": "moved"}),
    )
    .ok();
    assert_eq!(
        fs::read_link(world.path("moved")).unwrap(),
        Path::new("folder")
    );
    host.tool("delete_path", json!({"path": "moved", "recursive": true}))
        .ok();

    assert_eq!(world.names("."), ["folder"]);
    assert_eq!(world.text("folder/a"), "kept");
}

#[test]
fn a_folder_is_copied_when_asked_recursively_and_never_into_itself() {
    let world = World::new();
    make_package(&world, "old");
    let mut host = world.host();

    host.tool("copy_path", json!({"source": "old", "destination": "new"}))
        .invalid()
        .mentions("recursive");
    let inward = host.tool(
        "copy_path",
        json!({"source": "old", "destination": "old/in", "recursive": true}),
    );
    assert!(!inward.is_ok());
    host.tool(
        "copy_path",
        json!({"source": "old", "destination": "new", "recursive": true}),
    )
    .ok();

    assert_package(&world, "old");
    assert_package(&world, "new");
}

#[test]
fn a_folder_with_entries_is_deleted_only_when_asked_recursively() {
    let world = World::new();
    make_package(&world, "old");
    world.symlink(&world.outside, "old/bin/door");
    let mut host = world.host();

    let refusal = host.tool("delete_path", json!({"path": "old"}));
    assert!(
        !refusal.is_ok() && refusal.text().contains("recursive"),
        "{}",
        refusal.text()
    );
    assert_package(&world, "old");

    host.tool("delete_path", json!({"path": "old/empty"})).ok();
    host.tool("delete_path", json!({"path": "old", "recursive": true}))
        .ok();
    assert!(world.names(".").is_empty());
    host.tool("delete_path", json!({"path": "old"}))
        .fails(Code::FileNotFound);
}

#[test]
fn a_secret_is_not_carried_off_or_deleted_with_its_folder() {
    let world = World::new();
    world.write("app/.env", "token");
    world.write("app/a", "code");
    let mut host = world.host();

    host.tool("delete_path", json!({"path": "app", "recursive": true}))
        .denied();
    host.tool(
        "copy_path",
        json!({"source": "app", "destination": "copy", "recursive": true}),
    )
    .denied();

    assert_eq!(world.names("."), ["app"]);
    assert_eq!(world.names("app"), [".env", "a"]);
}

#[test]
fn a_folder_moves_to_another_filesystem_and_a_file_moves_back() {
    let world = World::new();
    let (_scratch, other) = other_filesystem(&world);
    make_package(&world, "package");
    let mut host = world.serve(&[&world.root, &other]);
    let moved = format!("{other}/package");

    host.tool(
        "move_file",
        json!({"source": "package", "destination": moved}),
    )
    .ok();
    assert_package(&world, &moved);
    assert!(world.names(".").is_empty());

    host.tool(
        "move_file",
        json!({"source": format!("{moved}/bin/run"), "destination": "run"}),
    )
    .ok();
    assert_eq!(
        (world.text("run"), world.mode("run")),
        ("#!/bin/sh\n".into(), 0o750)
    );
    assert!(world.names(&format!("{moved}/bin")).is_empty());
    host.finish_quietly();
}

#[test]
fn a_move_to_a_full_filesystem_leaves_the_source_whole_and_no_half_copy() {
    let world = World::new();
    let (_scratch, other) = other_filesystem(&world);
    make_package(&world, "package");
    // At most 1 MiB, whichever block size the shell uses.
    let mut command = world.command_after("ulimit -f 1024", &["serve", &world.root, &other]);
    let mut host = Peer::spawn(&mut command).initialized();

    let arguments = json!({"source": "package", "destination": format!("{other}/package")});
    host.tool("move_file", arguments).fails(Code::IoError);

    assert_package(&world, "package");
    assert!(world.names(&other).is_empty());
}

/// More files than one batch holds, of which some cannot be written.
fn make_many(world: &World) {
    for number in 0..300 {
        let path = format!("old/{}/{number}", number / 280);
        world.write(&path, number.to_string().repeat(number));
        world.chmod(&path, [0o644, 0o750, 0o400][number % 3]);
    }
    make_package(world, "old/package");
}

#[test]
fn a_copy_of_many_files_keeps_each_ones_mode_and_time_and_is_undone() {
    let world = World::new();
    make_many(&world);
    let before = world.tree();
    let mut host = world.host();

    let arguments = json!({"source": "old", "destination": "new", "recursive": true});
    host.tool("copy_path", arguments).ok();

    let state = |path: String| {
        let modified = fs::metadata(world.path(&path)).unwrap().modified().unwrap();
        (world.bytes(&path), world.mode(&path), modified)
    };
    for folder in ["0", "1"] {
        let names = world.names(&format!("old/{folder}"));
        assert_eq!(world.names(&format!("new/{folder}")), names);
        for name in names {
            let [old, new] = ["old", "new"].map(|top| state(format!("{top}/{folder}/{name}")));
            assert_eq!(new, old, "{name}");
        }
    }
    assert_package(&world, "new/package");
    host.tool("undo_change", json!({})).ok();
    before.assert_same(&world.tree(), "after the undo");
}

#[test]
fn a_copy_of_many_files_that_fails_leaves_none() {
    let world = World::new();
    make_many(&world);
    let before = world.tree();
    let mut host = world.host_after("ulimit -f 1024");

    let arguments = json!({"source": "old", "destination": "new", "recursive": true});
    host.tool("copy_path", arguments).fails(Code::IoError);

    before.assert_same(&world.tree(), "after the failure");
}
