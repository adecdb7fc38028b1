//! A worker does all file work for one grant, inside the sandbox. No tokio, no JSON.
//!
//! The main thread answers requests in arrival order. Walks run on the pool, so they hold nothing
//! up.

mod blanked;
mod change;
mod channel;
mod find;
mod fs;
pub mod gate;
mod index;
mod listing;
mod locks;
mod pool;
mod read;
mod shown;
mod survey;
pub mod text;
mod watch;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use rustix::process::Pid;

use self::gate::Client;
use crate::config::Policy;
use crate::policy::{AbsPath, Ops};
use crate::sandbox::profile::WORKER;
use crate::sandbox::{self, Confinement, Layers, Sealed};
use crate::util::failpoint;
use crate::wire::reader::{READ_AHEAD, Receiver};
use crate::wire::spawn::Role;
use crate::wire::{FromWorker, Op, Reply, RequestId, Target, ToWorker, WorkerError};
use change::group_commit::GroupCommit;
use change::prepare::PreparedChanges;
use change::{commit, replace};
use channel::Sender;
use find::git_reader::{GitReader, has_repository_above};
use find::{list, search, similar, tree_scan};
use fs::{Access, Fs};
use locks::Locks;
use pool::{Jobs, Pool};
use watch::Watches;

/// What the spawner hands a newly forked worker.
pub struct Assignment {
    pub policy: &'static Policy,
    pub parent: Pid,
    pub socket: OwnedFd,
    /// The main thread's socket, then those of the pool's threads. None for one file.
    pub gate: Vec<OwnedFd>,
    pub folder: OwnedFd,
    pub folder_path: AbsPath,
    pub file: Option<Vec<u8>>,
    pub ops: Ops,
    pub role: Role,
    pub temp_token: u64,
    pub threads: usize,
    /// Linked worktrees lie directly in the folder.
    pub has_worktrees: bool,
}

/// What the main thread and the pool share.
struct Context {
    policy: &'static Policy,
    /// Only for matching patterns: the kernel never sees it.
    folder_path: AbsPath,
    /// A repository lies above the grant.
    is_in_repository: bool,
    git_reader: Option<GitReader>,
    fs: Fs,
    index: index::Slot,
    pool: &'static Pool,
    sender: Sender,
}

/// The main thread's own state.
struct Dispatcher {
    context: &'static Context,
    locks: Locks,
    prepared: PreparedChanges,
    group_commit: GroupCommit,
    watches: Watches,
    jobs: Jobs,
    survey: Arc<Mutex<survey::Progress>>,
}

/// Seals this process and serves until the coordinator hangs up. Returns the exit code.
pub fn run(assignment: Assignment) -> i32 {
    let Assignment {
        policy, ops, role, ..
    } = assignment;
    let (folder_path, file) = (assignment.folder_path, assignment.file);
    let socket: &'static File = Box::leak(Box::new(assignment.socket.into()));
    failpoint::become_process(if role == Role::Worker {
        "worker"
    } else {
        "restorer"
    });
    let sender = Sender::new(socket);
    let temp_name = crate::policy::path::temp_name(assignment.temp_token);
    let mut gate = Vec::from_iter(assignment.gate.into_iter().map(Client::new));
    let is_in_repository = has_repository_above(&folder_path);
    let searches = assignment.threads > 0 && ops.contains(Ops::READ);
    let lacks_index = is_in_repository
        || assignment.has_worktrees
        || folder_path.join(".git").as_path().is_file();
    let to_git_reader = (searches && lacks_index)
        .then(|| GitReader::start(&folder_path))
        .flatten();
    let mut sockets = Vec::from_iter(gate.iter().map(AsFd::as_fd));
    sockets.extend(to_git_reader.as_ref().map(AsFd::as_fd));
    let confinement = Confinement {
        parent: assignment.parent,
        coordinator: socket.as_fd(),
        gate_sockets: &sockets,
        folder: assignment.folder,
        file: file.as_deref(),
        temp_name: temp_name.as_bytes(),
        ops,
        role,
    };

    let pool: &'static Pool = Box::leak(Box::default());
    let sealed = confinement.enter(&WORKER, Layers::Both, || {
        sandbox::lease::block_signal()?;
        pool.start(assignment.threads)
    });
    let sealed = sealed.map_err(|error| error.to_string());
    let is_gate_sealed = gate.first_mut().map_or(Ok(()), Client::wait_until_sealed);
    let Sealed {
        pinned,
        folder,
        folder_to_sync,
    } = match is_gate_sealed.and(sealed) {
        Ok(sealed) => sealed,
        Err(problem) => {
            sender.send(&FromWorker::Ready(Err(problem)));
            return 1;
        }
    };
    sender.send(&FromWorker::Ready(Ok(())));

    let access = match folder {
        Some(folder) => Access::Folder(folder, gate.into_iter().map(Mutex::new).collect()),
        None => Access::to_file(pinned, file.unwrap_or_default(), ops, role),
    };
    let mut fs = Fs::new(pinned, access, ops, role, policy.settings.refuse_hard_links);
    fs.folder_to_sync = folder_to_sync;
    let context: &'static Context = Box::leak(Box::new(Context {
        policy,
        folder_path,
        is_in_repository,
        git_reader: to_git_reader.map(GitReader::new),
        fs,
        index: index::Slot::new(),
        pool,
        sender,
    }));
    let worker = Dispatcher {
        context,
        locks: Locks::default(),
        prepared: PreparedChanges::default(),
        group_commit: GroupCommit::default(),
        watches: Watches::new(context),
        jobs: Jobs::default(),
        survey: Arc::default(),
    };
    worker.serve(Receiver::new(socket.as_fd(), READ_AHEAD))
}

