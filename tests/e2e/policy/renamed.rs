//! What was revoked stays closed under a new name.

use serde_json::json;

use super::{copy, rename, search};
use crate::support::session::{delete, session_id};
use crate::support::{Peer, World, eventually};

fn revoke(world: &World, peer: &Peer, path: &str) {
    let session = world.session(peer);
    let mut grants = session["grants"].as_array().unwrap().iter();
    let grant = grants.find(|grant| grant["path"] == path).unwrap();
    world
        .cli(&["revoke", grant["id"].as_str().unwrap()])
        .succeeds();
}

/// A host of the root, in which `a/private` has been revoked.
fn host_after_revocation(world: &World) -> Peer {
    world.write("a/private/plan.txt", "hush");
    world.write("a/open.txt", "hush, in the open");
    let private = world.path("a/private");
    let mut host = world.serve(&[&world.root, &private]);
    assert!(search(&mut host, ".", "hush").contains("plan.txt"));
    revoke(world, &host, &private);
    host
}

#[track_caller]
fn assert_closed(host: &mut Peer, folder: &str) {
    let file = format!("{folder}/plan.txt");
    let found = search(host, ".", "hush");
    assert!(
        found.contains("open.txt") && !found.contains("plan.txt"),
        "{found}"
    );
    let tree = host.tool("directory_tree", json!({"path": "."})).ok();
    assert!(!tree.contains("plan.txt"), "{tree}");
    host.read_text(&file).denied().mentions("revoked");
    host.tool("list_directory", json!({"path": folder}))
        .denied();
    host.write_file(&format!("{folder}/new.txt"), "").denied();
    host.edit(&file, "hush", "loud").denied();
    delete(host, folder).denied();
    rename(host, folder, "out").denied();
    copy(host, folder, "out").denied();
}

#[test]
fn a_revoked_folder_stays_closed_wherever_it_is_moved() {
    let world = World::new();
    let mut host = host_after_revocation(&world);

    for (old, new, now) in [
        ("a/private", "a/other", "a/other"),
        ("a", "b", "b/other"),
        ("b/other", "odd (deleted)", "odd (deleted)"),
    ] {
        world.rename(old, new);
        assert_closed(&mut host, now);
    }
    let away = format!("{}/away", world.outside);
    world.rename("odd (deleted)", &away);
    host.read_text("b/open.txt").ok();
    world.rename(&away, "back");
    assert_closed(&mut host, "back");

    let session = session_id(&world, &host);
    world
        .cli(&["grant", &session, &world.path("back")])
        .succeeds();
    world.rename("back", "free");
    assert_eq!(host.read_text("free/plan.txt").ok(), "hush");
}

#[test]
fn a_link_left_at_the_old_name_hides_no_move() {
    let world = World::new();
    let mut host = host_after_revocation(&world);

    world.rename("a", "b");
    world.symlink("b", "a");

    assert_closed(&mut host, "b/private");
}

#[test]
fn what_was_given_back_in_part_keeps_its_limit() {
    let world = World::new();
    let mut host = host_after_revocation(&world);
    let (session, private) = (session_id(&world, &host), world.path("a/private"));
    world
        .cli(&["grant", &session, &private, "--ops", "read"])
        .succeeds();

    world.rename("a/private", "moved");

    assert_eq!(host.read_text("moved/plan.txt").ok(), "hush");
    host.write_file("moved/plan.txt", "").denied();
}

#[test]
fn a_watch_reports_nothing_from_a_renamed_revoked_folder() {
    let world = World::new();
    let private = world.mkdir("private");
    let mut peer = world.broker(&["--read", &world.root, "--read", &private]);
    peer.grant(&world.root);
    peer.grant(&private);
    peer.watch(json!({"path": world.root, "recursive": true}));
    revoke(&world, &peer, &private);

    world.rename("private", "moved");
    world.write("moved/plan.txt", "hush");
    let last = world.write("last.txt", "");

    let changes = format!("{:?}", peer.changes_until("created", &last));
    assert!(!changes.contains("plan.txt"), "{changes}");
}

#[test]
fn neither_a_running_command_nor_the_next_reads_a_revoked_folder_that_is_renamed() {
    let world = World::new();
    world.write("private/plan.txt", "hush");
    let (private, signals) = (world.path("private"), world.sibling("signals"));
    let mut host = world.serve(&[
        &world.root,
        &private,
        "--commands",
        "--command-write",
        &signals,
    ]);
    let cat = |folder| json!({"command": format!("cat {}/plan.txt", world.path(folder))});
    assert!(
        host.tool("run_command", cat("private"))
            .text()
            .contains("hush")
    );
    revoke(&world, &host, &private);
    let started = format!("{signals}/started");
    let wait = format!("echo > {started}; while [ -e {started} ]; do sleep 0.05; done");
    let wait = json!({"command": format!("{wait}; cp moved/plan.txt {signals}")});
    let call = host.send_tool("run_command", wait);
    eventually("the command runs", || world.exists(&started));

    world.rename("private", "moved");

    let next = host.tool("run_command", cat("moved"));
    assert!(!next.text().contains("hush"));
    world.remove(&started);
    let _ = host.outcome(call);
    assert!(!world.exists(&format!("{signals}/plan.txt")));
}
