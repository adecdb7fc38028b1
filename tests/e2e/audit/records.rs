//! What the audit log holds, and what it does not.

use std::os::unix::net::UnixDatagram;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::session::{delete, events, held, log_file, profile, records, session_id};
use crate::support::{Code, Peer, World, until_some_round};

fn sha256(text: &str) -> String {
    Sha256::digest(text)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

#[track_caller]
fn assert_chained(log: &str) {
    let mut previous: Option<Value> = None;
    for line in log.lines() {
        let record: Value = serde_json::from_str(line).unwrap();
        assert_eq!(
            record["hash"],
            sha256(line.rsplit_once(",\"hash\":").unwrap().0)
        );
        if let Some(previous) = previous {
            assert_eq!(record["prev"], previous["hash"]);
            assert_eq!(record["seq"], previous["seq"].as_u64().unwrap() + 1);
        }
        previous = Some(record);
    }
}

/// A session that copies its log to a socket of the test's.
fn with_journald(world: &World) -> (Peer, UnixDatagram) {
    let path = format!("{}/journal", world.runtime);
    let journald = UnixDatagram::bind(&path).unwrap();
    journald.set_nonblocking(true).unwrap();
    let mut command = world.command(&["serve", "--journald", &world.root]);
    (
        Peer::spawn(command.env("GRANTFS_JOURNALD_SOCKET", path)).initialized(),
        journald,
    )
}

#[test]
fn a_sessions_story_is_recorded_in_order_without_contents() {
    let world = World::new();
    let path = world.write("a.txt", "confidential one");
    let mut host = world.serve(&["--ask", "delete", &world.root]);
    let session = session_id(&world, &host);
    host.read_text("a.txt").ok();
    host.edit("a.txt", "confidential none", "x").invalid();
    host.write_file("a.txt", "confidential two").ok();
    host.read_text(&world.canary).denied();
    world
        .cli(&["deny", &held(delete(&mut host, "a.txt"))])
        .succeeds();
    world.cli(&["revoke", &format!("{session}-g1")]).succeeds();
    host.finish();

    let story: Vec<_> = records(&world, &session)
        .iter()
        .map(|record| record["event"].clone())
        .collect();
    let expected =
        "start grant peer request request intent request denial ask request answer revoke end";
    assert_eq!(story, expected.split(' ').collect::<Vec<_>>());
    let intent = &events(&world, &session, "intent")[0];
    assert_eq!(intent["paths"], json!([path]));
    assert_eq!(intent["before"], sha256("confidential one"));
    assert_eq!(intent["after"], sha256("confidential two"));
    let log = world.text(&log_file(&world, &session));
    assert!(!log.contains("confidential"), "{log}");
    assert_chained(&log);
    assert_eq!(world.mode(&log_file(&world, &session)), 0o600);
}

#[test]
fn a_killed_worker_is_recorded() {
    let world = World::new();
    let mut host = world.host();
    let session = session_id(&world, &host);

    world.worker(&host, &world.root).kill();

    crate::support::eventually("another worker serves", || {
        host.write_file("a.txt", "").is_ok()
    });
    assert_eq!(
        events(&world, &session, "kill").len(),
        1,
        "{:?}",
        records(&world, &session)
    );
}

#[test]
fn a_name_cannot_forge_a_line() {
    let world = World::new();
    let mut host = world.host();
    let (session, name) = (
        session_id(&world, &host),
        "a\n{\"event\":\"end\"}\u{1b}[2J\u{202e}\u{9b}",
    );

    host.write_file(name, "").ok();

    assert_eq!(
        events(&world, &session, "intent")[0]["paths"],
        json!([world.path(name)])
    );
    assert!(
        !world
            .text(&log_file(&world, &session))
            .contains(['\u{1b}', '\u{202e}', '\u{9b}'])
    );
}

#[test]
fn a_repeated_denial_is_counted() {
    // A count is written after a while, and the next denial then has a record of its own.
    until_some_round("one record stood for all the denials", || {
        let world = World::new();
        let mut host = world.host();
        let session = session_id(&world, &host);

        (0..30).for_each(|_| drop(host.read_text(".env").denied()));
        host.finish();

        let denials = events(&world, &session, "denial").len() as u64;
        let repeats = events(&world, &session, "repeated");
        let counts = repeats
            .iter()
            .map(|record| record["count"].as_u64().unwrap());
        assert_eq!(denials + counts.sum::<u64>(), 30);
        denials == 1
    });
}

#[test]
fn a_long_log_is_rotated_within_its_limit_and_stays_chained() {
    let world = World::new();
    world.write("a.txt", "text");
    let mut host = world.serve(&[
        "--profile",
        profile(&world, "limits.audit_bytes = '64KiB'"),
        &world.root,
    ]);
    let session = session_id(&world, &host);

    (0..400).for_each(|_| drop(host.read_text("a.txt").ok()));

    let folder = format!("{}/grantfs/sessions/{session}", world.state);
    let parts = world
        .names(&folder)
        .into_iter()
        .filter(|name| name.starts_with("audit-"));
    let files = parts
        .map(|name| format!("{folder}/{name}"))
        .chain([log_file(&world, &session)]);
    let log: String = files.map(|file| world.text(&file)).collect();
    assert!(
        (32 * 1024..=64 * 1024).contains(&log.len()),
        "{} bytes are kept",
        log.len()
    );
    assert_chained(&log);
    let first: Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
    assert_eq!(events(&world, &session, "rotate")[0]["count"], first["seq"]);
}

#[test]
fn journald_gets_every_line() {
    let world = World::new();
    let (mut host, journald) = with_journald(&world);
    host.write_file("a.txt", "text").ok();

    for line in world
        .text(&log_file(&world, &session_id(&world, &host)))
        .lines()
    {
        let mut datagram = [0; 4096];
        let length = journald.recv(&mut datagram).unwrap();
        let expected = format!("SYSLOG_IDENTIFIER=grantfs\nPRIORITY=6\nMESSAGE={line}\n");
        assert_eq!(String::from_utf8_lossy(&datagram[..length]), expected);
    }
}

#[test]
fn without_journald_changes_are_refused_and_the_local_log_goes_on() {
    let world = World::new();
    let path = world.write("a.txt", "text");
    let (mut host, journald) = with_journald(&world);
    journald.shutdown(std::net::Shutdown::Both).unwrap();

    host.read_text("a.txt").ok();
    host.write_file("a.txt", "changed")
        .fails(Code::IoError)
        .mentions("journald");

    assert_eq!(world.text("a.txt"), "text");
    let requests = events(&world, &session_id(&world, &host), "request");
    assert_eq!((requests.len(), &requests[0]["paths"]), (2, &json!([path])));
}
