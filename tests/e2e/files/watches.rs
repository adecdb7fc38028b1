//! `files/watch`: what is reported, in which spelling, and what never is.

use serde_json::json;

use crate::support::{Code, World, assert_timestamp};

#[test]
fn a_watch_reports_creation_change_and_deletion() {
    let world = World::new();
    let mut peer = world.reader();
    peer.watch(json!({"path": world.root}));

    let path = world.write("a.txt", "");
    let first = peer.notification("notifications/files/changed");
    assert_eq!(first["event"], "created");
    assert_eq!(first["path"], path);
    assert_timestamp(&first["timestamp"]);

    world.write("a.txt", "changed");
    peer.changes_until("modified", &path);
    world.remove("a.txt");
    peer.changes_until("deleted", &path);
}

#[test]
fn events_use_the_spelling_of_the_watch() {
    let world = World::new();
    world.symlink(&world.mkdir("src"), "link");

    for (index, spelling) in ["src", "project/src", "link"].into_iter().enumerate() {
        let mut peer = world.reader();
        peer.watch(json!({"path": spelling}));
        world.write(&format!("src/{index}"), "");
        assert_eq!(peer.next_change().path, format!("{spelling}/{index}"));
    }
}

#[test]
fn only_the_events_asked_for_are_sent() {
    let world = World::new();
    let mut peer = world.reader();
    let old = world.write("old.txt", "");
    peer.watch(json!({"path": world.root, "events": ["deleted"]}));

    world.write("new.txt", "text");
    world.remove(&old);

    assert_eq!(peer.changes_until("deleted", &old), []);
}

#[test]
fn a_plain_watch_does_not_look_into_subfolders() {
    let world = World::new();
    world.mkdir("sub");
    let mut peer = world.reader();
    peer.watch(json!({"path": world.root}));

    let deep = world.write("sub/deep.txt", "");
    let earlier = peer.changes_until("created", &world.write("last.txt", ""));

    assert!(
        earlier.iter().all(|change| change.path != deep),
        "{earlier:?}"
    );
}

#[test]
fn a_recursive_watch_follows_new_and_renamed_subfolders() {
    let world = World::new();
    world.mkdir("src/old");
    world.write("staging/deep/present.txt", "");
    let mut peer = world.reader();
    peer.watch(json!({"path": "src", "recursive": true}));

    world.write("src/old/a.txt", "");
    peer.changes_until("created", "src/old/a.txt");

    world.rename("staging", "src/new");
    peer.changes_until("created", "src/new/deep/present.txt");

    world.rename("src/new", "src/renamed");
    peer.changes_until("created", "src/renamed");
    world.write("src/renamed/deep/later.txt", "");
    peer.changes_until("created", "src/renamed/deep/later.txt");
}

#[test]
fn a_save_by_rename_is_a_modification() {
    let world = World::new();
    let path = world.write("a.txt", "old");
    let mut peer = world.reader();
    peer.watch(json!({"path": world.root}));

    world.save_by_rename("a.txt", "new");

    let earlier = peer.changes_until("modified", &path);
    assert!(
        earlier.iter().all(|change| change.path != path),
        "{earlier:?}"
    );
}

#[test]
fn another_sessions_write_is_a_modification_and_its_temp_file_is_not_named() {
    let world = World::new();
    let path = world.write("a.txt", "old");
    let mut peer = world.reader();
    peer.watch(json!({"path": world.root}));

    world.writer().write("a.txt", "new").ok();

    assert_eq!(peer.changes_until("modified", &path), []);
}

#[test]
fn a_watch_never_names_what_is_denied_or_outside() {
    let world = World::new();
    let other = world.sibling("other");
    world.symlink(&other, "exit");
    world.mkdir(".ssh");
    world.mkdir("leaving");
    let mut peer = world.granted(&["--read", ".", "--deny", "*.secret"]);
    peer.watch(json!({"path": world.root, "recursive": true}));
    peer.call("files/watch", json!({"path": ".ssh"})).denied();
    world.rename("leaving", "../other/left");
    peer.changes_until("deleted", &world.path("leaving"));

    for path in [
        ".env",
        "a.secret",
        ".ssh/known_hosts",
        "../other/a.txt",
        "../other/left/a.txt",
    ] {
        world.write(path, "x");
    }

    assert_eq!(
        peer.changes_until("created", &world.write("last.txt", "")),
        []
    );
}

#[test]
fn unwatch_ends_one_watch_and_leaves_the_others() {
    let world = World::new();
    world.mkdir("a");
    world.mkdir("b");
    let mut peer = world.reader();
    let ended = [
        peer.watch(json!({"path": "a"})),
        peer.watch(json!({"path": "project/b"})),
    ];
    peer.watch(json!({"path": "b"}));

    for id in ended {
        assert_eq!(
            peer.call("files/unwatch", json!({"watchId": id})).ok()["unwatched"],
            true
        );
        assert_eq!(
            peer.call("files/unwatch", json!({"watchId": id})).ok()["unwatched"],
            false
        );
    }
    world.write("a/unseen", "");
    world.write("b/seen", "");

    assert_eq!(peer.changes_until("created", "b/seen"), []);
}

#[test]
fn a_watch_needs_an_existing_path_and_known_events() {
    let world = World::new();
    let mut peer = world.reader();

    peer.call("files/watch", json!({"path": "missing"}))
        .fails(Code::FileNotFound);
    peer.call("files/watch", json!({"path": ".", "events": ["exploded"]}))
        .fails(Code::InvalidParams);
}

#[test]
fn a_session_has_at_most_256_watches() {
    let world = World::new();
    let mut peer = world.reader();
    for index in 0..256 {
        peer.watch(json!({"path": world.mkdir(&index.to_string())}));
    }

    peer.call("files/watch", json!({"path": "."}))
        .fails(Code::QuotaExceeded);
}
