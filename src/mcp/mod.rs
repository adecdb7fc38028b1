//! The frontends. They only translate between JSON-RPC and the coordinator's operations.

pub mod broker;
pub mod dialog;
pub mod era;
pub mod files;
mod hosts;
pub mod jsonrpc;
mod logged;
mod mime;
pub mod serve;
mod tools;

pub fn tool_names() -> Vec<&'static str> {
    tools::TOOLS.iter().map(|tool| tool.name).collect()
}

/// What a peer is told of a path that it could be granted.
const HOW_TO_ASK: &str = "ask the user for it with request_access or files/consent";
