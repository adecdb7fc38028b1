//! A tree's way to the hosts that the user has granted. Its sockets are in `calls/sockets`.

pub mod relay;

/// On loopback. The supervisor sends these connections to the relay, so nothing listens there.
pub const PROXY_PORT: u16 = 808;
/// It stands for a known host's model service.
pub const SERVICE_PORT: u16 = 810;
pub const DNS_PORT: u16 = 53;
