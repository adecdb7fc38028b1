//! Every way of choosing what to take back, held against a simple model: snapshots of the project.
//! `GRANTFS_TEST_SEEDS=500` runs more seeds.

mod history;
mod lines;

use std::collections::BTreeSet;

use serde_json::json;

use self::history::{
    Calls, History, State, assert_goes_both_ways, assert_is, differing, state_of, undo,
};
use crate::support::World;
use crate::support::random::check_every_seed;
use crate::support::tree::Entry;

const SEEDS: u64 = 4;

fn covers(top: &str, path: &str) -> bool {
    format!("{path}/").starts_with(&format!("{top}/"))
}

fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(at, _)| &path[..at])
}

/// What a patch shows of a path: whether it is a link, whether it is executable, and its bytes.
fn in_patch<'a>(state: &'a State, path: &str) -> Option<(bool, bool, &'a [u8])> {
    match &state.get(path)?.entry {
        Entry::Folder { .. } => None,
        Entry::File { mode, bytes } => Some((false, mode & 0o100 != 0, bytes)),
        Entry::Link(target) => Some((true, false, target.as_os_str().as_encoded_bytes())),
    }
}

fn line_count(state: &State, path: &str) -> i64 {
    let bytes = in_patch(state, path).unwrap_or_default().2;
    bytes.split_inclusive(|byte| *byte == b'\n').count() as i64
}

/// `diff` lists just the files in which the project differs from `old`, with the lines they gained.
#[track_caller]
fn assert_diff_shows(world: &World, args: &[&str], old: &State) {
    let now = state_of(world);
    let differing = differing(old, &now);
    let stat = world.cli(&[&["diff", "--stat"], args].concat()).exits(0);
    println!("diff {args:?}: {stat:?}");
    assert!(!stat.stderr.contains("something else"));
    let mut shown = BTreeSet::new();
    for line in stat
        .stdout
        .lines()
        .filter(|line| !line.contains("changed, "))
    {
        let (counts, rest) = line.split_at(17);
        let (name, remarks) = rest.split_once(" (").unwrap_or((rest, ""));
        let path = world.path(name.trim_end_matches('/'));
        let source = remarks
            .strip_prefix("moved from ")
            .and_then(|rest| rest.split([',', ')']).next());
        assert!(differing.contains(&path) || source.is_some(), "{line}");
        let source = source.map_or(path.clone(), |name| world.path(name));
        if counts.contains('+') {
            let counts = counts
                .split_whitespace()
                .map(|count| count.parse::<i64>().unwrap());
            assert_eq!(
                counts.sum::<i64>(),
                line_count(&now, &path) - line_count(old, &source),
                "{line}"
            );
        }
        shown.extend([path, source]);
    }
    for path in differing.difference(&shown) {
        assert!(
            in_patch(old, path) == in_patch(&now, path),
            "{path} is not shown"
        );
    }
}

/// `diff` shows what came from change `index` on, and `undo` takes back just that.
fn check_going_back(history: &History, index: usize, diff: &[&str], args: &[&str]) -> bool {
    let (world, expected) = (&history.world, history.state(index));
    assert_diff_shows(world, diff, expected);

    let undone = undo(world, args).exits(0);

    assert_is(world, expected);
    assert_eq!(world.cli(&[&["diff"], diff].concat()).exits(0).stdout, "");
    assert_goes_both_ways(world, &undone.stdout, &history.end, expected);
    *expected != history.end
}

#[test]
fn a_session() {
    check_every_seed(SEEDS, |seed| {
        let history = History::new(seed, Calls::any(seed));
        assert_diff_shows(&history.world, &[], history.state(history.first));
        let args = ["--session", &history.session];
        check_going_back(&history, history.first, &args, &args)
    });
}

#[test]
fn all_after_a_change() {
    check_every_seed(SEEDS, |seed| {
        let mut history = History::new(seed, Calls::either(seed));
        let index = history.any_recent().min(history.changes.len() - 2);
        let id = &history.changes[index].id;
        check_going_back(&history, index + 1, &["--since", id], &["--to", id])
    });
}

#[test]
fn all_sessions_since_a_time() {
    check_every_seed(SEEDS, |seed| {
        let history = History::new(seed, Calls::any(seed));
        check_going_back(&history, 0, &["--since", "1h"], &["--since", "1h"])
    });
}

#[test]
fn the_latest_change_again_and_again() {
    check_every_seed(SEEDS, |seed| {
        let mut history = History::new(seed, Calls::either(seed));
        for (index, change) in history.changes.iter().enumerate().rev() {
            if index >= history.first && seed % 4 == 0 {
                history.peer.tool("undo_change", json!({})).ok();
            } else {
                drop(history.world.cli(&["undo"]).exits(0));
            }
            println!("undid {}", change.id);
            assert_is(&history.world, &change.before);
        }
        *history.state(0) != history.end
    });
}

