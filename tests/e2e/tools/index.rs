//! The search index changes no result.

use std::fs::{self, File};
use std::io::Write;

use serde_json::{Value, json};

use super::{legacy, utf16le};
use crate::support::index::{make_large, opens, search, wait_until_indexed};
use crate::support::random::{Dice, check_every_seed};
use crate::support::session::profile;
use crate::support::{Peer, World, eventually};

const FOLDERS: [&str; 5] = ["a", "b", "a/c", "b/c", "."];
const FILES: [&str; 4] = ["x.txt", "y.log", ".env", "z"];
const WORDS: [&str; 8] = [
    "kestrel",
    "\u{212a}estrel",
    "KESTREL",
    "walnut tree",
    "walnut\ntree",
    "größe",
    "GRÖSSE",
    "pumice",
];

fn text(dice: &mut Dice) -> Vec<u8> {
    let text = format!("{}\r\n{} x\n", dice.pick(&WORDS), dice.pick(&WORDS));
    match dice.below(9) {
        0 => utf16le(&format!("\u{feff}{text}")),
        1 => legacy(encoding_rs::WINDOWS_1252, &text.replace('\u{212a}', "ß")),
        2 => [b"\0\0\0", text.as_bytes()].concat(),
        _ => text.into(),
    }
}

fn query(dice: &mut Dice) -> Value {
    let patterns = [
        "kestrel",
        "größe",
        "walnut.tree",
        r"walnut\s+tree",
        "pumice|kestrel",
        "(walnut )?tree",
        r"^\w+ x$",
    ];
    json!({
        "pattern": dice.pick(&patterns),
        "ignoreCase": dice.below(2) == 0,
        "wholeWord": dice.below(4) == 0,
        "multiline": dice.below(4) == 0,
        "includeBinary": dice.below(4) == 0,
        "includeIgnored": dice.below(4) == 0,
    })
}

/// One change by another program. Many fail, since their path is missing.
fn change(world: &World, dice: &mut Dice, open: &mut Vec<File>) -> std::io::Result<()> {
    let [folder, other_folder] = [(); 2].map(|()| world.path(dice.pick(&FOLDERS[..4])));
    let [file, other] =
        [(); 2].map(|()| world.path(&format!("{}/{}", dice.pick(&FOLDERS), dice.pick(&FILES))));
    let outside = world.sibling("elsewhere") + "/folder";
    match dice.below(14) {
        0..=3 => fs::write(file, text(dice)),
        4 => fs::create_dir_all(folder),
        5 => fs::rename(file, other),
        6 => fs::rename(folder, other_folder),
        7 => fs::remove_file(file),
        8 => fs::remove_dir_all(&folder).and(fs::create_dir(&folder)),
        9 => fs::write(
            format!("{folder}/.gitignore"),
            dice.pick(&["*.log", "c/", ""]),
        ),
        10 => {
            // It stays, and in sight: the index cannot know of any other new link.
            let link = world.path(&format!("link{}", dice.below(1000)));
            fs::hard_link(file, &link).and_then(|()| fs::write(link, text(dice)))
        }
        11 => {
            fs::rename(&folder, &outside)?;
            fs::write(format!("{outside}/z"), text(dice))?;
            fs::rename(outside, folder)
        }
        12 => File::options()
            .append(true)
            .open(file)
            .map(|file| open.push(file)),
        _ => open
            .iter()
            .try_for_each(|mut file| file.write_all(&text(dice))),
    }
}

fn hosts(world: &World) -> [Peer; 2] {
    // An optimised build searches faster than the default rate allows.
    let profile = profile(world, "[limits]\nsearches_per_second = 100000\n");
    let policy = [world.root.as_str(), "--profile", profile];
    [&[][..], &["--no-index"]].map(|flags| world.serve(&[&policy, flags].concat()))
}

