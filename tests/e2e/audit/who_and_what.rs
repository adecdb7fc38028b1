//! The log says who ran a session, under which policy, and what each request asked.

use serde_json::json;

use crate::support::session::{events, log_file, profile, session_id};
use crate::support::{Peer, World};

#[test]
fn the_start_has_the_uid_the_version_and_the_policy() {
    let world = World::new();
    let name = profile(&world, "protect = '*.lock'\nlimits.locks = 7");
    let ceiling = world.write(&format!("{}/ceiling.toml", world.home), "deny = '*.db'");
    let mut command = world.command(&["serve", "--read", ".", "--deny", "*.x", "--profile", name]);
    let host = Peer::spawn(
        command
            .args(["--ask", "delete"])
            .env("GRANTFS_CEILING", &ceiling),
    )
    .initialized();

    let start = &events(&world, &session_id(&world, &host), "start")[0];

    assert_eq!(start["uid"], rustix::process::geteuid().as_raw());
    assert_eq!(start["version"], env!("CARGO_PKG_VERSION"));
    let policy = &start["policy"];
    assert_eq!(
        policy["paths"][0]["operations"],
        json!(["read", "list", "watch"])
    );
    assert_eq!(
        [&policy["deny"][0], &policy["protect"][0], &policy["ask"][0]],
        ["*.x", "*.lock", "delete"]
    );
    assert_eq!(policy["limits"], json!({"locks": 7}));
    assert!(
        policy["profile"][0]
            .as_str()
            .unwrap()
            .ends_with("mine.toml")
    );
    assert_eq!(
        policy["ceiling"],
        json!([{"file": ceiling, "deny": ["*.db"], "protect": []}])
    );
}

#[test]
fn a_servers_flags_are_logged_without_their_secrets() {
    let world = World::new();
    let flags = [
        "proxy",
        "--read",
        ".",
        "--server-net",
        "--server-env",
        "TOKEN=hunter2",
        "--",
        "true",
    ];
    drop(world.cli(&flags));

    let log = world.cli(&["log", "--json"]).succeeds();

    assert!(
        log.contains(r#""server":["--server-env=TOKEN","--server-net"]"#),
        "{log}"
    );
    assert!(!log.contains("hunter2"));
}

#[test]
fn a_request_says_what_was_asked_and_holds_no_contents() {
    let world = World::new();
    let mut host = world.host();
    host.write_file("file", "written\n").ok();
    host.edit("file", "written", "edited").ok();
    host.tool(
        "replace_in_files",
        json!({"path": ".", "pattern": "e.*", "replacement": "replaced"}),
    )
    .ok();
    host.tool("read_text_file", json!({"path": "file", "head": 1}))
        .ok();
    host.tool(
        "search_content",
        json!({"path": ".", "pattern": "x".repeat(5000)}),
    )
    .ok();
    host.send_line(r#"{"jsonrpc":"2.0","id":"odd","method":"tools/call","params":{"name":"search_files","arguments":{"path":".","pattern":"*","excludePatterns":[	"\u001b"]}}}"#);
    drop(host.reply("odd"));
    let session = session_id(&world, &host);

    let requests = events(&world, &session, "request");

    assert_eq!(requests[2]["arguments"], json!({"pattern": "e.*"}));
    assert_eq!(requests[3]["arguments"], json!({"head": 1}));
    assert!(requests[4]["arguments"].to_string().len() < 1100);
    let log = world.text(&log_file(&world, &session));
    assert!(
        !["written", "edited", "replaced"]
            .iter()
            .any(|text| log.contains(text))
    );
    assert!(world.cli(&["log"]).succeeds().contains(r#"{"head":1}"#));
    world.cli(&["log", "--verify"]).succeeds();
}

#[test]
fn denied_and_user_narrow_the_log() {
    let world = World::new();
    for user in ["ana", "bo"] {
        let mut host = world.serve(&[".", "--gateway-user", user]);
        host.write_file(user, "x").ok();
        host.read_text(&format!("{user}.pem")).denied();
    }
    let mut impostor = Peer::spawn(&mut world.command(&["serve", "."]));
    let client = json!({"name": "gateway user ana", "version": ""});
    impostor
        .call(
            "initialize",
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}),
        )
        .ok();
    impostor.read_text("impostor.pem").denied();

    assert_eq!(
        world.cli(&["log", "--denied"]).succeeds().lines().count(),
        3
    );
    let anas = world.cli(&["log", "--denied", "--user", "ana"]).succeeds();
    assert!(
        anas.lines().count() == 1 && anas.contains("ana.pem"),
        "{anas}"
    );
    world.cli(&["log", "--user", "nobody"]).fails(1, "nobody");
}
