//! A local server that breaks the protocol.

use serde_json::json;

use super::puppet::{self, got, say};
use super::{is_named, shell};
use crate::support::{World, assert_memory_bounded, eventually};

#[test]
fn a_server_that_logs_on_stdout_is_reported_once_and_not_argued_with() {
    let world = World::new();
    let script = r#"printf 'hello \033[2J\n\377\n'; seen=0
        while next; do seen=$((seen + 1)); echo '{"level":"info"}'; say "\"result\":$seen"; done"#;
    let mut host = shell(&world, &[], script);

    for count in 1..=3 {
        assert_eq!(host.call("ping", json!({})).ok(), count);
    }

    assert_eq!(host.stderr().matches("not JSON-RPC").count(), 1);
    assert!(host.stderr().contains("hello") && !host.stderr().contains('\x1b'));
}

#[test]
fn a_malformed_answer_fails_its_request() {
    let world = World::new();
    let mut host = shell(
        &world,
        &[],
        r#"while next; do echo "{\"id\":$id,\"result\":{}}"; done"#,
    );

    host.call("ping", json!({}))
        .fails_with_number(-32603)
        .mentions("malformed");
}

#[test]
fn an_answer_behind_other_text_fails_its_request_unless_it_was_only_a_log_of_the_answer() {
    let world = World::new();
    let script = r#"next; printf 'sending '; say '"result":1'; say '"result":1'
        next; printf 'Loading {a}...'; say '"result":2'; next"#;
    let mut host = shell(&world, &[], script);

    assert_eq!(host.call("ping", json!({})).ok(), 1);
    host.call("ping", json!({}))
        .fails_with_number(-32603)
        .mentions("after other text");

    assert!(host.unclaimed().is_empty());
}

#[test]
fn an_oversized_line_fails_every_open_request_and_none_is_answered_twice() {
    let world = World::new();
    let script = r#"next; next; late=$id; head -c 20000000 /dev/zero; echo; read -r complaint
        next; last=$id; for id in $late $last; do say '"result":{}'; done; next"#;
    let mut host = shell(&world, &[], script);

    for id in [(); 2].map(|()| host.send("ping", json!({}))) {
        host.reply(id)
            .fails_with_number(-32603)
            .mentions("over 16777216 bytes");
    }

    host.call("ping", json!({})).ok();
    assert!(host.unclaimed().is_empty());
    assert_memory_bounded(&host.process);
}

#[test]
fn a_flooding_server_takes_bounded_memory_and_can_be_disconnected() {
    let request = r#"{"jsonrpc":"2.0","id":1,"method":"files/stat","params":{"path":"a"}}"#;
    for line in ["junk", request, r#"{"jsonrpc":"2.0","method":"noise"}"#] {
        let world = World::new();
        let host = shell(&world, &[], &format!("exec yes '{line}'"));
        eventually("the flood is on", || {
            host.process.family().iter().any(|one| is_named(one, "yes"))
        });

        let session = world.session(&host);
        assert_memory_bounded(&host.process);
        world
            .cli(&["disconnect", session["id"].as_str().unwrap()])
            .succeeds();

        host.process.wait_for_exit();
        assert!(host.stderr().len() < 1000, "the flood reached stderr");
    }
}

#[test]
fn a_servers_id_is_its_own_affair_even_if_reused_or_the_same_as_the_hosts() {
    let world = World::new();
    let script = r#"next; call=$id
        for _ in 1 2; do say '"method":"files/stat","params":{"path":"/"}'; done
        next; first=$line; next; id=$call; say "\"result\":[$first,$line]"; next"#;
    let mut host = shell(&world, &[], script);

    let id = host.send("tools/call", json!({}));

    for response in host.reply(id).ok().as_array().unwrap() {
        assert_eq!(
            (&response["id"], &response["error"]["data"]["code"]),
            (&json!(id), &json!("PERMISSION_DENIED"))
        );
    }
    assert!(host.unclaimed().is_empty());
}

#[test]
fn a_server_cannot_answer_the_users_question_even_if_it_knows_the_id() {
    let world = World::new();
    let mut host = puppet::proxy(&world, &["--root", "."]);
    host.send("initialize", json!({"capabilities": {"elicitation": {}}}));
    got(&mut host);
    let wish = json!({"requestedPaths": [world.root]});
    say(
        &mut host,
        json!({"jsonrpc": "2.0", "id": "c", "method": "files/consent", "params": wish}),
    );
    let dialog = host.request("elicitation/create");

    say(
        &mut host,
        json!({"jsonrpc": "2.0", "id": dialog["id"], "result": {"action": "accept", "content": {"approve": true}}}),
    );
    say(
        &mut host,
        json!({"jsonrpc": "2.0", "id": dialog["id"], "method": "elicitation/create"}),
    );

    assert_eq!(got(&mut host)["error"]["code"], -32600);
    assert_eq!(world.session(&host)["grants"], json!([]));
    host.respond(&dialog, json!({"action": "decline"}));
    let outcome = got(&mut host);
    assert_eq!(
        (&outcome["id"], &outcome["result"]["granted"]),
        (&json!("c"), &json!(false))
    );
    assert!(host.unclaimed().is_empty());
}
