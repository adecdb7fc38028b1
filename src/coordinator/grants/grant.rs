//! One grant and the processes that serve it.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use jiff::Timestamp;
use rustix::fs::{AtFlags, CWD, StatxFlags};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::coordinator::ipc::{Death, Failure, Worker};
use crate::coordinator::{Code, Error, Notice, Result, Session, random_u64};
use crate::policy::{AbsPath, Ops};
use crate::state::audit::writer::LogEntry;
use crate::util::escape::{Escaped, clipped};
use crate::util::timestamp;
use crate::wire::spawn::{Opened, Role, ToSpawner};
use crate::wire::{Identity, Op};

pub struct Grant {
    pub id: String,
    pub path: AbsPath,
    pub is_folder: bool,
    pub ops: Ops,
    /// The folder that the worker's paths are relative to.
    pub(in crate::coordinator) folder: AbsPath,
    /// The user approved it, rather than the policy.
    pub(super) by_user: bool,
    pub(super) expires: Cell<Option<Timestamp>>,
    session: &'static Session,
    opened: Opened,
    /// Why the grant is over, such as "revoked".
    ended: OnceCell<&'static str>,
    worker: RefCell<Option<Rc<Worker>>>,
    /// Every process of this grant that has not been reaped, restorers included.
    processes: RefCell<Vec<Rc<Worker>>>,
    /// Held while a process starts, so that a revocation cannot miss it.
    starting: Mutex<()>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GrantInfo {
    pub id: String,
    pub path: String,
    pub operations: Vec<String>,
    pub expires_at: Option<String>,
}

/// A one-shot worker, killed when this is dropped.
pub struct PrivilegedWorker(pub(in crate::coordinator) Rc<Worker>);

impl Drop for PrivilegedWorker {
    fn drop(&mut self) {
        self.0.kill(Death::Dismissed);
    }
}

/// What the user is told of a new grant.
impl std::fmt::Display for Grant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "granted {}: {} on {}", self.id, self.ops, self.path)?;
        self.expires
            .get()
            .map_or(Ok(()), |time| write!(f, " until {}", timestamp(time)))
    }
}

impl Grant {
    pub(super) fn new(
        session: &'static Session,
        id: String,
        path: AbsPath,
        ops: Ops,
        opened: Opened,
        by_user: bool,
        expires: Option<Timestamp>,
    ) -> Rc<Grant> {
        Rc::new(Grant {
            id,
            folder: if opened.is_folder {
                path.clone()
            } else {
                path.parent()
            },
            path,
            is_folder: opened.is_folder,
            ops,
            by_user,
            expires: Cell::new(expires),
            session,
            opened,
            ended: OnceCell::new(),
            worker: RefCell::default(),
            processes: RefCell::default(),
            starting: Mutex::default(),
        })
    }

    pub fn covers(&self, path: &AbsPath) -> bool {
        if self.is_folder {
            self.path.covers(path)
        } else {
            self.path == *path
        }
    }

    pub fn info(&self) -> GrantInfo {
        let operations = self.ops.names().into_iter().map(String::from).collect();
        GrantInfo {
            id: self.id.clone(),
            path: self.path.text().into(),
            operations,
            expires_at: self.expires.get().map(timestamp),
        }
    }

    pub fn worker_pid(&self) -> Option<i32> {
        self.live_worker().map(|worker| worker.pid)
    }

    /// The error for anything that still depends on this grant, once it is over.
    pub fn ended(&self) -> Option<Error> {
        let path = &self.path;
        self.ended.get().map(|reason| {
            Code::Denied.because(format!("the grant for {path} has ended ({reason})"))
        })
    }

    /// Whether the name still leads to the folder that was granted. The worker cannot see that from inside.
    pub(super) fn is_in_place(&self) -> bool {
        let found = rustix::fs::statx(
            CWD,
            self.folder.as_path(),
            AtFlags::SYMLINK_NOFOLLOW,
            StatxFlags::INO,
        );
        found.is_ok_and(|found| {
            let device = rustix::fs::makedev(found.stx_dev_major, found.stx_dev_minor);
            Identity {
                device,
                inode: found.stx_ino,
            } == self.opened.identity
        })
    }

    fn live_worker(&self) -> Option<Rc<Worker>> {
        self.worker
            .borrow()
            .clone()
            .filter(|worker| worker.death().is_none())
    }

    /// The grant's worker, started anew if the last one died.
    pub(in crate::coordinator) async fn worker(self: &Rc<Self>) -> Result<Rc<Worker>> {
        if let Some(worker) = self.live_worker() {
            return Ok(worker);
        }
        let _starting = self.starting.lock().await;
        if let Some(worker) = self.live_worker() {
            return Ok(worker);
        }
        let worker = self.start(Role::Worker, random_u64()).await?;
        self.worker.replace(Some(Rc::clone(&worker)));
        Ok(worker)
    }

    pub(in crate::coordinator) async fn restorer(self: &Rc<Self>) -> Result<PrivilegedWorker> {
        let _starting = self.starting.lock().await;
        self.start(Role::Privileged, random_u64())
            .await
            .map(PrivilegedWorker)
    }

