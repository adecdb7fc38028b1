//! The network as a grant. Every server here is a mock on loopback.

mod relay;
mod tcp;
mod unix;
