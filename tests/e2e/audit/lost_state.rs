//! The state folder, or a part of it, goes away under a live session.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::json;

use crate::support::session::{delete, session_id};
use crate::support::tools::edit_of;
use crate::support::{Code, Peer, World, eventually, until_some_round};

/// Beneath the state folder. Each of these holds the session's log.
const LOG: [&str; 3] = ["", "audit", "audit/SESSION.jsonl"];
const OTHER_PARTS: [&str; 8] = [
    "sessions",
    "sessions/SESSION",
    "sessions/SESSION/undo-000001.log",
    "scopes",
    "scopes/SESSION",
    "live",
    "live/SESSION",
    "locks",
];

#[derive(Clone, Copy, Debug)]
enum Loss {
    Removed,
    MovedAway,
}

fn lose(world: &World, peer: &Peer, part: &str, loss: Loss) {
    println!("{part:?} is {loss:?}");
    let path = Path::new(&world.state)
        .join("grantfs")
        .join(part.replace("SESSION", &session_id(world, peer)));
    match loss {
        Loss::MovedAway => fs::rename(path, format!("{}/away", world.home)).unwrap(),
        Loss::Removed if path.is_dir() => fs::remove_dir_all(path).unwrap(),
        Loss::Removed => fs::remove_file(path).unwrap(),
    }
}