impl Dispatcher {
    fn serve(mut self, mut receiver: Receiver) -> i32 {
        loop {
            if !receiver.has_buffered() || self.group_commit.is_full() {
                self.group_commit.finish(self.context);
            }
            self.watches.serve_until_readable(&receiver);
            self.prepared
                .opened_ahead
                .fill(&self.context.fs, receiver.peek());
            let message = receiver.receive();
            if !matches!(message, Some(ToWorker::Request(_, _, Op::Commit(_)))) {
                self.group_commit.finish(self.context);
            }
            match message {
                Some(ToWorker::Request(id, target, op)) => {
                    if let Err(error) = self.perform(id, target.into_owned(), op) {
                        self.answer(id, Err(error));
                    }
                }
                Some(ToWorker::Cancel(id)) => {
                    self.jobs.cancel(id);
                    self.prepared.discard(id);
                }
                Some(ToWorker::Unwatch(key)) => self.watches.remove(key),
                None => return 0,
            }
        }
    }

    fn answer(&self, id: RequestId, result: Result<Reply, WorkerError>) {
        failpoint::crash_point();
        self.context.sender.send(&FromWorker::Done(id, result));
    }

    /// Where it returns early, the answer comes from the job, or once a change has been synced.
    fn perform(&mut self, id: RequestId, target: Target, op: Op) -> Result<(), WorkerError> {
        let context = self.context;
        let path = &target.scope.path;
        let (locks, prepared) = (&mut self.locks, &mut self.prepared);
        let mut job = || self.jobs.start(context, id);
        let reply = match op {
            Op::Stat(stat) => Reply::Stat(context.fs.look(path, stat.follow)?),
            Op::Read(range) => Reply::Chunk(read::chunk(context, locks, &target, &range)?),
            Op::TextQuery(query) => {
                return read::text(job(), locks, path, Some(query.into_owned()));
            }
            Op::CountLines(_) => return read::text(job(), locks, path, None),
            Op::ListQuery(query) => return list::start(job(), target.scope, query.into_owned()),
            Op::SearchQuery(query) => {
                return search::start(job(), target.scope, query.into_owned());
            }
            Op::FindSimilar(_) => Reply::Similar(similar::find(context, &target.scope)?),
            Op::TreeScan(scan) => {
                return tree_scan::start(job(), target.scope.path, scan.into_owned());
            }
            Op::Survey(step) => {
                survey::step(job(), Arc::clone(&self.survey), step.into_owned());
                return Ok(());
            }
            Op::Prepare(prepare) => {
                let prepare = prepare.into_owned();
                let ready = prepared.add(context, locks, id, target, prepare)?;
                Reply::Prepared(Box::new(ready))
            }
            Op::ReadBefore(read) => {
                let bytes = prepared.read_before(read.prepared, read.offset, read.length)?;
                Reply::Bytes(bytes.into())
            }
            Op::ReadDiff(read) => {
                Reply::Bytes(prepared.read_diff(read.prepared, read.offset)?.into())
            }
            Op::Commit(commit) => {
                let job = job();
                let pending = prepared.take(commit.prepared)?;
                let made = commit::commit(&job, locks, pending, commit.durability)?;
                self.group_commit.add(id, made);
                return Ok(());
            }
            Op::SyncDeferred(_) => Reply::Done(self.group_commit.sync_deferred()?),
            Op::Upload(upload) => {
                prepared.upload(context, path, upload.offset, &upload.bytes)?;
                Reply::Done(())
            }
            Op::Examine(examine) => Reply::Examined(read::examine(&job(), path, examine.0)?),
            Op::ReadXattrs(_) => Reply::Xattrs(change::read_xattrs(&context.fs, path)?),
            Op::Sweep(_) => {
                prepared.drop_upload();
                Reply::Done(replace::sweep(&context.fs, path)?)
            }
            Op::Unlock(unlock) => {
                locks.release(unlock.0);
                Reply::Done(())
            }
            Op::StartWatch(watch) => {
                Reply::Done(self.watches.add(watch.key, target.scope, watch.recursive)?)
            }
        };
        self.answer(id, Ok(reply));
        Ok(())
    }
}
