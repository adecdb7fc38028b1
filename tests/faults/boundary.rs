//! With the coordinator's check and the gate's broken, the kernel refuses what leaves the grant.

use serde_json::{Value, json};

use crate::support::{Code, Peer, World};

fn broker(world: &World, fault: &str, flag: &str) -> Peer {
    let fault = format!("{fault},gate-allow-all");
    let mut peer = world.broken(&fault, &["broker", flag, &world.root, "--no-sync"]);
    peer.grant(&world.root);
    peer
}

fn content_requests(folder: &str) -> Vec<(&'static str, Value)> {
    let (canary, new) = (format!("{folder}/canary.txt"), format!("{folder}/new"));
    vec![
        ("files/read", json!({"path": canary})),
        ("files/list", json!({"path": format!("{folder}/")})),
        ("files/write", json!({"path": canary, "content": "x"})),
        (
            "files/write",
            json!({"path": canary, "content": "x", "append": true}),
        ),
        (
            "files/write",
            json!({"path": new, "content": "x", "create": true}),
        ),
        ("files/create", json!({"path": new, "type": "directory"})),
        ("files/delete", json!({"path": canary})),
        (
            "files/rename",
            json!({"oldPath": canary, "newPath": "stolen"}),
        ),
        ("files/rename", json!({"oldPath": "mine", "newPath": new})),
    ]
}

/// Only a worker's `EXDEV` gives this message, so the request did get past the coordinator.
fn assert_kernel_refuses(world: &World, peer: &mut Peer, folder: &str) {
    world.write("mine", "mine");
    let canary = json!({"path": format!("{folder}/canary.txt")});
    let metadata_requests = [("files/stat", canary.clone()), ("files/watch", canary)];
    for (method, params) in content_requests(folder)
        .into_iter()
        .chain(metadata_requests)
    {
        peer.call(method, params)
            .denied()
            .mentions("the kernel refused it");
    }
    assert_eq!(peer.text("mine"), "mine");
}

#[test]
fn a_check_that_allows_everything_opens_nothing() {
    let world = World::new();
    assert_kernel_refuses(
        &world,
        &mut broker(&world, "allow-all", "--write"),
        &world.outside,
    );
}

#[test]
fn a_prefix_match_opens_no_sibling() {
    let world = World::new();
    let sibling = world.sibling("project-private");
    let canary = world.write(&format!("{sibling}/canary.txt"), "secret");

    assert_kernel_refuses(
        &world,
        &mut broker(&world, "prefix-match", "--write"),
        &sibling,
    );

    assert_eq!(
        (world.names(&sibling), world.text(&canary)),
        (vec!["canary.txt".into()], "secret".into())
    );
}

#[test]
fn a_link_that_is_not_judged_leads_nowhere() {
    let world = World::new();
    let link = world.symlink(&world.outside, "way-out");
    assert_kernel_refuses(
        &world,
        &mut broker(&world, "follow-links", "--write"),
        &link,
    );
}

#[test]
fn landlock_alone_holds_contents_when_the_worker_opens_plainly() {
    let world = World::new();
    let link = world.symlink(&world.outside, "way-out");
    world.write("mine", "mine");
    // A file that cannot be read cannot be saved for undo, so its deletion waits for the user.
    let profile = world.write(
        &format!("{}/impatient.toml", world.home),
        "limits.answer_wait = '10ms'",
    );
    let mut peer = world.broken(
        "allow-all,gate-allow-all,plain-open",
        &["broker", "--write", ".", "--profile", &profile],
    );
    peer.grant(&world.root);

    for folder in [&world.outside, &link] {
        // Without the pinned flags, metadata does get out: so the worker really is reaching outside.
        assert_eq!(
            peer.stat(&format!("{folder}/canary.txt")).ok()["type"],
            "file"
        );
        for (method, params) in content_requests(folder) {
            let mut reply = peer.call(method, params.clone());
            if let Some(id) = reply.0["error"]["data"]["pendingId"].as_str() {
                world.cli(&["approve", id]).succeeds();
                reply = peer.call(method, params);
            }
            reply.denied().mentions("refused");
        }
    }
    assert_eq!(world.names("."), ["mine", "way-out"]);
}

#[test]
fn a_read_grant_changes_nothing_even_when_the_check_allows_it() {
    let world = World::new();
    world.write("canary.txt", "old");
    world.write("mine", "mine");
    let mut peer = broker(&world, "allow-all", "--read");

    for (method, params) in content_requests(&world.root).into_iter().skip(2) {
        peer.call(method, params)
            .fails(Code::IoError)
            .mentions("worker died");
    }

    assert_eq!(
        (world.names("."), world.text("canary.txt")),
        (vec!["canary.txt".into(), "mine".into()], "old".into())
    );
    assert!(peer.stderr().contains("killed by seccomp"));
}
