//! The flags that set a policy, and the patterns that hide or protect names inside a grant.

use serde_json::json;

use crate::support::{World, strings};

#[test]
fn each_operation_allows_what_it_includes_and_no_more() {
    let cases: [(&str, &[&str]); 7] = [
        ("read", &["read"]),
        ("list", &["list"]),
        ("watch", &["list", "watch"]),
        ("create", &["create"]),
        ("write", &["create", "list", "read", "write"]),
        ("delete", &["delete", "list", "read"]),
        ("rename", &["create", "list", "read", "rename"]),
    ];
    for (operation, included) in cases {
        let world = World::new();
        for name in ["a.txt", "doomed.txt", "moving.txt"] {
            world.write(name, "old");
        }
        let mut peer = world.broker(&["--allow", &format!("{operation}={}", world.root)]);
        assert_eq!(
            strings(&peer.consent(&[&world.root])["grants"][0]["operations"]),
            included
        );

        let attempts = [
            ("read", peer.read("a.txt")),
            ("list", peer.list(".")),
            ("watch", peer.call("files/watch", json!({"path": "."}))),
            ("create", peer.create("new.txt", "file")),
            ("write", peer.write("a.txt", "new")),
            ("delete", peer.delete("doomed.txt")),
            ("rename", peer.rename("moving.txt", "moved.txt")),
        ];
        for (attempt, reply) in attempts {
            println!("{attempt} under --allow {operation}");
            if included.contains(&attempt) {
                reply.ok();
            } else {
                reply.denied();
            }
        }
        let may_stat = included.contains(&"read") || included.contains(&"list");
        assert_eq!(
            peer.stat("a.txt").is_ok(),
            may_stat,
            "stat under --allow {operation}"
        );
    }
}

#[test]
fn write_gives_every_operation_and_read_only_caps_it() {
    let world = World::new();

    let consent = world
        .broker(&["--write", &world.root])
        .consent(&[&world.root]);
    assert_eq!(strings(&consent["grants"][0]["operations"]).len(), 7);

    let mut peer = world.broker(&["--write", &world.root, "--read-only"]);
    assert_eq!(
        strings(&peer.consent(&[&world.root])["grants"][0]["operations"]),
        ["list", "read", "watch"]
    );
    peer.write("a.txt", "x").denied();
}

#[test]
fn a_narrower_path_decides_and_cannot_be_dodged() {
    let world = World::new();
    world.write("site/docs/a.txt", "kept");
    world.symlink("site/docs", "link");
    let mut peer = world.granted(&["--write", ".", "--read", "site/docs"]);

    peer.write("site/b.txt", "x").ok();
    peer.write("site/docs/a.txt", "x").denied();
    peer.write("link/a.txt", "x").denied();
    peer.rename("site", "elsewhere").denied();
    peer.delete_tree("site").denied();

    assert_eq!(peer.text("site/docs/a.txt"), "kept");
    assert_eq!(world.names("site"), ["b.txt", "docs"]);
}

#[test]
fn secrets_are_hidden_and_unreachable_in_any_letter_case() {
    let world = World::new();
    let secrets = [
        ".env",
        ".env.local",
        "app/.ENV",
        ".ssh/config",
        ".gnupg/x",
        ".aws/config",
        ".netrc",
        "id_rsa",
    ];
    for secret in secrets {
        world.write(secret, "secret");
    }
    world.write(".env.example", "public");
    let mut peer = world.writer();

    for secret in secrets {
        peer.read(secret).denied().mentions("--deny");
        peer.stat(secret).denied();
        peer.write(secret, "x").denied();
        peer.delete(secret).denied();
    }
    assert_eq!(peer.text(".env.example"), "public");
    assert_eq!(
        peer.names(json!({"path": ".", "recursive": true, "includeHidden": true})),
        [".env.example", "app"]
    );
}

#[test]
fn patterns_cover_names_that_do_not_exist_yet() {
    let world = World::new();
    world.write("a.txt", "");
    let mut peer = world.writer();

    peer.read(".env").denied();
    for name in [".env", ".git", ".bashrc", ".mcp.json"] {
        peer.write(name, "x").denied();
        peer.create(name, "directory").denied();
        peer.rename("a.txt", name).denied();
    }
    assert_eq!(world.names("."), ["a.txt"]);
}

