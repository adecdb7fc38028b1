//! Paths that no pattern names, but from which git or a host runs programs.

use super::Rule;
use super::names::Name;
use super::path::{AbsPath, beneath, depth, loose};

/// A path that must not change, with all that is beneath it.
#[derive(Clone, Debug, PartialEq)]
pub struct Executed {
    pub path: AbsPath,
    pub rule: Rule,
    /// The folders above it must stay where they are, too.
    pub is_pinned: bool,
}

/// Each with its loose spelling.
#[derive(Debug, Default)]
pub(super) struct ExecutedPaths(Vec<(Vec<u8>, Executed)>);

impl ExecutedPaths {
    pub fn add(&mut self, executed: Executed) {
        self.0
            .push((loose(executed.path.bytes()).into_owned(), executed));
    }

    /// The rule on something executed that lies at or above `name`.
    pub fn covering(&self, name: Name) -> Option<Rule> {
        for (path, executed) in &self.0 {
            if beneath(path, name.folded).is_none() {
                continue;
            }
            // Naming a path in the policy opens it, unless grantfs starts from there.
            if executed.rule == Rule::Program || depth(path) > name.named {
                return Some(executed.rule.clone());
            }
        }
        None
    }

    /// The rule on something pinned that lies at or beneath `folded`.
    pub fn pinned_beneath(&self, folded: &[u8]) -> Option<Rule> {
        for (path, executed) in &self.0 {
            if executed.is_pinned && beneath(folded, path).is_some() {
                return Some(executed.rule.clone());
            }
        }
        None
    }
}
