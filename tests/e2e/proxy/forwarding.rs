//! Messages that are not ours.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use super::mirror;
use crate::support::World;

#[test]
fn everything_else_is_forwarded_byte_for_byte() {
    let world = World::new();
    let mut host = mirror(&world);
    let lines = [
        r#"{ "method" : "tools/call", "id":"a", "jsonrpc":"2.0", "params":{"z":1.50,"a":"\u00e9\/"},"n":1}"#,
        r#"{"jsonrpc":"2.0","id":"a","result":{"big":123456789012345678901234567890,"tiny":1e-999}}"#,
        r#"{"jsonrpc":"2.0","id":"b","error":{"code":-1,"message":"no"}}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/message","params":{"method":"files/read"}}"#,
        r#"{"jsonrpc":"2.0","id":"c","method":"files/from-another-draft","params":{}}"#,
    ];

    for line in lines {
        host.send_line(line);
        assert_eq!(host.raw_line(), line);
    }
}

#[test]
fn the_host_answers_the_servers_other_requests() {
    let world = World::new();
    let mut host = mirror(&world);
    host.answer(
        "sampling/createMessage",
        |params| json!({"echo": params["text"]}),
    );

    assert_eq!(
        host.call("sampling/createMessage", json!({"text": "hi"}))
            .ok(),
        json!({"echo": "hi"})
    );
}

#[test]
fn large_messages_in_both_directions_do_not_deadlock() {
    let world = World::new();
    let mut host = mirror(&world);
    let line = format!(
        r#"{{"jsonrpc":"2.0","method":"bulk","params":{{"text":"{}"}}}}"#,
        "x".repeat(500_000)
    );

    for _ in 0..20 {
        host.send_line(line.as_str());
    }

    for _ in 0..20 {
        assert!(host.raw_line() == line);
    }
}

#[test]
fn an_ambiguous_or_malformed_line_is_refused_and_the_session_goes_on() {
    let world = World::new();
    let mut host = mirror(&world);
    let ambiguous =
        r#"{"jsonrpc":"2.0","id":9,"method":"ping","method":"files/read","params":{"path":"a"}}"#;

    for (line, number) in [(ambiguous, -32600), ("not json", -32700)] {
        host.send_line(line);
        let reply: Value = serde_json::from_str(&host.raw_line()).unwrap();
        assert_eq!(reply["error"]["code"], number);
    }
    host.grant(&world.root);
}

/// JSON text, with the spellings that a parse and a rewrite would change.
fn any_value() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        "-?(0|[1-9][0-9]{0,30})(\\.[0-9]{1,20})?([eE][+-]?[0-9]{1,3})?",
        r#""([a-z é😀\u{2028}]|\\[nt/"\\]|\\u00[0-9a-fA-F]{2}|\\ud800){0,12}""#,
        r#"true|false|null|"files/read"|"input_required""#,
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        let member = (
            r#""(id|method|result|_meta|grantfs/files|[a-z]{0,3})"[ \t]?:[ \t]?"#,
            inner.clone(),
        );
        let member = member.prop_map(|(key, value)| key + &value);
        prop_oneof![
            vec(inner, 0..4).prop_map(|items| format!("[{}]", items.join(", "))),
            vec(member, 0..4).prop_map(|members| format!("{{{}}}", members.join(","))),
        ]
    })
}

/// A request, a notification or a response, with its members in any order.
fn any_message() -> impl Strategy<Value = String> {
    let id = r#""id": ?(-?[1-9][0-9]{0,25}|"(grantfs-)?(\\u0061|[a-zé]){0,8}")"#;
    let method = select(vec![
        "tools/call",
        r"tools\/list",
        "ping",
        "sampling/createMessage",
        "notifications/cancelled",
        "files/readAll",
        "Files/read",
        "roots/list/",
    ]);
    let parts = (0..4, id, method, any_value(), any_value());
    let members = parts.prop_map(|(kind, id, method, value, extra)| {
        let method = format!(r#""method":"{method}""#);
        let mut members = match kind {
            0 => vec![id, method, format!(r#""params":{value}"#)],
            1 => vec![method, format!(r#""params":{value}"#)],
            2 => vec![id, format!(r#""result":{value}"#)],
            _ => vec![
                id,
                format!(r#""error":{{"code":1,"message":"","data":{value}}}"#),
            ],
        };
        members.extend([
            r#""jsonrpc":"2.0""#.to_owned(),
            format!(r#""unknown":{extra}"#),
        ]);
        members
    });
    (members.prop_shuffle(), "[ \t]{0,2}")
        .prop_map(|(members, gap)| format!("{gap}{{{}{gap}}}", members.join(&format!("{gap},"))))
}

fn any_line() -> impl Strategy<Value = String> {
    let batch = vec(any_message(), 1..4).prop_map(|messages| format!("[{} ]", messages.join(",")));
    (prop_oneof![5 => any_message(), 1 => batch], " ?\r?").prop_map(|(line, ending)| line + &ending)
}

#[test]
fn any_messages_that_are_not_ours_pass_byte_for_byte_and_in_order() {
    let world = World::new();
    let host = std::cell::RefCell::new(mirror(&world));
    let config = Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(1708),
        failure_persistence: None,
        ..Config::default()
    };

    let outcome =
        TestRunner::new(config).run(&(vec(any_line(), 1..16), 1..400usize), |(lines, piece)| {
            let mut host = host.borrow_mut();
            for bytes in (lines.join("\n") + "\n").as_bytes().chunks(piece) {
                host.send_bytes(bytes);
            }
            let mirrored: Vec<_> = lines.iter().map(|_| host.raw_line()).collect();
            prop_assert_eq!(mirrored, lines);
            Ok(())
        });

    outcome.unwrap();
}

#[test]
fn a_batch_loses_only_the_members_that_are_ours() {
    let world = World::new();
    let mut host = mirror(&world);
    let theirs = r#"{"jsonrpc":"2.0", "method":"note","params":[1.0]}"#;

    host.send_line(format!(
        r#"[{{"jsonrpc":"2.0","id":"r","method":"roots/list"}},{theirs}]"#
    ));

    assert_eq!(host.raw_line(), format!("[{theirs}]"));
    assert_eq!(host.reply("r").ok()["roots"][0]["name"], "project");
}
