//! The two sides of a file, compared line by line and byte for byte.

use std::io;
use std::time::{Duration, Instant};

use similar::{Algorithm, ChangeTag, DiffOp};

use crate::undo::{Body, Content, Node};

/// Both sides are in memory at once. A larger file is treated as binary.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;
/// After this the diff is still right, only longer than it need be.
const TIMEOUT: Duration = Duration::from_secs(1);

pub struct Comparison<'a> {
    old: Vec<&'a [u8]>,
    new: Vec<&'a [u8]>,
    pub ops: Vec<DiffOp>,
}

pub fn lines_of(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

/// What git would store: a link's target, and nothing for no file.
pub fn content_of(node: Option<&Node>) -> Content {
    match node.map(|node| &node.body) {
        Some(Body::File(content)) => content.clone(),
        Some(Body::Link(target)) => Content::of_bytes(target.clone()),
        _ => Content::of_bytes(Vec::new()),
    }
}

impl<'a> Comparison<'a> {
    /// Both sides, unless one is binary.
    pub fn texts(sides: [Option<&Node>; 2]) -> io::Result<Option<[Vec<u8>; 2]>> {
        let [old, new] = sides.map(content_of);
        if old.size.max(new.size) > MAX_TEXT_BYTES {
            return Ok(None);
        }
        let texts = [old.whole()?, new.whole()?];
        Ok(Some(texts).filter(|texts| texts.iter().all(|text| !text.contains(&0))))
    }

    /// For texts that have been compared before.
    pub fn with_ops(texts: &'a [Vec<u8>; 2], ops: Vec<DiffOp>) -> Comparison<'a> {
        let [old, new] = texts.each_ref().map(|text| lines_of(text).collect());
        Comparison { old, new, ops }
    }

    pub fn of(texts: &'a [Vec<u8>; 2]) -> Comparison<'a> {
        let Comparison { old, new, .. } = Comparison::with_ops(texts, Vec::new());
        let deadline = Some(Instant::now() + TIMEOUT);
        let ops = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
        Comparison { old, new, ops }
    }

    pub fn lines(&self, op: &DiffOp) -> impl Iterator<Item = (ChangeTag, &'a [u8])> {
        let changes = op.iter_changes(&self.old, &self.new);
        changes.map(|change| (change.tag(), change.value()))
    }

    pub fn count(&self, tag: ChangeTag) -> usize {
        let lines = self.ops.iter().flat_map(|op| self.lines(op));
        lines.filter(|line| line.0 == tag).count()
    }
}
