//! Locks hold within a session, across sessions, and against other programs.

use std::thread;

use rustix::fs::FlockOperation;
use serde_json::json;

use crate::support::{Code, Flock, Peer, World, eventually, until_some_round};

fn flock(world: &World, operation: FlockOperation) -> Flock {
    world
        .try_flock("a.txt", operation)
        .expect("nobody else has the lock")
}

#[test]
fn a_lock_is_kept_only_on_request_and_until_it_is_unlocked() {
    let world = World::new();
    world.write("a.txt", "old");
    let mut peer = world.writer();

    peer.read("a.txt").ok();
    peer.write("a.txt", "new").ok();
    assert!(!world.is_locked("a.txt"));

    let lock = peer.lock("a.txt");
    assert!(world.is_locked("a.txt"));

    assert!(peer.unlock(&lock));
    assert!(!world.is_locked("a.txt"));
    assert!(!peer.unlock(&lock));
    assert_ne!(peer.lock("a.txt"), lock);
}

#[test]
fn the_lock_survives_its_holders_writes_and_renames() {
    let world = World::new();
    world.write("a.txt", "old");
    let mut peer = world.writer();
    let lock = peer.lock("a.txt");

    peer.write("a.txt", "new").ok();
    assert!(world.is_locked("a.txt"));
    peer.rename("a.txt", "b.txt").ok();
    peer.write("b.txt", "newer").ok();
    assert!(world.is_locked("b.txt"));
    assert_eq!(peer.text("b.txt"), "newer");

    assert!(peer.unlock(&lock));
    assert!(!world.is_locked("b.txt"));
}

#[test]
fn write_create_and_rename_can_keep_a_lock_too() {
    let world = World::new();
    world.write("old", "");
    let mut peer = world.writer();
    let cases = [
        (
            "files/write",
            "a",
            json!({"path": "a", "content": "", "create": true, "keepLocked": true}),
        ),
        (
            "files/create",
            "b",
            json!({"path": "b", "type": "file", "keepLocked": true}),
        ),
        (
            "files/rename",
            "c",
            json!({"oldPath": "old", "newPath": "c", "keepLocked": true}),
        ),
    ];

    for (method, path, params) in cases {
        let result = peer.call(method, params).ok();
        assert!(world.is_locked(path), "{method}");
        assert!(peer.unlock(result["lockId"].as_str().unwrap()));
        assert!(!world.is_locked(path), "{method}");
    }
}

#[test]
fn locking_twice_names_the_first_lock_unless_its_id_is_passed() {
    let world = World::new();
    world.write("a.txt", "");
    let mut peer = world.writer();
    let lock = peer.lock("a.txt");

    let conflict = peer.try_lock("a.txt").fails(Code::FileLocked);
    assert_eq!(conflict.data["lockId"], lock);
    assert_eq!(conflict.data["lockedBy"], "previous_operation");

    let params = json!({"path": "a.txt", "content": "x", "keepLocked": true, "lockId": lock});
    assert_eq!(peer.call("files/write", params).ok()["lockId"], lock);
}

#[test]
fn another_session_is_kept_out_and_can_neither_see_nor_use_the_id() {
    let world = World::new();
    world.write("a.txt", "held");
    world.write("b.txt", "other");
    let (mut holder, mut other) = (world.writer(), world.writer());
    let lock = holder.lock("a.txt");

    let attempts = [
        other.read("a.txt"),
        other.write("a.txt", "x"),
        other.delete("a.txt"),
        other.rename("a.txt", "c.txt"),
        other.rename_over("b.txt", "a.txt"),
    ];
    for reply in attempts {
        assert!(!reply.0.to_string().contains(&lock));
        reply.fails(Code::FileLocked);
    }
    assert!(!other.unlock(&lock));
    assert!(world.is_locked("a.txt"));

    assert!(holder.finish().success());
    assert_eq!(other.text("a.txt"), "held");
}

#[test]
fn another_programs_flock_is_respected_and_reads_share() {
    let world = World::new();
    world.write("a.txt", "old");
    let mut peer = world.writer();

    let exclusive = flock(&world, FlockOperation::NonBlockingLockExclusive);
    peer.read("a.txt").fails(Code::FileLocked);
    drop(exclusive);

    let shared = flock(&world, FlockOperation::NonBlockingLockShared);
    assert_eq!(peer.text("a.txt"), "old");
    peer.write("a.txt", "new").fails(Code::FileLocked);
    peer.try_lock("a.txt").fails(Code::FileLocked);
    drop(shared);

    peer.write("a.txt", "new").ok();
}

/// Returns how often it found the counter locked.
fn increment(peer: &mut Peer) -> usize {
    let mut refusals = 0;
    eventually("the counter is free", || {
        let reply = peer.try_lock("counter");
        if reply.is(Code::FileLocked) {
            refusals += 1;
            return false;
        }
        let read = reply.ok();
        let count: u32 = read["content"].as_str().unwrap().parse().unwrap();
        peer.write("counter", &(count + 1).to_string()).ok();
        assert!(peer.unlock(read["lockId"].as_str().unwrap()));
        true
    });
    refusals
}

#[test]
fn four_sessions_that_increment_one_counter_lose_no_update() {
    let world = World::new();
    let session = || {
        let mut peer = world.granted(&["--no-sync", "--write", &world.root]);
        (0..25).map(|_| increment(&mut peer)).sum::<usize>()
    };

    until_some_round("a session found the counter locked", || {
        world.write("counter", "0");
        let refusals = thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(session))
                .map(|thread| thread.join().unwrap())
        });
        assert_eq!(world.text("counter"), "100");
        refusals != [0; 4]
    });
}

#[test]
fn a_session_keeps_at_most_512_locks() {
    let world = World::new();
    let mut peer = world.writer();
    let locks: Vec<_> = (0..512)
        .map(|index| peer.lock(&world.write(&index.to_string(), "")))
        .collect();
    world.write("one-more", "");

    peer.try_lock("one-more").fails(Code::QuotaExceeded);
    assert!(!world.is_locked("one-more"));

    assert!(peer.unlock(&locks[0]));
    peer.lock("one-more");
}
