//! A filesystem MCP server, in both eras.

mod call;
mod in_flight;
mod params;
mod resources;
mod respond;
mod roots;
mod subscriptions;

use std::cell::Cell;
use std::rc::Rc;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::Interest;

use super::dialog::{Capabilities, Dialogs};
use super::era::{self, Era};
use super::hosts::{self, Form};
use super::jsonrpc::{self, Id, Message, RpcError};
use super::tools::{self, TOOLS};
use crate::coordinator::Session;
use crate::coordinator::grants::{Frontend, Notice};
use crate::util::io::{Outbox, Pipe};
use call::ToolCalls;
use in_flight::InFlight;
use params::Params;
use resources::Resources;
use respond::Responder;
use roots::Roots;
use subscriptions::Subscriptions;

const MAX_CONNECTIONS: usize = 16;

/// The MCP server, which sorts the host's messages and answers those that need no file.
struct Server {
    session: &'static Session,
    outbox: Rc<Outbox>,
    in_flight: Rc<InFlight>,
    calls: ToolCalls,
    resources: Resources,
    subscriptions: Rc<Subscriptions>,
    dialogs: Rc<Dialogs>,
    roots: Rc<Roots>,
    /// What `initialize` agreed on.
    version: Cell<&'static str>,
    /// Goes by the last name that the client gave in the handshake era.
    is_plain_host: Cell<bool>,
}

pub async fn run(session: &'static Session, input: Pipe, output: Pipe) -> Result<(), String> {
    session
        .manager
        .grant_policy()
        .await
        .map_err(|error| error.message)?;
    connect(session, input, output).await;
    Ok(())
}

/// Serves each connection that a wrapped host makes, until the host has ended. All are one session,
/// so connecting again lifts no revocation, quota or suspension.
pub async fn run_attached(session: &'static Session) -> Result<(), String> {
    let host = crate::coordinator::start_host(session);
    let connections = Rc::new(());
    while let Some(socket) = host.accept().await {
        let pipes = || {
            Ok((
                Pipe::new(socket.try_clone()?, Interest::READABLE)?,
                Pipe::new(socket.try_clone()?, Interest::WRITABLE)?,
            ))
        };
        let pipes: std::io::Result<_> = pipes();
        if let Some((input, output)) = pipes
            .ok()
            .filter(|_| Rc::strong_count(&connections) <= MAX_CONNECTIONS)
        {
            let counted = Rc::clone(&connections);
            tokio::task::spawn_local(async move {
                connect(session, input, output).await;
                let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Both);
                drop(counted);
            });
        }
    }
    Ok(())
}

