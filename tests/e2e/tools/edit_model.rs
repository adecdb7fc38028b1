//! Random edits and their diffs, compared with models that are too simple to be wrong.

use grantfs::testing::{Document, Edit, apply_edits, hunks};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use super::{legacy, utf16be, utf16le};

fn seeded() -> Config {
    Config {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1708),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Few pieces, so that matches repeat and overlap.
fn text_of(pieces: &'static [&str], most: usize) -> impl Strategy<Value = String> {
    vec(select(pieces), 0..most).prop_map(|pieces| pieces.concat())
}

const PLAIN: &[&str] = &["a", "b", "é", "$1", " ", "\n"];
const MIXED: &[&str] = &["a", "b", "é", "$1", " ", "\n", "\r\n"];

/// The edit of a whole file, as the worker makes it.
fn edited(file: &[u8], old: &str, new: &str, all: bool) -> Option<Vec<u8>> {
    let mut document = Document::decode(file.to_vec(), None).unwrap();
    let edit = Edit {
        old: old.into(),
        new: new.into(),
        all,
    };
    apply_edits(&mut document, &[edit], usize::MAX).ok()?;
    Some(document.encode().unwrap())
}

/// A part of `text` that is not empty, as characters.
fn part_of(text: &str, from: Index, length: usize) -> String {
    text.chars()
        .skip(from.index(text.chars().count()))
        .take(length)
        .collect()
}

fn occurrences(text: &str, part: &str) -> usize {
    text.char_indices()
        .filter(|(at, _)| text[*at..].starts_with(part))
        .count()
}

fn model(text: &str, old: &str, new: &str, all: bool) -> Option<String> {
    (all || occurrences(text, old) == 1).then(|| text.replace(old, new))
}

/// Applies unified hunks as `patch` would, checking their context and their counts.
fn patched(old: &str, hunks: &str) -> String {
    let old: Vec<_> = old.split_inclusive('\n').collect();
    let (mut new, mut taken) = (Vec::new(), 0);
    for hunk in format!("\n{hunks}")
        .replace("\n@@ -", "\n\0")
        .split('\0')
        .skip(1)
    {
        let (header, body) = hunk.split_once(" @@\n").unwrap();
        let numbers: Vec<usize> = header
            .split([',', ' '])
            .map(|number| number.parse().unwrap())
            .collect();
        let lines_before =
            |start: usize, length: usize| if length == 0 { start } else { start - 1 };
        let (old_start, new_start) = (
            lines_before(numbers[0], numbers[1]),
            lines_before(numbers[2], numbers[3]),
        );
        new.extend(old[taken..old_start].iter().map(|line| line.to_string()));
        taken = old_start;
        assert_eq!(new.len(), new_start);

        for line in body
            .replace("\n\\ No newline at end of file\n", "\0\n")
            .split_inclusive('\n')
        {
            let (mark, content) = (&line[..1], line[1..].replace("\0\n", ""));
            if mark != "+" {
                assert_eq!(old[taken], content);
                taken += 1;
            }
            if mark != "-" {
                new.push(content);
            }
        }
        assert_eq!(
            [taken - old_start, new.len() - new_start],
            [numbers[1], numbers[3]]
        );
    }
    new.concat() + &old[taken..].concat()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_edit_is_a_plain_replacement_in_every_encoding_and_with_either_line_end(
        body in text_of(PLAIN, 30),
        (from, length) in (any::<Index>(), 1..8usize),
        new in text_of(PLAIN, 6),
        (all, is_crlf, encoding) in (any::<bool>(), any::<bool>(), 0..5),
    ) {
        let text = format!("le café est déjà prêt\n{body}");
        let old = part_of(&text, from, length);
        let stored = |text: &str| {
            let text = if is_crlf { text.replace('\n', "\r\n") } else { text.to_owned() };
            match encoding {
                0 => text.into_bytes(),
                1 => format!("\u{feff}{text}").into_bytes(),
                2 => utf16le(&format!("\u{feff}{text}")),
                3 => utf16be(&format!("\u{feff}{text}")),
                _ => legacy(encoding_rs::WINDOWS_1252, &text),
            }
        };

        let expected = model(&text, &old, &new, all).map(|text| stored(&text));
        prop_assert_eq!(edited(&stored(&text), &old, &new, all), expected);
    }

    #[test]
    fn mixed_line_ends_outside_the_match_stay_as_they_are(
        before in text_of(MIXED, 12),
        inside in text_of(MIXED, 6),
        after in text_of(MIXED, 12),
        new in text_of(MIXED, 6),
    ) {
        let lf = |text: &str| text.replace("\r\n", "\n");
        let file = format!("{before}<{inside}>{after}");

        let outcome = edited(file.as_bytes(), &format!("<{}>", lf(&inside)), &new, false).unwrap();

        let outcome = String::from_utf8(outcome).unwrap();
        let middle = outcome.strip_prefix(&before).and_then(|rest| rest.strip_suffix(&after));
        prop_assert_eq!(middle.map(lf), Some(lf(&new)));
    }

    #[test]
    fn a_block_quoted_without_its_indentation_gets_it_back(
        unit in select(&["  ", "\t"][..]),
        depth in 1..4usize,
        old_depths in vec(0..3usize, 2..5),
        new_depths in vec(0..3usize, 0..5),
    ) {
        let block = |word: &str, depths: &[usize], shift: usize| -> String {
            let line = |(number, depth)| format!("{}{word}{number}\n", unit.repeat(shift + depth));
            depths.iter().enumerate().map(line).collect()
        };
        let file = |word, depths| format!("start\n{}end", block(word, depths, depth)).into_bytes();
        let (old, new) = (block("old", &old_depths, 0), block("new", &new_depths, 0));

        let outcome = edited(&file("old", &old_depths), &old, &new, false);

        prop_assert_eq!(outcome, Some(file("new", &new_depths)));
    }

    #[test]
    fn a_diff_turns_the_old_text_into_the_new(
        [start, middle, end] in [(); 3].map(|()| text_of(&["a\n", "b\n", "\n", "c"], 14)),
        [old_1, old_2, new_1, new_2] in [(); 4].map(|()| text_of(&["a\n", "b\n", "\n", "c"], 4)),
    ) {
        let old = format!("{start}{old_1}{middle}{old_2}{end}");
        let new = format!("{start}{new_1}{middle}{new_2}{end}");

        let hunks = hunks(old.as_bytes(), new.as_bytes());

        prop_assert_eq!(patched(&old, &hunks), new);
    }
}
