//! Reads commits and trees, to tell which paths a commit changes. A tree may have forged them, so
//! every read is checked, and time and memory are bounded.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use flate2::bufread::ZlibDecoder;

use super::files;
use crate::policy::AbsPath;
use crate::policy::path::{MAX_PATH, components};
use crate::state::hex;
use crate::util::bytes::lines;
use crate::util::bytes::take_until;

/// Every tree waits meanwhile.
const MAX_TIME: Duration = Duration::from_secs(3);
const MAX_OBJECT_BYTES: usize = 16 << 20;
/// For the trees that are kept, and again for the paths that differ.
const MAX_KEPT_BYTES: usize = 32 << 20;
/// Git's own chains have at most 50, by default.
const MAX_DELTAS: usize = 300;
pub const FOLDER: u32 = 0o040000;
/// A pack's index has a header, then for each first byte the number of ids up to it, then the ids.
const COUNTS: u64 = 8;
const IDS: u64 = COUNTS + 256 * 4;

#[derive(Clone, PartialEq)]
pub struct Entry {
    pub mode: u32,
    pub id: Vec<u8>,
}

type Tree = BTreeMap<Vec<u8>, Entry>;

/// Each method gives `None` if an object is missing or damaged, or a limit is passed.
pub struct Objects {
    /// The repository's own, and those that it borrows from.
    folders: Vec<AbsPath>,
    pack_indexes: Vec<AbsPath>,
    pub deadline: Instant,
    /// By the id of the tree, or of its commit.
    trees: BTreeMap<Vec<u8>, Rc<Tree>>,
    kept_bytes: usize,
}

pub fn deadline() -> Instant {
    Instant::now() + MAX_TIME
}

impl Objects {
    pub fn new(common: &AbsPath, deadline: Instant) -> Objects {
        let own = common.join("objects");
        let borrowed = files::read(&own.join("info/alternates")).unwrap_or_default();
        let mut folders = vec![own.clone()];
        folders.extend(lines(&borrowed).map(|line| own.join(line)));
        let mut pack_indexes = Vec::new();
        for packs in folders.iter().map(|folder| folder.join("pack")) {
            let names = crate::util::filesystem::names(packs.as_path());
            let names = names.filter(|name| name.ends_with(".idx"));
            pack_indexes.extend(names.map(|name| packs.join(name)));
        }
        Objects {
            folders,
            pack_indexes,
            deadline,
            trees: BTreeMap::new(),
            kept_bytes: 0,
        }
    }

    fn in_time(&self) -> Option<()> {
        (Instant::now() < self.deadline).then_some(())
    }

    pub fn blob(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.read(id, 0)
    }

    /// Like git, it looks in the packs first.
    fn read(&self, id: &[u8], depth: usize) -> Option<Vec<u8>> {
        let (first, rest) = id.split_first()?;
        for index in &self.pack_indexes {
            self.in_time()?;
            if let Some(offset) = find_in_pack(index, id) {
                let pack = AbsPath::from_path(&index.as_path().with_extension("pack"));
                return self.unpack(&files::open(&pack)?.0, offset, id.len(), depth);
            }
        }
        self.in_time()?;
        let name = format!("{first:02x}/{}", hex(rest));
        let mut folders = self.folders.iter();
        let (loose, _) = folders.find_map(|folder| files::open(&folder.join(&name)))?;
        let mut bytes = inflate(BufReader::new(loose))?;
        Some(bytes.split_off(memchr::memchr(0, &bytes)? + 1))
    }

    fn unpack(
        &self,
        mut pack: &File,
        offset: u64,
        id_length: usize,
        depth: usize,
    ) -> Option<Vec<u8>> {
        self.in_time().filter(|()| depth < MAX_DELTAS)?;
        let mut header = [0; 64];
        pack.read_at(&mut header, offset).ok()?;
        let rest = &mut &header[..];
        take_size(rest)?;
        let base = match header[0] >> 4 & 7 {
            6 => {
                let earlier = offset.checked_sub(take_distance(rest)?)?;
                Some(self.unpack(pack, earlier, id_length, depth + 1)?)
            }
            7 => Some(self.read(rest.split_off(..id_length)?, depth + 1)?),
            _ => None,
        };
        self.in_time()?;
        let start = offset.checked_add((header.len() - rest.len()) as u64)?;
        pack.seek(SeekFrom::Start(start)).ok()?;
        let bytes = inflate(BufReader::new(pack))?;
        match base {
            Some(base) => apply_delta(&base, &bytes),
            None => Some(bytes),
        }
    }

