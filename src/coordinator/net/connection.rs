//! One connection, from the relay's question to its end.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;

use tokio_util::sync::CancellationToken;

use super::grants::Caller;
use super::refusal::Refusal;
use crate::audit::record::ROUTINE;
use crate::coordinator::prompts::Question;
use crate::coordinator::trees::TreeState;
use crate::policy::hosts::Endpoint;
use crate::wire::net::ConnectionId;

/// Of the hosts that one reply names.
const MAX_ADVISED: usize = 16;

pub enum State {
    New,
    Held(Rc<Question>),
    /// With the private addresses that it was allowed.
    Open(Vec<IpAddr>),
}

pub struct Connection {
    pub id: ConnectionId,
    pub tree: Rc<TreeState>,
    pub endpoint: Endpoint,
    pub caller: Caller,
    pub state: RefCell<State>,
    pub ended: CancellationToken,
}

impl Connection {
    /// For the command's next reply.
    pub fn advise(&self, refusal: &Refusal) {
        let mut advice = self.tree.refused_hosts.borrow_mut();
        let has_room = advice.len() < MAX_ADVISED || advice.contains_key(&self.endpoint);
        if has_room && refusal.outcome != ROUTINE {
            advice.insert(self.endpoint.clone(), refusal.words(&self.endpoint));
        }
    }
}
