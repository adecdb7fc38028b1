//! Makes many edits in one pass, as far as that is sure to equal making them one after another.
//!
//! It refuses nothing: an edit that is in any doubt ends the batch, and is left to the caller.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use aho_corasick::AhoCorasick;
use memchr::memmem;

use super::document::Document;
use super::splice::{self, BOM, Spliced, Splicer};

/// Fewer edits are made faster one by one.
const MIN_EDITS: usize = 32;
/// The text around each replacement is searched again, as far as the longest `old` reaches.
const MAX_OLD_BYTES: usize = 4096;
/// Of all `old` together, which bounds the searcher's memory.
const MAX_TOTAL_BYTES: usize = 1 << 20;

/// An edit with LF line ends.
pub struct PlainEdit<'a> {
    pub old: Cow<'a, [u8]>,
    pub new: Cow<'a, [u8]>,
    pub all: bool,
}

/// By its start, the end of each replaced range and what takes its place. None overlap.
type Replaced<'a> = BTreeMap<usize, (usize, &'a [u8])>;

/// Makes as many of the first `edits` as it can, with one replacement for each.
pub fn apply(document: &Document, edits: &[PlainEdit], max_bytes: usize) -> Option<Spliced> {
    let edits = &edits[..count_simple(document, edits, max_bytes)];
    if edits.len() < MIN_EDITS {
        return None;
    }
    let text = splice::plain_text(document);
    // An edit could join a lone CR to a newline.
    if memchr::memchr(b'\r', &text).is_some() {
        return None;
    }
    let mut splicer = Splicer::new(document, max_bytes);
    for (start, (end, new)) in draft(&text, edits)? {
        splicer.replace(start..end, new).ok()?;
    }
    Some(splicer.finish())
}

/// How many of the first `edits` write the same bytes whatever was edited around them.
fn count_simple(document: &Document, edits: &[PlainEdit], max_bytes: usize) -> usize {
    let has_cr = memchr::memchr(b'\r', &document.text).is_some();
    let mut old_bytes = 0;
    let mut most_bytes = document.text.len();
    let is_simple = |PlainEdit { old, new, all }: &&PlainEdit| {
        old_bytes += old.len();
        // Each newline may become a CRLF.
        most_bytes += 2 * new.len();
        let borrows_line_end = has_cr && new.contains(&b'\n') && !old.contains(&b'\n');
        !all && !borrows_line_end
            && !new.contains(&b'\r')
            && (1..=MAX_OLD_BYTES).contains(&old.len())
            && old_bytes <= MAX_TOTAL_BYTES.min(document.text.len())
            && most_bytes <= max_bytes
    };
    edits.iter().take_while(is_simple).count()
}

/// Takes edits while each, in its turn, matches only at a place that no earlier one has changed.
fn draft<'a>(text: &'a [u8], edits: &'a [PlainEdit]) -> Option<Replaced<'a>> {
    let searcher = AhoCorasick::new(edits.iter().map(|edit| &edit.old)).ok()?;
    let reach = edits.iter().map(|edit| edit.old.len()).max()?;
    let reach = reach.max(BOM.len());
    let mut places = only_places(&searcher, text)?;
    let mut replaced = Replaced::new();
    // The text as it now stands, by where each piece starts in the original.
    let mut pieces = BTreeMap::from([(0, text)]);
    for (index, edit) in edits.iter().enumerate() {
        let Some(Range { start, end }) = places[index].take() else {
            break;
        };
        let nearest = replaced.range(..end).next_back();
        if nearest.is_some_and(|(_, (its_end, _))| *its_end > start) {
            break;
        }
        replaced.insert(start, (end, &edit.new));
        let (&offset, &piece) = pieces.range(..=start).next_back()?;
        pieces.insert(offset, &piece[..start - offset]);
        pieces.insert(start, &edit.new);
        pieces.entry(end).or_insert(&piece[end - offset..]);

        let before = pieces.range(..start).flat_map(|(_, piece)| *piece);
        let after = pieces.range(end..).flat_map(|(_, piece)| *piece);
        let mut around: Vec<u8> = before.rev().take(reach).copied().collect();
        around.reverse();
        let changed = around.len()..around.len() + edit.new.len();
        around.extend(edit.new.iter().chain(after.take(reach)));
        // A BOM that comes to stand first is no longer part of the text.
        if memmem::find(&around, BOM).is_some() {
            break;
        }
        // What was written may give a later edit another place to match.
        for found in searcher.find_overlapping_iter(&around) {
            if found.start() < changed.end && found.end() > changed.start {
                places[found.pattern()] = None;
            }
        }
    }
    Some(replaced)
}

/// Where each pattern is, if it occurs exactly once. Gives up on patterns that match all over.
fn only_places(searcher: &AhoCorasick, text: &[u8]) -> Option<Vec<Option<Range<usize>>>> {
    let mut places = vec![None; searcher.patterns_len()];
    let mut is_seen = vec![false; searcher.patterns_len()];
    let mut matches = searcher.find_overlapping_iter(text);
    for found in matches.by_ref().take(text.len()) {
        let is_first = !std::mem::replace(&mut is_seen[found.pattern()], true);
        places[found.pattern()] = is_first.then(|| found.range());
    }
    matches.next().is_none().then_some(places)
}
