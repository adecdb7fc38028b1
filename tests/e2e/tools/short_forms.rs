//! The short forms of search and tree, `maxResults`, `multiline` and line numbers.

use serde_json::{Value, json};

use super::{relative_lines, utf16le};
use crate::support::tools::with;
use crate::support::{Code, Peer, World};

#[track_caller]
fn search(host: &mut Peer, more: Value) -> String {
    let arguments = with(json!({"path": ".", "pattern": "hit"}), more);
    host.tool("search_content", arguments).ok()
}

/// Each page without its note, by following the notes.
#[track_caller]
fn pages(host: &mut Peer, tool: &str, mut arguments: Value) -> Vec<String> {
    let mut pages = Vec::new();
    loop {
        let reply = host.tool(tool, arguments.clone()).ok();
        assert!(reply.len() <= 1024 && pages.len() < 2000, "{reply}");
        let Some((shown, note)) = reply.rsplit_once("\n[Cut: ") else {
            pages.push(reply);
            return pages;
        };
        pages.push(shown.to_owned());
        let next = &note[note.find('{').unwrap()..note.len() - 1];
        arguments = with(arguments, serde_json::from_str(next).unwrap());
    }
}

fn small_pages(world: &World) -> Peer {
    world.serve(&[&world.root, "--max-output", "1024"])
}

#[test]
fn each_form_of_a_search_has_paths_relative_to_its_start() {
    let world = World::new();
    world.write("src/a", "hit hit\n2\n3\n4\nhit\n");
    world.write("src/ui/b", "1\nhit\n");
    let mut host = world.host();

    for (more, expected) in [
        (json!({"output": "files"}), "src/a\nsrc/ui/b"),
        (json!({"output": "count", "path": "src"}), "a:2\nui/b:1"),
        (
            json!({"output": "count", "path": "src/a", "context": 2}),
            "a:2",
        ),
        (
            json!({"output": "grouped", "context": 1}),
            "src/a\n1:hit hit\n2-2\n--\n4-4\n5:hit\n\nsrc/ui/b\n1-1\n2:hit",
        ),
        (json!({"output": "grouped", "path": "src/ui/b"}), "b\n2:hit"),
    ] {
        assert_eq!(search(&mut host, more), expected);
    }
    for bad in [json!({"output": "json"}), json!({"maxResults": 0})] {
        let arguments = with(json!({"path": ".", "pattern": "hit"}), bad);
        host.tool("search_content", arguments).invalid();
    }
}

#[test]
fn every_form_is_paged_without_a_gap_or_a_repeat() {
    let world = World::new();
    let mut expected = Vec::new();
    for file in 0..60 {
        let path = format!("d{}/a:file-with-a-long-name-{file:02}", file / 20);
        let count = if file == 7 { 300 } else { 1 + file % 3 };
        world.write(&path, "hit\nend\nother\n".repeat(count));
        expected.push((path, count));
    }
    let lines_of = |more: Value, limit: Value| {
        // So many pages use up a session's search rate, which a new search does not wait for.
        let mut host = small_pages(&world);
        let pattern = json!({"path": ".", "pattern": "hit\nend", "multiline": true});
        let arguments = with(with(pattern, more), json!({"maxResults": limit}));
        let all = pages(&mut host, "search_content", arguments).join("\n");
        relative_lines(&world, &all)
    };
    let files: Vec<_> = expected.iter().map(|(path, _)| path.clone()).collect();
    let mut counts = Vec::new();
    let mut lines = Vec::new();
    for (path, count) in &expected {
        counts.push(format!("{path}:{count}"));
        for first in (1..3 * count).step_by(3) {
            lines.extend([
                format!("{path}:{first}:hit"),
                format!("{path}:{}:end", first + 1),
            ]);
        }
    }

    for limit in [json!(null), json!(7)] {
        assert_eq!(lines_of(json!({"output": "files"}), limit.clone()), files);
        assert_eq!(lines_of(json!({"output": "count"}), limit.clone()), counts);
        assert_eq!(lines_of(json!({}), limit.clone()), lines);
        let mut path = String::new();
        let mut ungrouped = Vec::new();
        for line in lines_of(json!({"output": "grouped"}), limit) {
            if line.starts_with('d') {
                path = line;
            } else if !line.is_empty() {
                ungrouped.push(format!("{path}:{line}"));
            }
        }
        assert_eq!(ungrouped, lines);
    }
}

#[test]
fn max_results_keeps_a_match_whole_with_its_context() {
    let world = World::new();
    world.write("a", "hit\nend\nhit\nend\n5\n6\nhit\nend\n9\n");
    world.write("b", "1\nhit\nend\n");
    let more = json!({"output": "grouped", "multiline": true, "context": 1, "maxResults": 1});
    let arguments = with(json!({"path": ".", "pattern": r"hit\r?\nend"}), more);

    assert_eq!(
        pages(&mut world.host(), "search_content", arguments),
        [
            "a\n1:hit\n2:end",
            "a\n3:hit\n4:end\n5-5",
            "a\n6-6\n7:hit\n8:end\n9-9",
            "b\n1-1\n2:hit\n3:end"
        ]
    );
}

