//! The paths that git's index lists.

use std::time::SystemTime;

use gix_index::State;
use gix_index::decode::Options;

use crate::policy::path::beneath;

/// For the file, and for its paths once they are spelled out. About two million files fit.
pub const MAX_INDEX_BYTES: usize = 256 << 20;
const HEADER_BYTES: usize = 12;
/// An entry's times, mode and size, which precede its hash.
const STAT_BYTES: usize = 40;
const HAS_MORE_FLAGS: u16 = 0x4000;
/// The bits of an entry's flags that hold its path's length. Linux opens no path that fills them.
const PATH_LENGTH: u16 = 0xfff;

#[derive(Default)]
pub struct Tracked {
    /// Sorted, and relative to the repository. A submodule's path ends in a slash.
    paths: Vec<Box<[u8]>>,
    /// In memory.
    pub bytes: usize,
}

impl Tracked {
    fn new(paths: Vec<Box<[u8]>>) -> Tracked {
        let bytes = size_of_val(&paths[..]) + paths.iter().map(|path| path.len()).sum::<usize>();
        Tracked { paths, bytes }
    }

    /// `read` gives a file beside the index, where a split index keeps most of its entries.
    pub fn parse(index: &[u8], read: impl Fn(&str) -> Option<Vec<u8>>) -> Option<Tracked> {
        let index = decode(index)?;
        let mut paths: Vec<_> = paths_of(&index).flatten().collect();
        if let Some(link) = index.link()
            && !link.shared_index_checksum.is_null()
        {
            let name = format!("sharedindex.{}", link.shared_index_checksum);
            let mut shared: Vec<_> = paths_of(&decode(&read(&name)?)?).collect();
            if let Some(bitmaps) = &link.bitmaps {
                bitmaps.delete.for_each_set_bit(|position| {
                    *shared.get_mut(position)? = None;
                    Some(())
                })?;
            }
            paths.extend(shared.into_iter().flatten());
        }
        paths.sort();
        Some(Tracked::new(paths))
    }

    /// The paths beneath `folder` and relative to it, each ended by a NUL.
    pub fn list(&self, folder: &[u8]) -> Vec<u8> {
        let mut list = Vec::new();
        for path in self.paths.iter().filter_map(|path| beneath(folder, path)) {
            list.extend(path);
            list.push(0);
        }
        list
    }

    pub fn from_list(list: &[u8]) -> Tracked {
        let paths = list.split(|byte| *byte == 0);
        let paths = paths.filter(|path| !path.is_empty());
        Tracked::new(paths.map(Box::from).collect())
    }

    pub fn has_file(&self, path: &[u8]) -> bool {
        self.first_from(path) == Some(path)
    }

    pub fn has_submodule(&self, path: &[u8]) -> bool {
        self.has_file(&[path, b"/"].concat())
    }

    /// Whether `path` is a submodule or holds something tracked.
    pub fn has_folder(&self, path: &[u8]) -> bool {
        let prefix = [path, b"/"].concat();
        self.first_from(&prefix)
            .is_some_and(|first| first.starts_with(&prefix))
    }

    fn first_from(&self, path: &[u8]) -> Option<&[u8]> {
        let position = self.paths.partition_point(|other| **other < *path);
        self.paths.get(position).map(Box::as_ref)
    }
}

/// `None` for a folder that a sparse checkout leaves out, and for an entry that only updates one in
/// the shared index.
fn paths_of(index: &State) -> impl Iterator<Item = Option<Box<[u8]>>> {
    index.entries().iter().map(|entry| {
        let path: &[u8] = entry.path(index);
        if path.is_empty() || entry.mode.is_sparse() {
            return None;
        }
        let end: &[u8] = if entry.mode.is_submodule() { b"/" } else { b"" };
        Some([path, end].concat().into())
    })
}

/// An index does not name its hash, but its parts add up under only one.
fn decode(bytes: &[u8]) -> Option<State> {
    let options = Options {
        thread_limit: Some(1),
        ..Options::default()
    };
    for hash in [gix_hash::Kind::Sha1, gix_hash::Kind::Sha256] {
        if let Some(bytes) = without_caches(bytes, hash.len_in_bytes()) {
            let decoded = State::from_bytes(&bytes, SystemTime::UNIX_EPOCH.into(), hash, options);
            return decoded.ok().map(|(state, _)| state);
        }
    }
    None
}

/// The index without its optional extensions, which gitoxide decodes by unbounded recursion.
fn without_caches(bytes: &[u8], hash_bytes: usize) -> Option<Vec<u8>> {
    let (body, checksum) = bytes.split_at(bytes.len().checked_sub(hash_bytes)?);
    let (entries, mut rest) = body.split_at_checked(end_of_entries(body, hash_bytes)?)?;
    let mut kept = entries.to_vec();
    while !rest.is_empty() {
        let (extension, after) = rest.split_at_checked(number_at(rest, 4)?.checked_add(8)?)?;
        if extension[0].is_ascii_lowercase() {
            kept.extend_from_slice(extension);
        }
        rest = after;
    }
    kept.extend_from_slice(checksum);
    Some(kept)
}

/// `None` also if the paths are too long. Version 4 stores each as a change to the one before, and
/// gitoxide spells them out without a limit.
fn end_of_entries(body: &[u8], hash_bytes: usize) -> Option<usize> {
    let is_compressed = number_at(body, 4)? == 4;
    let (mut at, mut length, mut total) = (HEADER_BYTES, 0_usize, 0);
    for _ in 0..number_at(body, 8)? {
        let start = at;
        at += STAT_BYTES + hash_bytes;
        let flags = u16::from_be_bytes(*body.get(at..)?.first_chunk()?);
        at += if flags & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
        let mut kept = 0;
        if is_compressed {
            kept = length.checked_sub(dropped_bytes(body, &mut at)?)?;
        }
        let added = memchr::memchr(0, body.get(at..)?)?;
        at += added + 1;
        if !is_compressed {
            at = start + (at - start).next_multiple_of(8);
        }
        length = kept + added;
        total += length;
        let stated = flags & PATH_LENGTH;
        if stated == PATH_LENGTH || usize::from(stated) != length || total > MAX_INDEX_BYTES {
            return None;
        }
    }
    Some(at)
}

/// How much of the path before is left out. Two bytes hold any number up to [`PATH_LENGTH`].
fn dropped_bytes(body: &[u8], at: &mut usize) -> Option<usize> {
    let (number, width) = match *body.get(*at..)? {
        [only @ ..0x80, ..] => (usize::from(only), 1),
        [high, low @ ..0x80, ..] => ((usize::from(high & 0x7f) + 1) << 7 | usize::from(low), 2),
        _ => return None,
    };
    *at += width;
    Some(number)
}

fn number_at(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}
