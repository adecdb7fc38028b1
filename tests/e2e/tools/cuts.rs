//! Every reply is within the bound, and a model that follows the notes gets exactly the whole result.

use encoding_rs::{SHIFT_JIS, WINDOWS_874, WINDOWS_1252};
use serde_json::{Value, json};

use super::{legacy, relative_lines, utf16be, utf16le};
use crate::support::tools::{edit_of, with};
use crate::support::{Peer, World};

/// A session, and the bound on its replies.
struct Bounded {
    host: Peer,
    bound: usize,
}

/// The smallest bound, and the default one.
fn sessions(world: &World) -> [Bounded; 2] {
    [
        Bounded {
            host: world.serve(&[&world.root, "--max-output", "1024"]),
            bound: 1024,
        },
        Bounded {
            host: world.host(),
            bound: 64 * 1024,
        },
    ]
}

/// The arguments that a note ends with.
fn continuation(note: &str) -> Value {
    let arguments = &note[note.find('{').expect("the note gives arguments")..];
    serde_json::from_str(arguments.strip_suffix(']').unwrap_or(arguments)).unwrap()
}

/// What a reply shows, and the arguments that continue it.
fn split_note(reply: &str) -> (&str, Option<Value>) {
    match reply.rsplit_once("\n[Cut: ") {
        Some((shown, note)) => (shown, Some(continuation(note))),
        None => (reply, None),
    }
}

impl Bounded {
    #[track_caller]
    fn call(&mut self, tool: &str, arguments: Value) -> String {
        let reply = self.host.tool(tool, arguments).ok();
        assert!(
            reply.len() <= self.bound,
            "{} bytes are over {}: {reply:.2000}",
            reply.len(),
            self.bound
        );
        reply
    }

    /// `unit`, often enough to fill several replies.
    fn plenty(&self, unit: &str) -> String {
        unit.repeat(3 * self.bound / unit.len() + 1)
    }

    /// Follows each note, with its arguments alone and then with them added to the call before.
    #[track_caller]
    fn read_to_end(&mut self, path: &str, selection: Value) -> String {
        let text = self.follow_notes(path, selection.clone(), |_, note| note);
        assert_same_text(&self.follow_notes(path, selection, with), &text);
        text
    }

    #[track_caller]
    fn follow_notes(
        &mut self,
        path: &str,
        selection: Value,
        combine: fn(Value, Value) -> Value,
    ) -> String {
        let (mut text, mut next, mut replies) = (String::new(), Some(selection), 0);
        while let Some(selection) = next {
            let reply = self.call(
                "read_text_file",
                with(selection.clone(), json!({"path": path})),
            );
            let (shown, rest) = split_note(&reply);
            assert!(!shown.is_empty(), "no progress: {reply}");
            text += shown;
            // The newline before the note is the file's own, unless the cut is inside a line.
            if rest
                .as_ref()
                .is_some_and(|rest| rest.get("startByte").is_none_or(|skip| skip == 0))
            {
                text.push('\n');
            }
            (next, replies) = (rest.map(|note| combine(selection, note)), replies + 1);
        }
        assert!(replies > 1, "nothing was cut");
        text
    }

    /// Every page of a list or a search, without the notes.
    #[track_caller]
    fn pages(&mut self, tool: &str, arguments: Value) -> Vec<String> {
        let (mut pages, mut next) = (Vec::new(), Some(json!({})));
        while let Some(cursor) = next {
            let reply = self.call(tool, with(arguments.clone(), cursor.clone()));
            let (shown, rest) = split_note(&reply);
            assert_ne!(rest, Some(cursor), "no progress");
            pages.push(shown.to_owned());
            next = rest;
        }
        assert!(pages.len() > 1, "nothing was cut");
        pages
    }

    /// The path of every file in every page of a tree.
    #[track_caller]
    fn files_in_tree(&mut self, path: &str) -> Vec<String> {
        let (mut files, mut next) = (Vec::new(), Some(json!({})));
        while let Some(cursor) = next {
            let reply = self.call("directory_tree", with(cursor, json!({"path": path})));
            let mut nodes: Vec<Value> = serde_json::from_str(&reply).expect("a cut tree is JSON");
            let note = nodes.pop_if(|node| node["type"] == "note");
            collect_files(&nodes, &format!("{path}/"), &mut files);
            next = note.map(|note| continuation(note["name"].as_str().unwrap()));
        }
        files
    }

