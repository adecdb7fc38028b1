//! Checks of the project's own files.

use std::fs;
use std::path::{Path, PathBuf};

fn files_in(folder: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_in(&path, extension));
        } else if path.extension().is_some_and(|found| found == extension) {
            files.push(path);
        }
    }
    files
}

fn text_of(file: impl AsRef<Path>) -> String {
    fs::read_to_string(file).unwrap()
}

#[test]
fn every_call_in_a_profile_exists_on_aarch64_unless_it_is_marked_for_x86_64() {
    let mut calls = Vec::new();
    for file in files_in("sandbox-profiles", "toml") {
        let profile: toml::Table = text_of(file).parse().unwrap();
        let rules = profile
            .get("seccomp")
            .and_then(toml::Value::as_array)
            .into_iter()
            .flatten();
        for rule in rules.filter(|rule| {
            rule.get("arch")
                .is_none_or(|arch| arch.as_str() == Some("aarch64"))
        }) {
            calls.extend(
                rule["calls"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|call| call.as_str().unwrap().to_owned()),
            );
        }
    }
    assert!(calls.len() > 100);
    // The crate has the kernel's inner name for this one.
    calls.retain(|call| call != "newfstatat" && call.parse::<syscalls::aarch64::Sysno>().is_err());
    assert_eq!(calls, [""; 0]);
}

#[test]
fn every_test_that_the_security_page_names_exists() {
    let (page, tests): (_, String) = (
        text_of("docs/security.md"),
        files_in("tests", "rs").iter().map(text_of).collect(),
    );
    let rows = page.lines().filter(|line| line.starts_with('|'));
    let quoted = rows.flat_map(|row| {
        row.rsplit('|')
            .nth(1)
            .unwrap()
            .split('`')
            .skip(1)
            .step_by(2)
    });
    let mut names: Vec<_> = quoted
        .filter(|name| {
            name.matches('_').count() >= 2
                && name
                    .bytes()
                    .all(|byte| byte == b'_' || byte.is_ascii_lowercase())
        })
        .collect();
    assert!(names.len() > 50);
    names.retain(|name| !tests.contains(&format!("fn {name}(")));
    assert_eq!(names, [""; 0]);
}

/// Each may use only those after it.
const LAYERS: [&str; 9] = [
    "cli",
    "http",
    "mcp",
    "coordinator",
    "spawner",
    "worker",
    "sandbox",
    "wire",
    "policy",
];

/// The files of a folder in `src/` that mention any of `words`, comments aside.
fn mentions(folder: &str, words: &[String]) -> Vec<String> {
    let mut found = Vec::new();
    for file in files_in(Path::new("src").join(folder), "rs") {
        let text = text_of(&file);
        let code: String = text
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect();
        found.extend(
            words
                .iter()
                .filter(|word| code.contains(*word))
                .map(|word| format!("{}: {word}", file.display())),
        );
    }
    found
}

#[test]
fn imports_point_down_the_trust_boundaries() {
    assert_eq!(
        fs::read_dir("src")
            .unwrap()
            .flatten()
            .filter(|entry| entry.path().is_dir())
            .count(),
        LAYERS.len()
    );
    for (index, folder) in LAYERS.iter().enumerate() {
        let paths = LAYERS[..index]
            .iter()
            .flat_map(|above| [format!("crate::{above}"), format!("super::super::{above}")]);
        // A group would hide what it names from this search.
        let forbidden: Vec<_> = paths.chain(["crate::{".into()]).collect();
        assert_eq!(mentions(folder, &forbidden), [""; 0]);
    }
}

#[test]
fn libraries_stay_in_the_processes_that_need_them() {
    let words = |words: &[&str]| {
        words
            .iter()
            .map(|word| word.to_string())
            .collect::<Vec<_>>()
    };
    for folder in ["spawner", "worker", "wire", "policy"] {
        assert_eq!(
            mentions(folder, &words(&["tokio::", "serde_json"])),
            [""; 0]
        );
    }
    for folder in LAYERS.iter().filter(|folder| **folder != "http") {
        assert_eq!(
            mentions(folder, &words(&["reqwest::", "hyper::", "rustls::"])),
            [""; 0]
        );
    }
    // File contents are parsed only inside a worker's sandbox.
    for folder in &LAYERS[..4] {
        assert_eq!(mentions(folder, &words(&["crate::worker"])), [""; 0]);
    }
    assert!(!mentions("http", &words(&["hyper::"])).is_empty());
}
