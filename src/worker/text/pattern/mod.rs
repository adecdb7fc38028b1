//! Matches a regex in a way that can be stopped.
//!
//! A call into the regex library cannot be interrupted, and may take a step for each byte and each
//! part of the pattern. So the library gets only the calls that are sure to be short. The others go
//! through the same automata, byte by byte.

mod automata;
pub mod syntax;

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::OnceLock;

use grep_matcher::{ByteSet, Captures, LineMatchKind, LineTerminator, Match, Matcher, NoCaptures};
use grep_regex::RegexMatcher;
use regex_syntax::hir::Hir;

use crate::wire::{SearchQuery, WorkerError};
use automata::{Automata, Caches};

/// The most steps that one call into the library may need: a fraction of a second.
const MAX_BLIND_STEPS: usize = 16 << 20;
const STEPS_BETWEEN_CHECKS: usize = 256 << 10;

/// Where the whole match and each group are.
pub type Groups = Vec<Option<Match>>;

pub struct Pattern {
    pub library: RegexMatcher,
    /// Whether a match that takes in a CR is what was asked for.
    pub may_cross_crs: bool,
    hir: Hir,
    /// The most steps that one byte can take.
    width: usize,
    automata: OnceLock<Result<Automata, String>>,
}

impl Pattern {
    pub fn new(query: &SearchQuery) -> Result<Pattern, WorkerError> {
        let library = syntax::compile(query)?;
        let hir = syntax::parse(query)?;
        Ok(Pattern {
            library,
            may_cross_crs: query.multiline || syntax::has_literal_cr(&hir),
            width: syntax::width(&hir),
            hir,
            automata: OnceLock::new(),
        })
    }

    /// `must_stop` is asked now and then. Once it says so, matching fails with `TimedOut`.
    pub fn until<'a>(&'a self, must_stop: &'a dyn Fn() -> bool) -> Matching<'a> {
        Matching {
            pattern: self,
            meter: Meter {
                must_stop,
                width: self.width,
                steps: Cell::new(0),
            },
            max_blind_bytes: MAX_BLIND_STEPS / self.width,
            caches: RefCell::new(None),
        }
    }
}

/// Counts steps, to know when to ask whether to go on.
struct Meter<'a> {
    must_stop: &'a dyn Fn() -> bool,
    width: usize,
    steps: Cell<usize>,
}

impl Meter<'_> {
    fn count(&self, bytes: usize) -> io::Result<()> {
        self.steps.update(|steps| steps + bytes * self.width);
        if self.steps.get() < STEPS_BETWEEN_CHECKS {
            return Ok(());
        }
        if (self.must_stop)() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.steps.set(0);
        Ok(())
    }
}

/// One thread's use of a pattern.
pub struct Matching<'a> {
    pattern: &'a Pattern,
    meter: Meter<'a>,
    max_blind_bytes: usize,
    caches: RefCell<Option<Caches>>,
}

impl Matching<'_> {
    /// Whether the library may have a call on so many bytes.
    fn is_short(&self, bytes: usize) -> io::Result<bool> {
        if bytes > self.max_blind_bytes && !self.pattern.hir.properties().is_literal() {
            return Ok(false);
        }
        // Most calls are far quicker than their bound, and a check for each would slow them.
        self.meter.count(bytes.min(self.max_blind_bytes) / 64 + 1)?;
        Ok(true)
    }

    fn step_through<T>(
        &self,
        work: impl FnOnce(&Automata, &mut Caches) -> io::Result<T>,
    ) -> io::Result<T> {
        let Pattern { automata, hir, .. } = self.pattern;
        let automata = automata.get_or_init(|| Automata::new(hir).map_err(|e| e.to_string()));
        let automata = automata.as_ref().map_err(|e| io::Error::other(e.clone()))?;
        let mut caches = self.caches.borrow_mut();
        work(automata, caches.get_or_insert_with(|| automata.caches()))
    }

    /// The first match from `at` on.
    pub fn groups_at(&self, text: &[u8], at: usize) -> io::Result<Option<Groups>> {
        let library = &self.pattern.library;
        if library.capture_count() == 1 {
            return Ok(self.find_at(text, at)?.map(|found| vec![Some(found)]));
        }
        if !self.is_short(text.len() - at)? {
            let Some(found) = self.find_at(text, at)? else {
                return Ok(None);
            };
            let at = found.start();
            return self.step_through(|all, caches| all.simulate(caches, &self.meter, text, at));
        }
        let mut captures = library.new_captures()?;
        let is_found = library.captures_at(text, at, &mut captures)?;
        let groups = (0..captures.len()).map(|index| captures.get(index));
        Ok(is_found.then(|| groups.collect()))
    }
}

