//! A live session as its user sees it: its profile, its open requests and its audit log.

use serde_json::{Value, json};

use super::tools::Outcome;
use super::{Peer, World, eventually};

/// Saves a profile under a name, which `--profile` then takes.
pub fn profile(world: &World, text: &str) -> &'static str {
    world.write(&format!("{}/.config/grantfs/mine.toml", world.home), text);
    "mine"
}

#[track_caller]
pub fn session_id(world: &World, peer: &Peer) -> String {
    world.session(peer)["id"].as_str().unwrap().to_owned()
}

/// Waits until a request is open, and returns its id and its entry in `status`.
#[track_caller]
pub fn pending(world: &World, peer: &Peer) -> (String, Value) {
    let mut request = Value::Null;
    eventually("a request is waiting", || {
        request = world.find_session(peer).unwrap_or_default()["pending"][0].clone();
        !request.is_null()
    });
    (request["id"].as_str().unwrap().to_owned(), request)
}

/// Asserts that a tool call is held, and returns the id that it tells the user to approve.
#[track_caller]
pub fn held(outcome: Outcome) -> String {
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
pub fn delete(host: &mut Peer, path: &str) -> Outcome {
    host.tool("delete_path", json!({"path": path, "recursive": true}))
}

pub fn log_file(world: &World, session: &str) -> String {
    format!("{}/grantfs/audit/{session}.jsonl", world.state)
}

#[track_caller]
pub fn records(world: &World, session: &str) -> Vec<Value> {
    let log = world.text(&log_file(world, session));
    log.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// The session's records of one kind.
#[track_caller]
pub fn events(world: &World, session: &str, event: &str) -> Vec<Value> {
    records(world, session)
        .into_iter()
        .filter(|record| record["event"] == event)
        .collect()
}
