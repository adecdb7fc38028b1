//! Tries the sandbox in a throw-away child process.

use std::error::Error;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{Mode, OFlags};
use rustix::process::WaitOptions;
use seccompiler::SeccompAction;

use super::NOT_SEALED;
use crate::policy::Ops;
use crate::sandbox::profile::{SyscallRule, WORKER, When};
use crate::sandbox::seccomp::Filters;
use crate::sandbox::{Confinement, Layers, process};
use crate::wire::spawn::Role;

pub struct ChildEnding {
    /// What the child wrote to its pipe.
    pub report: String,
    pub code: Option<i32>,
    pub signal: Option<i32>,
}

/// An exit code, or why the child could not seal itself.
type Trial = Result<i32, Box<dyn Error>>;

/// Runs `work` in a child, with a pipe to report on. Call it only while there is one thread.
pub fn in_child(work: impl FnOnce(BorrowedFd) -> Trial) -> io::Result<ChildEnding> {
    let (mut reader, writer) = io::pipe()?;
    let pid = process::fork(|| {
        work(writer.as_fd()).unwrap_or_else(|problem| {
            let _ = rustix::io::write(&writer, problem.to_string().as_bytes());
            NOT_SEALED
        })
    })?;
    drop(writer);
    let mut report = String::new();
    reader.read_to_string(&mut report)?;
    let (_, status) = rustix::process::waitpid(Some(pid), WaitOptions::empty())?
        .ok_or(io::ErrorKind::NotFound)?;
    Ok(ChildEnding {
        report,
        code: status.exit_status(),
        signal: status.terminating_signal(),
    })
}

fn attempt(what: &str, work: impl FnOnce(BorrowedFd) -> Trial) -> Result<(), String> {
    let ending = in_child(work).map_err(|error| format!("{what} could not start: {error}"))?;
    match ending.code {
        Some(0) => Ok(()),
        _ => Err(format!("{what} failed: {}", ending.report)),
    }
}

pub fn try_seccomp() -> Result<(), String> {
    let what = "a trial seccomp filter (the kernel needs CONFIG_SECCOMP_FILTER)";
    attempt(what, |_| {
        let exit = SyscallRule {
            name: "exit_group",
            number: libc::SYS_exit_group,
            when: When(&[]),
            args: &[],
            errno: None,
            notify: false,
        };
        let otherwise = SeccompAction::Errno(libc::EPERM as u32);
        Filters::compile(&[exit], &|_| Vec::new(), otherwise)?.install()?;
        Ok(0)
    })
}

/// Seals a worker that may only list `/`, and lets it exit.
pub fn try_worker() -> Result<(), String> {
    let parent = rustix::process::getpid();
    attempt("a trial worker", |socket| {
        let confinement = Confinement {
            parent,
            coordinator: socket,
            gate_sockets: &[socket],
            folder: rustix::fs::open("/", OFlags::PATH, Mode::empty())?,
            file: None,
            temp_name: b"",
            ops: Ops::LIST,
            role: Role::Worker,
        };
        confinement.enter(&WORKER, Layers::Both, || Ok(()))?;
        Ok(0)
    })
}