    async fn spawn(&self, role: Role, temp_token: u64) -> Result<Rc<Worker>> {
        let request = ToSpawner::Spawn {
            handle: self.opened.handle,
            ops: self.ops,
            role,
            temp_token,
        };
        let spawned = Worker::spawn(&self.session.spawner, &request, temp_token).await;
        spawned.map_err(|fault| Error::from_fault(fault, &self.path))
    }

    async fn start(self: &Rc<Self>, role: Role, temp_token: u64) -> Result<Rc<Worker>> {
        self.ended().map_or(Ok(()), Err)?;
        let worker = self.spawn(role, temp_token).await?;
        self.processes.borrow_mut().push(Rc::clone(&worker));
        tokio::task::spawn_local(Rc::clone(self).supervise(Rc::clone(&worker), role));
        let ready = worker
            .ready(self.session.policy.limits.operation_time)
            .await;
        if self.ended.get().is_some() {
            worker.kill(Death::Dismissed);
        }
        match ready.err().or_else(|| worker.death()) {
            Some(death) => Err(self.explain(Failure::Died(death), &self.path)),
            None => Ok(worker),
        }
    }

    async fn supervise(self: Rc<Self>, worker: Rc<Worker>, role: Role) {
        let session = self.session;
        worker
            .listen(|events| session.watches.deliver(session, &worker, events))
            .await;
        let (locks, watches) = (
            session.locks.forget(&worker),
            session.watches.forget(&worker),
        );
        let signal = worker.reap(&session.spawner).await;
        self.sweep(&worker).await;
        self.processes
            .borrow_mut()
            .retain(|other| !Rc::ptr_eq(other, &worker));
        worker.gone.raise();

        let Some(death) = worker.death().filter(|death| *death != Death::Dismissed) else {
            return;
        };
        let fate = if signal == Some(libc::SIGSYS) {
            "was killed by seccomp".into()
        } else {
            death.to_string()
        };
        tracing::warn!("the worker for {} {fate}", self.path);
        let (paths, what) = (
            std::slice::from_ref(&self.path),
            if signal == Some(libc::SIGSYS) {
                "seccomp"
            } else {
                "worker"
            },
        );
        session.audit.note(&LogEntry {
            id: Some(&self.id),
            paths,
            detail: Some(&fate),
            ..LogEntry::of("kill", what)
        });
        if !locks.is_empty() || !watches.is_empty() {
            session.notify(Notice::Lost {
                grant: &self,
                locks,
                watches,
            });
        }
        // One that dies before any work waits for the next request, or it could be forked in a loop.
        if role == Role::Worker
            && (worker.has_worked() || signal == Some(libc::SIGKILL) && death == Death::Crashed)
        {
            let _ = Box::pin(self.worker()).await;
        }
    }

    /// Clears the temp file of a worker that died in the middle of a write.
    async fn sweep(&self, dead: &Worker) {
        let paths = dead.writing.take();
        if paths.is_empty() {
            return;
        }
        let Ok(restorer) = self.spawn(Role::Privileged, dead.temp_token).await else {
            return;
        };
        let requests = async {
            for path in paths {
                let _ = restorer
                    .request(&Op::Sweep { path }, None)
                    .outcome(self.session.policy.limits.operation_time)
                    .await;
            }
            restorer.kill(Death::Dismissed);
        };
        tokio::join!(restorer.listen(drop), requests);
        restorer.reap(&self.session.spawner).await;
    }

    /// Waits until the temp files of this grant's dead processes are gone.
    pub(in crate::coordinator) async fn swept(&self) {
        let processes = self.processes.borrow().clone();
        for dead in processes.iter().filter(|process| process.death().is_some()) {
            dead.gone.wait().await;
        }
    }

    /// Stops routing and kills at once. `finish` waits for the exits.
    pub(super) fn end(&self, reason: &'static str) {
        let _ = self.ended.set(reason);
        self.worker.take();
        self.processes
            .borrow()
            .iter()
            .for_each(|process| process.kill(Death::Dismissed));
    }

    pub(super) async fn finish(&self) {
        let _starting = self.starting.lock().await;
        let processes = self.processes.borrow().clone();
        for process in processes {
            process.gone.wait().await;
        }
        let _ = self
            .session
            .spawner
            .ask(&ToSpawner::Close(self.opened.handle))
            .await;
    }

    pub(in crate::coordinator) fn explain(&self, failure: Failure, path: &AbsPath) -> Error {
        let death = match failure {
            Failure::WorkerError(fault) => return Error::from_fault(fault, path),
            Failure::Died(death) => death,
        };
        let next = "a new worker takes over, so check the path and try again";
        self.ended().unwrap_or_else(|| match death {
            Death::Stuck => {
                Code::Timeout.because(format!("the operation on {path} took too long; {next}"))
            }
            Death::Unsealed(step) => {
                let step = Escaped(clipped(&step, 500));
                Code::Io.because(format!(
                    "the sandbox could not be set up: {step}; run `grantfs doctor`"
                ))
            }
            _ => Code::Io.because(format!(
                "the worker died during the operation on {path}; {next}"
            )),
        })
    }
}
