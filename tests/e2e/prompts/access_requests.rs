//! Paths under a `--root`, which the user grants on request, in part, or for a time.

use serde_json::{Value, json};

use crate::support::session::{held, pending, profile, session_id};
use crate::support::{Peer, World, eventually, strings, until_some_round};

fn ask(peer: &mut Peer, paths: &[&str], operations: Value) -> u64 {
    peer.send(
        "files/consent",
        json!({"message": "why", "requestedPaths": paths, "operations": operations}),
    )
}

#[test]
fn a_root_grants_nothing_until_the_user_approves_and_then_only_reading() {
    let world = World::new();
    let (file, docs) = (world.write("docs/a.txt", "text"), world.path("docs"));
    let mut peer = world.broker(&["--root", &world.root]);
    peer.read(&file).denied();
    assert_eq!(peer.consent(&[&world.outside])["granted"], false);

    let call = ask(&mut peer, &[&docs], Value::Null);
    let (id, request) = pending(&world, &peer);
    assert_eq!(
        (&request["kind"], &request["message"]),
        (&json!("consent"), &json!("why"))
    );
    world.cli(&["approve", &id]).succeeds();

    assert_eq!(peer.reply(call).ok()["approvedPaths"], json!([docs]));
    assert_eq!(peer.text(&file), "text");
    peer.write(&file, "changed").denied();
    peer.list(&world.root).denied();
    world.cli(&["deny", &id]).fails(1, "answered already");
}

#[test]
fn the_user_approves_fewer_paths_and_operations_and_never_more() {
    let world = World::new();
    let [docs, part, src] = ["docs", "docs/public", "src"].map(|name| world.mkdir(name));
    let mut peer = world.broker(&["--root", &world.root]);
    let call = ask(&mut peer, &[&docs, &src], json!(["write"]));
    let (id, _) = pending(&world, &peer);

    world
        .cli(&["approve", &id, "--only", &world.root])
        .fails(1, "was not asked for");
    world
        .cli(&["approve", &id, "--ops", "delete"])
        .fails(1, "can only choose");
    world
        .cli(&[
            "approve",
            &id,
            "--only",
            "docs/public/",
            "--ops",
            "read,list",
            "--for",
            "1h",
        ])
        .succeeds();

    let consent = peer.reply(call).ok();
    assert_eq!(consent["approvedPaths"], json!([part]));
    assert_eq!(
        strings(&consent["grants"][0]["operations"]),
        ["list", "read"]
    );
    crate::support::assert_timestamp(&consent["grants"][0]["expiresAt"]);
    peer.list(&docs).denied();
    peer.list(&src).denied();
}

#[test]
fn a_folder_swapped_for_a_link_while_the_user_decides_is_not_granted() {
    let world = World::new();
    let docs = world.mkdir("docs");
    let secret = world.write("private/secret.txt", "secret");
    let mut peer = world.broker(&["--root", &world.root]);
    let call = ask(&mut peer, &[&docs], Value::Null);
    let (id, _) = pending(&world, &peer);

    world.rename("docs", "docs.old");
    world.symlink("private", "docs");
    world.cli(&["approve", &id]).fails(1, "moved or replaced");

    let consent = peer.reply(call).ok();
    assert_eq!(consent["granted"], false);
    assert!(
        consent["refusals"]
            .to_string()
            .contains("moved or replaced"),
        "{consent}"
    );
    peer.read(&format!("{docs}/secret.txt")).denied();
    peer.read(&secret).denied();
}

#[test]
fn the_user_is_shown_where_a_link_really_leads() {
    let world = World::new();
    let (private, link) = (world.mkdir("private"), world.symlink("private", "harmless"));
    let mut peer = world.broker(&["--root", &world.root]);

    ask(&mut peer, &[&link], Value::Null);

    assert_eq!(pending(&world, &peer).1["paths"], json!([private]));
}

#[test]
fn an_unanswered_request_stays_open_after_its_reply() {
    let world = World::new();
    let file = world.write("a.txt", "text");
    let name = profile(&world, "limits.answer_wait = '1ms'");
    let mut peer = world.broker(&["--profile", name, "--root", &world.root]);

    let consent = peer.consent(&[&file]);
    assert_eq!(consent["granted"], false);
    assert_eq!(peer.consent(&[&file])["pendingId"], consent["pendingId"]);
    world
        .cli(&["approve", consent["pendingId"].as_str().unwrap()])
        .succeeds();

    assert_eq!(peer.text(&file), "text");
}

#[test]
fn an_expired_grants_worker_is_dead_and_only_the_user_brings_it_back() {
    until_some_round("the workers were seen before they expired", outlive_a_grant);
}

fn outlive_a_grant() -> bool {
    let world = World::new();
    let file = world.write("a.txt", "text");
    let mut peer = world.broker(&["--for", "1500ms", "--read", &world.root]);
    peer.read(&file).denied();
    let others: Vec<_> = peer
        .process
        .family()
        .iter()
        .map(|process| process.pid)
        .collect();
    peer.grant(&world.root);
    let workers: Vec<_> = peer
        .process
        .family()
        .into_iter()
        .filter(|each| !others.contains(&each.pid))
        .collect();

    assert_eq!(
        peer.notification("notifications/files/revoked")["reason"],
        "expired"
    );

    workers.iter().for_each(|worker| worker.wait_for_exit());
    peer.read(&file).denied().mentions("expired");
    assert_eq!(peer.consent(&[&world.root])["granted"], false);
    let granted = world
        .cli(&["grant", &session_id(&world, &peer), &world.root])
        .succeeds();
    assert!(granted.contains(&world.root), "{granted}");
    // A worker and its gate.
    workers.len() == 2
}

