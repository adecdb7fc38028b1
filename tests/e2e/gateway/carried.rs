//! What was taken from a user does not come back with their next session.

use super::client::Client;
use super::{Gateway, entry};
use crate::support::{World, eventually};

fn with_profile(world: &World, text: &str) -> Gateway {
    world.write("a.txt", "hush");
    let profile = world.write(&format!("{}/team.toml", world.home), text);
    let ana = entry("ana", "admin", &world.root) + &format!("profile = '{profile}'\n");
    Gateway::start(world, &[ana], &[])
}

/// Runs `grantfs COMMAND SESSION ARGS` on ana's present session.
fn control(world: &World, gateway: &Gateway, command: &str, args: &[&str]) {
    let (session, _) = gateway.session(world, "ana").unwrap();
    let head = [command, session["id"].as_str().unwrap()];
    world.cli(&[&head, args].concat()).succeeds();
}

fn revoke(world: &World, gateway: &Gateway, path: &str) {
    let (session, _) = gateway.session(world, "ana").unwrap();
    let mut grants = session["grants"].as_array().unwrap().iter();
    let grant = grants.find(|grant| grant["path"] == path).unwrap();
    world
        .cli(&["revoke", grant["id"].as_str().unwrap()])
        .succeeds();
}

fn kill_session(world: &World, gateway: &Gateway) {
    let (_, process) = gateway.session(world, "ana").unwrap();
    process.kill();
    process.wait_for_exit();
}

/// A request that meets a session as it ends gets 502, so this waits for a live one.
fn served(gateway: &Gateway) -> Client {
    let ana = gateway.client("ana");
    eventually("a session serves", || ana.list_tools().status == 200);
    ana
}

#[track_caller]
fn assert_refused(gateway: &Gateway, path: &str, why: &str) {
    let reply = served(gateway).read(path);
    assert!(
        reply.starts_with("PERMISSION_DENIED") && reply.contains(why),
        "{reply}"
    );
}

#[test]
fn a_revocation_outlasts_sessions_and_the_gateway_until_it_is_granted_again() {
    let world = World::new();
    world.write("a.txt", "hush");
    let users = ["ana", "ben"].map(|name| entry(name, "admin", &world.root));
    let gateway = Gateway::start(&world, &users, &[]);
    assert_eq!(served(&gateway).read("a.txt"), "hush");
    revoke(&world, &gateway, &world.root);

    let (_, disconnected) = gateway.session(&world, "ana").unwrap();
    control(&world, &gateway, "disconnect", &[]);
    disconnected.wait_for_exit();
    assert_refused(&gateway, "a.txt", "revoked");
    kill_session(&world, &gateway);
    assert_refused(&gateway, "a.txt", "revoked");
    drop(gateway);
    let gateway = Gateway::start(&world, &users, &[]);
    assert_refused(&gateway, "a.txt", "revoked");
    assert_eq!(gateway.client("ben").read("a.txt"), "hush");

    control(&world, &gateway, "grant", &[&world.root, "--ops", "read"]);
    kill_session(&world, &gateway);
    let ana = served(&gateway);
    assert_eq!(ana.read("a.txt"), "hush");
    let write = || {
        ana.tool(
            "write_file",
            serde_json::json!({"path": "b.txt", "content": ""}),
        )
    };
    assert!(write().starts_with("PERMISSION_DENIED"));
    control(&world, &gateway, "grant", &[&world.root]);
    kill_session(&world, &gateway);
    served(&gateway);
    write();
    assert!(world.exists("b.txt"));
}

#[test]
fn a_revoked_folder_that_is_renamed_between_sessions_stays_closed() {
    let world = World::new();
    world.write("a/private/plan.txt", "hush");
    world.write("a/open.txt", "open");
    let private = world.path("a/private");
    let ana = entry("ana", "admin", &format!("{}', '{private}", world.root));
    let gateway = Gateway::start(&world, &[ana], &[]);
    assert_eq!(served(&gateway).read("a/private/plan.txt"), "hush");
    revoke(&world, &gateway, &private);

    for (old, new, now) in [("a", "b", "b/private"), ("b/private", "c", "c")] {
        kill_session(&world, &gateway);
        world.rename(old, new);
        assert_refused(&gateway, &format!("{now}/plan.txt"), "revoked");
        assert_eq!(served(&gateway).read("b/open.txt"), "open");
    }
}

#[test]
fn a_suspension_outlasts_the_session_until_it_is_resumed() {
    let world = World::new();
    let gateway = with_profile(&world, "suspend_on_alert = true\nlimits.alert_denials = 1");
    served(&gateway).read(".env");

    kill_session(&world, &gateway);
    assert_refused(&gateway, "a.txt", "suspended");

    control(&world, &gateway, "resume", &[]);
    kill_session(&world, &gateway);
    assert_eq!(served(&gateway).read("a.txt"), "hush");
}

#[test]
fn a_new_session_gets_no_new_time() {
    let world = World::new();
    let gateway = with_profile(&world, "for = '1h'");
    let end = || {
        assert_eq!(served(&gateway).read("a.txt"), "hush");
        gateway.session(&world, "ana").unwrap().0["grants"][0]["expiresAt"].clone()
    };
    let first = end();
    assert!(first.is_string());
    kill_session(&world, &gateway);
    assert_eq!(end(), first);

    revoke(&world, &gateway, &world.root);
    control(&world, &gateway, "grant", &[&world.root, "--for", "2s"]);
    kill_session(&world, &gateway);
    eventually("the time is up", || {
        served(&gateway).read("a.txt").contains("expired")
    });
    kill_session(&world, &gateway);
    assert_refused(&gateway, "a.txt", "expired");
}

#[test]
fn a_revoked_host_stays_closed_until_it_is_granted_again() {
    let world = World::new();
    let gateway = with_profile(&world, "commands = true\nnet = ['a.test', 'b.test']");
    let next_grants = || {
        kill_session(&world, &gateway);
        served(&gateway);
        let (session, _) = gateway.session(&world, "ana").unwrap();
        let mut grants = session["grants"].as_array().unwrap().clone();
        grants.retain(|grant| grant["host"].is_string());
        grants
    };
    served(&gateway);

    let first = next_grants().remove(0);
    world
        .cli(&["revoke", first["id"].as_str().unwrap()])
        .succeeds();
    let left = next_grants();
    assert!(left.len() == 1 && left[0]["host"] == "b.test", "{left:?}");

    control(&world, &gateway, "grant", &["--net", "a.test"]);
    assert_eq!(next_grants().len(), 2);
}
