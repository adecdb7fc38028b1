//! `edit_file` and `edit_files` change what was asked for, or nothing.

use serde_json::json;

use crate::support::tools::edit_of;
use crate::support::{Code, MIB, World};

#[test]
fn new_text_is_taken_literally() {
    let world = World::new();
    world.write("run.sh", "echo (.*)\n");

    world
        .host()
        .edit("run.sh", "(.*)", r"$0 $$ $& ${HOME} \1")
        .ok();

    assert_eq!(world.text("run.sh"), "echo $0 $$ $& ${HOME} \\1\n");
}

#[test]
fn edits_apply_in_order_and_all_or_none() {
    let world = World::new();
    world.write("a", "red\n");
    let mut host = world.host();
    let then =
        |old| json!([{"oldText": "red", "newText": "green"}, {"oldText": old, "newText": "blue"}]);

    host.tool("edit_file", json!({"path": "a", "edits": then("red")}))
        .invalid()
        .mentions("edit 2 of 2");
    assert_eq!(world.text("a"), "red\n");

    host.tool("edit_file", json!({"path": "a", "edits": then("green")}))
        .ok();
    assert_eq!(world.text("a"), "blue\n");
}

#[test]
fn an_ambiguous_edit_is_refused_until_it_asks_for_all() {
    let world = World::new();
    world.write("a", "port = 1\nhost = h\nport = 1\n");
    let mut host = world.host();

    host.edit("a", "port = 1", "port = 2")
        .invalid()
        .mentions("lines 1, 3")
        .mentions("replaceAll");
    assert_eq!(world.text("a"), "port = 1\nhost = h\nport = 1\n");

    let edit = json!({"oldText": "port = 1", "newText": "port = 2", "replaceAll": true});
    host.tool("edit_file", json!({"path": "a", "edits": [edit]}))
        .ok();
    assert_eq!(world.text("a"), "port = 2\nhost = h\nport = 2\n");
}

#[test]
fn a_block_quoted_at_another_indentation_is_put_back_at_the_files() {
    let world = World::new();
    let mut host = world.host();

    for (before, old, new, after) in [
        (
            "if a:\n    b()\n    c()\n",
            "b()\nc()",
            "if d:\n    e()",
            "if a:\n    if d:\n        e()\n",
        ),
        (
            "{\r\n\tb;\r\n\tc;\r\n}",
            "b;\nc;\n",
            "d;\n\ne;\n",
            "{\r\n\td;\r\n\r\n\te;\r\n}",
        ),
        (
            "a:\n  b\n",
            "    a:\n      b",
            "    a:\n      c",
            "a:\n  c\n",
        ),
        ("a  \nb\nc\n", "a\nb", "x\ny", "x\ny\nc\n"),
    ] {
        world.write("f", before);
        host.edit("f", old, new).ok();
        assert_eq!(world.text("f"), after);
    }
}

#[test]
fn a_loose_match_is_refused_where_it_would_be_a_guess() {
    let world = World::new();
    let mut host = world.host();

    for (before, old, new, why) in [
        ("  a\n  b\n    a\n    b\n", "a\nb", "c", "several places"),
        (
            "if a:\n    b()\n",
            "if a:\nb()",
            "if c:\nd()",
            "indentation",
        ),
        ("\ta\n\tb\n", "    a\n    b", "    c", "indentation"),
        ("\ta\n\tb\n", "a\nb", "a\n    b", "indentation"),
    ] {
        world.write("f", before);
        host.edit("f", old, new).invalid().mentions(why);
        assert_eq!(world.text("f"), before);
    }
}

#[test]
fn a_miss_shows_the_nearest_lines_and_not_the_file() {
    let world = World::new();
    let filler = "filler = true\n".repeat(200);
    world.write("a", format!("{filler}timeout_seconds = 30\n{filler}"));
    let mut host = world.host();

    let miss = host
        .edit("a", "timeout_seconds = 60", "timeout_seconds = 90")
        .invalid();
    assert!(
        miss.message.ends_with("\n201|timeout_seconds = 30"),
        "{}",
        miss.message
    );
    assert!(!miss.message.contains("filler"));

    host.edit("a", "timeout_seconds = 10", "timeout_seconds = 30")
        .invalid()
        .mentions("already");
    host.edit("a", "zzzz", "y")
        .invalid()
        .mentions("read the file again");
}

