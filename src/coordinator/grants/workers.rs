//! Starts the processes of grants, and clears up after each one.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::grant::Grant;
use super::locks::Locks;
use super::peer::Notice;
use super::survey::Surveyor;
use super::table::Grants;
use super::watches::Watches;
use crate::audit::writer::{AuditLog, LogEntry};
use crate::coordinator::error::{Error, Result};
use crate::coordinator::ipc::{Death, Failure, Spawner, Supervisor, Worker};
use crate::links::other_names::OtherNames;
use crate::util::random_u64;
use crate::wire::spawn::{Role, ToSpawner};
use crate::wire::{Sweep, Target};

/// A process on a hung filesystem may never exit.
const MAX_SWEEP_WAIT: Duration = Duration::from_secs(5);
const LOOK_FOR_MOVES_EVERY: Duration = Duration::from_millis(100);

pub struct Workers {
    pub grants: &'static Grants,
    pub spawner: Spawner,
    /// Set once it is to hear of grants. The first that it hears starts a wrapped host.
    pub supervisor: Cell<Option<&'static Supervisor>>,
    pub audit: &'static AuditLog,
    pub locks: &'static Locks,
    pub watches: &'static Watches,
}

/// A worker for one job, which may also delete, make links and set modes. Dropping this kills it.
pub struct PrivilegedWorker(pub Rc<Worker>);

impl Drop for PrivilegedWorker {
    fn drop(&mut self) {
        self.0.kill(Death::Dismissed);
    }
}

impl Workers {
    /// The grant's worker, started anew if the last one died.
    pub async fn worker(&'static self, grant: &Rc<Grant>) -> Result<Rc<Worker>> {
        if let Some(worker) = grant.live_worker() {
            return Ok(worker);
        }
        let _starting = grant.starting.lock().await;
        if let Some(worker) = grant.live_worker() {
            return Ok(worker);
        }
        let worker = self.start(grant, Role::Worker).await?;
        if grant.worker.replace(Some(Rc::clone(&worker))).is_none() {
            self.grants.walks.fall_behind();
        }
        if let Some(names) = self.grants.names_at_start.take() {
            tokio::task::spawn_local(self.surveyor(names).repeat());
        }
        Ok(worker)
    }

    pub async fn privileged_worker(&'static self, grant: &Rc<Grant>) -> Result<PrivilegedWorker> {
        // The temp files of dead processes go first, or their folders would not seem empty.
        let processes = grant.processes.borrow().clone();
        for dead in processes.iter().filter(|process| process.death().is_some()) {
            let _ = tokio::time::timeout(MAX_SWEEP_WAIT, dead.gone.wait()).await;
        }
        let _starting = grant.starting.lock().await;
        Ok(PrivilegedWorker(self.start(grant, Role::Privileged).await?))
    }

    async fn spawn(&self, grant: &Grant, role: Role, temp_token: u64) -> Result<Rc<Worker>> {
        let request = ToSpawner::Spawn {
            handle: grant.opened.handle,
            ops: grant.ops(),
            by_user: grant.coverage.by_user,
            role,
            temp_token,
        };
        let timeout = self.grants.policy.limits.operation_time;
        let spawned = Worker::spawn(&self.spawner, &request, temp_token, timeout).await;
        spawned.map_err(|error| Error::from_worker(error, grant.path()))
    }

    async fn start(&'static self, grant: &Rc<Grant>, role: Role) -> Result<Rc<Worker>> {
        grant.check_live()?;
        let worker = self.spawn(grant, role, random_u64()).await?;
        self.grants.tell_restrictions(grant, &worker);
        grant.processes.borrow_mut().push(Rc::clone(&worker));
        tokio::task::spawn_local(self.supervise(Rc::clone(grant), Rc::clone(&worker), role));
        worker.ready().await;
        if grant.check_live().is_err() {
            worker.kill(Death::Dismissed);
        }
        match worker.death() {
            Some(death) => Err(grant.explain(Failure::Died(death), grant.path())),
            None => Ok(worker),
        }
    }

