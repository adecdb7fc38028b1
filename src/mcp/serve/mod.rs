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
        let result = match (method, era) {
            ("tools/call", _) => {
                return self
                    .calls
                    .start(id.clone(), era, params, responder.clone())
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
            ("tools/list", Era::Handshake) => self.tools(),
            ("tools/list", Era::Modern) => cacheable(self.tools()),
            _ => return Err(RpcError::unknown_method(method)),
        };
        responder.send(id, jsonrpc::result(id, &result), None);
        Ok(())
    }

    fn initialize(&self, wanted: Option<&str>) -> Value {
        let known = era::HANDSHAKE_VERSIONS
            .into_iter()
            .find(|version| Some(*version) == wanted);
        self.version
            .set(known.unwrap_or(era::HANDSHAKE_VERSIONS[0]));
        self.introduction(
            json!({"protocolVersion": self.version.get(), "serverInfo": server_info()}),
        )
    }

    fn introduction(&self, mut result: Value) -> Value {
        result["capabilities"] = json!({"tools": {}});
        result["instructions"] = tools::instructions(self.session.policy).into();
        result
    }

    fn tools(&self) -> Value {
        let offered = TOOLS
            .iter()
            .filter(|tool| tool.is_offered(self.session.policy));
        json!({"tools": offered.map(|tool| tool.listing()).collect::<Vec<_>>()})
    }
}

fn server_info() -> Value {
    json!({"name": "grantfs", "version": env!("CARGO_PKG_VERSION")})
}

/// The policy is fixed for a session, but the next session may have another.
fn cacheable(mut result: Value) -> Value {
    result["resultType"] = "complete".into();
    result["ttlMs"] = 60_000.into();
    result["cacheScope"] = "private".into();
    result["_meta"] = json!({"io.modelcontextprotocol/serverInfo": server_info()});
    result
}
