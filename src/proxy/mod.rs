//! Stands between a host and a server. It answers the server's `files/*` and `roots/list`, and forwards
//! everything else byte for byte.

mod capability;
mod carrier;
mod junk;
mod negotiate;
mod relay;
pub mod remote;
mod server;
mod stall;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use crate::coordinator::Session;
use crate::exec::reaper::{CLEAN_EXIT, STOPPED};
use crate::io::{Outbox, Pipe};
use crate::mcp::dialog::Dialogs;
use crate::mcp::files::Files;
use crate::mcp::jsonrpc::{self, Id, Lines, RpcError};
use carrier::Carrier;
use junk::Losses;
use negotiate::Choice;
pub use negotiate::EraChoice;
use relay::Side;
pub use server::Server;
use stall::HangUp;

/// From the HTTP link: the server may be gone, so its locks should not wait for it. A server that forges
/// this only loses its own locks.
pub const CONNECTION_LOST: &str = "notifications/grantfs/link_lost";

/// How long a silent server is given to finish, and then to exit, once the host has hung up.
const GRACE: Duration = Duration::from_secs(2);
const STALLED: &str = "stopped reading its input, and was ended";

struct Proxy {
    session: &'static Session,
    files: Rc<Files>,
    dialogs: Rc<Dialogs>,
    carrier: Carrier,
    host: Rc<Outbox>,
    server: Rc<Outbox>,
    /// Whether a `server/discover` is passed on.
    is_modern: bool,
    /// False once the server is known not to use the carrier, so that its requests pass untouched.
    may_carry: bool,
    /// The host's requests, which get an error if the server dies.
    unanswered: RefCell<BTreeSet<Id>>,
    losses: Losses,
    server_lines: Cell<u64>,
    has_answered: Cell<bool>,
    is_link_lost: Cell<bool>,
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
    let (mut is_modern, mut may_carry) = (era == EraChoice::Modern, true);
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
                (is_modern, may_carry) = (true, has_carrier);
            }
        }
    }
    server.dismiss_spare().await;

    let dialogs = Dialogs::new(Rc::clone(&host));
    let proxy: &'static Proxy = Box::leak(Box::new(Proxy {
        session,
        files: Files::attach(session, Rc::clone(&channel.outbox), Some(dialogs.clone())),
        dialogs,
        carrier: Carrier::default(),
        host,
        server: channel.outbox,
        is_modern,
        may_carry,
        unanswered: RefCell::default(),
        losses: Losses::default(),
        server_lines: Cell::new(0),
        has_answered: Cell::new(false),
        is_link_lost: Cell::new(false),
        is_stalled: Cell::new(false),
    }));
    let stall = proxy.server_stalls(&channel.input, &hang_up);
    let host_left = proxy.relay_both(host_lines, channel.lines, stall).await;
    proxy.finish(server, host_left).await
}

impl Proxy {
    /// Returns when either side is done, and says whether the host had hung up.
    async fn relay_both(
        &'static self,
        host_lines: Lines,
        server_lines: Lines,
        stall: impl Future<Output = ()>,
    ) -> bool {
        let host_left = Cell::new(false);
        let host_side = async {
            tokio::select! {
                () = self.relay(host_lines, Side::Host) => {}
                () = self.host.closed.wait() => {}
            }
            host_left.set(true);
            self.session.prompts.hung_up.raise();
            self.wind_down().await;
        };
        tokio::pin!(host_side);
        tokio::select! {
            () = &mut host_side => return true,
            () = self.relay(server_lines, Side::Server) => {}
            () = stall => {
                self.is_stalled.set(true);
                self.server.abandon();
            }
        }
        // Requests that were held up get read, and so get their error. Also, a server's output closes a moment
        // before it exits, and its own status is the one to report.
        let _ = tokio::time::timeout(Duration::from_millis(30), host_side).await;
        host_left.get()
    }

    /// The host has hung up. The server may still need files to finish what it was asked.
    async fn wind_down(&self) {
        const TICK: Duration = Duration::from_millis(10);
        let (mut heard, mut silence) = (self.server_lines.get(), Duration::ZERO);
        let deadline = tokio::time::Instant::now() + self.session.policy.limits.operation_time;
        let is_busy = || !self.unanswered.borrow().is_empty() || !self.files.admission.is_idle();
        while is_busy() && silence < GRACE && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(TICK).await;
            let earlier = std::mem::replace(&mut heard, self.server_lines.get());
            silence = if heard == earlier {
                silence + TICK
            } else {
                Duration::ZERO
            };
        }
        self.server.close();
        tokio::time::sleep(GRACE).await;
    }

    async fn finish(&self, server: &Server, host_left: bool) -> Result<(), String> {
        let ending = server.stop().await;
        let ending = if self.is_stalled.get() {
            STALLED
        } else {
            ending
        };
        let advice = if self.has_answered.get() || self.is_stalled.get() {
            ""
        } else {
            &server.advice
        };
        for id in self.unanswered.take() {
            let message = format!("the server {ending} before it answered.{advice}");
            self.host.send(
                RpcError {
                    message,
                    ..RpcError::new(-32603, "")
                }
                .line(&id),
            );
        }
        self.session.prompts.hung_up.raise();
        let _ = tokio::time::timeout(GRACE, self.files.admission.all_answered()).await;
        // The host may be slow to take the last lines, and other sessions should not wait for that.
        let _ = tokio::time::timeout(GRACE, self.session.locks.release(|_| true)).await;
        self.host.close();
        self.host.closed.wait().await;
        if ending == CLEAN_EXIT || host_left && ending == STOPPED {
            return Ok(());
        }
        Err(format!("the server {ending}.{advice}"))
    }
}
