//! Walks show the ignored files that git tracks, and survive any index or ignore file.

use serde_json::json;

use crate::support::{MIB, Peer, World};

fn header(version: u32, entries: usize) -> Vec<u8> {
    [
        *b"DIRC",
        version.to_be_bytes(),
        (entries as u32).to_be_bytes(),
    ]
    .concat()
}

/// A regular file's entry, up to its path.
fn entry(path_length: usize) -> Vec<u8> {
    let mut entry = vec![0; 60];
    entry[24..28].copy_from_slice(&0o100644_u32.to_be_bytes());
    entry.extend((path_length.min(0xfff) as u16).to_be_bytes());
    entry
}

fn index(paths: &[&str], extensions: &[u8]) -> Vec<u8> {
    let mut index = header(2, paths.len());
    for path in paths {
        let mut entry = entry(path.len());
        entry.extend(path.bytes());
        entry.resize((entry.len() + 1).next_multiple_of(8), 0);
        index.extend(entry);
    }
    [&index, extensions, &[0; 20]].concat()
}

fn extension(name: &[u8], body: &[u8]) -> Vec<u8> {
    [name, &(body.len() as u32).to_be_bytes(), body].concat()
}

fn project() -> World {
    let world = World::new();
    world.write(".gitignore", "lib/\n*.log\n");
    for file in ["a.js", "kept.log", "other.log", "lib/x.js", "lib/built.js"] {
        world.write(file, "needle\n");
    }
    world.write(".git/index", index(&["a.js", "kept.log", "lib/x.js"], b""));
    world
}

fn found(host: &mut Peer) -> String {
    let arguments = json!({"path": ".", "pattern": "needle", "output": "files"});
    host.tool("search_content", arguments).ok()
}

#[test]
fn every_walk_shows_tracked_files_and_nothing_else_that_is_ignored() {
    let world = project();
    let mut host = world.host();

    assert_eq!(found(&mut host), "a.js\nkept.log\nlib/x.js");
    for (tool, arguments) in [
        ("search_files", json!({"path": ".", "pattern": "*"})),
        ("directory_tree", json!({"path": "."})),
        (
            "replace_in_files",
            json!({"path": ".", "pattern": "needle", "replacement": "pin", "dryRun": true}),
        ),
    ] {
        let text = host.tool(tool, arguments).ok();
        let shown = text.split("[Skipped").next().unwrap();
        assert!(
            shown.contains("kept.log") && shown.contains("x.js"),
            "{text}"
        );
        assert!(
            !shown.contains("other.log") && !shown.contains("built.js"),
            "{text}"
        );
    }
}

#[test]
fn a_tracked_secret_stays_hidden() {
    let world = project();
    world.write("lib/.env", "needle\n");
    world.write(".git/index", index(&["lib/.env", "lib/x.js"], b""));

    assert_eq!(found(&mut world.host()), "a.js\nlib/x.js");
}

#[test]
fn a_large_tree_follows_changes_to_what_is_tracked() {
    let world = project();
    for number in 0..2100 {
        world.write(&format!("bulk/{number}"), "");
    }
    let mut host = world.host();
    for _ in 0..3 {
        assert_eq!(found(&mut host), "a.js\nkept.log\nlib/x.js");
    }

    world.write(".git/index", index(&["lib/built.js", "other.log"], b""));

    assert_eq!(found(&mut host), "a.js\nlib/built.js\nother.log");
}

#[test]
fn a_damaged_index_leaves_the_rules_in_force() {
    let world = project();
    let mut host = world.host();
    let whole = index(&["kept.log"], b"");
    // Each path repeats the one before, so 4 MiB stand for 60 GiB.
    let mut growing = header(4, 60_000);
    for added in std::iter::once(MIB).chain(vec![1; 59_999]) {
        growing.extend([entry(MIB), vec![0], vec![b'a'; added], vec![0]].concat());
    }
    growing.extend([0; 20]);

    for damaged in [
        Vec::new(),
        whole[..whole.len() - 1].to_vec(),
        [b"JUNK", &whole[4..]].concat(),
        [&header(2, u32::MAX as usize), &whole[12..]].concat(),
        index(&["kept.log"], &extension(b"link", &[1; 20])),
        index(&["kept.log"], &extension(b"link", b"short")),
        growing,
    ] {
        world.write(".git/index", damaged);
        let found = found(&mut host);
        let noted = "a.js\n[Skipped 3 that git ignores but may track";
        assert!(found.starts_with(noted), "{found}");
    }
}

#[test]
fn an_endlessly_nested_cache_in_the_index_is_passed_over() {
    let world = project();
    let nested = extension(b"TREE", &b"a\0-1 1\n".repeat(500_000));
    world.write(".git/index", index(&["kept.log"], &nested));

    assert_eq!(found(&mut world.host()), "a.js\nkept.log");
}

#[test]
fn a_long_ignore_file_is_used_whole_or_not_at_all() {
    let world = World::new();
    for file in ["a.js", "a.log", "b.log"] {
        world.write(file, "needle\n");
    }
    let mut host = world.host();

    for length in [MIB / 4, MIB] {
        // Cut at `length`, the last pattern but one would be `*`.
        let comment = "#".repeat(length - 2);
        world.write(".gitignore", format!("{comment}\n*.log\n!b.log\n"));
        assert_eq!(found(&mut host), "a.js\nb.log");
    }
    world.write(
        ".gitignore",
        format!("*\n{}\n!*.js\n", "# comment\n".repeat(MIB)),
    );
    assert_eq!(found(&mut host), "a.js\na.log\nb.log");
}

#[test]
fn patterns_that_invite_backtracking_are_matched() {
    let world = World::new();
    let kept = format!("{}{}", "a/".repeat(40), "a".repeat(200));
    world.write(&kept, "needle\n");
    world.write(&format!("{kept}b"), "needle\n");
    let mut host = world.host();

    // A class, so that the pattern is tried on names without a `b` too.
    for start in [
        "*a".repeat(30),
        "*[a]".repeat(30),
        "**/".repeat(100),
        "**/a/".repeat(35),
        "**/*/".repeat(35),
    ] {
        world.write(".gitignore", format!("{start}*[b]\n"));
        assert_eq!(found(&mut host), kept, "{start}");
    }
}
