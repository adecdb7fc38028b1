//! What a guarded link leads to is guarded under its own name too.

use serde_json::json;

use super::{copy, rename, search, serve_under};
use crate::support::World;
use crate::support::session::delete;

#[test]
fn the_target_of_a_denied_link_is_hidden_from_every_tool() {
    let world = World::new();
    let hidden = [
        "store/env",
        "store/local",
        "store/cert",
        "store/aws/credentials",
        "store/kube/config",
    ];
    for path in hidden
        .iter()
        .chain(&["store/ssh", "store/mine", "store/system"])
    {
        world.write(path, "needle secret");
    }
    world.write("store/kube/notes", "needle open");
    world.mkdir(".ssh");
    for (target, link) in [
        ("store/env", ".env"),
        ("store/local", ".env.local"),
        ("store/cert", "site.pem"),
        ("store/aws", ".aws"),
        ("store/kube", ".kube"),
        ("../store/ssh", ".ssh/config"),
        ("store/mine", "a.mine"),
        ("store/system", "a.system"),
    ] {
        world.symlink(target, link);
    }
    let mut host = serve_under(&world, "deny = '*.system'", &[&world.root, "--deny=*.mine"]);

    for path in hidden
        .iter()
        .chain(&["store/ssh", "store/mine", "store/system"])
    {
        host.read_text(path).denied().mentions("the link");
        copy(&mut host, path, "copy").denied();
    }
    assert_eq!(
        search(&mut host, ".", "needle"),
        format!("{}:1:needle open", world.path("store/kube/notes"))
    );
    assert_eq!(
        host.tool("list_directory", json!({"path": "store"})).ok(),
        "[DIR] kube"
    );
    copy(&mut host, "store", "copy").denied();
    rename(&mut host, "store", "moved").denied();
    delete(&mut host, "store").denied();
}

#[test]
fn a_watch_leaves_out_the_target_of_a_denied_link() {
    let world = World::new();
    world.symlink("dev", ".env");
    let mut peer = world.reader();
    peer.watch(json!({"path": world.root}));

    world.write("dev", "secret");
    world.write("open", "");

    assert!(format!("{:?}", peer.next_change()).contains("open"));
}

#[test]
fn nothing_can_be_planted_along_a_protected_link() {
    let world = World::new();
    world.write("real/mcp", "{}");
    world.mkdir("dotfiles/config");
    world.write("draft/hook", "");
    world.mkdir(".git/hooks");
    for (target, link) in [
        ("hop", ".mcp.json"),
        ("folder/mcp", "hop"),
        ("real", "folder"),
        ("dotfiles/config", ".config"),
        ("../../later/hook", ".git/hooks/pre-commit"),
        ("draft", "spare"),
    ] {
        world.symlink(target, link);
    }
    let mut host = world.host();

    assert_eq!(host.read_text("real/mcp").ok(), "{}");
    for path in ["real/mcp", "dotfiles/config/git/config", "later/hook"] {
        host.write_file(path, "planted").denied();
    }
    for path in ["hop", "folder", "real", ".config"] {
        delete(&mut host, path).denied();
    }
    rename(&mut host, "draft", "later").denied();
    rename(&mut host, "spare", "later").denied();
    rename(&mut host, "spare", "dotfiles/config/git").denied();
    host.write_file("dotfiles/config/other", "").ok();
    host.write_file("real/other", "").ok();
}

#[test]
fn a_link_guards_its_target_in_another_path_until_its_pattern_is_lifted() {
    let world = World::new();
    let other = world.sibling("other");
    let zshrc = world.write("zshrc", "old");
    let env = world.write("env", "secret");
    world.symlink(&zshrc, &format!("{}/.zshrc", world.home));
    let link = world.symlink(&env, &format!("{other}/.env"));

    let mut host = world.serve(&[&world.root, &other]);
    host.write_file("zshrc", "new")
        .denied()
        .mentions("--protect '!.zshrc'");
    host.read_text("env").denied();

    let mut host = world.serve(&[&world.root, &other, "--protect=!.zshrc", "--read", &link]);
    host.write_file("zshrc", "new").ok();
    assert_eq!(host.read_text("env").ok(), "secret");
    world.cli(&["undo"]).succeeds();
    assert_eq!(world.text("zshrc"), "old");
}

#[test]
fn links_that_loop_or_lead_to_the_projects_own_code_hide_nothing_else() {
    let world = World::new();
    world.write("packages/app/a.js", "code");
    world.mkdir("node_modules");
    for (target, link) in [
        ("../packages/app", "node_modules/app"),
        (".", ".aws"),
        (".env", ".env"),
        (".", ".config"),
    ] {
        world.symlink(target, link);
    }
    let mut host = world.serve(&[&world.root, "--deny=node_modules"]);

    assert_eq!(host.read_text("packages/app/a.js").ok(), "code");
    host.write_file("packages/app/b.js", "").ok();
}
