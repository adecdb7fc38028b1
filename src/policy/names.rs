//! The names by which a path can be reached. A rule on any of them holds for the path.

use super::Rule;
use super::path::{AbsPath, beneath, depth, fold, trimmed};
use super::patterns::{FileKind, Matched, Patterns};

#[derive(Debug)]
pub(super) struct Names {
    /// The policy's paths. Naming a path lifts the built-in patterns for it.
    pub named: Vec<AbsPath>,
    pub links: Vec<Link>,
}

/// A link that the patterns name. What it leads to is judged under the link's name as well as its
/// own.
#[derive(Debug)]
pub(super) struct Link {
    pub name: AbsPath,
    /// In its loose spelling.
    pub target: Vec<u8>,
}

/// One of the names by which a path can be reached.
#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
    pub folded: &'a [u8],
    /// How many of its components the policy names.
    pub named: usize,
    /// The depth below which the built-in patterns do not hold.
    pub spared: Option<usize>,
}

impl Name<'_> {
    fn new(folded: &[u8], named: usize) -> Name<'_> {
        Name {
            folded,
            named,
            spared: None,
        }
    }

    /// The path of each folder on the way, and the whole, with its depth and kind.
    pub fn steps(&self, last: FileKind) -> impl Iterator<Item = (usize, &[u8], FileKind)> {
        let ends = memchr::memchr_iter(b'/', self.folded)
            .skip(1)
            .chain([self.folded.len()]);
        ends.zip(1..).map(move |(end, depth)| {
            let is_last = end == self.folded.len();
            let kind = if is_last { last } else { FileKind::Folder };
            (depth, &self.folded[..end], kind)
        })
    }

    pub fn first_match(&self, patterns: &Patterns, last: FileKind) -> Option<Matched> {
        self.steps(last).find_map(|(depth, path, kind)| {
            let is_spared = self.spared.is_some_and(|spared| depth > spared);
            patterns.judge(path, kind, depth > self.named && !is_spared)
        })
    }
}

impl Names {
    /// How many components of `path` the policy names. The built-in patterns hold below them.
    pub fn named_depth(&self, path: &[u8]) -> usize {
        let named = self.named.iter().map(AbsPath::bytes);
        let covering = named.filter(|named| beneath(named, path).is_some());
        covering.map(depth).max().unwrap_or(0)
    }

    /// Asks `judge` about `path` as it is spelled, as vfat or NTFS would read it, and by way of
    /// each link.
    pub fn under_any(
        &self,
        path: &AbsPath,
        mut judge: impl FnMut(Name) -> Option<Rule>,
    ) -> Option<Rule> {
        let folded = fold(path.bytes());
        let trimmed = trimmed(&folded);
        let named = self.named_depth(path.bytes());
        let mut spellings = std::iter::once(&*folded).chain(trimmed.as_deref());
        if let Some(rule) = spellings.find_map(|folded| judge(Name::new(folded, named))) {
            return Some(rule);
        }
        self.links.iter().find_map(|link| {
            let rest = beneath(&link.target, trimmed.as_deref().unwrap_or(&folded))?;
            let mut folded = fold(link.name.bytes()).into_owned();
            let named = match named.checked_sub(depth(&link.target)) {
                Some(further) => depth(&folded) + further,
                None => self.named_depth(link.name.bytes()),
            };
            if !rest.is_empty() {
                folded.push(b'/');
                folded.extend_from_slice(rest);
            }
            judge(Name::new(&folded, named)).map(|rule| rule.by_way_of(&link.name))
        })
    }
}
