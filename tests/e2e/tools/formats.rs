//! Someone who switches from the official server gets the output that their prompts and scripts expect.

use std::fs::File;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use crate::support::tools::{edit_of, with};
use crate::support::{Code, MIB, World};

#[test]
fn a_folder_is_listed_in_byte_order_with_its_dotfiles() {
    let world = World::new();
    for name in ["b.txt", "Z.txt", ".hidden"] {
        world.write(name, "");
    }
    world.mkdir("empty");
    world.symlink("empty", "link");
    let mut host = world.host();

    assert_eq!(
        host.tool("list_directory", json!({"path": "."})).ok(),
        "[FILE] .hidden\n[FILE] Z.txt\n[FILE] b.txt\n[DIR] empty\n[FILE] link"
    );
    assert_eq!(
        host.tool("list_directory", json!({"path": "empty"})).ok(),
        ""
    );
}

#[test]
fn a_name_cannot_forge_a_line_of_a_listing() {
    let world = World::new();
    world.write("a\n[DIR] b", "");

    assert_eq!(
        world
            .host()
            .tool("list_directory", json!({"path": "."}))
            .ok(),
        "[FILE] a\\n[DIR] b"
    );
}

#[test]
fn sizes_are_aligned_sorted_and_totalled() {
    let world = World::new();
    world.write("a.txt", [b'x'; 14]);
    world.write("B.txt", [b'x'; 2048]);
    world.mkdir("c");
    let mut host = world.host();
    let small = "[FILE] a.txt                                14 B";
    let large = "[FILE] B.txt                             2.00 KB";
    let rest = "[DIR] c                              \n\nTotal: 2 files, 1 directories\nCombined size: 2.01 KB";

    let by_name = host
        .tool("list_directory_with_sizes", json!({"path": "."}))
        .ok();
    let by_size = host
        .tool(
            "list_directory_with_sizes",
            json!({"path": ".", "sortBy": "size"}),
        )
        .ok();

    assert_eq!(by_name, format!("{small}\n{large}\n{rest}"));
    assert_eq!(by_size, format!("{large}\n{small}\n{rest}"));
}

#[test]
fn a_tree_is_json_indented_by_two() {
    let world = World::new();
    world.write("src/a.rs", "");
    world.mkdir("tmp");

    let expected = r#"[
  {
    "name": "src",
    "type": "directory",
    "children": [
      {
        "name": "a.rs",
        "type": "file"
      }
    ]
  },
  {
    "name": "tmp",
    "type": "directory",
    "children": []
  }
]"#;
    assert_eq!(
        world
            .host()
            .tool("directory_tree", json!({"path": "."}))
            .ok(),
        expected
    );
}

#[test]
fn changes_are_confirmed_in_the_callers_spelling() {
    let world = World::new();
    let mut host = world.host();

    let made = host.tool("create_directory", json!({"path": "./d"})).ok();
    let written = host.write_file("d/a", "x").ok();
    let moved = host
        .tool("move_file", json!({"source": "d/a", "destination": "b"}))
        .ok();

    assert_eq!(made, "Successfully created directory ./d");
    assert_eq!(written, "Successfully wrote to d/a");
    assert_eq!(moved, "Successfully moved d/a to b");
}

#[test]
fn an_edit_and_its_dry_run_give_the_same_fenced_diff() {
    let world = World::new();
    let before = "1\n2\n3\n4\n5\n6\n7";
    let path = world.write("a.txt", before);
    let mut host = world.host();
    let expected = format!(
        "```diff\nIndex: {path}\n{}\n--- {path}\toriginal\n+++ {path}\tmodified\n\
         @@ -2,6 +2,6 @@\n 2\n 3\n 4\n 5\n-6\n+six\n 7\n\\ No newline at end of file\n```\n\n",
        "=".repeat(67)
    );

    let preview = host
        .tool(
            "edit_file",
            with(edit_of("a.txt", "6", "six"), json!({"dryRun": true})),
        )
        .ok();
    assert_eq!(preview, expected);
    assert_eq!(world.text("a.txt"), before);
    assert_eq!(host.edit("a.txt", "6", "six").ok(), expected);
}

#[test]
fn the_fence_of_a_diff_outgrows_the_backticks_in_it() {
    let world = World::new();
    world.write("a.md", "````\nold\n````\n");

    let diff = world.host().edit("a.md", "old", "new").ok();

    assert!(
        diff.starts_with("`````diff\n") && diff.ends_with("\n`````\n\n"),
        "{diff}"
    );
}

