//! What a mirror held when its command started.

use std::collections::BTreeMap;

use super::packages::Packages;
use super::watch::{Watch, Watcher};
use crate::policy::RelPath;
use crate::run::folder::Stat;
use crate::wire::command::Entry;
use crate::wire::{Identity, Version};

pub struct Manifest {
    /// In walk order, so a folder's contents lie together.
    pub folders: BTreeMap<RelPath, Listing>,
    pub packages: BTreeMap<RelPath, Packages>,
    pub real: Watcher,
    pub copy: Watcher,
}

#[derive(Default)]
pub struct Listing {
    pub entries: BTreeMap<Vec<u8>, Copied>,
    /// `None` where the folder must be looked at each time.
    pub real_watch: Option<Watch>,
    pub copy_watch: Option<Watch>,
    /// The mirror's folder, which that watch is on.
    pub copy: Option<Identity>,
    /// The fingerprint of the ignore rules that its entries were judged by.
    pub rules: u64,
}

#[expect(clippy::large_enum_variant, reason = "nearly every entry is a file")]
pub enum Copied {
    File {
        real: Stat,
        copy: Stat,
        is_ignored: bool,
    },
    Link(Vec<u8>, Version),
    Folder(u32, Version),
    /// `.git` or installed packages, which are linked to. Nothing there ever lands.
    Linked,
}

impl Manifest {
    pub fn new() -> Manifest {
        Manifest {
            folders: BTreeMap::new(),
            packages: BTreeMap::new(),
            real: Watcher::new(),
            copy: Watcher::new(),
        }
    }

    /// Has the next refresh look at every folder.
    pub fn distrust(&mut self) {
        self.real.distrust();
    }

    /// The entries that a later session could take for a command's outputs.
    pub fn ignorable(&self) -> Vec<RelPath> {
        let mut paths = Vec::new();
        for (folder, listing) in &self.folders {
            for (name, copied) in &listing.entries {
                if matches!(
                    copied,
                    Copied::Link(..)
                        | Copied::File {
                            is_ignored: true,
                            ..
                        }
                ) {
                    paths.push(folder.child(name));
                }
            }
        }
        paths
    }

    /// Drops what is known at and beneath `top`.
    pub fn forget(&mut self, top: &RelPath) {
        let inside = self
            .folders
            .range(top..)
            .take_while(|(path, _)| top.covers(path));
        for path in Vec::from_iter(inside.map(|(path, _)| path.clone())) {
            let listing = self.folders.remove(&path).unwrap_or_default();
            self.real.remove(listing.real_watch);
            self.copy.remove(listing.copy_watch);
        }
        self.packages.retain(|path, _| !top.covers(path));
    }
}

impl Copied {
    /// As the coordinator is told of it. `None` for what never lands.
    pub fn as_before(&self) -> Option<(Entry, Version)> {
        match self {
            Copied::File {
                is_ignored: true, ..
            }
            | Copied::Linked => None,
            Copied::File {
                real: Stat { meta, .. },
                ..
            } => {
                let (mode, size) = (meta.mode & 0o777, meta.size);
                Some((Entry::File { mode, size }, meta.version()))
            }
            Copied::Link(target, version) => Some((Entry::Link(target.clone().into()), *version)),
            Copied::Folder(mode, version) => Some((Entry::Folder { mode: *mode }, *version)),
        }
    }
}
