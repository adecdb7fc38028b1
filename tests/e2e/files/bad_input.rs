//! Whatever a peer sends or a folder holds, the answer is a clear error and the session goes on.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Code, MIB, Peer, World, assert_memory_bounded};

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const METHOD_NOT_FOUND: i64 = -32601;

#[track_caller]
fn assert_still_serving(world: &World, peer: &mut Peer) {
    assert_eq!(peer.text(&world.write("alive.txt", "alive")), "alive");
}

/// For requests so broken that the reply may or may not carry their id.
fn next_error_number(peer: &mut Peer) -> i64 {
    let reply: Value = serde_json::from_str(&peer.raw_line()).unwrap();
    reply["error"]["code"].as_i64().expect("an error")
}

#[test]
fn malformed_json_is_a_parse_error() {
    let world = World::new();
    let mut peer = world.reader();
    let lines: [&[u8]; 4] = [
        b"hello",
        br#"{"jsonrpc":"2.0","id":1,"#,
        b"{} trailing",
        b"\xff\xfe\x00",
    ];

    for line in lines {
        peer.send_line(line);
        peer.reply(Value::Null).fails_with_number(PARSE_ERROR);
    }
    assert_still_serving(&world, &mut peer);
}

#[test]
fn json_that_is_not_a_request_is_an_invalid_request() {
    let world = World::new();
    let mut peer = world.reader();
    let lines = [
        "42",
        "[]",
        "{}",
        r#"{"jsonrpc":"2.0","id":7,"method":5}"#,
        r#"{"jsonrpc":"1.0","id":7,"method":"files/list","params":{"path":"."}}"#,
        r#"{"jsonrpc":"2.0","id":7,"method":"ping","method":"files/list","params":{"path":"."}}"#,
    ];

    for line in lines {
        peer.send_line(line);
        assert_eq!(next_error_number(&mut peer), INVALID_REQUEST, "{line}");
    }
    assert_still_serving(&world, &mut peer);
}

#[test]
fn an_unknown_method_is_refused_and_an_unknown_notification_ignored() {
    let world = World::new();
    let mut peer = world.reader();

    peer.notify("notifications/unheard-of", json!({}));
    peer.call("files/chmod", json!({"path": "."}))
        .fails_with_number(METHOD_NOT_FOUND);

    assert_still_serving(&world, &mut peer);
    assert!(peer.unclaimed().is_empty());
}

#[test]
fn wrong_params_are_refused_but_meta_is_allowed() {
    let world = World::new();
    world.write("a.txt", "text");
    let mut peer = world.reader();
    let wrong = [
        json!({}),
        json!({"path": 5}),
        json!({"path": "a.txt", "offset": -1}),
        json!({"path": "a.txt", "length": 1.5}),
        json!({"path": "a.txt", "keepLocked": "perhaps"}),
    ];

    for params in wrong {
        peer.call("files/read", params).fails(Code::InvalidParams);
    }
    peer.call("files/read", json!({"path": "a.txt", "ofset": 1}))
        .fails(Code::InvalidParams)
        .mentions("ofset");
    peer.call(
        "files/read",
        json!({"path": "a.txt", "_meta": {"progressToken": 1}}),
    )
    .ok();
}

#[test]
fn a_request_may_arrive_in_pieces_with_a_string_id_and_a_carriage_return() {
    let world = World::new();
    let mut peer = world.reader();

    for byte in br#"{"jsonrpc":"2.0","id":"x\"y","method":"files/stat","params":{"path":"."}}"# {
        peer.send_bytes(&[*byte]);
    }
    peer.send_bytes(b"\r\n");

    assert_eq!(peer.reply("x\"y").ok()["type"], "directory");
}

#[test]
fn a_huge_line_is_refused_without_being_held_in_memory() {
    let world = World::new();
    let mut peer = world.reader();
    let filler = vec![b'x'; MIB];

    peer.send_bytes(br#"{"jsonrpc":"2.0","id":9,"method":"files/read","params":{"path":""#);
    for _ in 0..100 {
        peer.send_bytes(&filler);
    }
    peer.send_line(r#""}}"#);

    assert_eq!(next_error_number(&mut peer), INVALID_REQUEST);
    assert_still_serving(&world, &mut peer);
    assert!(peer.unclaimed().is_empty(), "one line gets one error");
    assert_memory_bounded(&peer.process);
}

#[test]
fn deeply_nested_or_very_wide_json_is_refused() {
    let world = World::new();
    let mut peer = world.reader();
    let nested = "[".repeat(200_000) + &"]".repeat(200_000);
    // As a tree of values, this would take over 64 MiB.
    let wide = format!("[{}0]", "0,".repeat(3_000_000));

    for path in [nested, wide] {
        peer.send_serialized("files/read", &format!(r#"{{"path":{path}}}"#));
        assert!([PARSE_ERROR, INVALID_REQUEST, -32602].contains(&next_error_number(&mut peer)));
    }
    assert_still_serving(&world, &mut peer);
    assert_memory_bounded(&peer.process);
}

#[test]
fn a_nul_or_an_overlong_path_is_invalid() {
    let world = World::new();
    let mut peer = world.writer();
    let encoded_nul = format!("file://{}/a%00b", world.root);

    for path in [
        "a\0b",
        &encoded_nul,
        &"n".repeat(300),
        &"folder/".repeat(10_000),
    ] {
        peer.read(path).fails(Code::InvalidPath);
        peer.write(path, "x").fails(Code::InvalidPath);
    }
    assert!(world.names(".").is_empty());
}

#[test]
fn an_absurd_offset_is_an_error_and_changes_nothing() {
    let world = World::new();
    world.write("a.txt", "old");
    let mut peer = world.writer();

    assert!(
        !peer
            .call(
                "files/write",
                json!({"path": "a.txt", "content": "x", "offset": u64::MAX})
            )
            .is_ok()
    );

    assert_eq!(peer.text("a.txt"), "old");
}

#[test]
fn a_name_that_is_not_utf8_is_listed_and_marked() {
    let world = World::new();
    let folder = world.mkdir("old");
    std::fs::write(Path::new(&folder).join(OsStr::from_bytes(b"caf\xe9")), "").unwrap();
    world.write("old/plain", "");
    let mut peer = world.writer();

    let entries = peer.list("old").ok()["entries"].take();
    assert_eq!(entries[0]["name"], "caf\u{fffd}");
    assert_eq!(entries[0]["lossy"], true);
    assert_ne!(entries[1]["lossy"], true);

    peer.delete_tree("old").ok();
    assert!(!world.exists("old"));
}

#[test]
fn a_fifo_is_refused_instead_of_waited_on() {
    let world = World::new();
    world.mkfifo("pipe");
    let mut peer = world.writer();

    peer.read("pipe").fails(Code::InvalidParams);
    peer.write("pipe", "x").fails(Code::InvalidParams);
    peer.call(
        "files/write",
        json!({"path": "pipe", "content": "x", "append": true}),
    )
    .fails(Code::InvalidParams);

    assert_eq!(peer.stat("pipe").ok()["type"], "other");
}

#[test]
fn a_link_to_an_endless_device_is_not_read() {
    let world = World::new();
    world.symlink("/dev/zero", "zero");

    world.reader().read("zero").denied();
}
