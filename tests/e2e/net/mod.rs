//! The network as a grant. Every server here is a mock on loopback.

mod dial;
mod grants;
mod keys;
mod known_hosts;
mod options;
mod packages;
mod patterns;
mod relay;
mod remembered;
mod tcp;
mod unix;
