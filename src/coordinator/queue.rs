//! Requests that touch one path take effect in arrival order. All others run side by side.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::sync::{Mutex, MutexGuard, SetOnce};

use crate::policy::AbsPath;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Waits for earlier changes, and holds up later ones.
    Read,
    /// Waits for earlier changes, and holds up nothing: a long walk must not stall a small write.
    Scan,
    Change,
}

struct Queued {
    access: Access,
    paths: RefCell<Vec<AbsPath>>,
    done: SetOnce<()>,
}

#[derive(Default)]
pub struct PathQueue {
    admission: Mutex<()>,
    /// Oldest first. A waiter waits only for older ones, so there is no deadlock.
    waiters: RefCell<Vec<Rc<Queued>>>,
}

/// A place in the queue, given up when dropped.
pub struct PathGuard {
    queue: &'static PathQueue,
    waiter: Rc<Queued>,
}

impl PathQueue {
    /// Requests pass one by one, in arrival order. A consent stays in it, so that those behind it wait.
    pub async fn admission(&self) -> MutexGuard<'_, ()> {
        self.admission.lock().await
    }

    pub fn join(&'static self, access: Access, paths: Vec<AbsPath>) -> PathGuard {
        let waiter = Rc::new(Queued {
            access,
            paths: RefCell::new(paths),
            done: SetOnce::new(),
        });
        self.waiters.borrow_mut().push(Rc::clone(&waiter));
        PathGuard {
            queue: self,
            waiter,
        }
    }
}

impl Queued {
    fn waits_for(&self, older: &Queued) -> bool {
        let theirs = older.paths.borrow();
        let overlap = |a: &AbsPath| theirs.iter().any(|b| a.covers(b) || b.covers(a));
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

    fn latest_obstacle(&self) -> Option<Rc<Queued>> {
        let waiters = self.queue.waiters.borrow();
        let place = waiters
            .iter()
            .rposition(|it| Rc::ptr_eq(it, &self.waiter))?;
        let mut older = waiters[..place].iter();
        older.rfind(|older| self.waiter.waits_for(older)).cloned()
    }
}

impl Drop for PathGuard {
    fn drop(&mut self) {
        let mut waiters = self.queue.waiters.borrow_mut();
        waiters.retain(|waiter| !Rc::ptr_eq(waiter, &self.waiter));
        let _ = self.waiter.done.set(());
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::Access::{Change, Read, Scan};
    use super::*;

    fn queue() -> &'static PathQueue {
        Box::leak(Box::default())
    }

    fn join(queue: &'static PathQueue, access: Access, paths: &[&str]) -> PathGuard {
        let paths = paths.iter().map(|path| AbsPath::root().join(path));
        queue.join(access, paths.collect())
    }

    fn is_ready(future: impl Future) -> bool {
        future.now_or_never().is_some()
    }

    #[test]
    fn everything_waits_for_a_change_and_a_change_waits_for_a_read() {
        // Whether a later read, scan and change wait.
        for (first, expected) in [
            (Read, [false, false, true]),
            (Scan, [false, false, false]),
            (Change, [true, true, true]),
        ] {
            let queue = queue();
            let _first = join(queue, first, &["/a"]);
            let waits = |later| !is_ready(join(queue, later, &["/a"]).wait());
            assert_eq!([Read, Scan, Change].map(waits), expected);
        }
    }

    #[test]
    fn paths_clash_when_one_covers_the_other() {
        let queue = queue();
        let _first = join(queue, Change, &["/a/b", "/x"]);
        let waits = |paths: &[&str]| !is_ready(join(queue, Change, paths).wait());

        for path in ["/", "/a", "/a/b", "/a/b/c", "/x"] {
            assert!(waits(&["/other", path]), "{path}");
        }
        assert!(!waits(&["/a/bc", "/a/c", "/b"]));
        assert!(!waits(&[]));
    }

    #[test]
    fn a_request_goes_on_once_every_older_one_has_left_in_whatever_order() {
        let queue = queue();
        let [first, second, third] = [Change; 3].map(|access| join(queue, access, &["/a"]));
        assert!(is_ready(first.wait()));
        let mut waiting = pin!(third.wait());
        assert!(!is_ready(&mut waiting));

        drop(second);
        assert!(!is_ready(&mut waiting));
        drop(first);
        assert!(is_ready(&mut waiting));
    }

    #[test]
    fn a_read_does_not_overtake_a_waiting_change() {
        let queue = queue();
        let [_read, change, later] =
            [Read, Change, Read].map(|access| join(queue, access, &["/a"]));

        assert!(!is_ready(later.wait()));
        drop(change);
        assert!(is_ready(later.wait()));
    }

    #[test]
    fn two_requests_whose_links_lead_to_each_others_paths_do_not_deadlock() {
        let queue = queue();
        let older = join(queue, Change, &["/a"]);
        let newer = join(queue, Change, &["/b"]);
        let [a, b] = ["/a", "/b"].map(|path| AbsPath::root().join(path));

        let mut following = pin!(newer.extend(&a));
        assert!(!is_ready(&mut following));
        assert!(is_ready(older.extend(&b)));
        drop(older);
        assert!(is_ready(&mut following));
    }

    #[test]
    fn requests_are_admitted_one_by_one_in_arrival_order() {
        let queue = queue();
        let first = queue.admission().now_or_never().unwrap();
        let mut second = pin!(queue.admission());
        let mut third = pin!(queue.admission());
        assert!(!is_ready(&mut second) && !is_ready(&mut third));

        drop(first);
        assert!(!is_ready(&mut third));
        assert!(is_ready(&mut second));
        assert!(is_ready(&mut third));
    }
}
