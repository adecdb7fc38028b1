//! The three-way merge, as a function of bytes.

use std::path::Path;

use grantfs::testing::History;
use grantfs::testing::merge::{merge, without};

use super::append;
use crate::support::World;
use crate::support::session::session_id;

fn utf_16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn a_merge_keeps_every_encoding_and_line_end() {
    let forms: [fn(&str) -> Vec<u8>; 9] = [
        |text| text.into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| text.replace("é\n", "é\r\n").into(),
        |text| text.chars().map(|character| character as u8).collect(),
        |text| utf_16(&format!("\u{feff}{text}"), u16::to_le_bytes),
        // U+0A0A and U+0D0A hold the bytes of line ends.
        |text| utf_16(&text.replace('é', "\u{a0a}\u{d0a}😀"), u16::to_be_bytes),
        |text| utf_16(&text.replace('\n', "\r\n"), u16::to_le_bytes),
        |text| [utf_16(text, u16::to_le_bytes), vec![0, 0xd8]].concat(),
    ];
    for (index, form) in forms.into_iter().enumerate() {
        let before = form("a\noldé\nb\nc\nd\ne\n");
        let written = form("a\nnewé\nmore\nb\nc\nd\ne\n");
        let now = form("a\nnewé\nmore\nb\nc\nminé\ne\n");
        let wanted = form("a\noldé\nb\nc\nminé\ne\n");
        assert_eq!(merge(&written, &now, &before), Ok(wanted), "{index}");
        let refusal = merge(&written, &form("a\nmine\nb\nc\nd\ne\n"), &before).unwrap_err();
        assert!(refusal.contains("line 2\n    mine\n"), "{refusal}");
    }
}

#[test]
fn a_byte_order_mark_is_no_part_of_the_first_line() {
    let merged = merge(b"new\nb\n", "\u{feff}new\nb\n".as_bytes(), b"old\nb\n");
    assert_eq!(merged, Ok("\u{feff}old\nb\n".into()));
}

#[test]
fn encodings_are_not_mixed_and_binary_files_not_merged() {
    let legacy = b"caf\xe9\na\nb\n";
    let converted = "café\na\nb\n".as_bytes();
    for (now, why) in [
        ("café\na\nb\nthé\n".into(), "encoding"),
        (utf_16("café\na\nb\n", u16::to_le_bytes), "encoding"),
        (b"\0\0\n\n".into(), "binary"),
    ] {
        assert!(merge(converted, &now, legacy).unwrap_err().contains(why));
    }
    let merged = merge(converted, "café\na\nb\nc\n".as_bytes(), legacy);
    assert_eq!(merged, Ok(b"caf\xe9\na\nb\nc\n".into()));
}

#[test]
fn a_recorded_edit_or_append_is_taken_out_of_utf_16() {
    let form = |text: &str| utf_16(&format!("\u{feff}{text}"), u16::to_le_bytes);
    let world = World::new();
    world.write("file", form("a\r\nb\r\nc\r\n"));
    let mut host = world.host();
    host.edit("file", "b", "é").ok();
    append(&mut host, "file", "agent\r\n");
    let state = Path::new(&world.state).join("grantfs");
    let history = History::of(&state, &session_id(&world, &host));

    let now = form("user\r\na\r\né\r\nc\r\nagent\r\n");
    for (number, wanted) in [
        (1, "user\r\na\r\nb\r\nc\r\nagent\r\n"),
        (2, "user\r\na\r\né\r\nc\r\n"),
    ] {
        let step = &history.find(number).unwrap().unwrap().steps[0];
        assert_eq!(without(&history, step, &now), Ok(form(wanted)));
    }
}