#[test]
fn a_denied_file_is_not_reached_by_a_link_a_consent_or_its_parent() {
    let world = World::new();
    let secret = world.write("app/private/deep/key.txt", "secret");
    world.write("app/a.txt", "");
    world.symlink(&secret, "link");
    let mut peer = world.granted(&["--write", ".", "--deny", "/app/private"]);

    peer.read("link").denied().mentions("/app/private");
    assert_eq!(
        peer.consent(&[&secret, &world.path("app/private/deep")])["granted"],
        false
    );
    peer.rename("app", "moved").denied();
    peer.delete_tree("app").denied();

    assert_eq!(world.names("app"), ["a.txt", "private"]);
}

#[test]
fn a_folder_cannot_be_moved_so_that_its_content_lands_on_a_protected_name() {
    let world = World::new();
    world.write("staging/hooks/run.sh", "planted");
    let mut peer = world.granted(&["--write", ".", "--protect", "/app/hooks"]);

    peer.rename("staging", "app").denied();

    assert_eq!(world.names("."), ["staging"]);
}

#[test]
fn a_users_patterns_are_anchored_at_the_policys_path_not_the_grants() {
    let world = World::new();
    let mut peer = world.broker(&[
        "--read",
        ".",
        "--deny",
        "/notes.txt",
        "--deny",
        "/sub/a.txt",
        "--deny",
        "*.log",
    ]);
    for name in ["sub/notes.txt", "sub/a.txt", "sub/deep/run.LOG"] {
        world.write(name, "text");
    }
    peer.grant(&world.path("sub"));

    assert_eq!(peer.text("notes.txt"), "text");
    peer.read("a.txt").denied();
    peer.read("deep/run.LOG").denied().mentions("*.log");
}

#[test]
fn protected_files_are_read_but_never_changed() {
    let world = World::new();
    let protected = ["repo/.git/config", "repo/.bashrc", "repo/Cargo.lock"];
    for path in protected {
        world.write(path, "kept");
    }
    let mut peer = world.granted(&["--write", ".", "--protect", "*.lock"]);

    for path in protected {
        peer.write(path, "x").denied().mentions("--protect");
        peer.delete(path).denied();
        peer.rename(path, "moved").denied();
        assert_eq!(peer.text(path), "kept");
    }
    peer.delete_tree("repo").denied();
    assert_eq!(
        peer.names(json!({"path": "repo", "includeHidden": true})),
        [".bashrc", ".git", "Cargo.lock"]
    );
}

#[test]
fn an_exclamation_mark_lifts_one_built_in_pattern() {
    let world = World::new();
    world.write(".env", "wanted");
    world.write(".git/config", "old");
    let mut peer = world.granted(&["--write", ".", "--deny", "!.env", "--protect", "!.git"]);

    assert_eq!(peer.text(".env"), "wanted");
    peer.write(".git/config", "new").ok();
    peer.read(".netrc").denied();
}

#[test]
fn naming_a_secret_in_the_policy_lifts_the_pattern_for_it_alone() {
    let world = World::new();
    let config = world.write(".aws/config", "region");
    let credentials = world.write(".aws/credentials", "secret");
    let mut peer = world.granted(&["--read", ".", "--read", &config]);

    assert_eq!(peer.text(&config), "region");
    peer.read(&credentials).denied();
}

#[test]
fn nothing_opens_the_folders_of_grantfs_itself() {
    let world = World::new();
    let own = world.mkdir(&format!("{}/grantfs", world.state));
    world.chmod(&own, 0o700);
    let record = world.write(&format!("{own}/record"), "private");
    let mut peer = world.broker(&[
        "--write",
        &world.state,
        "--write",
        &world.runtime,
        "--deny",
        "!grantfs",
    ]);
    peer.consent(&[&world.state, &world.runtime]);

    peer.read(&record).denied();
    peer.list(&format!("{}/grantfs", world.runtime)).denied();
    assert_eq!(peer.consent(&[&own])["granted"], false);
}

#[test]
fn a_bad_policy_stops_the_start() {
    let world = World::new();

    world.cli(&["broker"]).fails(2, "--read");
    world.cli(&["broker", "--allow", "fly=."]).fails(2, "fly");
    world
        .cli(&["broker", "--read", ".", "--deny", "[z-a]"])
        .fails(2, "[z-a]");
    world
        .cli(&["broker", "--read", ".", "--unheard-of"])
        .fails(2, "--unheard-of");
}

#[test]
fn a_missing_folder_is_skipped_with_a_warning_unless_it_is_the_only_one() {
    let world = World::new();

    let peer = world.granted(&["--read", "nowhere", "--read", "."]);
    assert!(peer.stderr().contains("nowhere"));

    world
        .cli(&["broker", "--read", "nowhere"])
        .fails(1, "nowhere");
}
