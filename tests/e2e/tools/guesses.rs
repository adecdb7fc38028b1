//! A guessed encoding is named as a guess, and no search or page splits a character.

use encoding_rs::{BIG5, EUC_KR, GBK, ISO_2022_JP, SHIFT_JIS, WINDOWS_1251};
use serde_json::{Value, json};

use super::legacy;
use crate::support::World;
use crate::support::tools::with;

#[test]
fn a_weak_guess_is_called_one_until_the_encoding_is_named() {
    let world = World::new();
    world.write("weak", b"name=caf\xe9\nplain\n");
    world.write("clean", "name=café\n");
    let mut host = world.host();

    assert!(host.info("weak", "encodingNote").contains("is a guess"));
    for (tool, arguments) in [
        ("read_text_file", json!({"path": "weak"})),
        ("read_text_file", json!({"path": "weak", "tail": 2})),
        ("search_content", json!({"path": "weak", "pattern": "name"})),
        ("search_content", json!({"path": ".", "pattern": "я"})),
    ] {
        assert!(host.tool(tool, arguments.clone()).ok().contains("guess"));
        let named = with(arguments, json!({"encoding": "latin1"}));
        assert!(!host.tool(tool, named).ok().contains("guess"));
    }
    let both = json!({"paths": ["weak", "clean"]});
    let both = host.tool("read_multiple_files", both).ok();
    assert_eq!(both.matches("guess").count(), 1);
    let ascii_part = json!({"path": "weak", "startLine": 2});
    assert_eq!(host.tool("read_text_file", ascii_part).ok(), "plain\n");
}

#[test]
fn a_replacement_names_a_file_that_it_may_have_missed_and_takes_its_encoding() {
    let world = World::new();
    world.write("legacy", legacy(WINDOWS_1251, "key=я\n"));
    world.write("utf8", "key=я\n");
    let mut host = world.host();
    let replace = json!({"path": ".", "pattern": "я", "replacement": "ю"});

    let dry_run = with(replace.clone(), json!({"dryRun": true}));
    let reply = host.tool("replace_in_files", dry_run).ok();
    assert!(
        reply.contains("guess of the encoding in 1 (legacy)"),
        "{reply}"
    );

    let named = with(replace, json!({"encoding": "windows-1251"}));
    host.tool("replace_in_files", named).ok();
    assert_eq!(world.bytes("legacy"), legacy(WINDOWS_1251, "key=ю\n"));
    assert_eq!(world.text("utf8"), "key=ю\n");
}

#[test]
fn no_byte_of_a_character_is_matched_by_itself() {
    let japanese = "これは日本語で書かれた設定ファイルの表示と説明です。";
    let world = World::new();
    let mut host = world.host();
    for (encoding, prose) in [
        (SHIFT_JIS, japanese),
        (ISO_2022_JP, japanese),
        (GBK, "这是一个用中文写的配置文件的说明，其中有繁體的東西。"),
        (BIG5, "這是一個用中文寫的設定檔案的說明，功能許多。"),
        (EUC_KR, "이것은 한국어로 작성된 설정 파일의 설명입니다 똠"),
    ] {
        let stored = legacy(encoding, prose);
        let half = char::from(*stored.iter().rfind(|b| b.is_ascii_graphic()).unwrap());
        for filler in [0, 40_000] {
            let text = |last| format!("{}{prose}\n{last}\n", "....\n".repeat(filler));
            world.write("a", legacy(encoding, &text(half)));
            let query = json!({"path": "a", "pattern": half, "literal": true});

            let count = with(query.clone(), json!({"output": "count"}));
            assert_eq!(host.tool("search_content", count).ok(), "a:1", "{prose}");
            let replace = with(query, json!({"replacement": "~"}));
            host.tool("replace_in_files", replace).ok();
            assert!(world.bytes("a") == legacy(encoding, &text('~')), "{prose}");
        }
    }
}

#[test]
fn a_long_iso_2022_jp_line_continues_over_pages() {
    let line = "日本語の長い行".repeat(200) + &"語ab".repeat(700);
    let world = World::new();
    world.write("a", legacy(ISO_2022_JP, &line));
    world.write("log", "\x1b[31mred\x1b(B \x1b$B!\n");
    let mut host = world.serve(&[&world.root, "--max-output", "1024"]);

    for first in [json!({}), json!({"encoding": "iso-2022-jp"})] {
        let mut arguments = with(first, json!({"path": "a"}));
        let mut whole = String::new();
        loop {
            let page = host.tool("read_text_file", arguments.clone()).ok();
            let Some((text, note)) = page.split_once("\n[Cut: ") else {
                whole += &page;
                break;
            };
            whole += text;
            let more = &note[note.find('{').unwrap()..note.len() - 1];
            arguments = with(arguments, serde_json::from_str(more).unwrap());
        }
        assert_eq!(whole, line);
    }
    let tail = host
        .tool("read_text_file", json!({"path": "a", "tail": 1}))
        .ok();
    assert!(line.ends_with(tail.split_once('\n').unwrap().0));
    assert_eq!(host.info("log", "encoding"), "utf-8");
}

#[test]
fn a_match_does_not_run_over_lines_that_end_in_cr() {
    let world = World::new();
    world.write("a", "# note\rkept\r");
    let mut host = world.host();
    let replace = |pattern| json!({"path": "a", "pattern": pattern, "replacement": ""});

    host.tool("replace_in_files", replace(r"#[^\n]*"))
        .invalid()
        .mentions("CR alone");
    host.tool("replace_in_files", replace("#.*")).ok();
    assert_eq!(world.text("a"), "\rkept\r");
}

#[test]
fn a_diff_shows_iso_2022_jp_as_the_ascii_that_other_programs_see() {
    let world = World::new();
    world.write("a", "\x1b$Bls\x1b(B\nold\n");

    let diff = world.host().edit("a", "old", "new").ok();
    assert!(diff.contains("$Bls"), "{diff}");
}

#[test]
fn iso_2022_jp_is_read_in_chunks_of_any_length() {
    let line = "日本語ab語c日本\n語";
    let world = World::new();
    world.write("a", legacy(ISO_2022_JP, line));
    let size = world.bytes("a").len() as u64;
    let mut peer = world.reader();

    for length in 1..9 {
        let mut whole = String::new();
        let mut offset = 0;
        while offset < size {
            let range = json!({"path": "a", "offset": offset, "length": length});
            let named = with(range, json!({"encoding": "iso-2022-jp"}));
            let chunk: Value = peer.call("files/read", named).ok();
            whole += chunk["content"].as_str().unwrap();
            offset += chunk["bytesRead"].as_u64().unwrap();
        }
        assert_eq!(whole, line, "{length}");
    }
}

#[test]
fn legacy_text_is_found_after_any_amount_of_ascii() {
    let prose = "これは日本語で書かれた設定ファイルの表示と説明です。";
    let filler = format!("{}\n", ".".repeat(1023)).repeat(65 << 10);
    let world = World::new();
    let mut host = world.host();
    for encoding in [SHIFT_JIS, ISO_2022_JP] {
        world.write(
            "log",
            [filler.as_bytes(), &legacy(encoding, prose)].concat(),
        );
        let query = json!({"path": ".", "pattern": "日本語"});
        let found = host.tool("search_content", query).ok();
        assert!(found.contains(prose), "{found}");
    }
}
