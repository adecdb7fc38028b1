//! Forking, and shedding what a new process inherited.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal as NixSignal};
use nix::unistd::ForkResult;
use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit, Signal, set_dumpable_behavior};
use rustix::stdio;
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::checked;

unsafe extern "C" {
    static environ: *const *mut libc::c_char;
}

/// Runs `child` in a new process, which exits with its result and runs no destructor of the
/// parent's.
///
/// Call this only while there is no other thread: its locks would stay locked in the child.
pub fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    // SAFETY: every caller is single-threaded, so the child may allocate and take locks.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => {
            Pid::from_raw(child.as_raw()).ok_or_else(|| io::Error::other("no pid"))
        }
        ForkResult::Child => exit(catch_unwind(AssertUnwindSafe(child)).unwrap_or(101)),
    }
}

pub fn exit(code: i32) -> ! {
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(code) }
}

/// For a process that owns no other descriptor yet, or a forked child that never returns to their
/// owners.
pub fn close_all_except(keep: &[BorrowedFd]) -> io::Result<()> {
    let mut kept: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd() as u32).collect();
    kept.sort_unstable();
    let mut first = 0;
    for end in kept.into_iter().chain([u32::MAX]) {
        if first < end {
            // SAFETY: the closed descriptors have no owner, or one in a frame that this process
            // never returns to.
            checked(unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) })?;
        }
        first = end.saturating_add(1);
    }
    Ok(())
}

/// Lets go of all that a forked child inherited, except `keep`. The standard streams then lead to
/// `/dev/null`, so that no later descriptor gets their numbers.
pub fn detach(keep: &[BorrowedFd]) -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    stdio::dup2_stdin(&null)?;
    stdio::dup2_stdout(&null)?;
    if !keep.iter().any(|fd| fd.as_raw_fd() == libc::STDERR_FILENO) {
        stdio::dup2_stderr(&null)?;
    }
    drop(null);
    close_all_except(&[&[stdio::stdin(), stdio::stdout(), stdio::stderr()], keep].concat())
}

/// For a child that is about to exec.
pub fn close_on_exec_from(first: u32) -> io::Result<()> {
    let flag = libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: with this flag nothing is closed yet.
    checked(unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, flag) })?;
    Ok(())
}

/// Overwrites the values, since unsetting would leave the host's secrets in memory.
pub fn wipe_environment() {
    // SAFETY: the process is single-threaded, `environ` is null or a null-ended array of writable
    // strings, and no reference into them is alive: std copies what it reads.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            std::ptr::write_bytes(*entry, 0, libc::strlen(*entry));
            entry = entry.add(1);
        }
        libc::clearenv();
    }
}

/// Root included. `no_new_privs` keeps an exec from bringing them back.
pub fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    rustix::thread::set_no_new_privs(true)?;
    Ok(rustix::thread::set_capabilities(None, none)?)
}

/// No core file, and no ptrace or `/proc/PID/mem` from the user's other processes.
pub fn forbid_dumps() -> io::Result<()> {
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

pub fn allow_dumps() -> io::Result<()> {
    Ok(set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}

pub fn die_with(parent: Pid) -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // The parent may have died before the signal was armed.
    if rustix::process::getppid() != Some(parent) {
        return Err(io::Error::other("the parent has gone"));
    }
    Ok(())
}

/// Sets both limits to `most`, or to the hard limit where that is lower.
pub fn set_limit(resource: Resource, most: u64) -> io::Result<()> {
    let hard = rustix::process::getrlimit(resource).maximum;
    let maximum = Some(hard.unwrap_or(most).min(most));
    let current = maximum;
    Ok(rustix::process::setrlimit(
        resource,
        Rlimit { current, maximum },
    )?)
}

pub fn ignore_signals(signals: &[NixSignal]) -> io::Result<()> {
    set_handlers(signals, SigHandler::SigIgn)
}

pub fn default_signals(signals: &[NixSignal]) -> io::Result<()> {
    set_handlers(signals, SigHandler::SigDfl)
}

/// The signal then does nothing but end a waiting call with `EINTR`.
pub fn be_interrupted_by(signal: NixSignal) -> nix::Result<()> {
    extern "C" fn do_nothing(_: libc::c_int) {}
    let action = SigAction::new(
        SigHandler::Handler(do_nothing),
        SaFlags::empty(),
        SigSet::empty(),
    );
    // SAFETY: the handler does nothing.
    unsafe { nix::sys::signal::sigaction(signal, &action) }?;
    SigSet::from(signal).thread_unblock()
}

fn set_handlers(signals: &[NixSignal], handler: SigHandler) -> io::Result<()> {
    for signal in signals {
        // SAFETY: ignoring and the default action run none of our code.
        unsafe { nix::sys::signal::signal(*signal, handler) }?;
    }
    Ok(())
}

/// One arena, or glibc opens a file in `/proc` when a thread's heap shrinks. Higher thresholds
/// spare large replies their page faults.
pub fn tune_allocator() {
    // SAFETY: `mallopt` only sets parameters, and no other thread exists yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 3 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}
