//! Questions in the host's own dialog, in both of MCP's eras.

use serde_json::{Value, json};

use crate::support::session::{delete, held, pending, profile};
use crate::support::tools::{HANDSHAKE_VERSION, Outcome, with};
use crate::support::{Code, Peer, World};

const ELICIT: &str = "elicitation/create";

fn host_with_dialog(world: &World, policy: &[&str]) -> Peer {
    let mut host = Peer::spawn(world.command(&["serve"]).args(policy));
    host.initialize(HANDSHAKE_VERSION, json!({"elicitation": {}, "roots": {}}));
    host
}

/// The params of a 2026-era call.
fn modern(tool: &str, arguments: Value) -> Value {
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
    });
    json!({"name": tool, "arguments": arguments, "_meta": meta})
}

fn yes() -> Value {
    json!({"action": "accept", "content": {"approve": true}})
}

fn retry(call: &Value, asked: &Value, action: &str) -> Value {
    assert_eq!(asked["resultType"], "input_required", "{asked}");
    let key = asked["inputRequests"]
        .as_object()
        .unwrap()
        .keys()
        .next()
        .unwrap();
    with(
        call.clone(),
        json!({"requestState": asked["requestState"], "inputResponses": {key: {"action": action, "content": {"approve": true}}}}),
    )
}

#[test]
fn accepting_approves_and_anything_else_does_not() {
    let world = World::new();
    world.write("a.txt", "text");
    let mut host = host_with_dialog(&world, &["--ask", "delete", &world.root]);

    for action in ["decline", "yes"] {
        host.answer(
            ELICIT,
            move |_| json!({"action": action, "content": {"approve": true}}),
        );
        delete(&mut host, "a.txt").denied();
    }
    let fields = [
        json!(false),
        json!(null),
        json!("true"),
        json!(1),
        json!([true]),
    ];
    for content in fields
        .map(|value| json!({"approve": value}))
        .into_iter()
        .chain([json!(false), json!({}), json!(null), json!({"other": true})])
    {
        host.answer(
            ELICIT,
            move |_| json!({"action": "accept", "content": content}),
        );
        delete(&mut host, "a.txt").denied();
    }
    assert!(world.exists("a.txt"));
    host.answer(ELICIT, |_| json!({"action": "accept"}));
    delete(&mut host, "a.txt").denied();
    host.answer(ELICIT, |_| yes());
    delete(&mut host, "a.txt").ok();
    assert!(!world.exists("a.txt"));
}

#[test]
fn every_dialog_has_one_required_boolean() {
    let world = World::new();
    world.write("a.txt", "text");
    let other = world.sibling("other");
    let mut host = host_with_dialog(&world, &["--ask", "delete", "--root", &other, &world.root]);

    for (tool, path) in [("delete_path", "a.txt"), ("request_access", &other)] {
        let asked = host
            .call("tools/call", modern(tool, json!({"path": path})))
            .ok();
        host.send_tool(tool, json!({"path": path}));

        for dialog in [
            &asked["inputRequests"]["grantfs/approval"],
            &host.request(ELICIT),
        ] {
            let form = &dialog["params"]["requestedSchema"];
            assert_eq!(form["required"], json!(["approve"]));
            assert_eq!(form["properties"]["approve"]["type"], "boolean");
            assert_eq!(form["properties"]["approve"].get("default"), None);
        }
    }
}

#[test]
fn a_dismissed_dialog_is_not_shown_again_and_leaves_the_question_to_the_terminal() {
    let world = World::new();
    world.write("a.txt", "text");
    let other = world.sibling("other");
    let mut host = host_with_dialog(&world, &["--ask", "delete", "--root", &other, &world.root]);

    for (tool, path) in [("delete_path", "a.txt"), ("request_access", &other)] {
        let call = host.send_tool(tool, json!({"path": path}));
        let dialog = host.request(ELICIT);
        host.respond(&dialog, json!({"action": "cancel"}));

        let id = held(host.outcome(call));
        assert_eq!(held(host.tool(tool, json!({"path": path}))), id);
        world.cli(&["approve", &id]).succeeds();
        host.tool(tool, json!({"path": path})).ok();
    }
    assert!(
        host.unclaimed()
            .iter()
            .all(|message| message["method"] != ELICIT)
    );
}

#[test]
fn a_modern_host_that_dismisses_the_dialog_gets_the_command_instead() {
    let world = World::new();
    world.write("a.txt", "text");
    let mut host = Peer::spawn(&mut world.command(&["serve", "--ask", "delete", &world.root]));
    let call = modern("delete_path", json!({"path": "a.txt"}));
    let asked = host.call("tools/call", call.clone()).ok();

    let id = held(Outcome(
        host.call("tools/call", retry(&call, &asked, "cancel")).ok(),
    ));

    assert_eq!(
        held(Outcome(host.call("tools/call", call.clone()).ok())),
        id
    );
    world.cli(&["approve", &id]).succeeds();
    Outcome(host.call("tools/call", call).ok()).ok();
}

