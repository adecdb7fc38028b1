//! A filesystem MCP server, in both eras.

mod call;
mod connection;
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

use super::dialog::Capabilities;
use super::era::{self, Era, Meta};
use super::hosts::{self, Form};
use super::jsonrpc::{self, Id, Message, RpcError};
use super::tools;
use crate::config::Policy;
use crate::coordinator::Session;
use crate::coordinator::grants::{Frontend, Notice};
use crate::util::io::{Outbox, Pipe};
use connection::Connection;
use params::Params;
use respond::Responder;
use subscriptions::Subscriptions;

const MAX_CONNECTIONS: usize = 16;
/// The policy is fixed for a session, but the next session may have another.
const CACHE_MILLISECONDS: u64 = 60_000;

/// The MCP server, which sorts the host's messages and answers those that need no file.
struct Server {
    policy: &'static Policy,
    host: Rc<Connection>,
    subscriptions: Rc<Subscriptions>,
    /// What `initialize` agreed on.
    version: Cell<&'static str>,
    /// Goes by the last name that the client gave in the handshake era.
    is_plain_host: Cell<bool>,
}

pub async fn run(session: &'static Session, input: Pipe, output: Pipe) -> Result<(), String> {
    let granted = session.manager.grant_policy().await;
    granted.map_err(|error| error.message)?;
    connect(session, input, output).await;
    Ok(())
}

