//! `files/write`: atomic replacement, writes in place, and what a replaced file keeps.

use std::{fs, thread};

use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde_json::json;

use crate::support::{Code, Peer, World, until_some_round};

#[test]
fn a_write_replaces_the_whole_file_and_leaves_nothing_behind() {
    let world = World::new();
    world.write("a.txt", "a much longer text");
    let mut peer = world.writer();

    let result = peer
        .call("files/write", json!({"path": "a.txt", "content": "é"}))
        .ok();

    assert_eq!(result["bytesWritten"], 2);
    assert_eq!(result.get("lockId"), Some(&json!(null)));
    assert_eq!(result["version"], peer.stat("a.txt").ok()["version"]);
    assert_eq!(world.text("a.txt"), "é");
    assert_eq!(world.names("."), ["a.txt"]);
}

#[test]
fn a_new_file_needs_create_and_an_existing_parent() {
    let world = World::new();
    let mut peer = world.granted(&["--write", &world.root, "--no-sync"]);

    peer.call("files/write", json!({"path": "a.txt", "content": "x"}))
        .fails(Code::FileNotFound);
    peer.write("missing/a.txt", "x").fails(Code::FileNotFound);
    assert!(world.names(".").is_empty());

    peer.write("a.txt", "x").ok();
    assert_eq!(world.text("a.txt"), "x");
}

#[test]
fn content_is_stored_in_the_encoding_given() {
    let world = World::new();
    let mut peer = world.writer();
    let cases: [(&str, &str, &[u8]); 3] = [
        ("base64", "AP+A", b"\x00\xff\x80"),
        ("latin1", "café", b"caf\xe9"),
        ("utf-16le", "hé", b"h\0\xe9\0"),
    ];

    for (encoding, content, bytes) in cases {
        let params = json!({"path": "a", "create": true, "encoding": encoding, "content": content});
        assert_eq!(
            peer.call("files/write", params).ok()["bytesWritten"],
            bytes.len()
        );
        assert_eq!(world.bytes("a"), bytes, "{encoding}");
    }
}

#[test]
fn content_that_does_not_fit_its_encoding_changes_nothing() {
    let world = World::new();
    world.write("a.txt", "old");
    let mut peer = world.writer();

    for (encoding, content) in [("base64", "not base64!"), ("latin1", "日本")] {
        let params = json!({"path": "a.txt", "encoding": encoding, "content": content});
        peer.call("files/write", params).fails(Code::InvalidParams);
    }
    assert_eq!(world.text("a.txt"), "old");
}

#[test]
fn offset_and_append_keep_the_rest_of_the_file() {
    let world = World::new();
    world.write("digits", "0123456789");
    let mut peer = world.writer();

    peer.call(
        "files/write",
        json!({"path": "digits", "content": "ab", "offset": 0}),
    )
    .ok();
    peer.call(
        "files/write",
        json!({"path": "digits", "content": "cd", "offset": 5}),
    )
    .ok();
    peer.call(
        "files/write",
        json!({"path": "digits", "content": "!", "append": true}),
    )
    .ok();

    assert_eq!(world.text("digits"), "ab234cd789!");
}

#[test]
fn if_version_refuses_to_overwrite_somebody_elses_edit() {
    let world = World::new();
    world.write("a.txt", "first");
    let mut peer = world.writer();
    let first = peer.read("a.txt").ok()["version"].take();
    let second = peer
        .call(
            "files/write",
            json!({"path": "a.txt", "content": "second", "ifVersion": first}),
        )
        .ok();

    world.save_by_rename("a.txt", "theirs");

    for append in [false, true] {
        let params = json!({"path": "a.txt", "content": "x", "append": append, "ifVersion": second["version"]});
        peer.call("files/write", params)
            .fails(Code::ConcurrencyConflict);
    }
    assert_eq!(world.text("a.txt"), "theirs");
    assert_eq!(world.names("."), ["a.txt"]);
}

#[test]
fn a_replaced_file_keeps_its_mode_but_not_setuid_or_setgid() {
    let world = World::new();
    let mut peer = world.writer();

    for (before, after) in [(0o600, 0o600), (0o775, 0o775), (0o6755, 0o755)] {
        let name = format!("tool-{before:o}");
        world.write(&name, "old");
        world.chmod(&name, before);
        peer.write(&name, "new").ok();
        assert_eq!(world.mode(&name), after, "from {before:o}");
    }
}

#[test]
fn a_new_file_respects_the_users_umask() {
    let world = World::new();
    let mut peer = Peer::spawn(&mut world.command_after("umask 027", &["broker", "--write", "."]));
    peer.grant(&world.root);

    peer.write("a.txt", "x").ok();
    peer.create("folder", "directory").ok();

    assert_eq!(world.mode("a.txt"), 0o640);
    assert_eq!(world.mode("folder"), 0o750);
}

