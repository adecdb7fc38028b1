//! `replace_in_files`: one call, one change and a short reply.

use rustix::fs::FlockOperation;
use serde_json::{Value, json};

use super::{legacy, utf16le};
use crate::support::session::{held, profile};
use crate::support::tools::{Outcome, with};
use crate::support::{Code, Peer, World, eventually};

/// Replaces `old` with `new` everywhere, unless `more` says otherwise.
fn replace(host: &mut Peer, more: Value) -> Outcome {
    let arguments = json!({"path": ".", "pattern": "old", "replacement": "new"});
    host.tool("replace_in_files", with(arguments, more))
}

#[test]
fn a_rename_across_files_is_one_change_with_a_short_reply() {
    let world = World::new();
    for number in 0..150 {
        world.write(&format!("src/f{number}.ts"), "old(a); older(old);\n");
    }
    world.write("src/notes.md", "old\n");
    world.write("src/vendor/v.ts", "old\n");
    let before = world.tree();
    let mut host = world.host();

    let narrow = json!({"wholeWord": true, "glob": "*.ts", "excludePatterns": ["vendor"]});
    let said = replace(&mut host, narrow).ok();

    assert!(
        said.starts_with("Made 300 replacements in 150 files"),
        "{said}"
    );
    assert!(
        said.contains("\nsrc/f0.ts:2\n") && said.len() < 1000,
        "{said}"
    );
    assert_eq!(world.text("src/f149.ts"), "new(a); older(new);\n");
    assert_eq!(before.differing(&world.tree()).len(), 150);
    host.tool("undo_change", json!({})).ok();
    before.assert_same(&world.tree(), "after the undo");
    host.finish_quietly();
}

#[test]
fn groups_dollars_and_empty_matches_mean_what_they_seem_to() {
    let world = World::new();
    let mut host = world.host();

    for (before, pattern, replacement, literal, after) in [
        ("get_a\n", r"get_(\w)", "$1_of$$ $", false, "a_of$ $\n"),
        ("ab\n", "(?<x>a)(c)?", "${x}1$2$x-$0", false, "a1a-ab\n"),
        (
            "a.(b) ax(b)\n",
            "a.(b)",
            "$1 ${x} $$",
            true,
            "$1 ${x} $$ ax(b)\n",
        ),
        ("a\r\n\r\nb\n", "^", "> ", false, "> a\r\n> \r\n> b\n"),
        ("a\rb\r", "^", "> ", false, "> a\r> b\r"),
        ("a\r\nb", "$", ";", false, "a;\r\nb;"),
        ("é\n", "x*", "-", false, "-é-\n"),
        ("a \r\nb\r\n\r\n", r"\s+$", "", false, "a\r\nb\r\n\r\n"),
        ("\u{feff}a\r\n", "^.+", "[$0]", false, "\u{feff}[a]\r\n"),
        ("Old OLD\n", "(?i)old", "new", false, "new new\n"),
    ] {
        world.write("a", before);
        let arguments = json!({"pattern": pattern, "replacement": replacement, "literal": literal});
        replace(&mut host, arguments).ok();
        assert_eq!(world.text("a"), after, "{pattern}");
    }
}

#[test]
fn a_pattern_or_a_replacement_that_cannot_be_used_changes_nothing() {
    let world = World::new();
    world.write("a", "old é\n");
    let mut host = world.host();

    for (arguments, advice) in [
        (json!({"replacement": "`${name}`"}), "$$"),
        (json!({"replacement": "$1"}), "$$"),
        (json!({"pattern": "old("}), "literal"),
        (json!({"pattern": "old\\n"}), "multiline"),
        (json!({"replacement": "x".repeat(20_000)}), "over 16384"),
        (json!({"pattern": ""}), "from 1"),
        (json!({"pattern": r"(?-u:\xc3)"}), "part of a character"),
    ] {
        replace(&mut host, arguments).invalid().mentions(advice);
        assert_eq!(world.text("a"), "old é\n");
    }
    assert!(
        replace(&mut host, json!({"pattern": "OLD"}))
            .ok()
            .starts_with("No matches found")
    );
    replace(
        &mut host,
        json!({"path": "a", "pattern": "OLD", "ignoreCase": true}),
    )
    .ok();
    assert_eq!(world.text("a"), "new é\n");
}

