use std::os::fd::BorrowedFd;

use rustix::io::Errno;

use crate::gitignore::Ignores;
use crate::policy::RelPath;
use crate::util::filesystem;
use crate::wire::{Kind, WorkerError};
use crate::worker::Context;

/// A folder's entries, sorted by name, in two allocations.
#[derive(Clone, Default)]
pub struct Listing {
    names: Vec<u8>,
    entries: Vec<ListedName>,
}

/// One entry, whose name is a range of `Listing::names`.
#[derive(Clone)]
struct ListedName {
    start: u32,
    length: u16,
    kind: Kind,
}

impl Listing {
    pub fn read(
        context: &Context,
        (folder, path): (BorrowedFd, &RelPath),
        mut keep: impl FnMut(&[u8], Kind) -> bool,
    ) -> Result<Listing, WorkerError> {
        let mut listing = Listing::default();
        filesystem::list(folder, |name, entry| {
            let kind = Kind::listed(entry.file_type()).unwrap_or_else(|| {
                let meta = context.fs.look(&path.child(name), false);
                meta.ok().flatten().map_or(Kind::Other, |meta| meta.kind)
            });
            if keep(name, kind) {
                listing.push(name, kind);
            }
        })?;
        u32::try_from(listing.names.len()).map_err(|_| Errno::OVERFLOW)?;
        let names = &listing.names;
        listing
            .entries
            .sort_unstable_by_key(|entry| name_in(names, entry));
        Ok(listing)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Kind)> {
        self.entries
            .iter()
            .map(|entry| (name_in(&self.names, entry), entry.kind))
    }

    pub fn names_of(&self, wanted: Kind) -> impl Iterator<Item = &[u8]> {
        let entries = self.iter().filter(move |(_, kind)| *kind == wanted);
        entries.map(|(name, _)| name)
    }

    pub fn has(&self, name: &[u8]) -> bool {
        self.position(name).is_some()
    }

    pub fn position(&self, name: &[u8]) -> Option<usize> {
        self.entries
            .binary_search_by(|entry| name_in(&self.names, entry).cmp(name))
            .ok()
    }

    pub fn name(&self, position: usize) -> &[u8] {
        name_in(&self.names, &self.entries[position])
    }

    /// In memory.
    pub fn size(&self) -> usize {
        self.names.len() + size_of_val(&self.entries[..])
    }

    /// The entries that git ignores, of `folder` in the grant.
    pub fn ignored(&self, ignores: &Ignores, folder: &RelPath) -> Listing {
        let mut ignored = Listing::default();
        for (name, kind) in self.iter() {
            if ignores.ignores(folder.child(name).bytes(), kind == Kind::Folder) {
                ignored.push(name, kind);
            }
        }
        ignored
    }

    fn push(&mut self, name: &[u8], kind: Kind) {
        self.entries.push(ListedName {
            start: self.names.len() as u32,
            length: name.len() as u16,
            kind,
        });
        self.names.extend_from_slice(name);
    }

    /// `keep` is given each entry's path, as a child of `folder`.
    pub fn retain_paths(&mut self, folder: &RelPath, mut keep: impl FnMut(&[u8], Kind) -> bool) {
        let mut path = folder.bytes().to_vec();
        path.extend((!folder.is_empty()).then_some(b'/'));
        let base = path.len();
        self.entries.retain(|entry| {
            path.truncate(base);
            path.extend_from_slice(name_in(&self.names, entry));
            keep(&path, entry.kind)
        });
    }
}

fn name_in<'a>(names: &'a [u8], entry: &ListedName) -> &'a [u8] {
    &names[entry.start as usize..][..usize::from(entry.length)]
}
