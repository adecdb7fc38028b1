//! Traces every process of every tree, for signals only, so that none outlives the supervisor.
//!
//! A traced thread keeps its id until we have collected its exit, so an id in these tables never
//! means a stranger.
//!
//! For a revocation all trees are stopped. A process is killed if it holds something revoked by a
//! descriptor, a mapping, a watch or its working folder, or if it cannot be inspected.

mod holdings;
#[allow(unsafe_code)]
mod ptrace;
mod umasks;

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};

use super::access::Access;
use super::notify::Call;
use super::procfs::Thread;
use crate::sandbox::profile::COMMAND;
use crate::wire::command::Ending;
use crate::wire::supervisor::TreeId;
use holdings::Holding;
use ptrace::Resume;
use umasks::Umasks;

/// How long a revocation waits for threads to stop, and then for the killed ones to go.
const PATIENCE: Duration = Duration::from_secs(2);
/// These can wait until a parked call is over.
const PATIENT_SIGNALS: [i32; 6] = [
    libc::SIGCHLD,
    libc::SIGCONT,
    libc::SIGURG,
    libc::SIGWINCH,
    libc::SIGPROF,
    libc::SIGVTALRM,
];

pub enum Event {
    /// The tree's first process has ended. The others may live on.
    Ended(TreeId, Ending),
    /// The tree's first process has stopped, as for Ctrl-Z.
    Stopped(TreeId),
    /// The tree's last process has gone.
    Empty(TreeId),
}

struct Traced {
    /// `None` once it has ended.
    first: Option<i32>,
    tasks: usize,
    most_tasks: usize,
    is_killed: bool,
}

/// A process or a thread.
#[derive(Default)]
struct Task {
    tree: TreeId,
    process: i32,
    /// It is stopped by job control.
    is_listening: bool,
    /// Its latest trapped call really waits, so a signal may end that with `EINTR`.
    may_be_interrupted: bool,
    was_restarted: bool,
    /// It uses its parent's memory until it runs a program. The two reports come in either order.
    is_vforked: bool,
    has_run_program: bool,
}

#[derive(Default)]
pub struct Tracer {
    trees: HashMap<TreeId, Traced>,
    tasks: HashMap<i32, Task>,
    /// The threads that wait for us to let them go on.
    held: HashMap<i32, Resume>,
    events: Vec<Event>,
    pub umasks: Umasks,
}

impl Tracer {
    /// `child` is dumpable, and has started nothing yet.
    pub fn seize(&mut self, tree: TreeId, child: Pid) -> io::Result<()> {
        let child = child.as_raw_pid();
        ptrace::seize(child)?;
        let empty = Traced {
            first: Some(child),
            tasks: 0,
            most_tasks: usize::MAX,
            is_killed: false,
        };
        self.trees.insert(tree, empty);
        self.add(tree, child, child);
        Ok(())
    }

    /// With more processes and threads than this, the tree is killed, and ends as `OverLimit`.
    pub fn limit(&mut self, tree: TreeId, most_tasks: usize) {
        if let Some(tree) = self.trees.get_mut(&tree) {
            tree.most_tasks = most_tasks;
        }
    }

    /// Handles every stop and exit that is pending. Call it after each `SIGCHLD`.
    pub fn poll(&mut self) -> Vec<Event> {
        self.collect();
        self.release();
        std::mem::take(&mut self.events)
    }

    /// Kills each of its processes, and any that they have just started. `Empty` follows.
    pub fn kill(&mut self, tree: TreeId) {
        let Some(known) = self.trees.get_mut(&tree) else {
            return;
        };
        known.is_killed = true;
        for (thread, task) in &self.tasks {
            if task.tree == tree {
                kill(*thread);
            }
        }
    }

    /// Sends it to the tree's first process.
    pub fn signal(&self, tree: TreeId, signal: Signal) {
        let first = self.trees.get(&tree).and_then(|tree| tree.first);
        if let Some(first) = first.and_then(Pid::from_raw) {
            let _ = rustix::process::kill_process(first, signal);
        }
    }

    pub fn all_processes(&self) -> HashSet<i32> {
        self.tasks.values().map(|task| task.process).collect()
    }

    /// Those that have not been killed.
    pub fn living_trees(&self) -> Vec<TreeId> {
        let living = self.trees.iter().filter(|(_, tree)| !tree.is_killed);
        living.map(|(id, _)| *id).collect()
    }

    /// The threads of each of its processes that has memory of its own.
    pub fn address_spaces(&self, tree: TreeId) -> Vec<Vec<Thread>> {
        let mut processes: HashMap<i32, Vec<Thread>> = HashMap::new();
        for (thread, task) in &self.tasks {
            if task.tree == tree && (!task.is_vforked || task.has_run_program) {
                let threads = processes.entry(task.process).or_default();
                threads.push(Thread(*thread));
            }
        }
        processes.into_values().collect()
    }