#[test]
fn a_rename_across_files_is_previewed_and_then_made() {
    let world = World::new();
    world.write("lib.rs", "fn old() {}\n");
    world.write("bin/main.rs", "old();\n");
    let mut host = world.host();
    let files = [
        edit_of("lib.rs", "old", "new"),
        edit_of("bin/main.rs", "old", "new"),
    ];

    let preview = host
        .tool("edit_files", json!({"files": files, "dryRun": true}))
        .ok();
    assert!(
        preview.contains("+fn new() {}\n") && preview.contains("+new();\n"),
        "{preview}"
    );
    assert_eq!(world.text("lib.rs"), "fn old() {}\n");

    assert_eq!(
        host.tool("edit_files", json!({"files": files})).ok(),
        preview
    );
    assert_eq!(
        [world.text("lib.rs"), world.text("bin/main.rs")],
        ["fn new() {}\n", "new();\n"]
    );
}

#[test]
fn one_bad_entry_keeps_every_file_as_it_was() {
    let world = World::new();
    for name in ["a", "b", ".git/config"] {
        world.write(name, "old");
    }
    world.symlink("a", "link-to-a");
    let mut host = world.host();

    for (second, code) in [
        (edit_of("b", "absent", "new"), Code::InvalidParams),
        (edit_of("missing", "old", "new"), Code::FileNotFound),
        (edit_of(".git/config", "old", "new"), Code::PermissionDenied),
        (edit_of("a", "old", "other"), Code::InvalidParams),
        (edit_of("link-to-a", "old", "other"), Code::InvalidParams),
    ] {
        host.tool(
            "edit_files",
            json!({"files": [edit_of("a", "old", "new"), second]}),
        )
        .fails(code);
        assert_eq!(world.text("a"), "old");
    }
}

#[test]
fn a_full_disk_half_way_rolls_back_the_files_already_edited() {
    let world = World::new();
    world.write("a", b"caf\xe9 old\r\n");
    world.write("b", "old");
    // At most 1 MiB, whichever block size the shell uses.
    let mut host = world.host_after("ulimit -f 1024");

    let files = [
        edit_of("a", "old", "new"),
        edit_of("b", "old", &"x".repeat(MIB + 1)),
    ];
    host.tool("edit_files", json!({"files": files}))
        .fails(Code::IoError);

    assert_eq!(world.bytes("a"), b"caf\xe9 old\r\n");
    assert_eq!(world.text("b"), "old");
    assert_eq!(world.names("."), ["a", "b"]);
}

#[test]
fn an_edit_that_quotes_half_a_crlf_neither_doubles_nor_splits_it() {
    let world = World::new();
    let mut host = world.host();
    let crlf = "a\r\n bb\r\nc\r\n";
    world.write("f", crlf);
    let head = host
        .tool("read_text_file", json!({"path": "f", "head": 2}))
        .ok();

    for (before, old, new, after) in [
        (crlf, &*head, "a\r\nB\r", "a\r\nB\r\nc\r\n"),
        (crlf, &head, "a\nB", "a\r\nB\r\nc\r\n"),
        (
            crlf,
            &head,
            &format!("{head}\r\nnew"),
            "a\r\n bb\r\nnew\r\nc\r\n",
        ),
        (crlf, "b\r", "B\r", "a\r\n bB\r\nc\r\n"),
        (crlf, "bb", "B\r", "a\r\n B\r\nc\r\n"),
        (crlf, "  bb\r", "  B\r", "a\r\n B\r\nc\r\n"),
        (crlf, "\n bb", "\nB", "a\r\nB\r\nc\r\n"),
        (crlf, "\n bb", "", "a\r\nc\r\n"),
        ("a\nb\n", "a", "A\r", "A\nb\n"),
        ("a\r\nb", "b\r", "B\r", "a\r\nB"),
        // A CR that ends no line is a character like any other.
        ("1%\r2%\r\n", "1%\r", "0%\r", "0%\r2%\r\n"),
        ("a\r\r\n", "a\r", "a", "a\r\n"),
    ] {
        world.write("f", before);
        host.edit("f", old, new).ok();
        assert_eq!(world.text("f"), after, "{old:?} to {new:?}");
    }
}

#[test]
fn a_miss_in_a_file_with_only_crs_names_that_cause() {
    let world = World::new();
    world.write("f", "a\rb\rc\r");
    let mut host = world.host();

    host.edit("f", "a\nb", "x\ny")
        .invalid()
        .mentions("CR alone");
    host.edit("f", "a\rb", "x\ry").ok();

    assert_eq!(world.text("f"), "x\ry\rc\r");
}
