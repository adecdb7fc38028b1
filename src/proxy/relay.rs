//! Sorts each line: ours to answer, ours to change, or to be forwarded as it is.

use serde_json::json;
use serde_json::value::RawValue;
use tokio::task::coop::consume_budget;

use super::{CONNECTION_LOST, Proxy, capability};
use crate::coordinator::grants::file_uri;
use crate::io::Outbox;
use crate::mcp::dialog::Capabilities;
use crate::mcp::jsonrpc::{self, Body, Id, Line, Lines, Message, RpcError, member};
use crate::mcp::{era, files};

pub(super) const MAX_UNANSWERED: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Host,
    Server,
}

#[derive(PartialEq)]
pub(super) enum Fate {
    Forward,
    Handled,
}

impl Proxy {
    fn outbox_of(&self, side: Side) -> &Outbox {
        if side == Side::Host {
            &self.host
        } else {
            &self.server
        }
    }

    pub(super) async fn send(&self, to: Side, line: Vec<u8>) -> Fate {
        self.outbox_of(to).room().await;
        self.outbox_of(to).send(line);
        Fate::Handled
    }

    pub(super) async fn relay(&'static self, mut lines: Lines, from: Side) {
        while let Some(line) = lines.next().await {
            if from == Side::Server {
                self.server_lines.update(|count| count + 1);
            }
            match line {
                Line::Whole(line) => self.relay_line(line, from).await,
                Line::TooLong => self.refuse_long_line(from).await,
            }
            // A flood from one side must not starve the other, nor the user's commands.
            consume_budget().await;
        }
    }

    async fn refuse_long_line(&'static self, from: Side) {
        let limit = self.session.policy.limits.message_bytes;
        if from == Side::Server {
            self.take_long_line();
        }
        self.complain(from, RpcError::too_long(limit).line(&Id::null()))
            .await;
    }

    /// A server that misbehaves may never read its input, and must not stall on our complaints.
    pub(super) async fn complain(&self, to: Side, line: Vec<u8>) -> Fate {
        if to == Side::Server && self.server.is_full() {
            return Fate::Handled;
        }
        self.send(to, line).await
    }

    /// Ends one of the host's requests with an error of ours.
    pub(super) async fn fail(&'static self, id: &Id, why: impl std::fmt::Display) -> Fate {
        self.losses.note_failed(id);
        self.abandon_carry(id).await;
        self.unanswered.borrow_mut().remove(id);
        self.send(Side::Host, RpcError::new(-32603, why).line(id))
            .await
    }

    async fn relay_line(&'static self, line: &[u8], from: Side) {
        let to = if from == Side::Host {
            Side::Server
        } else {
            Side::Host
        };
        let Some(batch) = jsonrpc::parse_batch(line) else {
            if self.inspect(line, from).await == Fate::Forward {
                self.send(to, [line, b"\n"].concat()).await;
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
            self.send(to, [line, b"\n"].concat()).await;
        } else if !others.is_empty() {
            self.send(to, format!("[{}]\n", others.join(",")).into_bytes())
                .await;
        }
    }

    async fn inspect(&'static self, line: &[u8], from: Side) -> Fate {
        let fate = match (jsonrpc::parse(line), from) {
            (Ok(message), Side::Host) => self.inspect_from_host(message).await,
            (Ok(message), Side::Server) => self.inspect_from_server(message).await,
            (Err((id, failure)), Side::Host) => self.complain(from, failure.line(&id)).await,
            (Err((id, failure)), Side::Server) => self.take_junk(line, &id, &failure).await,
        };
        // A call that is still running may need its locks.
        if self.is_link_lost.get() && self.unanswered.borrow().is_empty() {
            self.is_link_lost.set(false);
            self.session.locks.release(|_| true).await;
        }
        fate
    }

    async fn inspect_from_host(&'static self, message: Message<'_>) -> Fate {
        match message {
            Message::Request { id, method, params } => {
                self.inspect_request(id, &method, params).await
            }
            // The server never sees the user's answer, nor the id that it belongs to.
            Message::Response { id, outcome } if id.is_own() => {
                self.dialogs.take_response(&id, outcome);
                Fate::Handled
            }
            Message::Notification { method, params } if method == "notifications/cancelled" => {
                let Some(id) = jsonrpc::cancelled_id(params) else {
                    return Fate::Forward;
                };
                self.unanswered.borrow_mut().remove(&id);
                self.cancel_carry(&id).await
            }
            Message::Response { .. } | Message::Notification { .. } => Fate::Forward,
        }
    }

    async fn inspect_request(
        &'static self,
        id: Id,
        method: &str,
        params: Option<&RawValue>,
    ) -> Fate {
        if method == "server/discover" && !self.is_modern {
            return self
                .send(Side::Host, RpcError::unknown_method(method).line(&id))
                .await;
        }
        if self.unanswered.borrow().len() >= MAX_UNANSWERED {
            return self
                .fail(
                    &id,
                    format!("the server has left {MAX_UNANSWERED} requests unanswered"),
                )
                .await;
        }
        self.losses.forget(&id);
        self.unanswered.borrow_mut().insert(id.clone());
        let changed = match method {
            "initialize" => {
                let declared = params.and_then(|params| member(params, &["capabilities"]));
                self.dialogs.capabilities.set(Capabilities::read(declared));
                capability::in_handshake(params)
            }
            "server/discover" => capability::in_meta(params),
            // Only these may be answered with `input_required`.
            "tools/call" | "prompts/get" | "resources/read"
                if self.may_carry && era::modern_version(params).is_some() =>
            {
                return self.start_carry(id, method, params).await;
            }
            _ => return Fate::Forward,
        };
        match changed {
            Some(params) => {
                self.send(Side::Server, jsonrpc::request(&id, method, &params))
                    .await
            }
            None => self.fail(&id, "the request has too many members").await,
        }
    }

    async fn inspect_from_server(&'static self, message: Message<'_>) -> Fate {
        match message {
            Message::Request { id, method, params } if files::is_method(&method) => {
                self.files.accept(id, &method, params).await;
                Fate::Handled
            }
            Message::Request { id, method, .. } if method == "roots/list" => {
                self.send(Side::Server, self.roots(&id)).await
            }
            Message::Request { id, .. } if id.is_own() => {
                let refusal = RpcError::invalid_request("ids of that form are grantfs's own");
                self.complain(Side::Server, refusal.line(&id)).await
            }
            Message::Response { id, .. } if self.losses.has_failed(&id) => Fate::Handled,
            Message::Response { id, outcome } => {
                self.has_answered.set(true);
                let fate = self.take_carried(&id, outcome).await;
                if fate == Fate::Forward {
                    self.unanswered.borrow_mut().remove(&id);
                }
                fate
            }
            Message::Notification { method, .. } if method == CONNECTION_LOST => {
                self.is_link_lost.set(true);
                Fate::Handled
            }
            Message::Request { .. } | Message::Notification { .. } => Fate::Forward,
        }
    }

    fn roots(&self, id: &Id) -> Vec<u8> {
        let entries = self
            .session
            .policy
            .entries
            .iter()
            .filter(|entry| self.session.grants.revocation_of(&entry.path).is_none());
        let root =
            |path| json!({"uri": file_uri(path), "name": String::from_utf8_lossy(path.name())});
        Body::of(
            id,
            &json!({"roots": entries.map(|entry| root(&entry.path)).collect::<Vec<_>>()}),
        )
    }
}
