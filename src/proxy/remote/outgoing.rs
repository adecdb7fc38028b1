//! A message on its way to the server.

use std::cell::Cell;

use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use crate::mcp::era;
use crate::mcp::jsonrpc::{Id, Message, member};

/// A request, notification or response, with what its HTTP headers are made from.
#[derive(Clone, Default)]
pub(super) struct Outgoing {
    pub body: Vec<u8>,
    pub id: Option<Id>,
    /// Empty for a response.
    pub method: String,
    /// From `_meta`, in the 2026 era.
    pub version: Option<String>,
    pub cancellation: CancellationToken,
    /// The server has asked to keep a lock, on this request's stream.
    pub took_lock: Cell<bool>,
}

impl Outgoing {
    pub fn new(line: &[u8], message: &Message) -> Outgoing {
        let (id, method, params) = match message {
            Message::Request { id, method, params } => (Some(id.clone()), &**method, *params),
            Message::Notification { method, params } => (None, &**method, *params),
            Message::Response { id, .. } => (Some(id.clone()), "", None),
        };
        Outgoing {
            id,
            version: era::modern_version(params),
            ..Outgoing::notice(method, line.into())
        }
    }

    /// A notification or a response of our own.
    pub fn notice(method: &str, body: Vec<u8>) -> Outgoing {
        Outgoing {
            body,
            method: method.into(),
            ..Outgoing::default()
        }
    }

    pub fn params(&self) -> Option<&RawValue> {
        member(serde_json::from_slice(&self.body).ok()?, &["params"])
    }

    pub fn is_modern(&self, method: &str) -> bool {
        self.version.is_some() && self.method == method
    }

    /// Running it twice does no harm.
    pub fn is_repeatable(&self) -> bool {
        self.method.ends_with("/list")
            || matches!(&*self.method, "initialize" | "ping" | "server/discover")
    }
}
