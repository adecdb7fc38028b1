//! Streamable HTTP in each era.

use rustix::process::Signal;
use serde_json::json;

use super::Gateway;
use super::client::{Client, Response, message, modern};
use crate::support::{World, eventually};

#[test]
fn the_handshake_era_needs_its_session_id_until_that_is_deleted() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    let (ping, ana) = (
        message("ping", json!({})),
        gateway.client("ana").initialized("2025-06-18"),
    );

    gateway.client("ana").post(&ping).refuses(400, "initialize");
    ana.with("MCP-Protocol-Version", "1999-01-01")
        .post(&ping)
        .refuses(400, "version");
    assert_eq!(
        ana.post(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))
            .status,
        202
    );
    assert_eq!(
        ana.post(&format!("{ping:#}")).json(),
        json!({"jsonrpc": "2.0", "id": 1, "result": {}})
    );
    Response::read(ana.begin("GET")).refuses(405, "POST");
    assert_eq!(Response::read(ana.begin("DELETE")).status, 204);
    ana.post(&ping).refuses(404, "initialize again");
}

#[test]
fn only_the_version_that_has_batches_takes_one() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    let batch = json!([message("ping", json!({})), {"jsonrpc": "2.0", "method": "note"}, 7]);

    let replies = gateway
        .client("ana")
        .initialized("2025-03-26")
        .post(&batch)
        .json();

    assert_eq!(
        (&replies[0]["result"], &replies[1]["error"]["code"]),
        (&json!({}), &json!(-32600))
    );
    gateway
        .client("ana")
        .initialized("2025-11-25")
        .post(&batch)
        .refuses(400, "batches");
}

#[test]
fn in_2026_the_headers_must_repeat_the_body() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    let call = modern("tools/call", json!({"name": "list_changes"}));
    let ana = gateway
        .client("ana")
        .announcing("tools/call", "list_changes");

    assert_eq!(
        ana.with("Mcp-Name", "=?base64?bGlzdF9jaGFuZ2Vz?=")
            .post(&call)
            .status,
        200
    );
    for (header, value) in [
        ("Mcp-Name", "read_file"),
        ("Mcp-Method", ""),
        ("MCP-Protocol-Version", "2025-11-25"),
    ] {
        let response = ana.with(header, value).post(&call);
        response.refuses(400, &header.to_lowercase());
        assert_eq!(response.json()["error"]["code"], -32020);
    }
    ana.announcing("prompts/list", "")
        .post(&modern("prompts/list", json!({})))
        .refuses(404, "not found");
}

/// Sends a write that cannot finish, and returns once the session has it.
fn stuck_write(ana: &Client, send: impl FnOnce() -> std::net::TcpStream) -> std::net::TcpStream {
    let stream = send();
    // The listener takes connections in turn, and the session requests.
    (0..3).for_each(|_| assert_eq!(ana.list_tools().status, 200));
    stream
}

#[test]
fn a_call_is_cancelled_by_its_own_client_and_by_no_other() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    let [first, second] = [(); 2].map(|()| gateway.client("ana").initialized("2025-11-25"));
    let worker = gateway.worker(&world, "ana");
    worker.freeze();
    let arguments = |path| json!({"path": path, "content": "text"});
    let write = |path| {
        message(
            "tools/call",
            json!({"name": "write_file", "arguments": arguments(path)}),
        )
    };
    let cancelled = stuck_write(&first, || first.send(&write("cancelled.txt")));
    let same_id = stuck_write(&first, || second.send(&write("kept.txt")));
    drop(stuck_write(&first, || {
        first.send_tool("write_file", arguments("hung-up.txt"))
    }));

    first.post(
        &json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}),
    );

    Response::read(cancelled).refuses(200, "cancelled");
    let logged = || world.cli(&["log"]).succeeds();
    eventually("both calls have ended", || {
        ["cancelled.txt", "hung-up.txt"]
            .iter()
            .all(|name| logged().contains(name))
    });
    worker.signal(Signal::CONT);
    assert!(Response::read(same_id).text().starts_with("Successfully"));
    assert_eq!(world.names("."), ["kept.txt", "users.toml"]);
}

