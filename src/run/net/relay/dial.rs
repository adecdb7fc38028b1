//! Connects to a host that the coordinator has allowed.

use hyper::HeaderMap;
use tokio::net::TcpStream;

use super::link::Failure;
use super::settings::Settings;
use crate::policy::hosts::Endpoint;
use crate::wire::net::Permit;

pub async fn connect(_: &Settings, endpoint: &Endpoint, _: &Permit) -> Result<TcpStream, Failure> {
    Err(Failure::Refused(format!("no route leads to {endpoint}")))
}

/// With headers, the stream leads to the company's proxy, and each request must carry them.
pub async fn connect_plain(
    settings: &Settings,
    endpoint: &Endpoint,
    permit: &Permit,
) -> Result<(TcpStream, Option<HeaderMap>), Failure> {
    Ok((connect(settings, endpoint, permit).await?, None))
}

/// `None` until enough has been sent.
pub fn check_server_name(_first: &[u8], _: &Endpoint) -> Option<Result<(), String>> {
    Some(Err("the server's name is unchecked".into()))
}