#[test]
fn indexed_and_full_searches_agree_whatever_changes_from_outside() {
    check_every_seed(2, |seed| {
        let world = World::new();
        let dice = &mut Dice(seed);
        make_large(&world);
        world.mkdir(".git");
        for folder in FOLDERS {
            for file in FILES {
                world.write(&format!("{folder}/{file}"), text(dice));
            }
        }
        let [mut indexed, mut full] = hosts(&world);
        let mut open = Vec::new();
        let mut matches = 0;
        for round in 0..25 {
            wait_until_indexed(&world, &mut indexed);
            for _ in 0..3 {
                let _ = change(&world, dice, &mut open);
            }
            // The ballast would make the full search slow.
            let skip = json!({"excludePatterns": ["0"]});
            for _ in 0..6 {
                let query = crate::support::tools::with(query(dice), skip.clone());
                let expected = search(&mut full, query.clone());
                assert_eq!(
                    search(&mut indexed, query.clone()),
                    expected,
                    "seed {seed}, round {round}: {query}"
                );
                matches += expected.matches(":1:").count();
            }
            let names = json!({"path": ".", "pattern": "**/*.*", "excludePatterns": ["0"]});
            let [ours, theirs] =
                [&mut indexed, &mut full].map(|host| host.tool("search_files", names.clone()).ok());
            assert_eq!(ours, theirs, "seed {seed}, round {round}");
        }
        matches > 0
    });
}

#[test]
fn a_change_is_seen_after_an_overflow_and_through_an_outside_name() {
    let world = World::new();
    make_large(&world);
    let files = ["noise/a", "noise/b", "plain"].map(|name| world.write(name, "old"));
    let outside = world.sibling("elsewhere") + "/name";
    fs::hard_link(world.write("linked", "old"), &outside).unwrap();
    let mut host = world.host();
    wait_until_indexed(&world, &mut host);

    fs::write(&outside, "kestrel").unwrap();
    assert!(search(&mut host, json!({"pattern": "kestrel"})).contains("linked:1"));

    let most = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let mut noisy = [&files[0], &files[1]].map(|path| File::create(path).unwrap());
    for event in 0..=most.trim().parse::<usize>().unwrap() {
        noisy[event % 2].write_all(b"x").unwrap();
    }
    world.write("plain", "walnut");
    assert!(search(&mut host, json!({"pattern": "walnut"})).contains("plain:1"));
}

#[test]
fn a_file_that_is_being_written_is_always_read() {
    let world = World::new();
    make_large(&world);
    let path = world.write("log", "old");
    let mut host = world.host();
    wait_until_indexed(&world, &mut host);

    let file = File::create(path).unwrap();
    wait_until_indexed(&world, &mut host);
    assert!(opens(&world, &mut host, "log"));

    drop(file);
    wait_until_indexed(&world, &mut host);
    // A child that another test is starting shares the descriptor until it execs.
    eventually("the file is indexed", || !opens(&world, &mut host, "log"));
}

#[test]
fn a_write_through_a_new_outside_name_is_found() {
    let world = World::new();
    make_large(&world);
    let paths = ["kept", "removed"].map(|name| world.write(name, "old"));
    let mut host = world.host();
    wait_until_indexed(&world, &mut host);

    let outside = world.sibling("elsewhere");
    for (path, name) in paths.iter().zip(["/kept", "/removed"]) {
        fs::hard_link(path, outside.clone() + name).unwrap();
        fs::write(outside.clone() + name, "kestrel").unwrap();
    }
    fs::remove_file(outside + "/removed").unwrap();
    eventually("both are found", || {
        let found = search(&mut host, json!({"pattern": "kestrel"}));
        found.contains("kept:1") && found.contains("removed:1")
    });
}

