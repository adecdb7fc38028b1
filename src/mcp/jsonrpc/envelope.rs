//! Reads only a message's envelope. What it carries stays raw text, however large or deep.

use std::borrow::Cow;
use std::rc::Rc;

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::RpcError;

const OWN_PREFIX: &str = "grantfs-";
const MAX_ID_BYTES: usize = 1024;
const MAX_BATCH_MESSAGES: usize = 1024;

/// A request's id, as its JSON text, so that no digit of a large number is lost.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(Rc<str>);

impl Id {
    pub fn null() -> Id {
        Id("null".into())
    }

    /// A string is respelled, since a peer may echo it with other escapes.
    pub fn from_raw(raw: &RawValue) -> Option<Id> {
        match raw.get().as_bytes() {
            text if text.len() > MAX_ID_BYTES => None,
            [b'-' | b'0'..=b'9', ..] => Some(Id(raw.get().into())),
            _ => {
                let text: String = serde_json::from_str(raw.get()).ok()?;
                Some(Id::from_text(&text))
            }
        }
    }

    pub fn from_text(text: &str) -> Id {
        Id(serde_json::Value::from(text).to_string().into())
    }

    /// For a request of our own. It collides with neither side's ids, and cannot be guessed.
    pub fn own() -> Id {
        let random = crate::util::random_uuid().simple();
        Id::from_text(&format!("{OWN_PREFIX}{random}"))
    }

    pub fn is_own(&self) -> bool {
        self.0
            .get(1..)
            .is_some_and(|text| text.starts_with(OWN_PREFIX) && text.len() == OWN_PREFIX.len() + 33)
    }

    pub fn json(&self) -> &str {
        &self.0
    }
}

/// One valid message.
#[derive(Debug)]
pub enum Message<'a> {
    Request {
        id: Id,
        method: Cow<'a, str>,
        params: Option<&'a RawValue>,
    },
    Notification {
        method: Cow<'a, str>,
        params: Option<&'a RawValue>,
    },
    Response {
        id: Id,
        outcome: Result<&'a RawValue, &'a RawValue>,
    },
}

/// The members of a message. serde refuses a key that comes twice, which two parsers could read
/// differently.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_if_null")]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_if_null")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

fn even_if_null<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<&'de RawValue>, D::Error> {
    <&RawValue>::deserialize(deserializer).map(Some)
}

fn read_envelope(line: &[u8]) -> Result<Envelope<'_>, RpcError> {
    let unreadable = |error: serde_json::Error| match error.classify() {
        serde_json::error::Category::Data => RpcError::invalid_request(error),
        _ => RpcError::malformed(error),
    };
    let text = str::from_utf8(line).map_err(RpcError::malformed)?;
    if !text.trim_ascii_start().starts_with('{') {
        serde_json::from_str::<&RawValue>(text).map_err(unreadable)?;
        return Err(RpcError::invalid_request("a message must be a JSON object"));
    }
    serde_json::from_str(text).map_err(unreadable)
}

/// The message, or the error to answer with and the id to give it.
pub fn parse(line: &[u8]) -> Result<Message<'_>, (Id, RpcError)> {
    let envelope = read_envelope(line).map_err(|failure| (Id::null(), failure))?;
    let id = envelope.id.and_then(Id::from_raw);
    let invalid = |why| {
        let id = id.clone().unwrap_or_else(Id::null);
        Err((id, RpcError::invalid_request(why)))
    };
    if envelope.jsonrpc.map(RawValue::get) != Some("\"2.0\"") {
        return invalid("\"jsonrpc\" must be \"2.0\"");
    }
    let Some(method) = envelope.method else {
        let outcome = match (envelope.result, envelope.error) {
            (Some(result), None) => Ok(result),
            (_, Some(error)) => Err(error),
            (None, None) => {
                return invalid("a message needs a \"method\", a \"result\" or an \"error\"");
            }
        };
        let id = id.unwrap_or_else(Id::null);
        return Ok(Message::Response { id, outcome });
    };
    let Ok(method) = serde_json::from_str(method.get()) else {
        return invalid("\"method\" must be a string");
    };
    if envelope.result.is_some() || envelope.error.is_some() {
        return invalid("a message cannot be both request and response");
    }
    let params = envelope.params;
    match (id.clone(), envelope.id) {
        (Some(id), _) => Ok(Message::Request { id, method, params }),
        (None, None) => Ok(Message::Notification { method, params }),
        (None, Some(_)) => invalid("\"id\" must be a number or a string of at most 1 KiB"),
    }
}

/// The members of a batch. `None` when the line is not an array that has some, and not too many.
pub fn parse_batch(line: &[u8]) -> Option<Vec<&RawValue>> {
    if !line.trim_ascii_start().starts_with(b"[") {
        return None;
    }
    // Counting first takes no memory.
    let counted: Vec<serde::de::IgnoredAny> = serde_json::from_slice(line).ok()?;
    if !(1..=MAX_BATCH_MESSAGES).contains(&counted.len()) {
        return None;
    }
    serde_json::from_slice(line).ok()
}

/// The request that a `notifications/cancelled` is about.
pub fn cancelled_id(params: Option<&RawValue>) -> Option<Id> {
    #[derive(Deserialize)]
    struct Cancelled<'a> {
        #[serde(borrow, rename = "requestId")]
        request_id: &'a RawValue,
    }
    let cancelled: Cancelled = serde_json::from_str(params?.get()).ok()?;
    Id::from_raw(cancelled.request_id)
}
