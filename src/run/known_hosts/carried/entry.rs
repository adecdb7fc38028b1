//! An entry for `grantfs serve` in a host's settings. Inside, it leads to the wrapping session, so
//! that session takes over its patterns.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::source::Source;
use crate::policy::AbsPath;
use crate::run::known_hosts::document::Document;
use crate::run::known_hosts::recognise;

const PATTERN_FLAGS: [&str; 2] = ["--deny", "--protect"];

/// `None` for another server's entry.
pub(super) fn arguments(server: &Value) -> Option<Vec<String>> {
    let command = &server["command"];
    let lists = [command, &server["args"]].map(Value::as_array);
    let words = std::iter::once(command).chain(lists.into_iter().flatten().flatten());
    let mut words = words.filter_map(Value::as_str);
    let is_ours = Path::new(words.next()?).ends_with("grantfs");
    let arguments = Vec::from_iter(words.map(String::from));
    (is_ours && arguments.first()? == "serve").then_some(arguments)
}

pub(super) fn has_other_flags(arguments: &[String]) -> bool {
    let mut names = arguments.iter().filter_map(|word| word.split('=').next());
    names.any(|name| {
        name.starts_with("--") && name != "--or-empty" && !PATTERN_FLAGS.contains(&name)
    })
}

/// The patterns of `--deny` and of `--protect` in the entries of the host that `command` starts.
pub fn patterns(
    command: &[OsString],
    home: Option<&AbsPath>,
    projects: &[PathBuf],
) -> [Vec<String>; 2] {
    let mut found = [Vec::new(), Vec::new()];
    let Some(source) = recognise(command).and_then(|(host, _)| Source::find(&host.user, home))
    else {
        return found;
    };
    let user = source.user;
    let mut files = BTreeSet::new();
    for project in projects.iter().filter_map(|it| it.canonicalize().ok()) {
        files.extend(user.other_settings.iter().map(|name| project.join(name)));
    }
    for settings in &user.settings {
        let users = source.settings(&settings.file).unwrap_or_default();
        files.extend(users.into_iter().map(|(_, path)| path));
    }
    for document in files.iter().filter_map(|file| Document::read(file).ok()) {
        let servers = document.value[&user.servers].as_object().into_iter();
        for words in servers.flatten().filter_map(|(_, it)| arguments(it)) {
            for (flag, patterns) in PATTERN_FLAGS.iter().zip(&mut found) {
                patterns.extend(values(flag, &words));
            }
        }
    }
    found
}

/// Without exceptions: a project's file must not widen the session.
fn values(flag: &str, words: &[String]) -> Vec<String> {
    let mut values = Vec::new();
    for (word, before) in words.iter().skip(1).zip(words) {
        let attached = word.strip_prefix(flag).and_then(|it| it.strip_prefix('='));
        let value = attached.or((before == flag).then_some(word));
        values.extend(
            value
                .filter(|it| !it.trim().starts_with('!'))
                .map(String::from),
        );
    }
    values
}
