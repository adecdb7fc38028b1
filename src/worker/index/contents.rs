//! What the index knows of one folder's entries.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};

use rustix::io::Errno;

use super::grams::{Grams, Needs};
use crate::gitignore::Ignores;
use crate::policy::RelPath;
use crate::sandbox::lease;
use crate::wire::{Kind, Meta, Version, WorkerError};
use crate::worker::fs::{Fs, read_at};
use crate::worker::listing::Listing;
use crate::worker::pool::lock;
use crate::worker::text::charset::{Layout, SNIFF_BYTES};

/// A larger file is always searched. This is well below what a search may report as too large.
const MAX_TEXT_BYTES: usize = 32 << 20;

/// The file as it was before it was read.
#[derive(Clone, Copy, PartialEq)]
pub struct Seen {
    pub inode: u64,
    version: Version,
}

impl Seen {
    /// `None` for a file that can change by another name, without an event in this folder.
    pub fn of(meta: &Meta) -> Option<Seen> {
        let has_one_name = meta.kind == Kind::File && meta.links <= 1 && !meta.is_mounted;
        has_one_name.then(|| Seen {
            inode: meta.identity.inode,
            version: meta.exact_version(),
        })
    }
}

/// What is known of a file without opening it.
#[derive(Clone, Default)]
pub enum Summary {
    #[default]
    Unknown,
    /// It is searched every time.
    Unsuitable,
    Binary(Seen),
    Text(Seen, Grams),
}

impl Summary {
    pub fn read(fs: &Fs, file: BorrowedFd) -> Result<Summary, WorkerError> {
        let meta = fs.pinned.stat(file)?;
        let Some(seen) = Seen::of(&meta) else {
            return Ok(Summary::Unsuitable);
        };
        // Through a mapping, only the first write to a page changes the file's times.
        match lease::probe(file) {
            Ok(()) => {}
            Err(Errno::AGAIN) => return Ok(Summary::Unknown),
            Err(_) => return Ok(Summary::Unsuitable),
        }
        let fits = meta.size <= MAX_TEXT_BYTES as u64;
        let length = if fits {
            meta.size as usize
        } else {
            SNIFF_BYTES
        };
        let bytes = read_at(file, 0, length)?;
        Ok(match Layout::sniff(&bytes) {
            None => Summary::Binary(seen),
            Some(Layout::Bytes) if fits => {
                Grams::of(&bytes).map_or(Summary::Unsuitable, |text| Summary::Text(seen, text))
            }
            Some(_) => Summary::Unsuitable,
        })
    }

    pub fn seen(&self) -> Option<Seen> {
        match self {
            Summary::Binary(seen) | Summary::Text(seen, _) => Some(*seen),
            _ => None,
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Summary::Text(_, text) => text.size(),
            _ => 0,
        }
    }
}

/// The entries that the policy shows, and a summary for each.
#[derive(Clone, Default)]
pub struct Contents {
    listing: Listing,
    summaries: Vec<Summary>,
    /// What git ignores here, under the rules with this fingerprint.
    ignored: Arc<Mutex<(u64, Listing)>>,
    bytes: usize,
}

impl Contents {
    /// Keeps `old`'s summaries of the names that are still there.
    pub fn new(listing: Listing, old: &Contents) -> Contents {
        let kept = |(name, _)| old.find(name).map(|(_, summary)| summary.clone());
        let summaries = listing.iter().map(kept).map(Option::unwrap_or_default);
        let summaries: Vec<Summary> = summaries.collect();
        let filters: usize = summaries.iter().map(Summary::size).sum();
        Contents {
            bytes: listing.size() + size_of_val(&summaries[..]) + filters,
            listing,
            summaries,
            ignored: Arc::default(),
        }
    }

    pub fn listing(&self) -> &Listing {
        &self.listing
    }

    pub fn summaries(&self) -> &[Summary] {
        &self.summaries
    }

    pub fn size(&self) -> usize {
        self.bytes
    }

    /// The entry's position, and its summary.
    pub fn find(&self, name: &[u8]) -> Option<(usize, &Summary)> {
        let position = self.listing.position(name)?;
        Some((position, &self.summaries[position]))
    }

    /// Each with its position.
    pub fn files_that_may_have(
        &self,
        needs: &Needs,
    ) -> impl Iterator<Item = (usize, &[u8], &Summary)> {
        let entries = self.listing.iter().zip(&self.summaries).enumerate();
        entries.filter_map(|(position, ((name, kind), summary))| {
            let is_ruled_out = matches!(summary, Summary::Text(_, text) if !text.may_have(needs));
            (kind == Kind::File && !is_ruled_out).then_some((position, name, summary))
        })
    }

    /// `folder` is this one's path.
    pub fn ignored(&self, ignores: &Ignores, folder: &RelPath) -> Listing {
        let mut known = lock(&self.ignored);
        if known.0 != ignores.fingerprint() {
            *known = (ignores.fingerprint(), self.listing.ignored(ignores, folder));
        }
        known.1.clone()
    }

    pub fn set(&mut self, position: usize, summary: Summary) {
        self.bytes = self.bytes + summary.size() - self.summaries[position].size();
        self.summaries[position] = summary;
    }
}
