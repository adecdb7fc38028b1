//! The gate opens files and changes names for a folder's worker, which cannot. It judges each
//! name a second time, and never reads a file's contents.
//!
//! A Landlock domain can only narrow, but it belongs to one thread. So requests are answered by a
//! thread that may read only what `ReadRules` lists, and a new one takes over when that changes.
//!
//! Each thread of the worker's pool has a socket of its own, on which it can only look and read.

mod attributes;
mod files;
mod judge;
mod matcher;
mod read_rules;
mod request;
pub mod short_names;
mod sockets;
mod swap;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow::{self, Break, Continue};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{Builder, Scope, ScopedJoinHandle};
use std::time::Duration;

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::{Pid, Resource};

pub use attributes::read_xattrs;
pub use files::{Files, Outcome, Root};
pub use judge::{Disk, Judge, Objection};
#[cfg(feature = "fault-injection")]
pub use matcher::{Matcher, Verdict};
use read_rules::ReadRules;
pub use request::{MAX_BYTES, MAX_PATHS, Op, Permissions, Request, decode_result};
pub use sockets::READY;
use sockets::{Event, Revocations, Sockets};

use crate::policy::{Coverage, GitNames, Ops, Restriction, Rules};
use crate::sandbox::profile::GATE;
use crate::sandbox::{self, Confinement, Layers, SealStep, Sealed, process};
use crate::util::failpoint;
use crate::wire::WorkerError;
use crate::wire::spawn::Role;

/// After this the rules are dropped, since each keeps a deleted file's space in use.
const IDLE: Duration = Duration::from_secs(5);
/// How often one request gets new rules, for a file that keeps being replaced.
const MAX_RENEWALS: usize = 32;
/// Each makes every new Landlock domain slower to build.
const MAX_KEPT_RULES: usize = 32;
const STACK_BYTES: usize = 512 * 1024;

/// Each of a worker's threads may hold a batch of descriptors. Ask before the process is sealed.
pub fn batch_size() -> usize {
    let limit = rustix::process::getrlimit(Resource::Nofile).maximum;
    limit.map_or(MAX_PATHS, |limit| (limit as usize / 32).clamp(1, MAX_PATHS))
}

/// What the spawner hands a newly forked gate.
pub struct Assignment<'a> {
    pub rules: &'a Rules,
    pub git_names: GitNames,
    pub restrictions: Vec<Restriction>,
    pub grant: Coverage,
    pub role: Role,
    pub parent: Pid,
    pub worker: OwnedFd,
    /// The sockets of the worker's pool.
    pub readers: Vec<OwnedFd>,
    /// It brings the user's revocations.
    pub coordinator: OwnedFd,
    pub folder: OwnedFd,
    pub temp_name: &'a [u8],
    /// Without this, Landlock is on its own. Only the self-test and fault injection ask for that.
    pub judges: bool,
}

/// Serves one of the worker's sockets.
struct Gate<'a> {
    sockets: Sockets<'a>,
    files: Files,
    read_rules: ReadRules,
    judges: bool,
    may_read: bool,
    renewals: usize,
}

/// Seals this process and serves until the worker hangs up. Returns the exit code.
pub fn run(assignment: Assignment) -> i32 {
    let Assignment {
        rules,
        grant,
        role,
        temp_name,
        ..
    } = assignment;
    failpoint::become_process("gate");
    let ops = grant.ops;
    let kept = batch_size().min(MAX_KEPT_RULES);
    let (worker, readers) = (assignment.worker, assignment.readers);
    let coordinator = assignment.coordinator;
    let confinement = Confinement {
        parent: assignment.parent,
        coordinator: coordinator.as_fd(),
        gate_sockets: &Vec::from_iter(readers.iter().chain([&worker]).map(AsFd::as_fd)),
        folder: assignment.folder,
        file: None,
        temp_name,
        ops,
        role,
    };
    let sealed = rustix::fs::fcntl_setfl(&coordinator, OFlags::NONBLOCK)
        .step("prepare for revocations")
        .and_then(|()| confinement.enter(&GATE, Layers::Both, || Ok(())));
    sockets::greet(&worker, sealed.as_ref().err());
    let Ok(Sealed {
        pinned,
        folder: Some(folder),
        ..
    }) = sealed
    else {
        return 1;
    };
    let folder = Arc::new(folder);
    let mut judge = Judge::new(rules, grant, assignment.restrictions, role);
    judge.git_names = assignment.git_names;
    let revocations = Revocations::new(coordinator, judge);
    let serve = &|socket, takes_changes| {
        let gate = Sockets::new(socket, takes_changes, &revocations).map(|sockets| Gate {
            sockets,
            files: Files::new(pinned, Root::Folder(Arc::clone(&folder)), ops, role),
            read_rules: ReadRules::new(kept, temp_name),
            judges: assignment.judges,
            may_read: ops.contains(Ops::READ),
            renewals: 0,
        });
        process::exit(gate.map_or(0, Gate::serve))
    };
    std::thread::scope(|scope| {
        if !readers.is_empty() {
            // A session that never searches is spared their threads.
            spawn(scope, move || {
                sockets::wait_for_any(&readers);
                for socket in readers {
                    spawn(scope, move || serve(socket, false));
                }
            });
        }
        serve(worker, true)
    })
}

