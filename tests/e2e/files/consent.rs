//! What `files/consent` grants, and that nothing works without it.

use serde_json::json;

use crate::support::{Code, World, strings};

#[test]
fn nothing_works_before_consent() {
    let world = World::new();
    let file = world.write("a.txt", "old");
    let mut peer = world.broker(&["--write", &world.root]);

    peer.read(&file).denied().mentions("consent");
    peer.read("a.txt").denied();
    peer.write(&file, "new").denied();
    peer.list(&world.root).denied();
    peer.delete(&file).denied();

    peer.grant(&world.root);
    assert_eq!(peer.text(&file), "old");
}

#[test]
fn a_preapproved_path_is_granted_and_any_other_is_left_out() {
    let world = World::new();
    let mut peer = world.broker(&["--read", &world.root]);

    let consent = peer.consent(&[&world.outside, &world.root]);

    assert_eq!(consent["granted"], true);
    assert_eq!(consent["approvedPaths"], json!([world.root]));
    assert_eq!(consent["grants"].as_array().unwrap().len(), 1);
    let grant = &consent["grants"][0];
    assert_eq!(grant["path"], world.root);
    assert_eq!(strings(&grant["operations"]), ["list", "read", "watch"]);
    assert_eq!(grant.get("expiresAt"), Some(&json!(null)));
    peer.read(&world.canary).denied();
}

#[test]
fn asking_only_for_paths_outside_the_policy_grants_nothing() {
    let world = World::new();
    let link = world.symlink(&world.outside, "exit");
    let mut peer = world.broker(&["--read", &world.root]);

    let consent = peer.consent(&[&world.outside, &link, &world.path("../outside")]);

    assert_eq!(consent["granted"], false);
    assert_eq!(consent["approvedPaths"], json!([]));
    peer.read(&world.canary).denied();
}

#[test]
fn a_grant_is_no_wider_than_the_path_requested() {
    let world = World::new();
    let inside = world.write("src/a.txt", "inside");
    let beside = world.write("b.txt", "beside");
    let mut peer = world.broker(&["--write", &world.root]);

    peer.grant(&world.path("src"));

    assert_eq!(peer.text(&inside), "inside");
    peer.read(&beside).denied();
}

#[test]
fn a_grant_has_only_the_operations_requested() {
    let world = World::new();
    world.write("a.txt", "old");
    let mut peer = world.broker(&["--write", &world.root]);

    let params = json!({"message": "look", "requestedPaths": [world.root], "operations": ["read"]});
    let consent = peer.call("files/consent", params).ok();

    assert_eq!(consent["grants"][0]["operations"], json!(["read"]));
    assert_eq!(peer.text("a.txt"), "old");
    peer.write("a.txt", "new").denied();

    peer.consent(&[&world.root]);
    peer.write("a.txt", "new").ok();
}

#[test]
fn asking_for_more_operations_does_not_widen_the_policy() {
    let world = World::new();
    let mut peer = world.broker(&["--read", &world.root]);

    let params =
        json!({"message": "edit", "requestedPaths": [world.root], "operations": ["read", "write"]});
    peer.call("files/consent", params).ok();

    peer.write(&world.path("a.txt"), "new").denied();
}

#[test]
fn a_path_that_a_live_grant_covers_gets_no_second_grant() {
    let world = World::new();
    let src = world.mkdir("src");
    let mut peer = world.reader();

    assert_eq!(peer.consent(&[&world.root])["granted"], true);
    assert_eq!(peer.consent(&[&src])["approvedPaths"], json!([src]));

    assert_eq!(world.session(&peer)["grants"].as_array().unwrap().len(), 1);
}

#[test]
fn preapproved_paths_beneath_the_requested_one_come_along() {
    let world = World::new();
    let out = world.mkdir("out");
    let mut peer = world.granted(&["--read", &world.root, "--write", &out]);

    peer.write(&world.path("out/a.txt"), "built").ok();
    peer.write(&world.path("a.txt"), "built").denied();
}

#[test]
fn requested_paths_may_be_relative_and_are_approved_as_real_paths() {
    let world = World::new();
    let (src, docs) = (world.mkdir("src"), world.mkdir("docs"));
    let mut peer = world.broker(&["--read", "."]);

    assert_eq!(
        peer.consent(&["project/src"])["approvedPaths"],
        json!([src])
    );
    assert_eq!(peer.consent(&["docs"])["approvedPaths"], json!([docs]));
    assert_eq!(peer.consent(&["."])["approvedPaths"], json!([world.root]));
}

#[test]
fn requests_right_behind_a_consent_wait_for_it_and_finish_at_the_end_of_input() {
    let world = World::new();
    let mut peer = world.broker(&["--write", &world.root]);

    let consent = peer.send(
        "files/consent",
        json!({"message": "hello", "requestedPaths": [world.root]}),
    );
    let write = peer.send(
        "files/write",
        json!({"path": "a.txt", "content": "hello", "create": true}),
    );
    let read = peer.send("files/read", json!({"path": "a.txt"}));

    assert_eq!(peer.finish().code(), Some(0));
    assert_eq!(peer.reply(consent).ok()["granted"], true);
    assert_eq!(peer.reply(write).ok()["bytesWritten"], 5);
    assert_eq!(peer.reply(read).ok()["content"], "hello");
}

#[test]
fn requests_can_come_from_a_file_and_replies_go_to_one() {
    let world = World::new();
    world.write("a.txt", "from disk");
    let script = concat!(
        r#"{"jsonrpc":"2.0","id":1,"method":"files/consent","params":"#,
        r#"{"message":"m","requestedPaths":["."]}}"#,
        "\n",
        r#"{"jsonrpc":"2.0","id":2,"method":"files/read","params":{"path":"a.txt"}}"#,
    );
    let script = std::fs::File::open(world.write("script.jsonl", script)).unwrap();

    let replies = world
        .run(world.command(&["broker", "--read", "."]).stdin(script))
        .succeeds();

    assert_eq!(replies.lines().count(), 2, "{replies}");
    assert!(replies.contains("from disk"), "{replies}");
}

#[test]
fn a_session_holds_at_most_256_grants() {
    let world = World::new();
    let mut peer = world.broker(&["--read", &world.root]);
    for index in 0..256 {
        peer.grant(&world.mkdir(&index.to_string()));
    }

    let params = json!({"message": "more", "requestedPaths": [world.mkdir("one-more")]});
    peer.call("files/consent", params)
        .fails(Code::QuotaExceeded);

    peer.list(&world.path("0")).ok();
}
