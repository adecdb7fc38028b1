//! The postcard messages between the coordinator, the spawner and the workers. Each direction has its own type.

mod frame;
mod meta;
pub mod packet;
mod reply;
mod request;
pub mod spawn;
mod text;

pub use frame::{HEADER_BYTES, MAX_FRAME_BYTES, decode, encode, frame_length};
pub use meta::{Digest, Identity, Kind, Meta, Time, Version, digest};
pub use reply::*;
pub use request::*;
pub use text::*;

/// Temp files are `.grantfs-<hex>.tmp`. They are never listed, watched or reachable.
pub fn is_temp_name(name: &[u8]) -> bool {
    let middle = name
        .strip_prefix(b".grantfs-")
        .and_then(|rest| rest.strip_suffix(b".tmp"));
    middle.is_some_and(|hex| !hex.is_empty() && hex.iter().all(u8::is_ascii_hexdigit))
}

pub fn temp_name(token: u64) -> String {
    format!(".grantfs-{token:016x}.tmp")
}