#[test]
fn a_replaced_file_keeps_its_user_attributes() {
    let world = World::new();
    let path = world.write("a.txt", "old");
    setxattr(&path, "user.colour", b"green", XattrFlags::empty())
        .expect("TMPDIR must support user xattrs");

    world.writer().write("a.txt", "new").ok();

    let mut value = [0; 5];
    getxattr(&path, "user.colour", &mut value).unwrap();
    assert_eq!(&value, b"green");
}

#[test]
fn a_file_without_write_permission_is_not_replaced() {
    let world = World::new();
    world.write("a.txt", "old");
    world.chmod("a.txt", 0o444);

    world.writer().write("a.txt", "new").denied();

    assert_eq!(world.text("a.txt"), "old");
}

#[test]
fn no_write_changes_another_hard_link() {
    let world = World::new();
    let original = world.write(&format!("{}/original", world.sibling("other")), "old");
    for name in ["replaced", "appended", "patched"] {
        fs::hard_link(&original, world.path(name)).unwrap();
    }
    let mut peer = world.writer();

    peer.write("replaced", "new").ok();
    peer.call(
        "files/write",
        json!({"path": "appended", "content": "er", "append": true}),
    )
    .ok();
    peer.call(
        "files/write",
        json!({"path": "patched", "content": "d", "offset": 1}),
    )
    .ok();

    assert_eq!(world.text("replaced"), "new");
    assert_eq!(world.text("appended"), "older");
    assert_eq!(world.text("patched"), "odd");
    assert_eq!(world.text(&original), "old");
}

#[test]
fn another_program_sees_the_old_file_or_the_new_one_and_never_a_mix() {
    let world = World::new();
    let versions = ["a".repeat(100_000), "b".repeat(60_000)];
    world.write("a.txt", &versions[0]);
    let mut peer = world.writer();

    let mut changes_seen = 0;
    until_some_round("the reader saw the file change many times", || {
        thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for version in versions.iter().cycle().take(30) {
                    peer.write("a.txt", version).ok();
                }
            });
            let mut last = world.text("a.txt");
            while !writer.is_finished() {
                let text = world.text("a.txt");
                assert!(versions.contains(&text), "the file was torn");
                changes_seen += usize::from(text != last);
                last = text;
            }
        });
        changes_seen >= 20
    });
}

#[test]
fn requests_on_one_path_take_effect_in_the_order_they_arrived() {
    let world = World::new();
    world.write("log", "");
    let mut peer = world.writer();

    let mut expected = String::new();
    let mut reads = Vec::new();
    for number in 0..40 {
        let line = format!("{number}\n");
        peer.send(
            "files/write",
            json!({"path": "log", "content": line, "append": true}),
        );
        expected += &line;
        reads.push((
            peer.send("files/read", json!({"path": "log"})),
            expected.clone(),
        ));
    }

    for (id, content) in reads {
        assert_eq!(peer.reply(id).ok()["content"], content);
    }
}

/// An ACL in the kernel's format: the owner, one named user, the group, the mask and others.
fn acl(named_user: u32) -> Vec<u8> {
    let entries: [(u16, u16, u32); 5] = [
        (1, 6, !0),
        (2, 4, named_user),
        (4, 0, !0),
        (16, 4, !0),
        (32, 0, !0),
    ];
    let mut bytes = 2_u32.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        bytes.extend([tag.to_le_bytes(), rights.to_le_bytes()].concat());
        bytes.extend(id.to_le_bytes());
    }
    bytes
}

#[test]
fn a_replaced_file_keeps_its_acl_and_gains_none_from_its_folder() {
    const ACCESS: &str = "system.posix_acl_access";
    let world = World::new();
    let (shared, plain) = (
        world.write("shared.txt", "old"),
        world.write("plain.txt", "old"),
    );
    setxattr(&shared, ACCESS, &acl(4242), XattrFlags::empty()).expect("TMPDIR must support ACLs");
    setxattr(
        &world.root,
        "system.posix_acl_default",
        &acl(4343),
        XattrFlags::empty(),
    )
    .unwrap();

    let mut peer = world.writer();
    peer.write("shared.txt", "new").ok();
    peer.write("plain.txt", "new").ok();

    let mut value = [0; 44];
    getxattr(&shared, ACCESS, &mut value).unwrap();
    assert_eq!(value[..], acl(4242));
    assert_eq!(
        getxattr(&plain, ACCESS, &mut value),
        Err(rustix::io::Errno::NODATA)
    );
}

#[test]
fn writes_that_arrive_together_are_each_answered_and_leave_no_lock() {
    let world = World::new();
    let mut peer = world.writer();
    let paths: Vec<_> = (0..100)
        .map(|number| world.write(&format!("{}/{number}", number % 3), "old"))
        .collect();

    let write = |path| peer.send("files/write", json!({"path": path, "content": path}));
    let ids: Vec<_> = paths.iter().map(write).collect();

    for (id, path) in ids.into_iter().zip(&paths) {
        peer.reply(id).ok();
        assert!(world.text(path) == *path && !world.is_locked(path));
    }
}
