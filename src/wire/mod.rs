//! The postcard messages between the coordinator, the spawner and the workers. Each direction has its own type.

pub mod command;
mod frame;
mod gaps;
mod meta;
pub mod net;
pub mod packet;
pub mod reader;
mod reply;
mod request;
pub mod spawn;
pub mod supervisor;
mod text;
pub mod xattrs;

pub use frame::{HEADER_BYTES, MAX_FRAME_BYTES, decode, encode, frame_length};
pub use gaps::*;
pub use meta::{Digest, Identity, Kind, Meta, Snapshot, Time, Version, digest};
pub use reply::*;
pub use request::*;
pub use text::*;
pub use xattrs::Xattrs;
