//! The user's commands: `status`, `revoke`, `disconnect` and `doctor`.

use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::support::{MIB, World, strings};

#[test]
fn status_shows_a_session_with_its_grants() {
    let world = World::new();
    let mut peer = world.broker(&["--read", "."]);
    peer.list(&world.root).denied();
    assert_eq!(world.session(&peer)["grants"], json!([]));

    let grant = peer.grant(&world.root);

    let session = world.session(&peer);
    assert_eq!(session["mode"], "broker");
    assert_eq!(session["pending"], json!([]));
    assert_eq!(session["grants"][0]["id"], grant);
    assert_eq!(
        strings(&session["grants"][0]["operations"]),
        ["list", "read", "watch"]
    );
    assert_eq!(session["grants"][0].get("expiresAt"), Some(&json!(null)));
    assert!(world.worker(&peer, &world.root).is_running());

    let text = world.cli(&["status"]).succeeds();
    assert!(
        text.contains(&grant) && text.contains(&world.root),
        "{text}"
    );

    assert!(peer.finish().success());
    assert_eq!(world.find_session(&peer), None);
}

#[test]
fn status_escapes_control_characters_in_a_peers_path() {
    let world = World::new();
    let mut peer = world.broker(&["--read", "."]);
    peer.grant(&world.mkdir("sly\u{1b}[2J"));

    let text = world.cli(&["status"]).succeeds();

    assert!(
        text.contains("sly") && !text.contains("\u{1b}[2J"),
        "{text:?}"
    );
}

#[test]
fn the_control_folder_is_private() {
    let world = World::new();
    let _peer = world.reader();

    assert_eq!(world.mode(&format!("{}/grantfs", world.runtime)), 0o700);
}

#[test]
fn every_process_of_a_session_is_confined() {
    let world = World::new();
    let peer = world.writer();

    for process in peer.process.family() {
        assert_eq!(process.status("NoNewPrivs"), "1");
        assert_eq!(process.status("CapPrm"), "0000000000000000");
    }
    assert_eq!(peer.process.status("Seccomp"), "2");
    assert_eq!(world.worker(&peer, &world.root).status("Seccomp"), "2");
}

#[test]
fn when_revoke_returns_the_grant_is_over_for_good_and_others_go_on() {
    let world = World::new();
    let other = world.sibling("other");
    let file = world.write("src/a.txt", "text");
    let mut peer = world.broker(&["--write", ".", "--write", &other]);
    let grant = peer.grant(&world.root);
    peer.grant(&other);
    let lock = peer.lock(&file);
    let worker = world.worker(&peer, &world.root);

    world.cli(&["revoke", &grant]).succeeds();

    assert!(!worker.is_running());
    assert!(!world.is_locked(&file));
    peer.read(&file).denied().mentions("revoked");
    assert!(!peer.unlock(&lock));
    peer.write(&format!("{other}/a.txt"), "still granted").ok();

    let revoked = peer.notification("notifications/files/revoked");
    assert_eq!(revoked["grantId"], grant);
    assert_eq!(revoked["path"], world.root);
    assert!(revoked["reason"].is_string());

    assert_eq!(
        peer.consent(&[&world.root, &world.path("src"), &file])["granted"],
        false
    );
    peer.read(&file).denied();
    assert_eq!(world.session(&peer)["grants"].as_array().unwrap().len(), 1);
    world.cli(&["revoke", &grant]).fails(1, &grant);
}

#[test]
fn revoke_fails_the_requests_in_flight_even_on_a_stuck_worker() {
    let world = World::new();
    world.write("a.txt", "old");
    let mut peer = world.broker(&["--write", "."]);
    let grant = peer.grant(&world.root);
    world.worker(&peer, &world.root).freeze();
    let read = peer.send("files/read", json!({"path": world.path("a.txt")}));
    let write = peer.send(
        "files/write",
        json!({"path": world.path("a.txt"), "content": "new"}),
    );

    world.cli(&["revoke", &grant]).succeeds();

    peer.reply(read).denied();
    peer.reply(write).denied();
    assert_eq!(world.text("a.txt"), "old");
}

#[test]
fn revoke_drops_the_replies_that_a_slow_peer_has_not_taken() {
    let world = World::new();
    let file = world.write("large.txt", "x".repeat(MIB));
    let mut peer = world.broker(&["--read", "."]);
    let grant = peer.grant(&world.root);
    let reads: Vec<_> = (0..20)
        .map(|_| peer.send("files/read", json!({"path": file})))
        .collect();
    peer.wait_for_output();
    // Time for more replies to queue up. Too little could hide a fault, but not feign one.
    thread::sleep(Duration::from_millis(500));

    world.cli(&["revoke", &grant]).succeeds();

    let half_written = peer.raw_line();
    assert!(
        half_written.ends_with('x') && half_written.len() < MIB,
        "the line must stop where it was"
    );
    for id in reads {
        peer.reply(id).denied();
    }
}

#[test]
fn revoke_also_ends_the_grants_beneath() {
    let world = World::new();
    let out = world.mkdir("out");
    let mut peer = world.broker(&["--read", ".", "--write", &out]);
    let grant = peer.grant(&world.root);
    let inner = world.worker(&peer, &out);

    world.cli(&["revoke", &grant]).succeeds();

    assert!(!inner.is_running());
    peer.list(&out).denied();
    assert_eq!(world.session(&peer)["grants"], json!([]));
}

#[test]
fn a_revoked_path_stays_denied_inside_a_wider_grant() {
    let world = World::new();
    let secret = world.write("app/private/a.txt", "secret");
    world.symlink(&secret, "link");
    let mut peer = world.broker(&["--write", "."]);
    let inner = peer.grant(&world.path("app/private"));
    peer.grant(&world.root);
    peer.watch(json!({"path": world.root, "recursive": true}));

    world.cli(&["revoke", &inner]).succeeds();

    peer.read(&secret).denied();
    peer.read(&world.path("link")).denied();
    peer.rename(&world.path("app"), &world.path("moved"))
        .denied();
    peer.delete_tree(&world.path("app")).denied();
    let names = peer.names(json!({"path": world.root, "recursive": true}));
    assert!(
        !names.iter().any(|name| name.ends_with("a.txt")),
        "{names:?}"
    );
    world.write(&secret, "changed");
    assert_eq!(
        peer.changes_until("created", &world.write("last.txt", "")),
        []
    );
}

#[test]
fn disconnect_ends_one_session_and_frees_its_locks() {
    let world = World::new();
    world.write("a.txt", "text");
    let (mut ended, mut kept) = (world.writer(), world.writer());
    ended.lock("a.txt");
    let worker = world.worker(&ended, &world.root);
    let session = world.session(&ended);
    let id = session["id"].as_str().unwrap();

    world.cli(&["disconnect", id]).succeeds();

    assert!(!worker.is_running());
    assert_eq!(kept.text("a.txt"), "text");
    ended.wait_for_exit();
    assert_eq!(world.find_session(&ended), None);
    world.cli(&["disconnect", id]).fails(1, id);
}

#[test]
fn doctor_reports_what_this_kernel_enforces() {
    let world = World::new();

    let report = world.cli(&["doctor", "--json"]).json();

    assert_eq!(report["ok"], true);
    assert!(report["landlockAbi"].as_u64().unwrap() >= 2);
    assert_eq!(report["seccomp"], true);
    assert_eq!(report["commandMemory"]["enforcedBy"], "watchdog");
    assert!(world.cli(&["doctor"]).succeeds().contains("Landlock"));
}
