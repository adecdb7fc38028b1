//! The network as a grant. Every server here is a mock on loopback.

mod tcp;
mod unix;