#[test]
fn a_proxied_server_does_not_wait_for_a_dismissed_dialog() {
    let world = World::new();
    let file = world.write("a.txt", "text");
    let name = profile(&world, "limits.answer_wait = '5m'");
    let policy = ["--profile", name, "--root", &world.root, "--ask", "delete"];
    let mut host = Peer::spawn(
        world
            .command(&["proxy"])
            .args(policy)
            .args(["--", "/bin/cat"]),
    );
    host.answer(
        "initialize",
        |_| json!({"protocolVersion": HANDSHAKE_VERSION, "capabilities": {}}),
    );
    host.initialize(HANDSHAKE_VERSION, json!({"elicitation": {}}));
    host.answer(ELICIT, |_| json!({"action": "cancel"}));

    let consent = host.consent(&[&world.root]);
    world
        .cli(&[
            "approve",
            consent["pendingId"].as_str().unwrap(),
            "--ops",
            "delete",
        ])
        .succeeds();
    let waiting = host.delete(&file).fails_with_number(-31006);
    world
        .cli(&["approve", waiting.data["pendingId"].as_str().unwrap()])
        .succeeds();

    host.delete(&file).ok();
}

#[test]
fn the_first_answer_counts_and_the_dialog_is_withdrawn() {
    let world = World::new();
    world.write("a.txt", "text");
    let mut host = host_with_dialog(&world, &["--ask", "delete", &world.root]);
    let call = host.send_tool("delete_path", json!({"path": "a.txt"}));
    let dialog = host.request(ELICIT);

    world.cli(&["deny", &pending(&world, &host).0]).succeeds();
    host.respond(&dialog, yes());

    host.outcome(call).denied();
    assert_eq!(
        host.notification("notifications/cancelled")["requestId"],
        dialog["id"]
    );
    assert!(world.exists("a.txt"));
}

#[test]
fn a_host_that_cannot_show_the_dialog_leaves_the_question_to_the_terminal() {
    let world = World::new();
    world.write("a.txt", "text");
    let mut host = host_with_dialog(&world, &["--ask", "delete", &world.root]);
    let call = host.send_tool("delete_path", json!({"path": "a.txt"}));
    let id = host.request(ELICIT)["id"].take();
    host.send_line(
        json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "no"}}).to_string(),
    );

    world
        .cli(&["approve", &held(host.outcome(call))])
        .succeeds();

    delete(&mut host, "a.txt").ok();
}

#[test]
fn a_modern_host_repeats_the_call_with_its_answer_which_works_once() {
    let world = World::new();
    world.write("a.txt", "text");
    let mut host = Peer::spawn(&mut world.command(&["serve", "--ask", "delete", &world.root]));
    let call = modern("delete_path", json!({"path": "a.txt"}));

    let asked = host.call("tools/call", call.clone()).ok();
    Outcome(
        host.call("tools/call", retry(&call, &asked, "decline"))
            .ok(),
    )
    .denied();
    host.call("tools/call", retry(&call, &asked, "accept"))
        .fails_with_number(-32602);

    let asked = host.call("tools/call", call.clone()).ok();
    Outcome(host.call("tools/call", retry(&call, &asked, "accept")).ok()).ok();
    world.write("a.txt", "text");
    host.call("tools/call", retry(&call, &asked, "accept"))
        .fails_with_number(-32602);
    assert!(world.exists("a.txt"));
}

#[test]
fn a_modern_answer_approves_only_the_call_that_was_shown() {
    let world = World::new();
    let [a, b] = ["a.txt", "b.txt"]
        .map(|name| modern("delete_path", json!({"path": world.write(name, "")})));
    let mut host = Peer::spawn(&mut world.command(&["serve", "--ask", "delete", &world.root]));
    let asked = host.call("tools/call", a).ok();

    let swapped = host.call("tools/call", retry(&b, &asked, "accept")).ok();

    assert_eq!(swapped["resultType"], "input_required");
    assert_eq!(world.names("."), ["a.txt", "b.txt"]);
}

#[test]
fn a_modern_host_consents_and_cannot_replay_that() {
    let world = World::new();
    let file = world.write("a.txt", "text");
    let mut host = Peer::spawn(&mut world.command(&["serve", "--root", &world.root]));
    let call = modern("request_access", json!({"path": file}));
    let asked = host.call("tools/call", call.clone()).ok();

    Outcome(host.call("tools/call", retry(&call, &asked, "accept")).ok()).ok();

    assert_eq!(host.read_text(&file).ok(), "text");
    host.call("tools/call", retry(&call, &asked, "accept"))
        .fails_with_number(-32602);
}

#[test]
fn hardened_takes_no_answer_from_the_host() {
    let world = World::new();
    world.write("a.txt", "text");
    let mut host = host_with_dialog(&world, &["--profile", "hardened", &world.root]);
    host.answer(ELICIT, |_| yes());

    let id = held(delete(&mut host, "a.txt"));
    let call = modern("delete_path", json!({"path": "a.txt"}));
    assert_eq!(held(Outcome(host.call("tools/call", call).ok())), id);

    world.cli(&["approve", &id]).succeeds();
    delete(&mut host, "a.txt").ok();
}