/// A gate that cannot start a thread ends, and is replaced.
fn spawn<'a, T: Send + 'a>(
    scope: &'a Scope<'a, '_>,
    work: impl FnOnce() -> T + Send + 'a,
) -> ScopedJoinHandle<'a, T> {
    let thread = Builder::new().stack_size(STACK_BYTES);
    let spawned = thread.spawn_scoped(scope, work);
    spawned.unwrap_or_else(|_| process::exit(1))
}

impl Gate<'_> {
    fn serve(mut self) -> i32 {
        let mut event = Event::Idle;
        loop {
            event = match event {
                Event::Closed => return 0,
                Event::Idle | Event::Restricted => {
                    self.read_rules.clear();
                    self.sockets.next(None)
                }
                Event::Renew => self.sockets.next(Some(IDLE)),
                // A file that has been saved is often the next one asked for.
                Event::Saved(request) => {
                    self.add_rules(&request);
                    self.in_new_domain(Gate::answer_next)
                }
                Event::Request(request) => {
                    self.add_rules(&request);
                    self.in_new_domain(|gate| gate.answer_from(request))
                }
            };
        }
    }

    fn add_rules(&mut self, request: &Request) {
        if self.may_read {
            self.read_rules
                .add(&self.files, &self.sockets.judge, request);
        }
    }

    fn in_new_domain(&mut self, work: impl FnOnce(&mut Self) -> Event + Send) -> Event {
        let confined = || {
            sandbox::restrict_reading(self.files.root(), &self.read_rules.handles()).ok()?;
            Some(work(self))
        };
        let next = std::thread::scope(|scope| spawn(scope, confined).join().ok()?);
        next.unwrap_or(Event::Closed)
    }

    /// The next request, if this thread's rules may do for it.
    fn next_request(&mut self) -> ControlFlow<Event, Request> {
        match self.sockets.next(Some(IDLE)) {
            Event::Request(next) if !(self.may_read && self.read_rules.lacks(&next)) => {
                Continue(next)
            }
            other => Break(other),
        }
    }

    fn answer_next(&mut self) -> Event {
        match self.next_request() {
            Continue(request) => self.answer_from(request),
            Break(event) => event,
        }
    }

    /// Answers requests while this thread's rules will do. Returns what comes next.
    fn answer_from(&mut self, mut request: Request) -> Event {
        loop {
            let judge = self.judges.then_some(&*self.sockets.judge);
            let outcomes = answer(judge, &mut self.files, &request);
            let is_landlocks = |outcome: &Outcome| match outcome {
                Err(error) => error.is(Errno::ACCESS) || *error == WorkerError::OtherFilesystem,
                Ok(_) => false,
            };
            if (outcomes.iter().any(is_landlocks) || self.files.must_exchange_back)
                && self.may_read
                && self.renewals < MAX_RENEWALS
                && self
                    .read_rules
                    .is_stale(&self.files, &self.sockets.judge, &request)
            {
                self.renewals += 1;
                return Event::Request(request);
            }
            self.renewals = 0;
            self.files.must_exchange_back = false;
            failpoint::crash_point();
            self.sockets.reply(outcomes);
            if self.read_rules.drop_changed(&request) {
                return match request.op {
                    Op::RemoveTemp => Event::Saved(request),
                    _ => Event::Renew,
                };
            }
            request = match self.next_request() {
                Continue(next) => next,
                Break(event) => return event,
            };
        }
    }
}

/// Every request passes here: each of its parts is judged, and only then carried out.
pub fn answer(judge: Option<&Judge>, files: &mut Files, request: &Request) -> Vec<Outcome> {
    files.local_folder.take();
    let folder = judge.and_then(|judge| judge.shared_folder(request));
    let mut outcomes = Vec::new();
    for paths in request.parts() {
        let checked = judge.map_or(Ok(()), |judge| {
            judge.check(files, request.op, paths, folder.as_ref())
        });
        outcomes.push(checked.and_then(|()| files.perform(request, paths)));
    }
    outcomes
}