    /// Makes enough files to fill several replies, and returns their paths in the order of a walk.
    fn populate(&self, world: &World, folders: &[&str]) -> (String, Vec<String>) {
        let top = self.bound.to_string();
        let endings = [
            "x".repeat(90),
            "語".repeat(50),
            format!("100% \"{}\":1", "y".repeat(70)),
        ];
        let mut files = Vec::new();
        for folder in folders {
            for number in 0..self.bound / 70 / folders.len() + 6 {
                files.push(format!("{top}/{folder}{number:04}-{}", endings[number % 3]));
            }
        }
        for file in &files {
            world.write(file, "hay\nneedle\n");
        }
        (top, files)
    }
}

fn collect_files(nodes: &[Value], folder: &str, files: &mut Vec<String>) {
    for node in nodes {
        let path = format!("{folder}{}", node["name"].as_str().unwrap());
        match node["children"].as_array() {
            Some(children) => collect_files(children, &format!("{path}/"), files),
            None => files.push(path),
        }
    }
}

/// A walk takes `a/` and all that is in it before `a-b/`, although `-` sorts before `/`.
const FOLDERS: &[&str] = &["a/", "a/deep/", "a-b/", "z"];

fn numbered_lines(count: usize) -> Vec<String> {
    (1..=count)
        .map(|number| format!("{number} {}\n", "é語😀 ".repeat(number % 9)))
        .collect()
}

#[track_caller]
fn assert_same_text(found: &str, expected: &str) {
    let agreeing = found
        .chars()
        .zip(expected.chars())
        .take_while(|(a, b)| a == b)
        .count();
    let near = |text: &str| {
        text.chars()
            .skip(agreeing.saturating_sub(10))
            .take(40)
            .collect::<String>()
    };
    assert!(
        found == expected,
        "at character {agreeing}, {:?} should be {:?}",
        near(found),
        near(expected)
    );
}

#[test]
fn a_long_file_is_read_to_its_end_or_to_the_end_of_the_range() {
    let world = World::new();
    for mut session in sessions(&world) {
        let lines = numbered_lines(session.bound / 10);
        world.write("a", lines.concat());
        let last = lines.len() - 5;

        assert_same_text(&session.read_to_end("a", json!({})), &lines.concat());
        assert_same_text(
            &session.read_to_end("a", json!({"head": last})),
            &lines[..last].concat(),
        );
        let range = json!({"startLine": 7, "endLine": last});
        assert_same_text(&session.read_to_end("a", range), &lines[6..last].concat());
    }
}

#[test]
fn an_endless_line_is_cut_between_characters() {
    let world = World::new();
    for mut session in sessions(&world) {
        for unit in ["x", "é", "a語😀", "\"\\\t"] {
            let text = format!("short\r\n{}\r\nlast", session.plenty(unit));
            world.write("a", &text);

            assert_same_text(&session.read_to_end("a", json!({})), &text);
        }
    }
}

#[test]
fn a_note_can_be_added_to_a_call_that_has_a_head_or_a_start_byte() {
    let world = World::new();
    for mut session in sessions(&world) {
        let lines = numbered_lines(session.bound / 10);
        let text = format!("{}\n{}", session.plenty("x"), lines.concat());
        world.write("a", format!("{text}beyond\n"));
        let last = lines.len() + 1;

        assert_same_text(&session.read_to_end("a", json!({"head": last})), &text);
        assert_same_text(
            &session.read_to_end("a", json!({"startByte": 5, "endLine": last})),
            &text[5..],
        );
    }
}

#[test]
fn other_encodings_are_cut_between_characters_too() {
    let world = World::new();
    for mut session in sessions(&world) {
        for end in ["", "\r\n"] {
            let wide = session.plenty(&format!("a😀\u{a0a}語😀{end}"));
            let french = session.plenty(&format!("Le garçon a préféré la crème à 5 €. {end}"));
            let japanese = session.plenty(&format!(
                "これは日本語で書かれた縺ゅ＞繧薙〒説明です。a{end}"
            ));

            for (bytes, text) in [
                (utf16le(&format!("\u{feff}{wide}")), &wide),
                (utf16be(&format!("\u{feff}{wide}")), &wide),
                (legacy(WINDOWS_1252, &french), &french),
                (legacy(SHIFT_JIS, &japanese), &japanese),
            ] {
                world.write("a", bytes);
                assert_same_text(&session.read_to_end("a", json!({})), text);
            }
        }
    }
}

