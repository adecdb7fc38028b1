//! Reading text: whole, by lines, and what is not text.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde_json::json;

use crate::support::tools::{edit_of, with};
use crate::support::{Code, World};

#[test]
fn lines_are_chosen_by_head_tail_or_range() {
    let world = World::new();
    world.write("a.txt", "one\ntwo\n\nfour\n");
    let mut host = world.host();

    for (selection, expected) in [
        (json!({}), "one\ntwo\n\nfour\n"),
        (json!({"head": 2}), "one\ntwo"),
        (json!({"head": 99}), "one\ntwo\n\nfour"),
        (json!({"head": 0}), ""),
        (json!({"tail": 1}), "four"),
        (json!({"tail": 3}), "two\n\nfour"),
        (json!({"tail": 99}), "one\ntwo\n\nfour"),
        (json!({"tail": 0}), ""),
        (json!({"startLine": 2, "endLine": 2}), "two\n"),
        (json!({"startLine": 3}), "\nfour\n"),
        (json!({"endLine": 1}), "one\n"),
        (json!({"startLine": 4, "endLine": 99}), "four\n"),
    ] {
        for tool in ["read_text_file", "read_file"] {
            let text = host
                .tool(tool, with(json!({"path": "a.txt"}), selection.clone()))
                .ok();
            assert_eq!(text, expected, "{tool} with {selection}");
        }
    }
}

#[test]
fn a_head_keeps_crlf_and_a_tail_drops_it_as_the_official_server_does() {
    let world = World::new();
    world.write("a.txt", "one\r\ntwo\r\nthree\r\n");
    let mut host = world.host();

    assert_eq!(
        host.tool("read_text_file", json!({"path": "a.txt", "head": 2}))
            .ok(),
        "one\r\ntwo\r"
    );
    assert_eq!(
        host.tool("read_text_file", json!({"path": "a.txt", "tail": 2}))
            .ok(),
        "two\nthree"
    );
}

#[test]
fn an_empty_file_has_no_lines() {
    let world = World::new();
    world.write("empty", "");
    let mut host = world.host();

    for selection in [
        json!({}),
        json!({"head": 1}),
        json!({"tail": 1}),
        json!({"startLine": 1}),
    ] {
        assert_eq!(
            host.tool("read_text_file", with(json!({"path": "empty"}), selection))
                .ok(),
            ""
        );
    }
    assert_eq!(host.info("empty", "lines"), "0");
}

#[test]
fn an_impossible_selection_says_what_is_wrong() {
    let world = World::new();
    world.write("a.txt", "one\ntwo\n");
    let mut host = world.host();

    for (selection, advice) in [
        (json!({"head": 1, "tail": 1}), "only one"),
        (json!({"tail": 1, "startLine": 1}), "only one"),
        (json!({"head": 1, "startLine": 2}), "only one"),
        (json!({"head": -1}), "not negative"),
        (json!({"tail": 1.5}), "whole number"),
        (json!({"startLine": 0}), "from 1"),
        (json!({"startLine": 2, "endLine": 1}), "endLine"),
        (json!({"startLine": 3}), "has 2 lines"),
        (json!({"startLine": 1e30}), "has 2 lines"),
    ] {
        host.tool("read_text_file", with(json!({"path": "a.txt"}), selection))
            .invalid()
            .mentions(advice);
    }
}

#[test]
fn what_is_not_a_text_file_is_refused_without_hanging() {
    let world = World::new();
    world.write("a.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0");
    world.mkfifo("pipe");
    world.mkdir("folder");
    let mut host = world.host();

    host.read_text("a.png")
        .invalid()
        .mentions("read_media_file");
    world.write("a.csv", "name,city\nZoe\0,Paris\n");
    host.read_text("a.csv").invalid().mentions("NUL");
    host.edit("a.png", "PNG", "GIF")
        .invalid()
        .mentions("binary");
    assert_eq!(host.info("a.png", "encoding"), "binary");
    host.read_text("pipe").invalid();
    host.tool("read_media_file", json!({"path": "pipe"}))
        .invalid();
    host.tool("search_content", json!({"path": "pipe", "pattern": "x"}))
        .invalid();
    host.read_text("folder").invalid();
    host.read_text("missing").fails(Code::FileNotFound);
    host.finish_quietly();
}

#[test]
fn a_name_typed_in_another_unicode_form_or_with_a_plain_space_is_found() {
    let world = World::new();
    world.write("cafe\u{301}/menu.txt", "soup");
    world.write("Screenshot 9.41\u{202f}AM.txt", "shot");
    let mut host = world.host();

    assert_eq!(host.read_text("caf\u{e9}/menu.txt").ok(), "soup");
    assert_eq!(
        host.tool("list_directory", json!({"path": "caf\u{e9}"}))
            .ok(),
        "[FILE] menu.txt"
    );
    assert_eq!(host.read_text("Screenshot 9.41 AM.txt").ok(), "shot");
}

