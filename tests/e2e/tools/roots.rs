//! `--confine-roots`: a client's roots narrow the policy.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::session::{delete, profile};
use crate::support::tools::{HANDSHAKE_VERSION, Outcome, with};
use crate::support::{Peer, World};

fn world_of_two() -> World {
    let world = World::new();
    world.write("one/a", "first");
    world.write("two/a", "second");
    world
}

fn start(world: &World, flags: &[&str]) -> Peer {
    let mut host = Peer::spawn(world.command(&["serve", &world.root]).args(flags));
    host.initialize(HANDSHAKE_VERSION, json!({"roots": {"listChanged": true}}));
    host
}

fn answer(world: &World, host: &mut Peer, paths: &[&str]) {
    let root = |path: &&str| json!({"uri": format!("file://{}", world.path(path))});
    let roots: Vec<Value> = paths.iter().map(root).collect();
    let asked = host.request("roots/list");
    host.respond(&asked, json!({"roots": roots}));
}

fn change(world: &World, host: &mut Peer, paths: &[&str]) {
    host.notify("notifications/roots/list_changed", json!({}));
    answer(world, host, paths);
}

#[test]
fn roots_hold_from_the_first_call_for_every_way_to_a_file() {
    let world = world_of_two();
    world.symlink("../two", "one/link");
    start(&world, &[]).read_text("two/a").ok();
    let mut host = start(&world, &["--confine-roots"]);

    let early = host.send_tool("read_text_file", json!({"path": "two/a"}));
    answer(&world, &mut host, &["one", &world.outside]);

    host.outcome(early).denied().mentions("roots");
    assert_eq!(host.read_text("one/a").ok(), "first");
    for path in ["one/link/a", &world.canary] {
        host.read_text(path).denied();
    }
    for (tool, arguments) in [
        ("search_content", json!({"path": ".", "pattern": "second"})),
        ("directory_tree", json!({"path": "."})),
        ("write_file", json!({"path": "new", "content": ""})),
        ("move_file", json!({"source": "one/a", "destination": "b"})),
        (
            "copy_path",
            json!({"source": "two", "destination": "one/b"}),
        ),
    ] {
        host.tool(tool, arguments).denied();
    }
    delete(&mut host, "one").denied();
    let uri = format!("file://{}", world.path("two/a"));
    host.call("resources/read", json!({"uri": uri})).denied();
    let listed = host.tool("list_allowed_directories", json!({})).ok();
    assert_eq!(
        listed.lines().skip(1).collect::<Vec<_>>(),
        [world.path("one")]
    );
}

#[test]
fn a_new_list_replaces_the_old_even_for_undo_and_subscriptions() {
    let world = world_of_two();
    let mine = profile(&world, "confine_roots = true");
    let mut host = start(&world, &["--profile", mine]);
    answer(&world, &mut host, &["one"]);
    host.write_file("one/a", "changed").ok();
    let uri = format!("file://{}", world.path("one/a"));
    host.call("resources/subscribe", json!({"uri": uri})).ok();

    change(&world, &mut host, &["two"]);
    host.read_text("two/a").ok();
    host.notification("notifications/resources/updated");
    assert!(!host.tool("undo_change", json!({})).is_ok());
    assert_eq!(world.text("one/a"), "changed");

    change(&world, &mut host, &[]);
    host.read_text("two/a").denied();
    change(&world, &mut host, &["/"]);
    host.tool("undo_change", json!({})).ok();
    host.read_text(&world.canary).denied();
}

#[test]
fn roots_lift_no_restriction() {
    let world = world_of_two();
    let flags = ["--confine-roots", "--read-only-dir", "one", "two"];
    let mut host = start(&world, &flags);
    answer(&world, &mut host, &["one", "two"]);
    host.write_file("one/a", "").denied();

    let grant = world.session(&host)["grants"][2]["id"].take();
    world.cli(&["revoke", grant.as_str().unwrap()]).succeeds();
    change(&world, &mut host, &["two"]);
    host.read_text("two/a").denied();
}

#[test]
fn no_roots_leave_the_policy_and_an_unreadable_list_leaves_nothing() {
    let world = world_of_two();
    let flags = ["--confine-roots", &world.root];
    world.serve(&flags).read_text("one/a").ok();
    let mut host = start(&world, &flags);
    answer(&world, &mut host, &[]);
    host.read_text("one/a").ok();

    let mut host = start(&world, &flags);
    let asked = host.request("roots/list");
    host.respond(&asked, json!({"roots": 7}));
    host.read_text("one/a").denied();
}

#[test]
fn broker_and_proxy_warn_that_they_do_not_confine() {
    let world = World::new();
    for (name, server) in [("broker", &[][..]), ("proxy", &["--", "cat"])] {
        let warns = |flags: &[&str]| {
            let mut command = world.command(&[name, "--read", &world.root]);
            command.args(flags).args(server).stdin(Stdio::null());
            let output = world.run(&mut command).exits(0);
            output.stderr.contains("applies only to `serve`")
        };
        assert!(warns(&["--confine-roots"]), "{name}");
        assert!(!warns(&[]), "{name}");
    }
}

