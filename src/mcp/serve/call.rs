//! `tools/call`: runs a tool and shapes its result.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::in_flight::InFlight;
use super::params::Params;
use super::respond::Responder;
use super::roots::Roots;
use crate::coordinator::prompts::PromptOptions;
use crate::coordinator::{Request, RequestOptions, Result, Session};
use crate::mcp::dialog::{self, Capabilities, Dialogs};
use crate::mcp::era::Era;
use crate::mcp::hosts::Form;
use crate::mcp::jsonrpc::{self, Id, RpcError};
use crate::mcp::tools::{Output, Tool};
use crate::util::escape::clipped;
use crate::util::io::{Outbox, Recall};

fn result_line(id: &Id, form: Form, outcome: Result<Output>) -> Vec<u8> {
    match outcome {
        Ok(output) => output.line(id, form, false),
        Err(error) => {
            Output::from(clipped(&error.to_string(), form.output_bytes - 4)).line(id, form, true)
        }
    }
}

pub(super) struct ToolCalls {
    pub session: &'static Session,
    pub outbox: Rc<Outbox>,
    pub dialogs: Rc<Dialogs>,
    pub in_flight: Rc<InFlight>,
    pub roots: Rc<Roots>,
}

impl ToolCalls {
    pub async fn start(
        &self,
        id: Id,
        form: Form,
        params: Params<'_>,
        responder: Responder,
    ) -> Result<(), RpcError> {
        let session = self.session;
        let client = params.sender(session);
        let name = params.name.unwrap_or_default();
        let Some(tool) = Tool::named(&name) else {
            let name = clipped(&name, 100);
            let why = format!("Unknown tool: {name}; tools/list has the names");
            return Err(RpcError::new(-32602, why));
        };
        if let Some(state) = &params.request_state {
            dialog::take_retry(session, state, params.input_responses).await?;
        }
        let arguments = params
            .arguments
            .map_or("{}", |arguments| arguments.get())
            .to_owned();
        let meta = params.meta.unwrap_or_default();
        let on_progress = meta
            .progress_token
            .and_then(Id::from_raw)
            .map(|token| progress_to(Rc::clone(&self.outbox), token));
        let capabilities = meta.capabilities.filter(|_| form.era == Era::Modern);
        let asks_in_reply = Capabilities::read(capabilities).dialog;
        let options = RequestOptions {
            client,
            is_client_shared: session.policy.settings.is_guest && meta.client_number.is_none(),
            asks_in_reply,
            prompt: self.prompt_options(form.era),
            output_bytes: Some(form.output_bytes),
            on_progress,
            arguments: crate::mcp::logged::arguments(params.arguments),
            ..RequestOptions::default()
        };
        let call = Request::new(session, tool.name, options);
        let roots = Rc::clone(&self.roots);
        let bytes = arguments.len();
        let serve = async move |id: &Id, call: &Request| {
            let attempt = async || {
                roots.wait(call).await?;
                tool.prepare(session.policy, &arguments)?(call).await
            };
            let outcome = call.run(attempt).await;
            let question = outcome.as_ref().err().and_then(dialog::question_of);
            match question.filter(|_| asks_in_reply) {
                _ if call.cancellation.is_cancelled() => {}
                Some(question) => responder.send(id, dialog::input_required(id, &question), None),
                None => {
                    let line = result_line(id, form, outcome);
                    let withdrawal = call.withdrawal();
                    let recalled = id.clone();
                    let recall: Recall = Box::new(move || {
                        withdrawal().map(|error| result_line(&recalled, form, Err(error)))
                    });
                    responder.send(id, line, Some(recall));
                }
            }
        };
        self.in_flight.start(id, bytes, call, serve).await;
        Ok(())
    }

    /// A call waits only while a dialog is open. Otherwise it fails at once, with the command to
    /// pass on.
    fn prompt_options(&self, era: Era) -> PromptOptions {
        let policy = self.session.policy;
        if era == Era::Modern
            || !self.dialogs.capabilities.get().dialog
            || policy.settings.terminal_only
        {
            return PromptOptions::default();
        }
        let timeout = policy.limits.request_life + Duration::from_secs(1);
        PromptOptions {
            dialog: Some(self.dialogs.clone()),
            timeout,
            only_for_dialog: true,
        }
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
