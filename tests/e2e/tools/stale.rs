//! A whole-file write over a save that the peer has not seen.

use std::fs;

use serde_json::json;

use crate::support::{Code, Peer, World};

/// A small file is compared by its bytes, and a large one by its version.
fn paddings() -> [String; 2] {
    [String::new(), "padding\n".repeat(10_000)]
}

fn save_keeping_time(world: &World, path: &str, content: &str) {
    let modified = fs::metadata(world.path(path)).unwrap().modified().unwrap();
    fs::write(world.path(path), content).unwrap();
    let file = fs::File::open(world.path(path)).unwrap();
    file.set_modified(modified).unwrap();
}

fn move_file(host: &mut Peer, from: &str, to: &str) {
    host.tool("move_file", json!({"source": from, "destination": to}))
        .ok();
}

#[track_caller]
fn assert_refused(host: &mut Peer, path: &str) {
    host.write_file(path, "lost")
        .fails(Code::ConcurrencyConflict)
        .mentions("read it again");
}

#[test]
fn every_way_of_reading_guards_a_later_save_and_clears_the_refusal() {
    let world = World::new();
    let mut host = world.host();
    let ways: [fn(&mut Peer, &str); 5] = [
        |host, path| drop(host.read_text(path).ok()),
        |host, path| {
            drop(
                host.tool("read_text_file", json!({"path": path, "tail": 1}))
                    .ok(),
            )
        },
        |host, path| {
            drop(
                host.tool("read_multiple_files", json!({"paths": [path]}))
                    .ok(),
            )
        },
        |host, path| assert!(host.tool("read_media_file", json!({"path": path})).is_ok()),
        |host, path| {
            drop(
                host.call("resources/read", json!({"uri": format!("file://{path}")}))
                    .ok(),
            )
        },
    ];

    for (index, read) in ways.iter().enumerate() {
        let path = world.write(&format!("{index}.png"), "one\n");
        read(&mut host, &path);
        world.save_by_rename(&path, "mine\n");

        assert_refused(&mut host, &path);
        host.info(&path, "version");
        assert_refused(&mut host, &path);
        assert_eq!(world.text(&path), "mine\n");
        read(&mut host, &path);
        host.write_file(&path, "new").ok();
    }
}

#[test]
fn a_save_that_keeps_size_and_time_is_noticed() {
    for padding in paddings() {
        let world = World::new();
        world.write("a", format!("one\n{padding}"));
        world.symlink("a", "link");
        let mut host = world.host();
        host.read_text("link").ok();
        let version = host.info("a", "version");

        save_keeping_time(&world, "a", &format!("two\n{padding}"));

        assert_refused(&mut host, "a");
        assert_refused(&mut host, "link");
        let mut write = json!({"path": "a", "content": "new", "ifVersion": version});
        host.tool("write_file", write.clone())
            .fails(Code::ConcurrencyConflict);
        write["ifVersion"] = host.info("a", "version").into();
        host.tool("write_file", write).ok();
        host.write_file("a", "newer").ok();
    }
}

#[test]
fn own_changes_neither_cause_nor_clear_a_refusal() {
    for (padding, is_saved) in paddings()
        .iter()
        .flat_map(|each| [(each, false), (each, true)])
    {
        let world = World::new();
        let other = world.sibling("other");
        world.write("d/a", format!("one\n{padding}"));
        let mut host = world.serve(&["--no-sync", &world.root, &other]);
        host.read_text("d/a").ok();
        if is_saved {
            world.write("d/a", format!("one\nmine\n{padding}"));
        }

        host.edit("d/a", "one", "two").ok();
        host.tool("append_file", json!({"path": "d/a", "content": "end"}))
            .ok();
        host.tool("undo_change", json!({})).ok();
        move_file(&mut host, "d/a", "d/b");
        move_file(&mut host, "d", "e");
        crate::support::session::delete(&mut host, "e/b").ok();
        host.tool("undo_change", json!({})).ok();
        let last = format!("{other}/c");
        move_file(&mut host, "e/b", &last);

        if !is_saved {
            host.write_file(&last, "new").ok();
            host.write_file(&last, "newer").ok();
            world.write(&last, "mine");
        }
        assert_refused(&mut host, &last);
    }
}

#[test]
fn a_write_that_loses_no_save_goes_through() {
    let world = World::new();
    let mut host = world.host();
    for name in ["removed", "chmod", "same"] {
        world.write(name, "one");
        host.read_text(name).ok();
    }
    world.remove("removed");
    world.chmod("chmod", 0o700);
    world.write("same", "new");

    for name in ["removed", "chmod", "same"] {
        host.write_file(name, "new").ok();
        host.write_file(name, "newer").ok();
    }
}

#[test]
fn a_version_outlasts_the_sessions_own_move() {
    let world = World::new();
    world.write("a", "one");
    let mut host = world.host();
    let version = host.info("a", "version");

    move_file(&mut host, "a", "b");
    move_file(&mut host, "b", "c");

    host.tool(
        "write_file",
        json!({"path": "c", "content": "new", "ifVersion": version}),
    )
    .ok();
}

#[test]
fn files_write_is_refused_too_but_not_an_append() {
    let world = World::new();
    let path = world.write("a", "one");
    let mut peer = world.writer();
    peer.text(&path);
    world.write("a", "mine");

    peer.call(
        "files/write",
        json!({"path": path, "content": "!", "append": true}),
    )
    .ok();
    peer.write(&path, "lost").fails(Code::ConcurrencyConflict);

    assert_eq!(peer.text(&path), "mine!");
    peer.write(&path, "new").ok();
}

#[test]
fn a_blanked_credential_is_not_taken_for_a_save() {
    let world = World::new();
    let path = world.write("a/.npmrc", "//example.com/:_authToken=abcdef123456\n");
    let mut peer = world.granted(&["--write", &world.root, "--protect", "!.npmrc"]);

    let shown = peer.text(&path);
    peer.write(&path, &format!("{shown}fund=false\n")).ok();

    assert!(!shown.contains("abcdef123456"));
    assert!(world.text(&path).ends_with("abcdef123456\nfund=false\n"));
}

#[test]
fn a_save_over_a_file_that_the_peer_wrote_is_guarded_too() {
    let world = World::new();
    let mut host = world.host();
    for padding in paddings() {
        let name = format!("new-{}", padding.len());
        host.write_file(&name, &format!("first\n{padding}")).ok();
        host.write_file(&name, &format!("second\n{padding}")).ok();
        world.write(&name, "the user's own\n");
        assert_refused(&mut host, &name);
        host.read_text(&name).ok();
        host.write_file(&name, "third\n").ok();
    }
}
