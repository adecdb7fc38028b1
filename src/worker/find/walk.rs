//! A parallel walk that holds one descriptor a thread.
//!
//! Waiting work is kept as paths, in walk order, so a visitor whose page is full can stop the walk
//! early.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use rustix::io::Errno;

use super::EntryFilter;
use super::gitignore::{FolderRules, GrantRules};
use super::globs::Globs;
use crate::policy::RelPath;
use crate::sandbox::pinned::How;
use crate::wire::{Filter, Gaps, Kind, Reply, Scope, Skip, WorkerError};
use crate::worker::Context;
use crate::worker::index::{Index, MIN_ENTRIES, Snapshot};
use crate::worker::listing::Listing;
use crate::worker::pool::{Job, lock};

/// A folder whose own size is below this is listed in well under a millisecond.
const SMALL_FOLDER_BYTES: u64 = 128 * 1024;

/// An open folder. `path` is relative to where the walk started.
pub struct OpenFolder<'a> {
    pub fd: BorrowedFd<'a>,
    pub path: &'a RelPath,
    pub indexed: Option<(&'static Index, Snapshot)>,
}

/// What a walk does in each folder, on any of its threads.
pub trait Visitor: Send + Sync + 'static {
    /// Whether anything beneath `folder` can still matter.
    fn enters(&self, folder: &RelPath) -> bool;
    fn visit<'a>(
        &self,
        job: &Job,
        folder: &OpenFolder,
        entries: impl Iterator<Item = (&'a [u8], Kind)>,
    );
    /// `folder` could not be read, or lies too deep.
    fn missed(&self, _folder: &RelPath, _too_deep: bool) {}
    fn finish(&self, job: &Job, gaps: Gaps) -> Result<Reply, WorkerError>;
}

/// What a walk leaves out.
#[derive(Default)]
pub struct Options {
    /// `None` shows everything.
    pub entry_filter: Option<EntryFilter>,
    pub skip_dotfiles: bool,
    /// `None` shows `.git` and what git ignores.
    pub rule_files: Option<GrantRules>,
    pub excludes: Option<Globs>,
    /// What `entry_filter` leaves out although the peer knows of it, relative to the walk's start.
    pub list_only: Vec<RelPath>,
    pub max_depth: usize,
    pub skips_index: bool,
}

impl Options {
    pub fn filtered(
        context: &'static Context,
        scope: &Scope,
        filter: &Filter,
        max_depth: usize,
    ) -> Result<Options, WorkerError> {
        let beneath_start = |path: &RelPath| {
            let top = &context.folder_path;
            top.join(path).relative_to(&top.join(&scope.path))
        };
        Ok(Options {
            list_only: scope.list_only.iter().filter_map(beneath_start).collect(),
            entry_filter: Some(EntryFilter::new(context, scope)),
            skips_index: scope.skips_index,
            skip_dotfiles: filter.skip_dotfiles,
            rule_files: filter.skip_ignored.then(|| GrantRules::new(context, scope)),
            excludes: Globs::excluding(&filter.excludes)?,
            max_depth,
        })
    }
}

/// One walk, which its threads share.
struct Walk<V> {
    job: Arc<Job>,
    start: RelPath,
    options: Options,
    visitor: V,
    state: Mutex<State>,
}

/// The work that a walk has left, and what it has missed.
#[derive(Default)]
struct State {
    waiting: BTreeMap<RelPath, FolderRules>,
    unfinished: usize,
    entries: usize,
    /// Only once it has been refreshed for this walk.
    index: Option<&'static Index>,
    gaps: Gaps,
}

