//! Files that tools need are served with their credentials blanked.

use serde_json::json;

use super::{copy, rename, search};
use crate::support::World;
use crate::support::session::delete;

const NPMRC: &str = "fund=false\n//r.example/:_authToken=hush\n";
const SHOWN: &str = "fund=false\n//r.example/:_authToken=****\n";

#[test]
fn no_read_or_search_shows_a_credential() {
    let world = World::new();
    let names = [
        ".npmrc",
        "a/.NPMRC.bak",
        "a/#.npmrc#",
        "a/.pip.conf.swp",
        ".git/config",
        ".git/modules/a/b/config",
        ".git/worktrees/a/config.worktree",
        ".mcp.json.backup.2025-01-01",
    ];
    for name in names {
        world.write(name, NPMRC);
    }
    world.write("a/config", NPMRC);
    world.write("linked", NPMRC);
    world.symlink("linked", ".yarnrc");
    let mut host = world.host();
    let mut peer = world.reader();
    for name in names.into_iter().chain([".yarnrc", "linked"]) {
        assert_eq!(host.read_text(name).ok(), SHOWN, "{name}");
        assert_eq!(peer.text(name), SHOWN, "{name}");
        assert!(!search(&mut host, name, "=hu").contains("authToken"));
    }
    let tail = host.tool("read_text_file", json!({"path": ".npmrc", "tail": 1}));
    assert!(tail.ok().contains("=****"));
    let found = search(&mut host, ".", "hush");
    assert!(found.contains("a/config"), "{found}");
    assert_eq!(found.matches("authToken").count(), 1, "{found}");
    assert!(search(&mut host, ".", r"Token=\*\*\*\*").contains(".npmrc"));
}

#[test]
fn writes_keep_the_credential_and_undo_restores_it() {
    let world = World::new();
    world.write(".npmrc", NPMRC);
    let mut host = world.host();
    let diff = host.edit(".npmrc", "fund=false", "fund=true").ok();
    assert!(diff.contains("=****") && !diff.contains("hush"), "{diff}");
    assert_eq!(world.text(".npmrc"), NPMRC.replace("false", "true"));

    let scope = "@a:registry=https://a.example\n";
    host.write_file(".npmrc", &format!("{scope}{SHOWN}")).ok();
    let append = json!({"path": ".npmrc", "content": "a=b\n", "append": true});
    host.tool("write_file", append).ok();
    assert_eq!(world.text(".npmrc"), format!("{scope}{NPMRC}a=b\n"));
    for _ in 0..3 {
        host.tool("undo_change", json!({})).ok();
    }
    assert_eq!(world.text(".npmrc"), NPMRC);
}

#[test]
fn no_write_loses_moves_or_probes_the_credential() {
    let world = World::new();
    world.write(".npmrc", NPMRC);
    let mut host = world.host();
    host.write_file(".npmrc", "").denied().mentions("line 2");
    host.edit(".npmrc", "r.example", "other.example").denied();
    host.edit(".npmrc", "_authToken", "note").denied();
    for guess in ["Token=hu", "Token=xx"] {
        let miss = host.edit(".npmrc", guess, "");
        assert!(!miss.is_ok() && !miss.text().contains("hush"));
    }
    assert_eq!(world.text(".npmrc"), NPMRC);
}

#[test]
fn such_a_file_moves_only_with_its_folder() {
    let world = World::new();
    world.write("a/.npmrc", NPMRC);
    world.write(".bundle/config", NPMRC);
    world.write("other", "");
    let mut host = world.host();
    for (from, to) in [
        ("a/.npmrc", "plain"),
        ("a/.npmrc", ".npmrc"),
        (".bundle", "b"),
    ] {
        rename(&mut host, from, to).denied().mentions("credential");
        copy(&mut host, from, to).denied().mentions("credential");
    }
    copy(&mut host, "a", "b").denied();
    world.mkdir("vendor");
    rename(&mut host, "a", "vendor/a").denied();
    delete(&mut host, "a").denied().mentions("a/.npmrc");
    delete(&mut host, "a/.npmrc").denied();
    world.writer().rename_over("other", "a/.npmrc").denied();
    rename(&mut host, "a", "b").ok();
    assert_eq!(world.text("b/.npmrc"), NPMRC);
}

