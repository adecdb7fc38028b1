//! Checks of the project's own files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

#[path = "../sandbox-profiles/when.rs"]
mod when;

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
fn only_the_spawner_may_clone_with_any_flags() {
    let mut unlimited = Vec::new();
    for file in files_in("sandbox-profiles", "toml") {
        let profile: toml::Table = text_of(&file).parse().unwrap();
        let rules = profile.get("seccomp").and_then(toml::Value::as_array);
        for rule in rules.into_iter().flatten() {
            let calls = rule["calls"].as_array().unwrap();
            if calls.contains(&"clone".into()) && rule.get("args").is_none() {
                unlimited.push(file.clone());
            }
        }
    }
    assert_eq!(unlimited, [Path::new("sandbox-profiles/spawner.toml")]);
}

/// Only the dynamic C library makes up for a `statx` that fails with `ENOSYS`, so no test of this
/// build would miss it, but the packages' static one would.
#[test]
fn statx_is_allowed_wherever_other_calls_fail_with_enosys() {
    let mut checked = 0;
    for file in files_in("sandbox-profiles", "toml") {
        let text = text_of(&file);
        if text.contains("fails with ENOSYS") && text.contains("\"newfstatat\"") {
            assert!(text.contains("\"statx\""), "{file:?}");
            checked += 1;
        }
    }
    assert!(checked > 0);
}

#[test]
fn a_tag_that_a_profile_cannot_have_fails_the_build() {
    assert_eq!(
        when::compile("gate", " write|privileged  !delete").unwrap(),
        "When(&[Term::AnyOf(&[Tags::WRITE, Tags::PRIVILEGED]), Term::Not(Tags::DELETE)])"
    );
    for (profile, text, wrong) in [
        ("worker", "wirte", "wirte"),
        ("worker", "file !wirte", "wirte"),
        ("worker", "read|wirte", "wirte"),
        ("worker", "Write", "Write"),
        ("worker", "read|", ""),
        ("worker", "read,list", "read,list"),
        ("worker", "!read|list", "read|list"),
        ("worker", "!net", "net"),
        ("server", "! net", ""),
        ("listener", "state", "state"),
    ] {
        let error = when::compile(profile, text).unwrap_err();
        assert!(
            error.starts_with(&format!("{profile}.toml: {wrong:?} is not")),
            "{error}"
        );
    }
}

