//! What the relay hears from the supervisor and the coordinator. Each message is one packet.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::supervisor::TreeId;
use crate::policy::hosts::Endpoint;

/// The relay numbers its connections.
pub type ConnectionId = u64;

/// From the supervisor, with the far end of a tree's connection.
#[derive(Debug, Serialize, Deserialize)]
pub struct Incoming {
    pub tree: TreeId,
    /// The address that the tree connected to.
    pub wanted: SocketAddr,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromRelay {
    /// Nothing has been looked up yet. It gets one `Answer`, and later sends one `Ended`.
    Ask {
        id: ConnectionId,
        tree: TreeId,
        endpoint: Endpoint,
        /// The relay itself speaks to a known host's model service, with the key.
        is_service: bool,
    },
    /// The connection is closed, or its caller has stopped waiting for the answer.
    Ended {
        id: ConnectionId,
        sent: u64,
        received: u64,
        /// Why the relay would not go on, such as a private address.
        refusal: Option<String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToRelay {
    /// A no holds the reason.
    Answer(ConnectionId, Result<Permit, String>),
    /// Resets the connection. Its `Ended` says that no further byte passes.
    Close(ConnectionId),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Permit {
    /// The user's own settings name this host, so it may have any address.
    pub may_be_private: bool,
    /// The addresses that are granted on this port, though they may be private.
    pub addresses: Vec<IpAddr>,
    /// Those that are denied on this port, whatever name leads to them.
    pub denied: Vec<IpAddr>,
}
