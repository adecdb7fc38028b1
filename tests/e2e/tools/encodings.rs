//! Files that are not plain UTF-8 with LF are read, searched and changed without damage.

use encoding_rs::{
    BIG5, GBK, ISO_8859_2, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252, WINDOWS_1254,
};
use serde_json::json;

use super::{legacy, relative_lines, utf16be, utf16le};
use crate::support::{Code, World};

const FRENCH: &str = "Le garçon a préféré la crème brûlée à côté du théâtre.";
const RUSSIAN: &str = "Съешь же ещё этих мягких французских булок, да выпей чаю.";
const JAPANESE: &str = "これは日本語で書かれた設定ファイルの説明です。";

struct Sample {
    encoding: &'static str,
    prose: &'static str,
    /// A line that is too short to tell the encoding by.
    word: &'static str,
    encode: fn(&str) -> Vec<u8>,
    bom: &'static [u8],
}

const SAMPLES: [Sample; 6] = [
    Sample {
        encoding: "utf-16le",
        prose: JAPANESE,
        word: "😀",
        encode: utf16le,
        bom: b"\xff\xfe",
    },
    Sample {
        encoding: "utf-16be",
        prose: RUSSIAN,
        word: "\u{a0a}",
        encode: utf16be,
        bom: b"\xfe\xff",
    },
    Sample {
        encoding: "utf-16le",
        prose: FRENCH,
        word: "é",
        encode: utf16le,
        bom: b"",
    },
    Sample {
        encoding: "windows-1252",
        prose: FRENCH,
        word: "àèì",
        encode: |t| legacy(WINDOWS_1252, t),
        bom: b"",
    },
    Sample {
        encoding: "windows-1251",
        prose: RUSSIAN,
        word: "я",
        encode: |t| legacy(WINDOWS_1251, t),
        bom: b"",
    },
    Sample {
        encoding: "shift_jis",
        prose: JAPANESE,
        word: "表",
        encode: |t| legacy(SHIFT_JIS, t),
        bom: b"",
    },
];

impl Sample {
    fn text(&self, lines_of_prose: usize) -> String {
        format!(
            "{}key={}\r\n",
            format!("{}\r\n", self.prose).repeat(lines_of_prose),
            self.word
        )
    }

    fn bytes(&self, text: &str) -> Vec<u8> {
        [self.bom, &(self.encode)(text)].concat()
    }
}

#[test]
fn a_file_reads_the_same_whole_and_line_by_line() {
    let world = World::new();
    let mut host = world.host();

    for sample in SAMPLES {
        world.write("a", sample.bytes(&sample.text(3)));

        assert_eq!(host.read_text("a").ok(), sample.text(3));
        assert_eq!(
            host.tool("read_text_file", json!({"path": "a", "startLine": 4}))
                .ok(),
            sample.text(0)
        );
        assert_eq!(
            host.tool("read_text_file", json!({"path": "a", "tail": 1}))
                .ok(),
            sample.text(0).trim_end()
        );
        assert_eq!(
            [host.info("a", "encoding"), host.info("a", "lines")],
            [sample.encoding, "4"]
        );
    }
}

#[test]
fn a_search_finds_and_shows_decoded_text_in_small_and_large_files() {
    let world = World::new();
    let mut host = world.host();

    for sample in SAMPLES {
        for lines in [3, 4000] {
            world.write("a", sample.bytes(&sample.text(lines)));
            let line = format!("key={}", sample.word);

            for pattern in ["^key", &line] {
                let found = host
                    .tool("search_content", json!({"path": ".", "pattern": pattern}))
                    .ok();
                let expected = format!("a:{}:{line}", lines + 1);
                assert_eq!(
                    relative_lines(&world, &found),
                    [expected],
                    "{pattern} in {}",
                    sample.encoding
                );
            }
        }
    }
}

#[test]
fn edits_and_appends_are_written_in_the_files_encoding() {
    let world = World::new();
    let mut host = world.host();

    for sample in SAMPLES {
        let word = sample.word;
        world.write("a", sample.bytes(&sample.text(3)));

        host.edit("a", &format!("key={word}"), &format!("{word}\nkey={word}"))
            .ok();
        host.tool(
            "write_file",
            json!({"path": "a", "content": word, "append": true}),
        )
        .ok();

        let expected = sample.text(3).replace("key=", &format!("{word}\r\nkey=")) + word;
        assert_eq!(
            world.bytes("a"),
            sample.bytes(&expected),
            "{}",
            sample.encoding
        );
    }
}

#[test]
fn a_character_that_the_encoding_lacks_is_refused() {
    let world = World::new();
    let before = legacy(WINDOWS_1252, FRENCH);
    world.write("a", &before);
    let mut host = world.host();

    host.edit("a", "crème", "🍦")
        .invalid()
        .mentions("windows-1252")
        .mentions("write_file");
    host.tool(
        "write_file",
        json!({"path": "a", "content": "🍦", "append": true}),
    )
    .invalid()
    .mentions("write_file");

    assert_eq!(world.bytes("a"), before);
}

