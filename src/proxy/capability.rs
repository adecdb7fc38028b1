//! Tells a server that its client brokers files.

use serde_json::value::RawValue;

use crate::mcp::era::CAPABILITIES_KEY;
use crate::mcp::jsonrpc::with_member;

/// The official SDKs strip the SEP's own key, but keep this one under `experimental` and
/// `extensions`.
pub const EXTENSION: &str = "grantfs/files";

/// The params of an `initialize`, changed.
pub fn in_handshake(params: Option<&RawValue>) -> Option<Box<RawValue>> {
    let brokering = ["capabilities", "roots", "filesystemBrokering"];
    let mut params = with_member(params, &brokering, "true")?;
    for place in ["experimental", "extensions"] {
        params = with_member(Some(&params), &["capabilities", place, EXTENSION], "{}")?;
    }
    Some(params)
}

/// The params of a 2026-era request, changed. Roots are deprecated there, and are left to the host.
pub fn in_meta(params: Option<&RawValue>) -> Option<Box<RawValue>> {
    let keys = ["_meta", CAPABILITIES_KEY, "extensions", EXTENSION];
    with_member(params, &keys, "{}")
}
