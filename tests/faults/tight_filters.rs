//! Every rule in `worker.toml`, `gate.toml` and `git.toml` is needed: leave it out, and some ordinary
//! operation gets its process killed.

use std::fs;

use crate::support::filesystem::{Quirk, with_quirks};
use crate::support::{Peer, World};
use grantfs::testing::{GATE, GIT, Ops, Role, WORKER, worker_tags};
use rustix::fs::{XattrFlags, setxattr};
use serde_json::json;

/// Rules whose use no request can bring about on every machine.
const EXEMPT: [(&str, &str); 7] = [
    ("mremap", "a gate needs it only for a huge folder"),
    (
        "getrandom",
        "a gate needs it only for some of the user's globs",
    ),
    ("rt_sigprocmask", "only glibc 2.41 and later makes it"),
    ("madvise", "only glibc 2.43 and later makes it, on aarch64"),
    (
        "exit_group",
        "a worker exits by itself only when it could not start or its coordinator is gone",
    ),
    (
        "clock_gettime",
        "it is a system call only where the vDSO has no clock",
    ),
    (
        "fchown",
        "the test would have to be in two groups; root loses that power with its capabilities",
    ),
];

/// Operations, and whether the grant is a folder.
const GRANTS: [(&str, bool); 5] = [
    ("watch,write,delete,rename", true),
    ("watch,write,delete", false),
    ("write", true),
    ("read,list,create", true),
    ("create,delete", false),
];

fn files_methods(world: &World, peer: &mut Peer, is_folder: bool) {
    let mut ask = |method: &str, params| drop(peer.call(method, params));
    let file = world.path("file");
    ask("files/watch", json!({"path": file}));
    ask("files/read", json!({"path": file}));
    ask(
        "files/write",
        json!({"path": file, "content": "x".repeat(5 << 20)}),
    );
    ask("files/read", json!({"path": file, "length": 4 << 20}));
    ask(
        "files/write",
        json!({"path": file, "content": "more", "append": true}),
    );
    ask("files/delete", json!({"path": file}));
    ask("files/create", json!({"path": file, "type": "file"}));
    if is_folder {
        ask("files/create", json!({"path": "new", "type": "file"}));
        ask("files/watch", json!({"path": "folder"}));
        ask("files/read", json!({"path": "folder/link"}));
        ask("files/list", json!({"path": ".", "recursive": true}));
        ask(
            "files/create",
            json!({"path": "folder/new", "type": "directory"}),
        );
        ask(
            "files/rename",
            json!({"oldPath": "file", "newPath": "renamed"}),
        );
        ask(
            "files/rename",
            json!({"oldPath": "renamed", "newPath": "other", "overwrite": true}),
        );
        ask("files/unwatch", json!({"watchId": "watch_2"}));
    }
    // Over the size limit, so the temp file has to be removed.
    ask(
        "files/write",
        json!({"path": "huge", "content": "x", "create": true, "offset": 1u64 << 61}),
    );
}

fn tools(world: &World, peer: &mut Peer) {
    let mut ask = |tool: &str, arguments| drop(peer.tool(tool, arguments));
    ask(
        "search_content",
        json!({"path": ".", "pattern": "(a|b)+\\w"}),
    );
    ask(
        "copy_path",
        json!({"source": "folder", "destination": "copy", "recursive": true}),
    );
    ask(
        "write_file",
        json!({"path": world.path("file"), "content": "more", "append": true}),
    );
    ask("undo_change", json!({}));

    ask(
        "edit_file",
        json!({"path": world.path("file"), "edits": [{"oldText": "old", "newText": "new"}]}),
    );
    ask("undo_change", json!({}));
    ask(
        "move_file",
        json!({"source": "folder", "destination": "moved"}),
    );
    // An undo of this many is synced at its end.
    for number in 0..40 {
        world.write(&format!("many/{number}"), "");
    }
    ask("delete_path", json!({"path": "many", "recursive": true}));
    ask("undo_change", json!({}));
    let _ = fs::remove_file(world.path("file"));
    world.symlink("other", "file");
    ask("delete_path", json!({"path": world.path("file")}));
    ask("undo_change", json!({}));
}