/// Serves each connection that a wrapped host makes, until the host has ended. All are one session,
/// so connecting again lifts no revocation, quota or suspension.
pub async fn run_attached(session: &'static Session) -> Result<(), String> {
    let host = crate::coordinator::start_host(session);
    let connections = Rc::new(());
    while let Some(socket) = host.accept().await {
        let pipe = |interest| Pipe::new(socket.try_clone()?, interest);
        if Rc::strong_count(&connections) <= MAX_CONNECTIONS
            && let (Ok(input), Ok(output)) = (pipe(Interest::READABLE), pipe(Interest::WRITABLE))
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
    let host = Connection::new(session, Outbox::start(Rc::new(output)));
    let server = Rc::new(Server {
        policy: session.policy,
        host: Rc::clone(&host),
        subscriptions: Subscriptions::new(Rc::clone(&host)),
        version: Cell::new(era::HANDSHAKE_VERSIONS[0]),
        is_plain_host: Cell::new(false),
    });
    session.peer.attach(server.clone());
    let take = async |line: &[u8]| server.take_line(line).await;
    jsonrpc::serve(session, input, &host.outbox, host.admission, take).await;
}

impl Frontend for Server {
    fn outbox(&self) -> &Outbox {
        &self.host.outbox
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
        let outbox = Rc::clone(&self.host.outbox);
        if self.version.get() == era::BATCHING
            && let Some(batch) = jsonrpc::parse_batch(line)
        {
            let responder = Responder::batch(outbox);
            for member in batch {
                self.take_message(member.get().as_bytes(), &responder).await;
            }
            return;
        }
        self.take_message(line, &Responder::Line(outbox)).await;
    }

    async fn take_message(&self, text: &[u8], responder: &Responder) {
        let host = &self.host;
        match jsonrpc::parse(text) {
            Ok(Message::Request { id, method, params }) => {
                let taken = self.take_request(id.clone(), &method, params, responder.clone());
                match taken.await {
                    Ok(Some(result)) => responder.send(&id, jsonrpc::result(&id, &result)),
                    Ok(None) => {}
                    Err(failure) => responder.send(&id, failure.line(&id)),
                }
            }
            Ok(Message::Notification { method, params }) => match &*method {
                "notifications/cancelled" if let Some(id) = jsonrpc::cancelled_id(params) => {
                    host.cancel(&id);
                    self.subscriptions.cancel(&id);
                }
                "notifications/initialized" | "notifications/roots/list_changed" => {
                    host.roots.ask()
                }
                _ => {}
            },
            Ok(Message::Response { id, outcome }) => {
                if !host.roots.take_response(&id, outcome) {
                    host.dialogs.take_response(&id, outcome);
                }
            }
            Err((id, failure)) => responder.send(&id, failure.line(&id)),
        }
    }

    /// The result, or `None` if a task has been started that will send it.
    async fn take_request(
        &self,
        id: Id,
        method: &str,
        params: Option<&RawValue>,
        responder: Responder,
    ) -> Result<Option<Value>, RpcError> {
        let host = &self.host;
        let params = Params::parse(params)?;
        let era = params.meta.as_ref().map_or(Ok(Era::Handshake), Meta::era)?;
        if let Some(client) = params.client() {
            host.session.prompts.introduce(&client.name);
        }
        let form = self.form(era, &params);
        let is_about_resources =
            method.starts_with("resources/") || method.starts_with("subscriptions/");
        if is_about_resources && !resources::are_offered(self.policy) {
            return Err(RpcError::unknown_method(method));
        }
        if era == Era::Modern
            && matches!(method, "tools/call" | "resources/read")
            && let Some(asking) = host.roots.take_or_ask(&params).await
        {
            return Ok(Some(asking));
        }
        let cacheable = |era: Era, result| Ok(Some(era.cacheable(result, CACHE_MILLISECONDS)));
        match (method, era) {
            ("initialize", Era::Handshake) => return Ok(Some(self.initialize(&params))),
            ("ping", Era::Handshake) => return Ok(Some(json!({}))),
            ("server/discover", _) => {
                let versions = json!({"supportedVersions": era::supported_versions()});
                return cacheable(Era::Modern, self.introduction(Era::Modern, versions));
            }
            ("tools/list", _) => return cacheable(era, tools::list(self.policy, form)),
            ("resources/list", _) => return cacheable(era, json!({"resources": []})),
            ("resources/templates/list", _) => return cacheable(era, resources::templates()),
            ("tools/call", _) => call::start(host, id, form, params, responder).await?,
            ("resources/read", _) => resources::read(host, id, era, params, responder).await,
            ("resources/subscribe" | "resources/unsubscribe", Era::Handshake)
                if self.can_subscribe(era) =>
            {
                let uri = params.uri.unwrap_or_default();
                let is_wanted = method == "resources/subscribe";
                self.subscriptions.set(id, uri, is_wanted, responder).await;
            }
            ("subscriptions/listen", Era::Modern) => {
                let lacks_roots = host.roots.are_missing(&params);
                let filter = params.notifications.unwrap_or_default();
                let uris = filter.resource_subscriptions;
                // This method may not be answered with `input_required`.
                if lacks_roots && !uris.is_empty() {
                    let why = "the client's roots are not known yet (--confine-roots); read the \
                               resource first, then subscribe";
                    return Err(RpcError::invalid_params(why));
                }
                self.subscriptions.listen(id, uris).await?;
            }
            _ => return Err(RpcError::unknown_method(method)),
        }
        Ok(None)
    }

    /// In the handshake era, a gateway has no stream for updates.
    fn can_subscribe(&self, era: Era) -> bool {
        era == Era::Modern || !self.policy.settings.is_guest
    }

    /// In the 2026 era only the request itself counts. So it does at a gateway, where a user's
    /// clients share the session.
    fn form(&self, era: Era, params: &Params) -> Form {
        let client = params.client();
        let named_host = client.map(|client| hosts::needs_plain_results(&client.name));
        let mut is_plain_host = named_host.unwrap_or(false);
        if era == Era::Handshake && !self.policy.settings.is_guest {
            is_plain_host = named_host.unwrap_or(self.is_plain_host.get());
            self.is_plain_host.set(is_plain_host);
        }
        let named = params.meta.as_ref().and_then(|it| it.version.as_deref());
        let version = named.unwrap_or(self.version.get());
        Form::new(self.policy, era, version, is_plain_host)
    }

    fn initialize(&self, params: &Params) -> Value {
        let capabilities = Capabilities::read(params.capabilities);
        self.host.dialogs.capabilities.set(capabilities);
        self.host.roots.expect();
        let version = era::agree(params.protocol_version.as_deref());
        self.version.set(version);
        let result = json!({"protocolVersion": version, "serverInfo": era::server_info()});
        self.introduction(Era::Handshake, result)
    }

    fn introduction(&self, era: Era, mut result: Value) -> Value {
        result["capabilities"] = json!({"tools": {}});
        if resources::are_offered(self.policy) {
            result["capabilities"]["resources"] = json!({"subscribe": self.can_subscribe(era)});
        }
        result["instructions"] = tools::instructions(self.policy).into();
        result
    }
}
