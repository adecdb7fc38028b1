//! Rules a text out for a pattern, by its grams: the runs of three and of four bytes that each
//! match must have.

use regex_syntax::hir::{Class, Hir, HirKind};

use crate::wire::SearchQuery;
use crate::worker::text::charset;
use crate::worker::text::pattern::syntax;

/// The Kelvin sign and the long s, which match `k` and `s` when case is ignored.
const FOLD_TO_ASCII: [char; 2] = ['\u{212a}', '\u{17f}'];
const HASH_BITS: u32 = 19;
const MIN_FILTER_BYTES: usize = 24;
const MAX_FILTER_BYTES: usize = 32 * 1024;

/// A Bloom filter of a text's grams, with ASCII letters in lower case.
#[derive(Clone)]
pub struct Grams(Box<[u8]>);

/// What a text must have for a pattern to match in it.
#[derive(Debug)]
pub enum Needs {
    Gram(u32),
    All(Vec<Needs>),
    Any(Vec<Needs>),
}

/// Runs of three serve short words, but a long text has most of the common ones.
fn for_each_hash(text: &[u8], mut each: impl FnMut(u32)) {
    let hash = |run: u32| run.wrapping_mul(0x9e37_79b1) >> (32 - HASH_BITS);
    let mut last_four = 0;
    for (before, byte) in text.iter().enumerate() {
        last_four = last_four << 8 | u32::from(byte.to_ascii_lowercase());
        if before >= 2 {
            each(hash(last_four & 0xff_ffff));
        }
        if before >= 3 {
            each(hash(last_four));
        }
    }
}

fn distinct_hashes(text: &[u8]) -> Vec<u32> {
    let mut seen = vec![0u8; (1 << HASH_BITS) / 8];
    let mut distinct = Vec::new();
    for_each_hash(text, |hash| {
        let (byte, bit) = (&mut seen[hash as usize / 8], 1 << (hash % 8));
        if *byte & bit == 0 {
            *byte |= bit;
            distinct.push(hash);
        }
    });
    distinct
}

impl Grams {
    /// `None` for a text that can match by other bytes than the pattern's own.
    pub fn of(bytes: &[u8]) -> Option<Grams> {
        let text = str::from_utf8(bytes).ok()?;
        if charset::is_shifted(bytes) || (!text.is_ascii() && text.contains(FOLD_TO_ASCII)) {
            return None;
        }
        let hashes = distinct_hashes(bytes);
        // A little under half of the bits get set, at which a filter tells the most for its size.
        let size = (hashes.len() / 5).clamp(MIN_FILTER_BYTES, MAX_FILTER_BYTES);
        let mut filter = Grams(vec![0; size].into());
        for hash in hashes {
            let (byte, bit) = filter.place(hash);
            filter.0[byte] |= bit;
        }
        Some(filter)
    }

    fn place(&self, hash: u32) -> (usize, u8) {
        let index = (u64::from(hash) * 8 * self.0.len() as u64) >> HASH_BITS;
        (index as usize / 8, 1 << (index % 8))
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn may_have(&self, needs: &Needs) -> bool {
        match needs {
            Needs::Gram(hash) => {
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
            HirKind::Literal(literal) => Needs::All(Needs::of_run(&literal.0)),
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
    fn of_run(run: &[u8]) -> Vec<Needs> {
        let mut needs = Vec::new();
        for line in run.split(|byte| *byte == b'\n') {
            for_each_hash(line, |hash| needs.push(Needs::Gram(hash)));
        }
        needs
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
        let text = Grams::of(format!("{:4000}fn Read_file(größe)", "").as_bytes()).unwrap();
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

    proptest::proptest! {
        #[test]
        fn no_part_of_a_text_is_ruled_out(
            before in "[ -~é]{0,400}",
            part in "[ -~é]{1,9}",
            after in "[ -~é]{0,3}",
            ignore_case: bool,
        ) {
            let text = Grams::of([&*before, &part, &after].concat().as_bytes()).unwrap();
            let query = SearchQuery {
                pattern: if ignore_case { part.to_uppercase() } else { part },
                literal: true,
                ignore_case,
                ..SearchQuery::default()
            };
            assert!(text.may_have(&Needs::of(&query)));
        }
    }
}
