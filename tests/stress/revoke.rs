//! Revocation at a random moment of a batch of requests.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::session::{self, DENIED, OK, User, outcome};
use crate::support::{Peer, World};
use crate::{pause, until_raced};

const BATCH: usize = 4;
/// A fresh world after this many rounds keeps the undo store small.
const ROUNDS_PER_WORLD: usize = 1000;
/// Fills the granted files. Nothing else in a session's output has it.
const MARK: &str = "^";

/// A batch of replies with this much each overfills the 256 KiB pipe, so some wait in the coordinator.
fn content(version: usize) -> String {
    format!("{version:07}{}\n", MARK.repeat(8000)).repeat(10)
}

/// `params` makes a request from a number that grows with each. The files start at version 0.
fn revoke_during(name: &str, params: impl Fn(usize) -> Value) {
    let mut tally = BTreeMap::new();
    // Every request is sent before the revocation, so a denied one was overtaken by it.
    until_raced(name, |rounds, slowdown| {
        revoke_each_round(name, &params, rounds, slowdown, &mut tally);
        println!("{name} against revocation: {tally:?}");
        tally.contains_key(OK) && tally.contains_key(DENIED)
    });
}

fn revoke_each_round(
    name: &str,
    params: impl Fn(usize) -> Value,
    rounds: usize,
    slowdown: u64,
    tally: &mut BTreeMap<String, usize>,
) {
    for first in (0..rounds).step_by(ROUNDS_PER_WORLD) {
        let world = World::new();
        world.write("a.txt", content(0));
        world.write("b.txt", content(0));
        let mut peer = session::offering(&world, name);
        let user = User::of(&world);
        let mut grant = user.grant_id(&world.root);
        let mut stored = 0;

        for round in first..rounds.min(first + ROUNDS_PER_WORLD) {
            let versions = round * BATCH + 1..=(round + 1) * BATCH;
            let ids: Vec<_> = versions
                .clone()
                .map(|n| session::send(&mut peer, name, params(n)))
                .collect();
            pause(&[0, 100, 300, 1000, 3000, 10_000, 30_000], slowdown);

            user.revoke(&grant);

            let written = peer.take_written();
            assert_eq!(
                world.names("."),
                ["a.txt", "b.txt"],
                "a temp file outlived the revocation"
            );
            let text = world.text("a.txt");
            let outcomes = outcomes(&mut peer, written, &ids);
            assert!(
                world.text("a.txt") == text,
                "the file changed after the acknowledgement"
            );

            let version = text[..7].parse().unwrap();
            assert!(text == content(version), "the file is torn");
            assert!(
                version == stored || versions.contains(&version),
                "version {version} came back"
            );
            stored = version;
            for (sent, outcome) in versions.zip(outcomes) {
                assert!(
                    [OK, DENIED].contains(&outcome.as_str()),
                    "an illegal outcome: {outcome}"
                );
                let is_lost = name == "files/write" && outcome == OK && stored < sent;
                assert!(!is_lost, "an acknowledged write was lost");
                *tally.entry(outcome).or_default() += 1;
            }
            grant = user.give_back(&grant, &world.root);
        }
        assert_eq!(outcome(&session::call(&mut peer, name, params(0))), OK);
        peer.finish_quietly();
    }
}

/// The outcome of each request. Only `written`, the output before the acknowledgement, may hold granted bytes.
fn outcomes(peer: &mut Peer, mut written: String, ids: &[u64]) -> Vec<String> {
    let mut answered = BTreeMap::new();
    loop {
        while let Some(end) = written.find('\n') {
            // A reply that was half written is cut off, and its refusal follows.
            let message: Value =
                serde_json::from_str(written.drain(..=end).as_str()).unwrap_or_default();
            if let Some(id) = message["id"].as_u64().filter(|id| ids.contains(id)) {
                answered.insert(id, outcome(&message).to_owned());
            }
        }
        if answered.len() == ids.len() && written.is_empty() {
            return answered.into_values().collect();
        }
        let later = peer.raw_line();
        assert!(
            !later.contains(MARK),
            "granted bytes came after the acknowledgement: {later:.200}"
        );
        written += &(later + "\n");
    }
}

#[test]
fn during_reads() {
    revoke_during("files/read", |_| json!({"path": "a.txt"}));
}

#[test]
fn during_writes() {
    revoke_during(
        "files/write",
        |version| json!({"path": "a.txt", "content": content(version)}),
    );
}

#[test]
fn during_searches() {
    revoke_during(
        "search_content",
        |_| json!({"path": ".", "pattern": "00", "literal": true}),
    );
}
