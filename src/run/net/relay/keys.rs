//! A known host's model service and its keys, as the relay is given them.

use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use crate::policy::hosts::Endpoint;

/// Where the relay sends the host's requests, and what it adds.
pub struct Service {
    pub url: Url,
    pub endpoint: Endpoint,
    pub keys: Vec<Key>,
    /// The user's own, which may hold a gateway's key.
    pub headers: HeaderMap,
}

pub struct Key {
    pub variable: String,
    pub header: HeaderName,
    pub value: HeaderValue,
}

impl Key {
    /// It differs by variable, so that the host still chooses among the user's keys.
    pub fn placeholder(&self) -> String {
        format!("grantfs-keeps-{}-outside", self.variable)
    }

    pub(super) fn is_named_in(&self, headers: &HeaderMap) -> bool {
        let placeholder = self.placeholder();
        let mut values = headers.values().flat_map(HeaderValue::to_str);
        values.any(|value| value.ends_with(&placeholder))
    }
}
