//! The locks that this connection keeps. The `flock` itself is in a worker.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::{Checked, Grant};
use crate::coordinator::ipc::{Death, Worker};
use crate::coordinator::{Code, Notice, Result, Session};
use crate::policy::{AbsPath, Limits};
use crate::wire::{LockKey, Locking, Op};

/// How long a revocation waits for a wider grant's worker to let go of a lock, before it kills that worker.
const MAX_UNLOCK_TIME: Duration = Duration::from_secs(1);

/// What a request says about locks.
#[derive(Clone, Debug, Default)]
pub struct LockOptions {
    pub keep: bool,
    pub id: Option<String>,
}

pub struct KeptLock {
    pub id: String,
    pub path: AbsPath,
    key: LockKey,
    grant: Rc<Grant>,
    worker: Rc<Worker>,
    last_used: Instant,
    expiry: AbortHandle,
    _slot: Rc<()>,
}

impl Drop for KeptLock {
    fn drop(&mut self) {
        self.expiry.abort();
    }
}

/// How one request will lock. One that is to keep its lock has a place under the limit already.
#[derive(Default)]
pub struct Claim {
    pub locking: Locking,
    slot: Rc<()>,
}

#[derive(Default)]
pub struct Locks {
    kept: RefCell<Vec<KeptLock>>,
    /// Its count is the number of locks kept or being taken.
    slots: Rc<()>,
    last_key: Cell<LockKey>,
}

impl Locks {
    pub fn holder(&self, path: &AbsPath) -> Option<Rc<Grant>> {
        self.kept
            .borrow()
            .iter()
            .find(|lock| lock.path == *path)
            .map(|lock| Rc::clone(&lock.grant))
    }

    pub fn paths(&self) -> Vec<String> {
        self.kept
            .borrow()
            .iter()
            .map(|lock| lock.path.text().into())
            .collect()
    }

    pub fn path_of(&self, id: &str) -> Option<AbsPath> {
        self.kept
            .borrow()
            .iter()
            .find(|lock| lock.id == id)
            .map(|lock| lock.path.clone())
    }

    pub fn paths_beneath(&self, top: &AbsPath) -> Vec<AbsPath> {
        self.kept
            .borrow()
            .iter()
            .map(|lock| &lock.path)
            .filter(|path| top.covers(path))
            .cloned()
            .collect()
    }

    pub fn claim(
        &self,
        checked: &Checked,
        worker: &Rc<Worker>,
        wish: &LockOptions,
        limits: &Limits,
    ) -> Result<Claim> {
        let (path, kept) = (checked.path(), self.kept.borrow());
        match (kept.iter().find(|lock| lock.path == *path), &wish.id) {
            (Some(lock), id) if id.as_ref() != Some(&lock.id) && wish.keep => Err(Code::Locked
                .because(format!(
                    "{path} is locked by an earlier request; pass its lockId, or unlock it"
                ))
                .with("lockId", &*lock.id)
                .with("lockedBy", "previous_operation")),
            (held, Some(id)) if held.is_none_or(|lock| lock.id != *id) => Err(Code::Conflict
                .because(format!(
                    "that lock on {path} is not held; lock and read the file again"
                ))),
            (Some(lock), _) if Rc::ptr_eq(&lock.worker, worker) => Ok(Claim {
                locking: Locking::Held(lock.key),
                ..Claim::default()
            }),
            (None, _) if wish.keep => {
                if Rc::strong_count(&self.slots) > limits.locks {
                    let most = limits.locks;
                    return Err(Code::Quota.because(format!(
                        "the session keeps {most} locks already; unlock some"
                    )));
                }
                self.last_key.set(self.last_key.get() + 1);
                Ok(Claim {
                    locking: Locking::Keep(self.last_key.get()),
                    slot: Rc::clone(&self.slots),
                })
            }
            _ => Ok(Claim::default()),
        }
    }

