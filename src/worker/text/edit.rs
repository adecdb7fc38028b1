//! Replaces text and changes no byte outside the match.

use std::borrow::Cow;

use memchr::memmem::{self, Finder};

use super::batch::{self, PlainEdit};
use super::document::Document;
use super::splice::{self, Spliced, Splicer};
use super::{count_newlines, loose, miss, with_lf};
use crate::wire::{Edit, WorkerError};

/// A batch that ends early has searched for the later edits in vain, so only a few are tried.
const MAX_BATCHES: usize = 4;

/// Applies the edits in order, each to the outcome of the last, and counts the replacements.
/// `max_bytes` bounds the outcome.
pub fn apply(
    document: &mut Document,
    edits: &[Edit],
    max_bytes: usize,
) -> Result<u64, WorkerError> {
    let bom = splice::bom_of(document);
    let edits: Vec<_> = edits.iter().map(|edit| plain_edit(edit, bom)).collect();
    let mut replacements = 0;
    let mut index = 0;
    let mut batches = 0;
    while index < edits.len() {
        if batches < MAX_BATCHES {
            batches += 1;
            let batch = batch::apply(document, &edits[index..], max_bytes);
            let made = batch.map_or(0, |edited| edited.store_in(document));
            replacements += made;
            index += made as usize;
        }
        let Some(edit) = edits.get(index) else { break };
        let which = if edits.len() > 1 {
            format!("edit {} of {}: ", index + 1, edits.len())
        } else {
            String::new()
        };
        let edited = apply_one(document, edit, max_bytes)
            .map_err(|problem| failure(format!("nothing was changed; {which}{problem}")))?;
        replacements += edited.store_in(document);
        index += 1;
    }
    Ok(replacements)
}

fn failure(message: String) -> WorkerError {
    if message.contains('\n') {
        WorkerError::Quoting(message)
    } else {
        WorkerError::Invalid(message)
    }
}

fn plain_edit<'a>(edit: &'a Edit, bom: &[u8]) -> PlainEdit<'a> {
    PlainEdit {
        old: plain(&edit.old, bom),
        new: plain(&edit.new, bom),
        all: edit.all,
    }
}

/// With LF line ends, and without the file's BOM, which a model that was shown it may quote.
fn plain<'a>(quoted: &'a str, bom: &[u8]) -> Cow<'a, [u8]> {
    let quoted = quoted.as_bytes();
    with_lf(quoted.strip_prefix(bom).unwrap_or(quoted))
}

/// A `head` of a CRLF file stops between CR and LF, as does an edit that quotes it. Adds the rest.
fn with_whole_line_end(text: &[u8], edit: &PlainEdit) -> Option<PlainEdit<'static>> {
    let PlainEdit { old, new, all } = edit;
    let old_lines = old.strip_suffix(b"\r").filter(|rest| !rest.is_empty())?;
    let new_lines = new.strip_suffix(b"\r").unwrap_or(new);
    // Text that was added after the quoted CR may bring a CRLF of its own.
    let new_lines = if memmem::find(old, b"\r\n").is_none() {
        with_lf(new_lines)
    } else {
        new_lines.into()
    };
    let is_lone_cr = memmem::find(text, old).is_some();
    (!is_lone_cr).then(|| PlainEdit {
        old: [old_lines, b"\n"].concat().into(),
        new: [&*new_lines, b"\n"].concat().into(),
        all: *all,
    })
}

fn apply_one(document: &Document, edit: &PlainEdit, max_bytes: usize) -> Result<Spliced, String> {
    let text = splice::plain_text(document);
    let completed = with_whole_line_end(&text, edit);
    let PlainEdit { old, new, all } = completed.as_ref().unwrap_or(edit);
    let finder = Finder::new(old);
    let mut splicer = Splicer::new(document, max_bytes);
    match finder.find(&text) {
        Some(_) if old.is_empty() && *all => {
            return Err("oldText is empty; with replaceAll it must be the text to replace".into());
        }
        Some(_) if *all => finder
            .find_iter(&text)
            .try_for_each(|at| splicer.replace(at..at + old.len(), new))?,
        Some(at) if old.is_empty() || finder.find(&text[at + 1..]).is_none() => {
            splicer.replace(at..at + old.len(), new)?
        }
        Some(_) => return Err(ambiguous(&text, &finder)),
        None => match loose::find(&text, old, new) {
            Ok((range, new)) => splicer.replace(range, &new)?,
            Err(why) => return Err(miss::explain(&text, old, new, why)),
        },
    }
    Ok(splicer.finish())
}

