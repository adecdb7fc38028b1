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
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use crate::coordinator::Session;
use crate::mcp::jsonrpc::{Lines, RpcError};
use crate::run::server::reaper::{CLEAN_EXIT, STOPPED};
use crate::util::io::{Outbox, Pipe};
use negotiate::Agreed;
pub use negotiate::EraChoice;
use peers::Peers;
use relay::{LineRelay, Side};
pub use server::Server;

/// How long a silent server is given to finish, and then to exit, once the host has hung up.
const GRACE: Duration = Duration::from_secs(2);
const STALLED: &str = "stopped reading its input, and was ended";

pub async fn run(
    session: &'static Session,
    input: Pipe,
    output: Pipe,
    server: &Server,
    era: EraChoice,
) -> Result<(), String> {
    let limit = session.policy.limits.message_bytes;
    let unreachable = |error| format!("cannot reach the server: {error}");
    let host_input = input.as_fd().try_clone_to_owned().ok();
    let mut host_lines = Lines::new(input, limit);
    let host = Outbox::start(Rc::new(output));
    let mut channel = server.start(limit).map_err(unreachable)?;
    let mut agreed = match era {
        EraChoice::Modern => Agreed::Modern,
        EraChoice::Auto | EraChoice::Handshake => Agreed::Handshake,
    };
    if era == EraChoice::Auto
        && let Some(discover) = negotiate::opening(&mut host_lines, &mut channel.lines).await
    {
        let chosen = negotiate::choose(server, &mut channel, discover).await;
        let answer;
        (agreed, answer) = chosen.map_err(unreachable)?;
        host.send(answer);
    }
    server.dismiss_spare().await;

    let peers = Peers {
        host,
        server: channel.outbox,
        ..Peers::default()
    };
    let relay = &*Box::leak(Box::new(LineRelay::new(session, peers, agreed)));
    let timeout = session.policy.limits.operation_time;
    let mut is_stalled = false;
    let server_side = async {
        tokio::select! {
            () = relay.run(channel.lines, Side::Server) => {}
            () = stall::server_stalls(relay.peers, &channel.input, host_input.as_ref(), timeout) => {
                is_stalled = true;
                relay.peers.server.abandon();
            }
        }
    };
    let host_left = relay_host(relay, host_lines, server_side).await;

    let ending = server.stop().await;
    let ending = if is_stalled { STALLED } else { ending };
    let needs_advice = !relay.has_answered.get() && !is_stalled;
    let advice = if needs_advice { &*server.advice } else { "" };
    let why = format!("the server {ending} before it answered.{advice}");
    finish(relay, why).await;
    if ending == CLEAN_EXIT || host_left && ending == STOPPED {
        return Ok(());
    }
    Err(format!("the server {ending}.{advice}"))
}

/// Returns when either side is done, and says whether the host had hung up.
async fn relay_host(relay: &'static LineRelay, lines: Lines, server_side: impl Future) -> bool {
    let host_left = Cell::new(false);
    let host_side = async {
        tokio::select! {
            () = relay.run(lines, Side::Host) => {}
            () = relay.peers.host.closed.cancelled() => {}
        }
        host_left.set(true);
        relay.session.prompts.hung_up.cancel();
        wind_down(relay).await;
    };
    tokio::pin!(host_side);
    tokio::select! {
        () = &mut host_side => return true,
        _ = server_side => {}
    }
    // Requests that were held up get read, and so get their error. Also, a server's output
    // closes a moment before it exits, and its own status is the one to report.
    let _ = tokio::time::timeout(Duration::from_millis(30), host_side).await;
    host_left.get()
}

/// The host has hung up. The server may still need files to finish what it was asked.
async fn wind_down(relay: &LineRelay) {
    const TICK: Duration = Duration::from_millis(10);
    let mut silence = Duration::ZERO;
    let deadline = tokio::time::Instant::now() + relay.session.policy.limits.operation_time;
    let is_busy = || relay.peers.unanswered_count() > 0 || !relay.carrier.files.admission.is_idle();
    while is_busy() && silence < GRACE && tokio::time::Instant::now() < deadline {
        let heard = relay.server_lines.get();
        tokio::time::sleep(TICK).await;
        silence += TICK;
        if relay.server_lines.get() != heard {
            silence = Duration::ZERO;
        }
    }
    relay.peers.server.close();
    tokio::time::sleep(GRACE).await;
}

/// The server has ended. The host's open requests fail with `message`.
async fn finish(relay: &LineRelay, message: String) {
    let failure = RpcError {
        message,
        ..RpcError::new(-32603, "")
    };
    for id in relay.peers.unanswered.take() {
        relay.peers.host.send(failure.line(&id));
    }
    relay.session.prompts.hung_up.cancel();
    let _ = tokio::time::timeout(GRACE, relay.carrier.files.admission.all_answered()).await;
    // The host may be slow to take the last lines, and other sessions should not wait for that.
    let _ = tokio::time::timeout(GRACE, relay.session.locks.release(|_| true)).await;
    relay.peers.host.close();
    relay.peers.host.closed.cancelled().await;
}