#[test]
fn a_root_confines_however_the_client_spells_it() {
    let world = world_of_two();
    for scheme in ["FILE://", "file://localhost", "file:", ""] {
        let mut host = start(&world, &["--confine-roots"]);
        let asked = host.request("roots/list");
        let uri = format!("{scheme}{}", world.path("one"));
        host.respond(&asked, json!({"roots": [{"uri": uri}]}));

        host.read_text("one/a").ok();
        host.read_text("two/a").denied();
    }
}

#[test]
fn a_root_tells_nothing_of_a_link_that_needs_consent() {
    let world = world_of_two();
    let other = world.sibling("other");
    let link = format!("{other}/link");
    std::os::unix::fs::symlink(world.path("two"), &link).unwrap();
    world.symlink("two", "granted");
    let mut host = start(&world, &["--confine-roots", "--root", &other]);

    answer(&world, &mut host, &["one", &link]);
    host.read_text("two/a").denied();
    let listed = host.tool("list_allowed_directories", json!({})).ok();
    assert!(!listed.contains(&world.path("two")), "{listed}");

    change(&world, &mut host, &["granted"]);
    host.read_text("two/a").ok();
}

/// `params` as a 2026-era client with roots and dialogs sends them.
fn modern(params: Value) -> Value {
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"roots": {}, "elicitation": {}},
    });
    with(params, json!({"_meta": meta}))
}

fn modern_call(tool: &str, path: &str) -> Value {
    modern(json!({"name": tool, "arguments": {"path": path}}))
}

fn list_of(world: &World, path: &str) -> Value {
    json!({"roots": [{"uri": format!("file://{}", world.path(path))}]})
}

/// Sends `params`, which must be asked for roots, and returns the retry that has `list`.
fn with_list(host: &mut Peer, method: &str, params: &Value, list: Value) -> Value {
    let asked = host.call(method, params.clone()).ok();
    assert_eq!(asked["resultType"], "input_required", "{asked}");
    let requests = asked["inputRequests"].as_object().unwrap();
    let (key, request) = requests.iter().next().unwrap();
    assert_eq!(request["method"], "roots/list");
    with(params.clone(), json!({"inputResponses": {key: list}}))
}

#[test]
fn in_2026_each_call_is_held_to_the_roots_of_that_moment() {
    let world = world_of_two();
    let mut free = Peer::spawn(&mut world.command(&["serve", &world.root]));
    let call = modern_call("read_text_file", "two/a");
    assert_eq!(Outcome(free.call("tools/call", call).ok()).ok(), "second");
    let mut host = Peer::spawn(&mut world.command(&["serve", &world.root, "--confine-roots"]));
    let mut read = |path, list| {
        let call = modern_call("read_text_file", path);
        let retry = with_list(&mut host, "tools/call", &call, list);
        Outcome(host.call("tools/call", retry).ok())
    };

    let refusal = read("two/a", list_of(&world, "one")).denied();
    refusal.mentions("roots");
    assert_eq!(read("one/a", list_of(&world, "one")).ok(), "first");
    assert_eq!(read("two/a", list_of(&world, "two")).ok(), "second");
    read("one/a", list_of(&world, "two")).denied();
    read("two/a", json!({"roots": 7})).denied();
    read("two/a", list_of(&world, "two")).ok();
    read(&world.canary, list_of(&world, "/")).denied();
}

#[test]
fn in_2026_resources_and_subscriptions_wait_for_the_roots() {
    let world = world_of_two();
    let mut host = Peer::spawn(&mut world.command(&["serve", &world.root, "--confine-roots"]));
    let uris = ["one/a", "two/a"].map(|path| format!("file://{}", world.path(path)));
    let listen = modern(json!({"notifications": {"resourceSubscriptions": uris}}));
    assert!(!host.call("subscriptions/listen", listen.clone()).is_ok());

    // A state that was never given out does not stand in for the list.
    let read = modern(json!({"uri": uris[1], "requestState": "made up"}));
    let retry = with_list(&mut host, "resources/read", &read, list_of(&world, "one"));
    host.call("resources/read", retry).denied();

    host.send("subscriptions/listen", listen);
    let accepted = host.notification("notifications/subscriptions/acknowledged");
    let accepted = accepted.to_string();
    assert!(accepted.contains(&uris[0]) && !accepted.contains(&uris[1]));
}

#[test]
fn in_2026_a_dialog_follows_the_roots() {
    let world = world_of_two();
    let flags = ["serve", &world.root, "--confine-roots", "--ask", "delete"];
    let mut host = Peer::spawn(&mut world.command(&flags));
    let call = modern_call("delete_path", "one/a");

    let retry = with_list(&mut host, "tools/call", &call, list_of(&world, "one"));
    let asked = host.call("tools/call", retry).ok();
    assert!(world.exists("one/a"));
    let yes = json!({"grantfs/approval": {"action": "accept", "content": {"approve": true}}});
    let answer = json!({"requestState": asked["requestState"], "inputResponses": yes});

    Outcome(host.call("tools/call", with(call, answer)).ok()).ok();
    assert!(!world.exists("one/a"));
}