fn ambiguous(text: &[u8], finder: &Finder) -> String {
    let lines: Vec<_> = finder
        .find_iter(text)
        .take(8)
        .map(|at| (count_newlines(&text[..at]) + 1).to_string())
        .collect();
    let count = finder.find_iter(text).count().max(2);
    let lines = lines.join(", ");
    format!(
        "oldText matches {count} times (lines {lines}); add neighbouring lines to make it unique, \
         or set replaceAll"
    )
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    const WORDS: usize = 40;

    fn edit(old: &str, new: &str) -> Edit {
        Edit {
            old: old.into(),
            new: new.into(),
            all: false,
        }
    }

    fn document(text: &str) -> Document {
        Document::decode(text.into(), Some(encoding_rs::UTF_8)).unwrap()
    }

    fn word(number: usize) -> String {
        format!("<{number}>")
    }

    /// The outcome, or the index of the edit that is refused.
    fn in_turn(text: &str, edits: &[Edit], max_bytes: usize) -> Result<Vec<u8>, usize> {
        let mut document = document(text);
        let bom = splice::bom_of(&document);
        for (index, edit) in edits.iter().enumerate() {
            let edit = plain_edit(edit, bom);
            let edited = apply_one(&document, &edit, max_bytes).or(Err(index))?;
            edited.store_in(&mut document);
        }
        Ok(document.text)
    }

    fn assert_as_in_turn(text: &str, edits: &[Edit], max_bytes: usize) {
        let mut document = document(text);
        let outcome = apply(&mut document, edits, max_bytes);
        match in_turn(text, edits, max_bytes) {
            Ok(expected) => {
                assert_eq!(outcome.unwrap(), edits.len() as u64);
                assert_eq!(document.text, expected);
            }
            Err(index) => {
                let error = format!("{:?}", outcome.unwrap_err());
                assert!(error.contains(&format!("edit {} of", index + 1)), "{error}");
            }
        }
    }

    /// `first`, and then enough edits for a batch.
    fn padded(text: &str, first: &[(&str, &str)]) -> (String, Vec<Edit>) {
        let mut text = text.to_owned();
        let mut edits: Vec<_> = first.iter().map(|(old, new)| edit(old, new)).collect();
        for number in 0..WORDS {
            text += &format!("{} and more\n", word(number));
            edits.push(edit(&word(number), "done"));
        }
        (text, edits)
    }

    #[test]
    fn independent_edits_are_one_batch_even_side_by_side() {
        let (text, edits) = padded("ABC\r\n", &[("B", "1"), ("A", ""), ("C\n", "2\n")]);
        let edits: Vec<_> = edits.iter().map(|edit| plain_edit(edit, &[])).collect();
        let mut document = document(&text);
        let batch = batch::apply(&document, &edits, usize::MAX).unwrap();
        assert_eq!(batch.store_in(&mut document), edits.len() as u64);
    }

    #[test]
    fn an_edit_among_many_is_refused_once_it_is_ambiguous() {
        let cases: [(&str, &[(&str, &str)]); 5] = [
            ("X X", &[("X", "")]),
            ("XXX", &[("XX", "")]),
            ("X Y", &[("X", "Y"), ("Y", "")]),
            ("X-Y XY", &[("-", ""), ("XY", "")]),
            (
                "ABC XYZ",
                &[("A", "X"), ("C", "Z"), ("B", "Y"), ("XYZ", "")],
            ),
        ];
        for (text, first) in cases {
            let (text, edits) = padded(text, first);
            let error = apply(&mut document(&text), &edits, usize::MAX).unwrap_err();
            let expected = format!("edit {} of {}: oldText matches 2", first.len(), edits.len());
            assert!(format!("{error:?}").contains(&expected), "{error:?}");
        }
    }

    #[test]
    fn an_edit_among_many_sees_what_earlier_ones_left() {
        let cases: [(&str, &[(&str, &str)]); 6] = [
            ("X", &[("X", "Y"), ("Y", "Z")]),
            ("XYZ", &[("XY", ""), ("YZ", "")]),
            ("X\u{feff}Y", &[("X", ""), ("\u{feff}Y", "")]),
            ("X\rY\nZ", &[("Y", ""), ("\nZ", "")]),
            ("X Y\r\nZ\n", &[("Y\nZ", ""), ("X", "1\n2")]),
            ("X Y", &[("Y", &"-".repeat(2000)), ("X", "")]),
        ];
        for (text, first) in cases {
            let (text, edits) = padded(text, first);
            assert_as_in_turn(&text, &edits, 2000);
        }
    }

    fn new_text() -> impl Strategy<Value = String> {
        let plain = select(&["", "x", "<", ">", "1", " "][..]).prop_map(String::from);
        let odd = select(&["\n", "x\r\ny", "\r", "\u{feff}"][..]).prop_map(String::from);
        prop_oneof![60 => plain, 2 => odd, 1 => (0..WORDS).prop_map(word)]
    }

    proptest! {
        #[test]
        fn many_edits_equal_the_same_edits_in_turn(
            gaps in vec(select(&["", "", " ", "<", "2>", "\n", "\r\n", "text"][..]), WORDS),
            order in Just(Vec::from_iter(0..WORDS)).prop_shuffle(),
            news in vec((new_text(), any::<bool>()), WORDS),
        ) {
            let with_gap = |number: usize| word(number) + gaps[number];
            let text: String = (0..WORDS).map(with_gap).collect();
            let mut edits = Vec::new();
            for (number, (new, quotes_gap)) in order.into_iter().zip(news) {
                let old = if quotes_gap { with_gap(number) } else { word(number) };
                edits.push(edit(&old, &new));
            }
            assert_as_in_turn(&text, &edits, usize::MAX);
        }
    }
}
