//! Between a gateway's listener and its monitor. The listener proves each request with the user's
//! own token.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum ToMonitor {
    Identify(String),
    /// With the number of the user's session that the listener has a socket to, if any.
    Connect(String, Option<u64>),
}

#[derive(Serialize, Deserialize)]
pub enum FromMonitor {
    Stranger,
    /// The users file is broken, so nobody is known.
    NoUsers,
    User(String),
    /// The session that the listener holds is still the right one.
    Unchanged,
    /// With the new session's socket.
    Started(u64),
    CannotStart,
}
