//! A message on its way to the server.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use crate::mcp::era;
use crate::mcp::jsonrpc::{Id, Message, member};

/// A request, notification or response, with what its HTTP headers are made from.
#[derive(Clone)]
pub(super) struct Outgoing {
    pub body: Vec<u8>,
    pub id: Option<Id>,
    /// Empty for a response.
    pub method: String,
    /// From `_meta`, in the 2026 era.
    pub version: Option<String>,
    pub course: Rc<Course>,
}

/// What has happened to a request since it was taken.
#[derive(Default)]
pub(super) struct Course {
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
            id: None,
            method: method.into(),
            version: None,
            course: Rc::default(),
        }
    }

    pub fn params(&self) -> Option<&RawValue> {
        member(serde_json::from_slice(&self.body).ok()?, &["params"])
    }

    /// Running it twice does no harm.
    pub fn is_repeatable(&self) -> bool {
        self.method.ends_with("/list")
            || matches!(&*self.method, "initialize" | "ping" | "server/discover")
    }
}
