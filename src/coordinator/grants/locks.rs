//! The locks that this connection keeps. The `flock` itself is in a worker.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::grant::{Checked, Grant};
use super::peer::{Notice, Peer};
use crate::config::Limits;
use crate::coordinator::error::{Code, Result};
use crate::coordinator::ipc::{Death, Worker};
use crate::policy::AbsPath;
use crate::util::random_uuid;
use crate::wire::{LockKey, Locking, Unlock};

/// How long a revocation waits for a wider grant's worker to unlock, before it kills that worker.
const MAX_UNLOCK_TIME: Duration = Duration::from_secs(1);

/// What a request says about locks.
#[derive(Clone, Debug, Default)]
pub struct LockOptions {
    pub keep: bool,
    pub id: Option<String>,
}

impl LockOptions {
    /// Lock for this operation only.
    pub const BRIEF: &LockOptions = &LockOptions {
        keep: false,
        id: None,
    };
}

pub struct KeptLock {
    pub id: String,
    /// It follows the file through renames.
    pub path: AbsPath,
    key: LockKey,
    taken_at: Checked,
    worker: Rc<Worker>,
    last_used: Instant,
    expiry: AbortHandle,
    _slot: Rc<()>,
}

impl KeptLock {
    /// If this fails, the worker is dead, and so is the lock.
    async fn unlock(&self) {
        let target = self.taken_at.target();
        let _ = self.worker.call(&target, &Unlock(self.key), None).await;
    }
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

pub struct Locks {
    limits: &'static Limits,
    peer: &'static Peer,
    kept: RefCell<Vec<KeptLock>>,
    /// Its count is the number of locks kept or being taken.
    slots: Rc<()>,
    last_key: Cell<LockKey>,
}

impl Locks {
    pub fn new(limits: &'static Limits, peer: &'static Peer) -> Locks {
        Locks {
            limits,
            peer,
            kept: RefCell::default(),
            slots: Rc::default(),
            last_key: Cell::new(0),
        }
    }

    pub fn holder(&self, path: &AbsPath) -> Option<Rc<Grant>> {
        let kept = self.kept.borrow();
        let lock = kept.iter().find(|lock| lock.path == *path)?;
        Some(Rc::clone(lock.taken_at.grant()))
    }

    /// The path and id of each lock at or beneath `top`.
    pub fn beneath(&self, top: &AbsPath) -> Vec<(AbsPath, String)> {
        let kept = self.kept.borrow();
        let inside = kept.iter().filter(|lock| top.covers(&lock.path));
        inside
            .map(|lock| (lock.path.clone(), lock.id.clone()))
            .collect()
    }

    pub fn path_of(&self, id: &str) -> Option<AbsPath> {
        let kept = self.kept.borrow();
        let lock = kept.iter().find(|lock| lock.id == id)?;
        Some(lock.path.clone())
    }

