//! The coordinator's side of the runner, which runs one command at a time.

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use rustix::net::{SendFlags, Shutdown};
use rustix::process::{Pid, PidfdFlags, Signal};
use tokio::sync::SetOnce;

use super::OnProgress;
use super::reader::Reader;
use crate::audit::writer::{AuditLog, LogEntry};
use crate::config::Limits;
use crate::util::io::Pipe;
use crate::wire;
use crate::wire::command::{Denial, Difference, FromRunner, Job, Outcome, ToRunner};

/// On a hung filesystem it may never answer.
const MAX_STOP_WAIT: Duration = Duration::from_secs(10);

pub struct Runner {
    socket: Pipe,
    pidfd: OwnedFd,
    /// Raised when the job in hand is done.
    job: RefCell<Option<Rc<SetOnce<()>>>>,
}

/// All that came of a command.
pub struct Finished {
    pub outcome: Outcome,
    /// Each with the new bytes of its file.
    pub differences: Vec<(Difference, Vec<u8>)>,
}

/// Sends without waiting. If not all of it goes, the other side sees the session end.
pub(super) fn tell(socket: &Pipe, message: &impl serde::Serialize) {
    let bytes = wire::encode(message);
    if rustix::net::send(socket, &bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
        != Ok(bytes.len())
    {
        let _ = rustix::net::shutdown(socket, Shutdown::Write);
    }
}

/// `who` is `command` or `host`.
pub fn log_denial(audit: &AuditLog, who: &str, denial: &Denial) {
    audit.note(&LogEntry {
        paths: denial.path.as_slice(),
        detail: Some(&denial.reason),
        ..LogEntry::of("denial", who)
    });
}

impl Runner {
    pub fn new((pid, socket): (Pid, OwnedFd)) -> io::Result<Runner> {
        Ok(Runner {
            pidfd: rustix::process::pidfd_open(pid, PidfdFlags::empty())?,
            socket: Pipe::duplex(socket)?,
            job: RefCell::default(),
        })
    }

    /// It must be polled to its end, even after `stop`.
    pub async fn run(
        &self,
        job: Job,
        limits: &Limits,
        on_progress: Option<&OnProgress>,
    ) -> Result<Finished, String> {
        let done = Rc::new(SetOnce::new());
        self.job.replace(Some(Rc::clone(&done)));
        tell(&self.socket, &ToRunner::Run(job));
        let finished = self.listen(limits, on_progress).await;
        if finished.is_none() {
            self.kill();
        }
        let _ = done.set(());
        finished.unwrap_or_else(|| {
            Err("the runner of commands has died; the user must restart the session".into())
        })
    }

    /// `None` if it has gone, or has sent more than it may.
    async fn listen(
        &self,
        limits: &Limits,
        on_progress: Option<&OnProgress>,
    ) -> Option<Result<Finished, String>> {
        let mut reader = Reader::default();
        let mut differences = Vec::new();
        let mut bytes = Vec::new();
        let mut room = limits.file_bytes;
        while differences.len() <= limits.tree_entries {
            match reader.next(&self.socket).await.ok()?.0 {
                FromRunner::Progress(count) => on_progress.iter().for_each(|report| report(count)),
                FromRunner::Block(block) => {
                    room = room.checked_sub(block.len())?;
                    bytes.extend_from_slice(&block);
                }
                FromRunner::Difference(difference) => {
                    differences.push((difference, std::mem::take(&mut bytes)))
                }
                FromRunner::Done(outcome) => {
                    return Some(outcome.map(|outcome| Finished {
                        outcome,
                        differences,
                    }));
                }
            }
        }
        None
    }

    /// Returns when no process of a command is left.
    pub async fn stop(&self) {
        let Some(done) = self.job.borrow().clone().filter(|done| !done.initialized()) else {
            return;
        };
        tell(&self.socket, &ToRunner::Stop);
        if tokio::time::timeout(MAX_STOP_WAIT, done.wait())
            .await
            .is_err()
        {
            self.kill();
        }
    }

    fn kill(&self) {
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL);
    }
}
