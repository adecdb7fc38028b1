//! A parallel walk that holds one descriptor a thread.
//!
//! Waiting work is kept as paths, in walk order, so a visitor whose page is full can stop the walk
//! early.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use rustix::io::Errno;

use super::EntryFilter;
use super::gitignore::FolderRules;
use super::globs::Globs;
use super::grant_rules::GrantRules;
use crate::policy::RelPath;
use crate::sandbox::pinned::How;
use crate::wire::{Filter, Gaps, Kind, Reply, Scope, Skip, WorkerError};
use crate::worker::Context;
use crate::worker::index::{Index, KnownFolder, MIN_ENTRIES};
use crate::worker::listing::Listing;
use crate::worker::pool::{Job, lock};

/// A folder whose own size is below this is listed in well under a millisecond.
const SMALL_FOLDER_BYTES: u64 = 128 * 1024;

/// An open folder. `path` is relative to where the walk started.
pub struct OpenFolder<'a> {
    pub fd: BorrowedFd<'a>,
    pub path: &'a RelPath,
    pub listing: Listing,
    pub indexed: Indexed,
}

type Indexed = Option<(&'static Index, KnownFolder)>;

/// What a walk does in each folder, on any of its threads.
pub trait Visitor: Send + Sync + 'static {
    /// Whether anything beneath `folder` can still matter.
    fn enters(&self, folder: &RelPath) -> bool;
    fn visit(&self, job: &Job, folder: &OpenFolder);
    /// `folder` could not be read, or lies too deep.
    fn missed(&self, _folder: &RelPath, _why: Skip) {}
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
    /// What `entry_filter` leaves out although the peer knows of it, by the folder that holds it.
    pub list_only: BTreeMap<RelPath, Vec<RelPath>>,
    pub max_depth: usize,
}

