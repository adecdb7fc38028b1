//! Counts and lists in messages.

use std::fmt::Display;

/// As in `1 file` and `2 files`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few of `count` names, and how many more there are.
pub fn some_of(first: impl Iterator<Item = impl Display>, count: usize) -> String {
    let shown = Vec::from_iter(first.map(|name| name.to_string()));
    match count - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
