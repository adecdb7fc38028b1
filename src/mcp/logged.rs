//! Which arguments of a request go into the audit log.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};

use super::jsonrpc::{members, parse_small};
use crate::util::escape::clipped;

/// An argument that is not listed stays out, so a new one cannot bring contents into the log.
const LOGGED: &str = "append context create depth dryRun encoding endLine events excludePatterns \
    executable glob head ignoreCase includeBinary includeHidden includeIgnored keepLocked length \
    literal maxResults multiline offset operations output overwrite pattern recursive startByte \
    startLine tail timeout type wholeWord";
const MAX_VALUE_BYTES: usize = 1024;

pub fn arguments(all: Option<&RawValue>) -> Option<Box<RawValue>> {
    let mut logged = BTreeMap::new();
    for (name, value) in members(all?)? {
        if LOGGED.split(' ').any(|known| known == name) {
            // Parsed, because the peer's own spelling may have line ends in it.
            let parsed = parse_small(value, MAX_VALUE_BYTES);
            let start = || serde_json::Value::from(clipped(value.get(), MAX_VALUE_BYTES));
            logged.insert(name, parsed.unwrap_or_else(start));
        }
    }
    to_raw_value(&logged).ok().filter(|_| !logged.is_empty())
}
