//! Whatever a session did, and wherever it was killed, undoing it gives back the tree that it started with.
//! Whatever else happens meanwhile, an undo gives what was asked for, or changes nothing and says why.
//!
//! The seed fixes the changes, and roughly the moments of the kills. `GRANTFS_TEST_SEEDS=500` runs more seeds.
//! A test goes on to further seeds until its kills have cut a change short. `tests/faults` has
//! sessions crash at every step.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use super::{has_run, named_paths, own_id, undo_as_predicted};
use crate::support::random::{Dice, check_every_seed, plant, request};
use crate::support::session::session_id;
use crate::support::tree::{Entry, Tree};
use crate::support::{Output, Peer, World, until_some_round};

/// Starts each line that is written by someone other than the session.
const FOREIGN: &str = "foreign line";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    Session,
    Undo,
}

/// One session in two grants. Its story is printed, and so shown when a test fails.
struct Model {
    peer: Peer,
    session: String,
    has_tools: bool,
    grants: [String; 2],
    original: Tree,
    dice: Dice,
    /// What others have written since the session's last request, so that it has no copy of them.
    foreign_lines: Vec<String>,
    /// Who has been killed in the middle of a change.
    cut_short: BTreeSet<Victim>,
    world: World,
}

impl Model {
    fn start(seed: u64, has_tools: bool) -> Model {
        println!("seed {seed}");
        let world = World::new();
        let mut dice = Dice(seed);
        let grants = [world.root.clone(), world.sibling("second")];
        grants
            .iter()
            .for_each(|grant| plant(&world, grant, &mut dice));
        let policy = ["--no-sync", "--write", &grants[0], "--write", &grants[1]];
        let mut peer = if has_tools {
            world.serve(&policy)
        } else {
            world.granted(&policy)
        };
        if !has_tools {
            peer.grant(&grants[1]);
        }
        let session = session_id(&world, &peer);
        let original = Tree::of(&grants);
        Model {
            peer,
            session,
            has_tools,
            grants,
            original,
            dice,
            foreign_lines: Vec::new(),
            cut_short: BTreeSet::new(),
            world,
        }
    }

    fn tree(&self) -> Tree {
        Tree::of(&self.grants)
    }

    fn send(&mut self, tree: &Tree) -> u64 {
        let (method, params) = request(
            tree,
            self.has_tools.then_some(&self.session),
            &mut self.dice,
        );
        println!("{method} {:.300}", params.to_string());
        self.foreign_lines.clear();
        self.peer.send(method, params)
    }

    fn work(&mut self, requests: usize) {
        for _ in 0..requests {
            let id = self.send(&self.tree());
            let reply = self.peer.reply(id);
            let is_done = reply.is_ok() && reply.0["result"]["isError"] != true;
            println!("  {}", if is_done { "done" } else { "refused" });
        }
    }

    /// The last requests are sent together, so that the kill finds some of them under way.
    fn kill_at_work(&mut self) {
        let tree = self.tree();
        let last: Vec<_> = (0..10).map(|_| self.send(&tree)).collect();
        drop(self.peer.reply(last[self.dice.below(3)]));
        thread::sleep(Duration::from_micros(self.dice.below(4000) as u64));
        self.peer.process.end_with(Signal::KILL);
        if has_unfinished_change(&self.world, &self.session) {
            self.cut_short.insert(Victim::Session);
        }
    }

    /// Another session or a plain program adds a line to a file, or a file to a folder.
    fn interfere(&mut self) {
        let tree = self.tree().without_temp_files();
        let number = self.dice.below(1_000_000);
        let path = match self.dice.below(3) {
            0 => format!(
                "{}/{number}",
                self.dice
                    .path(&tree, |entry| matches!(entry, Entry::Folder { .. }))
            ),
            _ => self
                .dice
                .path(&tree, |entry| matches!(entry, Entry::File { .. })),
        };
        let line = format!("{FOREIGN} {number}\n");
        let is_written = if self.dice.below(2) == 0 {
            let mut other = self
                .world
                .serve(&["--no-sync", &self.grants[0], &self.grants[1]]);
            other
                .tool(
                    "write_file",
                    json!({"path": path, "content": line, "append": true}),
                )
                .is_ok()
        } else {
            let file = OpenOptions::new()
                .append(true)
                .create(true)
                .open(self.world.path(&path));
            file.and_then(|mut file| file.write_all(line.as_bytes()))
                .is_ok()
        };
        println!("someone else appends to {path}: {is_written}");
        self.foreign_lines.push(line);
    }

