//! The background walk. It lists the whole grant for links that may matter, then checks the index.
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
use super::index::Cursor;
use super::pool::{Job, lock};
use crate::config::git;
use crate::links::credential_names::{blanked_through, is_source};
use crate::links::other_names::is_guarded_link;
use crate::policy::{AbsPath, FileKind, Operation, Ops, RelPath, View, decide};
use crate::sandbox::pinned::How;
use crate::util::filesystem::list_part;
use crate::wire::{GitPaths, Kind, Reply, Survey, Surveyed};

const STEP_TIME: Duration = Duration::from_millis(3);
/// A step ends after this many paths, and one buffer of entries more.
const STEP_PATHS: usize = 128;
const BUFFER_BYTES: usize = 16 * 1024;
/// A folder with more stays open while its subfolders are walked, so few paths wait at a time.
const BUFFERS_AT_ONCE: usize = 2;

/// How far the walk has come.
#[derive(Default)]
pub struct Progress {
    inodes: HashSet<u64>,
    waiting: Vec<WaitingFolder>,
    cursor: Cursor,
}

#[derive(Default)]
struct WaitingFolder {
    path: RelPath,
    is_hidden: bool,
    /// Once a part of it has been listed.
    opened: Option<OwnedFd>,
}

pub fn step(job: Arc<Job>, progress: Arc<Mutex<Progress>>, survey: Survey) {
    job.context.pool.submit(move || {
        let mut surveyed = Surveyed::default();
        if let Some(path) = survey.suspect {
            let is_found = has_credential_inside(job.context, &path);
            surveyed.paths.extend(is_found.then_some(path));
        } else if let Some(path) = survey.git_file {
            surveyed.git_paths = git_paths(job.context, path);
        } else {
            let mut progress = lock(&progress);
            if let Some(inodes) = survey.restart {
                *progress = Progress {
                    inodes: HashSet::from_iter(inodes),
                    waiting: vec![WaitingFolder::default()],
                    cursor: Cursor::default(),
                };
            }
            surveyed.more = progress.advance(job.context, &mut surveyed.paths);
        }
        job.finish(Ok(Reply::Surveyed(surveyed)));
    });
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
    /// False once the walk is over.
    fn advance(&mut self, context: &Context, paths: &mut Vec<RelPath>) -> bool {
        let started = Instant::now();
        let index = context.index.get().and_then(Option::as_ref);
        let mut more = true;
        while more && paths.len() < STEP_PATHS && started.elapsed() < STEP_TIME {
            match self.waiting.pop() {
                Some(folder) => self.list(context, folder, paths),
                None => more = index.is_some_and(|index| index.check_some(&mut self.cursor)),
            }
        }
        more
    }

    /// Lists the next part of `folder`. One that cannot be read is left out.
    fn list(&mut self, context: &Context, mut folder: WaitingFolder, paths: &mut Vec<RelPath>) {
        let open = || context.fs.open(&folder.path, How::Folder).ok();
        let Some(opened) = folder.opened.take().or_else(open) else {
            return;
        };
        let rules = &context.policy.rules;
        let is_hidden = |path: &AbsPath, kind| {
            let visit = Operation::Visit(Ops::LIST);
            folder.is_hidden || decide(View::of(rules), path, kind, visit).is_err()
        };
        let may_descend = folder.path.depth() + 1 < context.policy.limits.walk_depth;
        let place = self.waiting.len();
        let mut path = context.folder_path.join(&folder.path);
        let mut visit = |name: &[u8], entry: &RawDirEntry| {
            path.push(name);
            // Where a listing gives no kinds, the entry may be any of them.
            let kind = Kind::listed(entry.file_type());
            let may_be = |wanted| kind.is_none_or(|kind| kind == wanted);
            let is_wanted_file = may_be(Kind::File)
                && (self.inodes.contains(&entry.ino())
                    || is_hidden(&path, FileKind::File)
                    || is_source(rules, &path));
            let is_wanted_link = may_be(Kind::Link)
                && (is_guarded_link(rules, &path) || !blanked_through(rules, &path).is_empty());
            if is_wanted_file || is_wanted_link || name == b".git" {
                paths.push(folder.path.child(name));
            }
            if may_descend && may_be(Kind::Folder) {
                self.waiting.push(WaitingFolder {
                    path: folder.path.child(name),
                    is_hidden: is_hidden(&path, FileKind::Folder),
                    opened: None,
                });
            }
            path.pop();
        };
        for _ in 0..BUFFERS_AT_ONCE {
            if list_part::<BUFFER_BYTES>(&opened, &mut visit) != Ok(true) {
                return;
            }
        }
        folder.opened = Some(opened);
        self.waiting.insert(place, folder);
    }
}