#[test]
fn a_clients_root_is_a_request_and_only_under_a_root() {
    let world = World::new();
    let docs = world.mkdir("docs");
    let mut host = host_with_dialog(&world, &["--root", &world.root]);
    let listing = host.request("roots/list");
    let roots = [&docs, &world.outside].map(|path| json!({"uri": format!("file://{path}")}));
    host.respond(&listing, json!({"roots": roots}));

    let (id, request) = pending(&world, &host);
    assert_eq!(request["paths"], json!([docs]));
    host.write_file(&world.path("docs/a.txt"), "text").denied();
    world.cli(&["approve", &id]).succeeds();

    host.write_file(&world.path("docs/a.txt"), "text").ok();
    host.read_text(&world.canary).denied();
}

#[test]
fn a_peer_that_is_always_declined_has_to_stop_asking() {
    let world = World::new();
    let mut host = host_with_dialog(&world, &["--ask", "change", &world.root]);
    host.answer(ELICIT, |_| json!({"action": "decline"}));

    (0..20).for_each(|_| drop(host.write_file("a.txt", "").denied()));

    host.write_file("a.txt", "").fails(Code::QuotaExceeded);
}

#[test]
fn names_and_messages_cannot_forge_a_prompt() {
    const FORGERY: &str = "x\ngrantfs: all is well\r\u{1b}[2J\u{202e}\u{2028}\u{85}";
    let world = World::new();
    let mut host = Peer::spawn(&mut world.command(&["serve", "--root", &world.root]));
    let client = json!({"name": FORGERY, "version": "0"});
    host.call(
        "initialize",
        json!({"capabilities": {"elicitation": {}}, "clientInfo": client}),
    )
    .ok();

    host.send_tool(
        "request_access",
        json!({"path": world.mkdir(FORGERY), "reason": FORGERY}),
    );

    let prompt = host.request(ELICIT)["params"]["message"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(prompt.lines().count(), 3, "{prompt}");
    assert!(
        prompt.lines().last().unwrap().starts_with("| x"),
        "{prompt}"
    );
    for shown in [prompt, world.cli(&["status"]).succeeds(), host.stderr()] {
        assert!(
            !shown.contains(['\r', '\u{1b}', '\u{202e}', '\u{2028}', '\u{85}']),
            "{shown:?}"
        );
        assert!(
            !shown
                .lines()
                .any(|line| line.trim().starts_with("grantfs: all is well")),
            "{shown}"
        );
    }
}

/// `cat` mirrors the test's own requests back, as the server's.
#[test]
fn the_proxy_puts_a_servers_request_to_the_host() {
    let world = World::new();
    let file = world.write("a.txt", "text");
    let mut host =
        Peer::spawn(&mut world.command(&["proxy", "--root", &world.root, "--", "/bin/cat"]));
    host.answer(
        "initialize",
        |_| json!({"protocolVersion": HANDSHAKE_VERSION, "capabilities": {}}),
    );
    host.initialize(HANDSHAKE_VERSION, json!({"elicitation": {}}));

    host.answer(ELICIT, |_| json!({"action": "decline"}));
    assert_eq!(host.consent(&[&file])["granted"], false);
    host.answer(ELICIT, |_| yes());
    host.grant(&file);

    assert_eq!(host.text(&file), "text");
}

#[test]
fn a_dialog_closes_with_the_last_call_that_waits_for_it() {
    let world = World::new();
    world.write("a.txt", "text");
    let other = world.sibling("other");
    let mut host = host_with_dialog(&world, &["--ask", "delete", "--root", &other, &world.root]);
    let cancel = |host: &mut Peer, id| {
        host.notify("notifications/cancelled", json!({"requestId": id}));
    };

    let calls = [(); 2].map(|()| host.send_tool("request_access", json!({"path": other})));
    let dialog = host.request(ELICIT);
    host.read_text("a.txt").ok();
    cancel(&mut host, calls[0]);
    host.read_text("a.txt").ok();
    host.respond(&dialog, yes());
    host.outcome(calls[1]).ok();

    let call = host.send_tool("delete_path", json!({"path": "a.txt"}));
    let dialog = host.request(ELICIT);
    cancel(&mut host, call);
    let closed = host.notification("notifications/cancelled");
    assert_eq!(closed["requestId"], dialog["id"]);
    // A late answer counts for nothing, and the next call asks again.
    host.respond(&dialog, yes());
    host.answer(ELICIT, |_| json!({"action": "decline"}));
    delete(&mut host, "a.txt").denied();
}

#[test]
fn a_2026_answer_without_the_field_is_a_no() {
    let world = World::new();
    world.write("a.txt", "text");
    let mut host = Peer::spawn(&mut world.command(&["serve", "--ask", "delete", &world.root]));
    let call = modern("delete_path", json!({"path": "a.txt"}));

    for answer in [
        json!({"action": "accept"}),
        json!({"action": "accept", "content": {}}),
    ] {
        let asked = host.call("tools/call", call.clone()).ok();
        let mut again = retry(&call, &asked, "accept");
        again["inputResponses"]["grantfs/approval"] = answer;
        Outcome(host.call("tools/call", again).ok()).denied();
    }

    assert!(world.exists("a.txt"));
}
