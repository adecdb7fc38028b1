//! MCP itself: both eras, the list of tools, batches, cancellation and progress.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::tools::{Outcome, edit_of, with};
use crate::support::{MIB, Peer, World, eventually};

fn unstarted(world: &World) -> Peer {
    Peer::spawn(&mut world.command(&["serve", &world.root]))
}

fn in_version(version: &str, params: Value) -> Value {
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    with(params, json!({"_meta": meta}))
}

fn modern(params: Value) -> Value {
    in_version("2026-07-28", params)
}

fn reading(path: &str) -> Value {
    json!({"name": "read_text_file", "arguments": {"path": path}})
}

#[test]
fn the_handshake_agrees_on_a_version_and_tells_the_model_its_folders() {
    let world = World::new();

    for (wanted, agreed) in [
        ("2024-11-05", "2024-11-05"),
        ("2025-03-26", "2025-03-26"),
        ("2025-06-18", "2025-06-18"),
        ("2025-11-25", "2025-11-25"),
        ("2099-01-01", "2025-11-25"),
    ] {
        let mut host = unstarted(&world);
        let result = host.initialize(wanted, json!({}));

        assert_eq!(result["protocolVersion"], agreed);
        assert!(result["capabilities"]["tools"].is_object());
        assert!(
            result["instructions"]
                .as_str()
                .unwrap()
                .contains(&world.root)
        );
        assert_eq!(host.call("ping", json!({})).ok(), json!({}));
    }
}

#[test]
fn a_modern_host_needs_no_handshake() {
    let world = World::new();
    world.write("a", "text");
    let mut host = unstarted(&world);

    let discovered = host.call("server/discover", modern(json!({}))).ok();
    let listed = host.call("tools/list", modern(json!({}))).ok();
    let read = host.call("tools/call", modern(reading("a"))).ok();
    let refused = host.call("tools/call", modern(reading(&world.canary))).ok();

    assert_eq!(discovered["supportedVersions"][0], "2026-07-28");
    assert!(
        [&discovered, &listed, &read, &refused]
            .iter()
            .all(|result| result["resultType"] == "complete")
    );
    assert!(
        [discovered, listed]
            .iter()
            .all(|list| list["ttlMs"].is_u64() && list["cacheScope"] == "private")
    );
    assert_eq!(Outcome(read).ok(), "text");
    Outcome(refused).denied();
    host.call("ping", modern(json!({})))
        .fails_with_number(-32601);
    let unknown = host
        .call("tools/list", in_version("2099-01-01", json!({})))
        .fails_with_number(-32022);
    assert_eq!(unknown.data["supported"][0], "2026-07-28");
}

#[test]
fn the_list_of_tools_is_small_plain_and_annotated() {
    let world = World::new();
    let mut host = world.host();

    host.send("tools/list", json!({}));
    let line = host.raw_line();

    assert!(line.len() < 16_000, "{} bytes", line.len());
    for keyword in ["$schema", "$ref", "anyOf", "oneOf"] {
        assert!(!line.contains(keyword), "some hosts reject {keyword}");
    }
    let reply: Value = serde_json::from_str(&line).unwrap();
    for tool in reply["result"]["tools"].as_array().unwrap() {
        let name = tool["name"].as_str().unwrap();
        let only_looks = ["read_", "list_", "search_", "get_", "directory_"]
            .iter()
            .any(|verb| name.starts_with(verb));
        assert_eq!(tool["annotations"]["readOnlyHint"], only_looks, "{name}");
        assert_eq!(
            [&tool["inputSchema"]["type"], &tool["outputSchema"]["type"]],
            ["object"; 2],
            "{name}"
        );
    }
}