impl Matcher for Matching<'_> {
    type Captures = NoCaptures;
    type Error = io::Error;

    fn find_at(&self, text: &[u8], at: usize) -> io::Result<Option<Match>> {
        if self.is_short(text.len() - at)? {
            return Ok(self.pattern.library.find_at(text, at)?);
        }
        self.step_through(|automata, caches| automata.find(caches, &self.meter, text, at))
    }

    fn shortest_match_at(&self, text: &[u8], at: usize) -> io::Result<Option<usize>> {
        if self.is_short(text.len() - at)? {
            return Ok(self.pattern.library.shortest_match_at(text, at)?);
        }
        Ok(self.find_at(text, at)?.map(|found| found.end()))
    }

    fn find_candidate_line(&self, text: &[u8]) -> io::Result<Option<LineMatchKind>> {
        if self.is_short(text.len())? {
            return Ok(self.pattern.library.find_candidate_line(text)?);
        }
        Ok(self.shortest_match(text)?.map(LineMatchKind::Confirmed))
    }

    fn new_captures(&self) -> io::Result<NoCaptures> {
        Ok(NoCaptures::new())
    }

    fn non_matching_bytes(&self) -> Option<&ByteSet> {
        self.pattern.library.non_matching_bytes()
    }

    fn line_terminator(&self) -> Option<LineTerminator> {
        self.pattern.library.line_terminator()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PARTS: &str = r"(a|b|é|\.|\\w|\\s|\\b|\\B|\^|\$|\\A|\\z|\[\^a\]|\(a\|ab\)|\(b\*\)|\(\|é\)|\(\?s:\.\))(\*|\+|\?|\*\?|\{2\}|\||||)";

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(200))]
        #[test]
        fn stepping_finds_what_the_library_finds(
            parts in prop::collection::vec(prop::string::string_regex(PARTS).unwrap(), 1..4),
            text in "[abAé \r\n]{0,12}",
            [ignore_case, whole_word, multiline] in any::<[bool; 3]>(),
        ) {
            let query = SearchQuery {
                pattern: parts.concat(),
                ignore_case,
                whole_word,
                multiline,
                ..SearchQuery::default()
            };
            let pattern = Pattern::new(&query).unwrap();
            let library = pattern.until(&|| false);
            let mut stepping = pattern.until(&|| false);
            stepping.max_blind_bytes = 0;
            for (at, _) in text.char_indices() {
                let text = text.as_bytes();
                prop_assert_eq!(stepping.find_at(text, at)?, library.find_at(text, at)?);
                prop_assert_eq!(stepping.groups_at(text, at)?, library.groups_at(text, at)?);
            }
        }
    }

    #[test]
    fn each_engine_stops_when_told() {
        let text = "é".to_owned() + &"ab".repeat(500_000);
        for pattern in ["[ab]*a[ab]{900}[cd]", r"\B(\w)*a[ab]{900}[cd]"] {
            let query = SearchQuery {
                pattern: pattern.into(),
                ..SearchQuery::default()
            };
            let pattern = Pattern::new(&query).unwrap();
            let stopped = pattern.until(&|| true).groups_at(text.as_bytes(), 0);
            assert_eq!(stopped.unwrap_err().kind(), io::ErrorKind::TimedOut);
        }
    }
}