    #[track_caller]
    fn undo_quietly_to(&self, expected: &Tree, args: &[&str]) -> String {
        let output = self.world.cli(args).exits(0);
        expected.assert_same(&self.tree(), &format!("{args:?}: {output:?}"));
        assert!(
            output
                .stderr
                .lines()
                .all(|line| line.starts_with("restored ")),
            "{args:?}: {output:?}"
        );
        output.stdout
    }

    /// Undoes without force, and then with it if that is the advice.
    fn undo(&mut self, args: &[&str]) -> Output {
        let before = self.tree();
        let output = self.undo_twice(args);
        if output.stderr.contains("add --force") {
            return self.undo_twice(&[args, &["--force"]].concat());
        }
        let after = self.tree();
        for line in &self.foreign_lines {
            let has_line = |tree: &Tree| tree.0.values().any(|entry| entry.holds(line));
            assert!(
                has_line(&after) || !has_line(&before),
                "{args:?} lost {line:?} without force"
            );
        }
        output
    }

    /// Undoes, undoes that to see that nothing was lost, and undoes again with kills to the same result.
    fn undo_twice(&mut self, args: &[&str]) -> Output {
        let before = self.tree().without_temp_files();
        let output = undo_as_predicted(&self.world, &self.grants, args);
        println!("{args:?}: {:?} {}", output.code, output.stderr);
        let after = self.tree();
        if after == before {
            return output;
        }
        self.undo_quietly_to(&before, &["undo", own_id(&output.stdout)]);

        let is_finished = (0..self.dice.below(4)).any(|_| self.stop_undo(args));
        if !is_finished {
            let again = self.world.cli(args);
            // A kill can come after the work and before the exit.
            assert!(
                has_run(&again) || again.stderr.contains("undone already"),
                "{args:?}: {again:?}"
            );
        }
        after.assert_same(&self.tree(), &format!("{args:?}, run again"));
        output
    }

    /// Stops an undo some way into its own undo store. Returns whether it succeeded all the same.
    fn stop_undo(&mut self, args: &[&str]) -> bool {
        let sessions = format!("{}/grantfs/sessions", self.world.state);
        let earlier = self.world.names(&sessions);
        let own_session = || {
            let mut names = self.world.names(&sessions).into_iter();
            names.find(|name| !earlier.contains(name))
        };
        let stored_bytes = || {
            let found = fs::metadata(store(&self.world, &own_session()?));
            Some(found.ok()?.len() as usize)
        };
        let enough = self.dice.pick(&[0, 500, 1000, 2000, 4000]);
        let undo = self.world.begin(args);
        while undo.process.is_running() && stored_bytes() <= Some(enough) {
            thread::sleep(Duration::from_micros(100));
        }
        undo.process
            .end_with(self.dice.pick(&[Signal::KILL, Signal::KILL, Signal::INT]));
        let output = undo.finish();
        println!(
            "{args:?}, to be stopped after {enough} bytes: {:?} {}",
            output.code, output.stderr
        );
        if own_session().is_some_and(|own| has_unfinished_change(&self.world, &own)) {
            self.cut_short.insert(Victim::Undo);
        }
        has_run(&output)
    }

    fn any_change(&mut self) -> String {
        let changes = self
            .world
            .cli(&["log", "--changes", "--session", &self.session])
            .succeeds();
        format!(
            "{}-c{}",
            self.session,
            1 + self.dice.below(changes.lines().count().max(1))
        )
    }

    /// Returns whether the change could be undone.
    fn undo_any_change(&mut self) -> bool {
        let id = self.any_change();
        match self.dice.below(2) {
            0 => has_run(&self.undo(&["undo", &id])),
            _ => has_run(&self.undo_twice(&["undo", &id, "--force"])),
        }
    }

    fn undo_session(&mut self) -> Output {
        let session = self.session.clone();
        let output = self.undo(&["undo", "--session", &session]);
        assert!(has_run(&output), "{output:?}");
        output
    }

    /// Only what holds someone else's lines may differ from the start, unless a warning has named it.
    fn assert_only_foreign_work_remains(&self, undone: &Output) {
        let now = self.tree();
        let is_within = |path: &str, top: &str| format!("{path}/").starts_with(&format!("{top}/"));
        let foreign: Vec<_> = now
            .0
            .iter()
            .filter(|(_, entry)| entry.holds(FOREIGN))
            .collect();
        let mut stray = self.original.differing(&now);
        stray.retain(|path| !foreign.iter().any(|(file, _)| is_within(file, path)));
        assert!(
            stray.is_empty() || !named_paths(undone).is_empty(),
            "{stray:?} differ, without a warning"
        );
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        // So that an ordinary user can remove the scratch folder.
        let _ = self
            .world
            .program("chmod")
            .args(["-R", "u+w"])
            .args(&self.grants)
            .status();
    }
}

