//! The parameters of each method. An unknown one is an error: a misspelt `ifVersion` must not be
//! ignored.

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;

use crate::coordinator::{Code, Result};
use crate::mcp::jsonrpc::RpcError;
use crate::wire::EventKind;

/// Only `files/write` has a reason to be larger, and long lists take far more memory than their
/// text.
const MAX_PARAMS_BYTES: usize = 1 << 20;

macro_rules! methods {
    ($($method:literal => $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[derive(Debug, Deserialize)]
            #[serde(rename_all = "camelCase", deny_unknown_fields)]
            pub struct $name {
                $(pub $field: $type,)*
                #[serde(rename = "_meta")]
                _meta: Option<IgnoredAny>,
            }
        )*

        #[derive(Debug)]
        pub enum Method {
            $($name($name),)*
        }

        /// By exact name: another draft also uses the `files/` prefix.
        pub fn is_method(method: &str) -> bool {
            matches!(method, $($method)|*)
        }

        impl Method {
            /// `None` for a method that is not ours.
            pub fn parse(
                method: &str,
                params: Option<&RawValue>,
            ) -> Option<(&'static str, Result<Method>)> {
                match method {
                    $($method => Some(($method, parse(method, params).map(Method::$name))),)*
                    _ => None,
                }
            }
        }
    };
}

methods! {
    "files/consent" => Consent {
        message: Option<String>,
        requested_paths: Vec<String>,
        operations: Option<Vec<String>>,
    }
    "files/read" => Read {
        path: String,
        encoding: Option<String>,
        offset: Option<u64>,
        length: Option<u64>,
        keep_locked: Option<bool>,
        lock_id: Option<String>,
    }
    "files/write" => Write {
        path: String,
        content: String,
        encoding: Option<String>,
        create: Option<bool>,
        offset: Option<u64>,
        append: Option<bool>,
        if_version: Option<String>,
        keep_locked: Option<bool>,
        lock_id: Option<String>,
    }
    "files/list" => List {
        path: String,
        recursive: Option<bool>,
        include_hidden: Option<bool>,
        cursor: Option<String>,
    }
    "files/create" => Create {
        path: String,
        r#type: NewKind,
        keep_locked: Option<bool>,
        lock_id: Option<String>,
    }
    "files/delete" => Delete {
        path: String,
        recursive: Option<bool>,
        keep_locked: Option<bool>,
        lock_id: Option<String>,
    }
    "files/rename" => Rename {
        old_path: String,
        new_path: String,
        overwrite: Option<bool>,
        keep_locked: Option<bool>,
        lock_id: Option<String>,
    }
    "files/watch" => Watch { path: String, recursive: Option<bool>, events: Option<Vec<EventKind>> }
    "files/unwatch" => Unwatch { watch_id: String }
    "files/unlock" => Unlock { lock_id: String }
    "files/stat" => Stat { path: String }
}

/// What `files/create` makes.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NewKind {
    File,
    Directory,
}

fn parse<T: DeserializeOwned>(method: &str, params: Option<&RawValue>) -> Result<T> {
    let text = params.map_or("{}", RawValue::get);
    let parsed = if !text.starts_with('{') {
        Err("they must be an object".to_owned())
    } else if text.len() > MAX_PARAMS_BYTES && method != "files/write" {
        Err("they are over 1 MiB".to_owned())
    } else {
        let mut deserializer = serde_json::Deserializer::from_str(text);
        serde_path_to_error::deserialize(&mut deserializer).map_err(|error| error.to_string())
    };
    let tamed = |cause| RpcError::new(0, format!("invalid params for {method}: {cause}")).message;
    parsed.map_err(|cause| Code::InvalidParams.because(tamed(cause)))
}

impl Method {
    /// As the peer spelled it.
    pub fn path(&self) -> Option<&str> {
        match self {
            Method::Read(Read { path, .. })
            | Method::Write(Write { path, .. })
            | Method::List(List { path, .. })
            | Method::Create(Create { path, .. })
            | Method::Delete(Delete { path, .. })
            | Method::Rename(Rename { old_path: path, .. })
            | Method::Watch(Watch { path, .. })
            | Method::Stat(Stat { path, .. }) => Some(path),
            Method::Consent(_) | Method::Unwatch(_) | Method::Unlock(_) => None,
        }
    }
}