    pub fn tree_of(&self, thread: i32) -> Option<TreeId> {
        self.tasks.get(&thread).map(|task| task.tree)
    }

    /// Call it for each call that is received. `flock` goes on to the kernel and waits there, and
    /// programs end that wait with an alarm.
    pub fn note_call(&mut self, call: &Call) {
        if let Some(task) = self.tasks.get_mut(&call.thread) {
            let never_waits = (libc::LOCK_NB | libc::LOCK_UN) as u64;
            task.may_be_interrupted =
                call.number == libc::SYS_flock && call.args[1] & never_waits == 0;
        }
    }

    /// Whether a signal has restarted one of its trapped calls since the last question.
    pub fn take_restarted(&mut self, thread: i32) -> bool {
        let task = self.tasks.get_mut(&thread);
        task.is_some_and(|task| std::mem::take(&mut task.was_restarted))
    }

    /// Whether a signal waits for a thread whose call is parked.
    pub fn has_pending_signal(&self, thread: i32) -> bool {
        let status = Thread(thread).status();
        let set = |name| status.number(name, 16).unwrap_or(0);
        let mut pending = (set("SigPnd") | set("ShdPnd")) & !set("SigBlk") & !set("SigIgn");
        for signal in PATIENT_SIGNALS {
            pending &= !(1 << (signal - 1));
        }
        pending != 0
    }

    /// The answer for a parked call with a pending signal. The kernel makes `EINTR` of it, or
    /// repeats the call, as it does for any call that waits. One that is not interruptible is
    /// always repeated.
    pub fn interrupt(&mut self, call: &Call) -> Errno {
        if let Some(task) = self.tasks.get_mut(&call.thread) {
            task.may_be_interrupted = call.is_interruptible;
        }
        // Another thread may take the signal. Without a stop, this one would then see the answer.
        ptrace::interrupt(call.thread);
        Errno::from_raw_os_error(ptrace::ERESTARTSYS)
    }

    /// Returns once no process is left that holds what `access` does not let it keep. Call `poll`
    /// afterwards.
    pub fn revoke(&mut self, access: &Access) {
        for (thread, task) in &self.tasks {
            if !task.is_listening {
                ptrace::interrupt(*thread);
            }
        }
        self.collect_until(|tracer| tracer.tasks.keys().all(|it| tracer.is_still(*it)));

        let doomed = self.holders(access);
        doomed.iter().copied().for_each(kill);
        self.collect_until(|tracer| !doomed.iter().any(|it| tracer.tasks.contains_key(it)));
        self.release();
    }

    /// The processes that a revocation must end. One that cannot be inspected is among them.
    fn holders(&self, access: &Access) -> HashSet<i32> {
        let mut holders = HashSet::new();
        let mut inspected = HashSet::new();
        for (&thread, task) in &self.tasks {
            let is_first = !inspected.contains(&task.process);
            let holding = match self.is_still(thread) {
                true => holdings::inspect(thread, is_first, access),
                false => Ok(Holding::Revoked),
            };
            if Thread(thread).has_exited() {
                continue;
            }
            inspected.insert(task.process);
            match holding {
                Ok(Holding::Allowed) => {}
                Ok(Holding::InFlight) => {
                    let tree = self.tasks.values().filter(|it| it.tree == task.tree);
                    holders.extend(tree.map(|it| it.process));
                }
                Ok(Holding::Revoked) | Err(_) => drop(holders.insert(task.process)),
            }
        }
        holders
    }

    /// After an interrupt: whether what it holds can no longer change. A thread that waits for our
    /// answer, or for its `vfork` child, stops only when that wait is over.
    fn is_still(&self, thread: i32) -> bool {
        let waits = |number| is_trapped(number) || is_fork(number);
        self.held.contains_key(&thread)
            || self.tasks[&thread].is_listening
            || Thread(thread).call().is_some_and(waits)
            || Thread(thread).has_exited()
    }