#[test]
fn several_files_are_read_although_one_is_missing() {
    let world = World::new();
    world.write("a", "A");
    world.write("b", "B\n");

    let text = world
        .host()
        .tool("read_multiple_files", json!({"paths": ["a", "gone", "b"]}))
        .ok();

    let sections: Vec<_> = text.split("\n---\n").collect();
    assert_eq!([sections[0], sections[2]], ["a:\nA\n", "b:\nB\n\n"]);
    assert!(
        sections[1].starts_with("gone: Error - FILE_NOT_FOUND"),
        "{text}"
    );
}

#[test]
fn file_info_starts_with_the_official_lines() {
    let world = World::new();
    let path = world.write("a.txt", "one\ntwo");
    world.chmod("a.txt", 0o640);
    File::open(path)
        .unwrap()
        .set_modified(UNIX_EPOCH + Duration::from_secs(1_000_000_000))
        .unwrap();

    let info = world
        .host()
        .tool("get_file_info", json!({"path": "a.txt"}))
        .ok();

    let (keys, values): (Vec<_>, Vec<_>) = info
        .lines()
        .map(|line| line.split_once(": ").unwrap())
        .unzip();
    assert_eq!(
        keys.join(" "),
        "size created modified accessed isDirectory isFile permissions hardLinks lines encoding version"
    );
    assert_eq!(
        [values[0], values[2]],
        [
            "7",
            "Sun Sep 09 2001 01:46:40 GMT+0000 (Coordinated Universal Time)"
        ]
    );
    assert_eq!(values[4..10], ["false", "true", "640", "1", "2", "utf-8"]);
}

#[test]
fn media_is_one_block_typed_by_its_bytes() {
    let world = World::new();
    let mut host = world.host();
    let uri = format!("file://{}/a%20b.png", world.root);
    let plain = "application/octet-stream";

    for (bytes, kind, mime_type) in [
        (&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"[..], "image", "image/png"),
        (b"\xff\xd8\xff\xe0\0\x10JFIF", "image", "image/jpeg"),
        (b"GIF89a\x01\0\x01\0", "image", "image/gif"),
        (b"RIFF\x10\0\0\0WEBPVP8 ", "image", "image/webp"),
        (b"ID3\x04\0\0\0\0", "audio", "audio/mpeg"),
        (b"RIFF\x10\0\0\0WAVEfmt ", "audio", "audio/wav"),
        (b"OggS\0\x02\0\0", "audio", "audio/ogg"),
        (b"fLaC\0\0\0\x22", "audio", "audio/flac"),
        (b"%PDF-1.7\n", "resource", "application/pdf"),
        (b"BM\x1e\0\0\0\0\0\0\0\x1a\0", "resource", plain),
        (b"<svg/>", "resource", plain),
        (b"<html>404</html>", "resource", plain),
        (b"GIF is an old format", "resource", plain),
        (b"Save as WEBP, please", "resource", plain),
        (b"ID3 tags hold titles", "resource", plain),
        (b"", "resource", plain),
    ] {
        world.write("a b.png", bytes);
        let data = base64_simd::STANDARD.encode_to_string(bytes);
        let block = if kind == "resource" {
            json!({"type": kind, "resource": {"uri": uri, "mimeType": mime_type, "blob": data}})
        } else {
            json!({"type": kind, "mimeType": mime_type, "data": data})
        };
        let result = host.tool("read_media_file", json!({"path": "a b.png"})).0;
        assert_eq!(
            result,
            json!({"content": [block], "structuredContent": {"content": [block]}})
        );
    }
}

#[test]
fn media_never_makes_a_line_that_the_sdks_would_hang_up_on() {
    let world = World::new();
    world.write("fits.png", vec![0; 37 * MIB / 10]);
    world.write("huge.png", vec![0; 4 * MIB]);
    let mut host = world.host();

    host.send_tool("read_media_file", json!({"path": "fits.png"}));
    assert!((9 * MIB..10 * MIB).contains(&host.raw_line().len()));
    host.tool("read_media_file", json!({"path": "huge.png"}))
        .fails(Code::QuotaExceeded)
        .mentions("4.00 MB");
}

#[test]
fn the_allowed_folders_are_listed_with_their_limits() {
    let world = World::new();
    let docs = world.sibling("docs");

    let text = world
        .serve(&[&world.root, "--read", &docs])
        .tool("list_allowed_directories", json!({}))
        .ok();

    assert_eq!(
        text,
        format!("Allowed directories:\n{}\n{docs} (read-only)", world.root)
    );
}
