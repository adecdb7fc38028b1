//! Where the answer to a request goes: its own line, or its batch's.

use std::cell::RefCell;
use std::rc::Rc;

use crate::config::limits::REPLY_BYTES;
use crate::coordinator::{Error, Request};
use crate::mcp::jsonrpc::{Id, RpcError};
use crate::util::io::{Outbox, Recall};

#[derive(Clone)]
pub enum Responder {
    Line(Rc<Outbox>),
    Batch(Rc<BatchReply>),
}

/// The replies to a batch, sent as one array when the last of its requests lets go of it.
pub struct BatchReply {
    outbox: Rc<Outbox>,
    replies: RefCell<Vec<(Vec<u8>, Option<Recall>)>>,
}

impl Responder {
    pub fn batch(outbox: Rc<Outbox>) -> Responder {
        Responder::Batch(Rc::new(BatchReply {
            outbox,
            replies: RefCell::default(),
        }))
    }

    pub fn send(&self, id: &Id, line: Vec<u8>) {
        self.send_recallable(id, line, None);
    }

    /// If a grant that `request` drew on ends before `line` is written, `refusal` gives another.
    pub fn send_while_granted(
        &self,
        id: Id,
        request: &Request,
        line: Vec<u8>,
        refusal: impl Fn(&Id, Error) -> Vec<u8> + 'static,
    ) {
        let (withdrawal, recalled) = (request.withdrawal(), id.clone());
        let recall = move || Some(refusal(&recalled, withdrawal()?));
        self.send_recallable(&id, line, Some(Box::new(recall)));
    }

    fn send_recallable(&self, id: &Id, line: Vec<u8>, recall: Option<Recall>) {
        let batch = match self {
            Responder::Line(outbox) => return outbox.send_recallable(line, recall),
            Responder::Batch(batch) => batch,
        };
        let mut replies = batch.replies.borrow_mut();
        let used: usize = replies.iter().map(|(line, _)| line.len()).sum();
        if used + line.len() > REPLY_BYTES {
            return replies.push((RpcError::too_large_for_batch().line(id), None));
        }
        replies.push((line, recall));
    }
}

/// A reply to send in place of this one, if its grant has ended.
fn substitute((_, recall): &(Vec<u8>, Option<Recall>)) -> Option<Vec<u8>> {
    recall.as_ref()?()
}

fn array(replies: &[(Vec<u8>, Option<Recall>)]) -> Vec<u8> {
    let mut members = Vec::new();
    for reply in replies {
        let line = substitute(reply).unwrap_or_else(|| reply.0.clone());
        members.push(line.trim_ascii_end().to_vec());
    }
    [&b"["[..], &members.join(&b','), b"]\n"].concat()
}

impl Drop for BatchReply {
    fn drop(&mut self) {
        let replies = self.replies.take();
        if replies.is_empty() {
            return;
        }
        let line = array(&replies);
        let recall = move || replies.iter().find_map(substitute).map(|_| array(&replies));
        self.outbox.send_recallable(line, Some(Box::new(recall)));
    }
}