/// At and beneath `tops` the project is as it was, and elsewhere as it is, but for the folders needed.
fn with_paths_of(old: &State, now: &State, tops: &[String]) -> State {
    let is_chosen = |path: &str| tops.iter().any(|top| covers(top, path));
    let mut state = now.clone();
    state.retain(|path, _| !is_chosen(path));
    for (path, node) in old.iter().filter(|(path, _)| is_chosen(path)) {
        state.insert(path.clone(), node.clone());
        for (folder, node) in folders_above(path).filter_map(|folder| old.get_key_value(folder)) {
            state.entry(folder.clone()).or_insert(node.clone());
        }
    }
    state
}

/// What undoing only this change gives, unless a later one is at, above or beneath its paths.
fn without_change(history: &History, index: usize) -> Option<State> {
    let change = &history.changes[index];
    let later = history.changes[index + 1..].iter();
    for path in later.flat_map(|later| &later.paths) {
        if change
            .paths
            .iter()
            .any(|own| covers(own, path) || covers(path, own))
        {
            return None;
        }
    }
    let tops = Vec::from_iter(change.paths.iter().cloned());
    Some(with_paths_of(&change.before, &history.end, &tops))
}

/// A change that later ones build on may be refused. If it is not, nothing may be lost.
#[test]
fn any_one_change() {
    check_every_seed(SEEDS, |seed| {
        let history = History::new(seed, Calls::either(seed));
        let world = &history.world;
        let mut is_useful = false;
        for (index, change) in history.changes.iter().enumerate() {
            let undone = undo(world, &[&change.id]);
            if let Some(expected) = without_change(&history, index) {
                assert_eq!(undone.code, Some(0));
                assert_is(world, &expected);
                is_useful = true;
            }
            if state_of(world) != history.end {
                drop(undo(world, &[super::own_id(&undone.stdout)]).exits(0));
                assert_is(world, &history.end);
            }
        }
        is_useful
    });
}

#[test]
fn any_one_change_by_the_tool() {
    check_every_seed(SEEDS, |seed| {
        let mut history = History::new(seed, Calls::Tools);
        let recent = history.first..history.changes.len();
        let free =
            Vec::from_iter(recent.filter(|index| without_change(&history, *index).is_some()));
        let index = history.dice.pick(&free);
        let expected = without_change(&history, index).unwrap();
        let id = &history.changes[index].id;
        println!("undo_change {id}");

        history.peer.tool("undo_change", json!({"id": id})).ok();

        assert_is(&history.world, &expected);
        let start = history.state(history.first);
        let args = ["--session", &history.session];
        assert_diff_shows(&history.world, &args, start);
        drop(undo(&history.world, &args).exits(0));
        assert_is(&history.world, start);
        expected != history.end
    });
}

/// Whether something would lie in what is no folder, or a chosen path in a read-only one.
fn is_impossible(state: &State, tops: &[String]) -> bool {
    for path in state.keys().chain(tops) {
        for folder in folders_above(path).filter_map(|folder| state.get(folder)) {
            match folder.entry {
                Entry::Folder { mode } if mode & 0o200 != 0 || !tops.contains(path) => {}
                _ => return true,
            }
        }
    }
    false
}

/// Takes some of the paths that differ from `old` back, and says whether that was possible.
fn check_paths(history: &mut History, old: &State, scope: [&str; 2]) -> bool {
    let (world, dice) = (&history.world, &mut history.dice);
    let left = state_of(world);
    let differing = Vec::from_iter(differing(old, &left));
    if differing.is_empty() {
        return false;
    }
    let mut tops = Vec::from_iter((0..1 + dice.below(4)).map(|_| dice.pick(&differing)));
    let mut args = scope.to_vec();
    args.extend(tops.iter().flat_map(|top| ["--path", top]));

    let mut output = undo(world, &args);
    if output.stderr.contains("where something else is now") {
        output = undo(world, &[&args[..], &["--force"]].concat());
    }

    // A move's old name comes along, but never over something else.
    for path in old.keys() {
        if output
            .stderr
            .contains(&format!("from {path}, which is included"))
        {
            assert!(!left.contains_key(path));
            tops.push(path.clone());
        }
    }
    let expected = with_paths_of(old, &left, &tops);
    if output.code != Some(0) {
        assert!(is_impossible(&expected, &tops));
        return false;
    }
    assert_goes_both_ways(world, &output.stdout, &left, &expected);
    assert_diff_shows(world, &scope, old);
    true
}

#[test]
fn some_paths_and_then_the_rest() {
    check_every_seed(2 * SEEDS, |seed| {
        let mut history = History::new(seed, Calls::any(seed));
        let session = history.session.clone();
        let (scope, start) = match seed % 2 {
            0 => (["--session", &session], history.first),
            _ => (["--since", "1h"], 0),
        };
        let old = history.state(start).clone();
        let is_useful =
            check_paths(&mut history, &old, scope) | check_paths(&mut history, &old, scope);

        drop(undo(&history.world, &scope).exits(0));

        assert_is(&history.world, &old);
        assert_diff_shows(&history.world, &scope, &old);
        is_useful
    });
}