#[test]
fn every_test_that_is_named_for_a_promise_exists() {
    let (page, tests): (_, String) = (
        text_of("tests/README.md"),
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

/// Each folder of `src/`, the other folders that it may use, and the libraries that it may use.
///
/// Only the spawner runs a worker, so file contents are parsed only inside a worker's sandbox.
/// Nothing that a worker runs has tokio or JSON, and only two folders speak HTTP.
#[rustfmt::skip]
const ALLOWED: [(&str, &str, &str); 21] = [
    ("cli", "audit config coordinator gateway gitignore links mcp policy proxy run sandbox selftest state undo util wire",
        "clap clap_complete clap_mangen flate2 jiff jsonc_parser memchr nix ratatui rustix scm_record serde
         serde_json sha1 sha2 similar strsim tokio toml toml_edit tracing tracing_subscriber"),
    ("gateway", "config mcp policy sandbox util wire",
        "bytes futures_util hex http_body_util hyper hyper_util libc memchr nix rustix rustls serde
         serde_json sha2 subtle tokio tokio_rustls toml tracing"),
    ("proxy", "config coordinator mcp run sandbox util",
        "clap jiff memchr nix reqwest rustix serde serde_json tokio tokio_util tracing"),
    ("mcp", "config coordinator policy undo util wire",
        "base64_simd infer jiff memchr mime_guess percent_encoding rustix serde serde_bytes serde_json
         schemars serde_path_to_error tokio tokio_util"),
    ("coordinator", "audit config credentials links policy run sandbox spawner state undo util wire",
        "futures_util jiff libc percent_encoding rustix serde serde_json sha2 thiserror tokio
         tokio_util tracing"),
    ("selftest", "config gate policy run sandbox util wire worker", "libc rustix seccompiler serde"),
    ("run", "config credentials gate gitignore links policy sandbox state undo util wire",
        "hickory_proto httparse hyper hyper_util http_body_util bytes futures_util ipnet reqwest rustls tokio tokio_rustls tokio_util toml url anstyle_parse encoding_rs flate2 gix_config gix_ignore hex inotify jiff jsonc_parser libc memchr nix rustix seccompiler serde
         serde_json sha1 sha2 tracing"),
    ("undo", "config gate policy sandbox state util wire",
        "futures_util hex jiff memchr rustix serde serde_json sha2 similar"),
    ("audit", "config policy state util wire",
        "jiff memchr rustix serde serde_json thiserror tokio tracing"),
    ("state", "config policy sandbox util wire",
        "hex jiff libc memchr nix postcard rustix serde serde_json tracing"),
    ("spawner", "config gate policy sandbox util wire worker", "nix rustix"),
    ("worker", "config credentials gate gitignore links policy sandbox util wire",
        "aho_corasick chardetng encoding_rs gix_hash gix_index globset grep_matcher grep_regex grep_searcher
         inotify memchr regex_automata regex_syntax rustix sha2 serde serde_bytes similar unicode_normalization"),
    ("gate", "policy sandbox util wire", "postcard rustix serde"),
    ("sandbox", "policy util wire",
        "bitflags landlock libc memchr nix rustix seccompiler thiserror"),
    ("gitignore", "policy", "gix_ignore memchr"),
    ("wire", "policy", "postcard rustix serde serde_bytes sha2"),
    ("config", "links policy util wire",
        "bitflags encoding_rs gix_config hex jiff rustix serde serde_path_to_error sha2 thiserror toml tracing"),
    ("links", "credentials policy", "rustix tracing"),
    ("credentials", "util", "encoding_rs memchr thiserror"),
    ("policy", "util",
        "aho_corasick bitflags ignore memchr serde serde_bytes thiserror tracing unicode_normalization url"),
    ("util", "",
        "base64_simd flate2 jiff libc memchr rustix rustls tokio tokio_util uuid"),
];

const MAX_METHODS: usize = 30;

/// A file in one of the folders of `src/`.
struct Source {
    file: String,
    /// Such as `["coordinator", "grants", "locks"]`.
    module: Vec<String>,
    /// Without comments and unit tests.
    code: String,
}

fn sources() -> Vec<Source> {
    let files = files_in("src", "rs").into_iter();
    let files = files.filter(|file| file.iter().count() > 2 && !file.ends_with("tests.rs"));
    files.map(|file| Source::read(&file)).collect()
}

impl Source {
    fn read(file: &Path) -> Source {
        let text = text_of(file);
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines = product
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"));
        let file = file.display().to_string();
        let names = file
            .trim_end_matches(".rs")
            .trim_end_matches("/mod")
            .split('/');
        Source {
            module: names.skip(1).map(String::from).collect(),
            code: lines.map(|line| format!("{line}\n")).collect(),
            file,
        }
    }

    /// Each name, or row of names joined by `::`.
    fn paths(&self) -> impl Iterator<Item = &str> {
        let is_part = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
        self.code
            .split(move |c| !is_part(c))
            .filter(|path| !path.is_empty())
    }

    /// What it names in this crate, by paths from the crate's root.
    fn imports(&self) -> Vec<Vec<&str>> {
        let mut imports = Vec::new();
        for path in self.paths() {
            let names: Vec<_> = path.split("::").collect();
            let steps_up = names.iter().take_while(|name| **name == "super").count();
            if names[0] == "crate" && names.len() > 1 {
                imports.push(names[1..].to_vec());
            } else if steps_up > 0 && names.len() > 1 {
                let base = self.module[..self.module.len() - steps_up].iter();
                imports.push(
                    base.map(String::as_str)
                        .chain(names[steps_up..].to_vec())
                        .collect(),
                );
            }
        }
        imports
    }
}

#[test]
fn each_folder_uses_only_the_folders_and_libraries_on_its_list() {
    let manifest: toml::Table = text_of("Cargo.toml").parse().unwrap();
    let libraries = manifest["dependencies"].as_table().unwrap().keys();
    let libraries: BTreeSet<_> = libraries.map(|name| name.replace('-', "_")).collect();
    let mut faults = BTreeSet::new();
    for source in sources() {
        let row = ALLOWED.iter().find(|row| row.0 == source.module[0]);
        let (own, folders, own_libraries) = row.expect("each folder has a list");
        let allowed = format!("{own} {folders} {own_libraries}");

        // `crate::{..}` would hide what it names. It shows here as an empty name, and is refused.
        let mut used: Vec<_> = source.imports().iter().map(|path| path[0]).collect();
        let starts = source
            .paths()
            .filter_map(|path| Some(path.split_once("::")?.0));
        used.extend(starts.filter(|start| libraries.contains(*start)));
        for name in used {
            if !allowed.split_whitespace().any(|each| each == name) {
                faults.insert(format!("{} uses `{name}`", source.file));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn nothing_that_a_worker_or_a_gate_runs_uses_tokio_or_tls() {
    // The spawner's children run its folder, and those that it may use, directly or not.
    let mut folders = BTreeSet::new();
    let mut pending = vec!["spawner"];
    while let Some(folder) = pending.pop() {
        if folders.insert(folder) {
            let row = ALLOWED.iter().find(|row| row.0 == folder).unwrap();
            pending.extend(row.1.split_whitespace());
        }
    }
    assert!(folders.is_superset(&["worker", "gate", "util"].into()));

    let is_async = |path: &[&str]| matches!(path, ["util", "io" | "http", ..]);
    let mut faults = Vec::new();
    for source in sources() {
        let module = Vec::from_iter(source.module.iter().map(String::as_str));
        if !folders.contains(module[0]) || is_async(&module) {
            continue;
        }
        for import in source.imports() {
            // `util::{..}`, or `util` by itself, would hide what is used.
            if is_async(&import) || matches!(import[..], ["util"] | ["util", ""]) {
                faults.push(format!("{} uses {}", source.file, import.join("::")));
            }
        }
        for path in source.paths() {
            if path.starts_with("tokio") || path.starts_with("rustls") {
                faults.push(format!("{} uses {path}", source.file));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn only_the_spawner_runs_a_workers_code() {
    let mut users = BTreeSet::new();
    for source in sources() {
        for import in source.imports() {
            // The self-test talks to a gate as a worker does.
            if import[0] == "worker" && import.get(1) != Some(&"gate") {
                users.insert(source.module[0].clone());
            }
        }
    }
    assert_eq!(Vec::from_iter(users), ["spawner", "worker"]);
}

#[test]
fn no_folders_or_files_import_each_other() {
    // An import joins the two siblings at which its ends part.
    let mut edges = BTreeSet::new();
    for source in sources() {
        for import in source.imports() {
            let mut pairs = source.module.iter().zip(&import);
            if let Some(depth) = pairs.position(|(ours, theirs)| ours != theirs) {
                edges.insert((
                    source.module[..=depth].join("/"),
                    import[..=depth].join("/"),
                ));
            }
        }
    }
    assert!(edges.contains(&("spawner".into(), "worker".into())));

    // In a cycle, each module imports and is imported. Drop the rest until only cycles are left.
    loop {
        let (importers, imported): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let before = edges.len();
        edges.retain(|(from, to)| imported.contains(from) && importers.contains(to));
        if edges.len() == before {
            break;
        }
    }
    assert!(edges.is_empty(), "{edges:?}");
}

/// The type that a line such as `impl<'a> Plan<'a> {` gives methods of its own.
fn implemented_type(line: &str) -> Option<&str> {
    let rest = line
        .strip_prefix("impl")
        .filter(|rest| !rest.contains(" for "))?;
    let rest = if rest.starts_with('<') {
        rest.split_once("> ")?.1
    } else {
        rest.trim_start()
    };
    rest.split(['<', ' ']).next()?.rsplit("::").next()
}

#[test]
fn a_type_has_few_methods_and_all_in_the_file_that_defines_it() {
    let mut faults = Vec::new();
    let mut largest = 0;
    for source in sources() {
        let mut methods = BTreeMap::<&str, usize>::new();
        let mut lines = source.code.lines();
        while let Some(name) = lines.find_map(implemented_type) {
            let block = lines.by_ref().take_while(|line| *line != "}");
            let starts = block.filter(|line| line.split_whitespace().any(|word| word == "fn"));
            *methods.entry(name).or_default() += starts.count();
        }
        let words: Vec<_> = source.paths().collect();
        for (name, count) in methods {
            // `arguments!` defines a tool's struct.
            let defines = |pair: &[&str]| {
                matches!(pair[0], "struct" | "enum" | "arguments")
                    && pair[1].trim_end_matches(':') == name
            };
            if !words.windows(2).any(defines) {
                faults.push(format!("{} adds methods to {name}", source.file));
            }
            if count > MAX_METHODS {
                faults.push(format!("{name} has {count} methods in {}", source.file));
            }
            largest = largest.max(count);
        }
    }
    assert!(largest > 10);
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_coordinator_names_no_tool() {
    let table = text_of("src/mcp/tools/mod.rs");
    let rows = table.split("tool!(").skip(1);
    let tools: Vec<_> = rows.filter_map(|row| row.split('"').nth(1)).collect();
    assert!(tools.contains(&"write_file"));

    let mut faults = Vec::new();
    for source in sources()
        .iter()
        .filter(|source| source.module[0] == "coordinator")
    {
        // Every second part is the inside of a string. A function may share a tool's name.
        let code = source.code.replace("\\\"", "").replace("'\"'", "");
        for text in code.split('"').skip(1).step_by(2) {
            if tools.iter().any(|tool| text.contains(tool)) {
                faults.push(format!("{}: {text}", source.file));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn unsafe_code_is_in_just_the_files_that_the_security_page_lists() {
    let page = text_of("docs/security.md");
    let (_, rest) = page.split_once("The compiler refuses `unsafe`").unwrap();
    let table = rest.split("\n\n").nth(1).unwrap();
    let quoted = table.split('`');
    let listed: BTreeSet<_> = quoted.filter(|text| text.starts_with("src/")).collect();

    let sources = sources();
    let found = sources
        .iter()
        .filter(|source| source.paths().any(|word| word == "unsafe"));
    assert_eq!(
        found
            .map(|source| source.file.as_str())
            .collect::<BTreeSet<_>>(),
        listed
    );
}

/// The lines of a Markdown page that are outside its code blocks.
fn prose_of(page: &Path) -> String {
    text_of(page).split("```").step_by(2).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors_of(page: &Path) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    for heading in prose_of(page).lines().filter(|line| line.starts_with('#')) {
        let title = heading.trim_start_matches('#').trim().to_lowercase();
        let name = title
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "");
        let (mut anchor, mut repeats) = (name.clone(), 0);
        while !anchors.insert(anchor) {
            repeats += 1;
            anchor = format!("{name}-{repeats}");
        }
    }
    anchors
}

#[test]
fn every_relative_link_leads_to_a_file_and_an_anchor_that_exist() {
    let mut pages = files_in("docs", "md");
    let readmes = ["README.md", "tests/README.md", "fuzz/README.md"];
    pages.extend(readmes.map(PathBuf::from));

    let (mut links, mut faults) = (0, BTreeSet::new());
    for page in &pages {
        let text: String = prose_of(page).split('`').step_by(2).collect();
        let targets = text.split("](").skip(1);
        let targets = targets.map(|rest| rest.split(')').next().unwrap());
        for target in targets.filter(|target| !target.contains("://")) {
            links += 1;
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = match file {
                "" => page.clone(),
                _ => page.with_file_name(file),
            };
            if !file.exists() || !(anchor.is_empty() || anchors_of(&file).contains(anchor)) {
                faults.insert(format!("{}: {target}", page.display()));
            }
        }
    }
    assert!(links > 50);
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Counts as `wc -w` does.
fn words_in(pages: &[PathBuf]) -> usize {
    let texts = pages.iter().map(text_of);
    texts.map(|text| text.split_whitespace().count()).sum()
}

#[test]
fn the_manual_and_the_reference_stay_short() {
    let (reference, mut manual): (Vec<_>, Vec<_>) = files_in("docs", "md")
        .into_iter()
        .partition(|page| page.starts_with("docs/reference"));
    manual.push("README.md".into());

    for (name, pages, most) in [("manual", manual, 9000), ("reference", reference, 8000)] {
        let words = words_in(&pages);
        assert!(pages.len() > 5);
        assert!(words <= most, "the {name} has {words} words, over {most}");
    }
}

#[test]
fn the_example_profile_has_every_key() {
    let example = text_of("docs/examples/profile.toml");
    let lines = example.lines().map(|line| line.trim_start_matches("# "));
    let shown: BTreeSet<_> = lines.filter_map(|line| line.split(" = ").next()).collect();

    let mut keys = Vec::new();
    for (file, start) in [
        ("src/config/profile.rs", "pub struct Profile {"),
        ("src/config/limits.rs", "\nlimits! {"),
    ] {
        let text = text_of(file);
        let (_, rest) = text.split_once(start).unwrap();
        let fields = rest.lines().take_while(|line| *line != "}");
        for (before, _) in fields.filter_map(|line| line.split_once(": ")) {
            keys.push(before.rsplit([' ', '#']).next().unwrap().to_owned());
        }
    }
    assert!(keys.len() > 50);
    keys.retain(|key| !shown.contains(key.as_str()));
    // A table, and two fields that no file sets.
    assert_eq!(keys, ["limits", "base", "file"]);
}
