//! `proxy --url`, with a server that behaves.

use serde_json::json;

use super::http_server::Remote;
use super::modern;
use crate::support::World;

#[test]
fn the_sessions_id_and_version_go_with_every_request_and_it_is_deleted_at_the_end() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.session(&world, &[]);

    let id = host.send("tools/list", json!({}));
    let listing = remote.post("tools/list");
    assert_eq!(listing.target, "POST /mcp");
    assert_eq!(listing.header("mcp-session-id"), Some("first"));
    assert_eq!(listing.header("mcp-protocol-version"), Some("2025-06-18"));
    assert_eq!(
        listing.header("accept"),
        Some("application/json, text/event-stream")
    );
    let on_many_lines = format!("{:#}\r\n", listing.response(json!({"tools": []})));
    listing.reply("200 OK", "", &on_many_lines);
    assert_eq!(host.reply(id).ok(), json!({"tools": []}));

    std::thread::scope(|scope| {
        let exit = scope.spawn(|| host.finish());
        let goodbye = remote.next("DELETE");
        assert_eq!(goodbye.header("mcp-session-id"), Some("first"));
        goodbye.status("200 OK");
        assert!(exit.join().unwrap().success());
    });
}

#[test]
fn a_remote_server_edits_a_local_file_while_it_streams_its_answer() {
    let (world, remote) = (World::new(), Remote::new());
    let file = world.write("notes.txt", "old");
    let mut host = remote.session(&world, &[]);

    let id = host.send("tools/call", json!({"name": "edit"}));
    let mut call = remote.post("tools/call").stream();
    remote.ask(
        &mut call,
        "files/consent",
        json!({"requestedPaths": [world.root]}),
    );
    assert_eq!(
        remote.ask(&mut call, "files/read", json!({"path": file}))["content"],
        "old"
    );
    call.event(
        &json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progress": 1}}),
    );
    remote.ask(
        &mut call,
        "files/write",
        json!({"path": file, "content": "new"}),
    );
    call.event(&call.response(json!({"edited": true})));

    assert_eq!(host.reply(id).ok(), json!({"edited": true}));
    assert_eq!(
        host.notification("notifications/progress"),
        json!({"progress": 1})
    );
    assert!(
        host.unclaimed().is_empty(),
        "the host sees nothing of files/*"
    );
    assert_eq!(world.text(&file), "new");
}

#[test]
fn a_broken_stream_is_resumed_after_its_last_whole_event() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.session(&world, &[]);
    let id = host.send("tools/call", json!({"name": "slow"}));
    let mut call = remote.post("tools/call").stream();
    let answer = call.response(json!({"done": true}));

    call.write("id: 7\nretry: 50\ndata:\n\nid: 8\ndata: {\"cut");
    drop(call);

    let mut resumed = remote.next("GET").stream();
    assert_eq!(resumed.header("last-event-id"), Some("7"));
    assert_eq!(resumed.header("mcp-session-id"), Some("first"));
    resumed.event(&answer);
    assert_eq!(host.reply(id).ok(), json!({"done": true}));
    remote.assert_no_request();
}

#[test]
fn the_servers_own_stream_reaches_the_host_and_is_reopened() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.proxy(&world, &[]);
    let mut stream = remote.greet(&mut host).stream();
    let news = |number| json!({"jsonrpc": "2.0", "method": "news", "params": {"number": number}});

    stream.write(&format!("id: a\r\nretry: 50\r\ndata: {}\r\n\r\n", news(1)));
    drop(stream);
    let mut stream = remote.next("GET").stream();
    stream.event(&news(2));

    assert_eq!(stream.header("last-event-id"), Some("a"));
    assert_eq!(host.notification("news")["number"], 1);
    assert_eq!(host.notification("news")["number"], 2);
}

#[test]
fn a_forgotten_session_is_opened_again_even_if_the_first_attempt_fails() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.session(&world, &[]);
    let forget = || {
        remote.post("tools/call").status("404 Not Found");
        remote.next("DELETE").status("404 Not Found");
    };

    let id = host.send("tools/call", json!({"name": "a"}));
    forget();
    remote
        .post("initialize")
        .status("500 Internal Server Error");
    host.reply(id).fails_with_number(-32603).mentions("500");

    let id = host.send("tools/call", json!({"name": "a"}));
    forget();
    remote.open("second");
    remote.post("notifications/initialized").accept();
    remote.next("GET").status("405 Method Not Allowed");
    let call = remote.post("tools/call");
    assert_eq!(call.header("mcp-session-id"), Some("second"));
    call.result(json!({"done": true}));
    assert_eq!(host.reply(id).ok(), json!({"done": true}));
    assert!(
        host.unclaimed().is_empty(),
        "the host sees nothing of the second handshake"
    );
}

#[test]
fn in_2026_a_call_is_cancelled_by_closing_its_connection() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.proxy(&world, &[]);
    let id = host.send("tools/call", modern(json!({"name": "slow"})));
    let call = remote.post("tools/call");

    host.notify("notifications/cancelled", json!({"requestId": id}));

    call.wait_for_hang_up();
    assert!(host.finish().success());
    remote.assert_no_request();
}
