//! Which era a host gets when it opens with `server/discover`.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{MODERN, modern, shell};
use crate::support::{Peer, World, until_some_round};

const UNKNOWN: &str = r#"say '"error":{"code":-32601,"message":"unknown"}'"#;
const WELCOME: &str = r#"say "\"result\":{\"seen\":$seen}""#;

/// Runs one command for `server/discover` and one for `initialize`. `$seen` counts the messages so far.
fn server(world: &World, flags: &[&str], on_discover: &str, on_initialize: &str) -> Peer {
    let cases = format!(
        "*server/discover*) {on_discover};; *initialize*) {on_initialize};; *) {WELCOME};;"
    );
    shell(
        world,
        flags,
        &format!("seen=0; while next; do seen=$((seen + 1)); case $line in {cases} esac; done"),
    )
}

fn says(result: &Value) -> String {
    format!(r#"say '"result":{result}'"#)
}

fn with_carrier() -> Value {
    json!({"supportedVersions": [MODERN], "capabilities": {"extensions": {"grantfs/files": {}}}})
}

/// Returns how many messages the server had seen when it answered the host's `initialize`.
fn falls_back(mut host: Peer) -> Value {
    host.call("server/discover", modern(json!({})))
        .fails_with_number(-32601);
    host.call("initialize", json!({"protocolVersion": "2025-11-25"}))
        .ok()["seen"]
        .take()
}

#[test]
fn a_server_that_knows_the_carrier_gets_2026() {
    let world = World::new();
    let mut host = server(&world, &[], &says(&with_carrier()), WELCOME);

    assert_eq!(
        host.call("server/discover", modern(json!({}))).ok(),
        with_carrier()
    );
}

#[test]
fn an_older_server_gets_the_handshake_even_if_the_probe_kills_it() {
    let world = World::new();

    assert_eq!(falls_back(server(&world, &[], UNKNOWN, WELCOME)), 2);
    assert_eq!(falls_back(server(&world, &[], "exit 1", WELCOME)), 1);
}

#[test]
fn a_server_of_both_eras_starts_afresh_for_the_hosts_handshake() {
    let world = World::new();

    for versions in [json!([MODERN, "2025-11-25"]), json!([MODERN])] {
        let discovery = says(&json!({"supportedVersions": versions}));
        assert_eq!(falls_back(server(&world, &[], &discovery, WELCOME)), 1);
    }
}

#[test]
fn a_server_that_speaks_only_2026_gets_it() {
    let world = World::new();
    let discovery = json!({"supportedVersions": [MODERN]});

    for on_initialize in [UNKNOWN, "exit 1"] {
        let mut host = server(&world, &[], &says(&discovery), on_initialize);
        assert_eq!(
            host.call("server/discover", modern(json!({}))).ok(),
            discovery
        );
        assert_eq!(
            host.call("tools/call", modern(json!({"name": "a"}))).ok()["seen"],
            1
        );
    }
}

#[test]
fn the_user_can_choose_the_era() {
    let world = World::new();
    let both = json!({"supportedVersions": [MODERN, "2025-11-25"]});

    assert_eq!(
        falls_back(server(
            &world,
            &["--era", "2025"],
            &says(&with_carrier()),
            WELCOME
        )),
        1
    );

    let mut host = server(&world, &["--era", "2026"], &says(&both), WELCOME);
    assert_eq!(host.call("server/discover", modern(json!({}))).ok(), both);
}

#[test]
fn a_refused_discovery_keeps_its_cause() {
    let world = World::new();
    let refusal = r#"say '"error":{"code":-32603,"message":"out of order"}'"#;
    let mut host = server(&world, &[], refusal, WELCOME);

    host.call("server/discover", modern(json!({})))
        .fails_with_number(-32601)
        .mentions("out of order");
}

#[test]
fn a_server_that_still_answers_a_ping_is_not_started_again() {
    let world = World::new();
    let discovery = says(&json!({"supportedVersions": [MODERN]}));
    let pong = says(&json!({}));
    let keeps_era = format!("if [ $seen = 1 ]; then {pong}; else {UNKNOWN}; fi");

    for (on_ping, seen) in [(&pong, 3), (&keeps_era, 2)] {
        let on_discover = format!("{discovery};; *ping*) {on_ping}");
        until_some_round("the ping was answered in time", || {
            let began = Instant::now();
            let found = falls_back(server(&world, &[], &on_discover, WELCOME));
            // Only a round that outlasts the proxy's wait for the ping is excused.
            let may_be_late = began.elapsed() >= Duration::from_secs(1);
            assert!(found == seen || may_be_late, "{found}, not {seen}");
            found == seen
        });
    }
}