#[test]
fn a_look_alike_is_neither_guessed_among_several_nor_overwritten() {
    let world = World::new();
    for name in ["a\u{a0}b", "a\u{202f}b", "e\u{301}"] {
        world.write(name, "old");
    }
    let mut host = world.host();

    host.read_text("a b").fails(Code::FileNotFound);
    host.write_file("\u{e9}", "new").ok();

    assert_eq!(
        [world.text("e\u{301}"), world.text("\u{e9}")],
        ["old", "new"]
    );
}

#[test]
fn a_change_to_a_look_alike_is_refused_with_a_spelling_that_works() {
    let world = World::new();
    let (stored, typed) = ("cafe\u{301}.txt", "caf\u{e9}.txt");
    world.write(stored, "old");
    let mut host = world.host();
    let mut uri = String::new();

    for (tool, arguments) in [
        ("edit_file", edit_of(typed, "old", "new")),
        (
            "edit_files",
            json!({"files": [edit_of(typed, "old", "new")]}),
        ),
        ("delete_path", json!({"path": typed})),
    ] {
        let message = host.tool(tool, arguments).fails(Code::FileNotFound).message;
        assert!(
            message.contains(stored) && !message.contains("write_file"),
            "{message}"
        );
        uri = message.rsplit(' ').next().unwrap().to_owned();
    }

    host.edit(&uri, "old", "new").ok();
    assert_eq!(
        (world.names("."), world.text(stored)),
        (vec![stored.to_owned()], "new".into())
    );
    host.edit("th\u{e9}.txt", "old", "new")
        .fails(Code::FileNotFound)
        .mentions("write_file");
}

#[test]
fn a_link_to_a_missing_path_does_not_lead_to_its_look_alike() {
    let world = World::new();
    world.write("cafe\u{301}/a", "old");
    world.symlink("caf\u{e9}/a", "link");
    let mut host = world.host();

    host.read_text("link").fails(Code::FileNotFound);
    host.write_file("link", "new").fails(Code::FileNotFound);

    assert_eq!(world.names("."), ["cafe\u{301}", "link"]);
}

#[test]
fn no_parent_folder_is_made_beside_its_look_alike() {
    let world = World::new();
    world.mkdir("cafe\u{301}");
    let mut host = world.host();

    host.tool("create_directory", json!({"path": "caf\u{e9}/a"}))
        .fails(Code::FileNotFound);
    let message = host
        .write_file("caf\u{e9}/a/b", "new")
        .fails(Code::FileNotFound)
        .message;
    assert_eq!(world.names("."), ["cafe\u{301}"]);

    host.write_file(
        &format!("{}/a/b", message.rsplit(' ').next().unwrap()),
        "new",
    )
    .ok();
    assert_eq!(world.text("cafe\u{301}/a/b"), "new");
    host.write_file("th\u{e9} vert/a", "new").ok();
}

#[test]
fn a_name_listed_with_escapes_is_reached_by_the_uri_that_the_error_suggests() {
    let world = World::new();
    let mut host = world.host();

    for (name, listed, encoded) in [
        (&b"caf\xe9"[..], r"caf\xe9", "caf%E9"),
        (b"a\nb", r"a\nb", "a%0Ab"),
    ] {
        fs::write(Path::new(&world.root).join(OsStr::from_bytes(name)), "old").unwrap();
        assert_eq!(
            host.tool("list_directory", json!({"path": "."})).ok(),
            format!("[FILE] {listed}")
        );

        for tool in [
            "read_text_file",
            "read_media_file",
            "get_file_info",
            "delete_path",
        ] {
            host.tool(tool, json!({"path": listed}))
                .fails(Code::FileNotFound)
                .mentions("file://");
        }
        for tool in [
            "list_directory",
            "list_directory_with_sizes",
            "directory_tree",
        ] {
            host.tool(tool, json!({"path": listed}))
                .fails(Code::FileNotFound)
                .mentions("file://");
        }
        for tool in ["search_files", "search_content"] {
            let search = json!({"path": listed, "pattern": "x"});
            host.tool(tool, search)
                .fails(Code::FileNotFound)
                .mentions("file://");
        }
        for tool in ["move_file", "copy_path"] {
            let ends = json!({"source": listed, "destination": "other"});
            host.tool(tool, ends)
                .fails(Code::FileNotFound)
                .mentions("file://");
        }
        host.edit(listed, "old", "new")
            .fails(Code::FileNotFound)
            .mentions("file://");

        let uri = format!("file://{}/{encoded}", world.root);
        assert_eq!(host.read_text(&uri).ok(), "old");
        host.tool("delete_path", json!({"path": uri})).ok();
    }
}
