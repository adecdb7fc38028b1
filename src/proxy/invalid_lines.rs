//! A server's lines that cannot be forwarded. A request whose answer was in one must still end, and
//! only once.

use std::sync::Once;

use tokio::time::sleep;

use super::GRACE;
use super::carrier::Carrier;
use super::peers::Fate;
use crate::mcp::jsonrpc::{self, Id, Message, RpcError, param};
use crate::util::escape::Escaped;

/// Each place where a message might start in a line costs a pass over it.
const MAX_STARTS: usize = 16;

/// Only the first such line is reported: there may be no end to them.
pub fn report(line: &[u8]) {
    static REPORTED: Once = Once::new();
    let start = Escaped(&line[..line.len().min(200)]);
    REPORTED.call_once(|| {
        tracing::warn!("the server's stdout has a line that is not JSON-RPC: {start}")
    });
}

/// The id of the response with which the line ends.
fn answer_at_end(line: &[u8]) -> Option<Id> {
    memchr::memchr_iter(b'{', line)
        .take(MAX_STARTS)
        .find_map(|start| match jsonrpc::parse(&line[start..]) {
            Ok(Message::Response { id, .. }) => Some(id),
            _ => None,
        })
}

/// Only what was meant as a request is answered. A server that logs its input on stdout would
/// otherwise log our complaint, and so on for ever.
pub async fn take_line(
    carrier: &'static Carrier,
    line: &[u8],
    id: &Id,
    failure: &RpcError,
) -> Fate {
    report(line);
    if *id == Id::null() {
        if let Some(id) = answer_at_end(line).filter(|id| carrier.waiting_for(id).is_some())
            && carrier.peers.garbled.borrow_mut().insert(id.clone())
        {
            tokio::task::spawn_local(fail_garbled(carrier, id));
        }
        return Fate::Handled;
    }
    let has = |key| param(serde_json::from_slice(line).ok(), &[key]).is_some();
    if has("method") {
        return carrier.peers.complain_to_server(id, failure);
    }
    let was_an_answer = has("jsonrpc") || has("result") || has("error");
    if let Some(host_id) = carrier.waiting_for(id).filter(|_| was_an_answer) {
        let why = format!("the server's answer is malformed ({})", failure.message);
        carrier.fail(&host_id, why).await;
    }
    Fate::Handled
}

/// The line may only have been a log of the answer, so the answer itself gets time to follow.
async fn fail_garbled(carrier: &Carrier, server_id: Id) {
    sleep(GRACE).await;
    let is_garbled = carrier.peers.garbled.borrow_mut().remove(&server_id);
    if let Some(id) = carrier.waiting_for(&server_id).filter(|_| is_garbled) {
        let why = "the server's answer came after other text on the same line, and was \
                   dropped; the call may have run. A server must write only JSON-RPC to stdout";
        carrier.fail(&id, why).await;
    }
}

/// There is no telling whose answer a line over the limit was, so every open request fails.
pub async fn take_long_line(carrier: &Carrier, limit: usize) {
    let peers = &carrier.peers;
    peers.complain_to_server(&Id::null(), &RpcError::too_long(limit));
    let why = format!("the server sent a message of over {limit} bytes; the call may have run");
    let open = peers.unanswered.borrow().clone();
    for id in open.iter().filter(|id| peers.is_unanswered(id)) {
        carrier.fail(id, &why).await;
    }
}
