//! Under a narrow policy every tool either works or is denied, and none takes a worker outside its sandbox.

use serde_json::{Value, json};

use crate::support::tools::edit_of;
use crate::support::{Peer, World};

const READING: [&str; 5] = [
    "read_text_file",
    "read_file",
    "read_multiple_files",
    "read_media_file",
    "search_content",
];
const LISTING: [&str; 4] = [
    "list_directory",
    "list_directory_with_sizes",
    "directory_tree",
    "search_files",
];
const CREATING: [&str; 3] = ["append_file", "write_file", "create_directory"];
const INFO: [&str; 1] = ["get_file_info"];
const ALWAYS: [&str; 1] = ["list_allowed_directories"];

/// Large enough for a worker to treat it as a long job, and in an encoding that it must detect.
fn content() -> Vec<u8> {
    [
        b"one two\n".to_vec(),
        b"le caf\xe9 est pr\xeat\n".repeat(80_000),
    ]
    .concat()
}

fn project() -> World {
    let world = World::new();
    world.write("a.txt", content());
    world.write(".gitignore", "*.log\n");
    world.write("sub/b.txt", "two");
    world
}

/// One call of each tool, in an order in which all can succeed.
fn every_tool(world: &World, written: &str) -> Vec<(&'static str, Value)> {
    let (file, root) = (world.path("a.txt"), &world.root);
    vec![
        ("read_text_file", json!({"path": file, "tail": 2})),
        ("read_file", json!({"path": file})),
        ("read_multiple_files", json!({"paths": [file]})),
        ("read_media_file", json!({"path": file})),
        ("get_file_info", json!({"path": file})),
        ("search_content", json!({"path": file, "pattern": "café"})),
        ("list_directory", json!({"path": root})),
        ("list_directory_with_sizes", json!({"path": root})),
        ("directory_tree", json!({"path": root})),
        (
            "search_files",
            json!({"path": root, "pattern": "*.{txt,md}"}),
        ),
        ("list_allowed_directories", json!({})),
        ("edit_file", edit_of(&file, "one", "1")),
        ("edit_files", json!({"files": [edit_of(&file, "two", "2")]})),
        (
            "replace_in_files",
            json!({"path": file, "pattern": "^1 (2)", "replacement": "$1"}),
        ),
        (
            "append_file",
            json!({"path": world.path(&written.replace("new", "log")), "content": "+"}),
        ),
        (
            "write_file",
            json!({"path": world.path(written), "content": "new"}),
        ),
        ("create_directory", json!({"path": world.path("made/deep")})),
        (
            "copy_path",
            json!({"source": file, "destination": world.path("copy")}),
        ),
        (
            "copy_file",
            json!({"source": file, "destination": world.path("made/copy")}),
        ),
        (
            "move_file",
            json!({"source": world.path("sub"), "destination": world.path("moved")}),
        ),
        ("delete_path", json!({"path": world.path(".gitignore")})),
    ]
}

/// Calls every tool: `working` succeed and are listed, and the others are denied.
/// Returns the tools that are listed without working.
#[track_caller]
fn try_all(host: &mut Peer, calls: Vec<(&str, Value)>, working: &[&[&str]]) -> Vec<String> {
    let (working, listed) = (working.concat(), host.tool_names());
    for (tool, arguments) in calls {
        let outcome = host.tool(tool, arguments);
        if working.contains(&tool) {
            assert!(outcome.is_ok(), "{tool}: {}", outcome.text());
            assert!(
                listed.iter().any(|name| name == tool),
                "{tool} is not listed"
            );
        } else {
            assert!(!outcome.is_ok(), "{tool} was allowed");
            outcome.denied();
        }
    }
    listed
        .into_iter()
        .filter(|name| !working.contains(&name.as_str()))
        .collect()
}

#[track_caller]
fn assert_untouched(world: &World) {
    assert_eq!(world.names("."), [".gitignore", "a.txt", "sub"]);
    assert!(world.bytes("a.txt") == content());
}

