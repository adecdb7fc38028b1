//! For fuzzing: a coordinator that is not confined, and whose spawner and peer are sockets of the caller's.

use std::os::fd::OwnedFd;

use tokio::io::Interest;

use super::ipc::Spawner;
use super::session::{Mode, Session};
use super::startup::open_records;
use crate::config::{Dirs, Policy};
use crate::util::io::{Pipe, block_on};

pub fn run(
    policy: Policy,
    dirs: &Dirs,
    (spawner, peer): (OwnedFd, OwnedFd),
    frontend: impl AsyncFnOnce(&'static Session, Pipe, Pipe) -> Result<(), String>,
) -> Result<(), String> {
    let policy: &'static Policy = Box::leak(Box::new(policy));
    let start = || {
        let id = format!("{:010x}", crate::util::random_u64() >> 24);
        let records = open_records(dirs, &id, Mode::Serve, policy)?;
        let spawner = Spawner::new(
            (rustix::process::getpid(), spawner),
            policy.limits.operation_time,
        )?;
        let session = Session::start(id, Mode::Serve, policy, spawner, None, records);
        let input = Pipe::new(peer.try_clone()?, Interest::READABLE)?;
        std::io::Result::Ok((session, input, Pipe::new(peer, Interest::WRITABLE)?))
    };
    block_on(async {
        let (session, input, output) = start().map_err(|error| error.to_string())?;
        frontend(session, input, output).await
    })
}
