//! Stands between a host and a server. It answers the server's `files/*` and `roots/list`, and
//! forwards everything else byte for byte.

mod capability;
mod carrier;
mod invalid_lines;
mod negotiate;
mod peers;
mod relay;
pub mod remote;
mod round;
mod server;
mod stall;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use crate::coordinator::Session;
use crate::mcp::jsonrpc::{self, Lines, RpcError};
use crate::run::server::reaper::{CLEAN_EXIT, STOPPED};
use crate::util::io::{Outbox, Pipe};
use negotiate::Choice;
pub use negotiate::EraChoice;
use peers::{Peers, Side};
use relay::{Agreed, Relay};
pub use server::Server;
use stall::HangUp;

/// How long a silent server is given to finish, and then to exit, once the host has hung up.
const GRACE: Duration = Duration::from_secs(2);
const STALLED: &str = "stopped reading its input, and was ended";

/// The life of a proxied session: relaying, winding down and finishing.
struct Proxy {
    session: &'static Session,
    peers: &'static Peers,
    relay: &'static Relay,
    is_stalled: Cell<bool>,
}

pub async fn run(
    session: &'static Session,
    input: Pipe,
    output: Pipe,
    server: &Server,
    era: EraChoice,
) -> Result<(), String> {
    let limit = session.policy.limits.message_bytes;
    let unreachable = |error| format!("cannot reach the server: {error}");
    let hang_up = HangUp::of(&input);
    let mut host_lines = Lines::new(input, limit);
    let host = Outbox::start(Rc::new(output));
    let mut channel = server.start(limit).map_err(unreachable)?;
    let mut agreed = Agreed {
        is_modern: era == EraChoice::Modern,
        may_carry: true,
    };
    if era == EraChoice::Auto
        && let Some((id, params)) = negotiate::opening(&mut host_lines, &mut channel.lines).await
    {
        match negotiate::choose(server, &mut channel, params.as_deref(), limit)
            .await
            .map_err(unreachable)?
        {
            Choice::Handshake(objection) => {
                let mut failure = RpcError::unknown_method("server/discover");
                failure
                    .message
                    .extend(objection.map(|why| format!(" ({why})")));
                host.send(failure.line(&id));
            }
            Choice::Modern {
                answer,
                has_carrier,
            } => {
                host.send(jsonrpc::response(
                    &id,
                    answer.as_deref().map_err(|error| &**error),
                ));
                agreed = Agreed {
                    is_modern: true,
                    may_carry: has_carrier,
                };
            }
        }
    }
    server.dismiss_spare().await;

    let peers = Box::leak(Box::new(Peers::new(host, channel.outbox)));
    let proxy = Proxy {
        session,
        peers,
        relay: Box::leak(Box::new(Relay::new(session, peers, agreed))),
        is_stalled: Cell::new(false),
    };
    let timeout = session.policy.limits.operation_time;
    let stall = stall::server_stalls(peers, &channel.input, &hang_up, timeout);
    let host_left = proxy.relay_both(host_lines, channel.lines, stall).await;
    proxy.finish(server, host_left).await
}

impl Proxy {
    /// Returns when either side is done, and says whether the host had hung up.
    async fn relay_both(
        &self,
        host_lines: Lines,
        server_lines: Lines,
        stall: impl Future<Output = ()>,
    ) -> bool {
        let host_left = Cell::new(false);
        let host_side = async {
            tokio::select! {
                () = self.relay.run(host_lines, Side::Host) => {}
                () = self.peers.host.closed.cancelled() => {}
            }
            host_left.set(true);
            self.session.prompts.hung_up.cancel();
            self.wind_down().await;
        };
        tokio::pin!(host_side);
        tokio::select! {
            () = &mut host_side => return true,
            () = self.relay.run(server_lines, Side::Server) => {}
            () = stall => {
                self.is_stalled.set(true);
                self.peers.server.abandon();
            }
        }
        // Requests that were held up get read, and so get their error. Also, a server's output
        // closes a moment before it exits, and its own status is the one to report.
        let _ = tokio::time::timeout(Duration::from_millis(30), host_side).await;
        host_left.get()
    }

    /// The host has hung up. The server may still need files to finish what it was asked.
    async fn wind_down(&self) {
        const TICK: Duration = Duration::from_millis(10);
        let mut heard = self.relay.server_lines.get();
        let mut silence = Duration::ZERO;
        let deadline = tokio::time::Instant::now() + self.session.policy.limits.operation_time;
        let is_busy = || self.peers.unanswered_count() > 0 || !self.relay.files.admission.is_idle();
        while is_busy() && silence < GRACE && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(TICK).await;
            let earlier = std::mem::replace(&mut heard, self.relay.server_lines.get());
            silence = if heard == earlier {
                silence + TICK
            } else {
                Duration::ZERO
            };
        }
        self.peers.server.close();
        tokio::time::sleep(GRACE).await;
    }

    async fn finish(&self, server: &Server, host_left: bool) -> Result<(), String> {
        let ending = server.stop().await;
        let ending = if self.is_stalled.get() {
            STALLED
        } else {
            ending
        };
        let advice = if self.relay.has_answered.get() || self.is_stalled.get() {
            ""
        } else {
            &server.advice
        };
        for id in self.peers.close_all_requests() {
            let message = format!("the server {ending} before it answered.{advice}");
            let failure = RpcError {
                message,
                ..RpcError::new(-32603, "")
            };
            self.peers.host.send(failure.line(&id));
        }
        self.session.prompts.hung_up.cancel();
        let _ = tokio::time::timeout(GRACE, self.relay.files.admission.all_answered()).await;
        // The host may be slow to take the last lines, and other sessions should not wait for that.
        let _ = tokio::time::timeout(GRACE, self.session.locks.release(|_| true)).await;
        self.peers.host.close();
        self.peers.host.closed.cancelled().await;
        if ending == CLEAN_EXIT || host_left && ending == STOPPED {
            return Ok(());
        }
        Err(format!("the server {ending}.{advice}"))
    }
}