#[test]
fn a_whole_folder_allows_every_tool() {
    let world = project();
    let mut host = world.host();
    let calls = every_tool(&world, "new.txt");
    let all: Vec<_> = calls.iter().map(|(tool, _)| *tool).collect();

    try_all(&mut host, calls, &[&all]);

    assert_eq!(
        world.names("."),
        ["a.txt", "copy", "log.txt", "made", "moved", "new.txt"]
    );
    host.finish_quietly();
}

#[test]
fn read_only_offers_no_tool_that_changes_anything() {
    let world = project();
    for policy in [["--read", &world.root], ["--read-only", &world.root]] {
        let mut host = world.serve(&policy);

        let useless = try_all(
            &mut host,
            every_tool(&world, "new.txt"),
            &[&READING, &LISTING, &INFO, &ALWAYS],
        );

        assert_eq!(useless, [""; 0]);
        assert_untouched(&world);
        host.finish_quietly();
    }
}

#[test]
fn list_only_shows_names_and_nothing_of_the_contents() {
    let world = project();
    let mut host = world.serve(&["--allow", "list=."]);

    let useless = try_all(
        &mut host,
        every_tool(&world, "new.txt"),
        &[&LISTING, &INFO, &ALWAYS],
    );

    assert_eq!(useless, [""; 0]);
    assert!(
        !host
            .tool("get_file_info", json!({"path": "a.txt"}))
            .ok()
            .contains("lines")
    );
    assert_untouched(&world);
    host.finish_quietly();
}

#[test]
fn reading_without_listing_cannot_search_a_folder() {
    let world = project();
    let mut host = world.serve(&["--allow", "read=."]);

    let useless = try_all(
        &mut host,
        every_tool(&world, "new.txt"),
        &[&READING, &INFO, &ALWAYS],
    );

    assert_eq!(useless, [""; 0]);
    host.tool("search_content", json!({"path": ".", "pattern": "two"}))
        .denied();
    host.finish_quietly();
}

#[test]
fn create_only_is_a_drop_box() {
    let world = project();
    let mut host = world.serve(&["--allow", "create=."]);

    let useless = try_all(
        &mut host,
        every_tool(&world, "new.txt"),
        &[&CREATING, &ALWAYS],
    );

    assert_eq!(useless, [""; 0]);
    for extra in ["append", "dryRun"] {
        let outcome = host.tool(
            "write_file",
            json!({"path": "a.txt", "content": "x", extra: true}),
        );
        assert!(
            !outcome.is_ok() && !outcome.text().contains("one two"),
            "{}",
            outcome.text()
        );
    }
    assert!(!host.write_file("a.txt", "x").is_ok());
    assert!(world.bytes("a.txt") == content());
    assert_eq!(world.text("new.txt"), "new");
    host.finish_quietly();
}

#[test]
fn one_file_for_reading_gives_nothing_of_its_folder() {
    let world = project();
    let mut host = world.serve(&["--read", "a.txt"]);

    let useless = try_all(
        &mut host,
        every_tool(&world, "a.txt"),
        &[&READING, &INFO, &ALWAYS],
    );

    assert_eq!(useless, [""; 0]);
    assert_untouched(&world);
    host.finish_quietly();
}

#[test]
fn one_file_for_writing_can_be_edited_and_replaced() {
    let world = project();
    let mut host = world.serve(&["--write", "a.txt"]);
    let changing = [
        "append_file",
        "edit_file",
        "edit_files",
        "replace_in_files",
        "write_file",
    ];

    try_all(
        &mut host,
        every_tool(&world, "a.txt"),
        &[&READING, &INFO, &ALWAYS, &changing],
    );

    assert_eq!(world.text("a.txt"), "new");
    assert_eq!(world.names("."), [".gitignore", "a.txt", "sub"]);
    host.finish_quietly();
}
