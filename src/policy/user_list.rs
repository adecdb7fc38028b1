//! A list of the user's patterns, in which the last match wins.
//!
//! The library decides. It tries some patterns one by one, so a long list is cut into parts, and a
//! part is asked only about paths that hold one of its patterns' words.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use aho_corasick::AhoCorasick;
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder, Glob};

use super::path::{components, fold};

const PART_PATTERNS: usize = 32;

#[derive(Debug)]
pub(super) struct UserList {
    parts: Vec<Gitignore>,
    /// `None` if there is at most one part.
    words: Option<Words>,
}

/// A word of each pattern that has one.
#[derive(Debug)]
struct Words {
    finder: AhoCorasick,
    part_of_word: Vec<usize>,
    /// The parts that hold a pattern without a word.
    always_asked: Vec<usize>,
}

impl UserList {
    pub fn new<'a>(patterns: impl Iterator<Item = &'a String>) -> Result<UserList, String> {
        let patterns = Vec::from_iter(patterns);
        let parts = patterns.chunks(PART_PATTERNS).map(compile);
        let parts = parts.collect::<Result<Vec<_>, _>>()?;
        let words = (parts.len() > 1).then(|| Words::new(&patterns));
        let words = words.transpose()?;
        Ok(UserList { parts, words })
    }

    pub fn matched(&self, folded: &[u8], is_folder: bool) -> Match<&Glob> {
        let asked = match &self.words {
            Some(words) => &words.parts_for(folded)[..],
            None if self.parts.is_empty() => &[],
            None => &[0],
        };
        for part in asked.iter().rev() {
            let verdict = self.parts[*part].matched(OsStr::from_bytes(folded), is_folder);
            if !verdict.is_none() {
                return verdict;
            }
        }
        Match::None
    }
}

fn compile(patterns: &[&String]) -> Result<Gitignore, String> {
    let mut builder = GitignoreBuilder::new(".");
    builder.allow_unclosed_class(false);
    for pattern in patterns {
        let (negation, body) = pattern.split_at(usize::from(pattern.starts_with('!')));
        if body.trim().is_empty() || components(body.as_bytes()).any(|name| name == b"..") {
            return Err(format!(
                "the pattern {pattern:?} can match nothing; write a name or a glob"
            ));
        }
        // In a .gitignore `./a` matches nothing and `#a` is a comment. Here that would fail open.
        let body = &body[usize::from(body.starts_with("./"))..];
        let guard = if body.starts_with('#') { "\\" } else { "" };
        let body = fold(body.as_bytes());
        let line = format!("{negation}{guard}{}", String::from_utf8_lossy(&body));
        let added = builder.add_line(None, &line);
        added.map_err(|error| format!("bad pattern {pattern:?}: {error}"))?;
    }
    builder
        .build()
        .map_err(|error| format!("bad pattern: {error}"))
}

/// Plain text that is in every path that the folded pattern matches.
fn words_of(folded: &[u8]) -> impl Iterator<Item = &[u8]> {
    let special = folded.iter().position(|byte| b"[{\\".contains(byte));
    let plain = &folded[..special.unwrap_or(folded.len())];
    let words = plain.split(|byte| !byte.is_ascii_alphanumeric() && !b"._-".contains(byte));
    words.filter(|word| !matches!(word, [] | [b'.']))
}

impl Words {
    fn new(patterns: &[&String]) -> Result<Words, String> {
        let folded = Vec::from_iter(patterns.iter().map(|pattern| fold(pattern.as_bytes())));
        let mut uses = HashMap::<&[u8], usize>::new();
        for word in folded.iter().flat_map(|pattern| words_of(pattern)) {
            *uses.entry(word).or_default() += 1;
        }
        let (mut words, mut part_of_word, mut always_asked) = (Vec::new(), Vec::new(), Vec::new());
        for (number, pattern) in folded.iter().enumerate() {
            let part = number / PART_PATTERNS;
            // A word that many patterns share, or a short one, is likely to be in many paths.
            match words_of(pattern).min_by_key(|word| (uses[word], usize::MAX - word.len())) {
                Some(word) => {
                    words.push(word);
                    part_of_word.push(part);
                }
                None => always_asked.push(part),
            }
        }
        always_asked.dedup();
        Ok(Words {
            finder: AhoCorasick::new(words).map_err(|error| format!("bad pattern: {error}"))?,
            part_of_word,
            always_asked,
        })
    }

    /// In the list's order.
    fn parts_for(&self, folded: &[u8]) -> Vec<usize> {
        let mut parts = self.always_asked.clone();
        for found in self.finder.find_overlapping_iter(folded) {
            parts.push(self.part_of_word[found.pattern()]);
        }
        parts.sort_unstable();
        parts.dedup();
        parts
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PATTERN: &str = r"!?(/|\./|\*\*/|#)?((a|Ab|b\.c|É|\*|\?|\[ab\]|\{a,b\.c\}|\\a){1,2}/(\*\*/)?)?(a|Ab|\.c|É|\*|\[!a\]|\{ab,c\}){1,2}(/|/\*\*| )?";

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(100))]
        #[test]
        fn the_parts_answer_as_the_whole_list_does(
            chosen in prop::collection::vec((0..100usize, PATTERN), 1..6),
            paths in prop::collection::vec("((a|ab|b\\.c|é|c){1,2}/){0,2}#?(a|ab|b\\.c|é|c){1,2}", 200),
        ) {
            let mut patterns = Vec::from_iter((0..100).map(|number| format!("other{number}")));
            for (place, pattern) in chosen {
                patterns[place] = pattern;
            }
            let whole = compile(&Vec::from_iter(&patterns)).unwrap();
            let list = UserList::new(patterns.iter()).unwrap();
            let line = |verdict: Match<&Glob>| verdict.inner().map(|it| it.original().to_owned());
            for path in paths {
                for is_folder in [false, true] {
                    let expected = line(whole.matched(&path, is_folder));
                    prop_assert_eq!(line(list.matched(path.as_bytes(), is_folder)), expected);
                }
            }
        }
    }
}
