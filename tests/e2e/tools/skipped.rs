//! What an empty or partial result says about the things that it left out.

use serde_json::{Value, json};

use super::relative_lines;
use crate::support::{MIB, World};

#[test]
fn an_empty_search_names_what_it_skipped_and_each_advice_works() {
    let world = World::new();
    world.write("shared/guide.md", "needle");
    world.write("app/.gitignore", "out\n");
    world.write("app/out/a.js", "needle");
    world.write("app/key.ts", "needle\n'\0'");
    world.symlink("../shared", "app/docs");
    let mut host = world.host();
    let mut search = |more: Value| {
        let arguments = json!({"path": "app", "pattern": "needle", "output": "files"});
        host.tool(
            "search_content",
            crate::support::tools::with(arguments, more),
        )
        .ok()
    };

    assert_eq!(
        search(json!({})),
        "No matches found\n\
         [Skipped what git ignores (out/); includeIgnored: true includes it]\n\
         [Skipped binary files (key.ts); includeBinary: true includes them]\n\
         [Skipped links (docs); give one as path to follow it]"
    );
    assert_eq!(search(json!({"includeIgnored": true})), "out/a.js");
    assert_eq!(search(json!({"includeBinary": true})), "key.ts");
    assert_eq!(search(json!({"path": "app/docs"})), "guide.md");
    let by_name = json!({"path": "app", "pattern": "docs/*.md"});
    assert!(
        host.tool("search_files", by_name)
            .ok()
            .contains("links (docs)")
    );
    host.tool(
        "search_content",
        json!({"path": "app/key.ts", "pattern": "x"}),
    )
    .invalid()
    .mentions("includeBinary");
}

#[test]
fn an_empty_tree_says_what_git_ignores_in_both_formats() {
    let world = World::new();
    world.write(".gitignore", "*\n");
    for name in ["a", "b", "c"] {
        world.write(name, "");
    }
    let mut host = world.host();
    let note = "Skipped what git ignores (.gitignore, a, b, …); includeIgnored: true includes it";

    let text = host.tool("directory_tree", json!({"path": ".", "format": "text"}));
    let tree = host.tool("directory_tree", json!({"path": "."})).ok();

    assert_eq!(text.ok(), format!("[{note}]"));
    let tree: Value = serde_json::from_str(&tree).unwrap();
    assert_eq!(tree, json!([{"name": note, "type": "note"}]));
}

#[test]
fn what_is_hidden_is_neither_named_nor_counted() {
    let world = World::new();
    world.write(".gitignore", ".env\n");
    world.write(".env", "dummy");
    world.write("key.pem", b"\0\0\0");
    world.symlink("elsewhere", "link.pem");
    for number in 100..400 {
        world.write(&format!("many/{number}"), "");
        world.write(&format!("many/{number}.pem"), "");
    }
    let mut host = world.serve(&[&world.root, "--max-output", "1024"]);

    for tool in ["search_content", "search_files"] {
        let found = host.tool(tool, json!({"path": ".", "pattern": "zzz"}));
        assert_eq!(found.ok(), "No matches found");
    }
    for (tool, arguments) in [
        ("list_directory", json!({"path": "many"})),
        ("list_directory_with_sizes", json!({"path": "many"})),
        ("directory_tree", json!({"path": "many", "depth": 1})),
    ] {
        let page = host.tool(tool, arguments).ok();
        let shown = page.matches("[FILE]").count() + page.matches("\"file\"").count();
        assert!(page.contains(&format!("({} left)", 300 - shown)), "{page}");
    }
}

#[test]
fn a_file_too_large_for_multiline_is_named() {
    let world = World::new();
    world.write("big", "one\ntwo\n".repeat(16 * MIB + 1));
    world.write("large", "filler\r\n".repeat(MIB) + "one\r\ntwo\r\n");
    world.write("small", "one\ntwo\n");
    let search = json!({"path": ".", "pattern": "one\ntwo", "multiline": true, "output": "files"});

    let found = world.host().tool("search_content", search).ok();

    assert!(found.starts_with("large\nsmall\n[Skipped 1 ") && found.contains("128 MiB (big)"));
}

/// The names that a walk of `path` finds, in a session with `policy`.
fn sources(world: &World, policy: &[&str], path: &str) -> Vec<String> {
    let arguments = json!({"path": world.path(path), "pattern": "*.c"});
    let found = world.serve(policy).tool("search_files", arguments).ok();
    relative_lines(world, &found)
}

#[test]
fn a_worktree_has_the_main_checkouts_excludes_where_they_may_be_read() {
    let world = World::new();
    world.write("main/.git/info/exclude", "b.c\n");
    world.write("main/.git/worktrees/side/commondir", "../..\n");
    let own = world.path("main/.git/worktrees/side");
    world.write("side/.git", format!("gitdir: {own}\n"));
    world.write("side/src/a.c", "");
    world.write("side/src/b.c", "");
    let root = &*world.root;

    for path in ["side", "side/src"] {
        assert_eq!(sources(&world, &[root], path), ["side/src/a.c"]);
    }
    for policy in [
        &[root, "--deny", "main"][..],
        &[root, "--allow", "list=main"],
        &[&world.path("side")],
    ] {
        assert_eq!(sources(&world, policy, "side").len(), 2, "{policy:?}");
    }
}

#[test]
fn a_submodule_has_its_own_excludes_and_a_broken_git_file_has_none() {
    let world = World::new();
    world.write(".git/info/exclude", "a.c\n");
    world.write(".git/modules/lib/info/exclude", "b.c\n");
    world.write("lib/a.c", "");
    world.write("lib/b.c", "");

    world.write("lib/.git", "gitdir: ../.git/modules/lib\n");
    assert_eq!(sources(&world, &[&world.root], "."), ["lib/a.c"]);
    let long = format!("gitdir: {}", "x/".repeat(50_000));
    for broken in ["", "gitdir: ", "gitdir: a\0b", "gitdir: ../../..", &long] {
        world.write("lib/.git", broken);
        assert_eq!(sources(&world, &[&world.root], ".").len(), 2);
    }
}

#[test]
fn a_search_names_a_list_only_folder_unless_that_is_hidden() {
    let world = World::new();
    for folder in ["src", "src/listed", "src/listed/open", "inbox", "denied"] {
        world.write(&format!("{folder}/a"), "needle");
    }
    let mut host = world.serve(&[
        &world.root,
        "--allow=list=src/listed",
        "--read=src/listed/open",
        "--allow=create=inbox",
        "--allow=list=missing",
        "--allow=list=denied",
        "--deny=denied",
    ]);
    let mut search = |more: Value| {
        let arguments = json!({"path": ".", "pattern": "needle", "output": "files"});
        let arguments = crate::support::tools::with(arguments, more);
        host.tool("search_content", arguments).ok()
    };

    assert_eq!(
        search(json!({})),
        "src/a\n\
         [Skipped 1 that may only be listed (src/listed/); give a readable path inside as path]"
    );
    assert!(search(json!({"path": "src"})).contains("(listed/)"));
    assert_eq!(search(json!({"path": "src/listed/open"})), "a");
    assert_eq!(search(json!({"excludePatterns": ["listed"]})), "src/a");
}
