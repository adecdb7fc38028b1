//! `grantfs proxy`. The server is `cat`, a line of shell, or the test itself: see `puppet` and `http_server`.
//!
//! `cat` is a mirror: what the host sends comes back as if the server had sent it. So a `files/*` request
//! from the test reaches the proxy as the server's, and the proxy's answer is mirrored on to the test.

mod bad_remote;
mod bad_server;
mod brokering;
mod carrier;
mod era;
mod forwarding;
mod http_server;
mod lifetime;
mod puppet;
mod remote;
mod remote_headers;
mod sandbox;
mod stall;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Peer, Process, World};

/// Shakes hands through the mirror, and returns the `initialize` params that the server was sent.
fn start(world: &World, capabilities: Value) -> (Peer, Value) {
    let mut host =
        Peer::spawn(&mut world.command(&["proxy", "--write", &world.root, "--", "/bin/cat"]));
    let info = json!({"name": "test", "version": "1"});
    let params =
        json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": info});
    let id = host.send("initialize", params);

    let mut seen = host.request("initialize");
    let result = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": info});
    host.respond(&seen, result.clone());
    assert_eq!(host.reply(id).ok(), result);

    host.notify("notifications/initialized", json!({}));
    host.notification("notifications/initialized");
    (host, seen["params"].take())
}

fn mirror(world: &World) -> Peer {
    start(world, json!({})).0
}

const MODERN: &str = "2026-07-28";
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

/// A proxy for a shell script, in which `next` reads a message into `$line` and `$id`, and `say MEMBERS`
/// responds to it.
fn shell(world: &World, flags: &[&str], script: &str) -> Peer {
    Peer::spawn(&mut shell_command(world, flags, script))
}

fn shell_command(world: &World, flags: &[&str], script: &str) -> Command {
    const HELPERS: &str = r#"
        next() { read -r line || exit 0; id=${line#*\"id\":}; id=${id%%,*}; }
        say() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
    "#;
    let mut command = world.command(&["proxy", "--write", &world.root]);
    command
        .args(flags)
        .args(["--", "/bin/sh", "-c", &format!("{HELPERS}{script}")]);
    command
}

/// `params` as a host of the 2026 era sends them.
fn modern(mut params: Value) -> Value {
    params["_meta"]["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
    if params["_meta"][CAPABILITIES].is_null() {
        params["_meta"][CAPABILITIES] = json!({});
    }
    params
}

/// False for one that has gone.
fn is_named(process: &Process, name: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{}/comm", process.pid))
        .is_ok_and(|comm| comm.trim_end() == name)
}