async fn connect(session: &'static Session, input: Pipe, output: Pipe) {
    let outbox = Outbox::start(Rc::new(output));
    let dialogs = Dialogs::new(Rc::clone(&outbox));
    let in_flight = Rc::new(InFlight::default());
    let roots = Roots::new(session, Rc::clone(&outbox), Rc::clone(&dialogs));
    let server = Rc::new(Server {
        session,
        calls: ToolCalls {
            session,
            outbox: Rc::clone(&outbox),
            dialogs: Rc::clone(&dialogs),
            in_flight: Rc::clone(&in_flight),
            roots: Rc::clone(&roots),
        },
        resources: Resources {
            session,
            in_flight: Rc::clone(&in_flight),
            roots: Rc::clone(&roots),
        },
        subscriptions: Subscriptions::new(
            session,
            Rc::clone(&outbox),
            Rc::clone(&in_flight),
            Rc::clone(&roots),
        ),
        in_flight,
        roots,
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
        server.in_flight.admission,
        async |line| server.take_line(line).await,
    )
    .await;
}

impl Frontend for Server {
    fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    fn how_to_ask(&self) -> &'static str {
        super::HOW_TO_ASK
    }

    /// Tools keep no locks, and a revoked path explains itself when it is next used.
    fn notify(&self, notice: &Notice) {
        if let Notice::Changed { watch, .. } = notice {
            self.subscriptions.report_change(&watch.id);
        }
    }

    fn watch_ended(&self, id: &str) {
        self.subscriptions.report_end(id);
    }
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
                    self.in_flight.cancel(&id);
                    self.subscriptions.cancel(&id);
                }
            }
            Ok(Message::Notification { method, .. }) => {
                if matches!(
                    &*method,
                    "notifications/initialized" | "notifications/roots/list_changed"
                ) {
                    self.roots.ask();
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
            _ if method.starts_with("resources/") || method.starts_with("subscriptions/") => {
                return self
                    .take_resource_request(id.clone(), method, era, params, responder.clone())
                    .await;
            }
            ("initialize", Era::Handshake) => {
                self.dialogs
                    .capabilities
                    .set(Capabilities::read(params.capabilities));
                self.roots.expect();
                self.initialize(params.protocol_version.as_deref())
            }
            ("ping", Era::Handshake) => json!({}),
            ("server/discover", _) => cacheable(self.introduction(
                Era::Modern,
                json!({"supportedVersions": era::supported_versions()}),
            )),
            ("tools/list", Era::Handshake) => self.tools(form),
            ("tools/list", Era::Modern) => cacheable(self.tools(form)),
            _ => return Err(RpcError::unknown_method(method)),
        };
        responder.send(id, jsonrpc::result(id, &result), None);
        Ok(())
    }

    async fn take_resource_request(
        &self,
        id: Id,
        method: &str,
        era: Era,
        params: Params<'_>,
        responder: Responder,
    ) -> Result<(), RpcError> {
        if !resources::are_offered(self.session.policy) {
            return Err(RpcError::unknown_method(method));
        }
        let client = params.sender(self.session);
        let uri = params.uri.unwrap_or_default();
        let send_list = |list: Value| {
            let list = if era == Era::Modern {
                cacheable(list)
            } else {
                list
            };
            responder.send(&id, jsonrpc::result(&id, &list), None);
        };
        match (method, era) {
            ("resources/list", _) => send_list(json!({"resources": []})),
            ("resources/templates/list", _) => send_list(resources::templates()),
            ("resources/read", _) => self.resources.read(id, era, client, uri, responder).await,
            ("resources/subscribe" | "resources/unsubscribe", Era::Handshake)
                if self.can_subscribe(era) =>
            {
                let is_wanted = method == "resources/subscribe";
                self.subscriptions.set(id, uri, is_wanted, responder).await;
            }
            ("subscriptions/listen", Era::Modern) => {
                let uris = params
                    .notifications
                    .unwrap_or_default()
                    .resource_subscriptions;
                self.subscriptions.listen(id, uris).await?;
            }
            _ => return Err(RpcError::unknown_method(method)),
        }
        Ok(())
    }

    /// In the handshake era, a gateway has no stream for updates.
    fn can_subscribe(&self, era: Era) -> bool {
        era == Era::Modern || !self.session.policy.settings.is_guest
    }

    /// In the 2026 era only the request itself counts. So it does at a gateway, where a user's
    /// clients share the session.
    fn form(&self, era: Era, params: &Params) -> Form {
        let policy = self.session.policy;
        let client = params.client();
        let mut is_plain_host = client.map(|client| hosts::needs_plain_results(&client.name));
        if era == Era::Handshake && !policy.settings.is_guest {
            self.is_plain_host
                .update(|earlier| is_plain_host.unwrap_or(earlier));
            is_plain_host = Some(self.is_plain_host.get());
        }
        let named = params
            .meta
            .as_ref()
            .and_then(|meta| meta.version.as_deref());
        let version = named.unwrap_or(self.version.get());
        Form::new(policy, era, version, is_plain_host.unwrap_or(false))
    }

    fn initialize(&self, wanted: Option<&str>) -> Value {
        self.version.set(era::agree(wanted));
        self.introduction(
            Era::Handshake,
            json!({"protocolVersion": self.version.get(), "serverInfo": era::server_info()}),
        )
    }

    fn introduction(&self, era: Era, mut result: Value) -> Value {
        result["capabilities"] = json!({"tools": {}});
        if resources::are_offered(self.session.policy) {
            result["capabilities"]["resources"] = json!({"subscribe": self.can_subscribe(era)});
        }
        result["instructions"] = tools::instructions(self.session.policy).into();
        result
    }

    fn tools(&self, form: Form) -> Value {
        let offered = TOOLS
            .iter()
            .filter(|tool| tool.is_offered(self.session.policy));
        let listings = offered.map(|tool| tool.listing(self.session.policy, form.is_structured));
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