    /// No commit has the empty tree.
    fn top(&mut self, commit: Option<&str>) -> Option<Rc<Tree>> {
        let Some(commit) = commit else {
            return Some(Rc::default());
        };
        let id = hex::decode(commit).ok()?;
        if !self.trees.contains_key(&id) {
            let bytes = self.read(&id, 0)?;
            let tree = bytes.strip_prefix(b"tree ")?.get(..commit.len())?;
            let tree = self.tree(&hex::decode(tree).ok()?)?;
            self.trees.insert(id.clone(), tree);
        }
        self.trees.get(&id).cloned()
    }

    fn tree(&mut self, id: &[u8]) -> Option<Rc<Tree>> {
        self.in_time()?;
        if let Some(known) = self.trees.get(id) {
            return Some(known.clone());
        }
        let bytes = self.read(id, 0)?;
        self.kept_bytes += bytes.len();
        if self.kept_bytes > MAX_KEPT_BYTES {
            self.trees.clear();
            self.kept_bytes = bytes.len();
        }
        let tree = Rc::new(parse_tree(&bytes, id.len())?);
        self.trees.insert(id.into(), tree.clone());
        Some(tree)
    }

    /// It is empty unless the entry is a folder.
    fn contents(&mut self, entry: Option<&Entry>) -> Option<Rc<Tree>> {
        match entry.filter(|entry| entry.mode == FOLDER) {
            Some(folder) => self.tree(&folder.id),
            None => Some(Rc::default()),
        }
    }

    /// What a commit has at a path, if anything.
    pub fn entry(&mut self, commit: &str, path: &[u8]) -> Option<Option<Entry>> {
        let mut tree = self.top(Some(commit))?;
        let mut found = None;
        for name in components(path) {
            found = tree.get(name).cloned();
            tree = self.contents(found.as_ref())?;
        }
        Some(found)
    }

    /// The files in which two commits differ.
    pub fn differing(&mut self, old: Option<&str>, new: &str) -> Option<Vec<Vec<u8>>> {
        let mut files = Vec::new();
        let mut room = MAX_KEPT_BYTES;
        let mut pending = Vec::new();
        let (mut folder, mut trees) = (Vec::new(), [self.top(old)?, self.top(Some(new))?]);
        loop {
            for name in BTreeSet::from_iter(trees.iter().flat_map(|tree| tree.keys())) {
                let sides = trees.each_ref().map(|tree| tree.get(name));
                if sides[0] == sides[1] {
                    continue;
                }
                let path = [&folder, &name[..]].concat();
                room = room.checked_sub(path.len() + size_of::<Entry>())?;
                if sides.iter().flatten().any(|side| side.mode == FOLDER) {
                    pending.push(([&path, &b"/"[..]].concat(), sides.map(|it| it.cloned())));
                }
                if sides.iter().flatten().any(|side| side.mode != FOLDER) {
                    files.push(path);
                }
            }
            let Some((path, [old, new])) = pending.pop() else {
                return Some(files);
            };
            self.in_time().filter(|()| path.len() < MAX_PATH)?;
            trees = [self.contents(old.as_ref())?, self.contents(new.as_ref())?];
            folder = path;
        }
    }
}

fn inflate(source: impl BufRead) -> Option<Vec<u8>> {
    let most = MAX_OBJECT_BYTES as u64;
    let mut bytes = Vec::new();
    let decoder = ZlibDecoder::new(source.take(2 * most));
    decoder.take(most).read_to_end(&mut bytes).ok()?;
    (bytes.len() < MAX_OBJECT_BYTES).then_some(bytes)
}

