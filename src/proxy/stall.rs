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

/// A copy of the host's input, which shows a hang-up while what the host sent is still unread.
pub(super) struct HangUp(Option<OwnedFd>);

impl HangUp {
    pub fn of(input: &Pipe) -> HangUp {
        HangUp(match input {
            Pipe::Stream(fd) | Pipe::Terminal(fd) | Pipe::Duplex(fd) => {
                fd.get_ref().try_clone().ok()
            }
            Pipe::Plain(_) => None,
        })
    }

    async fn wait(&self) {
        // Polled only now, or each of the host's messages would cost another wake-up.
        let copy = self.0.as_ref().and_then(|fd| fd.try_clone().ok());
        if let Some(input) = copy.and_then(|copy| polled::register(copy, Interest::READABLE).ok()) {
            while let Ok(mut event) = input.readable().await {
                if event.ready().is_read_closed() {
                    return;
                }
                event.clear_ready();
            }
        }
        std::future::pending().await
    }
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
    hang_up: &HangUp,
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
            hang_up.wait().await;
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
