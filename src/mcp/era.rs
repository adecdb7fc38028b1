//! MCP's two eras: a handshake up to 2025-11-25, and from 2026-07-28 a version in every request.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::jsonrpc::{RpcError, text_param};
use crate::util::escape::clipped;

pub const MODERN: &str = "2026-07-28";
/// Newest first.
pub const HANDSHAKE_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", BATCHING, OLDEST];
/// The only version that has batches.
pub const BATCHING: &str = "2025-03-26";
/// The only version without `audio` blocks.
pub const OLDEST: &str = "2024-11-05";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Era {
    Handshake,
    Modern,
}

impl Era {
    /// `result`, with how long the client may keep it, where the era can say so.
    pub fn cacheable(self, mut result: Value, milliseconds: u64) -> Value {
        if self == Era::Modern {
            result["resultType"] = "complete".into();
            result["ttlMs"] = milliseconds.into();
            result["cacheScope"] = "private".into();
            result["_meta"] = result_meta();
        }
        result
    }
}

/// A request's `_meta`.
#[derive(Default, Deserialize)]
pub struct Meta<'a> {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    pub version: Option<String>,
    #[serde(borrow, rename = "io.modelcontextprotocol/clientCapabilities")]
    pub capabilities: Option<&'a RawValue>,
    #[serde(rename = "io.modelcontextprotocol/clientInfo")]
    pub client: Option<Implementation>,
    /// The gateway's number for a client that has a session id.
    #[serde(rename = "grantfs/client")]
    pub client_number: Option<u64>,
    #[serde(borrow, rename = "progressToken")]
    pub progress_token: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub struct Implementation {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub version: Value,
}

pub fn supported_versions() -> Vec<&'static str> {
    [MODERN].into_iter().chain(HANDSHAKE_VERSIONS).collect()
}

/// The version that `initialize` agrees on.
pub fn agree(wanted: Option<&str>) -> &'static str {
    let mut known = HANDSHAKE_VERSIONS.into_iter();
    known
        .find(|version| Some(*version) == wanted)
        .unwrap_or(HANDSHAKE_VERSIONS[0])
}

pub fn server_info() -> Value {
    json!({"name": "grantfs", "version": env!("CARGO_PKG_VERSION")})
}

/// The `_meta` of a 2026-era result.
pub fn result_meta() -> Value {
    json!({"io.modelcontextprotocol/serverInfo": server_info()})
}

pub fn unsupported(version: &str) -> RpcError {
    let data = json!({"supported": supported_versions(), "requested": clipped(version, 100)});
    RpcError {
        data,
        ..RpcError::new(-32022, "Unsupported protocol version")
    }
}

impl Meta<'_> {
    pub fn era(&self) -> Result<Era, RpcError> {
        match self.version.as_deref() {
            Some(MODERN) if self.capabilities.is_none() => Err(RpcError::invalid_params(format!(
                "_meta lacks {CAPABILITIES_KEY}"
            ))),
            Some(MODERN) => Ok(Era::Modern),
            Some(other) if !HANDSHAKE_VERSIONS.contains(&other) => Err(unsupported(other)),
            _ => Ok(Era::Handshake),
        }
    }
}

pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
pub const CLIENT_KEY: &str = "io.modelcontextprotocol/clientInfo";
pub const CLIENT_NUMBER_KEY: &str = "grantfs/client";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";

/// The version in a request's `_meta`, unless it is of the handshake era.
pub fn modern_version(params: Option<&RawValue>) -> Option<String> {
    let version = text_param(params, &["_meta", VERSION_KEY]);
    version.filter(|version| !HANDSHAKE_VERSIONS.contains(&version.as_str()))
}
