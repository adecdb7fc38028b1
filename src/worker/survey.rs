//! The background walk. It lists the whole grant for links that may matter.
//!
//! Each request takes it a short step further, so the coordinator sets the pace, and stops it by
//! not asking.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::fs::RawDirEntry;

use super::Context;
use super::blanked::{has_credential_inside, read_whole};
use super::pool::{Job, lock};
use crate::config::git;
use crate::links::credential_names::{blanked_through, is_source};
use crate::links::other_names::is_guarded_link;
use crate::policy::{AbsPath, FileKind, Operation, Ops, RelPath, View, decide};
use crate::sandbox::pinned::How;
use crate::util::filesystem::list_part;
use crate::wire::{GitPaths, Kind, Reply, Survey, Surveyed};

const STEP_TIME: Duration = Duration::from_millis(3);
/// A step ends once it has this many paths, and reports no more: its threads together can find
/// more than a frame holds.
const STEP_PATHS: usize = 128;
const BUFFER_BYTES: usize = 16 * 1024;
/// A folder with more stays open while its subfolders are walked, so few paths wait at a time.
const BUFFERS_AT_ONCE: usize = 2;
/// Past this, one thread walks, which keeps at most one folder open at each depth.
const MAX_OPEN_FOLDERS: usize = 32;

/// How far the walk has come.
#[derive(Default)]
pub struct Progress {
    inodes: Arc<HashSet<u64>>,
    waiting: Vec<WaitingFolder>,
    /// Found, and not yet reported.
    paths: Vec<RelPath>,
}

#[derive(Default)]
struct WaitingFolder {
    path: RelPath,
    is_hidden: bool,
    /// Once a part of it has been listed.
    opened: Option<OwnedFd>,
}

/// One step, which its threads share.
struct Step {
    job: Arc<Job>,
    progress: Arc<Mutex<Progress>>,
}

pub fn step(job: Arc<Job>, progress: Arc<Mutex<Progress>>, survey: Survey) {
    let context = job.context;
    if survey.suspect.is_some() || survey.git_file.is_some() {
        return context.pool.submit(move || {
            let suspect = survey.suspect;
            job.finish(Ok(Reply::Surveyed(Surveyed {
                paths: Vec::from_iter(suspect.filter(|path| has_credential_inside(context, path))),
                git_paths: survey.git_file.and_then(|path| git_paths(context, path)),
                more: false,
            })));
        });
    }
    if let Some(inodes) = survey.restart {
        *lock(&progress) = Progress {
            inodes: Arc::new(HashSet::from_iter(inodes)),
            waiting: vec![WaitingFolder::default()],
            paths: Vec::new(),
        };
    }
    let threads = match survey.is_awaited {
        true => lock(&progress).useful_threads(context),
        false => 1,
    };
    for step in std::iter::repeat_n(Arc::new(Step { job, progress }), threads) {
        context.pool.submit(move || {
            step.work();
            if let Some(step) = Arc::into_inner(step) {
                step.finish();
            }
        });
    }
}

/// `file` is from `/`.
fn git_paths(context: &Context, file: RelPath) -> Option<GitPaths> {
    let whole = AbsPath::root().join(&file);
    let Some(path) = whole.relative_to(&context.folder_path) else {
        return context.git_reader.as_ref()?.settings(file);
    };
    let file = context.fs.open_file(&path, How::Read).ok()?;
    Some(git::paths_in(&read_whole(context, file.as_fd()).ok()?))
}

impl Progress {
    fn useful_threads(&self, context: &Context) -> usize {
        let open = self.waiting.iter().filter(|folder| folder.opened.is_some());
        if open.count() > MAX_OPEN_FOLDERS {
            return 1;
        }
        self.waiting.len().min(context.pool.threads()).max(1)
    }
}

impl Step {
    fn work(&self) {
        let started = Instant::now();
        let mut progress = lock(&self.progress);
        let inodes = Arc::clone(&progress.inodes);
        while progress.paths.len() < STEP_PATHS
            && started.elapsed() < STEP_TIME
            && let Some(folder) = progress.waiting.pop()
        {
            drop(progress);
            let (waiting, paths) = list(self.job.context, &inodes, folder);
            progress = lock(&self.progress);
            progress.waiting.extend(waiting);
            progress.paths.extend(paths);
        }
    }

    fn finish(self) {
        let mut progress = lock(&self.progress);
        let left = progress.paths.len().saturating_sub(STEP_PATHS);
        let surveyed = Surveyed {
            paths: progress.paths.split_off(left),
            more: left > 0 || !progress.waiting.is_empty(),
            git_paths: None,
        };
        drop(progress);
        if let Some(Some(index)) = self.job.context.index.get().filter(|_| !surveyed.more) {
            index.start_checking();
        }
        self.job.finish(Ok(Reply::Surveyed(surveyed)));
    }
}

/// Lists the next part of `folder`, for what is left to walk and the paths to report. One that
/// cannot be read is left out.
fn list(
    context: &Context,
    inodes: &HashSet<u64>,
    mut folder: WaitingFolder,
) -> (Vec<WaitingFolder>, Vec<RelPath>) {
    let (mut waiting, mut paths) = (Vec::new(), Vec::new());
    let open = || context.fs.open(&folder.path, How::Folder).ok();
    let Some(opened) = folder.opened.take().or_else(open) else {
        return (waiting, paths);
    };
    let rules = &context.policy.rules;
    let is_hidden = |path: &AbsPath, kind| {
        let visit = Operation::Visit(Ops::LIST);
        folder.is_hidden || decide(View::of(rules), path, kind, visit).is_err()
    };
    let may_descend = folder.path.depth() + 1 < context.policy.limits.walk_depth;
    let mut path = context.folder_path.join(&folder.path);
    let mut visit = |name: &[u8], entry: &RawDirEntry| {
        path.push(name);
        // Where a listing gives no kinds, the entry may be any of them.
        let kind = Kind::listed(entry.file_type());
        let may_be = |wanted| kind.is_none_or(|kind| kind == wanted);
        let is_wanted_file = may_be(Kind::File)
            && (inodes.contains(&entry.ino())
                || is_hidden(&path, FileKind::File)
                || is_source(rules, &path));
        let is_wanted_link = may_be(Kind::Link)
            && (is_guarded_link(rules, &path) || !blanked_through(rules, &path).is_empty());
        if is_wanted_file || is_wanted_link || name == b".git" {
            paths.push(folder.path.child(name));
        }
        if may_descend && may_be(Kind::Folder) {
            waiting.push(WaitingFolder {
                path: folder.path.child(name),
                is_hidden: is_hidden(&path, FileKind::Folder),
                opened: None,
            });
        }
        path.pop();
    };
    for _ in 0..BUFFERS_AT_ONCE {
        if list_part::<BUFFER_BYTES>(&opened, &mut visit) != Ok(true) {
            return (waiting, paths);
        }
    }
    folder.opened = Some(opened);
    waiting.insert(0, folder);
    (waiting, paths)
}
