//! Puts a question to the user through the host's own dialog: MCP's elicitation.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::jsonrpc::{self, Id, RpcError, parse_small};
use crate::coordinator::prompts::{Answerer, Dialog, GrantOptions, Question, QuestionInfo};
use crate::coordinator::{Cause, Error, Session};
use crate::util::io::Outbox;

/// Names our question among a 2026-era result's `inputRequests`.
const INPUT_KEY: &str = "grantfs/approval";
/// The form's one field.
const FIELD: &str = "approve";
/// Of a client's capabilities, or of its answer.
const MAX_BYTES: usize = 64 * 1024;

/// What a client says that it can do.
#[derive(Clone, Copy, Default)]
pub struct Capabilities {
    pub dialog: bool,
    pub roots: bool,
}

impl Capabilities {
    pub fn read(raw: Option<&RawValue>) -> Capabilities {
        let declared = raw.and_then(|raw| parse_small(raw, MAX_BYTES));
        let declared: Value = declared.unwrap_or_default();
        // An empty object means forms. One that names only `url` does not.
        let has_forms = |modes: &serde_json::Map<_, _>| {
            modes.contains_key("form") || !modes.contains_key("url")
        };
        Capabilities {
            dialog: declared["elicitation"].as_object().is_some_and(has_forms),
            roots: declared["roots"].is_object(),
        }
    }
}

/// The field is required, because some hosts accept a form that needs no input without showing it.
pub fn elicitation(question: &Question) -> Value {
    let field = json!({"type": "boolean", "title": "Allow this"});
    let form = json!({"type": "object", "properties": {FIELD: field}, "required": [FIELD]});
    json!({"message": QuestionInfo::of(question).prompt(), "requestedSchema": form})
}

/// A form that comes back without its required field may never have been shown.
fn is_yes(answer: &Value) -> bool {
    answer["action"] == "accept" && answer["content"][FIELD] == true
}

/// Takes the host's answer. `cancel` means that no choice was made; all else but a yes is a no.
pub async fn settle(question: &Question, result: &RawValue) {
    let answer: Value = parse_small(result, MAX_BYTES).unwrap_or_default();
    // These fail if the terminal has answered first.
    if is_yes(&answer) {
        let _ = question
            .approve(&GrantOptions::default(), Answerer::Host)
            .await;
    } else if answer["action"] == "cancel" {
        question.dismissed.cancel();
    } else {
        let _ = question.decline(Answerer::Host, None);
    }
}

/// The open question that `error` says a call is waiting for, if a host may answer it.
pub fn question_of(error: &Error) -> Option<Rc<Question>> {
    match &error.cause {
        Cause::Pending(question) if question.allows_dialog() => Some(Rc::clone(question)),
        _ => None,
    }
}

/// The 2026 era's way to ask: the client shows the dialog, and repeats the call with the answer.
pub fn input_required(id: &Id, question: &Question) -> Vec<u8> {
    let request = json!({"method": "elicitation/create", "params": elicitation(question)});
    let result = json!({
        "resultType": "input_required",
        "requestState": question.token,
        "inputRequests": {INPUT_KEY: request},
        "_meta": super::era::result_meta(),
    });
    jsonrpc::result(id, &result)
}

/// Takes the answer in a 2026-era retry. One without an answer is simply asked again.
pub async fn take_retry(
    session: &Session,
    state: &str,
    responses: Option<&RawValue>,
) -> Result<(), RpcError> {
    let Some(question) = session.prompts.by_token(state) else {
        let why = "that requestState is unknown, used or expired; repeat the call without it";
        return Err(RpcError::invalid_params(why));
    };
    let responses: Option<BTreeMap<String, &RawValue>> =
        responses.and_then(|raw| parse_small(raw, MAX_BYTES));
    if let Some(result) = responses.unwrap_or_default().get(INPUT_KEY) {
        question.spend_token();
        settle(&question, result).await;
    }
    Ok(())
}

/// Dialogs in the handshake era, where they are requests to the host.
pub struct Dialogs {
    pub host: Rc<Outbox>,
    pub capabilities: Cell<Capabilities>,
    open: RefCell<BTreeMap<Id, Rc<Question>>>,
}

impl Dialogs {
    pub fn new(host: Rc<Outbox>) -> Rc<Dialogs> {
        Rc::new(Dialogs {
            host,
            capabilities: Cell::default(),
            open: RefCell::default(),
        })
    }

    pub fn take_response(&self, id: &Id, outcome: Result<&RawValue, &RawValue>) {
        let Some(question) = self.open.borrow_mut().remove(id) else {
            return;
        };
        match outcome.map(RawValue::to_owned) {
            Ok(result) => drop(tokio::task::spawn_local(async move {
                settle(&question, &result).await
            })),
            // The host could not show it. That is not the user's answer, so the terminal's may still come.
            Err(_) => question.dialog_failed.cancel(),
        }
    }
}

impl Dialog for Dialogs {
    fn show(self: Rc<Self>, question: &Rc<Question>, abandoned: CancellationToken) {
        if !self.capabilities.get().dialog {
            return;
        }
        let (id, question) = (Id::own(), Rc::clone(question));
        let request = jsonrpc::request(&id, "elicitation/create", &elicitation(&question));
        self.host.send(request);
        self.open
            .borrow_mut()
            .insert(id.clone(), Rc::clone(&question));
        tokio::task::spawn_local(async move {
            let reason = tokio::select! {
                () = question.settled.wait() => "answered elsewhere",
                () = abandoned.cancelled() => "the call was cancelled",
            };
            if self.open.borrow_mut().remove(&id).is_some() {
                let params = format!("{{\"requestId\":{},\"reason\":\"{reason}\"}}", id.json());
                self.host
                    .send(jsonrpc::notification("notifications/cancelled", &params));
            }
        });
    }
}
