//! The undo store when it is full, damaged or old.

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::session::{delete, held, profile, session_id};
use crate::support::{Code, MIB, World, eventually};

fn segment(world: &World, session: &str) -> String {
    format!("{}/grantfs/sessions/{session}/undo-000001.log", world.state)
}

fn backdate(path: &str, days: u64) {
    let then = SystemTime::now() - Duration::from_secs(days * 86_400);
    File::open(path).unwrap().set_modified(then).unwrap();
}

#[test]
fn a_change_too_large_to_save_needs_the_user() {
    let world = World::new();
    world.write("large.bin", vec![7; 200_000]);
    let mut host = world.serve(&[
        "--profile",
        profile(&world, "limits.undo_bytes = '100KB'"),
        &world.root,
    ]);

    let outcome = host.write_file("large.bin", "small");
    assert!(
        outcome.text().contains("too large for the undo store"),
        "{}",
        outcome.text()
    );
    assert_eq!(world.bytes("large.bin").len(), 200_000);

    world.cli(&["approve", &held(outcome)]).succeeds();
    host.write_file("large.bin", "small").ok();
    assert_eq!(world.text("large.bin"), "small");
}

#[test]
fn a_store_cut_short_by_a_crash_gives_back_what_it_holds() {
    let world = World::new();
    world.write("a.txt", "original");
    let mut host = world.host();
    let session = session_id(&world, &host);
    delete(&mut host, "a.txt").ok();
    drop(host);
    let mut store = world.bytes(&segment(&world, &session));
    store.truncate(store.len() - 5);
    world.write(&segment(&world, &session), store);

    world.cli(&["undo", "--session", &session]).succeeds();

    assert_eq!(world.text("a.txt"), "original");
}

#[test]
fn a_long_session_is_undone_across_its_segments() {
    let world = World::new();
    world.write("a.txt", "original");
    let mut host = world.serve(&["--no-sync", &world.root]);
    let session = session_id(&world, &host);
    for number in 1..=400 {
        host.write_file("a.txt", &number.to_string()).ok();
    }
    let second = segment(&world, &session).replace("000001", "000002");
    assert!(File::open(second).is_ok());

    host.tool("undo_change", json!({})).ok();
    assert_eq!(world.text("a.txt"), "399");
    let to = format!("{session}-c300");
    world.cli(&["undo", "--to", &to]).succeeds();
    assert_eq!(world.text("a.txt"), "300");
    world.cli(&["undo", "--session", &session]).succeeds();
    assert_eq!(world.text("a.txt"), "original");
}

#[test]
fn a_damaged_copy_is_not_restored() {
    let world = World::new();
    world.write("a.txt", "original");
    let mut host = world.host();
    let store = segment(&world, &session_id(&world, &host));
    host.write_file("a.txt", "agent's").ok();
    world.write(&store, world.text(&store).replace("original", "0riginal"));

    world.cli(&["undo"]).fails(1, "damaged");

    assert_eq!(world.names("."), ["a.txt"]);
    assert_eq!(world.text("a.txt"), "agent's");
}

#[test]
fn a_full_state_disk_refuses_the_change_and_loses_nothing() {
    let world = World::new();
    let names: Vec<_> = (0..80)
        .map(|number| format!("tree/{number:02}.txt"))
        .collect();
    names
        .iter()
        .for_each(|name| drop(world.write(name, name.repeat(80))));
    world.write("large.txt", "x".repeat(100_000));
    let mut host = world.host_after("ulimit -f 128");

    host.write_file("large.txt", "small")
        .fails(Code::IoError)
        .mentions("could not be recorded");
    // The store fills up after some of the files have gone.
    delete(&mut host, "tree")
        .fails(Code::IoError)
        .mentions("could not be recorded");

    assert_eq!(world.text("large.txt").len(), 100_000);
    assert_eq!(world.names("tree").len(), names.len());
    names
        .iter()
        .for_each(|name| assert_eq!(world.text(name), name.repeat(80)));
    host.read_text("tree/00.txt").ok();
}

#[test]
fn undo_clears_the_temp_file_of_a_session_killed_in_its_first_change() {
    let world = World::new();
    File::create(world.path("large.bin"))
        .unwrap()
        .set_len(1024 * MIB as u64)
        .unwrap();
    let mut host = world.host();
    let session = session_id(&world, &host);
    host.send_tool(
        "copy_path",
        json!({"source": "large.bin", "destination": "copy.bin"}),
    );
    eventually("the copy has begun", || world.names(".").len() == 2);
    let family = host.process.family();
    host.process.kill();
    family.iter().for_each(|process| process.wait_for_exit());

    world.cli(&["undo", "--session", &session]).succeeds();

    assert_eq!(world.names("."), ["large.bin"]);
}

#[test]
fn old_sessions_are_evicted_but_never_the_last_day() {
    let world = World::new();
    let [old, recent] = ["old.txt", "recent.txt"].map(|name| {
        world.write(name, "text");
        let mut host = world.host();
        delete(&mut host, name).ok();
        let session = session_id(&world, &host);
        host.finish_quietly();
        session
    });
    let own_file = segment(&world, &old).replace("undo-0", "undo-open-0");
    world.write(&own_file, "");
    backdate(&own_file, 2);
    backdate(&segment(&world, &old), 2);
    backdate(&format!("{}/grantfs/tidied", world.state), 1);

    let _next = world.serve(&[
        "--profile",
        profile(&world, "limits.undo_bytes = 1"),
        &world.root,
    ]);
    eventually("the old store has gone", || {
        !world.exists(&segment(&world, &old)) && !world.exists(&own_file)
    });

    assert!(
        world
            .cli(&["undo", "--session", &old])
            .succeeds()
            .contains("evicted")
    );
    world.cli(&["undo", "--session", &recent]).succeeds();
    assert_eq!(world.names("."), ["recent.txt"]);
}

#[test]
fn a_forged_store_cannot_steer_undo_outside_the_sessions_policy() {
    let world = World::new();
    world.write("canary.txt", "forged");
    let mut host = world.host();
    delete(&mut host, "canary.txt").ok();
    let session = session_id(&world, &host);
    host.finish_quietly();
    // The two folders' names are equally long, so the offsets in the store stay right.
    let store = segment(&world, &session);
    world.write(
        &store,
        world.text(&store).replace(&world.root, &world.outside),
    );

    world
        .cli(&["undo", "--force"])
        .fails(1, "damaged or forged");
}

#[test]
fn a_session_that_keeps_its_store_for_longer_is_not_evicted_by_another() {
    let world = World::new();
    let [long, usual] = ["limits.undo_age = '365d'", ""].map(|limits| {
        world.write("file.txt", "text");
        let mut host = world.serve(&["--profile", profile(&world, limits), &world.root]);
        delete(&mut host, "file.txt").ok();
        let session = session_id(&world, &host);
        host.finish_quietly();
        segment(&world, &session)
    });
    backdate(&long, 50);
    backdate(&usual, 40);
    backdate(&format!("{}/grantfs/tidied", world.state), 1);

    let _next = world.host();
    eventually("the usual store has gone", || !world.exists(&usual));

    assert!(world.exists(&long));
}
