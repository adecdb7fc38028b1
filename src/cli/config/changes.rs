//! What installing again changes in an entry, for the user to see.

use clap::Args as _;
use serde_json::Value;
use similar::{Algorithm, ChangeTag, capture_diff_slices};

use crate::cli::run::takes_next_word;
use crate::util::escape::Escaped;

/// The lines that go and come, given the host's whole file before and after. Those that stay are
/// left out, since the user's own may hold tokens.
pub fn describe(old: &Value, new: &Value, servers: &str) -> String {
    let (old, new) = (&old[servers]["grantfs"], &new[servers]["grantfs"]);
    let (old, new) = (lines(old), lines(new));
    if old.is_empty() {
        return String::new();
    }
    let (mut text, mut has_dropped) = (String::new(), false);
    for step in capture_diff_slices(Algorithm::Myers, &old, &new) {
        for change in step.iter_changes(&old, &new) {
            has_dropped |= change.tag() == ChangeTag::Delete;
            if change.tag() != ChangeTag::Equal {
                text += &format!("{} {}\n", change.tag(), Escaped(change.value()));
            }
        }
    }
    if has_dropped {
        text += "the lines with - no longer hold; to keep a flag, install again with it\n";
    }
    text
}

/// One for each flag with its value, each folder and each other setting.
fn lines(entry: &Value) -> Vec<String> {
    let flags = super::Args::augment_args(clap::Command::new("config"));
    let arguments = entry["args"].as_array().into_iter().flatten();
    let mut words = arguments.filter_map(Value::as_str);
    let mut lines = Vec::new();
    while let Some(word) = words.next() {
        match takes_next_word(word, &flags) {
            true => lines.push(format!("{word} {}", words.next().unwrap_or_default())),
            false => lines.push(word.into()),
        }
    }
    for (key, value) in entry.as_object().into_iter().flatten() {
        match value.as_object() {
            _ if key == "args" => {}
            Some(inner) => {
                let pairs = inner.iter();
                lines.extend(pairs.map(|(name, value)| format!("{key}.{name} = {value}")));
            }
            None => lines.push(format!("{key} = {value}")),
        }
    }
    lines
}
