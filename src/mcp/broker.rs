//! The `files/*` methods on stdio, with no handshake.

use std::rc::Rc;

use super::files::Files;
use super::jsonrpc::{self, Message};
use crate::coordinator::Session;
use crate::util::io::{Outbox, Pipe};

pub async fn run(session: &'static Session, input: Pipe, output: Pipe) -> Result<(), String> {
    let outbox = Outbox::start(Rc::new(output));
    let files = Files::attach(session, Rc::clone(&outbox), None);
    let take = async |line: &[u8]| match jsonrpc::parse(line) {
        Ok(Message::Request { id, method, params }) => files.accept(id, &method, params).await,
        Ok(Message::Notification { .. } | Message::Response { .. }) => {}
        Err((id, failure)) => outbox.send(failure.line(&id)),
    };
    jsonrpc::serve(session, input, &outbox, files.admission, take).await;
    Ok(())
}