#[test]
fn progress_comes_as_events_under_the_clients_own_token() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    world.write("tree/a.txt", "text");
    let arguments = json!({"source": "tree", "destination": "copy", "recursive": true});
    let params =
        json!({"name": "copy_path", "arguments": arguments, "_meta": {"progressToken": "mine"}});

    let response = gateway
        .client("ana")
        .announcing("tools/call", "copy_path")
        .post(&modern("tools/call", params));

    assert_eq!(response.header("content-type"), Some("text/event-stream"));
    let (progress, reply) = response.body.split_once(r#""id":1,"#).unwrap();
    assert!(
        progress.contains(r#""progressToken":"mine""#) && reply.contains("Successfully"),
        "{response:?}"
    );
}

#[test]
fn a_large_body_arrives_whole_but_its_bulk_may_not_be_in_what_the_listener_reads() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    let (ana, text) = (
        gateway.client("ana").initialized("2025-11-25"),
        "a \"line\"\n".repeat(50_000),
    );
    let arguments = json!({"path": "a.txt", "content": text});
    let params =
        json!({"name": "write_file", "arguments": arguments, "_meta": {"progressToken": 1}});

    assert!(
        ana.post(&format!("{:#}", message("tools/call", params)))
            .body
            .contains("Successfully")
    );
    assert!(world.text("a.txt") == text);

    ana.post(&message("ping", json!({"_meta": {"bulk": text}})))
        .refuses(400, "_meta");
    assert_eq!(
        ana.post(&message("ping", json!({"a\"": {}, "b": 1})))
            .json()["result"],
        json!({})
    );
    assert_eq!(ana.post(&message("a\"\nb", json!([]))).json()["id"], 1);
}

#[test]
fn each_of_a_users_clients_gets_its_own_form_of_results() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    let ana = gateway.client("ana");
    let open = |name: &str| {
        let params = json!({"protocolVersion": "2025-11-25", "clientInfo": {"name": name}});
        let opened = ana.post(&message("initialize", params));
        ana.with("Mcp-Session-Id", opened.header("mcp-session-id").unwrap())
    };
    let clients = [(open("other"), true), (open("claude-code"), false)];

    for (client, is_structured) in clients {
        let call = message("tools/call", json!({"name": "list_allowed_directories"}));
        let result = client.post(&call).json()["result"].take();
        assert_eq!(result.get("structuredContent").is_some(), is_structured);
    }
    let listed = ana.list_tools().json();
    assert!(listed["result"]["tools"][0]["outputSchema"].is_object());
}

#[test]
fn a_2026_client_can_follow_a_file() {
    use std::io::{BufRead, BufReader};

    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    let ana = gateway.client("ana");
    let listed = ana.tool("list_allowed_directories", json!({}));
    let file = world.write(&format!("{}/followed", listed.lines().nth(1).unwrap()), "1");
    let filter = json!({"resourceSubscriptions": [format!("file://{file}")]});
    let listen = modern("subscriptions/listen", json!({"notifications": filter}));
    let stream = ana.announcing("subscriptions/listen", "").send(&listen);
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    let mut expect = |text: &str| {
        let line = lines.find(|line| line.contains(text)).unwrap();
        assert!(line.contains(r#"subscriptionId":1}"#), "{line}");
    };

    expect("acknowledged");
    world.write(&file, "2");
    expect("resources/updated");
    let status = world.cli(&["status", "--json"]).json();
    let sessions = status["sessions"].as_array().unwrap();
    let mut grants = sessions.iter().map(|session| &session["grants"][0]);
    let ours = grants.find(|grant| grant["path"] == world.root).unwrap();
    let grant = ours["id"].as_str().unwrap();
    world.cli(&["revoke", grant]).succeeds();
    expect("complete");
}
