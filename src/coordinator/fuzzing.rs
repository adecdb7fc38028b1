//! For fuzzing: a coordinator that is not confined, and whose spawner and peer are sockets of the caller's.

use std::os::fd::OwnedFd;

use tokio::io::Interest;

use super::ipc::Spawner;
use super::startup::open_records;
use super::{Mode, Session};
use crate::io::{Pipe, block_on};
use crate::policy::{Dirs, Policy};

pub fn run(
    policy: Policy,
    dirs: &Dirs,
    (spawner, peer): (OwnedFd, OwnedFd),
    face: impl AsyncFnOnce(&'static Session, Pipe, Pipe) -> Result<(), String>,
) -> Result<(), String> {
    let policy: &'static Policy = Box::leak(Box::new(policy));
    let start = || {
        let (id, pid) = (
            format!("{:010x}", super::random_u64() >> 24),
            rustix::process::getpid(),
        );
        let records = open_records(dirs, &id, Mode::Serve, policy)?;
        let spawner = Spawner::new((pid, spawner), policy.limits.operation_time)?;
        let session: &'static Session = Box::leak(Box::new(Session::new(
            id,
            Mode::Serve,
            policy,
            spawner,
            records,
        )));
        std::io::Result::Ok((
            session,
            Pipe::new(peer.try_clone()?, Interest::READABLE)?,
            Pipe::new(peer, Interest::WRITABLE)?,
        ))
    };
    block_on(async {
        let (session, input, output) = start().map_err(|error| error.to_string())?;
        face(session, input, output).await
    })
}
