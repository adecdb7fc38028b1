//! Starts someone else's program in its sandbox: a proxied server, a command or a wrapped host.

use std::io::{self};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::LazyLock;

use nix::sys::signal::{SigSet, Signal};
use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SocketType};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions};

use super::notify::{Listener, read_memory};
use crate::sandbox::{SealError, SealStep, process};
use crate::wire::packet::{receive, send, socket_pair};

/// A supervisor ignores these, and its children must not.
pub const IGNORED: [Signal; 2] = [Signal::SIGXFSZ, Signal::SIGIO];

/// The user's umask and limit on descriptors, which a parent may change for itself.
static INHERITED: LazyLock<(Mode, Rlimit)> = LazyLock::new(|| {
    let umask = rustix::process::umask(Mode::all());
    rustix::process::umask(umask);
    (umask, rustix::process::getrlimit(Resource::Nofile))
});

/// What the supervisor raises its own limit to.
pub fn descriptor_limit() -> u64 {
    INHERITED.1.maximum.unwrap_or(u64::MAX)
}

/// Makes this process the parent of every orphan beneath it. Call it before changing the umask or
/// the limit on descriptors.
pub fn become_parent() -> Result<(), SealError> {
    LazyLock::force(&INHERITED);
    process::default_signals(&[Signal::SIGCHLD]).step("take charge of reaping")?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).step("become a subreaper")
}

/// A sealed child, which runs nothing until it is released, and exits if this is dropped.
pub struct Child {
    pub pid: Pid,
    /// A proxied server has none.
    pub listener: Option<Listener>,
    socket: OwnedFd,
}

fn shed_parents_settings() -> Result<(), SealError> {
    process::close_on_exec_from(3).step("close inherited descriptors")?;
    process::default_signals(&IGNORED).step("reset signals")?;
    SigSet::empty().thread_set_mask().step("unblock signals")?;
    let (umask, descriptors) = *INHERITED;
    rustix::process::umask(umask);
    rustix::process::setrlimit(Resource::Nofile, descriptors).step("restore its limits")
}

/// The work of a child that is to become `command`. It returns only if it cannot.
pub fn exec(mut command: Command) -> impl FnOnce() -> Result<i32, String> {
    move || {
        let error = command.exec();
        let program = command.get_program().display();
        Err(format!("cannot run {program}: {error}"))
    }
}

impl Child {
    /// `seal` and `work` run in the child. `seal` gets our id, and `work` gives the exit code.
    pub fn fork(
        seal: impl FnOnce(Pid) -> Result<Option<Listener>, SealError>,
        work: impl FnOnce() -> Result<i32, String>,
    ) -> io::Result<Child> {
        LazyLock::force(&INHERITED);
        let (ours, theirs) = socket_pair(SocketType::SEQPACKET)?;
        let mut ours = Some(ours);
        let parent = rustix::process::getpid();
        let pid = process::fork(|| {
            ours.take();
            let sealed = shed_parents_settings().and_then(|()| seal(parent));
            run_when_released(theirs, sealed, work)
        })?;
        let mut child = Child {
            pid,
            listener: None,
            socket: ours.ok_or(io::ErrorKind::NotConnected)?,
        };
        if let Err(error) = child.take_listener() {
            child.abandon();
            return Err(error);
        }
        Ok(child)
    }

    fn take_listener(&mut self) -> io::Result<()> {
        let (sealed, mut descriptors) =
            receive::<Result<bool, String>>(&self.socket, RecvFlags::empty())?;
        if !sealed.map_err(io::Error::other)? {
            return Ok(());
        }
        let listener = descriptors.pop().ok_or(Errno::MFILE)?;
        self.listener = Some(Listener::adopt(listener));
        // The arguments of its calls lie in its memory. It is our copy, so it has our addresses.
        let address = std::ptr::from_ref(&INHERITED) as u64;
        if let Err(Errno::PERM | Errno::NOSYS) =
            read_memory(self.pid.as_raw_pid(), address, &mut [0])
        {
            return Err(io::Error::other(
                "grantfs may not read its own child's memory; set kernel.yama.ptrace_scope to 1, \
                 and allow process_vm_readv in a container",
            ));
        }
        Ok(())
    }

    /// A child without a listener has run its program by the time that this returns. One with a
    /// listener needs our answers for that, and reports a failure on its own stderr.
    pub fn release(self) -> io::Result<Option<Listener>> {
        send(&self.socket, &(), &[])?;
        if self.listener.is_some() {
            return Ok(self.listener);
        }
        match receive::<String>(&self.socket, RecvFlags::empty()) {
            Ok((problem, _)) => Err(io::Error::other(problem)),
            Err(_) => Ok(None),
        }
    }

    /// Ends and reaps a child that has not been released.
    pub fn abandon(self) {
        let _ = rustix::process::kill_process(self.pid, rustix::process::Signal::KILL);
        let _ = rustix::process::waitpid(Some(self.pid), WaitOptions::empty());
    }
}

fn run_when_released(
    socket: OwnedFd,
    sealed: Result<Option<Listener>, SealError>,
    work: impl FnOnce() -> Result<i32, String>,
) -> i32 {
    let listener = match sealed {
        Ok(listener) => listener,
        Err(error) => {
            let _ = send(&socket, &Err::<bool, _>(error.to_string()), &[]);
            return 1;
        }
    };
    let has_listener = listener.is_some();
    let descriptors = Vec::from_iter(listener.iter().map(AsFd::as_fd));
    if send(&socket, &Ok::<_, String>(has_listener), &descriptors).is_err() {
        return 1;
    }
    drop(listener);
    if receive::<()>(&socket, RecvFlags::empty()).is_err() {
        return 1;
    }
    let problem = match work() {
        Ok(code) => return code,
        Err(problem) => problem,
    };
    if has_listener {
        eprintln!("grantfs: {problem}");
    } else {
        let _ = send(&socket, &problem, &[]);
    }
    127
}
