//! Filesystems that lack something: rename flags, hard links, modes, or replacing a file at all.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::support::filesystem::{Quirk, with_quirks};
use crate::support::{Code, Peer, World};

fn host(world: &World, quirks: &[Quirk], ops: &str) -> Peer {
    let grant = format!("{ops}={}", world.root);
    with_quirks(quirks, || world.serve(&["--allow", &grant]))
}

fn inode(world: &World, path: &str) -> u64 {
    fs::metadata(world.path(path)).unwrap().ino()
}

#[test]
fn without_rename_flags_a_grant_that_may_not_delete_moves_but_never_overwrites() {
    for ops in ["read,list,write,rename", "read,list,rename"] {
        let world = World::new();
        world.write("folder/a", "a");
        world.write("taken", "mine");
        let mut host = host(&world, &[Quirk::NoRenameFlags], ops);
        let mut rename = |source: &str, destination: &str| {
            host.tool(
                "move_file",
                json!({"source": source, "destination": destination}),
            )
        };

        rename("folder", "moved").ok();
        rename("moved/a", "b").ok();
        rename("b", "taken").fails(Code::AlreadyExists);

        assert_eq!([world.text("b"), world.text("taken")], ["a", "mine"]);
        for _ in 0..2 {
            host.tool("undo_change", json!({})).ok();
        }
        assert_eq!(world.names("."), ["folder", "taken"], "{ops}");
        assert_eq!(world.text("folder/a"), "a");
    }
}

#[test]
fn without_rename_flags_a_kept_lock_follows_a_move() {
    let world = World::new();
    world.write("a", "a");
    let grant = format!("read,list,write,rename={}", world.root);
    let mut peer = with_quirks(&[Quirk::NoRenameFlags], || {
        world.granted(&["--allow", &grant])
    });
    let lock = peer.lock("a");

    let names = json!({"oldPath": "a", "newPath": "b", "lockId": lock});
    peer.call("files/rename", names).ok();

    assert_eq!(world.names("."), ["b"]);
    assert!(world.is_locked("b"));
}

#[test]
fn without_rename_flags_a_drop_box_creates_by_a_link() {
    let world = World::new();
    let mut host = host(&world, &[Quirk::NoRenameFlags], "create");

    host.write_file("report", "first").ok();
    host.write_file("report", "second").denied();

    assert_eq!(world.names("."), ["report"]);
    assert_eq!(world.text("report"), "first");
}

#[test]
fn without_links_either_a_drop_box_is_refused_and_the_advice_works() {
    let world = World::new();
    let quirks = [Quirk::NoRenameFlags, Quirk::NoHardLinks];

    let refusal = host(&world, &quirks, "create").write_file("report", "x");
    refusal.denied().mentions("grant write");
    assert!(world.names(".").is_empty());

    host(&world, &quirks, "write")
        .write_file("report", "x")
        .ok();
}

#[test]
fn a_file_that_cannot_be_replaced_is_saved_and_restored_in_place() {
    for quirk in [Quirk::MountPoints, Quirk::NoChmod] {
        let world = World::new();
        let long = "long ".repeat(100_000);
        world.write("a", "port = 1\n");
        world.chmod("a", 0o754);
        let before = inode(&world, "a");
        let mut host = host(&world, &[quirk], "read,list,write");

        host.edit("a", "1", "2").ok();
        host.write_file("a", &long).ok();
        assert_eq!(world.text("a"), long);
        host.write_file("a", "short").ok();
        assert_eq!(world.text("a"), "short");

        for restored in [&long, "port = 2\n", "port = 1\n"] {
            host.tool("undo_change", json!({})).ok();
            assert_eq!(world.text("a"), restored);
        }
        assert_eq!((inode(&world, "a"), world.mode("a")), (before, 0o754));
        assert_eq!(world.names("."), ["a"]);
    }
}

#[test]
fn a_save_in_place_does_not_reach_a_hard_link_outside() {
    for quirk in [Quirk::MountPoints, Quirk::NoChmod] {
        let world = World::new();
        fs::hard_link(&world.canary, world.path("a")).unwrap();
        let before = world.text("a");

        let outcome = host(&world, &[quirk], "write").write_file("a", "new");

        outcome.fails(Code::IoError).mentions("hard links");
        assert_eq!(world.text("a"), before);
    }
}

#[test]
fn without_chmod_a_copy_is_private_and_executable_is_refused() {
    let world = World::new();
    world.write("folder/a", "a");
    let mut host = host(&world, &[Quirk::NoChmod], "read,list,write");

    let copy = json!({"source": "folder", "destination": "copy", "recursive": true});
    host.tool("copy_path", copy).ok();
    assert_eq!(
        (world.text("copy/a"), world.mode("copy/a")),
        ("a".into(), 0o600)
    );

    for path in ["folder/a", "new"] {
        let script = json!({"path": path, "content": "ls", "executable": true});
        host.tool("write_file", script)
            .fails(Code::IoError)
            .mentions("refuses chmod");
    }
    assert_eq!(world.text("folder/a"), "a");
    assert!(!world.exists("new"));
}

#[test]
fn a_session_runs_without_a_preloaded_library() {
    let world = World::new();
    // The loader reports what it loads. Only root could read the session's `/proc/PID/maps`.
    let _host = world.host_after("export LD_PRELOAD=libutil.so.1 LD_DEBUG=libs; exec 2>report");

    let report = world.text("report");

    let (first, rest) = report.split_once("transferring control").unwrap();
    assert!(first.contains("libutil"));
    assert!(rest.contains("transferring control") && !rest.contains("libutil"));
}
