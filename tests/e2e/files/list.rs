//! `files/list`: order, kinds, hidden names and pages.

use serde_json::json;

use crate::support::{Code, World, assert_timestamp};

#[test]
fn a_listing_is_sorted_and_tells_kinds_apart() {
    let world = World::new();
    world.mkfifo("d");
    world.write("a", "123");
    world.symlink(&world.outside, "c");
    world.write("b/nested", "");

    let listing = world.reader().list(".").ok();

    let entries = listing["entries"].as_array().unwrap();
    let kinds: Vec<_> = entries
        .iter()
        .map(|entry| [&entry["name"], &entry["type"]])
        .collect();
    assert_eq!(
        json!(kinds),
        json!([
            ["a", "file"],
            ["b", "directory"],
            ["c", "symlink"],
            ["d", "other"]
        ])
    );
    assert_eq!(entries[0]["size"], 3);
    assert_timestamp(&entries[0]["modified"]);
    assert!(listing["nextCursor"].is_null());
}

#[test]
fn dotfiles_are_listed_only_on_request_and_temp_files_never() {
    let world = World::new();
    for name in [".hidden/inner", "shown", ".grantfs-0123456789abcdef.tmp"] {
        world.write(name, "");
    }
    let mut peer = world.reader();

    assert_eq!(
        peer.names(json!({"path": ".", "recursive": true})),
        ["shown"]
    );
    assert_eq!(
        peer.names(json!({"path": ".", "includeHidden": true})),
        [".hidden", "shown"]
    );
}

#[test]
fn a_recursive_listing_has_relative_names_and_follows_no_links() {
    let world = World::new();
    world.write("src/b/deep.txt", "");
    world.write("src/a.txt", "");
    world.symlink(&world.outside, "src/exit");
    world.symlink(".", "src/self");

    let names = world
        .reader()
        .names(json!({"path": "src", "recursive": true}));

    assert_eq!(names, ["a.txt", "b", "b/deep.txt", "exit", "self"]);
}

#[test]
fn a_long_listing_comes_in_pages_without_gaps_or_repeats() {
    let world = World::new();
    let files: Vec<_> = (0..10_050).map(|index| format!("{index:05}")).collect();
    for file in &files {
        world.write(&format!("many/{file}"), "");
    }
    world.write("tail", "");
    let mut tree = vec!["many".to_owned()];
    tree.extend(files.iter().map(|file| format!("many/{file}")));
    tree.push("tail".to_owned());
    let mut peer = world.reader();

    for (path, recursive, expected) in [("many", false, files), (".", true, tree)] {
        let first = peer
            .call("files/list", json!({"path": path, "recursive": recursive}))
            .ok();
        assert_eq!(first["entries"].as_array().unwrap().len(), 10_000);
        assert_eq!(first["entries"][9_999]["name"], expected[9_999]);

        let rest = peer
            .names(json!({"path": path, "recursive": recursive, "cursor": first["nextCursor"]}));
        assert_eq!(rest, expected[10_000..]);
    }
}

#[test]
fn only_an_existing_folder_can_be_listed() {
    let world = World::new();
    world.write("a.txt", "");
    let mut peer = world.reader();

    peer.list("missing").fails(Code::FileNotFound);
    peer.list("a.txt").fails(Code::InvalidParams);
}