fn store(world: &World, session: &str) -> String {
    format!("{}/grantfs/sessions/{session}/undo-000001.log", world.state)
}

/// Whether the session's store has a step of a change that never ended.
fn has_unfinished_change(world: &World, session: &str) -> bool {
    let bytes = fs::read(store(world, session)).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let changes_with = |key: &str| {
        // Saved bytes need not end in a newline, so a record may start in the middle of a line.
        let records = text.split(r#"{"change":"#);
        let parts = records.filter_map(|record| record.split_once(','));
        let found = parts.filter(|(_, rest)| rest.starts_with(key));
        BTreeSet::from_iter(found.map(|(number, _)| number))
    };
    !changes_with(r#""step""#).is_subset(&changes_with(r#""end""#))
}

/// `check` says whether its model put anything to the test. Each of `victims` must be cut short.
fn check_models(
    usual_count: u64,
    has_tools: fn(u64) -> bool,
    victims: &[Victim],
    check: fn(&mut Model) -> bool,
) {
    let missed = RefCell::new(victims.to_vec());
    let round = |seed| {
        let mut model = Model::start(seed, has_tools(seed));
        let is_useful = check(&mut model);
        println!("cut short: {:?}", model.cut_short);
        missed
            .borrow_mut()
            .retain(|victim| !model.cut_short.contains(victim));
        is_useful
    };
    check_every_seed(usual_count, round);
    let mut seed = usual_count;
    until_some_round(&format!("each of {victims:?} was cut short"), || {
        if !missed.borrow().is_empty() {
            round(seed);
            seed += 1;
        }
        missed.borrow().is_empty()
    });
}

fn is_even(seed: u64) -> bool {
    seed.is_multiple_of(2)
}

fn kill_and_undo(model: &mut Model) -> bool {
    let requests = model.dice.below(30);
    model.work(requests);
    model.kill_at_work();
    let left = model.tree().without_temp_files();

    let undone = model.undo_quietly_to(&model.original, &["undo", "--session", &model.session]);
    if left != model.original {
        let redone = model.undo_quietly_to(&left, &["undo", own_id(&undone)]);
        model.undo_quietly_to(&model.original, &["undo", own_id(&redone)]);
    }
    left != model.original
}

#[test]
fn a_killed_session_of_tool_calls_is_undone_exactly() {
    check_models(12, |_| true, &[Victim::Session], kill_and_undo);
}

#[test]
fn a_killed_session_of_files_calls_is_undone_exactly() {
    check_models(12, |_| false, &[Victim::Session], kill_and_undo);
}

#[test]
fn a_session_is_undone_exactly_after_forced_and_killed_undos_of_its_changes() {
    check_models(8, is_even, &[Victim::Session, Victim::Undo], |model| {
        let mut has_undone = false;
        for _ in 0..3 {
            model.work(6);
            has_undone |= model.undo_any_change();
        }
        model.kill_at_work();

        let undone = model.undo_session();

        model
            .original
            .assert_same(&model.tree(), &format!("{undone:?}"));
        has_undone
    });
}

#[test]
fn a_session_is_undone_exactly_after_undos_that_were_left_halfway() {
    check_models(6, is_even, &[Victim::Undo], |model| {
        for _ in 0..2 {
            model.work(6);
            let change = model.any_change();
            model.stop_undo(&["undo", "--force", &change]);
            model.work(3);
            let session = model.session.clone();
            model.stop_undo(&["undo", "--session", &session]);
        }
        model.work(3);
        let has_changed = model.tree() != model.original;

        let undone = model.undo_session();

        model
            .original
            .assert_same(&model.tree(), &format!("{undone:?}"));
        has_changed
    });
}

#[test]
fn undo_loses_nothing_of_another_session_or_program() {
    check_models(8, is_even, &[Victim::Session, Victim::Undo], |model| {
        let mut has_undone = false;
        for _ in 0..3 {
            model.work(6);
            (0..3).for_each(|_| model.interfere());
            has_undone |= model.undo_any_change();
        }
        model.kill_at_work();
        (0..3).for_each(|_| model.interfere());

        let undone = model.undo_session();

        model.assert_only_foreign_work_remains(&undone);
        has_undone
    });
}
