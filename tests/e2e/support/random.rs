//! Random trees and requests, for the models of undo and diff.

use serde_json::{Value, json};

use super::World;
use super::tools::edit_of;
use super::tree::{Entry, Tree};

const NAMES: [&str; 5] = ["a", "b", "c.txt", "dé jà", ".e"];
/// Every text has it, so that any file can be edited.
const WORD: &str = "word";

/// SplitMix64.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % bound
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn path(&mut self, tree: &Tree, wanted: fn(&Entry) -> bool) -> String {
        let paths: Vec<_> = tree
            .0
            .iter()
            .filter(|(_, entry)| wanted(entry))
            .map(|(path, _)| path)
            .collect();
        if paths.is_empty() {
            "missing".into()
        } else {
            self.pick(&paths).clone()
        }
    }

    fn text(&mut self) -> String {
        let lines = self.pick(&[0, 1, 1, 3, 3, 40]);
        (0..lines)
            .map(|_| format!("{WORD} {}\n", self.below(1000)))
            .collect()
    }
}

pub fn plant(world: &World, grant: &str, dice: &mut Dice) {
    let at = |path: &str| format!("{grant}/{path}");
    for file in [
        "c.txt",
        "a/c.txt",
        "a/b/.e",
        "a/b/dé jà",
        "run.sh",
        "private/key",
        "sealed/a",
    ] {
        world.write(&at(file), dice.text());
        world.chmod(
            &at(file),
            dice.pick(&[0o644, 0o644, 0o600, 0o755, 0o664, 0o444]),
        );
    }
    // Too large to be saved along with the worker's first answer.
    world.write(
        &at("a/large"),
        [0xff, 0, dice.below(256) as u8].repeat(25_000),
    );
    world.chmod(
        &world.mkdir(&at("empty")),
        dice.pick(&[0o755, 0o700, 0o1777, 0o2775]),
    );
    world.chmod(&at("private"), 0o700);
    world.chmod(&at("sealed"), 0o555);
    world.symlink("c.txt", &at("link"));
    world.symlink("../private", &at("a/to-folder"));
    world.symlink("nowhere", &at("a/b/dangling"));
}

/// Paths for one request, most of which make sense in the tree as it is.
struct Cast {
    file: String,
    other_file: String,
    entry: String,
    other_entry: String,
    fresh: String,
    deep: String,
}

impl Cast {
    fn from(tree: &Tree, dice: &mut Dice) -> Cast {
        let mut any = |wanted| dice.path(tree, wanted);
        let is_file: fn(&Entry) -> bool = |entry| !matches!(entry, Entry::Folder { .. });
        let (file, other_file) = (any(is_file), any(is_file));
        let (entry, other_entry) = (any(|_| true), any(|_| true));
        let folder = any(|entry| matches!(entry, Entry::Folder { .. }));
        let fresh = format!("{folder}/{}", dice.pick(&NAMES));
        let deep = format!("{fresh}/{}/{}", dice.pick(&NAMES), dice.pick(&NAMES));
        Cast {
            file,
            other_file,
            entry,
            other_entry,
            fresh,
            deep,
        }
    }
}

fn tool_call(cast: Cast, session: &str, dice: &mut Dice) -> (&'static str, Value) {
    let Cast {
        file,
        other_file,
        entry,
        fresh,
        deep,
        ..
    } = cast;
    let edit = |path: &str| {
        let mut edit = edit_of(path, WORD, "a word");
        edit["edits"][0]["replaceAll"] = true.into();
        edit
    };
    let (name, arguments) = match dice.below(14) {
        0 => ("write_file", json!({"path": file, "content": dice.text()})),
        1 => ("write_file", json!({"path": deep, "content": dice.text()})),
        2 => (
            "write_file",
            json!({"path": file, "content": dice.text(), "append": true}),
        ),
        3 => ("edit_file", edit(&file)),
        4 => (
            "edit_files",
            json!({"files": [edit(&file), edit(&other_file)]}),
        ),
        5 => ("create_directory", json!({"path": deep})),
        6 => ("delete_path", json!({"path": entry, "recursive": true})),
        7..=8 => ("move_file", json!({"source": entry, "destination": fresh})),
        9..=10 => (
            "copy_path",
            json!({"source": entry, "destination": fresh, "recursive": true}),
        ),
        11 => ("undo_change", json!({})),
        _ => (
            "undo_change",
            json!({"id": format!("{session}-c{}", 1 + dice.below(10))}),
        ),
    };
    ("tools/call", json!({"name": name, "arguments": arguments}))
}

fn files_call(cast: Cast, dice: &mut Dice) -> (&'static str, Value) {
    let Cast {
        file,
        other_file,
        entry,
        other_entry,
        fresh,
        ..
    } = cast;
    let (content, offset) = (dice.text(), dice.pick(&[0, 3, 20, 5000]));
    match dice.below(11) {
        0 => (
            "files/write",
            json!({"path": file, "content": content, "create": true}),
        ),
        1 => (
            "files/write",
            json!({"path": fresh, "content": content, "create": true, "offset": offset}),
        ),
        2..=3 => (
            "files/write",
            json!({"path": file, "content": content, "offset": offset}),
        ),
        4 => (
            "files/write",
            json!({"path": file, "content": content, "append": true}),
        ),
        5 => (
            "files/create",
            json!({"path": fresh, "type": dice.pick(&["file", "directory"])}),
        ),
        6 => ("files/delete", json!({"path": entry, "recursive": true})),
        7..=8 => ("files/rename", json!({"oldPath": entry, "newPath": fresh})),
        9 => (
            "files/rename",
            json!({"oldPath": file, "newPath": other_file, "overwrite": true}),
        ),
        _ => (
            "files/rename",
            json!({"oldPath": entry, "newPath": other_entry, "overwrite": true}),
        ),
    }
}

/// A method and its params. `session` is the id of a session that has tools; any other gets `files/*`.
pub fn request(tree: &Tree, session: Option<&str>, dice: &mut Dice) -> (&'static str, Value) {
    let cast = Cast::from(tree, dice);
    match session {
        Some(session) => tool_call(cast, session, dice),
        None => files_call(cast, dice),
    }
}

/// `check` says whether its seed put anything to the test.
pub fn check_every_seed(usual_count: u64, check: impl Fn(u64) -> bool) {
    let count =
        std::env::var("GRANTFS_TEST_SEEDS").map_or(usual_count, |count| count.parse().unwrap());
    let useful = (0..count).filter(|seed| check(*seed)).count() as u64;
    assert!(
        useful > count / 2,
        "only {useful} of {count} seeds tested anything"
    );
}

/// So that an ordinary user can change all of the root, and remove it.
pub fn make_writable(world: &World) {
    assert!(
        world
            .program("chmod")
            .args(["-R", "u+w", "."])
            .status()
            .unwrap()
            .success()
    );
}
