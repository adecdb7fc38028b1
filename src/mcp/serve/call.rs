//! `tools/call`: runs a tool and shapes its result.

use std::cell::Cell;
use std::rc::Rc;

use super::respond::Responder;
use super::{Params, Server};
use crate::coordinator::Result;
use crate::coordinator::prompts::PromptOptions;
use crate::coordinator::{Request, RequestOptions};
use crate::io::Recall;
use crate::mcp::dialog::{self, Capabilities};
use crate::mcp::era::Era;
use crate::mcp::jsonrpc::{Body, Id, RpcError};
use crate::mcp::tools::{Output, Tool};
use crate::util::escape::clipped;

fn result_line(id: &Id, era: Era, max_bytes: usize, outcome: &Result<Output>) -> Vec<u8> {
    let mut body = Body::new(id);
    body.raw(if era == Era::Modern {
        "{\"resultType\":\"complete\",\"content\":["
    } else {
        "{\"content\":["
    });
    match outcome {
        Ok(Output::Text(text)) => {
            body.reserve(2 * (text.len() + text.len() / 16) + 512);
            body.raw("{\"type\":\"text\",\"text\":");
            body.twice("}],\"structuredContent\":{\"content\":", |body| {
                _ = body.text(text)
            })
            .raw("}}")
        }
        Ok(Output::Media(media)) => body
            .twice("],\"structuredContent\":{\"content\":[", |body| {
                media.write(body)
            })
            .raw("]}}"),
        Err(error) => body
            .raw("{\"type\":\"text\",\"text\":")
            .text(&clipped(&error.to_string(), max_bytes - 4))
            .raw("}],\"isError\":true}"),
    };
    body.finish()
}

impl Server {
    pub(super) async fn call_tool(
        self: &Rc<Self>,
        id: Id,
        era: Era,
        params: Params<'_>,
        responder: Responder,
    ) -> Result<(), RpcError> {
        let (session, name) = (self.session, params.name.unwrap_or_default());
        let unknown = || {
            RpcError::new(
                -32602,
                format!(
                    "Unknown tool: {}; tools/list has the names",
                    clipped(&name, 100)
                ),
            )
        };
        let tool = Tool::named(&name).ok_or_else(unknown)?;
        if let Some(state) = &params.request_state {
            dialog::take_retry(session, state, params.input_responses).await?;
        }
        let arguments = params
            .arguments
            .map_or("{}", |arguments| arguments.get())
            .to_owned();
        let admitted = self.admission.admit(arguments.len()).await;
        let meta = params.meta.unwrap_or_default();
        let on_progress = meta
            .progress_token
            .and_then(Id::from_raw)
            .map(|token| self.progress_to(token));
        let capabilities = meta
            .capabilities
            .filter(|_| era == Era::Modern)
            .map(ToOwned::to_owned);
        let options = RequestOptions {
            prompt: self.asking(era),
            on_progress,
            ..RequestOptions::default()
        };
        let call = Rc::new(Request::new(session, tool.name, options));
        self.running
            .borrow_mut()
            .insert(id.clone(), Rc::clone(&call));

        let (server, max_bytes) = (Rc::clone(self), session.policy.limits.output_bytes);
        tokio::task::spawn_local(async move {
            let outcome = call
                .run(async || tool.prepare(session.policy, &arguments)?(&call).await)
                .await;
            server.running.borrow_mut().remove(&id);
            let question = outcome.as_ref().err().and_then(dialog::question_of);
            match question.filter(|_| Capabilities::read(capabilities.as_deref()).dialog) {
                _ if call.cancelled.is_raised() => {}
                Some(question) => responder.send(&id, dialog::input_required(&id, &question), None),
                None => {
                    let line = result_line(&id, era, max_bytes, &outcome);
                    let (withdrawal, recalled) = (call.withdrawal(), id.clone());
                    let recall: Recall = Box::new(move || {
                        withdrawal()
                            .map(|error| result_line(&recalled, era, max_bytes, &Err(error)))
                    });
                    responder.send(&id, line, Some(recall));
                }
            }
            drop((responder, admitted));
        });
        Ok(())
    }

    /// A call waits only while a dialog is open. Otherwise it fails at once, with the command to pass on.
    fn asking(&self, era: Era) -> PromptOptions {
        let policy = self.session.policy;
        if era == Era::Modern
            || !self.dialogs.capabilities.get().dialog
            || policy.settings.terminal_only
        {
            return PromptOptions::default();
        }
        let timeout = policy.limits.request_life + std::time::Duration::from_secs(1);
        PromptOptions {
            dialog: Some(self.dialogs.clone()),
            timeout,
            only_for_dialog: true,
        }
    }

    fn progress_to(&self, token: Id) -> Rc<dyn Fn(u64)> {
        let (outbox, last) = (
            Rc::clone(&self.outbox),
            Cell::new((0, None::<std::time::Instant>)),
        );
        Rc::new(move |done| {
            let (earlier, at) = last.get();
            // Progress must rise, and a host has no use for more than a few reports a second.
            if done > earlier
                && at.is_none_or(|at| at.elapsed().as_millis() >= 150)
                && !outbox.is_full()
            {
                last.set((done, Some(std::time::Instant::now())));
                let params = format!("{{\"progressToken\":{},\"progress\":{done}}}", token.json());
                outbox.send(crate::mcp::jsonrpc::notification(
                    "notifications/progress",
                    &params,
                ));
            }
        })
    }
}