#[test]
fn the_user_grants_unasked_but_only_within_the_policy() {
    let world = World::new();
    let docs = world.mkdir("docs");
    world.write(".ssh/config", "secret");
    let mut host = world.serve(&["--root", &world.root, "--profile", "editor"]);
    let session = session_id(&world, &host);

    world
        .cli(&["grant", &session, &world.outside])
        .fails(1, "outside the policy");
    world
        .cli(&["grant", &session, ".ssh"])
        .fails(1, "off limits");
    world
        .cli(&["grant", &session, "docs", "--ops", "delete"])
        .fails(1, "at most");
    world
        .cli(&["grant", &session, "docs", "--ops", "write"])
        .succeeds();

    host.write_file(&format!("{docs}/a.txt"), "text").ok();
    host.write_file(&world.path("a.txt"), "text")
        .denied()
        .mentions("request_access");
}

#[test]
fn a_model_asks_again_once_its_time_is_up() {
    let world = World::new();
    let wish =
        json!({"path": world.mkdir("docs"), "operations": ["write"], "reason": "to fix a typo"});
    let mut host = world.serve(&["--root", &world.root]);
    let first = held(host.tool("request_access", wish.clone()));
    world.cli(&["approve", &first, "--for", "50ms"]).succeeds();
    eventually("the grant has expired", || {
        world.session(&host)["grants"] == json!([])
    });

    let second = held(host.tool("request_access", wish.clone()));
    assert_ne!(second, first);
    world.cli(&["approve", &second]).succeeds();

    assert!(
        host.tool("request_access", wish)
            .ok()
            .starts_with("Granted: ")
    );
    host.write_file(&world.path("docs/a.txt"), "text").ok();
}

/// Revokes the grant on `path`, and returns the session's id.
fn revoke(world: &World, peer: &Peer, path: &str) -> String {
    let session = world.session(peer);
    let grant = session["grants"]
        .as_array()
        .unwrap()
        .iter()
        .find(|grant| grant["path"] == path)
        .unwrap();
    world
        .cli(&["revoke", grant["id"].as_str().unwrap()])
        .succeeds();
    session_id(world, peer)
}

#[test]
fn a_revoked_path_comes_back_with_only_the_operations_that_the_user_names() {
    let world = World::new();
    let (file, docs) = (
        world.write("outer/docs/a.txt", "text"),
        world.path("outer/docs"),
    );
    let mut peer = world.granted(&["--write", &world.root, "--write", &docs]);
    let session = revoke(&world, &peer, &docs);

    world
        .cli(&["grant", &session, &docs, "--ops", "read"])
        .succeeds();
    peer.consent(&[&world.root, &docs, &file]);

    assert_eq!(peer.text(&file), "text");
    peer.write(&file, "changed").denied();
    peer.delete(&file).denied();
    peer.rename("./outer", "./moved").denied();
    world.cli(&["grant", &session, &docs]).succeeds();
    peer.delete(&file).ok();
}

#[test]
fn a_path_beneath_a_revoked_one_can_be_approved() {
    let world = World::new();
    let docs = world.mkdir("docs");
    let mut peer = world.granted(&["--write", &world.root, "--root", &world.root]);
    revoke(&world, &peer, &world.root);

    let call = ask(&mut peer, &[&docs], Value::Null);
    world
        .cli(&["approve", &pending(&world, &peer).0])
        .succeeds();

    let consent = peer.reply(call).ok();
    assert_eq!(
        (&consent["granted"], &consent["approvedPaths"]),
        (&json!(true), &json!([docs]))
    );
    peer.list(&world.root).denied();
}

#[test]
fn granting_again_prolongs_a_grant_unless_it_allows_more_than_was_named() {
    let world = World::new();
    let host = world.serve(&["--root", &world.root]);
    let session = session_id(&world, &host);
    let grant_for = |ops, time| {
        world
            .cli(&["grant", &session, &world.root, "--ops", ops, "--for", time])
            .succeeds();
        world.session(&host)["grants"][0]["expiresAt"]
            .as_str()
            .unwrap()
            .to_owned()
    };

    let first = grant_for("write", "1h");

    assert_eq!(grant_for("read", "2h"), first);
    assert!(grant_for("write", "2h") > first);
}

#[test]
fn until_the_user_says_yes_every_name_under_a_root_gets_the_same_answers() {
    let world = World::new();
    world.write("file", "text");
    let open = world.mkdir("open");
    world.symlink("file", "link");
    world.symlink("open", "to-granted");
    world.symlink(&world.outside, "to-outside");
    world.symlink("loop", "loop");
    let mut host = world.serve(&["--root", &world.root, "--read", &open]);
    let names = [
        "file",
        "missing",
        "missing/deeper",
        "file/deeper",
        "link",
        "to-granted",
        "to-outside",
        "loop",
    ];

    let answers = names.map(|name| {
        let path = world.path(name);
        let wish = json!({"path": path});
        let asked = host.tool("request_access", wish.clone());
        let first = asked.text().to_owned();
        let id = held(asked);
        world.cli(&["deny", &id]).succeeds();
        let second = host.tool("request_access", wish);
        let read = host.read_text(&path);
        let all = format!("{first} {} {}", second.text(), read.text());
        all.replace(&id, "ID").replace(&path, "PATH")
    });

    assert!(answers.iter().all(|it| *it == answers[0]), "{answers:#?}");
    for (name, answer) in [("missing", "does not exist"), ("to-granted", "Granted: ")] {
        let wish = json!({"path": world.path(name)});
        let approved = world.cli(&["approve", &held(host.tool("request_access", wish.clone()))]);
        assert_eq!(approved.code, Some(i32::from(name == "missing")));
        assert!(host.tool("request_access", wish).text().contains(answer));
    }
}
