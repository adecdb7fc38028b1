//! Finding names and text, and what a walk leaves out.

use serde_json::{Value, json};

use super::relative_lines;
use crate::support::tools::with;
use crate::support::{MIB, Peer, World};

#[track_caller]
fn names(world: &World, host: &mut Peer, arguments: Value) -> Vec<String> {
    relative_lines(
        world,
        &host
            .tool("search_files", with(json!({"path": "."}), arguments))
            .ok(),
    )
}

#[track_caller]
fn lines(world: &World, host: &mut Peer, arguments: Value) -> Vec<String> {
    relative_lines(
        world,
        &host
            .tool("search_content", with(json!({"path": "."}), arguments))
            .ok(),
    )
}

fn project(files: &[&str]) -> World {
    let world = World::new();
    for file in files {
        world.write(file, "needle\n");
    }
    world
}

#[test]
fn a_glob_matches_at_any_depth_unless_it_has_a_slash() {
    let world = project(&[".x.ts", "a.ts", "src/b.ts", "src/ui/c.tsx"]);
    let mut host = world.host();

    for (arguments, expected) in [
        (
            json!({"pattern": "*.ts"}),
            &[".x.ts", "a.ts", "src/b.ts"][..],
        ),
        (json!({"pattern": "ui"}), &["src/ui"]),
        (json!({"pattern": "./?.ts"}), &["a.ts"]),
        (json!({"pattern": "src/*.ts*"}), &["src/b.ts"]),
        (
            json!({"pattern": "src/**/*.{ts,tsx}"}),
            &["src/b.ts", "src/ui/c.tsx"],
        ),
        (
            json!({"pattern": "*", "maxDepth": 1}),
            &[".x.ts", "a.ts", "src"],
        ),
        (
            json!({"pattern": "*.ts*", "excludePatterns": ["ui", ".*"]}),
            &["a.ts", "src/b.ts"],
        ),
        (
            json!({"pattern": "*", "excludePatterns": ["src/**"]}),
            &[".x.ts", "a.ts"],
        ),
        (
            json!({"pattern": "*", "excludePatterns": ["/src/**"]}),
            &[".x.ts", "a.ts"],
        ),
        (
            json!({"path": world.root, "pattern": world.path("src/*.ts")}),
            &["src/b.ts"],
        ),
        (json!({"pattern": "*.TS"}), &["No matches found"]),
    ] {
        assert_eq!(
            names(&world, &mut host, arguments.clone()),
            expected,
            "{arguments}"
        );
    }
}

#[test]
fn text_is_found_by_regex_or_literally() {
    let world = World::new();
    world.write("a.py", "def run(x):\r\n    Run.all()\r\n\r\n");
    world.write("docs/b.md", "run(x) it");
    world.write("c.bin", b"run(x)\0\0\0");
    let mut host = world.host();
    let (code, prose) = ("a.py:1:def run(x):", "docs/b.md:1:run(x) it");

    for (arguments, expected) in [
        (json!({"pattern": r"run\(\w\)"}), &[code, prose][..]),
        (json!({"pattern": "run(", "literal": true}), &[code, prose]),
        (json!({"pattern": "^run"}), &[prose]),
        (json!({"pattern": ":$"}), &[code]),
        (json!({"pattern": "^$"}), &["a.py:3:"]),
        (
            json!({"pattern": r"RUN\.", "ignoreCase": true}),
            &["a.py:2:    Run.all()"],
        ),
        (json!({"pattern": "run", "glob": "*.md"}), &[prose]),
        (
            json!({"pattern": "run", "excludePatterns": ["docs"]}),
            &[code],
        ),
        (json!({"pattern": "run", "path": "a.py"}), &[code]),
        (
            json!({"pattern": "walk", "path": "docs"}),
            &["No matches found"],
        ),
    ] {
        assert_eq!(
            lines(&world, &mut host, arguments.clone()),
            expected,
            "{arguments}"
        );
    }
}

#[test]
fn context_is_shown_as_grep_shows_it() {
    let world = World::new();
    world.write("a", "1\nhit\n3\n4\n5\nhit\nhit\n");

    let found = lines(
        &world,
        &mut world.host(),
        json!({"pattern": "hit", "context": 1}),
    );

    assert_eq!(
        found,
        [
            "a-1-1", "a:2:hit", "a-3-3", "--", "a-5-5", "a:6:hit", "a:7:hit"
        ]
    );
}

#[test]
fn a_long_line_is_cut_around_its_match() {
    let world = World::new();
    world.write("min.js", format!("{0}needle{0}", "語".repeat(100_000)));

    let found = lines(&world, &mut world.host(), json!({"pattern": "needle"})).concat();

    assert!(
        found.starts_with("min.js:1:…語") && found.contains("語needle語") && found.ends_with("語…")
    );
    assert!(found.len() < 500 && !found.contains('\u{fffd}'), "{found}");
}

#[test]
fn zeros_that_a_crash_left_in_a_log_do_not_shift_its_line_numbers() {
    let world = World::new();
    world.write("log", "all is well\n".repeat(20_000) + "\0\0\0\nneedle\n");

    assert_eq!(
        lines(&world, &mut world.host(), json!({"pattern": "needle"})),
        ["log:20002:needle"]
    );
}

