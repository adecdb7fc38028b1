//! When git must write a guarded file, it stops before it has touched anything, or finishes
//! without that file. A bare refusal would leave a merge or a rebase half done.
//!
//! The index's view stops git for a tracked file. For a new one, git is handed a file that is
//! thrown away.

use std::cell::RefCell;
use std::collections::BTreeSet;

use rustix::fs::AtFlags;

use crate::policy::AbsPath;
use crate::run::handle::open_real;
use crate::util::escape::Escaped;
use crate::util::phrases::some_of;
use crate::wire::supervisor::TreeId;

/// For each list of paths that is kept.
const MAX_PATHS: usize = 10_000;
const MAX_NAMED: usize = 5;
/// Git's words for a marked entry. The path is quoted in the same line, or listed below it.
const COMPLAINTS: [&str; 4] = [
    "would be overwritten by",
    "' not uptodate",
    "outside of your sparse-checkout definition",
    "did not match any file(s) known to git",
];

/// The guarded folders that were made so that git could go on. They stay empty, and are not
/// recorded.
#[derive(Default)]
pub struct Folders(Vec<(TreeId, AbsPath)>);

impl Folders {
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_PATHS
    }

    pub fn add(&mut self, tree: TreeId, path: &AbsPath) {
        self.0.push((tree, path.clone()));
    }

    /// Call it when the tree has written the index, and when it has ended.
    pub fn remove(&mut self, tree: TreeId) {
        let made = Vec::from_iter(self.0.extract_if(.., |(maker, _)| *maker == tree));
        for (_, path) in made.iter().rev() {
            if let Ok(parent) = open_real(&path.parent()) {
                let _ = rustix::fs::unlinkat(parent, path.name(), AtFlags::REMOVEDIR);
            }
        }
    }
}

/// The first few, and how many more there are.
fn listed(names: BTreeSet<String>) -> String {
    some_of(names.iter().take(MAX_NAMED), names.len())
}

/// What one tree's git has met.
#[derive(Default)]
pub struct Guarded {
    /// The entries that its views of an index have marked.
    marked: RefCell<BTreeSet<Vec<u8>>>,
    left_out: BTreeSet<String>,
}

impl Guarded {
    pub fn note_left_out(&mut self, path: &AbsPath) {
        if self.left_out.len() < MAX_PATHS {
            self.left_out.insert(path.to_string());
        }
    }

    pub fn note_marked(&self, paths: Vec<Vec<u8>>) {
        let mut marked = self.marked.borrow_mut();
        let room = MAX_PATHS - marked.len();
        marked.extend(paths.into_iter().take(room));
    }

    /// `output` is what the tree has printed since the last call.
    pub fn take_advice(&mut self, output: &str) -> Vec<String> {
        let mut advice = Vec::new();
        let blamed = self.blamed_in(output);
        if !blamed.is_empty() {
            advice.push(format!(
                "git stopped because a command may not change or stage {}, whatever git blames; \
                 stashing will not help, but the user can run this command",
                listed(blamed)
            ));
        }
        // Of refusals with one cause, only the latest is explained.
        let left_out = std::mem::take(&mut self.left_out);
        if left_out.len() > 1 {
            advice.push(format!("git could not write {}", listed(left_out)));
        }
        advice
    }

    /// Git blames local changes or a sparse checkout for a marked entry.
    fn blamed_in(&self, output: &str) -> BTreeSet<String> {
        let marked = self.marked.borrow();
        let complains = |line: &str| COMPLAINTS.iter().any(|words| line.contains(words));
        let mut blamed = BTreeSet::new();
        for line in output.lines().skip_while(|line| !complains(line)) {
            let quoted = line
                .split_once('\'')
                .and_then(|(_, rest)| rest.rsplit_once('\''));
            let in_quotes = quoted.filter(|_| complains(line)).map(|(path, _)| path);
            let path = in_quotes.unwrap_or(line.trim()).as_bytes();
            if marked.contains(path) {
                blamed.insert(Escaped(path).to_string());
            }
        }
        blamed
    }
}
