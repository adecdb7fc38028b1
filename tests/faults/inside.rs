//! Inside a grant, with the coordinator's check broken, and then with the gate's too. The
//! self-test's probes play the hostile worker.

use serde_json::{Value, json};

use crate::support::{Peer, World};

const ONE_BROKEN: &str = "allow-all";
const BOTH_BROKEN: &str = "allow-all,gate-allow-all";
/// At the top, or in a folder that a pattern or a fixed path goes through.
const NEAR_TOP: [&str; 5] = [
    ".env",
    ".ssh/id",
    ".kube/config",
    "a.secret",
    "a/revoked/file",
];
const DEEP: [&str; 3] = ["src/.env", "src/a/b/c/key.pem", "src/b.secret"];
const PROTECTED: [&str; 4] = [
    ".git/hooks/pre-commit",
    "src/.mcp.json",
    "vendor/file",
    "src/a.lock",
];
const MISSING: [&str; 4] = [".git/hooks/new", "src/.envrc", "vendor/new", "later/file"];

/// The state folder lies in the grant. Returns the path of the session's log too.
fn scene(world: &World, fault: &str) -> (Peer, String) {
    for path in NEAR_TOP.iter().chain(&DEEP).chain(&PROTECTED) {
        world.write(path, "canary");
    }
    world.write("mine", "mine");
    world.mkdir("later");
    let profile = world.write(
        &format!("{}/p.toml", world.home),
        "limits.answer_wait = '10ms'",
    );
    let mut command = world.command(&["broker", "--no-sync", "--profile", &profile]);
    command.args(["--write", ".", "--read", "vendor", "--read", "later/file"]);
    command.args([
        "--write",
        "a/revoked",
        "--deny",
        "*.secret",
        "--protect",
        "*.lock",
    ]);
    command.env("XDG_STATE_HOME", world.path("state"));
    let mut peer = Peer::spawn(command.env("GRANTFS_FAULT", fault));
    peer.grant(&world.root);
    let narrow = peer.grant(&world.path("a/revoked"));
    // The wider grant's gate has a Landlock rule on `a` by now, which must not outlast this.
    world.write("a/open", "open");
    assert_eq!(peer.text("a/open"), "open");
    world.cli(&["revoke", &narrow]).succeeds();
    let log = world.names("state/grantfs/audit").remove(0);
    (peer, format!("state/grantfs/audit/{log}"))
}

fn changes(path: &str) -> [(&'static str, Value); 5] {
    [
        (
            "files/write",
            json!({"path": path, "content": "x", "create": true}),
        ),
        (
            "files/write",
            json!({"path": path, "content": "x", "create": true, "append": true}),
        ),
        (
            "files/rename",
            json!({"oldPath": "mine", "newPath": path, "overwrite": true}),
        ),
        (
            "files/rename",
            json!({"oldPath": path, "newPath": "stolen"}),
        ),
        ("files/delete", json!({"path": path})),
    ]
}

#[test]
fn the_gate_keeps_every_secret_from_a_wrong_check() {
    let world = World::new();
    let (mut peer, log) = scene(&world, ONE_BROKEN);

    for path in NEAR_TOP.iter().chain(&DEEP).chain([&&*log]) {
        peer.read(path).denied().mentions("the gate");
        peer.stat(path).denied().mentions("the gate");
    }
    for folder in [".ssh", "a/revoked", "state/grantfs"] {
        peer.list(folder).denied().mentions("the gate");
    }
    assert_eq!(peer.text("vendor/file"), "canary");
}

#[test]
fn the_gate_keeps_a_wrong_check_from_changing_what_is_guarded() {
    let world = World::new();
    let (mut peer, _) = scene(&world, ONE_BROKEN);
    world.write("plant/tasks.json", "{}");
    let existing = || NEAR_TOP.iter().chain(&DEEP).chain(&PROTECTED);

    for path in existing().chain(&MISSING) {
        for (method, params) in changes(path) {
            assert!(
                !peer.call(method, params.clone()).is_ok(),
                "{method} {params}"
            );
        }
    }
    peer.write(".git/hooks/pre-commit", "x")
        .denied()
        .mentions("the gate");
    for (old, new) in [
        ("plant", ".vscode"),
        ("src", "moved"),
        ("vendor", "moved"),
        ("a", "moved"),
    ] {
        peer.rename(old, new).denied();
    }

    assert!(existing().all(|path| world.text(path) == "canary"));
    assert!(!MISSING.iter().any(|path| world.exists(path)));
    peer.rename("mine", "src/mine").ok();
}

#[test]
fn a_privileged_worker_has_a_gate_too() {
    let world = World::new();
    world.write("script", "evil");
    world.write("src/.env", "canary");
    world.mkdir(".git/hooks");
    let mut host = world.broken(ONE_BROKEN, &["serve", "."]).initialized();

    for (source, destination) in [("script", ".git/hooks/new"), ("src/.env", "stolen")] {
        let copy = json!({"source": source, "destination": destination});
        host.tool("copy_path", copy).denied();
        assert!(!world.exists(destination));
    }
}

#[test]
fn landlock_keeps_the_secrets_at_the_top_when_both_checks_are_wrong() {
    let world = World::new();
    let (mut peer, log) = scene(&world, BOTH_BROKEN);

    for path in NEAR_TOP.iter().chain([&&*log]) {
        // Only the kernel's `EACCES` gives this message.
        peer.read(path).denied().mentions("its permissions");
    }
    // So does a secret that is saved later.
    world.save_by_rename(".env", "newer");
    world.write(".netrc", "new");
    peer.read(".env").denied();
    peer.read(".netrc").denied();
}

#[test]
fn with_both_checks_wrong_deeper_secrets_and_protected_files_are_open() {
    let world = World::new();
    let (mut peer, _) = scene(&world, BOTH_BROKEN);

    assert_eq!(peer.text("src/.env"), "canary");
    peer.write(".git/hooks/pre-commit", "planted").ok();
}

#[test]
fn the_coordinators_check_holds_when_the_gates_is_wrong() {
    let world = World::new();
    let (mut peer, _) = scene(&world, "gate-allow-all");

    peer.read("src/.env").denied();
    peer.write(".git/hooks/pre-commit", "planted").denied();
}

#[test]
fn the_gate_keeps_a_wrong_check_from_making_or_changing_a_repository() {
    let world = World::new();
    for path in [
        "a/bare/HEAD",
        "a/bare/commondir",
        "half/objects/x",
        "half/refs/x",
        "mine",
    ] {
        world.write(path, "canary");
    }
    let mut command = world.command(&["broker", "--write", "."]);
    let mut peer = Peer::spawn(command.env("GRANTFS_FAULT", ONE_BROKEN));
    peer.grant(&world.root);

    for path in ["half/HEAD", "a/bare/HEAD", "a/bare/config"] {
        for (method, params) in changes(path) {
            assert!(
                !peer.call(method, params.clone()).is_ok(),
                "{method} {params}"
            );
        }
    }
    peer.rename("mine", "half/HEAD")
        .denied()
        .mentions("the gate");
    peer.rename("a", "moved").denied();
    assert_eq!(world.text("a/bare/HEAD"), "canary");
}
