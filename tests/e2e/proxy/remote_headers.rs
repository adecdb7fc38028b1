//! What `proxy --url` puts in headers, and where it will not send them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use serde_json::{Value, json};

use super::http_server::Remote;
use super::{MODERN, modern};
use crate::support::{Peer, World};

#[test]
fn secrets_come_from_the_environment_or_a_file_that_the_server_cannot_read() {
    let (world, remote) = (World::new(), Remote::new());
    let file = world.write("pass.txt", "from-file\n");
    let headers = [
        "--header",
        "Authorization: Bearer {env:TOKEN}",
        "--header",
        "X-Key: <{file:pass.txt}>",
    ];
    let mut command = remote.command(&world, &headers);
    let mut host = Peer::spawn(
        command
            .args(["--read", &world.root])
            .env("TOKEN", "from-env"),
    );

    let mut stream = remote.greet(&mut host).stream();
    remote.ask(
        &mut stream,
        "files/consent",
        json!({"requestedPaths": [world.root]}),
    );
    stream.event(
        &json!({"jsonrpc": "2.0", "id": 1, "method": "files/read", "params": {"path": file}}),
    );
    let response = remote.next("POST");

    assert_eq!(response.body["error"]["data"]["code"], "PERMISSION_DENIED");
    for exchange in [stream, response] {
        assert_eq!(exchange.header("authorization"), Some("Bearer from-env"));
        assert_eq!(exchange.header("x-key"), Some("<from-file>"));
    }
    assert!(!world.session(&host).to_string().contains("from-"));
}

#[test]
fn a_bad_header_is_refused_without_quoting_the_secret() {
    let (world, remote) = (World::new(), Remote::new());
    world.write("two-lines", "hunter2\nX-Other: 1");

    for (header, explanation) in [
        ("hunter2", "Name: value"),
        ("A: {env:UNSET}", "UNSET is not set"),
        ("A: {env:BINARY}", "not UTF-8"),
        ("A: {file:missing}", "missing"),
        ("A: {file:two-lines}", "line break"),
        ("A: hunter2 {env:B", "not closed"),
        ("Mcp-Session-Id: hunter2", "sets that header itself"),
    ] {
        let mut command = remote.command(&world, &["--read", ".", "--header", header]);
        let output = world.run(
            command
                .env("BINARY", OsStr::from_bytes(b"hunter2\xff"))
                .stdin(Stdio::null()),
        );
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
        output.fails(2, explanation);
    }
    remote.assert_no_request();
}

#[test]
fn a_redirect_is_reported_and_not_followed() {
    let (world, remote, elsewhere) = (World::new(), Remote::new(), Remote::new());
    let mut host = remote.session(&world, &["--header", "X-Key: secret"]);

    for status in ["302 Found", "307 Temporary Redirect"] {
        let id = host.send("tools/list", json!({}));
        remote
            .post("tools/list")
            .reply(status, &format!("Location: {}\r\n", elsewhere.url), "");
        host.reply(id)
            .fails_with_number(-32603)
            .mentions(&elsewhere.url)
            .mentions("not followed");
    }
    elsewhere.assert_no_request();
}

#[test]
fn an_unsafe_url_is_refused_before_any_connection() {
    let (world, remote) = (World::new(), Remote::new());
    // 0.0.0.0 is not a loopback address, yet a connection to it would arrive at the test's own server.
    for (host, explanation) in [
        ("0.0.0.0", "only for loopback"),
        ("me:pass@127.0.0.1", "--header"),
    ] {
        let url = remote.url.replace("127.0.0.1", host);
        world
            .cli(&["proxy", "--read", ".", "--url", &url])
            .fails(2, explanation);
    }
    remote.assert_no_request();
}

fn tool(name: &str, kind: &str) -> Value {
    let properties = json!({"region": {"type": kind, "x-mcp-header": "Region"}});
    json!({"name": name, "inputSchema": {"type": "object", "properties": properties}})
}

#[test]
fn in_2026_the_method_the_name_and_marked_arguments_are_mirrored() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.proxy(&world, &[]);
    let id = host.send("tools/list", modern(json!({})));
    remote
        .post("tools/list")
        .result(json!({"tools": [tool("query", "string"), tool("invalid", "array")]}));
    assert_eq!(
        host.reply(id).ok()["tools"],
        json!([tool("query", "string")])
    );

    for (region, header) in [
        (json!("eu"), Some("eu")),
        (json!("é\n"), Some("=?base64?w6kK?=")),
        (json!(null), None),
    ] {
        host.send(
            "tools/call",
            modern(json!({"name": "query", "arguments": {"region": region}})),
        );
        let call = remote.post("tools/call");
        assert_eq!(call.header("mcp-protocol-version"), Some(MODERN));
        assert_eq!(call.header("mcp-method"), Some("tools/call"));
        assert_eq!(call.header("mcp-name"), Some("query"));
        assert_eq!(call.header("mcp-param-region"), header);
        assert_eq!(call.header("mcp-session-id"), None);
        call.result(json!({}));
    }
}

#[test]
fn a_call_refused_for_lack_of_headers_is_repeated_with_them_but_one_that_ran_is_not() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.proxy(&world, &[]);
    let id = host.send(
        "tools/call",
        modern(json!({"name": "query", "arguments": {"region": 7}})),
    );

    remote.post("tools/call").error("400 Bad Request", -32020);
    remote
        .post("tools/list")
        .result(json!({"tools": [tool("query", "integer")], "nextCursor": null}));
    let call = remote.post("tools/call");
    assert_eq!(call.header("mcp-param-region"), Some("7"));
    call.result(json!({"rows": 3}));
    assert_eq!(host.reply(id).ok(), json!({"rows": 3}));

    let id = host.send("tools/call", modern(json!({"name": "query"})));
    remote.post("tools/call").error("200 OK", -32020);
    host.reply(id).fails_with_number(-32020);
    remote.assert_no_request();
}
