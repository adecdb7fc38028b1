//! The library exists for tests and fuzzing and has no stable API.
//!
//! Folders follow the trust boundaries, and imports point down this list. `tests/project.rs` says
//! what each may use.
#![doc(hidden)]

#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!(
    "grantfs needs Linux and glibc, on x86_64 or aarch64: its seccomp filters list the calls that glibc makes"
);

mod cli;

// The frontends.
mod gateway;
mod proxy;

mod mcp;

mod coordinator;

#[allow(unsafe_code)]
mod selftest;

// Other people's programs.
mod run;

// What is stored.
mod audit;
mod undo;

mod state;

// A grant's processes. They use nothing above this line.
mod spawner;

mod worker;

mod gate;

#[allow(unsafe_code)]
mod sandbox;

mod gitignore;
mod wire;

// The policy, and what it is made from.
mod config;

mod links;

mod credentials;
mod policy;

mod util;

pub use cli::main;

/// What the tests, the benchmark and the fuzz targets use. All else is private, so that the
/// compiler reports dead code.
pub mod testing {
    pub use crate::audit::writer::HASH_MARK;
    pub use crate::config::{Dirs, PolicyBuilder};
    pub use crate::coordinator::control::{Command, Controller, SessionStatus};
    pub use crate::gateway::users_file::hash_token;
    pub use crate::policy::AbsPath;
    pub use crate::selftest::{Expect, PROBES};
    pub use crate::state::{UNDO_SEGMENTS, hex, log_file, session_folder};
    pub use crate::undo::merge;
    pub use crate::undo::store::format as undo_format;
    pub use crate::undo::store::history::{History, RecordedChange};
    pub use crate::undo::store::open::OpenWriter;
    pub use crate::undo::store::writer::UndoWriter;
    pub use crate::util::timestamp;
    pub use crate::wire::{Edit, digest};
    pub use crate::worker::text::diff::hunks;
    pub use crate::worker::text::document::Document;
    pub use crate::worker::text::edit::apply as apply_edits;

    #[cfg(feature = "fault-injection")]
    pub use with_faults::*;

    /// For `tests/faults` and `fuzz/`. An exported type's methods never count as dead, so a plain
    /// build leaves these out.
    #[cfg(feature = "fault-injection")]
    mod with_faults {
        pub use crate::audit::record::Record;
        pub use crate::audit::verify::session as verify_log;
        pub use crate::config::{Policy, Profile};
        pub use crate::coordinator::fuzzing::run as run_coordinator;
        pub use crate::gate::{Files, Judge, Matcher, Op, Request, Root, Verdict, answer};
        pub use crate::mcp::jsonrpc::{Message, member, parse, parse_batch, with_member};
        pub use crate::mcp::serve::run as serve;
        pub use crate::policy::Matched;
        pub use crate::policy::{Coverage, FileKind, Operation, Ops, Reason, Rule, View, decide};
        pub use crate::sandbox::pinned::Pinned;
        pub use crate::sandbox::profile::{GATE, GIT, WORKER, worker_tags};
        pub use crate::undo::store::format::Line;
        pub use crate::undo::store::history::scan as scan_history;
        pub use crate::util::escape::is_unsafe;
        pub use crate::util::http::sse::Events;
        pub use crate::wire::packet::{receive, send, socket_pair};
        pub use crate::wire::spawn::{FromSpawner, Opened, Role, ToSpawner};
        pub use crate::wire::{
            FromWorker, HEADER_BYTES, Identity, ToWorker, WorkerError, decode, encode, frame_length,
        };
        pub use crate::worker::text::encoding::{decode as decode_text, decode_start};
    }
}