#[test]
fn without_a_credential_it_is_an_ordinary_file() {
    let world = World::new();
    let text = "//r.example/:_authToken=${NPM_TOKEN}\n";
    world.write(".npmrc", text);
    world.write(".cargo/config.toml", "[build]\n");
    world.write("node_modules/a/.npmrc", NPMRC);
    let mut host = world.host();
    assert_eq!(host.read_text(".npmrc").ok(), text);
    copy(&mut host, ".npmrc", "copy").ok();
    rename(&mut host, ".npmrc", "moved").ok();
    rename(&mut host, "copy", ".npmrc").ok();
    rename(&mut host, ".cargo", "cargo").ok();
    delete(&mut host, ".npmrc").ok();
    delete(&mut host, "node_modules").ok();
    for _ in 0..6 {
        host.tool("undo_change", json!({})).ok();
    }
    assert_eq!(world.text(".npmrc"), text);
    assert_eq!(world.text("node_modules/a/.npmrc"), NPMRC);
}

#[test]
fn an_exception_or_naming_the_file_lifts_it() {
    let world = World::new();
    let npmrc = world.write(".npmrc", NPMRC);
    world.write(".git/config", NPMRC);
    for (flag, value, plain, blanked) in [
        ("--deny", "!.npmrc", ".npmrc", ".git/config"),
        ("--deny", "!.git/config", ".git/config", ".npmrc"),
        ("--read", &npmrc, ".npmrc", ".git/config"),
    ] {
        let mut host = world.serve(&[&world.root, flag, value]);
        assert_eq!(host.read_text(&world.path(plain)).ok(), NPMRC);
        assert_eq!(host.read_text(&world.path(blanked)).ok(), SHOWN);
    }
}

#[test]
fn a_command_gets_the_blanked_file_and_cannot_lose_the_credential() {
    let world = World::new();
    world.write(".npmrc", NPMRC);
    let config = world.write(".git/config", NPMRC);
    let mut host = world.serve(&[".", "--no-sync", "--commands"]);
    let mut run = |command: &str| host.tool("run_command", json!({"command": command}));
    let read = run(&format!("cat .npmrc .git/config {config}")).ok();
    assert_eq!(read.matches("=****").count(), 3, "{read}");
    for command in ["echo a=b >>.npmrc", "rm .npmrc", "echo >.npmrc"] {
        let reply = run(command).ok();
        assert!(reply.contains("holds a credential"), "{reply}");
        assert_eq!(world.text(".npmrc"), NPMRC);
    }
}

#[test]
fn media_and_resource_reads_are_blanked() {
    let world = World::new();
    let uri = format!("file://{}", world.write(".npmrc", NPMRC));
    let mut host = world.host();
    let media = host.tool("read_media_file", json!({"path": ".npmrc"})).0;
    let blob = &media["content"][0]["resource"]["blob"];
    let shown_in_base64 = "ZnVuZD1mYWxzZQovL3IuZXhhbXBsZS86X2F1dGhUb2tlbj0qKioqCg==";
    assert_eq!(*blob, shown_in_base64, "{media}");
    let resource = host.call("resources/read", json!({"uri": uri})).ok();
    assert_eq!(resource["contents"][0]["text"], SHOWN, "{resource}");
}

#[test]
fn replace_in_files_neither_shows_nor_loses_the_credential() {
    let world = World::new();
    world.write(".npmrc", NPMRC);
    let mut host = world.host();
    let mut replace = |pattern: &str, replacement: &str| {
        let arguments = json!({"path": ".", "pattern": pattern, "replacement": replacement});
        host.tool("replace_in_files", arguments)
    };
    assert!(!replace("false", "true").ok().contains("hush"));
    for pattern in ["=hu", "_authToken", "r.example"] {
        assert!(!replace(pattern, "x").text().contains("hush"));
        assert_eq!(world.text(".npmrc"), NPMRC.replace("false", "true"));
    }
}

#[test]
fn why_names_the_blanking_and_a_flag_that_lifts_it() {
    let world = World::new();
    for name in [".npmrc", "a/.npmrc.bak", ".git/config", "a/.bundle/config"] {
        world.write(name, NPMRC);
        let why = world.cli(&["why", "read", name, "."]);
        let said = why.exits(0).stdout.clone();
        assert!(said.contains("credential blanked"), "{said}");
        let exception = said.split('\'').nth(1).unwrap();
        let lifted = world.cli(&["why", "read", name, ".", "--deny", exception]);
        assert!(!lifted.exits(0).stdout.contains("blanked"), "{said}");
    }
}
