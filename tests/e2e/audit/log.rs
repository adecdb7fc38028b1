//! `grantfs log`: reading, following and verifying the record.

use std::fs::{self, File};

use serde_json::Value;

use crate::support::{Peer, World, eventually};

fn id(world: &World, peer: &Peer) -> String {
    world.session(peer)["id"].as_str().unwrap().to_owned()
}

fn records(world: &World, flags: &[&str]) -> Vec<Value> {
    let output = world.cli(&[&["log", "--json"], flags].concat()).succeeds();
    output
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// A session that has ended: its id, its log and its folder.
fn ended(world: &World, mut peer: Peer, requests: usize) -> (String, String, String) {
    (0..requests).for_each(|_| drop(peer.stat(&world.root).ok()));
    let (id, state) = (id(world, &peer), format!("{}/grantfs", world.state));
    assert!(peer.finish().success());
    (
        id.clone(),
        format!("{state}/audit/{id}.jsonl"),
        format!("{state}/sessions/{id}"),
    )
}

fn rotating(world: &World, bytes: &str) -> Peer {
    let profile = world.write(
        &format!("{}/small.toml", world.home),
        format!("limits.audit_bytes = {bytes:?}"),
    );
    world.granted(&["--profile", &profile, "--read", &world.root])
}

#[track_caller]
fn assert_fails_check(world: &World, saying: &str) {
    let output = world.cli(&["log", "--verify"]).exits(1);
    assert!(
        output.stdout.contains(saying),
        "expected {saying:?}: {output:?}"
    );
}

/// Runs `log --follow` until dropped. Returns the file that it prints to.
fn follow(world: &World, setup: &str, flags: &[&str]) -> (Peer, String) {
    let out = world.write(&format!("{}/followed", world.home), "");
    let args = [&["log", "--follow"], flags].concat();
    (
        Peer::spawn(&mut world.command_after(&format!("{setup}; exec >{out}"), &args)),
        out,
    )
}

#[test]
fn sessions_are_merged_by_time_and_can_be_filtered() {
    let world = World::new();
    assert_eq!(world.cli(&["log"]).succeeds(), "");
    let (mut one, mut two) = (world.writer(), world.writer());
    one.write("a", "1").ok();
    two.write("b", "2").ok();
    one.write("ab", "3").ok();

    let all = records(&world, &[]);
    assert!(all.is_sorted_by_key(|record| record["time"].as_str().unwrap()));
    assert_eq!(records(&world, &["--last", "2"]), all[all.len() - 2..]);
    assert_eq!(records(&world, &["--since", "1h"]), all);
    assert!(records(&world, &["--until", "1h ago"]).is_empty());
    assert_eq!(
        records(
            &world,
            &["--since", "2020-01-01", "--until", "2999-01-01 10:00"]
        ),
        all
    );
    assert_eq!(records(&world, &["--changes"]).len(), 3);
    assert_eq!(records(&world, &["--changes", "--path", "a"]).len(), 1);
    assert_eq!(
        records(&world, &["--changes", "--session", &id(&world, &two)]).len(),
        1
    );
    assert!(
        world
            .cli(&["log"])
            .succeeds()
            .contains(&format!("{}-c2", id(&world, &one)))
    );
    world.cli(&["log", "--since", "10"]).fails(2, "duration");
    world
        .cli(&["log", "--session", "abc"])
        .fails(1, "no session");
}

#[test]
fn many_sessions_need_few_descriptors() {
    let world = World::new();
    let (id, log, _) = ended(&world, world.reader(), 3);
    let text = world.text(&log);
    (0..200).for_each(|copy| drop(world.write(&log.replace(&id, &format!("{copy:x}")), &text)));
    let output = world
        .run(&mut world.command_after("ulimit -n 16", &["log"]))
        .succeeds();
    assert_eq!(output.lines().count(), 201 * text.lines().count());
}

#[test]
fn a_change_is_shown_as_a_diff_or_in_words_and_cannot_forge_a_line() {
    let (world, name) = (World::new(), "a\nforged\x1b[2J\u{202e}");
    world.write(name, "old\n");
    let mut peer = world.writer();
    peer.write(name, "new\x1b[2J\n").ok();
    peer.rename(name, "b").ok();
    let session = id(&world, &peer);
    let diff = |number: u32| world.cli(&["log", "--diff", &format!("{session}-c{number}")]);

    let (edit, moved) = (diff(1).succeeds(), diff(2).succeeds());
    assert!(
        edit.contains("\n-old\n+new\\u{1b}[2J\n") && moved.contains("\nmoved /"),
        "{edit}{moved}"
    );
    for output in [
        edit,
        moved,
        world.cli(&["log"]).succeeds(),
        world.cli(&["log", "--json"]).succeeds(),
    ] {
        assert!(
            !output.contains(['\x1b', '\u{202e}']) && !output.contains("\nforged"),
            "{output:?}"
        );
    }
    diff(3).fails(1, "no change");
}

#[test]
fn verify_names_the_line_that_was_altered_removed_or_reordered() {
    let world = World::new();
    let (id, log, _) = ended(&world, world.reader(), 5);
    world.cli(&["log", "--verify"]).succeeds();
    let original: Vec<_> = world
        .text(&log)
        .split_inclusive('\n')
        .map(String::from)
        .collect();
    let tampered = |line: usize, fault: &str, tamper: fn(&mut Vec<String>)| {
        let mut lines = original.clone();
        tamper(&mut lines);
        world.write(&log, lines.concat());
        assert_fails_check(
            &world,
            &format!("session {id}, line {line} of {log}: {fault}"),
        );
    };
    tampered(5, "record 5 was altered", |lines| {
        lines[4] = lines[4].replace("stat", "list")
    });
    tampered(4, "record 5 follows record 3", |lines| {
        drop(lines.remove(3))
    });
    tampered(3, "record 4 follows record 2", |lines| lines.swap(2, 3));
    tampered(1, "the start was removed", |lines| drop(lines.remove(0)));
    tampered(5, "the tail was removed", |lines| lines.truncate(4));
    tampered(2, "this is not an audit record", |lines| {
        lines[1] = "rubbish\n".into()
    });
    assert!(world.cli(&["log"]).exits(0).stderr.contains("damaged"));
    tampered(1, "the log has format version 2", |lines| {
        lines[0] = "{\"v\":2}\n".into()
    });
    world.cli(&["log"]).fails(1, "upgrade");
    world.remove(&log);
    assert_fails_check(&world, "the tail was removed");
}

#[test]
fn what_a_crash_leaves_opens_and_verifies() {
    let world = World::new();
    let (_, log, folder) = ended(&world, world.reader(), 5);
    let (text, count) = (world.text(&log), records(&world, &[]).len());
    world.remove(&format!("{folder}/head"));
    world.write(&log, &text[..text.len() - 30]);
    // A rotation that had copied nothing, a part, or all.
    for copied in [0, 700, text.len() - 30] {
        world.write(&format!("{folder}/audit-000001.jsonl"), &text[..copied]);
        assert_eq!(records(&world, &[]).len(), count - 1);
        assert!(
            world
                .cli(&["log", "--verify"])
                .succeeds()
                .contains("cut short")
        );
    }
}

#[test]
fn eviction_is_told_from_a_removed_part() {
    let world = World::new();
    let (_, _, folder) = ended(&world, rotating(&world, "64KiB"), 500);
    assert!(
        world
            .cli(&["log", "--verify"])
            .succeeds()
            .contains("evicted")
    );
    fs::remove_file(format!("{folder}/{}", world.names(&folder)[0])).unwrap();
    assert_fails_check(&world, "the start was removed");
}

#[test]
fn follow_misses_nothing_across_rotation_and_new_sessions() {
    let world = World::new();
    let first = rotating(&world, "1MiB");
    let (_follower, out) = follow(&world, ":", &["--json"]);
    eventually("it prints", || !world.text(&out).is_empty());
    let (_, _, folder) = ended(&world, first, 1200);
    ended(&world, world.reader(), 1);
    File::open(format!("{folder}/audit-000002.jsonl")).expect("the log was rotated");

    let all = world.cli(&["log", "--json"]).succeeds();
    eventually("it catches up", || world.text(&out).len() >= all.len());
    assert!(world.text(&out) == all);
}

#[test]
fn notify_passes_a_question_as_plain_text() {
    let world = World::new();
    let (bin, sent) = (
        world.sibling("bin"),
        world.write(&format!("{}/sent", world.home), ""),
    );
    world
        .run(
            world
                .command(&["log", "--follow", "--notify"])
                .env("PATH", &bin),
        )
        .fails(1, "notify-send");
    let script = format!("#!/bin/sh\nprintf '%s\\n' \"$@\" >>{sent}\n");
    world.chmod(&world.write(&format!("{bin}/notify-send"), script), 0o700);

    let mut peer = world.broker(&["--root", &world.root]);
    let (_follower, out) = follow(&world, &format!("PATH={bin}"), &["--notify"]);
    eventually("it prints", || !world.text(&out).is_empty());
    let wanted = world.mkdir("<b>&$(x)\\074");
    peer.send(
        "files/consent",
        serde_json::json!({"message": "please", "requestedPaths": [wanted]}),
    );
    eventually("it notifies", || {
        world.text(&sent).contains(r"/&lt;b&gt;&amp;$(x)\\074")
    });
}

#[test]
fn top_without_a_terminal_says_so() {
    World::new().cli(&["top"]).fails(1, "needs a terminal");
}
