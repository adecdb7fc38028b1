//! `serve` over Streamable HTTP, for several users.
//!
//! The listener speaks HTTP and TLS, and can open no file. The monitor knows the users, and starts
//! an ordinary `grantfs serve` for each; it hands the listener a socket to that session only in
//! exchange for the user's token.

mod folders;
pub mod listener;
pub mod messages;
pub mod monitor;
pub mod users;
pub mod users_file;

use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::net::{RecvFlags, SocketType, sockopt};
use rustix::process::Resource;
use rustix::stdio::{stderr, stdin, stdout};

use crate::sandbox::{self, process};
use crate::wire::packet;
use users::CurrentUsers;

pub const BODY_BYTES: usize = 16 << 20;

/// The gateway's command line.
pub struct GatewaySettings {
    pub address: SocketAddr,
    pub users: PathBuf,
    /// The PEM files of the certificate chain and of its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// The names by which clients reach us, besides `localhost` and addresses.
    pub hosts: Vec<String>,
    pub idle_time: Duration,
    /// How long a client may take over a request, or leave a reply unread.
    pub client_time: Duration,
}

/// Why the gateway did not start.
pub enum Unstarted {
    BadUsers(String),
    Failed(String),
}

impl From<String> for Unstarted {
    fn from(message: String) -> Unstarted {
        Unstarted::Failed(message)
    }
}

/// Connections inherit these options.
fn listen(settings: &GatewaySettings) -> std::io::Result<TcpListener> {
    let socket = TcpListener::bind(settings.address)?;
    rustix::net::listen(&socket, 4096)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    // The kernel then drops a connection whose client has stopped reading.
    let milliseconds = settings.client_time.as_millis().min(i32::MAX as u128);
    sockopt::set_tcp_user_timeout(&socket, milliseconds as u32)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Calls `on_ready` with the URL, and returns when a signal arrives.
pub fn run(settings: GatewaySettings, on_ready: impl FnOnce(&str)) -> Result<(), Unstarted> {
    let failed = |error: std::io::Error| format!("cannot start the gateway: {error}");
    process::close_all_except(&[stdin(), stdout(), stderr()]).map_err(failed)?;
    sandbox::support()?;
    let address = settings.address;
    let socket = listen(&settings).map_err(|error| {
        format!("cannot listen on {address}: {error}; choose another with --listen")
    })?;
    let scheme = settings.tls.as_ref().map_or("http", |_| "https");
    let bound = socket.local_addr().map_err(failed)?;
    let url = format!("{scheme}://{bound}{}", listener::ENDPOINT);
    process::drop_capabilities().map_err(failed)?;
    process::forbid_dumps().map_err(failed)?;
    process::set_limit(Resource::Nofile, 65_536).map_err(failed)?;

    // Forked first, so that the listener never holds the users file, nor the monitor the TLS key.
    let (ours, theirs) =
        packet::socket_pair(SocketType::SEQPACKET).map_err(|errno| failed(errno.into()))?;
    let monitor = rustix::process::getpid();
    let run_listener = || {
        let kept = [stderr(), socket.as_fd(), theirs.as_fd()];
        process::close_all_except(&kept)
            .map_or(1, |()| listener::run(&settings, socket, theirs, monitor))
    };
    process::fork(run_listener).map_err(failed)?;

    let users = CurrentUsers::load(settings.users.clone()).map_err(Unstarted::BadUsers)?;
    let (sealed, _): (Result<(), String>, _) =
        packet::receive(&ours, RecvFlags::empty()).map_err(failed)?;
    sealed?;
    Ok(monitor::run(&settings, users, ours, || on_ready(&url))?)
}
