//! A server's lines that cannot be forwarded. A request whose answer was in one must still end, and
//! only once.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Once;

use tokio::time::sleep;

use super::GRACE;
use super::carrier::Carrier;
use super::peers::{Fate, Peers, Side};
use crate::mcp::jsonrpc::{self, Id, Message, RpcError, member};
use crate::util::escape::Escaped;

/// Each place where a message might start in a line costs a pass over it.
const MAX_STARTS: usize = 16;

/// The requests whose answers may have been in such lines.
pub(super) struct InvalidLines {
    peers: &'static Peers,
    carrier: &'static Carrier,
    /// The server's ids of answers that came with other text before them.
    garbled: RefCell<BTreeSet<Id>>,
}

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

impl InvalidLines {
    pub fn new(peers: &'static Peers, carrier: &'static Carrier) -> InvalidLines {
        InvalidLines {
            peers,
            carrier,
            garbled: RefCell::default(),
        }
    }

    /// For a new request, which may have the id of an old one.
    pub fn forget(&self, id: &Id) {
        self.garbled.borrow_mut().remove(id);
    }

    /// The host's request that waits for the server to answer under this id.
    fn waiting_for(&self, server_id: &Id) -> Option<Id> {
        self.carrier
            .host_id_of(server_id)
            .filter(|id| self.peers.is_unanswered(id))
    }

    /// Only what was meant as a request is answered. A server that logs its input on stdout would
    /// otherwise log our complaint, and so on for ever.
    pub async fn take_line(&'static self, line: &[u8], id: &Id, failure: &RpcError) -> Fate {
        report(line);
        if *id == Id::null() {
            if let Some(id) = answer_at_end(line).filter(|id| self.waiting_for(id).is_some())
                && self.garbled.borrow_mut().insert(id.clone())
            {
                tokio::task::spawn_local(self.fail_garbled(id));
            }
            return Fate::Handled;
        }
        let has =
            |key| serde_json::from_slice(line).is_ok_and(|object| member(object, &[key]).is_some());
        if has("method") {
            return self.peers.complain(Side::Server, failure.line(id)).await;
        }
        let was_an_answer = has("jsonrpc") || has("result") || has("error");
        if let Some(host_id) = self.waiting_for(id).filter(|_| was_an_answer) {
            let why = format!("the server's answer is malformed ({})", failure.message);
            self.carrier.fail(&host_id, why).await;
        }
        Fate::Handled
    }

    /// The line may only have been a log of the answer, so the answer itself gets time to follow.
    async fn fail_garbled(&'static self, server_id: Id) {
        sleep(GRACE).await;
        let is_garbled = self.garbled.borrow_mut().remove(&server_id);
        if let Some(id) = self.waiting_for(&server_id).filter(|_| is_garbled) {
            let why = "the server's answer came after other text on the same line, and was \
                       dropped; the call may have run. A server must write only JSON-RPC to stdout";
            self.carrier.fail(&id, why).await;
        }
    }

    /// There is no telling whose answer a line over the limit was, so every open request fails.
    pub async fn take_long_line(&self, limit: usize) {
        let why = format!("the server sent a message of over {limit} bytes; the call may have run");
        for id in self.peers.unanswered() {
            if self.peers.is_unanswered(&id) {
                self.carrier.fail(&id, &why).await;
            }
        }
    }
}
