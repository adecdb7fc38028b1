//! Tries the sandbox in a throw-away child process.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{Mode, OFlags};
use rustix::process::WaitOptions;
use seccompiler::SeccompAction;

use crate::policy::Ops;
use crate::sandbox::profile::{SyscallRule, WORKER, When};
use crate::sandbox::seccomp::Filters;
use crate::sandbox::{Confinement, Layers, process};
use crate::wire::spawn::Role;

pub struct Ending {
    /// What the child wrote to its pipe.
    pub report: String,
    pub code: Option<i32>,
    pub signal: Option<i32>,
}

/// Runs `work` in a child, with a pipe to report on. Call it only while there is one thread.
pub fn in_child(work: impl FnOnce(BorrowedFd) -> i32) -> io::Result<Ending> {
    let (mut reader, writer) = io::pipe()?;
    let pid = process::fork(|| work(writer.as_fd()))?;
    drop(writer);
    let mut report = String::new();
    reader.read_to_string(&mut report)?;
    let (_, status) = rustix::process::waitpid(Some(pid), WaitOptions::empty())?
        .ok_or(io::ErrorKind::NotFound)?;
    Ok(Ending {
        report,
        code: status.exit_status(),
        signal: status.terminating_signal(),
    })
}

fn attempt(what: &str, work: impl FnOnce(BorrowedFd) -> Result<(), String>) -> Result<(), String> {
    let report = |pipe: BorrowedFd, problem: String| {
        i32::from(rustix::io::write(pipe, problem.as_bytes()).is_ok())
    };
    match in_child(|pipe| work(pipe).map_or_else(|problem| report(pipe, problem), |()| 0)) {
        Ok(Ending { code: Some(0), .. }) => Ok(()),
        Ok(Ending { report, .. }) => Err(format!("{what} failed: {report}")),
        Err(error) => Err(format!("{what} could not start: {error}")),
    }
}

pub fn try_seccomp() -> Result<(), String> {
    attempt(
        "a trial seccomp filter (the kernel needs CONFIG_SECCOMP_FILTER)",
        |_| {
            let exit = SyscallRule {
                name: "exit_group",
                number: libc::SYS_exit_group,
                when: When(&[]),
                args: &[],
                errno: None,
                notify: false,
            };
            let filters = Filters::compile(
                &[exit],
                &|_| Vec::new(),
                SeccompAction::Errno(libc::EPERM as u32),
            );
            filters
                .and_then(|filters| filters.install())
                .map_err(|error| error.to_string())
        },
    )
}

/// Seals a worker that may only list `/`, and lets it exit.
pub fn try_worker() -> Result<(), String> {
    let parent = rustix::process::getpid();
    attempt("a trial worker", |socket| {
        let folder = rustix::fs::open("/", OFlags::PATH, Mode::empty())
            .map_err(|error| error.to_string())?;
        let confinement = Confinement {
            parent,
            coordinator: socket,
            gate_sockets: &[socket],
            folder,
            file: None,
            temp_name: b"",
            ops: Ops::LIST,
            role: Role::Worker,
        };
        confinement
            .enter(&WORKER, Layers::Both, || Ok(()))
            .map(drop)
            .map_err(|error| error.to_string())
    })
}
