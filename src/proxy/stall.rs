//! Notices a server that has stopped reading. Both relays wait for room in its queue, and would
//! wait for ever.

use std::os::fd::OwnedFd;
use std::rc::Weak;
use std::time::Duration;

use tokio::io::Interest;
use tokio::time::sleep;

use super::GRACE;
use super::peers::Peers;
use crate::util::io::{Pipe, polled};

const TICK: Duration = Duration::from_secs(1);

/// A copy of the host's input shows a hang-up while what the host sent is still unread.
async fn hang_up(host_input: Option<&OwnedFd>) {
    // Polled only now, or each of the host's messages would cost another wake-up.
    if let Some(input) = host_input.and_then(|fd| polled::copy(fd, Interest::READABLE)) {
        while let Ok(mut event) = input.readable().await {
            if event.ready().is_read_closed() {
                return;
            }
            event.clear_ready();
        }
    }
    std::future::pending().await
}

/// Returns once the server has made some room in its pipe.
async fn progress(server_input: &Weak<Pipe>) {
    if let Some(pipe) = server_input.upgrade() {
        let _ = pipe.write_with(|_| Ok(())).await;
    }
}

/// Returns when the server's queue is full, and it has read nothing for too long.
pub(super) async fn server_stalls(
    peers: &Peers,
    server_input: &Weak<Pipe>,
    host_input: Option<&OwnedFd>,
    timeout: Duration,
) {
    // A server cannot be blamed while the host leaves its output unread.
    let is_holding_us_up = || peers.server.is_full() && !peers.host.is_full();
    loop {
        sleep(TICK).await;
        if !is_holding_us_up() {
            continue;
        }
        let host_is_long_gone = async {
            hang_up(host_input).await;
            sleep(GRACE).await;
        };
        tokio::select! {
            biased;
            () = progress(server_input) => continue,
            () = host_is_long_gone => {}
            () = sleep(timeout) => {}
        }
        if is_holding_us_up() {
            return;
        }
    }
}
