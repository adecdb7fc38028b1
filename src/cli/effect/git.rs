//! What has happened in git's repositories, which stands in for git's own files.

use std::collections::BTreeSet;

use similar::ChangeTag;

use super::lines::{MAX_TEXT_BYTES, content_of};
use super::{Comparison, relative};
use crate::policy::AbsPath;
use crate::run::git::summary::Summary;
use crate::undo::{Choice, Node};
use crate::util::escape::Escaped;

/// A line for each work tree, as seen from `folder`. With `named` paths, only for those in them.
pub fn lines(summary: &Summary, folder: &AbsPath, named: &[AbsPath]) -> Vec<String> {
    let mut lines = Vec::new();
    for (top, words) in summary.lines() {
        if !named.is_empty() && !named.iter().any(|path| path.covers(&top)) {
            continue;
        }
        lines.push(match top == *folder {
            true => format!("git: {words}"),
            false => format!("git in {}: {words}", name(&top, folder)),
        });
    }
    lines
}

fn name(path: &AbsPath, folder: &AbsPath) -> String {
    match folder.covers(path) {
        true => Escaped(relative(path, folder)).to_string(),
        false => path.to_string(),
    }
}

/// The lines that were removed or added, each with whether it was added.
fn changed_lines(texts: &[Vec<u8>; 2]) -> BTreeSet<(bool, &[u8])> {
    let comparison = Comparison::of(texts);
    let lines = comparison.ops.iter().flat_map(|op| comparison.lines(op));
    let changed = lines.filter(|(tag, _)| *tag != ChangeTag::Equal);
    BTreeSet::from_iter(changed.map(|(tag, line)| (tag == ChangeTag::Insert, line)))
}

fn text_of(node: &Node) -> Vec<u8> {
    let content = Some(content_of(Some(node))).filter(|it| it.size <= MAX_TEXT_BYTES);
    content.and_then(|it| it.whole().ok()).unwrap_or_default()
}

/// A sentence for each file of which `choice` takes back something that is in a new commit.
pub fn committed(summary: &Summary, choice: &Choice, folder: &AbsPath) -> Vec<String> {
    let mut notes = Vec::new();
    let mut commits = summary.commits();
    for each in choice.chosen().filter(|each| !each.is_same) {
        for versions in commits.versions_of(&each.path) {
            let dropped = [text_of(choice.wanted_at(&each.path)), text_of(&each.now)];
            let committed = versions.texts.map(Option::unwrap_or_default);
            let (dropped, committed) = (changed_lines(&dropped), changed_lines(&committed));
            // Without a line, it is a mode, or a file that is empty or very large.
            if dropped.is_empty() && committed.is_empty() || !dropped.is_disjoint(&committed) {
                let (name, branch) = (name(&each.path, folder), versions.branch);
                notes.push(format!(
                    "{name}: what you dropped is still committed on {branch}; commit the file to \
                     take it out there too"
                ));
            }
        }
    }
    notes
}
