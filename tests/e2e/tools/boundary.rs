//! Where paths lead, and what stays out of reach.

use serde_json::json;

use super::relative_lines;
use crate::support::tools::HANDSHAKE_VERSION;
use crate::support::{Peer, World};

#[test]
fn a_bare_folder_is_the_whole_command_and_a_missing_one_is_skipped() {
    let world = World::new();
    let docs = world.sibling("docs");
    world.write(&format!("{docs}/guide/a.md"), "guide");

    let mut host = Peer::spawn(&mut world.command(&[&docs, &world.path("unplugged"), &world.root]))
        .initialized();

    assert_eq!(host.read_text("guide/a.md").ok(), "guide");
    assert!(host.stderr().contains("unplugged"));
}

#[test]
fn a_folder_given_through_a_link_answers_to_both_names() {
    let world = World::new();
    let real = world.write("real/a.txt", "text");
    let link = world.symlink("real", "link");
    let mut host = world.serve(&[&link]);

    assert_eq!(host.read_text(&real).ok(), "text");
    assert_eq!(host.read_text(&format!("{link}/a.txt")).ok(), "text");
}

#[test]
fn no_spelling_of_a_path_leaves_the_folder() {
    let world = World::new();
    let namesake = world.sibling("project-old");
    world.write(&format!("{namesake}/canary.txt"), "outside");
    world.write("a", "mine");
    world.symlink(&world.outside, "door");
    world.symlink(&world.canary, "window");
    let mut host = world.host();

    for folder in [&world.outside, &namesake, "../outside", "door"] {
        let (old, new) = (format!("{folder}/canary.txt"), format!("{folder}/new"));
        host.read_text(&old).denied();
        host.write_file(&new, "x").denied();
        host.edit(&old, "outside", "x").denied();
        host.tool("list_directory", json!({"path": folder}))
            .denied();
        host.tool("delete_path", json!({"path": old})).denied();
        host.tool("copy_path", json!({"source": old, "destination": "b"}))
            .denied();
        host.tool("move_file", json!({"source": "a", "destination": new}))
            .denied();
    }
    assert_eq!(
        host.tool("search_content", json!({"path": ".", "pattern": "outside"}))
            .ok()
            .lines()
            .next(),
        Some("No matches found")
    );
    assert_eq!(
        host.tool("search_files", json!({"path": ".", "pattern": "canary*"}))
            .ok()
            .lines()
            .next(),
        Some("No matches found")
    );
}

#[test]
fn secrets_and_denied_folders_show_in_no_tool() {
    let world = World::new();
    for name in [".env", ".env.example", ".ssh/config", "vault/a"] {
        world.write(name, "token");
    }
    let mut host = world.serve(&[&world.root, "--deny", "vault"]);

    host.read_text(".env").denied();
    host.write_file(".env", "x").denied();
    host.tool(
        "search_content",
        json!({"path": ".env", "pattern": "token"}),
    )
    .denied();
    host.tool(
        "copy_path",
        json!({"source": ".env", "destination": "plain"}),
    )
    .denied();

    assert_eq!(
        host.tool("list_directory", json!({"path": "."})).ok(),
        "[FILE] .env.example"
    );
    let found = host.tool(
        "search_content",
        json!({"path": ".", "pattern": "token", "includeIgnored": true}),
    );
    assert_eq!(
        relative_lines(&world, &found.ok()),
        [".env.example:1:token"]
    );
    let tree = host
        .tool(
            "directory_tree",
            json!({"path": ".", "includeIgnored": true}),
        )
        .ok();
    assert_eq!(tree.matches("name").count(), 1, "{tree}");
}

#[test]
fn a_git_hook_can_be_read_but_not_planted() {
    let world = World::new();
    world.write(".git/hooks/pre-push", "true");
    world.write("script", "false");
    let mut host = world.host();
    let planting = json!({"source": "script", "destination": ".git/hooks/pre-commit"});

    assert_eq!(host.read_text(".git/hooks/pre-push").ok(), "true");
    host.edit(".git/hooks/pre-push", "true", "false").denied();
    host.write_file(".git/hooks/pre-commit", "false").denied();
    host.tool("copy_path", planting.clone()).denied();
    host.tool("move_file", planting).denied();

    assert_eq!(world.names(".git/hooks"), ["pre-push"]);
}

#[test]
fn a_clients_roots_neither_widen_nor_replace_the_policy() {
    let world = World::new();
    world.write("a", "mine");

    for roots in [
        json!([{"uri": format!("file://{}", world.outside)}]),
        json!([]),
    ] {
        let mut host = Peer::spawn(&mut world.command(&["serve", &world.root]));
        host.answer("roots/list", move |_| json!({"roots": roots}));
        host.initialize(HANDSHAKE_VERSION, json!({"roots": {"listChanged": true}}));
        host.notify("notifications/roots/list_changed", json!({}));

        // The first round trip gives the server its chance to ask.
        for _ in 0..2 {
            assert_eq!(host.read_text("a").ok(), "mine");
            host.read_text(&world.canary).denied();
        }
    }
}
