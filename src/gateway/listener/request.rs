//! Takes a request apart in one pass. All users share this thread, and a pass over a large body
//! takes milliseconds.

use std::borrow::Cow;

use serde_json::json;
use serde_json::value::RawValue;

use crate::mcp::era;
use crate::mcp::jsonrpc::{Id, RpcError, members, param, text_param, with_member};
use crate::util::escape::clipped;

/// The parameters that the listener looks into, several times over.
const HEAD: [&str; 5] = ["_meta", "name", "uri", "protocolVersion", "clientInfo"];
const MAX_HEAD_BYTES: usize = 256 * 1024;
const PROGRESS_TOKEN: [&str; 2] = ["_meta", "progressToken"];

#[derive(Default)]
pub struct SplitRequest<'a> {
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

impl<'a> SplitRequest<'a> {
    pub fn new(method: &'a str, params: Option<&'a RawValue>) -> Result<Self, RpcError> {
        let Some(object) = params.filter(|params| params.get().starts_with('{')) else {
            return Ok(SplitRequest {
                method,
                whole: params,
                ..SplitRequest::default()
            });
        };
        let mut rest = members(object).ok_or_else(too_wide)?;
        let mut head = Vec::new();
        let mut head_bytes = 0;
        for (key, value) in rest.extract_if(.., |(key, _)| HEAD.contains(&&**key)) {
            head_bytes += value.get().len();
            if head_bytes > MAX_HEAD_BYTES {
                let why = format!("_meta and the name are over {MAX_HEAD_BYTES} bytes together");
                return Err(RpcError::invalid_request(why));
            }
            head.push(format!("\"{key}\":{value}"));
        }
        let head = RawValue::from_string(format!("{{{}}}", head.join(",")));
        Ok(SplitRequest {
            method,
            head: Some(head.map_err(RpcError::malformed)?),
            rest,
            whole: None,
        })
    }

    /// Stands for the parameters wherever only those in `HEAD` matter.
    pub fn head(&self) -> Option<&RawValue> {
        self.head.as_deref()
    }

    pub fn greeting(&self) -> Greeting {
        let text = |keys| text_param(self.head(), keys);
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
        param(self.head(), &PROGRESS_TOKEN)
    }

    /// The line for the session, with `id` as its id and as its progress token, if it has one.
    pub fn line(&self, id: &Id) -> Result<Vec<u8>, RpcError> {
        let mut renamed = None;
        if self.progress_token().is_some() {
            let head = with_member(self.head(), &PROGRESS_TOKEN, id.json());
            renamed = Some(head.ok_or_else(too_wide)?);
        }
        let (id, method) = (id.json(), json!(self.method));
        let mut line = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":{method}"#);
        if let Some(params) = renamed.as_deref().or(self.head()).or(self.whole) {
            line.extend([",\"params\":", params.get()]);
        }
        for (key, value) in &self.rest {
            // Each takes the place of the closing brace, and brings a new one.
            line.pop();
            let comma = if line.ends_with('{') { "" } else { "," };
            line.extend([comma, &json!(key).to_string(), ":", value.get(), "}"]);
        }
        // In JSON a bare newline is only ever white space.
        if memchr::memchr(b'\n', line.as_bytes()).is_some() {
            line = line.replace('\n', " ");
        }
        Ok((line + "}\n").into_bytes())
    }
}
