//! Walks skip exactly what `git check-ignore` names.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::process::Command;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use crate::support::{Peer, World};

const FOLDERS: &[&str] = &["", "a/", "a/a/", "a/b/", "a/b/a/", "b/", "b/ab/", "x.d/"];
const FILES: &[&str] = &[
    "c", "aa", "acb", "a.o", "B.o", ".o", "c.", "1", "é", "a b", "c ", "#c", "!c", "]", "-", "*",
    "{a,b}", "^",
];
const RULE_FILES: [&str; 4] = [
    ".git/info/exclude",
    ".gitignore",
    "a/.gitignore",
    "a/b/.gitignore",
];

/// What may stand between two slashes of a pattern.
#[rustfmt::skip]
const SEGMENTS: &[&str] = &[
    "a", "b", "c", "ab", "x.d", "c.", "é", "a b", "B.o", "b.o", "", ".",
    "*", "**", "***", "?", "??", "a*", "*a", "*.o", "*.", "*.*", "a?b", "**.o", "?**b",
    "[ab]", "[!a]", "[^a]", "[a-c]", "[c-a]", "[]]", "[!]]", "[a-]", "[-a]", "[a^]", "[\\]]", "[a\\-c]", "[\\!^]",
    "a[!x]b", "a[!x]a", "a[.-0]b", "[a/]", "[a", "[]", "[é]?", "[{]a,b}",
    "[[:digit:]]", "[[:upper:]].o", "[![:alpha:]]", "[[:punct:]]", "a[[:blank:]]b", "[:alpha:]", "[[:bad:]c]",
    "\\*", "\\c", "\\#c", "#c", "\\!c", "!c", "c\\ ", "c\\", "{a,b}", "{a", "]",
    "[[:a]", "[[:c]*", "[[:]", "$c", "**/**/c", "a/**/b/**/c", "**/a/**/a/", "**/*/***/a/**", "/**/b/**/*.o",
];

fn rule() -> impl Strategy<Value = String> {
    let segment = || {
        prop_oneof![
            select(&["a", "b", "*", "**"][..]),
            select(SEGMENTS),
            select(SEGMENTS)
        ]
    };
    let body = prop_oneof![vec(segment(), 1), vec(segment(), 1..4)];
    let start = select(&["", "", "", "/", "!", "!", "!/"][..]);
    let end = select(&["", "", "", "", "/", "/", " ", "/ ", "\r", "\t"][..]);
    (start, body, end).prop_map(|(start, body, end)| format!("{start}{}{end}\n", body.join("/")))
}

struct Repository {
    world: World,
    host: RefCell<Peer>,
    paths: BTreeSet<String>,
}

impl Repository {
    fn new() -> Self {
        let world = World::new();
        world.run(git(&world).args(["init", "--quiet"])).succeeds();
        let mut paths = BTreeSet::new();
        for folder in FOLDERS {
            paths.extend(folder.strip_suffix('/').map(String::from));
            for file in FILES {
                world.write(&format!("{folder}{file}"), "");
                paths.insert(format!("{folder}{file}"));
            }
        }
        paths.extend(RULE_FILES[1..].iter().map(|file| file.to_string()));
        Self {
            host: RefCell::new(unthrottled(&world)),
            world,
            paths,
        }
    }

    fn ignored_by_git(&self) -> BTreeSet<String> {
        let mut command = git(&self.world);
        command
            .args(["-c", "core.quotePath=false", "check-ignore", "--"])
            .args(&self.paths);
        let output = self.world.run(&mut command);
        assert!(matches!(output.code, Some(0 | 1)), "{output:?}");
        output.stdout.lines().map(String::from).collect()
    }

    fn found_in(&self, folder: &str) -> BTreeSet<String> {
        let found = self
            .host
            .borrow_mut()
            .tool("search_files", json!({"path": folder, "pattern": "*"}))
            .ok();
        let root = format!("{}/", self.world.root);
        found
            .lines()
            .filter_map(|line| line.strip_prefix(&root))
            .map(String::from)
            .collect()
    }

    /// The paths about which git and a walk disagree, under these contents of [`RULE_FILES`].
    fn disagreements(&self, rules: [&str; 4]) -> Vec<String> {
        for (file, content) in RULE_FILES.into_iter().zip(rules) {
            self.world.write(file, content);
        }
        let (ignored, mut disputed) = (self.ignored_by_git(), Vec::new());
        // A walk that starts further down obeys the rules above it. One that starts in an ignored folder was
        // asked to look there.
        for (folder, prefix) in [(".", ""), ("a/b", "a/b/")] {
            if !ignored.contains(folder) {
                let kept = self
                    .paths
                    .difference(&ignored)
                    .filter(|path| path.starts_with(prefix));
                disputed.extend(&kept.cloned().collect::<BTreeSet<_>>() ^ &self.found_in(folder));
            }
        }
        disputed
    }
}

/// Git, without the developer's configuration.
pub fn git(world: &World) -> Command {
    let mut command = Command::new("git");
    command
        .current_dir(&world.root)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap());
    command
        .env("HOME", &world.home)
        .env("GIT_CONFIG_NOSYSTEM", "1");
    command
}

/// Git can be asked more often than the default rate of searches allows.
pub fn unthrottled(world: &World) -> Peer {
    let profile = world.write(
        &format!("{}/profile.toml", world.home),
        "limits.searches_per_second = 100000",
    );
    world.serve(&["--profile", &profile, &world.root])
}

#[test]
fn each_piece_of_syntax_means_what_it_means_to_git() {
    let repository = Repository::new();

    let is_disputed = |rule: &&&str| {
        !repository
            .disagreements(["", &format!("{rule}\n"), "", ""])
            .is_empty()
    };
    let disputed: Vec<_> = SEGMENTS.iter().filter(is_disputed).collect();

    assert!(disputed.is_empty(), "{disputed:?}");
}

#[test]
fn random_rules_in_nested_files_ignore_what_git_ignores() {
    let repository = Repository::new();
    let config = Config {
        rng_seed: RngSeed::Fixed(1708),
        failure_persistence: None,
        ..Config::default()
    };
    let files = RULE_FILES.map(|_| vec(rule(), 0..4).prop_map(|rules| rules.concat()));

    let outcome = TestRunner::new(config).run(&files, |rules| {
        let disputed = repository.disagreements(rules.each_ref().map(String::as_str));
        prop_assert!(disputed.is_empty(), "{disputed:?}");
        Ok(())
    });

    outcome.unwrap();
}
