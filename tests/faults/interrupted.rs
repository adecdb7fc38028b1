//! Undos and changes that are stopped halfway, or that meet another one there.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::session::{delete, session_id};
use crate::support::tree::Tree;
use crate::support::{Peer, Process, World, eventually};

/// More than two batches of steps.
/// More than one batch of steps.
const MANY: usize = 300;
const FEW: usize = 3;

fn files(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("tree/{}/{number}", number % 2))
}

fn project(count: usize) -> World {
    let world = World::new();
    for file in files(count) {
        world.write(&file, &file);
    }
    world
}

fn rename(host: &mut Peer, source: &str, destination: &str) {
    let arguments = json!({"source": source, "destination": destination});
    host.tool("move_file", arguments).ok();
}

fn start(world: &World, fault: &str, args: &[&str]) -> Child {
    let mut command = world.command(args);
    command.env("GRANTFS_FAULT", fault).process_group(0);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().unwrap()
}

/// Also waits for its workers, which may outlive it by a moment.
fn finish(child: Child) -> std::process::Output {
    let group = child.id();
    let output = child.wait_with_output().unwrap();
    for process in Process::group(group) {
        process.wait_for_exit();
    }
    output
}

/// Kills the undo at each of its steps in turn, twice, and then lets it finish. `SESSION` in `args`
/// stands for the id of the session in which `work` is done.
fn check_resumes(args: &[&str], work: fn(&mut Peer)) {
    let mut was_halfway = false;
    for step in 0.. {
        let world = project(FEW);
        world.host().write_file("earlier.txt", "stays").ok();
        let original = world.tree();
        let mut host = world.host();
        let session = session_id(&world, &host);
        work(&mut host);
        let changed = world.tree();
        let args = Vec::from_iter(args.iter().map(|arg| arg.replace("SESSION", &session)));
        let args = Vec::from_iter(args.iter().map(String::as_str));
        let fault = format!("crash:coordinator:{step}");

        if finish(start(&world, &fault, &args)).status.success() {
            original.assert_same(&world.tree(), "without a kill");
            break;
        }
        let left = world.tree().without_temp_files();
        if left == original {
            continue;
        }
        was_halfway |= left != changed;
        finish(start(&world, &fault, &args));
        if world.tree() != original {
            world.cli(&[&args[..], &["--dry-run"]].concat()).succeeds();
            world.cli(&args).succeeds();
        }
        original.assert_same(&world.tree(), &fault);
    }
    assert!(was_halfway, "no kill came halfway");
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
        for file in files(FEW) {
            rename(host, &file, &format!("{file}.bak"));
            host.write_file(&file, "new").ok();
        }
    });
}

#[test]
fn a_stopped_undo_of_chains_of_changes_is_finished_by_running_it_again() {
    check_resumes(&["undo", "--session", "SESSION"], |host| {
        rename(host, "tree", "moved");
        for file in files(FEW) {
            let path = file.replace("tree", "moved");
            host.edit(&path, "tree", "edited").ok();
            let more = json!({"path": path, "content": " and more", "append": true});
            host.tool("write_file", more).ok();
        }
    });
}

/// Holds a coordinator after the first step that it has made.
struct Pause {
    fault: String,
    release: String,
}

impl Pause {
    fn new(world: &World) -> Pause {
        let release = format!("{}/release", world.sibling("pause"));
        let fault = format!("pause-until:{release}");
        Pause { fault, release }
    }

    fn end(&self) {
        std::fs::write(&self.release, "").unwrap();
    }
}

/// A project whose deleted tree is being restored, with the tree as it was and the session.
fn paused_undo() -> (World, Tree, Peer, Pause, Child) {
    let world = project(MANY);
    let original = world.tree();
    let mut host = world.host();
    delete_tree(&mut host);
    let pause = Pause::new(&world);
    let change = format!("{}-c1", session_id(&world, &host));
    let undo = start(&world, &pause.fault, &["undo", &change]);
    eventually("the undo has begun", || world.exists("tree"));
    (world, original, host, pause, undo)
}

#[test]
fn an_undo_that_a_signal_stops_says_how_to_finish_it() {
    for signal in [Signal::INT, Signal::TERM] {
        let (world, original, _host, pause, undo) = paused_undo();

        rustix::process::kill_process(rustix::process::Pid::from_child(&undo), signal).unwrap();
        pause.end();

        let output = finish(undo);
        assert!(
            String::from_utf8_lossy(&output.stderr).contains("again"),
            "{output:?}"
        );
        assert!(world.tree() != original);
        world.cli(&["undo"]).succeeds();
        original.assert_same(&world.tree(), "after the second undo");
    }
}

#[test]
fn two_undos_at_once_give_a_whole_tree() {
    let (world, original, host, pause, first) = paused_undo();

    let second = world.begin(&["undo", "--session", &session_id(&world, &host)]);
    // An undo that does not wait gets the time to do its harm.
    second.process.exits_within(Duration::from_millis(300));
    pause.end();

    let output = second.finish();
    assert!(
        output.code == Some(0) || !output.stderr.is_empty(),
        "{output:?}"
    );
    assert!(finish(first).status.success());
    original.assert_same(&world.tree(), &format!("{output:?}"));
}

