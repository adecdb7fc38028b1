//! An undo that is stopped halfway, or that meets a running change or another undo.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use super::{append, rename};
use crate::support::session::{delete, session_id};
use crate::support::tree::Tree;
use crate::support::{Peer, World, until_some_round};

const FILES: usize = 30;

fn files() -> impl Iterator<Item = String> {
    (0..FILES).map(|number| format!("tree/{}/{number}", number / 10))
}

fn project() -> World {
    let world = World::new();
    files().for_each(|file| drop(world.write(&file, &file)));
    world
}

/// Which files exist and how long they are. Unlike a snapshot, it can be taken while they change.
fn progress(world: &World) -> Vec<Option<u64>> {
    files()
        .map(|file| {
            std::fs::metadata(world.path(&file))
                .ok()
                .map(|found| found.len())
        })
        .collect()
}

/// Runs the undo until it has changed a few files, and stops it. False if it had done all its work by then.
fn stop_halfway(world: &World, args: &[&str], signal: Signal, goal: &Tree) -> bool {
    let start = progress(world);
    let undo = world.begin(args);
    let changed = || {
        progress(world)
            .iter()
            .zip(&start)
            .filter(|(now, then)| now != then)
            .count()
    };
    while undo.process.is_running() && changed() < 3 {
        thread::sleep(Duration::from_micros(200));
    }
    undo.process.end_with(signal);
    let output = undo.finish();
    let is_halfway = world.tree().without_temp_files() != *goal;
    if is_halfway {
        assert!(
            output.code.is_none() || output.stderr.contains("again"),
            "{output:?}"
        );
    }
    is_halfway
}

/// `SESSION` in `args` stands for the id of the session in which `work` is done.
fn check_resumes(args: &[&str], work: fn(&mut Peer)) {
    for signals in [
        &[Signal::INT][..],
        &[Signal::KILL, Signal::TERM, Signal::KILL],
    ] {
        until_some_round("the undo was stopped halfway", || {
            let world = project();
            world
                .host()
                .write_file("earlier.txt", "not to be undone")
                .ok();
            let original = world.tree();
            let mut host = world.host();
            let session = session_id(&world, &host);
            work(&mut host);
            let args: Vec<_> = args
                .iter()
                .map(|arg| arg.replace("SESSION", &session))
                .collect();
            let args: Vec<_> = args.iter().map(String::as_str).collect();
            if !signals
                .iter()
                .all(|signal| stop_halfway(&world, &args, *signal, &original))
            {
                return false;
            }

            world.cli(&[&args[..], &["--dry-run"]].concat()).succeeds();
            let output = world.cli(&args).exits(0);

            original.assert_same(&world.tree(), &format!("{signals:?}: {output:?}"));
            true
        });
    }
}

fn delete_tree(host: &mut Peer) {
    delete(host, "tree").ok();
}

#[test]
fn a_stopped_plain_undo_is_finished_by_running_it_again() {
    check_resumes(&["undo"], delete_tree);
}

#[test]
fn a_stopped_undo_of_one_change_is_finished_by_running_it_again() {
    check_resumes(&["undo", "SESSION-c1"], delete_tree);
}

#[test]
fn a_stopped_undo_of_a_session_that_reused_names_is_finished_by_running_it_again() {
    check_resumes(&["undo", "--session", "SESSION"], |host| {
        for file in files() {
            rename(host, &file, &format!("{file}.bak"));
            host.write_file(&file, "new").ok();
        }
    });
}

#[test]
fn a_stopped_undo_of_chains_of_changes_is_finished_by_running_it_again() {
    check_resumes(&["undo", "--session", "SESSION"], |host| {
        rename(host, "tree", "moved");
        rename(host, "moved", "tree");
        for file in files() {
            host.edit(&file, "tree", "edited").ok();
            append(host, &file, " and more");
        }
    });
}

