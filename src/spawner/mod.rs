//! The spawner forks and reaps workers and gates. It has one thread and is confined to the policy's ceiling.
//!
//! Landlock domains only narrow, so it is started before the coordinator confines itself.

mod grants;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SocketType};
use rustix::process::{Pid, PidfdFlags, Resource, WaitOptions};

use crate::config::{Policy, git};
use crate::gate;
use crate::policy::path::temp_name;
use crate::policy::{Coverage, GitNames, Ops};
use crate::sandbox::{self, SandboxSpec, SealStep, process};
use crate::util::failpoint;
use crate::wire::packet::{send, socket_pair};
use crate::wire::spawn::{FromSpawner, Handle, MAX_MESSAGE_BYTES, Role, ToSpawner};
use crate::wire::{self, HEADER_BYTES, WorkerError};
use crate::worker::{self, Assignment};
use grants::Grants;

/// More threads than this gain little on one disk, and every grant would pay for them.
const MAX_THREADS: usize = 8;
/// How many entries of a granted folder are checked for being worktrees, so that the start is quick.
const MAX_CHILDREN: usize = 1000;

/// Forks the spawner, and returns the coordinator's end of its socket. Call it before any thread
/// exists.
pub fn start(policy: &'static Policy, git_names: GitNames) -> io::Result<(Pid, OwnedFd)> {
    let (ours, theirs) = socket_pair(SocketType::SEQPACKET)?;
    let parent = rustix::process::getpid();
    let pid = process::fork(|| {
        let spawner = Spawner::seal(policy, git_names, parent, theirs.as_fd());
        let ready = spawner.as_ref().map(drop).map_err(ToString::to_string);
        let _ = send(theirs.as_fd(), &FromSpawner::Ready(ready), &[]);
        spawner.map_or(1, Spawner::serve)
    })?;
    Ok((pid, ours))
}

struct Spawner<'a> {
    policy: &'static Policy,
    git_names: GitNames,
    socket: BorrowedFd<'a>,
    grants: Grants,
    repositories: Vec<PathBuf>,
    threads: usize,
}