fn losses(parts: &[&'static str]) -> Vec<(&'static str, Loss)> {
    parts
        .iter()
        .flat_map(|part| [(*part, Loss::Removed), (*part, Loss::MovedAway)])
        .collect()
}

fn project() -> World {
    let world = World::new();
    world.write("a.txt", "precious");
    world.write("folder/b.txt", "precious");
    world
}

#[test]
fn no_tool_changes_anything_once_a_part_of_the_state_is_gone() {
    let changes = [
        ("write_file", json!({"path": "a.txt", "content": "lost"})),
        (
            "write_file",
            json!({"path": "a.txt", "content": "more", "append": true}),
        ),
        ("write_file", json!({"path": "new/c.txt", "content": "new"})),
        ("edit_file", edit_of("a.txt", "precious", "lost")),
        (
            "edit_files",
            json!({"files": [edit_of("a.txt", "precious", "lost")]}),
        ),
        ("create_directory", json!({"path": "new"})),
        (
            "move_file",
            json!({"source": "folder", "destination": "moved"}),
        ),
        (
            "copy_path",
            json!({"source": "a.txt", "destination": "copy"}),
        ),
        ("delete_path", json!({"path": "folder", "recursive": true})),
    ];
    for (part, loss) in losses(&[&LOG[..], &OTHER_PARTS].concat()) {
        let world = project();
        let mut host = world.host();
        host.write_file("first.txt", "text").ok();
        let before = world.tree();

        lose(&world, &host, part, loss);

        for (tool, arguments) in &changes {
            host.tool(tool, arguments.clone())
                .fails(Code::IoError)
                .mentions("estart");
        }
        assert!(!host.tool("undo_change", json!({})).is_ok());
        before.assert_same(&world.tree(), part);
    }
}

#[test]
fn no_files_method_changes_anything_once_a_part_of_the_state_is_gone() {
    let changes = [
        ("files/write", json!({"path": "a.txt", "content": "lost"})),
        (
            "files/write",
            json!({"path": "a.txt", "content": "lost", "offset": 2}),
        ),
        ("files/create", json!({"path": "new", "type": "file"})),
        ("files/create", json!({"path": "new", "type": "directory"})),
        (
            "files/rename",
            json!({"oldPath": "first.txt", "newPath": "a.txt", "overwrite": true}),
        ),
        ("files/delete", json!({"path": "a.txt"})),
    ];
    for (part, loss) in losses(&[&LOG[..], &OTHER_PARTS].concat()) {
        let world = project();
        let mut peer = world.granted(&["--no-sync", "--write", &world.root]);
        peer.write("first.txt", "text").ok();
        let before = world.tree();

        lose(&world, &peer, part, loss);

        for (method, params) in &changes {
            peer.call(method, params.clone())
                .fails(Code::IoError)
                .mentions("estart");
        }
        before.assert_same(&world.tree(), part);
    }
}

#[test]
fn no_contents_leave_once_the_log_is_gone() {
    let reads = [
        ("read_text_file", json!({"path": "a.txt"})),
        ("read_text_file", json!({"path": "a.txt", "tail": 1})),
        ("read_media_file", json!({"path": "a.txt"})),
        ("read_multiple_files", json!({"paths": ["a.txt"]})),
        ("search_content", json!({"path": ".", "pattern": "prec"})),
        (
            "write_file",
            json!({"path": "a.txt", "content": "", "dryRun": true}),
        ),
        ("edit_file", edit_of("a.txt", "preciouz", "")),
    ];
    for (part, loss) in losses(&LOG) {
        let world = project();
        let mut host = world.host();
        let mut peer = world.reader();
        lose(&world, &host, part, loss);
        if part.contains("SESSION") {
            lose(&world, &peer, part, loss);
        }

        for (tool, arguments) in &reads {
            let reply = host.tool(tool, arguments.clone()).0.to_string();
            assert!(
                reply.contains("IO_ERROR") && reply.contains("estart"),
                "{tool}: {reply}"
            );
            assert!(!reply.contains("precious"), "{tool}: {reply}");
        }
        peer.read("a.txt").fails(Code::IoError).mentions("estart");
    }
}

#[test]
fn a_state_folder_that_another_session_made_anew_does_not_count() {
    let world = project();
    let mut host = world.host();
    lose(&world, &host, "", Loss::Removed);
    let _other = world.host();

    delete(&mut host, "a.txt")
        .fails(Code::IoError)
        .mentions("estart");

    assert_eq!(world.text("a.txt"), "precious");
}

#[test]
fn a_restarted_session_records_and_undoes_again() {
    for part in [&LOG[..], &OTHER_PARTS].concat() {
        let world = project();
        let mut host = world.host();
        host.write_file("first.txt", "text").ok();
        lose(&world, &host, part, Loss::Removed);
        delete(&mut host, "a.txt")
            .fails(Code::IoError)
            .mentions("estart");
        host.finish();

        delete(&mut world.host(), "a.txt").ok();

        assert!(
            world
                .cli(&["log", "--changes", "--path", "a.txt"])
                .succeeds()
                .contains("delete")
        );
        world.cli(&["undo"]).succeeds();
        assert_eq!(world.text("a.txt"), "precious");
    }
}

#[test]
fn a_copy_in_the_place_of_the_state_folder_does_not_count() {
    let world = project();
    let mut host = world.host();
    host.write_file("first.txt", "text").ok();
    lose(&world, &host, "", Loss::MovedAway);
    let copy = [
        "-a",
        &format!("{}/away", world.home),
        &format!("{}/grantfs", world.state),
    ];
    world.run(world.program("cp").args(copy)).succeeds();

    delete(&mut host, "a.txt")
        .fails(Code::IoError)
        .mentions("estart");

    assert_eq!(world.text("a.txt"), "precious");
}

#[test]
fn a_delete_that_loses_the_state_halfway_does_not_claim_to_have_put_everything_back() {
    let is_stopped_halfway = || {
        let world = World::new();
        // More than one batch of steps.
        (0..600).for_each(|number| drop(world.write(&format!("tree/{number}"), "precious")));
        let original = world.tree();
        let mut host = world.host();
        let id = host.send_tool("delete_path", json!({"path": "tree", "recursive": true}));
        eventually("the delete has begun", || {
            // The whole delete can fit between two of `eventually`'s looks.
            (0..1000).any(|_| !world.exists("tree/0") || !world.exists("tree/99"))
        });
        host.process.freeze();
        fs::remove_dir_all(format!("{}/grantfs", world.state)).unwrap();
        host.process.signal(Signal::CONT);

        let outcome = host.outcome(id);

        assert_eq!(
            outcome.text().contains("was put back"),
            world.tree() == original,
            "{}",
            outcome.text()
        );
        !outcome.is_ok()
    };
    until_some_round("the delete was stopped halfway", is_stopped_halfway);
}

/// To the coordinator, a limit on the size of its files is a full disk.
fn fill_disk(peer: &Peer, is_full: bool) {
    let limit = Rlimit {
        current: is_full.then_some(1),
        maximum: None,
    };
    let pid = Pid::from_raw(peer.process.pid as i32);
    prlimit(pid, Resource::Fsize, limit).unwrap();
}

#[test]
fn no_contents_leave_while_the_log_is_full() {
    let world = project();
    let mut host = world.host();
    let dry_run = json!({"path": "a.txt", "content": "", "dryRun": true});
    for (tool, arguments) in [
        ("read_text_file", json!({"path": "a.txt"})),
        ("read_media_file", json!({"path": "a.txt"})),
        ("read_multiple_files", json!({"paths": ["a.txt", "none"]})),
        ("search_content", json!({"path": ".", "pattern": "prec"})),
        ("write_file", dry_run),
    ] {
        fill_disk(&host, true);
        let refused = host.tool(tool, arguments.clone());
        assert!(!refused.0.to_string().contains("precious"), "{tool}");
        refused.fails(Code::IoError).mentions("make room");
        host.tool("list_directory", json!({"path": "."})).ok();

        fill_disk(&host, false);
        assert!(host.tool(tool, arguments).is_ok(), "{tool}");
    }
}

#[test]
fn a_read_that_the_full_log_refuses_shows_no_save_and_keeps_no_lock() {
    let world = project();
    let (mut host, mut peer) = (world.host(), world.reader());
    host.read_text("a.txt").ok();
    world.write("a.txt", "saved");
    fill_disk(&host, true);
    fill_disk(&peer, true);

    host.read_text("a.txt").fails(Code::IoError);
    let locking = json!({"path": "a.txt", "keepLocked": true});
    peer.call("files/read", locking).fails(Code::IoError);

    fill_disk(&host, false);
    let refused = host.write_file("a.txt", "lost");
    assert!(refused.text().contains("read it again"));
    host.read_text("a.txt").ok();
    host.write_file("a.txt", "new").ok();
}

#[test]
fn no_dialog_shows_a_diff_while_the_log_is_full() {
    let world = project();
    let mut host = world.serve(&["--ask", "overwrite", &world.root]);
    let call = json!({
        "name": "write_file",
        "arguments": {"path": "a.txt", "content": "new"},
        "_meta": {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
        },
    });

    fill_disk(&host, true);
    let refused = host.call("tools/call", call.clone()).ok().to_string();
    assert!(!refused.contains("precious"), "{refused}");
    assert!(refused.contains("make room"), "{refused}");

    fill_disk(&host, false);
    let asked = host.call("tools/call", call).ok().to_string();
    assert!(asked.contains("precious"), "{asked}");
}