    /// Records what a request that succeeded has locked. Returns the lock's id.
    pub fn settle(
        &self,
        session: &'static Session,
        claim: Claim,
        at: &Checked,
        worker: &Rc<Worker>,
    ) -> Option<String> {
        let mut kept = self.kept.borrow_mut();
        match claim.locking {
            Locking::Keep(key) if worker.death().is_none() => {
                let id = format!("lock_{}", crate::util::random_uuid().simple());
                kept.push(KeptLock {
                    id: id.clone(),
                    path: at.path().clone(),
                    key,
                    grant: Rc::clone(at.grant()),
                    worker: Rc::clone(worker),
                    last_used: Instant::now(),
                    expiry: tokio::task::spawn_local(expire(session, key)).abort_handle(),
                    _slot: claim.slot,
                });
                Some(id)
            }
            Locking::Held(key) => kept.iter_mut().find(|lock| lock.key == key).map(|lock| {
                lock.last_used = Instant::now();
                lock.id.clone()
            }),
            Locking::Keep(_) | Locking::Brief => None,
        }
    }

    /// A lock goes with its file.
    pub fn follow_rename(&self, from: &AbsPath, to: &AbsPath) {
        for lock in self.kept.borrow_mut().iter_mut() {
            lock.path = lock
                .path
                .moved(from, to)
                .unwrap_or_else(|| lock.path.clone());
        }
    }

    /// Gives the lock on `path` the id that its holder knew before the file moved to another worker.
    pub fn keep_id(&self, path: &AbsPath, id: String) {
        if let Some(lock) = self
            .kept
            .borrow_mut()
            .iter_mut()
            .find(|lock| lock.path == *path)
        {
            lock.id = id;
        }
    }

    /// Returns the released locks once their workers have let go.
    pub async fn release(
        &self,
        session: &Session,
        chosen: impl Fn(&KeptLock) -> bool,
    ) -> Vec<KeptLock> {
        let released: Vec<_> = self
            .kept
            .borrow_mut()
            .extract_if(.., |lock| chosen(lock))
            .collect();
        for lock in &released {
            // If this fails, the worker is dead, and so is the lock.
            let _ = lock
                .worker
                .request(&Op::Unlock(lock.key), None)
                .outcome(session.policy.limits.operation_time)
                .await;
        }
        released
    }

    /// For a revocation, which no worker may hold up.
    pub(super) async fn force_beneath(&self, top: &AbsPath) {
        let taken: Vec<_> = self
            .kept
            .borrow_mut()
            .extract_if(.., |lock| top.covers(&lock.path))
            .collect();
        join_all(taken.iter().map(unlock_or_kill)).await;
        // A killed worker has its locks until it has exited.
        for lock in taken.iter().filter(|lock| lock.worker.death().is_some()) {
            lock.worker.gone.wait().await;
        }
    }

    pub async fn release_beneath(&self, session: &Session, top: &AbsPath) -> Vec<KeptLock> {
        self.release(session, |lock| top.covers(&lock.path)).await
    }

    /// Returns the ids of the locks that died with `worker`.
    pub fn forget(&self, worker: &Rc<Worker>) -> Vec<String> {
        let mut kept = self.kept.borrow_mut();
        kept.extract_if(.., |lock| Rc::ptr_eq(&lock.worker, worker))
            .map(|lock| lock.id.clone())
            .collect()
    }
}

async fn unlock_or_kill(lock: &KeptLock) {
    let mut request = lock.worker.request(&Op::Unlock(lock.key), None);
    // Progress on other requests would extend the limit of `outcome`.
    if tokio::time::timeout(MAX_UNLOCK_TIME, request.outcome(MAX_UNLOCK_TIME))
        .await
        .is_err()
    {
        lock.worker.kill(Death::Stuck);
    }
}

async fn expire(session: &'static Session, key: LockKey) {
    let idle_time = session.policy.limits.lock_idle_time;
    let due = || {
        session
            .locks
            .kept
            .borrow()
            .iter()
            .find(|lock| lock.key == key)
            .map(|lock| lock.last_used + idle_time)
    };
    while let Some(due) = due().filter(|due| *due > Instant::now()) {
        tokio::time::sleep_until(due).await;
    }
    for lock in session.locks.release(session, |lock| lock.key == key).await {
        session.notify(Notice::Lost {
            grant: &lock.grant,
            locks: vec![lock.id.clone()],
            watches: Vec::new(),
        });
    }
}
