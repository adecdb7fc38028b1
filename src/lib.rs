//! The library exists for tests and fuzzing and has no stable API.
//!
//! Folders follow the trust boundaries, and imports point down this list.
#![doc(hidden)]

#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!(
    "grantfs needs Linux and glibc, on x86_64 or aarch64: its seccomp filters list the calls that glibc makes"
);

pub mod cli;
pub mod exec;
pub mod gateway;
pub mod io;
pub mod proxy;
#[allow(unsafe_code)]
pub mod selftest;
pub mod state;
pub mod util;

pub mod http;

pub mod mcp;

pub mod coordinator;

pub mod spawner;
pub mod worker;

#[allow(unsafe_code)]
pub mod sandbox;

pub mod policy;
pub mod wire;
