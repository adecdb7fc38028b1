//! The relay: a sealed process that carries the trees' connections to hosts. The supervisor hands
//! it each one, and the coordinator decides where it may go.
//!
//! It learns the host from the proxy request, or from the address that its name server made up, and
//! asks the coordinator before any lookup. It then resolves the name once, drops private addresses,
//! and checks the TLS server name.

mod addresses;
mod company;
mod dial;
mod dns;
mod http;
mod keys;
mod link;
mod proxy;
mod resolver;
mod service;
mod settings;
mod trust;
mod tunnel;
mod upstream;

use std::fs::File;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::net::{RecvFlags, SocketType, sockopt};
use rustix::process::{Pid, Resource};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::{DNS_PORT, PROXY_PORT, SERVICE_PORT};
use crate::policy::hosts::Endpoint;
use crate::sandbox::{self, SandboxSpec, SealError, SealStep, process};
use crate::util::io::{event_loop, polled};
use crate::wire::net::Incoming;
use crate::wire::packet::{self, socket_pair};
use dns::Names;
pub use keys::{Key, Service};
use link::{Caller, Failure, Link};
use resolver::Resolver;
pub use settings::Settings;
use tunnel::Tunnel;

/// From all trees together, idle ones included. A further one is reset.
const MAX_CONNECTIONS: usize = 1024;
const MAX_DESCRIPTORS: u64 = 4096;
/// After this much silence, the kernel checks that the tree's end still exists.
const PROBE_TIME: Duration = Duration::from_secs(30);

struct Relay {
    settings: Settings,
    link: Link,
    names: Names,
    places: Semaphore,
}

/// The supervisor's end and the relay's, of the socket between them.
pub fn supervisor_sockets() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socket_pair(SocketType::SEQPACKET)?)
}

/// Forks the relay from the coordinator, before any thread exists. Returns the coordinator's end of
/// its socket.
pub fn start(mut settings: Settings, supervisor: OwnedFd) -> io::Result<(Pid, OwnedFd)> {
    let resolver = resolver::start()?;
    let (ours, coordinator) = socket_pair(SocketType::SEQPACKET)?;
    let parent = rustix::process::getpid();
    let mut stderr = File::from(rustix::stdio::stderr().try_clone_to_owned()?);
    let pid = process::fork(|| {
        let mut kept = vec![stderr.as_fd()];
        kept.extend(resolver.as_ref().map(AsFd::as_fd));
        let _ = match seal(parent, &settings, [supervisor, coordinator], &kept) {
            Ok((runtime, sockets)) => {
                drop(stderr);
                settings.resolver = Resolver::new(resolver);
                runtime.block_on(serve(settings, sockets));
                return 0;
            }
            // The coordinator may have ended first.
            Err(_) if rustix::process::getppid() != Some(parent) => return 1,
            Err(error) => writeln!(stderr, "grantfs: commands will reach no host: {error}"),
        };
        1
    })?;
    Ok((pid, ours))
}

fn seal(
    parent: Pid,
    settings: &Settings,
    [supervisor, coordinator]: [OwnedFd; 2],
    kept: &[BorrowedFd],
) -> Result<(&'static tokio::runtime::LocalRuntime, [AsyncFd<OwnedFd>; 2]), SealError> {
    process::detach(&[&[supervisor.as_fd(), coordinator.as_fd()], kept].concat())
        .step("let go of the session's descriptors")?;
    process::set_limit(Resource::Nofile, MAX_DESCRIPTORS).step("raise the descriptor limit")?;
    let runtime = event_loop().step("start the event loop")?;
    let _entered = runtime.enter();
    let sockets = [register(supervisor)?, register(coordinator)?];
    sandbox::seal(SandboxSpec::relay(parent, &settings.readable()))?;
    Ok((runtime, sockets))
}

fn register(socket: OwnedFd) -> Result<AsyncFd<OwnedFd>, SealError> {
    let registered = polled::register(socket, Interest::READABLE).map_err(|(_, error)| error);
    registered.step("use the relay's sockets")
}

/// Goes on without the supervisor, since the last connections are still to be reported.
async fn serve(settings: Settings, [supervisor, coordinator]: [AsyncFd<OwnedFd>; 2]) {
    let relay: &Relay = Box::leak(Box::new(Relay {
        settings,
        link: Link::new(coordinator),
        names: Names::default(),
        places: Semaphore::new(MAX_CONNECTIONS),
    }));
    tokio::task::spawn_local(relay.accept(supervisor));
    relay.link.listen().await;
}

fn prepare(socket: OwnedFd) -> io::Result<TcpStream> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, PROBE_TIME)?;
    sockopt::set_tcp_keepintvl(&socket, PROBE_TIME)?;
    TcpStream::from_std(socket.into())
}

impl Relay {
    async fn accept(&'static self, supervisor: AsyncFd<OwnedFd>) {
        let receive = |socket: &OwnedFd| packet::receive(socket, RecvFlags::DONTWAIT);
        while let Ok((incoming, mut passed)) =
            supervisor.async_io(Interest::READABLE, receive).await
        {
            if let Some(Ok(client)) = passed.pop().map(prepare) {
                tokio::task::spawn_local(self.attend(incoming, client));
            }
        }
    }

    /// Whatever goes wrong, the tree sees a reset: a plain close would pass for the end of the data.
    async fn attend(&'static self, incoming: Incoming, mut client: TcpStream) {
        let Ok(_place) = self.places.try_acquire() else {
            return upstream::reset_on_close(&client);
        };
        let caller = Caller::new(&self.link, incoming.tree);
        let work = self.route(&caller, incoming.wanted, &mut client);
        if !matches!(caller.until_closed(work).await, Some(Ok(()))) {
            upstream::reset_on_close(&client);
        }
    }

    async fn route(
        &'static self,
        caller: &Caller,
        wanted: SocketAddr,
        client: &mut TcpStream,
    ) -> Result<(), Failure> {
        let settings = &self.settings;
        let (address, port) = (wanted.ip().to_canonical(), wanted.port());
        if address.is_loopback() {
            if port == DNS_PORT {
                return self.names.serve(client).await;
            }
            if port == PROXY_PORT {
                return proxy::serve(settings, caller, client).await;
            }
            if port == SERVICE_PORT {
                let answer = async |request| service::answer(settings, caller, request).await;
                return http::serve(client, answer).await.map(drop);
            }
        }
        let host = self.names.host_at(address);
        let tunnel = Tunnel::open(settings, caller, Endpoint { host, port }).await?;
        tunnel.carry(client, Vec::new()).await
    }
}