#[test]
fn a_long_tail_keeps_its_end_and_says_where_it_starts() {
    let world = World::new();
    for mut session in sessions(&world) {
        let lines = numbered_lines(session.bound / 10);
        for (tail, count) in [(lines.concat(), lines.len()), (session.plenty("a語😀"), 1)] {
            let text = format!("before\nthe tail\n{tail}");
            for bytes in [
                text.clone().into_bytes(),
                utf16le(&format!("\u{feff}{text}")),
            ] {
                world.write("log", bytes);

                let reply = session.call("read_text_file", json!({"path": "log", "tail": count}));

                let (shown, rest) = split_note(&reply);
                assert!(
                    shown.len() > session.bound / 4 && tail.trim_end_matches('\n').ends_with(shown)
                );
                let rest = rest.unwrap();
                assert_same_text(&session.read_to_end("log", rest.clone()), &tail);
                assert_same_text(
                    &session.read_to_end("log", with(json!({"tail": count}), rest)),
                    &tail,
                );
            }
        }
    }
}

#[test]
fn several_files_share_one_reply_and_each_can_be_continued() {
    let world = World::new();
    world.write("small", "all of it");
    for mut session in sessions(&world) {
        let text = numbered_lines(session.bound / 10).concat();
        world.write("large", &text);

        let reply = session.call("read_multiple_files", json!({"paths": ["small", "large"]}));
        let section = reply
            .strip_prefix("small:\nall of it\n\n---\nlarge:\n")
            .unwrap();
        let (shown, rest) = split_note(section.trim_end());
        assert_same_text(
            &format!("{shown}\n{}", session.read_to_end("large", rest.unwrap())),
            &text,
        );

        for path in ["large", "missing", &"missing/".repeat(200)] {
            let reply = session.call("read_multiple_files", json!({"paths": vec![path; 1000]}));
            assert!(reply.contains("Ask again for the other"), "{reply}");
        }
    }
}

#[test]
fn a_large_folder_is_listed_in_pages() {
    let world = World::new();
    for mut session in sessions(&world) {
        let (top, files) = session.populate(&world, &[""]);
        let names = world.names(&top);

        let listed = session
            .pages("list_directory", json!({"path": top}))
            .join("\n");
        assert_same_text(&listed, &format!("[FILE] {}", names.join("\n[FILE] ")));

        let mut sized = Vec::new();
        for page in session.pages(
            "list_directory_with_sizes",
            json!({"path": top, "sortBy": "size"}),
        ) {
            let (rows, totals) = page.split_once("\n\n").unwrap();
            assert!(totals.starts_with(&format!("Total: {} files, 0 directories", files.len())));
            sized.extend(
                rows.lines()
                    .map(|row| row["[FILE] ".len()..].replace("11 B", "").trim().to_owned()),
            );
        }
        assert_eq!(sized, names);
    }
}

#[test]
fn a_large_tree_is_shown_and_searched_in_pages() {
    let world = World::new();
    for mut session in sessions(&world) {
        let (top, files) = session.populate(&world, FOLDERS);

        assert_eq!(session.files_in_tree(&top), files);

        let named = session.pages("search_files", json!({"path": top, "pattern": "*[0-9]-*"}));
        assert_eq!(relative_lines(&world, &named.join("\n")), files);

        let found = session.pages("search_content", json!({"path": top, "pattern": "needle"}));
        let expected: Vec<_> = files
            .iter()
            .map(|file| format!("{file}:2:needle"))
            .collect();
        assert_eq!(relative_lines(&world, &found.join("\n")), expected);
    }
}

#[test]
fn a_deep_tree_stays_within_the_bound() {
    let world = World::new();
    let files = ["a", "b"].map(|name| format!("top/{}{name}", "d/".repeat(14)));
    for file in &files {
        world.write(file, "");
    }

    for mut session in sessions(&world) {
        assert_eq!(session.files_in_tree("top"), files);
    }
}