#[test]
fn each_file_keeps_its_encoding_and_line_ends() {
    let world = World::new();
    let cases: [(&[u8], &[u8]); 5] = [
        (b"old\r\nold\nold", b"a\r\nb\r\na\nb\na\nb"),
        (b"\xef\xbb\xbfold\r\n", b"\xef\xbb\xbfa\r\nb\r\n"),
        (b"le caf\xe9 \"old\"\n", b"le caf\xe9 \"a\nb\"\n"),
        (
            b"Le gar\xe7on a pr\xe9f\xe9r\xe9 la cr\xe8me \xabold\xbb\n",
            b"Le gar\xe7on a pr\xe9f\xe9r\xe9 la cr\xe8me \xaba\nb\xbb\n",
        ),
        (
            &utf16le("\u{feff}é old\r\n"),
            &utf16le("\u{feff}é a\r\nb\r\n"),
        ),
    ];
    for (index, (before, _)) in cases.iter().enumerate() {
        world.write(&index.to_string(), before);
    }

    replace(
        &mut world.host(),
        json!({"replacement": "a\nb", "wholeWord": true}),
    )
    .ok();

    for (index, (_, after)) in cases.iter().enumerate() {
        assert_eq!(world.bytes(&index.to_string()), *after, "{index}");
    }
}

#[test]
fn a_match_across_lines_keeps_each_files_line_ends() {
    let world = World::new();
    world.write("crlf", "a\r\nold\r\nb\r\nc\r\n");
    world.write("lf", "a\nold\nb\nc\n");

    let swap = json!({"pattern": r"(old\r?\n)(b\r?\n)", "replacement": "$2$1", "multiline": true});
    replace(&mut world.host(), swap).ok();

    assert_eq!(world.text("crlf"), "a\r\nb\r\nold\r\nc\r\n");
    assert_eq!(world.text("lf"), "a\nb\nold\nc\n");
}

#[test]
fn one_file_that_cannot_be_changed_stops_all_until_it_is_left_out() {
    let world = World::new();
    world.write("a", "old\n");
    world.write("b", b"caf\xe9 old\n");
    let mut host = world.host();

    replace(&mut host, json!({"replacement": "für"}))
        .invalid()
        .mentions("excludePatterns");
    assert_eq!(world.text("a"), "old\n");

    replace(
        &mut host,
        json!({"replacement": "für", "excludePatterns": ["b"]}),
    )
    .ok();
    assert_eq!(world.text("a"), "für\n");
}

#[test]
fn what_is_left_alone_is_named_unless_it_is_hidden() {
    let world = World::new();
    let alone = [".env", ".git/config", ".mcp.json", "docs/a.md", "built/a"];
    for path in alone.into_iter().chain(["a"]) {
        world.write(path, "old\n");
    }
    world.write(".gitignore", "built\n");
    world.write("binary", "old\0\0\0");
    let mut host = world.serve(&[&world.root, "--read", &world.path("docs")]);

    let said = replace(&mut host, json!({})).ok();

    assert!(said.starts_with("Made 1 replacement in 1 file"), "{said}");
    for part in [".mcp.json", "docs/a.md", "includeIgnored", "binary"] {
        assert!(said.contains(part), "{part} in {said}");
    }
    assert!(!said.contains(".env"), "{said}");
    assert_eq!(alone.map(|path| world.text(path)), ["old\n"; 5]);
    assert_eq!(world.text("binary"), "old\0\0\0");

    let said = replace(&mut host, json!({"includeIgnored": true})).ok();
    assert!(said.contains(".git/config"), "{said}");
    assert_eq!(world.text("built/a"), "new\n");
    replace(&mut host, json!({})).denied().mentions(".mcp.json");
}