/// Starts a walk, which answers the job when it ends. An error at the top is returned instead.
pub fn start<V: Visitor>(
    job: Arc<Job>,
    start: RelPath,
    options: Options,
    visitor: V,
) -> Result<(), WorkerError> {
    let context = job.context;
    let meta = context.fs.look(&start, true)?.ok_or(Errno::NOENT)?;
    if meta.kind != Kind::Folder {
        return Err(WorkerError::WrongKind(meta.kind));
    }
    let top = context.fs.open(&start, How::Folder)?;
    let is_quick = options.max_depth == 1 && meta.size <= SMALL_FOLDER_BYTES;
    let state = Mutex::new(State {
        unfinished: 1,
        ..State::default()
    });
    let walk = Arc::new(Walk {
        job,
        start,
        options,
        visitor,
        state,
    });
    let first = move || {
        let rules = match &walk.options.rule_files {
            Some(files) => files.above(&walk.start),
            None => FolderRules::default(),
        };
        if context.index.get().is_some() {
            walk.use_index();
        }
        walk.run(&RelPath::default(), Some(top), &rules);
    };
    // Waking a thread would cost more than the work.
    if is_quick {
        first()
    } else {
        context.pool.submit(first)
    }
    Ok(())
}

impl<V: Visitor> Walk<V> {
    fn run(self: &Arc<Self>, path: &RelPath, opened: Option<OwnedFd>, rules: &FolderRules) {
        let wanted = !self.job.is_cancelled() && self.visitor.enters(path);
        let outcome = if wanted {
            self.read_folder(path, opened, rules)
        } else {
            Ok(())
        };
        match outcome {
            Ok(()) => {}
            // It went away, or became something else, since its parent was listed.
            Err(WorkerError::Link { .. } | WorkerError::Raced) => {}
            Err(error) if error.is(Errno::NOENT) || error.is(Errno::NOTDIR) => {}
            Err(error) => self.miss(path, error.is(Errno::NAMETOOLONG)),
        }
        let mut state = lock(&self.state);
        state.unfinished -= 1;
        if state.unfinished == 0 {
            let gaps = std::mem::take(&mut state.gaps);
            self.job.finish(self.visitor.finish(&self.job, gaps));
        }
    }

    /// Starts the index if there is none yet. A walk of one folder, or of hidden names too, has no
    /// use for it.
    fn use_index(&self) {
        let context = self.job.context;
        if self.options.max_depth > 1
            && !self.options.skips_index
            && self.options.entry_filter.is_some()
            && let Some(index) = context.index.get_or_init(|| Index::new(context))
        {
            index.refresh();
            lock(&self.state).index = Some(index);
        }
    }

