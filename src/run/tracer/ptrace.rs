//! The ptrace requests that the tracer makes. A request for a thread that has just been killed
//! fails, and its exit is reported next, so most errors are dropped.

use std::io;

use libc::{c_int, c_long, user_regs_struct as Registers};
use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions};

/// What an interrupted call returns inside the kernel. A handler without `SA_RESTART` turns it
/// into `EINTR`.
pub const ERESTARTSYS: i32 = 512;

const OPTIONS: c_int = libc::PTRACE_O_EXITKILL
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC;

#[derive(Clone, Copy, PartialEq)]
pub enum Resume {
    /// With this signal, or with none if it is 0.
    Continue(c_int),
    /// It stays stopped until `SIGCONT`, as if it were not traced.
    Listen,
}

/// For the requests that take no pointer.
fn request(request: c_long, thread: i32, data: c_int) -> io::Result<()> {
    let (thread, data) = (c_long::from(thread), c_long::from(data));
    // SAFETY: these requests touch none of our memory.
    match unsafe { libc::syscall(libc::SYS_ptrace, request, thread, 0usize, data) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

pub fn seize(thread: i32) -> io::Result<()> {
    request(libc::PTRACE_SEIZE as c_long, thread, OPTIONS)
}

/// It stops before it runs any more of its own code.
pub fn interrupt(thread: i32) {
    let _ = request(libc::PTRACE_INTERRUPT as c_long, thread, 0);
}

pub fn resume(thread: i32, how: Resume) {
    let _ = match how {
        Resume::Continue(signal) => request(libc::PTRACE_CONT as c_long, thread, signal),
        Resume::Listen => request(libc::PTRACE_LISTEN as c_long, thread, 0),
    };
}

/// The thread that it has started, or the id that it had before its exec.
pub fn other_thread(thread: i32) -> Option<i32> {
    let mut message: libc::c_ulong = 0;
    // SAFETY: the kernel writes one `c_ulong`.
    let result =
        unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, thread, 0usize, &raw mut message) };
    (result == 0).then_some(message as i32)
}

/// Whether it is ours, and its exit is still to be collected.
pub fn is_traced(thread: i32) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let look = |pid| rustix::process::waitid(WaitId::Pid(pid), options).err();
    Pid::from_raw(thread).is_some_and(|pid| look(pid) != Some(Errno::CHILD))
}

pub fn is_thread_of(process: i32, thread: i32) -> bool {
    // SAFETY: it takes only numbers, and signal 0 is not sent.
    unsafe { libc::syscall(libc::SYS_tgkill, process, thread, 0) == 0 }
}

/// At a signal's stop: if the signal has interrupted one of these calls, the call is made again
/// after the handler, with or without `SA_RESTART`.
pub fn restart_call(thread: i32, is_meant: fn(i64) -> bool) -> bool {
    change_registers(thread, |it| force_restart(thread, it, is_meant))
}

/// A traced thread is woken even by a signal that it ignores, and these calls then give `EINTR`.
/// Unless a handler runs, one without a timeout is made again. A timeout would start afresh.
#[cfg(target_arch = "x86_64")]
pub fn restart_endless_wait(thread: i32) {
    const ERESTARTNOHAND: i64 = 514;
    change_registers(thread, |registers| {
        let is_endless = match registers.orig_rax as i64 {
            libc::SYS_epoll_wait | libc::SYS_epoll_pwait => (registers.r10 as c_int) < 0,
            libc::SYS_epoll_pwait2 => registers.r10 == 0,
            libc::SYS_rt_sigtimedwait => registers.rdx == 0,
            _ => false,
        };
        let was_interrupted = registers.rax as i64 == -i64::from(libc::EINTR);
        registers.rax = -ERESTARTNOHAND as u64;
        is_endless && was_interrupted
    });
}

/// They are written back if `change` returns true.
fn change_registers(thread: i32, change: impl FnOnce(&mut Registers) -> bool) -> bool {
    // SAFETY: the struct holds only integers.
    let mut registers: Registers = unsafe { std::mem::zeroed() };
    exchange(libc::PTRACE_GETREGSET as c_long, thread, &mut registers)
        && change(&mut registers)
        && exchange(libc::PTRACE_SETREGSET as c_long, thread, &mut registers)
}

fn exchange(request: c_long, thread: i32, registers: &mut Registers) -> bool {
    let mut buffer = libc::iovec {
        iov_len: size_of_val(registers),
        iov_base: std::ptr::from_mut(registers).cast(),
    };
    let (thread, set) = (c_long::from(thread), c_long::from(libc::NT_PRSTATUS));
    // SAFETY: the kernel stays within the buffer, which holds only integers.
    unsafe { libc::syscall(libc::SYS_ptrace, request, thread, set, &raw mut buffer) == 0 }
}

#[cfg(target_arch = "x86_64")]
fn force_restart(_thread: i32, registers: &mut Registers, is_meant: fn(i64) -> bool) -> bool {
    const ERESTARTNOINTR: i64 = 513;
    if registers.rax as i64 != -i64::from(ERESTARTSYS) || !is_meant(registers.orig_rax as i64) {
        return false;
    }
    registers.rax = -ERESTARTNOINTR as u64;
    true
}

/// Here the kernel has already gone back to the call's instruction, and keeps the result to
/// itself. It gives `EINTR` only if the program counter is still the same. A tag in the top byte
/// makes it differ, and the processor drops the tag.
#[cfg(target_arch = "aarch64")]
fn force_restart(thread: i32, registers: &mut Registers, is_meant: fn(i64) -> bool) -> bool {
    const SVC: u32 = 0xd400_0001;
    if !is_meant(registers.regs[8] as i64) {
        return false;
    }
    // SAFETY: the address is the thread's, and the C library returns what is there.
    let code = unsafe { libc::ptrace(libc::PTRACE_PEEKTEXT, thread, registers.pc, 0usize) };
    registers.pc |= 1 << 56;
    code as u32 == SVC
}