    fn collect_until(&mut self, is_done: impl Fn(&Tracer) -> bool) {
        let start = Instant::now();
        self.collect();
        while !is_done(self) && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
            self.collect();
        }
    }

    /// No thread goes on meanwhile, so a busy tree cannot keep us here.
    fn collect(&mut self) {
        while let Ok(Some((thread, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            match status.stopping_signal() {
                Some(signal) => self.stopped(thread.as_raw_pid(), status.as_raw() >> 16, signal),
                None => self.exited(thread.as_raw_pid(), status),
            }
        }
    }

    fn release(&mut self) {
        for (thread, how) in self.held.drain() {
            ptrace::resume(thread, how);
        }
    }

    fn stopped(&mut self, thread: i32, event: i32, signal: i32) {
        if !self.tasks.contains_key(&thread) {
            self.adopt(thread);
        }
        let Some(task) = self.tasks.get_mut(&thread) else {
            return kill(thread);
        };
        let (tree, process) = (task.tree, task.process);
        let is_job_stop = event == libc::PTRACE_EVENT_STOP && signal != libc::SIGTRAP;
        let was_listening = std::mem::replace(&mut task.is_listening, is_job_stop);
        let mut how = Resume::Continue(0);
        match event {
            0 => {
                if !std::mem::take(&mut task.may_be_interrupted) {
                    task.was_restarted |= ptrace::restart_call(thread, is_trapped);
                }
                #[cfg(target_arch = "x86_64")]
                ptrace::restart_endless_wait(thread);
                how = Resume::Continue(signal);
            }
            libc::PTRACE_EVENT_STOP if is_job_stop => {
                if !was_listening && self.trees[&tree].first == Some(thread) {
                    self.events.push(Event::Stopped(tree));
                }
                how = Resume::Listen;
            }
            libc::PTRACE_EVENT_STOP => {}
            libc::PTRACE_EVENT_EXEC => {
                task.has_run_program = true;
                self.umasks.forget(thread);
                // A thread that runs a program takes its leader's id, and reports no exit.
                if let Some(former) = ptrace::other_thread(thread).filter(|it| *it != thread) {
                    self.remove(former);
                }
            }
            _ => self.forked(tree, process, thread, event),
        }
        self.held.insert(thread, how);
    }

    fn forked(&mut self, tree: TreeId, process: i32, parent: i32, event: i32) {
        let Some(child) = ptrace::other_thread(parent) else {
            return;
        };
        // It may have been adopted, and may even have ended.
        if !self.tasks.contains_key(&child) && ptrace::is_traced(child) {
            match ptrace::is_thread_of(process, child) {
                true => self.add(tree, process, child),
                false => self.add(tree, child, child),
            }
        }
        if let Some(task) = self.tasks.get_mut(&child) {
            task.is_vforked = event == libc::PTRACE_EVENT_VFORK;
        }
    }

    /// For a new thread that has stopped before its parent has reported it. If that parent has
    /// been killed meanwhile, the thread stays unknown.
    fn adopt(&mut self, thread: i32) {
        let status = Thread(thread).status();
        let Some(process) = status.id("Tgid") else {
            return;
        };
        let parent = match process == thread {
            true => status.id("PPid"),
            false => Some(process),
        };
        if let Some(tree) = parent.and_then(|parent| self.tree_of(parent)) {
            self.add(tree, process, thread);
        }
    }

    fn add(&mut self, id: TreeId, process: i32, thread: i32) {
        let Some(tree) = self.trees.get_mut(&id) else {
            return kill(thread);
        };
        let task = Task {
            tree: id,
            process,
            ..Task::default()
        };
        self.tasks.insert(thread, task);
        tree.tasks += 1;
        if tree.is_killed {
            kill(thread);
        } else if tree.tasks > tree.most_tasks {
            let ending = Ending::OverLimit(format!(
                "it had over {} processes and threads; the user can raise limits.command_processes",
                tree.most_tasks
            ));
            tree.first = None;
            self.events.push(Event::Ended(id, ending));
            self.kill(id);
        }
    }

    fn exited(&mut self, thread: i32, status: WaitStatus) {
        let Some(id) = self.tree_of(thread) else {
            return;
        };
        let ending = match status.terminating_signal() {
            Some(signal) => Ending::Signalled(signal),
            None => Ending::Exited(status.exit_status().unwrap_or(1)),
        };
        if let Some(tree) = self.trees.get_mut(&id)
            && tree.first.take_if(|first| *first == thread).is_some()
        {
            self.events.push(Event::Ended(id, ending));
        }
        if status.signaled() {
            // A thread that is killed in its exec never reports that it has given up its id.
            let threads = self.tasks.iter().filter(|(_, task)| task.process == thread);
            for former in Vec::from_iter(threads.map(|(former, _)| *former)) {
                self.remove(former);
            }
        }
        self.remove(thread);
    }

    fn remove(&mut self, thread: i32) {
        self.held.remove(&thread);
        self.umasks.forget(thread);
        let Some(task) = self.tasks.remove(&thread) else {
            return;
        };
        let Some(tree) = self.trees.get_mut(&task.tree) else {
            return;
        };
        tree.tasks -= 1;
        if tree.tasks == 0 {
            self.trees.remove(&task.tree);
            self.events.push(Event::Empty(task.tree));
        }
    }
}

/// It ends the thread's whole process.
fn kill(thread: i32) {
    if let Some(thread) = Pid::from_raw(thread) {
        let _ = rustix::process::kill_process(thread, Signal::KILL);
    }
}

fn is_trapped(number: i64) -> bool {
    let mut rules = COMMAND.seccomp.iter();
    rules.any(|rule| rule.notify && rule.number == number)
}

fn is_fork(number: i64) -> bool {
    #[cfg(target_arch = "x86_64")]
    if number == libc::SYS_vfork {
        return true;
    }
    number == libc::SYS_clone
}
