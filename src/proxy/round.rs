//! One round of carried requests: read from the server's result, and answered in the repeated call.

use std::collections::VecDeque;

use serde_json::json;
use serde_json::value::RawValue;

use super::capability::EXTENSION;
use crate::mcp::files::Carried;
use crate::mcp::jsonrpc::{self, Id, member, members, with_member};

const MAX_REQUESTS: usize = 256;

/// The requests of one `input_required`, answered in the order written.
pub(super) struct Round {
    state: Option<Box<RawValue>>,
    pub waiting: VecDeque<(String, Box<RawValue>)>,
    pub answered: Vec<(String, Carried)>,
}

impl Round {
    /// `Ok(None)` for a result that is not for us.
    pub fn read(result: &RawValue) -> Result<Option<Round>, &'static str> {
        if member(result, &["resultType"]).map(RawValue::get) != Some("\"input_required\"") {
            return Ok(None);
        }
        let Some(requests) = member(result, &["_meta", EXTENSION, "requests"]) else {
            return Ok(None);
        };
        let others = member(result, &["inputRequests"]).and_then(members);
        if others.is_some_and(|others| !others.is_empty()) {
            return Err(
                "the server put grantfs/files requests and inputRequests in one result; it must \
                 send them in turn",
            );
        }
        let requests =
            members(requests).filter(|requests| (1..=MAX_REQUESTS).contains(&requests.len()));
        let requests = requests.ok_or(
            "the server's grantfs/files requests must be an object with from 1 to 256 members",
        )?;
        Ok(Some(Round {
            state: member(result, &["requestState"]).map(ToOwned::to_owned),
            waiting: requests
                .into_iter()
                .map(|(key, request)| (key.into(), request.to_owned()))
                .collect(),
            answered: Vec::new(),
        }))
    }

    pub fn answered_bytes(&self) -> usize {
        self.answered.iter().map(|(_, answer)| answer.bytes()).sum()
    }

    pub fn has_withdrawn(&self) -> bool {
        let mut answers = self.answered.iter();
        answers.any(|(_, answer)| answer.withdrawn().is_some())
    }

    /// The call again, with the responses. Those whose grant has ended since are errors.
    pub fn retry(&self, id: &Id, method: &str, params: &RawValue) -> Option<Vec<u8>> {
        let mut responses = Vec::new();
        for (key, carried) in &self.answered {
            let key = json!(key);
            responses.push(match (&carried.withdrawn(), &carried.outcome) {
                (Some(error), _) | (None, Err(error)) => {
                    format!("{key}:{}", json!({"error": error}))
                }
                (None, Ok(result)) => format!("{key}:{{\"result\":{result}}}"),
            });
        }
        let responses = format!("{{\"responses\":{{{}}}}}", responses.join(","));
        let state = self.state.as_deref().map_or("", RawValue::get);
        let params = with_member(Some(params), &["requestState"], state)?;
        let params = with_member(Some(&params), &["_meta", EXTENSION], &responses)?;
        Some(jsonrpc::request(id, method, &params))
    }
}
