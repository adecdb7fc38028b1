//! Full disks, dead or stuck processes and slow peers: nothing is torn, and the session goes on.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Code, MIB, Peer, World, assert_memory_bounded, eventually, until_some_round};

#[test]
fn a_full_disk_fails_the_write_and_leaves_the_old_file() {
    let world = World::new();
    world.write("a.txt", "old");
    // At most 1 MiB, whichever block size the shell uses.
    let mut peer =
        Peer::spawn(&mut world.command_after("ulimit -f 1024", &["broker", "--write", "."]));
    peer.grant(&world.root);
    let too_much = "x".repeat(2 * MIB);

    peer.write("a.txt", &too_much).fails(Code::IoError);
    peer.write("new.txt", &too_much).fails(Code::IoError);

    assert_eq!(peer.text("a.txt"), "old");
    assert_eq!(world.names("."), ["a.txt"]);
    peer.write("a.txt", "small").ok();
}

#[test]
fn a_killed_worker_is_replaced_and_its_lost_locks_and_watches_are_reported() {
    let world = World::new();
    world.write("a.txt", "text");
    let mut peer = world.broker(&["--write", "."]);
    let grant = peer.grant(&world.root);
    let lock = peer.lock("a.txt");
    let watch = peer.watch(json!({"path": "."}));

    world.worker(&peer, &world.root).kill();

    let lost = peer.notification("notifications/files/lost");
    assert_eq!(
        lost,
        json!({"grantId": grant, "path": world.root, "lockIds": [lock], "watchIds": [watch]})
    );
    assert!(!world.is_locked("a.txt"));
    assert!(!peer.unlock(&lock));
    assert_eq!(peer.text("a.txt"), "text");
    assert_eq!(world.session(&peer)["grants"][0]["id"], grant);
}

#[test]
fn a_stuck_worker_holds_up_no_other_grant_and_its_death_fails_its_request() {
    let world = World::new();
    let other = world.sibling("other");
    world.write("a.txt", "text");
    let mut peer = world.granted(&["--read", ".", "--read", &other]);
    peer.grant(&other);
    let worker = world.worker(&peer, &world.root);
    worker.freeze();

    let stuck = peer.send("files/read", json!({"path": world.path("a.txt")}));
    peer.list(&other).ok();
    worker.kill();

    peer.reply(stuck).fails(Code::IoError);
    assert_eq!(peer.text("a.txt"), "text");
}

#[test]
fn a_stuck_worker_times_out_and_is_replaced() {
    let world = World::new();
    world.write("a.txt", "old");
    let mut peer = Peer::spawn(
        world
            .command(&["broker", "--write", "."])
            // The healthy workers have the same limit, and must meet it on a machine that stalls.
            .env("GRANTFS_TIME_LIMIT_MS", "10000"),
    );
    peer.grant(&world.root);
    let worker = world.worker(&peer, &world.root);
    worker.freeze();

    peer.write("a.txt", "too late").fails(Code::Timeout);

    worker.wait_for_exit();
    assert_eq!(peer.text("a.txt"), "old");
    assert_ne!(world.worker(&peer, &world.root).pid, worker.pid);
}

#[test]
fn a_worker_killed_during_a_write_tears_nothing_and_its_temp_file_is_cleared() {
    let world = World::new();
    let (old, new) = ("a".repeat(2 * MIB), "b".repeat(3 * MIB));
    let params = format!(r#"{{"path":"a.txt","content":"{new}"}}"#);

    let round = || {
        world.write("a.txt", &old);
        let before = world.names(".");
        let mut peer = world.writer();
        let worker = world.worker(&peer, &world.root);

        let write = peer.send_serialized("files/write", &params);
        // Aims at the moment when the temp file exists. Any other moment must be as safe.
        let has_temp_file = || world.names(".").iter().any(|name| !before.contains(name));
        let is_written =
            || std::fs::metadata(world.path("a.txt")).unwrap().len() == new.len() as u64;
        let deadline = Instant::now() + Duration::from_secs(10);
        while !has_temp_file() && !is_written() && Instant::now() < deadline {
            thread::sleep(Duration::from_micros(100));
        }
        let was_writing = has_temp_file();
        worker.kill();

        let acknowledged = peer.reply(write).is_ok();
        let content = world.text("a.txt");
        assert!(
            content == new || (content == old && !acknowledged),
            "the file was torn or a write was lost"
        );
        // After a finished write, it may be the next request that meets the dead worker.
        eventually("another worker serves", || peer.stat(".").is_ok());
        assert_eq!(
            peer.names(json!({"path": ".", "includeHidden": true})),
            ["a.txt"]
        );
        assert!(peer.finish().success());
        was_writing && !acknowledged
    };
    for _ in 0..2 {
        until_some_round("the worker died with its temp file", round);
    }

    let _next_session = world.writer();
    eventually("the temp files are gone", || world.names(".") == ["a.txt"]);
}

#[test]
fn a_peer_that_stops_reading_costs_no_memory_and_loses_no_reply() {
    let world = World::new();
    world.write("large.txt", "x".repeat(MIB));
    let mut peer = world.reader();

    let reads: Vec<_> = (0..100)
        .map(|_| peer.send("files/read", json!({"path": "large.txt"})))
        .collect();
    // Time for a session without back-pressure to pile the replies up.
    thread::sleep(Duration::from_secs(2));
    assert_eq!(
        world.session(&peer)["mode"],
        "broker",
        "the user can still reach the session"
    );

    for id in reads {
        assert_eq!(peer.reply(id).ok()["bytesRead"], MIB);
    }
    assert_memory_bounded(&peer.process);
}

#[test]
fn a_watch_flood_is_reported_whole_or_with_a_marked_gap() {
    // More than the kernel queues by default.
    const FILES: usize = 20_000;
    let world = World::new();
    world.mkdir("flood");
    let mut peer = world.reader();
    peer.watch(json!({"path": "flood", "events": ["created"]}));

    for index in 0..FILES {
        world.write(&format!("flood/{index}"), "");
    }

    let mut reported = HashSet::new();
    while reported.len() < FILES {
        let change = peer.next_change();
        if change.event == "overflow" {
            assert_eq!(change.path, "flood");
            break;
        }
        reported.insert(change.path);
    }
    assert_eq!(peer.stat("flood").ok()["type"], "directory");
    assert_memory_bounded(&peer.process);
}

#[test]
fn nothing_outlives_the_coordinator() {
    for signal in [Signal::KILL, Signal::TERM, Signal::INT] {
        let world = World::new();
        world.write("a.txt", "");
        let mut peer = world.writer();
        peer.lock("a.txt");
        // A stopped worker cannot notice that its socket has closed.
        world.worker(&peer, &world.root).freeze();
        let family = peer.process.family();
        assert!(family.len() >= 3, "a coordinator, a spawner and a worker");

        peer.process.signal(signal);

        for process in family {
            process.wait_for_exit();
        }
        assert!(!world.is_locked("a.txt"));
        assert_eq!(world.find_session(&peer), None);
    }
}

#[test]
fn the_next_session_clears_the_sockets_of_killed_ones() {
    let world = World::new();
    for killed in [world.reader(), world.reader()] {
        killed.process.kill();
    }

    let peer = world.reader();

    assert_eq!(
        world.names(&format!("{}/grantfs", world.runtime)),
        [world.session(&peer)["id"].as_str().unwrap()]
    );
}