#[test]
fn line_ends_a_bom_and_damage_outside_the_match_survive_an_edit() {
    let world = World::new();
    let mut host = world.host();
    let cases: [(&[u8], &[u8]); 6] = [
        (b"a\r\nold\r\nb\r\n", b"a\r\nnew\r\nline\r\nb\r\n"),
        (b"a\nold\r\nb\n", b"a\nnew\r\nline\r\nb\n"),
        (b"a\r\nold\nb\rc\r\n", b"a\r\nnew\nline\nb\rc\r\n"),
        (b"a\r\nold", b"a\r\nnew\r\nline"),
        (b"\xef\xbb\xbfold\n", b"\xef\xbb\xbfnew\nline\n"),
        (
            b"\xc3\xa9\xc3\xa9 \xff old\n",
            b"\xc3\xa9\xc3\xa9 \xff new\nline\n",
        ),
    ];

    for (before, after) in cases {
        world.write("a", before);
        host.edit("a", "old", "new\nline").ok();
        assert_eq!(
            world.bytes("a").escape_ascii().to_string(),
            after.escape_ascii().to_string()
        );
    }
}

#[test]
fn a_character_across_the_end_of_the_sample_does_not_hide_that_a_file_is_utf8() {
    let world = World::new();
    let mut host = world.host();

    for sample_bytes in [8000, 64 * 1024, 128 * 1024] {
        world.write("a", "x".repeat(sample_bytes - 1) + "é\nné\n");

        assert_eq!(host.info("a", "encoding"), "utf-8");
        let found = host
            .tool("search_content", json!({"path": ".", "pattern": "né"}))
            .ok();
        assert_eq!(relative_lines(&world, &found), ["a:2:né"]);
    }
}

#[test]
fn an_encoding_that_shows_only_after_much_ascii_is_found_by_every_tool() {
    let world = World::new();
    let mut host = world.host();
    let utf8 = Sample {
        encoding: "utf-8",
        prose: RUSSIAN,
        word: "я",
        encode: |t| t.into(),
        bom: b"",
    };

    for sample in SAMPLES
        .iter()
        .filter(|sample| !sample.encoding.starts_with("utf-16"))
        .chain([&utf8])
    {
        // The first three put the change from ASCII at the end of a first read.
        for ascii in [7998, 64 * 1024 - 2, 128 * 1024 - 2, 300_000] {
            let text = format!("{}\n{}", "x".repeat(ascii), sample.text(3));
            let line = format!("key={}", sample.word);
            world.write("a", sample.bytes(&text));

            assert_eq!(host.info("a", "encoding"), sample.encoding);
            assert_eq!(
                host.tool("read_text_file", json!({"path": "a", "tail": 1}))
                    .ok(),
                line
            );
            for pattern in ["^key", &line] {
                let found = host
                    .tool("search_content", json!({"path": ".", "pattern": pattern}))
                    .ok();
                assert_eq!(relative_lines(&world, &found), [format!("a:5:{line}")]);
            }
            host.tool(
                "write_file",
                json!({"path": "a", "content": line, "append": true}),
            )
            .ok();
            assert!(
                world.bytes("a") == sample.bytes(&(text + &line)),
                "{} after {ascii}",
                sample.encoding
            );
        }
    }
}

#[test]
fn a_short_line_of_another_language_keeps_its_encoding() {
    let world = World::new();
    let mut host = world.host();

    for (encoding, text) in [
        (WINDOWS_1250, "Plik nie został zapisany\n"),
        (ISO_8859_2, "Zażółć gęślą jaźń\n"),
        (WINDOWS_1250, "Soubor nelze otevřít\n"),
        (WINDOWS_1254, "Dosya bulunamadı\n"),
        (WINDOWS_1251, "// Привет мир\n"),
        (SHIFT_JIS, "// 設定ファイル\n"),
        (GBK, "// 无法打开文件\n"),
        (BIG5, "// 無法開啟檔案\n"),
    ] {
        world.write("a", legacy(encoding, text));
        let read = host.read_text("a").ok();
        assert_eq!(read.split_once('[').unwrap().0, text);
    }
}

#[test]
fn after_64_mib_of_ascii_a_read_is_right_and_an_append_needs_the_encoding() {
    let world = World::new();
    let mut host = world.host();
    let ascii = ("x".repeat(1023) + "\n").repeat(65 * 1024);
    let end = legacy(WINDOWS_1251, &format!("{RUSSIAN}\nя\n"));
    world.write("a", [ascii.as_bytes(), &end].concat());
    let tail = |lines: u32| json!({"path": "a", "tail": lines});

    assert_eq!(host.tool("read_text_file", tail(1)).ok(), "я");
    let mut append = json!({"path": "a", "content": "ещё", "append": true});
    host.tool("write_file", append.clone())
        .fails(Code::InvalidParams)
        .mentions("get_file_info");
    append["encoding"] = host.info("a", "encoding").into();
    host.tool("write_file", append).ok();

    assert!(world.bytes("a")[ascii.len()..] == [end, legacy(WINDOWS_1251, "ещё")].concat());
}
