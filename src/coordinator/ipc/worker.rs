//! One worker process. It is untrusted: anything unexpected from it gets it killed.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use rustix::process::Signal;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{SetOnce, oneshot};
use tokio_util::sync::CancellationToken;

use super::gate::Gate;
use super::reader::{Broken, Reader};
use super::spawner::Spawner;
use crate::policy::{AbsPath, Ops, RelPath};
use crate::util::io::{Outbox, Pipe, polled};
use crate::wire::spawn::{FromSpawner, ToSpawner, encode_restriction};
use crate::wire::{
    self, Event, FromWorker, Reply, RequestId, Target, ToWorker, WorkerError, WorkerOp,
};

/// Progress extends the time limit, but only this many times over.
const MAX_EXTENSIONS: u32 = 10;
const MAX_GATE_WAIT: Duration = Duration::from_secs(30);
const GATE_PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Death {
    /// Its grant ended, or its one job was done.
    #[error("was dismissed")]
    Dismissed,
    #[error("stopped answering, and was killed")]
    Stuck,
    #[error("sent something impossible, and was killed")]
    Misbehaved,
    #[error("could not seal itself")]
    Unsealed(String),
    #[error("died")]
    Crashed,
}

/// Why a worker gave no usable reply.
#[derive(Debug)]
pub enum Failure {
    Refused(WorkerError),
    /// The reply does not fit the request. The worker has been killed for it.
    Impossible,
    Died(Death),
}

pub type OnProgress = Rc<dyn Fn(u64)>;

struct OpenCall {
    answer: oneshot::Sender<Result<Reply, WorkerError>>,
    on_progress: Option<OnProgress>,
}

pub struct Worker {
    pub pid: i32,
    pub temp_token: u64,
    /// The paths beside which its temp file may lie now.
    pub writing: RefCell<Vec<RelPath>>,
    /// It is dead and reaped.
    pub gone: SetOnce<()>,
    /// How long it may take over anything without reporting progress.
    timeout: Duration,
    pidfd: AsyncFd<OwnedFd>,
    /// It lives and dies with the worker. One file has none.
    gate: Option<Gate>,
    socket: Rc<Pipe>,
    outbox: Rc<Outbox>,
    waiters: RefCell<BTreeMap<RequestId, OpenCall>>,
    last_id: Cell<RequestId>,
    progress_reports: Cell<u64>,
    ready: SetOnce<()>,
    death: RefCell<Option<Death>>,
    killed: CancellationToken,
}

/// A request in flight, or a change that the worker holds prepared. Dropping this cancels it.
pub struct Ticket {
    pub worker: Rc<Worker>,
    pub id: RequestId,
    /// The worker still holds something for it.
    pub is_open: bool,
}

impl Worker {
    pub async fn spawn(
        spawner: &Spawner,
        request: &ToSpawner,
        temp_token: u64,
        timeout: Duration,
    ) -> Result<Rc<Worker>, WorkerError> {
        let (answer, descriptors) = spawner.ask(request).await?;
        let failed = |error: &dyn std::fmt::Display| {
            WorkerError::Failed(format!("cannot start a worker: {error}"))
        };
        let FromSpawner::Spawned(pid, gate_pid) = answer else {
            return Err(failed(&"the spawner gave no process"));
        };
        let mut descriptors = descriptors.into_iter();
        let mut take = || descriptors.next().zip(descriptors.next());
        let (worker, gate) = (take(), gate_pid.and_then(|pid| Some((pid, take()?))));
        let Some((socket, pidfd)) = worker.filter(|_| gate.is_some() == gate_pid.is_some()) else {
            // Their sockets are closed, so they end by themselves.
            drop(descriptors);
            tokio::time::sleep(Duration::from_millis(20)).await;
            for pid in [pid].into_iter().chain(gate_pid) {
                let _ = spawner.ask(&ToSpawner::Reap(pid)).await;
            }
            return Err(failed(&"no descriptor is left; raise ulimit -n"));
        };
        let watch = |pidfd| {
            polled::register(pidfd, Interest::READABLE).map_err(|(_, error)| failed(&error))
        };
        let gate = gate.map(|(pid, (socket, pidfd))| {
            watch(pidfd).map(|pidfd| Gate {
                pid,
                socket,
                pidfd,
                unsent: RefCell::default(),
            })
        });
        let socket = Rc::new(Pipe::duplex(socket).map_err(|e| failed(&e))?);
        Ok(Rc::new(Worker {
            pid,
            temp_token,
            writing: RefCell::default(),
            gone: SetOnce::new(),
            timeout,
            pidfd: watch(pidfd)?,
            gate: gate.transpose()?,
            outbox: Outbox::start(Rc::clone(&socket)),
            socket,
            waiters: RefCell::default(),
            last_id: Cell::new(0),
            progress_reports: Cell::new(0),
            ready: SetOnce::new(),
            death: RefCell::default(),
            killed: CancellationToken::new(),
        }))
    }