/// The tree is moved between grants, which is a long copy and a long delete.
fn undo_during_a_move(args: fn(&str) -> Vec<String>) {
    until_some_round("the undo began during the move", || {
        let world = project();
        let second = world.sibling("second");
        let grants = [world.root.clone(), second.clone()];
        let original = Tree::of(&grants);
        let mut host = world.serve(&["--no-sync", &world.root, &second]);
        let args = args(&session_id(&world, &host));
        let destination = format!("{second}/tree");
        let id = host.send_tool(
            "move_file",
            json!({"source": "tree", "destination": destination}),
        );
        while host.process.is_running() && !world.exists(&format!("{destination}/1")) {
            thread::sleep(Duration::from_micros(200));
        }
        host.process.freeze();
        let is_under_way = world.exists("tree");

        let undo = world.begin(&args.iter().map(String::as_str).collect::<Vec<_>>());
        // An undo that does not wait gets the time to do its harm.
        undo.process.exits_within(Duration::from_millis(500));
        host.process.signal(Signal::CONT);
        host.outcome(id).ok();
        let output = undo.finish();

        if output.code != Some(0) {
            assert!(
                !output.stderr.is_empty() && !world.exists("tree"),
                "{output:?}"
            );
            world.cli(&["undo"]).succeeds();
        }
        original.assert_same(&Tree::of(&grants), &format!("{output:?}"));
        is_under_way
    });
}

#[test]
fn an_undo_during_a_running_change_waits_or_is_refused() {
    undo_during_a_move(|_| vec!["undo".into()]);
    undo_during_a_move(|session| vec!["undo".into(), format!("{session}-c1"), "--force".into()]);
    undo_during_a_move(|session| vec!["undo".into(), "--session".into(), session.into()]);
}

/// Holds an undo of the tree's deletion halfway, starts a rival, and lets both go on once the rival is at work.
fn undo_beside<T>(start_rival: fn(&World, &mut Peer) -> T, finish_rival: fn(T, &mut Peer)) {
    for _ in 0..3 {
        until_some_round("the two undos met", || {
            let world = project();
            let original = world.tree();
            let mut host = world.host();
            delete_tree(&mut host);
            let first = world.begin(&["undo", &format!("{}-c1", session_id(&world, &host))]);
            while first.process.is_running() && progress(&world).iter().all(Option::is_none) {
                thread::sleep(Duration::from_micros(200));
            }
            first.process.signal(Signal::STOP);
            let is_halfway = progress(&world).contains(&None);

            let rival = start_rival(&world, &mut host);
            let restored = || progress(&world).iter().flatten().count();
            let restored_by_first = restored();
            // A rival that waits, as it should, never gets to work.
            let deadline = Instant::now() + Duration::from_millis(300);
            while restored() < restored_by_first + 2 && Instant::now() < deadline {
                thread::sleep(Duration::from_micros(200));
            }
            first.process.signal(Signal::CONT);
            finish_rival(rival, &mut host);

            let output = first.finish().exits(0);
            original.assert_same(&world.tree(), &format!("{output:?}"));
            is_halfway
        });
    }
}

#[test]
fn two_undos_at_once_give_a_whole_tree() {
    undo_beside(
        |world, host| world.begin(&["undo", "--session", &session_id(world, host)]),
        |second, _| {
            let output = second.finish();
            assert!(
                output.code == Some(0) || !output.stderr.is_empty(),
                "{output:?}"
            );
        },
    );
}

#[test]
fn the_users_undo_and_the_models_at_once_give_a_whole_tree() {
    undo_beside(
        |_, host| host.send_tool("undo_change", json!({})),
        |id, host| drop(host.outcome(id)),
    );
}

#[test]
fn a_write_beside_an_undo_or_a_delete_of_its_file_does_not_deadlock() {
    let world = World::new();
    let mut host = world.host();
    let mut other = world.host();
    let rivals = [
        ("undo_change", json!({})),
        ("delete_path", json!({"path": "docs", "recursive": true})),
    ];
    for (tool, arguments) in &rivals {
        let mut rival_was_first = HashSet::new();
        let mut step = Duration::ZERO;
        until_some_round("each of the two came first", || {
            step += Duration::from_micros(200);
            for lead in -5..15_i32 {
                world.write("docs/a", "original");
                host.write_file("docs/a", "one").ok();

                let two = json!({"path": "docs/a", "content": "two"});
                let early = (lead < 0).then(|| other.send_tool("write_file", two.clone()));
                thread::sleep(step * lead.min(0).unsigned_abs());
                let rival = host.send_tool(tool, arguments.clone());
                thread::sleep(step * lead.max(0).unsigned_abs());
                let write = early.unwrap_or_else(|| other.send_tool("write_file", two));
                let outcomes = [host.outcome(rival), other.outcome(write)];

                rival_was_first.insert(outcomes[0].is_ok() && world.exists("docs/a"));
                for text in outcomes.iter().map(|outcome| outcome.text()) {
                    assert!(!text.starts_with("FILE_LOCKED"), "beside {tool}: {text}");
                }
            }
            rival_was_first.len() == 2
        });
    }
}
