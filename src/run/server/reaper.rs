//! The reaper starts a proxied server and sees that nothing of it outlives the session.
//!
//! `PDEATHSIG` reaches only a direct child. As a subreaper, the reaper inherits every orphan of the
//! server, and it learns of the coordinator's death, even by SIGKILL, when their socket closes.

use std::fs;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::SocketType;
use rustix::process::{Pid, PidfdFlags, WaitOptions, WaitStatus};

use super::{Launch, descendants};
use crate::run::handle::is_ready;
use crate::run::{Scratch, launch};
use crate::sandbox::{self, SandboxSpec, SealError, SealStep, process};
use crate::util::escape::plain_text;
use crate::util::stderr;

const MAX_STDERR_WAIT: Duration = Duration::from_millis(20);
/// For reaping orphans, which would pile up as zombies.
const REAPING_PAUSE: Duration = Duration::from_secs(5);
const MAX_LAST_WORDS_TIME: Duration = Duration::from_millis(200);

/// The coordinator's ends of a child that speaks MCP: a reaper's server, or the remote process.
pub struct Child {
    pub pid: Pid,
    pub input: OwnedFd,
    pub output: OwnedFd,
    /// A byte on it starts the server, and shutting down its writing half ends it. The child then
    /// says how the server ended, and closes it.
    pub lifeline: OwnedFd,
}

/// What is said of a server that ended well.
pub const CLEAN_EXIT: &str = "exited with status 0";
pub const STOPPED: &str = "was stopped";

/// Forks a child, which waits for the word to start. `work` gets its input, its output and the
/// lifeline, and returns how the server ended.
pub fn fork_child(
    work: impl FnOnce(PipeReader, PipeWriter, BorrowedFd) -> Result<String, SealError>,
) -> io::Result<Child> {
    let (their_input, input) = io::pipe()?;
    let (output, their_output) = io::pipe()?;
    let (lifeline, theirs) = crate::wire::packet::socket_pair(SocketType::STREAM)?;
    let pid = process::fork(|| {
        let run = || {
            let (input, output) = (their_input.as_fd(), their_output.as_fd());
            let kept = [rustix::stdio::stderr(), input, output, theirs.as_fd()];
            process::detach(&kept).step("let go of the host's pipes")?;
            match rustix::io::retry_on_intr(|| rustix::io::read(&theirs, &mut [0u8])) {
                Ok(1) => work(their_input, their_output, theirs.as_fd()),
                _ => Ok(STOPPED.into()),
            }
        };
        let report = run().unwrap_or_else(|error| format!("could not be started: {error}"));
        stderr::finish();
        i32::from(rustix::io::write(&theirs, report.as_bytes()).is_err())
    })?;
    Ok(Child {
        pid,
        input: input.into(),
        output: output.into(),
        lifeline,
    })
}

pub fn start(launch: &Launch) -> io::Result<Child> {
    fork_child(|input, output, lifeline| {
        // A host may kill grantfs's whole process group, and the reaper must be left to clear up.
        rustix::process::setsid().step("leave grantfs's process group")?;
        let mut scratch = None;
        if launch.confinement.is_some() {
            scratch = Some(Scratch::make(&launch.scratch_base).step("make a scratch folder")?);
        }
        let (errors, their_errors) = io::pipe().step("make a pipe")?;
        let mut errors = Stderr {
            pipe: errors,
            unfinished: Vec::new(),
        };
        let scratch_path = scratch.as_ref().map(|scratch| &*scratch.path);
        let report = spawn(launch, scratch_path, (input, output, their_errors))
            .and_then(|server| supervise(launch, server, &mut errors, lifeline));
        descendants::end_all();
        errors.pass_on_the_rest();
        if let Some(scratch) = scratch_path {
            let _ = fs::remove_dir_all(scratch);
        }
        report
    })
}

