//! One `files/*` request whose answer travels inside another message.

use serde_json::value::RawValue;

use super::params::Method;
use super::{Files, methods};
use crate::coordinator::prompts::PromptOptions;
use crate::coordinator::{Cause, Error};
use crate::mcp::jsonrpc::RpcError;

/// The outcome of such a request.
pub struct Carried {
    pub outcome: Result<Box<RawValue>, RpcError>,
    lock_id: Option<String>,
    pending_id: Option<String>,
    withdrawal: Box<dyn Fn() -> Option<Error>>,
}

impl Carried {
    pub fn failed(failure: RpcError) -> Carried {
        Carried {
            outcome: Err(failure),
            lock_id: None,
            pending_id: None,
            withdrawal: Box::new(|| None),
        }
    }

    /// The error to send instead, if its grant has ended since.
    pub fn withdrawn(&self) -> Option<RpcError> {
        (self.withdrawal)().map(RpcError::from)
    }

    pub fn bytes(&self) -> usize {
        match &self.outcome {
            Ok(result) => result.get().len(),
            Err(failure) => failure.message.len(),
        }
    }

    pub fn lock_id(&self) -> Option<String> {
        self.lock_id.clone()
    }

    /// The question that it waits for.
    pub fn pending_id(&self) -> Option<String> {
        self.pending_id.clone()
    }

    /// Without `waits`, a request that needs the user returns at once.
    pub async fn answer(
        files: &Files,
        method: &str,
        params: Option<&RawValue>,
        waits: bool,
    ) -> Carried {
        let Some((method, parsed)) = Method::parse(method, params) else {
            return Carried::failed(RpcError::unknown_method(method));
        };
        let _admitted = files.admit(params).await;
        let mut asking = PromptOptions::default();
        if waits {
            asking.timeout = files.asking.timeout;
        }
        let request = files.request(method, params, asking);
        match methods::answer(&request, &parsed).await {
            Ok(answer) => Carried {
                outcome: Ok(answer.result),
                lock_id: answer.lock_id,
                pending_id: answer.pending_id,
                withdrawal: Box::new(request.withdrawal()),
            },
            Err(error) => {
                let mut failed = Carried::failed(error.clone().into());
                if let Cause::Pending(question) = error.cause {
                    failed.pending_id = Some(question.id.clone());
                }
                failed
            }
        }
    }
}
