//! Reads and writes the bytes of git's index, in versions 2 to 4.
//!
//! gitoxide's decoder recurses, allocates and panics as a file tells it to, and a tree writes this
//! one. Here time and memory are linear in [`MAX_BYTES`], and every read is checked.

use std::ops::Range;

use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::policy::path::MAX_PATH;
use crate::wire::Meta;

/// For the file, and for its paths once they are spelled out. About a million files fit.
pub const MAX_BYTES: usize = 128 << 20;
const SIGNATURE: &[u8] = b"DIRC";

// An entry starts with what git caches of the file's `stat`.
const STAT_BYTES: usize = 40;
const TIMES_AND_INODE: Range<usize> = 0..24;
const MODIFIED: usize = 8;
const INODE: Range<usize> = 20..24;
const MODE: Range<usize> = 24..28;
const SIZE: Range<usize> = 36..40;

// An entry's two words of flags, the first in the low half.
const PATH_LENGTH: u32 = 0xfff;
const STAGE: u32 = 0x3000;
const HAS_SECOND_WORD: u32 = 0x4000;
const INTENT_TO_ADD: u32 = 0x2000 << 16;
pub const SKIP_WORKTREE: u32 = 0x4000 << 16;

/// The extensions that are kept. The other optional ones are caches that git can do without, and
/// some of them hold offsets, from which git would read entries that nobody has judged.
const KEPT: [&[u8]; 4] = [
    b"TREE", // The hashes of unchanged folders.
    b"REUC", // Resolved conflicts.
    b"sdir", // Entries may stand for whole folders.
    SPLIT,
];
/// Most entries are in another file.
const SPLIT: &[u8] = b"link";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hash {
    Sha1 = 20,
    Sha256 = 32,
}

#[derive(Clone)]
pub struct Entry<'a> {
    stat: [u8; STAT_BYTES],
    pub id: &'a [u8],
    /// Without those that only describe the encoding.
    pub flags: u32,
    /// In `Index::paths`.
    path: Range<usize>,
}

pub struct Index<'a> {
    version: u32,
    hash: Hash,
    pub entries: Vec<Entry<'a>>,
    paths: Vec<u8>,
    /// Each with its header.
    pub extensions: Vec<&'a [u8]>,
    /// `index.skipHash` leaves it out.
    has_checksum: bool,
}

fn take<'a>(rest: &mut &'a [u8], count: usize) -> Option<&'a [u8]> {
    rest.split_off(..count)
}

fn number(bytes: &[u8]) -> u32 {
    let digits = bytes.iter();
    digits.fold(0, |sum, byte| sum << 8 | u32::from(*byte))
}

/// In version 4, how much of the path before is left out. Two bytes are enough for any path.
fn take_dropped(rest: &mut &[u8]) -> Option<usize> {
    let high = usize::from(*rest.split_off_first()?);
    if high < 0x80 {
        return Some(high);
    }
    let low = usize::from(*rest.split_off_first()?);
    (low < 0x80).then_some((high - 0x7f) << 7 | low)
}

fn put_dropped(bytes: &mut Vec<u8>, count: usize) {
    if count >= 0x80 {
        bytes.push(((count >> 7) + 0x7f) as u8);
    }
    bytes.push(count as u8 & 0x7f);
}

impl Entry<'_> {
    pub fn mode(&self) -> u32 {
        number(&self.stat[MODE])
    }

    /// 0 unless it is one side of a conflict.
    pub fn stage(&self) -> u32 {
        (self.flags & STAGE) >> 12
    }

    /// The file's time in seconds, when git last looked.
    pub fn modified(&self) -> u32 {
        number(&self.stat[MODIFIED..][..4])
    }

    /// Whether git has read that file for it, or is to at the next `commit -a`.
    pub fn is_taken_from(&self, file: &Meta) -> bool {
        let cached = (number(&self.stat[INODE]), self.modified());
        cached == (file.identity.inode as u32, file.modified.seconds as u32)
            || self.flags & INTENT_TO_ADD != 0
    }

    pub fn has_content_of(&self, other: &Entry) -> bool {
        self.id == other.id && self.mode() == other.mode()
    }

    pub fn is_same_as(&self, other: &Entry) -> bool {
        self.stat == other.stat && self.id == other.id && self.flags == other.flags
    }

    pub fn copy_state_of(&mut self, other: &Entry) {
        (self.stat, self.flags) = (other.stat, other.flags);
    }

    /// Git then takes the file for touched.
    pub fn forget_times(&mut self) {
        self.stat[TIMES_AND_INODE].fill(0);
    }

    /// Git then compares the file's contents.
    pub fn forget_size(&mut self) {
        self.stat[SIZE].fill(0);
    }
}

