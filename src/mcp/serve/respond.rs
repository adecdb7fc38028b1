//! Where the answer to a request goes: its own line, or its batch's.

use std::cell::RefCell;
use std::rc::Rc;

use crate::config::limits::REPLY_BYTES;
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

    pub fn send(&self, id: &Id, line: Vec<u8>, recall: Option<Recall>) {
        match self {
            Responder::Line(outbox) => outbox.send_recallable(line, recall),
            Responder::Batch(batch) => {
                let mut replies = batch.replies.borrow_mut();
                if replies.iter().map(|(line, _)| line.len()).sum::<usize>() + line.len()
                    > REPLY_BYTES
                {
                    return replies.push((RpcError::too_large_for_batch().line(id), None));
                }
                replies.push((line, recall));
            }
        }
    }
}

fn array(replies: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    let members: Vec<_> = replies.map(|line| line.trim_ascii_end().to_vec()).collect();
    [&b"["[..], &members.join(&b','), b"]\n"].concat()
}

impl Drop for BatchReply {
    fn drop(&mut self) {
        let replies = self.replies.take();
        if replies.is_empty() {
            return;
        }
        let line = array(replies.iter().map(|(line, _)| line.clone()));
        let recall = move || {
            let recalled = |recall: &Option<Recall>| recall.as_ref().and_then(|recall| recall());
            let current = replies
                .iter()
                .map(|(line, recall)| recalled(recall).unwrap_or_else(|| line.clone()));
            replies
                .iter()
                .any(|(_, recall)| recalled(recall).is_some())
                .then(|| array(current))
        };
        self.outbox.send_recallable(line, Some(Box::new(recall)));
    }
}
