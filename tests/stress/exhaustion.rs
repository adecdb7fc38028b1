//! No descriptor, inotify watch or disk space left: a clear refusal, no damage, and the session goes on.

use std::process::Command;

use serde_json::json;

use crate::session::User;
use crate::support::index::{make_large, search, wait_until_indexed};
use crate::support::{Code, MIB, Peer, World, eventually};
use crate::warn;

fn session_after(world: &World, face: &str, setup: &str) -> Peer {
    Peer::spawn(&mut world.command_after(setup, &[face, "--no-sync", "--write", &world.root]))
}

fn broker_after(world: &World, setup: &str) -> Peer {
    session_after(world, "broker", setup)
}

fn broker_in_namespace(world: &World, setup: &str) -> Option<Peer> {
    let mut peer = in_namespace(world, "broker", setup)?;
    peer.grant(&world.root);
    Some(peer)
}

/// A session in user and mount namespaces of its own, where `setup` has run. Limits and mounts made
/// there bind no other process. `None`, and a line on stderr, where the host forbids that.
fn in_namespace(world: &World, face: &str, setup: &str) -> Option<Peer> {
    Some(session_after(world, face, &entering(setup)?))
}

/// The start of a script for `command_after` that enters those namespaces.
pub fn entering(setup: &str) -> Option<String> {
    let unshare = "unshare --user --map-root-user --mount sh -c";
    let trial = Command::new("sh")
        .args(["-c", &format!("{unshare} '{setup}'")])
        .output()
        .unwrap();
    if !trial.status.success() {
        let (test, reason) = (
            std::thread::current(),
            String::from_utf8_lossy(&trial.stderr),
        );
        let test = test.name().unwrap_or("a fault");
        warn(&format!(
            "NOT TESTED: {test} needs a user namespace: {}",
            reason.trim()
        ));
        return None;
    }
    Some(format!(
        r#"exec {unshare} '{setup} && exec "$0" "$@"' "$0" "$@""#
    ))
}

/// Asks for one folder after another until the coordinator has no descriptors for a worker.
/// Returns the grants' ids, and the folder that was refused.
fn exhaust_coordinator(world: &World, peer: &mut Peer) -> (Vec<String>, String) {
    let mut grants = Vec::new();
    loop {
        let folder = world.mkdir(&grants.len().to_string());
        let reply = peer.call(
            "files/consent",
            json!({"message": "more", "requestedPaths": [folder]}),
        );
        if !reply.is_ok() {
            reply.fails(Code::IoError).mentions("ulimit -n");
            return (grants, folder);
        }
        grants.push(
            reply.ok()["grants"][0]["id"]
                .as_str()
                .expect("a grant")
                .to_owned(),
        );
    }
}

/// A worker and its gate take four descriptors, so one of these leaves none at all.
const DESCRIPTOR_LIMITS: [&str; 4] = [
    "ulimit -n 40",
    "ulimit -n 41",
    "ulimit -n 42",
    "ulimit -n 43",
];

#[test]
fn a_coordinator_without_descriptors_refuses_new_grants_and_serves_the_old() {
    for limit in DESCRIPTOR_LIMITS {
        let world = World::new();
        let file = world.write("0/a.txt", "old");
        let mut peer = broker_after(&world, limit);

        let (grants, _) = exhaust_coordinator(&world, &mut peer);

        assert_eq!(peer.text(&file), "old");
        peer.write(&file, "new").ok();
        assert_eq!(world.text(&file), "new");
        // The spawner reaps it in its own time.
        eventually("no refused worker is left behind", || {
            peer.process.family().len() == 2 + 2 * grants.len()
        });
        assert!(peer.finish().success());
    }
}

#[test]
fn a_coordinator_without_descriptors_still_obeys_a_revocation() {
    for limit in DESCRIPTOR_LIMITS {
        let world = World::new();
        let mut peer = broker_after(&world, limit);
        let (grants, refused) = exhaust_coordinator(&world, &mut peer);

        let user = User::of(&world);
        user.revoke(&grants[0]);
        user.revoke(&grants[1]);

        peer.list(&world.path("0")).denied();
        peer.grant(&refused);
    }
}

#[test]
fn a_worker_without_descriptors_changes_nothing_and_recovers() {
    let world = World::new();
    world.write("dir/a.txt", "old");
    let mut peer = broker_after(&world, "ulimit -n 64");
    peer.grant(&world.root);
    // Each kept lock holds a descriptor in the worker.
    let mut locks = Vec::new();
    let refusal = loop {
        let reply = peer.try_lock(&world.write(&format!("locked/{}", locks.len()), ""));
        if !reply.is_ok() {
            break reply;
        }
        locks.push(reply.ok()["lockId"].as_str().unwrap().to_owned());
    };
    refusal.fails(Code::IoError).mentions("ulimit -n");

    // With one more descriptor each time, the write gets a step further.
    loop {
        let listing = peer.call("files/list", json!({"path": ".", "recursive": true}));
        let text = listing.0.to_string();
        let is_whole_or_marked =
            text.contains("dir/a.txt") || listing.0["result"]["skipped"].is_object();
        assert!(
            is_whole_or_marked || listing.is(Code::IoError),
            "a listing hid its gap: {text:.300}"
        );
        let write = peer.write("dir/a.txt", "new");
        if write.is_ok() {
            break;
        }
        write.fails(Code::IoError).mentions("ulimit -n");
        assert_eq!(world.text("dir/a.txt"), "old");
        assert_eq!(world.names("dir"), ["a.txt"]);
        assert!(peer.unlock(&locks.pop().unwrap()));
    }
    assert_eq!(peer.text("dir/a.txt"), "new");
    peer.finish_quietly();
}

