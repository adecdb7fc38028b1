//! What the proxy answers itself in the handshake era.

use serde_json::json;

use super::{mirror, start};
use crate::support::World;

#[test]
fn the_server_is_told_of_the_capability_and_of_the_hosts_own() {
    let world = World::new();

    let (host, seen) = start(
        &world,
        json!({"sampling": {}, "experimental": {"theirs": {"on": true}}}),
    );

    let capabilities = &seen["capabilities"];
    assert_eq!(capabilities["roots"]["filesystemBrokering"], true);
    assert_eq!(
        capabilities["experimental"],
        json!({"theirs": {"on": true}, "grantfs/files": {}})
    );
    assert_eq!(capabilities["extensions"], json!({"grantfs/files": {}}));
    assert_eq!(capabilities["sampling"], json!({}));
    assert_eq!(seen["clientInfo"]["name"], "test");
    assert_eq!(world.session(&host)["mode"], "proxy");
}

#[test]
fn a_server_gets_consent_edits_under_a_lock_and_hears_of_changes() {
    let world = World::new();
    world.write("config.json", "old");
    let mut server = mirror(&world);
    server.read("config.json").denied();

    server.grant(&world.root);
    let lock = server.lock("config.json");
    server.write("config.json", "new").ok();
    assert!(server.unlock(&lock));

    assert_eq!(world.text("config.json"), "new");
    server.read(&world.canary).denied();
    server.watch(json!({"path": world.root}));
    server.changes_until("created", &world.write("a.txt", ""));
}

#[test]
fn roots_come_from_the_policy_and_not_from_the_host() {
    let world = World::new();
    let (mut host, _) = start(&world, json!({"roots": {"listChanged": true}}));
    let outside = format!("file://{}", world.outside);
    host.answer("roots/list", move |_| json!({"roots": [{"uri": outside}]}));

    let roots = host.call("roots/list", json!({})).ok()["roots"].take();

    assert_eq!(roots.as_array().unwrap().len(), 1);
    assert_eq!(roots[0]["uri"], format!("file://{}", world.root));
    assert_eq!(host.consent(&[&world.outside])["granted"], false);
}