fn gets_a_worker_killed(fault: &str, (ops, is_folder): (&str, bool)) -> bool {
    let runs = [("broker", true), ("serve", true), ("broker", false)];
    runs.into_iter().any(|(face, has_flags)| {
        let world = World::new();
        setxattr(
            world.write("file", "old"),
            "user.kept",
            b"yes",
            XattrFlags::empty(),
        )
        .expect("TMPDIR must support user xattrs");
        world.write("other", "abc");
        world.write(".gitignore", "*.log\n");
        world.write("folder/inner", "inner");
        world.symlink("../other", "folder/link");
        let narrower = world.write("narrower", "");
        let path = if is_folder {
            world.root.clone()
        } else {
            world.path("file")
        };
        let mut command = world.command_after(
            "ulimit -f 100000",
            &[
                face,
                "--allow",
                &format!("{ops}={path}"),
                "--read",
                &narrower,
            ],
        );
        // Only there does a grant that just creates need its links, and any grant a plain rename.
        let quirks = match (ops.contains("write") && has_flags)
            || (!ops.contains("write") && face == "serve")
        {
            true => &[][..],
            false => &[Quirk::NoRenameFlags],
        };
        let mut peer = with_quirks(quirks, || Peer::spawn(command.env("GRANTFS_FAULT", fault)));
        if face == "broker" {
            drop(peer.call("files/consent", json!({"requestedPaths": [path]})));
            files_methods(&world, &mut peer, is_folder);
        } else {
            // Enough to start the search index.
            if is_folder && ops.contains("watch") {
                crate::support::index::make_large(&world);
            }
            tools(&world, &mut peer);
        }
        if is_folder && face == "broker" {
            // It may fail, where the missing rule keeps every worker from starting.
            let consent = peer
                .call("files/consent", json!({"requestedPaths": [narrower]}))
                .0;
            let id = consent["result"]["grants"][0]["id"]
                .as_str()
                .unwrap_or_default();
            drop(world.cli(&["revoke", id]));
            drop(peer.stat("other"));
        }
        peer.finish();
        let logs = fs::read_dir(format!("{}/grantfs/audit", world.state)).unwrap();
        logs.map(|log| fs::read_to_string(log.unwrap().path()).unwrap())
            .any(|log| log.contains("killed by seccomp"))
    })
}

#[test]
fn with_every_rule_no_worker_is_killed() {
    assert_eq!(
        GRANTS.map(|grant| gets_a_worker_killed("", grant)),
        [false; 5]
    );
}

#[test]
fn no_rule_of_a_worker_can_be_left_out() {
    assert_eq!(unneeded_rules("rule"), [""; 0]);
}

#[test]
fn no_rule_of_a_gate_can_be_left_out() {
    assert_eq!(unneeded_rules("gate-rule"), [""; 0]);
}

fn unneeded_rules(kind: &str) -> Vec<String> {
    let is_gate = kind == "gate-rule";
    let profile = if is_gate { &GATE } else { &WORKER };
    let mut unneeded = Vec::new();
    for (index, rule) in profile.seccomp.iter().enumerate() {
        let is_in_use = |(ops, is_folder): &(&str, bool)| {
            let tags = |role| worker_tags(ops.parse().unwrap(), *is_folder, role);
            [Role::Worker, Role::Privileged]
                .into_iter()
                .any(|role| rule.when.holds(tags(role)) && (*is_folder || !is_gate))
        };
        let is_needed = || {
            GRANTS
                .into_iter()
                .filter(is_in_use)
                .any(|grant| gets_a_worker_killed(&format!("without-{kind}:{index}"), grant))
        };
        if !EXEMPT.iter().any(|(name, _)| *name == rule.name) && !is_needed() {
            unneeded.push(format!(
                "{} when {:?}, {:?}",
                rule.name, rule.when, rule.args
            ));
        }
    }
    unneeded
}

/// A grant beneath a repository's top learns from git's reader that an ignored file is tracked.
fn finds_a_tracked_file(fault: &str) -> bool {
    const COUNT: u32 = 200_000;
    let world = World::new();
    // Version 2, and large enough for the allocator to map, grow and free its memory.
    let mut index = [&b"DIRC\0\0\0\x02"[..], &COUNT.to_be_bytes()].concat();
    for number in 0..COUNT {
        let name = format!("sub/{number:017}.log");
        let mut entry = [0; 88];
        entry[24..28].copy_from_slice(&0o100644_u32.to_be_bytes());
        entry[61] = name.len() as u8;
        entry[62..87].copy_from_slice(name.as_bytes());
        index.extend(entry);
    }
    index.extend([0; 20]);
    world.write(".git/index", index);
    world.write(".git/HEAD", "ref: refs/heads/main\n");
    world.write("sub/.gitignore", "*.log\n");
    world.write(&format!("sub/{:017}.log", 1), "needle");
    let mut host = world
        .broken(fault, &["serve", &world.path("sub")])
        .initialized();
    let found = host.tool("search_content", json!({"path": ".", "pattern": "need.e"}));
    found.text().contains("needle")
}

#[test]
fn no_rule_of_gits_reader_can_be_left_out() {
    assert!(finds_a_tracked_file(""));
    let mut unneeded = Vec::new();
    for (index, rule) in GIT.seccomp.iter().enumerate() {
        // Whether a library's first use takes the first two depends on what ran before the fork.
        // `EXEMPT` gives the reasons for the rest.
        let is_exempt = [
            "futex",
            "getrandom",
            "rt_sigprocmask",
            "madvise",
            "exit_group",
        ]
        .contains(&rule.name);
        let is_in_use = rule.when.holds(worker_tags(Ops::READ, true, Role::Worker));
        if is_in_use && !is_exempt && finds_a_tracked_file(&format!("without-git-rule:{index}")) {
            unneeded.push(rule.name);
        }
    }
    assert_eq!(unneeded, [""; 0]);
}
