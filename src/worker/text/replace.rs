//! Replaces each match of a regex, and changes no byte outside the matches.

use std::time::{Duration, Instant};

use grep_matcher::Matcher;
use grep_regex::RegexMatcher;

use super::charset::rest_of_character;
use super::document::Document;
use super::pattern::{Groups, Pattern};
use super::splice::{self, Splicer};
use super::with_lf;
use crate::util::escape::clipped;
use crate::wire::WorkerError;

pub struct Replacer {
    pattern: Pattern,
    parts: Vec<Part>,
}

/// A part of the replacement.
enum Part {
    Text(Vec<u8>),
    Group(usize),
}

impl Replacer {
    /// `$` means nothing in a literal replacement.
    pub fn new(pattern: Pattern, text: &str, literal: bool) -> Result<Replacer, WorkerError> {
        let matcher = &pattern.library;
        let plain = |text: &str| Part::Text(with_lf(text.as_bytes()).into_owned());
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$').filter(|_| !literal) {
            parts.push(plain(before));
            let (name, after) = split_reference(after);
            parts.push(match name {
                Some(name) => Part::Group(group_index(matcher, name)?),
                None => plain("$"),
            });
            rest = after;
        }
        parts.push(plain(rest));
        if !literal && !parts.iter().any(|part| matches!(part, Part::Group(_))) {
            refuse_backslash_groups(matcher, text)?;
        }
        Ok(Replacer { pattern, parts })
    }

    /// Returns the number of replacements. `max_bytes` bounds the outcome.
    pub fn apply(
        &self,
        document: &mut Document,
        max_bytes: usize,
        max_time: Duration,
    ) -> Result<u64, WorkerError> {
        let text = splice::plain_text(document);
        let mut splicer = Splicer::new(document, max_bytes);
        let started = Instant::now();
        let is_late = || started.elapsed() > max_time;
        let matching = self.pattern.until(&is_late);
        let mut new = Vec::new();
        let mut at = 0;
        let mut last_end = None;
        let has_cr_lines = !self.pattern.may_cross_crs && memchr::memchr(b'\n', &text).is_none();
        while at <= text.len() {
            let groups = matching.groups_at(&text, at);
            let groups = groups
                .map_err(|_| WorkerError::TooSlow)?
                .unwrap_or_default();
            let Some(&Some(found)) = groups.first() else {
                break;
            };
            at = found.end() + usize::from(found.is_empty());
            let follows_match = last_end.replace(found.end()) == Some(found.end());
            if found.is_empty() && (follows_match || !can_insert_at(&text, found.start())) {
                continue;
            }
            let mut ends = groups
                .iter()
                .flatten()
                .flat_map(|at| [at.start(), at.end()]);
            if ends.any(|offset| rest_of_character(&text, offset) > 0) {
                return Err(WorkerError::Invalid(
                    "the regex matches a part of a character; leave out (?-u)".into(),
                ));
            }
            if has_cr_lines && text[found].contains(&b'\r') {
                return Err(WorkerError::Invalid(
                    "its lines end in CR alone, and a match runs past one; use . in place of \
                     [^\\n], or set multiline: true if that is meant"
                        .into(),
                ));
            }
            self.fill(&mut new, &text, &groups, max_bytes);
            splicer
                .replace(found.start()..found.end(), &new)
                .map_err(WorkerError::Invalid)?;
        }
        Ok(splicer.finish().store_in(document))
    }

    /// Makes `new` the text for one match, or more than `max_bytes` of it.
    fn fill(&self, new: &mut Vec<u8>, text: &[u8], groups: &Groups, max_bytes: usize) {
        new.clear();
        for part in &self.parts {
            new.extend_from_slice(match part {
                Part::Text(words) => words,
                Part::Group(index) => groups[*index].map_or(&[], |group| &text[group]),
            });
            if new.len() > max_bytes {
                break;
            }
        }
    }
}

/// The group that is named after a `$`, if any, and the text after that.
fn split_reference(text: &str) -> (Option<&str>, &str) {
    if let Some(rest) = text.strip_prefix('$') {
        return (None, rest);
    }
    // JavaScript's spellings, which name no group here and so are refused.
    if text.starts_with(['&', '<']) {
        return (Some(&text[..1]), &text[1..]);
    }
    if let Some(inner) = text.strip_prefix('{') {
        let (name, rest) = inner.split_once('}').unwrap_or((inner, ""));
        return (Some(name), rest);
    }
    // A number ends at its last digit, so that `$1_old` means what it seems to.
    let is_number = text.starts_with(|c: char| c.is_ascii_digit());
    let is_part = |c: char| c.is_ascii_digit() || !is_number && (c.is_alphabetic() || c == '_');
    let (name, rest) = text.split_at(text.find(|c| !is_part(c)).unwrap_or(text.len()));
    (Some(name).filter(|name| !name.is_empty()), rest)
}

/// Elsewhere an unknown group stands for nothing, which would delete a `${x}` that was meant as code.
fn group_index(matcher: &RegexMatcher, name: &str) -> Result<usize, WorkerError> {
    let index = name.parse().ok().or_else(|| matcher.capture_index(name));
    index.filter(|index| *index < matcher.capture_count()).ok_or_else(|| {
        WorkerError::Invalid(format!(
            "the replacement names the group {:?}, which the pattern does not have; write $0 for \
             the match, $1 or ${{name}} for a group and $$ for a dollar sign, or set literal: true",
            clipped(name, 40)
        ))
    })
}

/// sed's and Python's spellings would be written as they are, in place of what the group matched.
fn refuse_backslash_groups(matcher: &RegexMatcher, text: &str) -> Result<(), WorkerError> {
    let is_named = |group| text.contains(&format!(r"\{group}")) || text.contains(r"\g<");
    if (1..matcher.capture_count()).any(is_named) {
        return Err(WorkerError::Invalid(
            "in the replacement, a group is $1, not \\1; if the backslash is meant as text, write \
              the pattern's groups as (?:...)"
                .into(),
        ));
    }
    Ok(())
}

/// Not within a character, and not after the last line's end, where no line starts.
fn can_insert_at(text: &[u8], offset: usize) -> bool {
    let is_past_lines =
        offset == text.len() && text.last().is_none_or(|byte| b"\r\n".contains(byte));
    !is_past_lines && rest_of_character(text, offset) == 0
}