    /// The entries that the policy shows.
    fn list<'a>(
        &self,
        fd: BorrowedFd<'a>,
        path: &'a RelPath,
    ) -> Result<(Listing, OpenFolder<'a>), WorkerError> {
        let whole = self.start.join(path);
        let entry_filter = self.options.entry_filter.as_ref();
        let read = || {
            let mut shows = entry_filter.map(|filter| filter.shows_in(path));
            let keep = |name: &[u8], kind| shows.as_mut().is_none_or(|shows| shows(name, kind));
            Listing::read(self.job.context, (fd, &whole), keep)
        };
        let index = lock(&self.state).index;
        let index = index.filter(|_| entry_filter.is_some_and(|filter| filter.is_fixed_in(path)));
        let (listing, snapshot) = match index {
            Some(index) => index.list((fd, &whole), read)?,
            None => (read()?, None),
        };
        let mut state = lock(&self.state);
        state.entries += listing.len();
        if state.entries >= MIN_ENTRIES && state.index.is_none() {
            drop(state);
            self.use_index();
        }
        let indexed = index.zip(snapshot);
        Ok((listing, OpenFolder { fd, path, indexed }))
    }

    fn miss(&self, path: &RelPath, too_deep: bool) {
        self.visitor.missed(path, too_deep);
        let why = if too_deep {
            Skip::TooDeep
        } else {
            Skip::Unreadable
        };
        self.skip(why, path.clone(), Kind::Folder);
    }

    fn skip(&self, why: Skip, path: RelPath, kind: Kind) {
        lock(&self.state).gaps.add(why, path, kind);
    }

    /// The gate lets nothing hidden be looked at.
    fn note_list_only(&self, folder: &RelPath) {
        let Options {
            list_only,
            excludes,
            ..
        } = &self.options;
        for path in list_only.iter().filter(|path| path.parent() == *folder) {
            if !excludes
                .as_ref()
                .is_some_and(|globs| globs.matches(path.bytes()))
                && let Ok(Some(meta)) = self.job.context.fs.look(&self.start.join(path), false)
            {
                self.skip(Skip::ListOnly, path.clone(), meta.kind);
            }
        }
    }

    fn read_folder(
        self: &Arc<Self>,
        path: &RelPath,
        opened: Option<OwnedFd>,
        outer: &FolderRules,
    ) -> Result<(), WorkerError> {
        let context = self.job.context;
        let fd = match opened {
            Some(fd) => fd,
            None => context.fs.open(&self.start.join(path), How::Folder)?,
        };
        let (mut listing, folder) = self.list(fd.as_fd(), path)?;
        if self.options.skip_dotfiles {
            listing.retain_paths(&RelPath::default(), |name, _| !name.starts_with(b"."));
        }
        // Before the excludes, which may name the very files that hold the rules.
        let (rules, matched) = match &self.options.rule_files {
            Some(files) => self.drop_ignored(files, &mut listing, &folder, outer),
            None => Default::default(),
        };
        if let Some(excludes) = &self.options.excludes {
            listing.retain_paths(path, |path, _| !excludes.matches(path));
        }
        self.note_list_only(path);
        self.visitor.visit(&self.job, &folder, listing.iter());
        self.job.advance(listing.len() as u64);

        let depth = path.depth() + 1;
        if depth >= self.options.max_depth {
            return Ok(());
        }
        for (name, kind) in listing.iter().filter(|(_, kind)| *kind == Kind::Link) {
            self.skip(Skip::Link, path.child(name), kind);
        }
        for (name, _) in listing.iter().filter(|(_, kind)| *kind == Kind::Folder) {
            let folder = path.child(name);
            if !self.visitor.enters(&folder) {
                continue;
            }
            if depth >= context.policy.limits.walk_depth {
                self.miss(&folder, true);
            } else {
                self.queue(folder, rules.for_subfolder(matched.has(name)));
            }
        }
        Ok(())
    }

    /// Returns the rules in force in this folder, and the entries that its patterns match.
    fn drop_ignored(
        &self,
        files: &GrantRules,
        listing: &mut Listing,
        OpenFolder { path, indexed, .. }: &OpenFolder,
        outer: &FolderRules,
    ) -> (FolderRules, Listing) {
        let folder = self.start.join(path);
        let is_repository = listing.has(b".git");
        let has_file = listing.has(b".gitignore");
        let rules = outer.entering(files, &folder, is_repository, has_file);
        if is_repository {
            listing.retain_paths(&RelPath::default(), |name, _| name != b".git");
        }
        if rules.ignores.is_empty() {
            return (rules, Listing::default());
        }
        let matched = match indexed {
            _ if rules.is_ignored => Listing::default(),
            Some((_, snapshot)) => snapshot.contents.ignored(&rules.ignores, &folder),
            None => listing.ignored(&rules.ignores, &folder),
        };
        listing.retain_paths(&RelPath::default(), |name, kind| {
            let is_ignored = rules.is_ignored || matched.has(name);
            if is_ignored && !rules.tracks(files, &folder.child(name), kind) {
                self.skip(rules.why_ignored(), path.child(name), kind);
                return false;
            }
            true
        });
        (rules, matched)
    }

    fn queue(self: &Arc<Self>, folder: RelPath, rules: FolderRules) {
        let mut state = lock(&self.state);
        if state.waiting.insert(folder, rules).is_some() {
            // A folder that changes while it is read can list a name twice.
            return;
        }
        state.unfinished += 1;
        drop(state);
        let walk = Arc::clone(self);
        self.job.context.pool.submit(move || {
            let next = lock(&walk.state).waiting.pop_first();
            if let Some((folder, rules)) = next {
                walk.run(&folder, None, &rules);
            }
        });
    }
}
