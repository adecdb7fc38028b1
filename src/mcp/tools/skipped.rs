//! The notes that say what a walk left out, and how to include it.

use crate::util::escape::{Escaped, clipped};
use crate::wire::{Gaps, Kind, MAX_EXAMPLES, Skip};

const MAX_NAME_BYTES: usize = 200;

/// Each reason, the words for it with `#` for the count, and the way to what was left out.
type Reasons = [(Skip, &'static str, &'static str); 9];

#[rustfmt::skip]
const REASONS: Reasons = [
    (Skip::Unreadable, "Skipped # that could not be read", "reading one says why"),
    (Skip::ListOnly, "Skipped # that may only be listed", "give a readable path inside as path"),
    (Skip::TooDeep, "Skipped # that lie too deep", "start further down for them"),
    (Skip::TooLarge, "Skipped # with a line, or for multiline a size, over 128 MiB", "use read_text_file"),
    (Skip::Guessed, "Used a guess of the encoding in #", "if it is wrong, name the right one with encoding"),
    (Skip::MaybeTracked, "Skipped # that git ignores but may track, as its index cannot be read", "includeIgnored: true includes them"),
    (Skip::Ignored, "Skipped what git ignores", "includeIgnored: true includes it"),
    (Skip::Binary, "Skipped binary files", "includeBinary: true includes them"),
    (Skip::Link, "Skipped links", "give one as path to follow it"),
];

/// The notes about one walk.
#[derive(Default)]
pub struct Skipped {
    notes: Vec<String>,
    /// Something was missed that the caller had no reason to expect.
    is_partial: bool,
}

impl Skipped {
    pub fn new(gaps: &Gaps, budget: usize) -> Skipped {
        Skipped::worded(gaps, budget, REASONS)
    }

    /// For a walk that picks files to change, which never takes a binary one.
    pub fn by_change(gaps: &Gaps, budget: usize) -> Skipped {
        let reword = |(why, words, advice)| match why {
            Skip::Binary => (why, words, "they cannot be edited"),
            Skip::TooLarge => (why, words, "use edit_file"),
            _ => (why, words, advice),
        };
        Skipped::worded(gaps, budget, REASONS.map(reword))
    }

    /// Names are given as far as they fit in a quarter of `budget`.
    fn worded(gaps: &Gaps, budget: usize, reasons: Reasons) -> Skipped {
        let is_expected = |why| matches!(why, Skip::Ignored | Skip::Binary | Skip::Link);
        let mut missed = reasons.iter().filter(|(why, ..)| gaps.count(*why) > 0);
        let mut skipped = Skipped {
            notes: Vec::new(),
            is_partial: missed.any(|(why, ..)| !is_expected(*why)),
        };
        for names in (0..=MAX_EXAMPLES).rev() {
            skipped.notes = notes(gaps, names, reasons);
            if skipped.bytes() <= budget / 4 {
                break;
            }
        }
        skipped
    }

    /// What the notes take, each on its own line and in brackets.
    pub fn bytes(&self) -> usize {
        self.notes.iter().map(|note| note.len() + 3).sum()
    }

    /// A whole result that found something has no notes: programs read it as a plain list.
    pub fn into_notes(self, is_empty_or_cut: bool) -> Vec<String> {
        if self.is_partial || is_empty_or_cut {
            self.notes
        } else {
            Vec::new()
        }
    }
}

fn notes(gaps: &Gaps, max_names: usize, reasons: Reasons) -> Vec<String> {
    let mut notes = Vec::new();
    for (why, words, advice) in reasons {
        let count = gaps.count(why);
        if count == 0 {
            continue;
        }
        let mut names = Vec::new();
        let examples = gaps.examples.iter().filter(|gap| gap.why == why);
        // A file that is searched alone has no name here.
        for gap in examples.filter(|gap| !gap.path.is_empty()).take(max_names) {
            let name = clipped(&Escaped(&gap.path).to_string(), MAX_NAME_BYTES);
            let slash = if gap.kind == Kind::Folder { "/" } else { "" };
            names.push(name + slash);
        }
        let mut note = words.replace('#', &count.to_string());
        if !names.is_empty() {
            if count > names.len() as u64 {
                names.push("…".into());
            }
            note += &format!(" ({})", names.join(", "));
        }
        notes.push(format!("{note}; {advice}"));
    }
    notes
}
