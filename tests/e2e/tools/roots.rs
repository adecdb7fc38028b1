//! `--confine-roots`: a client's roots narrow the policy.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::session::{delete, profile};
use crate::support::tools::HANDSHAKE_VERSION;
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