/// A name that comes twice could hide an entry.
fn parse_tree(mut rest: &[u8], id_length: usize) -> Option<Tree> {
    let mut tree = Tree::new();
    while !rest.is_empty() {
        let mode = str::from_utf8(take_until(&mut rest, b' ')?).ok()?;
        let mode = match u32::from_str_radix(mode, 8).ok()? {
            mode if mode & 0o170000 == FOLDER => FOLDER,
            mode => mode,
        };
        let name = take_until(&mut rest, 0)?.into();
        let id = rest.split_off(..id_length)?.into();
        if tree.insert(name, Entry { mode, id }).is_some() {
            return None;
        }
    }
    Some(tree)
}

/// Passes over a number whose last byte has no high bit.
fn take_size<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    rest.split_off(..=rest.iter().position(|byte| *byte < 0x80)?)
}

fn take_distance(rest: &mut &[u8]) -> Option<u64> {
    let mut next = 0_u64;
    for byte in take_size(rest)? {
        next = next
            .checked_mul(0x80)?
            .checked_add(u64::from(byte & 0x7f) + 1)?;
    }
    Some(next - 1)
}

fn apply_delta(base: &[u8], mut rest: &[u8]) -> Option<Vec<u8>> {
    let (_base_size, _size) = (take_size(&mut rest)?, take_size(&mut rest)?);
    let mut bytes = Vec::new();
    while let Some(&code) = rest.split_off_first() {
        if code < 0x80 {
            bytes.extend(rest.split_off(..usize::from(code))?);
            continue;
        }
        // Each bit says that one byte follows: four of the offset, then three of the length.
        let mut fields = 0_u64;
        for bit in (0..7).filter(|bit| code >> bit & 1 == 1) {
            fields |= u64::from(*rest.split_off_first()?) << (8 * bit);
        }
        let length = Some(fields >> 32).filter(|it| *it > 0).unwrap_or(0x10000);
        bytes.extend(base.get(fields as u32 as usize..)?.get(..length as usize)?);
        if bytes.len() > MAX_OBJECT_BYTES {
            return None;
        }
    }
    Some(bytes)
}

/// The object's offset in the pack that has this index.
fn find_in_pack(index: &AbsPath, id: &[u8]) -> Option<u64> {
    let (file, _) = files::open(index)?;
    let number = |offset| {
        let mut bytes = [0; 4];
        file.read_exact_at(&mut bytes, offset).ok()?;
        Some(u64::from(u32::from_be_bytes(bytes)))
    };
    let (count, length) = (number(IDS - 4)?, id.len() as u64);
    let (mut low, mut high) = (0, count);
    let mut found = vec![0; id.len()];
    while low < high {
        let middle = low.midpoint(high);
        file.read_exact_at(&mut found, IDS + middle * length).ok()?;
        if found == id {
            // After the ids come their checksums, their offsets, and the offsets above 2 GiB.
            let offsets = IDS + count * (length + 4);
            let offset = number(offsets + 4 * middle)?;
            let Some(position) = offset.checked_sub(1 << 31) else {
                return Some(offset);
            };
            let large = offsets + 4 * count + 8 * position;
            return Some(number(large)? << 32 | number(large + 4)?);
        }
        (low, high) = if *found < *id {
            (middle + 1, high)
        } else {
            (low, middle)
        };
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_delta_copies_and_inserts_within_its_base() {
        let delta = b"\x05\x04\x91\x01\x02\x02xy";
        assert_eq!(apply_delta(b"abcde", delta).unwrap(), b"bcxy");
        assert_eq!(apply_delta(b"ab", delta), None);
        assert_eq!(take_distance(&mut &b"\x80\x01"[..]), Some(129));
    }

    proptest! {
        #[test]
        fn forged_bytes_make_no_more_than_their_limit(bytes: Vec<u8>) {
            take_distance(&mut &bytes[..]);
            prop_assert!(apply_delta(&bytes, &bytes).unwrap_or_default().len() <= MAX_OBJECT_BYTES);
            prop_assert!(parse_tree(&bytes, 20).unwrap_or_default().len() <= bytes.len() / 20);
        }
    }
}
