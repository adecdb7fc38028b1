//! The user in control: consent, approvals, profiles, the record, and undo.

mod approvals;
mod audit;
mod consent;
mod dialogs;
mod limits;
mod lost_state;
mod own_files;
mod profiles;
mod reads_and_refusals;
mod show;
mod undo;
mod undo_conflicts;
mod undo_dry_run;
mod undo_forced;
mod undo_interrupted;
mod undo_model;
mod undo_requests;
mod undo_store;
mod why;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::tools::Outcome;
use crate::support::tree::Tree;
use crate::support::{Output, Peer, World, eventually};

/// Saves a profile under a name, which `--profile` then takes.
fn profile(world: &World, text: &str) -> &'static str {
    world.write(&format!("{}/.config/grantfs/mine.toml", world.home), text);
    "mine"
}

#[track_caller]
fn session_id(world: &World, peer: &Peer) -> String {
    world.session(peer)["id"].as_str().unwrap().to_owned()
}

/// Waits until a request is open, and returns its id and its entry in `status`.
#[track_caller]
fn pending(world: &World, peer: &Peer) -> (String, Value) {
    let mut request = Value::Null;
    eventually("a request is waiting", || {
        request = world.find_session(peer).unwrap_or_default()["pending"][0].clone();
        !request.is_null()
    });
    (request["id"].as_str().unwrap().to_owned(), request)
}

/// Asserts that a tool call is held, and returns the id that it tells the user to approve.
#[track_caller]
fn held(outcome: Outcome) -> String {
    let text = outcome.text();
    assert!(
        !outcome.is_ok() && text.starts_with("APPROVAL_PENDING"),
        "expected a held call, got {text}"
    );
    text.split("`grantfs approve ")
        .nth(1)
        .unwrap()
        .split('`')
        .next()
        .unwrap()
        .to_owned()
}

#[track_caller]
fn delete(host: &mut Peer, path: &str) -> Outcome {
    host.tool("delete_path", json!({"path": path, "recursive": true}))
}

#[track_caller]
fn rename(host: &mut Peer, source: &str, destination: &str) {
    host.tool(
        "move_file",
        json!({"source": source, "destination": destination}),
    )
    .ok();
}

#[track_caller]
fn append(host: &mut Peer, path: &str, content: &str) {
    host.tool(
        "write_file",
        json!({"path": path, "content": content, "append": true}),
    )
    .ok();
}

/// The absolute paths in a command's conflicts and warnings.
fn named_paths(output: &Output) -> BTreeSet<&str> {
    let words = output
        .stderr
        .split_whitespace()
        .filter(|word| word.starts_with('/'));
    words
        .map(|word| word.trim_end_matches([',', ':', ';']))
        .collect()
}

/// Runs an undo after its dry run, which must change nothing and predict it.
/// An undo that fails must say why, and change nothing in `folders`.
#[track_caller]
fn undo_as_predicted(world: &World, folders: &[String], args: &[&str]) -> Output {
    let before = Tree::of(folders).without_temp_files();
    let dry = world.cli(&[args, &["--dry-run"]].concat());
    before.assert_same(&Tree::of(folders).without_temp_files(), "after a dry run");

    let real = world.cli(args);

    let both = format!("{args:?}\ndry: {dry:?}\nreal: {real:?}");
    assert_eq!(dry.code, real.code, "{both}");
    assert_eq!(named_paths(&dry), named_paths(&real), "{both}");
    let planned = dry
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("would undo "));
    assert!(
        planned.eq(real
            .stdout
            .lines()
            .filter_map(|line| line.strip_prefix("undid "))),
        "{both}"
    );
    if real.code != Some(0) {
        assert!(real.code == Some(1) && !real.stderr.is_empty(), "{both}");
        before.assert_same(&Tree::of(folders), &both);
    }
    real
}

/// The id in an undo's last line, which takes the undo itself back.
fn own_id(output: &str) -> &str {
    output.split_whitespace().last().unwrap()
}

fn log_file(world: &World, session: &str) -> String {
    format!("{}/grantfs/audit/{session}.jsonl", world.state)
}

#[track_caller]
fn records(world: &World, session: &str) -> Vec<Value> {
    let log = world.text(&log_file(world, session));
    log.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// The session's records of one kind.
#[track_caller]
fn events(world: &World, session: &str, event: &str) -> Vec<Value> {
    records(world, session)
        .into_iter()
        .filter(|record| record["event"] == event)
        .collect()
}