#[test]
fn the_users_undo_and_the_models_at_once_give_a_whole_tree() {
    let (world, original, mut host, pause, first) = paused_undo();

    let id = host.send_tool("undo_change", json!({}));
    host.process.exits_within(Duration::from_millis(300));
    pause.end();

    drop(host.outcome(id));
    assert!(finish(first).status.success());
    original.assert_same(&world.tree(), "after both");
}

/// A session that is held after the first step of a tool's change, with the request's id.
struct PausedChange {
    world: World,
    grants: [String; 2],
    original: Tree,
    host: Peer,
    session: String,
    id: u64,
    pause: Pause,
}

impl PausedChange {
    /// The second grant is `../second`.
    fn new(tool: &str, arguments: &Value, has_begun: fn(&World) -> bool) -> PausedChange {
        let world = project(MANY);
        let grants = [world.root.clone(), world.sibling("second")];
        let original = Tree::of(&grants);
        let pause = Pause::new(&world);
        let mut host = world.broken(
            &pause.fault,
            &["serve", "--no-sync", &grants[0], &grants[1]],
        );
        host.tool("list_directory", json!({"path": "."})).ok();
        let session = session_id(&world, &host);
        let id = host.send_tool(tool, arguments.clone());
        eventually("the change has begun", || has_begun(&world));
        PausedChange {
            world,
            grants,
            original,
            host,
            session,
            id,
            pause,
        }
    }

    /// A move between grants is a long copy and a long delete.
    fn moving() -> PausedChange {
        let arguments = json!({"source": "tree", "destination": "../second/tree"});
        PausedChange::new("move_file", &arguments, |world| {
            world.exists("../second/tree")
        })
    }

    fn deleting() -> PausedChange {
        let arguments = json!({"path": "tree", "recursive": true});
        PausedChange::new("delete_path", &arguments, |world| {
            files(MANY).any(|file| !world.exists(&file))
        })
    }

    fn replacing() -> PausedChange {
        let arguments = json!({"path": ".", "pattern": "tree", "replacement": "new"});
        PausedChange::new("replace_in_files", &arguments, |world| {
            count_replaced(world) > 0
        })
    }

    fn end_with(&mut self, signal: Signal) {
        let family = self.host.process.family();
        self.host.process.signal(signal);
        self.pause.end();
        self.host.wait_for_exit();
        family.iter().for_each(Process::wait_for_exit);
    }

    fn assert_gone(&self, when: &str) {
        self.original.assert_same(&Tree::of(&self.grants), when);
    }
}

fn count_replaced(world: &World) -> usize {
    files(MANY)
        .filter(|file| world.text(file).starts_with("new"))
        .count()
}

#[test]
fn an_undo_during_a_running_change_waits_or_is_refused() {
    for choice in ["", "SESSION-c1 --force", "--session SESSION"] {
        let mut change = PausedChange::moving();
        let line = format!("undo {}", choice.replace("SESSION", &change.session));

        let undo = change.world.begin(&Vec::from_iter(line.split_whitespace()));
        // An undo that does not wait gets the time to do its harm.
        undo.process.exits_within(Duration::from_millis(500));
        change.pause.end();
        change.host.outcome(change.id).ok();

        let output = undo.finish();
        if output.code != Some(0) {
            assert!(
                !output.stderr.is_empty() && !change.world.exists("tree"),
                "{output:?}"
            );
            change.world.cli(&["undo"]).succeeds();
        }
        change.assert_gone(&format!("{output:?}"));
    }
}

#[test]
fn a_change_that_a_signal_interrupts_is_whole_or_gone() {
    for signal in [Signal::TERM, Signal::INT, Signal::HUP] {
        for mut change in [PausedChange::moving, PausedChange::deleting]
            .into_iter()
            .map(|start| start())
        {
            change.end_with(signal);
            change.assert_gone(&format!("after {signal:?}"));
        }
        let mut change = PausedChange::replacing();
        change.end_with(signal);
        assert_eq!(count_replaced(&change.world), MANY);
    }
}

#[test]
fn the_next_session_in_the_folder_names_a_change_that_was_killed() {
    let mut change = PausedChange::replacing();
    change.end_with(Signal::KILL);
    let said_in = |folder: &str| {
        let mut host = change.world.serve(&[folder]);
        host.finish();
        host.stderr()
    };
    let id = format!("{}-c1", change.session);

    assert!(!said_in(&change.grants[1]).contains(&id));
    assert!(said_in(&change.grants[0]).contains(&format!("`grantfs undo {id}`")));
    assert!(!said_in(&change.grants[0]).contains(&id));

    change.world.cli(&["undo", &id]).succeeds();
    change.assert_gone("after the undo");
}
