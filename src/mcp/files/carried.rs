//! One `files/*` request whose answer travels inside another message.

use serde_json::value::RawValue;

use super::params::Method;
use super::{Files, methods};
use crate::coordinator::Error;
use crate::coordinator::prompts::PromptOptions;
use crate::mcp::jsonrpc::{Id, RpcError, member};

pub struct Carried {
    pub outcome: Result<Box<RawValue>, RpcError>,
    withdrawal: Box<dyn Fn() -> Option<Error>>,
}

impl Carried {
    pub fn failed(failure: RpcError) -> Carried {
        Carried {
            outcome: Err(failure),
            withdrawal: Box::new(|| None),
        }
    }

    /// The error to send instead, if its grant has ended since.
    pub fn withdrawn(&self) -> Option<RpcError> {
        (self.withdrawal)().map(RpcError::from)
    }

    pub fn bytes(&self) -> usize {
        self.outcome
            .as_ref()
            .map_or_else(|failure| failure.message.len(), |result| result.get().len())
    }

    fn text(&self, key: &str) -> Option<String> {
        serde_json::from_str(member(self.outcome.as_ref().ok()?, &[key])?.get()).ok()
    }

    pub fn lock_id(&self) -> Option<String> {
        self.text("lockId")
    }

    /// The question that it waits for.
    pub fn pending_id(&self) -> Option<String> {
        match &self.outcome {
            Ok(_) => self.text("pendingId"),
            Err(failure) => failure.data["pendingId"].as_str().map(String::from),
        }
    }
}

fn result_in(line: &[u8]) -> Result<Box<RawValue>, RpcError> {
    let result = serde_json::from_slice(line)
        .ok()
        .and_then(|message| member(message, &["result"]));
    result
        .map(ToOwned::to_owned)
        .ok_or_else(|| RpcError::new(-32603, "the result could not be read back"))
}

impl Files {
    /// Without `waits`, a request that needs the user returns at once.
    pub async fn carry(&self, method: &str, params: Option<&RawValue>, waits: bool) -> Carried {
        let Some((method, parsed)) = Method::parse(method, params) else {
            return Carried::failed(RpcError::unknown_method(method));
        };
        let _admitted = self
            .admission
            .admit(params.map_or(0, |params| params.get().len()))
            .await;
        let asking = if waits {
            PromptOptions {
                dialog: None,
                ..self.asking.clone()
            }
        } else {
            PromptOptions::default()
        };
        let request = self.request(method, asking);
        let line = methods::answer(&request, &Id::null(), &parsed).await;
        match line
            .map_err(RpcError::from)
            .and_then(|line| result_in(&line))
        {
            Ok(result) => Carried {
                outcome: Ok(result),
                withdrawal: Box::new(request.withdrawal()),
            },
            Err(failure) => Carried::failed(failure),
        }
    }
}
