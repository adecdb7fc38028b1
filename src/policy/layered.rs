//! The deny or the protect patterns of the system and of the user.

use super::names::Name;
use super::patterns::{FileKind, Matched, Patterns};

#[derive(Debug)]
pub(super) struct LayeredPatterns {
    /// Each ceiling's. They are judged apart, so that no `!` of the user's lifts them.
    pub system: Vec<Patterns>,
    /// With the built-in ones.
    pub user: Patterns,
}

impl LayeredPatterns {
    pub fn first_match(&self, name: Name, kind: FileKind) -> Option<Matched> {
        self.ask(|patterns| name.first_match(patterns, kind))
    }

    pub fn first_system_match(&self, name: Name, kind: FileKind) -> Option<Matched> {
        self.ask_system(|patterns| name.first_match(patterns, kind))
    }

    /// A pattern of several parts that goes through `folded`.
    pub fn passing_through(&self, folded: &[u8]) -> Option<Matched> {
        self.ask(|patterns| patterns.passing_through(folded))
    }

    /// Whether a pattern matches `folded` itself, whatever the folders above it.
    pub fn matches_entry(&self, folded: &[u8], kind: FileKind) -> bool {
        let mut all = self.system.iter().chain([&self.user]);
        all.any(|patterns| patterns.judge(folded, kind, true).is_some())
    }

    fn ask(&self, question: impl Fn(&Patterns) -> Option<Matched>) -> Option<Matched> {
        self.ask_system(&question).or_else(|| question(&self.user))
    }

    fn ask_system(&self, question: impl Fn(&Patterns) -> Option<Matched>) -> Option<Matched> {
        match self.system.iter().find_map(question)? {
            Matched::User(text) => Some(Matched::System(text)),
            other => Some(other),
        }
    }
}
