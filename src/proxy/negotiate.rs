//! Chooses the era when a host opens with `server/discover`.
//!
//! A server written to the SEP needs the handshake era. So the host is sent back to `initialize`,
//! unless the server knows the 2026 carrier or speaks nothing else.

use std::io;
use std::time::Duration;

use serde_json::json;
use serde_json::value::RawValue;
use tokio::task::coop::consume_budget;

use super::capability::{self, EXTENSION};
use super::invalid_lines::report;
use super::server::{Channel, Server};
use crate::mcp::era::HANDSHAKE_VERSIONS;
use crate::mcp::jsonrpc::{self, Id, Line, Lines, Message, RpcError, member, text_param};
use crate::util::escape::clipped;

/// An older server may not answer a method that it does not know. This also covers a slow start.
const TIMEOUT: Duration = Duration::from_secs(15);
/// For a server that is known to be running.
const PING_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum EraChoice {
    /// 2026 if the server has the grantfs/files extension or speaks nothing older
    #[default]
    Auto,
    /// Always send the agent back to `initialize`
    #[value(name = "2025")]
    Handshake,
    /// Always pass `server/discover` on
    #[value(name = "2026")]
    Modern,
}

impl EraChoice {
    /// How often a local server may have to be started: once for each of two probes, and once for
    /// the host.
    pub fn max_starts(self) -> usize {
        if self == EraChoice::Auto { 3 } else { 1 }
    }
}

/// What the choice of era has settled.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Agreed {
    /// A `server/discover` is refused.
    Handshake,
    Modern,
    /// The server is known not to use the carrier, so requests pass untouched.
    NoCarrier,
}

/// A result, or an error.
type ServerReply = Result<Box<RawValue>, Box<RawValue>>;

/// The id and the parameters of the host's `server/discover`.
type Discover = (Id, Option<Box<RawValue>>);

/// Waits for either side's first message, and returns the host's if that is `server/discover`.
/// Anything else stays unread.
pub(super) async fn opening(host: &mut Lines, server: &mut Lines) -> Option<Discover> {
    loop {
        consume_budget().await;
        tokio::select! {
            line = host.next() => {
                if let Some(Line::Whole(line)) = line
                    && let Ok(Message::Request { id, method, params }) = jsonrpc::parse(line)
                    && method == "server/discover"
                {
                    return Some((id, params.map(ToOwned::to_owned)));
                }
                host.unread();
                return None;
            }
            line = server.next() => match line {
                Some(Line::Whole(line)) if jsonrpc::parse(line).is_err() => report(line),
                _ => {
                    server.unread();
                    return None;
                }
            },
        }
    }
}

/// The server's answer to a request of our own. `None` if it dies or stays silent.
async fn probe(channel: &mut Channel, method: &str, params: &RawValue) -> Option<ServerReply> {
    let own = Id::own();
    channel.outbox.send(jsonrpc::request(&own, method, &params));
    let answer = async {
        loop {
            consume_budget().await;
            if let Line::Whole(line) = channel.lines.next().await?
                && let Ok(Message::Response { id, outcome }) = jsonrpc::parse(line)
                && id == own
            {
                return Some(outcome.map(ToOwned::to_owned).map_err(ToOwned::to_owned));
            }
        }
    };
    tokio::time::timeout(TIMEOUT, answer).await.ok()?
}

/// Also returns the line that answers the host.
pub(super) async fn choose(
    server: &Server,
    channel: &mut Channel,
    (id, params): Discover,
) -> io::Result<(Agreed, Vec<u8>)> {
    let mut refusal = RpcError::unknown_method("server/discover");
    let handshake = Ok((Agreed::Handshake, refusal.line(&id)));
    let Some(params) = capability::in_meta(params.as_deref()) else {
        return handshake;
    };
    let Some(answer) = probe(channel, "server/discover", &params).await else {
        // An older server may have died of it.
        server.restart(channel).await?;
        return handshake;
    };
    let answer = answer.as_deref().map_err(|error| &**error);
    let versions = match answer {
        Ok(result) if member(result, &["capabilities", "extensions", EXTENSION]).is_some() => {
            return Ok((Agreed::Modern, jsonrpc::response(&id, answer)));
        }
        Ok(result) => member(result, &["supportedVersions"]),
        Err(error) => member(error, &["data", "supported"]),
    };
    if let (Err(error), None) = (answer, versions) {
        refusal.message.extend(objection(error));
        return Ok((Agreed::Handshake, refusal.line(&id)));
    }
    if server.has_spare() && answers_ping(channel, PING_TIMEOUT).await {
        return handshake;
    }
    // This server may keep to the era of the first request that it got.
    server.restart(channel).await?;
    let is_listed = |version: &&str| versions.is_none_or(|list| list.get().contains(version));
    if HANDSHAKE_VERSIONS.iter().any(is_listed)
        || server.has_spare() && answers_ping(channel, TIMEOUT).await
    {
        return handshake;
    }
    let accepts_handshake = accepts_handshake(channel).await;
    // The host's `initialize` must be the server's first, and one that knows none may have died of
    // ours.
    server.restart(channel).await?;
    if accepts_handshake {
        return handshake;
    }
    Ok((Agreed::NoCarrier, jsonrpc::response(&id, answer)))
}

/// What an error says, unless that is only that the method is unknown. It may be a failure to
/// connect.
fn objection(error: &RawValue) -> Option<String> {
    let message = clipped(&text_param(Some(error), &["message"])?, 500);
    (member(error, &["code"])?.get() != "-32601").then(|| format!(" ({message})"))
}

/// Whether the server is ready for a handshake, without using up its `initialize`. Only that era
/// has `ping` and empty results, and it allows a ping before `initialize`.
async fn answers_ping(channel: &mut Channel, timeout: Duration) -> bool {
    let params = jsonrpc::raw(&json!({}));
    let answer = tokio::time::timeout(timeout, probe(channel, "ping", &params)).await;
    let Ok(Some(Ok(result))) = answer else {
        return false;
    };
    jsonrpc::members(&result).is_some_and(|members| members.is_empty())
}

/// The SDKs list only 2026 versions even when they speak both eras, so the only way to know is to
/// try.
async fn accepts_handshake(channel: &mut Channel) -> bool {
    let client = crate::mcp::era::server_info();
    let greeting = json!({"protocolVersion": HANDSHAKE_VERSIONS[0], "clientInfo": client});
    let Some(params) = capability::in_handshake(Some(&jsonrpc::raw(&greeting))) else {
        return false;
    };
    matches!(probe(channel, "initialize", &params).await, Some(Ok(_)))
}