    async fn supervise(&'static self, grant: Rc<Grant>, worker: Rc<Worker>, role: Role) {
        worker
            .listen(|events| self.watches.deliver(&worker, events))
            .await;
        let locks = self.locks.forget(&worker);
        let watches = self.watches.forget(&worker);
        let signal = worker.reap(&self.spawner).await;
        self.sweep(&grant, &worker).await;
        grant
            .processes
            .borrow_mut()
            .retain(|other| !Rc::ptr_eq(other, &worker));
        let _ = worker.gone.set(());

        let Some(death) = worker.death().filter(|death| *death != Death::Dismissed) else {
            return;
        };
        self.log_death(&grant, &death, signal);
        if !locks.is_empty() || !watches.is_empty() {
            self.grants.peer.notify(Notice::Lost {
                grant: &grant,
                locks,
                watches,
            });
        }
        // One that dies before any work waits for the next request, or it could be forked in a loop.
        let was_killed = signal == Some(libc::SIGKILL) && death == Death::Crashed;
        if role == Role::Worker && (worker.has_worked() || was_killed) {
            let _ = Box::pin(self.worker(&grant)).await;
        }
    }

    fn log_death(&self, grant: &Grant, death: &Death, signal: Option<i32>) {
        let (what, fate) = match signal {
            Some(libc::SIGSYS) => ("seccomp", "was killed by seccomp".into()),
            _ => ("worker", death.to_string()),
        };
        tracing::warn!("the worker for {} {fate}", grant.path());
        self.audit.note(&LogEntry {
            detail: Some(&fate),
            ..grant.log_entry("kill", what)
        });
    }

    /// Clears the temp file of a worker that died in the middle of a write.
    async fn sweep(&self, grant: &Grant, dead: &Worker) {
        let paths = dead.writing.take();
        if paths.is_empty() {
            return;
        }
        let Ok(sweeper) = self.spawn(grant, Role::Privileged, dead.temp_token).await else {
            return;
        };
        let requests = async {
            for path in paths {
                let target = Target::new(path, grant.ops());
                let _ = sweeper.call(&target, &Sweep, None).await;
            }
            sweeper.kill(Death::Dismissed);
        };
        tokio::join!(sweeper.listen(drop), requests);
        sweeper.reap(&self.spawner).await;
    }

    pub(super) fn surveyor(&'static self, names: OtherNames) -> Surveyor {
        Surveyor {
            grants: self.grants,
            names: RefCell::new(names),
            on_change: Box::new(|| self.tell_supervisor()),
            git: super::repositories::GitSettings::new(self.grants),
        }
    }

    /// Tells commands and a wrapped host what is granted now.
    pub fn tell_supervisor(&self) {
        if let Some(supervisor) = self.supervisor.get() {
            supervisor.set_grants(self.grants.readable());
        }
    }

    /// Commands and a wrapped host open files without a request, so their sessions go by the clock.
    pub fn tell_of_moves(&'static self) {
        let moves = &self.grants.moves;
        if self.supervisor.get().is_none() || moves.is_telling.replace(true) {
            return;
        }
        tokio::task::spawn_local(async move {
            while !moves.is_empty() {
                tokio::time::sleep(LOOK_FOR_MOVES_EVERY).await;
                let _ = self.grants.follow_moves();
                if moves.is_untold.take() {
                    self.tell_supervisor();
                }
            }
            moves.is_telling.set(false);
        });
    }

    /// Returns when no command or host holds anything that it has been told is taken away.
    pub(super) async fn restricted(&self) {
        if let Some(supervisor) = self.supervisor.get() {
            supervisor.restricted().await;
        }
    }

    /// Waits until the processes of a grant that has ended are gone.
    pub(super) async fn finish(&self, grant: &Grant) {
        let _starting = grant.starting.lock().await;
        let processes = grant.processes.borrow().clone();
        for process in processes {
            process.gone.wait().await;
        }
        let close = ToSpawner::Close(grant.opened.handle);
        let _ = self.spawner.ask(&close).await;
    }
}
