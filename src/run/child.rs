//! Starts a program in the sandbox, and ends it with all its descendants.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{SigSet, Signal};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SocketType};
use rustix::process::{Pid, PidfdFlags, Resource, WaitOptions, WaitStatus};

use super::CommandConfinement;
use super::notify::{Answer, Listener};
use crate::run::descendants;
use crate::sandbox::{self, Layers, SealStep, process};
use crate::wire::packet::{receive, send, socket_pair};

/// Dropping it kills every descendant of this process.
pub struct Child {
    pub process: Process,
    pub listener: Listener,
}

/// Makes this process the parent of every orphan beneath it.
pub fn adopt_orphans() -> Result<(), sandbox::SealError> {
    process::default_signals(&[Signal::SIGCHLD]).step("take charge of reaping")?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).step("become a subreaper")
}

pub struct Sealing<'a, P> {
    pub confinement: &'a CommandConfinement,
    /// The files in the grants that it may run.
    pub programs: P,
    pub limits: &'a [(Resource, u64)],
    /// Only the self-test leaves one out.
    pub layers: Layers,
}

/// A child of this process.
pub struct Process {
    pid: Pid,
    /// Readable once it has exited.
    pub exit: OwnedFd,
}

impl Process {
    pub fn of(pid: Pid) -> Result<Process, Errno> {
        let exit = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        Ok(Process { pid, exit })
    }

    /// Reaps whatever has ended, and returns this one's status if it has, or has stopped.
    pub fn reap(&self) -> Option<WaitStatus> {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED;
        let mut ended = std::iter::from_fn(|| rustix::process::wait(options).ok()?);
        ended
            .find(|(pid, _)| *pid == self.pid)
            .map(|(_, status)| status)
    }
}

impl Child {
    pub fn start(
        mut command: Command,
        sealing: Sealing<impl Iterator<Item = OwnedFd>>,
    ) -> Result<Child, String> {
        Child::fork(sealing, move || {
            let error = command.exec();
            eprintln!(
                "grantfs: cannot run {}: {error}",
                command.get_program().display()
            );
            127
        })
    }

    /// `work` runs in the sandbox, and must begin by opening or running a file.
    pub fn fork(
        sealing: Sealing<impl Iterator<Item = OwnedFd>>,
        work: impl FnOnce() -> i32,
    ) -> Result<Child, String> {
        let Sealing {
            confinement,
            programs,
            limits,
            layers,
        } = sealing;
        let cannot =
            |error: &dyn std::fmt::Display| format!("the sandbox cannot be started: {error}");
        let (ours, theirs) = socket_pair(SocketType::SEQPACKET).map_err(|error| cannot(&error))?;
        let parent = rustix::process::getpid();
        let pid = process::fork(move || {
            let seal = || {
                process::close_on_exec_from(3).step("close inherited descriptors")?;
                process::default_signals(&[Signal::SIGXFSZ]).step("reset signals")?;
                SigSet::empty().thread_set_mask().step("unblock signals")?;
                for (resource, most) in limits {
                    process::set_limit(*resource, *most).step("set its limits")?;
                }
                confinement.enter(programs, parent, layers)
            };
            let sealed = seal().map_err(|error| error.to_string());
            let listener = Vec::from_iter(sealed.iter().flatten().map(AsFd::as_fd));
            if send(&theirs, &sealed.as_ref().map(drop), &listener).is_err() || sealed.is_err() {
                return 1;
            }
            work()
        });
        let pid = pid.map_err(|error| cannot(&error))?;
        Child::adopt(pid, &ours).map_err(|problem| {
            descendants::end_all();
            cannot(&problem)
        })
    }

    fn adopt(pid: Pid, socket: &OwnedFd) -> Result<Child, String> {
        let received = receive::<Result<(), String>>(socket, RecvFlags::empty());
        let (sealed, mut descriptors) = received.map_err(|error| error.to_string())?;
        sealed?;
        let listener = Listener::adopt(descriptors.pop().ok_or("no descriptor is left")?);
        let process = Process::of(pid).map_err(|errno| errno.to_string())?;
        // Its first call shows whether paths can be read from it at all.
        let first = listener.receive().ok_or("it died at once")?;
        if matches!(
            first.read(first.args[1], &mut [0]),
            Err(Errno::PERM | Errno::NOSYS)
        ) {
            return Err("grantfs may not read its own child's memory; set \
                        kernel.yama.ptrace_scope to 1, and allow process_vm_readv in a container"
                .into());
        }
        listener.answer(&first, Answer::Continue);
        Ok(Child { process, listener })
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        descendants::end_all();
    }
}
