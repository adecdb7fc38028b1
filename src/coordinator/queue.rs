//! Requests that touch one path take effect in arrival order. All others run side by side.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::sync::{Mutex, MutexGuard};

use crate::io::Flag;
use crate::policy::AbsPath;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Waits for earlier changes, and holds up later ones.
    Read,
    /// Waits for earlier changes, and holds up nothing: a long walk must not stall a small write.
    Scan,
    Change,
}

struct Waiter {
    access: Access,
    paths: RefCell<Vec<AbsPath>>,
    done: Flag,
}

#[derive(Default)]
pub struct PathQueue {
    admission: Mutex<()>,
    /// Oldest first. A waiter waits only for older ones, so there is no deadlock.
    waiters: RefCell<Vec<Rc<Waiter>>>,
}

/// A place in the queue, given up when dropped.
pub struct PathGuard {
    queue: &'static PathQueue,
    waiter: Rc<Waiter>,
}

impl PathQueue {
    /// Requests pass one by one, in arrival order. A consent stays in it, so that those behind it wait.
    pub async fn admission(&self) -> MutexGuard<'_, ()> {
        self.admission.lock().await
    }

    pub fn join(&'static self, access: Access, paths: Vec<AbsPath>) -> PathGuard {
        let waiter = Rc::new(Waiter {
            access,
            paths: RefCell::new(paths),
            done: Flag::default(),
        });
        self.waiters.borrow_mut().push(Rc::clone(&waiter));
        PathGuard {
            queue: self,
            waiter,
        }
    }
}

impl Waiter {
    fn waits_for(&self, older: &Waiter) -> bool {
        let overlap = |a: &AbsPath| {
            older
                .paths
                .borrow()
                .iter()
                .any(|b| a.covers(b) || b.covers(a))
        };
        let clash = matches!(
            (older.access, self.access),
            (Access::Change, _) | (Access::Read, Access::Change)
        );
        clash && self.paths.borrow().iter().any(overlap)
    }
}

impl PathGuard {
    pub async fn wait(&self) {
        while let Some(older) = self.latest_obstacle() {
            older.done.wait().await;
        }
    }

    /// A link has shown that the request touches `path` too.
    pub async fn extend(&self, path: &AbsPath) {
        self.waiter.paths.borrow_mut().push(path.clone());
        self.wait().await;
    }

    fn latest_obstacle(&self) -> Option<Rc<Waiter>> {
        let waiters = self.queue.waiters.borrow();
        let older = waiters
            .iter()
            .rev()
            .skip_while(|waiter| !Rc::ptr_eq(waiter, &self.waiter))
            .skip(1);
        older
            .into_iter()
            .find(|older| self.waiter.waits_for(older))
            .cloned()
    }
}

impl Drop for PathGuard {
    fn drop(&mut self) {
        self.queue
            .waiters
            .borrow_mut()
            .retain(|waiter| !Rc::ptr_eq(waiter, &self.waiter));
        self.waiter.done.raise();
    }
}
