//! A tree's sockets, and its way to the hosts that the user has granted.

/// On loopback. The supervisor sends these connections to the relay, so nothing listens there.
pub const PROXY_PORT: u16 = 808;
/// The first of the ports that stand for a known host's services.
pub const SERVICE_PORT: u16 = 810;
