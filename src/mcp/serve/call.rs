//! `tools/call`: runs a tool and shapes its result.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::value::RawValue;

use super::connection::Connection;
use super::params::Params;
use super::respond::Responder;
use crate::coordinator::prompts::PromptOptions;
use crate::coordinator::{Error, Request, RequestOptions, Result};
use crate::mcp::dialog::{self, Capabilities};
use crate::mcp::era::Era;
use crate::mcp::hosts::Form;
use crate::mcp::jsonrpc::{self, Id, RpcError};
use crate::mcp::tools::{Output, Tool};
use crate::util::escape::clipped;
use crate::util::io::Outbox;

fn result_line(id: &Id, form: Form, outcome: Result<Output>) -> Vec<u8> {
    let is_error = outcome.is_err();
    let explain = |error: Error| clipped(&error.to_string(), form.output_bytes - 4).into();
    outcome.unwrap_or_else(explain).line(id, form, is_error)
}

pub(super) async fn start(
    host: &Rc<Connection>,
    id: Id,
    form: Form,
    params: Params<'_>,
    responder: Responder,
) -> Result<(), RpcError> {
    let session = host.session;
    let client = params.sender(session);
    let name = params.name.unwrap_or_default();
    let Some(tool) = Tool::named(&name) else {
        let name = clipped(&name, 100);
        let why = format!("Unknown tool: {name}; tools/list has the names");
        return Err(RpcError::invalid_params(why));
    };
    if let Some(state) = &params.request_state {
        dialog::take_retry(session, state, params.input_responses).await?;
    }
    let arguments = params.arguments.map_or("{}", RawValue::get).to_owned();
    let meta = params.meta.unwrap_or_default();
    let token = meta.progress_token.and_then(Id::from_raw);
    let capabilities = meta.capabilities.filter(|_| form.era == Era::Modern);
    let asks_in_reply = Capabilities::read(capabilities).dialog;
    let options = RequestOptions {
        client,
        is_client_shared: session.policy.settings.is_guest && meta.client_number.is_none(),
        asks_in_reply,
        prompt: prompt_options(host, form.era),
        output_bytes: Some(form.output_bytes),
        on_progress: token.map(|token| progress_to(Rc::clone(&host.outbox), token)),
        arguments: crate::mcp::logged::arguments(params.arguments),
        ..RequestOptions::default()
    };
    let call = Request::new(session, tool.name, options);
    let (key, bytes) = (id.clone(), arguments.len());
    let serve = async move |host: &Connection, call: &Request| {
        let attempt = async || {
            host.roots.wait(call).await?;
            tool.prepare(session.policy, &arguments)?(call).await
        };
        let outcome = call.run(attempt).await;
        let question = outcome.as_ref().err().and_then(dialog::question_of);
        match question.filter(|_| asks_in_reply) {
            _ if call.cancellation.is_cancelled() => {}
            Some(question) => responder.send(&id, dialog::input_required(&id, &question)),
            None => {
                let line = result_line(&id, form, outcome);
                let refusal = move |id: &Id, error| result_line(id, form, Err(error));
                responder.send_while_granted(id, call, line, refusal);
            }
        }
    };
    host.start(key, bytes, call, serve).await;
    Ok(())
}

/// A call waits only while a dialog is open. Otherwise it fails at once, with the command to pass
/// on.
fn prompt_options(host: &Connection, era: Era) -> PromptOptions {
    let policy = host.session.policy;
    let has_dialog = era == Era::Handshake && host.dialogs.capabilities.get().dialog;
    if !has_dialog || policy.settings.terminal_only {
        return PromptOptions::default();
    }
    PromptOptions {
        dialog: Some(host.dialogs.clone()),
        timeout: policy.limits.request_life + Duration::from_secs(1),
        only_for_dialog: true,
    }
}

fn progress_to(outbox: Rc<Outbox>, token: Id) -> Rc<dyn Fn(u64)> {
    let last = Cell::new((0, None::<Instant>));
    Rc::new(move |done| {
        let (earlier, at) = last.get();
        // Progress must rise, and a host has no use for more than a few reports a second.
        let is_due = at.is_none_or(|at| at.elapsed().as_millis() >= 150);
        if done > earlier && is_due && !outbox.is_full() {
            last.set((done, Some(Instant::now())));
            let params = format!("{{\"progressToken\":{},\"progress\":{done}}}", token.json());
            outbox.send(jsonrpc::notification("notifications/progress", &params));
        }
    })
}
