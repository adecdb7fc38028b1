//! Long sessions: after a warm-up, no process grows and none is added.

use std::fs;

use serde_json::{Value, json};

use crate::session::{self, DENIED, NOT_FOUND, OK, User, outcome};
use crate::size;
use crate::support::tools::edit_of;
use crate::support::{MIB, Peer, Process, World, eventually};

/// For the allocator's moods. In the full run it is about three bytes a request, or 130 a cycle.
const MEMORY_SLACK: usize = MIB;
const PROCESSES: [&str; 4] = ["coordinator", "spawner", "gate", "worker"];

#[derive(Debug)]
struct Usage {
    memory: usize,
    descriptors: usize,
    threads: usize,
}

impl Usage {
    fn of(process: &Process) -> Self {
        let field = |name| process.status(name).parse::<usize>().unwrap();
        // Only root can list them. The size of the table shows a steady leak too.
        let listed = fs::read_dir(format!("/proc/{}/fd", process.pid));
        Self {
            memory: (field("RssAnon") + field("VmSwap")) * 1024,
            descriptors: listed.map_or_else(|_| field("FDSize"), Iterator::count),
            threads: field("Threads"),
        }
    }

    /// Zombies count as processes.
    fn of_session(peer: &Peer) -> Vec<Self> {
        eventually("no process is left over", || {
            peer.process.family().len() == PROCESSES.len()
        });
        peer.process.family().iter().map(Self::of).collect()
    }
}

/// Repeats `step`, which returns how much it has done, up to `total`. The first fifth is the warm-up.
fn soak(what: &str, mut peer: Peer, total: usize, mut step: impl FnMut(&mut Peer, usize) -> usize) {
    let mut done = 0;
    let [warm, end] = [total.div_ceil(5), total].map(|goal| {
        while done < goal {
            done += step(&mut peer, done);
        }
        Usage::of_session(&peer)
    });
    for ((name, warm), end) in PROCESSES.iter().zip(warm).zip(end) {
        let report = format!("the {name} went from {warm:?} to {end:?} in {done} {what}");
        println!("{report}");
        assert!(end.memory <= warm.memory + MEMORY_SLACK, "{report}");
        // A request's last descriptors may be closed just after its reply.
        // A gate holds one for each of its latest rules, and a thread while they are in force.
        let (descriptors, threads) = if *name == "gate" { (64, 2) } else { (2, 0) };
        assert!(
            end.descriptors <= warm.descriptors + descriptors,
            "{report}"
        );
        assert!(end.threads <= warm.threads + threads, "{report}");
    }
    peer.finish_quietly();
}

/// Makes the requests in order, and returns their number.
fn expect(peer: &mut Peer, requests: &[(&str, Value, &str)]) -> usize {
    for (name, params, expected) in requests {
        let response = session::call(peer, name, params.clone());
        assert_eq!(outcome(&response), *expected, "{name} {params}: {response}");
    }
    requests.len()
}

fn project() -> World {
    let world = World::new();
    world.write("src/a.txt", "some text\n".repeat(20));
    world.mkdir("quiet");
    world.symlink("src/a.txt", "link");
    world
}

/// The two faces share the requests.
fn requests() -> usize {
    size("GRANTFS_SOAK_REQUESTS", 5000) / 2
}

#[test]
fn mixed_methods() {
    let world = project();
    soak(
        "requests",
        session::offering(&world, "files/read"),
        requests(),
        |peer, done| {
            // New names each time, so that anything remembered by path grows.
            let [file, moved, folder] =
                ["file", "moved", "folder"].map(|name| format!("{name}-{done}"));
            let lock = peer.lock("src/a.txt");
            let watch = peer.watch(json!({"path": "quiet", "recursive": true}));
            let requests = [
                (
                    "files/write",
                    json!({"path": file, "content": "one", "create": true}),
                    OK,
                ),
                ("files/write", json!({"path": file, "content": "two"}), OK),
                (
                    "files/write",
                    json!({"path": file, "content": "three", "append": true}),
                    OK,
                ),
                ("files/read", json!({"path": file}), OK),
                (
                    "files/read",
                    json!({"path": "link", "encoding": "base64"}),
                    OK,
                ),
                ("files/stat", json!({"path": file}), OK),
                (
                    "files/create",
                    json!({"path": folder, "type": "directory"}),
                    OK,
                ),
                (
                    "files/rename",
                    json!({"oldPath": file, "newPath": format!("{folder}/{moved}")}),
                    OK,
                ),
                ("files/list", json!({"path": ".", "recursive": true}), OK),
                (
                    "files/delete",
                    json!({"path": folder, "recursive": true}),
                    OK,
                ),
                ("files/read", json!({"path": file}), NOT_FOUND),
                (
                    "files/read",
                    json!({"path": format!("{}/{file}", world.outside)}),
                    DENIED,
                ),
                ("files/read", json!({"path": 7}), "INVALID_PARAMS"),
                (
                    "files/consent",
                    json!({"message": "again", "requestedPaths": [world.root]}),
                    OK,
                ),
                ("files/unlock", json!({"lockId": lock}), OK),
                ("files/unwatch", json!({"watchId": watch}), OK),
            ];
            2 + expect(peer, &requests)
        },
    );
}

#[test]
fn mixed_tools() {
    let world = project();
    soak(
        "requests",
        session::offering(&world, "read_text_file"),
        requests(),
        |peer, done| {
            let [file, copy, moved] =
                ["file", "copy", "moved"].map(|name| format!("{name}-{done}"));
            let requests = [
                ("write_file", json!({"path": file, "content": "one\n"}), OK),
                ("edit_file", edit_of(&file, "one", "two"), OK),
                (
                    "edit_file",
                    edit_of(&file, "absent", "two"),
                    "INVALID_PARAMS",
                ),
                ("read_text_file", json!({"path": file}), OK),
                ("read_multiple_files", json!({"paths": [file, "link"]}), OK),
                ("get_file_info", json!({"path": file}), OK),
                (
                    "copy_path",
                    json!({"source": file, "destination": copy}),
                    OK,
                ),
                (
                    "move_file",
                    json!({"source": copy, "destination": moved}),
                    OK,
                ),
                ("list_directory", json!({"path": "."}), OK),
                ("directory_tree", json!({"path": "."}), OK),
                (
                    "search_files",
                    json!({"path": ".", "pattern": format!("*-{done}")}),
                    OK,
                ),
                (
                    "search_content",
                    json!({"path": ".", "pattern": format!("two|{done}")}),
                    OK,
                ),
                ("delete_path", json!({"path": moved}), OK),
                ("delete_path", json!({"path": file}), OK),
                ("read_text_file", json!({"path": world.canary}), DENIED),
            ];
            expect(peer, &requests)
        },
    );
}

#[test]
fn grant_and_revoke_cycles() {
    let world = project();
    let peer = session::offering(&world, "files/read");
    let user = User::of(&world);
    let mut grant = user.grant_id(&world.root);
    soak(
        "cycles",
        peer,
        size("GRANTFS_SOAK_CYCLES", 50),
        |peer, _| {
            // The revocation has a lock and a watch to clear away.
            peer.lock("src/a.txt");
            peer.watch(json!({"path": "quiet"}));

            user.revoke(&grant);
            assert_eq!(
                peer.notification("notifications/files/revoked")["grantId"],
                grant
            );
            peer.read("src/a.txt").denied();

            grant = user.give_back(&grant, &world.root);
            peer.write("b.txt", "text").ok();
            1
        },
    );
}