impl<'a> Spawner<'a> {
    fn seal(
        policy: &'static Policy,
        git_names: GitNames,
        parent: Pid,
        socket: BorrowedFd<'a>,
    ) -> Result<Spawner<'a>, sandbox::SealError> {
        process::close_all_except(&[socket]).step("close inherited descriptors")?;
        process::set_limit(Resource::Nofile, 65_536).step("raise the descriptor limit")?;
        let cores = rustix::thread::sched_getaffinity(None).map_or(2, |set| set.count() as usize);
        std::sync::LazyLock::force(&crate::util::filesystem::WATCH_SHARE);
        let grants = Grants::open_ceiling(policy).step("open the policy's paths")?;
        process::default_signals(&[nix::sys::signal::Signal::SIGCHLD])
            .step("take charge of reaping")?;
        let repositories = repositories(policy);
        let git_folders = open_git_folders(&repositories);
        let mut ceiling = grants.ceiling();
        ceiling.extend(git_folders.iter().map(|git| (git.as_fd(), true, Ops::READ)));
        sandbox::seal(SandboxSpec::spawner(parent, &ceiling))?;
        Ok(Spawner {
            policy,
            git_names,
            socket,
            grants,
            repositories,
            threads: cores.clamp(2, MAX_THREADS),
        })
    }

    fn serve(mut self) -> i32 {
        failpoint::become_process("spawner");
        let mut buffer = vec![0; MAX_MESSAGE_BYTES];
        loop {
            let length = match rustix::net::recv(self.socket, &mut buffer[..], RecvFlags::empty()) {
                Err(Errno::INTR) => continue,
                Ok((length, _)) if length >= HEADER_BYTES => length,
                Ok(_) | Err(_) => return 0,
            };
            let Some(request) = wire::decode(&buffer[HEADER_BYTES..length]) else {
                return 1;
            };
            failpoint::crash_point();
            let (answer, descriptors) = self
                .answer(request)
                .unwrap_or_else(|fault| (FromSpawner::Failed(fault), vec![]));
            let descriptors = Vec::from_iter(descriptors.iter().map(AsFd::as_fd));
            // If the coordinator has gone, the next read says so.
            let _ = send(self.socket, &answer, &descriptors);
        }
    }

    fn answer(&mut self, request: ToSpawner) -> Result<(FromSpawner, Vec<OwnedFd>), WorkerError> {
        let answer = match request {
            ToSpawner::Open { entry, path } => FromSpawner::Opened(self.grants.open(entry, &path)?),
            ToSpawner::Spawn {
                handle,
                ops,
                by_user,
                role,
                temp_token,
            } => {
                let coverage = self.grants.admit(handle, ops, by_user)?;
                return self.spawn(handle, coverage, role, temp_token);
            }
            ToSpawner::Close(handle) => {
                self.grants.take(handle);
                FromSpawner::Closed
            }
            ToSpawner::Reap(pid) => {
                let pid = Pid::from_raw(pid.max(0)).ok_or(Errno::SRCH)?;
                let status = rustix::process::waitpid(Some(pid), WaitOptions::NOHANG)?;
                FromSpawner::Reaped(status.and_then(|(_, status)| status.terminating_signal()))
            }
        };
        Ok((answer, Vec::new()))
    }

    /// `grant` names the folder, even for one file.
    fn spawn(
        &mut self,
        handle: Handle,
        grant: Coverage,
        role: Role,
        temp_token: u64,
    ) -> Result<(FromSpawner, Vec<OwnedFd>), WorkerError> {
        let policy = self.policy;
        let parent = rustix::process::getpid();
        let walks = role == Role::Worker && grant.is_folder && grant.ops.contains(Ops::LIST);
        // A large undo frees the old files on a thread of its own.
        let undoes = role == Role::Privileged && grant.is_folder;
        let threads = if walks { self.threads } else { undoes.into() };
        let mut gate = None;
        let mut to_gate = Vec::new();
        if grant.is_folder {
            let (asking, worker) = socket_pair(SocketType::SEQPACKET)?;
            to_gate.push(asking);
            let mut readers = Vec::new();
            // Where descriptors are scarce, threads share the first socket.
            for _ in 0..threads.min(gate::batch_size() - 1) {
                let (asking, reader) = socket_pair(SocketType::SEQPACKET)?;
                to_gate.push(asking);
                readers.push(reader);
            }
            gate = Some(Child::start(|coordinator| {
                Some(gate::run(gate::Assignment {
                    rules: &policy.rules,
                    git_names: self.git_names,
                    restrictions: policy.restrictions(),
                    grant: grant.clone(),
                    role,
                    parent,
                    worker,
                    readers,
                    coordinator,
                    folder: self.grants.take(handle)?.folder,
                    temp_name: temp_name(temp_token).as_bytes(),
                    judges: !failpoint::is_on(failpoint::GATE_ALLOWS_ALL),
                }))
            })?);
        }
        let worker = Child::start(|socket| {
            let opened = self.grants.take(handle)?;
            let is_child = |top: &PathBuf| top.parent() == Some(opened.folder_path.as_path());
            Some(worker::run(Assignment {
                has_worktrees: self.repositories.iter().any(is_child),
                policy,
                parent,
                socket,
                gate: to_gate,
                folder: opened.folder,
                folder_path: opened.folder_path,
                file: opened.file,
                ops: grant.ops,
                role,
                temp_token,
                threads,
            }))
        });
        let worker = worker.inspect_err(|_| gate.iter().for_each(|gate| kill(gate.pid)))?;
        let pid = |child: &Child| child.pid.as_raw_pid();
        let answer = FromSpawner::Spawned(pid(&worker), gate.as_ref().map(pid));
        let children = [worker].into_iter().chain(gate);
        let descriptors = children.flat_map(|child| [child.socket, child.pidfd]);
        Ok((answer, descriptors.collect()))
    }
}

/// The repository that each searchable path is in, or else the linked worktrees directly in it.
fn repositories(policy: &Policy) -> Vec<PathBuf> {
    let mut tops = Vec::new();
    for entry in &policy.entries {
        if !entry.is_folder || !entry.ceiling().contains(Ops::READ | Ops::LIST) {
            continue;
        }
        let folder = entry.path.as_path();
        if let Some(top) = folder.ancestors().find(|top| top.join(".git").exists()) {
            tops.push(top.to_owned());
        } else if let Ok(children) = folder.read_dir() {
            let children = children.flatten().take(MAX_CHILDREN);
            let children = children.map(|child| child.path());
            tops.extend(children.filter(|top| top.join(".git").is_file()));
        }
    }
    tops
}

/// What a git reader needs to read. Git replaces its index, so a right to that file would not last.
fn open_git_folders(tops: &[PathBuf]) -> Vec<OwnedFd> {
    let open = |path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let mut opened = Vec::new();
    for top in tops {
        let (own, _) = git::git_folders(top, git::load);
        if own.join("HEAD").is_file() {
            opened.extend([top.join(".git"), own].into_iter().flat_map(open));
        }
    }
    opened
}

/// A new process, with what the coordinator needs to talk to it and to kill it.
struct Child {
    pid: Pid,
    socket: OwnedFd,
    pidfd: OwnedFd,
}

impl Child {
    fn start(run: impl FnOnce(OwnedFd) -> Option<i32>) -> Result<Child, Errno> {
        let (socket, theirs) = socket_pair(SocketType::STREAM)?;
        let forked = process::fork(|| run(theirs).unwrap_or(1));
        let pid = forked.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::AGAIN))?;
        let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty());
        let pidfd = pidfd.inspect_err(|_| kill(pid))?;
        Ok(Child { pid, socket, pidfd })
    }
}

/// A process that the coordinator cannot kill must not live.
fn kill(pid: Pid) {
    if rustix::process::kill_process(pid, rustix::process::Signal::KILL).is_ok() {
        let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
    }
}
