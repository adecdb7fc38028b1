//! The policy's patterns as git's, so that `add -A`, `stash -u` and `clean` pass over guarded files.
//!
//! Git tries every line on every folder, so the slow forms are kept few.

use crate::config::{Policy, git};
use crate::credentials;
use crate::policy::patterns::is_surely_absolute;
use crate::policy::{AbsPath, BACKUPS, BLANKED, DENIED, PACKAGE_FOLDERS, PROTECTED, TEMPLATES};
use crate::run::handle::look;
use crate::wire::Kind;

/// With `BACKUPS`, the usual ones among the endings that hide a secret's copy too.
const SWAPS_AND_NUMBERS: [&str; 5] = ["swp", "swo", "1", "2", "3"];
/// Secrets in these lie in a home folder, and so only at a repository's top.
const IN_HOME: [&str; 3] = [".config/", ".local/", ".cache/"];

/// A pattern that matches only `path`.
pub fn escaped(path: &[u8]) -> Vec<u8> {
    let mut pattern = Vec::new();
    for byte in path {
        match byte {
            b'*' | b'?' | b'[' | b'\\' | b' ' => pattern.extend([b'\\', *byte]),
            b'\n' => pattern.push(b'?'),
            _ => pattern.push(*byte),
        }
    }
    pattern
}

fn in_any_case(pattern: &str) -> String {
    let mut both = String::new();
    for letter in pattern.chars() {
        match letter {
            'a'..='z' => both.extend(['[', letter, letter.to_ascii_uppercase(), ']']),
            _ => both.push(letter),
        }
    }
    both
}

fn secrets() -> Vec<String> {
    let mut lines = Vec::new();
    for pattern in DENIED.iter().filter(|it| !it.starts_with('~')) {
        if IN_HOME.iter().any(|start| pattern.starts_with(start)) {
            lines.push(pattern.to_string());
        } else if pattern.contains('/') {
            lines.push(format!("**/{pattern}"));
        } else if pattern.starts_with("id_") && pattern.ends_with('*') {
            // With a dot, it is a public key or source code. Later lines may still hide it.
            lines.splice(0..0, [pattern.to_string(), format!("!{pattern}.*")]);
        } else {
            lines.push(in_any_case(pattern));
            // A final `*` already matches any ending.
            if !pattern.ends_with('*') {
                lines.push(format!("{pattern}~"));
                let endings = BACKUPS.iter().chain(&SWAPS_AND_NUMBERS);
                lines.extend(endings.map(|ending| [pattern, ".", ending].concat()));
            }
        }
    }
    lines
}

/// What the built-in patterns match, but spare.
fn spared() -> Vec<String> {
    let mut lines = Vec::new();
    for word in TEMPLATES {
        lines.push(format!("!.env[-._]{word}"));
        lines.push(format!("!.env[-._]*[-._]{word}"));
        lines.push(format!("!.dev.vars.{word}"));
        lines.push(format!("!{word}.env"));
        lines.push(format!("!*[-._]{word}.env"));
    }
    lines.extend(
        PACKAGE_FOLDERS
            .iter()
            .map(|name| format!("!**/{name}/*/**")),
    );
    lines
}

/// One of the user's, from the top of a repository.
fn from_top(pattern: &str, policy: &Policy) -> String {
    let (negation, body) = pattern.split_at(usize::from(pattern.starts_with('!')));
    let whole = match (body.strip_prefix("~/"), &policy.home) {
        (Some(rest), Some(home)) => Some(home.join(rest)),
        _ => is_surely_absolute(body).then(|| AbsPath::root().join(body)),
    };
    let whole = whole.map(|path| policy.aliases.real(path));
    let mut entries = policy.entries.iter();
    match whole.and_then(|path| entries.find_map(|entry| path.relative_to(&entry.path))) {
        Some(inside) => format!("{negation}/{}", String::from_utf8_lossy(inside.bytes())),
        None if body.starts_with('#') => format!("{negation}\\{body}"),
        None => format!("{negation}{}", &body[usize::from(body.starts_with("./"))..]),
    }
}

/// Naming a path in the policy lifts the built-in patterns for it.
fn named(policy: &Policy) -> Vec<String> {
    let mut lines = Vec::new();
    for inner in &policy.entries {
        let outer = policy.entries.iter();
        let ways = outer.filter_map(|outer| inner.path.relative_to(&outer.path));
        for way in ways.filter(|way| !way.is_empty()) {
            lines.push(format!(
                "!/{}",
                String::from_utf8_lossy(&escaped(way.bytes()))
            ));
        }
    }
    lines
}

/// Lines for the files at `top` that hold a credential now. Others of those names are ordinary.
pub fn blanked(policy: &Policy, top: &AbsPath) -> Vec<u8> {
    let mut lines = Vec::new();
    for name in BLANKED {
        let file = top.join(name);
        let is_plain = look(&file).is_ok_and(|it| it.kind == Kind::File);
        if is_plain
            && policy.rules.blanks(&file)
            && git::read(file.as_path()).is_some_and(|it| credentials::blank(&it).is_some())
        {
            lines.extend(format!("/{name}\n").bytes());
        }
    }
    lines
}

/// The text of an ignore file. Each exception follows only the lines that it may lift.
pub fn guarded(policy: &Policy) -> Vec<u8> {
    let written = &policy.written;
    let users =
        |patterns: &[String]| Vec::from_iter(patterns.iter().map(|it| from_top(it, policy)));
    let protected = PROTECTED.iter().filter(|it| !it.starts_with('~'));
    let mut lines = Vec::from_iter(protected.map(ToString::to_string));
    lines.extend(users(&written.protect));
    for part in [secrets(), spared(), named(policy), users(&written.deny)] {
        lines.extend(part);
    }
    for ceiling in &written.ceilings {
        lines.extend([users(&ceiling.protect), users(&ceiling.deny)].concat());
    }
    (lines.join("\n") + "\n").into_bytes()
}