#[test]
fn nonsense_gets_an_error_and_the_session_goes_on() {
    let world = World::new();
    world.write("a", "text");
    let mut host = world.host();

    host.send_line(r#"{"jsonrpc": "2.0", "id":"#);
    host.reply(Value::Null).fails_with_number(-32700);
    host.send_line(vec![b'x'; 17 * MIB]);
    assert!(!host.reply(Value::Null).is_ok());
    host.call("prompts/list", json!({}))
        .fails_with_number(-32601);
    host.call("tools/call", json!({"name": "format_disk"}))
        .fails_with_number(-32602)
        .mentions("format_disk");
    host.tool("read_text_file", json!(["a"])).invalid();

    assert_eq!(host.read_text("a").ok(), "text");
}

#[test]
fn a_batch_is_answered_as_one_in_the_version_that_has_batches() {
    let world = World::new();
    world.write("a", "text");
    let batch = json!([
        {"jsonrpc": "2.0", "id": "read", "method": "tools/call", "params": reading("a")},
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": "unknown", "method": "prompts/list"},
    ]);
    let mut host = unstarted(&world);
    host.initialize("2025-03-26", json!({}));

    host.send_line(batch.to_string());
    let mut replies: Vec<Value> = serde_json::from_str(&host.raw_line()).unwrap();

    replies.sort_by_key(|reply| reply["id"].to_string());
    assert_eq!(replies.len(), 2);
    assert_eq!(Outcome(replies[0]["result"].take()).ok(), "text");
    assert_eq!(replies[1]["error"]["code"], -32601);

    let mut later_host = world.host();
    later_host.send_line(batch.to_string());
    later_host.reply(Value::Null).fails_with_number(-32600);
}

#[test]
fn cancelled_calls_get_no_reply_and_change_nothing() {
    let world = World::new();
    world.write("a", "old");
    let mut host = world.host();
    let worker = world.worker(&host, &world.root);

    worker.freeze();
    let search = host.send_tool("search_content", json!({"path": ".", "pattern": "old"}));
    let edit = host.send_tool("edit_file", edit_of("a", "old", "new"));
    for id in [search, edit, 999] {
        host.notify("notifications/cancelled", json!({"requestId": id}));
    }
    host.call("ping", json!({})).ok();
    worker.signal(Signal::CONT);

    assert_eq!(host.read_text("a").ok(), "old");
    assert!(host.finish().success());
    assert_eq!(host.unclaimed(), [Value::Null; 0]);
}

#[test]
fn a_slow_search_reports_rising_progress_before_its_reply() {
    let world = World::new();
    for number in 0..20 {
        world.write(
            &format!("{number}/a"),
            "hay is slow to search by the word\n".repeat(2000),
        );
    }
    let mut host = world.host();
    let worker = world.worker(&host, &world.root);
    let arguments = json!({"path": ".", "pattern": r"\w+\s\d"});
    let search =
        json!({"name": "search_content", "arguments": arguments, "_meta": {"progressToken": "p"}});

    // A pause in the middle makes the search a long one on any machine. It may take a few tries to land there.
    let mut delay = Duration::ZERO;
    eventually("progress is reported", || {
        let id = host.send("tools/call", search.clone());
        thread::sleep(delay);
        worker.freeze();
        thread::sleep(Duration::from_millis(250));
        worker.signal(Signal::CONT);
        assert_eq!(host.outcome(id).ok(), "No matches found");
        delay = (delay * 2 + Duration::from_micros(200)).min(Duration::from_millis(5));
        !host.unclaimed().is_empty()
    });

    let mut done = 0;
    for _ in 0..host.unclaimed().len() {
        let report = host.notification("notifications/progress");
        assert!(
            report["progressToken"] == "p" && report["progress"].as_u64() > Some(done),
            "{report}"
        );
        done = report["progress"].as_u64().unwrap();
    }
    assert!(host.finish().success());
    assert_eq!(host.unclaimed(), [Value::Null; 0]);
}

#[test]
fn calls_in_flight_are_finished_when_the_input_ends() {
    let world = World::new();
    let mut host = world.host();

    let id = host.send_tool("write_file", json!({"path": "a", "content": "last words"}));
    assert!(host.finish().success());

    host.outcome(id).ok();
    assert_eq!(world.text("a"), "last words");
}
