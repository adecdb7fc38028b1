//! The coordinator's hold on a proxied server: through its reaper, or through the remote process.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};
use std::time::Duration;

use rustix::net::Shutdown;
use rustix::process::{Pid, WaitOptions};
use tokio::io::Interest;
use tokio::sync::OnceCell;

use crate::mcp::jsonrpc::Lines;
use crate::run::server::reaper::Child;
use crate::util::io::{Outbox, Pipe};

struct Instance {
    pid: Pid,
    pipes: RefCell<Option<(OwnedFd, OwnedFd)>>,
    lifeline: OwnedFd,
    reports: RefCell<Option<OwnedFd>>,
    ending: OnceCell<String>,
}

/// A sealed coordinator cannot fork. So a local server has spare reapers, in case it must be
/// started afresh.
pub struct Server {
    instances: Vec<Instance>,
    current: Cell<usize>,
    /// Added to the news of a server that died before it answered anything.
    pub(super) advice: String,
}

pub(super) struct Channel {
    pub outbox: Rc<Outbox>,
    pub lines: Lines,
    /// The pipe that `outbox` writes to, and closes.
    pub input: Weak<Pipe>,
}

impl Server {
    pub fn new(children: Vec<Child>, advice: String) -> io::Result<Server> {
        let instance = |Child {
                            pid,
                            input,
                            output,
                            lifeline,
                        }| {
            let pipes = RefCell::new(Some((input, output)));
            let reports = RefCell::new(Some(lifeline.try_clone()?));
            Ok(Instance {
                pid,
                pipes,
                lifeline,
                reports,
                ending: OnceCell::new(),
            })
        };
        Ok(Server {
            instances: children
                .into_iter()
                .map(instance)
                .collect::<io::Result<_>>()?,
            current: Cell::new(0),
            advice,
        })
    }

    pub(super) fn start(&self, limit: usize) -> io::Result<Channel> {
        let instance = self
            .instances
            .get(self.current.get())
            .ok_or(io::ErrorKind::NotConnected)?;
        let (input, output) = instance.pipes.take().ok_or(io::ErrorKind::NotConnected)?;
        // If the child is dead already, its report says why.
        let _ = rustix::net::send(&instance.lifeline, b"!", rustix::net::SendFlags::NOSIGNAL);
        let input = Rc::new(Pipe::new(input, Interest::WRITABLE)?);
        let lines = Lines::new(Pipe::new(output, Interest::READABLE)?, limit);
        Ok(Channel {
            input: Rc::downgrade(&input),
            outbox: Outbox::start(input),
            lines,
        })
    }

    pub(super) fn has_spare(&self) -> bool {
        self.current.get() + 1 < self.instances.len()
    }

    /// Replaces the server with a fresh one, where there is a spare. A remote server needs none.
    pub(super) async fn restart(&self, channel: &mut Channel, limit: usize) -> io::Result<()> {
        if self.has_spare() {
            channel.outbox.abandon();
            self.instances[self.current.get()].stop().await;
            self.current.update(|current| current + 1);
            *channel = self.start(limit)?;
        }
        Ok(())
    }

    pub(super) async fn dismiss_spare(&self) {
        for spare in self.instances.iter().skip(self.current.get() + 1) {
            spare.stop().await;
        }
    }

    /// Ends the server and all that it started. Returns how it ended.
    pub async fn stop(&self) -> &str {
        self.dismiss_spare().await;
        match self.instances.get(self.current.get()) {
            Some(instance) => instance.stop().await,
            None => "was never started",
        }
    }
}

impl Instance {
    async fn stop(&self) -> &str {
        let _ = rustix::net::shutdown(&self.lifeline, Shutdown::Write);
        let report = async {
            let pipe = Pipe::new(self.reports.take()?, Interest::READABLE).ok()?;
            let mut report = Vec::with_capacity(8192);
            while pipe.read(&mut report).await.is_ok_and(|length| length > 0) && report.len() < 4096
            {
            }
            // Its lifeline closes as it exits. One that closed it early, to hang us, is left to die
            // with us.
            while let Ok(None) = rustix::process::waitpid(Some(self.pid), WaitOptions::NOHANG) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            Some(crate::util::escape::Escaped(report).to_string())
                .filter(|report| !report.is_empty())
        };
        let bounded = async {
            tokio::time::timeout(Duration::from_secs(5), report)
                .await
                .ok()
                .flatten()
        };
        self.ending
            .get_or_init(|| async {
                bounded
                    .await
                    .unwrap_or_else(|| "ended without a word".into())
            })
            .await
    }
}
