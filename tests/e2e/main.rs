//! Black-box tests: each one starts the real binary in a scratch folder and uses it as a host, a server or a
//! user at the terminal would.

mod support;

mod audit;
mod cli;
mod commands;
mod files;
mod gateway;
mod guide;
mod net;
mod policy;
mod prompts;
mod proxy;
mod tools;
mod undo;
