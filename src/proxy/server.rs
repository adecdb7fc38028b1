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
use tokio::time::{sleep, timeout};

use crate::mcp::jsonrpc::Lines;
use crate::run::server::reaper::Child;
use crate::util::escape::Escaped;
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
    limit: usize,
}

impl Server {
    pub fn new(children: Vec<Child>, advice: String) -> io::Result<Server> {
        let instances = children.into_iter().map(Instance::new);
        Ok(Server {
            instances: instances.collect::<io::Result<_>>()?,
            current: Cell::new(0),
            advice,
        })
    }

    fn instance(&self) -> Option<&Instance> {
        self.instances.get(self.current.get())
    }

    pub(super) fn start(&self, limit: usize) -> io::Result<Channel> {
        let instance = self.instance().ok_or(io::ErrorKind::NotConnected)?;
        let (input, output) = instance.pipes.take().ok_or(io::ErrorKind::NotConnected)?;
        // If the child is dead already, its report says why.
        let _ = rustix::net::send(&instance.lifeline, b"!", rustix::net::SendFlags::NOSIGNAL);
        let input = Rc::new(Pipe::new(input, Interest::WRITABLE)?);
        let lines = Lines::new(Pipe::new(output, Interest::READABLE)?, limit);
        Ok(Channel {
            input: Rc::downgrade(&input),
            outbox: Outbox::start(input),
            lines,
            limit,
        })
    }

    pub(super) fn has_spare(&self) -> bool {
        self.current.get() + 1 < self.instances.len()
    }

    /// Replaces the server with a fresh one, where there is a spare. A remote server needs none.
    pub(super) async fn restart(&self, channel: &mut Channel) -> io::Result<()> {
        if self.has_spare() {
            channel.outbox.abandon();
            self.instances[self.current.get()].stop().await;
            self.current.update(|current| current + 1);
            *channel = self.start(channel.limit)?;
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
        match self.instance() {
            Some(instance) => instance.stop().await,
            None => "was never started",
        }
    }
}

impl Instance {
    fn new(child: Child) -> io::Result<Instance> {
        Ok(Instance {
            pid: child.pid,
            pipes: RefCell::new(Some((child.input, child.output))),
            reports: RefCell::new(Some(child.lifeline.try_clone()?)),
            lifeline: child.lifeline,
            ending: OnceCell::new(),
        })
    }

    async fn stop(&self) -> &str {
        let _ = rustix::net::shutdown(&self.lifeline, Shutdown::Write);
        let ending = async || match timeout(Duration::from_secs(5), self.report()).await {
            Ok(Some(report)) if !report.is_empty() => Escaped(report).to_string(),
            _ => "ended without a word".into(),
        };
        self.ending.get_or_init(ending).await
    }

    async fn report(&self) -> Option<Vec<u8>> {
        let pipe = Pipe::new(self.reports.take()?, Interest::READABLE).ok()?;
        let mut report = Vec::with_capacity(8192);
        while matches!(pipe.read(&mut report).await, Ok(1..)) && report.len() < 4096 {}
        // Its lifeline closes as it exits. One that closed it early, to hang us, is left to die
        // with us.
        while let Ok(None) = rustix::process::waitpid(Some(self.pid), WaitOptions::NOHANG) {
            sleep(Duration::from_millis(1)).await;
        }
        Some(report)
    }
}