#[test]
fn each_name_of_a_file_is_changed_once_and_no_link_carries_the_change_elsewhere() {
    let world = World::new();
    let first = world.write("src/a", "old\n");
    for name in ["src/b", "elsewhere"] {
        std::fs::hard_link(&first, world.path(name)).unwrap();
    }
    world.symlink("a", "src/link");
    world.symlink("../elsewhere", "src/out");
    let mut host = world.host();

    replace(&mut host, json!({"path": "src", "replacement": "old2"})).ok();

    let texts = ["src/a", "src/b", "elsewhere"].map(|path| world.text(path));
    assert_eq!(texts, ["old2\n", "old2\n", "old\n"]);
}

#[test]
fn a_file_that_changes_after_the_search_is_taken_as_it_is_by_then() {
    let world = World::new();
    world.write("a", "old\n");
    world.write("b", "old\n");
    let mut host = world.host();
    let lock = world.try_flock("b", FlockOperation::NonBlockingLockExclusive);

    let arguments = json!({"path": ".", "pattern": "old", "replacement": "new"});
    let call = host.send_tool("replace_in_files", arguments);
    eventually("the search is over", || world.is_locked("a"));
    world.write("b", "saved meanwhile, old old\n");
    drop(lock);

    assert!(host.outcome(call).ok().starts_with("Made 3 replacements"));
    assert_eq!(world.text("b"), "saved meanwhile, new new\n");
}

#[test]
fn the_user_approves_the_whole_diff_of_the_files_as_they_are() {
    let world = World::new();
    for number in 0..200 {
        world.write(&format!("f{number}"), format!("old {number}\n"));
    }
    let mut host = world.serve(&[
        "--no-sync",
        "--ask",
        "overwrite",
        "--max-output",
        "1KiB",
        &world.root,
    ]);

    let dry = replace(&mut host, json!({"dryRun": true})).ok();
    assert!(dry.starts_with("Would make 200 replacements"), "{dry}");
    assert!(
        dry.contains("-old 0\n+new 0\n") && dry.len() <= 1024,
        "{dry}"
    );
    let id = held(replace(&mut host, json!({})));
    assert_eq!(
        world
            .cli(&["show", &id])
            .succeeds()
            .matches("\n+new ")
            .count(),
        200
    );
    world.cli(&["approve", &id]).succeeds();

    world.write("late", "old\n");
    let id = held(replace(&mut host, json!({})));
    assert_eq!(world.text("f0"), "old 0\n");
    world.cli(&["approve", &id]).succeeds();
    replace(&mut host, json!({})).ok();
    assert_eq!([world.text("f0"), world.text("late")], ["new 0\n", "new\n"]);
}

#[test]
fn past_a_limit_nothing_is_changed_and_the_session_goes_on() {
    let world = World::new();
    for number in 0..3001 {
        world.write(&format!("{}/f{number}", number / 100), "old\n");
    }
    let before = world.tree();
    let small = profile(&world, "limits.file_bytes = 100");
    let some = json!({"glob": "{1,2,3}/*"});

    let mut hosts = [
        (world.host(), json!({}), Code::QuotaExceeded),
        (
            world.serve(&["--profile", small, &world.root]),
            some.clone(),
            Code::QuotaExceeded,
        ),
        (world.host_after("ulimit -n 200"), some, Code::IoError),
    ];
    for (host, arguments, code) in &mut hosts {
        replace(host, arguments.clone())
            .fails(*code)
            .mentions("path or glob");
        before.assert_same(&world.tree(), "after a refusal");
        replace(host, json!({"glob": "0/f1?", "dryRun": true})).ok();
    }
}

