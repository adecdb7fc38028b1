//! Threads for long jobs. They start before seccomp, which forbids starting any.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::Context;
use crate::wire::{FromWorker, Reply, RequestId, WorkerError};

const STACK_BYTES: usize = 2 << 20;
const MAX_WAITING: usize = 4;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

thread_local! {
    /// The pool's threads count from 1.
    pub static THREAD_NUMBER: Cell<usize> = const { Cell::new(0) };
}

type Task = Box<dyn FnOnce() + Send>;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A fixed number of threads, and their tasks.
#[derive(Default)]
pub struct Pool {
    queue: Mutex<Queue>,
    wake: Condvar,
}

/// The tasks that no thread has taken yet.
#[derive(Default)]
struct Queue {
    tasks: VecDeque<Task>,
    threads: usize,
    idle: usize,
}

impl Pool {
    /// Returns once every thread has made its start-up calls, which the filter would not allow.
    pub fn start(&'static self, threads: usize) -> std::io::Result<()> {
        lock(&self.queue).threads = threads;
        let started: &Barrier = Box::leak(Box::new(Barrier::new(threads + 1)));
        for number in 1..=threads {
            let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
            builder.spawn(move || {
                THREAD_NUMBER.set(number);
                started.wait();
                loop {
                    self.next_task()();
                }
            })?;
        }
        started.wait();
        Ok(())
    }

    pub fn threads(&self) -> usize {
        lock(&self.queue).threads
    }

    fn next_task(&self) -> Task {
        let mut queue = lock(&self.queue);
        loop {
            if let Some(task) = queue.tasks.pop_front() {
                return task;
            }
            queue.idle += 1;
            let woken = self.wake.wait(queue);
            queue = woken.unwrap_or_else(PoisonError::into_inner);
            queue.idle -= 1;
        }
    }

    /// A worker without threads runs the task at once.
    pub fn submit(&self, task: impl FnOnce() + Send + 'static) {
        let mut queue = lock(&self.queue);
        if queue.threads == 0 {
            drop(queue);
            return task();
        }
        queue.tasks.push_back(Box::new(task));
        if queue.idle > 0 {
            drop(queue);
            self.wake.notify_one();
        }
    }

    /// For a task that holds descriptors until it has run, so that such tasks cannot pile up.
    pub fn submit_or_run(&self, task: impl FnOnce() + Send + 'static) {
        if lock(&self.queue).tasks.len() >= MAX_WAITING {
            return task();
        }
        self.submit(task);
    }
}

/// A request that may take long: it reports progress and can be cancelled.
pub struct Job {
    pub context: &'static Context,
    id: RequestId,
    cancelled: AtomicBool,
    done: AtomicU64,
    reported: Mutex<Instant>,
}

impl Job {
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    /// Counts work done. The coordinator takes a worker that reports nothing for stuck.
    pub fn advance(&self, amount: u64) {
        self.done.fetch_add(amount, Relaxed);
        let mut reported = lock(&self.reported);
        if reported.elapsed() >= PROGRESS_INTERVAL {
            *reported = Instant::now();
            let progress = FromWorker::Progress(self.id, self.done.load(Relaxed));
            self.context.sender.send(&progress);
        }
    }

    pub fn finish(&self, result: Result<Reply, WorkerError>) {
        let result = if self.is_cancelled() {
            Err(WorkerError::Cancelled)
        } else {
            result
        };
        self.context.sender.send(&FromWorker::Done(self.id, result));
    }
}

/// The running jobs, so that one can be cancelled.
#[derive(Default)]
pub struct Jobs(Vec<Weak<Job>>);

impl Jobs {
    pub fn start(&mut self, context: &'static Context, id: RequestId) -> Arc<Job> {
        let reported = Mutex::new(Instant::now());
        let job = Arc::new(Job {
            context,
            id,
            cancelled: false.into(),
            done: 0.into(),
            reported,
        });
        self.0.retain(|job| job.strong_count() > 0);
        self.0.push(Arc::downgrade(&job));
        job
    }

    pub fn cancel(&self, id: RequestId) {
        let running = self.0.iter().filter_map(Weak::upgrade);
        for job in running.filter(|job| job.id == id) {
            job.cancelled.store(true, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_tasks_hold_does_not_pile_up_behind_busy_threads() {
        let pool = Pool::default();
        lock(&pool.queue).threads = 1;
        let held = Arc::new(());

        for _ in 0..100 {
            let copy = Arc::clone(&held);
            pool.submit_or_run(move || drop(copy));
        }

        assert_eq!(Arc::strong_count(&held), 1 + MAX_WAITING);
    }
}