fn spawn(
    launch: &Launch,
    scratch: Option<&Path>,
    stdio: (PipeReader, PipeWriter, PipeWriter),
) -> Result<Pid, SealError> {
    launch::become_parent()?;
    let mut command = launch.command(scratch).step("make its working directory")?;
    command.stdin(stdio.0).stdout(stdio.1).stderr(stdio.2);
    let seal = |reaper| {
        if let Some((confinement, scratch)) = launch.confinement.as_ref().zip(scratch) {
            sandbox::seal(confinement.spec(scratch, reaper)?)?;
        } else {
            rustix::process::setsid().step("leave the reaper's process group")?;
            process::die_with(reaper).step("tie the server's life to the reaper's")?;
        }
        Ok(None)
    };
    let server = launch::Child::fork(seal, launch::exec(command)).step("run it")?;
    let pid = server.pid;
    server.release().step("run it")?;
    Ok(pid)
}

fn supervise(
    launch: &Launch,
    server: Pid,
    errors: &mut Stderr,
    lifeline: BorrowedFd,
) -> Result<String, SealError> {
    let exit = rustix::process::pidfd_open(server, PidfdFlags::empty()).step("track the server")?;
    process::ignore_signals(&[SIGINT, SIGHUP, SIGQUIT, SIGTERM]).step("ignore signals")?;
    sandbox::seal(SandboxSpec::reaper(&launch.scratch_base))?;
    let mut watched = 3;
    loop {
        let mut polled = [exit.as_fd(), lifeline, errors.pipe.as_fd()]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let timeout = Timespec::try_from(REAPING_PAUSE).ok();
        let _ = rustix::event::poll(&mut polled[..watched], timeout.as_ref());
        let [_, is_told_to_stop, has_errors] = polled.map(|fd| !fd.revents().is_empty());
        if has_errors && !errors.pass_on(MAX_STDERR_WAIT) {
            watched = 2;
        }
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if pid == server {
                return Ok(describe(status));
            }
        }
        if is_told_to_stop {
            return Ok(STOPPED.into());
        }
    }
}

/// The server never gets the real stderr, which may be a terminal that it could read or draw on.
struct Stderr {
    pipe: PipeReader,
    /// The start of a character that the last read cut in two.
    unfinished: Vec<u8>,
}

impl Stderr {
    /// Copies some to ours, as plain text. False at its end.
    ///
    /// What the host does not take in time is dropped, since the reaper must stay free to end the
    /// server.
    fn pass_on(&mut self, wait: Duration) -> bool {
        // Even when every byte is escaped, this fits in one atomic write to a pipe.
        let mut buffer = [0; 600];
        let length = rustix::io::read(&self.pipe, &mut buffer).unwrap_or(0);
        let mut bytes = std::mem::take(&mut self.unfinished);
        bytes.extend(&buffer[..length]);
        if length > 0
            && let Some(last) = bytes.utf8_chunks().last()
        {
            self.unfinished = bytes.split_off(bytes.len() - last.invalid().len());
        }
        let text = plain_text(&bytes);
        if !text.is_empty() {
            is_ready(rustix::stdio::stderr(), PollFlags::OUT, wait);
            stderr::write(&text);
        }
        length > 0
    }

    /// A `disconnect` is waiting, so the waits for the host have a limit in all.
    fn pass_on_the_rest(&mut self) {
        let deadline = Instant::now() + MAX_LAST_WORDS_TIME;
        let mut wait = MAX_STDERR_WAIT;
        while is_ready(&self.pipe, PollFlags::IN, Duration::ZERO) && self.pass_on(wait) {
            if Instant::now() >= deadline {
                wait = Duration::ZERO;
            }
        }
    }
}

fn describe(status: WaitStatus) -> String {
    match (status.exit_status(), status.terminating_signal()) {
        (Some(code), _) => format!("exited with status {code}"),
        (None, signal) => format!("was killed by signal {}", signal.unwrap_or_default()),
    }
}