#[test]
fn the_matches_of_one_file_are_paged_with_their_context() {
    let world = World::new();
    for mut session in sessions(&world) {
        let count = session.bound / 50;
        world.write("logs/a", "before\nneedle\nafter\nfar\n".repeat(count));
        let group = |index: usize| {
            let at = 4 * index + 2;
            [
                format!("logs/a-{}-before", at - 1),
                format!("logs/a:{at}:needle"),
                format!("logs/a-{}-after", at + 1),
            ]
        };

        for path in ["logs", "logs/a"] {
            let pages = session.pages(
                "search_content",
                json!({"path": path, "pattern": "needle", "context": 1}),
            );
            let mut found = relative_lines(&world, &pages.join("\n"));
            found.retain(|line| line != "--");
            assert_eq!(found, (0..count).flat_map(group).collect::<Vec<_>>());
        }
    }
}

#[test]
fn a_match_that_grows_when_it_is_decoded_still_fits() {
    let world = World::new();
    let thai = "ภาษาไทยเป็นภาษาที่มีระดับเสียงของคำแน่นอน".repeat(20);
    world.write("a", legacy(WINDOWS_874, &format!("{thai}needle{thai}\n")));

    for mut session in sessions(&world) {
        assert!(
            session
                .call("search_content", json!({"path": ".", "pattern": "needle"}))
                .contains("นneedleภ")
        );
    }
}

#[test]
fn a_long_diff_is_cut_but_the_whole_change_is_made() {
    let world = World::new();
    for mut session in sessions(&world) {
        let text = session.plenty("a line of the new text\n");
        let names = ["a", "b", "c", "d"];
        for name in names {
            world.write(name, "old");
        }

        let replies = [
            session.call(
                "write_file",
                json!({"path": "a", "content": text, "dryRun": true}),
            ),
            session.call("edit_file", edit_of("a", "old", &text)),
            session.call(
                "edit_files",
                json!({"files": (["b", "c", "d"].map(|name| edit_of(name, "old", &text)))}),
            ),
        ];

        assert!(replies.iter().all(|reply| reply.contains("Cut: ")));
        assert!(names.iter().all(|name| world.text(name) == text));
    }
}

#[test]
fn a_long_diff_gets_the_room_that_the_short_ones_leave() {
    let world = World::new();
    let mut session = Bounded {
        host: world.host(),
        bound: 64 * 1024,
    };
    let names: Vec<_> = (0..41).map(|number| number.to_string()).collect();
    for name in &names {
        world.write(name, "old\n");
    }

    for lines in [400, 6000, 20_000] {
        let mut files: Vec<_> = names
            .iter()
            .map(|name| edit_of(name, "old", "short"))
            .collect();
        files[0] = edit_of("0", "old\n", &"long line\n".repeat(lines));

        let reply = session.call("edit_files", json!({"files": files, "dryRun": true}));

        let note = reply
            .split_once("\\ Cut: ")
            .map(|(_, note)| note.split(' ').next().unwrap());
        assert_eq!(
            reply.matches("+long line\n").count() + note.map_or(0, |n| n.parse().unwrap()),
            lines
        );
        assert_eq!(reply.matches("+short\n").count(), 40);
        assert!(
            note.is_none() || reply.len() > session.bound / 4 * 3,
            "cut at {} bytes",
            reply.len()
        );
    }
}

#[test]
fn a_made_up_cursor_is_refused_and_an_empty_one_is_the_start() {
    let world = World::new();
    world.write("a", "x");
    let mut host = world.host();

    for (tool, arguments) in [
        ("list_directory", json!({"path": "."})),
        ("list_directory_with_sizes", json!({"path": "."})),
        ("directory_tree", json!({"path": "."})),
        ("search_files", json!({"path": ".", "pattern": "*"})),
        ("search_content", json!({"path": ".", "pattern": "x"})),
    ] {
        host.tool(tool, with(arguments.clone(), json!({"cursor": "../up"})))
            .invalid()
            .mentions("cursor");
        let first_page = host.tool(tool, arguments.clone()).ok();
        assert_eq!(
            host.tool(tool, with(arguments, json!({"cursor": ""}))).ok(),
            first_page
        );
    }
}
