//! `write_file` and `create_directory`.

use std::fs;

use serde_json::json;

use super::{legacy, utf16be, utf16le};
use crate::support::session::held;
use crate::support::tools::{edit_of, with};
use crate::support::{Code, World};

#[test]
fn missing_parents_are_made() {
    let world = World::new();
    let mut host = world.host();

    host.write_file("src/deep/a.rs", "code").ok();
    for _ in 0..2 {
        host.tool("create_directory", json!({"path": "x/y/z"})).ok();
    }

    assert_eq!(world.text("src/deep/a.rs"), "code");
    assert!(world.names("x/y/z").is_empty());
    host.tool("create_directory", json!({"path": "src/deep/a.rs"}))
        .fails(Code::AlreadyExists);
}

#[test]
fn a_replaced_or_edited_file_keeps_its_mode() {
    let world = World::new();
    let mut host = world.host();

    for mode in [0o750, 0o600] {
        world.write("a", "old");
        world.chmod("a", mode);
        host.read_text("a").ok();
        host.write_file("a", "new").ok();
        host.edit("a", "new", "newer").ok();
        assert_eq!((world.mode("a"), world.text("a")), (mode, "newer".into()));
    }
}

#[test]
fn a_hard_link_to_a_file_outside_does_not_carry_the_change_there() {
    let world = World::new();
    for name in ["written", "edited"] {
        fs::hard_link(&world.canary, world.path(name)).unwrap();
    }
    let mut host = world.host();

    host.write_file("written", "new").ok();
    host.edit("edited", "outside every", "inside a").ok();

    assert_eq!(
        [world.text("written"), world.text("edited")],
        ["new", "inside a grant"]
    );
}

#[test]
fn appending_starts_a_file_and_then_adds_to_it() {
    let world = World::new();
    let mut host = world.host();

    for line in ["one\n", "two\n"] {
        host.tool(
            "write_file",
            json!({"path": "logs/a", "content": line, "append": true}),
        )
        .ok();
    }

    assert_eq!(world.text("logs/a"), "one\ntwo\n");
}

#[test]
fn a_dry_run_shows_the_diff_and_makes_nothing() {
    let world = World::new();
    world.write("a", "old\n");
    let mut host = world.host();

    for (arguments, hunk) in [
        (json!({"path": "a"}), "@@ -1,1 +1,1 @@\n-old\n+new\n"),
        (
            json!({"path": "a", "append": true}),
            "@@ -1,1 +1,2 @@\n old\n+new\n",
        ),
        (json!({"path": "folder/b"}), "@@ -0,0 +1,1 @@\n+new\n"),
    ] {
        let diff = host
            .tool(
                "write_file",
                with(arguments, json!({"content": "new\n", "dryRun": true})),
            )
            .ok();
        assert!(diff.contains(hunk), "{diff}");
    }
    assert_eq!(world.names("."), ["a"]);
    assert_eq!(world.text("a"), "old\n");
}

#[test]
fn a_dry_run_append_to_a_long_file_shows_the_end_that_it_joins() {
    let world = World::new();
    let mut host = world.host();
    let encodings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| legacy(encoding_rs::WINDOWS_1252, text),
        utf16le,
        utf16be,
    ];

    for (end, lines) in [
        ("", " café\n café\n café\n café\n+thé\n"),
        (
            "last",
            " café\n-last\n\\ No newline at end of file\n+lastthé\n",
        ),
        (
            &"x".repeat(5000),
            "@@\n-…\n\\ No newline at end of file\n+…thé\n",
        ),
    ] {
        for encode in encodings {
            let bytes = encode(&format!(
                "{}{}{end}",
                "tea\n".repeat(20_000),
                "café\n".repeat(9)
            ));
            world.write("a", &bytes);

            let arguments =
                json!({"path": "a", "content": "thé\n", "append": true, "dryRun": true});
            let diff = host.tool("write_file", arguments).ok();

            assert!(
                diff.contains(&format!("\n@@ end of file, byte {} @@\n", bytes.len())),
                "{diff}"
            );
            assert!(diff.contains(lines), "{diff}");
        }
    }
}

#[test]
fn a_version_check_protects_what_the_user_saved_meanwhile() {
    let world = World::new();
    world.write("a", "first");
    let mut host = world.host();
    let stale = host.info("a", "version");
    world.save_by_rename("a", "the user's");

    for version in [&*stale, "made up"] {
        let check = json!({"ifVersion": version});
        let write = with(json!({"path": "a", "content": "mine"}), check.clone());
        host.tool("write_file", write)
            .fails(Code::ConcurrencyConflict);
        host.tool("edit_file", with(edit_of("a", "user", "model"), check))
            .fails(Code::ConcurrencyConflict);
    }
    assert_eq!(world.text("a"), "the user's");

    let check = json!({"ifVersion": host.info("a", "version")});
    host.tool("edit_file", with(edit_of("a", "user", "model"), check))
        .ok();
    assert_eq!(world.text("a"), "the model's");
}

#[test]
fn executable_sets_or_clears_the_execute_bits_and_undo_puts_them_back() {
    let world = World::new();
    let mut host = world.host_after("umask 027");
    let script = |executable| json!({"path": "run", "content": "ls\n", "executable": executable});

    host.tool("write_file", script(true)).ok();
    assert_eq!(world.mode("run"), 0o750);
    host.write_file("run", "ls\n").ok();
    assert_eq!(world.mode("run"), 0o750);
    host.tool("write_file", script(false)).ok();
    assert_eq!(world.mode("run"), 0o640);
    host.tool("undo_change", json!({})).ok();
    assert_eq!(world.mode("run"), 0o750);

    host.tool("write_file", with(script(true), json!({"append": true})))
        .ok();
    host.tool("write_file", with(script(false), json!({"append": true})))
        .invalid()
        .mentions("write the whole file");
    assert_eq!(world.text("run"), "ls\nls\n");
}

#[test]
fn a_drop_box_cannot_make_a_program() {
    let world = World::new();
    let mut host = world.serve(&["--allow", &format!("create={}", world.root)]);

    let script = json!({"path": "run", "content": "ls", "executable": true});
    host.tool("write_file", script).denied().mentions("write");

    assert!(!world.exists("run"));
}

#[test]
fn the_user_is_shown_that_a_file_becomes_executable() {
    let world = World::new();
    world.write("run", "ls\n");
    let mut host = world.serve(&[&world.root, "--ask", "overwrite"]);
    let plain = json!({"path": "run", "content": "ls\n"});

    let approved = held(host.tool("write_file", plain.clone()));
    world.cli(&["approve", &approved]).succeeds();
    let other = held(host.tool("write_file", with(plain, json!({"executable": true}))));

    assert!(
        world
            .cli(&["show", &other])
            .succeeds()
            .contains("will be executable")
    );
}

#[test]
fn a_dry_run_shows_a_change_of_the_execute_bits() {
    let world = World::new();
    world.write("plain", "ls\n");
    world.write("program", "ls\n");
    world.chmod("program", 0o755);
    let mut host = world.host();
    let mut dry_run = |path, executable| {
        let script = json!({"path": path, "content": "ls\n", "executable": executable});
        host.tool("write_file", with(script, json!({"dryRun": true})))
            .ok()
    };

    assert!(dry_run("plain", true).contains("becomes executable"));
    assert!(dry_run("new", true).contains("becomes executable"));
    assert!(dry_run("program", false).contains("stops being executable"));
    assert!(!dry_run("program", true).contains("executable"));
}
