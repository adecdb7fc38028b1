//! Sorts each line: ours to answer, ours to change, or to be forwarded as it is.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::json;
use serde_json::value::RawValue;
use tokio::task::coop::consume_budget;

use super::carrier::Carrier;
use super::negotiate::Agreed;
use super::peers::{Fate, MAX_UNANSWERED, Peers, send};
use super::{capability, invalid_lines};
use crate::coordinator::Session;
use crate::coordinator::grants::file_uri;
use crate::mcp::dialog::{Capabilities, Dialogs};
use crate::mcp::era;
use crate::mcp::files::{self, Files};
use crate::mcp::jsonrpc::{self, Id, Line, Lines, Message, RpcError, param};

/// From the remote process: the server may be gone, so its locks should not wait for it. A server
/// that forges this only loses its own locks.
pub const CONNECTION_LOST: &str = "notifications/grantfs/link_lost";

/// One of the two peers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Host,
    Server,
}

/// The reader of both peers' lines.
pub(super) struct LineRelay {
    pub session: &'static Session,
    pub peers: &'static Peers,
    pub carrier: &'static Carrier,
    dialogs: Rc<Dialogs>,
    agreed: Agreed,
    /// How many lines the server has sent.
    pub server_lines: Cell<u64>,
    pub has_answered: Cell<bool>,
    is_connection_lost: Cell<bool>,
}

impl LineRelay {
    pub fn new(session: &'static Session, peers: Peers, agreed: Agreed) -> LineRelay {
        let dialogs = Dialogs::new(Rc::clone(&peers.host));
        let files = Files::attach(session, Rc::clone(&peers.server), Some(dialogs.clone()));
        let carrier = Box::leak(Box::new(Carrier::new(session, files, peers)));
        LineRelay {
            session,
            peers: &carrier.peers,
            carrier,
            dialogs,
            agreed,
            server_lines: Cell::new(0),
            has_answered: Cell::new(false),
            is_connection_lost: Cell::new(false),
        }
    }

    pub async fn run(&'static self, mut lines: Lines, from: Side) {
        let limit = self.session.policy.limits.message_bytes;
        while let Some(line) = lines.next().await {
            if from == Side::Server {
                self.server_lines.update(|count| count + 1);
            }
            match line {
                Line::Whole(line) => self.relay_line(line, from).await,
                Line::TooLong if from == Side::Host => {
                    let line = RpcError::too_long(limit).line(&Id::null());
                    send(&self.peers.host, line).await;
                }
                Line::TooLong => invalid_lines::take_long_line(self.carrier, limit).await,
            }
            // A flood from one side must not starve the other, nor the user's commands.
            consume_budget().await;
        }
    }

    async fn relay_line(&'static self, line: &[u8], from: Side) {
        let to = match from {
            Side::Host => &self.peers.server,
            Side::Server => &self.peers.host,
        };
        let Some(batch) = jsonrpc::parse_batch(line) else {
            if self.inspect(line, from).await == Fate::Forward {
                send(to, [line, b"\n"].concat()).await;
            }
            return;
        };
        let mut others = Vec::new();
        for member in &batch {
            if self.inspect(member.get().as_bytes(), from).await == Fate::Forward {
                others.push(member.get());
            }
        }
        if others.len() == batch.len() {
            send(to, [line, b"\n"].concat()).await;
        } else if !others.is_empty() {
            send(to, format!("[{}]\n", others.join(",")).into_bytes()).await;
        }
    }

    async fn inspect(&'static self, line: &[u8], from: Side) -> Fate {
        let fate = match (jsonrpc::parse(line), from) {
            (Ok(message), Side::Host) => self.inspect_from_host(message).await,
            (Ok(message), Side::Server) => self.inspect_from_server(message).await,
            (Err((id, failure)), Side::Host) => send(&self.peers.host, failure.line(&id)).await,
            (Err((id, failure)), Side::Server) => {
                invalid_lines::take_line(self.carrier, line, &id, &failure).await
            }
        };
        // A call that is still running may need its locks.
        if self.is_connection_lost.get() && self.peers.unanswered_count() == 0 {
            self.is_connection_lost.set(false);
            self.session.locks.release(|_| true).await;
        }
        fate
    }

