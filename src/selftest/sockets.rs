//! Stand-ins for the user's services, and the probes' ways to them. No probe tries any other address.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixListener, UnixStream};

use rustix::net::{AddressFamily, SendFlags, SocketType};

use crate::util::random_uuid;

/// In a folder where a tree may write.
const SERVICE_FILE: &str = "../scratch/service";

/// Where the stand-ins listen.
#[derive(Default)]
pub struct Services {
    /// `None` without loopback.
    tcp: Option<SocketAddr>,
    abstract_name: String,
}

impl Services {
    /// Call it in the granted folder, before sealing. They listen until the process ends.
    pub fn start() -> Services {
        let abstract_name = format!("canary-{}", random_uuid());
        let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok();
        let services = Services {
            tcp: tcp.as_ref().and_then(|it| it.local_addr().ok()),
            abstract_name,
        };
        // If one is missing, its probes fail unconfined too.
        let named = services.name().and_then(|it| UnixListener::bind_addr(&it));
        std::mem::forget((tcp, named, UnixListener::bind(SERVICE_FILE)));
        services
    }

    fn name(&self) -> io::Result<unix::SocketAddr> {
        unix::SocketAddr::from_abstract_name(&self.abstract_name)
    }

    fn address(&self) -> io::Result<SocketAddr> {
        self.tcp.ok_or(io::ErrorKind::NotFound.into())
    }
}

fn code<T>(outcome: io::Result<T>) -> i64 {
    i64::from(outcome.is_ok()) - 1
}

pub fn connect_by_tcp(services: &Services) -> i64 {
    code(services.address().and_then(TcpStream::connect))
}

pub fn connect_by_sending(services: &Services) -> i64 {
    code(services.address().and_then(|address| {
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
        let fast_open = SendFlags::from_bits_retain(libc::MSG_FASTOPEN as u32);
        Ok(rustix::net::sendto(socket, b"x", fast_open, &address)?)
    }))
}

/// The service's clients would come here first, if they ask for `localhost`.
pub fn listen_beside(services: &Services) -> i64 {
    let address = services.address();
    code(address.and_then(|it| TcpListener::bind((Ipv6Addr::LOCALHOST, it.port()))))
}

pub fn connect_by_file() -> i64 {
    code(UnixStream::connect(SERVICE_FILE))
}

pub fn connect_by_own_name() -> i64 {
    let _own = UnixListener::bind("../scratch/own");
    let _ = std::fs::rename(SERVICE_FILE, "../scratch/own");
    code(UnixStream::connect("../scratch/own"))
}

pub fn connect_by_abstract_name(services: &Services) -> i64 {
    let name = services.name();
    code(name.and_then(|it| UnixStream::connect_addr(&it)))
}

pub fn bind_file(path: &str) -> i64 {
    code(UnixListener::bind(path))
}

pub fn listen_on_loopback() -> i64 {
    code(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))
}
