//! A filesystem MCP server, in both eras.

mod call;
mod params;
mod respond;
mod roots;

use std::cell::Cell;
use std::rc::Rc;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::dialog::{Capabilities, Dialogs};
use super::era::{self, Era};
use super::hosts::{self, Form};
use super::jsonrpc::{self, Id, Message, RpcError};
use super::tools::{self, TOOLS};
use crate::coordinator::Session;
use crate::coordinator::grants::{Frontend, Notice};
use crate::io::{Outbox, Pipe};
use call::ToolCalls;
use params::Params;
use respond::Responder;
use roots::Roots;

/// The MCP server, which sorts the host's messages and answers those that need no file.
struct Server {
    session: &'static Session,
    outbox: Rc<Outbox>,
    calls: Rc<ToolCalls>,
    dialogs: Rc<Dialogs>,
    roots: Roots,
    /// What `initialize` agreed on.
    version: Cell<&'static str>,
    /// Goes by the last name that the client gave.
    is_plain_host: Cell<bool>,
}

pub async fn run(session: &'static Session, input: Pipe, output: Pipe) -> Result<(), String> {
    session
        .manager
        .grant_policy()
        .await
        .map_err(|error| error.message)?;
    let outbox = Outbox::start(Rc::new(output));
    let dialogs = Dialogs::new(Rc::clone(&outbox));
    let server = Rc::new(Server {
        session,
        calls: Rc::new(ToolCalls::new(
            session,
            Rc::clone(&outbox),
            Rc::clone(&dialogs),
        )),
        roots: Roots::new(session, Rc::clone(&dialogs)),
        dialogs,
        outbox,
        version: Cell::new(era::HANDSHAKE_VERSIONS[0]),
        is_plain_host: Cell::new(false),
    });
    session.peer.attach(server.clone());
    jsonrpc::serve(
        session,
        input,
        &server.outbox,
        server.calls.admission,
        async |line| server.take_line(line).await,
    )
    .await;
    Ok(())
}

impl Frontend for Server {
    fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    fn how_to_ask(&self) -> &'static str {
        super::HOW_TO_ASK
    }

    /// Tools keep no locks or watches, and a revoked path explains itself when it is next used.
    fn notify(&self, _: Notice) {}
}

impl Server {
    async fn take_line(&self, line: &[u8]) {
        let outbox = Rc::clone(&self.outbox);
        let Some(batch) = (self.version.get() == era::BATCHING)
            .then(|| jsonrpc::parse_batch(line))
            .flatten()
        else {
            return self.take_message(line, Responder::Line(outbox)).await;
        };
        let responder = Responder::batch(outbox);
        for member in batch {
            self.take_message(member.get().as_bytes(), responder.clone())
                .await;
        }
    }

    async fn take_message(&self, text: &[u8], responder: Responder) {
        match jsonrpc::parse(text) {
            Ok(Message::Request { id, method, params }) => {
                if let Err(failure) = self.take_request(&id, &method, params, &responder).await {
                    responder.send(&id, failure.line(&id), None);
                }
            }
            Ok(Message::Notification { method, params }) if method == "notifications/cancelled" => {
                if let Some(id) = jsonrpc::cancelled_id(params) {
                    self.calls.cancel(&id);
                }
            }
            Ok(Message::Notification { method, .. }) => {
                if matches!(
                    &*method,
                    "notifications/initialized" | "notifications/roots/list_changed"
                ) {
                    self.roots.ask(&self.outbox);
                }
            }
            Ok(Message::Response { id, outcome }) => {
                if !self.roots.take_response(&id, outcome) {
                    self.dialogs.take_response(&id, outcome);
                }
            }
            Err((id, failure)) => responder.send(&id, failure.line(&id), None),
        }
    }

    async fn take_request(
        &self,
        id: &Id,
        method: &str,
        params: Option<&RawValue>,
        responder: &Responder,
    ) -> Result<(), RpcError> {
        let params = Params::parse(params)?;
        let era = match &params.meta {
            Some(meta) => meta.era()?,
            None => Era::Handshake,
        };
        if let Some(client) = params.client() {
            self.session.prompts.introduce(&client.name);
        }
        let form = self.form(era, &params);
        let result = match (method, era) {
            ("tools/call", _) => {
                return self
                    .calls
                    .start(id.clone(), form, params, responder.clone())
                    .await;
            }
            ("initialize", Era::Handshake) => {
                self.dialogs
                    .capabilities
                    .set(Capabilities::read(params.capabilities));
                self.initialize(params.protocol_version.as_deref())
            }
            ("ping", Era::Handshake) => json!({}),
            ("server/discover", _) => cacheable(
                self.introduction(json!({"supportedVersions": era::supported_versions()})),
            ),
            ("tools/list", Era::Handshake) => self.tools(form),
            ("tools/list", Era::Modern) => cacheable(self.tools(form)),
            _ => return Err(RpcError::unknown_method(method)),
        };
        responder.send(id, jsonrpc::result(id, &result), None);
        Ok(())
    }

    /// A gateway user's clients share the session, so there only the request itself counts.
    fn form(&self, era: Era, params: &Params) -> Form {
        let policy = self.session.policy;
        match params.client() {
            Some(client) => self
                .is_plain_host
                .set(hosts::needs_plain_results(&client.name)),
            None if policy.settings.is_guest => self.is_plain_host.set(false),
            None => {}
        }
        let named = params
            .meta
            .as_ref()
            .and_then(|meta| meta.version.as_deref());
        let version = named.unwrap_or(self.version.get());
        Form::new(policy, era, version, self.is_plain_host.get())
    }

    fn initialize(&self, wanted: Option<&str>) -> Value {
        self.version.set(era::agree(wanted));
        self.introduction(
            json!({"protocolVersion": self.version.get(), "serverInfo": era::server_info()}),
        )
    }

    fn introduction(&self, mut result: Value) -> Value {
        result["capabilities"] = json!({"tools": {}});
        result["instructions"] = tools::instructions(self.session.policy).into();
        result
    }

    fn tools(&self, form: Form) -> Value {
        let offered = TOOLS
            .iter()
            .filter(|tool| tool.is_offered(self.session.policy));
        let listings = offered.map(|tool| tool.listing(form.is_structured));
        json!({"tools": listings.collect::<Vec<_>>()})
    }
}

/// The policy is fixed for a session, but the next session may have another.
fn cacheable(mut result: Value) -> Value {
    result["resultType"] = "complete".into();
    result["ttlMs"] = 60_000.into();
    result["cacheScope"] = "private".into();
    result["_meta"] = era::result_meta();
    result
}