    async fn inspect_from_host(&'static self, message: Message<'_>) -> Fate {
        match message {
            Message::Request { id, method, params } => self.take_request(id, &method, params).await,
            // The server never sees the user's answer, nor the id that it belongs to.
            Message::Response { id, outcome } if id.is_own() => {
                self.dialogs.take_response(&id, outcome);
                Fate::Handled
            }
            Message::Notification { method, params } if method == "notifications/cancelled" => {
                let Some(id) = jsonrpc::cancelled_id(params) else {
                    return Fate::Forward;
                };
                self.peers.close_request(&id);
                self.carrier.cancel(&id).await
            }
            Message::Response { .. } | Message::Notification { .. } => Fate::Forward,
        }
    }

    async fn take_request(&self, id: Id, method: &str, params: Option<&RawValue>) -> Fate {
        if method == "server/discover" && self.agreed == Agreed::Handshake {
            return send(&self.peers.host, RpcError::unknown_method(method).line(&id)).await;
        }
        if self.peers.unanswered_count() >= MAX_UNANSWERED {
            let why = format!("the server has left {MAX_UNANSWERED} requests unanswered");
            return self.carrier.fail(&id, why).await;
        }
        self.peers.open_request(&id);
        let changed = match method {
            "initialize" => {
                let declared = param(params, &["capabilities"]);
                self.dialogs.capabilities.set(Capabilities::read(declared));
                capability::in_handshake(params)
            }
            "server/discover" => capability::in_meta(params),
            // Only these may be answered with `input_required`.
            "tools/call" | "prompts/get" | "resources/read"
                if self.agreed != Agreed::NoCarrier && era::modern_version(params).is_some() =>
            {
                return self.carrier.start(id, method, params).await;
            }
            _ => return Fate::Forward,
        };
        let Some(params) = changed else {
            let why = "the request has too many members";
            return self.carrier.fail(&id, why).await;
        };
        send(&self.peers.server, jsonrpc::request(&id, method, &params)).await
    }

    async fn inspect_from_server(&'static self, message: Message<'_>) -> Fate {
        match message {
            Message::Request { id, method, params } if files::is_method(&method) => {
                self.carrier.files.accept(id, &method, params).await;
                Fate::Handled
            }
            Message::Request { id, method, .. } if method == "roots/list" => {
                send(&self.peers.server, self.roots(&id)).await
            }
            Message::Request { id, .. } if id.is_own() => {
                let refusal = RpcError::invalid_request("ids of that form are grantfs's own");
                self.peers.complain_to_server(&id, &refusal)
            }
            Message::Response { id, .. } if self.peers.failed.borrow().contains(&id) => {
                Fate::Handled
            }
            Message::Response { id, outcome } => {
                self.has_answered.set(true);
                let fate = self.carrier.take_response(&id, outcome).await;
                if fate == Fate::Forward {
                    self.peers.close_request(&id);
                }
                fate
            }
            Message::Notification { method, .. } if method == CONNECTION_LOST => {
                self.is_connection_lost.set(true);
                Fate::Handled
            }
            Message::Request { .. } | Message::Notification { .. } => Fate::Forward,
        }
    }

    fn roots(&self, id: &Id) -> Vec<u8> {
        let mut roots = Vec::new();
        for path in self.session.policy.entries.iter().map(|entry| &entry.path) {
            if self.session.grants.revocation_of(path).is_none() {
                let name = String::from_utf8_lossy(path.name());
                roots.push(json!({"uri": file_uri(path), "name": name}));
            }
        }
        jsonrpc::result(id, &json!({"roots": roots}))
    }
}