impl<'a> Index<'a> {
    /// An index does not name its hash, but the parts of one that git wrote add up under only one.
    pub fn parse(bytes: &'a [u8]) -> Option<Index<'a>> {
        Index::parse_as(bytes, Hash::Sha1).or_else(|| Index::parse_as(bytes, Hash::Sha256))
    }

    pub fn parse_as(bytes: &'a [u8], hash: Hash) -> Option<Index<'a>> {
        let (mut rest, checksum) = bytes.split_at(bytes.len().checked_sub(hash as usize)?);
        let rest = &mut rest;
        let (signature, version) = (take(rest, 4)?, number(take(rest, 4)?));
        if signature != SIGNATURE || !(2..=4).contains(&version) || bytes.len() > MAX_BYTES {
            return None;
        }
        let mut index = Index {
            version,
            hash,
            entries: Vec::new(),
            paths: Vec::new(),
            extensions: Vec::new(),
            has_checksum: checksum.iter().any(|byte| *byte != 0),
        };
        for _ in 0..number(take(rest, 4)?) {
            index.take_entry(rest)?;
        }
        while !rest.is_empty() {
            let length = number(rest.get(4..8)?) as usize;
            let extension = take(rest, length.checked_add(8)?)?;
            let name = &extension[..4];
            if KEPT.contains(&name) && index.extension(name).is_none() {
                index.extensions.push(extension);
            } else if KEPT.contains(&name) || !name[0].is_ascii_uppercase() {
                return None;
            }
        }
        Some(index)
    }

    fn take_entry(&mut self, rest: &mut &'a [u8]) -> Option<()> {
        let before = rest.len();
        let stat = take(rest, STAT_BYTES)?.try_into().ok()?;
        let id = take(rest, self.hash as usize)?;
        let mut flags = number(take(rest, 2)?);
        if flags & HAS_SECOND_WORD != 0 {
            flags |= number(take(rest, 2)?) << 16;
        }
        let start = self.paths.len();
        if self.version == 4 {
            let last = self.entries.last().map_or(0..0, |last| last.path.clone());
            let kept = last.len().checked_sub(take_dropped(rest)?)?;
            self.paths.extend_from_within(last.start..last.start + kept);
        }
        let added = take(rest, memchr::memchr(0, rest)?)?;
        self.paths.extend_from_slice(added);
        take(rest, self.padding(before - rest.len()))?;

        let path = start..self.paths.len();
        let is_known = (flags & !(INTENT_TO_ADD | SKIP_WORKTREE)) >> 16 == 0;
        let is_as_stated = path.len() == (flags & PATH_LENGTH) as usize;
        if !is_known || !is_as_stated || path.len() >= MAX_PATH || path.end > MAX_BYTES {
            return None;
        }
        flags &= !(PATH_LENGTH | HAS_SECOND_WORD);
        self.entries.push(Entry {
            stat,
            id,
            flags,
            path,
        });
        Some(())
    }

    /// How many NULs end an entry of this length.
    fn padding(&self, length: usize) -> usize {
        if self.version == 4 { 1 } else { 8 - length % 8 }
    }

    pub fn path(&self, entry: &Entry) -> &[u8] {
        &self.paths[entry.path.clone()]
    }

    /// What entries are sorted by.
    pub fn key(&self, entry: &Entry) -> (&[u8], u32) {
        (self.path(entry), entry.stage())
    }

    fn extension(&self, name: &[u8]) -> Option<&'a [u8]> {
        let mut all = self.extensions.iter().copied();
        all.find(|extension| extension.starts_with(name))
    }

    /// `positions` are in order. The hashes of folders would still count those entries.
    pub fn remove(&mut self, positions: &[usize]) {
        if positions.is_empty() {
            return;
        }
        let all = std::mem::take(&mut self.entries).into_iter().enumerate();
        let kept = all.filter(|(position, _)| positions.binary_search(position).is_err());
        self.entries = Vec::from_iter(kept.map(|(_, entry)| entry));
        self.extensions.retain(|it| !it.starts_with(b"TREE"));
    }

    pub fn is_split(&self) -> bool {
        self.extension(SPLIT).is_some()
    }

    /// Whether both stage the same, whatever their cached times.
    pub fn has_entries_of(&self, other: &Index) -> bool {
        let is_alike = |(ours, theirs): (&Entry, &Entry)| {
            ours.has_content_of(theirs) && ours.flags == theirs.flags && ours.path == theirs.path
        };
        let mut pairs = self.entries.iter().zip(&other.entries);
        self.entries.len() == other.entries.len()
            && self.paths == other.paths
            && pairs.all(is_alike)
    }

    /// A hash of what `has_entries_of` compares.
    pub fn fingerprint(&self) -> [u8; 32] {
        let mut hasher = Sha256::new();
        for entry in &self.entries {
            hasher.update(&entry.stat[MODE]);
            hasher.update(entry.id);
            hasher.update((entry.flags | entry.path.len() as u32).to_be_bytes());
            hasher.update(self.path(entry));
        }
        hasher.update(self.extension(SPLIT).unwrap_or_default());
        hasher.finalize().into()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let has_second_word = |entry: &Entry| entry.flags >> 16 != 0;
        let version = match self.version {
            4 => 4_u32,
            _ if self.entries.iter().any(has_second_word) => 3,
            _ => 2,
        };
        let mut bytes = SIGNATURE.to_vec();
        bytes.extend(version.to_be_bytes());
        bytes.extend((self.entries.len() as u32).to_be_bytes());
        let mut last: &[u8] = b"";
        for entry in &self.entries {
            let (start, path) = (bytes.len(), self.path(entry));
            bytes.extend_from_slice(&entry.stat);
            bytes.extend_from_slice(entry.id);
            let first_word = entry.flags as u16 | path.len() as u16;
            if has_second_word(entry) {
                bytes.extend((first_word | HAS_SECOND_WORD as u16).to_be_bytes());
                bytes.extend(((entry.flags >> 16) as u16).to_be_bytes());
            } else {
                bytes.extend(first_word.to_be_bytes());
            }
            let mut kept = 0;
            if version == 4 {
                kept = last.iter().zip(path).take_while(|(a, b)| a == b).count();
                put_dropped(&mut bytes, last.len() - kept);
            }
            bytes.extend_from_slice(&path[kept..]);
            bytes.resize(bytes.len() + self.padding(bytes.len() - start), 0);
            last = path;
        }
        bytes.extend(self.extensions.concat());
        match self.hash {
            _ if !self.has_checksum => bytes.resize(bytes.len() + self.hash as usize, 0),
            Hash::Sha1 => bytes.extend(Sha1::digest(&bytes)),
            Hash::Sha256 => bytes.extend(Sha256::digest(&bytes)),
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sample(version: u32, hash: Hash) -> Vec<u8> {
        let mut index = Index {
            version,
            hash,
            entries: Vec::new(),
            paths: Vec::new(),
            extensions: vec![b"TREE\0\0\0\x06\0-1 0\n"],
            has_checksum: true,
        };
        for path in ["a", &"a/".repeat(200), "a/b", "b"] {
            let start = index.paths.len();
            index.paths.extend(path.bytes());
            index.entries.push(Entry {
                stat: [7; STAT_BYTES],
                id: &[9; 32][..hash as usize],
                flags: if version == 2 { 0 } else { SKIP_WORKTREE },
                path: start..index.paths.len(),
            });
        }
        index.to_bytes()
    }

    #[test]
    fn the_fingerprint_follows_what_is_staged_and_not_cached_times() {
        let bytes = sample(2, Hash::Sha256);
        let after = |change: fn(&mut Entry)| {
            let mut index = Index::parse(&bytes).unwrap();
            change(&mut index.entries[1]);
            Index::parse(&index.to_bytes()).unwrap().fingerprint()
        };
        let before = after(|_| {});
        assert_eq!(after(|entry| entry.forget_times()), before);
        assert_ne!(after(|entry| entry.id = &[1; 32]), before);
        assert_ne!(after(|entry| entry.stat[MODE].fill(0)), before);
        assert_ne!(after(|entry| entry.flags = INTENT_TO_ADD), before);
    }

    #[test]
    fn short_entries_cannot_spell_out_unbounded_paths() {
        let with_entries = |count: u32| {
            let entry = |added: &[u8]| [&[0; 60][..], &[0x0f, 0xa0, 0], added, &[0]].concat();
            let rest = entry(b"").repeat(count as usize - 1);
            let header = [&b"DIRC\0\0\0\x04"[..], &count.to_be_bytes()].concat();
            [header, entry(&[b'a'; 4000]), rest, vec![0; 20]].concat()
        };
        assert!(Index::parse(&with_entries(100)).is_some());
        assert!(Index::parse(&with_entries(40_000)).is_none());
    }

    proptest! {
        #[test]
        fn a_damaged_index_is_refused_or_written_as_it_was_read(
            version in 2..=4_u32,
            hash in prop::sample::select(&[Hash::Sha1, Hash::Sha256][..]),
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..6),
            cut in prop::option::weighted(0.2, any::<prop::sample::Index>()),
        ) {
            let mut bytes = sample(version, hash);
            prop_assert_eq!(&Index::parse(&bytes).unwrap().to_bytes(), &bytes);
            for (place, byte) in damage {
                *place.get_mut(&mut bytes) = byte;
            }
            bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
            if let Some(index) = Index::parse_as(&bytes, hash) {
                let again = index.to_bytes();
                prop_assert!(Index::parse_as(&again, hash).unwrap().has_entries_of(&index));
            }
        }
    }
}
