//! What a walk left out.

use serde::{Deserialize, Serialize};

use super::Kind;
use super::frame::counted;
use crate::policy::RelPath;

/// For each reason.
pub const MAX_EXAMPLES: usize = 3;

/// Why an entry was left out. What the policy hides has no reason here: it is never counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Skip {
    Unreadable,
    /// The policy lets it be listed, but not read.
    ListOnly,
    TooDeep,
    /// The search could not hold a line of the file, or for a search across lines, all of it.
    TooLarge,
    /// It was searched, but in an encoding that may be the wrong one.
    Guessed,
    /// An ignore rule matches it, and git's index, which may list it, cannot be read.
    MaybeTracked,
    /// Git ignores it.
    Ignored,
    Binary,
    Link,
}

/// An entry that was left out. Its path is relative to where the walk started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gap {
    pub why: Skip,
    pub path: RelPath,
    pub kind: Kind,
}

/// How many entries were left out for each reason, and the first few of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gaps {
    counts: [u64; Skip::Link as usize + 1],
    /// By reason, and then in walk order.
    #[serde(deserialize_with = "counted")]
    pub examples: Vec<Gap>,
}

impl Gaps {
    pub fn count(&self, why: Skip) -> u64 {
        self.counts[why as usize]
    }

    pub fn add(&mut self, why: Skip, path: RelPath, kind: Kind) {
        self.counts[why as usize] += 1;
        self.offer(Gap { why, path, kind });
    }

    pub fn merge(&mut self, other: Gaps) {
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count += more;
        }
        for gap in other.examples {
            self.offer(gap);
        }
    }

    fn offer(&mut self, gap: Gap) {
        let why = gap.why;
        let examples = &mut self.examples;
        let place = examples.partition_point(|kept| (kept.why, &kept.path) < (why, &gap.path));
        examples.insert(place, gap);
        let extra = examples.partition_point(|kept| kept.why < why) + MAX_EXAMPLES;
        if examples.get(extra).is_some_and(|kept| kept.why == why) {
            examples.remove(extra);
        }
    }
}
