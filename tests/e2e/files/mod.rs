//! The `files/*` methods, as a server that uses the broker meets them.

mod bad_input;
mod consent;
mod create_delete_rename;
mod failures;
mod gate;
mod large_files;
mod list;
mod locks;
mod one_file;
mod paths;
mod read;
mod watches;
mod write;
