//! The parameters of a request.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::coordinator::{Client, Session};
use crate::mcp::era::{Implementation, Meta};
use crate::mcp::jsonrpc::RpcError;

/// What any of our methods takes.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Params<'a> {
    #[serde(borrow, rename = "_meta")]
    pub meta: Option<Meta<'a>>,
    pub name: Option<String>,
    #[serde(borrow)]
    pub arguments: Option<&'a RawValue>,
    pub protocol_version: Option<String>,
    #[serde(borrow)]
    pub capabilities: Option<&'a RawValue>,
    pub client_info: Option<Implementation>,
    pub uri: Option<String>,
    pub notifications: Option<Filter>,
    pub request_state: Option<String>,
    #[serde(borrow)]
    pub input_responses: Option<&'a RawValue>,
}

/// What `subscriptions/listen` asks for. Our lists never change, so only resources count.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Filter {
    pub resource_subscriptions: Vec<String>,
}

impl<'a> Params<'a> {
    pub fn parse(params: Option<&'a RawValue>) -> Result<Params<'a>, RpcError> {
        match params.map(RawValue::get) {
            Some(text) if text.starts_with('{') => serde_json::from_str(text)
                .map_err(|error| RpcError::invalid_params(format!("invalid params: {error}"))),
            Some(_) => Err(RpcError::invalid_params("params must be an object")),
            None => Ok(Params::default()),
        }
    }

    /// Which of a gateway user's clients is asking. The 2026 era has no session ids, so there a
    /// client is known by its name and version.
    pub fn sender(&self, session: &Session) -> Client {
        if !session.policy.settings.is_guest {
            return Client::default();
        }
        match self.meta.as_ref().and_then(|meta| meta.client_number) {
            Some(number) => Client::known_by(number),
            None => Client::known_by(self.client().map(|client| (&client.name, &client.version))),
        }
    }

    /// The client's name for itself, in either era.
    pub fn client(&self) -> Option<&Implementation> {
        let in_meta = self.meta.as_ref().and_then(|meta| meta.client.as_ref());
        self.client_info.as_ref().or(in_meta)
    }
}
