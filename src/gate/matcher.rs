//! The gate's own reading of the built-in patterns and fixed paths, as plain as it can be. A
//! mistake in the policy's quicker matcher is then not made twice.

use crate::policy::path::{components, fold, loose};
use crate::policy::{AbsPath, DENIED, FileKind, PROTECTED, Rules, is_template};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Open,
    Protected,
    Hidden,
}

#[derive(Clone)]
struct Pattern {
    text: &'static str,
    verdict: Verdict,
    parts: Vec<Vec<u8>>,
    /// It matches only from the root.
    is_anchored: bool,
}

#[derive(Clone)]
pub struct Matcher<'a> {
    rules: &'a Rules,
    patterns: Vec<Pattern>,
}

fn part_matches(part: &[u8], name: &[u8]) -> bool {
    match part {
        [b'*', end @ ..] => name.ends_with(end),
        [start @ .., b'*'] => name.starts_with(start),
        _ => part == name,
    }
}

impl Pattern {
    fn ends(&self, names: &[&[u8]]) -> bool {
        let Some(skipped) = names.len().checked_sub(self.parts.len()) else {
            return false;
        };
        let mut pairs = self.parts.iter().zip(&names[skipped..]).rev();
        (skipped == 0 || !self.is_anchored) && pairs.all(|(part, name)| part_matches(part, name))
    }
}

impl<'a> Matcher<'a> {
    pub fn new(rules: &'a Rules) -> Matcher<'a> {
        let mut patterns = Vec::new();
        for (texts, verdict) in [(DENIED, Verdict::Hidden), (PROTECTED, Verdict::Protected)] {
            for text in texts {
                let whole = match (text.strip_prefix('~'), rules.home()) {
                    (None, _) => text.as_bytes().to_vec(),
                    (Some(rest), Some(home)) => [home, rest.as_bytes()].concat(),
                    (Some(_), None) => continue,
                };
                patterns.push(Pattern {
                    text,
                    verdict,
                    parts: components(&whole).map(<[u8]>::to_vec).collect(),
                    is_anchored: text.starts_with('~'),
                });
            }
        }
        Matcher { rules, patterns }
    }

    /// The worst verdict on any component below `depth`, leaving out those milder than `least`.
    pub fn verdict(&self, path: &AbsPath, kind: FileKind, depth: usize, least: Verdict) -> Verdict {
        let depth = depth.max(self.rules.named_depth(path.bytes()));
        let mut spellings = vec![fold(path.bytes()), loose(path.bytes())];
        spellings.dedup();
        let mut worst = Verdict::Open;
        for spelling in spellings {
            let names: Vec<_> = components(&spelling).collect();
            let holds_it = |own: &Vec<u8>| {
                let mut rest = names.iter();
                components(own).all(|name| rest.next() == Some(&name))
            };
            if self.rules.own_paths().iter().any(holds_it) {
                return Verdict::Hidden;
            }
            for end in depth + 1..=names.len() {
                let kind = if end == names.len() {
                    kind
                } else {
                    FileKind::Folder
                };
                worst = worst.max(self.verdict_on_last(&names[..end], kind, least));
            }
        }
        worst
    }

    fn verdict_on_last(&self, names: &[&[u8]], kind: FileKind, least: Verdict) -> Verdict {
        let is_lifted = |pattern: &Pattern| {
            let path = [b"/", &names.join(&b'/')[..]].concat();
            let is_deny = pattern.verdict == Verdict::Hidden;
            names.last().is_some_and(|name| is_template(name))
                || self.rules.lifts(is_deny, pattern.text, &path, kind)
        };
        let mut wanted = self
            .patterns
            .iter()
            .take_while(|pattern| pattern.verdict >= least);
        let found = wanted.find(|pattern| pattern.ends(names) && !is_lifted(pattern));
        found.map_or(Verdict::Open, |pattern| pattern.verdict)
    }
}
