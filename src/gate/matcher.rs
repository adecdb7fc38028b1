//! The gate's own reading of the built-in patterns and fixed paths, as plain as it can be. A
//! mistake in the policy's quicker matcher is then not made twice.

use crate::policy::path::{components, fold, trimmed};
use crate::policy::{AbsPath, DENIED, FileKind, PROTECTED, Rules, is_spared, originals};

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
    /// Those that end with `*`, by the first byte of their last part.
    open_ended: Vec<Vec<Pattern>>,
    /// The others, by their last byte.
    by_last_byte: Vec<Vec<Pattern>>,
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
        let mut open_ended = vec![Vec::new(); 256];
        let mut by_last_byte = vec![Vec::new(); 256];
        for (texts, verdict) in [(DENIED, Verdict::Hidden), (PROTECTED, Verdict::Protected)] {
            for text in texts {
                let whole = match (text.strip_prefix('~'), rules.home()) {
                    (None, _) => text.as_bytes().to_vec(),
                    (Some(rest), Some(home)) => [home, rest.as_bytes()].concat(),
                    (Some(_), None) => continue,
                };
                let parts = Vec::from_iter(components(&whole).map(<[u8]>::to_vec));
                let group = match whole[whole.len() - 1] {
                    b'*' => &mut open_ended[usize::from(parts[parts.len() - 1][0])],
                    last => &mut by_last_byte[usize::from(last)],
                };
                group.push(Pattern {
                    text,
                    verdict,
                    parts,
                    is_anchored: text.starts_with('~'),
                });
            }
        }
        Matcher {
            rules,
            open_ended,
            by_last_byte,
        }
    }

    /// The worst verdict on any component below `depth`, leaving out those milder than `least`.
    pub fn verdict(&self, path: &AbsPath, kind: FileKind, depth: usize, least: Verdict) -> Verdict {
        let depth = depth.max(self.rules.named_depth(path.bytes()));
        let folded = fold(path.bytes());
        let trimmed = trimmed(&folded);
        let mut worst = Verdict::Open;
        for spelling in std::iter::once(&*folded).chain(trimmed.as_deref()) {
            let mut names = Vec::with_capacity(16);
            names.extend(components(spelling));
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
        let mut secrets = self.matching(names, Verdict::Hidden);
        if let Some((last, folders)) = names.split_last() {
            for original in originals(last) {
                if secrets.is_empty() {
                    secrets = self.matching(&[folders, &[original]].concat(), Verdict::Hidden);
                }
            }
        }
        let stands = |pattern: &&Pattern| {
            let path = [b"/", &names.join(&b'/')[..]].concat();
            let is_deny = pattern.verdict == Verdict::Hidden;
            !self.rules.lifts(is_deny, pattern.text, &path, kind)
        };
        if secrets.iter().any(stands) {
            return Verdict::Hidden;
        }
        if least < Verdict::Hidden && self.matching(names, Verdict::Protected).iter().any(stands) {
            return Verdict::Protected;
        }
        Verdict::Open
    }

    fn matching(&self, names: &[&[u8]], verdict: Verdict) -> Vec<&Pattern> {
        let last = names.last().copied().unwrap_or_default();
        let matches = |pattern: &&Pattern| {
            pattern.verdict == verdict && pattern.ends(names) && !is_spared(pattern.text, last)
        };
        let group = &self.by_last_byte[usize::from(*last.last().unwrap_or(&0))];
        let open_ended = &self.open_ended[usize::from(*last.first().unwrap_or(&0))];
        group.iter().chain(open_ended).filter(matches).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::decide_read;

    #[test]
    fn both_matchers_hide_each_secret_and_its_backups() {
        let rules = Rules::built_in();
        let matcher = Matcher::new(&rules);
        #[rustfmt::skip]
        let marks = [
            ("", ""), ("", "~"), ("#", "#"), (".", ".swp"), ("", ".SWO"), (".", ".un~"), ("", ".~2~"),
            ("", ".bak.2024-01-31"), ("", "_old2"), ("", " - Copy (2)"), (".", ".kate-swp"), ("", ".orig."),
        ];
        let secrets = DENIED.iter().filter(|text| !text.starts_with('~'));
        for text in secrets.chain(&["main.rs"]) {
            let original = AbsPath::root().join(text.replace('*', "x"));
            for (before, after) in marks {
                let name = [before.as_bytes(), original.name(), after.as_bytes()].concat();
                let path = original.parent().join(name);
                let verdict = matcher.verdict(&path, FileKind::File, 0, Verdict::Hidden);
                let decision = decide_read(&rules, &path, FileKind::File);
                let is_secret = *text != "main.rs";
                assert_eq!(verdict == Verdict::Hidden, is_secret, "{path}");
                assert_eq!(decision.is_err(), is_secret, "{path}");
            }
        }
    }
}
