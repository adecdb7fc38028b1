//! JSON-RPC, one message a line.

mod admission;
mod envelope;
mod lines;
mod members;
mod reply;

use crate::coordinator::{Mode, Session};
use crate::util::io::{Outbox, Pipe};
pub use admission::Admission;
pub use envelope::{Id, Message, cancelled_id, parse, parse_batch};
pub use lines::{Line, Lines};
pub use members::{member, members, param, parse_small, text_param, with_member};
pub use reply::{RpcError, append, notification, raw, request, response, result, written_result};

/// Hands `take` each line until the peer hangs up, then finishes what is in flight.
pub async fn serve(
    session: &Session,
    input: Pipe,
    outbox: &Outbox,
    admission: Admission,
    take: impl AsyncFn(&[u8]),
) {
    let limit = session.policy.limits.message_bytes;
    let mut lines = Lines::new(input, limit);
    let read_all = async {
        while let Some(line) = lines.next().await {
            outbox.room().await;
            match line {
                Line::Whole(line) => take(line).await,
                Line::TooLong => outbox.send(RpcError::too_long(limit).line(&Id::null())),
            }
        }
    };
    tokio::select! {
        biased;
        () = outbox.closed.cancelled() => {}
        () = read_all => {}
    }
    if session.mode == Mode::Serve || session.mode != Mode::Run && outbox.closed.is_cancelled() {
        // A dialog's answer would have come on this input. The broker's come from the terminal.
        session.prompts.hung_up.cancel();
    }
    admission.all_answered().await;
    outbox.close();
    outbox.closed.cancelled().await;
}
