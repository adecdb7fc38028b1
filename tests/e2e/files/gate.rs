//! The gate's life, and the renewal of its Landlock rules, as an ordinary peer meets them.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Peer, Process, World};

/// The coordinator, the spawner, and the one grant's two processes.
fn gate_of(world: &World, peer: &Peer) -> Process {
    let worker = world.worker(peer, &world.root);
    let is_gate = |process: &Process| {
        process.pid != worker.pid
            && process.is_running()
            && process.status("PPid") == worker.status("PPid")
    };
    peer.process
        .family()
        .into_iter()
        .find(is_gate)
        .expect("the worker has a gate")
}

#[test]
fn a_file_that_an_editor_saves_by_rename_stays_readable_and_locks_and_watches_last() {
    let world = World::new();
    world.write("held", "x");
    world.write("notes", "0");
    let mut peer = world.writer();
    let lock = peer.lock("held");
    peer.watch(json!({"path": "."}));

    for round in 1..20 {
        world.save_by_rename("notes", &round.to_string());
        world.write(&format!("new{round}/a"), "a");
        assert_eq!(peer.text("notes"), round.to_string());
        assert_eq!(peer.text(&format!("new{round}/a")), "a");
    }

    assert!(world.is_locked("held"));
    world.write("last", "");
    peer.changes_until("created", "./last");
    assert!(peer.unlock(&lock));
}

#[test]
fn files_at_the_top_stay_readable_from_save_to_save_whoever_makes_it() {
    let world = World::new();
    world.write(".env", "secret");
    let mut peer = world.writer();

    for round in 0..12 {
        let (name, text) = (["a", "a", "b"][round % 3], round.to_string());
        peer.write(name, &text).ok();
        if round % 2 == 0 {
            world.save_by_rename(name, &text);
        }
        assert_eq!(peer.text(name), text);
        peer.read(".env").denied();
    }
    assert_eq!(world.names("."), [".env", "a", "b"]);
}

#[test]
fn anything_open_moves_between_the_top_and_a_folder_by_one_rename() {
    use std::os::unix::fs::MetadataExt;
    let world = World::new();
    world.write("file", "x");
    world.write(".config/tool/settings", "x");
    world.write("src/a", "a");
    world.symlink("file", "link");
    let inode = |path: &str| std::fs::symlink_metadata(world.path(path)).unwrap().ino();
    let mut peer = world.writer();
    assert_eq!(peer.text("src/a"), "a");

    for name in ["file", "link", ".config"] {
        let before = inode(name);
        peer.rename(name, "src/moved").ok();
        assert_eq!(inode("src/moved"), before, "{name}");
        peer.rename("src/moved", name).ok();
    }
    assert_eq!(peer.text(".config/tool/settings"), "x");
}

#[test]
fn a_gate_that_dies_is_replaced_with_its_worker() {
    let world = World::new();
    world.write("a", "a");
    let mut peer = world.writer();
    let lock = peer.lock("a");
    let worker = world.worker(&peer, &world.root);

    gate_of(&world, &peer).end_with(Signal::KILL);

    let lost = peer.notification("notifications/files/lost");
    assert_eq!(lost["lockIds"], json!([lock]));
    assert!(!worker.is_running());
    assert_eq!(peer.text("a"), "a");
}

#[test]
fn a_revocation_has_killed_even_a_stopped_gate() {
    let world = World::new();
    let mut peer = world.broker(&["--write", &world.root]);
    let grant = peer.grant(&world.root);
    let gate = gate_of(&world, &peer);
    gate.freeze();

    world.cli(&["revoke", &grant]).succeeds();

    assert!(!gate.is_running());
}
