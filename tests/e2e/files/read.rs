//! `files/read` and `files/stat`: chunks, encodings and versions.

use serde_json::json;

use crate::support::{Code, MIB, World, assert_timestamp};

#[test]
fn a_read_returns_the_content_and_describes_it() {
    let world = World::new();
    let content = "print(\"héllo\\n\")\r\n\t\u{1}";
    world.write("main.py", content);

    let result = world.reader().read("main.py").ok();

    assert_eq!(result["content"], content);
    assert_eq!(result["size"], content.len());
    assert_eq!(result["bytesRead"], content.len());
    assert_eq!(result["eof"], true);
    assert_eq!(result["mimeType"], "text/x-python");
    assert_eq!(result.get("lockId"), Some(&json!(null)));
    assert!(result["version"].is_string());
}

#[test]
fn offset_and_length_pick_bytes() {
    let world = World::new();
    world.write("digits", "0123456789");
    let mut peer = world.reader();

    for (offset, length, content, eof) in
        [(2, 3, "234", false), (7, 3, "789", true), (50, 3, "", true)]
    {
        let result = peer
            .call(
                "files/read",
                json!({"path": "digits", "offset": offset, "length": length}),
            )
            .ok();
        assert_eq!(result["content"], content);
        assert_eq!(result["bytesRead"], content.len());
        assert_eq!(result["eof"], eof);
        assert_eq!(result["size"], 10);
    }
}

#[test]
fn a_chunk_is_one_mebibyte_by_default_and_four_at_most() {
    let world = World::new();
    world.write("large.txt", "x".repeat(5 * MIB));
    let mut peer = world.reader();

    assert_eq!(peer.read("large.txt").ok()["bytesRead"], MIB);

    let result = peer
        .call(
            "files/read",
            json!({"path": "large.txt", "length": 5 * MIB}),
        )
        .ok();
    assert_eq!(result["bytesRead"], 4 * MIB);
    assert_eq!(result["eof"], false);
}

#[test]
fn a_reply_stays_under_ten_mebibytes_however_much_escaping_it_needs() {
    let world = World::new();
    world.write("controls.txt", "\u{1}".repeat(2 * MIB));
    let mut peer = world.reader();

    peer.send(
        "files/read",
        json!({"path": "controls.txt", "length": 2 * MIB}),
    );
    let line = peer.raw_line();

    assert!(line.len() < 10 * MIB, "{} bytes", line.len());
    let reply: serde_json::Value = serde_json::from_str(&line).unwrap();
    assert_eq!(reply["result"]["eof"], false);
    assert_eq!(
        reply["result"]["bytesRead"],
        reply["result"]["content"].as_str().unwrap().len()
    );
}

#[test]
fn text_chunks_end_on_character_boundaries_and_add_up_to_the_file() {
    let text = "aé日本🦀🦀z";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let world = World::new();
    world.write("utf-8", text);
    world.write("utf-16le", utf16);
    world.write("shift_jis", b"a\x93\xfa\x96\x7b\x8c\xeab\x93\xfa");
    let mut peer = world.reader();

    for (encoding, expected) in [
        ("utf-8", text),
        ("utf-16le", text),
        ("shift_jis", "a日本語b日"),
    ] {
        for length in 4..=7 {
            let (mut offset, mut whole) = (0, String::new());
            loop {
                let params = json!({"path": encoding, "encoding": encoding, "offset": offset, "length": length});
                let chunk = peer.call("files/read", params).ok();
                whole += chunk["content"].as_str().unwrap();
                if chunk["eof"] == true {
                    break;
                }
                let read = chunk["bytesRead"].as_u64().unwrap();
                assert!((1..=length).contains(&read), "{chunk}");
                offset += read;
            }
            assert_eq!(whole, expected, "{encoding} in chunks of {length}");
        }
    }
}

#[test]
fn bytes_that_are_not_text_are_refused_and_base64_reads_them() {
    let world = World::new();
    world.write("image.png", b"\x89PNG\xff\x00");
    let mut peer = world.reader();

    peer.read("image.png")
        .fails(Code::InvalidParams)
        .mentions("base64");

    let result = peer
        .call(
            "files/read",
            json!({"path": "image.png", "encoding": "base64"}),
        )
        .ok();
    assert_eq!(result["content"], "iVBOR/8A");
    assert_eq!(result["bytesRead"], 6);
    assert_eq!(result["mimeType"], "image/png");
}

#[test]
fn an_encoding_is_any_whatwg_label() {
    let world = World::new();
    world.write("old.txt", b"caf\xe9");
    let mut peer = world.reader();

    assert_eq!(
        peer.call(
            "files/read",
            json!({"path": "old.txt", "encoding": "latin1"})
        )
        .ok()["content"],
        "café"
    );
    peer.call(
        "files/read",
        json!({"path": "old.txt", "encoding": "klingon"}),
    )
    .fails(Code::InvalidParams);
}

#[test]
fn a_missing_file_and_a_folder_get_their_own_errors() {
    let world = World::new();
    world.mkdir("src");
    let mut peer = world.reader();

    assert_eq!(
        peer.read("missing.txt").fails(Code::FileNotFound).data["path"],
        "missing.txt"
    );
    peer.stat("missing/a.txt").fails(Code::FileNotFound);
    peer.read("src").fails(Code::InvalidParams);
}

#[test]
fn stat_describes_a_path_and_its_version_follows_the_content() {
    let world = World::new();
    world.write("src/a.txt", "12345");
    let mut peer = world.reader();

    let before = peer.stat("src/a.txt").ok();
    assert_eq!(before["type"], "file");
    assert_eq!(before["size"], 5);
    assert_timestamp(&before["modified"]);
    assert_eq!(peer.read("src/a.txt").ok()["version"], before["version"]);
    assert_eq!(peer.stat("src").ok()["type"], "directory");

    world.save_by_rename("src/a.txt", "54321");
    assert_ne!(peer.stat("src/a.txt").ok()["version"], before["version"]);
}
