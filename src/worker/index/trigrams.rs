//! Rules a text out for a pattern, by the runs of three bytes that each must have.

use regex_syntax::hir::{Class, Hir, HirKind};

use crate::wire::SearchQuery;
use crate::worker::text::charset;
use crate::worker::text::pattern::syntax;

/// The Kelvin sign and the long s, which match `k` and `s` when case is ignored.
const FOLD_TO_ASCII: [char; 2] = ['\u{212a}', '\u{17f}'];

/// A Bloom filter of a text's trigrams, with ASCII letters in lower case.
#[derive(Clone)]
pub struct Trigrams(Box<[u8]>);

/// What a text must have for a pattern to match in it.
#[derive(Debug)]
pub enum Needs {
    Trigram(u32),
    All(Vec<Needs>),
    Any(Vec<Needs>),
}

fn hashes(text: &[u8]) -> impl Iterator<Item = u32> {
    text.array_windows().map(|three: &[u8; 3]| {
        let [a, b, c] = three.map(|byte| byte.to_ascii_lowercase());
        u32::from_le_bytes([a, b, c, 0]).wrapping_mul(0x9e37_79b1)
    })
}

impl Trigrams {
    /// `None` for a text that can match by other bytes than the pattern's own.
    pub fn of(bytes: &[u8]) -> Option<Trigrams> {
        let text = str::from_utf8(bytes).ok()?;
        if charset::is_shifted(bytes) || (!text.is_ascii() && text.contains(FOLD_TO_ASCII)) {
            return None;
        }
        // A long text repeats its trigrams, so more bits would gain little.
        let size = (bytes.len() / 16).clamp(24, 16 * 1024);
        let mut filter = Trigrams(vec![0; size].into());
        for hash in hashes(bytes) {
            let (byte, bit) = filter.place(hash);
            filter.0[byte] |= bit;
        }
        Some(filter)
    }

    fn place(&self, hash: u32) -> (usize, u8) {
        let index = (u64::from(hash) * 8 * self.0.len() as u64) >> 32;
        (index as usize / 8, 1 << (index % 8))
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn may_have(&self, needs: &Needs) -> bool {
        match needs {
            Needs::Trigram(hash) => {
                let (byte, bit) = self.place(*hash);
                self.0[byte] & bit != 0
            }
            Needs::All(parts) => parts.iter().all(|part| self.may_have(part)),
            Needs::Any(parts) => parts.iter().any(|part| self.may_have(part)),
        }
    }
}

impl Needs {
    const NOTHING: Needs = Needs::All(Vec::new());

    pub fn of(query: &SearchQuery) -> Needs {
        syntax::parse(query).map_or(Needs::NOTHING, |parsed| Needs::of_part(&parsed))
    }

    fn of_part(part: &Hir) -> Needs {
        match part.kind() {
            HirKind::Literal(literal) => Needs::All(Needs::of_run(&literal.0).collect()),
            HirKind::Concat(parts) => Needs::of_sequence(parts),
            HirKind::Alternation(parts) => Needs::Any(parts.iter().map(Needs::of_part).collect()),
            HirKind::Capture(group) => Needs::of_part(&group.sub),
            HirKind::Repetition(repeated) if repeated.min > 0 => Needs::of_part(&repeated.sub),
            _ => Needs::NOTHING,
        }
    }

    fn of_sequence(parts: &[Hir]) -> Needs {
        let mut needs = Vec::new();
        let mut run = Vec::new();
        for part in parts {
            if let HirKind::Literal(literal) = part.kind() {
                run.extend_from_slice(&literal.0);
            } else if let Some(letter) = letter_in_any_case(part) {
                run.push(letter);
            } else {
                needs.extend(Needs::of_run(&run));
                needs.push(Needs::of_part(part));
                run.clear();
            }
        }
        needs.extend(Needs::of_run(&run));
        Needs::All(needs)
    }

    /// A pattern's newline may match a CRLF.
    fn of_run(run: &[u8]) -> impl Iterator<Item = Needs> {
        let lines = run.split(|byte| *byte == b'\n');
        lines.flat_map(hashes).map(Needs::Trigram)
    }
}

fn letter_in_any_case(part: &Hir) -> Option<u8> {
    let HirKind::Class(Class::Unicode(class)) = part.kind() else {
        return None;
    };
    let members = class.iter().flat_map(|range| range.start()..=range.end());
    let mut members = members.filter(|member| !FOLD_TO_ASCII.contains(member));
    let first = members.next().filter(char::is_ascii)?;
    let is_one_letter = members.all(|other| other.eq_ignore_ascii_case(&first));
    is_one_letter.then_some(first as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_ruled_out_only_by_what_every_match_has() {
        let text = Trigrams::of(format!("{:4000}fn Read_file(größe)", "").as_bytes()).unwrap();
        for (pattern, may_match) in [
            ("Read_file", true),
            ("(?i)READ_FILE", true),
            ("(?i)GRÖẞE", true),
            ("write_file", false),
            ("(?i)skipped", false),
            ("write|Read", true),
            ("write|delete", false),
            ("write|f", true),
            ("fn (write)?Read", true),
            ("fn (write)+", false),
            (r"\bfn\s+write", false),
            ("[RQ]ead_[a-z]+", true),
            (r"\w{4}", true),
        ] {
            let query = SearchQuery {
                pattern: pattern.into(),
                ..SearchQuery::default()
            };
            assert_eq!(text.may_have(&Needs::of(&query)), may_match, "{pattern}");
        }
    }
}
