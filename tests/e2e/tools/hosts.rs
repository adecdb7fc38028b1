//! The form of results, for hosts that mishandle the usual one and for older versions.

use serde_json::{Value, json};

use crate::support::session::profile;
use crate::support::tools::{HANDSHAKE_VERSION, with};
use crate::support::{Peer, World};

const PLAIN_CAP: usize = 32 * 1024;

fn world_with_big_file() -> World {
    let world = World::new();
    world.write("big", "an ordinary line of source code\n".repeat(4000));
    world
}

fn named(world: &World, name: &str, flags: &[&str]) -> Peer {
    let mut host = Peer::spawn(world.command(&["serve", &world.root]).args(flags));
    let params = json!({"protocolVersion": HANDSHAKE_VERSION, "clientInfo": {"name": name}});
    host.call("initialize", params).ok();
    host
}

/// Whether results are structured, and the size of a page in whole KiB.
fn form(host: &mut Peer, extra: Value) -> (bool, usize) {
    let listed = host.call("tools/list", extra.clone()).ok();
    let call = json!({"name": "read_text_file", "arguments": {"path": "big"}});
    let result = host.call("tools/call", with(call, extra)).ok();
    let is_structured = result.get("structuredContent").is_some();
    for tool in listed["tools"].as_array().unwrap() {
        assert_eq!(tool.get("outputSchema").is_some(), is_structured);
    }
    let length = result["content"][0]["text"].as_str().unwrap().len();
    (is_structured, (length + 512) / 1024)
}

fn modern(name: &str) -> Value {
    json!({"_meta": {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
        "io.modelcontextprotocol/clientInfo": {"name": name},
    }})
}

#[test]
fn only_a_known_host_gets_plain_results_in_either_era() {
    let world = world_with_big_file();
    for (name, expected) in [
        ("claude-code", (false, 31)),
        ("codex-mcp-client", (false, 31)),
        ("gemini-cli-mcp-client", (false, 31)),
        ("Visual Studio Code", (false, 31)),
        ("claude-code-like", (true, 64)),
    ] {
        assert_eq!(form(&mut named(&world, name, &[]), json!({})), expected);
        let mut host = Peer::spawn(&mut world.command(&["serve", &world.root]));
        assert_eq!(form(&mut host, modern(name)), expected);
    }
}

#[test]
fn flags_and_profiles_override_the_table() {
    let world = world_with_big_file();
    let form_of = |name, flags: &[&str]| form(&mut named(&world, name, flags), json!({}));

    assert_eq!(form_of("other", &["--results", "plain"]), (false, 31));
    let structured = ["--results", "structured"];
    assert_eq!(form_of("claude-code", &structured), (true, 64));
    let larger = ["--max-output", "65536"];
    assert_eq!(form_of("claude-code", &larger), (false, 64));
    let mine = profile(&world, "results = 'plain'\nmax_output = 49152");
    assert_eq!(form_of("other", &["--profile", mine]), (false, 48));
    let both = ["--profile", mine, "--results", "auto"];
    assert_eq!(form_of("other", &both), (true, 48));
}

#[test]
fn every_kind_of_reply_fits_a_known_host() {
    let world = world_with_big_file();
    for number in 0..400 {
        world.write(&format!("{number:0200}"), "");
    }
    let mut host = named(&world, "claude-code", &[]);
    let edits = json!([{"oldText": "ordinary", "newText": "odd", "replaceAll": true}]);

    for (tool, arguments) in [
        ("read_text_file", json!({"path": "big", "tail": 3000})),
        ("read_multiple_files", json!({"paths": vec!["big"; 99]})),
        ("search_content", json!({"path": ".", "pattern": "line"})),
        ("list_directory", json!({"path": "."})),
        ("directory_tree", json!({"path": "."})),
        ("edit_file", json!({"path": "big", "edits": edits})),
    ] {
        let outcome = host.tool(tool, arguments);
        assert!(outcome.is_ok(), "{}", outcome.text());
        assert!(outcome.text().len() <= PLAIN_CAP, "{tool}");
    }
    let refused = host.tool("read_text_file", json!({"x".repeat(60_000): 1}));
    assert!(!refused.is_ok() && refused.text().len() <= PLAIN_CAP);
}

#[test]
fn a_version_without_audio_gets_a_resource() {
    let world = World::new();
    world.write("a.wav", b"RIFF\x24\0\0\0WAVEfmt \x10\0\0\0");
    for (version, kind) in [("2024-11-05", "resource"), ("2025-03-26", "audio")] {
        let mut host = Peer::spawn(&mut world.command(&["serve", &world.root]));
        host.initialize(version, json!({}));
        let result = host.tool("read_media_file", json!({"path": "a.wav"})).0;
        assert_eq!(result["content"][0]["type"], kind);
        assert_eq!(result["structuredContent"]["content"], result["content"]);
    }
}

#[test]
fn a_2026_result_names_the_server() {
    let world = world_with_big_file();
    let mut host = Peer::spawn(&mut world.command(&["serve", &world.root]));
    for path in ["big", "missing"] {
        let call = json!({"name": "get_file_info", "arguments": {"path": path}});
        let result = host.call("tools/call", with(call, modern("a"))).ok();
        let server = &result["_meta"]["io.modelcontextprotocol/serverInfo"];
        assert_eq!(server["name"], "grantfs");
    }
}

#[test]
fn a_2026_request_gets_the_same_tools_whoever_asked_before() {
    let world = world_with_big_file();
    let mut nameless = modern("");
    let meta = nameless["_meta"].as_object_mut().unwrap();
    meta.remove("io.modelcontextprotocol/clientInfo");
    let mut host = Peer::spawn(&mut world.command(&["serve", &world.root]));
    let first = host.call("tools/list", nameless.clone()).ok();

    assert_eq!(form(&mut host, modern("claude-code")), (false, 31));
    assert_eq!(host.call("tools/list", nameless.clone()).ok(), first);

    let mut host = named(&world, "claude-code", &[]);
    assert_eq!(host.call("tools/list", nameless).ok(), first);
    assert_eq!(form(&mut host, modern("other")), (true, 64));
    assert_eq!(form(&mut host, json!({})), (false, 31));
}

#[test]
fn only_a_command_with_the_network_has_an_open_world() {
    let world = World::new();
    let open_tools = |flags: &[&str]| {
        let listed = named(&world, "a", flags).call("tools/list", json!({})).ok();
        let tools = listed["tools"].as_array().unwrap().iter();
        let open = tools.filter(|tool| tool["annotations"]["openWorldHint"] != false);
        Vec::from_iter(open.map(|tool| tool["name"].clone()))
    };

    assert!(open_tools(&["--commands"]).is_empty());
    assert_eq!(
        open_tools(&["--commands", "--command-net"]),
        ["run_command"]
    );
}