    /// Waits until the worker says that it is sealed, or has died.
    pub async fn ready(&self) {
        tokio::select! {
            () = self.ready.wait() => {}
            () = self.killed.cancelled() => {}
            () = tokio::time::sleep(self.timeout) => self.kill(Death::Stuck),
        }
    }

    pub fn death(&self) -> Option<Death> {
        self.death.borrow().clone()
    }

    pub fn has_worked(&self) -> bool {
        self.last_id.get() > 0
    }

    /// From this moment nothing more is read from it, and the requests in flight fail.
    pub fn kill(&self, death: Death) {
        self.death.borrow_mut().get_or_insert(death);
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL);
        if let Some(gate) = &self.gate {
            let _ = rustix::process::pidfd_send_signal(&gate.pidfd, Signal::KILL);
        }
        self.killed.cancel();
        self.outbox.abandon();
        self.waiters.borrow_mut().clear();
    }

    /// Passes on what is left on these paths. Later requests wait until the gate has it all.
    pub fn restrict<'a>(&self, restrictions: impl IntoIterator<Item = (&'a AbsPath, Ops)>) {
        let encode = |(path, ops)| encode_restriction(path, ops);
        let bytes: Vec<u8> = restrictions.into_iter().flat_map(encode).collect();
        if let Some(gate) = &self.gate {
            gate.tell(&bytes);
        }
    }

    /// Whether to wait for the gate. Without `patience` left, one that cannot be told is killed.
    pub fn is_gate_behind(&self, patience: Duration) -> bool {
        let is_behind = self.gate.as_ref().is_some_and(|gate| !gate.tell(&[]));
        if is_behind && patience.is_zero() {
            self.kill(Death::Stuck);
        }
        is_behind && self.death().is_none()
    }

    pub fn tell(&self, message: &ToWorker) {
        self.outbox.send(wire::encode(message));
    }

    /// Has the worker do `op`. Every request to a worker is sent here.
    pub async fn call<O: WorkerOp>(
        self: &Rc<Self>,
        target: &Target,
        op: &O,
        on_progress: Option<OnProgress>,
    ) -> Result<(O::Reply, Ticket), Failure> {
        let mut patience = MAX_GATE_WAIT;
        while self.is_gate_behind(patience) {
            tokio::time::sleep(GATE_PAUSE).await;
            patience = patience.saturating_sub(GATE_PAUSE);
        }
        self.last_id.update(|id| id + 1);
        let id = self.last_id.get();
        let (answer, receiver) = oneshot::channel();
        if let Some(death) = self.death() {
            return Err(Failure::Died(death));
        }
        let call = OpenCall {
            answer,
            on_progress,
        };
        self.waiters.borrow_mut().insert(id, call);
        self.tell(&ToWorker::Request(id, Cow::Borrowed(target), op.as_op()));
        let mut ticket = Ticket {
            worker: Rc::clone(self),
            id,
            is_open: true,
        };

        let result = self.wait_for(receiver).await.map_err(Failure::Died)?;
        ticket.is_open = matches!(result, Ok(Reply::Prepared(_)));
        let reply = result.map_err(Failure::Refused)?;
        let is_plausible = op.as_op().is_plausible(target, &reply);
        match O::typed(reply).filter(|_| is_plausible) {
            Some(reply) => Ok((reply, ticket)),
            None => Err(self.disbelieve()),
        }
    }

    pub fn disbelieve(&self) -> Failure {
        self.kill(Death::Misbehaved);
        Failure::Impossible
    }

    /// A worker that neither answers nor reports progress in time is killed.
    async fn wait_for<T>(&self, mut answer: oneshot::Receiver<T>) -> Result<T, Death> {
        for _ in 0..MAX_EXTENSIONS {
            let reports = self.progress_reports.get();
            match tokio::time::timeout(self.timeout, &mut answer).await {
                Ok(Ok(result)) if self.death() != Some(Death::Dismissed) => return Ok(result),
                Err(_) if self.progress_reports.get() > reports => {}
                Ok(_) | Err(_) => break,
            }
        }
        self.kill(Death::Stuck);
        Err(self.death().unwrap_or(Death::Stuck))
    }

    /// Hands out the worker's messages until it dies or must be killed.
    pub async fn listen(&self, on_events: impl Fn(Vec<Event>)) {
        tokio::select! {
            biased;
            () = self.killed.cancelled() => {}
            death = self.read_messages(on_events) => self.kill(death),
            // Before that, the worker must be heard: it says why its gate could not seal itself.
            () = async { self.ready.wait().await; self.gate_exit().await } => self.kill(Death::Crashed),
        }
    }

    async fn gate_exit(&self) {
        match &self.gate {
            Some(gate) => drop(gate.pidfd.readable().await),
            None => std::future::pending().await,
        }
    }

    /// Waits until a killed worker and its gate have exited. Returns the signal that ended the
    /// worker, unless seccomp ended the gate.
    pub async fn reap(&self, spawner: &Spawner) -> Option<i32> {
        let reap = async |pid, pidfd: &AsyncFd<OwnedFd>| {
            let _ = pidfd.readable().await;
            match spawner.ask(&ToSpawner::Reap(pid)).await {
                Ok((FromSpawner::Reaped(signal), _)) => signal,
                _ => None,
            }
        };
        let signal = reap(self.pid, &self.pidfd).await;
        match &self.gate {
            Some(gate) if reap(gate.pid, &gate.pidfd).await == Some(libc::SIGSYS) => {
                Some(libc::SIGSYS)
            }
            _ => signal,
        }
    }

    async fn read_messages(&self, on_events: impl Fn(Vec<Event>)) -> Death {
        let mut reader = Reader::default();
        loop {
            let accepted = match reader.next(&self.socket).await {
                Ok((message, _)) => self.accept(message, &on_events),
                Err(Broken::Closed) => Err(Death::Crashed),
                Err(Broken::Malformed) => Err(Death::Misbehaved),
            };
            if let Err(death) = accepted {
                return death;
            }
        }
    }

    fn accept(&self, message: FromWorker, on_events: &impl Fn(Vec<Event>)) -> Result<(), Death> {
        match (self.ready.initialized(), message) {
            (false, FromWorker::Ready(sealed)) => sealed
                .map(|()| _ = self.ready.set(()))
                .map_err(Death::Unsealed)?,
            (false, _) | (true, FromWorker::Ready(_)) => return Err(Death::Misbehaved),
            (true, FromWorker::Done(id, result)) => {
                let call = self.waiters.borrow_mut().remove(&id);
                // The caller may have been cancelled.
                let _ = call.ok_or(Death::Misbehaved)?.answer.send(result);
            }
            (true, FromWorker::Progress(id, done)) => {
                self.progress_reports.set(self.progress_reports.get() + 1);
                let waiters = self.waiters.borrow();
                let call = waiters.get(&id).ok_or(Death::Misbehaved)?;
                let on_progress = call.on_progress.clone();
                drop(waiters);
                on_progress.inspect(|on_progress| on_progress(done));
            }
            (true, FromWorker::Events(events)) => on_events(events),
        }
        Ok(())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.is_open {
            self.worker.tell(&ToWorker::Cancel(self.id));
        }
    }
}
