//! One page of a folder's entries.

use std::borrow::Cow;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::globs::Globs;
use super::page::{FirstResults, reaches_past};
use super::walk::{self, OpenFolder, Options, Visitor};
use crate::gate::Op;
use crate::policy::RelPath;
use crate::wire::{Gaps, Kind, ListQuery, Page, PageEntry, Reply, Scope, WorkerError};
use crate::worker::pool::{Job, lock};

/// The visitor that fills a page.
struct Lister {
    start: RelPath,
    query: ListQuery,
    glob: Option<Globs>,
    results: Mutex<FirstResults<Kind>>,
    /// The results on this page and after it. Only a walk of one folder sees them all.
    seen: AtomicUsize,
}

pub fn start(job: Arc<Job>, scope: Scope, query: ListQuery) -> Result<(), WorkerError> {
    let options = Options::filtered(job.context, &scope, &query.filter, query.max_depth)?;
    let glob = Globs::new(query.filter.glob.as_deref())?;
    let results = Mutex::new(FirstResults::new(query.max_entries, query.max_bytes));
    let lister = Lister {
        start: scope.path.clone(),
        query,
        glob,
        results,
        seen: AtomicUsize::new(0),
    };
    walk::start(job, scope.path, options, lister)
}

impl Visitor for Lister {
    fn enters(&self, folder: &RelPath) -> bool {
        reaches_past(folder, self.query.after.as_ref()) && lock(&self.results).wants(folder)
    }

    fn visit(&self, _: &Job, folder: &OpenFolder) {
        let after = self.query.after.as_ref();
        let mut matching = Cow::Borrowed(&folder.listing);
        if let Some(glob) = &self.glob {
            let matches = |path: &[u8], _| glob.matches(path);
            matching.to_mut().retain_paths(folder.path, matches);
        }
        let entries = matching.iter();
        let mut paths = entries
            .map(|(name, kind)| (folder.path.child(name), kind))
            .filter(|(path, _)| after.is_none_or(|after| path > after));
        let mut seen = 0;
        let mut results = lock(&self.results);
        for (path, kind) in paths.by_ref() {
            seen += 1;
            if !results.wants(&path) {
                break;
            }
            let bytes = path.bytes().len();
            results.offer(path, kind, bytes);
        }
        drop(results);
        if self.query.max_depth == 1 {
            self.seen.store(seen + paths.count(), Relaxed);
        }
    }

    fn finish(&self, job: &Job, gaps: Gaps) -> Result<Reply, WorkerError> {
        let (results, more) = lock(&self.results).take();
        let entry = |(path, kind)| PageEntry {
            path,
            kind,
            meta: None,
        };
        let mut entries: Vec<_> = results.map(entry).collect();
        if self.query.with_meta {
            let fs = &job.context.fs;
            let paths = entries.iter_mut().map(|entry| {
                let whole = self.start.join(&entry.path);
                (entry, whole)
            });
            for (entry, opened) in fs.open_each(Op::Look, paths) {
                let meta = opened.and_then(|handle| fs.describe(handle.as_fd()));
                entry.meta = meta.ok().map(Box::new);
            }
        }
        let is_counted = !more || self.query.max_depth == 1;
        let left = self.seen.load(Relaxed).saturating_sub(entries.len());
        Ok(Reply::Page(Page {
            entries,
            more,
            left: is_counted.then_some(left as u64),
            gaps,
        }))
    }
}