#[test]
fn a_file_that_is_excluded_by_the_path_that_a_reply_gave_is_left_alone() {
    let world = World::new();
    let files = ["src/a", "src/[id]/page.tsx", "src/c"];
    for path in files {
        world.write(path, "old\n");
    }
    world.symlink("src", "link");
    let mut host = world.host();
    let excludes = [&world.path("src/a"), "[id]/page.tsx"];

    for path in ["src", "link", &world.path("src/")] {
        let search =
            json!({"path": path, "pattern": "old", "output": "files", "excludePatterns": excludes});
        assert_eq!(host.tool("search_content", search).ok(), "c");
    }
    replace(
        &mut host,
        json!({"path": "src", "excludePatterns": excludes}),
    )
    .ok();
    assert_eq!(
        files.map(|path| world.text(path)),
        ["old\n", "old\n", "new\n"]
    );

    replace(&mut host, json!({"glob": world.path("src/a")})).ok();
    assert_eq!(world.text("src/a"), "new\n");
}

#[test]
fn a_group_in_another_tools_spelling_is_refused_and_not_written_over_the_match() {
    let world = World::new();
    world.write("a", "old\n");
    let mut host = world.host();

    for replacement in [r"x\1", r"\g<1>", r"\g<name>", "$&", "$<name>"] {
        let arguments = json!({"pattern": "(?<name>old)", "replacement": replacement});
        replace(&mut host, arguments).invalid().mentions("$1");
        assert_eq!(world.text("a"), "old\n");
    }
    for (pattern, replacement, after) in [
        ("(?:old)", r"\1 $$&", r"\1 $&"),
        ("(old)", r"$1\1", r"old\1"),
        ("(old)", r"\0 \2 \n", r"\0 \2 \n"),
    ] {
        world.write("a", "old");
        replace(
            &mut host,
            json!({"pattern": pattern, "replacement": replacement}),
        )
        .ok();
        assert_eq!(world.text("a"), after);
    }
}

#[test]
fn a_newline_in_the_pattern_matches_every_kind_of_line_end() {
    let world = World::new();
    let mut host = world.host();
    let filler = "filler\n".repeat(50_000);

    for (pattern, literal) in [(r"old.*\n", false), (r"old\s", false), ("old\n", true)] {
        world.write("crlf", "a\r\nold\r\nb\r\n");
        world.write("late", format!("{filler}old\r\n"));
        world.write("lf", "a\nold\nb\n");
        world.write("wide", utf16le("\u{feff}old\r\né\r\n"));
        let arguments =
            json!({"pattern": pattern, "literal": literal, "replacement": "", "multiline": true});

        let said = replace(&mut host, arguments).ok();

        assert!(said.starts_with("Made 4 replacements"), "{said}");
        assert_eq!(world.text("crlf"), "a\r\nb\r\n");
        assert_eq!(world.bytes("wide"), utf16le("\u{feff}é\r\n"));
    }
}

#[test]
fn a_wildcard_matches_a_character_of_any_encoding() {
    let world = World::new();
    let call = |name| format!("{name}(\"ソフトの表示を確認してください\")\n");
    world.write("japanese", legacy(encoding_rs::SHIFT_JIS, &call("old")));
    world.write("latin", b"old(\"caf\xe9\")\n");

    let arguments = json!({"pattern": r"old\((.*)\)", "replacement": "new($1)"});
    replace(&mut world.host(), arguments).ok();

    assert_eq!(
        world.bytes("japanese"),
        legacy(encoding_rs::SHIFT_JIS, &call("new"))
    );
    assert_eq!(world.bytes("latin"), b"new(\"caf\xe9\")\n");
}

#[test]
fn a_file_that_is_found_but_has_nothing_to_replace_is_named() {
    let world = World::new();
    world.write("crlf", "old\r\n");
    world.write("lf", "old;\n");
    let mut host = world.host();

    for start in ["Made 1 replacement", "Nothing"] {
        let said = replace(&mut host, json!({"pattern": r"old[;\r]"})).ok();
        assert!(said.starts_with(start) && said.contains("(crlf)"), "{said}");
    }
    assert_eq!(world.text("crlf"), "old\r\n");
}