    pub fn claim(
        &self,
        path: &AbsPath,
        worker: &Rc<Worker>,
        options: &LockOptions,
    ) -> Result<Claim> {
        let kept = self.kept.borrow();
        match (kept.iter().find(|lock| lock.path == *path), &options.id) {
            (Some(lock), id) if id.as_ref() != Some(&lock.id) && options.keep => {
                let message = format!(
                    "{path} is locked by an earlier request; pass its lockId, or unlock it"
                );
                let error = Code::Locked.because(message);
                Err(error
                    .with("lockId", &*lock.id)
                    .with("lockedBy", "previous_operation"))
            }
            (held, Some(id)) if held.is_none_or(|lock| lock.id != *id) => {
                let message =
                    format!("that lock on {path} is not held; lock and read the file again");
                Err(Code::Conflict.because(message))
            }
            (Some(lock), _) if Rc::ptr_eq(&lock.worker, worker) => Ok(Claim {
                locking: Locking::Held(lock.key),
                ..Claim::default()
            }),
            (None, _) if options.keep => {
                let limit = self.limits.locks;
                if Rc::strong_count(&self.slots) > limit {
                    let message = format!("the session keeps {limit} locks already; unlock some");
                    return Err(Code::Quota.because(message));
                }
                self.last_key.update(|key| key + 1);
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
        &'static self,
        claim: Claim,
        at: &Checked,
        worker: &Rc<Worker>,
    ) -> Option<String> {
        let mut kept = self.kept.borrow_mut();
        match claim.locking {
            Locking::Keep(key) if worker.death().is_none() => {
                let id = format!("lock_{}", random_uuid().simple());
                kept.push(KeptLock {
                    id: id.clone(),
                    path: at.path().clone(),
                    key,
                    taken_at: at.clone(),
                    worker: Rc::clone(worker),
                    last_used: Instant::now(),
                    expiry: tokio::task::spawn_local(self.expire(key)).abort_handle(),
                    _slot: claim.slot,
                });
                Some(id)
            }
            Locking::Held(key) => {
                let lock = kept.iter_mut().find(|lock| lock.key == key)?;
                lock.last_used = Instant::now();
                Some(lock.id.clone())
            }
            Locking::Keep(_) | Locking::Brief => None,
        }
    }

    /// A lock goes with its file.
    pub fn follow_rename(&self, from: &AbsPath, to: &AbsPath) {
        for lock in self.kept.borrow_mut().iter_mut() {
            if let Some(moved) = lock.path.moved(from, to) {
                lock.path = moved;
            }
        }
    }

    /// Gives the lock on `path` the id that its holder knew before the file moved to another worker.
    pub fn keep_id(&self, path: &AbsPath, id: String) {
        let mut kept = self.kept.borrow_mut();
        if let Some(lock) = kept.iter_mut().find(|lock| lock.path == *path) {
            lock.id = id;
        }
    }

    fn take(&self, chosen: impl Fn(&KeptLock) -> bool) -> Vec<KeptLock> {
        let mut kept = self.kept.borrow_mut();
        kept.extract_if(.., |lock| chosen(lock)).collect()
    }

    /// Returns the released locks once their workers have let go.
    pub async fn release(&self, chosen: impl Fn(&KeptLock) -> bool) -> Vec<KeptLock> {
        let released = self.take(chosen);
        for lock in &released {
            lock.unlock().await;
        }
        released
    }

    /// For a revocation, which no worker may hold up.
    pub(super) async fn force_beneath(&self, top: &AbsPath) {
        let unlock_or_kill = async |lock: &KeptLock| {
            let unlocked = tokio::time::timeout(MAX_UNLOCK_TIME, lock.unlock());
            if unlocked.await.is_err() {
                lock.worker.kill(Death::Stuck);
            }
            // A killed worker has its locks until it has exited.
            if lock.worker.death().is_some() {
                lock.worker.gone.wait().await;
            }
        };
        let taken = self.take(|lock| top.covers(&lock.path));
        join_all(taken.iter().map(&unlock_or_kill)).await;
    }

    /// Returns the ids of the locks that died with `worker`.
    pub(super) fn forget(&self, worker: &Rc<Worker>) -> Vec<String> {
        let lost = self.take(|lock| Rc::ptr_eq(&lock.worker, worker));
        lost.iter().map(|lock| lock.id.clone()).collect()
    }

    async fn expire(&self, key: LockKey) {
        let due = || {
            let kept = self.kept.borrow();
            Some(kept.iter().find(|lock| lock.key == key)?.last_used + self.limits.lock_idle_time)
        };
        while let Some(due) = due().filter(|due| *due > Instant::now()) {
            tokio::time::sleep_until(due).await;
        }
        for lock in self.release(|lock| lock.key == key).await {
            let grant = lock.taken_at.grant();
            self.peer.notify(Notice::Lost {
                grant,
                locks: vec![lock.id.clone()],
                watches: Vec::new(),
            });
        }
    }
}