#[test]
fn multiline_works_in_any_encoding_and_past_the_first_buffer() {
    let world = World::new();
    world.write("crlf", "é\r\ntwo\r\n");
    world.write("long", "filler\n".repeat(50_000) + "é\ntwo");
    world.write("wide", utf16le("\u{feff}é\ntwo\n"));
    let more = json!({"pattern": r"^é\r?\ntwo$", "multiline": true, "output": "grouped"});

    assert_eq!(
        search(&mut world.host(), more),
        "crlf\n1:é\n2:two\n\nlong\n50001:é\n50002:two\n\nwide\n1:é\n2:two"
    );
}

#[test]
fn the_largest_page_of_the_shortest_lines_is_answered() {
    let world = World::new();
    world.write("a", "\n".repeat(80_000));
    world.write("b", "\n".repeat(400_000));
    let mut host = world.serve(&[&world.root, "--max-output", "4MiB"]);

    let found = search(&mut host, json!({"pattern": "^", "output": "grouped"}));

    assert!(found.contains("\n80000:\n\nb\n1:\n") && found.contains("[Cut: "));
    host.finish_quietly();
}

#[test]
fn the_log_and_the_quota_have_just_the_files_that_a_search_showed() {
    for (output, bytes) in [("lines", 3), ("grouped", 3), ("files", 5), ("count", 5)] {
        let world = World::new();
        world.write("first", "hit\n");
        world.write("later", "hit\n");
        let limit = format!("limits.read_bytes = {bytes}");
        let profile = world.write(&format!("{}/p.toml", world.home), limit);
        let mut host = world.serve(&["--profile", &profile, &world.root]);
        let arguments = json!({"path": ".", "pattern": "hit", "output": output, "maxResults": 1});

        host.tool("search_content", arguments.clone()).ok();
        host.tool("search_content", arguments)
            .fails(Code::QuotaExceeded);

        host.finish();
        let log = world.cli(&["log", "--json"]).succeeds();
        assert!(log.contains("/first") && !log.contains("/later"), "{log}");
    }
}

#[test]
fn a_text_tree_is_indented_and_a_later_page_starts_with_its_folders() {
    let world = World::new();
    world.mkdir("empty");
    world.write("odd\nname", "");
    let names: Vec<_> = (100..400).map(|number| format!("    {number}")).collect();
    for name in &names {
        world.write(&format!("src/ui/{}", name.trim()), "");
    }
    let mut host = small_pages(&world);
    let tree = json!({"path": ".", "format": "text"});

    let top = host.tool("directory_tree", with(tree.clone(), json!({"depth": 2})));
    assert_eq!(top.ok(), "empty/\nodd\\nname\nsrc/\n  ui/");
    let all = pages(&mut host, "directory_tree", tree.clone());
    let files = all
        .iter()
        .flat_map(|page| page.split_once("src/\n  ui/\n").unwrap().1.lines());
    assert!(all.len() > 2);
    assert_eq!(files.collect::<Vec<_>>(), names);
    for bad in [json!({"depth": 0}), json!({"depth": 1, "maxDepth": 2})] {
        host.tool("directory_tree", with(tree.clone(), bad))
            .invalid();
    }
}

#[test]
fn lines_are_numbered_in_every_selection() {
    let world = World::new();
    world.write("a", "one\r\n\nthree");
    world.write("wide", utf16le("\u{feff}é\nü\n"));
    world.write("empty", "");
    let mut host = world.host();

    for (more, expected) in [
        (json!({}), "1|one\r\n2|\n3|three"),
        (json!({"head": 2}), "1|one\r\n2|"),
        (json!({"tail": 2}), "2|\n3|three"),
        (json!({"tail": 0}), ""),
        (json!({"startLine": 2, "endLine": 2}), "2|\n"),
        (json!({"startByte": 8}), "3|ree"),
        (json!({"path": "wide"}), "1|é\n2|ü\n"),
        (json!({"path": "wide", "tail": 1}), "2|ü"),
        (json!({"path": "empty"}), ""),
    ] {
        let arguments = with(json!({"path": "a", "lineNumbers": true}), more);
        assert_eq!(host.tool("read_text_file", arguments).ok(), expected);
    }
}

#[test]
fn numbered_pages_fit_and_keep_counting() {
    let world = World::new();
    world.write("a", "\n".repeat(3000));
    world.write("long", format!("\n{}", "x".repeat(3000)));
    let mut host = small_pages(&world);
    let read = json!({"path": "a", "lineNumbers": true});
    let expected: Vec<_> = (1..=3000).map(|number| format!("{number}|")).collect();

    let all = pages(&mut host, "read_text_file", read.clone()).join("\n");
    assert_eq!(all.lines().collect::<Vec<_>>(), expected);
    let tail = pages(
        &mut host,
        "read_text_file",
        with(read.clone(), json!({"tail": 1000})),
    );
    assert!(tail[0].ends_with("2999|\n3000|") && tail[1].starts_with("2001|\n"));
    let long = pages(
        &mut host,
        "read_text_file",
        with(read, json!({"path": "long"})),
    );
    let parts = long[1..]
        .iter()
        .map(|part| part.strip_prefix("2|").unwrap());
    assert_eq!(parts.collect::<String>(), "x".repeat(3000));
}
