//! Threads that open files for reading, while calls come faster than the supervisor answers them.
//!
//! They change nothing, and have no part in anything that does: the supervisor waits for them
//! before any other call, and before the grants change. So a reader's check and its answer both
//! come before a revocation, or both after it. By then it has also closed its copy of the
//! descriptor, which would keep the caller's `flock` held.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use nix::sys::signal::SigSet;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::OFlags;

use super::request::{self, Request};
use super::sockets::names;
use super::{ATTACH_PATH, Caller, resolve, special};
use crate::run::CommandConfinement;
use crate::run::access::{Access, Allowed, Use};
use crate::run::git::Place;
use crate::run::handle::reopen;
use crate::run::notify::{Answer, Call, Listener};
use crate::run::procfs::Thread;
use crate::wire::Kind;
use crate::wire::supervisor::TreeId;

/// The one thread that receives the calls cannot keep more busy.
const MAX_THREADS: usize = 6;
/// Handing a call over takes time too, so it starts once this many in a row had another behind them.
const PATIENCE: usize = 16;

struct Job {
    tree: TreeId,
    call: Call,
    listener: Arc<Listener>,
    confinement: Arc<CommandConfinement>,
    access: Arc<Access<'static>>,
}

/// A call that was no plain open after all, and is still waiting.
type Returned = (TreeId, Call);

struct Pool {
    jobs: Sender<Job>,
    /// One for each job, sent once the job holds nothing.
    outcomes: Receiver<Option<Returned>>,
    /// Readable when a call has been returned.
    alert: Arc<OwnedFd>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
pub struct Readers {
    /// Started at first use.
    pool: Option<Pool>,
    /// The jobs whose outcome has not been taken.
    busy: usize,
    /// How many calls in a row had another behind them.
    streak: usize,
    returned: Vec<Returned>,
}

impl Job {
    fn run(self) -> Option<Returned> {
        let Some(answer) = self.open() else {
            return Some((self.tree, self.call));
        };
        // Unlike a change, it can be performed again if the caller misses this.
        self.listener.answer(&self.call, answer);
        None
    }

    /// `None` unless the path leads nowhere, or to a file or folder that is served as it is.
    fn open(&self) -> Option<Answer> {
        let Ok(Request::Open(name, flags, _)) = request::decode(&self.call) else {
            return None;
        };
        if name.path == ATTACH_PATH.as_bytes() || names::made_up(&name.path).is_some() {
            return None;
        }
        let follows = !flags.contains(OFlags::NOFOLLOW);
        let target = match resolve::existing(Thread(self.call.thread), &name, follows) {
            Ok(file) => file.target,
            Err(errno) => return Some(Answer::Done(Err(errno))),
        };
        let (handle, meta) = target.found.as_ref()?;
        let is_plain = matches!(meta.kind, Kind::File | Kind::Folder)
            && !special::may_serve(&target)
            && Place::of(self.access.policy, &target.path).is_none()
            && !self.access.waits_for_walk(&self.confinement, &target);
        if !is_plain || !self.listener.is_waiting(&self.call) {
            return None;
        }
        match self.access.check(&self.confinement, &target, Use::Read) {
            Ok(Allowed::Granted(_) | Allowed::Unrecorded) => {
                Some(Answer::Descriptor(reopen(handle, flags).ok()?, flags))
            }
            _ => None,
        }
    }
}

fn work(jobs: &Mutex<Receiver<Job>>, outcomes: &Sender<Option<Returned>>, alert: &OwnedFd) {
    // The supervisor's alarm must interrupt its own thread.
    let _ = SigSet::all().thread_block();
    while let Some(job) = next_job(jobs) {
        let outcome = job.run();
        let is_returned = outcome.is_some();
        let _ = outcomes.send(outcome);
        if is_returned {
            let _ = rustix::io::write(alert, &1u64.to_ne_bytes());
        }
    }
}

fn next_job(jobs: &Mutex<Receiver<Job>>) -> Option<Job> {
    jobs.lock().ok()?.recv().ok()
}

impl Pool {
    /// With one core, or where no thread can be started, it has none.
    fn start() -> Option<Pool> {
        let alert = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).ok()?);
        let cores = rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count() as usize);
        let (jobs, queue) = channel();
        let (report, outcomes) = channel();
        let queue = Arc::new(Mutex::new(queue));
        let mut threads = Vec::new();
        for _ in 0..cores.saturating_sub(1).min(MAX_THREADS) {
            let (queue, report, alert) = (Arc::clone(&queue), report.clone(), Arc::clone(&alert));
            let builder = thread::Builder::new().name("reader".into());
            threads.extend(builder.spawn(move || work(&queue, &report, &alert)));
        }
        Some(Pool {
            jobs,
            outcomes,
            alert,
            threads,
        })
    }
}

impl Readers {
    /// `call` only reads. It is given back unless it is worth handing over, and a thread is free.
    pub fn offer(
        &mut self,
        access: &Arc<Access<'static>>,
        caller: &Caller,
        call: Call,
    ) -> Option<Call> {
        self.streak = match caller.listener.has_call() {
            true => self.streak + 1,
            false => 0,
        };
        if self.streak < PATIENCE {
            return Some(call);
        }
        if self.pool.is_none() {
            self.pool = Pool::start();
        }
        self.take_outcomes();
        let Some(pool) = self.pool.as_ref().filter(|it| self.busy < it.threads.len()) else {
            return Some(call);
        };
        let job = Job {
            tree: caller.tree,
            call,
            listener: Arc::clone(&caller.listener),
            confinement: Arc::clone(&caller.confinement),
            access: Arc::clone(access),
        };
        if let Err(unsent) = pool.jobs.send(job) {
            return Some(unsent.0.call);
        }
        self.busy += 1;
        None
    }

    fn take_outcomes(&mut self) {
        for outcome in self.pool.iter().flat_map(|pool| pool.outcomes.try_iter()) {
            self.busy -= 1;
            self.returned.extend(outcome);
        }
    }

    /// Returns once no thread has a job.
    pub fn wait(&mut self) {
        let Some(pool) = &self.pool else {
            return;
        };
        let outcomes = pool.outcomes.iter().take(std::mem::take(&mut self.busy));
        self.returned.extend(outcomes.flatten());
    }

    /// Readable when `take_returned` is due.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.pool.as_ref().map(|pool| pool.alert.as_fd())
    }

    pub fn take_returned(&mut self) -> Vec<Returned> {
        if let Some(alert) = self.source() {
            let _ = rustix::io::read(alert, &mut [0; 8]);
        }
        self.take_outcomes();
        std::mem::take(&mut self.returned)
    }

    /// Ends the threads, as a fork needs. Call `take_returned` afterwards.
    pub fn stop(&mut self) {
        self.wait();
        if let Some(pool) = self.pool.take() {
            drop(pool.jobs);
            for thread in pool.threads {
                let _ = thread.join();
            }
        }
    }
}
