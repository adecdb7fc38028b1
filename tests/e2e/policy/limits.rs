//! Rates, quotas and alerts.

use serde_json::json;

use crate::support::session::{delete, events, profile, session_id};
use crate::support::{Code, Peer, World, eventually};

fn host_with(world: &World, settings: &str) -> Peer {
    world.serve(&[
        "--no-sync",
        "--profile",
        profile(world, settings),
        &world.root,
    ])
}

fn alerts(world: &World, host: &Peer) -> Vec<String> {
    let alerts = events(world, &session_id(world, host), "alert");
    alerts
        .iter()
        .map(|alert| alert["what"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn too_many_operations_are_told_when_to_try_again() {
    let world = World::new();
    let name = profile(&world, "limits.operations_per_second = 5");
    let mut peer = world.granted(&["--profile", name, "--read", &world.root]);

    let refused = (0..1000)
        .map(|_| peer.stat(&world.root))
        .find(|reply| !reply.is_ok())
        .unwrap();

    let seconds = refused.fails(Code::QuotaExceeded).data["retryAfter"]
        .as_f64()
        .unwrap();
    assert!(seconds > 0.0 && seconds <= 0.2, "{seconds}");
    eventually("the session goes on", || peer.stat(&world.root).is_ok());
}

#[test]
fn searches_have_a_rate_of_their_own() {
    let world = World::new();
    let mut host = host_with(&world, "limits.searches_per_second = 1");
    let search = json!({"path": ".", "pattern": "x"});

    let refused = (0..100)
        .map(|_| host.tool("search_content", search.clone()))
        .find(|found| !found.is_ok());

    refused
        .unwrap()
        .fails(Code::QuotaExceeded)
        .mentions("searches");
    host.write_file("a.txt", "text").ok();
}

#[test]
fn quotas_count_every_way_of_reading_and_writing() {
    let world = World::new();
    let mut host = host_with(&world, "[limits]\nread_bytes = 150\nwritten_bytes = 150");
    let text = "x".repeat(100);

    host.write_file("a.txt", &text).ok();
    host.write_file("b.txt", &text).fails(Code::QuotaExceeded);
    host.tool(
        "copy_path",
        json!({"source": "a.txt", "destination": "b.txt"}),
    )
    .fails(Code::QuotaExceeded);
    assert_eq!(world.names("."), ["a.txt"]);

    assert_eq!(host.read_text("a.txt").ok(), text);
    host.read_text("a.txt").fails(Code::QuotaExceeded);
    host.tool("search_content", json!({"path": ".", "pattern": "x"}))
        .fails(Code::QuotaExceeded);
    host.tool(
        "write_file",
        json!({"path": "a.txt", "content": "", "dryRun": true}),
    )
    .fails(Code::QuotaExceeded);
}

#[test]
fn a_burst_of_denials_suspends_the_session_until_the_user_resumes_it() {
    let world = World::new();
    world.write("a.txt", "text");
    let mut host = host_with(&world, "suspend_on_alert = true\nlimits.alert_denials = 3");
    let session = session_id(&world, &host);

    (0..3).for_each(|_| drop(host.read_text(".env").denied()));
    host.read_text("a.txt")
        .denied()
        .mentions(&format!("grantfs resume {session}"));
    assert_eq!(world.session(&host)["suspended"], true);
    world.cli(&["resume", &session]).succeeds();

    assert_eq!(host.read_text("a.txt").ok(), "text");
    assert_eq!(alerts(&world, &host), ["denials"]);
}

#[test]
fn a_mass_deletion_is_stopped_before_it_starts() {
    let world = World::new();
    (0..10).for_each(|number| drop(world.write(&format!("tree/{number}"), "")));
    let mut host = host_with(
        &world,
        "suspend_on_alert = true\nlimits.alert_deletions = 10",
    );

    delete(&mut host, "tree").denied().mentions("suspended");
    assert_eq!(world.names("tree").len(), 10);
    world
        .cli(&["resume", &session_id(&world, &host)])
        .succeeds();

    delete(&mut host, "tree").ok();
    assert_eq!(alerts(&world, &host), ["mass deletion"]);
}

#[test]
fn bulk_reading_counts_different_files_and_by_default_only_warns() {
    let world = World::new();
    let files = ["a", "b", "c", "d"].map(|name| world.write(name, "text"));
    let mut host = host_with(&world, "limits.alert_files_read = 3");

    (0..10).for_each(|_| drop(host.read_text("a").ok()));
    assert!(alerts(&world, &host).is_empty());
    files
        .iter()
        .for_each(|file| drop(host.read_text(file).ok()));

    assert_eq!(alerts(&world, &host), ["bulk reading"]);
}

#[test]
fn undo_change_counts_what_it_writes_and_deletes_but_the_users_undo_is_free() {
    let world = World::new();
    world.write("a.txt", "x".repeat(100));
    let mut host = host_with(&world, "[limits]\nwritten_bytes = 150\nalert_deletions = 2");
    host.write_file("new.txt", "").ok();
    host.tool("undo_change", json!({})).ok();
    delete(&mut host, "a.txt").ok();
    assert_eq!(alerts(&world, &host), ["mass deletion"]);
    host.tool("undo_change", json!({})).ok();
    delete(&mut host, "a.txt").ok();

    host.tool("undo_change", json!({}))
        .fails(Code::QuotaExceeded);

    world.cli(&["undo"]).succeeds();
    assert!(world.exists("a.txt"));
}