#[test]
fn without_an_inotify_instance_a_watch_is_refused() {
    let world = World::new();
    let setup = "echo 0 > /proc/sys/user/max_inotify_instances";
    let Some(mut peer) = broker_in_namespace(&world, setup) else {
        return;
    };

    peer.call("files/watch", json!({"path": "."}))
        .fails(Code::QuotaExceeded)
        .mentions("max_user_instances");

    peer.write("a.txt", "text").ok();
    peer.finish_quietly();
}

#[test]
fn without_inotify_watches_a_new_watch_is_refused_and_a_growing_one_reports_its_gap() {
    let world = World::new();
    world.mkdir("small");
    world.mkdir("large/1/2/3/4/5");
    let setup = "echo 4 > /proc/sys/user/max_inotify_watches";
    let Some(mut peer) = broker_in_namespace(&world, setup) else {
        return;
    };
    peer.watch(json!({"path": "small", "recursive": true}));

    let refused = peer.call("files/watch", json!({"path": "large", "recursive": true}));
    refused
        .fails(Code::QuotaExceeded)
        .mentions("max_user_watches");

    // The refused watch has given back the three that it took.
    let fitting = peer.watch(json!({"path": "large/1/2/3", "recursive": true}));
    peer.call("files/unwatch", json!({"watchId": fitting})).ok();
    world.rename("large", "small/large");
    peer.changes_until("overflow", "small");
    world.write("small/a.txt", "");
    peer.changes_until("created", "small/a.txt");
    peer.finish_quietly();
}

fn small_disk_at(folder: &str) -> String {
    format!(r#"mount -t tmpfs -o size=256k,mode=700 tmpfs "{folder}""#)
}

#[test]
fn a_full_disk_tears_nothing_and_a_failed_write_gives_its_space_back() {
    let world = World::new();
    let Some(mut peer) = broker_in_namespace(&world, &small_disk_at(&world.root)) else {
        return;
    };
    let (too_much, most) = ("x".repeat(MIB / 2), "x".repeat(200 * 1024));
    peer.write("a.txt", "old").ok();

    peer.write("a.txt", &too_much)
        .fails(Code::IoError)
        .mentions("no space");
    peer.write("new.txt", &too_much)
        .fails(Code::IoError)
        .mentions("no space");
    let append = json!({"path": "a.txt", "content": too_much, "append": true});
    peer.call("files/write", append)
        .fails(Code::IoError)
        .mentions("no space");

    assert!(
        peer.text("a.txt") == "old",
        "a failed write changed the file"
    );
    assert_eq!(
        peer.names(json!({"path": ".", "includeHidden": true})),
        ["a.txt"]
    );
    // Only the session sees this disk. A hidden temp file would leave no room for this.
    peer.write("a.txt", &most).ok();
    peer.finish_quietly();
}

#[test]
fn a_change_that_a_full_state_disk_cannot_record_is_not_made() {
    let world = World::new();
    let old = "x".repeat(MIB / 2);
    world.write("large.txt", &old);
    let Some(mut peer) = broker_in_namespace(&world, &small_disk_at(&world.state)) else {
        return;
    };

    peer.write("large.txt", "new").fails(Code::IoError);
    peer.delete("large.txt").fails(Code::IoError);

    assert!(
        peer.text("large.txt") == old,
        "the file changed without a way back"
    );
    assert_eq!(world.names("."), ["large.txt"]);
    peer.write("small.txt", "fits").ok();
    assert!(peer.finish().success());
}

#[test]
fn a_search_sees_every_change_with_few_watches_or_none() {
    for limit in [
        "echo 3 > /proc/sys/user/max_inotify_watches",
        "echo 0 > /proc/sys/user/max_inotify_instances",
    ] {
        let world = World::new();
        make_large(&world);
        let Some(mut host) = in_namespace(&world, "serve", limit).map(Peer::initialized) else {
            return;
        };
        for word in ["kestrel", "walnut", "pumice"] {
            for folder in 0..10 {
                world.write(&format!("0/{folder}/changing"), word);
            }
            let found = search(&mut host, json!({"pattern": word}));
            assert_eq!(found.matches(word).count(), 10, "{limit}");
        }
    }
}

#[test]
fn a_search_sees_what_is_mounted_over_an_indexed_folder() {
    let world = World::new();
    make_large(&world);
    world.write("folder/file", "old");
    let (root, cue) = (&world.root, world.sibling("mounting") + "/cue");
    let script = format!(
        "until [ -e {cue} ]; do [ -d {root} ] || exit; sleep 0.05; done
         mount -t tmpfs none {root}/folder && echo kestrel > {root}/folder/file && touch {cue}.done"
    );
    let script = world.write(&format!("{cue}.sh"), script);
    // The trial of the namespace has no arguments, and must not mount.
    let setup = format!("([ $# = 0 ] || sh {script} >/dev/null 2>&1 &)");
    let Some(mut host) = in_namespace(&world, "serve", &setup).map(Peer::initialized) else {
        return;
    };
    wait_until_indexed(&world, &mut host);

    world.write(&cue, "");
    eventually("it is mounted", || world.exists(&format!("{cue}.done")));

    assert!(search(&mut host, json!({"pattern": "kestrel"})).contains("folder/file:1"));
}
