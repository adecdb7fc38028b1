//! `encoding` overrides the guess, and no change mixes encodings or converts a file unannounced.

use encoding_rs::{EUC_KR, SHIFT_JIS, WINDOWS_1250, WINDOWS_1252};
use serde_json::{Value, json};

use super::{legacy, utf16le};
use crate::support::session::held;
use crate::support::tools::{edit_of, with};
use crate::support::{Code, World};

/// The calls that turn a file `a` that ends in `end` into one with `text` after that.
fn additions(text: &str) -> [(&'static str, Value); 4] {
    let edit = edit_of("a", "end", &format!("end{text}"));
    [
        ("append_file", json!({"path": "a", "content": text})),
        ("edit_file", edit.clone()),
        ("edit_files", json!({"files": [edit]})),
        (
            "write_file",
            json!({"path": "a", "content": text, "append": true}),
        ),
    ]
}

#[test]
fn a_weak_guess_writes_no_new_character_until_the_encoding_is_named() {
    let world = World::new();
    let mut host = world.host();

    for (encoding, before, added) in [
        (EUC_KR, "// 초기화\nend", "종료"),
        (WINDOWS_1250, "čas\nend", "é"),
        (WINDOWS_1252, &*("© ".repeat(50) + "end"), "ü"),
    ] {
        for (tool, arguments) in additions(added) {
            world.write("a", legacy(encoding, before));
            host.tool(tool, arguments.clone())
                .invalid()
                .mentions("encoding: ");
            assert_eq!(world.bytes("a"), legacy(encoding, before));

            host.tool(tool, with(arguments, json!({"encoding": encoding.name()})))
                .ok();
            assert_eq!(
                world.bytes("a"),
                legacy(encoding, &format!("{before}{added}"))
            );
        }
    }
}

#[test]
fn a_weak_guess_is_enough_for_ascii_and_for_characters_that_the_file_has() {
    let world = World::new();
    let mut host = world.host();

    for (tool, arguments) in additions(" été") {
        world.write("a", b"le caf\xe9 est pr\xeat\nend");
        host.tool(tool, arguments).ok();
        assert_eq!(world.bytes("a"), b"le caf\xe9 est pr\xeat\nend \xe9t\xe9");
    }
}

#[test]
fn a_name_that_the_file_contradicts_is_refused() {
    let world = World::new();
    let mut host = world.host();
    let cases: [(&[u8], &str, &str); 6] = [
        (b"caf\xe9 end", "utf-8", "not valid UTF-8"),
        ("Привет, мир end".as_bytes(), "latin1", "it is UTF-8"),
        (b"\xef\xbb\xbfend", "latin1", "UTF-8, not windows-1252"),
        (&utf16le("the end"), "utf-8", "UTF-16LE, not UTF-8"),
        (b"the end", "utf-16le", "not UTF-16LE"),
        (b"the end", "klingon", "WHATWG"),
    ];

    for (before, name, cause) in cases {
        world.write("a", before);
        for (tool, arguments) in additions("ü") {
            host.tool(tool, with(arguments, json!({"encoding": name})))
                .invalid()
                .mentions(cause);
            assert_eq!(world.bytes("a"), before);
        }
    }
}

#[test]
fn bytes_that_do_not_survive_decoding_stay_outside_and_around_the_change() {
    let world = World::new();
    let mut host = world.host();
    let sjis: fn(&str) -> Vec<u8> = |text| legacy(SHIFT_JIS, text);
    // The second code of ≒, a lone surrogate, and bytes that are no character.
    let cases: [(&str, _, &[u8], &str); 4] = [
        ("shift_jis", sjis, b"\x87\x90", "≒"),
        ("shift_jis", sjis, b"\xff", "\u{fffd}"),
        ("shift_jis", sjis, b"\x85\x9f", "\u{fffd}"),
        ("utf-16le", utf16le, b"\x00\xd8", "\u{fffd}"),
    ];

    for (name, encode, odd, shown) in cases {
        let file = |parts: [&'static str; 5]| parts.map(encode).join(odd);
        world.write("a", file(["設定 ", " a ", "読む", " b\r\n", " end\r\n"]));
        let edits = json!([
            {"oldText": "設定", "newText": "長い設定"},
            {"oldText": format!("a {shown}読む{shown} b"), "newText": format!("a {shown}保存{shown} b")},
        ]);
        host.tool(
            "edit_file",
            json!({"path": "a", "edits": edits, "encoding": name}),
        )
        .ok();
        assert_eq!(
            world.bytes("a"),
            file(["長い設定 ", " a ", "保存", " b\r\n", " end\r\n"])
        );
    }
}

#[test]
fn a_conversion_is_told_to_the_user_who_approves_it_and_to_the_model() {
    let world = World::new();
    world.write("a", b"le caf\xe9 est pr\xeat\n");
    let mut host = world.serve(&["--ask", "overwrite", &world.root]);

    let id = held(host.write_file("a", "le café est prêt\n"));
    let shown = world.cli(&["show", &id]).succeeds();
    assert!(
        shown.contains("The encoding changes from windows-1252 to UTF-8"),
        "{shown}"
    );
    world.cli(&["approve", &id]).succeeds();
    let said = host.write_file("a", "le café est prêt\n").ok();
    assert!(
        said.contains("is UTF-8 now, and seemed to be windows-1252"),
        "{said}"
    );
}

#[test]
fn a_read_obeys_the_name_whole_and_in_parts() {
    let world = World::new();
    let mut host = world.host();

    for (name, bytes, text) in [
        ("windows-1250", legacy(WINDOWS_1250, "a\nčas"), "a\nčas"),
        // These bytes are good UTF-8 too.
        ("gbk", b"a\n\xc2\xa9".to_vec(), "a\n漏"),
        ("utf-16le", utf16le("設定\n日本語"), "設定\n日本語"),
    ] {
        world.write("a", bytes);
        let last_line = text.lines().last().unwrap();
        for (part, expected) in [
            (json!({}), text),
            (json!({"tail": 1}), last_line),
            (json!({"startLine": 2}), last_line),
        ] {
            let arguments = with(json!({"path": "a", "encoding": name}), part);
            assert_eq!(host.tool("read_text_file", arguments).ok(), expected);
        }
    }
    let unknown = json!({"path": "a", "encoding": "klingon"});
    host.tool("read_text_file", unknown)
        .invalid()
        .mentions("WHATWG");
}

#[test]
fn a_whole_file_is_written_in_the_named_encoding() {
    let world = World::new();
    let mut host = world.host();
    let mut write = |path: &str, name: &str| {
        let arguments = json!({"path": path, "content": "café\n", "encoding": name});
        let said = host.tool("write_file", arguments).ok();
        assert_eq!(said, format!("Successfully wrote to {path}"));
        world.bytes(path)
    };

    world.write("legacy", b"pr\xeat\n");
    assert_eq!(write("legacy", "latin1"), b"caf\xe9\n");
    assert_eq!(write("new", "utf-16le"), utf16le("\u{feff}café\n"));
    assert_eq!(write("new", "utf-16le"), utf16le("\u{feff}café\n"));
    world.write("unmarked", utf16le("plain\n"));
    assert_eq!(write("unmarked", "utf-16le"), utf16le("café\n"));
}

#[test]
fn a_named_encoding_cannot_disguise_ascii_from_the_user_who_approves() {
    let world = World::new();
    world.write("a", "the end");
    let mut host = world.serve(&["--ask", "change", &world.root]);

    // This character is stored as the two bytes `ls`.
    let disguised = encoding_rs::ISO_2022_JP.decode(b"\x1b$Bls\x1b(B").0;
    for (tool, arguments) in additions(&disguised) {
        let id = held(host.tool(tool, with(arguments, json!({"encoding": "iso-2022-jp"}))));
        assert!(
            world.cli(&["show", &id]).succeeds().contains("$Bls"),
            "{tool}"
        );
    }
}

#[test]
fn a_quiet_edit_gives_counts_and_the_user_still_sees_the_diff() {
    let world = World::new();
    let a = world.write("a", "old old\n");
    let b = world.write("b", "same\n");
    let mut host = world.serve(&["--ask", "overwrite", &world.root]);
    let edits = json!([{"oldText": "old", "newText": "new", "replaceAll": true}]);
    let files = json!([{"path": "a", "edits": edits}, edit_of("b", "same", "same")]);
    let call = json!({"files": files, "quiet": true});

    let dry = json!({"path": "a", "edits": edits, "quiet": true, "dryRun": true});
    assert_eq!(
        host.tool("edit_file", dry).ok(),
        format!("Would edit {a}: 2 replacements")
    );
    let id = held(host.tool("edit_files", call.clone()));
    assert!(world.cli(&["show", &id]).succeeds().contains("+new new"));
    world.cli(&["approve", &id]).succeeds();
    let said = host.tool("edit_files", call).ok();
    assert_eq!(said, format!("Edited {a}: 2 replacements\nUnchanged {b}"));

    let changes = host.tool("list_changes", json!({})).ok();
    let change = changes.split(' ').next().unwrap();
    assert!(world.cli(&["show", change]).succeeds().contains("+new new"));
}

#[test]
fn one_encoding_named_for_many_files_is_not_mixed_into_one_that_is_utf8() {
    let world = World::new();
    world.write("latin", b"\xa9 old\n");
    world.write("utf8", "© old\n");
    let edits = json!([{"oldText": "old", "newText": "für"}]);
    let files = ["latin", "utf8"].map(|path| json!({"path": path, "edits": edits}));
    let mut host = world.host();

    host.tool("edit_files", json!({"files": files, "encoding": "latin1"}))
        .invalid()
        .mentions("it is UTF-8");
    host.tool(
        "append_file",
        json!({"path": "utf8", "content": "ü", "encoding": "latin1"}),
    )
    .invalid();

    assert_eq!(world.text("utf8"), "© old\n");
}

#[test]
fn nothing_is_appended_to_half_a_utf16_character() {
    let world = World::new();
    let damaged = [&utf16le("\u{feff}some text\n")[..], b"x"].concat();
    let path = world.write("a", &damaged);
    let mut host = world.host();

    for more in [json!({}), json!({"encoding": "utf-16le"})] {
        let arguments = with(json!({"path": "a", "content": "more"}), more);
        host.tool("append_file", arguments)
            .invalid()
            .mentions("odd length");
    }
    let append = json!({"path": path, "content": "more", "encoding": "utf-16le", "append": true});
    world
        .writer()
        .call("files/write", append)
        .fails(Code::InvalidParams)
        .mentions("odd length");

    assert_eq!(world.bytes("a"), damaged);
}
