//! `append_file` and `copy_file`.

use std::fs::File;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use super::utf16le;
use crate::support::tools::Outcome;
use crate::support::{Code, Peer, World};

fn append(host: &mut Peer, path: &str, content: &str) -> Outcome {
    host.tool("append_file", json!({"path": path, "content": content}))
}

fn copy(host: &mut Peer, source: &str, destination: &str) -> Outcome {
    let arguments = json!({"source": source, "destination": destination});
    host.tool("copy_file", arguments)
}

#[test]
fn an_append_creates_or_extends_a_file_in_its_encoding_and_can_be_undone() {
    let world = World::new();
    world.write("wide", utf16le("\u{feff}é"));
    let mut host = world.host();

    let said = append(&mut host, "log", "one").ok();
    append(&mut host, "wide", "ü").ok();
    append(&mut host, "log", "two").ok();

    assert_eq!(said, "Successfully appended to log");
    assert_eq!(world.text("log"), "onetwo");
    assert_eq!(world.bytes("wide"), utf16le("\u{feff}éü"));
    host.tool("undo_change", json!({})).ok();
    assert_eq!(world.text("log"), "one");
}

#[test]
fn a_copy_keeps_the_mode_and_time_never_overwrites_and_can_be_undone() {
    let world = World::new();
    let time = UNIX_EPOCH + Duration::from_secs(1_000_000_000);
    let source = File::open(world.write("d/run", "text")).unwrap();
    source.set_modified(time).unwrap();
    world.chmod("d/run", 0o750);
    let mut host = world.host();

    let said = copy(&mut host, "d/run", "b").ok();

    assert_eq!(said, "Successfully copied d/run to b");
    assert_eq!(world.text("b"), "text");
    assert_eq!(world.mode("b"), 0o750);
    let copied = std::fs::metadata(world.path("b")).unwrap();
    assert_eq!(copied.modified().unwrap(), time);
    copy(&mut host, "d/run", "b").fails(Code::AlreadyExists);
    copy(&mut host, "d", "e").invalid().mentions("copy_path");
    host.tool("undo_change", json!({})).ok();
    assert_eq!(world.names("."), ["d"]);
}

#[test]
fn both_are_held_to_the_policy() {
    let world = World::new();
    world.write(".env", "dummy");
    world.write("a", "text");
    let docs = world.mkdir("docs");
    let mut host = world.serve(&[&world.root, "--read", &docs]);

    copy(&mut host, ".env", "b").denied();
    for path in [".env", ".git/config", "docs/new"] {
        append(&mut host, path, "more").denied();
        copy(&mut host, "a", path).denied();
    }
    let listed = world.serve(&["--read", &world.root]).tool_names();
    assert!(!listed.contains(&"append_file".into()) && !listed.contains(&"copy_file".into()));
}
