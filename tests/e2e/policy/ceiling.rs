//! The ceiling binds a session's settings, later grants, and what a proxied server gets by itself.

use std::process::Stdio;

use serde_json::json;

use super::{serve_under, under_ceiling};
use crate::support::cli::Output;
use crate::support::session::profile;
use crate::support::tools::HANDSHAKE_VERSION;
use crate::support::{Peer, World};

fn proxy(world: &World, ceiling: &str, flags: &[&str]) -> Output {
    let mut command = under_ceiling(world, ceiling, &["proxy", "--read", &world.root]);
    world.run(command.args(flags).args(["--", "cat"]).stdin(Stdio::null()))
}

#[test]
fn server_read_stays_within_the_ceiling() {
    let world = World::new();
    let modules = world.sibling("modules");
    world.write(&format!("{modules}/clean/a.js"), "");
    let secret = world.write(&format!("{modules}/data/deep/a.sqlite"), "");
    let link = world.symlink(&world.outside, "link");
    let paths = format!("read = ['{}', '{modules}']\n", world.root);

    for (more, path) in [
        (String::new(), &world.outside),
        (String::new(), &link),
        ("deny = '*.sqlite'".into(), &secret),
        ("deny = '*.sqlite'".into(), &modules),
        (format!("root = '{modules}/data'"), &modules),
        ("operations = 'list'".into(), &modules),
    ] {
        proxy(&world, &format!("{paths}{more}"), &["--server-read", path])
            .fails(2, "the system's policy");
    }
    let clean = format!("{modules}/clean");
    proxy(
        &world,
        &format!("{paths}deny = '*.sqlite'"),
        &["--server-read", &clean],
    )
    .succeeds();
}

#[test]
fn an_unconfined_server_needs_the_ceilings_leave() {
    let world = World::new();
    let profile = world.write(
        &format!("{}/p.toml", world.home),
        "no_server_sandbox = true",
    );

    proxy(
        &world,
        "for = '8h'",
        &["--no-server-sandbox", "--profile", &profile],
    )
    .fails(2, "no_server_sandbox");
    proxy(&world, "no_server_sandbox = true", &["--no-server-sandbox"]).succeeds();
}

#[test]
fn the_ceiling_can_keep_servers_off_the_network() {
    let world = World::new();
    let ceiling = "server_net = false\nno_server_sandbox = true";

    for flag in ["--server-net", "--no-server-sandbox"] {
        proxy(&world, ceiling, &[flag]).fails(2, "server_net = false");
    }
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    let mut remote = under_ceiling(
        &world,
        ceiling,
        &["proxy", "--read", &world.root, "--url", &url],
    );
    world
        .run(remote.stdin(Stdio::null()))
        .fails(2, "server_net = false");
    proxy(&world, "for = '8h'", &["--server-net"]).succeeds();
}

#[test]
fn the_users_grant_stays_within_the_ceiling() {
    let world = World::new();
    let ceiling = format!(
        "write = '{0}'\nread = '{0}/later'\ndeny = '*.sqlite'",
        world.root
    );
    let mut host = serve_under(&world, &ceiling, &[&world.root]);
    let later = world.mkdir("later");
    let session = world.session(&host);
    let id = session["id"].as_str().unwrap();

    for path in [&later, &world.write("a.sqlite", ""), &world.outside] {
        let _ = world.cli(&["grant", id, path, "--ops", "write"]).exits(1);
    }
    world
        .cli(&["grant", id, &world.root, "--ops", "write"])
        .succeeds();
    host.write_file("later/a", "").denied();
}

#[test]
fn the_ceilings_form_of_results_replaces_the_sessions() {
    let world = World::new();
    world.write("a", "text");

    for (ceiling, asked, is_structured) in [
        ("for = '8h'", "plain", false),
        ("for = '8h'", "structured", true),
        ("results = 'plain'", "structured", false),
        ("results = 'structured'", "plain", true),
        ("results = 'auto'", "plain", true),
    ] {
        let mut host = serve_under(&world, ceiling, &[&world.root, "--results", asked]);
        let call = json!({"name": "read_text_file", "arguments": {"path": "a"}});
        let result = host.call("tools/call", call).ok();
        assert_eq!(result["content"][0]["text"], "text");
        assert_eq!(
            result.get("structuredContent").is_some(),
            is_structured,
            "{asked} under {ceiling}"
        );
    }
}

#[test]
fn either_the_ceiling_or_the_session_can_confine_to_roots() {
    let world = World::new();
    world.write("one/a", "");
    world.write("two/a", "");
    let start = |in_ceiling: bool, in_profile: bool| {
        let ceiling = format!("confine_roots = {in_ceiling}");
        let mine = profile(&world, &format!("confine_roots = {in_profile}"));
        let args = ["serve", &world.root, "--profile", mine];
        let mut host = Peer::spawn(&mut under_ceiling(&world, &ceiling, &args));
        host.initialize(HANDSHAKE_VERSION, json!({"roots": {}}));
        host
    };
    start(false, false).read_text("two/a").ok();

    for mut host in [start(true, false), start(false, true)] {
        let asked = host.request("roots/list");
        let uri = format!("file://{}", world.path("one"));
        host.respond(&asked, json!({"roots": [{"uri": uri}]}));
        host.read_text("one/a").ok();
        host.read_text("two/a").denied().mentions("roots");
    }
}
