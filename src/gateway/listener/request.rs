//! Takes a request apart in one pass. All users share this thread, and a pass over a large body
//! takes milliseconds.

use std::borrow::Cow;

use serde_json::json;
use serde_json::value::RawValue;

use crate::mcp::era;
use crate::mcp::jsonrpc::{Id, RpcError, member, members, with_member};
use crate::util::escape::clipped;

/// The parameters that the listener looks into, several times over.
const HEAD: [&str; 5] = ["_meta", "name", "uri", "protocolVersion", "clientInfo"];
const MAX_HEAD_BYTES: usize = 256 * 1024;
const PROGRESS_TOKEN: [&str; 2] = ["_meta", "progressToken"];

pub struct Request<'a> {
    pub method: &'a str,
    /// The parameters in `HEAD`, as an object. Parameters that are not an object are all in
    /// `whole`.
    head: Option<Box<RawValue>>,
    rest: Vec<(Cow<'a, str>, &'a RawValue)>,
    whole: Option<&'a RawValue>,
}

/// What a client said in `initialize`. Its session has other clients too, and so is told again
/// with each request.
#[derive(Clone)]
pub struct Greeting {
    pub version: &'static str,
    client_name: String,
    /// Tells it from the user's other clients.
    number: u64,
}

/// Lets other users' requests run between two passes over `text`.
pub async fn give_way(text: &[u8]) {
    if text.len() > MAX_HEAD_BYTES {
        tokio::task::yield_now().await;
    }
}

fn too_wide() -> RpcError {
    RpcError::invalid_request("it has too many members")
}

impl<'a> Request<'a> {
    pub fn new(method: &'a str, params: Option<&'a RawValue>) -> Result<Request<'a>, RpcError> {
        let Some(object) = params.filter(|params| params.get().starts_with('{')) else {
            return Ok(Request {
                method,
                head: None,
                rest: Vec::new(),
                whole: params,
            });
        };
        let all = members(object).ok_or_else(too_wide)?;
        let (head, rest): (Vec<_>, _) =
            all.into_iter().partition(|(key, _)| HEAD.contains(&&**key));
        if head
            .iter()
            .map(|(_, value)| value.get().len())
            .sum::<usize>()
            > MAX_HEAD_BYTES
        {
            let why = format!("_meta and the name are over {MAX_HEAD_BYTES} bytes together");
            return Err(RpcError::invalid_request(why));
        }
        let head: Vec<_> = head
            .iter()
            .map(|(key, value)| format!("\"{key}\":{value}"))
            .collect();
        let head = RawValue::from_string(format!("{{{}}}", head.join(",")))
            .map_err(RpcError::malformed)?;
        Ok(Request {
            method,
            head: Some(head),
            rest,
            whole: None,
        })
    }

    /// Stands for the parameters wherever only those in `HEAD` matter.
    pub fn head(&self) -> Option<&RawValue> {
        self.head.as_deref()
    }

    pub fn greeting(&self) -> Greeting {
        let text = |keys: &[&str]| -> Option<String> {
            serde_json::from_str(member(self.head()?, keys)?.get()).ok()
        };
        Greeting {
            version: era::agree(text(&["protocolVersion"]).as_deref()),
            number: crate::util::random_u64(),
            client_name: clipped(&text(&["clientInfo", "name"]).unwrap_or_default(), 120),
        }
    }

    /// Puts `greeting` in `_meta`, where a 2026-era request has the same facts.
    pub fn add_greeting(&mut self, greeting: &Greeting) -> Result<(), RpcError> {
        // The session refuses parameters that are not an object.
        if self.whole.is_some() {
            return Ok(());
        }
        for (key, value) in [
            (era::VERSION_KEY, json!(greeting.version)),
            (era::CLIENT_NUMBER_KEY, json!(greeting.number)),
            (era::CLIENT_KEY, json!({"name": greeting.client_name})),
        ] {
            let head = with_member(self.head(), &["_meta", key], &value.to_string());
            self.head = Some(head.ok_or_else(too_wide)?);
        }
        Ok(())
    }

    pub fn progress_token(&self) -> Option<&RawValue> {
        member(self.head()?, &PROGRESS_TOKEN)
    }

    /// The line for the session, with `id` as its id and as its progress token, if it has one.
    pub fn line(&self, id: &Id) -> Result<Vec<u8>, RpcError> {
        let mut renamed = None;
        if self.progress_token().is_some() {
            let head = with_member(self.head(), &PROGRESS_TOKEN, id.json());
            renamed = Some(head.ok_or_else(too_wide)?);
        }
        let mut line = format!(
            "{{\"jsonrpc\":\"2.0\",\"id\":{},\"method\":{}",
            id.json(),
            json!(self.method)
        );
        if let Some(params) = renamed.as_deref().or(self.head()).or(self.whole) {
            line.extend([",\"params\":", params.get()]);
        }
        for (key, value) in &self.rest {
            // Each takes the place of the closing brace, and brings a new one.
            line.pop();
            let comma = if line.ends_with('{') { "" } else { "," };
            line.extend([comma, &json!(key).to_string(), ":", value.get(), "}"]);
        }
        let mut line = line.into_bytes();
        // In JSON a bare newline is only ever white space.
        if memchr::memchr(b'\n', &line).is_some() {
            line.iter_mut()
                .for_each(|byte| *byte = if *byte == b'\n' { b' ' } else { *byte });
        }
        line.extend(b"}\n");
        Ok(line)
    }
}
