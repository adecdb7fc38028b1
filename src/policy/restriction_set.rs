//! Restrictions of which there may be very many.

use std::collections::BTreeMap;

use super::path::{loose, split_last};
use super::{AbsPath, Restriction};

/// One restriction a path, found by the path's loose spelling.
#[derive(Clone, Default)]
pub struct RestrictionSet(BTreeMap<Vec<u8>, Vec<Restriction>>);

impl RestrictionSet {
    pub const EMPTY: &RestrictionSet = &RestrictionSet(BTreeMap::new());

    pub fn insert(&mut self, restriction: Restriction) {
        self.remove(&restriction.path);
        let key = loose(restriction.path.bytes()).into_owned();
        self.0.entry(key).or_default().push(restriction);
    }

    pub fn remove(&mut self, path: &AbsPath) {
        if let Some(alike) = self.0.get_mut(&*loose(path.bytes())) {
            alike.retain(|each| each.path != *path);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Restriction> + Clone {
        self.0.values().flatten()
    }

    /// Those on `path` or a folder above it, in any spelling.
    pub fn covering(&self, path: &AbsPath) -> Vec<&Restriction> {
        let mut found = Vec::new();
        if self.0.is_empty() {
            return found;
        }
        let mut rest = &*loose(path.bytes());
        loop {
            found.extend(self.0.get(rest).into_iter().flatten());
            if rest.is_empty() {
                return found;
            }
            rest = split_last(rest).0;
        }
    }

    /// One on `path` or beneath it, in any spelling.
    pub fn within(&self, path: &AbsPath) -> Option<&Restriction> {
        let top = loose(path.bytes());
        // `0` is the byte after `/`.
        let beneath = self.0.range([&*top, b"/"].concat()..[&*top, b"0"].concat());
        let here = self.0.get_key_value(&*top).into_iter();
        here.chain(beneath).find_map(|(_, alike)| alike.first())
    }
}
