//! A filesystem MCP server, in both eras.

mod call;
mod respond;
mod roots;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::dialog::{Capabilities, Dialogs};
use super::era::{self, Era, Implementation, Meta};
use super::jsonrpc::{self, Admission, Body, Id, Message, RpcError};
use super::tools::{self, TOOLS};
use crate::coordinator::grants::{Frontend, Notice};
use crate::coordinator::{Request, Session};
use crate::io::{Outbox, Pipe};
use respond::Responder;

struct Server {
    session: &'static Session,
    outbox: Rc<Outbox>,
    admission: Admission,
    running: RefCell<BTreeMap<Id, Rc<Request>>>,
    dialogs: Rc<Dialogs>,
    roots_request: RefCell<Option<Id>>,
    /// What `initialize` agreed on.
    version: Cell<&'static str>,
}

/// What any of our methods takes.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params<'a> {
    #[serde(borrow, rename = "_meta")]
    meta: Option<Meta<'a>>,
    name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    protocol_version: Option<String>,
    #[serde(borrow)]
    capabilities: Option<&'a RawValue>,
    client_info: Option<Implementation>,
    request_state: Option<String>,
    #[serde(borrow)]
    input_responses: Option<&'a RawValue>,
}

pub async fn run(session: &'static Session, input: Pipe, output: Pipe) -> Result<(), String> {
    session
        .manager
        .grant_policy()
        .await
        .map_err(|error| error.message)?;
    let outbox = Outbox::start(Rc::new(output));
    let server = Rc::new(Server {
        session,
        dialogs: Dialogs::new(Rc::clone(&outbox)),
        roots_request: RefCell::default(),
        outbox,
        admission: Admission::default(),
        running: RefCell::default(),
        version: Cell::new(era::HANDSHAKE_VERSIONS[0]),
    });
    session.peer.attach(server.clone());
    jsonrpc::serve(
        session,
        input,
        &server.outbox,
        server.admission,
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
    async fn take_line(self: &Rc<Self>, line: &[u8]) {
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

    async fn take_message(self: &Rc<Self>, text: &[u8], responder: Responder) {
        match jsonrpc::parse(text) {
            Ok(Message::Request { id, method, params }) => {
                if let Err(failure) = self.take_request(&id, &method, params, &responder).await {
                    responder.send(&id, failure.line(&id), None);
                }
            }
            Ok(Message::Notification { method, params }) if method == "notifications/cancelled" => {
                let running = self.running.borrow();
                jsonrpc::cancelled_id(params)
                    .and_then(|id| running.get(&id))
                    .inspect(|call| call.cancelled.raise());
            }
            Ok(Message::Notification { method, .. }) => {
                if matches!(
                    &*method,
                    "notifications/initialized" | "notifications/roots/list_changed"
                ) {
                    self.ask_for_roots();
                }
            }
            Ok(Message::Response { id, outcome }) => {
                match self
                    .roots_request
                    .borrow_mut()
                    .take_if(|asked| *asked == id)
                {
                    Some(_) => outcome
                        .into_iter()
                        .for_each(|result| self.take_roots(result)),
                    None => self.dialogs.take_response(&id, outcome),
                }
            }
            Err((id, failure)) => responder.send(&id, failure.line(&id), None),
        }
    }

    async fn take_request(
        self: &Rc<Self>,
        id: &Id,
        method: &str,
        params: Option<&RawValue>,
        responder: &Responder,
    ) -> Result<(), RpcError> {
        let params: Params = match params.map(RawValue::get) {
            Some(text) if text.starts_with('{') => serde_json::from_str(text)
                .map_err(|error| RpcError::new(-32602, format!("invalid params: {error}")))?,
            Some(_) => return Err(RpcError::new(-32602, "params must be an object")),
            None => Params::default(),
        };
        let era = params.meta.as_ref().map_or(Ok(Era::Handshake), Meta::era)?;
        let client = params
            .client_info
            .as_ref()
            .or(params.meta.as_ref().and_then(|meta| meta.client.as_ref()));
        client.inspect(|client| self.session.prompts.introduce(&client.name));
        let result = match (method, era) {
            ("tools/call", _) => {
                return self
                    .call_tool(id.clone(), era, params, responder.clone())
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
        responder.send(id, Body::of(id, &result), None);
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
