//! Copies bytes both ways between a tree and one host.

use std::pin::pin;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::TcpStream;

use super::dial;
use super::link::{Caller, Failure};
use super::settings::Settings;
use super::upstream::{Upstream, reset_on_close};
use crate::policy::hosts::Endpoint;

/// Larger ones gain little, and with huge pages each idle connection would pay for them.
const BUFFER_BYTES: usize = 64 << 10;
const MAX_HELLO_BYTES: usize = 64 << 10;

pub struct Tunnel {
    endpoint: Endpoint,
    upstream: Upstream,
}

impl Tunnel {
    pub async fn open(
        settings: &Settings,
        caller: &Caller,
        endpoint: Endpoint,
    ) -> Result<Tunnel, Failure> {
        let pass = caller.ask(&endpoint, false).await?;
        let stream = pass.note(dial::connect(settings, &endpoint, &pass.permit).await)?;
        let upstream = Upstream::new(stream, pass);
        Ok(Tunnel { endpoint, upstream })
    }

    /// `early` has been read from `client` already. After a failure, `client` is to be reset.
    pub async fn carry(mut self, client: &mut TcpStream, early: Vec<u8>) -> Result<(), Failure> {
        let outcome = self.copy_both_ways(client, early).await;
        if outcome.is_err() {
            reset_on_close(&self.upstream.stream);
        }
        self.upstream.pass.note(outcome)
    }

    async fn copy_both_ways(
        &mut self,
        client: &mut TcpStream,
        early: Vec<u8>,
    ) -> Result<(), Failure> {
        let (mut from_tree, to_tree) = client.split();
        let (from_host, to_host) = tokio::io::split(&mut self.upstream);
        // Only this direction waits for the check, since some servers speak first.
        let mut upward = pin!(async {
            let first = checked_start(&mut from_tree, early, &self.endpoint).await?;
            copy(first.as_slice().chain(&mut from_tree), to_host).await?;
            Ok(from_tree)
        });
        let mut downward = pin!(copy(from_host, to_tree));
        let from_tree = tokio::select! {
            sent = &mut upward => sent?,
            received = &mut downward => {
                received?;
                return upward.await.map(drop);
            }
        };
        // A silent host must not keep the tunnel of a program that has gone.
        tokio::select! {
            received = downward => received,
            _ = from_tree.ready(Interest::ERROR) => Err(Failure::Failed("the caller has gone".into())),
        }
    }
}

/// Reads on until it is clear that the tree names no other TLS server.
async fn checked_start(
    mut from_tree: impl AsyncRead + Unpin,
    mut first: Vec<u8>,
    endpoint: &Endpoint,
) -> Result<Vec<u8>, Failure> {
    loop {
        if !first.is_empty()
            && let Some(verdict) = dial::check_server_name(&first, endpoint)
        {
            return verdict.map(|()| first).map_err(Failure::Refused);
        }
        if first.len() >= MAX_HELLO_BYTES {
            return Err(Failure::Refused("its TLS hello is over 64 KiB".into()));
        }
        first.reserve(4096);
        if from_tree.read_buf(&mut first).await? == 0 {
            // Half a hello is not passed on.
            return Ok(Vec::new());
        }
    }
}

/// A failed write is no failure yet: what that peer sent before it went is still to be delivered.
async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> Result<(), Failure> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while from.read_buf(&mut buffer).await? > 0 && to.write_all(&buffer).await.is_ok() {
        buffer.clear();
    }
    let _ = to.shutdown().await;
    Ok(())
}