#[test]
fn a_match_in_a_line_of_many_megabytes_is_found_once() {
    let world = World::new();
    let text = format!("needle\n{} needle é\nneedle\n", "x".repeat(9 * MIB));
    let wide = text.encode_utf16().flat_map(u16::to_le_bytes);
    world.write("a/bundle.js", &text);
    world.write(
        "b/dump.json",
        Vec::from_iter([0xff, 0xfe].into_iter().chain(wide)),
    );
    let mut host = world.host();

    let count = json!({"path": ".", "pattern": "needle", "output": "count"});
    assert_eq!(
        host.tool("search_content", count).ok(),
        "a/bundle.js:3\nb/dump.json:3"
    );
    let one = json!({"path": "a/bundle.js", "pattern": "needle é"});
    let found = host.tool("search_content", one).ok();
    assert!(
        found.contains(":2:…xx") && found.ends_with("x needle é"),
        "{found}"
    );
}

#[test]
fn a_line_too_long_to_search_is_noted_and_the_matches_before_it_are_kept() {
    let world = World::new();
    world.write("dump.sql", format!("needle\n{}\n", "x".repeat(129 * MIB)));

    let found = lines(&world, &mut world.host(), json!({"pattern": "needle"}));

    assert_eq!(
        found,
        [
            "dump.sql:1:needle",
            "[Skipped 1 with a line, or for multiline a size, over 128 MiB (dump.sql); use read_text_file]"
        ]
    );
}

#[test]
fn what_git_ignores_is_skipped_unless_asked_for() {
    let world = project(&[
        ".git/HEAD",
        "a.log",
        "keep.log",
        "local",
        "src/b.log",
        "src/c",
        "target/d",
    ]);
    world.write(".gitignore", "*.log\n!keep.log\n/target/\n");
    world.write(".git/info/exclude", "local\n");
    let mut host = world.host();

    assert_eq!(
        names(&world, &mut host, json!({"pattern": "*"})),
        [".gitignore", "keep.log", "src", "src/c"]
    );
    assert_eq!(
        lines(
            &world,
            &mut host,
            json!({"pattern": "needle", "path": "src"})
        ),
        ["src/c:1:needle"]
    );
    assert_eq!(
        lines(
            &world,
            &mut host,
            json!({"pattern": "needle", "includeIgnored": true})
        )
        .len(),
        7
    );
    assert!(
        !host
            .tool("directory_tree", json!({"path": "."}))
            .ok()
            .contains("target")
    );
    assert!(names(&world, &mut host, json!({"pattern": "a.log"}))[1].contains("includeIgnored"));
}

#[test]
fn excluding_dotfiles_does_not_switch_off_the_ignore_rules() {
    let world = project(&["a.log", "local", "main.rs"]);
    world.write(".gitignore", "*.log\n");
    world.write(".git/info/exclude", "local\n");

    let found = names(
        &world,
        &mut world.host(),
        json!({"pattern": "*", "excludePatterns": [".*"]}),
    );

    assert_eq!(found, ["main.rs"]);
}

#[test]
fn a_tree_stops_at_its_depth_and_leaves_out_what_is_excluded() {
    let world = project(&["node_modules/x/y.js", "src/ui/a.ts"]);
    let arguments = json!({"path": ".", "maxDepth": 2, "excludePatterns": ["node_modules"]});

    let tree: Value =
        serde_json::from_str(&world.host().tool("directory_tree", arguments).ok()).unwrap();

    let unopened = json!({"name": "ui", "type": "directory"});
    assert_eq!(
        tree,
        json!([{"name": "src", "type": "directory", "children": [unopened]}])
    );
}

#[test]
fn a_bad_or_explosive_regex_is_refused_with_the_way_out() {
    let world = project(&["a"]);
    let mut host = world.host();
    let nested = format!("{}a{}", "(".repeat(500), ")".repeat(500));

    for pattern in [
        "run(",
        "[z-a]",
        "(?<=a)b",
        r"(a)\1",
        r"((\w{100}){100}){100}",
        &nested,
    ] {
        host.tool("search_content", json!({"path": ".", "pattern": pattern}))
            .invalid()
            .mentions("literal");
    }
    for literal in [false, true] {
        let across = json!({"path": ".", "pattern": "a\nb", "literal": literal});
        host.tool("search_content", across)
            .invalid()
            .mentions("multiline");
    }
    for pattern in [String::new(), "a".repeat(100_000)] {
        host.tool("search_content", json!({"path": ".", "pattern": pattern}))
            .invalid()
            .mentions("bytes");
    }
    host.finish_quietly();
}

#[test]
fn a_bad_or_explosive_glob_is_refused_wherever_one_is_taken() {
    let world = project(&["a"]);
    let mut host = world.host();

    for glob in [
        "[a",
        "{a,b",
        "[z-a]",
        "a\\",
        &"{a,b}".repeat(100),
        &"*a".repeat(10_000),
    ] {
        for (tool, arguments) in [
            ("search_files", json!({"pattern": glob})),
            ("search_content", json!({"pattern": "x", "glob": glob})),
            ("directory_tree", json!({"excludePatterns": [glob]})),
        ] {
            host.tool(tool, with(arguments, json!({"path": "."})))
                .invalid()
                .mentions("glob");
        }
    }
    host.finish_quietly();
}

#[test]
fn patterns_that_stall_a_backtracking_matcher_are_answered() {
    let world = World::new();
    world.write(&"a".repeat(200), "a".repeat(10_000) + "!");
    let mut host = world.host();

    assert_eq!(
        lines(&world, &mut host, json!({"pattern": "^(a+)+$"})),
        ["No matches found"]
    );
    for glob in ["*a".repeat(50) + "b", "{a,b}".repeat(30), "*?".repeat(4000)] {
        assert_eq!(
            names(&world, &mut host, json!({"pattern": glob})),
            ["No matches found"]
        );
    }
    host.finish_quietly();
}
