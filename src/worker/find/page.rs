//! Keeps the first results of a parallel walk, in walk order, within a budget.

use crate::policy::RelPath;

/// A page of results, while it is being filled.
pub struct FirstResults<T> {
    /// Sorted, each with its size. Folders are walked in this order, so most results go at the end.
    kept: Vec<(RelPath, T, usize)>,
    /// The first path that did not fit. Nothing from there on is wanted.
    cutoff: Option<RelPath>,
    bytes: usize,
    max_entries: usize,
    max_bytes: usize,
}

/// Whether `folder` can hold a path that comes after `after`.
pub fn reaches_past(folder: &RelPath, after: Option<&RelPath>) -> bool {
    after.is_none_or(|after| folder > after || folder.covers(after))
}

impl<T> FirstResults<T> {
    pub fn new(max_entries: usize, max_bytes: usize) -> FirstResults<T> {
        FirstResults {
            kept: Vec::new(),
            cutoff: None,
            bytes: 0,
            max_entries,
            max_bytes,
        }
    }

    pub fn wants(&self, path: &RelPath) -> bool {
        self.cutoff.as_ref().is_none_or(|cutoff| path < cutoff)
    }

    /// The result that crosses the byte budget is kept, so that a page is always filled.
    pub fn offer(&mut self, path: RelPath, value: T, bytes: usize) {
        if !self.wants(&path) {
            return;
        }
        let place = match self.kept.last() {
            Some((last, ..)) if *last >= path => {
                self.kept.binary_search_by(|(kept, ..)| kept.cmp(&path))
            }
            _ => Err(self.kept.len()),
        };
        // A folder that changes while it is read can list a name twice.
        let Err(place) = place else { return };
        self.bytes += bytes;
        self.kept.insert(place, (path, value, bytes));
        while self.has_one_too_many() {
            if let Some((path, _, bytes)) = self.kept.pop() {
                self.bytes -= bytes;
                self.cutoff = Some(path);
            }
        }
    }

    fn has_one_too_many(&self) -> bool {
        let last_bytes = self.kept.last().map_or(0, |(.., bytes)| *bytes);
        self.kept.len() > self.max_entries.max(1) || self.bytes - last_bytes > self.max_bytes
    }

    /// The results, and whether more follow.
    pub fn take(&mut self) -> (impl Iterator<Item = (RelPath, T)> + use<T>, bool) {
        let results = std::mem::take(&mut self.kept)
            .into_iter()
            .map(|(path, value, _)| (path, value));
        (results, self.cutoff.is_some())
    }
}