#[test]
fn the_first_search_after_a_pause_finds_a_write_that_gave_no_event() {
    let world = World::new();
    make_large(&world);
    let paths = [("a.rs", "old"), ("a.txt", "old"), ("image", "\0\0\0")]
        .map(|(name, content)| world.write(name, content));
    world.write("untouched", "old");
    let mut host = world.host();
    wait_until_indexed(&world, &mut host);
    crate::support::index::let_the_walk_end();

    let elsewhere = world.sibling("elsewhere");
    for (number, path) in paths.iter().enumerate() {
        let outside = format!("{elsewhere}/{number}");
        fs::hard_link(path, &outside).unwrap();
        fs::write(outside, "kestrel").unwrap();
    }
    // A search of some files must not pass for a check of the whole folder.
    let some = json!({"pattern": "kestrel", "glob": "*.rs", "output": "files"});
    assert_eq!(search(&mut host, some), "a.rs");
    let all = json!({"pattern": "kestrel", "output": "files"});
    assert_eq!(search(&mut host, all), "a.rs\na.txt\nimage");
    assert!(!opens(&world, &mut host, "untouched"));
}

#[test]
fn a_large_text_is_indexed_to_its_end() {
    let world = World::new();
    make_large(&world);
    world.write("large", "#define VALUE 1\n".repeat(280_000) + "kestrel");
    let mut host = world.host();
    eventually("it is indexed", || !opens(&world, &mut host, "large"));
    let query = json!({"pattern": "kestrel", "output": "files"});
    assert_eq!(search(&mut host, query), "large");
}

#[test]
fn a_blanked_file_is_searched_as_it_is_shown() {
    let world = World::new();
    make_large(&world);
    world.write(".npmrc", "//example.invalid/:_authToken=kestrel-walnut-7\n");
    let mut host = world.host();
    wait_until_indexed(&world, &mut host);
    assert!(opens(&world, &mut host, ".npmrc"));
    assert!(!search(&mut host, json!({"pattern": "kestrel"})).contains(".npmrc"));
}

/// A writable mapping holds the file open in just this way, and gives no event either.
#[test]
fn a_file_that_is_open_for_writing_gets_no_entry() {
    let world = World::new();
    make_large(&world);
    let path = world.write("mapped", "old");
    let _file = File::options().write(true).open(path).unwrap();
    let mut host = world.host();
    wait_until_indexed(&world, &mut host);
    assert!(opens(&world, &mut host, "mapped"));
}

#[test]
fn what_is_revoked_after_it_was_indexed_is_not_found() {
    let world = World::new();
    make_large(&world);
    world.write("private/notes", "kestrel");
    world.write("private/image", "\0\0\0");
    let private = world.path("private");
    let mut host = world.serve(&[&world.root, "--write", &private]);
    wait_until_indexed(&world, &mut host);

    let status = world.cli(&["status", "--json"]).json();
    let mut grants = status["sessions"][0]["grants"].as_array().unwrap().iter();
    let grant = grants.find(|grant| grant["path"] == private).unwrap();
    world
        .cli(&["revoke", grant["id"].as_str().unwrap()])
        .succeeds();

    assert!(!search(&mut host, json!({"pattern": "kestrel"})).contains("private"));
    let names = host.tool("search_files", json!({"path": ".", "pattern": "**/notes"}));
    assert!(!names.ok().contains("private"));
}

#[test]
fn the_switch_and_the_limit_leave_a_full_scan() {
    let world = World::new();
    make_large(&world);
    world.write("zz/word", "kestrel");
    for text in ["no_index = true", "[limits]\nindex_bytes = 1"] {
        let mut host = world.serve(&["--profile", profile(&world, text), &world.root]);
        for _ in 0..4 {
            assert!(opens(&world, &mut host, "zz/last"));
        }
        assert!(search(&mut host, json!({"pattern": "kestrel"})).contains("word:1"));
    }
}

#[test]
fn the_index_does_not_rule_out_a_newline_that_is_stored_as_crlf() {
    let world = World::new();
    make_large(&world);
    world.write("crlf", format!("{:4000}walnut\r\ntree\r\n", ""));
    let mut host = world.host();
    wait_until_indexed(&world, &mut host);

    let query = json!({"pattern": "walnut\ntree", "multiline": true, "output": "files"});
    assert_eq!(search(&mut host, query), "crlf");
}
