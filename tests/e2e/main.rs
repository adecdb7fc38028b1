//! Black-box tests: each one starts the real binary in a scratch folder and uses it as a host, a server or a
//! user at the terminal would.

mod support;

mod bad_input;
mod commands;
mod consent;
mod control;
mod create_delete_rename;
mod faults;
mod gateway;
mod guarded;
mod held_up;
mod large_files;
mod list;
mod locks;
mod log;
mod move_race;
mod one_file;
mod oversight;
mod paths;
mod patterns;
mod policy;
mod proxy;
mod read;
mod serve;
mod watches;
mod write;