impl Options {
    pub fn filtered(
        context: &'static Context,
        scope: &Scope,
        filter: &Filter,
        max_depth: usize,
    ) -> Result<Options, WorkerError> {
        let mut list_only = BTreeMap::<_, Vec<_>>::new();
        for path in &scope.list_only {
            if let Some(path) = path.relative_to(&scope.path) {
                list_only.entry(path.parent()).or_default().push(path);
            }
        }
        let entry_filter = EntryFilter::new(context, scope);
        let excluded = Arc::clone(&entry_filter.excluded);
        let rule_files = GrantRules { context, excluded };
        Ok(Options {
            list_only,
            entry_filter: Some(entry_filter),
            skip_dotfiles: filter.skip_dotfiles,
            rule_files: filter.skip_ignored.then_some(rule_files),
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
    state: Mutex<WalkState>,
}

/// The work that a walk has left, and what it has missed.
#[derive(Default)]
struct WalkState {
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
    let state = Mutex::new(WalkState {
        unfinished: 1,
        ..WalkState::default()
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
            Some(files) => FolderRules::above(files, &walk.start),
            None => FolderRules::default(),
        };
        if context.index.get().is_some() {
            walk.use_index();
        }
        walk.run(&RelPath::default(), Some(top), rules);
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
    fn run(self: &Arc<Self>, path: &RelPath, opened: Option<OwnedFd>, rules: FolderRules) {
        if !self.job.is_cancelled() && self.visitor.enters(path) {
            match self.read_folder(path, opened, rules) {
                Ok(()) => {}
                // It went away, or became something else, since its parent was listed.
                Err(WorkerError::Link { .. } | WorkerError::Raced) => {}
                Err(error) if error.is(Errno::NOENT) || error.is(Errno::NOTDIR) => {}
                Err(error) if error.is(Errno::NAMETOOLONG) => self.miss(path, Skip::TooDeep),
                Err(_) => self.miss(path, Skip::Unreadable),
            }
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
            && self.options.entry_filter.is_some()
            && let Some(index) = context.index.get_or_init(|| Index::new(context))
        {
            index.refresh();
            lock(&self.state).index = Some(index);
        }
    }

    /// The folder, and the entries that the policy shows.
    fn list(
        &self,
        path: &RelPath,
        opened: Option<OwnedFd>,
    ) -> Result<(OwnedFd, Listing, Indexed), WorkerError> {
        let context = self.job.context;
        let whole = self.start.join(path);
        let entry_filter = self.options.entry_filter.as_ref();
        let index = lock(&self.state).index;
        let index = index.filter(|_| entry_filter.is_some_and(|filter| filter.is_fixed_in(path)));
        if let Some((fd, known)) = index.and_then(|index| index.recall(&whole)) {
            return Ok((fd, known.contents.listing().clone(), index.zip(Some(known))));
        }
        let fd = match opened {
            Some(fd) => fd,
            None => context.fs.open(&whole, How::Folder)?,
        };
        let read = || {
            let mut shows = entry_filter.map(|filter| filter.shows_in(path));
            let keep = |name: &[u8], kind| shows.as_mut().is_none_or(|shows| shows(name, kind));
            Listing::read(context, (fd.as_fd(), &whole), keep)
        };
        let (listing, snapshot) = match index {
            Some(index) => index.list((fd.as_fd(), &whole), read)?,
            None => (read()?, None),
        };
        let mut state = lock(&self.state);
        state.entries += listing.len();
        if state.entries >= MIN_ENTRIES && state.index.is_none() {
            drop(state);
            self.use_index();
        }
        Ok((fd, listing, index.zip(snapshot)))
    }

    fn miss(&self, path: &RelPath, why: Skip) {
        self.visitor.missed(path, why);
        self.skip(why, path.clone(), Kind::Folder);
    }

    fn skip(&self, why: Skip, path: RelPath, kind: Kind) {
        lock(&self.state).gaps.add(why, path, kind);
    }

    /// The gate lets nothing hidden be looked at.
    fn note_list_only(&self, folder: &RelPath) {
        let excludes = self.options.excludes.as_ref();
        for path in self.options.list_only.get(folder).into_iter().flatten() {
            if !excludes.is_some_and(|globs| globs.matches(path.bytes()))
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
        mut rules: FolderRules,
    ) -> Result<(), WorkerError> {
        let context = self.job.context;
        let (fd, mut listing, indexed) = self.list(path, opened)?;
        if self.options.skip_dotfiles {
            listing.retain_paths(&RelPath::default(), |name, _| !name.starts_with(b"."));
        }
        // Before the excludes, which may name the very files that hold the rules.
        let matched = self.drop_ignored(path, &mut listing, &indexed, &mut rules);
        if let Some(excludes) = &self.options.excludes {
            listing.retain_paths(path, |path, _| !excludes.matches(path));
        }
        self.note_list_only(path);
        let folder = OpenFolder {
            fd: fd.as_fd(),
            path,
            listing,
            indexed,
        };
        self.visitor.visit(&self.job, &folder);
        self.job.advance(folder.listing.len() as u64);

        let depth = path.depth() + 1;
        if depth >= self.options.max_depth {
            return Ok(());
        }
        for name in folder.listing.names_of(Kind::Link) {
            self.skip(Skip::Link, path.child(name), Kind::Link);
        }
        for name in folder.listing.names_of(Kind::Folder) {
            let subfolder = path.child(name);
            if !self.visitor.enters(&subfolder) {
                continue;
            }
            if depth >= context.policy.limits.walk_depth {
                self.miss(&subfolder, Skip::TooDeep);
            } else {
                let mut inherited = rules.clone();
                inherited.is_ignored |= matched.has(name);
                self.queue(subfolder, inherited);
            }
        }
        Ok(())
    }

    /// Adds this folder's rules to `rules`. Returns the entries that their patterns match.
    fn drop_ignored(
        &self,
        path: &RelPath,
        listing: &mut Listing,
        indexed: &Indexed,
        rules: &mut FolderRules,
    ) -> Listing {
        let Some(files) = &self.options.rule_files else {
            return Listing::default();
        };
        let folder = self.start.join(path);
        let is_repository = listing.has(b".git");
        rules.enter(files, &folder, is_repository, listing.has(b".gitignore"));
        if is_repository {
            listing.retain_paths(&RelPath::default(), |name, _| name != b".git");
        }
        if rules.ignores.is_empty() {
            return Listing::default();
        }
        let matched = match indexed {
            _ if rules.is_ignored => Listing::default(),
            Some((_, snapshot)) => snapshot.contents.ignored(&rules.ignores, &folder),
            None => listing.ignored(&rules.ignores, &folder),
        };
        if matched.len() == 0 && !rules.is_ignored {
            return matched;
        }
        listing.retain_paths(&RelPath::default(), |name, kind| {
            if (rules.is_ignored || matched.has(name))
                && let Some(why) = rules.why_left_out(files, &folder.child(name), kind)
            {
                self.skip(why, path.child(name), kind);
                return false;
            }
            true
        });
        matched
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
                walk.run(&folder, None, rules);
            }
        });
    }
}
