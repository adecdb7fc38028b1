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

/// A text, and replacements in it that do not overlap.
struct Draft<'a> {
    text: &'a [u8],
    /// By its start, the end of each replaced range and what takes its place.
    replaced: BTreeMap<usize, (usize, &'a [u8])>,
}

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
    for (start, (end, new)) in draft(&text, edits)?.replaced {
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
fn draft<'a>(text: &'a [u8], edits: &'a [PlainEdit]) -> Option<Draft<'a>> {
    let searcher = AhoCorasick::new(edits.iter().map(|edit| &edit.old)).ok()?;
    let reach = edits.iter().map(|edit| edit.old.len()).max()?;
    let reach = reach.max(BOM.len());
    let mut places = only_places(&searcher, text)?;
    let mut draft = Draft {
        text,
        replaced: BTreeMap::new(),
    };
    for (index, edit) in edits.iter().enumerate() {
        let Some(place) = places[index].take().filter(|at| draft.is_untouched(at)) else {
            break;
        };
        let before = draft.before(place.start, reach);
        let after = draft.after(place.end, reach);
        let changed = before.len()..before.len() + edit.new.len();
        let around = [&before, &*edit.new, &after].concat();
        draft.replaced.insert(place.start, (place.end, &edit.new));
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
    Some(draft)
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

impl Draft<'_> {
    fn is_untouched(&self, range: &Range<usize>) -> bool {
        let nearest = self.replaced.range(..range.end).next_back();
        nearest.is_none_or(|(_, (end, _))| *end <= range.start)
    }

    /// Up to `length` bytes that now stand before `position` of the original text.
    fn before(&self, mut position: usize, length: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut add = |piece: &[u8]| {
            bytes.extend(piece.iter().rev().take(length - bytes.len()));
            bytes.len() == length
        };
        for (start, (end, new)) in self.replaced.range(..position).rev() {
            if add(&self.text[*end..position]) || add(new) {
                break;
            }
            position = *start;
        }
        add(&self.text[..position]);
        bytes.reverse();
        bytes
    }

    /// The same, from `position` on.
    fn after(&self, mut position: usize, length: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut add = |piece: &[u8]| {
            bytes.extend(piece.iter().take(length - bytes.len()));
            bytes.len() == length
        };
        for (start, (end, new)) in self.replaced.range(position..) {
            if add(&self.text[position..*start]) || add(new) {
                break;
            }
            position = *end;
        }
        add(&self.text[position..]);
        bytes
    }
}
